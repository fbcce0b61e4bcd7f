"""Elimination for many cases at once: one plan, and tables with a last axis that runs over the cases.

A variable that every case observes is cut out of the tables, case by case. One that some cases leave blank
gets a likelihood: 1 at the state seen or, for a blank, at every state.

Reference: Darwiche, "A differential approach to inference in Bayesian networks" (2003).
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from bothways._exact.network import chains, scaling
from bothways._exact.network.contraction import LOG_SUM, SUM, Labelled, arranged, contract, log2_total
from bothways._exact.network.passes import Passes, SumProduct
from bothways._problems.network import Network
from bothways._problems.structure import with_ancestors

CASE = "#"  # The letter of the axis of cases.
# No entry passes 1, so underflow takes less than 1e-300 from any answer. That is nothing beside a
# probability above this one, and a case with less is done again in logarithms.
LEAST_PLAIN = 1e-200
# The tables of one batch should stay in the processor's cache, but each call to NumPy needs enough to do.
_BATCH_BYTES = 2**25
_FEWEST_CASES, _MOST_CASES = 64, 4096

Codes = Mapping[str, np.ndarray]  # The state index in each case, with one past the last for a blank.


class Batches(Passes):
    """A plan for cases that observe all the ``complete`` variables and some of the ``partial`` ones."""

    def __init__(
        self,
        network: Network,
        complete: Collection[str],
        partial: Collection[str],
        query: Sequence[str],
        max_bytes: float,
    ) -> None:
        network, _ = chains.unfolded(network, {}, max_bytes)
        self._network, self._query = network, query
        weighed = list(partial)  # The variables that get a likelihood.
        weighed += [name for name in network.likelihoods if name not in partial and name not in complete]
        relevant = with_ancestors(network.parents, [*query, *complete, *weighed])
        names = [name for name in network.states if name in relevant]
        free = [name for name in names if name not in complete]
        numbers = {name: number for number, name in enumerate(free)}
        # Each input is an array whose last axis is looked up, and the variables whose states say where.
        self._sources: list[tuple[np.ndarray, list[str]]] = []
        scopes = []
        for name in names:
            family = (*network.parents[name], name)
            complete_last = np.argsort([member in complete for member in family], kind="stable")
            table = network.tables[name].transpose(complete_last)
            scopes.append([numbers[member] for member in family if member not in complete])
            table = table.reshape(*table.shape[: len(scopes[-1])], -1)
            self._sources.append((table, [member for member in family if member in complete]))
        for name in weighed:
            size = len(network.states[name])
            weights = np.array(network.likelihoods.get(name, [1.0] * size))
            if_blank = (weights / weights.max())[:, None]
            scopes.append([numbers[name]])
            if name in partial:
                self._sources.append((np.hstack([np.eye(size), if_blank]), [name]))
            else:
                self._sources.append((if_blank, []))
        self._weighed = [name for name in weighed if name in network.likelihoods]
        super().__init__([len(network.states[name]) for name in numbers], scopes, (), max_bytes, "")

        table_of = {name: table for table, name in enumerate(names)}
        self._readings: dict[int, list[tuple[int, str]]] = {}
        for place, name in enumerate(query):
            if name in numbers:
                cheapest = self.plan.cheapest.get(numbers[name], table_of[name])
                self._readings.setdefault(cheapest, []).append((place, self.plan.letters[numbers[name]]))
        # The first row of the answers for each variable of the query.
        self._starts = np.cumsum([0, *(len(network.states[name]) for name in query)]).tolist()
        self._complete_places = [place for place, name in enumerate(query) if name not in numbers]

        # For each case: the tables, a copy of the inputs in logarithms, and two copies of the answers.
        bytes_per_case = 2 * self.plan.bytes + 16 * (self._starts[-1] + len(self.plan.roots) + 4)
        ideal = np.clip(_BATCH_BYTES // (8 * self.plan.entries), _FEWEST_CASES, _MOST_CASES)
        self._batch_size = max(int(min(ideal, max_bytes / bytes_per_case)), 1)
        depth = sum(scaling.depths([table for table, _ in self._sources]))
        self._can_underflow = depth > scaling.DEEPEST

    @np.errstate(divide="ignore", invalid="ignore", under="ignore")
    def fill(self, answers: np.ndarray, codes: Codes) -> None:
        """Write ``answers``, shaped (row, case): the posteriors of the query, then the log evidence."""
        for start in range(0, answers.shape[1], self._batch_size):
            cases = slice(start, start + self._batch_size)
            columns = answers[:, cases]
            batch = {name: column[cases] for name, column in codes.items()}
            least = self._fill_batch(columns, batch, _product)
            if self._can_underflow:
                again = np.flatnonzero(least < math.log2(LEAST_PLAIN))
                if again.size:
                    redone = np.empty((len(columns), again.size))
                    rare_cases = {name: column[again] for name, column in batch.items()}
                    self._fill_batch(redone, rare_cases, _log_product)
                    columns[:, again] = redone
            columns[:-1, columns[-1] == -np.inf] = np.nan

    def _fill_batch(self, answers: np.ndarray, codes: Codes, product: SumProduct) -> np.ndarray:
        """Write one batch's answers. Return the log₂ of the least probable part of each case's evidence."""
        network = self._network
        is_plain = product is _product
        tables = self._inputs(codes)
        if not is_plain:
            tables = [(np.log2(values), axes) for values, axes in tables]
        tables = self.upward(tables, product)
        total, least = np.zeros((2, answers.shape[1]))
        for values, _ in filter(None, map(tables.__getitem__, self.plan.roots)):
            logs = np.log2(values) if is_plain else values
            total, least = total + logs, np.minimum(least, logs)
        answers[-1] = np.minimum(total, 0) * math.log(2)
        for name in self._weighed:
            is_blank = codes[name] == len(network.states[name]) if name in codes else 1
            answers[-1] += is_blank * math.log(max(network.likelihoods[name]))
        for place, (values, axes) in self.downward(tables, self._readings, product):
            if CASE not in axes:
                values = values[:, None]
            elif axes[0] == CASE:
                values = values.T
            if not is_plain:
                values = np.exp2(values - log2_total(values, 0))
            np.divide(values, values.sum(axis=0), out=answers[self._starts[place] : self._starts[place + 1]])
        for place in self._complete_places:
            rows = answers[self._starts[place] : self._starts[place + 1]]
            rows[...] = np.arange(len(rows))[:, None] == codes[self._query[place]]
        return least

    def _inputs(self, codes: Codes) -> list[Labelled]:
        """Return the plan's input tables for some cases. One that varies by case has ``CASE`` last."""
        inputs = []
        for (table, keys), axes in zip(self._sources, self.axes, strict=False):
            index: Any = 0
            for name in keys:
                index = index * len(self._network.states[name]) + codes[name].astype(np.intp)
            inputs.append((table.take(index, axis=-1), axes + CASE if keys else axes))
        return inputs


def _product(tables: Sequence[Labelled], kept: str, is_small: bool) -> Labelled:
    """Multiply tables, and sum out every axis but those ``kept`` and that of the cases."""
    subscripts = ",".join([axes for _, axes in tables])
    kept = "".join([axis for axis in kept + CASE if axis in subscripts])
    if subscripts == kept:
        return tables[0]
    # Between two tables that both vary by case, a matrix product would be a stack of tiny ones.
    if is_small or (len(tables) < 3 and all(CASE in axes for _, axes in tables)):
        formula = f"{subscripts}->{kept}".replace(CASE, "...")
        return np.einsum(formula, *[values for values, _ in tables]), kept
    return arranged(contract(tables, kept, SUM), kept), kept


def _log_product(tables: Sequence[Labelled], kept: str, is_small: bool) -> Labelled:
    """Do what ``_product`` does, on base-2 logarithms. The axes that remain come in any order."""
    return contract(tables, kept + CASE, LOG_SUM)

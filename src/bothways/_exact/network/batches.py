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
from bothways._exact.network.passes import Passes, Product
from bothways._problems.network import Network
from bothways._problems.structure import ancestral

CASE = "#"  # The letter of the axis of cases.
# No entry passes 1, so underflow takes less than 1e-300 from any answer. That is nothing beside a
# probability above this one, and a case with less is done again in logarithms.
LEAST_PLAIN = 1e-200
# The tables of one batch should stay in the processor's cache, but each call to NumPy needs enough to do.
_BATCH_BYTES, _FEWEST_CASES, _MOST_CASES = 2**25, 64, 4096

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
        weighed = [*partial, *(v for v in network.likelihoods if v not in partial and v not in complete)]
        relevant = ancestral(network.parents, [*query, *complete, *weighed])
        names = [name for name in network.states if name in relevant]
        numbers = {name: i for i, name in enumerate(name for name in names if name not in complete)}
        # Each input is an array whose last axis is looked up, and the variables whose states say where.
        self._sources: list[tuple[np.ndarray, list[str]]] = []
        scopes = []
        for name in names:
            family = (*network.parents[name], name)
            table = network.tables[name].transpose(np.argsort([v in complete for v in family], kind="stable"))
            scopes.append([numbers[member] for member in family if member not in complete])
            table = table.reshape(*table.shape[: len(scopes[-1])], -1)
            self._sources.append((table, [member for member in family if member in complete]))
        for name in weighed:
            size = len(network.states[name])
            weights = np.array(network.likelihoods.get(name, [1.0] * size))
            lookup = [np.eye(size)] * (name in partial) + [weights / weights.max()]
            scopes.append([numbers[name]])
            self._sources.append((np.column_stack(lookup), [name] * (name in partial)))
        self._weighed = [name for name in weighed if name in network.likelihoods]
        super().__init__([len(network.states[name]) for name in numbers], scopes, (), max_bytes, "")
        own = {name: table for table, name in enumerate(names)}
        self._asked: dict[int, list[tuple[int, str]]] = {}
        for place, name in enumerate(query):
            if name in numbers:
                where = self.plan.cheapest.get(numbers[name], own[name])
                self._asked.setdefault(where, []).append((place, self.plan.letters[numbers[name]]))
        self._starts = np.cumsum([0, *(len(network.states[name]) for name in query)]).tolist()
        self._complete = [place for place, name in enumerate(query) if name not in numbers]
        # For each case: the tables, a copy of the inputs in logarithms, and two copies of the answers.
        each = 2 * self.plan.bytes + 16 * (self._starts[-1] + len(self.plan.roots) + 4)
        ideal = np.clip(_BATCH_BYTES // (8 * self.plan.entries), _FEWEST_CASES, _MOST_CASES)
        self._size = max(int(min(ideal, max_bytes / each)), 1)
        depth = sum(scaling.depths([table for table, _ in self._sources]))
        self._can_underflow = depth > scaling.DEEPEST

    @np.errstate(divide="ignore", invalid="ignore", under="ignore")
    def fill(self, answers: np.ndarray, codes: Codes) -> None:
        """Write a column for each case: the posteriors of the query, then the log evidence."""
        for start in range(0, answers.shape[1], self._size):
            part = answers[:, start : start + self._size]
            batch = {name: column[start : start + self._size] for name, column in codes.items()}
            least = self._fill(part, batch, _product)
            if self._can_underflow and (again := np.flatnonzero(least < math.log2(LEAST_PLAIN))).size:
                redone = np.empty((len(part), again.size))
                self._fill(redone, {name: column[again] for name, column in batch.items()}, _log_product)
                part[:, again] = redone
            part[:-1, part[-1] == -np.inf] = np.nan

    def _fill(self, answers: np.ndarray, codes: Codes, product: Product) -> np.ndarray:
        """One batch. It returns the log₂ of the least probable part of each case's evidence."""
        network, plain = self._network, product is _product
        tables = self.upward([(v if plain else np.log2(v), axes) for v, axes in self._inputs(codes)], product)
        total, least = np.zeros((2, answers.shape[1]))
        for values, _ in filter(None, map(tables.__getitem__, self.plan.roots)):
            logs = np.log2(values) if plain else values
            total, least = total + logs, np.minimum(least, logs)
        answers[-1] = np.minimum(total, 0) * math.log(2)
        for name in self._weighed:
            blank = codes[name] == len(network.states[name]) if name in codes else 1
            answers[-1] += blank * math.log(max(network.likelihoods[name]))
        for place, (values, axes) in self.downward(tables, self._asked, product):
            values = values[:, None] if CASE not in axes else values.T if axes[0] == CASE else values
            values = values if plain else np.exp2(values - log2_total(values, 0))
            np.divide(values, values.sum(axis=0), out=answers[self._starts[place] : self._starts[place + 1]])
        for place in self._complete:
            rows = answers[self._starts[place] : self._starts[place + 1]]
            rows[...] = np.arange(len(rows))[:, None] == codes[self._query[place]]
        return least

    def _inputs(self, codes: Codes) -> list[Labelled]:
        inputs = []
        for (table, keys), axes in zip(self._sources, self.axes, strict=False):
            index: Any = 0
            for name in keys:
                index = index * len(self._network.states[name]) + codes[name].astype(np.intp)
            inputs.append((table.take(index, axis=-1), axes + CASE * bool(keys)))
        return inputs


def _product(tables: Sequence[Labelled], kept: str, small: bool) -> Labelled:
    given = ",".join([axes for _, axes in tables])
    kept = "".join([axis for axis in kept + CASE if axis in given])
    if given == kept:
        return tables[0]
    # Between two tables that both vary by case, a matrix product would be a stack of tiny ones.
    if small or (len(tables) < 3 and all(CASE in axes for _, axes in tables)):
        formula = f"{given}->{kept}".replace(CASE, "...")
        return np.einsum(formula, *[values for values, _ in tables]), kept
    return arranged(contract(tables, kept, SUM), kept), kept


def _log_product(tables: Sequence[Labelled], kept: str, small: bool) -> Labelled:
    return contract(tables, kept + CASE, LOG_SUM)

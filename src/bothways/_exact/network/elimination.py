"""Variable elimination: push each sum inside the product, as far as it will go.

One pass up a tree of contractions gives P(evidence). One pass back down gives each step the product
of everything outside it, and so every marginal. With max in place of sum, the pass up gives the
probability of the best assignment, and the pass down recovers the assignment.

Reference: Darwiche, "A differential approach to inference in Bayesian networks" (2003).
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from bothways._exact.network import evidence, planning, scaling
from bothways._exact.network.contraction import LOG_MAX, LOG_SUM, Labelled, arranged, contract
from bothways._exact.network.memory import too_large
from bothways._exact.network.scaling import Scaled, sum_product
from bothways._problems.network import Network
from bothways._problems.structure import ancestral

_ADVICE = "observe more variables, or ask joint() about a few"


class Elimination:
    """Answers about the variables that are not fixed. Each is planned, and its cost checked, when asked."""

    def __init__(self, network: Network, fixed: Mapping[str, int], max_bytes: float) -> None:
        self.network, self.fixed, self.max_bytes = network, fixed, max_bytes

    @np.errstate(divide="ignore", under="ignore")
    def log_joint(self, names: Sequence[str]) -> np.ndarray:
        """log P(names, evidence), with one axis per name."""
        # The table of any other variable sums to 1.
        relevant = ancestral(self.network.parents, [*names, *self.network.evidence])
        if not relevant:
            return np.zeros(())
        tree = _Tree(self, [name for name in self.network.states if name in relevant], names)
        tables = tree.upward()
        roots = sorted((tables[root] for root in tree.plan.roots), key=lambda table: table[0].size)
        axes = tree.axes_of(names)
        logs = contract([(scaling.logarithms(root), root[1]) for root in roots], axes, LOG_SUM)
        joint = (arranged(logs, axes) + sum(root[3] for root in roots)) * math.log(2)
        if joint.max() == -math.inf:
            raise evidence.impossible(self.network)
        return joint

    @np.errstate(divide="ignore", under="ignore")
    def weights(self, groups: Sequence[Sequence[str]]) -> list[np.ndarray]:
        """A table proportional to the posterior of each group: some of a variable's parents, then itself."""
        return _Tree(self, self.network.states).weights(groups)

    @np.errstate(divide="ignore")
    def most_probable(self) -> dict[str, int]:
        """The state indices that maximise P(x, evidence)."""
        return _Tree(self, self.network.states).most_probable()


class _Tree:
    """The tables of some variables, which include their own ancestors, and a plan for contracting them."""

    def __init__(self, query: Elimination, names: Collection[str], kept: Sequence[str] = ()) -> None:
        self.network = network = query.network
        self.names = names
        free = [name for name in names if name not in query.fixed]
        self.numbers = {name: number for number, name in enumerate(free)}
        self.inputs, scopes = evidence.factors(network, names, query.fixed, self.numbers)
        sizes = [len(network.states[name]) for name in free]
        try:
            self.plan = planning.plan(sizes, scopes, [self.numbers[name] for name in kept])
        except planning.TooWide as wide:
            raise too_large(
                "elimination", 8 * wide.args[0], query.max_bytes, advice=_ADVICE, bound="over"
            ) from None
        if self.plan.bytes > query.max_bytes:
            raise too_large("elimination", self.plan.bytes, query.max_bytes, advice=_ADVICE)
        letter = self.plan.letters.__getitem__
        self.axes = ["".join(map(letter, scope)) for scope in self.plan.scopes]

    def axes_of(self, names: Sequence[str]) -> str:
        return "".join([self.plan.letters[self.numbers[name]] for name in names])

    def upward(self) -> list[Scaled]:
        """Every table of the plan."""
        axes = self.axes
        depths = scaling.depths(self.inputs)
        tables: list[Scaled] = list(zip(self.inputs, axes, depths, [0] * len(depths), strict=False))
        for operands, _, small in self.plan.steps:
            tables.append(sum_product([tables[table] for table in operands], axes[len(tables)], small))
        return tables

    def weights(self, groups: Sequence[Sequence[str]]) -> list[np.ndarray]:
        """Read each group at the step that consumes the table of its last variable."""
        tables: list[Any] = self.upward()
        if any(scaling.logarithms(tables[root]) == -math.inf for root in self.plan.roots):
            raise evidence.impossible(self.network)
        homes = {name: table for table, name in enumerate(self.names)}
        asked: dict[int, list[int]] = {}
        for place, group in enumerate(groups):
            asked.setdefault(homes[group[-1]], []).append(place)
        answers: list[Any] = [None] * len(groups)
        outside: dict[int, list[Scaled]] = {}
        first = len(self.inputs)
        for operands, _, small in reversed(self.plan.steps):
            tables.pop()
            above = outside.pop(len(tables), [])
            for table in operands:
                if table < first and table not in asked:
                    continue
                rest = above + [tables[other] for other in operands if other != table]
                if table >= first or not small:
                    rest = _onto(rest, self.axes[table], small)
                if table >= first:
                    outside[table] = rest
                    continue
                rest.append(tables[table])
                for place in asked[table]:
                    axes = self.axes_of(groups[place])
                    answers[place] = scaling.proportional(sum_product(rest, axes, True), axes)
            for table in operands:
                tables[table] = None
        return answers

    def most_probable(self) -> dict[str, int]:
        tables: list[Labelled] = [
            (np.log2(table), axes) for table, axes in zip(self.inputs, self.axes, strict=False)
        ]
        for operands, _, _ in self.plan.steps:
            tables.append(contract([tables[table] for table in operands], self.axes[len(tables)], LOG_MAX))
        if any(tables[root][0] == -math.inf for root in self.plan.roots):
            raise evidence.impossible(self.network)
        letters, best = self.plan.letters, {}
        for (operands, removed, _), scope in zip(self.plan.steps[::-1], self.plan.scopes[::-1], strict=False):
            if removed:
                chosen = {letters[variable]: best[variable] for variable in scope}
                axes = "".join([letters[variable] for variable in removed])
                options = [_at(tables[table], chosen) for table in operands]
                scores = arranged(contract(options, axes, LOG_MAX), axes)
                best.update(zip(removed, np.unravel_index(scores.argmax(), scores.shape), strict=True))
        return {name: int(best[number]) for name, number in self.numbers.items()}


def _onto(tables: list[Scaled], axes: str, small: bool) -> list[Scaled]:
    """The product of the tables summed onto some axes, less those along which it is constant."""
    if not tables:
        return []
    present = "".join([table[1] for table in tables])
    return [sum_product(tables, "".join([axis for axis in axes if axis in present]), small)]


def _at(table: Labelled, chosen: Mapping[str, int]) -> Labelled:
    values, axes = table
    index = tuple([chosen.get(axis, slice(None)) for axis in axes])
    return values[index], "".join([axis for axis in axes if axis not in chosen])

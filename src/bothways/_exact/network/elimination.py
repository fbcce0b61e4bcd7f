"""Variable elimination: push each sum inside the product, as far as it will go.

One pass up a tree of contractions gives P(evidence), and one pass back down every marginal. For the most
probable states of some variables, all the others are summed out first, since max and sum do not commute.

Reference: Koller and Friedman, Probabilistic Graphical Models (2009), chapter 9 and section 13.2.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np

from bothways._core.errors import ImpossibleEvidence, TooLarge
from bothways._exact.network import chains, evidence, gates, scaling
from bothways._exact.network.contraction import arranged
from bothways._exact.network.memory import too_large
from bothways._exact.network.passes import Passes
from bothways._exact.network.scaling import sum_product
from bothways._problems.events import Clause, Event
from bothways._problems.network import Network, unchecked_copy
from bothways._problems.structure import ancestral

_ADVICE = "observe more variables, or ask joint() (--query) about a few"


class Elimination:
    """Answers about the variables that are not fixed. Each is planned, and its cost checked, when asked.

    Their logarithms leave out ``evidence.log_scale``. In ``network`` and ``fixed``, noisy tables are chains.
    """

    def __init__(self, network: Network, fixed: Mapping[str, int], max_bytes: float) -> None:
        self.network, self.fixed = chains.unfolded(network, fixed, max_bytes)
        self.max_bytes, self._given = max_bytes, network

    @np.errstate(divide="ignore", under="ignore")
    def log_joint(self, names: Sequence[str], events: Sequence[Event] = ()) -> np.ndarray:
        """log P(names, events, evidence), with one axis per name."""
        if events:
            return self._log_joint_with(names, [gates.undecided(event, self.fixed) for event in events])
        relevant = self.relevant(names)
        return Tree(self, relevant, names).log_joint() if relevant else np.zeros(())

    @np.errstate(divide="ignore", under="ignore")
    def weights(self, groups: Sequence[Sequence[str]], *, few: bool = False) -> list[np.ndarray]:
        """A table proportional to the posterior of each group: some of a variable's parents, then itself.

        If the groups are ``few``, it pays to plan for them alone. A chained variable must come by itself.
        """
        if not few:
            return self._whole.weights(groups)
        relevant = self.relevant([group[-1] for group in groups])
        return Tree(self, relevant).weights(groups) if relevant else []

    def best_first(self, names: Sequence[str]) -> Iterator[tuple[dict[str, int], float]]:
        """The possible states of some variables with log P(states, evidence), most probable first."""
        with np.errstate(divide="ignore", under="ignore"):
            if len(names) + len(self.fixed) == len(self.network.states):
                passes: Passes = self._whole
                names, logs = list(self._whole.numbers), [np.log2(table) for table in self._whole.inputs]
            else:
                passes, logs = self._summed_down_to(names)
        for best, score in passes.best_first(logs):
            yield {name: best[number] for number, name in enumerate(names)}, score * math.log(2)

    def relevant(self, names: Collection[str]) -> list[str]:
        """The variables that bear on some others. The table of any other sums to 1."""
        network = self.network
        # A variable with one state is fixed, but tells nothing.
        seen = [name for name in self.fixed if len(network.states[name]) > 1]
        found = ancestral(network.parents, [*names, *seen, *network.likelihoods])
        return [name for name in network.states if name in found]

    @cached_property
    def _whole(self) -> "Tree":
        return Tree(self, self.network.states)

    def _log_joint_with(self, names: Sequence[str], events: Sequence[Sequence[Clause]]) -> np.ndarray:
        """An event of one clause is plain evidence, and any other is evidence on gates."""
        network, fixed, weights = self.network, dict(self.fixed), dict(self.network.likelihoods)
        for name, mask in (item for event in events if len(event) == 1 for item in event[0].items()):
            weights[name] = tuple(np.multiply(weights.get(name, 1.0), mask).tolist())
            if sum(mask) == 1 and name not in names:
                fixed[name] = mask.index(True)
        if not all(events) or not all(map(any, weights.values())):
            raise evidence.impossible(network)
        plain = Elimination(unchecked_copy(network, likelihoods=weights), fixed, self.max_bytes)
        rescaled = evidence.log_scale(plain.network) - evidence.log_scale(network)
        if not (compound := [event for event in events if len(event) > 1]):
            return plain.log_joint(names) + rescaled
        # Gates that follow the branches of the network's own plan widen it least.
        mentioned = {name for event in compound for clause in event for name in clause}
        relevant = plain.relevant([*names, *mentioned])
        order = [relevant[table] for table in Tree(plain, relevant).leaves() if table < len(relevant)]

        return plain._through_gates(names, sorted(compound, key=len), order) + rescaled

    def _through_gates(
        self, names: Sequence[str], events: Sequence[Sequence[Clause]], order: Sequence[str]
    ) -> np.ndarray:
        """By the quickest of three ways that fits in memory. The event with most clauses comes last."""

        def logs(
            required: Sequence[Sequence[Clause]], forbidden: Sequence[Clause], apart: bool
        ) -> np.ndarray:
            gated = gates.Gated(self.network, self.fixed, order)
            for event in required:
                gated.require(event, apart=apart)
            for clause in forbidden:
                gated.forbid(clause)
            return Elimination(gated.network, gated.fixed, self.max_bytes).log_joint(names)

        for apart in (False, True):
            with suppress(gates.TooTangled, TooLarge):
                return logs(events, (), apart)
        # A sum over which clause is the first to hold needs no chain over them. Its last term costs most.
        *others, clauses = events
        total = np.array(-np.inf)
        for first in reversed(range(len(clauses))):
            with suppress(ImpossibleEvidence):
                total = np.logaddexp(total, logs([*others, [clauses[first]]], clauses[:first], apart=True))
        if total.max() == -np.inf:
            raise evidence.impossible(self.network)
        return total

    def _summed_down_to(self, names: Sequence[str]) -> tuple[Passes, list[np.ndarray]]:
        """A plan over some variables, and its inputs: the log₂ of tables whose product is their joint."""
        network, numbers = self.network, {name: number for number, name in enumerate(names)}
        sizes = [len(network.states[name]) for name in names]
        direct, pieces = _pieces(network, self.relevant(names), numbers.keys() | self.fixed.keys())
        tables, scopes = evidence.factors(network, direct, self.fixed, numbers)
        for piece in pieces:
            members = {member for name in piece for member in (*network.parents[name], name)}
            scopes.append(sorted(numbers[name] for name in members if name in numbers))
        work, advice = f"the most probable states of {len(names)} variables", "ask about fewer, or about all"
        if noisy := chains.tying_most(self._given, names, self.fixed):
            work, advice = f"{work}, among them causes of the noisy node {noisy},", "ask about fewer"
        if (needed := 16 * sum(math.prod(sizes[v] for v in scope) for scope in scopes)) > self.max_bytes:
            raise too_large(work, needed, self.max_bytes, advice=advice, bound="over")
        passes = Passes(sizes, scopes, (), math.inf, advice)
        unlimited = Elimination(network, self.fixed, math.inf)
        borders = [[names[number] for number in scope] for scope in scopes[len(tables) :]]
        trees = [Tree(unlimited, piece, border) for piece, border in zip(pieces, borders, strict=True)]
        if (needed := needed + max(each.plan.bytes for each in (passes, *trees))) > self.max_bytes:
            raise too_large(work, needed, self.max_bytes, advice=advice)
        return passes, [*map(np.log2, tables), *(tree.log_joint() / math.log(2) for tree in trees)]


def _pieces(network: Network, names: Sequence[str], spared: Set[str]) -> tuple[list[str], list[list[str]]]:
    """The tables that mention only spared variables, and the others in groups that share none but those."""
    links = nx.utils.UnionFind()
    direct, others = [], []
    for name in names:
        if summed := [member for member in (*network.parents[name], name) if member not in spared]:
            links.union(*summed)
            others.append((name, summed[0]))
        else:
            direct.append(name)
    pieces: dict[str, list[str]] = {}
    for name, member in others:
        pieces.setdefault(links[member], []).append(name)
    return direct, list(pieces.values())


class Tree(Passes):
    """The tables of some variables, and a plan for contracting them. Their other parents must be kept."""

    def __init__(self, query: Elimination, names: Collection[str], kept: Sequence[str] = ()) -> None:
        self.network = network = query.network
        self.names, self.kept = names, kept
        free = [name for name in names if name not in query.fixed]
        self.numbers = numbers = {name: number for number, name in enumerate(free)}
        axes = [numbers.setdefault(name, len(numbers)) for name in kept]
        self.inputs, scopes = evidence.factors(network, names, query.fixed, numbers)
        super().__init__(
            [len(network.states[name]) for name in numbers], scopes, axes, query.max_bytes, _ADVICE
        )

    def axes_of(self, names: Sequence[str]) -> str:
        return "".join([self.plan.letters[self.numbers[name]] for name in names])

    def log_joint(self) -> np.ndarray:
        tables, axes = self._tables(), self.axes_of(self.kept)
        logs, power = np.zeros([len(self.network.states[name]) for name in self.kept]), 0
        for root in filter(None, map(tables.__getitem__, self.plan.roots)):
            missing = "".join([axis for axis in axes if axis not in root[1]])
            values = scaling.logarithms(root)[(..., *[None] * len(missing))]
            logs += arranged((values, root[1] + missing), axes)
            power += root[3]
        if logs.max() == -math.inf:
            raise evidence.impossible(self.network)
        return (logs + power) * math.log(2)

    def weights(self, groups: Sequence[Sequence[str]]) -> list[np.ndarray]:
        tables = self._tables()
        if any(tables[root] and scaling.is_zero(tables[root]) for root in self.plan.roots):
            raise evidence.impossible(self.network)
        own = {name: table for table, name in enumerate(self.names)}
        asked: dict[int, list[tuple[int, str]]] = {}
        answers: list[Any] = []  # The axes of each, until it is known.
        for place, group in enumerate(groups):
            if len(group) == 1:
                variable = self.numbers[group[0]]
                table, axes = self.plan.cheapest.get(variable, own[group[0]]), self.plan.letters[variable]
            else:
                table, axes = own[group[-1]], self.axes_of(group)
            asked.setdefault(table, []).append((place, axes))
            answers.append(axes)
        for place, answer in self.downward(tables, asked, sum_product):
            answers[place] = scaling.proportional(answer, answers[place])
        return answers

    def _tables(self) -> list[Any]:
        depths = scaling.depths(self.inputs)
        return self.upward(
            list(zip(self.inputs, self.axes, depths, [0] * len(depths), strict=False)), sum_product
        )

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
from bothways._problems.structure import with_ancestors

_ADVICE = "observe more variables, or ask joint() (--query) about a few"
_BYTES_PER_INPUT = 16  # An entry of a table that is maximised over, and its logarithm.


class Elimination:
    """The fast engine. It answers about the variables that are not fixed.

    Each answer is planned when it is asked for, and its cost is checked then. Logarithms leave out
    ``evidence.log_scale``. In ``network`` and ``fixed``, noisy tables have been unfolded into chains.
    """

    def __init__(self, network: Network, fixed: Mapping[str, int], max_bytes: float) -> None:
        self.network, self.fixed = chains.unfolded(network, fixed, max_bytes)
        self.max_bytes, self._compact_network = max_bytes, network

    @np.errstate(divide="ignore", under="ignore")
    def log_joint(self, names: Sequence[str], events: Sequence[Event] = ()) -> np.ndarray:
        """Return log P(names, events, evidence), with one axis per name."""
        if events:
            return self._log_joint_with(names, [gates.undecided(event, self.fixed) for event in events])
        relevant = self.relevant(names)
        return EliminationTree(self, relevant, names).log_joint() if relevant else np.zeros(())

    @np.errstate(divide="ignore", under="ignore")
    def weights(self, groups: Sequence[Sequence[str]], *, are_few: bool = False) -> list[np.ndarray]:
        """Return a table proportional to the posterior of each group, with one axis per member.

        A group is some of a variable's parents, and then the variable; a chained variable must come by
        itself. If the groups ``are_few``, a plan is made for them alone.
        """
        if not are_few:
            return self._full_tree.weights(groups)
        relevant = self.relevant([group[-1] for group in groups])
        return EliminationTree(self, relevant).weights(groups) if relevant else []

    def best_first(self, names: Sequence[str]) -> Iterator[tuple[dict[str, int], float]]:
        """Yield the possible state indices of some variables, most probable first.

        Each assignment comes with log P(states, evidence).
        """
        with np.errstate(divide="ignore", under="ignore"):
            if len(names) + len(self.fixed) == len(self.network.states):
                passes: Passes = self._full_tree
                names = list(self._full_tree.numbers)
                logs = [np.log2(table) for table in self._full_tree.inputs]
            else:
                passes, logs = self._summed_down_to(names)
        for indices, log2_joint in passes.best_first(logs):
            yield {name: indices[number] for number, name in enumerate(names)}, log2_joint * math.log(2)

    def relevant(self, names: Collection[str]) -> list[str]:
        """Return some variables, the evidence, and their ancestors. The table of any other sums to 1."""
        network = self.network
        # A variable with one state is fixed, but tells nothing.
        informative = [name for name in self.fixed if len(network.states[name]) > 1]
        ancestors = with_ancestors(network.parents, [*names, *informative, *network.likelihoods])
        return [name for name in network.states if name in ancestors]

    @cached_property
    def _full_tree(self) -> "EliminationTree":
        return EliminationTree(self, self.network.states)

    def _log_joint_with(self, names: Sequence[str], events: Sequence[Sequence[Clause]]) -> np.ndarray:
        """Return log P(names, events, evidence), where each event is an "or" of clauses.

        An event of one clause becomes plain evidence, and any other becomes evidence on gates.
        """
        network = self.network
        fixed, likelihoods = dict(self.fixed), dict(network.likelihoods)
        for clause in [event[0] for event in events if len(event) == 1]:
            for name, mask in clause.items():
                likelihoods[name] = tuple(np.multiply(likelihoods.get(name, 1.0), mask).tolist())
                if sum(mask) == 1 and name not in names:
                    fixed[name] = mask.index(True)
        if not all(events) or not all(map(any, likelihoods.values())):
            raise evidence.impossible(network)
        conditioned = Elimination(unchecked_copy(network, likelihoods=likelihoods), fixed, self.max_bytes)
        log_rescaling = evidence.log_scale(conditioned.network) - evidence.log_scale(network)
        compound = [event for event in events if len(event) > 1]
        if not compound:
            return conditioned.log_joint(names) + log_rescaling
        # Gates that follow the branches of the network's own plan widen it least.
        mentioned = {name for event in compound for clause in event for name in clause}
        relevant = conditioned.relevant([*names, *mentioned])
        leaves = EliminationTree(conditioned, relevant).leaves()
        order = [relevant[table] for table in leaves if table < len(relevant)]  # The rest are likelihoods.
        return conditioned._through_gates(names, sorted(compound, key=len), order) + log_rescaling

    def _through_gates(
        self, names: Sequence[str], events: Sequence[Sequence[Clause]], order: Sequence[str]
    ) -> np.ndarray:
        """Return log P(names, events, evidence), by the quickest of three ways that fits in memory.

        The event with most clauses must come last. The gates read their variables in ``order``.
        """

        def gated_log_joint(
            required: Sequence[Sequence[Clause]], forbidden: Sequence[Clause], by_clause: bool
        ) -> np.ndarray:
            gated = gates.GatedNetwork(self.network, self.fixed, order)
            for event in required:
                gated.require(event, by_clause=by_clause)
            for clause in forbidden:
                gated.forbid(clause)
            return Elimination(gated.network, gated.fixed, self.max_bytes).log_joint(names)

        for by_clause in (False, True):
            with suppress(gates.TooTangled, TooLarge):
                return gated_log_joint(events, (), by_clause)
        # A sum over which clause is the first to hold needs no chain over them. Its last term costs most.
        *others, clauses = events
        total = np.array(-np.inf)
        for first in reversed(range(len(clauses))):
            with suppress(ImpossibleEvidence):
                term = gated_log_joint([*others, [clauses[first]]], clauses[:first], by_clause=True)
                total = np.logaddexp(total, term)
        if total.max() == -np.inf:
            raise evidence.impossible(self.network)
        return total

    def _summed_down_to(self, names: Sequence[str]) -> tuple[Passes, list[np.ndarray]]:
        """Sum out all but some variables, and return a plan over those that are left, with its inputs.

        The inputs are the log₂ of tables whose product is P(names, evidence).
        """
        network = self.network
        numbers = {name: number for number, name in enumerate(names)}
        sizes = [len(network.states[name]) for name in names]
        direct, pieces = _pieces(network, self.relevant(names), numbers.keys() | self.fixed.keys())
        tables, scopes = evidence.factors(network, direct, self.fixed, numbers)
        for piece in pieces:
            members = {member for name in piece for member in (*network.parents[name], name)}
            scopes.append(sorted(numbers[name] for name in members if name in numbers))

        work = f"the most probable states of {len(names)} variables"
        advice = "ask about fewer, or about all"
        if noisy := chains.tying_most(self._compact_network, names, self.fixed):
            work = f"{work}, among them causes of the noisy node {noisy},"
            advice = "ask about fewer"
        needed = _BYTES_PER_INPUT * sum(math.prod(sizes[number] for number in scope) for scope in scopes)
        if needed > self.max_bytes:
            raise too_large(work, needed, self.max_bytes, advice=advice, bound="over")
        passes = Passes(sizes, scopes, (), math.inf, advice)
        unlimited = Elimination(network, self.fixed, math.inf)
        trees = []
        for piece, border in zip(pieces, scopes[len(tables) :], strict=True):
            trees.append(EliminationTree(unlimited, piece, [names[number] for number in border]))
        needed += max(planned.plan.bytes for planned in (passes, *trees))
        if needed > self.max_bytes:
            raise too_large(work, needed, self.max_bytes, advice=advice)
        return passes, [*map(np.log2, tables), *(tree.log_joint() / math.log(2) for tree in trees)]


def _pieces(network: Network, names: Sequence[str], spared: Set[str]) -> tuple[list[str], list[list[str]]]:
    """Sort the named variables' tables by what must be summed out of them.

    Return the tables that mention only ``spared`` variables, and the others in groups that share no variable
    but spared ones.
    """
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


class EliminationTree(Passes):
    """The tables of some variables, and a plan for summing out all but the ``kept`` ones.

    A parent of theirs that is neither named nor fixed must be kept.

    Attributes
    ----------
    numbers
        The number in the plan of each variable that is not fixed.
    inputs
        The tables in the order of ``names``, and then the likelihoods.
    """

    def __init__(self, engine: Elimination, names: Collection[str], kept: Sequence[str] = ()) -> None:
        self.network = network = engine.network
        self.names, self.kept = names, kept
        free = [name for name in names if name not in engine.fixed]
        self.numbers = numbers = {name: number for number, name in enumerate(free)}
        axes = [numbers.setdefault(name, len(numbers)) for name in kept]
        self.inputs, scopes = evidence.factors(network, names, engine.fixed, numbers)
        super().__init__(
            [len(network.states[name]) for name in numbers], scopes, axes, engine.max_bytes, _ADVICE
        )

    def axes_of(self, names: Sequence[str]) -> str:
        """Return the einsum letters of some variables."""
        return "".join([self.plan.letters[self.numbers[name]] for name in names])

    def log_joint(self) -> np.ndarray:
        """Return the log of the summed product of the tables, with one axis per kept variable."""
        tables = self._upward_tables()
        axes = self.axes_of(self.kept)
        logs = np.zeros([len(self.network.states[name]) for name in self.kept])
        power = 0
        for root in self.plan.roots:
            if tables[root] is None:
                continue
            _, root_axes, _, root_power = tables[root]
            missing = "".join([axis for axis in axes if axis not in root_axes])
            root_logs = scaling.logarithms(tables[root])[(..., *[None] * len(missing))]
            logs += arranged((root_logs, root_axes + missing), axes)
            power += root_power
        if logs.max() == -math.inf:
            raise evidence.impossible(self.network)
        return (logs + power) * math.log(2)

    def weights(self, groups: Sequence[Sequence[str]]) -> list[np.ndarray]:
        """Return a table proportional to the posterior of each group, as ``Elimination.weights`` does."""
        tables = self._upward_tables()
        if any(tables[root] and scaling.is_zero(tables[root]) for root in self.plan.roots):
            raise evidence.impossible(self.network)
        table_of = {name: table for table, name in enumerate(self.names)}
        readings: dict[int, list[tuple[int, str]]] = {}
        answers: list[Any] = []  # The axes of each, until it is known.
        for place, group in enumerate(groups):
            if len(group) == 1:
                variable = self.numbers[group[0]]
                table = self.plan.cheapest.get(variable, table_of[group[0]])
                axes = self.plan.letters[variable]
            else:
                table, axes = table_of[group[-1]], self.axes_of(group)
            readings.setdefault(table, []).append((place, axes))
            answers.append(axes)
        for place, answer in self.downward(tables, readings, sum_product):
            answers[place] = scaling.proportional(answer, answers[place])
        return answers

    def _upward_tables(self) -> list[Any]:
        """Return every table of the plan as a ``scaling.Scaled``, or None where it is all ones."""
        depths = scaling.depths(self.inputs)
        powers = [0] * len(depths)
        return self.upward(list(zip(self.inputs, self.axes, depths, powers, strict=False)), sum_product)

"""Which variables move together, and in what order a block sums them out.

The possible states are a product over the groups of variables that zeros tie together. A sampler that
keeps each such group within one block can therefore reach every possible state from every other.

Reference: Jensen, Kjærulff and Kong, "Blocking Gibbs sampling in very large probabilistic expert
systems" (1995).
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations

import networkx as nx
import numpy as np

from bothways._sampled.network.posterior import FactorisedPosterior, LogFactor

GibbsBlock = tuple[int, ...]  # Its variables, in the order in which they are summed out.

# Strengths, in nats, that trap a chain much as a zero does: of one table, and of all those on one variable.
TRAPPING_TABLE = 9.0
TRAPPING_TOTAL = 30.0
_JITTER = (0.8, 1.2)  # The range of the random factor on a link's strength, so that divisions vary.
_KEPT_DISCOUNT = 8  # A link that one division kept within a block weighs so many times less in the next.
_SPRAWLING_BLOCKS = 6
_LEFT_OUT_DISCOUNT = 4  # Each time that a variable is left out, it becomes so many times less expendable.
_COSTLY_ORDER = 1e6  # Entries. Past this, it pays to try a second rule for the order.


class Blocker:
    """Divides the core of one posterior into blocks.

    Attributes
    ----------
    auxiliary
        The core's variables that stand inside wide noisy nodes.
    links
        The scope and the strength of each factor on several variables.
    ties
        The scopes of the links that are strong enough to trap a chain, unless they lie within a block.
    """

    def __init__(self, posterior: FactorisedPosterior) -> None:
        self.core, self.sizes = posterior.core, posterior.sizes
        self.auxiliary = tuple(variable for variable in self.core if variable >= len(posterior.names))
        self.links = [
            (factor.scope, _strength(factor)) for factor in posterior.factors if len(factor.scope) > 1
        ]
        self.neighbours: dict[int, set[int]] = {variable: set() for variable in self.core}
        total = dict.fromkeys(self.core, 0.0)
        for scope, strength in self.links:
            for variable in scope:
                self.neighbours[variable].update(other for other in scope if other != variable)
                if strength < TRAPPING_TABLE:
                    total[variable] += strength
        self.ties = [
            scope
            for scope, strength in self.links
            if strength >= TRAPPING_TABLE or any(total[variable] >= TRAPPING_TOTAL for variable in scope)
        ]
        self._orders: dict[tuple[GibbsBlock, int], GibbsBlock | None] = {}

    def local(self, size: int, widest: int, rng: np.random.Generator) -> list[GibbsBlock] | None:
        """Return blocks of up to ``size`` variables, or more where ties demand it; None if one is too wide.

        The core is divided twice, and the second division favours the links that the first one cut.
        """
        groups: list[GibbsBlock] = []
        weights = np.array([strength for _, strength in self.links])
        for _ in range(2):
            division = self._divide(size, weights * rng.uniform(*_JITTER, len(weights)))
            is_kept = [division[scope[0]] is division[scope[-1]] for scope, _ in self.links]
            weights[is_kept] /= _KEPT_DISCOUNT
            groups += [tuple(sorted(group)) for group in _distinct(division.values())]
        blocks = [self.ordered(group, widest) for group in _maximal(groups)]
        return None if None in blocks else [block for block in blocks if block]

    def sprawling(self, widest: int, rng: np.random.Generator) -> list[GibbsBlock]:
        """Return overlapping blocks that each hold all the core they can, in tables of ``widest`` entries.

        These may cut ties, so only the chains themselves can show that they mix.
        """
        blocks = []
        times_left_out: Counter[int] = Counter()
        for _ in range(_SPRAWLING_BLOCKS):
            expendable = {
                variable: rng.uniform(0.5, 1) / _LEFT_OUT_DISCOUNT ** times_left_out[variable]
                for variable in self.core
            }
            blocks.append(self._greedy_order(self.core, widest, expendable=expendable)[0])
            times_left_out.update(set(self.core).difference(blocks[-1]))
        return _maximal([*blocks, *((variable,) for variable in self.core)])

    def collapsed(self, size: int, widest: int, rng: np.random.Generator) -> list[GibbsBlock] | None:
        """Return blocks of up to ``size`` named variables, each with all of every noisy node it touches.

        A cause is pinned by the auxiliary variables that it has turned on, unless they move with it. These
        blocks may cut other ties. The result is None if even one variable makes too wide a block.
        """
        trees = nx.connected_components(nx.Graph(self.neighbours).subgraph(self.auxiliary))
        tree_of = {variable: tree for tree in trees for variable in tree}
        named = rng.permutation([variable for variable in self.core if variable not in tree_of]).tolist()
        waiting = [named[start : start + size] for start in range(0, len(named), size)]
        blocks = [self.ordered(self.auxiliary, widest)]  # Some may touch no named variable.
        while waiting:
            group = waiting.pop()
            touched = [
                tree_of[other]
                for variable in group
                for other in self.neighbours[variable]
                if other in tree_of
            ]
            block = self.ordered(tuple(sorted(set(group).union(*touched))), widest)
            if block is None and len(group) > 1:
                waiting += [group[::2], group[1::2]]
            else:
                blocks.append(block)
        return None if None in blocks else [block for block in blocks if block]

    def ordered(self, group: GibbsBlock, widest: int) -> GibbsBlock | None:
        """Return the group in an order whose tables have at most ``widest`` entries, if one is found."""
        if len(group) == 1:
            return group
        if (group, widest) not in self._orders:
            block, entries = self._greedy_order(group, widest)
            if entries > _COSTLY_ORDER:
                other_block, other_entries = self._greedy_order(group, widest, is_weighted=False)
                if other_entries < entries:
                    block, entries = other_block, other_entries
            self._orders[group, widest] = block if entries < math.inf else None
        return self._orders[group, widest]

    def _divide(self, size: int, weights: np.ndarray) -> dict[int, set[int]]:
        """Return each variable's group, after joining all ties and then the heaviest links that fit."""
        group = {variable: {variable} for variable in self.core}

        def join(scope: Iterable[int], limit: float) -> None:
            *smaller, largest = sorted(_distinct(group[variable] for variable in scope), key=len)
            if len(largest) + sum(map(len, smaller)) <= limit:
                for members in smaller:
                    largest |= members
                    group.update(dict.fromkeys(members, largest))

        for scope in self.ties:
            join(scope, math.inf)
        for link in np.argsort(-weights, kind="stable"):
            join(self.links[link][0], size)
        return group

    def _greedy_order(
        self,
        group: GibbsBlock,
        widest: int,
        *,
        is_weighted: bool = True,
        expendable: dict[int, float] | None = None,
    ) -> tuple[GibbsBlock, float]:
        """Return an order by least fill-in, and the number of entries in its tables.

        Where a table would be too wide, the variable is left out whose number of neighbours, times its weight
        in ``expendable``, is greatest. Without those weights, the cost is inf.
        """
        sizes = self.sizes
        members = set(group)
        near = {variable: self.neighbours[variable] & members for variable in group}

        def score(variable: int) -> tuple[float, float, int]:
            """Return the fill-in of summing a variable out, the entries of its table, and the variable."""
            if len(near[variable]) > widest.bit_length():
                return math.inf, math.inf, variable
            entries = sizes[variable] * math.prod(sizes[other] for other in near[variable])
            if entries > widest and near[variable]:
                return math.inf, entries, variable
            new_edges = (pair for pair in combinations(near[variable], 2) if pair[0] not in near[pair[1]])
            return (
                sum(sizes[first] * sizes[second] if is_weighted else 1 for first, second in new_edges),
                entries,
                variable,
            )

        scores = {variable: score(variable) for variable in group}
        heap = sorted(scores.values())
        order = []
        total = 0.0
        while scores:
            best = heapq.heappop(heap)
            fill, entries, variable = best
            if scores.get(variable) != best:
                continue  # The entry is stale.
            changed = set()
            if fill < math.inf:
                order.append(variable)
                total += entries
                for first, second in combinations(near[variable], 2):
                    if first not in near[second]:
                        changed |= near[first] & near[second]
                        near[first].add(second)
                        near[second].add(first)
            elif expendable:
                heapq.heappush(heap, best)
                variable = max(
                    (variable, *near[variable]), key=lambda other: len(near[other]) * expendable[other]
                )
            else:
                return (), math.inf
            for other in near[variable]:
                near[other].remove(variable)
            del scores[variable]
            for other in (changed | near.pop(variable)) - {variable}:
                scores[other] = score(other)
                heapq.heappush(heap, scores[other])
        return tuple(order), total


def _distinct(groups: Iterable[set[int]]) -> Iterable[set[int]]:
    """Return each group once. The members of a group share one set, so identity tells groups apart."""
    return {id(group): group for group in groups}.values()


def _strength(factor: LogFactor) -> float:
    """Return the range of a factor's logarithm, less what each variable does alone; inf if it has zeros."""
    if factor.has_zeros:
        return math.inf
    logs = factor.logs
    for axis in range(logs.ndim):
        logs = logs - logs.mean(
            axis=tuple(other for other in range(logs.ndim) if other != axis), keepdims=True
        )
    return float(np.ptp(logs))


def _maximal(groups: Sequence[GibbsBlock]) -> list[GibbsBlock]:
    """Return the groups that lie within no other, each once, in their first order."""
    holders: dict[int, list[set[int]]] = {}
    kept = []
    for i in sorted(range(len(groups)), key=lambda i: -len(groups[i])):
        members = set(groups[i])
        if members and not any(members <= other for other in holders.get(groups[i][0], ())):
            kept.append(i)
            for variable in members:
                holders.setdefault(variable, []).append(members)
    return [groups[i] for i in sorted(kept)]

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

from bothways._sampled.network.posterior import Factor, Posterior

Block = tuple[int, ...]  # Its variables, in the order in which they are summed out.

# Strengths, in nats, that trap a chain much as a zero does: of one table, and of all those on one variable.
TRAPPING_TABLE = 9.0
TRAPPING_TOTAL = 30.0


class Blocker:
    """Divides the core of one posterior into blocks."""

    def __init__(self, posterior: Posterior) -> None:
        self.core, self.sizes = posterior.core, posterior.sizes
        self.auxiliary = tuple(v for v in self.core if v >= len(posterior.names))
        self.links = [(f.scope, _strength(f)) for f in posterior.factors if len(f.scope) > 1]
        self.neighbours: dict[int, set[int]] = {v: set() for v in self.core}
        total = dict.fromkeys(self.core, 0.0)
        for scope, strength in self.links:
            for v in scope:
                self.neighbours[v].update(u for u in scope if u != v)
                total[v] += strength if strength < TRAPPING_TABLE else 0.0
        self.ties = [
            scope
            for scope, strength in self.links
            if strength >= TRAPPING_TABLE or any(total[v] >= TRAPPING_TOTAL for v in scope)
        ]
        self._orders: dict[tuple[Block, int], Block | None] = {}

    def local(self, size: int, widest: int, rng: np.random.Generator) -> list[Block] | None:
        """Blocks of up to ``size`` variables, or more where ties demand it; None if one is too wide.

        The core is divided twice, and the second division favours the links that the first one cut.
        """
        groups: list[Block] = []
        weights = np.array([strength for _, strength in self.links])
        for _ in range(2):
            division = self._divide(size, weights * rng.uniform(0.8, 1.2, len(weights)))
            weights[[division[scope[0]] is division[scope[-1]] for scope, _ in self.links]] /= 8
            groups += [tuple(sorted(group)) for group in {id(g): g for g in division.values()}.values()]
        blocks = [self.ordered(group, widest) for group in _maximal(groups)]
        return None if None in blocks else [block for block in blocks if block]

    def sprawling(self, widest: int, rng: np.random.Generator) -> list[Block]:
        """Overlapping blocks that each hold all the core they can, in tables of ``widest`` entries.

        These may cut ties, so only the chains themselves can show that they mix.
        """
        blocks = []
        times_left_out: Counter[int] = Counter()
        for _ in range(6):
            expendable = {v: rng.uniform(0.5, 1) / 4 ** times_left_out[v] for v in self.core}
            blocks.append(self._greedy(self.core, widest, expendable=expendable)[0])
            times_left_out.update(set(self.core).difference(blocks[-1]))
        return _maximal([*blocks, *((v,) for v in self.core)])

    def collapsed(self, size: int, widest: int, rng: np.random.Generator) -> list[Block] | None:
        """Blocks of up to ``size`` named variables, each with the whole of every noisy node that it touches.

        A cause is pinned by the auxiliary variables that it has turned on, unless they move with it. These
        blocks may cut other ties. The result is None if even one variable makes too wide a block.
        """
        trees = nx.connected_components(nx.Graph(self.neighbours).subgraph(self.auxiliary))
        tree_of = {v: tree for tree in trees for v in tree}
        named = rng.permutation([v for v in self.core if v not in tree_of]).tolist()
        waiting = [named[start : start + size] for start in range(0, len(named), size)]
        blocks = [self.ordered(self.auxiliary, widest)]  # Some may touch no named variable.
        while waiting:
            group = waiting.pop()
            touched = [tree_of[u] for v in group for u in self.neighbours[v] if u in tree_of]
            block = self.ordered(tuple(sorted(set(group).union(*touched))), widest)
            if block is None and len(group) > 1:
                waiting += [group[::2], group[1::2]]
            else:
                blocks.append(block)
        return None if None in blocks else [block for block in blocks if block]

    def ordered(self, group: Block, widest: int) -> Block | None:
        """The group as a block whose tables have at most ``widest`` entries, if one is found."""
        if len(group) == 1:
            return group
        if (group, widest) not in self._orders:
            tries = [self._greedy(group, widest)]
            if tries[0][1] > 1e6:
                tries.append(self._greedy(group, widest, weighted=False))
            block, entries = min(tries, key=lambda found: found[1])
            self._orders[group, widest] = block if entries < math.inf else None
        return self._orders[group, widest]

    def _divide(self, size: int, weights: np.ndarray) -> dict[int, set[int]]:
        """Each variable's group, after joining all ties and then the heaviest links that fit."""
        group = {v: {v} for v in self.core}

        def join(scope: Iterable[int], limit: float) -> None:
            *smaller, largest = sorted({id(group[v]): group[v] for v in scope}.values(), key=len)
            if len(largest) + sum(map(len, smaller)) <= limit:
                for members in smaller:
                    largest |= members
                    group.update(dict.fromkeys(members, largest))

        for scope in self.ties:
            join(scope, math.inf)
        for i in np.argsort(-weights, kind="stable"):
            join(self.links[i][0], size)
        return group

    def _greedy(
        self, group: Block, widest: int, *, weighted: bool = True, expendable: dict[int, float] | None = None
    ) -> tuple[Block, float]:
        """An order by least fill-in, and the entries in its tables.

        Where a table would be too wide, an expendable variable is left out. Without any, the cost is inf.
        """
        members, sizes = set(group), self.sizes
        near = {v: self.neighbours[v] & members for v in group}

        def score(v: int) -> tuple[float, float, int]:
            if len(near[v]) > widest.bit_length():
                return math.inf, math.inf, v
            entries = sizes[v] * math.prod(sizes[u] for u in near[v])
            if entries > widest and near[v]:
                return math.inf, entries, v
            gaps = (pair for pair in combinations(near[v], 2) if pair[0] not in near[pair[1]])
            return sum(sizes[a] * sizes[b] if weighted else 1 for a, b in gaps), entries, v

        scores = {v: score(v) for v in group}
        heap = sorted(scores.values())
        order, total = [], 0.0
        while scores:
            fill, entries, v = best = heapq.heappop(heap)
            if scores.get(v) != best:
                continue
            changed = set()
            if fill < math.inf:
                order.append(v)
                total += entries
                for a, b in combinations(near[v], 2):
                    if a not in near[b]:
                        changed |= near[a] & near[b]
                        near[a].add(b)
                        near[b].add(a)
            elif expendable:
                heapq.heappush(heap, best)
                v = max((v, *near[v]), key=lambda u: len(near[u]) * expendable[u])
            else:
                return (), math.inf
            for u in near[v]:
                near[u].remove(v)
            del scores[v]
            for u in (changed | near.pop(v)) - {v}:
                scores[u] = score(u)
                heapq.heappush(heap, scores[u])
        return tuple(order), total


def _strength(factor: Factor) -> float:
    """The range of a factor's logarithm, less what each variable does alone. Zeros make it infinite."""
    if factor.has_zeros:
        return math.inf
    logs = factor.logs
    for axis in range(logs.ndim):
        logs = logs - logs.mean(axis=tuple(a for a in range(logs.ndim) if a != axis), keepdims=True)
    return float(np.ptp(logs))


def _maximal(groups: Sequence[Block]) -> list[Block]:
    """The groups that lie within no other, each once, in their first order."""
    holders: dict[int, list[set[int]]] = {}
    kept = []
    for i in sorted(range(len(groups)), key=lambda i: -len(groups[i])):
        members = set(groups[i])
        if members and not any(members <= other for other in holders.get(groups[i][0], ())):
            kept.append(i)
            for v in members:
                holders.setdefault(v, []).append(members)
    return [groups[i] for i in sorted(kept)]

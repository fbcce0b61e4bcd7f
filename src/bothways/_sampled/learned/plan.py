"""Which blanks are drawn together, laid out as flat arrays for the compiled loops.

A blank with nothing seen below it says nothing about any table, and is never filled. Of the others, those
that share a family are drawn jointly, since a nearly deterministic table would trap them one at a time.
"""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from bothways._problems.learned import LearnedNetwork
from bothways._problems.learned_cases import BLANK
from bothways._problems.structure import with_ancestors

MOST_IN_ONE_BLOCK = 256  # Connected blanks with up to so many joint states are one block.
MOST_OVERLAPPING = 64  # More are covered by overlapping blocks of up to so many joint states.


class AugmentationPlan(NamedTuple):
    """What the compiled loops need to know of the tables and the blanks.

    Variables go by number, and all the tables lie in one vector of entries.

    Attributes
    ----------
    sizes, offsets
        Each variable's number of states, and where its table starts.
    members, strides
        Each table's family, and how far a step in each member's state moves, shaped (table, member). A short
        family is padded with strides of 0.
    blocks
        Rows of (case, start, middle, stop): ``items[start:middle]`` are drawn together, and
        ``items[middle:stop]`` are the tables that mention them.
    filled
        Rows of (case, table), for each family that has a blank to be filled.
    """

    sizes: np.ndarray
    offsets: np.ndarray
    members: np.ndarray
    strides: np.ndarray
    blocks: np.ndarray
    items: np.ndarray
    filled: np.ndarray


def plan_of(problem: LearnedNetwork, cases: np.ndarray) -> AugmentationPlan:
    """Return the plan for some cases, which are codes shaped (case, variable)."""
    names = list(problem.states)
    number = {name: i for i, name in enumerate(names)}
    families = [[number[member] for member in (*problem.parents[name], name)] for name in names]
    sizes = [len(labels) for labels in problem.states.values()]
    members, strides = np.zeros((2, len(names), max(map(len, families))), np.int64)
    for table, family in enumerate(families):
        members[table, : len(family)] = family
        strides[table, : len(family)] = [
            math.prod(sizes[later] for later in family[axis + 1 :]) for axis in range(len(family))
        ]

    items: list[int] = []
    blocks: list[tuple[int, int, int, int]] = []
    filled: list[tuple[int, int]] = []
    # Cases with the same blanks share their blocks' spans in ``items``, and the tables that have a blank.
    patterns: dict[tuple[int, ...], tuple[list[tuple[int, int, int]], list[int]]] = {}
    for case, is_blank in enumerate(cases == BLANK):
        blanks = tuple(np.flatnonzero(is_blank).tolist())
        if blanks not in patterns:
            relevant = with_ancestors(problem.parents, [names[i] for i in np.flatnonzero(~is_blank)])
            scopes = {number[name]: set(blanks).intersection(families[number[name]]) for name in relevant}
            scopes = {table: scopes[table] for table in sorted(scopes) if scopes[table]}
            spans = []
            for block in _blocks(scopes, sizes):
                tables = [table for table, scope in scopes.items() if not scope.isdisjoint(block)]
                middle = len(items) + len(block)
                spans.append((len(items), middle, middle + len(tables)))
                items += [*block, *tables]
            patterns[blanks] = spans, list(scopes)
        spans, tables = patterns[blanks]
        blocks += [(case, *span) for span in spans]
        filled += [(case, table) for table in tables]
    return AugmentationPlan(
        sizes=np.array(sizes, np.int64),
        offsets=np.cumsum([0, *(prior.size for prior in problem.prior_counts.values())], dtype=np.int64),
        members=members,
        strides=strides,
        blocks=np.array(blocks, np.int64).reshape(-1, 4),
        items=np.array(items, np.int64),
        filled=np.array(filled, np.int64).reshape(-1, 2),
    )


def _blocks(scopes: Mapping[int, Set[int]], sizes: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Yield blocks that cover some blanks, given those in the family of each table."""
    neighbours: dict[int, set[int]] = {}
    for scope in scopes.values():
        for blank in scope:
            neighbours.setdefault(blank, set()).update(scope)

    def grown(first: int, most: float) -> tuple[int, ...]:
        """Return the blanks nearest to one, for as long as they have at most ``most`` joint states."""
        block = [first]
        states = sizes[first]
        for blank in block:
            for other in sorted(neighbours[blank].difference(block)):
                if states * sizes[other] <= most:
                    block.append(other)
                    states *= sizes[other]
        return tuple(sorted(block))

    for connected in dict.fromkeys(grown(blank, math.inf) for blank in sorted(neighbours)):
        if math.prod(sizes[blank] for blank in connected) <= MOST_IN_ONE_BLOCK:
            yield connected
        else:
            yield from dict.fromkeys(grown(blank, MOST_OVERLAPPING) for blank in connected)

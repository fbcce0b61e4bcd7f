"""Plans: an elimination order turned into a tree of tensor contractions, with its cost known in advance.

Each table waits in the bucket of its first variable to be eliminated. A small bucket is one step.
A large one is contracted a pair at a time, so that its last step is a matrix product and the table
over the whole clique is never formed.

Reference: Dechter, "Bucket elimination: a unifying framework for reasoning" (1999).
"""

import random
from collections.abc import Iterator, Sequence
from itertools import combinations
from math import prod
from string import ascii_letters
from typing import NamedTuple

from bothways._exact.network import ordering
from bothways._exact.network.ordering import EliminatedVariable

# Up to this many terms, and this many tables, one call to einsum beats several matrix products.
SMALL = 1024
MOST_OPERANDS = 3
# Other orders are tried while the search stays a small part of the work. Ordering one variable takes
# about as long as contracting a few thousand entries, and no search orders more variables than this in all.
ENTRIES_PER_VARIABLE = 12_000
_MOST_SEARCHED = 4_000
_SEARCH_OVERHEAD = 20  # The fixed cost of trying an order, counted in variables.
_PAIRING_CANDIDATES = 5  # The best pair to multiply is sought among so many of a bucket's smallest tables.
_WORKING_COPIES = 5  # Of the largest table: a step's rearranged operands and its results.

# The tables to multiply, the variables to sum out, and whether the step is small.
ContractionStep = tuple[list[int], list[int], bool]


class TooWide(Exception):
    """No order was found whose cliques have a letter for each variable. The argument is a table size."""


class ContractionPlan(NamedTuple):
    """Steps in the order to run them. Tables are numbered: the inputs, then the result of each step."""

    steps: list[ContractionStep]
    scopes: list[Sequence[int]]  # The variables of every table.
    letters: list[str]  # An einsum letter for each variable; those that meet in a step differ.
    roots: list[int]  # The tables that no step consumes. Their product is the answer.
    cheapest: dict[int, int]  # For each variable, the smallest result that has it, if any does.
    entries: int  # In all the tables together.
    bytes: int  # The most memory that running it takes.


def plan(sizes: Sequence[int], inputs: Sequence[Sequence[int]], kept: Sequence[int] = ()) -> ContractionPlan:
    """Plan to multiply tables over the ``inputs`` scopes, and to sum out every variable but the ``kept``.

    Variables go by number, and ``sizes`` holds the number of states of each.
    """
    graph = ordering.interaction_graph(len(sizes), [*inputs, kept])
    start = ordering.peel(graph, kept)
    if len(graph) == len(kept):
        return _from_order(sizes, inputs, kept, start)
    best, searched = None, 0
    for weights in _weightings(sizes):
        order = start.copy()
        for variable, neighbours in ordering.least_fill(graph, weights, kept):
            order.append((variable, neighbours))
            if len(neighbours) >= len(ascii_letters):
                if best is None:
                    raise TooWide(prod(sizes[other] for other in neighbours))
                break
        else:
            candidate = _from_order(sizes, inputs, kept, order)
            if best is None or candidate.bytes < best.bytes:
                best = candidate
        assert best is not None
        searched += len(sizes) + _SEARCH_OVERHEAD
        if searched > min(best.entries / ENTRIES_PER_VARIABLE, _MOST_SEARCHED):
            break
    assert best is not None
    return best


def _weightings(sizes: Sequence[int]) -> Iterator[Sequence[int]]:
    """Yield weights for the greedy rule: the numbers of states, then variations with a fixed seed."""
    yield sizes
    rng = random.Random(0)
    while True:
        for power in (2, 0, 1):
            yield [int(size**power * rng.uniform(20, 30)) for size in sizes]


def _from_order(
    sizes: Sequence[int],
    inputs: Sequence[Sequence[int]],
    kept: Sequence[int],
    order: list[EliminatedVariable],
) -> ContractionPlan:
    """Return the plan that eliminates the variables in a given order."""
    size = sizes.__getitem__
    input_count = len(inputs)
    last = len(order)  # The bucket of the tables that have no variable left to eliminate.
    positions = [last] * len(sizes)
    for place, (variable, _) in enumerate(order):
        positions[variable] = place
    position = positions.__getitem__
    buckets: list[list[int]] = [[] for _ in range(last + 1)]
    for table, scope in enumerate(inputs):
        buckets[min(map(position, scope)) if scope else last].append(table)

    scopes = list(inputs)
    entries = [prod(map(size, scope)) for scope in scopes]
    steps: list[ContractionStep] = []
    for (variable, neighbours), bucket in zip(order, buckets, strict=False):
        count = prod(map(size, neighbours))
        if len(bucket) == 1 and bucket[0] >= input_count:
            # Nothing else mentions this variable, so the step that made the table can sum it out too.
            table = bucket[0]
            steps[table - input_count][1].append(variable)
            scopes[table], entries[table] = list(neighbours), count
        else:
            is_small = count * sizes[variable] <= SMALL
            if len(bucket) > (MOST_OPERANDS if is_small else 2):
                bucket = _thinned(bucket, is_small, sizes, scopes, entries, steps)
            table = len(scopes)
            steps.append((bucket, [variable], is_small))
            scopes.append(list(neighbours))
            entries.append(count)
        buckets[min(map(position, neighbours)) if neighbours else last].append(table)

    results = sorted(range(input_count, len(scopes)), key=entries.__getitem__, reverse=True)
    cheapest = {variable: table for table in results for variable in scopes[table]}
    largest = max([*entries, prod(map(size, kept))])
    needed = 8 * (sum(entries) + _WORKING_COPIES * largest)  # Every table is held for the pass back.
    return ContractionPlan(
        steps, scopes, _assign_letters(len(sizes), kept, order), buckets[last], cheapest, sum(entries), needed
    )


def _thinned(
    bucket: list[int],
    is_small: bool,
    sizes: Sequence[int],
    scopes: list[Sequence[int]],
    entries: list[int],
    steps: list[ContractionStep],
) -> list[int]:
    """Multiply a bucket's smallest tables together until one step can take the rest, and return that rest.

    The new steps and their tables are appended to ``steps``, ``scopes`` and ``entries``.
    """

    def joined(tables: Sequence[int]) -> tuple[int, Sequence[int], set[int]]:
        """Return the size of the product of some tables, those tables, and the product's scope."""
        scope = set().union(*[scopes[table] for table in tables])
        return prod(map(sizes.__getitem__, scope)), tables, scope

    bucket = sorted(bucket, key=entries.__getitem__, reverse=True)
    while len(bucket) > (MOST_OPERANDS if is_small else 2):
        smallest = bucket[-MOST_OPERANDS:]
        count, group, scope = joined(smallest)
        if count > SMALL or (not is_small and len(smallest) == len(bucket)):
            smallest = bucket[-_PAIRING_CANDIDATES:]
            count, group, scope = min(map(joined, combinations(smallest, 2)))
        bucket[-len(smallest) :] = [*[table for table in smallest if table not in group], len(scopes)]
        steps.append((list(group), [], count <= SMALL))
        scopes.append(list(scope))
        entries.append(count)
    return bucket


def _assign_letters(count: int, kept: Sequence[int], order: list[EliminatedVariable]) -> list[str]:
    """Return an einsum letter for each variable, such that those which meet in a step differ.

    This colours the filled graph. In reverse order, that takes only as many colours as its largest clique.
    """
    letters = [""] * count
    for variable, letter in zip(kept, ascii_letters, strict=False):
        letters[variable] = letter
    for variable, neighbours in reversed(order):
        taken = [letters[other] for other in neighbours]
        for letter in ascii_letters:
            if letter not in taken:
                letters[variable] = letter
                break
    return letters

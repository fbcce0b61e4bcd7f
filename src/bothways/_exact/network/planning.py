"""Plans: an elimination order turned into a tree of tensor contractions, with its cost known in advance.

Each table waits in the bucket of its first variable to be eliminated. A small bucket is one step.
A large one is contracted a pair at a time, so that its last step is a matrix product and the table
over the whole clique is never formed.

Reference: Dechter, "Bucket elimination: a unifying framework for reasoning" (1999).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from string import ascii_letters

from bothways._exact.network import ordering
from bothways._exact.network.ordering import Elimination

# Up to this many terms, and this many tables, one call to einsum beats several matrix products.
SMALL = 512
MOST_OPERANDS = 4

# The tables to multiply, the variables to sum out, and whether the step is small.
Step = tuple[list[int], list[int], bool]


class TooWide(Exception):
    """No order was found whose cliques have a letter for each variable. The argument is a table size."""


@dataclass(frozen=True)
class Plan:
    """Steps in the order to run them. Tables are numbered: the inputs, then the result of each step."""

    steps: list[Step]
    scopes: list[Sequence[int]]  # The variables of every table.
    letters: list[str]  # An einsum letter for each variable; those that meet in a step differ.
    roots: list[int]  # The tables that no step consumes. Their product is the answer.
    bytes: int


def plan(sizes: Sequence[int], inputs: Sequence[Sequence[int]], kept: Sequence[int] = ()) -> Plan:
    """Plan to multiply tables over the ``inputs`` scopes, and to sum out every variable but the ``kept``."""
    graph = ordering.interaction_graph(len(sizes), [*inputs, kept])
    order = ordering.peel(graph, kept)
    if len(graph) > len(kept):
        for variable, around in ordering.least_fill(graph, sizes, kept):
            order.append((variable, around))
            if len(around) >= len(ascii_letters):
                raise TooWide(prod(sizes[other] for other in around))
    return _from_order(sizes, inputs, kept, order)


def _from_order(
    sizes: Sequence[int], inputs: Sequence[Sequence[int]], kept: Sequence[int], order: list[Elimination]
) -> Plan:
    size = sizes.__getitem__
    last = len(order)
    positions = [last] * len(sizes)
    for place, (variable, _) in enumerate(order):
        positions[variable] = place
    position = positions.__getitem__
    buckets: list[list[int]] = [[] for _ in range(last + 1)]
    for table, scope in enumerate(inputs):
        buckets[min(map(position, scope)) if scope else last].append(table)

    scopes = list(inputs)
    steps: list[Step] = []
    for (variable, around), bucket in zip(order, buckets, strict=False):
        if len(bucket) == 1 and bucket[0] >= len(inputs):
            # Nothing else mentions this variable, so the step that made the table can sum it out too.
            table = bucket[0]
            steps[table - len(inputs)][1].append(variable)
            scopes[table] = list(around)
        else:
            small = prod(map(size, around)) * sizes[variable] <= SMALL
            if len(bucket) > (MOST_OPERANDS if small else 2):
                bucket = _thinned(bucket, small, sizes, scopes, steps)
            table = len(scopes)
            steps.append((bucket, [variable], small))
            scopes.append(list(around))
        buckets[min(map(position, around)) if around else last].append(table)

    entries = [prod(map(size, scope)) for scope in scopes]
    # Every table is held for the pass back; a step also needs room for rearranged copies and results.
    needed = 8 * (sum(entries) + 5 * max([*entries, prod(map(size, kept))]))
    return Plan(steps, scopes, _letters(len(sizes), kept, order), buckets[last], needed)


def _thinned(
    bucket: list[int], small: bool, sizes: Sequence[int], scopes: list[Sequence[int]], steps: list[Step]
) -> list[int]:
    """Add steps that multiply a bucket's tables together, until one step can take the rest."""

    def entries(*tables: int) -> int:
        return prod(map(sizes.__getitem__, set().union(*[scopes[table] for table in tables])))

    bucket = sorted(bucket, key=entries, reverse=True)
    while len(bucket) > (MOST_OPERANDS if small else 2):
        if small:
            group = [bucket.pop() for _ in range(MOST_OPERANDS)]
        else:
            few = bucket[-6:]
            group = min(([a, b] for i, a in enumerate(few) for b in few[:i]), key=lambda pair: entries(*pair))
            bucket[-6:] = [table for table in few if table not in group]
        bucket.append(len(scopes))
        steps.append((group, [], small or entries(*group) <= SMALL))
        scopes.append(list(set().union(*[scopes[table] for table in group])))
    return bucket


def _letters(count: int, kept: Sequence[int], order: list[Elimination]) -> list[str]:
    """Colour the filled graph. In reverse order this takes only as many colours as its largest clique."""
    letters = [""] * count
    for variable, letter in zip(kept, ascii_letters, strict=False):
        letters[variable] = letter
    for variable, around in reversed(order):
        taken = [letters[other] for other in around]
        for letter in ascii_letters:
            if letter not in taken:
                letters[variable] = letter
                break
    return letters

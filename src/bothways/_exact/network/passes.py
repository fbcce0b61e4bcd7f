"""The passes over a plan: up for a total, down for every marginal, and down again for the best assignments.

The first two do their arithmetic through a ``product``, so one table of numbers and a batch of cases
take the same route.

Reference: Darwiche, "A differential approach to inference in Bayesian networks" (2003); for the ranking,
Nilsson, "An efficient algorithm for finding the M most probable configurations" (1998).
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Any

import numpy as np

from bothways._exact.network import planning
from bothways._exact.network.contraction import LOG_MAX, Labelled, Semiring, arranged, contract
from bothways._exact.network.memory import too_large

# Multiplies tables and sums out the axes not kept. The last argument says whether the step is small.
SumProduct = Callable[[Sequence[Any], str, bool], Any]
# For some tables, the place of each answer to read there, and the axes that it keeps.
Readings = Mapping[int, Sequence[tuple[int, str]]]


class Passes:
    """A plan that fits in memory, and the ways to run it.

    The arguments are those of ``planning.plan``, with a limit on memory and the advice to give if it is
    passed. ``axes`` holds the einsum letters of each table of the plan.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        scopes: Sequence[Sequence[int]],
        kept: Sequence[int],
        max_bytes: float,
        advice: str,
    ) -> None:
        try:
            self.plan = planning.plan(sizes, scopes, kept)
        except planning.TooWide as wide:
            raise too_large("elimination", 8 * wide.args[0], max_bytes, advice=advice, bound="over") from None
        if self.plan.bytes > max_bytes:
            raise too_large("elimination", self.plan.bytes, max_bytes, advice=advice)
        letters = self.plan.letters
        self.axes = ["".join([letters[variable] for variable in scope]) for scope in self.plan.scopes]

    def upward(self, tables: list[Any], product: SumProduct) -> list[Any]:
        """Append the result of each step to a network's input tables, with None for one that is all ones.

        A variable is summed out only together with its own table. So a step that has taken in as many
        tables as it has summed out variables holds no evidence, and is a total probability.
        """
        axes = self.axes
        surplus = [1] * len(tables)  # For each table: the inputs taken in, less the variables summed out.
        for operands, removed, is_small in self.plan.steps:
            factors, excess = [], -len(removed)
            for table in operands:
                if surplus[table]:
                    factors.append(tables[table])
                    excess += surplus[table]
            tables.append(product(factors, axes[len(tables)], is_small) if excess else None)
            surplus.append(excess)
        return tables

    def downward(
        self, tables: list[Any], readings: Readings, product: SumProduct
    ) -> Iterator[tuple[int, Any]]:
        """Yield the place of each reading, with a table proportional to its posterior.

        ``tables`` come from ``upward``, and are used up. A table, times the product of all the inputs outside
        its branch, is proportional to its variables' posterior.
        """
        axes = self.axes
        input_count = len(tables) - len(self.plan.steps)
        outside: dict[int, list[Any]] = {}
        needed = set(readings)  # With the tables that are made from them.
        for table, (operands, _, _) in enumerate(self.plan.steps, input_count):
            if not needed.isdisjoint(operands):
                needed.add(table)
        for operands, _, is_small in reversed(self.plan.steps):
            tables.pop()
            above = outside.pop(len(tables), [])
            for table in operands:
                if table not in needed:
                    continue
                rest = above.copy()
                for other in operands:
                    if other != table and tables[other]:
                        rest.append(tables[other])
                if rest and (table >= input_count or not is_small):
                    rest = [product(rest, axes[table], is_small)]
                if table >= input_count:
                    outside[table] = rest
                if table in readings:
                    factors = [*rest, tables[table]] if tables[table] else rest
                    for place, kept in readings[table]:
                        yield place, product(factors, kept, True)
            for table in operands:
                tables[table] = None

    def in_logarithms(self, logs: Sequence[np.ndarray], semiring: Semiring) -> tuple[list[Labelled], float]:
        """Return every table of the plan and their total, given the inputs. All are base-2 logarithms."""
        tables: list[Labelled] = list(zip(logs, self.axes, strict=False))
        for operands, _, _ in self.plan.steps:
            tables.append(contract([tables[table] for table in operands], self.axes[len(tables)], semiring))
        return tables, math.fsum([float(tables[root][0]) for root in self.plan.roots])

    def choices(self) -> list[tuple[list[int], list[int], Sequence[int]]]:
        """Return the steps that remove variables, from the roots down.

        Each is the tables that it reads, the variables that it decides, and those that were decided earlier.
        """
        steps = zip(self.plan.steps[::-1], self.plan.scopes[::-1], strict=False)
        return [(operands, removed, scope) for (operands, removed, _), scope in steps if removed]

    def best_first(self, logs: Sequence[np.ndarray]) -> Iterator[tuple[dict[int, int], float]]:
        """Yield each possible assignment and the log₂ of its product, from the largest down.

        After a pass up with max in place of sum, each choice on the way down knows exactly what each of its
        options would lose. An assignment is an earlier one up to some choice, the next best option there,
        and the best options from then on.
        """
        tables, best_score = self.in_logarithms(logs, LOG_MAX)
        letters = self.plan.letters
        choices = self.choices()
        ticket = count()
        # Minus the score, a tie-breaker, the earlier assignment, the choice, and the rank of its option.
        waiting: list[tuple[float, int, dict[int, int], int, int]] = [(-best_score, next(ticket), {}, 0, 0)]
        while waiting and waiting[0][0] < math.inf:
            loss, _, earlier, start, rank = heappop(waiting)
            assignment = earlier.copy()
            options: list[tuple[np.ndarray, int]] = []
            for operands, removed, scope in choices[start:]:
                chosen = {letters[variable]: assignment[variable] for variable in scope}
                axes = "".join([letters[variable] for variable in removed])
                factors = [_sliced(tables[table], chosen) for table in operands]
                scores = arranged(contract(factors, axes, LOG_MAX), axes)
                option_rank = 0 if options else rank
                if option_rank:
                    option = np.argsort(-scores, axis=None, kind="stable")[option_rank]
                else:
                    option = scores.argmax()
                assignment.update(zip(removed, map(int, np.unravel_index(option, scores.shape)), strict=True))
                options.append((scores, option_rank))
            yield assignment, -loss
            for choice, (scores, option_rank) in enumerate(options, start):
                if option_rank + 1 < scores.size:
                    following, present = np.sort(scores, axis=None)[scores.size - option_rank - 2 :][:2]
                    next_loss = loss + (present - following)
                    heappush(waiting, (next_loss, next(ticket), assignment, choice, option_rank + 1))

    def leaves(self) -> Iterator[int]:
        """Yield the numbers of the input tables, in an order that keeps each branch of the plan together."""
        waiting = list(self.plan.roots)
        input_count = len(self.axes) - len(self.plan.steps)
        while waiting:
            if (table := waiting.pop()) < input_count:
                yield table
            else:
                waiting += self.plan.steps[table - input_count][0]


def _sliced(table: Labelled, chosen: Mapping[str, int]) -> Labelled:
    """Return a table at the chosen index of some letters, without those axes."""
    values, axes = table
    index = tuple([chosen.get(axis, slice(None)) for axis in axes])
    return values[index], "".join([axis for axis in axes if axis not in chosen])

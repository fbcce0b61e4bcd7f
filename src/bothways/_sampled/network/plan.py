"""Blocks turned into a program for the kernel, with its cost known before anything is allocated.

A step whose tables are small is worked out once, for every state of the variables around the block, and
costs one look-up from then on. So is a step that nothing outside the block can change.
"""

import math
import time
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bothways._core.sampler import stop_if_late
from bothways._sampled.network import kernel
from bothways._sampled.network.blocks import GibbsBlock
from bothways._sampled.network.posterior import FactorisedPosterior, LogFactor

SMALL_TABLE = 4096  # Entries. A step's table of this size is always worked out once.
SHARED_ENTRIES = 2**20  # So is a larger one within its variable's share of these, which take milliseconds.
WORK_BETWEEN_LOOKS_AT_THE_CLOCK = 1_000_000
_LOOK_UP_TABLES = 16  # A step keeps cumulative rows if they fit in this many small tables.
# Rough costs, in operations.
_LOOK_UP_WORK = 8  # Of a look-up, besides one for each variable that chooses the row.
_ROW_WORK = 20  # Of weighing a variable's states, besides the work for each state and each table.
_STATE_WORK = 6  # Of one state's exponential and running sum.
_OUTPUT_WORK = 10  # For each variable of each draw, outside the sweeps.


class _StoredTable(NamedTuple):
    """Where a table lies in the program's values, and whether it stays the same from sweep to sweep."""

    start: int
    strides: dict[int, int]  # By variable.
    is_constant: bool = True


class SweepPlan:
    """One sweep over some blocks, followed by forward draws of the variables outside the core.

    Attributes
    ----------
    work, setup_work
        Roughly the operations in one sweep, and in the tables that are worked out once.
    entries
        How many numbers the program holds.
    sweep
        The steps of one sweep, with the columns that ``kernel`` names.
    is_independent
        Whether no block depends on anything outside it, so that a sweep forgets where it began.
    """

    def __init__(self, posterior: FactorisedPosterior, blocks: Sequence[GibbsBlock]) -> None:
        self.posterior, self.blocks = posterior, blocks
        self._sizes = posterior.sizes
        self.work = self.setup_work = 0
        self.entries = 1  # Position 0 is unused.
        self.is_independent = True
        self._small_entries = max(SMALL_TABLE, SHARED_ENTRIES // max(1, len(posterior.core)))
        self._tables: list[tuple[int, ...]] = []
        self._axes: list[tuple[int, ...]] = []
        self._factors: list[tuple[int, np.ndarray]] = []  # The start and the logs of each.
        self._setup: list[tuple[int, ...]] = []  # The steps whose constant tables are yet to be worked out.

        touching: dict[int, list[_StoredTable]] = {variable: [] for variable in posterior.core}
        for table in map(self._store, posterior.factors):
            for variable in table.strides:
                touching[variable].append(table)
        sweep = [step for block in blocks for step in self._block_steps(block, touching)]
        self.sweep = _as_array(sweep, kernel.STEP_COLUMNS)
        forward = []
        for factor in posterior.forward:
            *parents, variable = factor.scope
            step, _ = self._step(variable, [self._store(factor)], parents, is_constant=True)
            forward.append(step)
        self._forward = _as_array(forward, kernel.STEP_COLUMNS)

    def prepare(self, deadline: float) -> None:
        """Work out the constant tables, or those that an earlier call left undone."""
        state = np.zeros(len(self._sizes), np.uint32)
        weights = np.empty(self._program.labels.shape[1])
        while self._setup:
            stop_if_late(deadline)
            kernel.sum_out(self._program, _as_array(self._setup[:1], kernel.STEP_COLUMNS), 0, state, weights)
            del self._setup[0]

    def run(
        self, states: np.ndarray, draws: int, thin: int, rng: np.random.Generator, deadline: float = math.inf
    ) -> np.ndarray:
        """Move ``states``, shaped (chain, variable), in place, with ``thin`` sweeps for each draw.

        Return the network's state indices, shaped (variable, chain, draw). There are fewer draws than were
        asked for if ``deadline`` passes.
        """
        self.prepare(deadline)
        steps = np.concatenate([self.sweep] * thin + [self._forward])
        uniform_count = np.count_nonzero(steps[:, kernel.ACTION] != kernel.SUM_OUT)
        can_go_by_fours = len(states) % 4 == 0 and uniform_count == len(steps)
        advance = kernel.advance_by_fours if can_go_by_fours else kernel.advance
        work = len(states) * (thin * self.work + _OUTPUT_WORK * len(self._sizes) + 1)
        chunk = max(1, WORK_BETWEEN_LOOKS_AT_THE_CLOCK // work)
        indices = np.empty((len(self._sizes), len(states), draws), self._program.labels.dtype)
        if draws > chunk:  # Uniforms are most of the cost of a long run, and these come nearly twice as fast.
            rng = np.random.Generator(np.random.SFC64(rng.integers(2**63, size=4)))
        for done in range(0, draws, chunk):
            if time.monotonic() > deadline:
                return indices[:, :, :done].copy()
            uniforms = rng.random((len(states), min(chunk, draws - done), uniform_count))
            advance(self._program, steps, states, uniforms, indices, done)
        return indices

    def autocorrelation_time(self, draws: np.ndarray) -> float:
        """Return how many of these draws are worth one independent draw, for the core's slowest state."""
        core = np.array(self.posterior.core, dtype=np.int64)
        return kernel.autocorrelation_time(draws, core, self._program.labels, np.array(self._sizes))

    @cached_property
    def _program(self) -> kernel.SweepProgram:
        """The kernel's arrays. They are allocated only here, so that a plan can be costed and dropped."""
        values = np.zeros(self.entries)
        for start, logs in self._factors:
            values[start : start + logs.size] = logs.ravel(order="F")
        highest = max((domain[-1] for domain in self.posterior.domains), default=0)
        dtype = np.min_scalar_type(-1 - int(highest))
        labels = np.zeros((len(self._sizes), max(self._sizes, default=1)), dtype)
        for row, domain in zip(labels, self.posterior.domains, strict=True):
            row[: len(domain)] = domain
        tables = _as_array(self._tables, kernel.TABLE_COLUMNS)
        axes = _as_array(self._axes, kernel.AXIS_COLUMNS)
        return kernel.SweepProgram(tables, axes, values, labels)

    def _block_steps(
        self, block: GibbsBlock, touching: dict[int, list[_StoredTable]]
    ) -> list[tuple[int, ...]]:
        """Return the steps that sum a block's variables out in order, and then draw them in reverse."""
        position = {variable: place for place, variable in enumerate(block)}
        buckets: list[list[_StoredTable]] = [[] for _ in block]

        def put_in_bucket(table: _StoredTable) -> None:
            first = min(position[variable] for variable in table.strides if variable in position)
            buckets[first].append(table)

        distinct = {table.start: table for variable in block for table in touching[variable]}
        for table in distinct.values():
            put_in_bucket(table)
        sums, draws = [], []
        for variable, tables in zip(block, buckets, strict=True):
            neighbours = sorted({other for table in tables for other in table.strides} - {variable})
            inside = [other for other in neighbours if other in position]
            is_closed = len(inside) == len(neighbours)  # Nothing outside the block bears on this step.
            self.is_independent &= is_closed
            is_small = self._entries_of([variable, *neighbours]) <= self._small_entries
            is_constant = all(table.is_constant for table in tables) and (is_small or is_closed)
            scope = neighbours if is_constant else inside
            draw, result = self._step(variable, tables, scope, is_constant=is_constant)
            draws.append(draw)
            if draw[kernel.ACTION] == kernel.DRAW:
                self.work += self._row_work(variable, tables)
            else:
                self.work += _LOOK_UP_WORK + len(neighbours)
            if inside:
                put_in_bucket(result)
                if not is_constant:
                    sums.append((kernel.SUM_OUT, *draw[1:]))
                    self.work += self._entries_of(inside) * self._row_work(variable, tables)
        return sums + draws[::-1]

    def _step(
        self, variable: int, tables: list[_StoredTable], scope: Sequence[int], *, is_constant: bool
    ) -> tuple[tuple[int, ...], _StoredTable]:
        """Return the step that draws a variable, and the table over ``scope`` that summing it out writes."""
        result = self._reserve(scope)._replace(is_constant=is_constant)
        first = len(self._tables)
        for start, strides, _ in [*tables, result]:
            axes = [
                (other, stride, self._sizes[other]) for other, stride in strides.items() if other != variable
            ]
            self._tables.append(
                (start, strides.get(variable, 0), len(self._axes), len(self._axes) + len(axes))
            )
            self._axes += axes
        has_rows = is_constant and self._entries_of([variable, *scope]) <= max(
            self._small_entries, _LOOK_UP_TABLES * SMALL_TABLE
        )
        cumulative = self._reserve([variable, *scope]).start if has_rows else 0
        action = kernel.LOOK_UP if has_rows else kernel.DRAW
        step = (action, variable, self._sizes[variable], first, first + len(tables), cumulative)
        if is_constant:
            self._setup.append(step)
            self.setup_work += self._entries_of(scope) * self._row_work(variable, tables)
        return step, result

    def _store(self, factor: LogFactor) -> _StoredTable:
        """Make room for a factor, whose entries ``_program`` will copy in."""
        table = self._reserve(factor.scope)
        self._factors.append((table.start, factor.logs))
        return table

    def _reserve(self, scope: Sequence[int]) -> _StoredTable:
        """Make room for a table whose first variable moves fastest."""
        table = _StoredTable(
            self.entries, {variable: self._entries_of(scope[:axis]) for axis, variable in enumerate(scope)}
        )
        self.entries += self._entries_of(scope)
        return table

    def _entries_of(self, scope: Sequence[int]) -> int:
        return math.prod(self._sizes[variable] for variable in scope)

    def _row_work(self, variable: int, tables: list[_StoredTable]) -> int:
        """Return the rough cost of weighing a variable's states by some tables, once."""
        size = self._sizes[variable]
        return _ROW_WORK + _STATE_WORK * size + sum(len(table.strides) + size for table in tables)


def _as_array(rows: list[tuple[int, ...]], columns: int) -> np.ndarray:
    """Return rows of integers as uint32. Only a plan too large to be run has one that must be capped."""
    return np.minimum(np.array(rows, dtype=float), 2**32 - 1).astype(np.uint32).reshape(-1, columns)

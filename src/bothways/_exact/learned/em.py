"""The modes of ∏ θ^counts times a block's likelihood, by expectation-maximisation from many starts.

References: Lauritzen, "The EM algorithm for graphical association models with missing data" (1995); Varadhan
and Roland, "Simple and globally convergent methods for accelerating the convergence of any EM algorithm"
(2008).
"""

from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
from scipy import special

from bothways._exact.learned.likelihood import EntryLayout, RowBlock

_RANDOM_STARTS = 16
_MOST_RELABELLED = 64  # The pairs of one variable's states that are swapped to make further starts.
_MOSTLY_BLANK = 0.5  # Past this share of blanks, the cases may fail to tell a variable's states apart.
_MOST_ROUNDS = 500  # Each is three steps of EM.
# A climb has settled if no entry moves by this much, nor grows by more than this share of itself.
_LEAST_STEP = 1e-12
_LEAST_GROWTH = 1e-7
_MOST_SHRINKAGE = 10  # Of an entry, in one extrapolation.
_ROUNDING = 1e-13  # Relative, in a height.
_TIED = 1e-6  # Nats. Two climbs that end within this are equally high.
SAME = 1e-4  # Two climbs reached the same point if no entry differs by more than this.
_SAME_UNSETTLED = 1e-2  # The same, for a climb that was still moving.
_ZERO = 1e-10  # An entry below this is taken as zero.
_UNUSED = 1e-4  # A row whose expected counts are below this is used by no case.


class Climbs(NamedTuple):
    """Where EM ended from each of some starts.

    Attributes
    ----------
    tables
        The last point of each climb, shaped (start, entry of the block).
    heights
        The log of the objective there.
    is_settled
        Whether each had converged.
    """

    tables: np.ndarray
    heights: np.ndarray
    is_settled: np.ndarray


def climb_from_many_starts(block: RowBlock, counts: np.ndarray, layout: EntryLayout) -> Climbs:
    """Return the ends of many climbs, the highest first.

    They start from random tables, and then from the best end with two states of a variable swapped.
    """
    gammas = np.random.default_rng(0).standard_exponential((_RANDOM_STARTS, len(counts)))
    climbs = _climb(block, counts, gammas / block.row_totals(gammas))
    swaps = []
    for variable, share in block.blanks.items():
        if share > _MOSTLY_BLANK:
            pairs = combinations(range(layout.shapes[variable][-1]), 2)
            swaps += [(variable, *pair) for pair in islice(pairs, _MOST_RELABELLED)]
    if swaps:
        best = climbs.tables[climbs.heights.argmax()] + _ZERO  # EM could never leave a zero.
        starts = np.array([best[_swapped(block, layout, *swap)] for swap in swaps])
        more = _climb(block, counts, starts / block.row_totals(starts))
        climbs = Climbs(*map(np.concatenate, zip(climbs, more, strict=True)))
    order = np.argsort(-climbs.heights)
    return Climbs(*(array[order] for array in climbs))


def estimate(block: RowBlock, counts: np.ndarray, layout: EntryLayout) -> np.ndarray:
    """Return the highest point, with NaN in each row where it is not unique or was not reached."""
    undefined = np.full(len(counts), np.nan)
    if (counts < 0).any():  # The density has no top.
        return undefined
    climbs = climb_from_many_starts(block, counts, layout)
    is_tied = climbs.heights > climbs.heights[0] - _TIED
    if not (is_tied & climbs.is_settled).any():
        return undefined
    best = climbs.tables[is_tied & climbs.is_settled][0]
    allowed = np.where(climbs.is_settled, SAME, _SAME_UNSETTLED)[is_tied, None]
    differs = (np.abs(climbs.tables[is_tied] - best) > allowed).any(axis=0)
    is_ambiguous = block.row_totals(differs.astype(int)) > 0
    _, expected_counts = block.expectation(best[None])
    is_unused = block.row_totals(counts + expected_counts[0]) < _UNUSED
    best = np.where((best < _ZERO) & (counts == 0), 0, best)
    return np.where(is_unused | is_ambiguous, np.nan, best / block.row_totals(best))


def _em_step(block: RowBlock, counts: np.ndarray, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the heights of some tables, and the tables after one step of EM."""
    log_likelihood, expected = block.expectation(tables)
    totals = block.row_totals(counts + expected)
    moved = np.divide(counts + expected, totals, out=tables.copy(), where=totals > 0)
    return log_likelihood + special.xlogy(counts, tables).sum(axis=1), moved


def _climb(block: RowBlock, counts: np.ndarray, starts: np.ndarray) -> Climbs:
    """Run accelerated EM from starts shaped (start, entry).

    Each round takes two steps, leaps along them, and keeps the leap if it loses no height.
    """
    tables = starts.copy()
    is_settled = np.zeros(len(starts), bool)
    for _ in range(_MOST_ROUNDS):
        active = np.flatnonzero(~is_settled)
        if not len(active):
            break
        current = tables[active]
        after_one = _em_step(block, counts, current)[1]
        height, after_two = _em_step(block, counts, after_one)
        step = after_one - current
        bend = after_two - 2 * after_one + current
        lengths = np.linalg.norm([step, bend], axis=2, keepdims=True)
        reach = np.maximum(lengths[0] / np.maximum(lengths[1], np.finfo(float).eps), 1)
        leap = np.maximum(current + 2 * reach * step + reach**2 * bend, after_two / _MOST_SHRINKAGE)
        leap_height, landed = _em_step(block, counts, leap / block.row_totals(leap))
        is_still = ((np.abs(step) < _LEAST_STEP) & (step <= _LEAST_GROWTH * current)).all(axis=1)
        is_kept = (leap_height >= height - _ROUNDING * np.abs(height)) & ~is_still
        tables[active] = np.where(is_kept[:, None], landed, after_two)
        is_settled[active] = is_still
    return Climbs(tables, _em_step(block, counts, tables)[0], is_settled)


def _swapped(block: RowBlock, layout: EntryLayout, variable: int, first: int, second: int) -> np.ndarray:
    """Return where each of a block's entries goes when two states of a variable trade names."""
    owners = layout.owners(block.entries)
    strides = np.array([layout.strides[owner].get(variable, 0) for owner in owners])
    states = (block.entries - layout.offsets[owners]) // np.maximum(strides, 1) % layout.shapes[variable][-1]
    shifts = np.select([states == first, states == second], [second - first, first - second])
    moved = block.entries + strides * shifts
    is_inside = np.isin(moved, block.entries)
    return np.searchsorted(block.entries, np.where(is_inside, moved, block.entries))

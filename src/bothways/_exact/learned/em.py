"""The modes of ∏ θ^counts times a block's likelihood, by expectation-maximisation from many starts.

References: Lauritzen, "The EM algorithm for graphical association models with missing data" (1995); Varadhan
and Roland, "Simple and globally convergent methods for accelerating the convergence of any EM algorithm"
(2008).
"""

from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
from scipy import special

from bothways._exact.learned.likelihood import Block, Layout

_RANDOM_STARTS, _MOST_RELABELLED = 16, 64
_MOSTLY_BLANK = 0.5  # Past this share of blanks, the cases may fail to tell a variable's states apart.
_MOST_ROUNDS = 500  # Each is three steps of EM.
# A start has settled if no entry moves by more than the first, nor grows by more than the second share.
_LEAST_STEP, _LEAST_GROWTH = 1e-12, 1e-7
_MOST_SHRINKAGE = 10  # Of an entry, in one extrapolation.
_ROUNDING = 1e-13  # Relative, in a height.
# Two ends are equally high within so many nats, and are the same within so much in every entry.
_TIED, SAME, _SAME_UNSETTLED = 1e-6, 1e-4, 1e-2
# An entry below the first is zero. A row whose expected counts are below the second is used by no case.
_ZERO, _UNUSED = 1e-10, 1e-4


class Peaks(NamedTuple):
    """Where the starts ended, the highest first. ``tables`` are shaped (start, entry of the block)."""

    tables: np.ndarray
    heights: np.ndarray
    is_settled: np.ndarray


def peaks_of(block: Block, counts: np.ndarray, layout: Layout) -> Peaks:
    """Climb from random tables, and then from the best end with two states of a variable swapped."""
    gammas = np.random.default_rng(0).standard_exponential((_RANDOM_STARTS, len(counts)))
    peaks = _climbed(block, counts, gammas / block.row_totals(gammas))
    swaps = [
        (variable, *pair)
        for variable, share in block.blanks.items()
        if share > _MOSTLY_BLANK
        for pair in islice(combinations(range(layout.shapes[variable][-1]), 2), _MOST_RELABELLED)
    ]
    if swaps:
        best = peaks.tables[peaks.heights.argmax()] + _ZERO  # EM could never leave a zero.
        starts = np.array([best[_swapped(block, layout, *swap)] for swap in swaps])
        more = _climbed(block, counts, starts / block.row_totals(starts))
        peaks = Peaks(*map(np.concatenate, zip(peaks, more, strict=True)))
    order = np.argsort(-peaks.heights)
    return Peaks(*(array[order] for array in peaks))


def estimate(block: Block, counts: np.ndarray, layout: Layout) -> np.ndarray:
    """Return the highest point, with NaN in each row where it is not unique or was not reached."""
    undefined = np.full(len(counts), np.nan)
    if (counts < 0).any():  # The density has no top.
        return undefined
    peaks = peaks_of(block, counts, layout)
    is_tied = peaks.heights > peaks.heights[0] - _TIED
    if not (is_tied & peaks.is_settled).any():
        return undefined
    best = peaks.tables[is_tied & peaks.is_settled][0]
    allowed = np.where(peaks.is_settled, SAME, _SAME_UNSETTLED)[is_tied, None]
    differs = (np.abs(peaks.tables[is_tied] - best) > allowed).any(axis=0)
    is_unused = block.row_totals(counts + block.expectation(best[None])[1][0]) < _UNUSED
    best = np.where((best < _ZERO) & (counts == 0), 0, best)
    return np.where(is_unused | (block.row_totals(differs * 1) > 0), np.nan, best / block.row_totals(best))


def _step(block: Block, counts: np.ndarray, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the heights of some tables, and the tables after one step of EM."""
    log_likelihood, expected = block.expectation(tables)
    totals = block.row_totals(counts + expected)
    moved = np.divide(counts + expected, totals, out=tables.copy(), where=totals > 0)
    return log_likelihood + special.xlogy(counts, tables).sum(axis=1), moved


def _climbed(block: Block, counts: np.ndarray, starts: np.ndarray) -> Peaks:
    """Each round takes two steps, leaps along them, and keeps the leap if it loses no height."""
    tables, is_settled = starts.copy(), np.zeros(len(starts), bool)
    for _ in range(_MOST_ROUNDS):
        if not len(active := np.flatnonzero(~is_settled)):
            break
        here = tables[active]
        once = _step(block, counts, here)[1]
        height, twice = _step(block, counts, once)
        step, bend = once - here, twice - 2 * once + here
        lengths = np.linalg.norm([step, bend], axis=2, keepdims=True)
        reach = np.maximum(lengths[0] / np.maximum(lengths[1], np.finfo(float).eps), 1)
        leap = np.maximum(here + 2 * reach * step + reach**2 * bend, twice / _MOST_SHRINKAGE)
        leap_height, landed = _step(block, counts, leap / block.row_totals(leap))
        is_still = ((np.abs(step) < _LEAST_STEP) & (step <= _LEAST_GROWTH * here)).all(axis=1)
        is_kept = (leap_height >= height - _ROUNDING * np.abs(height)) & ~is_still
        tables[active], is_settled[active] = np.where(is_kept[:, None], landed, twice), is_still
    return Peaks(tables, _step(block, counts, tables)[0], is_settled)


def _swapped(block: Block, layout: Layout, variable: int, first: int, second: int) -> np.ndarray:
    """Return where each of a block's entries goes when two states of a variable trade names."""
    owners = layout.owners(block.entries)
    strides = np.array([layout.strides[owner].get(variable, 0) for owner in owners])
    states = (block.entries - layout.offsets[owners]) // np.maximum(strides, 1) % layout.shapes[variable][-1]
    moved = block.entries + strides * (second - first) * ((states == first) * 1 - (states == second))
    is_inside = np.isin(moved, block.entries)
    return np.searchsorted(block.entries, np.where(is_inside, moved, block.entries))

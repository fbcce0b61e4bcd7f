"""The loops along a chain, which Numba compiles.

A *row* is a link as a function of its later element, at one node of the earlier, scaled to a greatest entry
of 1. Rows are shaped (point, link, node, entry). Those of a quadratic link have four entries: the node of
the peak, the ratios of its two neighbours to it, and the factor by which each further ratio falls.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np

# A row is followed until what is left of it is under this share of its sum.
_NEGLIGIBLE = 1e-13
# A node with less mass is not followed forward, and a row with a lesser sum has underflowed.
_LEAST_MASS, _LEAST_SUM = 1e-25, 1e-280
QUADRATIC_ENTRIES = 4
# A quadratic that bends by less than this from node to node is taken as straight.
_ROUNDING = 1e-12


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that is compiled when it is first called, since Numba is slow to import."""

    @cache
    def compile_once() -> Any:
        import numba

        try:
            return numba.njit(cache=True, error_model="numpy")(function)
        except RuntimeError:  # There is no folder in which Numba may write its cache.
            return numba.njit(error_model="numpy")(function)

    return wraps(function)(lambda *arguments: compile_once()(*arguments))


@_compiled
def eliminate(diagonals: np.ndarray, couplings: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Solve tridiagonal systems, with a row of each argument for each point.

    Returns
    -------
    The solution, and for the normal law of that precision each element's variance, and its precision given
    the element before.
    """
    pivots, moves, variances = diagonals.copy(), slopes.copy(), diagonals.copy()
    for p in range(len(pivots)):
        for t in range(pivots.shape[1] - 2, -1, -1):
            ratio = couplings[p, t] / pivots[p, t + 1]
            pivots[p, t] -= ratio * couplings[p, t]
            moves[p, t] -= ratio * moves[p, t + 1]
        moves[p, 0] /= pivots[p, 0]
        variances[p, 0] = 1 / pivots[p, 0]
        for t in range(1, pivots.shape[1]):
            ratio = couplings[p, t - 1] / pivots[p, t]
            moves[p, t] = moves[p, t] / pivots[p, t] - ratio * moves[p, t - 1]
            variances[p, t] = 1 / pivots[p, t] + ratio * ratio * variances[p, t - 1]
    return moves, variances, pivots


@_compiled
def quadratic_rows(tables: np.ndarray, half: int, rows: np.ndarray, logs: np.ndarray) -> bool:
    """Fill in the rows of quadratic links, and add the log of each one's scale to its node's.

    ``tables``, shaped (point, node, 3, link), has the links at the later nodes 0, ``half`` and twice that.
    ``logs`` is shaped (point, node, element). The result is False, and the work unfinished, if one bends up.
    """
    points, length, size, _ = rows.shape
    for p in range(points):
        for t in range(length):
            for i in range(size):
                first, middle, last = tables[p, i, 0, t], tables[p, i, 1, t], tables[p, i, 2, t]
                slope, bend = (last - first) / (2 * half), (middle - first + (middle - last)) / half**2
                if not np.isfinite(bend):
                    slope, bend, middle = 0.0, 0.0, -np.inf
                if bend < -_ROUNDING:
                    return False
                shift = min(max(np.rint(slope / max(bend, _ROUNDING)), -half), size - 1 - half)
                rise = slope - bend * shift
                down, up = np.exp(-rise - bend / 2), np.exp(rise - bend / 2)
                rows[p, t, i, 0] = peak = shift + half
                rows[p, t, i, 1], rows[p, t, i, 2] = (down if peak else 0), (up if peak < size - 1 else 0)
                rows[p, t, i, 3] = down * up if 0 < down * up < np.inf else np.exp(-bend)
                logs[p, i, t] += middle + shift * (slope + rise) / 2
    return True


@_compiled
def smooth(
    weights: np.ndarray, rows: np.ndarray, is_quadratic: bool, uniforms: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Sum over all paths backward, and then follow the mass forward.

    Parameters
    ----------
    weights
        Of the nodes, shaped (point, node, element).
    uniforms
        Shaped (point, element) to draw one path at each point, which then has all the mass. Otherwise empty.

    Returns
    -------
    The log of the sum at each point; the masses, shaped (point, element, node); and each element's *ripple*,
    shaped (point, element). That is the mean square, over the element before, of the gap between the masses
    of its even nodes and its odd ones.
    """
    points, size, length = weights.shape
    logs, masses, ripples = np.zeros(points), np.zeros((points, length, size)), np.zeros((points, length))
    sums, gaps = np.ones((length, size)), np.zeros((length, size))
    # These two have room on both sides, so that a row is followed both ways at once with no test of its ends.
    message, following = np.zeros(3 * size), np.zeros(3 * size)
    for p in range(points):
        for t in range(length - 1, -1, -1):
            total = 0.0
            for i in range(size):
                if t < length - 1:
                    mass, gap = 0.0, 0.0
                    if is_quadratic:
                        peak, fall = size + int(rows[p, t, i, 0]), rows[p, t, i, 3]
                        down = down_ratio = rows[p, t, i, 1]
                        up = up_ratio = rows[p, t, i, 2]
                        mass = gap = message[peak]
                        for j in range(1, size):
                            term = down * message[np.uint64(peak - j)] + up * message[np.uint64(peak + j)]
                            mass, gap = mass + term, term - gap
                            down_ratio, up_ratio = down_ratio * fall, up_ratio * fall
                            down, up = down * down_ratio, up * up_ratio
                            if down + up <= _NEGLIGIBLE * mass:
                                break
                    else:
                        for j in range(size):
                            term = rows[p, t, i, j] * message[np.uint64(size + j)]
                            mass, gap = mass + term, term - gap
                    sums[t, i], gaps[t, i] = (mass if mass > _LEAST_SUM else 0.0), gap
                masses[p, t, i] = weights[p, i, t] * sums[t, i]
                total += masses[p, t, i]
            logs[p] += np.log(total)
            for i in range(size):  # Until the way forward, these are the messages.
                masses[p, t, i] = message[size + i] = masses[p, t, i] / total
        gap = 0.0
        for i in range(size):
            gap = masses[p, 0, i] - gap
        ripples[p, 0] = gap * gap
        for t in range(length):
            if len(uniforms):
                left, chosen = uniforms[p, t], 0
                for i in range(size):
                    if left >= 0 and masses[p, t, i] > 0:
                        left, chosen = left - masses[p, t, i], i
                    masses[p, t, i] = 0
                masses[p, t, chosen] = 1
            if t == length - 1:
                break
            for i in range(size):
                if not masses[p, t, i] > _LEAST_MASS:
                    continue
                share = masses[p, t, i] / sums[t, i]
                ripples[p, t + 1] += masses[p, t, i] * (gaps[t, i] / sums[t, i]) ** 2
                if is_quadratic:
                    peak, fall = size + int(rows[p, t, i, 0]), rows[p, t, i, 3]
                    down_ratio, up_ratio = rows[p, t, i, 1], rows[p, t, i, 2]
                    down, up, least = share * down_ratio, share * up_ratio, _NEGLIGIBLE * masses[p, t, i]
                    following[peak] += share
                    for j in range(1, size):
                        following[np.uint64(peak - j)] += down
                        following[np.uint64(peak + j)] += up
                        down_ratio, up_ratio = down_ratio * fall, up_ratio * fall
                        down, up = down * down_ratio, up * up_ratio
                        if down + up <= least:
                            break
                else:
                    for j in range(size):
                        following[np.uint64(size + j)] += share * rows[p, t, i, j]
            for j in range(size):
                masses[p, t + 1, j] *= following[size + j]
                following[size + j] = 0
    return logs, masses, ripples

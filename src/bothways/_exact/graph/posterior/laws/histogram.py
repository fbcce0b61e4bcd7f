"""The law of a variable that is known by weighted draws."""

import numpy as np
from scipy.special import ndtr, ndtri

from bothways._exact.graph.posterior.laws.law import ROUNDING_SPREAD, PosteriorLaw

# The density is the cdf's mean slope over this many normal scores to each side. Towards a limit of the
# support that the mass reaches, that is at least this much probability.
_WINDOW, _LEAST_WINDOW = 0.15, 0.01
# The mass reaches a limit if that much of it lies within this many times the width of the next as much.
_NEAR_LIMIT = 2.0
_MOST_SCORE = 8.0


class Histogram(PosteriorLaw):
    """The cdf at some knots. Between them, its normal score is linear.

    Parameters
    ----------
    rows
        The row of the other arrays that each element has, in the variable's shape.
    knots, cdfs
        Shaped (row, knot).
    moments
        The means, the variances and the standard fourth moments, shaped (3, row).
    """

    def __init__(self, rows: np.ndarray, knots: np.ndarray, cdfs: np.ndarray, moments: np.ndarray) -> None:
        self._rows, self._knots_of = rows.ravel(), knots
        self._scores = np.clip(ndtri(np.clip(cdfs, 0, 1)), -_MOST_SCORE, _MOST_SCORE)
        means, variances, self._fourth_moments = moments[:, self._rows]
        super().__init__(rows.shape, means, variances, np.sqrt(variances) <= ROUNDING_SPREAD * np.abs(means))

    def quantiles(self, element: int, levels: np.ndarray) -> np.ndarray:
        row = self._rows[element]
        return np.interp(ndtri(levels), self._scores[row], self._knots_of[row])

    def rough_quantiles(self, element: int, levels: np.ndarray) -> np.ndarray:
        return self.quantiles(element, levels)

    def _evaluate(self, element: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row, low, high = self._rows[element], self._low[element], self._high[element]
        scores = np.interp(x, self._knots_of[row], self._scores[row])
        below, above = ndtr(scores - _WINDOW), ndtr(scores + _WINDOW)
        ends = _LEAST_WINDOW * np.array([1, 2])
        lowest, next_lowest, highest, next_highest = self.quantiles(element, np.append(ends, 1 - ends))
        if lowest - low <= _NEAR_LIMIT * (next_lowest - lowest):
            above = np.maximum(above, _LEAST_WINDOW)
        if high - highest <= _NEAR_LIMIT * (highest - next_highest):
            below = np.minimum(below, 1 - _LEAST_WINDOW)
        start, stop = self.quantiles(element, np.array([below, above]))
        return ndtr(scores), (above - below) / (stop - start)

    def _standard_fourth_moments(self) -> np.ndarray:
        return self._fourth_moments

"""The likeliest path of a chain, by Newton's method on finite differences.

The curvature is tridiagonal, so a step takes linear time. The normal law that fits at the peak only guides
the grids: the filter itself judges them.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import special

from bothways._exact.graph.methods.chain.density import ChainDensity
from bothways._exact.graph.methods.chain.recursions import eliminate

# A search takes at most so many steps. In a long chain it takes fewer: this many elements' worth, or so many.
_MOST_STEPS, _MOST_MOVES, _FEWEST_STEPS = 100, 10**5, 30
# Differences are taken this many sds apart, and at first this far. A step changes that by at most this ratio.
_STENCIL, _FIRST_STENCIL, _MOST_RESCALING = 0.1, 1e-2, 30.0
# Differences that are this many times too close together may show only rounding.
_MOST_SHORTFALL = 1e3
# A search has settled if Newton's step promises to gain fewer nats than this, and this for each element.
NO_GAIN, _NO_GAIN_PER_ELEMENT = 1e-2, 1e-4
# The step is tried at these multiples. If all fail, the next ones are shorter by this ratio, down to this.
_MULTIPLES, _SHORTENING, _SHORTEST = np.array([1.0, 3.0, 0.3, 0.03]), 1e-3, 1e-20
# A flat term is given this share of the curvature that the stencil suits.
_LEAST_CURVATURE = 1e-12
# A normal law is tried at so many draws, and its error is this many times their root mean square gap.
_TRIAL_DRAWS, _GAP_MULTIPLE = 64, 2.0
# Where the filter fails, that law stands in for it, on nodes at these many sds.
NORMAL_SCORES = np.linspace(-7, 7, 29)


@dataclass(frozen=True, eq=False)
class Guide:
    """A peak at each point, and the normal law that fits there. Indexing it chooses some of the points.

    Attributes
    ----------
    path, sds
        Shaped (point, element).
    step_sds, couplings
        Each element's sd given the one before, and the entries beside the diagonal of the precision.
    heights
        Of the log density, shaped (point,). They are -inf where no peak was found.
    has_rivals
        Whether another peak may hold mass.
    lows, highs, finest
        The range of all such peaks, and their least ``step_sds``, shaped (point, element).
    """

    path: np.ndarray
    sds: np.ndarray
    step_sds: np.ndarray
    couplings: np.ndarray
    heights: np.ndarray
    has_rivals: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    finest: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def with_rows(self, rows: np.ndarray, other: Self) -> Self:
        """Return a copy in which another guide takes the place of some points."""
        copy = self[np.arange(len(self.path))]
        for field in fields(self):
            getattr(copy, field.name)[rows] = getattr(other, field.name)
        return copy

    @property
    def log_integrals(self) -> np.ndarray:
        """Laplace's approximation, shaped (point,). It is NaN where no peak was found."""
        logs = self.heights + np.log(np.sqrt(2 * np.pi) * self.step_sds).sum(axis=1)
        return np.where(np.isfinite(logs), logs, np.nan)

    def places(self, scores: np.ndarray) -> np.ndarray:
        """Map standard normal numbers to each normal law. Both are shaped (point or 1, probe, element)."""
        moves = scores * self.step_sds[:, None]
        for t, ratios in enumerate((self.couplings * self.step_sds[:, 1:] ** 2).T):
            moves[..., t + 1] -= ratios[:, None] * moves[..., t]
        return self.path[:, None] + moves

    def errors(self, density: ChainDensity) -> np.ndarray:
        """Return the share of the mass that each normal law may misplace, shaped (point,).

        That is a multiple of the gap between its log density and the true one, at some of its own draws.
        They seldom reach one element's far tail, so each single is also held to a parabola at every node.
        """
        scores = np.random.default_rng(0).normal(size=(1, _TRIAL_DRAWS, self.path.shape[1]))
        gaps = density(self.places(scores)) - self.heights[:, None] + (scores**2).sum(axis=2) / 2
        misfits = np.maximum(np.sqrt((gaps**2).mean(axis=1)), self._misfits_of_singles(density))
        return np.where(self.has_rivals, 1, np.fmin(_GAP_MULTIPLE * misfits, 1))

    def _misfits_of_singles(self, density: ChainDensity) -> np.ndarray:
        """Return the most mass that one single moves by not being quadratic, shaped (point,)."""
        scores = np.append([-1, 0, 1], NORMAL_SCORES)[:, None]
        logs = density.singles(self.path[:, None] + scores * self.sds[:, None])
        before, middle, after = logs[:, :1], logs[:, 1:2], logs[:, 2:3]
        gaps = logs - middle - scores * (after - before) / 2 - scores**2 * ((after + before) / 2 - middle)
        return (special.softmax(-(NORMAL_SCORES**2) / 2) @ np.abs(np.expm1(gaps[:, 3:]))).max(axis=1)


def climb(density: ChainDensity, starts: np.ndarray) -> Guide:
    """Return the peak to which a start, shaped (point, element), leads at each point."""
    path, heights = starts.copy(), density(starts[:, None])[:, 0]
    stencils, lengths = np.full(path.shape, _FIRST_STENCIL), np.ones(len(path))
    (sds, step_sds), couplings = np.full((2, *path.shape), np.nan), np.zeros_like(path[:, 1:])
    is_settled, rows = np.zeros(len(path), bool), np.flatnonzero(np.isfinite(heights))
    least_gain = NO_GAIN + _NO_GAIN_PER_ELEMENT * path.shape[1]
    for _ in range(np.clip(_MOST_MOVES // path.shape[1], _FEWEST_STEPS, _MOST_STEPS)):
        if not len(rows):
            break
        slopes, diagonals, couplings[rows] = _derivatives(density[rows], path[rows], stencils[rows])
        moves, variances, pivots = eliminate(diagonals, couplings[rows], slopes)
        sds[rows], step_sds[rows] = np.sqrt(variances), pivots**-0.5
        ratios = np.nan_to_num(_STENCIL * diagonals**-0.5 / stencils[rows])
        stencils[rows] *= np.clip(ratios, 1 / _MOST_RESCALING, _MOST_RESCALING)
        is_blurred = (ratios > _MOST_SHORTFALL).any(axis=1)
        is_scaled = (ratios > _STENCIL).all(axis=1) & ~is_blurred

        trials = path[rows, None] + (lengths[rows, None] * _MULTIPLES)[..., None] * moves[:, None]
        trial_heights = density[rows](trials)
        best = np.arange(len(rows)), trial_heights.argmax(axis=1)
        has_risen = trial_heights[best] > heights[rows]
        path[rows[has_risen]], heights[rows[has_risen]] = (
            trials[best][has_risen],
            trial_heights[best][has_risen],
        )
        promised = (slopes * moves).sum(axis=1) / 2
        # The differences have an error of their own, so close to the peak a step may promise and not gain.
        is_settled[rows] = is_scaled & ((promised < least_gain) | (~has_risen & (promised < 1)))
        lengths[rows] = np.where(has_risen | is_blurred, np.sqrt(lengths[rows]), _SHORTENING * lengths[rows])
        rows = rows[~is_settled[rows] & (lengths[rows] > _SHORTEST)]
    heights = np.where(is_settled & np.isfinite(sds).all(axis=1), heights, -np.inf)
    return Guide(path, sds, step_sds, couplings, heights, np.zeros(len(path), bool), path, path, step_sds)


def _derivatives(density: ChainDensity, path: np.ndarray, stencils: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the slopes, and the diagonal and the couplings of a positive definite curvature."""
    places = path[:, None] + np.arange(-1, 2)[:, None] * stencils[:, None]
    singles, tables = density.singles(places), density.tables(places, places)
    slopes, bends = np.zeros((2, 3, *path.shape))
    parts = (singles, np.s_[:]), (tables[:, :, 1], np.s_[:-1]), (tables[:, 1], np.s_[1:])
    for slope, bend, (logs, elements) in zip(slopes, bends, parts, strict=True):
        slope[:, elements] = (logs[:, 2] - logs[:, 0]) / 2
        bend[:, elements] = 2 * logs[:, 1] - logs[:, 0] - logs[:, 2]
    couplings = (tables[:, 0, 2] + tables[:, 2, 0] - tables[:, 0, 0] - tables[:, 2, 2]) / 4
    diagonals = bends.sum(axis=0)
    is_bent_up = ~(eliminate(diagonals, couplings, diagonals)[2] > 0).all(axis=1, keepdims=True)
    if is_bent_up.any():  # Each term is then made to bend down.
        limits = np.sqrt(np.abs(bends[1, :, :-1] * bends[2, :, 1:]))
        couplings = np.where(is_bent_up, np.clip(couplings, -limits, limits), couplings)
        diagonals = np.where(is_bent_up, np.abs(bends).sum(axis=0) + _LEAST_CURVATURE, diagonals)
    return (
        slopes.sum(axis=0) / stencils,
        diagonals / stencils**2,
        couplings / (stencils[:, 1:] * stencils[:, :-1]),
    )

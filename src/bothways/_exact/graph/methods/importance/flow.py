"""A proposal for a density with one mode: a heavy-tailed base law, carried through a transport map.

    base --bending, mixing--> scores --a warp of each axis--> whitened --matrix--> points

The base is a scale mixture of standard normal laws, with a share in which one axis alone is far wider. Those
defences cost a fixed share of the points in any dimension. The matrix keeps the coordinates as the axes, or
turns them to where the curvature varies most, which makes a rotated product of laws a product again. Each
warp starts from the density along its axis. Weighted points then correct every layer but the matrix.

Reference: Hesterberg, "Weighted average importance sampling and defensive mixture distributions" (1995).
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import interpolate, special

from bothways._exact.graph.expr.nodes import log_sum_exp
from bothways._exact.graph.laplace.newton import Mode
from bothways._exact.graph.methods.importance.bending import Bending
from bothways._exact.graph.methods.importance.surface import Surface

# These shares of the points have a scale that was not fitted, and one wide axis: this times sinh(normal).
_SCALE_DEFENCE, _AXIS_DEFENCE, _WIDE = 0.1, 0.12, 2.0
# The scales lie between these, at most this far apart in their logarithm. In many dimensions no point falls
# beyond the widest shell, so no weight can show a tail or a component that lies farther out.
_LEAST_SCALE, _MOST_SCALE, _SCALE_SPACING = 0.4, 1000.0, 0.35
# The defence falls as these powers of the scale, above 1 and below.
_ABOVE, _BELOW = 2.0, 6.0
# A warp is tabulated at these scores, and is linear between and beyond them.
_SPACING = 0.125
_SCORES = np.arange(-56, 57) * _SPACING
# Past this score, its slope is at least this share of that in the middle.
_TAIL, _LEAST_TAIL_SLOPE = 3.0, 0.5
# The density along an axis is computed at the first of these distances, in sds, and integrated on the second.
_NEAR, _FAR = np.arange(0.2, 2.5, 0.2), np.arange(3.0, 8.0, 0.6)
_SLICE = np.sinh(np.concatenate([-_FAR[::-1], -_NEAR[::-1], [0], _NEAR, _FAR]))
_FINE = np.sinh(np.linspace(-_FAR[-1], _FAR[-1], 1501))
_DEEPEST = 60.0  # In nats.
# The curvature is compared at so many points.
_CURVATURES = 3
# The mass at each radius is judged in so many directions.
_DIRECTIONS = 3
# Weighted points correct a warp at these normal scores, by at most this share of what they ask.
_KNOTS, _MOST_TRUST = np.arange(-5, 6) * 0.45, 0.95
# They change no variance by more than this factor.
_MOST_CHANGE = 9.0
_EM_STEPS = 12
# In up to so many dimensions a flow bends, if Akaike's criterion says that this pays.
_MOST_BENT = 24
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True, eq=False)
class Flow:
    """Points are shaped (..., axis).

    Attributes
    ----------
    warps
        The whitened coordinate at each of the tabulated scores, shaped (axis, score).
    shares
        The fitted share of each scale.
    """

    centre: np.ndarray
    matrix: np.ndarray
    warps: np.ndarray
    mixing: np.ndarray
    shares: np.ndarray
    bending: Bending | None = None

    @classmethod
    def standard(cls, dimension: int) -> Self:
        """Return one for a standard normal law."""
        identity, shares = np.eye(dimension), (_scales(dimension) == 1).astype(float)
        return cls(np.zeros(dimension), identity, np.tile(_SCORES, (dimension, 1)), identity, shares)

    @classmethod
    def turned(cls, mode: Mode, surface: Surface) -> Self:
        """Return one about a mode, whose axes are those along which the curvature changes."""
        matrix = mode.frame @ _rotation(mode, surface)
        warps = _warps(surface.heights(mode.point + matrix.T[:, None] * _SLICE[:, None]))
        return replace(cls.standard(surface.dimension), centre=mode.point, matrix=matrix, warps=warps)

    @classmethod
    def upright(cls, mode: Mode, surface: Surface) -> Self:
        """Return one about a mode, whose axes are the coordinates, with the mode's correlations."""
        axes, sizes, _ = np.linalg.svd(mode.frame / mode.sds[:, None])
        regressions = (axes * sizes**2) @ axes.T * mode.sds
        warps = _warps(surface.heights(mode.point + regressions[:, None] * _SLICE[:, None]))
        shares = cls.standard(surface.dimension).shares
        return cls(mode.point, np.diag(mode.sds), warps, (axes * sizes) @ axes.T, shares)

    @classmethod
    def spherical(cls, mode: Mode, surface: Surface) -> Self:
        """Return one about a mode, whose scales follow the mass at each radius, as a multivariate t needs."""
        dimension, scales = surface.dimension, _scales(surface.dimension)
        directions = np.random.default_rng(0).normal(size=(_DIRECTIONS, dimension))
        directions *= math.sqrt(dimension) / np.linalg.norm(directions, axis=1, keepdims=True)
        heights = surface.heights(mode.point + scales[:, None, None] * (directions @ mode.frame.T))
        masses = np.median(heights, axis=1) + dimension * np.log(scales)
        flow = replace(cls.standard(dimension), centre=mode.point, matrix=mode.frame)
        return replace(flow, shares=special.softmax(masses)) if np.isfinite(masses.max()) else flow

    @property
    def dimension(self) -> int:
        return len(self.centre)

    def sample(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return points and their log densities. The first of each point's uniform numbers picks a scale."""
        flat = uniforms.reshape(-1, self.dimension + 1)
        base, scales = special.ndtri(flat[:, 1:]), _scales(self.dimension)
        shares = np.append(self._defended, np.full(self.dimension, _AXIS_DEFENCE / self.dimension))
        chosen = np.searchsorted(np.cumsum(shares[:-1]), flat[:, 0])
        base *= np.append(scales, np.ones(self.dimension))[chosen, None]
        rows = np.flatnonzero(chosen >= len(scales))
        base[rows, chosen[rows] - len(scales)] = _WIDE * np.sinh(base[rows, chosen[rows] - len(scales)])

        bent, log_jacobian = self.bending.forward(base) if self.bending else (base, 0.0)
        places = (bent @ self.mixing.T - _SCORES[0]) / _SPACING
        cells = np.clip(places, 0, len(_SCORES) - 2).astype(int)
        whitened = self._at(self.warps[:, :-1], cells) + (places - cells) * self._at(self._rises, cells)
        points = self.centre + whitened @ self.matrix.T
        lead = uniforms.shape[:-1]
        return points.reshape(*lead, self.dimension), (self._log_density(base, cells) - log_jacobian).reshape(
            lead
        )

    def log_density(self, points: np.ndarray) -> np.ndarray:
        scores, cells = self._scores(points.reshape(-1, self.dimension))
        base, log_jacobian = self._base(scores)
        return (self._log_density(base, cells) - log_jacobian).reshape(points.shape[:-1])

    def scores(self, points: np.ndarray) -> np.ndarray:
        """Return the scores of points shaped (point, axis). Each is about standard normal."""
        return self._scores(points)[0]

    def refitted(self, points: np.ndarray, weights: np.ndarray) -> Self:
        """Return one that is nearer to some points. What their weights' noise explains is left as it is."""
        points, weights = points[weights > 0], weights[weights > 0] / weights.sum()
        count = 1 / (weights @ weights)
        scores = self.scores(points)
        flow = replace(self, bending=None)._with_shares(scores, weights)._with_warps(scores, weights, count)
        scores, cells = flow._scores(points)
        flow = flow._with_mixing(scores, weights, count)._with_shares(scores, weights)
        if not 1 < self.dimension <= _MOST_BENT:
            return flow
        unbent = flow._base(scores)[0]
        bending = Bending.fitted(unbent, weights)
        bent = replace(flow, bending=bending)._with_shares(scores, weights)
        base, log_jacobian = bent._base(scores)
        gain = weights @ (bent._log_density(base, cells) - log_jacobian - flow._log_density(unbent, cells))
        return bent if gain > np.count_nonzero([bending.centres, bending.log_widths]) / count else flow

    def _base(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the base's points, and the log Jacobian of the bending."""
        unmixed = scores @ self._unmixing.T
        return self.bending.backward(unmixed) if self.bending else (unmixed, 0.0)

    @cached_property
    def _defended(self) -> np.ndarray:
        """The share of all the points at each scale."""
        logs = np.log(_scales(self.dimension))
        defence = special.softmax(-np.where(logs > 0, _ABOVE, -_BELOW) * logs) * (logs != 0)
        return (1 - _AXIS_DEFENCE - _SCALE_DEFENCE) * self.shares + _SCALE_DEFENCE * defence / defence.sum()

    @cached_property
    def _rises(self) -> np.ndarray:
        return np.diff(self.warps, axis=1)

    @cached_property
    def _whitening(self) -> np.ndarray:
        sds = np.linalg.norm(self.matrix, axis=1)
        return np.linalg.inv(self.matrix / sds[:, None]) / sds

    @cached_property
    def _unmixing(self) -> np.ndarray:
        return np.linalg.inv(self.mixing)

    @cached_property
    def _log_volume(self) -> float:
        return np.linalg.slogdet(self.matrix)[1] + np.linalg.slogdet(self.mixing)[1]

    def _at(self, table: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Return entries of a table shaped (axis, cell), at cells shaped (point, axis)."""
        return table.take(cells + np.arange(self.dimension) * table.shape[1])

    def _scores(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores, and the cell of its warp that each lies in."""
        whitened = self._whitening @ (points - self.centre).T
        cells = np.transpose([np.searchsorted(w[1:-1], x) for w, x in zip(self.warps, whitened, strict=True)])
        shares = (whitened.T - self._at(self.warps[:, :-1], cells)) / self._at(self._rises, cells)
        return _SCORES[0] + _SPACING * (cells + shares), cells

    def _log_density(self, base: np.ndarray, cells: np.ndarray) -> np.ndarray:
        squares = base**2
        totals = squares.sum(axis=1)
        scaled = log_sum_exp(self._log_kernels(totals) + np.log(self._defended), (1,))
        wide = (squares - np.arcsinh(base / _WIDE) ** 2 - np.log(_WIDE**2 + squares)) / 2
        wide = log_sum_exp(wide, (1,)) - totals / 2 + math.log(_AXIS_DEFENCE / self.dimension)
        log_slopes = self._at(np.log(self._rises / _SPACING), cells).sum(axis=1)
        return np.logaddexp(scaled, wide) - self.dimension * _LOG_ROOT_TWO_PI - log_slopes - self._log_volume

    def _log_kernels(self, squares: np.ndarray) -> np.ndarray:
        """Return the log density at each scale, up to a constant, from squared radii: (point, scale)."""
        scales = _scales(self.dimension)
        return -squares[:, None] / (2 * scales**2) - self.dimension * np.log(scales)

    def _with_shares(self, scores: np.ndarray, weights: np.ndarray) -> Self:
        """Fit the shares of the scales by expectation-maximisation."""
        base = self._base(scores)[0]
        kernels, shares = special.softmax(self._log_kernels((base**2).sum(axis=1)), axis=1), self._defended
        for _ in range(_EM_STEPS):
            shares = shares * ((weights / (kernels @ shares)) @ kernels)
        return replace(self, shares=shares / shares.sum())

    def _with_warps(self, scores: np.ndarray, weights: np.ndarray, count: float) -> Self:
        """Move each warp's knots towards the weighted quantiles, by James and Stein's rule."""
        scales, levels = _scales(self.dimension), special.ndtr(_KNOTS)

        def cdf(places: np.ndarray) -> np.ndarray:
            return special.ndtr(places[..., None] / scales) @ self.shares

        # These pass the outer knots even if the widest scale has all the mass, so no two knots coincide.
        places = np.sinh(np.linspace(-1, 1, len(_FINE)) * np.arcsinh(2 * _KNOTS[-1] * scales[-1]))
        knots = np.interp(levels, cdf(places), places)
        quantiles = np.quantile(scores, levels, axis=0, weights=weights, method="inverted_cdf").T
        expected, masses = (np.diff(x, prepend=0, append=1) for x in (levels, cdf(quantiles)))
        misfits = count * ((masses - expected) ** 2 / expected).sum(axis=1)
        shifts = np.clip(1 - len(knots) / misfits, 0, _MOST_TRUST)[:, None] * (quantiles - knots)

        warps = []
        for warp, shift in zip(self.warps, shifts, strict=True):
            # A tail that has had to widen goes on widening. One that has narrowed is only moved.
            low, high = np.maximum(np.diff(shift) / np.diff(knots), 0)[[0, -1]]
            beyond = low * np.minimum(_SCORES - knots[0], 0) + high * np.maximum(_SCORES - knots[-1], 0)
            moved = _SCORES + np.interp(_SCORES, knots, shift) + beyond
            warps.append(interpolate.make_interp_spline(_SCORES, warp, k=1)(moved))
        return replace(self, warps=np.array(warps))

    def _with_mixing(self, scores: np.ndarray, weights: np.ndarray, count: float) -> Self:
        """Take up those principal variances of the base that stand out from Marchenko and Pastur's noise."""
        base = scores @ self._unmixing.T
        chances = special.softmax(self._log_kernels((base**2).sum(axis=1)) + np.log(self._defended), axis=1)
        precisions = chances @ _scales(self.dimension) ** -2
        variances, axes = np.linalg.eigh(base.T * (weights * precisions) @ base)
        sds = np.sqrt(np.clip(variances / variances.mean(), 1 / _MOST_CHANGE, _MOST_CHANGE))
        trust = np.clip(1 - self.dimension / count / (sds - 1) ** 2, 0, 1)
        mixing = self.mixing @ (axes * sds ** np.sqrt(trust)) @ axes.T
        return replace(self, mixing=mixing / np.linalg.norm(mixing, axis=1, keepdims=True))


# The ways to lay a flow about a mode.
LAYOUTS = (Flow.turned, Flow.upright, Flow.spherical)


def _scales(dimension: int) -> np.ndarray:
    """Return the scales of the base, so close that their shells overlap. One of them is 1."""
    spacing = min(_SCALE_SPACING, dimension**-0.5)
    lowest, highest = (round(math.log(scale) / spacing) for scale in (_LEAST_SCALE, _MOST_SCALE))
    return np.exp(spacing * np.arange(lowest, highest + 1))


def _rotation(mode: Mode, surface: Surface) -> np.ndarray:
    """Return the principal axes of how the curvature changes about a mode, in its frame.

    For a rotated product of laws, every Hessian is diagonal along the same axes.
    """
    offsets = np.random.default_rng(0).normal(size=(_CURVATURES, surface.dimension))
    points = mode.point + np.vstack([np.zeros(surface.dimension), offsets]) @ mode.frame.T
    points = points[surface.heights(points) > -np.inf]
    central, *others = surface.hessians(points, mode.frame)
    curvatures, axes = np.linalg.eigh(central)
    whitening = axes / np.sqrt(np.clip(curvatures, 1 / _MOST_CHANGE, _MOST_CHANGE))
    changes = [whitening.T @ (other - central) @ whitening for other in others]
    return whitening @ np.linalg.eigh(sum((change @ change for change in changes), 0 * central))[1]


def _warps(heights: np.ndarray) -> np.ndarray:
    """Return the quantiles at the tabulated scores, from log densities shaped (axis, place on the slice)."""
    falls = np.maximum(heights - heights.max(axis=1, keepdims=True), -_DEEPEST)
    densities = np.exp(interpolate.pchip_interpolate(_SLICE, falls, _FINE, axis=1))
    masses = (densities[:, 1:] + densities[:, :-1]) * np.diff(_FINE)
    masses /= masses.sum(axis=1, keepdims=True)
    below, above = np.cumsum(masses, axis=1)[:, :-1], np.cumsum(masses[:, ::-1], axis=1)[:, -2::-1]
    scores = np.where(below < above, special.ndtri(below), -special.ndtri(above))
    warps = np.array([np.interp(_SCORES, row, _FINE[1:-1]) for row in scores])

    middle, rises = len(_SCORES) // 2, np.diff(warps, axis=1)
    is_tail = np.abs(_SCORES[1:] - _SPACING / 2) > _TAIL
    least = _LEAST_TAIL_SLOPE * np.median(rises[:, ~is_tail], axis=1, keepdims=True)
    sums = np.cumsum(np.pad(np.where(is_tail, np.maximum(rises, least), rises), [(0, 0), (1, 0)]), axis=1)
    return sums + (warps - sums)[:, [middle]]

"""A proposal for a hierarchy: a flow for its scales, and another for its latents in their normal law there.

Points are shaped (point, probe, axis). The probes of one point share its scales, and so the work of that law.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from bothways._exact.graph.laplace.blends import reach
from bothways._exact.graph.laplace.newton import Mode
from bothways._exact.graph.methods.importance.flow import LAYOUTS, Flow
from bothways._exact.graph.methods.importance.hierarchy import Hierarchy, Normals, Surrogate
from bothways._exact.graph.methods.importance.modes import NoPeak, highest_mode
from bothways._exact.graph.methods.importance.surface import Surface

# The latents' mode and the scales' are found in turn, at most so often, until the scales move this many sds.
_MOST_TURNS, _SETTLED = 8, 0.7
# A surrogate stands for latents that reach up to so many of its sds.
_MOST_REACH = 5.0
# A surrogate is fitted at so many points.
_FITTED_AT = 512
# The latents' scores lean on those of the scales, as far out as this.
_MOST_SCORE = 3.0
# A slope is kept if it is this many standard errors from 0.
_SIGNIFICANT = 2.0
# A draw is spoilt if rounding has moved one of its scores by this much, as in the neck of a funnel.
_MOST_ROUNDING = 0.05


@dataclass(frozen=True, eq=False)
class Peak:
    """A mode of the scales' marginal density, and the surrogate that is fitted there to some surface.

    ``latents`` is their mode at those scales, if it is far wider than the surrogate can be.
    """

    surrogate: Surrogate
    scales: Mode
    surface: Surface
    latents: Mode | None = None

    @classmethod
    def above(cls, point: np.ndarray, hierarchy: Hierarchy, surface: Surface) -> Self:
        """Return the one that a point leads to, if its latents and its scales climb in turn."""
        latent_axes, scale_axes = hierarchy.latent_axes, hierarchy.scale_axes
        normals = np.random.default_rng(0).normal(size=(_FITTED_AT // 2, len(latent_axes)))
        normals = np.stack([normals, -normals], axis=1).reshape(_FITTED_AT, -1)
        frame = scale_frame = None
        for _ in range(_MOST_TURNS):
            latents = highest_mode(surface.along(latent_axes, point), point[None, latent_axes], frame)
            points = np.tile(point, (_FITTED_AT, 1))
            points[:, latent_axes] = latents.point + normals @ latents.frame.T
            surrogate = Surrogate.fitted(hierarchy, points)
            scales = highest_mode(marginal(surrogate, surface), point[None, scale_axes], scale_frame)
            peak = cls(surrogate, scales, surface)
            if scales.distance(point[scale_axes]) < _SETTLED:
                break
            point, frame, scale_frame = peak.point, peak.frame, scales.frame
        return peak

    @property
    def marginal(self) -> Surface:
        return marginal(self.surrogate, self.surface)

    def inner_flow(self) -> Flow:
        """Return a flow for the latents' scores that follows their density at these scales."""
        normal = self._normal
        flow = Flow.turned(self.latents or normal, self._given)
        centre = np.linalg.solve(normal.frame, flow.centre - normal.point)
        return replace(flow, centre=centre, matrix=np.linalg.solve(normal.frame, flow.matrix))

    def widened(self) -> Self:
        """Return it with the latents' own mode, if needed. A surrogate is never wider than a prior."""
        normal = self._normal
        own = highest_mode(self._given, normal.point[None], normal.frame)
        return replace(self, latents=own) if own.is_settled and reach(own, normal) > _MOST_REACH else self

    @cached_property
    def whole(self) -> Mode:
        """A mode over every axis, with its place and mass.

        The scales' steps in its frame are short, since the latents do not follow.
        """
        hierarchy, normal = self.surrogate.hierarchy, self._normal
        latents, frame = self.latents or normal, np.zeros((hierarchy.integrand.dimension,) * 2)
        frame[np.ix_(hierarchy.latent_axes, hierarchy.latent_axes)] = latents.frame
        frame[np.ix_(hierarchy.scale_axes, hierarchy.scale_axes)] = self.scales.frame / 2
        log_mass = self.scales.log_mass + (self.latents.log_mass - normal.log_mass if self.latents else 0)
        point = joined(hierarchy, self.scales.point[None], latents.point[None, None])[0, 0]
        return Mode(point, frame, log_mass - np.linalg.slogdet(frame)[1], self.scales.is_settled)

    @cached_property
    def _given(self) -> Surface:
        """The latents' density at these scales."""
        return self.surface.along(self.surrogate.hierarchy.latent_axes, self.point)

    @cached_property
    def _normal(self) -> Mode:
        """The surrogate's law of the latents there."""
        mean = self.point[self.surrogate.hierarchy.latent_axes]
        return Mode(mean, self.frame, float(self._given(mean)), is_settled=True)

    @property
    def point(self) -> np.ndarray:
        """The scales, and the latents' mean there."""
        scales = self.scales.point[None]
        return joined(self.surrogate.hierarchy, scales, self.surrogate.given(scales).means[:, None])[0, 0]

    @property
    def frame(self) -> np.ndarray:
        """A matrix whose columns are steps of one sd for the latents."""
        normals = self.surrogate.given(self.scales.point[None])
        return (normals.forward(np.eye(len(self.surrogate.sds))[None])[0] - normals.means).T


def marginal(surrogate: Surrogate, surface: Surface) -> Surface:
    """Return Laplace's approximation to the log density of the scales."""
    hierarchy = surrogate.hierarchy
    budget, work = hierarchy.integrand.budget, surface.work + hierarchy.work

    def log_density(scales: np.ndarray) -> np.ndarray:
        logs = np.empty(len(scales))
        for batch in budget.batches(len(scales), hierarchy.width, hierarchy.integrand.program.calls):
            normals = surrogate.given(scales[batch])
            heights = surface(joined(hierarchy, scales[batch], normals.means[:, None])) + normals.log_volumes
            logs[batch] = np.where(normals.is_sound, heights[:, 0], np.nan)
        return logs

    along = surface.along(hierarchy.scale_axes, surface.starts[0])
    return replace(along, log_density=log_density, slopes=None, work=work, slope_work=work * along.dimension)


def joined(hierarchy: Hierarchy, scales: np.ndarray, latents: np.ndarray) -> np.ndarray:
    """Return whole points, from scales shaped (point, axis) and latents shaped (point, probe, axis)."""
    points = np.empty((*latents.shape[:2], hierarchy.integrand.dimension))
    points[..., hierarchy.scale_axes], points[..., hierarchy.latent_axes] = scales[:, None], latents
    return points


@dataclass(frozen=True, eq=False)
class TwoLevel:
    """``leaning`` is the slope of each latent's score in each scale's, shaped (scale, latent)."""

    surrogate: Surrogate
    outer: Flow
    inner: Flow
    leaning: np.ndarray

    @classmethod
    def layouts(cls, peak: Peak) -> list[Self]:
        """Return one about a peak for each way to lay its two flows."""
        if not peak.scales.is_settled:
            raise NoPeak("the density of its scales has no top")
        count, order = len(peak.scales.point), len(peak.surrogate.sds)
        # With one scale, the layouts agree.
        outers = [layout(peak.scales, peak.marginal) for layout in LAYOUTS[:count]]
        own = peak.inner_flow()
        inners = own if peak.latents else Flow.standard(order), own
        return [cls(peak.surrogate, *flows, np.zeros((count, order))) for flows in product(outers, inners)]

    def sample(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return points and their log densities, which are NaN where rounding has spoilt them."""
        shared = self.outer.dimension + 1
        scales, outer_logs = self.outer.sample(uniforms[:, 0, :shared])
        scores, inner_logs = self.inner.sample(uniforms[..., shared:])
        scores += self._lean(scales)
        normals = self._normals(scales)
        latents = normals.forward(scores)
        is_intact = np.abs(normals.backward(latents) - scores).max(axis=2) < _MOST_ROUNDING
        logs = outer_logs[:, None] + inner_logs - normals.log_volumes
        return joined(self.surrogate.hierarchy, scales, latents), np.where(is_intact, logs, np.nan)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        hierarchy = self.surrogate.hierarchy
        scales = points[:, 0, hierarchy.scale_axes]
        normals = self._normals(scales)
        scores = normals.backward(points[..., hierarchy.latent_axes]) - self._lean(scales)
        return self.outer.log_density(scales)[:, None] + self.inner.log_density(scores) - normals.log_volumes

    def refitted(self, points: np.ndarray, weights: np.ndarray) -> Self:
        """Return one that is nearer to some points, whose weights are shaped (point, probe)."""
        hierarchy, is_held = self.surrogate.hierarchy, weights.any(axis=1)
        points, weights = points[is_held], weights[is_held] / weights.sum()
        levels = np.random.default_rng(0).permutation(_FITTED_AT) + 0.5
        chosen = np.searchsorted(np.cumsum(weights), levels / _FITTED_AT)
        surrogate = Surrogate.fitted(hierarchy, points.reshape(weights.size, -1)[chosen])
        scales = points[:, 0, hierarchy.scale_axes]
        new = replace(self, surrogate=surrogate, outer=self.outer.refitted(scales, weights.sum(axis=1)))

        scores = new._normals(scales).backward(points[..., hierarchy.latent_axes])
        scores = np.where(weights[..., None] > 0, scores, 0)
        design = new._outer_scores(scales)
        design -= weights.sum(axis=1) @ design
        moments = design.T @ (weights[..., None] * scores).sum(axis=1)
        slopes = np.linalg.lstsq(design.T * weights.sum(axis=1) @ design, moments)[0]
        noise = _SIGNIFICANT**2 * (weights**2).sum()
        new = replace(new, leaning=slopes * np.clip(1 - noise / slopes**2, 0, 1))
        return replace(new, inner=self.inner.refitted(scores - new._lean(scales), weights))

    def _normals(self, scales: np.ndarray) -> Normals:
        hierarchy = self.surrogate.hierarchy
        batches = hierarchy.integrand.budget.batches(len(scales), hierarchy.width, hierarchy.gradient.calls)
        return Normals.joined([self.surrogate.given(scales[batch]) for batch in batches])

    def _outer_scores(self, scales: np.ndarray) -> np.ndarray:
        return np.clip(self.outer.scores(scales), -_MOST_SCORE, _MOST_SCORE)

    def _lean(self, scales: np.ndarray) -> np.ndarray:
        return (self._outer_scores(scales) @ self.leaning)[:, None]

"""Components that are too faint for weighted points to learn, and so wide or distant that they still count.

A share of 1e-8 at 10,000 sds holds half of a variance. Fitting a mixture by its weights would starve such a
component, or draw it in towards the bulk. So it is fitted by itself, to its own part of the density, and then
given a share of the points that goes by what it adds to the variance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bothways._exact.graph.laplace import tails
from bothways._exact.graph.laplace.blends import reach
from bothways._exact.graph.laplace.newton import Mode
from bothways._exact.graph.methods.importance.adaptation import adapted, most_even, trial_weights
from bothways._exact.graph.methods.importance.modes import FAINT, NoPeak
from bothways._exact.graph.methods.importance.proposal import Proposal
from bothways._exact.graph.methods.importance.surface import Surface

# A component is outlying if it reaches so many sds from the bulk, with less than this share of its mass.
FAR, _LIGHT = 10.0, 1e-3
# It is fitted by itself if it adds this much to a fourth moment, in sds, on which the sd of a square rests.
_LEAST_FOURTH_MOMENT = 1e-2
# Together they have at most this share of the points, and each by this power of what it adds to a variance.
_SHARE, _SHARE_POWER = 0.25, 0.15
# One that adds this much to a variance is refused unless its ESS is this share of its points.
_WEIGHTY, _LEAST_EFFICIENCY = 1e-3, 0.03
# A shell is sought in so many directions, out to this scale, beyond a valley that is this many nats deep.
_DIRECTIONS, _WIDEST_SHELL, _VALLEY = 3, 1e10, 1.0
# The curvature in a shell is taken to be within this factor of what its radius implies.
_MOST_BEND = 1e4


@dataclass(frozen=True, eq=False)
class ProposedPeak:
    """A peak, and a proposal in each layout that is aimed at its own part of the density."""

    mode: Mode
    layouts: Sequence[Proposal]

    @cached_property
    def best(self) -> tuple[Proposal, float]:
        """The layout that suits it, and the log of its mass. Laplace's is far too low for a heavy tail."""
        proposal, log_weights = most_even(self.layouts)
        return proposal, float(special.logsumexp(log_weights) - math.log(log_weights.size))


@dataclass(frozen=True, eq=False)
class Outlier:
    """``log_mass`` is beside that of the bulk, and ``reach`` is in the bulk's sds."""

    part: ProposedPeak
    log_mass: float
    reach: float

    def log_moment(self, order: int) -> float:
        return self.log_mass + order * math.log(self.reach)

    def fitted(self) -> Proposal:
        """Return a proposal for it alone. Its weights are too small to show in the tail of all of them."""
        proposal = adapted([self.part.best[0]])
        weights = special.softmax(trial_weights(proposal))
        efficiency = 1 / (weights**2).sum() / weights.size
        if self.log_moment(2) > math.log(_WEIGHTY) and not efficiency > _LEAST_EFFICIENCY:
            raise NoPeak("it has a faint component, far out, whose shape no proposal follows")
        return proposal


def may_count(mode: Mode, bulk: Mode) -> bool:
    """Return whether a mode may matter, even if Laplace's method misjudges it by half a nat for each axis."""
    span = reach(mode, bulk)
    allowance = 4 * math.log(span) + len(mode.point) / 2 if span > FAR else 0
    return mode.log_mass + allowance > bulk.log_mass - FAINT


def parted(parts: Sequence[ProposedPeak]) -> tuple[list[ProposedPeak], list[Outlier]]:
    """Return the parts that are fitted together, and the outliers. The first part is the bulk."""
    bulk, together, outliers = parts[0], [parts[0]], []
    for part in parts[1:]:
        if (span := reach(part.mode, bulk.mode)) > FAR:
            outlier = Outlier(part, part.best[1] - bulk.best[1], span)
            is_light = min(outlier.log_mass, part.mode.log_mass - bulk.mode.log_mass) < math.log(_LIGHT)
            if is_light and outlier.log_moment(4) > math.log(_LEAST_FOURTH_MOMENT):
                outliers.append(outlier)
                continue
        if part.mode.log_mass > bulk.mode.log_mass - tails.NEGLIGIBLE:
            together.append(part)
    return together, outliers


def with_outliers(proposal: Proposal, outliers: Sequence[Outlier]) -> Proposal:
    """Return a fitted proposal with components for some outliers as well."""
    components, masses = list(proposal.components), list(proposal.masses)
    for outlier in outliers:
        own = outlier.fitted()
        share = _SHARE / len(outliers) * math.exp(_SHARE_POWER * min(outlier.log_moment(2), 0))
        components += own.components
        masses += list(own.masses * max(share, math.exp(min(outlier.log_mass, 0))))
    return replace(proposal, components=components, masses=np.array(masses) / sum(masses))


def shells(surface: Surface, bulk: Mode, known: Sequence[Surface]) -> list[tuple[Mode, Surface]]:
    """Return the components that surround the bulk on all sides, each with its part of the density.

    They need no peak and no branch in the graph: the mass at each radius rises again, past a valley. Those
    that some ``known`` parts account for are left out.
    """
    is_linear = ~surface.is_logarithmic
    if not (count := int(is_linear.sum())):
        return []
    scales = np.exp(np.arange(0, math.log(_WIDEST_SHELL), 1 / math.sqrt(surface.dimension + 1)))
    directions = np.random.default_rng(0).normal(size=(_DIRECTIONS, surface.dimension))
    directions *= math.sqrt(surface.dimension) / np.linalg.norm(directions, axis=1, keepdims=True)
    points = bulk.point + scales[:, None, None] * (directions @ bulk.frame.T * is_linear)
    heights = surface.heights(points)
    masses = np.median(heights, axis=1) - bulk.height + count * np.log(scales)
    moments = masses + 2 * np.log(scales)
    turns = np.diff(np.sign(np.diff(moments)))
    floors, result = 1 + np.flatnonzero(turns > 0), []
    for crest in 1 + np.flatnonzero(turns < 0):
        floor = floors[floors < crest].max(initial=0)
        # Directions at random see too little of a shell whose shape is not the bulk's.
        is_faint = moments[crest] + 2 * math.log(scales[crest]) < -FAINT - count
        if not floor or is_faint or not moments[crest] > moments[floor] + _VALLEY:
            continue
        point, height = points[crest, heights[crest].argmax()], heights[crest].max()
        if any(part(point) > height - 1 for part in known):
            continue
        if tails.is_trusted(surface, bulk.point, point[None], surface.is_logarithmic)[0]:
            frame = bulk.frame * np.where(is_linear, scales[crest], 1)[:, None]
            inner = math.sqrt(surface.dimension) * scales[floor]
            result.append((_through(surface, point, frame, bulk), _outside(surface, bulk, inner)))
    return result


def _through(surface: Surface, point: np.ndarray, frame: np.ndarray, bulk: Mode) -> Mode:
    """Return the normal law that has a density's curvature at a point. ``frame`` is a guess at its shape."""
    slopes = surface.in_frame(point[None], frame)[1][0]
    curvatures, axes = np.linalg.eigh(surface.hessians(point[None], frame)[0])
    # A power tail is convex along its radius, and there Newton's step says nothing of its centre.
    is_concave = curvatures.min() > 1 / _MOST_BEND and np.isfinite(slopes).all()
    centre = point + frame @ axes @ (slopes @ axes / curvatures) if is_concave else bulk.point
    sds = np.clip(np.abs(curvatures), 1 / _MOST_BEND, _MOST_BEND) ** -0.5
    mode = Mode(centre, frame @ axes * sds, 0.0, is_settled=True)
    return replace(mode, height=float(surface(point) + mode.distance(point) ** 2 / 2))


def _outside(surface: Surface, bulk: Mode, radius: float) -> Surface:
    """Return a surface that is level within so many sds of the bulk, along each line from it."""

    def log_density(points: np.ndarray) -> np.ndarray:
        offsets = points - bulk.point
        offsets[~offsets.any(axis=1)] = bulk.frame[:, 0]
        stretches = np.maximum(radius / bulk.distance(bulk.point + offsets), 1)
        return surface.log_density(bulk.point + stretches[:, None] * offsets)

    return replace(surface, log_density=log_density)

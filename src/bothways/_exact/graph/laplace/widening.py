"""The search for flips that set some direction free, and so make a component far wider than the bulk.

One flip does so if its row alone decides a direction. Several do so together if, say, they make outliers of
nearly all the data, and leave the coefficients to a vague prior. There are too many sets of flips to climb
each, so the log density and each flip's change to it are taken to be quadratic about the peak. That only
chooses the components: each is then climbed in the true density.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bothways._core.errors import Intractable, listing
from bothways._exact.graph.budget import INSTEAD, Budget
from bothways._exact.graph.expr.nodes import Node
from bothways._exact.graph.laplace.flips import Flips, Indicators, flips_of
from bothways._exact.graph.laplace.integrand import Integrand

# Differences are taken so many sds apart. A curvature under the least is rounding, and so is one that is
# negative by less than the slack.
_STEP, _LEAST_CURVATURE, _CURVATURE_SLACK = 0.01, 1e-12, 1e-3
# Points find one flip's component by themselves if it has more than this share of the density at the peak,
# or if it reaches no more than so many sds.
_FAINT_SHARE, _NEAR = 1e-3, 3.0
# Flips act together if their component has this many times the volume that their separate effects explain.
_JOINT_GAIN = 5.0
# Such a component counts if the log of what it adds to a variance, in units of the bulk's, is above this.
_LEAST_LOG_VARIANCE = -25.0
# At most so many are kept, and so many more for each axis. The rest may add this much to a variance.
_MOST_KEPT, _KEPT_PER_AXIS, _MOST_LEFT_OUT = 16, 2, 1e-3
# The search adds one flip at a time to so many sets. After pairs, it ends when it has done this much work.
_BEAM, _MOST_WORK = 16, 3e8


class _Component(NamedTuple):
    """Laplace's approximation after some flips. Each figure is beside that of the likeliest component."""

    chosen: frozenset[int]
    log_mass: float
    log_volume: float
    reach: float
    is_concave: bool

    @property
    def log_variance(self) -> float:
        return self.log_mass + 2 * math.log(self.reach)


class _Quadratics:
    """The log density of the likeliest component, and each flip's change to it, in sds from the peak."""

    def __init__(self, flips: Flips, peak: np.ndarray, frame: np.ndarray, budget: Budget) -> None:
        self.slots, self.dimension, self._budget = flips.slots, frame.shape[1], budget
        axes, (rows, columns) = np.eye(self.dimension), np.triu_indices(self.dimension, 1)
        moves = _STEP * np.vstack([axes, axes[rows] + axes[columns]]) @ frame.T
        budget.hold(4 * len(moves) * len(self.slots), "the search for wide components")
        logs = flips.log_densities(np.vstack([peak, peak + moves, peak - moves])).T
        self.heights, (ahead, behind) = logs[:, 0], np.split(logs[:, 1:], 2, axis=1)
        slopes = (ahead - behind) / (2 * _STEP)
        bends = (2 * self.heights[:, None] - ahead - behind) / _STEP**2
        slopes, bends = np.nan_to_num([slopes, bends], posinf=0, neginf=0)
        along, across = bends[:, : self.dimension], bends[:, self.dimension :]
        self._slopes, self._hessians = slopes[:, : self.dimension], along[:, :, None] * axes
        mixed = (across - along[:, rows] - along[:, columns]) / 2
        self._hessians[:, rows, columns] = self._hessians[:, columns, rows] = mixed
        self._origin = _Component(frozenset(), 0.0, 0.0, 1.0, is_concave=True)
        (self._origin,) = self.components([frozenset()])

    def components(self, sets: Sequence[frozenset[int]]) -> list[_Component]:
        """Return the component after each of some sets of flips."""
        result = []
        for batch in self._budget.batches(len(sets), self.dimension**2):
            is_chosen = np.zeros((len(sets[batch]), len(self.slots)))
            for row, chosen in zip(is_chosen, sets[batch], strict=True):
                row[list(chosen)] = 1
            slopes = self._slopes[0] + is_chosen @ self._slopes[1:]
            hessians = self._hessians[0] + np.tensordot(is_chosen, self._hessians[1:], 1)
            curvatures, directions = np.linalg.eigh(hessians)
            sds = np.maximum(np.abs(curvatures), _LEAST_CURVATURE) ** -0.5
            scores = (slopes[:, None] @ directions)[:, 0] * sds
            log_volumes = np.log(sds).sum(axis=1)
            log_masses = is_chosen @ self.heights[1:] + (scores**2).sum(axis=1) / 2 + log_volumes
            reaches = np.hypot(sds.max(axis=1), np.linalg.norm(scores * sds, axis=1))
            figures = log_masses - self._origin.log_mass, log_volumes - self._origin.log_volume, reaches
            result += list(map(_Component, sets[batch], *figures, curvatures[:, 0] > -_CURVATURE_SLACK))
        return result


def faint_terms(integrand: Integrand, peak: np.ndarray, frame: np.ndarray) -> list[Sequence[Node]]:
    """Return the terms of each component that may reach far beyond the bulk, however faint it is.

    ``peak`` is shaped (axis,). The columns of ``frame`` are steps of one sd, in the directions to look in.

    Raises
    ------
    Intractable
        If there are too many such components to follow, and those left out would show in a variance.
    """
    indicators = Indicators(integrand)
    result = [indicators.terms(case) for case in indicators.every_case()] if indicators.are_few else []
    for flips in flips_of(indicators, peak):
        quadratics = _Quadratics(flips, peak, frame, integrand.budget)
        singles = quadratics.components([frozenset([flip]) for flip in range(len(flips.slots))])
        is_faint = quadratics.heights[1:] < math.log(_FAINT_SHARE)
        wide = [each for each, faint in zip(singles, is_faint, strict=True) if faint and each.reach > _NEAR]
        joint = sorted(_joint(quadratics, singles), key=lambda each: -each.log_variance)
        most = _MOST_KEPT + _KEPT_PER_AXIS * quadratics.dimension
        left_out = [each.log_variance for each in joint[most:]]
        if left_out and special.logsumexp(left_out) > math.log(_MOST_LEFT_OUT):
            raise Intractable(
                f"the posterior of {listing(integrand.names)} has too many faint, wide components to follow: "
                "in some states of a mixture, the data no longer hold it. Narrow the widest priors. "
                f"{INSTEAD}"
            )
        result += [flips.terms(sorted(each.chosen)) for each in [*wide, *joint[:most]]]
    return result


def _joint(quadratics: _Quadratics, singles: Sequence[_Component]) -> list[_Component]:
    """Return the components that count and that several flips widen together, and no fewer flips do."""
    gains: dict[frozenset[int], float] = {frozenset(): 0.0}
    result = []
    for component in _heaviest_sets(quadratics, singles):
        if not (component.is_concave and component.log_variance > _LEAST_LOG_VARIANCE):
            continue
        gain = component.log_volume - sum(singles[flip].log_volume for flip in component.chosen)
        explained = (known for chosen, known in gains.items() if chosen < component.chosen)
        if component.reach > _NEAR and all(gain > known + math.log(_JOINT_GAIN) for known in explained):
            gains[component.chosen] = gain
            result.append(component)
    return result


def _heaviest_sets(quadratics: _Quadratics, singles: Sequence[_Component]) -> Iterator[_Component]:
    """Yield pairs of flips, then triples, and so on. Each extends one of the heaviest sets before it."""
    slots, latest, work = quadratics.slots, singles, 0.0
    while latest and work < _MOST_WORK:
        sets = {
            parent.chosen | {flip}: None
            for parent in sorted(latest, key=lambda each: -each.log_mass)[:_BEAM]
            for flip in np.flatnonzero(~np.isin(slots, slots[list(parent.chosen)])).tolist()
        }
        latest = quadratics.components(list(sets))
        work += len(sets) * (quadratics.dimension + 16) ** 3
        yield from latest

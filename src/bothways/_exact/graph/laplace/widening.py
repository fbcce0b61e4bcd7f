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

from bothways._core.errors import Intractable, listing
from bothways._exact.graph.budget import INSTEAD, Budget
from bothways._exact.graph.expr.nodes import Node
from bothways._exact.graph.laplace.flips import Flips, Indicators, best_of_each_slot, flips_of, most_slots
from bothways._exact.graph.laplace.integrand import Integrand

# Differences are taken so many sds apart. Short steps show a level ridge best, but make much of a kink.
_SHORT_STEP, _LONG_STEP = 0.01, 1.0
# A curvature under the least is rounding, and so is one that is negative by less than the slack.
_LEAST_CURVATURE, _CURVATURE_SLACK = 1e-12, 1e-3
# Of too many slots, none is searched unless those with most leverage have this much in all.
_LEAST_LEVERAGE = 0.5
# Points find a component by themselves if it reaches no more than so many sds.
_NEAR = 3.0
# Flips act together if their component has this many times the volume that their separate effects explain.
_JOINT_GAIN = 5.0
# Such a component counts if the log of what it adds to a variance, in units of the bulk's, is above this.
_LEAST_LOG_VARIANCE = -25.0
# At most so many are kept, and so many more for each axis. The rest may add this much to a variance.
_MOST_KEPT, _KEPT_PER_AXIS, _MOST_LEFT_OUT = 16, 2, 1e-3
# The search adds one flip at a time to at most so many sets, and ends when it has done this much work.
_BEAM, _MOST_WORK = 16, 3e8
# A set grows towards a free direction until it would cost more nats than the widest component can repay.
_HOPELESS = -_LEAST_LOG_VARIANCE - 1.5 * math.log(_LEAST_CURVATURE)
# Each flip is charged at least so many nats, and must take this share of the curvature that is left.
_LEAST_COST, _LEAST_PROGRESS = 0.1, 1e-3
_MOST_GROWING_WORK = 3e9
# Points cannot be relied on to find a component that is so many sds wide, however heavy it is.
_VERY_WIDE = 30.0


class _FlippedComponent(NamedTuple):
    """Laplace's approximation after some flips. Each figure is beside that of the likeliest component.

    ``shift`` leads to its centre, and ``longest`` is one sd along its longest axis. Both are in the frame.
    """

    chosen: frozenset[int]
    log_mass: float
    log_volume: float
    shift: np.ndarray
    longest: np.ndarray
    is_concave: bool

    @property
    def width(self) -> float:
        return math.hypot(*self.longest)

    @property
    def reach(self) -> float:
        return math.hypot(self.width, *self.shift)

    @property
    def log_variance(self) -> float:
        return self.log_mass + 2 * math.log(self.reach)


class _Quadratics:
    """The log density of the likeliest component, and each flip's change to it, in sds from the peak."""

    def __init__(
        self, flips: Flips, peak: np.ndarray, frame: np.ndarray, step: float, budget: Budget
    ) -> None:
        self.slots, self.dimension, self._budget = flips.slots, frame.shape[1], budget
        axes, (rows, columns) = np.eye(self.dimension), np.triu_indices(self.dimension, 1)
        moves = step * np.vstack([axes, axes[rows] + axes[columns]]) @ frame.T
        budget.hold(4 * len(moves) * len(self.slots), "the search for wide components")
        logs = flips.log_densities(np.vstack([peak, peak + moves, peak - moves])).T
        self.heights, (ahead, behind) = logs[:, 0], np.split(logs[:, 1:], 2, axis=1)
        slopes = (ahead - behind) / (2 * step)
        bends = (2 * self.heights[:, None] - ahead - behind) / step**2
        slopes, bends = np.nan_to_num([slopes, bends], posinf=0, neginf=0)
        along, across = bends[:, : self.dimension], bends[:, self.dimension :]
        self._slopes, self._hessians = slopes[:, : self.dimension], along[:, :, None] * axes
        mixed = (across - along[:, rows] - along[:, columns]) / 2
        self._hessians[:, rows, columns] = self._hessians[:, columns, rows] = mixed
        self._log_mass = self._log_volume = 0.0
        (likeliest,) = self.components([frozenset()])
        self._log_mass, self._log_volume = likeliest.log_mass, likeliest.log_volume
        self.singles = self.components([frozenset([flip]) for flip in range(len(self.slots))])

    @property
    def work_per_set(self) -> int:
        """That of finding the principal axes after one set of flips."""
        return (self.dimension + 16) ** 3

    def components(self, sets: Sequence[frozenset[int]]) -> list[_FlippedComponent]:
        """Return the component after each of some sets of flips, which are all of one size."""
        result = []
        every_row = np.array([[0, *(1 + flip for flip in chosen)] for chosen in sets], int, ndmin=2)
        for batch in self._budget.batches(len(sets), every_row.shape[1] * self.dimension**2):
            rows = every_row[batch]
            slopes = self._slopes[rows].sum(axis=1)
            curvatures, directions = np.linalg.eigh(self._hessians[rows].sum(axis=1))
            sds = np.maximum(np.abs(curvatures), _LEAST_CURVATURE) ** -0.5
            scores = (slopes[:, None] @ directions)[:, 0] * sds
            log_volumes = np.log(sds).sum(axis=1)
            log_masses = self.heights[rows[:, 1:]].sum(axis=1) + (scores**2).sum(axis=1) / 2 + log_volumes
            shifts = (directions @ (scores * sds)[..., None])[..., 0]
            longest = directions[np.arange(len(sds)), :, sds.argmax(axis=1)] * sds.max(axis=1, keepdims=True)
            figures = log_masses - self._log_mass, log_volumes - self._log_volume, shifts, longest
            result += list(
                map(_FlippedComponent, sets[batch], *figures, curvatures[:, 0] > -_CURVATURE_SLACK)
            )
        return result

    def lost_curvatures(self) -> np.ndarray:
        """Return what each flip takes away, shaped (flip, axis, axis), where the whole is the identity."""
        curvatures, directions = np.linalg.eigh(self._hessians[0])
        whitening = directions / np.sqrt(np.maximum(np.abs(curvatures), _LEAST_CURVATURE))
        return -whitening.T @ self._hessians[1:] @ whitening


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
        if len(np.unique(flips.slots)) > most_slots(integrand):
            flips.keep(_is_decisive(flips, peak, frame, integrand))
        if not len(flips.slots):
            continue
        fine, coarse = (
            _Quadratics(flips, peak, frame, step, integrand.budget) for step in (_SHORT_STEP, _LONG_STEP)
        )
        is_faint = fine.heights[1:] < math.log(flips.most_share)
        singles = [
            max(pair, key=lambda each: each.reach)
            for *pair, faint in zip(fine.singles, coarse.singles, is_faint, strict=True)
            if faint or pair[0].width > _VERY_WIDE
        ]
        singles = sorted((each for each in singles if each.reach > _NEAR), key=lambda each: -each.width)
        joint = _weightiest(_confirmed(_joint(fine), integrand, peak, frame), integrand)
        components = [*singles[: most_slots(integrand)], *joint]
        sets = [each.chosen for each in components] + _unions(components, flips.slots, frame, integrand)
        result += [flips.terms(sorted(chosen)) for chosen in sets]
    return result


def _is_decisive(flips: Flips, peak: np.ndarray, frame: np.ndarray, integrand: Integrand) -> np.ndarray:
    """Return whether each flip is of a slot that has much leverage, as the rows of a small group have.

    A flip's leverage is the curvature that it takes away, summed over the axes. The bulk has a curvature of 1
    in every direction, so flips cannot set one free unless their leverages sum to about 1.
    """
    heights, leverages = flips.log_densities(peak[None])[0, 1:], np.zeros(len(flips.slots))
    for step in _LONG_STEP * frame.T:
        ahead, behind = flips.log_densities(np.array([peak + step, peak - step]))[:, 1:]
        leverages += np.nan_to_num((ahead + behind - 2 * heights) / _LONG_STEP**2, posinf=0).clip(0)
    leading = best_of_each_slot(flips.slots, leverages)[: most_slots(integrand)]
    return np.isin(flips.slots, flips.slots[leading]) & (leverages[leading].sum() > _LEAST_LEVERAGE)


def _confirmed(
    components: Sequence[_FlippedComponent], integrand: Integrand, peak: np.ndarray, frame: np.ndarray
) -> list[_FlippedComponent]:
    """Return the components that count, with no more mass than the true density shows one sd out in each.

    A quadratic with next to no curvature can promise any height.
    """
    ends = [each.shift + sign * each.longest for each in components for sign in (-1, 1)]
    logs = integrand(np.vstack([peak, *(peak + frame @ end for end in ends)]))
    heights = np.fmax(logs[1::2], logs[2::2]) - logs[0] + 1 / 2
    bounded = (
        each._replace(log_mass=min(each.log_mass, height + each.log_volume))
        for each, height in zip(components, heights, strict=True)
        if np.isfinite(height)
    )
    return [each for each in bounded if each.log_variance > _LEAST_LOG_VARIANCE]


def _weightiest(components: Sequence[_FlippedComponent], integrand: Integrand) -> list[_FlippedComponent]:
    """Return as many as can be followed. Refuse the posterior if the others would show in a variance."""
    ranked = sorted(components, key=lambda each: -each.log_variance)
    most = _most_kept(integrand)
    if np.logaddexp.reduce([each.log_variance for each in ranked[most:]]) > math.log(_MOST_LEFT_OUT):
        raise _too_many(integrand)
    return ranked[:most]


def _unions(
    components: Sequence[_FlippedComponent], slots: np.ndarray, frame: np.ndarray, integrand: Integrand
) -> list[frozenset[int]]:
    """Return the sets of flips that make several very wide components at once, where that is likely enough.

    Masses multiply, so a union adds to the variance of its faintest part in proportion to the others' masses.
    Ridges along the axes are left out, since a proposal that is fitted axis by axis has their unions too.
    """
    least, sds = math.log(_MOST_LEFT_OUT), np.linalg.norm(frame, axis=1)
    parts = [
        each
        for each in components
        if each.width > _VERY_WIDE and each.log_variance > least
        if np.count_nonzero(np.abs(frame @ each.longest) > _NEAR * sds) > 1
    ]
    # Each set has the log of what it adds, beside its faintest part. The parts come faintest first.
    log_shares: dict[frozenset[int], float] = {}
    for part in sorted(parts, key=lambda each: each.log_mass):
        for chosen, log_share in list(log_shares.items()):
            is_apart = not np.isin(slots[list(chosen)], slots[list(part.chosen)]).any()
            if is_apart and log_share + min(part.log_mass, 0) > least:
                log_shares[chosen | part.chosen] = log_share + min(part.log_mass, 0)
        log_shares[part.chosen] = 0.0
        if len(log_shares) > len(parts) + _most_kept(integrand):
            raise _too_many(integrand)
    known = {each.chosen for each in components}
    return [chosen for chosen in log_shares if chosen not in known]


def _most_kept(integrand: Integrand) -> int:
    return _MOST_KEPT + _KEPT_PER_AXIS * integrand.dimension


def _too_many(integrand: Integrand) -> Intractable:
    return Intractable(
        f"the posterior of {listing(integrand.names)} has too many faint, wide components to follow: "
        f"in some states of a mixture, the data no longer hold it. Narrow the widest priors. {INSTEAD}"
    )


def _joint(quadratics: _Quadratics) -> list[_FlippedComponent]:
    """Return the components that count and that several flips widen together, and no fewer flips do."""
    gains: dict[frozenset[int], float] = {frozenset(): 0.0}
    result, singles = [], quadratics.singles
    candidates = {each.chosen: each for each in (*_heaviest_sets(quadratics), *_freeing_sets(quadratics))}
    for component in sorted(candidates.values(), key=lambda each: len(each.chosen)):
        if not (component.is_concave and component.log_variance > _LEAST_LOG_VARIANCE):
            continue
        gain = component.log_volume - sum(singles[flip].log_volume for flip in component.chosen)
        explained = (known for chosen, known in gains.items() if chosen < component.chosen)
        if component.reach > _NEAR and all(gain > known + math.log(_JOINT_GAIN) for known in explained):
            gains[component.chosen] = gain
            result.append(component)
    return result


def _heaviest_sets(quadratics: _Quadratics) -> Iterator[_FlippedComponent]:
    """Yield pairs of flips, then triples, and so on. Each extends one of the heaviest sets before it."""
    slots, latest, work = quadratics.slots, quadratics.singles, 0.0
    beam = min(_BEAM, math.ceil(_MOST_WORK / (2 * quadratics.work_per_set * len(slots))))
    while latest and work < _MOST_WORK:
        sets = {
            parent.chosen | {flip}: None
            for parent in sorted(latest, key=lambda each: -each.log_mass)[:beam]
            for flip in np.flatnonzero(~np.isin(slots, slots[list(parent.chosen)])).tolist()
        }
        latest = quadratics.components(list(sets))
        work += len(sets) * quadratics.work_per_set
        yield from latest


def _freeing_sets(quadratics: _Quadratics) -> Iterator[_FlippedComponent]:
    """Yield sets that grow from each slot, along the direction that has lost most of its curvature.

    Each takes the flip that frees that direction most for its cost. The heaviest sets can miss these, since
    the rows that hold a direction need not be the likeliest outliers.
    """
    slots, losses = quadratics.slots, quadratics.lost_curvatures()
    costs = np.maximum(-quadratics.heights[1:], _LEAST_COST)
    leverages = np.diagonal(losses, axis1=1, axis2=2).clip(0).sum(axis=1)
    sets = [frozenset([flip]) for flip in best_of_each_slot(slots, leverages / costs).tolist()]
    work = 0.0
    while sets and work < _MOST_GROWING_WORK:
        work += len(sets) * (quadratics.work_per_set + losses.size)
        grown, wide = [], []
        for chosen in sets:
            flips = list(chosen)
            shares, directions = np.linalg.eigh(losses[flips].sum(axis=0))
            lost, direction = shares[-1], directions[:, -1]
            if not costs[flips].sum() < _HOPELESS * min(lost, 1):
                continue
            if len(flips) > 1 and lost > 1 - _NEAR**-2:
                wide.append(chosen)
            gains = np.where(np.isin(slots, slots[flips]), 0, losses @ direction @ direction)
            best = int(np.argmax(gains / costs))
            if gains[best] > _LEAST_PROGRESS * max(1 - lost, _LEAST_PROGRESS):
                grown.append(chosen | {best})
        yield from quadratics.components(wide)
        sets = list(dict.fromkeys(grown))

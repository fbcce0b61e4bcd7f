"""Edges, jumps and kinks that the scans through the modes met, and the boxes between those that are flat."""

import math
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from bothways._exact.graph.expr.margins import Feature
from bothways._exact.graph.laplace import tails
from bothways._exact.graph.laplace.box import Box
from bothways._exact.graph.laplace.modes import ModeSurvey, Section, latin_cube

# The most boxes, by the number of dimensions: if they part jumps, and if they only part kinks.
_MOST_BOXES = {2: 25, 3: 16, 4: 8, 5: 6}
_MOST_BOXES_FOR_KINKS = {2: 16, 3: 4, 4: 0, 5: 0}
# A break matters if it lies within this many sds of a mode, or this many nats of the top of its scan.
_NEAR_SDS, _NEAR_NATS = 30, 60
_MOST_BREAKS = 64
# Whether a break lies across its axis is tried at this many other points, within so many sds of the mode.
_TRIALS, _TRIAL_SDS = 6, 1.5
# A change of the log density is real if it is above this, and this share of its size.
_LEAST_JUMP, _ROUNDING = 1e-7, 1e-11
# A kink is looked for over this share of an sd. Over a step 8 times as long, its second difference grows
# 8-fold, where that of a smooth function grows 64-fold.
_KINK_STEP, _LONGER, _SMOOTH_GROWTH = 1e-3, 8, 24
# A spike is tried at these multiples of its width, and must stand this many nats above the nearer two.
_SPIKE_STEPS, _LEAST_SPIKE = np.array([-16, -6, 0, 6, 16]), 0.1


@dataclass(frozen=True)
class Break:
    """A place on an axis, in PyMC's coordinates. It ``is_flat`` if the other coordinates do not move it."""

    axis: int
    place: float
    feature: Feature
    is_flat: bool
    distance: float  # From the best mode, in sds.
    width: float = 0.0


@dataclass(frozen=True)
class Window:
    """A stretch between two jumps: its width in sds, and the share of the mass that is lost by missing it."""

    width: float
    share: float


def find_breaks(survey: ModeSurvey) -> list[tuple[Section, list[Break]]]:
    """Return the breaks on each section of a survey of the whole space."""
    return [(section, _breaks(survey, section) + _spikes(survey, section)) for section in survey.sections]


def _breaks(survey: ModeSurvey, section: Section) -> list[Break]:
    scan, mode, landmarks = section.scan, survey.modes[0], section.landmarks
    axis, sd = scan.line.axis, survey.modes[0].sds[scan.line.axis]
    is_tight = np.nextafter(scan.places[:-1], np.inf) == scan.places[1:]
    is_edge = np.isinf(np.diff(scan.heights))
    is_root = np.isin(scan.places[:-1], landmarks.below[landmarks.features >= Feature.KINK])
    distances = np.abs(scan.places[:-1] - mode.point[axis]) / sd
    is_near = (distances < _NEAR_SDS) | (
        np.maximum(scan.heights[:-1], scan.heights[1:]) > scan.heights.max() - _NEAR_NATS
    )
    cells = np.flatnonzero(is_tight & (is_edge | is_root) & is_near)
    cells = np.sort(cells[np.lexsort([distances[cells], ~is_edge[cells]])[:_MOST_BREAKS]])
    if not len(cells):
        return []

    bases = _bases(scan.line.base, mode.sds)
    steps = _KINK_STEP * sd * np.array([-_LONGER, -1, 0, 0, 1, _LONGER])
    points = np.tile(bases[:, None, None], (1, len(cells), len(steps), 1))
    points[..., axis] = np.repeat([scan.places[cells], scan.places[cells + 1]], 3, axis=0).T + steps
    far_left, left, below, above, right, far_right = np.moveaxis(survey.box.heights(points), 2, 0)
    least = _LEAST_JUMP + _ROUNDING * np.abs(np.maximum(below, above))
    is_jump = np.abs(above - below) > least
    short, long = np.abs(left + right - below - above), np.abs(far_left + far_right - below - above)
    is_break = is_jump | ((short > least) & (long < _SMOOTH_GROWTH * short))
    is_possible = np.maximum(below, above) > -np.inf
    is_flat = is_break[1:].any(axis=0) & ((is_break | ~is_possible).mean(axis=0) > 0.5)
    return [
        Break(
            axis,
            scan.places[cell + 1],
            Feature.JUMP if is_jump[0, i] else Feature.KINK,
            bool(is_flat[i]),
            distances[cell],
        )
        for i, cell in enumerate(cells)
        if is_break[0, i]
    ]


def _spikes(survey: ModeSurvey, section: Section) -> list[Break]:
    """Return the narrow peaks that stand on a wide one. Beside a wall, a box resolves every scale."""
    scan, axis = section.scan, section.scan.line.axis
    places, widths = (x[:_MOST_BREAKS] for x in scan.peaks(tails.NEGLIGIBLE))
    if len(places) < 2:
        return []
    sds = max(survey.modes, key=lambda mode: np.log(mode.sds).sum()).sds
    points = np.tile(_bases(scan.line.base, sds)[:, None, None], (1, len(places), len(_SPIKE_STEPS), 1))
    points[..., axis] = places[:, None] + widths[:, None] * _SPIKE_STEPS
    far_left, left, top, right, far_right = np.moveaxis(survey.box.heights(points), 2, 0)
    rise = top - np.maximum(left, right)
    # Past a spike the density levels off, where past a lone peak it falls ever faster.
    is_level = np.fmin(np.abs(left - far_left), np.abs(right - far_right))[0] < rise[0] / 2
    is_spike = (rise[0] > _LEAST_SPIKE) & (rise[0] < tails.NEGLIGIBLE) & is_level
    is_flat = (rise > _LEAST_SPIKE / 2).mean(axis=0) > 0.5
    distances = np.abs(places - scan.line.base[axis]) / sds[axis]
    return [
        Break(axis, places[i], Feature.PEAK, is_flat[i], distances[i], widths[i])
        for i in np.flatnonzero(is_spike)
    ]


def _bases(point: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """Return a point and some others near it, at which to try whether a break is flat."""
    shifts = _TRIAL_SDS * sds * (2 * latin_cube(_TRIALS, len(point), 0) - 1)
    return point + np.vstack([np.zeros(len(point)), shifts])


def choose_walls(breaks: list[Break], dimension: int) -> list[list[float]]:
    """Return the walls on each axis: the nearest flat jumps and spikes, and the kinks if all fit."""
    walls: list[set[float]] = [set() for _ in range(dimension)]

    def count(more: list[Break]) -> int:
        added = ({each.place for each in more if each.axis == axis} for axis in range(dimension))
        return math.prod(len(old | new) + 1 for old, new in zip(walls, added, strict=True))

    flat: list[Break] = []
    for each in sorted((each for each in breaks if each.is_flat), key=lambda each: each.distance):
        if not any(each.axis == other.axis and abs(each.place - other.place) <= each.width for other in flat):
            flat.append(each)
    for jump in (each for each in flat if each.feature != Feature.KINK):
        if count([jump]) <= _MOST_BOXES[dimension]:
            walls[jump.axis].add(jump.place)
    if count(flat) <= _MOST_BOXES_FOR_KINKS[dimension]:
        for kink in flat:
            walls[kink.axis].add(kink.place)
    return [sorted(places) for places in walls]


def boxes_between(walls: list[list[float]], everything: Box) -> list[Box]:
    """Return every box that some walls make."""
    spans = [list(pairwise([-np.inf, *places, np.inf])) for places in walls]
    return [Box(everything.integrand, *np.transpose(corners)) for corners in product(*spans)]


def windows(section: Section, breaks: list[Break], walls: list[list[float]]) -> list[Window]:
    """Return the stretches between two jumps that are not both walls, which a lattice may miss."""
    scan, result = section.scan, []
    sd = np.ptp(scan.quantiles([0.16, 0.84])) / 2
    for low, high in pairwise(each.place for each in breaks if each.feature == Feature.JUMP):
        if not {low, high} <= set(walls[scan.line.axis]):
            first, last = np.searchsorted(scan.places, [low, high])
            inside = np.exp(scan.log_masses[first : last - 1] - scan.log_total).sum()
            as_outside = (high - low) * np.exp(scan.heights[[first - 1, last]] - scan.log_total)
            result.append(Window((high - low) / sd, float(np.abs(inside - as_outside).min())))
    return result

"""The search for modes in a few dimensions: many starts, each climbed by Newton's method.

The starts come from the prior, from clouds at every scale around the best mode, from its mirror images, and
from scans along each axis through the landmarks of the graph, and from the points where those landmarks
cross. No search is sure to find every mode.
"""

from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from scipy import spatial, stats

from bothways._core.errors import Intractable, listing
from bothways._exact.graph.budget import INSTEAD
from bothways._exact.graph.expr.margins import Feature, Landmarks
from bothways._exact.graph.laplace import tails
from bothways._exact.graph.laplace.box import Box
from bothways._exact.graph.laplace.integrand import Integrand, NoMass
from bothways._exact.graph.laplace.newton import Mode, climb, distinct
from bothways._exact.graph.laplace.scan import Line, Scan

# A cloud has as many points as this much work pays for: at least so many for each axis, and at most so many.
_CLOUD_WORK, _FEWEST_PER_AXIS, _MOST_IN_CLOUD = 6e7, 16, 4096
# Likewise for a scan along an axis. One with no landmark on it is skipped if the fewest are too dear.
_SCAN_WORK, _FEWEST_SCANNED, _MOST_SCANNED = 2e6, 48, 384
# The first points lie within these distances of zero, on a logarithmic scale.
_FIRST_REACHES, _FIRST_PER_AXIS = np.array([1.0, 2.5, 6.0, 15.0]), 64
# The near cloud is Student's t with this scale in sds. The far one spans this in logs, or this many sds.
_NEAR_SCALE, _FAR_LOGS, _FAR_SDS = 6, 12, 1e3
# The prior's cloud is stretched about its median by this, to reach its tails.
_PRIOR_STRETCH = 1.5
# So many points are climbed together, and a search gives up after so many rounds that each find a new mode.
_FEWEST_CLIMBERS, _MOST_CLIMBERS, _MOST_ROUNDS = 6, 48, 12
_MOST_MODES_SCANNED = 4
# A peak on a scan is climbed with a frame of this share of the old mode's, across the scan.
_ACROSS = 0.3
# Landmarks of different axes are crossed at as many points as a scan's work pays for, within these limits.
_FEWEST_CROSSINGS, _MOST_CROSSINGS = 64, 4096
# A crossing is a spike if it stands this many nats above the points this share of an sd to either side.
_LEAST_SPIKE, _BESIDE = 0.1, 0.05


@dataclass(frozen=True)
class Section:
    """A scan along one axis through a mode, in PyMC's coordinates, and the landmarks on it."""

    scan: Scan
    landmarks: Landmarks


@dataclass(frozen=True, eq=False)
class ModeSurvey:
    """What a search found in a box.

    Attributes
    ----------
    modes
        The heaviest first.
    points, logs
        Other points at which the density is known, in the box's coordinates, and its logarithm.
    sections
        Through the heaviest modes.
    """

    box: Box
    modes: list[Mode]
    points: np.ndarray
    logs: np.ndarray
    sections: list[Section]


def search(integrand: Integrand) -> ModeSurvey:
    """Return the modes of a density. The heaviest may not have settled, if it lies against an edge."""
    box = Box.everything(integrand)
    modes = climb(box, _best_starts(integrand), [])
    if not modes:
        raise no_peak(integrand)
    return explore(box, modes)


def explore(box: Box, modes: list[Mode]) -> ModeSurvey:
    """Return the modes of a box, given at least one."""
    integrand, clouds = box.integrand, [box.inside(box.integrand.hints)]
    count = integrand.affordable(_CLOUD_WORK, _FEWEST_PER_AXIS * integrand.dimension, _MOST_IN_CLOUD)
    logs = [box.heights(clouds[0])]
    modes = climb(box, clouds[0], modes)
    for seed in range(2):
        before, starts, heights = modes, [], []
        for cube, points in _clouds(box, modes[0], count, seed):
            clouds.append(points)
            logs.append(box.heights(points))
            is_peak = _is_local_peak(cube, logs[-1])
            starts.append(points[is_peak])
            heights.append(logs[-1][is_peak])
        modes = _climb_in_turn(box, np.vstack(starts)[np.argsort(-np.concatenate(heights))], modes, count)
        if modes == before or not modes[0].is_settled:
            break
    sections: list[Section] = []
    scanned: list[Mode] = []
    while len(scanned) < _MOST_MODES_SCANNED and (mode := next((m for m in modes if m not in scanned), None)):
        scanned.append(mode)
        through_mode = _sections(box, mode)
        for section in through_mode:
            sections.append(section)
            modes = _with_peaks(box, modes, mode, section.scan)
            inner = box.backward(section.scan.line.points(section.scan.places))
            clouds.append(inner)
            logs.append(section.scan.logs + box.forward(inner)[1])
        clouds.append(_crossings(box, through_mode))
        logs.append(box.heights(clouds[-1]))
        modes = _with_spikes(box, modes, mode, clouds[-1], logs[-1])
    known, known_logs = np.vstack(clouds), np.concatenate(logs)
    is_possible = known_logs > -np.inf
    return ModeSurvey(box, modes, known[is_possible], known_logs[is_possible], sections)


def no_peak(integrand: Integrand) -> Intractable:
    flat = [variable.name for variable in integrand.graph.variables if variable.is_flat]
    mend = f"give {listing(flat)} a proper prior" if flat else "use narrower priors, or reparametrise"
    return Intractable(
        f"the posterior of {listing(integrand.names)} has no peak: it is improper, or too flat in some "
        f"direction for double precision; {mend}"
    )


def latin_cube(count: int, dimension: int, seed: int) -> np.ndarray:
    """Return points of the unit cube, shaped (point, axis), with one in each equal slice of every axis."""
    rng = np.random.default_rng(seed)
    slices = np.argsort(rng.random((count, dimension)), axis=0)
    return (slices + rng.uniform(0.3, 0.7, (count, dimension))) / count


def _best_starts(integrand: Integrand) -> np.ndarray:
    """Return a few points at which the density is finite and high."""
    dimension = integrand.dimension
    count = integrand.affordable(_CLOUD_WORK, _FEWEST_PER_AXIS * dimension, _FIRST_PER_AXIS * dimension)
    shifts = (2 * latin_cube(count, dimension, 0) - 1) * np.resize(_FIRST_REACHES, count)[:, None]
    scattered = np.where(integrand.is_logarithmic, shifts, np.sinh(shifts))
    points = np.vstack([integrand.starts[:count], integrand.hints, scattered])
    logs = integrand(points)
    is_undefined = bool(np.isnan(logs[0]))
    if not (logs > -np.inf).any():
        points = _between_landmarks(integrand)
        logs = integrand(points)
    if not (logs > -np.inf).any():
        raise NoMass(integrand.names, is_undefined=is_undefined)
    return points[[int(np.nanargmax(logs)), 0]]


def _between_landmarks(integrand: Integrand) -> np.ndarray:
    """Return points whose coordinates each lie between two landmarks or at any scale, for a small support."""
    rng, columns = np.random.default_rng(0), []
    count = integrand.affordable(_CLOUD_WORK, _MOST_IN_CLOUD // 8, 4 * _MOST_IN_CLOUD)
    margins = integrand.margins(integrand.model_nodes)
    for axis in range(integrand.dimension):
        line = Line(integrand, integrand.starts[0], axis)
        roots, spread = line.landmarks(margins).below, line.spread(_MOST_SCANNED)
        middles = (roots[1:] + roots[:-1]) / 2 if len(roots) > 1 else spread
        columns.append(
            np.where(rng.random(count) < 0.5, rng.choice(middles, count), rng.choice(spread, count))
        )
    points = np.transpose(columns)
    # An edge that depends on several coordinates is found along each axis through the initial point.
    for axis, column in enumerate(columns):
        points = np.vstack([points, Line(integrand, integrand.starts[0], axis).points(np.unique(column))])
    return points


def _clouds(box: Box, mode: Mode, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return points over the prior, near a mode and far from it, each with the cube that it was made from."""
    dimension, starts = box.integrand.dimension, box.inside(box.integrand.starts)
    small = latin_cube(max(count // 4, 8), dimension, 2 * seed)
    spans = np.where(box.is_logarithmic, _FAR_LOGS, _FAR_SDS * (mode.sds + np.abs(mode.point)))
    clouds = [
        (small, mode.point + _NEAR_SCALE * stats.t.ppf(small, 2) @ mode.frame.T),
        (small, mode.point + mode.sds * np.sinh((2 * small - 1) * np.arcsinh(spans / mode.sds))),
    ]
    if len(starts) > 1:
        large = latin_cube(count, dimension, 2 * seed + 1)
        drawn = np.transpose([np.quantile(*pair) for pair in zip(starts.T, large.T, strict=True)])
        median = np.median(starts, axis=0)
        clouds.append((large, median + _PRIOR_STRETCH * (drawn - median)))
    return clouds


def _is_local_peak(cube: np.ndarray, logs: np.ndarray) -> np.ndarray:
    neighbours = spatial.KDTree(cube).query(cube, min(2 * cube.shape[1] + 1, len(cube)))[1]
    return (logs >= logs[neighbours].max(axis=1)) & (logs > -np.inf)


def _climb_in_turn(box: Box, waiting: np.ndarray, modes: list[Mode], count: int) -> list[Mode]:
    """Climb from the best mode's images and then from some points, for as long as that finds new modes."""
    batch = int(np.clip(count // (4 * box.integrand.dimension**2), _FEWEST_CLIMBERS, _MOST_CLIMBERS))
    images = box.inside(_images(box.forward(modes[0].point[None])[0][0]))
    images = images[np.argsort(-box.heights(images))[:batch]]
    for _ in range(_MOST_ROUNDS):
        before, modes = modes, climb(box, np.vstack([images, waiting[:batch]]), modes)
        images, waiting = images[:0], waiting[batch:]
        # Along a ridge that has no peak, every climb stops somewhere new.
        is_ridge = sum(not mode.is_settled for mode in modes) > _FEWEST_CLIMBERS
        if not len(waiting) or is_ridge or all(mode in before for mode in modes):
            return modes
    raise Intractable(
        f"the posterior of {listing(box.integrand.names)} has too many modes to be sure of finding all; "
        f"narrow the priors. {INSTEAD}"
    )


def _images(point: np.ndarray) -> np.ndarray:
    """Return a point with signs changed and coordinates swapped, where symmetry would put other modes."""
    images = [point * signs for signs in product((1, -1), repeat=len(point))][1:]
    pairs = list(combinations(range(len(point)), 2))
    swaps = [[pair] for pair in pairs] + [[a, b] for a, b in combinations(pairs, 2) if not set(a) & set(b)]
    for swap in swaps:
        image = point.copy()
        for i, j in swap:
            image[[i, j]] = point[[j, i]]
        images.append(image)
        if len(swap) == 2:  # Two components of a mixture trade places, and their log odds changes sign.
            images += list(image * (1 - 2 * np.eye(len(point))))
    return np.array(images)


def _sections(box: Box, mode: Mode) -> list[Section]:
    integrand, base = box.integrand, box.forward(mode.point[None])[0][0]
    count, sections = integrand.affordable(_SCAN_WORK, 0, _MOST_SCANNED), []
    margins = integrand.margins(integrand.model_nodes)
    for axis, variable in enumerate(integrand.axes):
        line = Line(integrand, base, axis)
        landmarks = line.landmarks([m for m in margins if variable.coordinate in m.node.inputs])
        if count >= _FEWEST_SCANNED or len(landmarks.places) or integrand.is_opaque:
            sections.append(Section(Scan.of(line, landmarks.places, max(count, _FEWEST_SCANNED)), landmarks))
    return sections


def _with_peaks(box: Box, modes: list[Mode], through: Mode, scan: Scan) -> list[Mode]:
    """Return the modes with those at a scan's peaks, which may be far narrower than a mode around them."""
    axis, places, widths = scan.line.axis, *scan.peaks(tails.NEGLIGIBLE)
    for place, width in list(zip(places, widths, strict=True))[:_MOST_CLIMBERS]:
        ends = box.backward(scan.line.points(place + width * np.array([0, -0.5, 0.5])))
        sds = _ACROSS * through.sds
        sds[axis] = np.fmin.reduce(np.abs(ends[1:, axis] - ends[0, axis]))
        is_known = any(mode.distance(ends[0]) < 1 and mode.distance(ends[2]) > _ACROSS / 10 for mode in modes)
        if np.isfinite([ends[0], sds]).all() and sds.all() and not is_known:
            modes = distinct([*modes, *climb(box, ends[:1], [], np.diag(sds)[None])], modes)
    return modes


def _crossings(box: Box, sections: list[Section]) -> np.ndarray:
    """Return points of the box at which several coordinates lie at a landmark, or midway between two jumps.

    A narrow peak or a small island that no scan passes through still leaves a landmark on each.
    """
    marked = [section for section in sections if len(section.landmarks.places)]
    if len(marked) < 2:
        return np.zeros((0, box.integrand.dimension))
    base, choices = marked[0].scan.line.base, []
    for section in marked:
        landmarks = section.landmarks
        is_jump = landmarks.features == Feature.JUMP
        jumps = landmarks.above[is_jump]
        marks = [landmarks.above[~is_jump], landmarks.dips, (jumps[1:] + jumps[:-1]) / 2]
        choices.append(np.unique(np.concatenate([*marks, base[[section.scan.line.axis]]])))
    most = box.integrand.affordable(_SCAN_WORK, _FEWEST_CROSSINGS, _MOST_CROSSINGS)
    sizes = [len(each) for each in choices]
    count = int(np.prod(sizes))
    chosen = np.random.default_rng(0).choice(count, min(count, most), replace=False)
    points = np.tile(base, (len(chosen), 1))
    for section, places, rows in zip(marked, choices, np.unravel_index(chosen, sizes), strict=True):
        points[:, section.scan.line.axis] = places[rows]
    return box.inside(points)


def _with_spikes(
    box: Box, modes: list[Mode], around: Mode, points: np.ndarray, logs: np.ndarray
) -> list[Mode]:
    """Return the modes with any at some points that are far narrower than the one ``around`` them."""
    is_high = logs > around.height - tails.NEGLIGIBLE
    if not is_high.any():
        return modes
    points, logs, frame = points[is_high], logs[is_high], _BESIDE * around.frame
    step = frame.sum(axis=1)
    beside = box.heights(np.array([points - step, points + step])).max(axis=0)
    spikes = np.flatnonzero(logs > beside + _LEAST_SPIKE)
    starts = points[spikes[np.argsort(-logs[spikes])[:_MOST_CLIMBERS]]]
    if not len(starts):
        return modes
    return distinct([*modes, *climb(box, starts, [], np.tile(frame, (len(starts), 1, 1)))], modes)

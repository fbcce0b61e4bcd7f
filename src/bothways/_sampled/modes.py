"""The search for separated modes, which a chain that starts in one would never report.

Many scattered points climb together. Those that end across a valley from every known peak are taken to peaks
of their own, and each peak is weighed by Laplace's approximation. No search can promise to find every mode.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bothways._core.draws import Points
from bothways._core.sampler import stop_if_late
from bothways._sampled.whitening import LogDensityAndGradient, Whitened, at_peak

LEAST_EFFECT = 1e-3  # A mode matters if it holds this share of the mass, or of some variance.
_MOST_REFINED = 6  # The ends of climbs that are taken to a peak, each at the cost of a Hessian.
_CLIMBS = 60  # The steps in a climb.
_LEVEL_SLOPE = 0.01  # In nats per sd. A climb ends where no slope is steeper.
_VALLEY = 0.5  # The nats by which a valley lies below both of its sides.
_VALLEY_PROBES = 13  # The points on a line at which a valley is looked for.
_CHASM = 10  # A depth, in nats, that no chain would cross.
_MOST_MIRRORED = 64  # The coordinates whose signs are changed one at a time.
_MIRRORED_DRAWS = 4  # The draws whose mirror images are tried.
_START_DISTANCES = np.geomspace(3, 300, 8)  # In sds from the first peak: a further start at each.


def first_peak(
    function: LogDensityAndGradient, start: np.ndarray, rng: np.random.Generator, deadline: float
) -> Whitened | None:
    """Return a peak above the start or, since symmetry often makes that a saddle, above a point nearby."""
    beside = start + rng.uniform(-1, 1, len(start))
    return at_peak(function, start, deadline) or at_peak(function, beside, deadline)


def all_peaks(
    first: Whitened, starts: np.ndarray, rng: np.random.Generator, deadline: float
) -> list[Whitened]:
    """Return every peak reached from ``starts`` and from around the first peak, the heaviest first."""
    function = first.function
    peaks = [first]
    directions = rng.normal(size=(len(_START_DISTANCES), len(first.centre)))
    around = first.position(directions * _START_DISTANCES[:, None])
    points = np.concatenate([starts, around, _mirrored(first.centre, rng)])
    points = points[np.isfinite(points).all(axis=1)]
    z = np.linalg.solve(first.axes.T, (points - first.centre).T).T
    z, heights = _climbed(first, z, deadline)
    highest_first = np.argsort(-heights)[: np.isfinite(heights).sum()]
    ends = first.position(z[highest_first])
    ends = ends[_is_apart(function, first.centre, ends)]
    for _ in range(_MOST_REFINED):
        if not len(ends):
            break
        peak = at_peak(function, ends[0], deadline)
        ends = ends[_is_apart(function, ends[0], ends)]
        if peak and _is_apart(function, peak.centre, np.array([known.centre for known in peaks])).all():
            peaks.append(peak)
    return sorted(peaks, key=_log_mass, reverse=True)


def significant_peaks(peaks: Sequence[Whitened]) -> list[Whitened]:
    """Return the peaks that could move a probability or a variance. The heaviest must come first."""
    main = peaks[0]
    sd = np.linalg.norm(peaks[0].axes, axis=0)

    def effect(peak: Whitened) -> float:
        reach = (np.abs(peak.centre - main.centre) + np.linalg.norm(peak.axes, axis=0)) / sd
        return np.exp(_log_mass(peak) - _log_mass(main)) * max(1, reach.max() ** 2)

    return [main, *(peak for peak in peaks[1:] if effect(peak) > LEAST_EFFECT)]


def unweighed_modes_warning(peaks: Sequence[Whitened], chains: np.ndarray) -> str:
    """Return why chains cannot weigh the peaks, or "" if each chain visits all those that matter.

    ``chains`` is shaped (chain, draw, coordinate). A draw belongs to the peak that is nearest in that peak's
    sds.
    """
    inverses = [np.linalg.inv(peak.axes) for peak in peaks]
    needed = [
        place for place, peak in enumerate(peaks) if any(peak is other for other in significant_peaks(peaks))
    ]
    for chain in chains:
        distances = [
            np.linalg.norm((chain - peak.centre) @ inverse, axis=1)
            for peak, inverse in zip(peaks, inverses, strict=True)
        ]
        if not np.isin(needed, np.argmin(distances, axis=0)).all():
            return (
                f"the posterior has at least {len(peaks)} separated modes, and chains that do not cross "
                "between them cannot weigh them; constrain the model to one mode"
            )
    return ""


def missed_mode_warning(
    logp: Callable[[np.ndarray], np.ndarray], draws: np.ndarray, is_real: np.ndarray, rng: np.random.Generator
) -> str:
    """Return a warning if a mirror image of a draw lies in a mode that no chain reached, and otherwise "".

    This serves where no peak could be found. ``draws`` is shaped (draw, coordinate), and only the coordinates
    that ``is_real`` marks are mirrored.
    """
    low, high = draws.min(axis=0), draws.max(axis=0)
    for draw in draws[rng.integers(len(draws), size=_MIRRORED_DRAWS)]:
        images = np.where(is_real, _mirrored(draw, rng), draw)
        images = images[((images < low) | (images > high)).any(axis=1)]
        least_height = logp(draw[None])[0] - np.log(1 / LEAST_EFFECT)
        images = images[logp(images) > least_height]
        if (logp((images + draw) / 2) < least_height - _CHASM).any():
            return "the posterior has a separated mode that no chain reached; constrain the model to one mode"
    return ""


def relabelled(point: Points) -> Points:
    """Return a point reversed along its first axis, and along its last, as two points.

    That is what happens when the components of a mixture swap labels.
    """
    return {
        name: np.concatenate([np.flip(row, axis) if row.ndim > 1 else row for axis in (1, -1)])
        for name, row in point.items()
    }


def _mirrored(point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a point with all its signs changed, and with each alone. Sign is the commonest symmetry."""
    chosen = rng.permutation(len(point))[:_MOST_MIRRORED]
    return np.vstack([-point, np.where(np.arange(len(point)) == chosen[:, None], -point, point)])


def _climbed(frame: Whitened, z: np.ndarray, deadline: float) -> tuple[np.ndarray, np.ndarray]:
    """Return whitened points moved uphill by Barzilai and Borwein's steps, and their log densities.

    A point that comes within one sd of the frame's own peak is dropped, with a log density of -inf.
    """
    height, slope = frame(z)
    height[~np.isfinite(height + slope.sum(axis=1))] = -np.inf
    rate = np.ones(len(z))
    for _ in range(_CLIMBS):
        stop_if_late(deadline)
        height[np.abs(z).max(axis=1) < 1] = -np.inf
        live = np.flatnonzero(np.isfinite(height) & (np.abs(slope).max(axis=1) > _LEVEL_SLOPE))
        if not len(live):
            break
        step = rate[live, None] * slope[live]
        new_height, new_slope = frame(z[live] + step)
        is_better = (new_height > height[live]) & np.isfinite(new_height + new_slope.sum(axis=1))
        curvature = (step * (slope[live] - new_slope)).sum(axis=1)
        next_rate = np.where(curvature > 0, (step * step).sum(axis=1) / curvature, 4 * rate[live])
        rate[live] = np.where(is_better, next_rate, rate[live] / 10)
        moved = live[is_better]
        z[moved] += step[is_better]
        height[moved] = new_height[is_better]
        slope[moved] = new_slope[is_better]
    return z, height


def _is_apart(function: LogDensityAndGradient, point: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return whether a valley lies on the straight line from a point to each of some others."""
    lines = point + np.linspace(0, 1, _VALLEY_PROBES)[:, None, None] * (others - point)
    heights = function(lines.reshape(-1, len(point)))[0].reshape(lines.shape[:2])
    heights = np.nan_to_num(heights, nan=-np.inf)
    return heights.min(axis=0) < np.minimum(heights[0], heights[-1]) - _VALLEY


def _log_mass(peak: Whitened) -> float:
    """Return the log of a peak's mass by Laplace's approximation, up to a constant."""
    return float(peak.function(peak.centre[None])[0][0] + np.linalg.slogdet(peak.axes)[1])

"""What happens far beyond the points of a grid.

A tail may be too faint for any grid to reach, and still make the posterior improper or a mean infinite. So
rays are followed out for as long as the density can be trusted, and what is integrated must fall at their
ends.
"""

from collections.abc import Callable, Iterable

import numpy as np

from bothways._core.errors import Intractable, listing
from bothways._exact.graph.laplace.integrand import LogDensity
from bothways._exact.graph.model.factor_graph import FactorGraph, Role

# The stages of a ray. Along a logarithmic coordinate these are the distances; along another, their
# hyperbolic sines are, in sds.
RADII = np.array([2.0, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 28, 32, 48, 64, 128, 200])
# A mass this many nats below the greatest is ignored.
NEGLIGIBLE = 36.0

# Nearer than this, rounding is not looked for, and a ray that ends says nothing about the tail.
_NEAR, _SHORTEST = 8, 12
# Up to this distance a density of zero is taken for an edge. Soon after, a ratio such as x / (x + 5) rounds
# to 1, and the density with it to zero.
_FARTHEST_EDGE = 28
# A density is untrusted where rounding moves its logarithm by more than this, and this share of its size.
MOST_NOISE, _MOST_RELATIVE_NOISE = 4e-3, 1e-9
# Rounding is measured by a third difference over steps of this share of a coordinate.
_NOISE_STEP, _THIRD_DIFFERENCE = 2.0**-40, np.array([-1, 3, -3, 1]) / 4
# The shares of the way to a point at which that is done.
_PATH = np.geomspace(0.01, 1, 22)
# A ray that falls more steeply than this throughout needs no second look.
_STEEP = -10
# Where the log density is below this, rounding leaves nothing of its slope.
_ASTRONOMICAL = -1e12
# A plateau is level to within this. If it ends past this coordinate, and so far below the peak, exp
# overflowed.
_PLATEAU, _OVERFLOW, _BELOW_PEAK = 1e-6, 300, 5
# Slopes above these are level, to within what rounding leaves: on a short ray, on a long one, for a moment.
_LEVEL_SHORT, _LEVEL_LONG, _LONG, _LEVEL_MOMENT = -2e-4, -2e-6, 32, -0.01
# A slope that has fallen by more than this since the stage before is still bending down.
_BENDING = 0.02
# A crest is sought at these shares of the way across its stages, and so many times about the best of them.
_ACROSS, _ZOOMS = np.linspace(0, 1, 17), 2
# The slopes at the end of a ray rest on so many stages.
_END_STAGES = 4


def noise(density: LogDensity, points: np.ndarray, is_logarithmic: np.ndarray) -> np.ndarray:
    """Return how far rounding moves a log density at each point, from differences over tiny steps."""
    scales = np.maximum(np.abs(points), is_logarithmic)
    steps = _NOISE_STEP * 2.0 ** np.ceil(np.log2(scales)) * (1 + np.arange(points.shape[1]))
    # All the trials lie to one side, so that a jump at the point itself is not seen.
    trials = points + np.arange(1, 1 + len(_THIRD_DIFFERENCE))[:, None, None] * steps
    logs = density(trials.reshape(-1, points.shape[1])).reshape(trials.shape[:2])
    return np.abs(_THIRD_DIFFERENCE @ (logs - logs[0]))


def is_noisy(density: LogDensity, points: np.ndarray, logs: np.ndarray, is_log: np.ndarray) -> np.ndarray:
    """Return where rounding spoils a log density that has these values at these points."""
    return noise(density, points, is_log) > MOST_NOISE + _MOST_RELATIVE_NOISE * np.abs(logs)


def is_trusted(density: LogDensity, origin: np.ndarray, points: np.ndarray, is_log: np.ndarray) -> np.ndarray:
    """Return whether the density can be followed from an origin to each point without rounding spoiling it.

    Where two huge terms cancel exactly, a density is smooth but wrong. It is noisy on the way there.
    """
    path = (origin + _PATH[:, None, None] * (points - origin)).reshape(-1, len(origin))
    logs, is_spoilt = density(path), np.zeros(len(path), bool)
    is_finite = np.isfinite(logs)
    is_spoilt[is_finite] = is_noisy(density, path[is_finite], logs[is_finite], is_log)
    return ~is_spoilt.reshape(len(_PATH), len(points)).any(axis=0)


def follow(density: LogDensity, points: np.ndarray, is_logarithmic: np.ndarray) -> np.ndarray:
    """Return the log density along rays whose points are shaped (ray, stage, axis), at the ``RADII``.

    It is NaN from the first stage at which it cannot be trusted.
    """
    logs = density(points.reshape(-1, points.shape[2])).reshape(points.shape[:2])
    is_gentle = (np.diff(logs) / np.diff(RADII) > _STEEP)[:, RADII[1:] > _NEAR].any(axis=1, keepdims=True)
    is_doubtful = is_gentle & np.isfinite(logs) & (RADII > _NEAR)
    is_spoilt = np.isnan(logs) & np.logical_or.accumulate(np.isfinite(logs), axis=1)
    is_spoilt[is_doubtful] = is_noisy(density, points[is_doubtful], logs[is_doubtful], is_logarithmic)
    return np.where(np.logical_or.accumulate(is_spoilt, axis=1), np.nan, logs)


def crests(log_masses: np.ndarray, between: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Return the ``RADII`` of each ray, but with a stage moved onto each crest of its second moment.

    A wide component may lie between two stages, and be hundreds of times heavier than either shows.
    ``log_masses`` is shaped (ray, stage), as the result is. ``between`` gives them for some rays, shaped
    (ray,), at other radii, shaped (ray, place).
    """
    radii, rises = np.tile(RADII, (len(log_masses), 1)), np.diff(log_masses + 2 * RADII)
    is_crest = (rises[:, :-1] > 0) & (rises[:, 1:] < 0)
    is_inner = np.isfinite(log_masses[:, 1 + _END_STAGES :])
    rays, before = np.nonzero(is_crest[:, : is_inner.shape[1]] & is_inner)
    each, low, high = np.arange(len(rays)), RADII[before], RADII[before + 2]
    for _ in range(_ZOOMS if len(rays) else 0):
        places = low[:, None] + (high - low)[:, None] * _ACROSS
        best = 1 + np.fmax(between(rays, places) + 2 * places, -np.inf)[:, 1:-1].argmax(axis=1)
        low, radii[rays, before + 1], high = (places[each, best + shift] for shift in (-1, 0, 1))
    return radii


def end_slopes(distances: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the slope at the last finite stage of each ray, the slope before that, and the stage.

    The stages lie along the last axis of ``logs``. Slopes are NaN for a ray that says nothing about a tail,
    because it is too short or meets an edge.
    """
    distances = np.broadcast_to(distances, logs.shape)
    stages = np.arange(logs.shape[-1])
    last = np.where(np.isfinite(logs), stages, 0).max(axis=-1, keepdims=True)
    following = np.minimum(last + 1, stages[-1])
    has_vanished = np.take_along_axis(logs, following, -1) == -np.inf
    meets_edge = has_vanished & (np.take_along_axis(distances, following, -1) <= _FARTHEST_EDGE)
    last = np.maximum(last - (has_vanished & ~meets_edge), 0)  # It is inexact just before it rounds to zero.
    final = np.maximum(last + np.array([-2, -1, 0]), 0)
    heights, places = np.take_along_axis(logs, final, -1), np.take_along_axis(distances, final, -1)
    slopes = np.diff(heights) / np.diff(places)
    slopes[meets_edge[..., 0] | (places[..., 2] < _SHORTEST) | (heights[..., 2] < _ASTRONOMICAL)] = np.nan
    return slopes[..., 1], slopes[..., 0], last[..., 0]


def diverges(distances: np.ndarray, log_masses: np.ndarray, log_moments: np.ndarray) -> np.ndarray:
    """Return whether the integral of each element diverges along any ray.

    ``log_masses`` is shaped (ray, stage), and ``log_moments``, the log of what is integrated, is shaped
    (element, ray, stage). That is +inf where it is truly infinite, and NaN where it is unknown.
    """
    is_infinite = (log_moments == np.inf) & (log_masses > -np.inf)
    logs = np.where(log_masses == -np.inf, -np.inf, log_masses + log_moments)
    slope, earlier, last = end_slopes(distances, logs)
    # It must end higher than it has been, which the noise that is left of a vanishing value never does.
    before = np.where(np.arange(logs.shape[-1]) < last[..., None], log_moments, -np.inf)
    ends = np.take_along_axis(log_moments, last[..., None], -1)[..., 0]
    is_growing = ends > np.fmax.reduce(before, axis=-1) - _LEVEL_MOMENT
    is_bending = slope < earlier - _BENDING * (1 + np.abs(earlier))
    return is_infinite.any(axis=(1, 2)) | (is_growing & (slope > _LEVEL_MOMENT) & ~is_bending).any(axis=1)


def is_level(graph: FactorGraph, points: np.ndarray, falls: np.ndarray, stretches: np.ndarray) -> np.ndarray:
    """Return along which rays the mass does not die away.

    ``falls`` is the log density less that at the peak, and ``stretches`` is the log of the ground that a unit
    of distance covers, beside the peak's own width. Both are shaped (ray, stage).
    """
    log_masses = falls + stretches
    slope, _, last = end_slopes(RADII, log_masses)
    each, is_flat = np.arange(len(last)), slope > np.where(RADII[last] > _LONG, _LEVEL_LONG, _LEVEL_SHORT)
    if not may_be_improper(graph):  # Under proper priors, a tail that is level here must turn down later.
        return is_flat & (log_masses[each, last] > -NEGLIGIBLE)
    if any(variable.is_flat for variable in graph.original.variables):
        # A flat prior on a logarithm leaves a plateau, which soon ends in overflow.
        beyond = np.minimum(last + 1, len(RADII) - 1)
        is_plateau = (last > 0) & (np.abs(falls[each, last] - falls[each, last - 1]) < _PLATEAU)
        is_plateau &= falls[each, last] > _ASTRONOMICAL * _PLATEAU
        has_overflowed = (np.abs(points[each, beyond]).max(axis=1) > _OVERFLOW) & (
            falls[each, last] < -_BELOW_PEAK
        )
        is_flat |= is_plateau & ((falls[each, beyond] != -np.inf) | has_overflowed)
    return is_flat


def may_be_improper(graph: FactorGraph) -> bool:
    """Return whether the model has a flat prior or a ``Potential``."""
    model = graph.original
    return any(v.is_flat for v in model.variables) or any(f.role is Role.POTENTIAL for f in model.factors)


def improper(names: Iterable[str]) -> Intractable:
    return Intractable(
        f"the posterior is improper, or too heavy-tailed to integrate: its mass does not die away along "
        f"{listing(dict.fromkeys(names))}; use a proper prior with lighter tails"
    )

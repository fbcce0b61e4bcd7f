"""The search for every mode, at a cost that is polynomial in the dimension.

Ascents start from the prior, from any leads, and from the mirror images, relabellings, combinations and far
surroundings of the modes that are known. Newton's method finishes each ascent that a valley parts from all of
those. The search goes on until many starts in a row find nothing new: the more modes, the more starts.
"""

from itertools import combinations

import numpy as np

from bothways._exact.graph.laplace import newton, tails
from bothways._exact.graph.laplace.newton import Mode
from bothways._exact.graph.methods.importance import corners
from bothways._exact.graph.methods.importance.surface import Surface, ascend

# A proposal has at most so many components. More modes are refused, unless they are this many nats lighter.
MOST_MODES, FAINT = 12, 18.0
# The first mode is sought from so many starts.
_FIRST_STARTS = 4
# A wave has as many starts as this much work pays for, at so many gradients each, within these limits.
_WAVE_WORK, _GRADIENTS, _FEWEST_STARTS, _MOST_STARTS = 2e8, 40, 16, 128
# At most so many waves may find new modes, and so many ascents are finished in one.
_MOST_WAVES, _MOST_FINISHED = 5, 32
# A wave finishes fewer ascents if their Hessians would take more work than this, but at least so many.
_FINISHING_WORK, _FEWEST_FINISHED = 2e8, 3
# The search ends after so many fruitless starts for each mode. Half are from the prior, so that one more mode
# with as large a basin escapes them about once in a thousand times.
_STARTS_PER_MODE = 16
# Starts are scattered up to this many sds from a mode.
_WIDEST = 100.0
# A valley is looked for at these shares of the way, and counts if it is this many nats deep.
_WAY, _VALLEY = np.linspace(0, 1, 17), 0.05
# An ascent is given up if it ends lower than a mode that is this many times wider on every axis could be.
_WIDER = 10.0
# Each axis is scanned for other peaks at these distances from a mode, in sds.
_SCANNED = np.sinh(np.linspace(-6, 6, 49))

TOO_MANY = "it has more modes than the search can be sure to find, as a mixture with free labels does"


class NoPeak(Exception):
    """The modes cannot be listed. The message says why."""


def highest_mode(surface: Surface, starts: np.ndarray, frame: np.ndarray | None = None) -> Mode:
    """Return the mode above the best of some starts. ``frame`` is a guess at its shape."""
    frame = newton.first_frames(surface, starts[:1])[0] if frame is None else frame
    ends = ascend(surface, starts, frame)
    modes = _climbed(surface, ends[surface.heights(ends).argmax()], [], frame)
    if not modes:
        raise NoPeak("the density rises until doubles give out, as in the neck of a funnel")
    return modes[0]


def _climbed(surface: Surface, point: np.ndarray, known: list[Mode], frame: np.ndarray) -> list[Mode]:
    """Return the known modes and any that a point leads to, the heaviest first."""
    modes = newton.climb(surface, point[None], known, frame[None])
    new = [mode if mode.is_settled else corners.shaped(surface, mode) for mode in modes if mode not in known]
    return newton.distinct([*known, *new], known)


def first_starts(surface: Surface) -> np.ndarray:
    """Return the initial point and the likeliest draws from the prior, if their densities are finite."""
    heights = surface.heights(surface.starts)
    rows = np.append(0, 1 + np.argsort(-heights[1:])[: _FIRST_STARTS - 1])
    return surface.starts[rows[heights[rows] > -np.inf]]


def every_mode(surface: Surface, first: Mode, leads: np.ndarray) -> list[Mode]:
    """Return the modes, the heaviest first. ``leads`` are starts that must be tried.

    Raises
    ------
    NoPeak
        If there are too many, or if one has no top.
    """
    rng, modes = np.random.default_rng(0), [first]
    count = int(np.clip(_WAVE_WORK / (_GRADIENTS * surface.slope_work), _FEWEST_STARTS, _MOST_STARTS))
    from_prior, fruitful_waves, fruitless_starts = surface.starts[: count // 2], 0, 0
    while fruitful_waves < _MOST_WAVES:
        relatives = [_relative(surface, modes[i % len(modes)], rng) for i in range(count - len(from_prior))]
        if not fruitless_starts:
            leads = np.vstack(
                [leads, _other_peaks(surface, modes[0])[:count], _combined(surface, modes)[:count]]
            )
        starts = np.vstack([leads, from_prior, relatives])
        known, leads = modes, leads[:0]
        modes = _finished(surface, known, ascend(surface, starts, known[0].frame, known))
        heavy = [mode for mode in modes if mode.log_mass > modes[0].log_mass - FAINT]
        if any(not mode.is_settled and (mode in heavy or mode.height > modes[0].height) for mode in modes):
            raise NoPeak("the density has a peak with no top, as a funnel or an endless ridge does")
        if len(heavy) > MOST_MODES:
            break
        if all(mode in known for mode in heavy):
            fruitless_starts += count
        else:
            fruitful_waves, fruitless_starts = fruitful_waves + 1, 0
        if fruitless_starts >= _STARTS_PER_MODE * len(heavy):
            return [mode for mode in modes if mode.is_settled][:MOST_MODES]
        from_prior = _from_prior(surface, count // 2, rng)
    raise NoPeak(TOO_MANY)


def _from_prior(surface: Surface, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return new starts, with each variable taken from a draw of its own."""
    rows = rng.integers(len(surface.starts), size=(count, surface.owners.max() + 1))
    return surface.starts[rows[:, surface.owners], np.arange(surface.dimension)]


def _relative(surface: Surface, mode: Mode, rng: np.random.Generator) -> np.ndarray:
    """Return a start near an image of a mode under a common symmetry, or else far from it."""
    point, owners = mode.point.copy(), surface.owners
    match rng.integers(4):
        case 0:  # Some variables change sign.
            point *= rng.choice([-1, 1], owners.max() + 1)[owners]
        case 1:  # Every vector is relabelled alike.
            ranks = rng.random(surface.dimension)
            for owner in np.unique(owners):
                point[owners == owner] = point[owners == owner][np.argsort(ranks[: np.sum(owners == owner)])]
        case _:
            point += _WIDEST ** rng.random() * mode.frame @ rng.normal(size=surface.dimension)
    return point


def _combined(surface: Surface, modes: list[Mode]) -> np.ndarray:
    """Return the new points that make a parallelogram with three modes, the highest first.

    Where two things can each be one way or another, three of the four modes point to the last.
    """
    known = [mode.point for mode in modes[:MOST_MODES]]
    fourths = [sum(three) - 2 * opposite for three in combinations(known, 3) for opposite in three]
    points = np.reshape(fourths, (-1, surface.dimension))
    points = points[np.all([mode.distance(points) > 1 for mode in modes], axis=0)]
    return points[np.argsort(-surface.heights(points))] if len(points) else points


def _other_peaks(surface: Surface, mode: Mode) -> np.ndarray:
    """Return the other peaks that lie along each axis from a mode, the highest first."""
    points = mode.point + np.diag(mode.sds)[:, None] * _SCANNED[:, None]
    heights = surface.heights(points)
    is_peak = (heights[:, 1:-1] > heights[:, :-2]) & (heights[:, 1:-1] > heights[:, 2:])
    is_peak &= np.abs(_SCANNED[1:-1]) > 1
    return points[:, 1:-1][is_peak][np.argsort(-heights[:, 1:-1][is_peak])]


def _finished(surface: Surface, modes: list[Mode], ends: np.ndarray) -> list[Mode]:
    """Return some modes, and the new ones that the ends of some ascents lead to."""
    heights = surface.heights(ends)
    floor = modes[0].height - tails.NEGLIGIBLE - surface.dimension * np.log(_WIDER)
    ends = ends[np.argsort(-heights)][: np.count_nonzero(heights > floor)]
    for mode in modes:
        ends = ends[_is_parted(surface, mode, ends)]
    affordable = max(int(_FINISHING_WORK / (surface.dimension * surface.slope_work)), _FEWEST_FINISHED)
    for _ in range(min(affordable, _MOST_FINISHED)):
        if not len(ends):
            break
        known, modes = modes, _climbed(surface, ends[0], modes, modes[0].frame)
        ends = ends[1:]
        for mode in (mode for mode in modes if mode not in known):
            ends = ends[_is_parted(surface, mode, ends)]
    if len(ends) and (affordable < _MOST_FINISHED or surface.heights(ends[:1])[0] > modes[0].height - FAINT):
        raise NoPeak(f"{TOO_MANY}, or else a long curved ridge")
    return modes


def _is_parted(surface: Surface, mode: Mode, points: np.ndarray) -> np.ndarray:
    """Return which points are higher than a mode, or have a valley on the straight way to it."""
    is_parted = mode.distance(points) > 1
    heights = surface.heights(
        points[is_parted, None] + _WAY[:, None] * (mode.point - points[is_parted, None])
    )
    drops = np.maximum.accumulate(heights, axis=1) - heights
    is_parted[is_parted] = (drops[:, :-2] > _VALLEY).any(axis=1) | (heights[:, 0] > mode.height + 1)
    return is_parted

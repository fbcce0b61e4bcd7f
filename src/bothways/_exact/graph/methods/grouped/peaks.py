"""The mode of each group, and its width there, by Newton's method on finite differences."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bothways._exact.graph.laplace.newton import derivatives, stencil_offsets
from bothways._exact.graph.methods.grouped.density import GroupDensity

# The first few steps are taken whole or not at all. Each later one is tried at all of these multiples.
_WHOLE_STEPS, _MULTIPLES = 3, np.array([1 / 64, 1 / 8, 1 / 2, 1, 4, 32])
# If all of those overshoot, as they do from far below a large count's rate, these are tried too.
_SHORT_MULTIPLES = 8.0 ** -np.arange(3, 12)
_MOST_STEPS = 40
# A group has settled when a step gains less than this many nats, and its frame fits to within this factor.
_LEAST_GAIN, _FIT = 0.3, 2.5
# Beside a cliff the frame never comes to rest, so a group also settles after so many steps that gain nothing.
_MOST_IDLE = 4
# In one step, a frame's variance changes by no more than the inverses of these.
_LEAST_CURVATURE, _MOST_CURVATURE = 1e-4, 1e12
# Second differences are kept above this share of the height.
_LEAST_DIFFERENCE = 1e-9
# The median point of a batch of at least so many is climbed first. The others start from its peaks, and with
# its frames if they are as high there to within so many nats.
_LED_BATCH, _ALIKE = 24, 10.0
# Rounding counts as so many units in the last place. A peak is lost if that comes to more than this.
_ROUNDING, _MOST_ROUNDING = 8, 3e-3
# Or if it is this many nats down, where it could have no mass.
ASTRONOMICAL = 1e9


@dataclass(frozen=True, eq=False)
class Peaks:
    """Indexing chooses some of the points.

    Attributes
    ----------
    centres
        Shaped (point, group, axis).
    frames
        Shaped (point, group, axis, axis): lower triangular matrices whose columns are steps of about one sd.
    heights
        The log density at the centres, shaped (point, group).
    """

    centres: np.ndarray
    frames: np.ndarray
    heights: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.centres[rows], self.frames[rows], self.heights[rows])

    @property
    def widths(self) -> np.ndarray:
        """The sd of each axis given those before it, shaped (point, group, axis)."""
        return np.diagonal(self.frames, axis1=2, axis2=3)

    @property
    def log_volumes(self) -> np.ndarray:
        return np.log(self.widths).sum(axis=2)

    @property
    def rounding(self) -> np.ndarray:
        """The relative error that doubles leave in each group's density, shaped (point, group)."""
        of_places = (np.spacing(np.abs(self.centres)) / self.widths).sum(axis=2)
        return _ROUNDING * (of_places + np.nan_to_num(np.spacing(np.abs(self.heights))))

    @property
    def is_lost(self) -> np.ndarray:
        """Whether doubles cannot resolve the peak of some group, shaped (point,)."""
        is_found = self.heights > -np.inf
        return (is_found & ~((self.rounding < _MOST_ROUNDING) & (self.heights > -ASTRONOMICAL))).any(axis=1)

    def places(self, scores: np.ndarray) -> np.ndarray:
        """Return the places of scores that all groups share, shaped (probe, axis)."""
        if scores.shape[1] == 1:
            return self.centres[:, None] + self.frames[:, None, :, 0] * scores[:, :, None]
        steps = scores @ np.moveaxis(self.frames, 3, 1).reshape(len(self.frames), scores.shape[1], -1)
        return self.centres[:, None] + steps.reshape(-1, len(scores), *self.centres.shape[1:])

    def distances(self, places: np.ndarray) -> np.ndarray:
        """Return how many sds away some places lie, shaped (point, probe, group)."""
        scores = places - self.centres[:, None]
        for axis in range(scores.shape[3]):
            scores[..., axis] -= (self.frames[:, None, :, axis, :axis] * scores[..., :axis]).sum(axis=3)
            scores[..., axis] /= self.widths[:, None, :, axis]
        return np.linalg.norm(scores, axis=3)


def find_peaks(density: GroupDensity) -> Peaks:
    """Return a peak of each group, from PyMC's initial point."""
    start = density.graph.start
    centres = np.tile(start, (len(density), 1, 1))
    frames = np.tile(np.eye(start.shape[1]), (*centres.shape[:2], 1, 1))
    logs = density(centres[:, None])[:, 0]
    for shift in (1, -2):  # PyMC's point may lie just past an edge.
        if (is_impossible := logs == -np.inf).any():
            centres += shift * is_impossible[..., None]
            logs = density(centres[:, None])[:, 0]
    if len(density) >= _LED_BATCH:
        median = np.argsort(logs.sum(axis=1))[[len(logs) // 2]]
        leader = climb(density[median], centres[:1], frames[:1])
        led = density(np.broadcast_to(leader.centres, centres.shape)[:, None])[:, 0]
        centres, logs = np.where((led > logs)[..., None], leader.centres, centres), np.maximum(led, logs)
        frames = np.where((np.abs(led - leader.heights) < _ALIKE)[..., None, None], leader.frames, frames)
    return climb(density, centres, frames, logs)


def climb(
    density: GroupDensity, centres: np.ndarray, frames: np.ndarray, logs: np.ndarray | None = None
) -> Peaks:
    """Return the peaks that some centres lead to. ``logs`` is the log density there, if it is known."""
    centres, frames = centres.copy(), frames.copy()
    heights = density(centres[:, None])[:, 0] if logs is None else logs
    rows, idle = np.arange(len(density)), np.zeros(heights.shape, int)
    for step in range(_MOST_STEPS):
        multiples = _MULTIPLES if step >= _WHOLE_STEPS else np.ones(1)
        moved, curvatures = _newton_step(density[rows], Peaks(centres, frames, heights)[rows], multiples)
        is_still = ~(moved.heights - heights[rows] > _LEAST_GAIN)
        centres[rows], frames[rows], heights[rows] = moved.centres, moved.frames, moved.heights
        is_fit = ((curvatures > 1 / _FIT) & (curvatures < _FIT)).all(axis=2)
        is_changing = ((curvatures <= _LEAST_CURVATURE) | (curvatures >= _MOST_CURVATURE)).any(axis=2)
        idle[rows] = np.where(is_still, idle[rows] + np.where(is_fit, _MOST_IDLE, ~is_changing), 0)
        is_done = (idle[rows] >= _MOST_IDLE) | ~np.isfinite(moved.heights)
        if not len(rows := rows[~is_done.all(axis=1)]):
            break
    if frames.shape[2] > 1:
        frames = np.linalg.qr(frames.mT, mode="r").mT
        frames *= np.sign(np.diagonal(frames, axis1=2, axis2=3))[:, :, None]
    return Peaks(centres, frames, heights)


def _newton_step(density: GroupDensity, peaks: Peaks, multiples: np.ndarray) -> tuple[Peaks, np.ndarray]:
    """Return higher centres and better frames, and the curvatures in the old, shaped (point, group, axis)."""
    shape, offsets = peaks.centres.shape, stencil_offsets(peaks.centres.shape[2])
    rises = np.fmax(density(peaks.places(np.vstack([offsets, -offsets]))) - peaks.heights[:, None], -np.inf)
    slopes, hessians = derivatives(rises.swapaxes(1, 2).reshape(-1, 2, len(offsets)), offsets)
    slopes, axes = slopes.reshape(shape), peaks.frames
    if shape[2] == 1:
        curvatures = hessians.reshape(shape)
    else:
        curvatures, directions = np.linalg.eigh(hessians.reshape(axes.shape))
        slopes, axes = (slopes[:, :, None] @ directions)[:, :, 0], axes @ directions
    sizes = np.maximum(np.abs(curvatures), _LEAST_CURVATURE)
    moves = (axes * (slopes / sizes)[:, :, None]).sum(axis=3)
    centres, heights = _best_step(density, peaks, moves, multiples)
    # A step that fails has overshot, so it must not pass for one that found nothing more to gain.
    is_overshot = (heights == peaks.heights) & ((slopes**2 / sizes).sum(axis=2) > 2 * _FIT)
    if len(multiples) > 1 and len(rows := np.flatnonzero(is_overshot.any(axis=1))):
        stuck = Peaks(centres, peaks.frames, heights)[rows]
        centres[rows], heights[rows] = _best_step(density[rows], stuck, moves[rows], _SHORT_MULTIPLES)
    # Far from the peak, differences that are one sd apart would be lost in rounding.
    sizes = sizes / np.maximum(_LEAST_DIFFERENCE * np.abs(np.nan_to_num(heights, neginf=0)), 1)[..., None]
    frames = axes / np.sqrt(np.clip(sizes, 1 / _MOST_CURVATURE, _MOST_CURVATURE))[:, :, None]
    return Peaks(centres, frames, heights), np.where(is_overshot[..., None], 2 * _FIT, curvatures)


def _best_step(
    density: GroupDensity, peaks: Peaks, moves: np.ndarray, multiples: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the highest of some centres and of those multiples of their moves, and its log density."""
    trials = peaks.centres[:, None] + multiples[:, None, None] * moves[:, None]
    centres, heights = peaks.centres, peaks.heights
    for trial, logs in zip(trials.swapaxes(0, 1), density(trials).swapaxes(0, 1), strict=True):
        centres, heights = np.where((logs > heights)[..., None], trial, centres), np.maximum(logs, heights)
    return centres, heights

"""The power of the Geweke test: a kernel's mean squared jump along the direction in which it is slowest.

A fault shows only as far as the kernel moves, so this keeps a wrong kernel that barely moves from passing. A
stride is the steps that one replicate takes in that test. If its mean squared move in some direction is a
share ``m`` of that between independent posterior draws, a bias of ``b`` posterior sds shows as
``b * sqrt(m / 2)`` sds of the change. The slowness is ``1 / m``.

The posterior's width is unknown, but two spans bound it from below: the distance from end to end of a path of
many strides, and the distance to a rival, which is a second posterior draw made without the kernel. The first
finds ridges in any dimension. The second finds modes that the kernel never leaves, where the dimension is low
enough for a draw from the prior to hit them.

Each element is examined, and each log density, and the linear combination that solves the generalised
eigenproblem of the spans against the strides. That is chosen on half of the paths and measured on the
others, so that chance cannot make a direction look slow.

Reference: Wiskott and Sejnowski, "Slow feature analysis" (2002).
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bothways._assertions.simulation.features import KEEP_SIMULATING, Features
from bothways._core.assertion import Outcome, Status
from bothways._core.draws import Points
from bothways._core.errors import listing
from bothways._core.text import counted

STRIDES = 32  # In a path. A random walk on an endless ridge has this slowness.
GOOD_SLOWNESS = 5  # Independent draws have 1.
MOST_SLOWNESS = 10  # A bias of 0.22 posterior sds then just reaches the default tolerance.
_MOST_COUNTED = 100  # Of one path's slowness, so that a tenth of the paths must be stuck to rule out "agree".
_LEAST_FLIPS = 4  # An integer's slowness rests on at least so many changes, lest one lucky flip decide it.
_STILL = 1e-14  # A move this small, for the size of the values, is rounding.
_VARYING = 1e-6  # A combination that varies less between replicates is fixed, as a simplex's sum is.
_FAINT = 1e-9  # Of the widest direction of the strides. No narrower one is magnified further.
_NAMED = 0.3  # Of the largest weight in a direction. Elements with less are left out of its name.


class Movement(NamedTuple):
    """The highest slowness found in strides of so many steps, and the name of its direction.

    The slowness is inf if that direction has no movement at all.
    """

    steps: int
    slowness: float
    direction: str

    @property
    def outcome(self) -> Outcome:
        """Whether the kernel moves enough for a fault to show."""
        if self.slowness <= MOST_SLOWNESS:
            return Outcome(Status.CONFIRMED, "the kernel moves in every direction")
        if self.slowness == math.inf:
            cause = f"the kernel never moves {self.direction}"
            advice = "Add an update that changes it."
        else:
            cause = (
                f"in {counted(self.steps, 'step')}, {self.direction} moved too little to show a fault, "
                "for the width of the posterior"
            )
            advice = (
                "Raise steps and max_seconds, widen the proposals, or update those variables in one block. "
                "Or check the model with fewer observations or narrower priors, which shortens a ridge and "
                "joins modes."
            )
        return Outcome(Status.UNDECIDED, cause, advice=advice, growth=KEEP_SIMULATING)


@np.errstate(all="ignore")
def slowest(features: Features, path: Sequence[Points], rivals: Points, steps: int) -> Movement:
    """Return the slowest direction of some replicates, given at ``STRIDES + 1`` stages ``steps`` apart.

    In this module, ``values`` are shaped (stage, replicate, feature), with the rivals as a last stage.
    ``moves`` are the strides, shaped (stride, replicate, feature), and ``spans`` the long moves, shaped
    (span, replicate, feature). The elements are the first features.
    """
    rows = features.non_slopes
    values = np.array([features(stage)[0][rows].T for stage in [*path, rivals]])
    names = np.array(features.names, object)[rows]
    tied = features.tied[rows]
    size = len(features.is_integer)
    integers, reals = np.flatnonzero(features.is_integer), np.flatnonzero(~features.is_integer)
    has_moved = np.abs(np.diff(values[:-1], axis=0)) > tied * np.abs(values[:-2])
    if len(unmoved := reals[~has_moved[..., reals].any(axis=(0, 1))]):
        return Movement(steps, math.inf, listing(names[unmoved]))

    # On the scale of ranks in the prior, a rival from a heavy tail does not pass for another mode.
    ranks = _ranks(values, features.pilot[rows])
    ranks[..., integers] = values[..., integers]
    moves = np.diff(ranks[:-1], axis=0) * has_moved
    spans = ranks[-2:] - ranks[0]  # To the end of the path, and to the rival.
    spans *= np.abs(values[-2:] - values[0]) > tied * np.abs(values[0])
    slowness = _slowness(moves, spans)
    stuck_share = (~has_moved[..., :size].any(axis=0)).mean(axis=0)
    slowness[:size] += STRIDES * stuck_share
    slowness[integers] = _pooled_slowness(moves[..., integers], spans[..., integers])
    if slowness[:size].max(initial=0) > MOST_SLOWNESS:
        return Movement(steps, slowness.max(), listing(names[:size][slowness[:size] > MOST_SLOWNESS]))

    candidates = [Movement(steps, slowness.max(), names[slowness.argmax()])]
    if size > 1:
        candidates += _slow_directions(moves[..., :size], spans[..., :size], names[:size], steps)
        for scaled in _plain_and_log(values[:-1, :, :size], features.is_integer):
            if (weights := _conserved(scaled[..., reals])) is not None:
                return Movement(steps, math.inf, _name_of_combination(names[reals], weights))
            end_to_end = scaled[-1:] - scaled[0]
            candidates += _slow_directions(np.diff(scaled, axis=0), end_to_end, names[:size], steps)
    return max(candidates, key=lambda movement: movement.slowness)


def _ranks(values: np.ndarray, pilot: np.ndarray) -> np.ndarray:
    """Return the interpolated ranks of (stage, replicate, feature) values, each in its row of the pilot."""
    ranks = np.empty(values.shape)
    for i, row in enumerate(pilot):
        knots = np.unique(np.nan_to_num([*row, values[..., i].min(), values[..., i].max()]))
        ranks[..., i] = np.interp(values[..., i], knots, np.arange(len(knots)))
    return ranks


def _slowness(moves: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return the slowness of each feature: its squared span over its mean squared stride, for the worst span.

    The ratio is taken before the mean over replicates, since each has a posterior with a scale of its own.
    """
    ratios = np.nan_to_num(spans**2 / (moves**2).mean(axis=0))
    return ratios.clip(max=_MOST_COUNTED).mean(axis=1).max(axis=0)


def _pooled_slowness(moves: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return the slowness of each integer, which in many replicates the data may rightly hold still."""
    one_flip = (moves**2).max(axis=(0, 1), initial=1)
    squared_spans = (spans**2).sum(axis=1).max(axis=0)
    squared_strides = (moves**2).mean(axis=0).sum(axis=0)
    return squared_spans / (squared_strides + one_flip / _LEAST_FLIPS)


def _plain_and_log(path: np.ndarray, is_integer: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a path as it is, and then with its positive reals in logs, to straighten a product's ridge."""
    yield path
    is_positive = (path > 0).all(axis=(0, 1)) & ~is_integer
    if is_positive.any():
        yield np.where(is_positive, np.log(path), path)


def _conserved(path: np.ndarray) -> np.ndarray | None:
    """Return the weights of a combination that differs between replicates and never changes within one."""
    if not path.shape[-1]:
        return None
    path = path / _typical(np.abs(path).max(axis=0))
    moves = np.diff(path, axis=0) / np.abs(path).max(axis=(0, 2))[:, None]
    widths, directions = _principal_axes(moves)
    for direction in directions[widths < _STILL]:
        if np.median(np.abs(np.diff(path[0] @ direction))) > _VARYING:
            return direction
    return None


def _slow_directions(
    moves: np.ndarray, spans: np.ndarray, names: np.ndarray, steps: int
) -> Iterator[Movement]:
    """Yield the slowest combination of the elements, for each kind of span.

    With the strides whitened, that is the spans' first principal axis. Each half of the replicates chooses
    it in turn, and the other half measures it.
    """
    element_scales = _typical(np.sqrt((moves**2).mean(axis=0)))
    moves, spans = moves / element_scales, spans / element_scales
    replicate_scales = np.sqrt((moves**2).mean(axis=(0, 2)))[:, None]
    replicate_scales = np.where(replicate_scales > 0, replicate_scales, 1)
    moves, spans = moves / replicate_scales, spans / replicate_scales
    halves = (slice(0, None, 2), slice(1, None, 2))
    whitenings = []
    for half in halves:
        widths, directions = _principal_axes(moves[:, half])
        whitenings.append(directions.T / np.maximum(widths, _FAINT))
    for span in spans:
        measured = []
        for whitening, choosing, held_out in zip(whitenings, halves, halves[::-1], strict=True):
            whitened = span[choosing] @ whitening
            excess = np.sqrt((whitened**2).mean(axis=1, keepdims=True) / _MOST_COUNTED)
            _, directions = _principal_axes(whitened / np.maximum(excess, 1))
            weights = whitening @ directions[0]
            along = span[None, held_out] @ weights
            along = np.where(np.abs(along) > _FAINT * np.abs(weights).max(), along, 0)
            measured.append(_slowness(moves[:, held_out] @ weights, along))
        yield Movement(steps, float(np.mean(measured)), _name_of_combination(names, weights))


def _principal_axes(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the root mean square along each principal axis, widest first, and the axes as rows."""
    rows = np.nan_to_num(vectors.reshape(-1, vectors.shape[-1]), posinf=0, neginf=0)
    _, widths, directions = np.linalg.svd(np.linalg.qr(rows, mode="r"), full_matrices=False)
    return widths / math.sqrt(len(rows)), directions


def _typical(sizes: np.ndarray) -> np.ndarray:
    """Return a positive scale for each column of (replicate, element) sizes."""
    middle, largest = np.median(sizes, axis=0), sizes.max(axis=0)
    return np.where(middle > 0, middle, np.where(largest > 0, largest, 1))


def _name_of_combination(names: np.ndarray, weights: np.ndarray) -> str:
    named = names[np.abs(weights) >= _NAMED * np.abs(weights).max()]
    return f"a combination of {listing(named)}" if len(named) > 1 else named[0]

"""How far a kernel carries a replicate along the direction in which it is slowest.

A fault shows only as far as the kernel moves. If a stride's mean squared move in some direction is a share
``m`` of that between independent posterior draws, a bias of ``b`` posterior sds shows as ``b * sqrt(m / 2)``
sds of the change. The slowness is ``1 / m``. The posterior's width is unknown, but two things bound it from
below: the distance from end to end of a path of many strides, and the distance to a rival, which is a second
posterior draw made without the kernel. The first finds ridges in any dimension. The second finds modes
that the kernel never leaves, where the dimension is low enough for a draw from the prior to hit them.

Each element is examined, and each log density, and the linear combination that solves the generalised
eigenproblem of the long moves against the strides. That is chosen on half of the paths and measured on the
others, so that chance cannot make a direction look slow.

Reference: Wiskott and Sejnowski, "Slow feature analysis" (2002).
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bothways._assertions.simulation.features import Features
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
    """The highest slowness found, in strides of some steps; inf if a direction has no movement at all."""

    steps: int
    slowness: float
    direction: str

    @property
    def outcome(self) -> Outcome:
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
        return Outcome(Status.UNDECIDED, cause, advice=advice, growth=1e6)


@np.errstate(all="ignore")
def slowest(features: Features, path: Sequence[Points], rivals: Points, steps: int) -> Movement:
    """Return the slowest direction of some replicates, given at ``STRIDES + 1`` stages ``steps`` apart."""
    values = np.array([features(stage)[0][features.levels].T for stage in [*path, rivals]])
    names = np.array(features.names, object)[features.levels]
    tied, count = features.tied[features.levels], len(features.whole)
    whole, real = np.flatnonzero(features.whole), np.flatnonzero(~features.whole)
    has_moved = np.abs(np.diff(values[:-1], axis=0)) > tied * np.abs(values[:-2])
    if len(unmoved := real[~has_moved[..., real].any(axis=(0, 1))]):
        return Movement(steps, math.inf, listing(names[unmoved]))

    # On the scale of ranks in the prior, a rival from a heavy tail does not pass for another mode.
    ranks = _ranks(values, features.pilot[features.levels])
    ranks[..., whole] = values[..., whole]
    moves = np.diff(ranks[:-1], axis=0) * has_moved  # (stride, replicate, feature)
    spans = ranks[-2:] - ranks[0]  # To the end of the path, and to the rival.
    spans *= np.abs(values[-2:] - values[0]) > tied * np.abs(values[0])
    each = _slowness(moves, spans)
    each[:count] += STRIDES * (~has_moved[..., :count].any(axis=0)).mean(axis=0)
    each[whole] = _pooled_slowness(moves[..., whole], spans[..., whole])
    if each[:count].max(initial=0) > MOST_SLOWNESS:
        return Movement(steps, each.max(), listing(names[:count][each[:count] > MOST_SLOWNESS]))

    found = [Movement(steps, each.max(), names[each.argmax()])]
    if count > 1:
        found += _slow_directions(moves[..., :count], spans[..., :count], names[:count], steps)
        for view in _views(values[:-1, :, :count], features.whole):
            if (weights := _conserved(view[..., real])) is not None:
                return Movement(steps, math.inf, _combination(names[real], weights))
            found += _slow_directions(np.diff(view, axis=0), view[-1:] - view[0], names[:count], steps)
    return max(found, key=lambda movement: movement.slowness)


def _ranks(values: np.ndarray, pilot: np.ndarray) -> np.ndarray:
    """Return the interpolated ranks of (stage, replicate, feature) values, each in its row of the pilot."""
    ranks = np.empty(values.shape)
    for i, row in enumerate(pilot):
        knots = np.unique(np.nan_to_num([*row, values[..., i].min(), values[..., i].max()]))
        ranks[..., i] = np.interp(values[..., i], knots, np.arange(len(knots)))
    return ranks


def _slowness(moves: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return that of each feature. Each replicate has a scale of its own, as its posterior has."""
    ratios = np.nan_to_num(spans**2 / (moves**2).mean(axis=0))
    return ratios.clip(max=_MOST_COUNTED).mean(axis=1).max(axis=0)


def _pooled_slowness(moves: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return that of each integer, which in many replicates may rightly stay where the data hold it."""
    one_flip = (moves**2).max(axis=(0, 1), initial=1)
    return (spans**2).sum(axis=1).max(axis=0) / (
        (moves**2).mean(axis=0).sum(axis=0) + one_flip / _LEAST_FLIPS
    )


def _views(elements: np.ndarray, whole: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the elements, and then with logs for the positive ones, which straightens a product's ridge."""
    yield elements
    if (positive := (elements > 0).all(axis=(0, 1)) & ~whole).any():
        yield np.where(positive, np.log(elements), elements)


def _conserved(path: np.ndarray) -> np.ndarray | None:
    """Return the weights of a combination that differs between replicates and never changes within one."""
    if not path.shape[-1]:
        return None
    path = path / _typical(np.abs(path).max(axis=0))
    moves = np.diff(path, axis=0) / np.abs(path).max(axis=(0, 2))[:, None]
    widths, directions = _principal(moves)
    for direction in directions[widths < _STILL]:
        if np.median(np.abs(np.diff(path[0] @ direction))) > _VARYING:
            return direction
    return None


def _slow_directions(
    moves: np.ndarray, spans: np.ndarray, names: np.ndarray, steps: int
) -> Iterator[Movement]:
    """Yield the slowest combination of the elements, for each kind of span."""
    scale = _typical(np.sqrt((moves**2).mean(axis=0)))
    moves, spans = moves / scale, spans / scale
    size = np.sqrt((moves**2).mean(axis=(0, 2)))[:, None]
    moves, spans = (array / np.where(size > 0, size, 1) for array in (moves, spans))
    halves = (slice(0, None, 2), slice(1, None, 2))
    bases = []
    for half in halves:
        widths, directions = _principal(moves[:, half])
        bases.append(directions.T / np.maximum(widths, _FAINT))
    for span in spans:
        measured = []
        for basis, chosen, held_out in zip(bases, halves, halves[::-1], strict=True):
            whitened = span[chosen] @ basis
            excess = np.sqrt((whitened**2).mean(axis=1, keepdims=True) / _MOST_COUNTED)
            weights = basis @ _principal(whitened / np.maximum(excess, 1))[1][0]
            along = span[None, held_out] @ weights
            along = np.where(np.abs(along) > _FAINT * np.abs(weights).max(), along, 0)
            measured.append(_slowness(moves[:, held_out] @ weights, along))
        yield Movement(steps, float(np.mean(measured)), _combination(names, weights))


def _principal(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the root mean square along each principal axis, widest first, and the axes as rows."""
    rows = np.nan_to_num(vectors.reshape(-1, vectors.shape[-1]), posinf=0, neginf=0)
    _, widths, directions = np.linalg.svd(np.linalg.qr(rows, mode="r"), full_matrices=False)
    return widths / math.sqrt(len(rows)), directions


def _typical(sizes: np.ndarray) -> np.ndarray:
    """Return a positive scale for each column of (replicate, element) sizes."""
    middle, largest = np.median(sizes, axis=0), sizes.max(axis=0)
    return np.where(middle > 0, middle, np.where(largest > 0, largest, 1))


def _combination(names: np.ndarray, weights: np.ndarray) -> str:
    named = names[np.abs(weights) >= _NAMED * np.abs(weights).max()]
    return f"a combination of {listing(named)}" if len(named) > 1 else named[0]

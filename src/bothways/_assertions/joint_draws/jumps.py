"""A Stein test of the weights of separated modes, which no short step can test.

Each mode that the draws show is mapped onto the fullest by a shift and a stretch, and Barker's rule takes
that jump, or the one back, with a known probability. If the modes have their right weights, the net flow
between them has mean zero. This catches chains that stay in the modes where they started. A map is fitted to
one half of each chain and used on the other.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bothways._assertions.joint_draws.frames import RowLogDensity, axes_of, principal_axes
from bothways._assertions.laws.patterns import valleys
from bothways._core.assertion import Status, Untestable

_MOST_MODES = 32
_LEAST_SHARE = 0.01  # Of the draws, in a mode that is weighed.
_MOST_LEFT_OVER = 0.05  # Of the draws, in all other modes together.
_LEAST_OVERLAP = 0.2  # The flow between two modes, against what a perfect map would give.
_DRAWS_PER_AXIS = 20  # With fewer, a mode's correlations are not fitted.
_LEAST_FITTED = 5  # Draws in each of two modes, from which a map is fitted.
_TIED = 0.7  # Integers with a correlation so strong are taken to change together.
_ADVICE = "Give a model that solve can answer, or constrain the density to one mode."

# Gives the mode of each row of coordinates, as a row that says on which side of each valley it lies.
ModeLabeller = Callable[[np.ndarray], np.ndarray]


class _FittedMode(NamedTuple):
    """A mode, by its index among the labels, with the centre and the axes of some of its draws."""

    number: int
    centre: np.ndarray
    axes: np.ndarray


def flows_between_modes(
    log_density: RowLogDensity,
    vectors: np.ndarray,
    logp: np.ndarray,
    is_integer: np.ndarray,
    mode_of: ModeLabeller,
    is_late: np.ndarray,
) -> Iterator[np.ndarray]:
    """Yield, for each mode but the fullest, the net flow out of it at each draw.

    ``vectors`` are the draws, shaped (draw, coordinate), and ``logp`` their log densities. ``is_late`` marks
    the second half of each chain. Raise ``Untestable`` if there are too many modes, or too little flow.
    """
    labels, members, counts = np.unique(mode_of(vectors), axis=0, return_inverse=True, return_counts=True)
    members = members.ravel()
    modes = np.argsort(-counts, kind="stable")[:_MOST_MODES]
    modes = modes[counts[modes] >= _LEAST_SHARE * len(vectors)]
    if counts[modes].sum() < (1 - _MOST_LEFT_OVER) * len(vectors):
        raise Untestable("the draws have too many separated modes to weigh them", _ADVICE, Status.UNDECIDED)
    is_bit = is_integer & (np.ptp(vectors, axis=0) == 1)

    def acceptance(rows: np.ndarray, source: _FittedMode, target: _FittedMode) -> np.ndarray:
        """Return the chance that each of some draws jumps, which is 0 if it would land in another mode."""
        stretch = np.linalg.solve(source.axes, target.axes)
        # A shift would take a bit out of its range, so it flips.
        stretch[np.diag(is_bit & (source.centre != target.centre))] = -1
        landed = target.centre + (vectors[rows] - source.centre) @ stretch
        log_ratio = log_density(landed) + np.linalg.slogdet(stretch)[1] - logp[rows]
        return special.expit(log_ratio) * (mode_of(landed) == labels[target.number]).all(axis=1)

    fullest = modes[0]
    for mode in modes[1:]:
        flow = np.zeros(len(vectors))
        for half in (is_late, ~is_late):
            fitting = {number: vectors[(members == number) & ~half] for number in (mode, fullest)}
            fewest = min(map(len, fitting.values()))
            if fewest < _LEAST_FITTED:
                continue
            correlated = fewest > _DRAWS_PER_AXIS * len(is_integer)
            lesser, greater = (
                _fit_mode(number, rows, is_integer, correlated=correlated) for number, rows in fitting.items()
            )
            for sign, source, target in ((1, lesser, greater), (-1, greater, lesser)):
                rows = (members == source.number) & half
                if rows.any():
                    flow[rows] = sign * acceptance(rows, source, target)
        # A perfect map gives the harmonic mean of the two counts.
        if np.abs(flow).sum() < _LEAST_OVERLAP * 2 / (1 / counts[mode] + 1 / counts[fullest]):
            cause = "the draws have separated modes, too unlike in shape to be weighed against each other"
            raise Untestable(cause, _ADVICE, Status.UNDECIDED)
        yield flow


def mode_labeller(vectors: np.ndarray, is_integer: np.ndarray, locked: Sequence[int]) -> ModeLabeller:
    """Return a function that sorts points into the modes that some (draw, coordinate) ``vectors`` show.

    Valleys are sought along each real coordinate, and along each principal axis. ``locked`` lists the
    integers that cannot change alone, each value of which is a mode.
    """
    units = np.eye(len(is_integer))
    directions = units[~is_integer]
    if len(directions) > 1:
        scales, _, axes = principal_axes(vectors[:, ~is_integer])
        directions = np.vstack([directions, (axes.T / scales) @ directions])
    cuts = []
    for direction in directions:
        if len(places := valleys(np.sort(vectors @ direction))):
            cuts.append((direction, places))
    leaders: list[int] = []  # Of integers that change together, one tells the mode.
    for i in locked:
        if all(abs(np.corrcoef(vectors[:, i], vectors[:, j])[0, 1]) < _TIED for j in leaders):
            leaders.append(i)
    cuts += [(units[i], np.unique(vectors[:, i]) + 0.5) for i in leaders]

    def mode_of(rows: np.ndarray) -> np.ndarray:
        sides = [places.searchsorted(rows @ direction) for direction, places in cuts]
        return np.column_stack([np.zeros(len(rows), int), *sides])

    return mode_of


def _fit_mode(number: int, vectors: np.ndarray, is_integer: np.ndarray, *, correlated: bool) -> _FittedMode:
    centre = np.quantile(vectors, 0.5, axis=0, method="lower")  # An integer's is then an integer.
    return _FittedMode(number, centre, axes_of(vectors, is_integer, correlated=correlated))

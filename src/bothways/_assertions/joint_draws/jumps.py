"""The weights of separated modes, which no short step can test.

Each mode that the draws show is mapped onto the fullest by a shift and a stretch, and Barker's rule takes
that jump, or the one back, with a known probability. If the modes have their right weights, the two flows
balance. A map is fitted to one half of each chain and used on the other.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy import special

from bothways._assertions.joint_draws.frames import LogDensity, axes_of, principal
from bothways._assertions.laws.patterns import valleys
from bothways._core.assertion import Status, Untestable

MOST_MODES = 32
_LEAST_SHARE, _MOST_LEFT_OVER = 0.01, 0.05  # Of the draws: in a mode that is weighed, and in all others.
_LEAST_OVERLAP = 0.2  # The flow between two modes, against what a perfect map would give.
_DRAWS_PER_AXIS = 20  # With fewer, a mode's correlations are not fitted.
_LEAST_FITTED = 5
_TIED = 0.7  # A correlation.
_MEND = "Give a model that solve can answer, or constrain the density to one mode."

Cells = Callable[[np.ndarray], np.ndarray]  # For each row, on which side of each valley it lies.


def between_modes(
    log_density: LogDensity,
    vectors: np.ndarray,
    logp: np.ndarray,
    whole: np.ndarray,
    cells: Cells,
    late: np.ndarray,
) -> Iterator[np.ndarray]:
    """For each mode but the fullest, the flow out of it at each draw. ``Untestable`` if there is too little.

    ``late`` marks the second half of each chain.
    """
    labels, members, counts = np.unique(cells(vectors), axis=0, return_inverse=True, return_counts=True)
    members, modes = members.ravel(), np.argsort(-counts, kind="stable")[:MOST_MODES]
    modes = modes[counts[modes] >= _LEAST_SHARE * len(vectors)]
    if counts[modes].sum() < (1 - _MOST_LEFT_OVER) * len(vectors):
        raise Untestable("the draws have too many separated modes to weigh them", _MEND, Status.UNDECIDED)
    is_bit = whole & (np.ptp(vectors, axis=0) == 1)  # A shift would take it out of its range, so it flips.
    for mode in modes[1:]:
        flow = np.zeros(len(vectors))
        for half in (late, ~late):
            fitted = [vectors[(members == each) & ~half] for each in (mode, modes[0])]
            if min(map(len, fitted)) < _LEAST_FITTED:
                continue
            slanted = min(map(len, fitted)) > _DRAWS_PER_AXIS * len(whole)
            frames = [
                (np.quantile(f, 0.5, axis=0, method="lower"), axes_of(f, whole, slanted=slanted))
                for f in fitted
            ]
            for sign in (1, -1):
                (source, target), ((start, before), (end, after)) = (mode, modes[0])[::sign], frames[::sign]
                stretch, rows = np.linalg.solve(before, after), (members == source) & half
                stretch[np.diag(is_bit & (start != end))] = -1
                if rows.any():
                    landed = end + (vectors[rows] - start) @ stretch
                    gain = log_density(landed) + np.linalg.slogdet(stretch)[1] - logp[rows]
                    flow[rows] = sign * special.expit(gain) * (cells(landed) == labels[target]).all(axis=1)
        if np.abs(flow).sum() < _LEAST_OVERLAP * 2 / (1 / counts[mode] + 1 / counts[modes[0]]):
            cause = "the draws have separated modes, too unlike in shape to be weighed against each other"
            raise Untestable(cause, _MEND, Status.UNDECIDED)
        yield flow


def cells_of(vectors: np.ndarray, whole: np.ndarray, locked: Sequence[int]) -> Cells:
    """Valleys are sought along each real coordinate, and along each principal axis.

    ``locked`` lists the integers that cannot change alone.
    """
    units = np.eye(len(whole))
    directions = units[~whole]
    if len(directions) > 1:
        scales, _, turned = principal(vectors[:, ~whole])
        directions = np.vstack([directions, (turned.T / scales) @ directions])
    cuts = [
        (direction, found) for direction in directions if len(found := valleys(np.sort(vectors @ direction)))
    ]
    leaders: list[int] = []  # Of integers that change together, one tells the mode.
    for i in locked:
        if all(abs(np.corrcoef(vectors[:, i], vectors[:, j])[0, 1]) < _TIED for j in leaders):
            leaders.append(i)
    cuts += [(units[i], np.unique(vectors[:, i]) + 0.5) for i in leaders]

    def cells(rows: np.ndarray) -> np.ndarray:
        sides = [places.searchsorted(rows @ direction) for direction, places in cuts]
        return np.column_stack([np.zeros(len(rows), int), *sides])

    return cells

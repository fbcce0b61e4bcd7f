"""That neither of two samplers has wild draws, far beyond all of the other's.

A few wild draws prove no difference, so this test contradicts nothing. But they rule out agreement.

A peak is the largest distance from the centre in one stretch of the draws. If both sides have one law, each
of the highest peaks is from either side by chance, so a geometric number lie beyond all of the other side's.
In a power-law tail the logs of their excesses are exponential, and therefore so is their sum. Its scale is
Hill's estimate from the other side.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bothways._assertions.laws.oddities import STRETCHES
from bothways._core.assertion import Assertion, Direct, Outcome, Outcomes, Part, Status, Witness
from bothways._core.draws import Draws
from bothways._core.errors import listing
from bothways._core.quantities import flat
from bothways._judge.samplers import SIDES

_WILD = 0.005  # Far draws less likely than this rule out "agree". They blame nobody, so it is not alpha.
_TAIL_PEAKS = 40  # The highest peaks of one side, from which its tail is extended.
_LEAST_TAIL_INDEX = 0.1  # About a normal's. A bounded or a discrete tail may show none.


class _WideElement(NamedTuple):
    """An element whose sd is too large on one side, with the chance of such a tail under one law."""

    chance: float
    label: str
    cause: str


def of_far_tails(labels: Mapping[str, Sequence[str]], second: Draws, tolerance: float) -> Assertion:
    """Assert that the judged draws and ``second`` reach about equally far.

    ``labels`` names the elements of each numeric variable. Only an element whose sd is larger on one side by
    more than the share ``tolerance`` is examined.
    """

    def run(first: Draws, earlier: Outcomes) -> Outcome:
        sides = first.resampled(), second.resampled()
        wide: list[_WideElement] = []
        for side, draws, other in zip(SIDES, sides, sides[::-1], strict=True):
            wide += _wide_elements(labels, side, draws, other, tolerance)
        if not wide:
            return Outcome(Status.CONFIRMED)
        wildest = min(wide)
        if wildest.chance * len(wide) < _WILD:
            advice = "Look for wild draws, or take more on both sides."
            return Outcome(Status.UNDECIDED, wildest.cause, advice=advice)
        note = (
            f"The sds of {listing(element.label for element in wide)} differ by over {tolerance:.0%}, "
            "as tails so heavy allow by chance. Nothing is shown about those sds."
        )
        return Outcome(Status.CONFIRMED, notes=(note,))

    return Assertion("the far tails", Part.POSTERIOR, Direct(run, Witness.DRAWS))


def _wide_elements(
    labels: Mapping[str, Sequence[str]], side: str, draws: Draws, other: Draws, tolerance: float
) -> Iterator[_WideElement]:
    """Yield each element that is much wider in ``draws`` than in ``other``. Both have equal weights."""
    share = draws.count / (draws.count + other.count)
    for name, element_labels in labels.items():
        values = flat(draws.posterior[name]).reshape(draws.count, -1)
        other_values = flat(other.posterior[name]).reshape(other.count, -1)
        for i, label in enumerate(element_labels):
            centre = np.median(other_values[:, i].astype(float))
            offsets, other_offsets = values[:, i] - centre, other_values[:, i] - centre
            if np.std(offsets) > (1 + tolerance) * np.std(other_offsets):
                farthest = values[np.abs(offsets).argmax(), i]
                cause = f"{label} reaches {farthest:.4g} in {side}, far beyond the other side's draws"
                yield _WideElement(_chance_of_tail(offsets, other_offsets, centre, share), label, cause)


def _chance_of_tail(offsets: np.ndarray, other_offsets: np.ndarray, centre: float, share: float) -> float:
    """Return the chance that a side with this ``share`` of all the draws reaches so far past the other."""
    # Lower peaks are raised to this, so that their logs say nothing about the tail.
    is_integer = (other_offsets % 1 == 0).all()
    floor = 1.0 if is_integer else max(np.abs(other_offsets).mean(), 1e-6 * abs(centre), 1e-300)
    log_tail = np.log(np.maximum(_peaks(other_offsets)[-_TAIL_PEAKS - 1 :], floor))
    tail_index = max((log_tail[1:] - log_tail[0]).mean(), _LEAST_TAIL_INDEX)
    log_excess = (np.log(np.maximum(_peaks(offsets), floor)) - log_tail[-1]).clip(min=0).sum()
    return share * (1 + (1 - share) * log_excess / tail_index / _TAIL_PEAKS) ** -_TAIL_PEAKS


def _peaks(values: np.ndarray) -> np.ndarray:
    """Return the largest absolute value in each stretch of some draws, in rising order."""
    starts = np.linspace(0, len(values), min(STRETCHES, len(values)), endpoint=False).astype(int)
    return np.sort(np.maximum.reduceat(np.abs(values), starts))

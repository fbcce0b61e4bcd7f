"""The form in which draws are tested: a function of a draw, with its exact mean and variance."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from bothways._core.draws import Draws
from bothways._core.findings import Meaning

FunctionOfDraws = Callable[[Draws], np.ndarray]  # Shaped (chain, draw, quantity).

NEAREST_ZERO = 1e-30  # A draw that is any smaller may have underflowed.
INTEGER_TOLERANCE = 1e-6  # Arithmetic may leave a whole number this far off.
LEAST_SD = 0.1  # The floor on an event's sd. One of probability 1e-6 could otherwise never be confirmed.


@dataclass(frozen=True)
class Quantities:
    """Some quantities that are evaluated together. Each figure is a scalar, or has one value for each.

    Attributes
    ----------
    variable
        The variable that they describe, or a word for their kind where they span several.
    names
        A name for each quantity.
    values
        A function from the draws to their values, shaped (chain, draw, quantity).
    mean, variance
        Their moments according to the exact answer. A NaN variance is taken from the draws.
    probability
        Whether the values lie between 0 and 1.
    least_sd
        For a bounded quantity that may seldom move, the smallest unit in which its error is counted.
    resolution
        An error that finite precision alone can cause. It excuses a difference, but proves no agreement.
    rounding
        An error that the claim itself allows.
    reference_error
        A bound on the numerical error of ``mean``. It excuses a difference, and adds to the bound.
    reference_mcse
        The standard error of ``mean``, if that was itself sampled.
    passed_over
        How many other candidates looked better in the draws, and were left out. They share alpha too.
    meanings
        What it means for each to be off. With none, a report quotes its name.
    """

    variable: str
    names: Sequence[str]
    values: FunctionOfDraws
    mean: ArrayLike
    variance: ArrayLike
    _: KW_ONLY
    probability: bool = False
    least_sd: ArrayLike = 0.0
    resolution: ArrayLike = 0.0
    rounding: ArrayLike = 0.0
    reference_error: ArrayLike = 0.0
    reference_mcse: ArrayLike = 0.0
    passed_over: int = 0
    meanings: Sequence[Meaning] = ()


def events(
    variable: str,
    names: Sequence[str],
    values: FunctionOfDraws,
    chance: ArrayLike,
    *,
    resolution: ArrayLike = 0.0,
    rounding: ArrayLike = 0.0,
    reference_error: ArrayLike = 0.0,
    meanings: Sequence[Meaning] = (),
) -> Quantities:
    """Return the indicators of some events as ``Quantities``, given their exact probabilities."""
    chance = np.clip(np.asarray(chance, dtype=float), 0, 1)
    return Quantities(
        variable,
        names,
        values,
        chance,
        chance * (1 - chance),
        probability=True,
        least_sd=LEAST_SD,
        resolution=resolution,
        rounding=rounding,
        reference_error=reference_error,
        meanings=meanings,
    )


def probability_error(error: float, chance: ArrayLike) -> np.ndarray:
    """Return a bound on the error of probabilities that were summed over weighted points.

    ``error`` is that of the points' means, in sds. The bound is so many sds of the event's indicator, plus
    its square, which covers an event that no point showed.

    >>> probability_error(0.02, [0.5, 0.0])
    array([0.0104, 0.0004])
    """
    chance = np.clip(chance, 0, 1)
    return np.minimum(error * (np.sqrt(chance * (1 - chance)) + error), error)


def portions(count: int, size: int) -> list[slice]:
    """Return slices that cut ``count`` quantities into runs of ``size``, to bound the memory in use.

    >>> portions(5, 2)
    [slice(0, 2, None), slice(2, 4, None), slice(4, 6, None)]
    """
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def flat(values: np.ndarray) -> np.ndarray:
    """Return a variable's draws, shaped (chain, draw, element)."""
    return values.reshape(*values.shape[:2], -1)

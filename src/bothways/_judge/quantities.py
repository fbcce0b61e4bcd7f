"""The form that every exact answer is reduced to: a function of a draw, with its exact mean and variance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Draws = Mapping[str, np.ndarray]  # By variable name, shaped (chain, draw, ...).


@dataclass(frozen=True)
class Quantities:
    """Some quantities that are evaluated together.

    Attributes
    ----------
    variable
        The variable that they describe, or a word for their kind where they span several.
    values
        Their values at each draw, shaped (chain, draw, quantity).
    mean, variance
        What the exact answer says of them. A NaN variance is taken from the draws.
    probability
        Whether the values lie between 0 and 1.
    resolution
        An error that double precision alone can cause. It excuses a difference, but proves no agreement.
    rounding
        An error that the claim itself allows.
    """

    variable: str
    names: Sequence[str]
    values: Callable[[Draws], np.ndarray]
    mean: Any
    variance: Any
    probability: bool = False
    resolution: Any = 0.0
    rounding: Any = 0.0


def events(
    variable: str, names: Sequence[str], values: Callable[[Draws], np.ndarray], chance: Any, **slack: Any
) -> Quantities:
    """Indicators of events with known probabilities."""
    chance = np.clip(np.asarray(chance, dtype=float), 0, 1)
    return Quantities(variable, names, values, chance, chance * (1 - chance), probability=True, **slack)


def flat(draws: Draws, variable: str) -> np.ndarray:
    """A variable's draws as floats shaped (chain, draw, element)."""
    return np.asarray(draws[variable], dtype=float).reshape(*draws[variable].shape[:2], -1)

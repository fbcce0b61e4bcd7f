"""What a sampler is, and the deadline that every one keeps."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bothways._core.draws import Arrays, Draws, Points
from bothways._core.errors import SamplingOutOfTime
from bothways._core.target import Target

CHAINS = 4  # Unless the caller or the sampler has reason to choose otherwise.


class Sampler(Protocol):
    def __call__(
        self, *, draws: int, chains: int | None, rng: np.random.Generator, deadline: float = math.inf
    ) -> Draws:
        """Run fresh chains, cut short at the deadline. ``SamplingFailed`` if no draws can be made."""


@dataclass(frozen=True)
class Sampling:
    """The sampled side of a problem. It is made from the model alone, and never sees the exact answer.

    Attributes
    ----------
    draw
        The sampler.
    confirm
        The one that must repeat a contradiction before it stands, if ``draw`` may not convict alone.
    explore
        Some points near the posterior's mass, found without a chain.
    optimum
        The point that an optimiser reaches, as one row; None if it reaches none.
    bytes_per_value
        In the draws.
    data
        The model's data, by ArviZ's name for the group.
    """

    target: Target
    draw: Sampler
    explore: Callable[[int, np.random.Generator], Points]
    optimum: Callable[[], Points | None] = lambda: None
    confirm: Sampler | None = None
    bytes_per_value: int = 8
    data: Callable[[], Mapping[str, Arrays]] = dict


def stop_if_late(deadline: float) -> None:
    """Give up if the deadline, a ``time.monotonic()`` value, has passed."""
    if time.monotonic() > deadline:
        raise SamplingOutOfTime("time ran out before the sampler had made any draws; allow more seconds")

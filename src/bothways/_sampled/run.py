"""What every sampler hands back, and the deadline that they all keep."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from bothways._errors import SamplingFailed

CHAINS = 4  # Unless the caller or the sampler has reason to choose otherwise.


@dataclass(frozen=True)
class Run:
    """The draws of one set of fresh chains.

    Attributes
    ----------
    posterior
        Arrays shaped (chain, draw, ...), under the problem's own names.
    sampler
        The kernel, in words for the report.
    stats
        Sample statistics shaped (chain, draw), such as ``diverging``.
    independent
        Whether the draws are independent by construction, so that their ESS is their number.
    seen_to_mix
        Whether pilot chains from scattered starts mixed, which vouches for states too rare to be visited.
    trouble
        Why the sampler itself distrusts these draws. It rules out any verdict but inconclusive.
    """

    posterior: Mapping[str, np.ndarray]
    sampler: str
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    independent: bool = False
    seen_to_mix: bool = False
    trouble: str = ""


def stop_if_late(deadline: float) -> None:
    """Give up if the deadline, a ``time.monotonic()`` value, has passed."""
    if time.monotonic() > deadline:
        raise SamplingFailed("time ran out before the sampler had made any draws; allow more seconds")

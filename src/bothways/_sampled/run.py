"""What every sampler hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Run:
    """The draws of one set of fresh chains.

    Attributes
    ----------
    posterior
        Arrays shaped (chain, draw, ...), under the PyMC model's names.
    sampler
        The kernel, in words for the report.
    stats
        Sample statistics shaped (chain, draw), such as ``diverging``.
    independent
        Whether the draws are independent by construction, so that their ESS is their number.
    trouble
        Why the sampler itself distrusts these draws. It rules out any verdict but inconclusive.
    """

    posterior: Mapping[str, np.ndarray]
    sampler: str
    stats: Mapping[str, np.ndarray] = field(default_factory=dict)
    independent: bool = False
    trouble: str = ""

"""What a source holds, under its own names, before any model is thought of."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bothways._core.draws import Coords
from bothways._core.setting import Mismatch

POSTERIOR, STATS, PREDICTED = "posterior", "statistics", "predicted"
STAN, CODA, TABLE = "cmdstan", "coda", "table"  # Libraries, where a file's format is all that is known.

Key = tuple[str, str]  # A group, and a name in it.
Part = dict[Key, np.ndarray]  # Some chains of one length: arrays shaped (chain, draw, ...).

LOGS: Key = (STATS, "log_weight")


@dataclass
class Found:
    """The chains of one file or object. A name may still be a column's, such as ``beta.1``.

    Attributes
    ----------
    library
        What wrote them, if that is known.
    order
        The source's row for each draw of each chain in turn, if its rows were regrouped.
    burn_in
        How many draws to drop from each chain unless the user says otherwise.
    marks, carried
        By group of a container: the attributes that show its origin, and the groups that need a model.
    mismatch
        Where their data are not the model's, or may not be.
    stage_evidences
        What SMC records at each stage of each run: NaN, and at a run's last stage its log evidence.
    """

    parts: list[Part]
    library: str = ""
    notes: list[str] = field(default_factory=list)
    coords: Coords = field(default_factory=Coords)
    order: np.ndarray | None = None
    ensemble: bool = False
    burn_in: int = 0
    place: str = "the draws"
    marks: dict[str, dict[str, str]] = field(default_factory=dict)
    carried: dict[str, Any] = field(default_factory=dict)
    mismatch: Mismatch = field(default_factory=Mismatch)
    stage_evidences: list[float] = field(default_factory=list)


def size(part: Part) -> tuple[int, int]:
    """The number of chains, and of draws in each."""
    first = next(iter(part.values()))
    return first.shape[0], first.shape[1]

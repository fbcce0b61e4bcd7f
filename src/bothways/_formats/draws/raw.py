"""Draws as a file or an object holds them, before they are renamed, weighted or fitted to a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bothways._core.draws import Coords, Variable
from bothways._core.setting import Mismatch

POSTERIOR, STATS, PREDICTED = "posterior", "statistics", "predicted"  # The groups that an array may be in.
STAN, CODA, TABLE = (
    "cmdstan",
    "coda",
    "table",
)  # These stand for the library if only a file's format is known.

ArrayKey = tuple[str, str]  # A group, and a name in it.
ChainBlock = dict[ArrayKey, np.ndarray]  # One or more chains of the same length, shaped (chain, draw, ...).
Wanted = Mapping[str, Variable]  # What an answer needs of each variable, by name.

LOG_WEIGHTS: ArrayKey = (STATS, "log_weight")
DIVERGING: ArrayKey = (STATS, "diverging")


@dataclass
class RawDraws:
    """The chains of one file or object, under its own names. A name may be a column's, such as ``beta.1``.

    Attributes
    ----------
    blocks
        The chains. There are several blocks where they may differ in length.
    library
        What wrote them, if that is known.
    notes
        What was done in reading them, in sentences for the report.
    row_order
        If a table's rows were sorted into chains, the row that each draw of each chain in turn came from.
    is_ensemble
        Whether the chains are walkers that move by one another.
    burn_in
        How many draws to drop from each chain unless the user says otherwise.
    source_name
        What a message calls the source, which for a file is its path.
    origin_attrs
        For each of a container's groups of draws, the attributes that show what wrote it and when.
    carried_groups
        A container's data and predictions, which mean nothing until there is a model.
    mismatch
        Where the data that the draws were made for are not the model's, or may not be.
    stage_evidences
        For each run of SMC, what it records at each stage: NaN, and at the last its log evidence.
    """

    blocks: list[ChainBlock]
    library: str = ""
    notes: list[str] = field(default_factory=list)
    coords: Coords = field(default_factory=Coords)
    row_order: np.ndarray | None = None
    is_ensemble: bool = False
    burn_in: int = 0
    source_name: str = "the draws"
    origin_attrs: dict[str, dict[str, str]] = field(default_factory=dict)
    carried_groups: dict[str, Any] = field(default_factory=dict)
    mismatch: Mismatch = field(default_factory=Mismatch)
    stage_evidences: list[list[float]] = field(default_factory=list)


def block_shape(block: ChainBlock) -> tuple[int, int]:
    """Return the number of chains in a block, and of draws in each."""
    first = next(iter(block.values()))
    return first.shape[0], first.shape[1]

"""Choosing, among the quantities that were contradicted, the one that a person can best act on.

One fault moves many quantities: a shift moves every tail, and a wrong sd moves every test of the joint. So
the plainest kind leads, unless its error is slight beside another's. The choice bears on no verdict.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bothways._core.findings import Aspect, Finding, Meaning
from bothways._core.quantities import Quantities

_PLAINEST_FIRST = (
    (Aspect.SUPPORT,),
    (Aspect.MEAN, Aspect.VARIANCE, Aspect.LOCATION, Aspect.WIDTH),
    (Aspect.TAIL, Aspect.VALUE),
    (Aspect.SHAPE,),
    (Aspect.CORRELATION, Aspect.CLOSENESS),
    (Aspect.DEPENDENCE,),
    (Aspect.PATTERN,),
    (Aspect.DENSITY_LOCATION, Aspect.DENSITY_WIDTH, Aspect.DENSITY_PATTERN, Aspect.DENSITY_LEVEL),
)
_PLAINNESS_RANK = {aspect: rank for rank, aspects in enumerate(_PLAINEST_FIRST) for aspect in aspects}
BY_DENSITY = _PLAINEST_FIRST[-1]
_LOCATION_OF = {Aspect.WIDTH: Aspect.LOCATION, Aspect.DENSITY_WIDTH: Aspect.DENSITY_LOCATION}
_SLIGHT = 1 / 3  # Of the largest error. A shift of some sds moves a tail's quantity twice as far as the mean.
# Of a variance's error, once a shift is taken out. A binary variable's then yields to that of its mean.
_MOST_KEPT = 0.99
_GROSS_SHIFT = 1.0  # In the table's units. Past this, a test of width by ranks or flows sees only the shift.


class _Candidate(NamedTuple):
    """A finding, and the size of its error in the table's units."""

    finding: Finding
    size: float


def leading_finding(
    table: pd.DataFrame, quantities: Sequence[Quantities], predictive: Collection[int] = ()
) -> Finding:
    """Return the finding to lead with, from a table with a row for each quantity and some contradicted.

    The rows at the ``predictive`` places yield to the posterior's, from whose fault theirs may follow.
    """
    meanings: list[Meaning] = []
    for batch in quantities:
        meanings += batch.meanings or [Meaning(Aspect.VALUE, name) for name in batch.names]
    row_of = {(meaning.aspect, meaning.subject): row for row, meaning in enumerate(meanings)}
    columns = {name: table[name].to_numpy() for name in ("variable", "sampled", "exact", "error")}
    columns["quantity"] = table.index.to_numpy()
    wrong = np.flatnonzero(table.status == "contradicted").tolist()
    # The posterior goes before the predictive, and both before what only the joint density shows.
    tiers = {row: (meanings[row].aspect in BY_DENSITY, row in predictive) for row in wrong}
    first_tier = min(tiers.values())
    candidates = [
        _candidate(row, meanings[row], columns, row_of) for row in wrong if tiers[row] == first_tier
    ]
    largest = max(candidate.size for candidate in candidates)

    def precedence(candidate: _Candidate) -> tuple[bool, int, float]:
        is_slight = candidate.size < _SLIGHT * largest
        return is_slight, _PLAINNESS_RANK[candidate.finding.meaning.aspect], -candidate.size

    return min(candidates, key=precedence).finding


def _candidate(
    row: int, meaning: Meaning, columns: dict[str, np.ndarray], row_of: dict[tuple[Aspect, str], int]
) -> _Candidate:
    """Return a row's finding. If it is about a width, what a shift of its subject explains is taken out."""
    sampled, exact = columns["sampled"][row], columns["exact"][row]
    size = abs(columns["error"][row])
    if meaning.aspect == Aspect.VARIANCE:
        mean_row = row_of.get((Aspect.MEAN, meaning.subject))
        if mean_row is not None and not math.isnan(meaning.centre):
            gap = abs(sampled - exact)
            sampled -= (columns["sampled"][mean_row] - meaning.centre) ** 2
            exact -= (columns["exact"][mean_row] - meaning.centre) ** 2
            size *= min(abs(sampled - exact) / gap, _MOST_KEPT)
        sampled, exact = np.sqrt(np.maximum([sampled, exact], 0))
    elif meaning.aspect in _LOCATION_OF:
        location_row = row_of.get((_LOCATION_OF[meaning.aspect], meaning.subject))
        if location_row is not None and abs(columns["error"][location_row]) > _GROSS_SHIFT:
            size = 0.0
    elif meaning.aspect == Aspect.CORRELATION:  # It is a mean product on the exact sds, so it can pass 1.
        sampled, exact = np.clip([sampled, exact], -1, 1)
    is_high = bool((sampled > exact) == (meaning.sign > 0))
    variable, quantity = columns["variable"][row], columns["quantity"][row]
    return _Candidate(Finding(meaning, variable, quantity, is_high, float(sampled), float(exact)), size)

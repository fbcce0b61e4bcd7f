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
_PLACES = {aspect: place for place, aspects in enumerate(_PLAINEST_FIRST) for aspect in aspects}
BY_DENSITY = _PLAINEST_FIRST[-1]
_LOCATION_OF = {Aspect.WIDTH: Aspect.LOCATION, Aspect.DENSITY_WIDTH: Aspect.DENSITY_LOCATION}
SLIGHT = 1 / 3  # Of the largest error. A shift of some sds moves a tail's quantity twice as far as the mean.
_GROSS_SHIFT = 1.0  # In the table's units. Past this, a test of width by ranks or flows sees only the shift.


class _Candidate(NamedTuple):
    """A finding, and the size of its error in the table's units."""

    finding: Finding
    size: float


def leading(
    table: pd.DataFrame, quantities: Sequence[Quantities], predictive: Collection[int] = ()
) -> Finding:
    """Return the finding to lead with, from a table with a row for each quantity and some contradicted.

    The rows at the ``predictive`` places yield to the posterior's, from whose fault theirs may follow.
    """
    meant = [
        meaning for q in quantities for meaning in q.meanings or [Meaning(Aspect.VALUE, n) for n in q.names]
    ]
    places = {(meaning.aspect, meaning.subject): i for i, meaning in enumerate(meant)}
    columns = {name: table[name].to_numpy() for name in ("variable", "sampled", "exact", "error")}
    columns["quantity"] = table.index.to_numpy()
    wrong = np.flatnonzero(table.status == "contradicted").tolist()
    groups = {i: (meant[i].aspect in BY_DENSITY, i in predictive) for i in wrong}
    first = min(groups.values())
    candidates = [_candidate(i, meant[i], columns, places) for i in wrong if groups[i] == first]
    largest = max(candidate.size for candidate in candidates)
    return min(
        candidates, key=lambda c: (c.size < SLIGHT * largest, _PLACES[c.finding.meaning.aspect], -c.size)
    ).finding


def _candidate(
    row: int, meaning: Meaning, columns: dict[str, np.ndarray], places: dict[tuple[Aspect, str], int]
) -> _Candidate:
    """Return a row's finding, with whatever a shift of its subject explains taken out of a spread."""
    sampled, exact, size = columns["sampled"][row], columns["exact"][row], abs(columns["error"][row])
    if meaning.aspect == Aspect.VARIANCE:
        mean = places.get((Aspect.MEAN, meaning.subject))
        if mean is not None and not math.isnan(meaning.centre):
            gap = abs(sampled - exact)
            sampled -= (columns["sampled"][mean] - meaning.centre) ** 2
            exact -= (columns["exact"][mean] - meaning.centre) ** 2
            size *= abs(sampled - exact) / gap
        sampled, exact = np.sqrt(np.maximum([sampled, exact], 0))
    elif meaning.aspect in _LOCATION_OF:
        location = places.get((_LOCATION_OF[meaning.aspect], meaning.subject))
        if location is not None and abs(columns["error"][location]) > _GROSS_SHIFT:
            size = 0.0
    elif meaning.aspect == Aspect.CORRELATION:  # It was a mean product, on the exact sds.
        sampled, exact = np.clip([sampled, exact], -1, 1)
    is_high = bool((sampled > exact) == (meaning.sign > 0))
    variable, quantity = columns["variable"][row], columns["quantity"][row]
    return _Candidate(Finding(meaning, variable, quantity, is_high, float(sampled), float(exact)), size)

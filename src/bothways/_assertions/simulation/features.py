"""The test quantities of the Geweke test and of simulation-based calibration, here called features.

A replicate is one draw of the parameters and the data from the model, and a feature is a function of it. The
parameters alone would not do. A sampler that returns the prior leaves their distribution as it was, and stale
values spoil only their dependence. The log densities see both. The slope of the log joint in an element says
where that lies in its full conditional, however vague the priors and however many the other elements.

Reference: Modrák and others, "Simulation-based calibration checking for Bayesian computation: the choice of
test quantities shapes sensitivity" (2023).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from itertools import compress, groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bothways._core.assertion import ByDraws, Status
from bothways._core.draws import Draws, Points
from bothways._core.errors import listing
from bothways._core.findings import Aspect, Meaning
from bothways._core.quantities import Quantities
from bothways._judge import wording
from bothways._judge.record import Judgement

if TYPE_CHECKING:
    from bothways._model.simulation.simulator import Simulator

KNOT_LEVELS = np.linspace(0, 1, 33)  # The quantiles between which a feature's rank is interpolated.
# The growth of an outcome that more replicates will hardly decide, while they may still show another fault.
KEEP_SIMULATING = 1e6

_TOTALS = _PRIOR, _LIKELIHOOD, _JOINT = "log prior", "log likelihood", "log joint"
_TIED = 1e-11  # Two computed values this close, for their size, may differ by rounding alone.
_CONSTANT = 1e-10  # The same for a computed feature's whole range.
_TIED_ELEMENT = 1e-14  # Both, for an element. A model that can tell closer values apart is not simulated.
# What each statistic measures of an element, and of a slope, with the sign that makes it about the element.
_OF_ELEMENT = {"level": Aspect.LOCATION, "spread": Aspect.WIDTH}
_OF_SLOPE = {"level": (Aspect.DENSITY_LOCATION, -1), "spread": (Aspect.DENSITY_WIDTH, 1)}


class _Kind(Enum):
    """What a feature is."""

    ELEMENT = auto()
    SLOPE = auto()  # Of the log joint, in one element.
    TERM = auto()  # The log density of one variable, given its parents.
    TOTAL = auto()  # A sum of such terms.


_PREFIXES = {_Kind.ELEMENT: "", _Kind.SLOPE: "slope in ", _Kind.TERM: "log density of ", _Kind.TOTAL: ""}


class _FeatureGroup(NamedTuple):
    """The features of one kind for one variable, or one total. ``values`` is shaped (feature, replicate)."""

    kind: _Kind
    variable: str
    values: np.ndarray


class Features:
    """A function from replicates to their features, shaped (feature, replicate).

    A feature that is the same in all replicates is left out, unless it is an integer element.

    Attributes
    ----------
    variables, names
        For each row, its variable (or the name of its total) and its own name.
    slopes
        The first rows are the free variables' elements. For each, this is the row of its slope, or -1.
    is_integer
        For each element, whether it is an integer.
    non_slopes
        The rows that are not slopes.
    tied
        For each row, the relative difference that rounding alone may cause.
    pilot
        The features of the simulator's pilot replicates.
    """

    def __init__(self, simulator: "Simulator") -> None:
        self._simulator = simulator
        groups = list(self._groups(simulator.pilot))
        self._is_kept = [self._is_informative(group) for group in groups]
        self.pilot = self._kept_rows(groups)

        self.variables: list[str] = []
        kinds, subjects = [], []
        for group, is_kept in zip(groups, self._is_kept, strict=True):
            has_elements = group.kind in (_Kind.ELEMENT, _Kind.SLOPE)
            shape = simulator.shapes[group.variable] if has_elements else ()
            for subject in compress(simulator.coords.names(group.variable, shape), is_kept):
                self.variables.append(group.variable)
                kinds.append(group.kind)
                subjects.append(subject)
        self.names = [_PREFIXES[kind] + subject for kind, subject in zip(kinds, subjects, strict=True)]

        elements = subjects[: kinds.count(_Kind.ELEMENT)]
        slope_rows = {subjects[row]: row for row, kind in enumerate(kinds) if kind == _Kind.SLOPE}
        self.slopes = np.array([slope_rows.get(element, -1) for element in elements], int)
        self._element_of_slope = {slope_rows[name]: name for name in elements if name in slope_rows}
        self.is_integer = ~np.isin(self.variables[: len(elements)], simulator.continuous)
        self.non_slopes = np.flatnonzero([kind != _Kind.SLOPE for kind in kinds])
        self.tied = np.array([_TIED_ELEMENT if kind == _Kind.ELEMENT else _TIED for kind in kinds])

    def __call__(self, replicates: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return the features, and each replicate's log joint whether or not that is one of them."""
        groups = list(self._groups(replicates))
        return np.nan_to_num(self._kept_rows(groups), copy=False), groups[-1].values[0]

    def quantities(
        self, statistic: str, values: np.ndarray, variance: float, excused: float = 0.0
    ) -> Iterator[Quantities]:
        """Yield a statistic of each feature, whose (feature, replicate) ``values`` should have mean zero.

        A bias of ``excused`` contradicts nothing. A statistic that was always zero tests nothing, and is left
        out.
        """
        nonzero = np.flatnonzero(values.any(axis=1)).tolist()
        for variable, group in groupby(nonzero, self.variables.__getitem__):
            rows = list(group)
            yield Quantities(
                variable,
                [f"{statistic} of {self.names[row]}" for row in rows],
                partial(_as_chain, values, rows),
                0.0,
                variance,
                resolution=excused,
                meanings=[self._meaning(statistic, row) for row in rows],
            )

    def _meaning(self, statistic: str, row: int) -> Meaning:
        """Return what it means for a statistic of one feature to be off."""
        name = self.names[row]
        if row < len(self.slopes):
            if statistic in _OF_ELEMENT:
                return Meaning(_OF_ELEMENT[statistic], name)
            return Meaning(Aspect.PATTERN, f"the {statistic} of {name}")
        if row in self._element_of_slope:
            # A slope places its element in the full conditional, and is lower where the element is higher.
            element = self._element_of_slope[row]
            if statistic in _OF_SLOPE:
                aspect, sign = _OF_SLOPE[statistic]
                return Meaning(aspect, f"{element}, given the rest,", sign)
            return Meaning(Aspect.DENSITY_PATTERN, f"the {statistic} of {element}, given the rest,")
        return Meaning(Aspect.DENSITY_LEVEL, f"the {statistic} of the {name}")

    def _groups(self, replicates: Points) -> Iterator[_FeatureGroup]:
        """Yield every candidate feature. The elements come first, and the log joint last."""
        simulator = self._simulator
        terms = simulator.log_terms(replicates)
        for name in simulator.free:
            yield _FeatureGroup(_Kind.ELEMENT, name, _by_element(replicates[name]))
        for name, slope in simulator.slopes(replicates).items():
            yield _FeatureGroup(_Kind.SLOPE, name, _by_element(slope))
        for title, names in ((_PRIOR, simulator.free), (_LIKELIHOOD, simulator.observed)):
            if len(names) > 1:  # A single term is the total.
                for name in names:
                    yield _FeatureGroup(_Kind.TERM, name, terms[name][None])
            if names and simulator.observed:  # With no data, the log prior is the log joint.
                yield _FeatureGroup(_Kind.TOTAL, title, np.sum([terms[name] for name in names], axis=0)[None])
        yield _FeatureGroup(_Kind.TOTAL, _JOINT, np.sum(list(terms.values()), axis=0)[None])

    def _is_informative(self, group: _FeatureGroup) -> np.ndarray:
        """Return whether each feature of a group varies by more than rounding, or is an integer element."""
        finite = np.nan_to_num(group.values, nan=0, posinf=0, neginf=0)
        size = np.abs(finite).max(axis=1)
        if group.kind != _Kind.ELEMENT:
            return np.ptp(finite, axis=1) > _CONSTANT * np.maximum(size, 1)
        is_integer = group.variable not in self._simulator.continuous
        return (np.ptp(finite, axis=1) > _TIED_ELEMENT * size) | is_integer

    def _kept_rows(self, groups: Sequence[_FeatureGroup]) -> np.ndarray:
        kept = [group.values[is_kept] for group, is_kept in zip(groups, self._is_kept, strict=True)]
        return np.concatenate(kept)


def scaled_ranks(values: np.ndarray, knots: Sequence[np.ndarray]) -> np.ndarray:
    """Return the place of (feature, replicate) values among each feature's rising knots, from -1 to 1.

    >>> scaled_ranks(np.array([[0.0, 5.5, 99.0]]), [np.array([0.0, 1.0, 10.0])])
    array([[-1. ,  0.5,  1. ]])
    """
    pairs = zip(values, knots, strict=True)
    return np.array([np.interp(row, points, np.linspace(-1, 1, len(points))) for row, points in pairs])


def reworded(record: Judgement, sampler: str, failure: str, advice: str) -> Judgement:
    """Return the record, with a contradiction said of the ``sampler`` and followed by its ``failure``."""
    finding = next((outcome.finding for outcome in record.outcomes.values() if outcome.finding), None)
    if finding is None:
        return record
    wrong = record.table[record.table.status == Status.CONTRADICTED.value]
    wrong = wrong.iloc[np.argsort(-wrong.error.abs().to_numpy(), kind="stable")]
    cause = f"{wording.fault(finding)} in the {sampler}'s draws, so the {sampler} {failure}"
    variables = [name for name in wrong.variable.unique() if name not in _TOTALS]
    if variables and variables != [finding.variable]:
        cause += f"; it shows most in {listing(variables, 3)}"
    outcomes = dict(record.outcomes)
    for assertion, outcome in record.outcomes.items():
        if outcome.status == Status.CONTRADICTED and isinstance(assertion.test, ByDraws):
            outcomes[assertion] = replace(outcome, cause=cause, advice=advice)
    return replace(record, outcomes=outcomes)


def _as_chain(values: np.ndarray, rows: list[int], draws: Draws) -> np.ndarray:
    """Return some rows of (feature, replicate) values as the judge takes them: (1, replicate, feature)."""
    return values[rows].T[None]


def _by_element(column: np.ndarray) -> np.ndarray:
    """Return a variable's values, shaped (element, replicate)."""
    return column.reshape(len(column), math.prod(column.shape[1:])).T.astype(float, order="C")

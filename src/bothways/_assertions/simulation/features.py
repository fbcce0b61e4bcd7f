"""What is watched in a replicate: functions of its parameters and its data.

The parameters alone would not do. A sampler that returns the prior leaves their distribution as it was, and
stale values spoil only their dependence. The log densities see both. The slope of the log joint in an element
says where that lies in its full conditional, however vague the priors and however many the other elements.

Reference: Modrák and others, "Simulation-based calibration checking for Bayesian computation: the choice of
test quantities shapes sensitivity" (2023).
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from bothways._core.assertion import ByDraws, Status
from bothways._core.draws import Draws, Points
from bothways._core.errors import listing
from bothways._core.findings import Aspect, Meaning
from bothways._core.quantities import Quantities
from bothways._judge import wording
from bothways._judge.record import Record

if TYPE_CHECKING:
    from bothways._model.simulation.simulator import Simulator

_TOTALS = _PRIOR, _LIKELIHOOD, _JOINT = "log prior", "log likelihood", "log joint"
_TIED = 1e-11  # Two computed values this close, for their size, may differ by rounding alone.
_CONSTANT = 1e-10  # The same for a computed feature's whole range.
_TIED_ELEMENT = 1e-14  # Both, for an element. A model that can tell closer values apart is not simulated.
_OF_ELEMENT = {"level": Aspect.LOCATION, "spread": Aspect.WIDTH}
_OF_SLOPE = {"level": (Aspect.DENSITY_LOCATION, -1), "spread": (Aspect.DENSITY_WIDTH, 1)}


class Features:
    """A function from replicates to an array with a row for each feature and a column for each replicate.

    Attributes
    ----------
    variables, names
        For each row. What is the same in all replicates has none, unless it is an integer.
    slopes
        The first rows are the free variables' elements. For each, this is the row of its slope, or -1.
    whole
        For each element, whether it is an integer.
    levels
        The rows that are not slopes.
    tied
        For each row, the relative difference that rounding alone may cause.
    pilot
        The features of the simulator's pilot.
    """

    def __init__(self, simulator: "Simulator") -> None:
        self._simulator = simulator
        self.variables: list[str] = []
        self.names: list[str] = []
        self._kept, blocks = [], []
        for variable, prefix, block in self._blocks(simulator.pilot):
            finite = np.nan_to_num(block, nan=0, posinf=0, neginf=0)
            size = np.abs(finite).max(axis=1)
            is_element = not prefix and variable in simulator.free
            least = _TIED_ELEMENT * size if is_element else _CONSTANT * np.maximum(size, 1)
            is_whole = is_element and variable not in simulator.continuous
            self._kept.append(kept := (np.ptp(finite, axis=1) > least) | is_whole)
            shape = () if prefix.startswith("log") else simulator.shapes.get(variable, ())
            names = [prefix + name for name in simulator.coords.names(variable, shape)]
            self.names += [name for name, keep in zip(names, kept, strict=True) if keep]
            self.variables += [variable] * kept.sum()
            blocks.append(block[kept])
        self.pilot = np.concatenate(blocks)
        rows = {name: row for row, name in enumerate(self.names)}
        elements = self.names[: sum(map(len, blocks[: len(simulator.free)]))]
        self.slopes = np.array([rows.get(f"slope in {name}", -1) for name in elements], int)
        self._sloped = {row: element for element, row in enumerate(self.slopes.tolist())}
        self.whole = ~np.isin(self.variables[: len(elements)], simulator.continuous)
        self.levels = np.flatnonzero([not name.startswith("slope in ") for name in self.names])
        self.tied = np.where(np.arange(len(self.names)) < len(elements), _TIED_ELEMENT, _TIED)

    def __call__(self, replicates: Points) -> tuple[np.ndarray, np.ndarray]:
        """The features, and the log joint whether or not it is one of them."""
        blocks = [block for _, _, block in self._blocks(replicates)]
        kept = [block[keep] for block, keep in zip(blocks, self._kept, strict=True)]
        return np.nan_to_num(np.concatenate(kept), copy=False), blocks[-1][0]

    def quantities(
        self, statistic: str, values: np.ndarray, variance: float, excused: float = 0.0
    ) -> Iterator[Quantities]:
        """A statistic of each feature, whose mean should be zero. One that was always zero tests nothing."""
        rows = np.flatnonzero(values.any(axis=1)).tolist()
        for variable, group in groupby(rows, self.variables.__getitem__):
            own = list(group)
            names = [f"{statistic} of {self.names[row]}" for row in own]
            meant = [self._meaning(statistic, row) for row in own]
            yield Quantities(
                variable,
                names,
                partial(_as_chain, values, own),
                0.0,
                variance,
                resolution=excused,
                meanings=meant,
            )

    def _meaning(self, statistic: str, row: int) -> Meaning:
        """A slope places its element in the full conditional, and is lower where the element is higher."""
        name = self.names[row]
        if row < len(self.slopes):
            if statistic in _OF_ELEMENT:
                return Meaning(_OF_ELEMENT[statistic], name)
            return Meaning(Aspect.PATTERN, f"the {statistic} of {name}")
        if row in self._sloped:
            element = self.names[self._sloped[row]]
            if statistic in _OF_SLOPE:
                aspect, sign = _OF_SLOPE[statistic]
                return Meaning(aspect, f"{element}, given the rest,", sign)
            return Meaning(Aspect.DENSITY_PATTERN, f"the {statistic} of {element}, given the rest,")
        return Meaning(Aspect.DENSITY_LEVEL, f"the {statistic} of the {name}")

    def _blocks(self, replicates: Points) -> Iterator[tuple[str, str, np.ndarray]]:
        simulator = self._simulator
        terms = simulator.log_terms(replicates)
        for name in simulator.free:
            yield name, "", _rows(replicates[name])
        for name, slope in simulator.slopes(replicates).items():
            yield name, "slope in ", _rows(slope)
        for title, names in ((_PRIOR, simulator.free), (_LIKELIHOOD, simulator.observed)):
            for name in names if len(names) > 1 else ():
                yield name, "log density of ", terms[name][None]
            if names and simulator.observed:
                yield title, "", np.sum([terms[name] for name in names], axis=0)[None]
        yield _JOINT, "", np.sum(list(terms.values()), axis=0)[None]


def reworded(record: Record, sampler: str, failure: str, advice: str) -> Record:
    """Return the record, with a contradiction said of the ``sampler`` and followed by its ``failure``."""
    wrong = record.table[record.table.status == "contradicted"]
    finding = next((outcome.finding for outcome in record.outcomes.values() if outcome.finding), None)
    if finding is None:
        return record
    wrong = wrong.iloc[np.argsort(-wrong.error.abs().to_numpy(), kind="stable")]
    cause = f"{wording.fault(finding)} in the {sampler}'s draws, so the {sampler} {failure}"
    variables = [name for name in wrong.variable.unique() if name not in _TOTALS]
    if variables and variables != [finding.variable]:
        cause += f"; it shows most in {listing(variables, 3)}"
    outcomes = {
        assertion: replace(outcome, cause=cause, advice=advice)
        if outcome.status == Status.CONTRADICTED and isinstance(assertion.test, ByDraws)
        else outcome
        for assertion, outcome in record.outcomes.items()
    }
    return replace(record, outcomes=outcomes)


def _as_chain(values: np.ndarray, rows: list[int], draws: Draws) -> np.ndarray:
    return values[rows].T[None]


def _rows(column: np.ndarray) -> np.ndarray:
    return column.reshape(len(column), math.prod(column.shape[1:])).T.astype(float, order="C")

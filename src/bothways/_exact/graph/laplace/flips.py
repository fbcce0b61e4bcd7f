"""The components of a density that differ from the likeliest one by some flips.

A *flip* puts one *slot* in another state. A slot is a row of a mixture, or an element of a discrete variable
that was summed out. Each is a way to write an indicator, so the same search serves both.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import product

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.laplace.blends import MOST_BRANCHES, mixture_branches
from bothways._exact.graph.laplace.integrand import Integrand

# With more slots than this, for each axis and in all, too many must flip before any direction is set free.
_SLOTS_PER_AXIS, _SPARE_SLOTS = 4, 24
# The flips of indicators are tried if that takes no more work than this, or than so many points do.
_MOST_WORK, _MOST_POINTS = 1e9, 2000


class Flips(ABC):
    """The flips that are possible at a peak.

    Attributes
    ----------
    slots
        The number of each flip's slot. Two flips of one slot exclude each other.
    most_share
        A single flip that has more of the density at the peak is left for the points to find.
    """

    slots: np.ndarray
    most_share = math.inf

    @abstractmethod
    def log_densities(self, points: np.ndarray) -> np.ndarray:
        """Return that of the likeliest component, and then what each flip adds: (point, 1 + flip)."""

    @abstractmethod
    def terms(self, chosen: Sequence[int]) -> Sequence[Node]:
        """Return the terms of the log density after some flips."""


class MixtureFlips(Flips):
    """Each takes another branch in one row of a mixture. The other rows keep all their branches."""

    most_share = 1e-3

    def __init__(self, integrand: Integrand, peak: np.ndarray) -> None:
        self._integrand, self._terms = integrand, [factor.node for factor in integrand.graph.factors]
        at_peak = _values(integrand, peak[None])
        self._mixtures = {
            blend: nodes.join([blend, *branches])
            for blend, branches in mixture_branches(self._terms, most_slots(integrand)).items()
            if self._is_added(blend, at_peak)
        }
        self._program = Program([*self._mixtures.values(), *self._terms])
        # For each slot and each flip, where its log density lies when the mixtures are joined end to end.
        self._blended: list[int] = []
        self._likeliest: list[int] = []
        self._flipped: list[int] = []
        self._rows: list[tuple[Node, int, int]] = []  # Of each flip: the blend, the row and the branch.
        slots, start = [], 0
        for blend, joined in self._mixtures.items():
            logs = Program([joined])(at_peak)[0].reshape(-1, blend.size)
            places = start + np.arange(joined.size).reshape(logs.shape)
            start += joined.size
            for row in np.flatnonzero(np.isfinite(logs[0])).tolist():
                best, *others = 1 + np.argsort(-logs[1:, row])
                for branch in (other for other in others if np.isfinite(logs[other, row])):
                    slots.append(len(self._blended))
                    self._flipped.append(places[branch, row])
                    self._rows.append((blend, row, branch))
                self._blended.append(places[0, row])
                self._likeliest.append(places[best, row])
        self.slots = np.array(slots, int)

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        result, count = np.empty((len(points), 1 + len(self.slots))), len(self._mixtures)
        for batch in self._integrand.budget.batches(len(points), self._program.width, self._program.calls):
            outputs = self._program(_values(self._integrand, points[batch]))
            rows = np.concatenate([joined[:, 0] for joined in outputs[:count]], axis=1)
            likeliest = rows[:, self._likeliest]
            shares = likeliest - rows[:, self._blended]
            result[batch, 0] = nodes.total(outputs[count:])[:, 0] + shares.sum(axis=1)
            result[batch, 1:] = rows[:, self._flipped] - likeliest[:, self.slots]
        return result

    def terms(self, chosen: Sequence[int]) -> Sequence[Node]:
        places: dict[Node, np.ndarray] = {}
        for blend, row, branch in (self._rows[flip] for flip in chosen):
            places.setdefault(blend, np.arange(blend.size))[row] += branch * blend.size
        flipped = {b: nodes.take(self._mixtures[b], at.reshape(b.shape)) for b, at in places.items()}
        return nodes.substitute(self._terms, flipped)

    def _is_added(self, blend: Node, values: Values) -> bool:
        """Return whether the log density rises with a blend. The normaliser of a softmax is no mixture."""
        program, (logs,) = Program(self._terms), Program([blend])(values)
        lowered, plain = (nodes.total(program({**values, blend: x})).item() for x in (logs - 1, logs))
        return bool(lowered < plain)


class Indicators:
    """The discrete variables that were summed out of a density, and its terms as a function of their states.

    Attributes
    ----------
    states
        Those of each element. It is empty if the terms also depend on something else that was integrated out.
    """

    def __init__(self, integrand: Integrand) -> None:
        self.integrand = integrand
        model, kept = integrand.graph.original, set(integrand.inputs)
        needed = {node for factor in model.touching(integrand.graph.variables) for node in factor.node.inputs}
        summed = [v for v in model.variables if v.is_discrete and v.coordinate in needed - kept]
        self._inputs = [variable.coordinate for variable in summed]
        self._program = Program(f.node for f in model.touching([*integrand.graph.variables, *summed]))
        self.states: list[np.ndarray] = []
        if all(term.inputs <= kept | set(self._inputs) for term in self._program.outputs):
            self.states = [integrand.graph.states[v].values for v in summed for _ in range(v.coordinate.size)]

    @property
    def are_few(self) -> bool:
        """Whether all their joint states can be tried."""
        return math.prod(map(len, self.states)) <= MOST_BRANCHES

    @property
    def can_be_flipped(self) -> bool:
        """Whether the curvature after each flip can be afforded."""
        integrand = self.integrand
        work = sum(map(len, self.states)) * self._program.work * integrand.dimension**2
        is_affordable = work <= max(_MOST_WORK, _MOST_POINTS * integrand.work)
        return is_affordable and len(self.states) <= most_slots(integrand)

    def every_case(self) -> list[np.ndarray]:
        """Return their joint states."""
        return [np.array(case) for case in product(*self.states)] if self.states else []

    def first_case(self) -> np.ndarray:
        """Return their joint state at PyMC's initial point."""
        return np.concatenate([self.integrand.graph.starts[node][0].ravel() for node in self._inputs])

    def terms(self, case: np.ndarray) -> Sequence[Node]:
        """Return the terms of the log density at one joint state."""
        values = nodes.split_vectors(self._inputs, case[None, None])
        constants = {node: nodes.constant(x[0, 0]) for node, x in values.items()}
        return nodes.substitute(self._program.outputs, constants)

    def log_densities(self, points: np.ndarray, cases: np.ndarray) -> np.ndarray:
        """Return the log density at some joint states, shaped (point, case)."""
        result, program, budget = np.empty((len(points), len(cases))), self._program, self.integrand.budget
        for some in budget.batches(len(cases), program.width, program.calls):
            states = nodes.split_vectors(self._inputs, cases[None, some])
            for batch in budget.batches(len(points), program.width * len(cases[some]), program.calls):
                values = {**_values(self.integrand, points[batch]), **states}
                result[batch, some] = nodes.total(program(values))
        return np.where(np.isnan(result), -np.inf, result)


class IndicatorFlips(Flips):
    """Each changes one element of the joint state that is likeliest at the peak."""

    def __init__(self, indicators: Indicators, peak: np.ndarray) -> None:
        self._indicators, case = indicators, indicators.first_case()
        slots = np.repeat(np.arange(len(case)), [len(states) for states in indicators.states])
        states = np.concatenate(indicators.states)
        for _ in range(len(case) + 1):  # Each pass but the last makes the flip that gains most.
            self._case, cases = case, np.tile(case, (len(slots), 1))
            cases[np.arange(len(slots)), slots] = states
            logs = indicators.log_densities(peak[None], cases)[0]
            is_flip = states != case[slots]
            if not logs[is_flip].max() > logs[~is_flip].max():
                break
            case = cases[logs.argmax()]
        is_flip &= logs > -np.inf
        self.slots, self._states = slots[is_flip], states[is_flip]
        self._cases = np.vstack([self._case, cases[is_flip]])

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        logs = self._indicators.log_densities(points, self._cases)
        return np.column_stack([logs[:, 0], logs[:, 1:] - logs[:, :1]])

    def terms(self, chosen: Sequence[int]) -> Sequence[Node]:
        case = self._case.copy()
        case[self.slots[list(chosen)]] = self._states[list(chosen)]
        return self._indicators.terms(case)


def flips_of(indicators: Indicators, peak: np.ndarray) -> list[Flips]:
    """Return the flips of a density's mixtures, and those of its indicators unless they are few."""
    every: list[Flips] = [MixtureFlips(indicators.integrand, peak)]
    if indicators.can_be_flipped and not indicators.are_few:
        every.append(IndicatorFlips(indicators, peak))
    return [flips for flips in every if len(flips.slots)]


def most_slots(integrand: Integrand) -> int:
    """Return the most rows of a mixture, or elements of discrete variables, whose flips are tried."""
    return _SLOTS_PER_AXIS * integrand.dimension + _SPARE_SLOTS


def _values(integrand: Integrand, points: np.ndarray) -> Values:
    return {**Resolution().values, **integrand.values(points)}

"""The components of a density that differ from the likeliest one by some flips.

A *flip* puts one *slot* in another state. A slot is a row of a mixture, or an element of a discrete variable
that was summed out. Each is a way to write an indicator, so the same search serves both.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial, reduce
from itertools import product

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.laplace.blends import MOST_BRANCHES, mixture_branches
from bothways._exact.graph.laplace.integrand import Integrand

# Sets of flips are sought among so many slots for each axis, and so many more.
_SLOTS_PER_AXIS, _SPARE_SLOTS = 4, 24
# The flips of indicators are tried if that takes no more work than this, or than so many points do.
_MOST_WORK, _MOST_POINTS = 1e9, 2000
# The joint states after all flips are held together, in at most so many numbers.
_MOST_HELD = 5e6


class Flips(ABC):
    """The flips that are possible at a peak.

    Attributes
    ----------
    slots
        The number of each flip's slot. Two flips of one slot exclude each other.
    most_share
        A single flip with more of the density at the peak is left for the points to find, unless it is very
        wide.
    """

    slots: np.ndarray
    most_share = math.inf

    @abstractmethod
    def keep(self, is_kept: np.ndarray) -> None:
        """Drop the other flips, by a mask."""

    @abstractmethod
    def log_densities(self, points: np.ndarray) -> np.ndarray:
        """Return that of the likeliest component, and then what each flip adds: (point, 1 + flip)."""

    @abstractmethod
    def terms(self, chosen: Sequence[int]) -> Sequence[Node]:
        """Return the terms of the log density after some flips."""


class MixtureFlips(Flips):
    """Each takes another branch in one row of a mixture. The other rows keep all their branches."""

    most_share = 1e-3

    def __init__(self, integrand: Integrand, terms: Sequence[Node], peak: np.ndarray) -> None:
        self._integrand, self._terms = integrand, terms
        density, at_peak = Program(terms), _values(integrand, peak[None])
        self._mixtures = {
            blend: nodes.join([blend, *branches])
            for blend, branches in mixture_branches(self._terms, 2 * most_slots(integrand)).items()
            if _is_added(blend, density, at_peak)
        }
        self._program = Program([*self._mixtures.values(), *self._terms])
        # The mixtures are joined end to end. A flip is three places in that: its row's blend, which also
        # numbers its slot, the row's likeliest branch, and the branch that the flip takes instead.
        self._starts = np.cumsum([0, *(joined.size for joined in self._mixtures.values())])
        places = [np.empty((3, 0), int)]
        for (blend, joined), start in zip(self._mixtures.items(), self._starts, strict=False):
            logs = Program([joined])(at_peak)[0].reshape(-1, blend.size).T
            best = 1 + np.argsort(-logs[:, 1:], axis=1)[:, 0]
            is_flip = np.isfinite(logs) & np.isfinite(logs[:, :1])
            is_flip[:, 0] = is_flip[np.arange(blend.size), best] = False
            rows, branches = np.nonzero(is_flip)
            places.append(start + rows + blend.size * np.array([0 * rows, best[rows], branches]))
        self.slots, self._likeliest, self._flipped = np.hstack(places)

    def keep(self, is_kept: np.ndarray) -> None:
        self.slots = self.slots[is_kept]
        self._likeliest, self._flipped = self._likeliest[is_kept], self._flipped[is_kept]

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        result, count = np.empty((len(points), 1 + len(self.slots))), len(self._mixtures)
        blended, first_flips = np.unique(self.slots, return_index=True)
        for batch in self._integrand.budget.batches(len(points), self._program.width, self._program.calls):
            outputs = self._program(_values(self._integrand, points[batch]))
            rows = np.concatenate([joined[:, 0] for joined in outputs[:count]], axis=1)
            likeliest = rows[:, self._likeliest]
            shares = likeliest[:, first_flips] - rows[:, blended]
            result[batch, 0] = nodes.total(outputs[count:])[:, 0] + shares.sum(axis=1)
            result[batch, 1:] = rows[:, self._flipped] - likeliest
        return result

    def terms(self, chosen: Sequence[int]) -> Sequence[Node]:
        every_place, flipped = self._flipped[list(chosen)], {}
        for (blend, joined), start in zip(self._mixtures.items(), self._starts, strict=False):
            places = every_place[(start <= every_place) & (every_place < start + joined.size)] - start
            if len(places):
                taken = np.arange(blend.size)
                taken[places % blend.size] = places
                flipped[blend] = nodes.take(joined, taken.reshape(blend.shape))
        return nodes.substitute(self._terms, flipped)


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
        self._summed, self._inputs = summed, [variable.coordinate for variable in summed]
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
        """Whether the leverage of every flip can be afforded, and the curvature after those that are kept."""
        integrand, counts = self.integrand, sorted(map(len, self.states), reverse=True)
        points = sum(counts[: most_slots(integrand)]) * integrand.dimension**2
        if len(counts) > most_slots(integrand):
            points += sum(counts) * (integrand.dimension + 2)
        is_affordable = points * self._program.work <= max(_MOST_WORK, _MOST_POINTS * integrand.work)
        return is_affordable and sum(counts) * len(counts) <= _MOST_HELD

    def as_mixtures(self) -> list[Node] | None:
        """Return the terms with a mixture for each variable, or None unless each element has its own row."""
        terms, kept = list(self._program.outputs), self.integrand.inputs
        for variable in self._summed:
            indicator, states = variable.coordinate, self.integrand.graph.states[variable].values
            own = [term for term in terms if indicator in term.inputs]
            is_by_rows = all(t.shape == indicator.shape and t.inputs <= {indicator, *kept} for t in own)
            if not (own and is_by_rows and len(states) <= MOST_BRANCHES):
                return None
            rows = reduce(partial(nodes.elementwise, "add"), own)
            row_numbers, elements = dependence([rows], [indicator])[0].nonzero()
            if (row_numbers != elements).any():
                return None
            constants = (nodes.constant(np.full(indicator.shape, state)) for state in states)
            branches = [nodes.substitute([rows], {indicator: each})[0] for each in constants]
            stacked = nodes.reshape(nodes.join(branches), (len(states), *indicator.shape))
            terms = [*(term for term in terms if term not in own), nodes.reduction("logsumexp", stacked, [0])]
        return terms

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
        for _ in range(most_slots(indicators.integrand) + 1):  # Each but the last moves to a likelier state.
            self._case, cases = case, np.tile(case, (len(slots), 1))
            cases[np.arange(len(slots)), slots] = states
            logs = indicators.log_densities(peak[None], cases)[0]
            is_flip = states != case[slots]
            if not logs[is_flip].max() > logs[~is_flip].max():
                break
            # Independent elements can all take their best states at once. Others move one at a time.
            all_best = states[np.sort(best_of_each_slot(slots, logs))]
            is_better = indicators.log_densities(peak[None], all_best[None]).item() > logs.max()
            case = all_best if is_better else cases[logs.argmax()]
        self.slots, self._states, self._cases = slots, states, np.vstack([self._case, cases])
        self.keep(is_flip & (logs > -np.inf))

    def keep(self, is_kept: np.ndarray) -> None:
        self.slots, self._states = self.slots[is_kept], self._states[is_kept]
        self._cases = self._cases[np.append(True, is_kept)]

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        logs = self._indicators.log_densities(points, self._cases)
        return np.column_stack([logs[:, 0], logs[:, 1:] - logs[:, :1]])

    def terms(self, chosen: Sequence[int]) -> Sequence[Node]:
        case = self._case.copy()
        case[self.slots[list(chosen)]] = self._states[list(chosen)]
        return self._indicators.terms(case)


def flips_of(indicators: Indicators, peak: np.ndarray) -> list[Flips]:
    """Return the flips of a density's mixtures, and those of its indicators unless they are few.

    Many indicators are read as a mixture where they can be, since that gives all their flips in one pass.
    """
    integrand = indicators.integrand
    every: list[Flips] = [MixtureFlips(integrand, [factor.node for factor in integrand.graph.factors], peak)]
    if len(indicators.states) > most_slots(integrand) and (terms := indicators.as_mixtures()):
        every.append(MixtureFlips(integrand, terms, peak))
    elif indicators.can_be_flipped and not indicators.are_few:
        every.append(IndicatorFlips(indicators, peak))
    return [flips for flips in every if len(flips.slots)]


def best_of_each_slot(slots: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the position of the flip with the highest score in each slot, with the best of them first."""
    order = np.argsort(-scores)
    return order[np.sort(np.unique(slots[order], return_index=True)[1])]


def most_slots(integrand: Integrand) -> int:
    """Return the most rows of a mixture, or elements of discrete variables, whose flips are combined."""
    return _SLOTS_PER_AXIS * integrand.dimension + _SPARE_SLOTS


def _is_added(blend: Node, density: Program, values: Values) -> bool:
    """Return whether a log density rises with a blend. The normaliser of a softmax is no mixture."""
    (logs,) = Program([blend])(values)
    lowered, plain = (nodes.total(density({**values, blend: x})).item() for x in (logs - 1, logs))
    return bool(lowered < plain)


def _values(integrand: Integrand, points: np.ndarray) -> Values:
    return {**Resolution().values, **integrand.values(points)}

"""A sum over every joint state of some discrete variables, at all the points at once."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bothways._core.errors import listing
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import WeightedPoints
from bothways._exact.graph.model.factor_graph import FactorGraph, GraphVariable
from bothways._exact.graph.protocol import Conditional, Cost, Step

MAX_CASES = 2**24
# The least work that a case is charged, for the bookkeeping around it.
_OVERHEAD = 20
# Below this many nats a probability underflows.
_UNDERFLOW = -740


def match(graph: FactorGraph, budget: Budget) -> Step | None:
    """Offer to list the joint states of all the discrete variables. Each joint state is a *case*."""
    variables = [v for v in graph.variables if v.is_discrete and v not in graph.held]
    bits = sum(variable.value.size * math.log2(len(graph.states[variable])) for variable in variables)
    if not variables or bits > math.log2(MAX_CASES):
        return None
    return EnumerationStep(graph, variables, budget)


class EnumerationStep(Step):
    method = "summed out"
    tabulates = True

    def __init__(self, graph: FactorGraph, variables: Sequence[GraphVariable], budget: Budget) -> None:
        super().__init__(graph, variables, budget)
        self.cases = math.prod(len(graph.states[variable]) ** variable.value.size for variable in variables)
        self._program = Program(factor.node for factor in self.used)

    @property
    def cost(self) -> Cost:
        program = self._program
        return Cost(self.cases * (program.work + _OVERHEAD), self.cases * program.width, program.calls)

    def condition(self, values: Values, points: int) -> Conditional:
        self.budget.hold(4 * points * self.cases, f"listing {listing(self.names)}")
        logs = np.empty((points, self.cases))
        for batch in self.budget.batches(self.cases, points * self._program.width, self._program.calls):
            cases = np.arange(batch.start, batch.stop)[None]
            logs[:, batch] = nodes.total(self._program({**values, **self.decode(cases)}))
        return CaseTable(self, np.where(logs == np.inf, np.nan, logs))

    def decode(self, cases: np.ndarray) -> dict[Node, np.ndarray]:
        """Return the value of each variable in some cases, which are shaped (point, probe)."""
        values = {}
        for variable in self.variables:
            states, size = self.graph.states[variable].values, variable.value.size
            digits = cases[..., None] // len(states) ** np.arange(size) % len(states)
            values[variable.coordinate] = states[digits].reshape(cases.shape + variable.value.shape)
            cases = cases // len(states) ** size
        return values

    def encode(self, values: Values) -> np.ndarray:
        """Return the case of some values, shaped (point, probe), or -1 if one of them is not a state."""
        cases, is_listed, unit = np.zeros((1, 1), int), np.ones((1, 1), bool), 1
        for variable in self.variables:
            states, elements = self.graph.states[variable].values, nodes.flat(values[variable.coordinate])
            digits = np.minimum(np.searchsorted(states, elements), len(states) - 1)
            is_listed = is_listed & (states[digits] == elements).all(axis=2)
            cases = cases + unit * (digits @ len(states) ** np.arange(variable.value.size))
            unit *= len(states) ** variable.value.size
        return np.where(is_listed, cases, -1)


class CaseTable(Conditional):
    """The log density of each case, shaped (point, case)."""

    def __init__(self, step: EnumerationStep, logs: np.ndarray) -> None:
        self._step, self._logs = step, logs

    @cached_property
    def _log_totals(self) -> np.ndarray:
        return nodes.log_sum_exp(self._logs, (1,))[:, None]

    @property
    def log_normaliser(self) -> np.ndarray:
        return self._log_totals

    @cached_property
    def _log_probabilities(self) -> np.ndarray:
        return np.nan_to_num(self._logs - self._log_totals, nan=-np.inf, neginf=-np.inf)

    @property
    def typical(self) -> Values:
        return self._step.decode(self._log_probabilities.argmax(axis=1, keepdims=True))

    def sample(self, rng: np.random.Generator, count: int) -> Values:
        below = np.cumsum(np.exp(self._log_probabilities), axis=1)
        levels = rng.random((len(below), count)) * below[:, -1:]
        if len(below) == 1:
            return self._step.decode(np.searchsorted(below[0, :-1], levels, "right"))
        return self._step.decode((below[:, None, :-1] <= levels[..., None]).sum(axis=2))

    def log_density(self, values: Values) -> np.ndarray:
        cases = self._step.encode(values)
        logs = np.take_along_axis(self._log_probabilities, np.maximum(cases, 0), axis=1)
        return np.where(cases < 0, -np.inf, logs)

    def points(self) -> WeightedPoints:
        parent, cases = np.nonzero(self._log_probabilities > _UNDERFLOW)
        values, edge_weight = self._step.decode(cases[:, None]), np.zeros(len(cases))
        for variable in self._step.variables:
            states = self._step.graph.states[variable]
            places = np.searchsorted(states.values, nodes.flat(values[variable.coordinate])[:, 0])
            edge_weight += states.edge_weights[places].sum(axis=1)
        return WeightedPoints(
            values,
            self._log_probabilities[parent, cases],
            parent=parent,
            sheet=cases,
            index=np.zeros((len(cases), 0), int),
            is_panel=(),
            edge_weight=edge_weight,
        )

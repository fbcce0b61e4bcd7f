"""The sum of some factors, as a function of a vector of coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.distinct import compacted_terms, distinct_elements
from bothways._exact.graph.expr.margins import Feature, Margin, margins
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.model.factor_graph import FactorGraph, GraphVariable, Role

# The farthest that a coordinate is followed: squares of values up to 1e100 still fit in a double.
FARTHEST, FARTHEST_LOG = 1e100, 230
# A value has stopped changing when a step moves it by less than this share.
_LAST_DIGIT = 4e-16
# A transform's reach is probed with the other coordinates here, which is no special value.
_ORDINARY = 0.3
_USUAL_REACH = 20
# Margins are scanned at up to this many states of the discrete variables that were summed out.
_MOST_STATES = 48
_MIXED_STATES = 4
# A margin with fewer elements is not worth searching for repeats.
_FEWEST_REPEATED = 128
# The least work that a point is charged, for the bookkeeping around it.
_OVERHEAD = 20

LogDensity = Callable[[np.ndarray], np.ndarray]


class NoMass(Intractable):
    """No point with a finite density was found. ``is_undefined`` says whether it was NaN at the start."""

    def __init__(self, names: Sequence[str], *, is_undefined: bool) -> None:
        super().__init__("the density is nowhere finite")
        self.names, self.is_undefined = names, is_undefined


class Integrand:
    """The log density of a graph's variables, up to a constant. Points are shaped (point, axis)."""

    def __init__(self, graph: FactorGraph, budget: Budget) -> None:
        self.graph, self.budget = graph, budget
        self.inputs = [variable.coordinate for variable in graph.variables]
        self.names = [variable.name for variable in graph.variables]
        self.axes = [variable for variable in graph.variables for _ in range(variable.coordinate.size)]
        self.dimension = len(self.axes)
        self.program = Program(compacted_terms([factor.node for factor in graph.factors]))
        self.work = self.program.work + _OVERHEAD

    def values(self, points: np.ndarray) -> dict[Node, np.ndarray]:
        """Return the value of each coordinate, shaped (point, 1, ...)."""
        return nodes.split_vectors(self.inputs, points[:, None])

    def vectors(self, values: Values) -> np.ndarray:
        """Return the coordinates among some values, shaped (point, probe, axis)."""
        parts = [nodes.flat(values[node]) for node in self.inputs]
        lead = nodes.leading(parts)
        return np.concatenate([np.broadcast_to(x, (*lead, x.shape[2])) for x in parts], axis=2, dtype=float)

    def __call__(
        self, points: np.ndarray, resolution: Resolution | None = None, program: Program | None = None
    ) -> np.ndarray:
        """Return the log density, or another program's sum, at each point; NaN where that is unknown."""
        program = program or self.program
        logs, fixed = np.full(len(points), np.nan), (resolution or Resolution()).values
        known = np.flatnonzero(((self.reach[0] <= points) & (points <= self.reach[1])).all(axis=1))
        for batch in self.budget.batches(len(known), program.width, program.calls):
            rows = known[batch]
            logs[rows] = nodes.total(program({**fixed, **self.values(points[rows])}))[:, 0]
        return np.where(logs == np.inf, np.nan, logs)

    def count_impossible(self, points: np.ndarray) -> np.ndarray:
        """Return how many of the factors' elements are not finite at each point."""
        counts, program = np.zeros(len(points)), Program(factor.node for factor in self.graph.factors)
        for batch in self.budget.batches(len(points), program.width, program.calls):
            terms = program({**Resolution().values, **self.values(points[batch])})
            counts[batch] = nodes.total([1.0 - np.isfinite(term) for term in terms])[:, 0]
        return counts

    def affordable(self, work: float, least: int, most: int) -> int:
        """Return how many points so much work pays for, within some limits."""
        return int(np.clip(work / self.work, least, most))

    @cached_property
    def starts(self) -> np.ndarray:
        """PyMC's initial point, and draws from the prior."""
        return np.clip(self.vectors(self.graph.starts)[:, 0], self.reach[0], self.reach[1])

    @cached_property
    def hints(self) -> np.ndarray:
        """Points at which an earlier answer missed mass."""
        return self.vectors(self.graph.hints)[:, 0] if self.graph.hints else np.zeros((0, self.dimension))

    @cached_property
    def reach(self) -> np.ndarray:
        """How far each coordinate goes, down and up, shaped (2, axis)."""
        return np.hstack([reach_of(variable, self.graph) for variable in self.graph.variables])

    @cached_property
    def is_logarithmic(self) -> np.ndarray:
        """Which coordinates are logarithms or log odds, so that a step of 1 is a long one."""
        return self.reach[1] < FARTHEST

    # Features are looked for in the model's own factors, since the integrals that steps leave hide theirs.

    @cached_property
    def model_nodes(self) -> list[Node]:
        factors = self.graph.original.touching(self.graph.variables)
        return [factor.node for factor in factors if factor.role is not Role.JACOBIAN]

    @cached_property
    def is_opaque(self) -> bool:
        """Whether they pass through an operation that PyTensor runs, whose features no margin shows."""
        opaque = (node for node in nodes.ancestors(self.model_nodes) if node.kind == "opaque")
        return any(not node.inputs.isdisjoint(self.inputs) for node in opaque)

    def margins(self, outputs: Sequence[Node]) -> list[Margin]:
        """Return the margins of some of the model's nodes that say something about these coordinates.

        A closed form is smooth in its own variables. So a kink or a jump that mentions them lies in the same
        place whatever their values, and a peak that mentions them is smoothed away.
        """
        smoothing = {v.coordinate for v in self._others if not v.is_discrete}
        chosen = [
            _without_repeats(margin)
            for margin in margins(outputs, self.inputs, self.graph.smooth)
            if margin.feature >= Feature.KINK or smoothing.isdisjoint(margin.node.inputs)
        ]
        return sorted(chosen, key=lambda margin: margin.node.size)

    def with_others(self, points: np.ndarray) -> Values:
        """Return values for the whole model, in which the probes run over states of other variables."""
        return {**self._probes, **self.values(points)}

    @cached_property
    def probe_count(self) -> int:
        """The most probes that ``with_others`` gives."""
        inputs = frozenset().union(*(node.inputs for node in self.model_nodes))
        counts = [len(self.graph.states[v]) for v in self._others if v.is_discrete and v.coordinate in inputs]
        return min(max(counts), _MOST_STATES) + _MIXED_STATES if counts else 1

    @cached_property
    def _others(self) -> list[GraphVariable]:
        return [
            variable for variable in self.graph.original.variables if variable not in self.graph.variables
        ]

    @cached_property
    def _probes(self) -> Values:
        probes, count = {}, self.probe_count - _MIXED_STATES
        for variable in self._others:
            starts = self.graph.starts[variable.coordinate]
            probes[variable.coordinate] = starts[:1]
            if variable.is_discrete and count > 0:
                states = self.graph.states[variable].values
                spread = states[np.linspace(0, len(states) - 1, count).round().astype(int)]
                alike = np.multiply.outer(spread, np.ones(variable.coordinate.shape, int))
                probes[variable.coordinate] = np.concatenate([alike, starts[-_MIXED_STATES:, 0]])[None]
        return probes


def _without_repeats(margin: Margin) -> Margin:
    repeats = distinct_elements(margin.node) if margin.node.size >= _FEWEST_REPEATED else None
    return replace(margin, node=repeats[0]) if repeats else margin


def reach_of(variable: GraphVariable, graph: FactorGraph) -> np.ndarray:
    """Return how far each coordinate of a variable goes before its value stops changing, shaped (2, axis)."""
    size, steps = variable.coordinate.size, np.arange(FARTHEST_LOG + 1.0)
    reach = np.outer([-1.0, 1.0], np.full(size, FARTHEST))
    if not (variable.is_transformed and size):
        return reach
    program = Program([variable.value])
    others = {node: graph.starts[node][:1] for node in variable.value.inputs}
    # The elements of a box are transformed apart, so all can be moved at once.
    for axes in [np.arange(size)] if variable.support.is_box else np.arange(size)[:, None]:
        for side, sign in enumerate((-1, 1)):
            points = np.full((len(steps), 1, size), _ORDINARY)
            points[:, 0, axes] = sign * steps[:, None]
            values = program({**others, **nodes.split_vectors([variable.coordinate], points)})[0]
            values = nodes.rows(values, len(steps)).reshape(len(steps), len(axes), -1)
            changes = np.diff(values, axis=0)
            has_moved = (np.abs(changes) > _LAST_DIGIT * np.abs(values[1:])).any(axis=2)
            is_linear = has_moved[-1] & np.isclose(changes[-1], changes[-2], atol=0).all(axis=1)
            farthest = (has_moved * steps[:-1, None]).max(axis=0, initial=_USUAL_REACH)
            reach[side, axes[~is_linear]] = sign * farthest[~is_linear]
    return reach

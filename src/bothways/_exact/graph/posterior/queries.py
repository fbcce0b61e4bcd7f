"""What is asked of a posterior. A query gathers a little at every weighted point, and makes a law of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from bothways._core.errors import Intractable
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.margins import Feature, varies_smoothly, worst_feature
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import Points, Resolution
from bothways._exact.graph.posterior.closed_form import simplified
from bothways._exact.graph.posterior.expansion import SCORES, Expansion
from bothways._exact.graph.posterior.features import has_narrow_feature, is_folded
from bothways._exact.graph.posterior.groupwise import Groupwise
from bothways._exact.graph.posterior.joint import Part, Posterior
from bothways._exact.graph.posterior.laws import (
    LatticeMixture,
    Law,
    Lines,
    Mixture,
    Sliced,
    Stacked,
    Table,
    component_moments,
)
from bothways._exact.graph.posterior.limits import limits
from bothways._exact.graph.posterior.piecewise import piecewise
from bothways._exact.graph.protocol import NamedLaw, TableLaw

Arrays = Sequence[np.ndarray]
Derive = Callable[[Law, int], tuple[Law, np.ndarray | None]]

# About how many numbers it takes to make a law: for each element of a pair, and for the pair itself.
_WORK_PER_ELEMENT, _WORK_PER_PAIR = 90, 200
_WORK_PER_NODE = 30  # For each element, at one of a group's nodes.
_NUMBERS_PER_PAIR = 8
# Pairs stop this many nats below the depth of the grids, and the last so many nats are their edge.
_PAIR_MARGIN, _PAIR_EDGE = 4, 2
# A value may be NaN on this much of the mass, as when it overflows far out.
_MOST_UNDEFINED = 1e-9


@dataclass(frozen=True)
class Result:
    """A law, and for each element what may lie beyond the points: its mass, |x - mean| and (x - mean)²."""

    law: Law
    beyond: np.ndarray


class Query(ABC):
    """The law of each element of something.

    Attributes
    ----------
    program
        What it needs at each pair of a weighted point and a point of its noise.
    parts
        The tabulated parts that it depends on.
    dimension
        Of its noise.
    feature
        The worst that it may have between two points.
    """

    dimension = 0
    feature = Feature.PEAK

    def __init__(self, shape: nodes.Shape, outputs: Sequence[Node], posterior: Posterior) -> None:
        self.shape, self.size, self.posterior = shape, math.prod(shape), posterior
        self.program = Program(outputs)
        self.parts: tuple[Part, ...] = posterior.parts_of(outputs)

    @property
    def has_grid(self) -> bool:
        """Whether it integrates numerically, even if no tabulated part does."""
        return self.dimension > 0

    @property
    def pointwise(self) -> "ComponentQuery | None":
        """The query whose value at far points shows which moments exist. None if all must."""
        return None

    @property
    def has_hidden_jumps(self) -> bool:
        """Whether it has jumps or bumps at which no grid is cut, so that every grid may miss one."""
        return False

    @property
    def axes(self) -> int:
        """The number of continuous axes of the tabulated parts."""
        return sum(part[0].dimension for part in self.parts)

    def noise(self, resolution: Resolution) -> Points:
        return Points.single()

    @property
    def has_noise(self) -> bool:
        return self.has_grid or len(self.noise(Resolution())) > 1

    @cached_property
    def reached(self) -> frozenset[Node]:
        """Every node that it computes."""
        return frozenset(nodes.ancestors(self.program.outputs))

    @cached_property
    def work(self) -> float:
        """For one pair, beside that of the conditionals, which queries share."""
        shared = Program(s.conditional for s in self.posterior.closed_forms if s.conditional in self.reached)
        return self.program.work - shared.work + _WORK_PER_ELEMENT * self.size + _WORK_PER_PAIR

    @cached_property
    def width(self) -> float:
        """The most numbers in one array for one pair, likewise."""
        shared = {step.conditional for step in self.posterior.closed_forms}
        own = [
            node
            for node in nodes.ancestors(self.program.outputs, shared)
            if node.inputs and node not in shared
        ]
        return max([1, *(node.size for node in own), *(n.detail.width for n in own if n.kind == "blockwise")])

    @property
    def numbers_kept(self) -> float:
        """For each pair, until the law is made."""
        return sum(output.size for output in self.program.outputs) + _NUMBERS_PER_PAIR

    def evaluate(self, values: Values, count: int, noise: Points) -> list[np.ndarray]:
        """Return the outputs at some points, each shaped (point, pair, element or 1)."""
        results = self.program({**values, **{node: x.swapaxes(0, 1) for node, x in noise.values.items()}})
        return [np.broadcast_to(x, (count, len(noise), x.shape[2])) for x in map(nodes.flat, results)]

    @abstractmethod
    def gather(self, values: Values, weights: np.ndarray, noise: Points) -> Arrays:
        """Return what it keeps of a batch of points. Batches are joined along the first axis."""

    @abstractmethod
    def finish(self, arrays: Arrays, points: Points, noise: Points, resolution: Resolution) -> Result: ...


class TableQuery(Query):
    """A discrete law, whose table is known at each point."""

    def __init__(self, law: TableLaw, posterior: Posterior) -> None:
        super().__init__(law.probabilities.shape[:-1], [law.probabilities], posterior)
        self._states = law.states

    @property
    def numbers_kept(self) -> float:
        return 0

    def gather(self, values: Values, weights: np.ndarray, noise: Points) -> Arrays:
        tables = self.evaluate(values, len(weights), noise)[0][:, 0]
        return [weights[None] @ np.nan_to_num(tables)]

    def finish(self, arrays: Arrays, points: Points, noise: Points, resolution: Resolution) -> Result:
        tables = np.maximum(arrays[0].sum(axis=0), 0).reshape(self.size, len(self._states))
        law = Table(self.shape, [self._states.values] * self.size, list(tables))
        gaps, cut_off = np.abs(self._states.values - law.means[:, None]), tables * self._states.edge_weights
        beyond = np.array([(cut_off * gaps**power).sum(axis=1) for power in range(3)])
        return Result(law, beyond + _in_proportion(law, np.exp(points.log_weights) @ points.edge_weight))


class ComponentQuery(Query):
    """A law from one of SciPy's families at each pair or, with the family "point", a value.

    ``asked`` is the law as the model wrote it, before any step was integrated out of its parameters.
    """

    def __init__(self, law: NamedLaw, posterior: Posterior, asked: NamedLaw) -> None:
        self.asked, self._is_as_asked = asked, law is asked
        shape = np.broadcast_shapes(*(parameter.shape for parameter in law.parameters))
        self.expansion = self._expanded([nodes.broadcast(p, shape) for p in law.parameters], posterior)
        super().__init__(shape, self.expansion.every_node, posterior)
        self.family, self.dimension = law.family, self.expansion.dimension
        continuous = {SCORES, *(v.coordinate for v in posterior.graph.variables if not v.is_discrete)}
        self.feature = worst_feature(self.expansion.outputs, continuous, posterior.graph.smooth)
        if law.family == "point":
            node = self.expansion.outputs[0]
            self.is_discrete = not varies_smoothly(node, continuous)
        else:
            self.is_discrete = isinstance(getattr(stats, law.family), stats.rv_discrete)

    def _expanded(self, parameters: Sequence[Node], posterior: Posterior) -> Expansion:
        return Expansion.of(parameters, posterior)

    @property
    def pointwise(self) -> "ComponentQuery | None":
        return self

    @property
    def has_hidden_jumps(self) -> bool:
        # What a step has derived is a black box, in which no landmark of a score can be found.
        is_score_cut = self._is_as_asked and self.expansion.cuts is not None
        if is_score_cut or (self.axes, self.dimension) in ((0, 0), (1, 0)):
            return False
        cut = [node for part in self.parts for node in part[0].coordinates] if self.axes == 1 else []
        return has_narrow_feature(self.asked.parameters, self.posterior, cut)

    def noise(self, resolution: Resolution) -> Points:
        return self.expansion.noise(resolution)

    def gather(self, values: Values, weights: np.ndarray, noise: Points) -> Arrays:
        return [x.astype(float) for x in self.evaluate(values, len(weights), noise)]

    def finish(self, arrays: Arrays, points: Points, noise: Points, resolution: Resolution) -> Result:
        logs = arrays[0] + noise.log_weights[:, None] + points.log_weights[:, None, None]
        heaviest = np.fmax.reduce(logs, axis=2, initial=-np.inf)
        # Pairs that are far out in both grids weigh nothing.
        is_product = self.dimension and points.index.shape[1]
        floor = heaviest.max() - resolution.depth(0) - _PAIR_MARGIN if is_product else -np.inf
        outer, inner = np.nonzero(heaviest > floor)
        pairs = points[outer].paired(noise[inner])
        logs, edges, *parameters = (x[outer, inner] for x in (logs, *arrays[1:]))
        edges = edges + (pairs.edge_weight + (heaviest[outer, inner] < floor + _PAIR_EDGE))[:, None]
        logs = self._defined(logs - nodes.log_sum_exp(logs, (0,)), parameters)
        return self._result(self._law(pairs, logs, parameters, resolution), logs, edges, parameters)

    def _result(self, law: Law, logs: np.ndarray, edges: np.ndarray, parameters: Arrays) -> Result:
        """Add what lies beyond, from log weights, edge weights and parameters shaped (pair, element or 1)."""
        rim = np.flatnonzero(edges.any(axis=1))
        means, variances = component_moments(self.family, [p[rim] for p in parameters])
        squares = (means - law.means) ** 2
        spreads = np.sqrt(np.where(np.isfinite(variances), variances, 0) + squares)
        masses = np.exp(logs[rim]) * edges[rim]
        beyond = [np.where(masses > 0, masses * x, 0).sum(axis=0) for x in (1, spreads, variances + squares)]
        return Result(law, np.array(np.broadcast_arrays(*beyond, law.means)[:3]))

    def _defined(self, logs: np.ndarray, parameters: Arrays) -> np.ndarray:
        """Return log weights that leave out the pairs at which a parameter is NaN, if those weigh nothing."""
        is_undefined = np.any(np.broadcast_arrays(*map(np.isnan, parameters)), axis=0)
        if (np.exp(logs) * is_undefined).sum(axis=0).max(initial=0) > _MOST_UNDEFINED:
            raise Intractable("it is undefined at some values that the posterior allows")
        return np.where(is_undefined.any(axis=1, keepdims=True), -np.inf, logs)

    def _law(self, pairs: Points, logs: np.ndarray, parameters: Arrays, resolution: Resolution) -> Law:
        if self.is_discrete and self.family == "point":
            return _table(self.shape, parameters[0], np.exp(logs))
        if self.is_discrete or not pairs.is_panel:
            return Mixture(self.shape, self.family, parameters, np.exp(logs))
        lines = Lines(pairs.index, pairs.sheet, pairs.is_panel)
        if self.family == "point":
            return Sliced(self.shape, lines, logs, parameters[0])
        return LatticeMixture(self.shape, self.family, parameters, logs, lines, resolution.level)


class GroupQuery(ComponentQuery):
    """The same, if each element depends on one group of a step. That group's own nodes are then the noise."""

    def __init__(self, law: NamedLaw, groupwise: Groupwise, asked: NamedLaw) -> None:
        self.groupwise = groupwise
        super().__init__(law, groupwise.posterior, asked)
        self.program = Program([groupwise.step.conditional, *groupwise.outputs])
        self.parts = self.posterior.parts_of(self.program.outputs)
        self.dimension = groupwise.step.group_dimension

    def _expanded(self, parameters: Sequence[Node], posterior: Posterior) -> Expansion:
        return Expansion.unchanged(parameters, posterior)

    @property
    def pointwise(self) -> "ComponentQuery | None":
        sizes = [limits(node, self.posterior.graph) for node in self.groupwise.outputs]
        return None if self.family == "point" and np.isfinite(sizes).all() else self

    @property
    def has_hidden_jumps(self) -> bool:
        return has_narrow_feature(self.asked.parameters, self.posterior, [])

    @cached_property
    def work(self) -> float:
        return self.groupwise.nodes_per_point * (_WORK_PER_NODE * self.size + _WORK_PER_PAIR)

    @property
    def numbers_kept(self) -> float:
        return self.groupwise.nodes_per_point * self.size * (1 + len(self.groupwise.outputs))

    def gather(self, values: Values, weights: np.ndarray, noise: Points) -> Arrays:
        return []

    def finish(self, arrays: Arrays, points: Points, noise: Points, resolution: Resolution) -> Result:
        pairs, (logs, edges, *parameters) = self.groupwise.pairs(points, resolution, _PAIR_MARGIN)
        logs = self._defined(logs - nodes.log_sum_exp(logs, (0,)), parameters)
        if self.family == "point" and not self.is_discrete:
            law: Law = Stacked(self.shape, pairs, logs, parameters[0], self.groupwise.lines(points))
        else:
            law = self._law(pairs, logs, parameters, resolution)
        edges += pairs.edge_weight[:, None]
        beyond = self._result(law, logs, edges, parameters).beyond
        return Result(law, beyond + np.nan_to_num(_in_proportion(law, pairs.hidden_mass)))


class DerivedQuery(Query):
    """A law that follows from another query's.

    Parameters
    ----------
    derive
        Takes that law and the level. It returns the new law, and what lies beyond any points of its own.
    direct
        The same thing asked point by point, if it may lack moments.
    is_folded
        Whether the source has an extreme value, near which its cdf is that of a patch that lines can miss.
    """

    def __init__(
        self,
        source: Query,
        shape: nodes.Shape,
        derive: Derive,
        direct: Query | None = None,
        *,
        is_folded: bool = False,
    ) -> None:
        super().__init__(shape, source.program.outputs, source.posterior)
        self._source, self._derive, self._direct = source, derive, direct
        self.dimension, self._is_folded = source.dimension, is_folded
        self.feature = max(source.feature, Feature.KINK if direct else Feature.PEAK)

    @property
    def has_grid(self) -> bool:
        return self._direct is not None or self._source.has_grid

    @property
    def pointwise(self) -> "ComponentQuery | None":
        return self._direct.pointwise if self._direct else None

    @property
    def has_hidden_jumps(self) -> bool:
        is_sliced = self._source.pointwise is not None and self._source.pointwise.family == "point"
        has_patches = self._is_folded and is_sliced and self.axes + self.dimension > 1
        return has_patches or self._source.has_hidden_jumps

    def noise(self, resolution: Resolution) -> Points:
        return self._source.noise(resolution)

    def gather(self, values: Values, weights: np.ndarray, noise: Points) -> Arrays:
        return self._source.gather(values, weights, noise)

    def finish(self, arrays: Arrays, points: Points, noise: Points, resolution: Resolution) -> Result:
        result = self._source.finish(arrays, points, noise, resolution)
        law, beyond = self._derive(result.law, resolution.level)
        inherited = _in_proportion(law, result.beyond[0].max(initial=0))
        return Result(law, inherited if beyond is None else inherited + beyond)


def query_of(node: Node, posterior: Posterior) -> Query:
    """Return how to find the law of each element of a node."""
    point = NamedLaw("point", (node,))
    is_inner = any(step.touches(node) for step in posterior.closed_forms)
    # The panels of a lone coordinate are cut wherever a Deterministic is.
    is_cut = not is_inner and sum(part[0].dimension for part in posterior.parts_of([node])) <= 1
    is_discrete = all(source.is_integer for source in node.inputs)
    if is_cut or is_discrete or not (pieces := piecewise(node, posterior.graph.smooth)):
        return query_of_law(point, posterior)
    is_bounded = pieces.is_staircase and pieces.cuts is not None
    direct = None if is_bounded else query_of_law(point, posterior)
    if isinstance(direct, ComponentQuery) and direct.expansion.cuts is not None:
        return direct
    if isinstance(direct, GroupQuery) and direct.feature < Feature.KINK:
        return direct
    source, folded = query_of(pieces.source, posterior), is_folded(pieces.source, posterior.graph.smooth)
    return DerivedQuery(source, node.shape, pieces.law, direct, is_folded=folded)


def query_of_law(law: NamedLaw, posterior: Posterior) -> Query:
    """Return how to mix a law over the posterior of its parameters."""
    simple = simplified(law, posterior)
    if isinstance(simple, TableLaw):
        return TableQuery(simple, posterior)
    if groupwise := Groupwise.of(simple, posterior):
        return GroupQuery(simple, groupwise, law)
    return ComponentQuery(simple, posterior, law)


def _table(shape: nodes.Shape, values: np.ndarray, weights: np.ndarray) -> Table:
    states, probabilities = [], []
    for column, weight in zip(values.T, np.broadcast_to(weights, values.shape).T, strict=True):
        distinct, back = np.unique(column[weight > 0], return_inverse=True)
        states.append(distinct)
        probabilities.append(np.bincount(back, weight[weight > 0]))
    return Table(shape, states, probabilities)


def _in_proportion(law: Law, mass: float) -> np.ndarray:
    """Return what lies beyond the points, for a table whose other mass there is like the rest."""
    return mass * np.array([np.ones(len(law.means)), np.sqrt(law.variances), law.variances])

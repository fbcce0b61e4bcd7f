"""Queries that mix a named law, or a value, over pairs of a weighted point and a point of the noise."""

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.compound import is_discrete
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.margins import varies_smoothly, worst_feature
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import Resolution, WeightedPoints
from bothways._exact.graph.posterior.expansion import SCORES, Expansion
from bothways._exact.graph.posterior.features import has_narrow_feature
from bothways._exact.graph.posterior.groupwise import Groupwise
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.posterior.laws import (
    FiniteLaw,
    LatticeMixture,
    Lines,
    Mixture,
    PosteriorLaw,
    Sliced,
    Stacked,
    component_moments,
)
from bothways._exact.graph.posterior.limits import limits
from bothways._exact.graph.posterior.queries.query import (
    WORK_PER_PAIR,
    ArrayList,
    Query,
    Result,
    in_proportion,
)
from bothways._exact.graph.protocol import NamedLaw

# About how many numbers it takes to make a law, for each element at one of a group's nodes.
_WORK_PER_NODE = 30
# Pairs stop this many nats below the depth of the grids, and the last so many nats are their edge.
_PAIR_MARGIN, _PAIR_EDGE = 4, 2
# A value may be NaN on this much of the mass, as when it overflows far out.
_MOST_UNDEFINED = 1e-9

# The laws that are made of the same points share their lines.
_lines: WeakKeyDictionary[WeightedPoints, Lines] = WeakKeyDictionary()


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
            self.is_discrete = is_discrete(law.family)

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

    def noise(self, resolution: Resolution) -> WeightedPoints:
        return self.expansion.noise(resolution)

    def gather(self, values: Values, weights: np.ndarray, noise: WeightedPoints) -> ArrayList:
        return [x.astype(float) for x in self.evaluate(values, len(weights), noise)]

    def finish(
        self, arrays: ArrayList, points: WeightedPoints, noise: WeightedPoints, resolution: Resolution
    ) -> Result:
        logs = arrays[0] + noise.log_weights[:, None] + points.log_weights[:, None, None]
        heaviest = np.fmax.reduce(logs, axis=2, initial=-np.inf)
        # Pairs that are far out in both grids weigh nothing.
        is_product = self.dimension and points.index.shape[1]
        floor = heaviest.max() - resolution.depth(0) - _PAIR_MARGIN if is_product else -np.inf
        outer, inner = np.nonzero(heaviest > floor)
        if noise.values or len(outer) < len(points):
            pairs = points[outer].paired(noise[inner])
            logs, edges, *parameters = (x[outer, inner] for x in (logs, *arrays[1:]))
        else:
            pairs = points
            logs, edges, *parameters = (x[:, 0] for x in (logs, *arrays[1:]))
        edges = edges + (pairs.edge_weight + (heaviest[outer, inner] < floor + _PAIR_EDGE))[:, None]
        logs = self._defined(logs - nodes.log_sum_exp(logs, (0,)), parameters)
        return self._result(self._law(pairs, logs, parameters, resolution), logs, edges, parameters)

    def _result(
        self, law: PosteriorLaw, logs: np.ndarray, edges: np.ndarray, parameters: ArrayList
    ) -> Result:
        """Add what lies beyond, from log weights, edge weights and parameters shaped (pair, element or 1)."""
        rim = np.flatnonzero(edges.any(axis=1))
        means, variances = component_moments(self.family, [p[rim] for p in parameters])
        squares = (means - law.means) ** 2
        spreads = np.sqrt(np.where(np.isfinite(variances), variances, 0) + squares)
        masses = np.exp(logs[rim]) * edges[rim]
        beyond = [np.where(masses > 0, masses * x, 0).sum(axis=0) for x in (1, spreads, variances + squares)]
        return Result(law, np.array(np.broadcast_arrays(*beyond, law.means)[:3]))

    def _defined(self, logs: np.ndarray, parameters: ArrayList) -> np.ndarray:
        """Return log weights that leave out the pairs at which a parameter is NaN, if those weigh nothing."""
        is_undefined = np.any(np.broadcast_arrays(*map(np.isnan, parameters)), axis=0)
        if (np.exp(logs) * is_undefined).sum(axis=0).max(initial=0) > _MOST_UNDEFINED:
            raise Intractable("it is undefined at some values that the posterior allows")
        return np.where(is_undefined.any(axis=1, keepdims=True), -np.inf, logs)

    def _law(
        self, pairs: WeightedPoints, logs: np.ndarray, parameters: ArrayList, resolution: Resolution
    ) -> PosteriorLaw:
        if self.is_discrete and self.family == "point":
            return _table(self.shape, parameters[0], np.exp(logs))
        # A compound family has no quantile function, by which narrow components could be sliced.
        if self.is_discrete or not pairs.is_panel or not isinstance(self.family, str):
            return Mixture(self.shape, self.family, parameters, np.exp(logs))
        if (lines := _lines.get(pairs)) is None:
            lines = _lines[pairs] = Lines(pairs.index, pairs.sheet, pairs.is_panel)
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
        return self.groupwise.nodes_per_point * (_WORK_PER_NODE * self.size + WORK_PER_PAIR)

    @property
    def numbers_kept(self) -> float:
        return self.groupwise.nodes_per_point * self.size * (1 + len(self.groupwise.outputs))

    def gather(self, values: Values, weights: np.ndarray, noise: WeightedPoints) -> ArrayList:
        return []

    def finish(
        self, arrays: ArrayList, points: WeightedPoints, noise: WeightedPoints, resolution: Resolution
    ) -> Result:
        pairs, (logs, edges, *parameters) = self.groupwise.pairs(points, resolution, _PAIR_MARGIN)
        logs = self._defined(logs - nodes.log_sum_exp(logs, (0,)), parameters)
        if self.family == "point" and not self.is_discrete:
            law: PosteriorLaw = Stacked(self.shape, pairs, logs, parameters[0], self.groupwise.lines(points))
        else:
            law = self._law(pairs, logs, parameters, resolution)
        edges += pairs.edge_weight[:, None]
        beyond = self._result(law, logs, edges, parameters).beyond
        return Result(law, beyond + np.nan_to_num(in_proportion(law, pairs.hidden_mass)))


def _table(shape: nodes.Shape, values: np.ndarray, weights: np.ndarray) -> FiniteLaw:
    states, probabilities = [], []
    for column, weight in zip(values.T, np.broadcast_to(weights, values.shape).T, strict=True):
        distinct, back = np.unique(column[weight > 0], return_inverse=True)
        states.append(distinct)
        probabilities.append(np.bincount(back, weight[weight > 0]))
    return FiniteLaw(shape, states, probabilities)

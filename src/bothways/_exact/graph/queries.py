"""What is asked of a posterior. Each query gathers a little at every point of a grid, to make a law."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

from bothways._core.errors import Intractable
from bothways._exact.graph import corners
from bothways._exact.graph.conjugate import Conjugate
from bothways._exact.graph.discrete import Elimination
from bothways._exact.graph.expansion import Expansion
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program
from bothways._exact.graph.gaussian import Gaussian
from bothways._exact.graph.lattice import Grid
from bothways._exact.graph.laws import Law, Table, pooled
from bothways._exact.graph.mixtures import LatticeMixture, Mixture, component_moments
from bothways._exact.graph.nested import Branches, Nested
from bothways._exact.graph.reduction import Reduced
from bothways._exact.graph.rule import SINGLE, Inner, Spread, State
from bothways._exact.graph.slices import Lines, Sliced
from bothways._exact.graph.sums import additive

Arrays = Sequence[np.ndarray]


@dataclass
class Found:
    """A law, and how much of its first two moments about the mean comes from the edge of the grid."""

    law: Law
    edges: np.ndarray = field(default_factory=lambda: np.zeros((3, 1)))  # With the edge's mass first.


class Query:
    """Its arrays have a row for each point."""

    shape: nodes.Shape
    method: str
    numerical = False  # Whether it has a lattice of its own.
    rough = False  # Whether it may have kinks or jumps.
    poles = False  # Whether it divides by something that can be zero.

    def cost(self, grid: Grid) -> tuple[float, float]:
        """For each point, the numbers that are kept and those that are computed."""
        return 2 * math.prod(self.shape), 30 * math.prod(self.shape)

    def gather(self, state: State, grid: Grid, weights: np.ndarray) -> Arrays:
        raise NotImplementedError

    def finish(self, arrays: Arrays, grid: Grid) -> Found:
        raise NotImplementedError

    def sizes(self, arrays: Arrays, grid: Grid) -> np.ndarray | None:
        """The typical absolute value of each element at each point, if it has no bound."""
        return None


class Probabilities(Query):
    """A discrete law, whose table is known at each point."""

    def __init__(self, shape: nodes.Shape, values: np.ndarray, tables: Callable[[State], np.ndarray]) -> None:
        self.shape, self.values, self.tables, self.method = shape, values, tables, Elimination.method

    def gather(self, state: State, grid: Grid, weights: np.ndarray) -> Arrays:
        return [np.tensordot(weights, self.tables(state), 1)[None]]

    def finish(self, arrays: Arrays, grid: Grid) -> Found:
        tables = np.maximum(arrays[0].sum(axis=0), 0)
        return Found(Table(self.shape, [self.values] * len(tables), list(tables)))


class Components(Query):
    """A law from one of SciPy's families at each point, or with the family "point", a value."""

    def __init__(
        self,
        shape: nodes.Shape,
        method: str,
        family: str,
        parameters: Callable[[State], Arrays] | Spread,
        *,
        is_integer: bool = False,
    ) -> None:
        self.shape, self.method, self.family, self.parameters, self.is_integer = (
            shape,
            method,
            family,
            parameters,
            is_integer,
        )
        self.numerical = isinstance(parameters, Spread) and parameters.dimension > 0
        self.convert: Callable[..., Arrays] = lambda *parameters: parameters
        self._inner: tuple[Any, Inner] = (None, SINGLE)

    def inner(self, grid: Grid) -> Inner:
        if isinstance(self.parameters, Spread) and self._inner[0] != grid.fineness:
            self._inner = grid.fineness, self.parameters.inner(grid.fineness)
        return self._inner[1]

    def cost(self, grid: Grid) -> tuple[float, float]:
        kept, work = super().cost(grid)
        if not isinstance(self.parameters, Spread):
            return kept, work
        pairs = len(self.inner(grid).cases)
        return pairs * max(kept, 10), pairs * (3 * work + 200 + self.parameters.work)

    def gather(self, state: State, grid: Grid, weights: np.ndarray) -> Arrays:
        if isinstance(self.parameters, Spread):
            parameters, logs = self.parameters(state, self.inner(grid))
        else:
            parameters, logs = [p[:, None] for p in self.parameters(state)], np.zeros((1, 1, 1))
        arrays = [logs + self.inner(grid).logs[:, None], *map(np.asarray, self.convert(*parameters))]
        lead = (state.points, len(self.inner(grid).cases))
        return [np.broadcast_to(x, (*lead, x.shape[2] if x.ndim else 1)).astype(float) for x in arrays]

    def sizes(self, arrays: Arrays, grid: Grid) -> np.ndarray | None:
        means, variances = component_moments(self.family, arrays[1:])
        sizes = np.abs(means) + np.sqrt(np.where(np.isfinite(variances), variances, 0))
        return np.where(arrays[0] > -np.inf, np.exp(arrays[0]) * sizes, 0).sum(axis=1)

    def finish(self, arrays: Arrays, grid: Grid) -> Found:
        inner = self.inner(grid)
        logs = arrays[0] + grid.logs[:, None, None]
        heaviest = logs.max(axis=2)
        # Pairs that are far out in both lattices weigh nothing.
        cut = heaviest.max() - grid.fineness.depth - 4 if self.numerical else -np.inf
        outer, pair = np.nonzero(heaviest > cut)
        edge = grid.edge[outer] | inner.edge[pair] | (heaviest[outer, pair] < cut + 2)
        logs, parameters = logs[outer, pair], [x[outer, pair] for x in arrays[1:]]
        logs = logs - nodes.log_sum_exp(logs, (0,))
        if self.family == "point":  # What differs from a constant only by rounding is that constant.
            mean, variance = pooled(np.exp(logs), parameters[0], np.zeros((1, 1)))
            parameters = [np.where(np.sqrt(variance) < 1e-14 * np.abs(mean), mean, parameters[0])]
        weights, (means, variances) = np.exp(logs), component_moments(self.family, parameters)
        if any((weights * np.isnan(x)).sum(axis=0).max() > 1e-9 for x in parameters):
            raise Intractable("it is undefined at some values that the posterior allows")
        if (undefined := np.any([np.isnan(x).any(axis=1) for x in parameters], axis=0)).any():
            logs[undefined], weights[undefined] = -np.inf, 0
        index = np.hstack([grid.index[outer], inner.index[pair]])
        is_integer = (
            self.is_integer
            if self.family == "point"
            else isinstance(getattr(stats, self.family), stats.rv_discrete)
        )
        law: Law
        if is_integer or not index.shape[1]:
            point = self.family == "point"
            law = (
                _table(self.shape, means, weights)
                if point
                else Mixture(self.shape, self.family, parameters, weights)
            )
        else:
            lines = Lines(index, grid.sheets[outer] * len(inner.cases) + inner.cases[pair])
            if self.family == "point":
                law = Sliced(self.shape, lines, logs, means)
            else:
                law = LatticeMixture(self.shape, self.family, parameters, logs, lines, grid.fineness.level)
        squares = (variances if len(variances) == 1 else variances[edge]) + (means[edge] - law._mean) ** 2
        spreads = np.sqrt(np.where(np.isfinite(squares), squares, (means[edge] - law._mean) ** 2))
        edges = [np.where(weights[edge] > 0, weights[edge] * x, 0).sum(axis=0) for x in (1, spreads, squares)]
        return Found(law, np.array(np.broadcast_arrays(*edges)))


def _table(shape: nodes.Shape, values: np.ndarray, weights: np.ndarray) -> Table:
    states, probabilities = [], []
    for column, weight in zip(values.T, np.broadcast_to(weights, values.shape).T, strict=True):
        found, back = np.unique(column[weight > 0], return_inverse=True)
        states.append(found)
        probabilities.append(np.bincount(back, weight[weight > 0]))
    return Table(shape, states, probabilities)


class Derived(Query):
    """A table that follows from another query's law."""

    def __init__(self, source: Query, shape: nodes.Shape, derive: Callable[[Law], np.ndarray]) -> None:
        self.source, self.shape, self.derive = source, shape, derive
        self.method, self.numerical, self.rough = source.method, source.numerical, source.rough

    def cost(self, grid: Grid) -> tuple[float, float]:
        return self.source.cost(grid)

    def gather(self, state: State, grid: Grid, weights: np.ndarray) -> Arrays:
        return self.source.gather(state, grid, weights)

    def finish(self, arrays: Arrays, grid: Grid) -> Found:
        found = self.source.finish(arrays, grid)
        tables = self.derive(found.law).reshape(math.prod(self.shape), -1)
        law = Table(self.shape, [np.arange(tables.shape[1])] * len(tables), list(tables))
        return Found(law, np.full((3, 1), found.edges[0].max()))


def components(outputs: Sequence[Node], family: str, reduced: Reduced) -> Components:
    """A family whose parameters are some nodes of one shape."""
    shape, is_integer = outputs[0].shape, outputs[0].is_integer
    if any(reduced.blocks_of(output) for output in outputs):
        expansion = Expansion(outputs, reduced)
        return Components(
            shape,
            "quadrature" if expansion.dimension else Elimination.method,
            family,
            expansion,
            is_integer=is_integer,
        )
    program = Program(outputs)
    method = "quadrature" if _is_continuous(outputs, reduced) else Elimination.method
    return Components(
        shape,
        method,
        family,
        lambda s: [nodes.rows(x, s.points) for x in program(s.given)],
        is_integer=is_integer,
    )


def _is_continuous(outputs: Sequence[Node], reduced: Reduced) -> bool:
    return any(not source.is_integer for output in outputs for source in output.inputs)


def normal(node: Node, noise: Node | None, reduced: Reduced) -> Components | None:
    """For a node that is linear in Gaussian variables, plus any independent noise of some sd."""
    sd = noise or nodes.constant(np.zeros(node.shape))
    match reduced.blocks_of(node), reduced.blocks_of(sd):
        case [Gaussian() as block], [] if block.degree(node) == 1:
            program = Program([sd])

            def moments(state: State) -> Arrays:
                means, sds = state.parts[block].moments(node)
                return means, np.hypot(
                    sds, nodes.rows(program(state.given)[0], state.points)
                ) if noise else sds

            return Components(node.shape, block.method, "norm", moments)
        case [Nested() as nest], others if others in ([], [nest]) and nest.gaussian.degree(node) == 1:
            branches = Branches(nest, node, sd)
            return Components(node.shape, Gaussian.method, branches.family, branches)
    return None


def multiple(node: Node, reduced: Reduced) -> Components | None:
    """For elements of a conjugate variable, perhaps repeated, or for positive multiples of a gamma one's."""
    block, source, index, factor = (
        reduced.block(Conjugate, node),
        node,
        nodes.positions(node),
        nodes.constant(1.0),
    )
    members = {member.variable.value: member for member in block.members} if block else {}
    while block and source not in members:
        inner = [arg for arg in source.args if reduced.blocks_of(arg)]
        if len(inner) != 1 or source.kind not in ("take", "reshape", "identity", "mul"):
            return None
        for other in (arg for arg in source.args if arg is not inner[0]):
            if other.inputs or not (other.value > 0).all():
                return None
            factor = nodes.elementwise("mul", factor, nodes.take(nodes.broadcast(other, source.shape), index))
        moved = nodes.positions(inner[0])
        moved = (
            source.detail
            if source.kind == "take"
            else np.broadcast_to(moved, source.shape)
            if source.kind == "mul"
            else moved
        )
        source, index = inner[0], np.asarray(moved.ravel()[index])
    if not block or (members[source].family.shares and not factor.equals(1)):
        return None
    family, variable = members[source].family, members[source].variable

    def parameters(state: State) -> Arrays:
        arguments = family.marginals(state.parts[block].laws[variable][1])[1]
        found = [np.broadcast_to(x, (len(x), source.size))[:, index.ravel()] for x in arguments]
        return found if family.shares else [*found[:2], found[2] * factor.value.ravel()]

    return Components(node.shape, block.method, "beta" if family.shares else family.name, parameters)


def query(node: Node, reduced: Reduced) -> Query:
    """How to find the law of a node."""
    if linear := normal(node, None, reduced):
        return linear
    if (nest := reduced.block(Nested, node)) and node is nest.variable.value:
        if nest.sign:
            family = "gamma" if nest.sign > 0 else "invgamma"
            return Components(node.shape, Conjugate.method, family, lambda s: s.parts[nest].gamma())
        return Probabilities(node.shape, nest.probes, lambda s: s.parts[nest].table())
    variable = next((v for v in reduced.block_of if v.value is node), None)
    if variable and (summing := reduced.block(Elimination, node)):
        return Probabilities(
            node.shape, summing.states[variable], lambda s: s.parts[summing].marginals[variable]
        )
    if named := multiple(node, reduced):
        return named
    continuous = _is_continuous([node], reduced)
    if continuous and (difference := _difference(node)):
        source = query(difference[0], reduced)
        return Derived(source, node.shape, lambda law: _sides(law, flipped=difference[1]))
    try:
        found = components([node], "point", reduced)
    except Intractable:
        if not (summed := additive(node, reduced)):
            raise
        return Probabilities(node.shape, *summed)
    found.is_integer |= not continuous
    found.rough = continuous and (node.is_integer or corners.may_have_corner(node))
    return found


def _difference(node: Node) -> tuple[Node, bool] | None:
    """For the indicator of an inequality: a node that is positive where it holds, or else where it fails."""
    while node.kind in ("identity", "reshape") or (
        node.kind == "switch"
        and node.args[1].equals(1)
        and node.args[2].equals(0)
        and node.args[0].size == node.size
    ):
        node = node.args[0]
    if node.kind not in ("gt", "ge", "lt", "le"):
        return None
    sides = node.args if node.kind in ("gt", "le") else node.args[::-1]
    return nodes.elementwise("sub", *sides), node.kind in ("ge", "le")


def _sides(law: Law, *, flipped: bool) -> np.ndarray:
    below = np.ravel(law.cdf(0.0))
    return np.stack([below, 1 - below][:: -1 if flipped else 1], axis=1)

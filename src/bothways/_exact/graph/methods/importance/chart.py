"""The coordinates in which points are proposed. They are PyMC's, but for a packed Cholesky factor.

There PyMC takes the logarithm of each diagonal entry, and leaves the others as they are. Those shrink with
the diagonal of their row, which makes a funnel of every LKJ prior. So here a row is given by the logarithm of
its length and the inverse hyperbolic tangents of its partial correlations, which are independent
under that prior.

Reference: Lewandowski, Kurowicka and Joe, "Generating random correlation matrices based on vines" (2009).
"""

import math
from dataclasses import replace

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values, constant, elementwise
from bothways._exact.graph.model.factor_graph import Factor, FactorGraph, Role


class Chart:
    """``graph`` is a graph in the new coordinates. Values are shaped (point, probe, ...)."""

    def __init__(self, graph: FactorGraph) -> None:
        self._coordinates = [variable.coordinate for variable in graph.variables]
        packed = [variable for variable in graph.variables if variable.support.is_packed_cholesky]
        self._new = {v.coordinate: Node("input", (), v.coordinate.shape) for v in packed}
        outward = {old: _outward(new) for old, new in self._new.items()}
        self._outward = Program(outward.get(old, old) for old in self._coordinates)
        self._inward = Program(_inward(old) for old in self._new)
        jacobians = [Factor(_log_jacobian(self._new[v.coordinate]), v.name, Role.JACOBIAN) for v in packed]
        self._log_jacobian = Program(factor.node for factor in jacobians)

        old = [*(factor.node for factor in graph.factors), *(variable.value for variable in graph.variables)]
        copies = dict(zip(old, nodes.substitute(old, outward), strict=True))
        variables = [
            replace(v, coordinate=self._new.get(v.coordinate, v.coordinate), value=copies[v.value])
            for v in graph.variables
        ]
        self.graph = replace(
            graph,
            variables=tuple(variables),
            factors=(*(replace(factor, node=copies[factor.node]) for factor in graph.factors), *jacobians),
            starts=self.inward(graph.starts),
            hints=self.inward(graph.hints) if graph.hints else {},
        )

    def outward(self, values: Values) -> dict[Node, np.ndarray]:
        """Return PyMC's coordinates, from the new ones."""
        return dict(zip(self._coordinates, self._outward(values), strict=True))

    def inward(self, values: Values) -> dict[Node, np.ndarray]:
        """Return some values, which hold PyMC's coordinates, with the new ones as well."""
        return {**values, **dict(zip(self._new.values(), self._inward(values), strict=True))}

    def log_jacobian(self, values: Values) -> np.ndarray:
        """Return the log volume that a unit of the new coordinates has in PyMC's, shaped (point, probe)."""
        return nodes.total(self._log_jacobian(values))


def _layout(packed: Node) -> tuple[Node, np.ndarray, np.ndarray]:
    """Return which entries lie off the diagonal, and for each pair whether they share a row, and in order."""
    rows, columns = np.tril_indices(math.isqrt(2 * packed.shape[-1]))
    is_same_row = rows[:, None] == rows
    return constant(rows != columns), is_same_row, is_same_row & (columns[:, None] < columns)


def _sums(node: Node, is_added: np.ndarray) -> Node:
    """Return sums over the last axis. ``is_added`` is shaped (entry, sum)."""
    stack = nodes.reshape(node, (node.size // len(is_added), len(is_added)))
    return nodes.reshape(nodes.matmul(stack, constant(is_added.astype(float))), node.shape)


def _log_lengths(new: Node) -> Node:
    """Return the log length of what remains of its row, from each entry on."""
    is_off, is_same_row, is_before = _layout(new)
    log_cosh = elementwise(
        "sub", elementwise("logaddexp", new, elementwise("neg", new)), constant(math.log(2))
    )
    log_sds = _sums(new, is_same_row & ~is_off.value[0, 0, :, None])
    return elementwise("sub", log_sds, _sums(log_cosh, is_before))


def _outward(new: Node) -> Node:
    log_lengths = _log_lengths(new)
    entries = elementwise("mul", elementwise("exp", log_lengths), elementwise("tanh", new, kernel=np.tanh))
    return elementwise("switch", _layout(new)[0], entries, log_lengths)


def _inward(old: Node) -> Node:
    is_off, is_same_row, is_before = _layout(old)
    squares = elementwise("sqr", elementwise("switch", is_off, old, elementwise("exp", old)))
    rests, sds = (elementwise("sqrt", _sums(squares, each)) for each in (is_before.T, is_same_row))
    angles = elementwise("arcsinh", elementwise("truediv", old, rests), kernel=np.arcsinh)
    return elementwise("switch", is_off, angles, elementwise("log", sds))


def _log_jacobian(new: Node) -> Node:
    return elementwise("switch", _layout(new)[0], _log_lengths(new), constant(0.0))

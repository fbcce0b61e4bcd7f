"""Nodes that add up functions of single elements, such as the number of sites that are occupied.

The graph proves that such a node is f(x) = f(x⁰) + Σ_i g_i(x_i), where x⁰ has every element at its first
state. Moving one element at a time then gives each g_i in full. If these are multiples of one unit, the
node's values lie on a lattice, and its law is that of a total of whole numbers.
"""

from dataclasses import dataclass

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.nodes import Node, Program
from bothways._exact.graph.methods.elimination.conditional import SummedConditional
from bothways._exact.graph.methods.elimination.convolution import Offsets
from bothways._exact.graph.methods.elimination.tables import Elements

MAX_TOTALS = 64  # The elements of a node. Each takes its own pass through the tree.
MAX_VALUES = 2**12  # On the lattice. The time grows as their square.
MAX_PROBED_NUMBERS = 2**26  # Computed in moving each element to each state; about a second's work.
_BATCH_NUMBERS = 2**22  # Held at once in doing so.
_ROUNDING = 1e-12  # Relative to the largest value: a difference this small is taken for rounding.
_MAX_SLACK = 1e-6  # In units of the lattice. If rounding could pass this, the lattice cannot be told.


@dataclass(frozen=True, eq=False)
class Totals:
    """The elements of a node, as totals on one lattice.

    Attributes
    ----------
    values
        The lattice, in rising order.
    lowest, offsets
        For each element of the node: the position of its least value, and what is added to that position.
    """

    values: np.ndarray
    lowest: list[int]
    offsets: list[Offsets]

    def probabilities(self, conditional: SummedConditional) -> np.ndarray:
        """Return the probability of each value, shaped (point, element of the node, value)."""
        table = np.zeros((len(conditional.log_normaliser), len(self.lowest), len(self.values)))
        for row, (lowest, offsets) in enumerate(zip(self.lowest, self.offsets, strict=True)):
            law = conditional.total_probabilities(offsets)
            table[:, row, lowest : lowest + law.shape[1]] = law
        return table


def as_totals(node: Node, elements: Elements) -> Totals | None:
    """Return the form of a node of these elements alone, if it is additive and takes few enough values."""
    if not 0 < node.size <= MAX_TOTALS or not _is_additive(node):
        return None
    probed = _probe(node, elements)
    if probed is None:
        return None
    base, moves = probed
    # Each of the node's elements may start anywhere on the lattice, so their differences count as moves.
    differences = np.concatenate([base - base[0], *(move.ravel() for move in moves.values())])
    unit = _common_unit(differences, np.abs(base).max() + np.abs(differences).max())
    if unit is None:
        return None

    steps = {element: np.round(move / unit).astype(int) for element, move in moves.items()}
    starts = np.round((base - base[0]) / unit).astype(int)
    lowest = starts + sum(step.min(axis=0) for step in steps.values())
    highest = starts + sum(step.max(axis=0) for step in steps.values())
    if highest.max() - lowest.min() >= MAX_VALUES:
        return None
    values = _lattice(base[0], unit, np.arange(lowest.min(), highest.max() + 1))
    offsets: list[Offsets] = [
        {element: step[:, row] - step[:, row].min() for element, step in steps.items() if step[:, row].any()}
        for row in range(node.size)
    ]
    return Totals(
        values.astype(int) if node.is_integer else values, (lowest - lowest.min()).tolist(), offsets
    )


def _is_linear(node: Node) -> bool:
    """Return whether an operation is affine in those of its arguments that vary."""
    if node.kind in ("mul", "matmul"):
        return sum(bool(arg.inputs) for arg in node.args) == 1
    if node.kind == "truediv":
        return not node.args[1].inputs
    return node.kind in (*nodes.MOVES, "add", "sub", "neg", "sum", "cumsum", "scatter")


def _is_additive(node: Node) -> bool:
    """Return whether a node is affine in parts, each element of which depends on at most one element."""
    nonlinear = {other for other in nodes.ancestors([node]) if not _is_linear(other)}
    parts = [other for other in nodes.ancestors([node], nonlinear) if other in nonlinear and other.inputs]
    patterns = dependence(parts, list(node.inputs))
    return all(np.diff(pattern.indptr).max(initial=0) <= 1 for pattern in patterns)


@np.errstate(all="ignore")
def _probe(node: Node, elements: Elements) -> tuple[np.ndarray, dict[int, np.ndarray]] | None:
    """Return f(x⁰), flat, and each g_i, shaped (state, element of the node); None if that takes too long."""
    program = Program([node])
    involved = {v: states for v, states in elements.values.items() if v.coordinate in node.inputs}
    if program.width * sum(v.value.size * len(states) for v, states in involved.items()) > MAX_PROBED_NUMBERS:
        return None
    first = {v.coordinate: np.full((1, 1, *v.value.shape), states[0]) for v, states in involved.items()}
    base = program(first)[0].ravel().astype(float)

    moves: dict[int, np.ndarray] = {}
    for variable, states in involved.items():
        size = variable.value.size
        step = max(1, _BATCH_NUMBERS // (program.width * len(states)))
        for start in range(0, size, step):
            moved = np.arange(start, min(start + step, size))
            probes = np.where(moved[:, None, None] == np.arange(size), states[:, None], states[0])
            probes = probes.reshape(len(moved), len(states), *variable.value.shape)
            results = nodes.flat(program({**first, variable.coordinate: probes})[0]) - base
            results = np.broadcast_to(results, (len(moved), len(states), node.size))
            moves.update(zip((elements.starts[variable] + moved).tolist(), results, strict=True))
    return base, moves


def _common_unit(differences: np.ndarray, magnitude: float) -> float | None:
    """Return a unit of which some differences, between numbers of some magnitude, are all small multiples."""
    if not np.isfinite(differences).all():
        return None
    sizes, rounding = np.abs(differences), _ROUNDING * magnitude
    if magnitude < 2**53 and np.array_equal(sizes, np.round(sizes)):  # Doubles hold these integers exactly.
        unit, rounding = float(np.gcd.reduce(sizes.astype(int))) or 1.0, 0.0
    elif sizes.any():
        unit = float(sizes[sizes > 0].min())
    else:
        return None
    if rounding > _MAX_SLACK * unit or sizes.max() > MAX_VALUES * unit:
        return None
    return unit if np.abs(sizes - unit * np.round(sizes / unit)).max() <= rounding else None


def _lattice(origin: float, unit: float, positions: np.ndarray) -> np.ndarray:
    """Return origin + unit × positions. A mean comes out as a total over a count, to the last digit."""
    count = round(1 / unit) if unit > 2.0**-53 else 0
    numerator = round(origin * count)
    is_mean = abs(count * unit - 1) < _ROUNDING and abs(origin * count - numerator) <= _ROUNDING * abs(
        numerator
    )
    return (float(numerator) + positions) / count if is_mean else origin + unit * positions

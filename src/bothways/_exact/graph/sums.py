"""The law of a total over many discrete elements, from its characteristic function."""

from collections.abc import Callable

import numpy as np

from bothways._exact.graph.discrete import Elimination
from bothways._exact.graph.expr import dependence, nodes
from bothways._exact.graph.expr.nodes import Node, Program
from bothways._exact.graph.reduction import Reduced
from bothways._exact.graph.rule import State

_MOST_VALUES = 2**12
_MOST_PROBED = 2**24


def _is_linear(node: Node) -> bool:
    varying = [arg for arg in node.args if arg.inputs]
    scaling = node.kind in ("mul", "matmul") or (node.kind == "truediv" and not node.args[1].inputs)
    return node.kind in (*nodes.MOVES, "add", "sub", "neg", "sum") or (scaling and len(varying) == 1)


def additive(node: Node, reduced: Reduced) -> tuple[np.ndarray, Callable[[State], np.ndarray]] | None:
    """The values and the table of a sum of functions of single elements, if its values are evenly spaced."""
    block = reduced.block(Elimination, node)
    if (
        block is None
        or node.size > 1
        or not node.inputs <= (inputs := {v.coordinate for v in block.variables})
    ):
        return None
    stops = {other for other in nodes.ancestors([node]) if not _is_linear(other)}
    parts = [other for other in nodes.ancestors([node], stops) if other in stops]
    if any(np.diff(p.indptr).max(initial=0) > 1 for p in dependence.dependence(parts, list(inputs))):
        return None
    program = Program([node])
    base = {v.coordinate: np.full((1, 1, *v.value.shape), block.states[v][0]) for v in block.variables}
    start = program(base)[0].item()
    steps: dict[int, np.ndarray] = {}
    for variable in (v for v in block.variables if v.coordinate in node.inputs):
        states, size = block.states[variable], variable.value.size
        if size**2 * len(states) > _MOST_PROBED:
            return None
        probes = np.where(np.eye(size, dtype=bool)[:, None], states[:, None], states[0])
        totals = program({**base, variable.coordinate: probes.reshape(size, -1, *variable.value.shape)})[0]
        steps |= {block.starts[variable] + i: row - start for i, row in enumerate(totals.reshape(size, -1))}
    moves = np.abs(np.concatenate(list(steps.values())))
    unit = 1 if node.is_integer else moves[moves > 1e-12 * moves.max()].min(initial=np.inf)
    if not np.allclose(moves / unit, np.round(moves / unit), rtol=0, atol=1e-9):
        return None
    counts = {element: np.round(row / unit) for element, row in steps.items()}
    lowest = sum(row.min() for row in counts.values())
    if (length := int(sum(row.max() for row in counts.values()) - lowest) + 1) > _MOST_VALUES:
        return None

    def table(state: State) -> np.ndarray:
        turns = -2j * np.pi * np.arange(length // 2 + 1) / length
        waves = [
            state.parts[block].expectation({e: t * (row - row.min()) for e, row in counts.items()})
            for t in turns
        ]
        return np.fft.irfft(np.stack(waves, axis=1), length)[:, None]

    ones = round(1 / unit)  # A mean is a total over a count, to the last digit.
    steps_taken = lowest + np.arange(length)
    return start + (
        steps_taken / ones if ones and abs(ones * unit - 1) < 1e-12 else steps_taken * unit
    ), table

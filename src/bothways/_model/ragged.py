"""Steps whose shape differs between points, as that of ``y[:k]`` or of ``x[x > 0]`` does.

PyTensor's ``Blockwise`` writes each point's result into an array shaped for the first. A result of one
element is then silently repeated or dropped. Here any difference in shape raises ``RaggedError``, on which
the caller takes one point at a time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise

from bothways._model.batch_rules import perform


class RaggedError(ValueError):
    """A step's results differ in shape between points, and cannot be stacked."""


@node_rewriter([Blockwise])
def stack_strictly(graph: Any, node: Apply) -> list[Any] | None:
    """Replace a ``Blockwise`` whose results may differ in shape."""
    core = node.op.core_op
    lead = node.op.batch_ndim(node)
    has_static_shapes = all(None not in v.type.shape[lead:] for v in node.outputs)
    if getattr(core, "gufunc_signature", None) or has_static_shapes:
        return None
    if isinstance(core, Scan) and not core.info.as_while and all(node.inputs[0].type.broadcastable):
        return None  # Every point takes as many steps.
    step = core.make_node(*(pt.tensor(dtype=v.dtype, shape=v.type.shape[lead:]) for v in node.inputs))
    return Apply(_StrictBlockwise(step, lead), node.inputs, [v.type() for v in node.outputs]).outputs


class _StrictBlockwise(Op):
    """Takes a step at each place along the first ``lead`` axes, and insists on one shape of result."""

    def __init__(self, step: Apply, lead: int) -> None:
        self.step = step
        self.lead = lead

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Sequence[list[Any]]) -> None:
        batch = np.broadcast_shapes(*(x.shape[: self.lead] for x in inputs))
        arrays = [np.broadcast_to(x, batch + x.shape[self.lead :]) for x in inputs]
        rows: list[list[np.ndarray]] = []
        for place in np.ndindex(batch):
            rows.append(perform(self.step, [x[*place, ...] for x in arrays]))
            if any(new.shape != old.shape for new, old in zip(rows[-1], rows[0], strict=True)):
                raise RaggedError(f"the shape of {self.step.op} differs between points")
        for cell, variable, column in zip(outputs, node.outputs, zip(*rows, strict=True), strict=True):
            cell[0] = np.array(column, variable.dtype).reshape(batch + column[0].shape)

"""A model's logp in double precision throughout, and a measure of the rounding that is left.

Under PyMC 5 a constant such as 3 or 3.0 has the smallest type that holds it, and its reciprocal, root or
logarithm is then rounded to single precision. That error, near 1e-8, is nothing to a sampler, but the density
check would blame it on the user's formula.

What is left is measured by stochastic arithmetic: the result of every step is moved by a few units in its
last place, and the logp is seen to move. That finds cancellation and ill-conditioning alike.

Reference: Parker, "Monte Carlo arithmetic" (1997).
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.basic import SequentialGraphRewriter, graph_rewriter, in2out, node_rewriter
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scalar import BinaryScalarOp, Cast, float64
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise

from bothways._core import internals
from bothways._model.evaluation import interpreting
from bothways._model.labelled import is_labelled

# The size of a planted error, in units in the last place. A real one is under 1, which leaves room for an
# unlucky trial.
_ERROR_ULPS = 16
# A small error in the input of these would make a large one in their result, so they are given none.
_DISCONTINUOUS_OPS = {
    "Floor",
    "Ceil",
    "Trunc",
    "Sign",
    "RoundHalfToEven",
    "RoundHalfAwayFromZero",
    "IntDiv",
    "Mod",
}
# These round nothing.
_EXACT_OPS = {"DimShuffle", "Reshape", "Subtensor", "SpecifyShape", "Alloc", "Switch", "Neg", "Abs", "Cast"}


def unrounded_logps(variables: Sequence[Any], values: Mapping[Any, Any]) -> list[Any]:
    """Return the logp graph of each random variable at its value, with no transform.

    Arithmetic on single precision constants is left in the graph, for ``in_double_precision`` to widen.
    """
    rewriter = SequentialGraphRewriter(
        in2out(_unfold),
        _hide_constants,
        internals.logp_rewriter(),
    )
    return transformed_conditional_logp(
        variables, rvs_to_values=dict(values), rvs_to_transforms={}, ir_rewriter=rewriter
    )


def in_double_precision(output: Any) -> Any:
    """Return a copy of a graph with each single precision step widened."""
    return _rebuilt([output], {})[0]


def shaken(output: Any, trial: Any, *, single: bool) -> Any:
    """Return a copy of a graph with an error at each step, which ``trial``, from 1 to 2, seeds and scales.

    Constants are taken to have been rounded to double precision or, under ``single``, to their own.
    Conditions, counts and indices come from the graph as it was, so no error flips a branch.
    """
    copies: dict[Any, Any] = {}
    rng = np.random.default_rng(0)

    def shake(v: Any, dtype: str) -> Any:
        size = _ERROR_ULPS * float(np.finfo(dtype).eps) * rng.uniform(0.5, 1)
        return Elemwise(_Shake())(v, trial * np.float64(size))

    for v in filter(_is_real, graph_inputs([output])):
        is_exact = isinstance(v, Constant) and (v.data == np.round(v.data)).all()
        if not is_exact:
            copies[v] = shake(v, v.dtype if single else "float64").astype(v.dtype)
    for node in toposort([output]):
        inputs = [copies.get(v, v) for v in node.inputs]
        op_name = type(getattr(node.op, "scalar_op", node.op)).__name__
        if op_name == "Pow":  # A negative number has only whole powers.
            inputs[1] = node.inputs[1]
        if any(map(_is_real, node.outputs)) and op_name not in _DISCONTINUOUS_OPS:
            results = node.clone_with_new_inputs(inputs, strict=False).outputs
            for old, new in zip(node.outputs, results, strict=True):
                if _is_real(old):
                    copies[old] = new if op_name in _EXACT_OPS else shake(new, new.dtype).astype(new.dtype)
    return copies.get(output, output)


def jolted(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return values with relative errors of up to ``size``, which are a hash of their bits.

    Equal values get equal errors, so these add up as real ones do.
    """
    key = np.asarray(size, float).view(np.int64) | 1
    errors = np.asarray(values, float).view(np.int64) * key * (size / 2**63)
    errors += 1
    errors *= values
    return errors


class _Shake(BinaryScalarOp):
    """The scalar Op of ``jolted``, which PyTensor finds by its name."""

    nfunc_spec = (f"{__name__}.jolted", 2, 1)

    def output_types(self, types: Sequence[Any]) -> list[Any]:
        return [float64]


def _is_real(variable: Any) -> bool:
    return isinstance(variable.type, pt.TensorType) and variable.dtype.startswith("float")


def _rebuilt(outputs: Sequence[Any], copies: dict[Any, Any]) -> list[Any]:
    """Return widened copies of some graphs. ``copies`` gains the copy of each variable on the way."""
    for node in toposort(outputs, blockers=list(copies)):
        if isinstance(node.op, OpFromGraph) and any(map(_is_narrow, [*node.inputs, *node.outputs])):
            results = _rebuilt(internals.inlined(node), copies)
        else:
            results = _widened(node, [copies.get(v, v) for v in node.inputs])
        copies.update(zip(node.outputs, results, strict=True))
    return [copies.get(v, v) for v in outputs]


def _widened(node: Any, inputs: list[Any]) -> list[Any]:
    """Return the outputs of a node in double precision, given its inputs as they were widened."""
    op = node.op
    if isinstance(op, HasInnerGraph):  # A loop, whose inputs have fixed types.
        pairs = zip(inputs, node.inputs, strict=True)
        inputs = [v.astype(old.dtype) if _is_narrow(old) else v for v, old in pairs]
    elif _is_narrow(node.outputs[0]):
        inputs = [pt.cast(v, "float64") if _is_operand(node, v) else v for v in inputs]
        # These three name the type of their result.
        if isinstance(op, Elemwise) and isinstance(op.scalar_op, Cast):
            return [pt.cast(inputs[0], "float64")]
        if isinstance(op, CAReduce):
            return [op.clone(dtype="float64", acc_dtype="float64")(*inputs)]
        if isinstance(op, MakeVector):
            return [MakeVector("float64")(*inputs)]
    if inputs == node.inputs:
        return node.outputs
    return node.clone_with_new_inputs(inputs, strict=False).outputs


def _is_narrow(variable: Any) -> bool:
    return getattr(variable, "dtype", "") in ("float16", "float32")


def _is_operand(node: Any, variable: Any) -> bool:
    """Return whether an input is a number to compute with, and not a condition, an index or a shape."""
    return _is_narrow(variable) or (isinstance(node.op, Elemwise) and variable.dtype != "bool")


@node_rewriter([SymbolicRandomVariable])
def _unfold(graph: Any, node: Any) -> list[Any] | None:
    """Replace a ``CustomDist`` by a copy of its inner graph."""
    return internals.inlined_distribution(graph, node) if internals.has_derived_logp(node.op) else None


@graph_rewriter
def _hide_constants(graph: Any) -> None:
    """Turn the constant operands of single precision steps into shared variables.

    PyMC folds constants as it derives a logp, before they could be widened. It leaves shared values alone.
    """
    for node in graph.toposort():
        # Broadcasting rounds nothing, and PyMC needs to see an exponent through it.
        if _is_narrow(node.outputs[0]) and not isinstance(node.op, DimShuffle):
            for place, v in enumerate(node.inputs):
                if _is_operand(node, v) and all(isinstance(source, Constant) for source in graph_inputs([v])):
                    with interpreting():
                        hidden = pytensor.shared(v.eval(), shape=v.type.shape)
                    if is_labelled(v):
                        hidden = v.type.filter_variable(hidden)
                    graph.change_node_input(node, place, hidden, import_missing=True)

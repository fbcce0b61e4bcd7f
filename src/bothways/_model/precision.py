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

_UNITS = 16  # In the last place. A real error is under one, which leaves room for an unlucky trial.
_JUMPS = {"Floor", "Ceil", "Trunc", "Sign", "RoundHalfToEven", "RoundHalfAwayFromZero", "IntDiv", "Mod"}
_EXACT = {"DimShuffle", "Reshape", "Subtensor", "SpecifyShape", "Alloc", "Switch", "Neg", "Abs", "Cast"}


def unrounded_logps(variables: Sequence[Any], values: Mapping[Any, Any]) -> list[Any]:
    """The logp of each random variable, with no transform, and with what is single precision left undone."""
    rewriter = SequentialGraphRewriter(
        in2out(_unfold),
        _hide_constants,
        internals.logp_rewriter(),
    )
    return transformed_conditional_logp(
        variables, rvs_to_values=dict(values), rvs_to_transforms={}, ir_rewriter=rewriter
    )


def in_double_precision(output: Any) -> Any:
    """The same graph, with each single precision step widened."""
    return _rebuilt([output], {})[0]


def shaken(output: Any, trial: Any, *, single: bool) -> Any:
    """The same graph with an error at each step, which ``trial``, from 1 to 2, seeds and scales.

    Constants are taken to have been rounded to double precision or, under ``single``, to their own.
    Conditions, counts and indices come from the graph as it was, so no error flips a branch.
    """
    moved: dict[Any, Any] = {}
    salts = np.random.default_rng(0)

    def shake(v: Any, dtype: str) -> Any:
        size = _UNITS * float(np.finfo(dtype).eps) * salts.uniform(0.5, 1)
        return Elemwise(_Shake())(v, trial * np.float64(size))

    for v in filter(_is_real, graph_inputs([output])):
        if not (isinstance(v, Constant) and (v.data == np.round(v.data)).all()):
            moved[v] = shake(v, v.dtype if single else "float64").astype(v.dtype)
    for node in toposort([output]):
        inputs = [moved.get(v, v) for v in node.inputs]
        step = type(getattr(node.op, "scalar_op", node.op)).__name__
        if step == "Pow":  # A negative number has only whole powers.
            inputs[1] = node.inputs[1]
        if any(map(_is_real, node.outputs)) and step not in _JUMPS:
            results = node.clone_with_new_inputs(inputs, strict=False).outputs
            for old, new in zip(node.outputs, results, strict=True):
                if _is_real(old):
                    moved[old] = new if step in _EXACT else shake(new, new.dtype).astype(new.dtype)
    return moved.get(output, output)


def jolted(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Relative errors of up to ``size``. Equal values get equal errors, so they add up as real ones do."""
    key = np.asarray(size, float).view(np.int64) | 1
    errors = np.asarray(values, float).view(np.int64) * key * (size / 2**63)
    errors += 1
    errors *= values
    return errors


class _Shake(BinaryScalarOp):
    nfunc_spec = (f"{__name__}.jolted", 2, 1)

    def output_types(self, types: Sequence[Any]) -> list[Any]:
        return [float64]


def _is_real(variable: Any) -> bool:
    return isinstance(variable.type, pt.TensorType) and variable.dtype.startswith("float")


def _rebuilt(outputs: Sequence[Any], known: dict[Any, Any]) -> list[Any]:
    for node in toposort(outputs, blockers=list(known)):
        if isinstance(node.op, OpFromGraph) and any(map(_is_narrow, [*node.inputs, *node.outputs])):
            results = _rebuilt(internals.inlined(node), known)
        else:
            results = _widened(node, [known.get(v, v) for v in node.inputs])
        known.update(zip(node.outputs, results, strict=True))
    return [known.get(v, v) for v in outputs]


def _widened(node: Any, inputs: list[Any]) -> list[Any]:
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
    return node.outputs if inputs == node.inputs else node.clone_with_new_inputs(inputs, strict=False).outputs


def _is_narrow(variable: Any) -> bool:
    return getattr(variable, "dtype", "") in ("float16", "float32")


def _is_operand(node: Any, variable: Any) -> bool:
    """Whether an input is a number to compute with, and no condition, index or shape."""
    return _is_narrow(variable) or (isinstance(node.op, Elemwise) and variable.dtype != "bool")


@node_rewriter([SymbolicRandomVariable])
def _unfold(graph: Any, node: Any) -> list[Any] | None:
    """Replace a ``CustomDist`` by a copy of its inner graph."""
    return internals.inlined_distribution(graph, node) if internals.has_derived_logp(node.op) else None


@graph_rewriter
def _hide_constants(graph: Any) -> None:
    """PyMC folds constants as it derives a logp, before they could be widened. It leaves shared values be."""
    for node in graph.toposort():
        # Broadcasting rounds nothing, and PyMC needs to see an exponent through it.
        if _is_narrow(node.outputs[0]) and not isinstance(node.op, DimShuffle):
            for place, v in enumerate(node.inputs):
                if _is_operand(node, v) and all(isinstance(source, Constant) for source in graph_inputs([v])):
                    with interpreting():
                        hidden = pytensor.shared(v.eval(), shape=v.type.shape)
                    if hasattr(v.type, "dims"):  # It is of ``pymc.dims``.
                        hidden = v.type.filter_variable(hidden)
                    graph.change_node_input(node, place, hidden, import_missing=True)

"""Reductions, sorts and linear algebra as nodes.

Each translation takes an application and its arguments. It returns a node for each output, or None if the
application has an option that it does not cover. Those in ``MATRIX_RULES`` also take stacks of matrices.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from bothways._exact.graph.expr import algebra, catalogue, nodes, scalars
from bothways._exact.graph.expr.nodes import Kernel, Node, Shape, constant, elementwise, reshape, take

TracingRule = Callable[[Any, Sequence[Node]], list[Node] | None]

_REDUCTIONS = {"add": "sum", "mul": "prod", "and": "all", "or": "any", "maximum": "max", "minimum": "min"}

# The floating-point operations for a matrix of order n, as multiples of n³.
_FLOPS = {"cholesky": 1 / 3, "determinant": 2 / 3, "inverse": 2, "eigenvalues": 4}


def _core(apply: Any) -> Any:
    return getattr(apply.op, "core_op", apply.op)


def _reduce(apply: Any, args: Sequence[Node]) -> list[Node] | None:
    op, node, dtype = apply.op, args[0], apply.outputs[0].dtype
    kind = _REDUCTIONS.get(catalogue.identify_scalar(op.scalar_op) or "")
    if kind is None or (kind in ("max", "min") and not node.size):  # Only then does ``op.initial`` matter.
        return None
    if kind in ("all", "any"):  # On integers these are bitwise.
        return [nodes.reduction(kind, node, op.axis)] if dtype == "bool" else None
    accumulator = op.acc_dtype or dtype
    if accumulator == "bool" and kind in ("sum", "prod"):
        return None
    if apply.inputs[0].dtype != "bool" or np.dtype(accumulator).kind == "f":
        node = scalars.cast(node, apply.inputs[0].dtype, accumulator)
    result = nodes.reduction(kind, node, op.axis)
    if kind in ("sum", "prod"):
        result = scalars.wrapped(result, accumulator)
    return [scalars.cast(result, accumulator, dtype)]


def _axes(axis: Any) -> list[int] | None:
    return None if axis is None else np.atleast_1d(axis).astype(int).tolist()


def _log_sum_exp(apply: Any, args: Sequence[Node]) -> list[Node]:
    return [nodes.reduction("logsumexp", nodes.as_float(args[0]), _axes(apply.op.axis))]


def _log_add_exp(apply: Any, args: Sequence[Node]) -> list[Node]:
    return [reduce(partial(elementwise, "logaddexp"), map(nodes.as_float, args))]


def _log_softmax(apply: Any, args: Sequence[Node]) -> list[Node]:
    node = nodes.as_float(args[0])
    return [elementwise("sub", node, nodes.reduction("logsumexp", node, _axes(apply.op.axis), keep=True))]


def _softmax(apply: Any, args: Sequence[Node]) -> list[Node]:
    return [elementwise("exp", _log_softmax(apply, args)[0])]


def _accumulate(apply: Any, args: Sequence[Node]) -> list[Node]:
    op = apply.op
    node = reshape(args[0], (args[0].size,)) if op.axis is None else args[0]
    kind, function = ("cumsum", np.cumsum) if op.mode == "add" else ("cumprod", np.cumprod)
    kernel = partial(function, axis=(op.axis or 0) % len(node.shape) + 2)
    return [Node(kind, [node], node.shape, kernel, is_integer=node.is_integer)]


def _sort(function: Kernel, apply: Any, args: Sequence[Node]) -> list[Node] | None:
    node = args[0]
    if any(arg.inputs for arg in args[1:]):
        return None
    axis = args[1].value.item() if len(args) > 1 else apply.op.axis  # PyTensor 2 passes it as an input.
    kernel = partial(function, axis=axis % len(node.shape) + 2, kind=apply.op.kind)
    is_integer = node.is_integer or function is np.argsort
    work = node.size * math.log2(1 + node.shape[axis])
    return [Node("opaque", [node], node.shape, kernel, is_integer=is_integer, work=work)]


def _argmax(apply: Any, args: Sequence[Node]) -> list[Node] | None:
    node, ndim = args[0], len(args[0].shape)
    if not node.size:
        return None
    gone = list(range(ndim) if apply.op.axis is None else apply.op.axis)
    kept = [axis for axis in range(ndim) if axis not in gone]
    shape = [node.shape[axis] for axis in kept]
    lines = take(node, nodes.positions(node).transpose(kept + gone).reshape(*shape, -1))
    return [Node("opaque", [lines], shape, partial(np.argmax, axis=-1), is_integer=True, work=node.size)]


def dot(left: Node, right: Node) -> Node:
    """Return the product of two vectors or matrices, or of two stacks of matrices."""
    is_row, is_column = len(left.shape) == 1, len(right.shape) == 1
    product = nodes.matmul(
        reshape(left, (1, left.size)) if is_row else left,
        reshape(right, (right.size, 1)) if is_column else right,
    )
    *stack, height, width = product.shape
    return reshape(product, stack + ([] if is_row else [height]) + ([] if is_column else [width]))


def _dot(apply: Any, args: Sequence[Node]) -> list[Node] | None:
    dtype = apply.outputs[0].dtype
    core_ndims = [len(axes) for axes in getattr(apply.op, "inputs_sig", ())]
    if dtype == "bool" or core_ndims not in ([], [2, 2]):
        return None
    left, right = (scalars.cast(arg, v.dtype, dtype) for arg, v in zip(args, apply.inputs, strict=True))
    return [scalars.wrapped(dot(left, right), dtype)]


def _transposed(node: Node) -> Node:
    return take(node, nodes.positions(node).mT)


def _factorised(kind: str, method: str, matrix: Node, shape: Shape, kernel: Kernel) -> Node:
    """Return a function of a stack of matrices that costs as much as one of the methods in ``_FLOPS``."""
    work = _FLOPS[method] * matrix.size * matrix.shape[-1] / nodes.FLOPS_PER_UNIT
    return Node(kind, [nodes.as_float(matrix)], shape, kernel, work=work)


def _lower_factor(matrix: Node, *, lower: bool) -> Node:
    """Return the lower Cholesky factor of a symmetric matrix of which only one triangle is read."""
    source = matrix if lower else _transposed(matrix)
    return _factorised("cholesky", "cholesky", source, matrix.shape, algebra.cholesky)


def _inverse(matrix: Node) -> Node:
    return _factorised("inverse", "inverse", matrix, matrix.shape, algebra.inverse)


def _cholesky(apply: Any, args: Sequence[Node]) -> list[Node]:
    lower = _core(apply).lower
    factor = _lower_factor(args[0], lower=lower)
    return [factor if lower else _transposed(factor)]


def _determinant(apply: Any, args: Sequence[Node]) -> list[Node]:
    return [_factorised("determinant", "determinant", args[0], args[0].shape[:-2], np.linalg.det)]


def _signed_log_determinant(apply: Any, args: Sequence[Node]) -> list[Node]:
    matrix, shape = args[0], args[0].shape[:-2]
    return [
        _factorised("opaque", "determinant", matrix, shape, lambda x: np.linalg.slogdet(x).sign),
        _factorised(
            "log_determinant", "determinant", matrix, shape, lambda x: np.linalg.slogdet(x).logabsdet
        ),
    ]


def _eigenvalues(apply: Any, args: Sequence[Node]) -> list[Node] | None:
    if len(args) > 1:
        return None
    kernel = partial(algebra.symmetric_eigenvalues, lower=_core(apply).lower)
    return [_factorised("opaque", "eigenvalues", args[0], args[0].shape[:-1], kernel)]


def _substituted(matrix: Node, right: Node, *, lower: bool) -> Node:
    """Return the solution of a triangular system."""
    shape = np.broadcast_shapes(matrix.shape[:-2], right.shape[:-2]) + right.shape[-2:]
    work = math.prod(shape) * matrix.shape[-1] / nodes.FLOPS_PER_UNIT
    return Node("solve", [matrix, right], shape, partial(algebra.solve_triangular, lower=lower), work=work)


def _solve_triangular(op: Any, matrix: Node, right: Node) -> Node:
    if op.unit_diagonal:
        places = np.where(np.eye(matrix.shape[-1], dtype=bool), matrix.size, nodes.positions(matrix))
        matrix = take(nodes.join([matrix, constant(1.0)]), places)
    return _substituted(matrix, right, lower=op.lower)


def _solve_factored(factor: Node, right: Node) -> Node:
    return _substituted(_transposed(factor), _substituted(factor, right, lower=True), lower=False)


def _solve_cholesky(op: Any, matrix: Node, right: Node) -> Node:
    return _solve_factored(matrix if op.lower else _transposed(matrix), right)


def _solve_general(op: Any, matrix: Node, right: Node) -> Node | None:
    if op.assume_a == "pos":
        return _solve_factored(_lower_factor(matrix, lower=op.lower), right)
    if op.assume_a in ("sym", "her"):  # Only one triangle is read.
        places, is_lower = nodes.positions(matrix), np.tri(matrix.shape[-1], dtype=bool)
        matrix = take(matrix, np.where(is_lower == op.lower, places, places.mT))
    elif op.assume_a != "gen":
        return None
    return nodes.matmul(_inverse(matrix), right)


def _solve(method: Callable[..., Node | None], apply: Any, args: Sequence[Node]) -> list[Node] | None:
    op = _core(apply)
    matrix, right = map(nodes.as_float, args)
    if op.b_ndim != 1:
        solution = method(op, matrix, right)
        return None if solution is None else [solution]
    column = method(op, matrix, reshape(right, (*right.shape, 1)))
    return None if column is None else [reshape(column, column.shape[:-1])]


MATRIX_RULES: dict[str, TracingRule] = {
    "Cholesky": _cholesky,
    "CholeskySolve": partial(_solve, _solve_cholesky),
    "Det": _determinant,
    "Dot": _dot,
    "Eigvalsh": _eigenvalues,
    "MatrixInverse": lambda apply, args: [_inverse(args[0])],
    "SLogDet": _signed_log_determinant,
    "Solve": partial(_solve, _solve_general),
    "SolveTriangular": partial(_solve, _solve_triangular),
}

RULES: dict[str, TracingRule] = {
    **MATRIX_RULES,
    **dict.fromkeys(("All", "Any", "CAReduce", "Max", "Min", "Prod", "Sum"), _reduce),
    "ArgSortOp": partial(_sort, np.argsort),
    "Argmax": _argmax,
    "CumOp": _accumulate,
    "LogAddExp": _log_add_exp,
    "LogSoftmax": _log_softmax,
    "LogSumExp": _log_sum_exp,
    "Softmax": _softmax,
    "SortOp": partial(_sort, np.sort),
}

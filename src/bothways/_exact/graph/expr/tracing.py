"""PyTensor's operations as nodes.

Loops are unrolled and inner graphs opened, so that the analyses see through them. Operations that only move
elements are run once on the elements' positions. An operation with no translation is run by PyTensor, a
point at a time, and the analyses assume the worst of it.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.random.type import RandomType

from bothways._core.errors import Intractable
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import algebra, indexing, nodes, scalars
from bothways._exact.graph.expr.nodes import Node, constant, elementwise, reduction, reshape, take

_REDUCTIONS = {"add": "sum", "mul": "prod", "and": "all", "or": "any", "maximum": "max", "minimum": "min"}
_UNCHANGED = (
    "ViewOp",
    "SpecifyShape",
    "ScalarFromTensor",
    "TensorFromScalar",
    "DeepCopyOp",
    "ZeroGrad",
    "DisconnectedGrad",
)
_MOVES = (
    "DimShuffle",
    "Reshape",
    "Alloc",
    "Subtensor",
    "AdvancedSubtensor",
    "AdvancedSubtensor1",
    "ExtractDiag",
    "Split",
    "Repeat",
    "JoinDims",
    "SplitDims",
)


class Tracer:
    """Translates graphs, given nodes for some of their variables and values for the shared ones."""

    def __init__(
        self,
        known: Mapping[Any, Any],
        shared: Mapping[Any, Any],
        budget: Budget,
        inputs: Mapping[Any, Node] | None = None,
    ) -> None:
        self.known, self.shared, self.budget = dict(known), shared, budget
        self.inputs = dict(inputs or {})
        self.pinned: set[Any] = set()
        self._data = {node: variable for variable, node in self.inputs.items()}

    def is_fixed(self, arg: Any) -> bool:
        """Return whether a traced value depends on nothing but data."""
        return not isinstance(arg, Node) or all(node in self._data for node in arg.inputs)

    def pin(self, arg: Any) -> Any:
        """Return a traced value as a constant if it depends on data alone, and record those data."""
        if not isinstance(arg, Node) or not arg.inputs or not self.is_fixed(arg):
            return arg
        self.pinned.update(self._data[node] for node in arg.inputs)
        values = {node: constant(self._value(self._data[node])) for node in arg.inputs}
        return nodes.substitute([arg], values)[0]

    def _value(self, variable: Any) -> Any:
        return self.shared[variable] if variable in self.shared else variable.get_value()

    def __call__(self, output: Any) -> Any:
        """A node, or a plain object for a constant that is no array."""
        known, waiting = self.known, [output]
        while waiting:
            if (variable := waiting[-1]) in known:
                waiting.pop()
            elif variable.owner is None:
                known[variable] = self._leaf(variable)
            elif missing := [v for v in variable.owner.inputs if v not in known]:
                waiting += missing
            else:
                apply = variable.owner
                self.budget.tick()
                results = self._apply(apply, [known[v] for v in apply.inputs])
                for v, result in zip(apply.outputs, results, strict=True):
                    known.setdefault(v, result)
        return known[output]

    def _leaf(self, variable: Any) -> Any:
        if isinstance(variable.type, RandomType):
            raise Intractable(
                "it draws random numbers of its own, as a minibatch, a simulator or an unnamed distribution "
                "does; use all the data, and name every random variable"
            )
        if isinstance(variable, Constant):
            return _wrapped(variable.data)
        if isinstance(variable, SharedVariable):
            return self.inputs[variable] if variable in self.inputs else _wrapped(self._value(variable))
        raise Intractable(f"it depends on {variable}, which is not in the model")

    def _inner(self, op: Any, args: Sequence[Any]) -> list[Any]:
        inner = Tracer(dict(zip(op.inner_inputs, args, strict=True)), self.shared, self.budget, self.inputs)
        inner.pinned = self.pinned
        return [inner(output) for output in op.inner_outputs]

    def _apply(self, apply: Any, args: list[Any]) -> Sequence[Any]:
        op = getattr(apply.op, "core_op", apply.op)
        name, plain = type(op).__name__, op is apply.op
        if name in _UNCHANGED:
            return args[:1]
        if name in ("Shape", "Shape_i") and plain and isinstance(args[0], Node):
            return [constant(np.array(args[0].shape, int)[getattr(op, "i", ...)])]
        if name == "AllocEmpty":
            return [constant(np.zeros([self.pin(arg).value.item() for arg in args], op.dtype))]
        if isinstance(op, Elemwise) and len(apply.outputs) == 1:
            return [scalars.translated(apply, args)]
        if isinstance(op, CheckAndRaise):
            if type(op).__name__ == "CheckParameterValue":
                return [_checked(args[0], args[1:], -np.inf)]
            fixed = [arg for arg in args[1:] if self.is_fixed(arg)]
            varying = [arg for arg in args[1:] if not self.is_fixed(arg)]
            return [_checked(_checked(args[0], fixed, np.nan, op.msg), varying, np.nan)]
        if isinstance(op, CAReduce):
            scalar = type(op.scalar_op).__name__.lower().removeprefix("scalar")
            if scalar in _REDUCTIONS:
                return [reduction(_REDUCTIONS[scalar], args[0], op.axis)]
        if name in ("LogSumExp", "Softmax", "LogSoftmax") and plain:
            return [_normalised(name, args[0], op.axis)]
        if isinstance(op, OpFromGraph) and plain:
            return self._inner(op, args)
        if name == "Scan" and not (op.info.as_while or op.info.n_mit_mot):
            return self._unrolled(op, args)
        perform = _performer(apply)
        if not any(isinstance(arg, Node) and arg.inputs for arg in args):
            return [_wrapped(result) for result in perform(*map(indexing.plain, args))]
        found = None
        if name in _MOVES and plain:
            found = indexing.moved(perform, [args[0], *map(self.pin, args[1:])], indexed="Subtensor" in name)
        elif name in ("Join", "MakeVector") and plain:
            first = len(args) - _count_joined(apply)
            found = indexing.joined(perform, [*map(self.pin, args[:first]), *args[first:]], first=first)
        elif "IncSubtensor" in name and plain:
            found = indexing.updated(
                perform, [*args[:2], *map(self.pin, args[2:])], adding=not op.set_instead_of_inc
            )
        elif all(isinstance(arg, Node) for arg in args):
            found = _arithmetic(name, op, args, plain)
        if found:
            return found
        args = [self.pin(arg) for arg in args]
        if all(map(self.is_fixed, args)):
            return [_wrapped(result) for result in perform(*map(indexing.plain, args))]
        return _opaque(apply, perform, args)

    def _unrolled(self, op: Any, args: list[Any]) -> list[Node]:
        info, steps = op.info, int(indexing.plain(self.pin(args[0])))
        taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
        sequences, buffers = args[1 : 1 + info.n_seqs], args[1 + info.n_seqs :][: len(taps)]
        fixed = args[len(args) - info.n_non_seqs :]
        if len(op.inner_outputs) != len(taps) + info.n_nit_sot or not steps:
            raise Intractable("it has a scan that is empty or updates a shared variable")
        places = [nodes.positions(sequence) for sequence in sequences]
        histories = [
            [take(buffer, np.asarray(at)) for at in nodes.positions(buffer)[: -min(lags)]]
            for buffer, lags in zip(buffers, taps, strict=True)
        ] + [[] for _ in range(info.n_nit_sot)]
        for step in range(steps):
            now = [take(sequence, at[step, ...]) for sequence, at in zip(sequences, places, strict=True)]
            past = [history[lag] for history, lags in zip(histories, taps, strict=False) for lag in lags]
            for history, result in zip(histories, self._inner(op, [*now, *past, *fixed]), strict=True):
                history.append(result)
        return [reshape(nodes.join(history), (len(history), *history[-1].shape)) for history in histories]


def _wrapped(value: Any) -> Any:
    if hasattr(value, "toarray"):
        return value.copy()
    return constant(value) if isinstance(value, np.ndarray | np.generic | int | float) else value


def _count_joined(apply: Any) -> int:
    """PyTensor 2 passes the axis of a join as an input."""
    return sum(v.ndim == apply.inputs[-1].ndim for v in apply.inputs)


def _performer(apply: Any) -> Callable[..., list[Any]]:
    def perform(*values: Any) -> list[Any]:
        cells: list[list[Any]] = [[None] for _ in apply.outputs]
        apply.op.perform(apply, list(values), cells)
        return [cell[0] for cell in cells]

    return perform


def _checked(value: Node, conditions: Sequence[Node], failed: float, message: str | None = None) -> Node:
    """Return a value that becomes ``failed`` unless all conditions hold. With a message, that is an error."""
    conditions = [condition for condition in conditions if condition.inputs or not condition.value.all()]
    if not conditions:
        return value
    if message is not None and not all(condition.inputs for condition in conditions):
        raise ValueError(message)

    def rebuild(holds: Node, new_value: Node, _: Node) -> Node:
        for wrapper in ("reshape", "all"):
            holds = holds.args[0] if holds.kind == wrapper else holds
        return _checked(new_value, holds.args if holds.kind == "join" else [holds], failed, message)

    holds = reduction("all", nodes.join(conditions))
    return elementwise("check", holds, value, constant(failed), kernel=np.where, rebuild=rebuild)


def _normalised(name: str, node: Node, axis: Any) -> Node:
    axes = None if axis is None else np.atleast_1d(axis).tolist()
    if name == "LogSumExp":
        return reduction("logsumexp", node, axes)
    logs = elementwise("sub", node, reduction("logsumexp", node, axes, keep=True))
    return logs if name == "LogSoftmax" else elementwise("exp", logs, kernel=np.exp)


def _transposed(node: Node) -> Node:
    return take(node, nodes.positions(node).mT)


def _arithmetic(name: str, op: Any, args: list[Node], plain: bool) -> list[Node] | None:
    first = args[0]
    if name == "CumOp" and plain:
        first = reshape(first, (first.size,)) if op.axis is None else first
        function, axis = np.cumsum if op.mode == "add" else np.cumprod, (op.axis or 0) % len(first.shape)
        kernel = partial(function, axis=axis + 2)
        return [Node(function.__name__, [first], first.shape, kernel, is_integer=first.is_integer)]
    if name in ("Dot", "BatchedDot"):
        left = reshape(first, (1, *first.shape)) if len(first.shape) == 1 else first
        if len(args[1].shape) == 1:
            return [reshape(nodes.matmul(left, reshape(args[1], (*args[1].shape, 1))), first.shape[:-1])]
        product = nodes.matmul(left, args[1])
        return [reshape(product, first.shape[:-1] + product.shape[-1:])]
    if name == "Cholesky":
        factor = Node("cholesky", [first if op.lower else _transposed(first)], first.shape, algebra.cholesky)
        return [factor if op.lower else _transposed(factor)]
    if name == "MatrixInverse":
        return [Node("inverse", args, first.shape, algebra.inverse)]
    if name == "Det":
        return [Node("determinant", args, first.shape[:-2], np.linalg.det)]
    if name in ("SolveTriangular", "CholeskySolve", "Solve") and not getattr(op, "unit_diagonal", False):
        right = reshape(args[1], (*args[1].shape, 1)) if op.b_ndim == 1 else args[1]
        if name == "SolveTriangular":
            solved = _solved(first, right, op.lower)
        elif name == "CholeskySolve":
            lower = first if op.lower else _transposed(first)
            solved = _solved(_transposed(lower), _solved(lower, right, True), False)
        else:
            solved = nodes.matmul(Node("inverse", [first], first.shape, algebra.inverse), right)
        return [reshape(solved, solved.shape[:-1]) if op.b_ndim == 1 else solved]
    return None


def _solved(matrix: Node, right: Node, lower: bool) -> Node:
    shape = np.broadcast_shapes(matrix.shape[:-2], right.shape[:-2]) + right.shape[-2:]
    return Node("solve", [matrix, right], shape, partial(algebra.solve_triangular, lower=lower))


def _opaque(apply: Any, perform: Callable[..., list[Any]], args: list[Any]) -> list[Node]:
    places = [i for i, arg in enumerate(args) if isinstance(arg, Node) and arg.inputs]
    fixed = [None if i in places else indexing.plain(arg) for i, arg in enumerate(args)]

    def once(values: Sequence[np.ndarray]) -> list[Any]:
        inputs = list(fixed)
        for i, value in zip(places, values, strict=True):
            inputs[i] = np.array(value, apply.inputs[i].dtype)
        return perform(*inputs)

    def kernel(which: int, shape: nodes.Shape, *values: np.ndarray) -> np.ndarray:
        lead = nodes.leading(values)
        spread = [np.broadcast_to(x, lead + x.shape[2:]) for x in values]
        results = []
        for at in np.ndindex(lead):
            try:
                results.append(once([x[at] for x in spread])[which])
            except (ValueError, ArithmeticError, IndexError):
                results.append(np.full(shape, np.nan))
            if np.shape(results[-1]) != shape:
                raise Intractable(indexing.CHANGING_SHAPE)
        return nodes.widened(results).reshape(lead + shape)

    varying = [args[i] for i in places]
    example = {
        v: np.ones((1, 1, *v.shape), int if v.is_integer else float) for a in varying for v in a.inputs
    }
    results = map(np.asarray, once([x[0, 0] for x in nodes.Program(varying)(example)]))
    return [
        Node(
            "opaque",
            varying,
            result.shape,
            partial(kernel, i, result.shape),
            is_integer=result.dtype.kind != "f",
        )
        for i, result in enumerate(results)
    ]

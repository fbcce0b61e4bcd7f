"""A small expression graph that NumPy evaluates at many points at once, with nothing to compile.

Every value has two leading axes, either of which may have length one: the points of the variables that
are left to quadrature, and the probes that a rule makes at each. Shapes are fixed, numbers are doubles,
and whatever depends on no variable is computed as the graph is built.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import count
from typing import Any

import numpy as np
from scipy import sparse, special

Shape = tuple[int, ...]
Kernel = Callable[..., np.ndarray]
_serials = count()

# Kinds of node that only move elements about, and kinds that compare two numbers.
MOVES = ("reshape", "take", "join", "identity")
COMPARISONS = ("lt", "le", "gt", "ge")

# NumPy reduces along an axis this short more slowly than a loop over its slices does.
_SHORT = 8


class Node:
    """An operation. ``kind`` is what the analyses go by, and ``detail`` is its axes, index or matrix."""

    __slots__ = (
        "args",
        "detail",
        "inputs",
        "is_integer",
        "kernel",
        "kind",
        "rebuild",
        "serial",
        "shape",
        "size",
        "value",
    )

    def __init__(
        self,
        kind: str,
        args: Sequence["Node"],
        shape: Sequence[int],
        kernel: Any = None,
        *,
        is_integer: bool = False,
        detail: Any = None,
        rebuild: Callable[..., "Node"] | None = None,
    ) -> None:
        self.rebuild = rebuild
        self.kind, self.args, self.kernel, self.detail = kind, tuple(args), kernel, detail
        self.shape: Shape = tuple(map(int, shape))
        self.size, self.is_integer, self.serial = math.prod(self.shape), is_integer, next(_serials)
        self.value: Any = None
        self.inputs: frozenset[Node] = frozenset([self] if kind == "input" else [])
        for arg in args:
            self.inputs = arg.inputs if self.inputs <= arg.inputs else self.inputs | arg.inputs
        if args and not self.inputs:
            self.value = kernel(*(arg.value for arg in args))
            self.kind, self.args, self.kernel = "constant", (), None

    def equals(self, *numbers: float) -> bool:
        """Whether it is a constant that holds only these numbers."""
        return not self.inputs and bool(np.isin(self.value, numbers).all())


Values = Mapping[Node, np.ndarray]


def widened(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype({"f": np.float64, "i": np.int64, "u": np.int64}.get(array.dtype.kind, array.dtype))


def constant(value: Any) -> Node:
    array = widened(value)
    node = Node("constant", (), array.shape, is_integer=array.dtype.kind in "bi")
    node.value = array[None, None]
    return node


def ancestors(outputs: Iterable[Node], stops: Collection[Node] = ()) -> list[Node]:
    """The outputs and all that they are computed from, in an order in which to compute them."""
    seen, waiting = set(), list(outputs)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            if node not in stops:
                waiting += node.args
    return sorted(seen, key=lambda node: node.serial)


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Return copies of the outputs in which some nodes are replaced by others of the same shape.

    The copies are simplified as a new graph would be: a switch on a constant vanishes, for example.
    """
    copies = dict(replacements)
    for node in ancestors(outputs, replacements):
        if node not in copies and any(arg in copies for arg in node.args):
            args = [copies.get(arg, arg) for arg in node.args]
            copies[node] = with_args(node, args)
    return [copies.get(output, output) for output in outputs]


def with_args(node: Node, args: Sequence[Node]) -> Node:
    """Return the same operation on other arguments, of the same shapes."""
    if node.rebuild is not None:
        return node.rebuild(*args)
    if node.kind == "reshape":
        return reshape(args[0], node.shape)
    if node.kind == "take":
        return take(args[0], node.detail)
    if node.kind == "join":
        return join(args)
    return Node(node.kind, args, node.shape, node.kernel, is_integer=node.is_integer, detail=node.detail)


@dataclass(frozen=True)
class Blockwise:
    """The detail of a node of kind "blockwise", whose kernel is a black box of known structure.

    Attributes
    ----------
    pattern
        Returns which elements of the arguments, joined end to end (columns), each element (row) depends on.
    work, width, calls
        For one point: the numbers computed, the numbers held at once, and the calls to NumPy.
    form
        If given, a rule that proves the node's form. See ``forms``.
    """

    pattern: Callable[[], sparse.csr_array]
    work: float = 0
    width: float = 0
    calls: int = 0
    form: Callable[..., Any] | None = None


class Program:
    """Some nodes, as a function of the values given for others."""

    def __init__(self, outputs: Iterable[Node]) -> None:
        self.outputs = list(outputs)
        self._plans: dict[frozenset[Node], tuple[dict[Node, Any], list[tuple[Node, list[Node]]]]] = {}
        varying = [node for node in ancestors(self.outputs) if node.inputs]
        boxes = [node.detail for node in varying if node.kind == "blockwise"]
        # For one point: the numbers computed, the most that are held in one array, and the calls to NumPy.
        self.work = sum(node.size for node in varying) + sum(box.work for box in boxes)
        self.width = max([1, *(node.size for node in varying), *(box.width for box in boxes)])
        self.calls = len(varying) + sum(box.calls for box in boxes)

    def __call__(self, given: Values) -> list[np.ndarray]:
        if (key := frozenset(given)) not in self._plans:
            self._plans[key] = self._plan(key)
        constants, steps = self._plans[key]
        values = {**constants, **given}
        for node, spent in steps:
            values[node] = node.kernel(*[values[arg] for arg in node.args])
            for arg in spent:
                del values[arg]
        return [values[node] for node in self.outputs]

    def _plan(self, given: frozenset[Node]) -> tuple[dict[Node, Any], list[tuple[Node, list[Node]]]]:
        nodes = ancestors(self.outputs, given)
        spent: dict[Node, list[Node]] = {node: [] for node in nodes if node.inputs and node not in given}
        last = {arg: node for node in spent for arg in node.args}
        for arg in last.keys() - set(self.outputs):
            spent[last[arg]].append(arg)
        return {node: node.value for node in nodes if not node.inputs}, list(spent.items())


def flat(value: np.ndarray) -> np.ndarray:
    """A value with one axis for its elements."""
    return value.reshape(*value.shape[:2], math.prod(value.shape[2:]))


def rows(value: np.ndarray, points: int) -> np.ndarray:
    """A value that was not probed, with a row for each point."""
    value = flat(value)[:, 0]
    return np.broadcast_to(value, (points, value.shape[1]))


def split_vectors(inputs: Sequence[Node], vectors: np.ndarray) -> dict[Node, np.ndarray]:
    """Cut vectors, shaped (point, probe, element), into values for some inputs."""
    values, start = {}, 0
    for node in inputs:
        values[node] = vectors[:, :, start : start + node.size].reshape(vectors.shape[:2] + node.shape)
        start += node.size
    return values


def total(values: Sequence[np.ndarray]) -> np.ndarray:
    """Return the sum of all the elements of some log densities, shaped (point, probe).

    What is impossible is so whatever else is undefined there: -inf beats NaN.
    """
    result = sum((flat(value).sum(axis=2) for value in values), np.zeros((1, 1)))
    if np.isnan(result).any():
        for value in values:
            result = np.where((flat(value) == -np.inf).any(axis=2), -np.inf, result)
    return result


def leading(values: Iterable[np.ndarray]) -> Shape:
    shapes = [value.shape for value in values]
    return max(shape[0] for shape in shapes), max(shape[1] for shape in shapes)


def _log1mexp(x: np.ndarray) -> np.ndarray:
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


FUNCTIONS: dict[str, Kernel] = {
    "add": lambda *terms: reduce(np.add, terms),
    "mul": lambda *factors: reduce(np.multiply, factors),
    "sub": np.subtract,
    "neg": np.negative,
    "truediv": np.true_divide,
    "reciprocal": lambda x: 1.0 / x,
    "sqr": np.square,
    "sqrt": np.sqrt,
    "pow": np.float_power,
    "log": np.log,
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "log1mexp": _log1mexp,
    "logaddexp": np.logaddexp,
    "switch": np.where,
    "clip": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    "identity": lambda x: x,
    "gammaln": special.gammaln,
}


def elementwise(
    kind: str,
    *args: Node,
    kernel: Kernel | None = None,
    is_integer: bool = False,
    rebuild: Callable[..., Node] | None = None,
) -> Node:
    shape = args[0].shape
    if any(arg.shape != shape for arg in args):
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        args = tuple(reshape(arg, (1,) * (len(shape) - len(arg.shape)) + arg.shape) for arg in args)
    kernel = kernel or FUNCTIONS[kind]
    return Node(kind, args, shape, kernel, is_integer=is_integer, detail="elementwise", rebuild=rebuild)


def is_elementwise(node: Node) -> bool:
    return isinstance(node.detail, str)


def reshape(node: Node, shape: Sequence[int]) -> Node:
    if (shape := tuple(shape)) == node.shape:
        return node
    node = node.args[0] if node.kind == "reshape" else node
    return Node(
        "reshape", [node], shape, lambda x: x.reshape(x.shape[:2] + shape), is_integer=node.is_integer
    )


def positions(node: Node) -> np.ndarray:
    return np.arange(node.size).reshape(node.shape)


def take(node: Node, index: np.ndarray) -> Node:
    """Elements by their flat positions. Slices, transposes and broadcasts all come to this."""
    if index.size == node.size and np.array_equal(index.ravel(), np.arange(node.size)):
        return reshape(node, index.shape)
    if node.kind == "reshape":
        return take(node.args[0], index)
    if node.kind == "take":
        return take(node.args[0], np.asarray(node.detail.ravel()[index]))
    if node.kind == "join" and index.size:
        starts = node.detail
        first, last = np.searchsorted(starts, [index.min(), index.max()], side="right") - 1
        if first == last:
            return take(node.args[first], np.asarray(index - starts[first]))
    return Node(
        "take",
        [node],
        index.shape,
        lambda x: flat(x).take(index, 2),
        is_integer=node.is_integer,
        detail=index,
    )


def broadcast(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else take(node, np.broadcast_to(positions(node), shape))


def join(nodes: Sequence[Node]) -> Node:
    """The elements of several nodes, in one vector."""

    def kernel(*values: np.ndarray) -> np.ndarray:
        lead = leading(values)
        parts = [x if x.shape[:2] == lead else np.broadcast_to(x, lead + x.shape[2:]) for x in values]
        return np.concatenate([flat(x) for x in parts], axis=2)

    starts = np.cumsum([0, *(node.size for node in nodes)])
    if len(nodes) == 1:
        return reshape(nodes[0], (nodes[0].size,))
    return Node(
        "join", nodes, (starts[-1],), kernel, is_integer=all(node.is_integer for node in nodes), detail=starts
    )


def pick(node: Node, index: Node, reach: tuple[np.ndarray, np.ndarray]) -> Node:
    """Elements at flat positions that vary, and are negative if out of range. ``reach`` holds the first
    position that each result can come from, and the offsets from it of all the others."""

    def kernel(x: np.ndarray, at: np.ndarray) -> np.ndarray:
        chosen = np.take_along_axis(flat(x), np.maximum(flat(at), 0), axis=2)
        chosen = chosen.reshape(chosen.shape[:2] + index.shape)
        return chosen if node.is_integer or at.min(initial=0) >= 0 else np.where(at < 0, np.nan, chosen)

    return Node("pick", [node, index], index.shape, kernel, is_integer=node.is_integer, detail=reach)


def scatter(node: Node, index: np.ndarray, shape: Shape) -> Node:
    """Zeros, with each element added at a flat position."""
    places = np.arange(node.size), index.ravel()
    matrix = sparse.csr_array((np.ones(node.size), places), shape=(node.size, math.prod(shape)))

    def kernel(x: np.ndarray) -> np.ndarray:
        return (x.reshape(-1, node.size) @ matrix).reshape(x.shape[:2] + shape)

    return Node("scatter", [node], shape, kernel)


def _fold(function: np.ufunc, x: np.ndarray, axes: Shape) -> np.ndarray:
    if (
        len(axes) == 1
        and 1 < x.shape[axes[0]] <= _SHORT
        and x.dtype.kind == "f"
        and function is not np.logical_and
    ):
        return reduce(function, np.moveaxis(x, axes[0], 0))
    return function.reduce(x, axis=axes)


def log_sum_exp(x: np.ndarray, axes: Shape) -> np.ndarray:
    peak = _fold(np.maximum, x.real, axes)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    return np.log(_fold(np.add, np.exp(x - np.expand_dims(peak, axes)), axes)) + peak


_REDUCTIONS: dict[str, Kernel] = {
    "sum": partial(_fold, np.add),
    "prod": partial(_fold, np.multiply),
    "max": partial(_fold, np.maximum),
    "min": partial(_fold, np.minimum),
    "all": np.all,
    "any": np.any,
    "logsumexp": log_sum_exp,
}


def is_reduction(node: Node) -> bool:
    return node.kind in _REDUCTIONS


def reduction(kind: str, node: Node, axes: Iterable[int] | None = None, *, keep: bool = False) -> Node:
    ndim = len(node.shape)
    gone = tuple(range(ndim)) if axes is None else tuple(sorted(axis % ndim for axis in axes))
    shape = [length for axis, length in enumerate(node.shape) if axis not in gone]
    function, shifted = _REDUCTIONS[kind], tuple(axis + 2 for axis in gone)
    is_integer = kind in ("all", "any") or (node.is_integer and kind != "logsumexp")
    result = Node(kind, [node], shape, lambda x: function(x, shifted), is_integer=is_integer, detail=gone)
    return reshape(result, kept_shape(node.shape, gone)) if keep else result


def kept_shape(shape: Shape, gone: Collection[int]) -> Shape:
    return tuple(1 if axis in gone else length for axis, length in enumerate(shape))


def matmul(left: Node, right: Node) -> Node:
    """The product of two stacks of matrices with as many axes as each other."""

    def kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.ndim == 4 and a.shape[:2] == (1, 1) and b.shape[3] == 1:  # One large product is much quicker.
            return (b.reshape(-1, b.shape[2]) @ a[0, 0].T).reshape(*b.shape[:2], -1, 1)
        if a.ndim == 4 and a.shape[1] == 1 and b.shape[3] == 1:
            return (b[..., 0] @ a[:, 0].mT)[..., None]
        return a @ b

    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    return Node("matmul", [left, right], shape, kernel, is_integer=left.is_integer and right.is_integer)

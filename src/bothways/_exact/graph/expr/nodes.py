"""A small expression graph that NumPy evaluates at many points at once, with nothing to compile.

Every value has two leading axes, either of which may have length one: the points of the variables that
are left to quadrature, and the probes that a rule makes at each. Shapes are fixed, numbers have 64 bits,
and whatever depends on no input is computed as the graph is built.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from scipy import sparse

from bothways._exact.graph.expr import kernels
from bothways._exact.graph.expr.kernels import FUNCTIONS as FUNCTIONS
from bothways._exact.graph.expr.kernels import Kernel as Kernel
from bothways._exact.graph.expr.kernels import Shape as Shape
from bothways._exact.graph.expr.kernels import flat as flat
from bothways._exact.graph.expr.kernels import leading as leading
from bothways._exact.graph.expr.kernels import log_sum_exp as log_sum_exp
from bothways._exact.graph.expr.kernels import rows as rows
from bothways._exact.graph.expr.kernels import total as total
from bothways._exact.graph.expr.kernels import widened as widened

# Kinds of node that only move elements about, and kinds that compare two numbers.
MOVES = ("reshape", "take", "join", "identity")
COMPARISONS = ("lt", "le", "gt", "ge")

# One unit of work is one number of an elementwise NumPy call. BLAS does about this many operations in it.
FLOPS_PER_UNIT = 10
# A matrix with a few columns and at least so many rows is computed a column at a time.
TALL_ROWS = 64

_serials = count()


class Node:
    """An operation on other nodes. If none of them depends on an input, it becomes a constant at once.

    Attributes
    ----------
    kind
        What the analyses go by. They must assume the worst of "opaque" and of unknown kinds.
    kernel
        Computes its value from those of ``args``. All are shaped (point, probe, *shape).
    detail
        The axes of a reduction, the index of a take, and so on, as each constructor says.
    rebuild
        If given, builds the same operation on other arguments, and simplifies it anew.
    work
        What one point costs beyond one unit for each element.
    inputs
        The nodes of kind "input" that it depends on.
    value
        For a constant, its array, shaped (1, 1, *shape).
    serial
        A number that is higher than those of its arguments.
    """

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
        "work",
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
        work: float = 0,
    ) -> None:
        self.kind, self.args, self.kernel, self.detail = kind, tuple(args), kernel, detail
        self.is_integer, self.rebuild, self.work = is_integer, rebuild, work
        self.shape: Shape = tuple(map(int, shape))
        self.size = math.prod(self.shape)
        self.serial = next(_serials)
        self.value: Any = None
        self.inputs: frozenset[Node] = frozenset([self] if kind == "input" else [])
        for arg in args:
            self.inputs = arg.inputs if self.inputs <= arg.inputs else self.inputs | arg.inputs
        if args and not self.inputs:
            with np.errstate(all="ignore"):
                self.value = kernel(*(arg.value for arg in args))
            self.kind, self.args, self.kernel, self.rebuild = "constant", (), None, None

    def equals(self, *numbers: float) -> bool:
        """Return whether it is a constant that holds only these numbers."""
        if self.inputs:
            return False
        if len(numbers) == 1:
            return bool((self.value == numbers[0]).all())
        return bool(np.isin(self.value, numbers).all())


Values = Mapping[Node, np.ndarray]
# A node, its kernel, and the nodes whose values can be dropped after it.
_Instruction = tuple[Node, Kernel, list[Node]]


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


def ancestors(outputs: Iterable[Node], stops: Collection[Node] = ()) -> list[Node]:
    """Return the outputs and all that they are computed from, up to any stops, with arguments first."""
    seen, waiting = set(), list(outputs)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            if node not in stops:
                waiting += node.args
    return sorted(seen, key=lambda node: node.serial)


def substitute(
    outputs: Sequence[Node], replacements: Mapping[Node, Node], *, simplify: bool = True
) -> list[Node]:
    """Return copies of the outputs in which some nodes are replaced by others of the same shape.

    With ``simplify``, they are built as a new graph would be: a switch on a constant vanishes, for example.
    """
    copies, build = dict(replacements), with_args if simplify else copied
    for node in ancestors(outputs, replacements):
        if node not in copies and any(arg in copies for arg in node.args):
            copies[node] = build(node, [copies.get(arg, arg) for arg in node.args])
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
    return copied(node, args)


def copied(node: Node, args: Sequence[Node]) -> Node:
    """Return a node's kernel on other arguments of the same shapes, with nothing simplified."""
    return Node(
        node.kind,
        args,
        node.shape,
        node.kernel,
        is_integer=node.is_integer,
        detail=node.detail,
        work=node.work,
    )


class Program:
    """Some nodes, as a function of the values of others.

    Attributes
    ----------
    work, width, calls
        For one point: the units of work, the most numbers held in one array, and the calls to NumPy.
    """

    def __init__(self, outputs: Iterable[Node]) -> None:
        self.outputs = list(outputs)
        self._plans: dict[frozenset[Node], tuple[dict[Node, Any], list[_Instruction]]] = {}
        varying = [node for node in ancestors(self.outputs) if node.inputs]
        boxes = [node.detail for node in varying if node.kind == "blockwise"]
        self.work = sum(node.size + node.work for node in varying) + sum(box.work for box in boxes)
        self.width = max([1, *(node.size for node in varying), *(box.width for box in boxes)])
        self.calls = len(varying) + sum(box.calls for box in boxes)

    def __call__(self, known: Values) -> list[np.ndarray]:
        """Return the outputs, shaped (point, probe, *shape). Any node may be known, not only an input."""
        if (key := frozenset(known)) not in self._plans:
            self._plans[key] = self._plan(key)
        constants, steps = self._plans[key]
        values = {**constants, **known}
        for node, kernel, spent in steps:
            values[node] = kernel(*[values[arg] for arg in node.args])
            for arg in spent:
                del values[arg]
        return [values[node] for node in self.outputs]

    def _plan(self, known: frozenset[Node]) -> tuple[dict[Node, Any], list[_Instruction]]:
        """Return the constants, and an instruction for each node to compute."""
        order = ancestors(self.outputs, known)
        spent: dict[Node, list[Node]] = {node: [] for node in order if node.inputs and node not in known}
        last_user = {arg: node for node in spent for arg in node.args}
        for arg in last_user.keys() - set(self.outputs):
            spent[last_user[arg]].append(arg)
        constants = {node: node.value for node in order if not node.inputs}
        moved = {arg for node in spent if node.kind in (*MOVES, "pick") for arg in node.args}
        return constants, [(n, _quickest_kernel(n, is_moved=n in moved), drops) for n, drops in spent.items()]


def _quickest_kernel(node: Node, *, is_moved: bool) -> Kernel:
    """Return a node's kernel or, if it is a tall matrix such as the terms of a mixture, a quicker one.

    One whose elements are moved about ends up laid out by rows, or else every take would copy all of it.
    """
    is_tall = len(node.shape) > 1 and node.shape[-2] >= TALL_ROWS and 1 < node.shape[-1] <= kernels.SHORT_AXIS
    if is_tall and is_elementwise(node) and all(len(arg.shape) == len(node.shape) for arg in node.args):
        return partial(kernels.across_columns, node.kernel, "C" if is_moved else "K")
    return node.kernel


def split_vectors(inputs: Sequence[Node], vectors: np.ndarray) -> dict[Node, np.ndarray]:
    """Cut vectors, shaped (point, probe, element), into values for some inputs."""
    values, start = {}, 0
    for node in inputs:
        values[node] = vectors[:, :, start : start + node.size].reshape(vectors.shape[:2] + node.shape)
        start += node.size
    return values


def constant(value: Any) -> Node:
    """Return a node that holds a copy of an array or a number."""
    array = widened(value)
    node = Node("constant", (), array.shape, is_integer=array.dtype.kind in "bi")
    node.value = array[None, None]
    return node


def elementwise(
    kind: str,
    *args: Node,
    kernel: Kernel | None = None,
    is_integer: bool = False,
    rebuild: Callable[..., Node] | None = None,
    work: float = 0,
) -> Node:
    """Return a function of arguments that broadcast. Its kernel defaults to ``FUNCTIONS[kind]``."""
    shape = args[0].shape
    if any(arg.shape != shape for arg in args):
        shape = np.broadcast_shapes(*(arg.shape for arg in args))
        args = tuple(reshape(arg, (1,) * (len(shape) - len(arg.shape)) + arg.shape) for arg in args)
    kernel = kernel or FUNCTIONS[kind]
    return Node(
        kind, args, shape, kernel, is_integer=is_integer, detail="elementwise", rebuild=rebuild, work=work
    )


def is_elementwise(node: Node) -> bool:
    """Return whether each element of a node depends only on the matching elements of its arguments."""
    return isinstance(node.detail, str)


def as_float(node: Node) -> Node:
    """Return a node's integers or truth values as floats."""
    return elementwise("identity", node, kernel=lambda x: x.astype(float)) if node.is_integer else node


def reshape(node: Node, shape: Sequence[int]) -> Node:
    """Return a node's elements in the same order and another shape."""
    if (shape := tuple(shape)) == node.shape:
        return node
    if node.kind == "reshape":
        return reshape(node.args[0], shape)
    return Node(
        "reshape", [node], shape, lambda x: x.reshape(x.shape[:2] + shape), is_integer=node.is_integer
    )


def positions(node: Node) -> np.ndarray:
    """Return the flat position of each element of a node, in the node's shape."""
    return np.arange(node.size).reshape(node.shape)


def take(node: Node, index: np.ndarray) -> Node:
    """Return elements by their flat positions, its detail. Slices, transposes and broadcasts come to this."""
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

    def kernel(x: np.ndarray) -> np.ndarray:
        return flat(x).take(index, 2)

    return Node("take", [node], index.shape, kernel, is_integer=node.is_integer, detail=index)


def broadcast(node: Node, shape: Shape) -> Node:
    """Return a node broadcast to a shape, as in NumPy."""
    return node if node.shape == shape else take(node, np.broadcast_to(positions(node), shape))


def join(nodes: Sequence[Node]) -> Node:
    """Return the elements of several nodes in one vector. Its detail is where each starts, and the end."""
    if len(nodes) == 1:
        return reshape(nodes[0], (nodes[0].size,))
    starts = np.cumsum([0, *(node.size for node in nodes)])
    is_integer = all(node.is_integer for node in nodes)
    return Node("join", nodes, (starts[-1],), kernels.concatenate, is_integer=is_integer, detail=starts)


def pick(node: Node, index: Node, reach: tuple[np.ndarray, np.ndarray]) -> Node:
    """Return elements at flat positions that vary. A negative position gives NaN, so integers become floats.

    ``reach``, its detail, holds the first position that each result can come from, and the offsets from
    that of all the others.
    """

    def kernel(x: np.ndarray, at: np.ndarray) -> np.ndarray:
        chosen = np.take_along_axis(flat(x), np.maximum(flat(at), 0), axis=2)
        chosen = chosen.reshape(chosen.shape[:2] + index.shape)
        return chosen if at.min(initial=0) >= 0 else np.where(at < 0, np.nan, chosen)

    return Node("pick", [as_float(node), index], index.shape, kernel, detail=reach)


def scatter(node: Node, index: np.ndarray, shape: Shape) -> Node:
    """Return zeros of some shape, with each element of a node added at a flat position, its detail."""
    ones = np.ones(node.size, int if node.is_integer else float)
    places = np.arange(node.size), index.ravel()
    matrix = sparse.csr_array((ones, places), shape=(node.size, math.prod(shape)))

    def kernel(x: np.ndarray) -> np.ndarray:
        return (x.reshape(x.shape[0] * x.shape[1], node.size) @ matrix).reshape(x.shape[:2] + shape)

    return Node("scatter", [node], shape, kernel, is_integer=node.is_integer, detail=index)


def is_reduction(node: Node) -> bool:
    """Return whether a node reduces its argument over the axes that are its detail."""
    return node.kind in kernels.REDUCTIONS


def reduction(kind: str, node: Node, axes: Iterable[int] | None = None, *, keep: bool = False) -> Node:
    """Return a node reduced over some axes, or over all. With ``keep``, they stay with length one."""
    ndim = len(node.shape)
    gone = tuple(range(ndim)) if axes is None or not ndim else tuple(sorted(axis % ndim for axis in axes))
    shape = [length for axis, length in enumerate(node.shape) if axis not in gone]
    function, value_axes = kernels.REDUCTIONS[kind], tuple(axis + 2 for axis in gone)
    is_integer = kind in ("all", "any") or (node.is_integer and kind != "logsumexp")
    result = Node(kind, [node], shape, lambda x: function(x, value_axes), is_integer=is_integer, detail=gone)
    return reshape(result, kept_shape(node.shape, gone)) if keep else result


def kept_shape(shape: Shape, gone: Collection[int]) -> Shape:
    """Return a shape with some axes cut to length one."""
    return tuple(1 if axis in gone else length for axis, length in enumerate(shape))


def matmul(left: Node, right: Node) -> Node:
    """Return the product of two stacks of matrices, which have as many axes as each other."""
    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    work = 2 * math.prod(shape) * left.shape[-1] / FLOPS_PER_UNIT
    is_integer = left.is_integer and right.is_integer
    return Node("matmul", [left, right], shape, kernels.multiply_matrices, is_integer=is_integer, work=work)

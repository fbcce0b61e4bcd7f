"""Operations that move elements about, understood by running them on the elements' positions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, positions, take

Perform = Callable[..., list[Any]]

CHANGING_SHAPE = (
    "the shape of an array depends on a random variable; use pm.math.switch, not a slice or a mask"
)


def plain(arg: Any) -> Any:
    """A constant as PyTensor expects it."""
    if isinstance(arg, Node) and arg.inputs:
        raise Intractable(CHANGING_SHAPE)
    return arg.value[0, 0, ...] if isinstance(arg, Node) else arg


def _varying(args: list[Any]) -> list[int]:
    return [i for i, arg in enumerate(args) if isinstance(arg, Node) and arg.inputs]


def moved(perform: Perform, args: list[Any], *, indexed: bool) -> list[Node]:
    source, rest = args[0], args[1:]
    if indexed and _varying(rest):
        return [_picked(perform, source, rest)]
    return [take(source, np.asarray(index)) for index in perform(positions(source), *map(plain, rest))]


def joined(perform: Perform, args: list[Node], *, first: int) -> list[Node]:
    parts = args[first:]
    starts = np.cumsum([0, *(part.size for part in parts)])
    if all(part.shape == () for part in parts):
        return [nodes.join(parts)]
    places = [positions(part) + start for part, start in zip(parts, starts, strict=False)]
    return [take(nodes.join(parts), perform(*map(plain, args[:first]), *places)[0].astype(int))]


def updated(perform: Perform, args: list[Any], *, adding: bool) -> list[Node] | None:
    if _varying(args[2:]):
        return None
    base, new, index = args[0], args[1], [plain(arg) for arg in args[2:]]
    if not adding:
        places = perform(positions(base), positions(new) + base.size, *index)[0]
        return [take(nodes.join([base, new]), places)]
    # An element can be added to many places, and a place can receive many, so each is followed alone.
    targets = [
        perform(np.zeros(base.shape), (positions(new) == i).astype(float), *index)[0].ravel()
        for i in range(new.size)
    ]
    places = [np.repeat(np.flatnonzero(times), times[times > 0].astype(int)) for times in targets]
    sources = np.repeat(np.arange(new.size), [len(at) for at in places])
    if not sources.size:
        return [base]
    return [
        nodes.elementwise("add", base, nodes.scatter(take(new, sources), np.concatenate(places), base.shape))
    ]


def _picked(perform: Perform, source: Node, index: list[Any]) -> Node:
    """A flat position is linear in each index, so a few runs give its strides."""
    varying = _varying(index)

    def run(which: int | None = None, value: Any = 0) -> np.ndarray:
        values = [
            np.zeros(arg.shape, int) + (value if i == which else 0) if i in varying else plain(arg)
            for i, arg in enumerate(index)
        ]
        found = np.asarray(perform(positions(source), *values)[0])
        if not found.size or (which is not None and found.shape != base.shape):
            raise Intractable(CHANGING_SHAPE)
        return found

    base, offsets, parts, axes = run(), np.zeros(1, int), [], []
    for i in varying:
        span = (run(i, -1) - base).flat[0]
        stride = (run(i, 1) - base).flat[0] if span else 1
        # Which element of the index each result follows is read a binary digit at a time.
        follows = np.zeros(base.shape, int)
        for digit in range((index[i].size - 1).bit_length() if span else 0):
            follows += (run(i, positions(index[i]) >> digit & 1) - base) // stride << digit
        parts.append(take(index[i], follows))
        axes.append((stride, span // stride + 1))
        offsets = (offsets[:, None] + np.arange(0, span + 1, stride)).ravel()

    def kernel(*values: np.ndarray) -> np.ndarray:
        at: Any = base
        for value, (stride, length) in zip(values, axes, strict=True):
            if value.dtype == bool:
                raise Intractable(CHANGING_SHAPE)
            at = at + np.where((-length <= value) & (value < length), value % length * stride, -source.size)
        return at.astype(int)

    return nodes.pick(
        source, nodes.elementwise("position", *parts, kernel=kernel, is_integer=True), (base, offsets)
    )

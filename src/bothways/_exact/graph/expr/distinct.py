"""Graphs in which each distinct element is computed once, and unused elements not at all.

This is value numbering (Cocke and Schwartz, 1970) on the elements of arrays. Two elements of a constant are
*twins* if they have the same bits, and two of another node if they apply its operation to twins. A pass
forward finds each element's first twin, a pass backward finds which of those are needed, and a last pass
builds the nodes that compute only them. Nothing is evaluated. Long sums may round differently.
"""

from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import MOVES, Node, ancestors, constant, positions

# A node is shortened, and a graph replaced, only if this share or less remains: each take has its cost.
MAX_SHARE = 0.8
# A node with fewer elements costs little more than the call to NumPy.
MIN_SIZE = 16

# The reductions that are the same however often an element is repeated.
_IDEMPOTENT = ("all", "any", "max", "min")


def compacted(outputs: Sequence[Node], stops: Collection[Node] = ()) -> list[Node]:
    """Return nodes with the shapes and values of the outputs, or the outputs if little would be gained.

    The ``stops`` stay in the graph as they are, and are not looked into.
    """
    graph = _Compactor(outputs, stops)
    return _cheaper([graph.whole(output) for output in outputs], outputs, stops)


def compacted_terms(outputs: Sequence[Node], stops: Collection[Node] = ()) -> list[Node]:
    """Return, for each output, a node whose elements have the same sum: the distinct ones times their counts.

    It holds -inf or NaN where the output does. The ``stops`` are as for ``compacted``.
    """
    graph = _Compactor(outputs, stops)
    return _cheaper([graph.terms(output) for output in outputs], outputs, stops)


def distinct_elements(node: Node, stops: Collection[Node] = ()) -> tuple[Node, np.ndarray] | None:
    """Return a vector of a node's distinct elements and the place of each element in it, if they are few.

    The ``stops`` are as for ``compacted``.
    """
    return _Compactor([node], stops).distinct(node)


def _cheaper(new: list[Node], old: Sequence[Node], stops: Collection[Node]) -> list[Node]:
    def work(outputs: Sequence[Node]) -> float:
        computed = (node for node in ancestors(outputs, stops) if node.args and node not in stops)
        return sum(node.size + node.work for node in computed if node.kind != "reshape")

    return new if new == list(old) or work(new) <= MAX_SHARE * work(old) else list(old)


class _Compactor:
    """The shortened copy of a graph. Positions are flat, and refer to the nodes of the original."""

    def __init__(self, outputs: Sequence[Node], stops: Collection[Node]) -> None:
        self._stops = frozenset(stops)
        self._twins: dict[Node, np.ndarray | None] = {}  # None means that no twins are known.
        self._kept: dict[Node, np.ndarray] = {}  # The rising positions that a shortened node holds.
        self._copies: dict[Node, Node] = {}
        self._takes: dict[tuple[Node, nodes.Shape, bytes], Node] = {}
        order = [n for n in ancestors(outputs, self._stops) if n.args and n not in self._stops]
        for node in order:
            self._twins[node] = self._find_twins(node) if self._can_shorten(node) else None
        order = [node for node in order if not self._is_view(node)]
        self._choose(order, outputs)
        for node in order:
            self._copies[node] = self._shortened(node) if node in self._kept else self._rebuilt(node)

    def whole(self, node: Node) -> Node:
        """Return a node with the shape and the values of one of the original's."""
        base = node
        while self._is_view(base):
            base = base.args[0]
        return node if self._copies.get(base, base) is base else self._select(node, positions(node))

    def terms(self, node: Node) -> Node:
        """Return a node whose elements have the same sum as those of one of the original's."""
        if (repeats := self._repeats(node)) is None:
            return self.whole(node)
        distinct, counts = repeats
        weights = constant(counts if node.is_integer else counts.astype(float))
        return nodes.elementwise("mul", self._select(node, distinct), weights, is_integer=node.is_integer)

    def distinct(self, node: Node) -> tuple[Node, np.ndarray] | None:
        """Return the same as ``distinct_elements``, for one of the original's nodes."""
        if (repeats := self._repeats(node)) is None:
            return None
        places = np.searchsorted(repeats[0], self._first(node, np.arange(node.size)))
        return self._select(node, repeats[0]), places

    def _is_view(self, node: Node) -> bool:
        return node.kind in ("take", "reshape") and node not in self._stops

    def _can_shorten(self, node: Node) -> bool:
        if node.size < MIN_SIZE or node.kind == "opaque" or not all(arg.size for arg in node.args):
            return False
        if node.kind == "matmul":
            return len(node.shape) == 2
        return node.kind in (*MOVES, "pick") or nodes.is_elementwise(node) or nodes.is_reduction(node)

    # Forward: which elements are twins.

    def _known_twins(self, node: Node) -> np.ndarray | None:
        if node not in self._twins and not node.inputs and node.size >= MIN_SIZE:
            values = node.value.ravel()
            self._twins[node] = _first_equal(values.view(np.int64) if values.dtype == float else values)
        return self._twins.get(node)

    def _first(self, node: Node, at: np.ndarray) -> np.ndarray:
        """Return the position of the first twin of the elements at some positions."""
        twins = self._known_twins(node)
        return at if twins is None else twins[at]

    def _repeats(self, node: Node) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the positions of a node's distinct elements and their counts, if they are few enough."""
        if (twins := self._known_twins(node)) is None:
            return None
        counts = np.bincount(twins)
        distinct = np.flatnonzero(counts)
        return (distinct, counts[distinct]) if len(distinct) <= MAX_SHARE * node.size else None

    def _find_twins(self, node: Node) -> np.ndarray | None:
        first = node.args[0]
        if node.kind == "reshape":
            return self._known_twins(first)
        if node.kind == "pick":
            return self._known_twins(node.args[1])
        if node.kind == "take":
            return _first_equal(self._first(first, node.detail.ravel()))
        if node.kind == "join":
            starts = zip(node.args, node.detail, strict=False)
            return np.concatenate([start + self._first(arg, np.arange(arg.size)) for arg, start in starts])
        if node.kind == "matmul":
            left, right = (self._first(arg, positions(arg)) for arg in node.args)
            return _first_equal((_row_numbers(left)[:, None] * node.shape[1] + _row_numbers(right.T)).ravel())
        if nodes.is_reduction(node):
            if self._known_twins(first) is None:
                return None
            return _first_equal(_row_numbers(self._first(first, _lines(node))))
        varied = sorted((arg for arg in node.args if arg.size > 1), key=lambda arg: not arg.inputs)
        if any(arg.size == node.size and self._known_twins(arg) is None for arg in varied):
            return None
        parts = [
            self._known_twins(arg)
            if arg.size == node.size
            else _first_equal(self._first(arg, _spread(arg, node)))
            for arg in varied
        ]
        return reduce(_common_twins, parts)

    # Backward: which elements are needed.

    def _choose(self, order: Sequence[Node], outputs: Sequence[Node]) -> None:
        """Decide which nodes are shortened, and to which elements."""
        is_needed = {node: np.zeros(node.size, bool) for node in order if self._can_shorten(node)}

        def need(node: Node, at: np.ndarray | None = None) -> None:
            if node in is_needed or self._is_view(node):
                base, at = self._traced(node, np.arange(node.size) if at is None else at)
                if base in is_needed:
                    is_needed[base][self._first(base, at)] = True

        for output in outputs:
            need(output)
        for node in reversed(order):
            kept = np.flatnonzero(is_needed.pop(node)) if node in is_needed else None
            if kept is not None and node.kind == "matmul":  # It is computed on whole rows and columns.
                rows, columns = _grid(node, kept)
                kept = (rows[:, None] * node.shape[1] + columns).ravel()
            if kept is None or len(kept) > MAX_SHARE * node.size:
                for arg in node.args:
                    need(arg)
            else:
                self._kept[node] = kept
                for arg, at in zip(node.args, _operands(node, kept), strict=True):
                    need(arg, at)

    def _traced(self, node: Node, at: np.ndarray) -> tuple[Node, np.ndarray]:
        """Return the node behind any takes and reshapes, and where some elements lie in it."""
        while self._is_view(node):
            node, at = node.args[0], node.detail.ravel()[at] if node.kind == "take" else at
        return node, np.asarray(at)

    # Forward again: the copies.

    def _select(self, node: Node, at: np.ndarray) -> Node:
        """Return a node, shaped like some positions, that holds the elements there."""
        base, at = self._traced(node, at)
        if base in self._kept:
            at = np.asarray(np.searchsorted(self._kept[base], self._first(base, at)))
        if (key := (base, at.shape, at.tobytes())) not in self._takes:
            source = self._copies.get(base, base)
            if base in self._stops and base.kind in MOVES:  # A take would see through it.
                source = nodes.elementwise("identity", source, is_integer=source.is_integer)
            self._takes[key] = nodes.take(source, at)
        selected = self._takes[key]
        return selected if node.is_integer else nodes.as_float(selected)

    def _shortened(self, node: Node) -> Node:
        """Return a node that holds the kept elements of one, in order."""
        kept = self._kept[node]
        if not len(kept):
            return constant(np.zeros(0, int if node.is_integer else float))
        operands = list(zip(node.args, _operands(node, kept), strict=True))
        if node.kind == "join":
            return nodes.join([self._select(arg, at) for arg, at in operands if at.size])
        if node.kind == "pick":
            bases, offsets = node.detail
            return nodes.pick(
                self.whole(node.args[0]), self._select(*operands[1]), (bases.flat[kept], offsets)
            )
        if node.kind == "matmul":
            return nodes.matmul(*(self._select(arg, at) for arg, at in operands))
        if nodes.is_reduction(node):
            return nodes.reduction(node.kind, self._select(*operands[0]), [1])
        args = [
            self._select(arg, at if np.ptp(self._first(arg, at)) else at[:1])  # One element broadcasts.
            for arg, at in operands
        ]
        work = node.work * len(kept) / node.size
        copy = nodes.elementwise(node.kind, *args, kernel=node.kernel, is_integer=node.is_integer, work=work)
        return nodes.broadcast(copy, kept.shape)

    def _rebuilt(self, node: Node) -> Node:
        """Return a node that is not shortened, on the copies of its arguments."""
        first = node.args[0]
        if node.size == 1 and node.kind in ("sum", *_IDEMPOTENT) and (repeats := self._repeats(first)):
            fewer = self.terms(first) if node.kind == "sum" else self._select(first, repeats[0])
            return nodes.reshape(nodes.reduction(node.kind, fewer), node.shape)
        args = tuple(self.whole(arg) for arg in node.args)
        return node if args == node.args else nodes.copied(node, args)


def _first_equal(keys: np.ndarray) -> np.ndarray | None:
    """Return, for each of some keys, the position of the first that equals it; None if they all differ."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse] if len(first) < len(keys) else None


def _common_twins(one: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    """Return each element's first twin, where twins must be so in both of two senses."""
    if one is None or other is None:
        return None
    for finer, coarser in ((one, other), (other, one)):
        if np.array_equal(coarser[finer], coarser):
            return finer
    return _first_equal(one * len(other) + other)


def _row_numbers(matrix: np.ndarray) -> np.ndarray:
    """Return a number for each row of integers, which is below their count and is shared by equal rows."""
    rows = np.ascontiguousarray(matrix).view(f"V{matrix.shape[1] * matrix.itemsize}")
    return np.unique(rows[:, 0], return_inverse=True)[1]


def _spread(arg: Node, node: Node) -> np.ndarray:
    """Return the position in an argument that each element of an elementwise node reads."""
    return np.broadcast_to(positions(arg), node.shape).ravel()


def _lines(node: Node) -> np.ndarray:
    """Return the positions that a reduction reads, shaped (element of the result, element reduced)."""
    return np.moveaxis(positions(node.args[0]), node.detail, range(-len(node.detail), 0)).reshape(
        node.size, -1
    )


def _grid(node: Node, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and the columns of a matrix in which some positions lie."""
    return np.unique(at // node.shape[1]), np.unique(at % node.shape[1])


def _operands(node: Node, at: np.ndarray) -> list[np.ndarray]:
    """Return the positions in each argument from which a node's elements at rising positions are computed."""
    if node.kind == "join":
        parts = np.split(at, np.searchsorted(at, node.detail[1:-1]))
        return [part - start for part, start in zip(parts, node.detail, strict=False)]
    if node.kind == "pick":
        return [positions(node.args[0]), at]
    if node.kind == "matmul":
        rows, columns = _grid(node, at)
        return [positions(node.args[0])[rows], positions(node.args[1])[:, columns]]
    if nodes.is_reduction(node):
        return [_lines(node)[at]]
    return [at if arg.size == node.size else _spread(arg, node)[at] for arg in node.args]

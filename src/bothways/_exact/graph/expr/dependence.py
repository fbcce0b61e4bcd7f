"""Which elements of some nodes may depend on which elements of others.

A flag for each element of the sources is carried forward through the graph, on the axis of the probes. The
result may hold too much, and never too little: an unknown operation mixes all that goes into it. Long
sources have too many flags, so they are left to ``sparse_dependence`` where that is cheaper.

Columns that share no row can be probed at once, as in Curtis, Powell and Reid (1974), "On the estimation of
sparse Jacobian matrices". ``colours`` and ``slots`` arrange that.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce

import numpy as np
from scipy import sparse

from bothways._exact.graph.expr import kernels, nodes
from bothways._exact.graph.expr.nodes import MOVES, Node, ancestors
from bothways._exact.graph.expr.sparse_dependence import TooDense, sparse_dependence

# The most flags that one node holds. Sources with more elements than fit are followed in several passes.
MAX_FLAGS = 2**23
# A sparse matrix costs as much as so many flags, and so many more for each of its entries.
FLAGS_PER_MATRIX, FLAGS_PER_ENTRY = 2**20, 32
# The most entries that one may have.
MAX_ENTRIES = 2**23


def dependence(outputs: Sequence[Node], sources: Sequence[Node]) -> list[sparse.csr_array]:
    """Return, for each output, the elements of the sources (columns) on which its elements (rows) may depend.

    The sources' elements are joined end to end. A source may be any node, and is not looked into.
    """
    starts = np.cumsum([0, *(source.size for source in sources)])
    if not starts[-1]:
        return [sparse.csr_array((output.size, 0), dtype=bool) for output in outputs]
    order = _descendants(outputs, set(sources))
    mean_flags = int(starts[-1]) * sum(node.size for node in order) / max(len(order), 1)
    if mean_flags > FLAGS_PER_MATRIX:
        with suppress(TooDense):
            return sparse_dependence(outputs, sources, order, min(MAX_ENTRIES, mean_flags / FLAGS_PER_ENTRY))
    step = max(1, MAX_FLAGS // max(node.size for node in [*sources, *order]))
    kept = set(outputs)
    last_user = {arg: node for node in order for arg in node.args if arg not in kept}
    parts: list[list[sparse.csr_array]] = [[] for _ in outputs]
    for first in range(0, starts[-1], step):
        followed = np.arange(first, min(first + step, starts[-1]))
        flags: dict[Node, np.ndarray] = {}
        for source, start in zip(sources, starts, strict=False):
            is_followed = (
                followed.reshape(1, -1, *(1 for _ in source.shape)) == nodes.positions(source) + start
            )
            flags[source] = flags[source] | is_followed if source in flags else is_followed
        for node in order:
            spread = _spread(node, [flags.get(arg) for arg in node.args])
            flags[node] = np.broadcast_to(spread, (1, len(followed), *node.shape))
            for arg in node.args:
                if last_user.get(arg) is node:
                    flags.pop(arg, None)
        for part, output in zip(parts, outputs, strict=True):
            if output in flags:
                part.append(sparse.csr_array(nodes.flat(flags[output])[0].T, dtype=bool))
            else:
                part.append(sparse.csr_array((output.size, len(followed)), dtype=bool))
    return [part[0] if len(part) == 1 else sparse.hstack(part, format="csr") for part in parts]


def _descendants(outputs: Sequence[Node], sources: set[Node]) -> list[Node]:
    """Return the nodes on the paths from the sources to the outputs, with arguments first."""
    reached, order = set(sources), []
    for node in ancestors(outputs, sources):
        if node not in sources and not reached.isdisjoint(node.args):
            reached.add(node)
            order.append(node)
    return order


def _spread(node: Node, flags: list[np.ndarray | None]) -> np.ndarray:
    """Return a node's flags, which broadcast to (1, followed element, *shape), from those of its arguments.

    An argument that no source reaches has None.
    """
    present = [flag for flag in flags if flag is not None]
    is_fixed_switch = node.kind == "switch" and flags[0] is None and not node.args[0].inputs
    if nodes.is_elementwise(node) and not is_fixed_switch:
        return reduce(np.logical_or, present)
    if nodes.is_reduction(node):
        return present[0].any(axis=tuple(axis + 2 for axis in node.detail))
    full = [
        np.zeros((1, 1, *arg.shape), bool) if flag is None else flag
        for arg, flag in zip(node.args, flags, strict=True)
    ]
    if is_fixed_switch:
        return np.where(node.args[0].value, full[1], full[2])
    if node.kind in (*MOVES, "cumsum", "scatter"):
        return node.kernel(*full) > 0
    if node.kind == "blockwise":
        joined = kernels.concatenate(*full)[0]
        counts = node.detail.pattern().astype(bool).astype(np.float32) @ joined.T.astype(np.float32)
        return (counts.T > 0).reshape(1, len(joined), *node.shape)
    if node.kind == "pick":
        if flags[0] is None:
            return full[1]
        base, offsets = node.detail
        candidates = (nodes.flat(full[0]).take(base + offset, 2) for offset in offsets)
        return reduce(np.logical_or, candidates, full[1])
    if node.kind == "matmul":
        return _spread_product(node, *full)
    if node.kind == "solve":
        return full[0].any(axis=(-2, -1), keepdims=True) | full[1].any(axis=-2, keepdims=True)
    anywhere = reduce(np.logical_or, [nodes.flat(flag).any(axis=2) for flag in present])
    return anywhere.reshape(anywhere.shape + (1,) * len(node.shape))


def _spread_product(node: Node, left_flags: np.ndarray, right_flags: np.ndarray) -> np.ndarray:
    """Return the flags of a matrix product. The zeros of a constant factor pass nothing on."""
    left, right = node.args
    if not left.inputs:
        return node.kernel((left.value != 0).astype(np.float32), right_flags.astype(np.float32)) > 0
    if not right.inputs:
        return node.kernel(left_flags.astype(np.float32), (right.value != 0).astype(np.float32)) > 0
    return left_flags.any(axis=-1, keepdims=True) | right_flags.any(axis=-2, keepdims=True)


def colours(pattern: sparse.csr_array, kinds: np.ndarray | None = None) -> np.ndarray:
    """Return a colour for each column, such that those in one row differ, as do those of different kinds.

    A column that is in no row gets -1.
    """
    columns = pattern.tocsc()
    colour_of = np.full(pattern.shape[1], -1)
    used = np.flatnonzero(np.diff(columns.indptr))
    kinds = np.zeros(len(colour_of), int) if kinds is None else kinds
    widest = np.diff(pattern.indptr).max(initial=0)
    if 2 * widest > len(used):  # Sharing could not even halve the number of colours.
        colour_of[used] = np.arange(len(used))
    elif widest == 1:
        colour_of[used] = np.unique(kinds[used], return_inverse=True)[1]
    else:
        palette: list[tuple[int, np.ndarray]] = []  # Each colour's kind, and the rows that have it.
        for column in used:
            rows = columns.indices[columns.indptr[column] : columns.indptr[column + 1]]
            free = (
                i
                for i, (kind, taken) in enumerate(palette)
                if kind == kinds[column] and not taken[rows].any()
            )
            colour = next(free, len(palette))
            if colour == len(palette):
                palette.append((kinds[column], np.zeros(pattern.shape[0], bool)))
            palette[colour][1][rows] = True
            colour_of[column] = colour
    return colour_of


def slots(pattern: sparse.csr_array, colour: np.ndarray) -> np.ndarray:
    """Return the column that has each colour in each row, or -1, shaped (row, colour)."""
    column_of = np.full((pattern.shape[0], colour.max(initial=-1) + 1), -1)
    rows, columns = pattern.nonzero()
    column_of[rows, colour[columns]] = columns
    return column_of

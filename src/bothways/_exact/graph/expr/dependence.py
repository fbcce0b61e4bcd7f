"""Which elements of some nodes may depend on which elements of others."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from scipy import sparse

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import MOVES, Node, ancestors

# The most truth values that one node holds while dependence is followed.
_MOST_FLAGS = 2**23


def dependence(outputs: Sequence[Node], sources: Sequence[Node]) -> list[sparse.csr_array]:
    """For each output, the elements of the sources (columns) on which its elements (rows) may depend."""
    stops = set(sources)
    reached = set(stops)
    order = []
    for node in ancestors(outputs, stops):
        if node not in stops and not reached.isdisjoint(node.args):
            reached.add(node)
            order.append(node)
    starts = np.cumsum([0, *(source.size for source in sources)])
    step = max(1, _MOST_FLAGS // max([1, *(node.size for node in reached)]))
    last = {arg: node for node in order for arg in node.args if arg not in outputs}
    parts: list[list[sparse.csr_array]] = [[] for _ in outputs]
    for first in range(0, max(starts[-1], 1), step):
        followed = np.arange(first, min(first + step, starts[-1]))
        flags = {
            source: followed.reshape(1, -1, *(1 for _ in source.shape)) == nodes.positions(source) + start
            for source, start in zip(sources, starts, strict=False)
        }
        for node in order:
            found = _spread(node, [flags.get(arg) for arg in node.args])
            flags[node] = np.broadcast_to(found, (1, len(followed), *node.shape))
            for arg in node.args:
                if last.get(arg) is node:
                    flags.pop(arg, None)
        for part, output in zip(parts, outputs, strict=True):
            blank = (output.size, len(followed))
            part.append(
                sparse.csr_array(nodes.flat(flags[output])[0].T if output in flags else blank, dtype=bool)
            )
    return [part[0] if len(part) == 1 else sparse.hstack(part, format="csr") for part in parts]


def _spread(node: Node, flags: list[np.ndarray | None]) -> np.ndarray:
    present = [flag for flag in flags if flag is not None]
    full = [
        np.zeros((1, 1, *arg.shape), bool) if f is None else f
        for arg, f in zip(node.args, flags, strict=True)
    ]
    if node.kind == "blockwise":
        joined = np.concatenate([nodes.flat(x).repeat(len(present[0][0]) // x.shape[1], 1) for x in full], 2)
        return (joined[0].astype("f4") @ node.detail.pattern().T > 0).reshape(1, -1, *node.shape)
    if node.kind == "switch" and not node.args[0].inputs:
        return np.where(node.args[0].value, full[1], full[2])
    if nodes.is_elementwise(node):
        return reduce(np.logical_or, present)
    if nodes.is_reduction(node):
        return present[0].any(axis=tuple(axis + 2 for axis in node.detail))
    if node.kind in (*MOVES, "cumsum", "scatter"):
        return node.kernel(*full) > 0
    if node.kind == "pick" and flags[0] is None:
        return full[1]
    if node.kind == "pick":
        base, offsets = node.detail
        return reduce(np.logical_or, (nodes.flat(full[0]).take(base + at, 2) for at in offsets), full[1])
    if node.kind == "matmul":
        left, right = node.args
        if not left.inputs:
            return node.kernel((left.value != 0).astype("f4"), full[1].astype("f4")) > 0
        if not right.inputs:
            return node.kernel(full[0].astype("f4"), (right.value != 0).astype("f4")) > 0
        return full[0].any(axis=-1, keepdims=True) | full[1].any(axis=-2, keepdims=True)
    anywhere = reduce(np.logical_or, [nodes.flat(flag).any(axis=2) for flag in present])
    return anywhere.reshape(anywhere.shape + (1,) * len(node.shape))


def colours(pattern: sparse.csr_array, kinds: np.ndarray | None = None) -> np.ndarray:
    """A colour for each column, such that those in one row differ, as do those of different kinds.
    All the columns of one colour can be probed at once. One that is in no row gets -1."""
    columns, found = pattern.tocsc(), np.full(pattern.shape[1], -1)
    used = np.flatnonzero(np.diff(columns.indptr))
    kinds = np.zeros(len(found), int) if kinds is None else kinds
    widest = np.diff(pattern.indptr).max(initial=0)
    if 2 * widest > len(used):
        found[used] = np.arange(len(used))
    elif widest == 1:
        found[used] = np.unique(kinds[used], return_inverse=True)[1]
    else:
        taken: list[tuple[int, np.ndarray]] = []
        for column in used:
            at = columns.indices[columns.indptr[column] : columns.indptr[column + 1]]
            free = (i for i, (kind, rows) in enumerate(taken) if kind == kinds[column] and not rows[at].any())
            if (colour := next(free, len(taken))) == len(taken):
                taken.append((kinds[column], np.zeros(pattern.shape[0], bool)))
            taken[colour][1][at], found[column] = True, colour
    return found


def slots(pattern: sparse.csr_array, colour: np.ndarray) -> np.ndarray:
    """For each row and colour, the column that has it there, or -1."""
    found = np.full((pattern.shape[0], colour.max(initial=-1) + 1), -1)
    row, column = pattern.nonzero()
    found[row, colour[column]] = column
    return found

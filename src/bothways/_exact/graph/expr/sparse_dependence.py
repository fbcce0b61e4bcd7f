"""The patterns of ``dependence``, as products of sparse matrices.

Flags for n elements of a source, on nodes of n elements, take time n². Here it grows as the number of
entries, so a chain of any length is followed in linear time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node


class TooDense(Exception):
    """A pattern is not one for sparse matrices."""


def sparse_dependence(
    outputs: Sequence[Node], sources: Sequence[Node], order: Sequence[Node], max_entries: float
) -> list[sparse.csr_array]:
    """Return what ``dependence`` does, given the nodes between the sources and the outputs, in order.

    Raises
    ------
    TooDense
        If some node's pattern would pass ``max_entries``, or its kind has no rule here.
    """
    starts = np.cumsum([0, *(source.size for source in sources)])
    patterns: dict[Node, sparse.csr_array] = {}
    for source, start in zip(sources, starts, strict=False):
        own = sparse.eye_array(source.size, starts[-1], k=start, dtype=bool, format="csr")
        patterns[source] = patterns[source] + own if source in patterns else own
    kept = set(outputs)
    last_user = {arg: node for node in order for arg in node.args if arg not in kept}
    for node in order:
        parts = []
        for place, arg in enumerate(node.args):
            if arg in patterns:
                reads = _reads(node, place, max_entries)
                if np.diff(patterns[arg].indptr)[reads.indices].sum() > max_entries:
                    raise TooDense
                parts.append(reads @ patterns[arg])
        patterns[node] = sum(parts[1:], parts[0])
        for arg in node.args:
            if last_user.get(arg) is node:
                patterns.pop(arg, None)
    empty = [sparse.csr_array((output.size, starts[-1]), dtype=bool) for output in outputs]
    return [patterns.get(output, none).sorted_indices() for output, none in zip(outputs, empty, strict=True)]


def _reads(node: Node, place: int, max_entries: float) -> sparse.csr_array:
    """Return the elements of the argument at some place (columns) that each of a node's elements reads."""
    arg = node.args[place]
    if node.kind == "blockwise":
        start = sum(earlier.size for earlier in node.args[:place])
        return sparse.csr_array(node.detail.pattern().astype(bool))[:, start : start + arg.size]
    parts = _pairs(node, place)
    if np.broadcast(*parts).size > max_entries:
        raise TooDense
    *terms, is_read = np.broadcast_arrays(*parts)
    rows, columns = terms[0][is_read], sum(term[is_read] for term in terms[1:])
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(node.size, arg.size))


def _pairs(node: Node, place: int) -> tuple[Any, ...]:
    """Return arrays that broadcast together: rows, terms that add up to columns, and which pairs count."""
    arg = node.args[place]
    rows, columns = nodes.positions(node), nodes.positions(arg)
    if node.kind == "switch" and not node.args[0].inputs:
        return rows, columns, node.args[0].value[0, 0].astype(bool) == (place == 1)
    if nodes.is_elementwise(node) or (node.kind == "pick" and place):
        return rows, columns, True
    if nodes.is_reduction(node):
        return rows.reshape(nodes.kept_shape(arg.shape, node.detail)), columns, True
    if node.kind in ("take", "reshape"):
        return rows, node.detail if node.kind == "take" else rows, True
    if node.kind == "join":
        return node.detail[place] + columns, columns, True
    if node.kind == "scatter":
        return node.detail.reshape(arg.shape), columns, True
    if node.kind == "pick":
        bases, offsets = node.detail
        return rows[..., None], bases[..., None], offsets, True
    if node.kind == "matmul":  # Its terms lie along an axis between its rows and its columns.
        other = node.args[1 - place]
        is_read = True if other.inputs else np.expand_dims(other.value[0, 0] != 0, -1 if place else -3)
        return rows[..., None, :], np.expand_dims(columns, -3 if place else -1), is_read
    raise TooDense

"""Products of tables with some axes summed or maximised out, as batches of matrix products.

The axes of two tables fall into four groups: shared and kept (the batch), shared and removed (the
inner dimension), and those of either table alone (the rows and the columns).

Reference: Smith and Gray, "opt_einsum" (2018), Journal of Open Source Software 3(26), 753.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

# An array, and a letter for each of its axes.
Labelled = tuple[np.ndarray, str]

_BLOCK = 2**15
# Stands in for the largest of some logarithms when all are -inf, so that subtracting it gives no NaN.
_LOWEST = -1e300


class Semiring(NamedTuple):
    """What it means to remove axes from one table, and to multiply stacks of matrices."""

    total: Callable[..., np.ndarray]
    matmul: Callable[[np.ndarray, np.ndarray], np.ndarray]


def contract(tables: Sequence[Labelled], kept: str, semiring: Semiring) -> Labelled:
    """Multiply from left to right and remove the axes not ``kept``. The others come in any order."""
    result = tables[0]
    for done in range(1, len(tables)):
        needed = kept + "".join([axes for _, axes in tables[done + 1 :]])
        result = _pair(result, tables[done], needed, semiring)
    return _reduced(result, kept, semiring)


def arranged(table: Labelled, axes: str) -> np.ndarray:
    """A view of the table with its axes in the given order."""
    return table[0].transpose([table[1].index(axis) for axis in axes])


def _reduced(table: Labelled, kept: str, semiring: Semiring) -> Labelled:
    values, axes = table
    gone = tuple([place for place, axis in enumerate(axes) if axis not in kept])
    if not gone:
        return table
    return semiring.total(values, axis=gone), "".join([axis for axis in axes if axis in kept])


def _pair(first: Labelled, second: Labelled, kept: str, semiring: Semiring) -> Labelled:
    first, second = _reduced(first, kept + second[1], semiring), _reduced(second, kept + first[1], semiring)
    # The larger table gives the columns, so that the innermost loops are long.
    if first[0].size > second[0].size:
        first, second = second, first
    # Each group follows the larger table's own order, which keeps its copy closest to sequential.
    batch = inner = columns = ""
    for axis in second[1]:
        if axis not in first[1]:
            columns += axis
        elif axis in kept:
            batch += axis
        else:
            inner += axis
    rows = "".join([axis for axis in first[1] if axis not in second[1]])
    left = arranged(first, batch + rows + inner)
    outer = left.shape[: len(batch + rows)]
    stack, depth = prod(outer[: len(batch)]), prod(left.shape[len(outer) :])
    if inner and inner[-1] == second[1][-1]:
        right = arranged(second, batch + columns + inner)
        shape = right.shape[len(batch) : -len(inner)]
        right = right.reshape(stack, -1, depth).transpose(0, 2, 1)
    else:
        right = arranged(second, batch + inner + columns)
        shape = right.shape[len(batch + inner) :]
        right = right.reshape(stack, depth, -1)
    result = semiring.matmul(left.reshape(stack, -1, depth), right)
    return result.reshape(outer + shape), batch + rows + columns


def _matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left * right if left.shape[2] == 1 else left @ right


def log2_total(logs: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """log₂ Σ 2^logs along some axes."""
    peak = np.maximum(logs.max(axis=axis, keepdims=True), _LOWEST)
    terms = logs - peak
    return np.log2(np.exp2(terms, out=terms).sum(axis=axis)) + peak.squeeze(axis)


def _on_logarithms(total: Callable[..., np.ndarray], add: np.ufunc) -> Semiring:
    def matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        # A few inner indices at a time, so that the terms never take much more room than the result.
        width = max(1, _BLOCK // (left.shape[0] * left.shape[1] * right.shape[2]))
        rows, columns = left.transpose(2, 0, 1)[:, :, :, None], right.transpose(1, 0, 2)[:, :, None, :]
        result = None
        for start in range(0, len(rows), width):
            terms = np.add(rows[start : start + width], columns[start : start + width], order="C")
            part = terms[0] if len(terms) == 1 else total(terms, axis=0)
            result = part if result is None else add(result, part, out=result)
        assert result is not None
        return result

    return Semiring(total, matmul)


SUM = Semiring(np.add.reduce, _matmul)
LOG_SUM = _on_logarithms(log2_total, np.logaddexp2)
LOG_MAX = _on_logarithms(np.maximum.reduce, np.maximum)

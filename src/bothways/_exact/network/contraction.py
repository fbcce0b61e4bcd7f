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

_TERMS_AT_ONCE = 2**15  # In a matrix product of logarithms, whose terms are written out.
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
        result = _contract_pair(result, tables[done], needed, semiring)
    return _reduced(result, kept, semiring)


def arranged(table: Labelled, axes: str) -> np.ndarray:
    """Return a view of the table with its axes in the given order."""
    return table[0].transpose([table[1].index(axis) for axis in axes])


def _reduced(table: Labelled, kept: str, semiring: Semiring) -> Labelled:
    """Return one table with the axes that are not ``kept`` removed by the semiring's total."""
    values, axes = table
    removed = tuple([place for place, axis in enumerate(axes) if axis not in kept])
    if not removed:
        return table
    return semiring.total(values, axis=removed), "".join([axis for axis in axes if axis in kept])


def _contract_pair(first: Labelled, second: Labelled, kept: str, semiring: Semiring) -> Labelled:
    """Multiply two tables and remove the axes not ``kept``, by one batch of matrix products."""
    first, second = _reduced(first, kept + second[1], semiring), _reduced(second, kept + first[1], semiring)
    # The larger table gives the columns, so that the innermost loops are long.
    if first[0].size > second[0].size:
        first, second = second, first
    first_axes, second_axes = first[1], second[1]
    # Each group follows the larger table's own order, which keeps its copy closest to sequential.
    batch = inner = columns = ""
    for axis in second_axes:
        if axis not in first_axes:
            columns += axis
        elif axis in kept:
            batch += axis
        else:
            inner += axis
    rows = "".join([axis for axis in first_axes if axis not in second_axes])
    left = arranged(first, batch + rows + inner)
    outer_shape = left.shape[: len(batch + rows)]
    batch_size = prod(outer_shape[: len(batch)])
    inner_size = prod(left.shape[len(outer_shape) :])
    if inner and inner[-1] == second_axes[-1]:
        right = arranged(second, batch + columns + inner)
        column_shape = right.shape[len(batch) : -len(inner)]
        right = right.reshape(batch_size, -1, inner_size).transpose(0, 2, 1)
    else:
        right = arranged(second, batch + inner + columns)
        column_shape = right.shape[len(batch + inner) :]
        right = right.reshape(batch_size, inner_size, -1)
    result = semiring.matmul(left.reshape(batch_size, -1, inner_size), right)
    return result.reshape(outer_shape + column_shape), batch + rows + columns


def _matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left * right if left.shape[2] == 1 else left @ right


def log2_total(logs: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Return log₂ Σ 2^logs along some axes."""
    peak = np.maximum(logs.max(axis=axis, keepdims=True), _LOWEST)
    terms = logs - peak
    return np.log2(np.exp2(terms, out=terms).sum(axis=axis)) + peak.squeeze(axis)


def _on_logarithms(total: Callable[..., np.ndarray], add: np.ufunc) -> Semiring:
    """Return a semiring of logarithms, in which ``total`` reduces an axis and ``add`` two arrays."""

    def matmul(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        # A few inner indices at a time, so that the terms never take much more room than the result.
        width = max(1, _TERMS_AT_ONCE // (left.shape[0] * left.shape[1] * right.shape[2]))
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

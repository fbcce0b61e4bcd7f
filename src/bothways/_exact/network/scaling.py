"""Sums of products that cannot underflow.

Each table carries its depth: no positive entry is below 2^-depth. Depths add under multiplication,
so a step is known beforehand to be safe in ordinary arithmetic. When it is not, its tables are
measured and rescaled by a power of two, which is exact. If they still span more than a double can
hold, that step is done in logarithms. So a zero always means an impossibility.

Reference, for rescaling: Rabiner, "A tutorial on hidden Markov models" (1989), section V.A.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from bothways._exact.network.contraction import LOG_SUM, SUM, arranged, contract

# Doubles keep their full precision down to 2^-1022.
DEEPEST = 1000

# Values, a letter per axis, the depth, and the power of two to multiply by. An infinite depth marks
# values that are base-2 logarithms. A plain tuple, since a small network spends its time making these.
Scaled = tuple[np.ndarray, str, float, int]


def depths(tables: Sequence[np.ndarray]) -> list[float]:
    """The depth of each table of probabilities, measured in one sweep."""
    entries = np.concatenate(tables, axis=None)
    entries[entries == 0] = 1
    starts = [0, *accumulate([table.size for table in tables[:-1]])]
    return (-np.log2(np.minimum.reduceat(entries, starts))).tolist()


def sum_product(tables: Sequence[Scaled], kept: str, small: bool) -> Scaled:
    """Multiply tables and sum out the axes not ``kept``. Those that remain come in any order."""
    arrays, labels, depth, power = [], [], 0.0, 0
    for table in tables:
        arrays.append(table[0])
        labels.append(table[1])
        depth += table[2]
        power += table[3]
    if depth > DEEPEST:
        tables = [_rescaled(table) for table in tables]
        arrays = [table[0] for table in tables]
        depth, power = sum(table[2] for table in tables), sum(table[3] for table in tables)
        if depth > DEEPEST:
            logs = [(logarithms(table), table[1]) for table in tables]
            return *contract(logs, kept, LOG_SUM), math.inf, power
    if not small:
        return *contract(list(zip(arrays, labels, strict=True)), kept, SUM), depth, power
    given = ",".join(labels)
    for axis in kept:
        if axis not in given:
            kept = kept.replace(axis, "")
    return arrays[0] if given == kept else np.einsum(f"{given}->{kept}", *arrays), kept, depth, power


def logarithms(table: Scaled) -> np.ndarray:
    """The base-2 logarithms of the values, without the table's power of two."""
    return table[0] if table[2] == math.inf else np.log2(table[0])


def is_zero(table: Scaled) -> bool:
    """Whether a table with no axes is zero."""
    return float(table[0]) == (-math.inf if table[2] == math.inf else 0)


def proportional(table: Scaled, axes: str) -> np.ndarray:
    """Ordinary numbers in proportion to the table's, with the axes in the given order."""
    values = table[0] if table[1] == axes else arranged(table[:2], axes)
    return np.exp2(values - values.max()) if table[2] == math.inf else values


def _rescaled(table: Scaled) -> Scaled:
    """The same table with its true depth, and a sum of at most 1 so that later sums cannot overflow."""
    values, axes, depth, power = table
    if depth == math.inf:
        peak = values.max()
        if peak == -math.inf:
            return np.zeros_like(values), axes, 0, 0
        shift = math.ceil(peak + math.log2(values.size))
        depth = shift - values.min(where=values > -math.inf, initial=peak)
        if depth > DEEPEST:
            return values - shift, axes, math.inf, power + shift
        return np.exp2(values - shift), axes, depth, power + shift
    total = values.sum()
    if total == 0:
        return values, axes, 0, 0
    shift = math.frexp(total)[1]
    depth = shift - math.log2(values.min() or values.min(where=values > 0, initial=total))
    return table if depth > DEEPEST else (np.ldexp(values, -shift), axes, depth, power + shift)

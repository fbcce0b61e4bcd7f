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
    """Return the depth of each table of probabilities, measured in one sweep."""
    entries = np.concatenate(tables, axis=None)
    entries[entries == 0] = 1
    starts = [0, *accumulate([table.size for table in tables[:-1]])]
    return (-np.log2(np.minimum.reduceat(entries, starts))).tolist()


def sum_product(tables: Sequence[Scaled], kept: str, is_small: bool) -> Scaled:
    """Multiply tables and sum out the axes not ``kept``. Those that remain come in any order."""
    arrays, labels = [], []
    depth, power = 0.0, 0
    for values, axes, table_depth, table_power in tables:
        arrays.append(values)
        labels.append(axes)
        depth += table_depth
        power += table_power
    if depth > DEEPEST:
        tables = [_rescaled(table) for table in tables]
        arrays = [values for values, _, _, _ in tables]
        depth = sum(table_depth for _, _, table_depth, _ in tables)
        power = sum(table_power for _, _, _, table_power in tables)
        if depth > DEEPEST:
            logs = list(zip(map(logarithms, tables), labels, strict=True))
            return *contract(logs, kept, LOG_SUM), math.inf, power
    if not is_small:
        return *contract(list(zip(arrays, labels, strict=True)), kept, SUM), depth, power
    subscripts = ",".join(labels)
    for axis in kept:
        if axis not in subscripts:
            kept = kept.replace(axis, "")
    if subscripts == kept:
        return arrays[0], kept, depth, power
    return np.einsum(f"{subscripts}->{kept}", *arrays), kept, depth, power


def logarithms(table: Scaled) -> np.ndarray:
    """Return the base-2 logarithms of the values, without the table's power of two."""
    values, _, depth, _ = table
    return values if depth == math.inf else np.log2(values)


def is_zero(table: Scaled) -> bool:
    """Return whether a table with no axes is zero."""
    value, _, depth, _ = table
    return float(value) == (-math.inf if depth == math.inf else 0)


def proportional(table: Scaled, axes: str) -> np.ndarray:
    """Return ordinary numbers in proportion to the table's, with the axes in the given order."""
    values, table_axes, depth, _ = table
    if table_axes != axes:
        values = arranged((values, table_axes), axes)
    return np.exp2(values - values.max()) if depth == math.inf else values


def _rescaled(table: Scaled) -> Scaled:
    """Return the same table with its true depth, and a sum of at most 1 so that no later sum overflows."""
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
    smallest = values.min()
    if smallest == 0:
        smallest = values.min(where=values > 0, initial=total)
    depth = shift - math.log2(smallest)
    return table if depth > DEEPEST else (np.ldexp(values, -shift), axes, depth, power + shift)

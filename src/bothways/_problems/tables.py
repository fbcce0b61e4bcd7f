"""Checks on a variable's table of conditional probabilities."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from bothways._core.errors import listing
from bothways._core.text import counted
from bothways._problems.frozen import read_only
from bothways._problems.structure import NamesByVariable, VariableError

# Wide enough for 0.333 three times, too narrow for a mistyped digit such as 0.99 for 0.999.
ROW_TOLERANCE = 1.001e-3
# What an entry may lose when a program prints it to six digits, or keeps it in single precision.
_SIX_DIGITS = 5e-7
# A row that misses 1 by more than this part of an entry may have that entry wrong, and not just rounded.
_NOTICEABLE = 0.05
_LAST_BITS = 4e-16  # What double precision may add to a row's sum, for each entry.


def checked_table(
    name: str, values: ArrayLike | None, states: NamesByVariable, parents: NamesByVariable
) -> np.ndarray:
    """Return P(variable | parents) as a read-only array whose rows sum to 1.

    Its axes are the parents in order, then the variable. A row whose sum is within ``ROW_TOLERANCE`` of 1 is
    scaled to 1, with a warning if rounding does not explain the difference.
    """

    def row_error(row: Sequence[int], fault: str) -> VariableError:
        indexed = zip(parents[name], row, strict=True)
        labels = ", ".join(f"{parent}={states[parent][index]}" for parent, index in indexed)
        return VariableError(name, f"the row for {labels} {fault}" if labels else f"the table {fault}")

    if values is None:
        raise VariableError(name, "has no table; give one")
    family = (*parents[name], name)
    shape = tuple([len(states[member]) for member in family])
    try:
        table = np.array(values, dtype=float, order="C")
    except (TypeError, ValueError, OverflowError):
        message = f"the table must be numbers of shape {shape}; a row is missing, short or not numeric"
        raise VariableError(name, message) from None
    if table.shape != shape:
        message = f"the table has shape {table.shape}, but its axes ({listing(family)}) need {shape}"
        raise VariableError(name, f"{message}; give one full row per combination of parent states")
    highest = table.max()
    if not (table.min() >= 0 and highest <= 1 + ROW_TOLERANCE):  # A NaN fails both.
        cell = tuple(np.argwhere(~((table >= 0) & (table <= 1 + ROW_TOLERANCE)))[0])
        kind = "the negative entry" if table[cell] < 0 else "the entry"
        fault = f"has {kind} {table[cell]:g}; a probability lies between 0 and 1"
        raise row_error(cell[:-1], fault.replace("nan", "NaN"))
    sums = table.sum(axis=-1, keepdims=True)
    gaps = np.abs(sums - 1)
    widest_gap = gaps.max()
    if widest_gap > ROW_TOLERANCE:
        cell = tuple(np.argwhere(gaps > ROW_TOLERANCE)[0])
        raise row_error(cell[:-1], f"sums to {sums[cell]:.6g}, not 1")
    if widest_gap > _SIX_DIGITS * shape[-1] and (suspects := np.argwhere(_is_mistyped(table))).size:
        row = tuple(suspects[0][:-1])
        more = f" (and {counted(len(suspects) - 1, 'more row')})" if len(suspects) > 1 else ""
        fault = f"sums to {sums[row][0]:.9g}, which rounding does not explain; it is scaled to 1"
        advice = f"but check its small entries{more}: {listing(table[row].tolist())}"
        warnings.warn(str(row_error(row, f"{fault}, {advice}")), stacklevel=3)
    if widest_gap > _LAST_BITS * shape[-1] or highest > 1:
        return normalised(table)
    return read_only(table)


def normalised(table: np.ndarray) -> np.ndarray:
    """Scale each row of a table to a sum of 1, in place, and lock the table."""
    sums = table.sum(axis=-1, keepdims=True)
    # Rows that are normal to the last bits are left alone, so that saving and loading changes nothing.
    np.divide(table, sums, out=table, where=np.abs(sums - 1) > _LAST_BITS * table.shape[-1])
    np.minimum(table, 1, out=table)  # PyMC refuses an entry that rounding has left just over 1.
    return read_only(table)


def _is_mistyped(table: np.ndarray) -> np.ndarray:
    """Return which rows seem to have a mistyped entry, shaped like the table with a last axis of length 1.

    Such a row's sum misses 1 by more than its last decimals allow, and by much beside its smallest entry.

    >>> _is_mistyped(np.array([[0.0001, 0.999], [0.333, 0.666], [0.0333, 0.967]])).ravel().tolist()
    [True, False, False]
    """
    excess = table.sum(axis=-1, keepdims=True) - 1
    unit = np.zeros_like(excess)  # Of the row's last decimal place.
    for places in range(7, 0, -1):
        # To within single precision, in which some programs keep what their users typed.
        unit[np.isclose(table, table.round(places), rtol=1e-7, atol=0).all(axis=-1)] = 10.0**-places
    # Each entry but a zero may have been cut off, and so have lost anything short of a unit.
    nonzero_entries = np.count_nonzero(table, axis=-1, keepdims=True)
    slack = np.maximum((nonzero_entries - 0.5) * unit, _SIX_DIGITS * table.shape[-1])
    smallest_entry = table.min(axis=-1, keepdims=True, where=(table > 0) | (excess < 0), initial=1)
    return np.abs(excess) > np.maximum(slack, _NOTICEABLE * smallest_entry)

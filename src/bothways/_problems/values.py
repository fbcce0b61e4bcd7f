"""Checks on the numbers that users give.

Each check takes the argument's ``name``, for its error, and returns a read-only copy or a Python number.
"""

from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError
from bothways._problems.frozen import read_only

# The square of a scale in this range, or of its reciprocal, is still a double.
SMALLEST, LARGEST = 1e-150, 1e150
_MAX_COUNT = 2**53  # Past this, a double cannot hold every integer.


def numbers(name: str, values: Any, *, ndim: int = 1) -> np.ndarray:
    """Return finite floats with 1 to ``ndim`` axes. A missing value is reported with its row."""
    array = _floats(name, values)
    if ndim == 1 and array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim > ndim:
        form = "one column of numbers" if ndim == 1 else "a table with a row for each case"
        raise BothwaysError(f"{name} must be {form}, but has shape {array.shape}")
    array = np.atleast_1d(array)
    if array.size and not -LARGEST <= array.min() <= array.max() <= LARGEST:
        cell = tuple(np.argwhere(~(np.abs(array) <= LARGEST))[0])
        if np.isnan(array[cell]):
            fault = "a missing value (NaN); fill it in or drop the row"
        else:
            fault = f"the value {array[cell]:g}; values must be finite and within ±{LARGEST:g}"
        raise BothwaysError(f"{name}: {row_text(values, cell[0])} has {fault}")
    return read_only(array)


def counts(name: str, values: Any) -> np.ndarray:
    """Return a column of whole numbers that are not negative, as floats."""
    array = numbers(name, values)
    is_wrong = (array < 0) | (array != np.round(array)) | (array > _MAX_COUNT)
    if is_wrong.any():
        row = int(is_wrong.argmax())
        raise BothwaysError(f"{name}: {row_text(values, row)} has {array[row]:g}; counts are 0, 1, 2, ...")
    return array


def number(name: str, value: Any) -> float:
    """Return one finite number."""
    array = _floats(name, value)
    if array.ndim or isinstance(value, bool) or not abs(array) <= LARGEST:
        raise BothwaysError(f"{name} must be one finite number; got {value!r}")
    return float(array)


def scales(name: str, values: Any, *, flat: bool = False) -> np.ndarray:
    """Return positive numbers of any shape. If ``flat``, infinity is allowed, as the sd of a flat prior."""
    array = _floats(name, values)
    is_in_range = (array >= SMALLEST) & (array <= LARGEST)
    is_wrong = ~(is_in_range | (flat & (array == np.inf)))
    if is_wrong.any():
        value = array[is_wrong].flat[0]
        limits = f", between {SMALLEST:g} and {LARGEST:g}" if 0 < value < np.inf else ""
        ending = " (inf for a flat prior)" if flat else " and finite"
        raise BothwaysError(f"{name} must be positive{ending}{limits}; got {value:g}")
    return read_only(array)


def scale(name: str, value: Any, *, flat: bool = False) -> float:
    """Return one positive number. If ``flat``, it may be infinite."""
    if value is None or isinstance(value, bool) or _floats(name, value).ndim:
        raise BothwaysError(f"{name} must be one positive number; got {value!r}")
    return float(scales(name, value, flat=flat))


def limit(name: str, value: Any) -> float:
    """Return a limit on time or memory: one positive number, which may be infinite."""
    array = _floats(name, value)
    if array.ndim or isinstance(value, bool) or not array > 0:
        raise BothwaysError(f"{name} must be one positive number, or inf for no limit; got {value!r}")
    return float(array)


def integer(name: str, value: Any, *, least: int, most: float = np.inf) -> int:
    """Return one integer from ``least`` to ``most``, both included. A float or a truth value is refused."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        limits = f"of at least {least}" if most == np.inf else f"from {least} to {most:,}"
        raise BothwaysError(f"{name} must be a whole number {limits}; got {value!r}")
    return int(value)


def fraction(name: str, value: Any) -> float:
    """Return one number strictly between 0 and 1."""
    if not 0 < number(name, value) < 1:
        raise BothwaysError(f"{name} must lie between 0 and 1; got {value!r}")
    return float(value)


def one_each(name: str, array: np.ndarray, count: int, what: str) -> np.ndarray:
    """Return ``count`` entries: the array's, or its one entry repeated. An error counts them as ``what``."""
    if array.ndim > 1 or array.size not in (1, count):
        raise BothwaysError(
            f"{name} has shape {array.shape}; give one number, or one for each of {count} {what}"
        )
    return np.broadcast_to(array.ravel(), count)


def row_text(values: Any, row: int) -> str:
    """Return a row's position and, in a pandas object, its label, for a message."""
    label = values.index[row] if hasattr(values, "iloc") else row
    return f"row {row + 1} (index {label})"


def _floats(name: str, values: Any) -> np.ndarray:
    """Return a new array of floats, with NaN for each value that is masked or that pandas calls missing."""
    dtypes = getattr(values, "dtypes", getattr(values, "dtype", []))  # A DataFrame has one for each column.
    kinds = {getattr(dtype, "kind", "") for dtype in np.ravel(dtypes)}
    has_complex_or_dates = bool(kinds & set("cmM"))
    if has_complex_or_dates or isinstance(values, set | frozenset):
        raise BothwaysError(
            f"{name} must be real numbers in a list or array, not dates, complex numbers or a set"
        )
    try:
        if hasattr(values, "iloc"):
            has_objects = "O" in kinds
            values = values.astype(object).where(values.notna()) if has_objects else values.astype(float)
        elif np.ma.isMA(values):
            values = np.ma.filled(values.astype(float), np.nan)
        return np.array(values, dtype=float)
    except (TypeError, ValueError, OverflowError) as error:
        raise BothwaysError(f"{name} must be numbers, in rows of equal length ({error})") from None

"""Constants of a model that were made from its observed values, such as a lagged predictor.

Replicates have new observed values and the old constants. A sampler that makes those constants again from
its data is then right for the user's data, and wrong for every replicate. The graph keeps no trace of where
a plain array came from, so the numbers themselves are compared.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorType
from scipy import linalg, special

from bothways._model.evaluation import interpreted
from bothways._model.simulation_graphs import numbers_read

_LEAST_SHARED = 3  # Distinct values.
_MOST_LAG = 24
_MOST_TIMES = 1000  # Of a series. The later ones would be lagged as these are.
_MOST_SERIES = 4  # Of an observed array, along each axis. The others would be lagged as these are.
_LEAST_ORDERS = 1e4  # In which a series could have come, for each comparison, before a match is no accident.
_DIGITS = 5  # Decimals beyond which two numbers are not equal by accident.
_CLOSE = 1e-9  # Of the range of a series.
_VALUES_PER_TURN = 12  # Distinct values of a function, for each stretch in which it only rises or only falls.
_TIMED_TURNS = 1  # In time. The dummy of a sorted group has no more.
_SPARE = 8  # Values that a linear filter must fit, beyond those that fix its weights.
_FORETOLD = 0.02  # Of the usual error of a forecast. It leaves room for a predictor that was rounded.
_SLIGHT = 1e-6  # Of a row's range. An error of forecast this small is that of a formula, not of data.
_LEAST_CHANGING = 0.25  # The share of times at which a filter's output changes. Sorted groups change less.


def echoed(model: pm.Model) -> str | None:
    """Return the name of an observed variable whose values are found again among the model's constants."""
    constants = [
        np.asarray(v.data if isinstance(v, Constant) else v.get_value(), float)
        for v in numbers_read(model.basic_RVs)
        if isinstance(v, Constant | SharedVariable) and isinstance(v.type, TensorType)
    ]
    numbers = np.concatenate([[], *(constant.ravel() for constant in constants)])
    variables = list(dict.fromkeys(model.observed_RVs))
    names = [v.name for v in variables]
    arrays = [np.asarray(a, float) for a in interpreted([], [model.rvs_to_values[v] for v in variables])()]
    with np.errstate(all="ignore"):
        for name, observed in zip(names, arrays, strict=True):
            if observed.size and (
                _shares_values(observed, numbers)
                or _shares_a_summary(observed, numbers)
                or _is_followed(observed, constants)
            ):
                return name
    # A series may be written as a loop, with a variable for each observation.
    if len(arrays) > 1 and _shares_values(np.concatenate(arrays, axis=None), numbers):
        return next(
            name
            for name, array in zip(names, arrays, strict=True)
            if np.isin(np.float32(array), np.float32(numbers)).any()
        )
    return None


def _shares_values(observed: np.ndarray, numbers: np.ndarray) -> bool:
    """Return whether most values recur, in any layout. Their neighbours show how many would by accident."""
    values = np.unique(observed)
    if len(values) < _LEAST_SHARED:
        return False
    shared, accidents = (
        np.isin(np.float32(each), np.float32(numbers)).sum()
        for each in (values, values + np.diff(values).min())
    )
    return bool(shared - (accidents if _is_round(values) else 0) >= max(_LEAST_SHARED, len(values) / 2))


def _shares_a_summary(observed: np.ndarray, numbers: np.ndarray) -> bool:
    """Return whether the mean or the spread is a constant, as in a prior that is centred on the data."""
    if observed.size < 2:
        return False
    summaries = [observed.mean(), *(f(ddof=d) for f in (observed.std, observed.var) for d in (0, 1))]
    return any(
        not _is_round(summary) and np.isclose(numbers, summary, rtol=_CLOSE, atol=0).any()
        for summary in summaries
        if np.isfinite(summary)
    )


def _is_followed(observed: np.ndarray, constants: Sequence[np.ndarray]) -> bool:
    return any(
        _follows(rows, series)
        for observations in _series(observed)
        for series in observations[:_MOST_SERIES]
        for constant in constants
        for rows in _series(constant)
        if abs(rows.shape[1] - len(series)) <= _MOST_LAG
    )


def _follows(rows: np.ndarray, series: np.ndarray) -> bool:
    """Return whether a row is a function of earlier values of the series."""
    if (excess := len(series) - _MOST_TIMES) > 0:
        rows, series = rows[:, :-excess], series[:-excess]
    if _is_filtered(rows, series):
        return True
    if not len(rows := rows[_turns(rows) > _TIMED_TURNS]):
        return False
    sources = list(_sources(series))
    if rows.shape[1] == len(series):
        if any(map(_is_telling, rows[(rows == series).all(axis=1)])):
            return True
        rows = rows[_turns_in(rows, series) > 0]  # A predictor may be in the order of what it predicts.
    else:
        sources.append((1, series[1:]))
    for start, source in sources:
        later = rows[:, start : start + len(source)]
        turns = _turns_in(later, source[: later.shape[1]])
        is_smooth = turns <= later.shape[1] // _VALUES_PER_TURN
        for row, count in zip(later[is_smooth], turns[is_smooth], strict=True):
            is_simple = count < max(len(np.unique(row)) // _VALUES_PER_TURN, 1)
            # What is as simple a function of time, as a trend or a sorted group is, follows every trend.
            is_timed = _turns(row[None])[0] <= 2 * count + _TIMED_TURNS
            if is_simple and not is_timed and _is_telling(row, len(rows) * len(sources)):
                return True
    return False


def _sources(series: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the first time at which a predictor could use each source, and that source."""
    for lag in range(1, min(_MOST_LAG, len(series) // 2) + 1):
        for source in (series[1:], np.abs(series[1:]), series.cumsum()[1:], np.diff(series)):
            yield lag + 1, source
        if lag > 1:
            windows = np.lib.stride_tricks.sliding_window_view(series, lag)
            for summary in (np.mean, np.std, np.median, np.min, np.max):
                yield lag, summary(windows, axis=1)


def _is_filtered(rows: np.ndarray, series: np.ndarray) -> bool:
    """Return whether a row is linear in its last value and in lags of the series, its squares, sizes or logs.

    That covers weighted and exponential means. The row must be far better foretold than the series itself.
    """
    length = min(rows.shape[1], len(series))
    if (lags := min(_MOST_LAG, (length - _SPARE - 2) // 2)) < 1:
        return False
    rows = rows[:, lags - 1 : length]
    rows = rows[np.isfinite(rows).all(axis=1) & ((np.diff(rows) != 0).mean(axis=1) >= _LEAST_CHANGING)]
    now, last = (each - each.mean(axis=1, keepdims=True) for each in (rows[:, 1:], rows[:, :-1]))
    for source in (series, series**2, np.abs(series), np.log(series), np.log1p(series)):
        windows = np.lib.stride_tricks.sliding_window_view(source[:length], lags + 1).T
        windows = windows - windows.mean(axis=1, keepdims=True)
        if not np.isfinite(windows).all():
            continue
        basis = linalg.orth(windows[:-1].T)
        new, old, own = (each - each @ basis @ basis.T for each in (now, last, windows[-1]))
        surprise = np.linalg.norm(own) / np.linalg.norm(windows[-1])
        usual = np.minimum(surprise * np.linalg.norm(now, axis=1), _left_over(now, last))
        is_foretold = (_left_over(new, old) < _FORETOLD * usual) & (usual > _SLIGHT * np.ptp(rows, axis=1))
        if any(_is_telling(row, len(rows) * lags) for row in rows[is_foretold]):
            return True
    return False


def _left_over(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the size of each row, less the nearest multiple of its fellow."""
    slopes = np.nan_to_num((rows * others).sum(axis=1) / (others**2).sum(axis=1))
    return np.linalg.norm(rows - slopes[:, None] * others, axis=1)


def _series(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the array as (series, time) rows, for each axis that could be time."""
    for axis, length in enumerate(array.shape):
        if length > _LEAST_SHARED and array.size:
            yield np.moveaxis(array, axis, -1).reshape(-1, length)


def _turns_in(rows: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Return how often each row turns as a function of ``source``: 0 if monotone, and inf if it is none."""
    if len(source) < 2:
        return np.full(len(rows), np.inf)
    order = np.argsort(source)
    rows, is_tie = rows[:, order], np.diff(source[order]) <= _CLOSE * np.ptp(source)
    is_function = (np.abs(np.diff(rows)[:, is_tie]) <= _CLOSE * np.ptp(rows, axis=1)[:, None]).all(axis=1)
    return np.where(is_function, _turns(rows), np.inf)


def _turns(rows: np.ndarray) -> np.ndarray:
    """Return how often each row changes between rising and falling."""
    rises = np.diff(rows)
    signs = np.sign(rises) * (np.abs(rises) > _CLOSE * np.ptp(rows, axis=1)[:, None])
    latest = np.maximum.accumulate((signs != 0) * np.arange(signs.shape[1]), axis=1)
    signs = np.take_along_axis(signs, latest, axis=1)  # A level stretch keeps the direction before it.
    return (signs[:, 1:] * signs[:, :-1] < 0).sum(axis=1)


def _is_round(values: np.ndarray | np.floating) -> bool:
    return np.allclose(values, np.round(values, _DIGITS), rtol=0, atol=_CLOSE)


def _is_telling(row: np.ndarray, comparisons: int = 1) -> bool:
    """Return whether the values could have come in too many orders for any comparison to match by chance."""
    counts = np.unique(row, return_counts=True)[1]
    log_orders = special.gammaln(len(row) + 1) - special.gammaln(counts + 1).sum()
    return log_orders >= math.log(_LEAST_ORDERS * comparisons) and not _is_formula(row)


def _is_formula(row: np.ndarray) -> bool:
    """Return whether the row obeys a linear recurrence, as polynomials, seasons and groups in turn do."""
    windows = np.lib.stride_tricks.sliding_window_view(row, min(_MOST_LAG, (len(row) - 3) // 2) + 1)
    widths = linalg.svdvals(windows - windows.mean(axis=0))
    return bool(widths[-1] <= _SLIGHT * widths[0])

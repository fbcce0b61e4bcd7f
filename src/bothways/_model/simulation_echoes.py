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
from scipy import special

from bothways._model.evaluation import interpreted
from bothways._model.simulation_graphs import numbers_read

_LEAST_SHARED = 3  # Distinct values.
_MOST_LAG = 24
_MOST_SERIES = 4  # Of an observed array, along each axis. The others would be lagged as these are.
_LEAST_ORDERS = 1e4  # In which a series could have come, before one that matches is taken for no accident.
_DIGITS = 5  # Decimals beyond which two numbers are not equal by accident.
_CLOSE = 1e-9  # Of the range of a series.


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
    """Return whether a row is a monotone function of earlier values, or of their sizes, sums or changes."""
    rows = rows[~_is_monotone_in(rows, np.arange(rows.shape[1]))]  # A trend follows every other trend.
    if rows.shape[1] == len(series):
        if any(map(_is_telling, rows[(rows == series).all(axis=1)])):
            return True
        rows = rows[~_is_monotone_in(rows, series)]  # A predictor may be in the order of what it predicts.
    sources = (series, np.abs(series), series.cumsum(), np.diff(series, prepend=series[0]))
    for lag in range(min(_MOST_LAG, len(series) // 2) + 1):
        later = rows[:, lag : lag + len(series)]
        for source in sources if lag else sources[:1]:
            is_match = _is_monotone_in(
                later[:, 1:], source[1 : later.shape[1]]
            )  # The first change is unknown.
            if any(map(_is_telling, later[is_match])):
                return True
    return False


def _series(array: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the array as (series, time) rows, for each axis that could be time."""
    for axis, length in enumerate(array.shape):
        if length > _LEAST_SHARED and array.size:
            yield np.moveaxis(array, axis, -1).reshape(-1, length)


def _is_monotone_in(rows: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Return whether each row is a function of ``source`` that only rises or only falls."""
    if len(source) < 2:
        return np.zeros(len(rows), bool)
    order = np.argsort(source)
    rises, slack = np.diff(rows[:, order], axis=1), _CLOSE * np.ptp(rows, axis=1, keepdims=True)
    is_tie = np.diff(source[order]) <= _CLOSE * np.ptp(source)
    is_function = (np.abs(rises[:, is_tie]) <= slack).all(axis=1)
    return is_function & ((rises >= -slack).all(axis=1) | (rises <= slack).all(axis=1))


def _is_round(values: np.ndarray | np.floating) -> bool:
    return np.allclose(values, np.round(values, _DIGITS), rtol=0, atol=_CLOSE)


def _is_telling(row: np.ndarray) -> bool:
    counts = np.unique(row[1:], return_counts=True)[1]
    return special.gammaln(counts.sum() + 1) - special.gammaln(counts + 1).sum() >= math.log(_LEAST_ORDERS)

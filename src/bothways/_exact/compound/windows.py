"""The part of a law from one of SciPy's families that lies between two limits, both included.

Masses are found in log space, from the nearer tail. The moments of a continuous part are integrals of its
quantile function, by the tanh-sinh rule. Those of a count follow from its factorial moments, each of which is
the mass of a shifted window under another law of the same family.

Arguments broadcast. Moments are the mean and the next three central ones, stacked along a first axis.

References: Takahasi and Mori, "Double exponential formulas for numerical integration" (1974); Johnson, Kemp
and Kotz, "Univariate discrete distributions" (2005), on size-biased laws.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import special, stats

Arrays = Sequence[np.ndarray]

# For a count, the parameters of X - 1 when each value X is weighted by its size.
_SIZE_BIASED: dict[str, Callable[..., Arrays]] = {
    "poisson": lambda rate: (rate,),
    "binom": lambda trials, chance: (np.maximum(trials - 1, 0), chance),
    "nbinom": lambda count, chance: (count + 1, chance),
}
# The rule's nodes, as the log odds of a level, and its weights. They reach levels of 1e-61.
_STEP = 0.125
_TIMES = np.arange(-36, 37) * _STEP
_LOG_ODDS = np.pi * np.sinh(_TIMES)
_WEIGHTS = _STEP * np.pi * np.cosh(_TIMES) * special.expit(_LOG_ODDS) * special.expit(-_LOG_ODDS)
# A moment has not converged, and may not exist, if an outermost node holds this share of it.
_UNSETTLED = 1e-9
# A tail with less log mass than this is too deep for SciPy's quantiles, so Newton's method finds them.
_DEEP, _NEWTON_STEPS = -500.0, 12
# A normal law's moments have a formula, which keeps its digits if the window has this much mass.
_AMPLE = 0.01
# A window is summed value by value if so many values from one of its ends hold all but this share of it.
_FEW_VALUES, _NO_MASS = 128, 1e-13
# That is needed only for an end beyond this value.
_FAR_FROM_ZERO = 10


def can_be_cut(family: str) -> bool:
    return family in (*_SIZE_BIASED, "geom") or not _is_count(family)


def log_mass(family: str, parameters: Arrays, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the log probability of a window. It is -inf if that is empty, or underflows."""
    law = getattr(stats, family)
    start = np.ceil(low) - 1 if _is_count(family) else low
    with np.errstate(all="ignore"):
        below, above = law.logcdf(start, *parameters), law.logsf(high, *parameters)
        is_upper = below > -np.log(2)
        outer = np.where(is_upper, law.logsf(start, *parameters), law.logcdf(high, *parameters))
        inner = np.where(is_upper, above, below)
        return np.where(outer <= inner, -np.inf, outer + np.log(-np.expm1(inner - outer)))


def quantiles(
    family: str, parameters: Arrays, low: np.ndarray, high: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the quantile function of a window, which takes the log odds of a level."""
    law, mass = getattr(stats, family), log_mass(family, parameters, low, high)
    below = law.logcdf(np.ceil(low) - 1 if _is_count(family) else low, *parameters)
    above = law.logsf(high, *parameters)

    def at(log_odds: np.ndarray) -> np.ndarray:
        left = np.logaddexp(below, mass + special.log_expit(log_odds))
        right = np.logaddexp(above, mass + special.log_expit(-log_odds))
        left, right, start, stop, *given = np.broadcast_arrays(left, right, low, high, *parameters)
        x = np.full(left.shape, np.nan)
        for is_side, logs, inverse, tail, edge, sign in (
            (left <= right, left, law.ppf, law.logcdf, stop, -1),
            (left > right, right, law.isf, law.logsf, start, 1),
        ):
            rows = is_side & (logs >= _DEEP)
            x[rows] = inverse(np.exp(logs[rows]), *(each[rows] for each in given))
            if (rows := is_side & (logs < _DEEP) & (logs > -np.inf)).any():
                x[rows], own = edge[rows], [each[rows] for each in given]
                for _ in range(0 if _is_count(family) else _NEWTON_STEPS):
                    logs_here = tail(x[rows], *own)
                    step = (logs_here - logs[rows]) * np.exp(logs_here - law.logpdf(x[rows], *own))
                    x[rows] += sign * np.where(np.isfinite(step), step, 0)
        return np.clip(x, low, high)

    return at


@np.errstate(all="ignore")
def moments(family: str, parameters: Arrays, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return those of the law that is truncated to a window. One that does not exist is NaN."""
    low, high, *parameters = np.broadcast_arrays(low, high, *parameters)
    if family == "geom":  # It is 1 more than a negative binomial.
        result = moments("nbinom", (np.ones(low.shape), *parameters), low - 1, high - 1)
        result[0] += 1
        return result
    if _is_count(family):
        return _of_count(family, parameters, np.maximum(np.ceil(low), 0), np.floor(high))
    if family != "norm":
        return _by_quantiles(family, parameters, low, high)
    result, is_ample = _of_normal(parameters[0], parameters[1], low, high)
    if (rest := ~is_ample).any():
        result[:, rest] = _by_quantiles(family, [each[rest] for each in parameters], low[rest], high[rest])
    return result


def _is_count(family: str) -> bool:
    return isinstance(getattr(stats, family), stats.rv_discrete)


def _central(origin: np.ndarray, raw: Arrays) -> np.ndarray:
    """Return the mean and the central moments, from the first four moments about an origin."""
    first, second, third, fourth = raw
    variance = np.maximum(second - first**2, 0)
    fourth = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
    third = third - 3 * first * second + 2 * first**3
    return np.array([origin + first, variance, third, np.maximum(fourth, variance**2)])


def _by_quantiles(family: str, parameters: Arrays, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    at = quantiles(family, parameters, low, high)
    median = at(np.zeros(()))
    orders = np.arange(1, 5).reshape(-1, *(1 for _ in low.shape))
    raw, sizes, ends = np.zeros((3, len(orders), *low.shape))
    for log_odds, weight in zip(_LOG_ODDS, _WEIGHTS, strict=True):
        terms = weight * (at(log_odds) - median) ** orders
        raw, sizes = raw + terms, sizes + np.abs(terms)
        if abs(log_odds) == _LOG_ODDS[-1]:
            ends = ends + np.abs(terms)
    return _central(median, list(np.where(ends <= _UNSETTLED * sizes, raw, np.nan)))


def _of_normal(
    mean: np.ndarray, sd: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the moments, by integration by parts, and where they can be trusted."""
    start, stop = (np.clip((end - mean) / sd, -40, 40) for end in (low, high))
    mass = special.ndtr(stop) - special.ndtr(start)
    at_start, at_stop = (np.exp(-(end**2) / 2) / np.sqrt(2 * np.pi) / mass for end in (start, stop))
    raw = [np.ones(mass.shape), at_start - at_stop]
    for order in range(2, 5):
        at_start, at_stop = at_start * start, at_stop * stop
        raw.append((order - 1) * raw[order - 2] + at_start - at_stop)
    return _central(mean, [raw[order] * sd**order for order in range(1, 5)]), mass > _AMPLE


def _of_count(family: str, parameters: Arrays, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    law, mass = getattr(stats, family), log_mass(family, parameters, low, high)
    falling, factor, biased = [], np.ones(low.shape), parameters
    for order in range(1, 5):
        factor, biased = factor * law.mean(*biased), _SIZE_BIASED[family](*biased)
        falling.append(factor * np.exp(log_mass(family, biased, low - order, high - order) - mass))
    first, second, third, fourth = falling
    raw = first, second + first, third + 3 * second + first, fourth + 6 * third + 7 * second + first
    result = _central(np.zeros(()), raw)
    # Those differences lose their digits if the mass is on a few values far from zero.
    for end, way in ((low, 1), (high, -1)):
        far_end = np.clip(end + way * (_FEW_VALUES - 1), low, high)
        near = log_mass(family, parameters, np.minimum(end, far_end), np.maximum(end, far_end))
        if (rows := (end > _FAR_FROM_ZERO) & np.isfinite(end) & (near - mass > -_NO_MASS)).any():
            offsets = way * np.arange(_FEW_VALUES)[:, None]
            values = end[rows] + offsets
            logs = law.logpmf(values, *(each[rows] for each in parameters))
            chances = special.softmax(
                np.where((low[rows] <= values) & (values <= high[rows]), logs, -np.inf), 0
            )
            result[:, rows] = _central(end[rows], [(chances * offsets**k).sum(axis=0) for k in range(1, 5)])
    return result

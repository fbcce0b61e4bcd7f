"""The part of a law from one of SciPy's families that lies in a *window*: between two limits, both included.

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

Parameters = Sequence[np.ndarray]  # Of a family, in SciPy's order.

# For a count, the parameters of X - 1 when each value X is weighted by its size.
_SIZE_BIASED: dict[str, Callable[..., Parameters]] = {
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
_UNSETTLED_SHARE = 1e-9
# A tail with less log mass than this is too deep for SciPy's quantiles, so Newton's method finds them.
_DEEP_LOG_MASS = -500.0
_NEWTON_STEPS = 12
# A normal law's moments have a formula, which keeps its digits if the window has this much mass.
_AMPLE_MASS = 0.01
_NORMAL_REACH = 40  # In sds. Past this, a normal's density and tail both underflow.
# A window is summed value by value if so many values from one of its ends hold all but this share of it.
_FEW_VALUES = 128
_NEGLIGIBLE_SHARE = 1e-13
# That is needed only for an end beyond this value.
_FAR_FROM_ZERO = 10


def can_be_cut(family: str) -> bool:
    """Return whether the moments of a window can be found: for any continuous family, and for four counts."""
    return family in (*_SIZE_BIASED, "geom") or not _is_count(family)


def log_mass(family: str, parameters: Parameters, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the log probability of a window. It is -inf if that is empty, or underflows."""
    law = getattr(stats, family)
    start = np.ceil(low) - 1 if _is_count(family) else low
    with np.errstate(all="ignore"):
        log_below, log_above = law.logcdf(start, *parameters), law.logsf(high, *parameters)
        # The window is one tail less a smaller one: two upper tails if it starts above the median.
        is_upper = log_below > -np.log(2)
        log_outer = np.where(is_upper, law.logsf(start, *parameters), law.logcdf(high, *parameters))
        log_inner = np.where(is_upper, log_above, log_below)
        return np.where(log_outer <= log_inner, -np.inf, log_outer + np.log(-np.expm1(log_inner - log_outer)))


def quantile_function(
    family: str, parameters: Parameters, low: np.ndarray, high: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the quantile function of a window, which takes the log odds of a level."""
    law = getattr(stats, family)
    log_inside = log_mass(family, parameters, low, high)
    log_below = law.logcdf(np.ceil(low) - 1 if _is_count(family) else low, *parameters)
    log_above = law.logsf(high, *parameters)
    newton_steps = 0 if _is_count(family) else _NEWTON_STEPS

    def quantile_at(log_odds: np.ndarray) -> np.ndarray:
        # The log mass of the uncut law on each side of the quantile. The smaller is inverted.
        log_left = np.logaddexp(log_below, log_inside + special.log_expit(log_odds))
        log_right = np.logaddexp(log_above, log_inside + special.log_expit(-log_odds))
        log_left, log_right, lows, highs, *arrays = np.broadcast_arrays(
            log_left, log_right, low, high, *parameters
        )
        x = np.full(log_left.shape, np.nan)
        for is_side, log_target, inverse, log_tail, inner_end, outwards in (
            (log_left <= log_right, log_left, law.ppf, law.logcdf, highs, -1),
            (log_left > log_right, log_right, law.isf, law.logsf, lows, 1),
        ):
            is_shallow = is_side & (log_target >= _DEEP_LOG_MASS)
            shallow_parameters = [array[is_shallow] for array in arrays]
            x[is_shallow] = inverse(np.exp(log_target[is_shallow]), *shallow_parameters)

            is_deep = is_side & (log_target < _DEEP_LOG_MASS) & (log_target > -np.inf)
            if not is_deep.any():
                continue
            deep_parameters = [array[is_deep] for array in arrays]
            x[is_deep] = inner_end[is_deep]
            for _ in range(newton_steps):
                log_here = log_tail(x[is_deep], *deep_parameters)
                mills_ratio = np.exp(log_here - law.logpdf(x[is_deep], *deep_parameters))
                step = (log_here - log_target[is_deep]) * mills_ratio
                x[is_deep] += outwards * np.where(np.isfinite(step), step, 0)
        return np.clip(x, low, high)

    return quantile_at


@np.errstate(all="ignore")
def moments(family: str, parameters: Parameters, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the moments of the law truncated to a window, shaped (4, ...). Any that it lacks are NaN."""
    low, high, *parameters = np.broadcast_arrays(low, high, *parameters)
    if family == "geom":  # It is 1 more than a negative binomial.
        result = moments("nbinom", (np.ones(low.shape), *parameters), low - 1, high - 1)
        result[0] += 1
        return result
    if _is_count(family):
        return _count_moments(family, parameters, np.maximum(np.ceil(low), 0), np.floor(high))
    if family != "norm":
        return _moments_by_quantiles(family, parameters, low, high)
    result, is_ample = _normal_moments(parameters[0], parameters[1], low, high)
    is_slight = ~is_ample
    if is_slight.any():
        slight_parameters = [parameter[is_slight] for parameter in parameters]
        result[:, is_slight] = _moments_by_quantiles(
            family, slight_parameters, low[is_slight], high[is_slight]
        )
    return result


def _is_count(family: str) -> bool:
    return isinstance(getattr(stats, family), stats.rv_discrete)


def _central_moments(origin: np.ndarray, raw: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean and the central moments, from the first four moments about an origin."""
    first, second, third, fourth = raw
    variance = np.maximum(second - first**2, 0)
    fourth = fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4
    third = third - 3 * first * second + 2 * first**3
    return np.array([origin + first, variance, third, np.maximum(fourth, variance**2)])


def _moments_by_quantiles(
    family: str, parameters: Parameters, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Return the moments of a continuous window, by the tanh-sinh rule. One that does not settle is NaN."""
    quantile_at = quantile_function(family, parameters, low, high)
    median = quantile_at(np.zeros(()))
    orders = np.arange(1, 5).reshape(-1, *(1 for _ in low.shape))
    about_median, size_of_all, size_of_outermost = np.zeros((3, len(orders), *low.shape))
    for log_odds, weight in zip(_LOG_ODDS, _WEIGHTS, strict=True):
        terms = weight * (quantile_at(log_odds) - median) ** orders
        about_median = about_median + terms
        size_of_all = size_of_all + np.abs(terms)
        if abs(log_odds) == _LOG_ODDS[-1]:
            size_of_outermost = size_of_outermost + np.abs(terms)
    has_settled = size_of_outermost <= _UNSETTLED_SHARE * size_of_all
    return _central_moments(median, list(np.where(has_settled, about_median, np.nan)))


def _normal_moments(
    mean: np.ndarray, sd: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the moments of a normal's window, by integration by parts, and where they can be trusted."""
    start, stop = (np.clip((end - mean) / sd, -_NORMAL_REACH, _NORMAL_REACH) for end in (low, high))
    mass = special.ndtr(stop) - special.ndtr(start)
    at_start, at_stop = (np.exp(-(end**2) / 2) / np.sqrt(2 * np.pi) / mass for end in (start, stop))
    raw = [np.ones(mass.shape), at_start - at_stop]
    for order in range(2, 5):
        at_start, at_stop = at_start * start, at_stop * stop
        raw.append((order - 1) * raw[order - 2] + at_start - at_stop)
    return _central_moments(mean, [raw[order] * sd**order for order in range(1, 5)]), mass > _AMPLE_MASS


def _count_moments(family: str, parameters: Parameters, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the moments of a count's window, from its factorial moments or by a direct sum."""
    law = getattr(stats, family)
    log_inside = log_mass(family, parameters, low, high)
    factorial_moments = []
    uncut_moment = np.ones(low.shape)
    biased = parameters
    for order in range(1, 5):
        uncut_moment = uncut_moment * law.mean(*biased)
        biased = _SIZE_BIASED[family](*biased)
        log_shifted = log_mass(family, biased, low - order, high - order)
        factorial_moments.append(uncut_moment * np.exp(log_shifted - log_inside))
    first, second, third, fourth = factorial_moments
    raw = first, second + first, third + 3 * second + first, fourth + 6 * third + 7 * second + first
    result = _central_moments(np.zeros(()), raw)

    # Those differences lose their digits if the mass is on a few values far from zero.
    for end, inwards in ((low, 1), (high, -1)):
        far_end = np.clip(end + inwards * (_FEW_VALUES - 1), low, high)
        log_near_end = log_mass(family, parameters, np.minimum(end, far_end), np.maximum(end, far_end))
        is_piled = (
            (end > _FAR_FROM_ZERO) & np.isfinite(end) & (log_near_end - log_inside > -_NEGLIGIBLE_SHARE)
        )
        if not is_piled.any():
            continue
        offsets = inwards * np.arange(_FEW_VALUES)[:, None]
        values = end[is_piled] + offsets  # Shaped (value, window).
        log_probabilities = law.logpmf(values, *(parameter[is_piled] for parameter in parameters))
        is_inside = (low[is_piled] <= values) & (values <= high[is_piled])
        probabilities = special.softmax(np.where(is_inside, log_probabilities, -np.inf), axis=0)
        about_end = [(probabilities * offsets**order).sum(axis=0) for order in range(1, 5)]
        result[:, is_piled] = _central_moments(end[is_piled], about_end)
    return result

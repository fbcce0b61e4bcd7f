"""Holding the sampled mean of each quantity against its exact mean.

Each quantity gets a p-value, which can contradict it, and an upper confidence limit on its error, which can
confirm it. ``docs/method.md`` gives the reasons for each rule.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from bothways._core.assertion import Outcome
from bothways._core.draws import Draws
from bothways._core.quantities import Quantities
from bothways._judge import health, weights
from bothways._judge.conclusion import ALMOST_NEVER, conclude
from bothways._judge.estimates import NOTABLE_ERROR, estimate, rounding_bias

SUM_ROUNDING = 1e-12  # What summing in floating point may do to a probability.


def hold_against_exact(
    quantities: Sequence[Quantities],
    draws: Draws,
    *,
    alpha: float,
    tolerance: float,
    unit: str,
    deadline: float,
    predictive: Collection[int],
) -> tuple[pd.DataFrame, Outcome]:
    """Return a row for each quantity, with its status, and the outcome for them all.

    ``predictive`` has the places of the rows that are about new observations.
    """
    rows = estimate(quantities, draws, deadline)
    mcse = np.sqrt(np.fmax(rows.variance, rows.sampled_variance) / rows.ess)
    is_off = (rows.sampled - rows.exact).abs() > NOTABLE_ERROR * mcse
    rows["rounding_bias"] = rounding_bias(quantities, draws, is_off)
    if draws.print_precision:  # Then it is their digits that limit precision, and not a double's.
        rows["rounding_bias"] += rows.resolution
        rows["resolution"] = 0.0
    _add_tests(rows, alpha, draws)
    fault = health.fault(rows, draws)
    return conclude(
        rows, fault, quantities, alpha=alpha, tolerance=tolerance, unit=unit, predictive=predictive
    )


def chance_limits(share: ArrayLike, ess: ArrayLike, critical: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return Clopper and Pearson's limits on a probability, as far out as ``critical`` normal sds.

    The event was seen in this ``share`` of ``ess`` independent draws. The limits hold for a share of 0 too.
    """
    level = special.ndtr(-np.asarray(critical))
    hits = np.clip(share, 0, 1) * ess
    low = np.where(hits > 0, special.betaincinv(hits, ess - hits + 1, level), 0)
    high = np.where(hits < ess, 1 - special.betaincinv(ess - hits, hits + 1, level), 1)
    return low, high


def _add_tests(rows: pd.DataFrame, alpha: float, draws: Draws) -> None:
    """Add to the estimates the columns that ``conclude`` needs: the error, its bound and its p-values."""

    def column(name: str) -> np.ndarray:
        return rows[name].to_numpy(float)

    exact, sampled, ess = column("exact"), column("sampled"), column("ess")
    variance, sampled_variance, least_sd = column("variance"), column("sampled_variance"), column("least_sd")
    rounding = column("rounding")
    reference_error, reference_mcse = column("reference_error"), column("reference_mcse")
    is_probability = rows.probability.to_numpy(bool)

    variance = np.where(np.isnan(variance), np.maximum(sampled_variance, least_sd**2), variance)
    scale = np.sqrt(np.maximum(variance, least_sd**2))
    # The larger variance is the safe one on either side of a skewed quantity.
    mcse = np.hypot(np.sqrt(np.maximum(variance, sampled_variance) / ess), reference_mcse)
    gap = np.abs(sampled - exact)
    rows["error"] = np.where(gap > 0, (sampled - exact) / scale, 0)
    rows["mcse"] = mcse
    rows["scale"] = scale

    slack = rounding + column("resolution") + reference_error + column("rounding_bias")
    excess = np.maximum(gap - slack - SUM_ROUNDING * is_probability, 0)
    freedom = np.where(is_probability & draws.independent, ess, rows.freedom)
    by_t = np.where(excess > 0, 2 * special.stdtr(freedom, -excess / mcse / weights.caution(draws)), 1.0)
    by_markov, by_visits = _p_values_of_events(rows, slack, draws)
    rows["p_value"] = np.fmin(np.where(rows.is_rare, 1.0, by_t), by_markov).clip(max=1)
    rows["least_p_value"] = np.fmin(np.fmin(by_t, by_markov), by_visits)

    critical = -special.stdtrit(freedom, alpha)
    low, high = chance_limits(sampled, ess, critical)
    # Among values from 0 to 1, only an indicator has the variance p (1 - p).
    is_indicator = is_probability & (reference_mcse == 0) & (variance >= 0.999 * exact * (1 - exact))
    limit = np.where(is_indicator, np.maximum(high - exact, exact - low), gap + critical * mcse)
    # What the exact answer calls certain, and the draws never leave, needs no ESS.
    limit[(variance == 0) & (sampled_variance == 0) & (excess == 0) & np.isnan(ess)] = 0
    limit += reference_error
    bound = np.where(limit <= rounding, 0, (limit - rounding) / scale)
    rows["bound"] = np.nan_to_num(bound, nan=np.inf, posinf=np.inf)


def _p_values_of_events(rows: pd.DataFrame, slack: np.ndarray, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """Return two p-values that need no ESS, for how often the rarer side of each event was seen.

    The first is by Markov's inequality, for which one visit to an impossible state is enough. The second
    takes separate visits to what should almost never happen as a Poisson count. That convicts nobody, since
    a chain may come back. Each is 1 where it does not apply. The exact chance may be off by ``slack``.
    """
    exact, sampled = rows.exact.to_numpy(float), rows.sampled.to_numpy(float)
    reference_mcse, is_probability = rows.reference_mcse.to_numpy(float), rows.probability.to_numpy(bool)
    expected = np.minimum(exact, 1 - exact)
    seen = np.where(exact < 0.5, sampled, 1 - sampled)

    applies = is_probability & (seen > 0) & (reference_mcse == 0)
    by_markov = np.where(applies, 2 * (expected + slack + 1e-15) / seen, 1.0)
    if draws.log_weights is not None:
        by_markov *= 2  # A ratio's denominator is trusted only to a half.

    visits = np.fmin(rows.visits, seen * draws.count).where(is_probability & (expected < ALMOST_NEVER), 0)
    if visits.max() > 1:
        visits = visits / weights.copies(draws)
    visits = np.round(visits)
    by_visits = 2 * special.gammainc(visits, draws.count * (expected + slack + reference_mcse))
    return by_markov, np.where(visits > 0, by_visits, 1.0)

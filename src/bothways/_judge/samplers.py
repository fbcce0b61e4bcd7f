"""Holding one sampler's quantities against another's, with the Monte Carlo error of both.

The rules are those for an exact answer, applied to a difference. Swapping the sides changes only its sign.

Reference: Welch, "The generalization of 'Student's' problem" (1947); Newcombe, "Interval estimation for the
difference between independent proportions" (1998).
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from bothways._core.assertion import Outcome, Status
from bothways._core.draws import Draws
from bothways._core.quantities import Quantities
from bothways._judge import health, weights
from bothways._judge.conclusion import conclude
from bothways._judge.estimates import NOTABLE_ERROR, estimate, rounding_bias
from bothways._judge.quantities import SUM_ROUNDING, chance_limits

SIDES = ("a", "b")
# In sds. What one side seldom shows may only be sticky there, unless the other shows it this much more.
_GROSS_GAP = 0.5
_BLAME_NEITHER = (
    "Draws alone cannot say which is right. Check that both runs have the same model and data, and then "
    "test each sampler with compare or calibrate."
)


def hold_against_second(
    quantities: Sequence[Quantities],
    first: Draws,
    *,
    second: Draws,
    alpha: float,
    tolerance: float,
    unit: str,
    deadline: float,
    predictive: Collection[int],
) -> tuple[pd.DataFrame, Outcome]:
    """Return a row for each quantity, with the second side's mean as ``exact``, and the outcome for all."""
    a, b = (estimate(quantities, draws, deadline) for draws in (first, second))
    rows = a.assign(exact=b.sampled)
    middle = (a.sampled + b.sampled) / 2
    mean_variance = (a.sampled_variance + b.sampled_variance) / 2
    rows["variance"] = np.where(a.probability, middle * (1 - middle), mean_variance).clip(min=0)
    rows["scale"] = np.maximum(np.sqrt(rows.variance), a.least_sd)
    rows["ess"] = np.minimum(a.ess, b.ess)
    rows["r_hat"] = np.fmax(a.r_hat, b.r_hat)

    # The variance of each side's mean, and Welch's degrees of freedom for their sum.
    a_noise, b_noise = (np.maximum(rows.variance, side.sampled_variance) / side.ess for side in (a, b))
    rows["mcse"] = np.sqrt(a_noise + b_noise)
    freedom = (a_noise + b_noise) ** 2 / (a_noise**2 / a.freedom + b_noise**2 / b.freedom)
    freedom = freedom.fillna(np.minimum(a.freedom, b.freedom))

    gap = (a.sampled - b.sampled).abs()
    rows["error"] = np.where(gap > 0, (a.sampled - b.sampled) / rows.scale, 0)
    is_off = gap > NOTABLE_ERROR * rows.mcse
    rows["rounding_bias"] = sum(rounding_bias(quantities, draws, is_off) for draws in (first, second))
    excess = gap - rows.rounding_bias - rows.resolution - SUM_ROUNDING * a.probability
    caution = max(weights.caution(first), weights.caution(second))
    by_t = np.where(excess > 0, 2 * special.stdtr(freedom, -excess / rows.mcse / caution), 1.0)
    rows["p_value"] = np.where((a.is_rare | b.is_rare) & (gap < _GROSS_GAP * rows.scale), 1.0, by_t)
    rows["least_p_value"] = by_t

    critical = -special.stdtrit(freedom, alpha)
    limit = np.where(a.probability, _newcombe_limit(a, b, critical), gap + critical * rows.mcse)
    rows["bound"] = (limit / rows.scale).where(rows.ess > 0).fillna(math.inf)

    fault = _worst_fault(a.assign(variance=rows.variance), b.assign(variance=rows.variance), first, second)
    table, outcome = conclude(
        rows,
        fault,
        quantities,
        alpha=alpha,
        tolerance=tolerance,
        unit=unit,
        predictive=predictive,
        sides=("run a", "run b"),
    )
    if outcome.status == Status.CONTRADICTED:
        outcome = replace(outcome, advice=_BLAME_NEITHER)
    return table, outcome


def _newcombe_limit(a: pd.DataFrame, b: pd.DataFrame, critical: np.ndarray) -> np.ndarray:
    """Return the upper confidence limit on the size of the difference between two sides' probabilities."""
    a_low, a_high = chance_limits(a.sampled, a.ess, critical)
    b_low, b_high = chance_limits(b.sampled, b.ess, critical)
    return np.maximum(
        a.sampled - b.sampled + np.hypot(a_high - a.sampled, b.sampled - b_low),
        b.sampled - a.sampled + np.hypot(a.sampled - a_low, b_high - b.sampled),
    )


def _worst_fault(a: pd.DataFrame, b: pd.DataFrame, first: Draws, second: Draws) -> health.Fault | None:
    """Return the fault in either side's chains that takes the most draws to mend, given their estimates."""
    faults = []
    for side, rows, draws in zip(SIDES, (a, b), (first, second), strict=True):
        if fault := health.fault(rows, draws):
            faults.append(fault._replace(reason=f"in {side}, {fault.reason}"))
    if faults:
        return max(faults, key=lambda fault: fault.growth)
    if health.has_shared_chain(first, second):
        return health.Fault("a and b hold the same chain, so they cannot check each other", math.inf)
    return None

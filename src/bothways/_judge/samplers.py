"""Testing one sampler's quantities against another's, with the Monte Carlo error of both.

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
from bothways._judge.estimates import rounding_bias
from bothways._judge.quantities import OFF, chance_limits, concluded, measured

SIDES = ("a", "b")
GROSS = (
    0.5  # Sds. What one side seldom shows may only be sticky there, unless the other shows it this much more.
)
_NEITHER = (
    "Draws alone cannot say which is right. Check that both runs have the same model and data, and then "
    "test each sampler with compare or calibrate."
)


def compared(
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
    """A row for each quantity, with the second side's mean as ``exact``, and the outcome for them all."""
    a, b = sides = [measured(quantities, draws, deadline) for draws in (first, second)]
    rows, middle = a.assign(exact=b.sampled), (a.sampled + b.sampled) / 2
    rows["variance"] = np.where(a.probability, middle * (1 - middle), (a.spread + b.spread) / 2).clip(min=0)
    noises = [np.maximum(rows.variance, side.spread) / side.ess for side in sides]
    rows["mcse"], rows["scale"] = np.sqrt(sum(noises)), np.maximum(np.sqrt(rows.variance), a.least_sd)
    rows["ess"], rows["r_hat"] = np.minimum(a.ess, b.ess), np.fmax(a.r_hat, b.r_hat)
    freedom = sum(noises) ** 2 / (noises[0] ** 2 / a.freedom + noises[1] ** 2 / b.freedom)
    freedom = freedom.fillna(np.minimum(a.freedom, b.freedom))

    gap = (a.sampled - b.sampled).abs()
    rows["rounding_bias"] = sum(
        rounding_bias(quantities, draws, gap > OFF * rows.mcse) for draws in (first, second)
    )
    excess = gap - rows.rounding_bias - rows.resolution - 1e-12 * a.probability
    caution = max(map(weights.caution, (first, second)))
    rows["doubt"] = np.where(excess > 0, 2 * special.stdtr(freedom, -excess / rows.mcse / caution), 1.0)
    rows["p_value"] = np.where((a.rare | b.rare) & (gap < GROSS * rows.scale), 1.0, rows.doubt)

    reach = -special.stdtrit(freedom, alpha)
    (low, high), (other_low, other_high) = (chance_limits(side.sampled, side.ess, reach) for side in sides)
    of_chances = np.maximum(
        a.sampled - b.sampled + np.hypot(high - a.sampled, b.sampled - other_low),
        b.sampled - a.sampled + np.hypot(a.sampled - low, other_high - b.sampled),
    )
    limit = np.where(a.probability, of_chances, gap + reach * rows.mcse)
    rows["bound"] = (limit / rows.scale).where(rows.ess > 0).fillna(math.inf)
    rows["error"] = np.where(gap > 0, (a.sampled - b.sampled) / rows.scale, 0)

    faults = [
        fault._replace(reason=f"in {name}, {fault.reason}")
        for name, side, draws in zip(SIDES, sides, (first, second), strict=True)
        if (fault := health.fault(side.assign(variance=rows.variance), draws))
    ]
    if not faults and health.share_a_chain(first, second):
        faults = [health.Fault("a and b hold the same chain, so they cannot check each other", math.inf)]
    worst = max(faults, key=lambda fault: fault.growth, default=None)
    table, outcome = concluded(
        rows,
        worst,
        quantities,
        alpha=alpha,
        tolerance=tolerance,
        unit=unit,
        predictive=predictive,
        sides=("run a", "run b"),
    )
    return table, replace(outcome, advice=_NEITHER) if outcome.status == Status.CONTRADICTED else outcome

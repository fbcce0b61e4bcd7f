"""The verdict on some draws. Both "disagree" and "agree" have to be earned, each by its own test.

A quantity is contradicted when its error is too large for Monte Carlo noise, at a level shared among all
quantities. It is confirmed when the error's upper confidence limit is under the tolerance. Agreement needs
every quantity confirmed, so that test needs no sharing. ``docs/verdict.md`` gives the reasons for each rule.

Reference: Berger and Hsu, "Bioequivalence trials, intersection-union tests and equivalence confidence
sets" (1996).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
from scipy import special

from bothways._judge import health
from bothways._judge.estimates import estimate
from bothways._judge.quantities import Draws, Quantities

LEAST_SCALE = 0.1  # Of a probability.
LEAST_VISITS = 10  # To an event, before its own ESS is believed.
COLUMNS = ["variable", "exact", "sampled", "mcse", "ess", "r_hat", "error", "bound", "p_value", "status"]


class Verdict(StrEnum):
    """Whether the two answers agree."""

    AGREE = "agree"
    DISAGREE = "disagree"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True)
class Judgement:
    """A verdict and its grounds.

    Attributes
    ----------
    bound
        Every error is shown to be under this many posterior sds; inf if the draws show nothing.
    growth
        If inconclusive, by what factor to multiply the draws; inf if more would not help.
    """

    verdict: Verdict
    reason: str
    table: pd.DataFrame
    bound: float = math.inf
    growth: float = 1.0


def judge(
    quantities: Sequence[Quantities],
    draws: Draws,
    *,
    alpha: float,
    tolerance: float,
    divergences: int = 0,
    independent: bool = False,
    seen_to_mix: bool = False,
) -> Judgement:
    """Judge draws. ``independent`` and ``seen_to_mix`` are what the sampler can vouch for."""
    rows, total = estimate(quantities, draws), health.count(draws)
    rare = rows.probability.astype(bool) & ~(rows.support >= LEAST_VISITS)
    measured = rows.ess[~rare].dropna()
    slowest = measured.min() if len(measured) else total / 4 if seen_to_mix else math.nan
    if independent:
        rows["ess"], rare = float(total), rare & False
    else:  # A rare or constant event cannot show how sticky it is, so it takes the worst that others show.
        rows["ess"] = rows.ess.where(~rare, np.minimum(rows.ess.fillna(np.inf), slowest))
    _test(rows, rare.to_numpy(), alpha, independent=independent)
    suspect = rows.pop("doubt") * len(rows) < alpha
    contradicted = rows.p_value * len(rows) < alpha
    confirmed = (rows.bound <= tolerance) & ~suspect
    rows["status"] = np.where(contradicted, "contradicted", np.where(confirmed, "confirmed", "undecided"))

    if fault := health.fault(rows, draws, rare=rare, divergences=divergences, independent=independent):
        rows["status"], rows["bound"] = "undecided", math.inf
        return Judgement(Verdict.INCONCLUSIVE, fault.reason, rows[COLUMNS], growth=fault.growth)
    table, bound = rows[COLUMNS], float(np.max(rows.bound.to_numpy(), initial=0))
    if contradicted.any():
        worst = rows[contradicted].error.abs().idxmax()
        several = f"{contradicted.sum():,} of {len(rows):,} quantities, most of all "
        reason = f"the draws contradict {several if contradicted.sum() > 1 else ''}{worst}"
        return Judgement(Verdict.DISAGREE, reason, table, bound)
    if confirmed.all():
        shown = math.ceil(bound * 1000) / 1000
        subject = f"{rows.index[0]} is" if len(rows) == 1 else f"all {len(rows):,} quantities are"
        reason = f"{subject} within {shown:g} posterior sd (tolerance {tolerance:g})"
        return Judgement(Verdict.AGREE, reason if len(rows) else "the chains are healthy", table, bound)
    return Judgement(Verdict.INCONCLUSIVE, *_shortfall(rows, suspect, bound, tolerance, alpha))


def _test(rows: pd.DataFrame, rare: np.ndarray, alpha: float, *, independent: bool) -> None:
    """Add each quantity's error, its upper limit, and the chance of such an error if the answer is right."""
    exact, sampled, spread, ess, variance, rounding, resolution = (
        rows[column].to_numpy(float)
        for column in ("exact", "sampled", "spread", "ess", "variance", "rounding", "resolution")
    )
    chance = rows.probability.to_numpy(bool)
    variance = np.where(np.isnan(variance), spread, variance)
    scale = np.sqrt(np.where(chance, np.maximum(variance, LEAST_SCALE**2), variance))
    gap = np.abs(sampled - exact)
    excess = np.maximum(gap - rounding - resolution - 1e-12 * chance, 0)
    # The larger variance is the safe one on either side of a skewed quantity.
    mcse = np.sqrt(np.maximum(variance, spread) / ess)
    # The ESS is itself an estimate, and Student's t allows for that.
    freedom = np.maximum(np.fmin(ess / 10, np.where(rare, np.nan, rows.support)), 1)
    freedom = np.where(chance & independent, ess, freedom)
    doubt = np.where(excess > 0, 2 * special.stdtr(freedom, -excess / mcse), 1.0)
    # Markov's inequality needs no ESS, and one visit to an impossible state is enough for it.
    rarity, seen = np.minimum(exact, 1 - exact), np.where(exact < 0.5, sampled, 1 - sampled)
    markov = np.where(chance & (seen > 0), 2 * (rarity + rounding + resolution + 1e-15) / seen, 1.0)
    rows["doubt"] = np.fmin(doubt, markov)
    rows["p_value"] = np.fmin(np.where(rare, 1.0, doubt), markov).clip(max=1)

    reach = -special.stdtrit(freedom, alpha)
    level, hits = special.ndtr(-reach), np.clip(sampled, 0, 1) * ess
    # Clopper and Pearson's limits, which hold for counts of zero too.
    low = np.where(hits > 0, special.betaincinv(hits, ess - hits + 1, level), 0)
    high = np.where(hits < ess, 1 - special.betaincinv(ess - hits, hits + 1, level), 1)
    indicator = chance & (variance >= 0.999 * exact * (1 - exact))
    limit = np.where(indicator, np.maximum(high - exact, exact - low), gap + reach * mcse)
    # What the exact answer calls certain, and the draws never leave, needs no ESS.
    limit[(variance == 0) & (spread == 0) & (excess == 0) & np.isnan(ess)] = 0
    rows["bound"] = np.nan_to_num(
        np.where(limit <= rounding, 0, (limit - rounding) / scale), nan=np.inf, posinf=np.inf
    )
    rows["error"], rows["mcse"], rows["scale"] = np.where(gap > 0, (sampled - exact) / scale, 0), mcse, scale


def _shortfall(
    rows: pd.DataFrame, suspect: pd.Series, bound: float, tolerance: float, alpha: float
) -> tuple[str, pd.DataFrame, float, float]:
    """Why healthy draws decide nothing, and how many more would."""
    table = rows[COLUMNS]
    if (coarse := rows.resolution > tolerance * rows.scale).any() and bound > tolerance:
        reason = f"double precision cannot resolve {rows.index[coarse][0]}; subtract an offset from the data"
        return reason, table, bound, math.inf
    if suspect.any():
        return (
            f"the chains were seen too seldom on one side of {rows.index[suspect][0]} to judge it",
            table,
            bound,
            4,
        )
    if bound == math.inf:
        return f"too few draws left their usual state to bound {rows.bound.idxmax()}", table, bound, 4
    # Room for the confidence limit, and for the largest error that chance will give among so many.
    reach = 0.3 - special.ndtri(alpha) - special.ndtri(0.1 / len(rows))
    needed = (reach * rows.mcse / rows.scale / tolerance).max() ** 2
    reason = f"nothing is contradicted, but errors are shown only to be under {bound:.2g} posterior sd"
    return f"{reason} (tolerance {tolerance:g})", table, bound, float(np.fmax(needed, 2))

"""Testing quantities against draws. Both "contradicted" and "confirmed" have to be earned.

A quantity is contradicted when its error is too large for Monte Carlo noise, at a level shared among all
quantities. It is confirmed when the error's upper confidence limit is under the tolerance. Agreement needs
every quantity confirmed, so that test needs no sharing. ``docs/verdict.md`` gives the reasons for each rule.

Reference: Berger and Hsu, "Bioequivalence trials, intersection-union tests and equivalence confidence
sets" (1996).
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from bothways._core.assertion import Outcome, Status
from bothways._core.draws import Draws
from bothways._core.quantities import Quantities
from bothways._judge import health, weights, wording
from bothways._judge.estimates import PER_FREEDOM, estimate, rounding_bias
from bothways._judge.leading import leading

LEAST_VISITS = 10  # To an event, before its own ESS is believed.
OFF = 2  # MCSEs. A smaller error needs no excuse, so the rounding of the draws is not worked out for it.
_ALMOST_NEVER = 1e-4
COLUMNS = ["variable", "exact", "sampled", "mcse", "ess", "r_hat", "error", "bound", "p_value", "status"]
UNIT = "posterior sd"


def tested(
    quantities: Sequence[Quantities],
    draws: Draws,
    *,
    alpha: float,
    tolerance: float,
    unit: str = UNIT,
    deadline: float = math.inf,
    predictive: Collection[int] = (),
) -> tuple[pd.DataFrame, Outcome]:
    """A row for each of some quantities, with its status, and the outcome for them all.

    ``predictive`` has the places of the rows that are about new observations.
    """
    rows = measured(quantities, draws, deadline)
    noise = np.sqrt(np.fmax(rows.variance, rows.spread) / rows.ess)
    rows["rounding_bias"] = rounding_bias(quantities, draws, (rows.sampled - rows.exact).abs() > OFF * noise)
    if draws.print_precision:  # Then it is their digits that limit precision, and not a double's.
        rows["rounding_bias"], rows["resolution"] = rows.rounding_bias + rows.resolution, 0.0
    _test(rows, alpha, draws)
    fault = health.fault(rows, draws)
    return concluded(
        rows, fault, quantities, alpha=alpha, tolerance=tolerance, unit=unit, predictive=predictive
    )


def measured(quantities: Sequence[Quantities], draws: Draws, deadline: float = math.inf) -> pd.DataFrame:
    """The estimates, with the ESS and the degrees of freedom that a test may count on."""
    rows = estimate(quantities, draws, deadline)
    rows["rare"] = rare = (rows.least_sd > 0) & ~(rows.support >= LEAST_VISITS) & (not draws.independent)
    shown = rows.ess[~rare].dropna()
    slowest = shown.min() if len(shown) else draws.count / 4 if draws.seen_to_mix else math.nan
    # A rare or constant event cannot show how sticky it is, so it takes the worst that others show.
    rows["ess"] = rows.ess.where(~rare, np.minimum(rows.ess.fillna(np.inf), slowest))
    # The ESS is itself an estimate, and Student's t allows for that.
    freedom = np.fmin(rows.freedom, rows.support).where(
        ~rare, rows.freedom[~rare].min() if draws.ensemble else np.nan
    )
    rows["freedom"] = np.maximum(np.fmin(freedom, rows.ess / PER_FREEDOM), 1)
    return rows


def concluded(
    rows: pd.DataFrame,
    fault: health.Fault | None,
    quantities: Sequence[Quantities],
    *,
    alpha: float,
    tolerance: float,
    unit: str = UNIT,
    predictive: Collection[int] = (),
    sides: tuple[str, str] = (wording.DRAWS, wording.ANSWER),
) -> tuple[pd.DataFrame, Outcome]:
    """The table and the outcome, from each row's p-value and bound. ``sides`` names the two."""
    tests = len(rows) + sum(q.passed_over for q in quantities)  # They share alpha.
    suspect, contradicted = rows.doubt * tests < alpha, rows.p_value * tests < alpha
    lost = ~np.isfinite(rows.sampled + rows.spread + rows.exact)
    confirmed = (rows.bound <= tolerance) & ~suspect & ~lost
    contradicted &= ~lost
    rows["status"] = np.where(contradicted, "contradicted", np.where(confirmed, "confirmed", "undecided"))

    def within(bounds: pd.Series) -> str:
        return f"within {math.ceil(bounds.max() * 1000) / 1000:g} {unit} (tolerance {tolerance:g})"

    if fault:
        rows["status"], rows["bound"] = "undecided", math.inf
        outcome = Outcome(Status.UNDECIDED, fault.reason, advice=fault.advice, growth=fault.growth)
    elif contradicted.any():
        small = (
            f"; the difference is real but small, {within(rows.bound[contradicted])}"
            if (rows.bound[contradicted] <= tolerance).all()
            else ""
        )
        finding = replace(leading(rows, quantities, predictive), remark=small)
        outcome = Outcome(Status.CONTRADICTED, wording.difference(finding, sides), finding=finding)
    elif lost.any():  # Only now, since draws outside the support can leave a predictive undefined.
        outcome = Outcome(Status.UNDECIDED, f"{rows.index[lost][0]} is NaN or infinite")
    elif confirmed.all():
        subject = f"{rows.index[0]} is" if len(rows) == 1 else f"all {len(rows):,} quantities are"
        outcome = Outcome(Status.CONFIRMED, f"{subject} {within(rows.bound)}")
    else:
        outcome = _shortfall(rows, suspect, tests, alpha=alpha, tolerance=tolerance, unit=unit)
    return rows[COLUMNS], outcome


def chance_limits(share: ArrayLike, ess: ArrayLike, reach: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's limits, as far out as ``reach`` normal sds. They hold for counts of zero too."""
    level, hits = special.ndtr(-np.asarray(reach)), np.clip(share, 0, 1) * ess
    low = np.where(hits > 0, special.betaincinv(hits, ess - hits + 1, level), 0)
    return low, np.where(hits < ess, 1 - special.betaincinv(ess - hits, hits + 1, level), 1)


def _test(rows: pd.DataFrame, alpha: float, draws: Draws) -> None:
    """Add each quantity's error, its upper limit, and the chance of such an error if the answer is right."""
    exact, sampled, spread, ess, variance, rounding, resolution = (
        rows[column].to_numpy(float)
        for column in ("exact", "sampled", "spread", "ess", "variance", "rounding", "resolution")
    )
    least, numerical, other = (
        rows[c].to_numpy(float) for c in ("least_sd", "reference_error", "reference_mcse")
    )
    chance, rare = rows.probability.to_numpy(bool), rows.rare.to_numpy(bool)
    variance = np.where(np.isnan(variance), np.maximum(spread, least**2), variance)
    scale = np.sqrt(np.maximum(variance, least**2))
    gap, slack = np.abs(sampled - exact), rounding + resolution + numerical + rows.rounding_bias.to_numpy()
    excess = np.maximum(gap - slack - 1e-12 * chance, 0)
    # The larger variance is the safe one on either side of a skewed quantity.
    mcse = np.hypot(np.sqrt(np.maximum(variance, spread) / ess), other)
    freedom = np.where(chance & draws.independent, ess, rows.freedom)
    doubt = np.where(excess > 0, 2 * special.stdtr(freedom, -excess / mcse / weights.caution(draws)), 1.0)
    # Markov's inequality needs no ESS, and one visit to an impossible state is enough for it.
    rarity, seen = np.minimum(exact, 1 - exact), np.where(exact < 0.5, sampled, 1 - sampled)
    markov = np.where(chance & (seen > 0) & (other == 0), 2 * (rarity + slack + 1e-15) / seen, 1.0)
    markov *= 1 if draws.log_weights is None else 2  # A ratio's denominator is trusted only to a half.
    # Separate visits to what should almost never happen convict nobody, since a chain may come back.
    visits = np.fmin(rows.support, seen * draws.count).where(chance & (rarity < _ALMOST_NEVER), 0)
    visits = np.round(visits / weights.copies(draws) if visits.max() > 1 else visits)
    by_visits = 2 * special.gammainc(visits, draws.count * (rarity + slack + other))
    rows["doubt"] = np.fmin(np.fmin(doubt, markov), np.where(visits > 0, by_visits, 1.0))
    rows["p_value"] = np.fmin(np.where(rare, 1.0, doubt), markov).clip(max=1)

    reach = -special.stdtrit(freedom, alpha)
    low, high = chance_limits(sampled, ess, reach)
    indicator = chance & (other == 0) & (variance >= 0.999 * exact * (1 - exact))
    limit = np.where(indicator, np.maximum(high - exact, exact - low), gap + reach * mcse)
    # What the exact answer calls certain, and the draws never leave, needs no ESS.
    limit[(variance == 0) & (spread == 0) & (excess == 0) & np.isnan(ess)] = 0
    limit += numerical
    rows["bound"] = np.nan_to_num(
        np.where(limit <= rounding, 0, (limit - rounding) / scale), nan=np.inf, posinf=np.inf
    )
    rows["error"], rows["mcse"], rows["scale"] = np.where(gap > 0, (sampled - exact) / scale, 0), mcse, scale


def _shortfall(
    rows: pd.DataFrame, suspect: pd.Series, tests: int, *, alpha: float, tolerance: float, unit: str
) -> Outcome:
    """Why healthy draws decide nothing, and how many more would."""
    bound, loose = rows.bound.max(), rows.bound > tolerance
    if (coarse := loose & (rows.resolution > tolerance * rows.scale)).any():
        cause = f"double precision cannot resolve {rows.index[coarse][0]}"
        return Outcome(Status.UNDECIDED, cause, advice="Subtract an offset from the data.")
    if (blurred := loose & (rows.rounding_bias > tolerance * rows.scale / 4)).any():
        cause = f"the draws have too few digits to resolve {rows.index[blurred][0]}"
        return Outcome(Status.UNDECIDED, cause, advice="Keep more digits, as with Stan's sig_figs.")
    if (room := tolerance - rows.reference_error / rows.scale).min() <= 0:
        cause = f"the exact answer's own numerical error in {room.idxmin()} is over the tolerance"
        return Outcome(Status.UNDECIDED, cause, advice="Raise the tolerance.")
    if (wild := suspect & (rows.probability > 0) & (rows.exact < _ALMOST_NEVER)).any():
        row = rows[wild].iloc[0]
        cause = f"{row.name} is {row.sampled:.2g} in the draws, and should be about {row.exact:.2g}"
        return Outcome(Status.UNDECIDED, cause, advice="Look for wild draws, or take more.", growth=4)
    if suspect.any():
        cause = f"the chains were seen too seldom on one side of {rows.index[suspect][0]} to judge it"
        return Outcome(Status.UNDECIDED, cause, growth=4)
    if bound == math.inf:
        cause = f"too few draws left their usual state to bound {rows.bound.idxmax()}"
        return Outcome(Status.UNDECIDED, cause, growth=4)
    # Room for the confidence limit, and for the largest error that chance will give among so many.
    reach = 0.3 - special.ndtri(alpha) - special.ndtri(0.1 / tests)
    needed = (reach * rows.mcse / rows.scale / room).max() ** 2
    cause = f"nothing is contradicted, but errors are shown only to be under {bound:.2g} {unit}"
    growth = float(np.fmax(needed, 2))
    return Outcome(Status.UNDECIDED, f"{cause} (tolerance {tolerance:g})", growth=growth, is_partial=True)

"""From each quantity's p-value and bound to its status, and to one outcome for them all.

Both "contradicted" and "confirmed" have to be earned. A quantity is contradicted when its error is too large
for Monte Carlo noise, at a level shared among all quantities. It is confirmed when the error's upper
confidence limit is under the tolerance. Agreement needs every quantity confirmed, so that test needs no
sharing. ``docs/method.md`` gives the reasons for each rule.

Reference: Berger and Hsu, "Bioequivalence trials, intersection-union tests and equivalence confidence
sets" (1996).
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from bothways._core.assertion import Outcome, Status
from bothways._core.quantities import Quantities
from bothways._judge import wording
from bothways._judge.health import Fault
from bothways._judge.leading import leading_finding

COLUMNS = ["variable", "exact", "sampled", "mcse", "ess", "r_hat", "error", "bound", "p_value", "status"]
UNIT = "posterior sd"
ALMOST_NEVER = 1e-4  # Draws that often visit an event of a lower chance are wild.
_BLIND_GROWTH = 4  # The factor by which to multiply the draws, when nothing shows how many are needed.
_MISSES = 0.1  # The chance that right draws, as many as are advised, still leave some bound too wide.


def conclude(
    rows: pd.DataFrame,
    fault: Fault | None,
    quantities: Sequence[Quantities],
    *,
    alpha: float,
    tolerance: float,
    unit: str,
    predictive: Collection[int],
    sides: tuple[str, str] = (wording.DRAWS, wording.ANSWER),
) -> tuple[pd.DataFrame, Outcome]:
    """Return the report's table, with a status in each row, and the outcome for all the quantities.

    Parameters
    ----------
    rows
        What ``estimate`` gives, with more columns. ``error`` and its upper limit ``bound`` are in units of
        ``scale``; ``mcse`` and ``rounding_bias`` are not. ``p_value`` comes from tests that may contradict,
        and ``least_p_value`` also from those that may only withhold agreement.
    fault
        What is wrong with the chains, if anything. It leaves every row undecided.
    predictive
        The places of the rows that are about new observations.
    sides
        The names, in messages, of the sampled side and of the one that it is held against.
    """
    tests = len(rows) + sum(batch.passed_over for batch in quantities)  # They share alpha.
    is_lost = ~np.isfinite(rows.sampled + rows.sampled_variance + rows.exact)
    is_suspect = rows.least_p_value * tests < alpha
    is_contradicted = (rows.p_value * tests < alpha) & ~is_lost
    is_confirmed = (rows.bound <= tolerance) & ~is_suspect & ~is_lost
    rows["status"] = np.select([is_contradicted, is_confirmed], ["contradicted", "confirmed"], "undecided")

    def within(bounds: pd.Series) -> str:
        return f"within {math.ceil(bounds.max() * 1000) / 1000:g} {unit} (tolerance {tolerance:g})"

    if fault:
        rows["status"] = "undecided"
        rows["bound"] = math.inf
        outcome = Outcome(Status.UNDECIDED, fault.reason, advice=fault.advice, growth=fault.growth)
    elif is_contradicted.any():
        finding, bounds = leading_finding(rows, quantities, predictive), rows.bound[is_contradicted]
        if (bounds <= tolerance).all():
            finding = replace(finding, remark=f"; the difference is real but small, {within(bounds)}")
        outcome = Outcome(Status.CONTRADICTED, wording.difference(finding, sides), finding=finding)
    elif is_lost.any():
        # This comes second, since draws outside the support can leave a predictive undefined.
        outcome = Outcome(Status.UNDECIDED, f"{rows.index[is_lost][0]} is NaN or infinite")
    elif is_confirmed.all():
        subject = f"{rows.index[0]} is" if len(rows) == 1 else f"all {len(rows):,} quantities are"
        outcome = Outcome(Status.CONFIRMED, f"{subject} {within(rows.bound)}")
    else:
        outcome = _shortfall(rows, is_suspect, tests, alpha=alpha, tolerance=tolerance, unit=unit)
    return rows[COLUMNS], outcome


def _shortfall(
    rows: pd.DataFrame, is_suspect: pd.Series, tests: int, *, alpha: float, tolerance: float, unit: str
) -> Outcome:
    """Return the outcome that says why healthy draws decide nothing, and how many more would."""
    bound = rows.bound.max()
    is_loose = rows.bound > tolerance
    is_unresolved = is_loose & (rows.resolution > tolerance * rows.scale)
    if is_unresolved.any():
        cause = f"double precision cannot resolve {rows.index[is_unresolved][0]}"
        return Outcome(Status.UNDECIDED, cause, advice="Subtract an offset from the data.")
    is_rounded = is_loose & (rows.rounding_bias > tolerance * rows.scale / 4)
    if is_rounded.any():
        cause = f"the draws have too few digits to resolve {rows.index[is_rounded][0]}"
        return Outcome(Status.UNDECIDED, cause, advice="Keep more digits, as with Stan's sig_figs.")
    room = tolerance - rows.reference_error / rows.scale  # What is left for Monte Carlo error.
    if room.min() <= 0:
        cause = f"the exact answer's own numerical error in {room.idxmin()} is over the tolerance"
        return Outcome(Status.UNDECIDED, cause, advice="Raise the tolerance.")
    is_wild = is_suspect & (rows.probability > 0) & (rows.exact < ALMOST_NEVER)
    if is_wild.any():
        row = rows[is_wild].iloc[0]
        cause = f"{row.name} is {row.sampled:.2g} in the draws, and should be about {row.exact:.2g}"
        advice = "Look for wild draws, or take more."
        return Outcome(Status.UNDECIDED, cause, advice=advice, growth=_BLIND_GROWTH)
    if is_suspect.any():
        cause = f"the chains were seen too seldom on one side of {rows.index[is_suspect][0]} to judge it"
        return Outcome(Status.UNDECIDED, cause, growth=_BLIND_GROWTH)
    if bound == math.inf:
        cause = f"too few draws left their usual state to bound {rows.bound.idxmax()}"
        return Outcome(Status.UNDECIDED, cause, growth=_BLIND_GROWTH)
    # In MCSEs: a margin, the confidence limit, and the largest error that chance will give among so many.
    reach = 0.3 - special.ndtri(alpha) - special.ndtri(_MISSES / tests)
    needed_growth = (reach * rows.mcse / rows.scale / room).max() ** 2
    cause = f"nothing is contradicted, but errors are shown only to be under {bound:.2g} {unit}"
    growth = float(np.fmax(needed_growth, 2))
    return Outcome(Status.UNDECIDED, f"{cause} (tolerance {tolerance:g})", growth=growth, is_partial=True)

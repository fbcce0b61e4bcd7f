"""Tests of a log evidence (log marginal likelihood): a formula's, an estimate's, or that of an SMC run.

The true value is the log joint less a normalised log posterior, as the density check finds it, or else what
``solve`` gives. The claimed value less the true one should be zero, to within rounding and any Monte Carlo
error. This catches a normalising constant that was dropped, and an estimator that is biased.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from bothways._assertions.reference import Reference
from bothways._core.assertion import Assertion, Direct, Outcome, Outcomes, Part, Status, Untestable, Witness
from bothways._core.draws import Draws, EvidenceRuns
from bothways._core.text import counted
from bothways._judge import diagnosis

# Gives the true log evidence and a bound on its error, unless some draws show that mass was missed.
Truth = Callable[[Draws], tuple[float, float]]

_LEAST_ERROR = 1e-6  # Nats. So small a difference is always excused.
_MOST_ERROR = 1e-3  # Nats. A reference must be this good, unless the claim says how good it is.
_RISK = 1e-4  # The chance that a sound estimate is contradicted.
_STANDARD_ERRORS = float(stats.norm.isf(_RISK / 2))
# Each stage of SMC adds a variance of about 1 / particles, if they mix well. A few runs say little of their
# own spread, so that variance, times a margin, is pooled with it as if it came from so many more runs.
_MARGIN, _PRIOR_RUNS = 4.0, 4
_MOST_DOUBT = 1.0  # Nats. Monte Carlo error confirms nothing by excusing more than this.
_ONLY_DENSITIES_MATCH = "the densities match, but the log evidence does not"


class _LogRatio(NamedTuple):
    """The constant by which the model's log joint exceeds the claimed log density, and its error bound."""

    value: float
    error: float


def of_evidence(
    claimed: float,
    rounding: float,
    reference: Reference,
    *,
    normalised: Callable[[], bool],
    by: Assertion | None,
    against: Witness = Witness.MODEL,
    standard_error: float = 0.0,
) -> Assertion:
    """Return the assertion that a log evidence is right, to its ``rounding`` and any ``standard_error``.

    The constant that the density check ``by`` finds is the log evidence only if that density is
    ``normalised``. Otherwise the ``reference`` is asked.
    """
    allowed = rounding + _STANDARD_ERRORS * standard_error

    def run(draws: Draws, earlier: Outcomes) -> Outcome:
        ratio = _log_ratio(by, earlier)
        is_proved = ratio is not None and normalised()
        try:
            true, error = ratio if ratio and is_proved else reference.log_evidence(draws)
        except Untestable as untestable:
            # Alone, the ratio can refute a density and an evidence together, but not confirm them.
            if ratio and abs(claimed - ratio.value) > _LEAST_ERROR + ratio.error + allowed:
                note = f"Either log_density is not normalised, or the log evidence is {ratio.value:.10g}."
                return Outcome(Status.CONTRADICTED, _ONLY_DENSITIES_MATCH, (note,))
            if untestable.outcome.status == Status.UNDECIDED:
                raise
            cause = (
                "nothing shows that log_density is normalised" if ratio else "it needs the joint posterior"
            )
            advice = "Give the whole posterior as SciPy distributions, or leave out log_evidence."
            raise Untestable(f"{cause}, and {untestable.outcome.cause}", advice) from None

        gap = claimed - true
        if abs(gap) > _LEAST_ERROR + error + allowed:
            cause = _ONLY_DENSITIES_MATCH if ratio else "solve finds another log evidence"
            notes = (*diagnosis.of_evidence(claimed, gap), *_in_standard_errors(gap, standard_error))
            return Outcome(Status.CONTRADICTED, cause, notes)
        if error > _LEAST_ERROR + (allowed or _MOST_ERROR):
            cause = f"solve finds it only to be within {error:.2g} of {true:.8g}, too coarse to confirm it"
            raise Untestable(cause, "Claim fewer digits, with digits= or decimals=.")
        if standard_error and abs(gap) > rounding + error + _MOST_DOUBT:
            cause = f"the estimate is off by {abs(gap):.2g}, which only its wide standard error allows"
            raise Untestable(cause, "Run the estimator for longer.")
        witness = "They confirm" if is_proved else "An exact solution confirms"
        within = f", to {error:.1g}" if error > 100 * _LEAST_ERROR else ""
        notes = (f"{witness} the log evidence {true:.8g}{within}.", *_in_standard_errors(gap, standard_error))
        return Outcome(Status.CONFIRMED, "the log evidence is right", notes)

    return Assertion("the log evidence", Part.DENSITY, Direct(run, against, uses_draws=True))


def of_smc(runs: EvidenceRuns, truth: Truth) -> Assertion:
    """Return the assertion that an SMC sampler's log evidence is within its Monte Carlo error of the truth.

    It is a t test on the pooled estimate of the independent ``runs``.
    """
    count = len(runs.estimates)
    pooled = float(special.logsumexp(runs.estimates)) - math.log(count)
    freedom = _PRIOR_RUNS + count - 1
    prior_variance = _MARGIN * runs.stages / runs.particles
    variance = (_PRIOR_RUNS * prior_variance + count * float(np.var(runs.estimates))) / freedom
    allowed = float(stats.t.isf(_RISK / 2, freedom)) * math.sqrt(variance / count)

    def run(draws: Draws, earlier: Outcomes) -> Outcome:
        true, error = truth(draws)
        figures = f"{pooled:.3f} from {counted(count, 'chain')}, against the exact {true:.3f}"
        if abs(pooled - true) > allowed + error:
            direction = "high" if pooled > true else "low"
            cause = f"SMC's log evidence is too {direction} by {abs(pooled - true):.2g}"
            note = f"It is {figures}. Chance would explain a difference of {allowed + error:.2g}."
            advice = (
                "The sampler's estimate is at fault. Run it with more particles, or longer at each stage."
            )
            return Outcome(Status.CONTRADICTED, cause, (note,), advice=advice)
        if allowed + error > _MOST_DOUBT:
            raise Untestable(f"it is {figures}, but too noisy to judge; run more chains or more particles")
        note = f"SMC's log evidence is {figures}, which is within its Monte Carlo error."
        return Outcome(Status.CONFIRMED, "the log evidence is right", (note,))

    return Assertion("SMC's log evidence", Part.DENSITY, Direct(run, Witness.DRAWS), required=False)


def _log_ratio(density_check: Assertion | None, earlier: Outcomes) -> _LogRatio | None:
    """Return the constant that a density check found, or None unless it has been made and confirmed."""
    if density_check is None:
        return None
    for assertion, outcome in earlier.items():
        if assertion.test is density_check.test and outcome.status == Status.CONFIRMED:
            if not outcome.density:
                return None
            return _LogRatio(float(outcome.density["log_evidence"]), 4 * float(outcome.density["allowance"]))
    return None


def _in_standard_errors(gap: float, standard_error: float) -> list[str]:
    """Return a sentence on how far off an estimate is, or none for a figure that is no estimate."""
    if not standard_error:
        return []
    return [f"The estimate is {abs(gap) / standard_error:.2g} of its standard errors from that."]

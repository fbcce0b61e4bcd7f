"""That a log evidence is right: a formula's, an estimate with a standard error, or that of an SMC run."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special, stats

from bothways._assertions.reference import Reference
from bothways._core.assertion import Assertion, Direct, Outcome, Outcomes, Part, Status, Untestable, Witness
from bothways._core.draws import Draws, EvidenceRuns
from bothways._core.text import counted
from bothways._judge import diagnosis

# Gives the true log evidence and a bound on its error, unless some draws show that mass was missed.
Truth = Callable[[Draws], tuple[float, float]]

_LEAST_ERROR = 1e-6
_MOST_ERROR = 1e-3  # Nats. A reference must be this good, unless the claim says how good it is.
_RISK = 1e-4  # The chance that a sound estimate is contradicted.
_STANDARD_ERRORS = float(stats.norm.isf(_RISK / 2))
# Each stage of SMC adds a variance of about 1 / particles, if they mix well. A few runs say little of their
# own spread, so that variance, times a margin, is pooled with it as if it came from so many more runs.
_MARGIN, _PRIOR_RUNS = 4.0, 4
_MOST_DOUBT = 1.0  # Nats. Monte Carlo error confirms nothing by excusing more than this.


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
    """That a log evidence is right, to its ``rounding`` and, if it is an estimate, its ``standard_error``.

    The constant that the density check ``by`` finds is the log evidence only if that density is
    ``normalised``. Otherwise the ``reference`` is asked.
    """
    allowed = rounding + _STANDARD_ERRORS * standard_error

    def run(draws: Draws, earlier: Outcomes) -> Outcome:
        found = [
            o.density for a, o in earlier.items() if by and a.test is by.test and o.status == Status.CONFIRMED
        ]
        ratio = (
            (float(found[0]["log_evidence"]), 4 * float(found[0]["allowance"]))
            if found and found[0]
            else None
        )
        proof = ratio is not None and normalised()
        try:
            true, error = ratio if ratio and proof else reference.log_evidence(draws)
        except Untestable as untestable:
            # Alone, the ratio can refute a density and an evidence together, but not confirm them.
            if ratio and abs(claimed - ratio[0]) > _LEAST_ERROR + ratio[1] + allowed:
                note = f"Either log_density is not normalised, or the log evidence is {ratio[0]:.10g}."
                return Outcome(
                    Status.CONTRADICTED, "the densities match, but the log evidence does not", (note,)
                )
            if untestable.outcome.status == Status.UNDECIDED:
                raise
            cause = (
                "nothing shows that log_density is normalised" if ratio else "it needs the joint posterior"
            )
            advice = "Give the whole posterior as SciPy distributions, or leave out log_evidence."
            raise Untestable(f"{cause}, and {untestable.outcome.cause}", advice) from None
        if abs(claimed - true) > _LEAST_ERROR + error + allowed:
            cause = (
                "the densities match, but the log evidence does not"
                if ratio
                else "solve finds another log evidence"
            )
            notes = (
                *diagnosis.of_evidence(claimed, claimed - true),
                *_in_errors(claimed - true, standard_error),
            )
            return Outcome(Status.CONTRADICTED, cause, notes)
        if error > _LEAST_ERROR + (allowed or _MOST_ERROR):
            cause = f"solve finds it only to be within {error:.2g} of {true:.8g}, too coarse to confirm it"
            raise Untestable(cause, "Claim fewer digits, with digits= or decimals=.")
        if standard_error and abs(claimed - true) > rounding + error + _MOST_DOUBT:
            cause = (
                f"the estimate is off by {abs(claimed - true):.2g}, which only its wide standard error allows"
            )
            raise Untestable(cause, "Run the estimator for longer.")
        witness = "They confirm" if proof else "An exact solution confirms"
        within = f", to {error:.1g}" if error > 100 * _LEAST_ERROR else ""
        note = f"{witness} the log evidence {true:.8g}{within}."
        notes = (note, *_in_errors(claimed - true, standard_error))
        return Outcome(Status.CONFIRMED, "the log evidence is right", notes)

    return Assertion("the log evidence", Part.DENSITY, Direct(run, against, uses_draws=True))


def _in_errors(gap: float, standard_error: float) -> list[str]:
    """Return a sentence on how far off an estimate is, or none for a figure that is no estimate."""
    if not standard_error:
        return []
    return [f"The estimate is {abs(gap) / standard_error:.2g} of its standard errors from that."]


def of_smc(runs: EvidenceRuns, truth: Truth) -> Assertion:
    """That the log evidence which an SMC sampler reports is within its Monte Carlo error of the truth."""
    count = len(runs.estimates)
    pooled = float(special.logsumexp(runs.estimates)) - math.log(count)
    freedom = _PRIOR_RUNS + count - 1
    expected = _MARGIN * runs.stages / runs.particles
    variance = (_PRIOR_RUNS * expected + count * float(np.var(runs.estimates))) / freedom
    allowed = float(stats.t.isf(_RISK / 2, freedom)) * math.sqrt(variance / count)

    def run(draws: Draws, earlier: Outcomes) -> Outcome:
        true, error = truth(draws)
        figures = f"{pooled:.3f} from {counted(count, 'chain')}, against the exact {true:.3f}"
        if abs(pooled - true) > allowed + error:
            cause = (
                f"SMC's log evidence is too {'high' if pooled > true else 'low'} by {abs(pooled - true):.2g}"
            )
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

"""The verdict, the blame and what was not checked. Each follows from the outcomes and the draws' data.

"Agree" means that everything asserted was tested and held.
"""

import math
from collections import defaultdict
from enum import StrEnum
from typing import NamedTuple

from bothways._core.assertion import Assertion, Outcomes, Part, Status, Witness
from bothways._core.errors import listing
from bothways._core.findings import Blamed
from bothways._core.setting import Mismatch
from bothways._judge.headline import headline
from bothways._judge.record import is_proved


class Verdict(StrEnum):
    """Whether the two answers agree. Each member is equal to its name in lower case.

    Attributes
    ----------
    AGREE
        Everything that was asserted was tested, and every error is shown to be under the tolerance.
    DISAGREE
        Some difference is too large for Monte Carlo error or rounding to explain.
    INCONCLUSIVE
        Neither was shown. The report's ``reason`` says why.

    Examples
    --------
    >>> Verdict.AGREE == "agree"
    True
    """

    AGREE = "agree"
    DISAGREE = "disagree"
    INCONCLUSIVE = "inconclusive"


class Ruling(NamedTuple):
    """A verdict, its reason, any advice, how many times more draws would help, and who is at fault."""

    verdict: Verdict
    reason: str
    advice: str = ""
    growth: float = math.inf
    blamed: Blamed = Blamed.EITHER


def ruling(outcomes: Outcomes, *, about_draws: bool, mismatch: Mismatch | None = None) -> Ruling:
    """Return the verdict that some outcomes give.

    A user who handed in draws or a sampler is asking ``about_draws``, and "agree" then needs a test of them.
    ``mismatch`` says where the draws may have been made for other data than the model's.
    """
    if wrong := having(outcomes, Status.CONTRADICTED):
        return _contradiction(wrong, outcomes, mismatch or Mismatch(), about_draws=about_draws)
    skipped = having(outcomes, Status.UNTESTED)
    for assertion in skipped:
        # A formula that another test has proved needs no draws, unless it is the draws that are in question.
        if assertion.required and (about_draws or not is_proved(assertion, outcomes)):
            reason = f"{assertion.name} could not be checked: {outcomes[assertion].cause}"
            advice = outcomes[assertion].advice or "Leave that out of the claim, to check the rest."
            return Ruling(Verdict.INCONCLUSIVE, reason, advice)
    if undecided := [outcomes[assertion] for assertion in having(outcomes, Status.UNDECIDED)]:
        worst = max(undecided, key=lambda outcome: outcome.growth)
        return Ruling(Verdict.INCONCLUSIVE, worst.cause, worst.advice, worst.growth)
    confirmed = having(outcomes, Status.CONFIRMED)
    if by_draws := list(filter(is_against_draws, confirmed)):
        return Ruling(Verdict.AGREE, outcomes[by_draws[0]].cause)
    if confirmed and not about_draws:
        return Ruling(Verdict.AGREE, outcomes[confirmed[0]].cause)
    reason = "nothing about the draws could be tested" if about_draws else "nothing could be tested"
    advices = (outcomes[assertion].advice for assertion in skipped if outcomes[assertion].advice)
    return Ruling(Verdict.INCONCLUSIVE, reason, next(advices, "See what was not checked."))


def having(outcomes: Outcomes, status: Status) -> list[Assertion]:
    """Return the assertions with a status. Those held against draws come last, since chance enters there."""
    assertions = [assertion for assertion, outcome in outcomes.items() if outcome.status == status]
    return sorted(assertions, key=is_against_draws)


def is_against_draws(assertion: Assertion) -> bool:
    return assertion.test.against == Witness.DRAWS


def untested(outcomes: Outcomes) -> tuple[str, ...]:
    """Return a line for each cause that kept assertions from being tested, with their names."""
    names_by_cause = defaultdict(list)
    for assertion, outcome in outcomes.items():
        if outcome.status == Status.UNTESTED:
            names_by_cause[outcome.cause].append(assertion.name)
    return tuple(": ".join(filter(None, [listing(names), cause])) for cause, names in names_by_cause.items())


def _contradiction(
    wrong: list[Assertion], outcomes: Outcomes, mismatch: Mismatch, *, about_draws: bool
) -> Ruling:
    """Return "disagree", unless ``pm.set_data`` or Bambi's shift may explain all that is wrong."""
    first = outcomes[wrong[0]]
    is_only_by_draws = all(map(is_against_draws, wrong))
    if names := listing(mismatch.settable):
        reason = f"the draws were made at other values of {names} than the model holds, and {first.cause}"
        return Ruling(Verdict.INCONCLUSIVE, reason, "Put those values back with pm.set_data.")
    if (names := listing(mismatch.fixed)) and is_only_by_draws:
        advice = f"The data are at fault: the draws were made for other values of {names}. Fit the model's."
        return _disagreement(wrong, outcomes, Blamed.DRAWS, advice)
    if mismatch.may_be_shifted and any(map(is_against_draws, wrong)):
        reason = f"the intercept may have been shifted after sampling, as by Bambi's fit, and {first.cause}"
        advice = "This model's goes with centred predictors. For a fit, give the Bambi model itself."
        return Ruling(Verdict.INCONCLUSIVE, reason, advice)
    is_posterior_wrong = any(assertion.part != Part.PREDICTIVE for assertion in wrong)
    if mismatch.is_overwritten and is_only_by_draws and is_posterior_wrong:
        reason = f"the draws no longer show at which data the posterior was fitted, and {first.cause}"
        advice = (
            "If pm.set_data was called since the fit, put those data back. If not, the draws are wrong. "
            "Predicting with predictions=True keeps the record."
        )
        return Ruling(Verdict.INCONCLUSIVE, reason, advice)
    if all(set(assertion.predicted) & set(mismatch.unrecorded) for assertion in wrong):
        reason = f"nothing shows at which data the new observations were made, and {first.cause}"
        advice = (
            "If pm.set_data was not called for them, they are wrong. "
            "Make them with predictions=True, which records their data."
        )
        return Ruling(Verdict.INCONCLUSIVE, reason, advice)
    if first.advice:
        blamed, advice = first.blames, first.advice
    elif about_draws and all(assertion.predicted for assertion in wrong):
        blamed, advice = _blame_for_new_observations(wrong, outcomes)
    else:
        blamed, advice = _blame(wrong, outcomes)
    return _disagreement(wrong, outcomes, blamed, advice)


def _disagreement(wrong: list[Assertion], outcomes: Outcomes, blamed: Blamed, advice: str) -> Ruling:
    reason = headline({assertion: outcomes[assertion] for assertion in wrong}, blamed)
    return Ruling(Verdict.DISAGREE, reason, advice, blamed=blamed)


def _blame_for_new_observations(wrong: list[Assertion], outcomes: Outcomes) -> tuple[Blamed, str]:
    """Return the side that is at fault and why, if nothing is contradicted but the new observations.

    Their fault may still come from the posterior's draws, in a part of those that was not tested.
    """
    # Only a claimed predictive is required. Any other comes from solve, and the user has no formula to mend.
    if all(not assertion.required or is_proved(assertion, outcomes) for assertion in wrong):
        return Blamed.DRAWS, (
            "The exact predictive is right, so the draws are at fault: "
            "either the new observations, or the posterior draws from which they were made."
        )
    return Blamed.EITHER, "The predictive formula or the draws are at fault."


def _blame(wrong: list[Assertion], outcomes: Outcomes) -> tuple[Blamed, str]:
    """Return the side that is at fault, and a sentence that says why."""
    witness = wrong[0].test.against
    if witness == Witness.MODEL:
        advice = "The formula or the model is at fault, and the sampler plays no part. Mend one of them."
        return Blamed.ANSWER, advice
    confirmed = having(outcomes, Status.CONFIRMED)
    wrong_of_posterior = [assertion for assertion in wrong if assertion.part != Part.PREDICTIVE]
    causes = wrong_of_posterior or wrong  # A fault in the predictive may only follow from the posterior's.
    if witness == Witness.DRAWS and all(is_proved(assertion, outcomes) for assertion in causes):
        premises = [premise for assertion in causes for premise in assertion.follows_from]
        if all(premise.test.against == Witness.MODEL for premise in premises if premise in confirmed):
            return Blamed.DRAWS, "The densities match, so the formula is right and the sampler is at fault."
        return Blamed.DRAWS, "The exact answer comes from solve, so the sampler is at fault."
    has_posterior_held = any(assertion.part == Part.POSTERIOR for assertion in confirmed)
    if not wrong_of_posterior and (witness == Witness.ANSWER or has_posterior_held):
        # Against draws, the formula at fault may be the one that made them.
        blamed = Blamed.ANSWER if witness == Witness.ANSWER else Blamed.EITHER
        return blamed, "The posterior is not contradicted, so the predictive formula is at fault."
    if witness == Witness.ANSWER:
        return Blamed.ANSWER, "The claim is not what solve gives, so the claim is at fault."
    if any(outcomes[assertion].density for assertion in confirmed):
        advice = "The joint density is right, so the fault is in what was derived from it, or in the sampler."
        return Blamed.EITHER, advice
    return Blamed.EITHER, "The exact answer or the sampler is at fault. A density check would tell which."

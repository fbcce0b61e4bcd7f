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
from bothways._judge.record import proved


class Verdict(StrEnum):
    """Whether the two answers agree."""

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
    """The verdict. A user who handed in draws or a sampler is asking ``about_draws``."""
    if wrong := having(outcomes, Status.CONTRADICTED):
        return _contradiction(wrong, outcomes, mismatch or Mismatch())
    skipped = having(outcomes, Status.UNTESTED)
    # A formula that another test has proved needs no draws, unless it is the draws that are in question.
    owed = [a for a in skipped if a.required and (about_draws or not proved(a, outcomes))]
    if owed:
        gap = outcomes[owed[0]]
        reason = f"{owed[0].name} could not be checked: {gap.cause}"
        return Ruling(
            Verdict.INCONCLUSIVE, reason, gap.advice or "Leave that out of the claim, to check the rest."
        )
    if open_ := [outcomes[a] for a in having(outcomes, Status.UNDECIDED)]:
        worst = max(open_, key=lambda outcome: outcome.growth)
        return Ruling(Verdict.INCONCLUSIVE, worst.cause, worst.advice, worst.growth)
    held = having(outcomes, Status.CONFIRMED)
    by_draws = [a for a in held if a.test.against == Witness.DRAWS]
    if by_draws or (held and not about_draws):
        return Ruling(Verdict.AGREE, outcomes[(by_draws or held)[0]].cause)
    advice = next((outcomes[a].advice for a in skipped if outcomes[a].advice), "See what was not checked.")
    return Ruling(Verdict.INCONCLUSIVE, f"nothing {'about the draws ' * about_draws}could be tested", advice)


def having(outcomes: Outcomes, status: Status) -> list[Assertion]:
    """The assertions with a status. Those tested directly come first, since no chance enters into them."""
    found = [assertion for assertion, outcome in outcomes.items() if outcome.status == status]
    return sorted(found, key=lambda assertion: assertion.test.against == Witness.DRAWS)


def untested(outcomes: Outcomes) -> tuple[str, ...]:
    """What was not checked, and why."""
    by_cause = defaultdict(list)
    for assertion, outcome in outcomes.items():
        if outcome.status == Status.UNTESTED:
            by_cause[outcome.cause].append(assertion.name)
    return tuple(": ".join(filter(None, [listing(names), cause])) for cause, names in by_cause.items())


def _contradiction(wrong: list[Assertion], outcomes: Outcomes, mismatch: Mismatch) -> Ruling:
    """Return "disagree", unless ``pm.set_data`` or Bambi's shift may explain all that is wrong."""
    first = outcomes[wrong[0]]
    if names := listing(mismatch.settable):
        reason = f"the draws were made at other values of {names} than the model holds, and {first.cause}"
        return Ruling(Verdict.INCONCLUSIVE, reason, "Put those values back with pm.set_data.")
    if (names := listing(mismatch.fixed)) and wrong[0].test.against == Witness.DRAWS:
        advice = f"The data are at fault: the draws were made for other values of {names}. Fit the model's."
        return _disagreement(wrong, outcomes, Blamed.DRAWS, advice)
    if mismatch.may_be_shifted and any(a.test.against == Witness.DRAWS for a in wrong):
        reason = f"the intercept may have been shifted after sampling, as by Bambi's fit, and {first.cause}"
        advice = "This model's goes with centred predictors. For a fit, give the Bambi model itself."
        return Ruling(Verdict.INCONCLUSIVE, reason, advice)
    is_of_draws = all(a.test.against == Witness.DRAWS for a in wrong)
    if mismatch.is_overwritten and is_of_draws and any(a.part != Part.PREDICTIVE for a in wrong):
        reason = f"the draws no longer show at which data the posterior was fitted, and {first.cause}"
        advice = (
            "If pm.set_data was called since the fit, put those data back. If not, the draws are wrong. "
            "Predicting with predictions=True keeps the record."
        )
        return Ruling(Verdict.INCONCLUSIVE, reason, advice)
    if all(set(a.predicted) & set(mismatch.unrecorded) for a in wrong):
        reason = f"nothing shows at which data the new observations were made, and {first.cause}"
        advice = (
            "If pm.set_data was not called for them, they are wrong. "
            "Make them with predictions=True, which records their data."
        )
        return Ruling(Verdict.INCONCLUSIVE, reason, advice)
    blamed, advice = (first.blames, first.advice) if first.advice else _blame(wrong, outcomes)
    return _disagreement(wrong, outcomes, blamed, advice)


def _disagreement(wrong: list[Assertion], outcomes: Outcomes, blamed: Blamed, advice: str) -> Ruling:
    return Ruling(Verdict.DISAGREE, headline({a: outcomes[a] for a in wrong}, blamed), advice, blamed=blamed)


def _blame(wrong: list[Assertion], outcomes: Outcomes) -> tuple[Blamed, str]:
    """Return the side that is at fault, and a sentence that says why."""
    witness = wrong[0].test.against
    if witness == Witness.MODEL:
        return (
            Blamed.ANSWER,
            "The formula or the model is at fault, and the sampler plays no part. Mend one of them.",
        )
    held = having(outcomes, Status.CONFIRMED)
    of_posterior = [a for a in wrong if a.part != Part.PREDICTIVE]
    if witness == Witness.DRAWS and all(proved(a, outcomes) for a in of_posterior or wrong):
        premises = [p for a in of_posterior or wrong for p in a.follows_from if p in held]
        if all(premise.test.against == Witness.MODEL for premise in premises):
            return Blamed.DRAWS, "The densities match, so the formula is right and the sampler is at fault."
        return Blamed.DRAWS, "The exact answer comes from solve, so the sampler is at fault."
    if not of_posterior and (witness == Witness.ANSWER or any(a.part == Part.POSTERIOR for a in held)):
        # Against draws, the formula at fault may be the one that made them.
        blamed = Blamed.ANSWER if witness == Witness.ANSWER else Blamed.EITHER
        return blamed, "The posterior is not contradicted, so the predictive formula is at fault."
    if witness == Witness.ANSWER:
        return Blamed.ANSWER, "The claim is not what solve gives, so the claim is at fault."
    if any(outcomes[a].density for a in held):
        advice = "The joint density is right, so the fault is in what was derived from it, or in the sampler."
        return Blamed.EITHER, advice
    return Blamed.EITHER, "The exact answer or the sampler is at fault. A density check would tell which."

"""Which of the failed tests gives a report its first line, and what the others add below it."""

import math
from collections.abc import Iterator

from bothways._core.assertion import Outcome, Outcomes, Part, Witness
from bothways._core.findings import Blamed, MarginalDifference
from bothways._judge import wording
from bothways._judge.leading import BY_DENSITY

_VISIBLE = 0.01  # A shift in sds, or a relative change in width. A smaller one may only echo another fault.


def headline(wrong: Outcomes, blamed: Blamed) -> str:
    """Return the reason for "disagree", from the contradicted outcomes with the direct ones first."""
    first = next(iter(wrong.values()))
    if blamed == Blamed.ANSWER and (brief := _plainest_misfit(wrong)):
        return f"{brief}; {first.cause}"
    if first.finding and blamed != Blamed.EITHER:
        return wording.accusation(first.finding, blamed)
    if _is_only_a_ratio(first):
        for assertion, outcome in wrong.items():
            if assertion.test.against == Witness.ANSWER:
                return f"{outcome.cause}; {first.cause}"
            # The draws may be wrong too, so they show only a difference.
            if outcome.finding and outcome.finding.meaning.aspect not in BY_DENSITY:
                return f"{wording.difference(outcome.finding, of_draws=False)}; {first.cause}"
    return first.cause


def findings(outcomes: Outcomes, blamed: Blamed) -> Iterator[str]:
    """Yield the outcomes' notes, and each element's misfit once, as said of the side that is blamed."""
    # A direct test tells how a marginal is wrong more finely than the draws do.
    told_directly = {
        outcome.misfit.name
        for assertion, outcome in outcomes.items()
        if outcome.misfit and assertion.test.against != Witness.DRAWS
    }
    told: set[str] = set()
    for assertion, outcome in outcomes.items():
        misfit, witness = outcome.misfit, assertion.test.against
        if misfit and misfit.name not in (told_directly if witness == Witness.DRAWS else told):
            told.add(misfit.name)
            yield _misfit_sentence(misfit, witness, blamed)
        yield from outcome.notes
    if any(outcome.finding and outcome.finding.meaning.is_flow for outcome in outcomes.values()):
        yield wording.FLOWS


def _plainest_misfit(wrong: Outcomes) -> str:
    """Return the first marginal that a direct test shows to be visibly off, in words; or nothing.

    A predictive leads only if nothing else failed, since its fault may follow from the posterior's.
    """
    direct = [assertion for assertion in wrong if assertion.test.against != Witness.DRAWS]
    of_posterior = [assertion for assertion in direct if assertion.part != Part.PREDICTIVE]
    for assertion in of_posterior or direct:
        misfit = wrong[assertion].misfit
        if misfit and max(abs(misfit.shift / misfit.sd), misfit.factor - 1) > _VISIBLE:
            is_claim = assertion.test.against == Witness.ANSWER
            return wording.in_brief(misfit, "the claim" if is_claim else wording.ANSWER)
    return ""


def _misfit_sentence(misfit: MarginalDifference, witness: Witness, blamed: Blamed) -> str:
    """Return a misfit as a sentence that names what the marginal was held against."""
    if witness == Witness.MODEL:
        return wording.in_full(misfit, Blamed.ANSWER, "the model")
    if witness == Witness.ANSWER:
        return wording.in_full(misfit, Blamed.ANSWER, "what solve gives", "claimed")
    return wording.in_full(misfit, blamed)


def _is_only_a_ratio(outcome: Outcome) -> bool:
    """Return whether a density check failed on its ratio. One that failed on the support names a place."""
    return outcome.density is not None and not math.isnan(float(outcome.density["spread"]))

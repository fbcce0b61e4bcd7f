"""Which of the failed tests gives a report its first line, and what the others add below it."""

import math
from collections.abc import Iterator

from bothways._core.assertion import Assertion, Outcome, Outcomes, Part, Status, Witness
from bothways._core.findings import Blamed
from bothways._judge import wording
from bothways._judge.leading import BY_DENSITY

_REFERENCES = {Witness.MODEL: "the model", Witness.ANSWER: "what solve gives"}
_VISIBLE = 0.01  # A shift in sds, or a relative change in width. A smaller one may only echo a fault elsewhere.


def headline(wrong: Outcomes, blamed: Blamed) -> str:
    """Return the reason for "disagree", from the contradicted outcomes with the direct ones first."""
    first = next(iter(wrong.values()))
    if leader := _leading_misfit(wrong, blamed):
        return _misfit(leader, wrong[leader], blamed)
    if first.finding and blamed != Blamed.EITHER:
        return wording.accusation(first.finding, blamed)
    if _is_only_a_ratio(first):
        for other, outcome in wrong.items():
            if other.test.against == Witness.ANSWER:
                return f"{outcome.cause}; {first.cause}"
            # The draws may be wrong too, so they show only a difference.
            if outcome.finding and outcome.finding.meaning.aspect not in BY_DENSITY:
                return f"{wording.difference(outcome.finding, of_draws=False)}; {first.cause}"
    return first.cause


def findings(outcomes: Outcomes, blamed: Blamed) -> Iterator[str]:
    """Yield the outcomes' notes, each misfit as said of the side that is blamed."""
    leader = _leading_misfit(outcomes, blamed)
    told = {leading.name} if leader and (leading := outcomes[leader].misfit) else set()
    # A direct test tells how a marginal is wrong more finely than the draws do.
    finer = {o.misfit.name for a, o in outcomes.items() if o.misfit and a.test.against != Witness.DRAWS}
    for assertion, outcome in outcomes.items():
        misfit = outcome.misfit
        if misfit and misfit.name not in (finer if assertion.test.against == Witness.DRAWS else told):
            told.add(misfit.name)
            clause = _misfit(assertion, outcome, blamed)
            yield f"{clause[0].upper()}{clause[1:]}."
        yield from outcome.notes
    if leader:
        yield f"The test that failed: {outcomes[_failed_directly(outcomes)[0]].cause}."
    if any(o.finding and o.finding.meaning.is_flow for o in outcomes.values()):
        yield wording.FLOWS


def _failed_directly(outcomes: Outcomes) -> list[Assertion]:
    return [
        assertion
        for assertion, outcome in outcomes.items()
        if outcome.status == Status.CONTRADICTED and assertion.test.against != Witness.DRAWS
    ]


def _leading_misfit(outcomes: Outcomes, blamed: Blamed) -> Assertion | None:
    """Return the first direct test that shows a marginal to be visibly shifted, too narrow or too wide.

    A predictive leads only if nothing else failed, since its fault may follow from the posterior's.
    """
    failed = _failed_directly(outcomes) if blamed == Blamed.ANSWER else []
    for assertion in [a for a in failed if a.part != Part.PREDICTIVE] or failed:
        misfit = outcomes[assertion].misfit
        if misfit and max(abs(misfit.shift / misfit.sd), misfit.factor - 1) > _VISIBLE:
            return assertion
    return None


def _misfit(assertion: Assertion, outcome: Outcome, blamed: Blamed) -> str:
    assert outcome.misfit
    if assertion.test.against == Witness.DRAWS:
        return wording.of_misfit(outcome.misfit, blamed)
    return wording.of_misfit(outcome.misfit, Blamed.ANSWER, _REFERENCES[assertion.test.against])


def _is_only_a_ratio(outcome: Outcome) -> bool:
    """Return whether a density check failed on its ratio. One that failed on the support names a place."""
    return outcome.density is not None and not math.isnan(float(outcome.density["spread"]))

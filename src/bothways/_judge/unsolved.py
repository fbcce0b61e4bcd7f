"""The verdict on draws for which there is no exact answer. It is never "agree"."""

import math
from dataclasses import replace

from bothways._core.assertion import Outcome, Outcomes, Part, Status
from bothways._core.errors import listing
from bothways._core.setting import Mismatch
from bothways._judge.verdict import Ruling, Verdict, having, ruling

_NO_ANSWER = "solve has no exact answer"
_BLAME = "The draws do not follow the model's density. The sampler is at fault, or it ran another model."
_SOLVE = 'For "agree", make the change that solve asks for.'
_NEXT = f"{_SOLVE} To test the sampler further, use calibrate or compare_draws."


def ruling_without_answer(outcomes: Outcomes, mismatch: Mismatch) -> Ruling:
    """Return "disagree" if a test failed, and otherwise "inconclusive" with whatever else is in doubt."""
    if wrong := having(outcomes, Status.CONTRADICTED):
        advised = dict(outcomes)
        for assertion in wrong:
            advised[assertion] = replace(outcomes[assertion], advice=outcomes[assertion].advice or _BLAME)
        return ruling(advised, about_draws=True, mismatch=mismatch)
    for outcome in outcomes.values():
        if outcome.status == Status.UNDECIDED and not outcome.is_partial:
            # Where there is no advice, the report derives some from the growth.
            advice = f"{outcome.advice} {_SOLVE}" if outcome.advice else ""
            return Ruling(Verdict.INCONCLUSIVE, f"{_NO_ANSWER}, and {outcome.cause}", advice, outcome.growth)
    for assertion, outcome in outcomes.items():
        needs_draws = assertion.part == Part.CHAINS or assertion.variables
        if needs_draws and not _has_passed(outcome):
            reason = f"{_NO_ANSWER}, and {assertion.name} could not be checked: {outcome.cause}"
            return Ruling(Verdict.INCONCLUSIVE, reason, outcome.advice or _NEXT)
    reason = f"{_NO_ANSWER}, but the draws pass the tests that need only the density"
    return Ruling(Verdict.INCONCLUSIVE, reason, _NEXT)


def findings_without_answer(outcomes: Outcomes, refusal: str) -> list[str]:
    """Return sentences on what passed, and on why ``solve`` refused."""
    passed = []
    for assertion, outcome in outcomes.items():
        if _has_passed(outcome):
            has_limited_reach = outcome.is_partial and outcome.growth == math.inf
            passed.append(f"{assertion.name} ({outcome.cause})" if has_limited_reach else assertion.name)
    findings = [f"Passed: {listing(passed)}."] if passed else []
    return [*findings, f"Why solve refused: {refusal.rstrip('.')}."]


def _has_passed(outcome: Outcome) -> bool:
    """Return whether a test was made and showed no sign of a fault."""
    return outcome.status == Status.CONFIRMED or (outcome.status == Status.UNDECIDED and outcome.is_partial)

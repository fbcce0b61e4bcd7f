"""Drawing again until there is a verdict.

Each round runs fresh chains and spends half of what is left of ``alpha``, so that looking again costs nothing
unaccounted for. A contradiction is put to a second round before it stands.

Reference: Gandy and Scott, "Unit testing for MCMC and other Monte Carlo methods" (2020).
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from bothways._core.assertion import Outcome, Status
from bothways._core.draws import Draws
from bothways._core.errors import ImpossibleEvidence, SamplingFailed, SamplingOutOfTime
from bothways._core.progress import Update
from bothways._judge.record import LATE, Judgement
from bothways._judge.unsolved import ruling_without_answer
from bothways._judge.verdict import Verdict, having, is_against_draws, ruling

DrawRound = Callable[[int, float], Draws]  # It makes chains of some length before a deadline.
JudgeRound = Callable[[Draws | Outcome, float], Judgement]  # It judges them at some level alpha.

MOST_ROUNDS = 6
MOST_GROWTH = 10  # The factor on the draws from one round to the next.
LEAST_GROWTH = 1.5  # If more draws are needed, a smaller factor is not worth a round.
_DRAWING_TIME = 0.85  # The share of the time left that a round may draw for. The rest is for judging.
_PLANNED_TIME = 0.8  # The share of the time left that the next round is sized to take.


def until_decided(
    draw: DrawRound,
    judge: JudgeRound,
    *,
    size: int,
    most: int,
    alpha: float,
    deadline: float,
    update: Update,
    confirm: DrawRound | None = None,
    has_answer: bool = True,
) -> tuple[Judgement, int]:
    """Draw and judge in rounds, and return the last record and the number of rounds.

    Chains have ``size`` draws at first, and never over ``most``.

    Any ``confirm`` takes over once ``draw`` has contradicted something, and only it can convict. With no
    exact answer to agree with, only a sign of a fault is worth another round.
    """
    record = None
    rounds = 0
    is_retesting = False  # Whether the round before was contradicted by its draws alone.
    may_convict = confirm is None
    while rounds < MOST_ROUNDS:
        update(f"sampling, round {rounds + 1}", 0)
        start = time.monotonic()
        try:
            draws = draw(size, start + _DRAWING_TIME * (deadline - start))
        except ImpossibleEvidence:
            raise
        except SamplingFailed as failure:
            advice = "Raise max_seconds." if isinstance(failure, SamplingOutOfTime) else ""
            record = record or judge(Outcome(Status.UNDECIDED, str(failure), advice=advice), alpha)
            break
        update("judging", 0)
        latest = judge(draws, alpha / 2 ** (rounds + 1))
        if record and LATE in latest.outcomes.values():
            break
        record = latest
        rounds += 1
        may_convict = may_convict or draw is confirm
        if has_answer:
            ruled = ruling(record.outcomes, about_draws=False)
        else:
            ruled = ruling_without_answer(record.outcomes, record.draws.mismatch)
        if _is_contradicted_by_draws_alone(record) and not is_retesting:
            is_retesting = True
            growth = 1.0
            if confirm and not may_convict:
                draw = confirm
                continue
        elif ruled.verdict != Verdict.INCONCLUSIVE or ruled.growth == math.inf:
            break
        else:
            is_retesting = False
            growth = ruled.growth
        now = time.monotonic()
        affordable_growth = min(_PLANNED_TIME * (deadline - now) / (now - start), most / size)
        if affordable_growth < min(growth, LEAST_GROWTH):
            break
        size = math.ceil(size * min(growth, affordable_growth, MOST_GROWTH))
    assert record
    if _is_contradicted_by_draws_alone(record) and not may_convict:
        record = _unconfirmed(record)
    return record, rounds


def _is_contradicted_by_draws_alone(record: Judgement) -> bool:
    wrong = having(record.outcomes, Status.CONTRADICTED)
    return bool(wrong) and all(map(is_against_draws, wrong))


def _unconfirmed(record: Judgement) -> Judgement:
    """Return the record with its contradictions undecided, since ``pm.sample`` did not repeat them."""
    outcomes = dict(record.outcomes)
    advice = 'Raise max_seconds, or run it with sampler="pymc" to see why.'
    for assertion in having(outcomes, Status.CONTRADICTED):
        outcome = outcomes[assertion]
        cause = f"{outcome.cause}, but pm.sample made no draws to confirm that"
        outcomes[assertion] = replace(outcome, status=Status.UNDECIDED, cause=cause, advice=advice)
    table = record.table.replace({"status": {"contradicted": "undecided"}})
    return replace(record, outcomes=outcomes, table=table)

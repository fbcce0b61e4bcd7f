"""Drawing again until there is a verdict.

Each round runs fresh chains and spends half of what is left of ``alpha``, so that looking again costs nothing
unaccounted for. A contradiction is put to a second round before it stands.

Reference: Gandy and Scott, "Unit testing for MCMC and other Monte Carlo methods" (2020).
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from bothways._core.assertion import Outcome, Status, Witness
from bothways._core.draws import Draws
from bothways._core.errors import ImpossibleEvidence, SamplingFailed
from bothways._core.progress import Update
from bothways._judge.record import LATE, Record
from bothways._judge.unsolved import ruling_without_answer
from bothways._judge.verdict import Verdict, having, ruling

Draw = Callable[[int, float], Draws]  # Fresh draws, of some size, before a deadline.
Judge = Callable[[Draws | Outcome, float], Record]  # At some level.

MOST_ROUNDS = 6
MOST_GROWTH, LEAST_GROWTH = 10, 1.5  # Of the draws from one round to the next. Less is not worth a round.
_DRAWING = 0.85  # The share of the time left that a round may draw for. The rest is for judging.


def until_decided(
    draw: Draw,
    judge: Judge,
    *,
    size: int,
    most: int,
    alpha: float,
    deadline: float,
    update: Update,
    confirm: Draw | None = None,
    has_answer: bool = True,
) -> tuple[Record, int]:
    """The last record, and the number of rounds.

    Any ``confirm`` takes over once ``draw`` has contradicted something, and only it can convict. With no
    exact answer to agree with, only a sign of a fault is worth another round.
    """
    record, doubted, rounds, convicting = None, False, 0, confirm is None
    while rounds < MOST_ROUNDS:
        update(f"sampling, round {rounds + 1}", 0)
        start, by_confirm = time.monotonic(), draw is confirm
        try:
            draws = draw(size, start + _DRAWING * (deadline - start))
        except ImpossibleEvidence:
            raise
        except SamplingFailed as failure:
            advice = "Raise max_seconds." if "time ran out" in str(failure) else ""
            record = record or judge(Outcome(Status.UNDECIDED, str(failure), advice=advice), alpha)
            break
        update("judging", 0)
        latest = judge(draws, alpha / 2 ** (rounds + 1))
        if record and LATE in latest.outcomes.values():
            break
        record, rounds, convicting = latest, rounds + 1, convicting or by_confirm
        verdict, _, _, growth, _ = (
            ruling(record.outcomes, about_draws=False)
            if has_answer
            else ruling_without_answer(record.outcomes, record.draws.mismatch)
        )
        if _by_draws_alone(record) and not doubted:
            doubted, growth = True, 1.0
            if not convicting and confirm:
                draw = confirm
                continue
        elif verdict != Verdict.INCONCLUSIVE or growth == math.inf:
            break
        else:
            doubted = False
        affordable = min(0.8 * (deadline - time.monotonic()) / (time.monotonic() - start), most / size)
        if affordable < min(growth, LEAST_GROWTH):
            break
        size = math.ceil(size * min(growth, affordable, MOST_GROWTH))
    assert record
    return _unconfirmed(record) if _by_draws_alone(record) and not convicting else record, rounds


def _by_draws_alone(record: Record) -> bool:
    wrong = having(record.outcomes, Status.CONTRADICTED)
    return bool(wrong) and wrong[0].test.against == Witness.DRAWS


def _unconfirmed(record: Record) -> Record:
    outcomes = dict(record.outcomes)
    for assertion in having(outcomes, Status.CONTRADICTED):
        cause = f"{outcomes[assertion].cause}, but pm.sample made no draws to confirm that"
        advice = 'Raise max_seconds, or run it with sampler="pymc" to see why.'
        outcomes[assertion] = replace(
            outcomes[assertion], status=Status.UNDECIDED, cause=cause, advice=advice
        )
    return replace(
        record, outcomes=outcomes, table=record.table.replace({"status": {"contradicted": "undecided"}})
    )

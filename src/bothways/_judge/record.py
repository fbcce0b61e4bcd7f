"""Giving each assertion its outcome."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd

from bothways._core.assertion import (
    Assertion,
    ByDraws,
    Direct,
    Outcome,
    Outcomes,
    Part,
    Status,
    Untestable,
    Witness,
)
from bothways._core.draws import Draws
from bothways._core.errors import ImpossibleEvidence, SamplingFailed
from bothways._core.quantities import Quantities
from bothways._judge.quantities import COLUMNS, UNIT, tested
from bothways._judge.samplers import compared

MOST_EXPLAINED = 3  # Contradicted assertions.

LATE = Outcome(Status.UNDECIDED, "time ran out before the draws were judged", advice="Raise max_seconds.")


def no_rows() -> pd.DataFrame:
    """A table of no quantities, whose columns have their usual types."""
    table = pd.DataFrame(index=pd.Index([], str, name="quantity"), columns=COLUMNS, dtype=float)
    return table.astype({"variable": str, "status": str})


@dataclass(frozen=True)
class Record:
    """The outcome of each assertion, the draws on which they rest, and a row for each quantity."""

    outcomes: Outcomes
    draws: Draws = field(default_factory=lambda: Draws({}))
    table: pd.DataFrame = field(default_factory=no_rows)
    second: Draws | None = None  # Another sampler's draws, if they stood in the place of an exact answer.

    @property
    def bound(self) -> float:
        """Every error is shown to be under this; inf if the draws show nothing."""
        return float(self.table.bound.max()) if len(self.table) else math.inf


def judge(
    assertions: Sequence[Assertion],
    draws: Draws | Outcome,
    *,
    alpha: float = 0.001,
    tolerance: float = 0.1,
    unit: str = UNIT,
    deadline: float = math.inf,
    second: Draws | None = None,
) -> Record:
    """Test assertions: the direct ones first, in order. If there are no draws, an outcome says why.

    Quantities are held against their exact means or, if there is a ``second`` sampler, against its draws.
    """
    test_quantities = tested if second is None else partial(compared, second=second)
    given = draws if isinstance(draws, Draws) else Draws({})
    outcomes: dict[Assertion, Outcome] = {}
    groups: dict[Assertion, list[Quantities]] = {}
    doubts: dict[Assertion, Outcome] = {}
    table = no_rows()
    with np.errstate(all="ignore"):
        for assertion in sorted(assertions, key=lambda each: isinstance(each.test, ByDraws)):
            try:
                _require_premises(assertion, outcomes)
                if isinstance(draws, Outcome) and assertion.test.against == Witness.DRAWS:
                    outcomes[assertion] = draws
                elif isinstance(assertion.test, Direct):
                    outcomes[assertion] = assertion.test.run(given, outcomes)
                else:
                    groups[assertion], doubt = _quantities(assertion, assertion.test, given)
                    doubts |= {assertion: doubt} if doubt else {}
            except Untestable as untestable:
                outcomes[assertion] = untestable.outcome
            except ImpossibleEvidence:
                raise
            except SamplingFailed as failure:  # In looking for points, or for the peak.
                outcomes[assertion] = Outcome(Status.UNTESTED, str(failure))
        if quantities := [q for group in groups.values() for q in group]:
            parts = [a.part for a, group in groups.items() for q in group for _ in q.names]
            predictive = {place for place, part in enumerate(parts) if part == Part.PREDICTIVE}
            try:
                table, whole = test_quantities(
                    quantities,
                    given,
                    alpha=alpha,
                    tolerance=tolerance,
                    unit=unit,
                    deadline=deadline,
                    predictive=predictive,
                )
                outcomes |= _shared_out(whole, table, groups, given, outcomes)
                outcomes |= {a: _with_doubt(outcomes[a], doubt) for a, doubt in doubts.items()}
            except TimeoutError:
                outcomes |= dict.fromkeys(groups, LATE)
    return Record({assertion: outcomes[assertion] for assertion in assertions}, given, table, second)


def proved(assertion: Assertion, outcomes: Outcomes) -> bool:
    """Whether another test has shown its formula to be right."""
    return any(
        outcomes[premise].status == Status.CONFIRMED
        for premise in assertion.follows_from
        if premise in outcomes
    )


def _with_doubt(judged: Outcome, doubt: Outcome) -> Outcome:
    """The outcome of a test that broke off. A sign of a fault says more than that it was not finished."""
    has_sign = judged.status == Status.UNDECIDED and not judged.is_partial
    return judged if judged.status == Status.CONTRADICTED or (has_sign and doubt.is_partial) else doubt


def _require_premises(assertion: Assertion, outcomes: Outcomes) -> None:
    for premise in assertion.needs:
        if outcomes[premise].status != Status.CONFIRMED:
            raise Untestable(f"{premise.name} was not confirmed", outcomes[premise].advice)


def _quantities(assertion: Assertion, test: ByDraws, draws: Draws) -> tuple[list[Quantities], Outcome | None]:
    """Those of a test, and why it is undecided at best, if it broke off after some."""
    if missing := [name for name in assertion.variables if name not in draws.posterior]:
        cause = "the draws lack it" if len(assertion.variables) == 1 else f"the draws lack {missing[0]}"
        raise Untestable(cause, f"Return draws of {missing[0]} too.")
    found: list[Quantities] = []
    try:
        found.extend(q for q in test.quantities(draws) if len(q.names))
    except Untestable as untestable:
        if not found or untestable.outcome.status != Status.UNDECIDED:
            raise
        return found, untestable.outcome
    if not found:
        raise Untestable("nothing in it can be tested by draws")
    return found, None


def _shared_out(
    whole: Outcome,
    table: pd.DataFrame,
    groups: dict[Assertion, list[Quantities]],
    draws: Draws,
    earlier: Outcomes,
) -> Outcomes:
    """Each assertion takes the worst status among its own rows."""
    statuses, start, explained = table.status.tolist(), 0, 0
    outcomes = {}
    for assertion, group in groups.items():
        assert isinstance(assertion.test, ByDraws)
        end = start + sum(len(q.names) for q in group)
        own, start = set(statuses[start:end]), end
        status = next(s for s in (Status.CONTRADICTED, Status.UNDECIDED, Status.CONFIRMED) if s in own)
        notes: tuple[str, ...] = (
            (assertion.test.note,) if status == Status.CONFIRMED and assertion.test.note else ()
        )
        misfit = None
        if status == Status.CONTRADICTED and (explained := explained + 1) <= MOST_EXPLAINED:
            misfit, notes = assertion.test.explain(draws.resampled(), proved(assertion, earlier))
        outcomes[assertion] = replace(whole, status=status, notes=notes, misfit=misfit)
    return outcomes

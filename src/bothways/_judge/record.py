"""Giving each assertion its outcome.

Direct tests run one by one. The quantities of all tests by draws are judged together, since they share alpha,
and each assertion then takes the worst status among its own.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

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
from bothways._judge.conclusion import COLUMNS, UNIT
from bothways._judge.quantities import hold_against_exact
from bothways._judge.samplers import hold_against_second

MOST_EXPLAINED = 3  # Of the contradicted assertions, only so many say how their draws differ.

LATE = Outcome(Status.UNDECIDED, "time ran out before the draws were judged", advice="Raise max_seconds.")

_WORST_FIRST = (Status.CONTRADICTED, Status.UNDECIDED, Status.CONFIRMED)


def no_rows() -> pd.DataFrame:
    """Return a table of no quantities, whose columns have their usual types."""
    return _empty_table().copy()


@cache
def _empty_table() -> pd.DataFrame:
    """Return the one that ``no_rows`` copies, since building it is slow enough to show in a batch."""
    table = pd.DataFrame(index=pd.Index([], str, name="quantity"), columns=COLUMNS, dtype=float)
    return table.astype({"variable": str, "status": str})


@dataclass(frozen=True)
class Judgement:
    """What the judge found.

    Attributes
    ----------
    outcomes
        The outcome of each assertion.
    draws
        The draws that were judged.
    table
        A row for each quantity.
    second
        Another sampler's draws, if they stood in the place of an exact answer.
    """

    outcomes: Outcomes
    draws: Draws = field(default_factory=lambda: Draws({}))
    table: pd.DataFrame = field(default_factory=no_rows)
    second: Draws | None = None

    @property
    def bound(self) -> float:
        """The size that every error is shown to be under; inf if the draws show nothing."""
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
) -> Judgement:
    """Test assertions, the direct ones first and in order, and return the outcome of each.

    Parameters
    ----------
    draws
        The draws to judge or, if there are none, the outcome of every test that needs some.
    alpha
        The highest acceptable chance that any quantity is wrongly contradicted.
    tolerance, unit
        The size that an error must be shown to be under, and the name of its unit in messages.
    deadline
        A ``time.monotonic()`` value. Tests by draws that are not done by then get the outcome ``LATE``.
    second
        Another sampler's draws. The quantities are then held against their means in those draws.
    """
    judged_draws = draws if isinstance(draws, Draws) else Draws({})
    outcomes: dict[Assertion, Outcome] = {}
    groups: dict[Assertion, list[Quantities]] = {}
    unfinished: dict[Assertion, Outcome] = {}
    table = no_rows()
    with np.errstate(all="ignore"):
        for assertion in sorted(assertions, key=lambda assertion: isinstance(assertion.test, ByDraws)):
            try:
                _require_premises(assertion, outcomes)
                if isinstance(draws, Outcome) and assertion.test.against == Witness.DRAWS:
                    outcomes[assertion] = draws
                elif isinstance(assertion.test, Direct):
                    outcomes[assertion] = assertion.test.run(judged_draws, outcomes)
                else:
                    groups[assertion], broke_off = _quantities(assertion, assertion.test, judged_draws)
                    if broke_off:
                        unfinished[assertion] = broke_off
            except Untestable as untestable:
                outcomes[assertion] = untestable.outcome
            except ImpossibleEvidence:
                raise
            except SamplingFailed as failure:  # In looking for points, or for the peak.
                outcomes[assertion] = Outcome(Status.UNTESTED, str(failure))
        if groups:
            hold = hold_against_exact if second is None else partial(hold_against_second, second=second)
            try:
                table, overall = hold(
                    [batch for group in groups.values() for batch in group],
                    judged_draws,
                    alpha=alpha,
                    tolerance=tolerance,
                    unit=unit,
                    deadline=deadline,
                    predictive=_predictive_rows(groups),
                )
                outcomes |= _outcomes_by_assertion(overall, table, groups, judged_draws, outcomes)
                for assertion, broke_off in unfinished.items():
                    outcomes[assertion] = _outcome_if_unfinished(outcomes[assertion], broke_off)
            except TimeoutError:
                outcomes |= dict.fromkeys(groups, LATE)
    return Judgement(
        {assertion: outcomes[assertion] for assertion in assertions}, judged_draws, table, second
    )


def is_proved(assertion: Assertion, outcomes: Outcomes) -> bool:
    """Return whether another test has shown the assertion's formula to be right."""
    return any(
        outcomes[premise].status == Status.CONFIRMED
        for premise in assertion.follows_from
        if premise in outcomes
    )


def _require_premises(assertion: Assertion, outcomes: Outcomes) -> None:
    """Raise ``Untestable`` unless all that the assertion needs was confirmed."""
    for premise in assertion.needs:
        if outcomes[premise].status != Status.CONFIRMED:
            raise Untestable(f"{premise.name} was not confirmed", outcomes[premise].advice)


def _quantities(assertion: Assertion, test: ByDraws, draws: Draws) -> tuple[list[Quantities], Outcome | None]:
    """Return a test's quantities, at least one, and the undecided outcome with which it broke off, if any."""
    if missing := [name for name in assertion.variables if name not in draws.posterior]:
        cause = "the draws lack it" if len(assertion.variables) == 1 else f"the draws lack {missing[0]}"
        raise Untestable(cause, f"Return draws of {missing[0]} too.")
    quantities: list[Quantities] = []
    try:
        for batch in test.quantities(draws):
            if len(batch.names):
                quantities.append(batch)
    except Untestable as untestable:
        if not quantities or untestable.outcome.status != Status.UNDECIDED:
            raise
        return quantities, untestable.outcome
    if not quantities:
        raise Untestable("nothing in it can be tested by draws")
    return quantities, None


def _row_ranges(groups: Mapping[Assertion, Sequence[Quantities]]) -> dict[Assertion, range]:
    """Return the places of each assertion's rows in the table."""
    ranges, start = {}, 0
    for assertion, group in groups.items():
        ranges[assertion] = range(start, start + sum(len(batch.names) for batch in group))
        start = ranges[assertion].stop
    return ranges


def _predictive_rows(groups: Mapping[Assertion, Sequence[Quantities]]) -> set[int]:
    """Return the places of the rows that are about new observations."""
    ranges = _row_ranges(groups)
    return {row for assertion in groups if assertion.part == Part.PREDICTIVE for row in ranges[assertion]}


def _outcomes_by_assertion(
    overall: Outcome,
    table: pd.DataFrame,
    groups: Mapping[Assertion, Sequence[Quantities]],
    draws: Draws,
    earlier: Outcomes,
) -> Outcomes:
    """Return for each assertion the ``overall`` outcome, but with the worst status among its own rows."""
    row_statuses = table.status.tolist()
    outcomes = {}
    explained = 0
    for assertion, rows in _row_ranges(groups).items():
        test = assertion.test
        assert isinstance(test, ByDraws)
        statuses = {row_statuses[row] for row in rows}
        status = next(status for status in _WORST_FIRST if status in statuses)
        misfit = None
        notes: tuple[str, ...] = ()
        if status == Status.CONFIRMED and test.note:
            notes = (test.note,)
        elif status == Status.CONTRADICTED and explained < MOST_EXPLAINED:
            misfit, notes = test.explain(draws.resampled(), is_proved(assertion, earlier))
            explained += 1
        outcomes[assertion] = replace(overall, status=status, notes=notes, misfit=misfit)
    return outcomes


def _outcome_if_unfinished(judged: Outcome, broke_off: Outcome) -> Outcome:
    """Choose between what a test's first quantities showed and why it broke off.

    A sign of a fault says more than that the test was not finished.
    """
    has_sign_of_fault = judged.status == Status.UNDECIDED and not judged.is_partial
    if judged.status == Status.CONTRADICTED or (has_sign_of_fault and broke_off.is_partial):
        return judged
    return broke_off

"""Adding replicates until there is a verdict.

They are independent, so none is thrown away, and each look at them spends a share of ``alpha``. The looks
come at sizes that do not depend on the clock, so a seed gives one result, unless time runs out.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pymc as pm
from scipy import special

from bothways._core.assertion import Assertion, ByDraws, Outcome, Status
from bothways._core.draws import Draws
from bothways._core.errors import TooLarge
from bothways._judge.health import LEAST_DRAWS
from bothways._judge.record import Record, judge
from bothways._judge.verdict import Verdict, ruling
from bothways._model.simulation.audit import Audit
from bothways._model.simulation.simulator import free_elements
from bothways._pipeline.reporting import checked_limits, report_of
from bothways._pipeline.sample import checked_seed
from bothways._problems import values
from bothways._problems.bambi import pymc_model_of
from bothways._report.report import Report
from bothways._sampled.build import build_model

MOST_VALUES = 10**8  # Replicates times quantities.
GROWTH = 1.5  # From one look to the next, after the planned one.
EARLY_SHARE, _PLANNED_SHARE = 0.05, 0.5  # Of alpha. The later looks halve what is left, one after another.
_EARLY_LOOKS = 3  # Two here, and one that a check may take before it begins.
_PLANNED_MISSES = 0.1  # The chance that a right sampler needs a further look.
FIRST_AUDIT = 2000  # Replicates, on which the model's own distributions are tested before any sampler is run.
# Then for each replicate of the check. Blame needs more: whatever the check saw, the audit must see too.
_AUDITED = {Verdict.AGREE: 2, Verdict.DISAGREE: 16}
_LEAST_AUDITED = 20_000


class Evidence(Protocol):
    @property
    def count(self) -> int: ...

    @property
    def quantities(self) -> int: ...

    def assertions(self) -> list[Assertion]: ...


def checked_settings(seed: Any, alpha: Any, tolerance: Any, max_seconds: Any, unit: str) -> dict[str, Any]:
    limits = {**checked_limits(alpha, tolerance), "max_seconds": values.limit("max_seconds", max_seconds)}
    return {"seed": checked_seed(seed), **limits, "unit": unit}


def affordable_model(given: Any, statistics: int, settings: Mapping[str, Any], first: int) -> pm.Model:
    """Return the PyMC model, if a check with so many statistics of each feature would fit in memory."""
    model = build_model(pymc_model_of(given))
    real, elements = free_elements(model)
    planned(statistics * max(elements + real, 1), settings, first)  # Each real element has a slope too.
    return model


def planned(quantities: int, settings: Mapping[str, Any], first: int) -> int:
    """How many replicates leave room for the confidence limit, and for the largest error of chance."""
    reach = special.ndtri([_PLANNED_SHARE * settings["alpha"], _PLANNED_MISSES / 2 / quantities])
    count = math.ceil(min(abs(reach.sum()) / settings["tolerance"], 1e9) ** 2)
    if (most := max(count, first + 1)) * quantities > MOST_VALUES:
        raise TooLarge(
            f"{quantities:,} quantities in {most:,} replicates are over the limit of "
            f"{MOST_VALUES:,} values; check a smaller version of the model"
            + (", or raise the tolerance" if count > first else "")
        )
    return count


def look(evidence: Evidence, settings: Mapping[str, Any], share: float) -> Record:
    """Judge the replicates so far, with a share of ``alpha``."""
    draws: Draws | Outcome = Draws({"": np.empty((1, evidence.count))}, independent=True)
    if evidence.count < LEAST_DRAWS:
        draws = Outcome(Status.UNDECIDED, f"too few replicates were finished: {evidence.count}", growth=2)
    alpha, tolerance = share * settings["alpha"], settings["tolerance"]
    return judge(evidence.assertions(), draws, alpha=alpha, tolerance=tolerance, unit=settings["unit"])


def until_decided(
    evidence: Evidence,
    extend: Callable[[int], None],
    settings: Mapping[str, Any],
    *,
    first: int,
    deadline: float,
    can_agree: bool = True,
) -> Record:
    """``extend`` brings the number of replicates that have been tried up to some size.

    Unless the check ``can_agree``, it stops at the planned size: more would only narrow the bound.
    """
    plan = planned(evidence.quantities, settings, first)
    most = MOST_VALUES // evidence.quantities if can_agree else plan
    for size, share in _looks(first, plan, most):
        extend(size)
        record = look(evidence, settings, share)
        verdict, _, _, growth, _ = ruling(record.outcomes, about_draws=True)
        unsettled = any(
            isinstance(a.test, ByDraws) and o.status == Status.UNDECIDED for a, o in record.outcomes.items()
        )
        if (
            verdict != Verdict.INCONCLUSIVE
            or growth == math.inf
            or not unsettled
            or time.monotonic() > deadline
        ):
            break
    return record


def with_model_cleared(record: Record, audit: Audit, count: int, deadline: float) -> Record:
    """Return the record of ``count`` replicates, unless the model itself may have caused its verdict."""
    verdict = ruling(record.outcomes, about_draws=True).verdict
    if verdict not in _AUDITED or audit.extend(max(_AUDITED[verdict] * count, _LEAST_AUDITED), deadline):
        return record
    cause = "time ran out before the model's own distributions were shown to draw what their logps describe"
    late = Outcome(Status.UNDECIDED, cause, advice="Raise max_seconds.")
    return Record(dict.fromkeys(record.outcomes, late))


def report_of_replicates(title: str, record: Record, settings: Mapping[str, Any], *notes: str) -> Report:
    """The replicates are no posterior draws, so the report keeps none."""
    advice = "It needs more replicates: raise max_seconds or tolerance."
    outcomes = {
        a: replace(o, advice=o.advice or advice) if o.status == Status.UNDECIDED else o
        for a, o in record.outcomes.items()
    }
    report = report_of(title, Record(outcomes, table=record.table), settings, about_draws=True)
    return replace(report, findings=(*report.findings, *notes), settings=dict(settings))


def _looks(first: int, plan: int, most: int) -> Iterator[tuple[int, float]]:
    yield first, EARLY_SHARE
    if plan // 3 > first:
        yield plan // 3, EARLY_SHARE
    size, share, left = max(plan, first + 1), _PLANNED_SHARE, 1 - _EARLY_LOOKS * EARLY_SHARE - _PLANNED_SHARE
    while size <= most:
        yield size, share
        size, share, left = math.ceil(GROWTH * size), left / 2, left / 2

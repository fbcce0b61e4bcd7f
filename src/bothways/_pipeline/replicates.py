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
from bothways._judge.record import Judgement, judge
from bothways._judge.verdict import Verdict, having, ruling
from bothways._model.simulation.audit import DistributionAudit
from bothways._model.simulation.simulator import free_elements
from bothways._pipeline.arguments import checked_limits
from bothways._pipeline.reporting import report_of
from bothways._pipeline.sample import checked_seed
from bothways._problems import values
from bothways._problems.bambi import pymc_model_of
from bothways._report.report import Report
from bothways._sampled.build import build_model

MOST_VALUES = 10**8  # Replicates times quantities.
GROWTH = 1.5  # From one look to the next, after the planned one.
EARLY_SHARE = 0.05  # Of alpha, for each look before the planned one.
_PLANNED_SHARE = 0.5  # Of alpha. The later looks halve what is left, one after another.
_EARLY_LOOKS = 3  # Two here, and one that a check may take before it begins.
_PLANNED_MISSES = 0.1  # The chance that a right sampler needs a further look.
FIRST_AUDIT = 2000  # Replicates, on which the model's own distributions are tested before any sampler is run.
# Afterwards the audit has so many for each replicate of the check. Blame needs more than agreement: whatever
# the check saw, the audit must see too.
_AUDITED = {Verdict.AGREE: 2, Verdict.DISAGREE: 16}
_LEAST_AUDITED = 20_000


class Evidence(Protocol):
    """What the replicates so far show."""

    @property
    def count(self) -> int:
        """The number of replicates."""

    @property
    def quantities(self) -> int:
        """The number of quantities that each replicate gives."""

    def assertions(self) -> list[Assertion]:
        """Return what must hold if the sampler is right."""


def checked_settings(seed: Any, alpha: Any, tolerance: Any, max_seconds: Any, unit: str) -> dict[str, Any]:
    """Return the arguments of a check by replicates, checked, as the settings of its report."""
    limits = {**checked_limits(alpha, tolerance), "max_seconds": values.limit("max_seconds", max_seconds)}
    return {"seed": checked_seed(seed), **limits, "unit": unit}


def affordable_model(problem: Any, statistics: int, settings: Mapping[str, Any], first: int) -> pm.Model:
    """Return the PyMC model, if a check with so many statistics of each feature would fit in memory.

    ``first`` is the number of replicates at the first look.
    """
    model = build_model(pymc_model_of(problem))
    real, elements = free_elements(model)
    features = max(elements + real, 1)  # Each real element has a slope too.
    planned_count(statistics * features, settings, first)
    return model


def planned_count(quantities: int, settings: Mapping[str, Any], first: int) -> int:
    """Return how many replicates leave room for the confidence limit, and for the largest error of chance.

    If those, or the ``first`` look's, would not fit in memory, raise ``TooLarge``.
    """
    reach = special.ndtri([_PLANNED_SHARE * settings["alpha"], _PLANNED_MISSES / 2 / quantities])
    count = math.ceil(min(abs(reach.sum()) / settings["tolerance"], 1e9) ** 2)
    most = max(count, first + 1)
    if most * quantities > MOST_VALUES:
        other_way = ", or raise the tolerance" if count > first else ""
        raise TooLarge(
            f"{quantities:,} quantities in {most:,} replicates are over the limit of "
            f"{MOST_VALUES:,} values; check a smaller version of the model{other_way}"
        )
    return count


def look(evidence: Evidence, settings: Mapping[str, Any], share: float) -> Judgement:
    """Judge the replicates so far, with a share of ``alpha``."""
    # The quantities hold their own values, so these draws only say how many there are.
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
) -> Judgement:
    """Add replicates and judge them, until there is a verdict or no more would help. Return the last record.

    ``extend`` brings the number of replicates that have been tried up to some size, which is ``first`` at the
    first look. Unless the check ``can_agree``, it stops at the planned size: more would only narrow the
    bound.
    """
    planned = planned_count(evidence.quantities, settings, first)
    most = MOST_VALUES // evidence.quantities if can_agree else planned
    for size, share in _looks(first, planned, most):
        extend(size)
        record = look(evidence, settings, share)
        ruled = ruling(record.outcomes, about_draws=True)
        is_unsettled = any(
            isinstance(assertion.test, ByDraws) for assertion in having(record.outcomes, Status.UNDECIDED)
        )
        would_more_help = ruled.verdict == Verdict.INCONCLUSIVE and ruled.growth != math.inf and is_unsettled
        if not would_more_help or time.monotonic() > deadline:
            break
    return record


def with_model_cleared(record: Judgement, audit: DistributionAudit, count: int, deadline: float) -> Judgement:
    """Return the record of ``count`` replicates, unless the model itself may have caused its verdict."""
    verdict = ruling(record.outcomes, about_draws=True).verdict
    if verdict not in _AUDITED or audit.extend(max(_AUDITED[verdict] * count, _LEAST_AUDITED), deadline):
        return record
    cause = "time ran out before the model's own distributions were shown to draw what their logps describe"
    late = Outcome(Status.UNDECIDED, cause, advice="Raise max_seconds.")
    return Judgement(dict.fromkeys(record.outcomes, late))


def report_of_replicates(title: str, record: Judgement, settings: Mapping[str, Any], *notes: str) -> Report:
    """Return the report, with some more notes. The replicates are no posterior draws, so it keeps none."""
    advice = "It needs more replicates: raise max_seconds or tolerance."
    outcomes = dict(record.outcomes)
    for assertion in having(outcomes, Status.UNDECIDED):
        outcomes[assertion] = replace(outcomes[assertion], advice=outcomes[assertion].advice or advice)
    report = report_of(title, Judgement(outcomes, table=record.table), settings, about_draws=True)
    return replace(report, findings=(*report.findings, *notes), settings=dict(settings))


def _looks(first: int, planned: int, most: int) -> Iterator[tuple[int, float]]:
    """Yield the number of replicates at each look, and the share of ``alpha`` that it spends."""
    yield first, EARLY_SHARE
    if planned // 3 > first:
        yield planned // 3, EARLY_SHARE
    size = max(planned, first + 1)
    share = _PLANNED_SHARE
    share_left = 1 - _EARLY_LOOKS * EARLY_SHARE - _PLANNED_SHARE
    while size <= most:
        yield size, share
        size = math.ceil(GROWTH * size)
        share_left /= 2
        share = share_left

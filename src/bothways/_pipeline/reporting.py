"""From outcomes to a report."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from bothways._assertions.plan import TestPlan
from bothways._exact.network.solution import checked_options
from bothways._judge import distances, weights
from bothways._judge.headline import findings
from bothways._judge.record import Record
from bothways._judge.samplers import SIDES
from bothways._judge.unsolved import findings_without_answer, ruling_without_answer
from bothways._judge.verdict import Ruling, Verdict, ruling, untested
from bothways._problems import values
from bothways._report.figures.marginals import of_exact
from bothways._report.figures.panels import panels
from bothways._report.report import Report, library_versions
from bothways._report.shortcuts import side_by_side


def checked_limits(alpha: Any, tolerance: Any) -> dict[str, Any]:
    return {"alpha": values.fraction("alpha", alpha), "tolerance": values.scale("tolerance", tolerance)}


def solve_options(method: str | None, max_bytes: float | None) -> dict[str, object]:
    """Those that the user gave. They are checked here, since a claim can do without ``solve``."""
    checked_options("auto" if method is None else method, math.inf if max_bytes is None else max_bytes)
    return {key: value for key, value in (("method", method), ("max_bytes", max_bytes)) if value is not None}


def report_of(
    title: str,
    record: Record,
    settings: Mapping[str, object],
    *,
    about_draws: bool,
    refusal: str | None = None,
) -> Report:
    """The verdict, the blame and the rest, all from the outcomes. The caller adds any plots.

    A ``refusal`` says why there is no exact answer. The table then bounds no error in the posterior.
    """
    outcomes, draws = record.outcomes.values(), record.draws
    if refusal is None:
        found, first = ruling(record.outcomes, about_draws=about_draws, mismatch=draws.mismatch), []
    else:
        found = ruling_without_answer(record.outcomes, draws.mismatch)
        first = findings_without_answer(record.outcomes, refusal)
    notes = dict.fromkeys([*first, *_notes_on_draws(record), *findings(record.outcomes, found.blamed)])
    return Report(
        verdict=found.verdict,
        title=title,
        reason=found.reason,
        table=record.table,
        bound=record.bound if refusal is None else math.inf,
        findings=tuple(notes),
        advice=found.advice or _remedy(found, record, timed="max_seconds" in settings),
        untested=untested(record.outcomes),
        density=next((outcome.density for outcome in outcomes if outcome.density), None),
        divergences=_divergences(record),
        settings={**settings, **_sizes(record)},
        versions=library_versions(),
        _given=draws,
    )


def report_on(plan: TestPlan, record: Record, settings: Mapping[str, object]) -> Report:
    """The same with its plots. A user's model stays out, so that it can travel between processes."""
    draws, marginals = record.draws, plan.marginals
    labels = {n: plan.labels(n, draws.posterior[n].shape[2:]) for n in marginals if n in draws.posterior}
    states = {name: variable.states for name, variable in plan.wanted.items() if variable.states}
    return replace(
        report_of(plan.title, record, settings, about_draws=plan.about_draws, refusal=plan.refusal),
        _states=states,
        _make_panels=partial(panels, plan.problem, marginals, draws),
        _make_marginals=partial(of_exact, draws, marginals, labels, record.table),
        _make_distances=partial(distances.from_exact, draws, marginals, labels, states),
        _make_shortcuts=partial(side_by_side, plan.problem),
    )


def _notes_on_draws(record: Record) -> list[str]:
    """Return sentences on how the draws were read and judged. With two samplers, each names its side."""
    if record.second is None:
        return [*record.draws.notes, *weights.described(record.draws)]
    return [
        f"{side}: {note}"
        for side, draws in zip(SIDES, (record.draws, record.second), strict=True)
        for note in (*draws.notes, *weights.described(draws))
    ]


def _divergences(record: Record) -> int | None:
    """Return how many draws diverged, on both sides if there are two; None if no sampler says."""
    sides = [record.draws] if record.second is None else [record.draws, record.second]
    counts = [draws.divergences for draws in sides if draws.divergences is not None]
    return sum(counts) if counts else None


def _sizes(record: Record) -> dict[str, int]:
    """Return the number of chains, and of draws in each, as settings."""
    sizes = {"chains": record.draws.shape[0], "draws": record.draws.shape[1]}
    if record.second is not None:
        sizes |= {"b_chains": record.second.shape[0], "b_draws": record.second.shape[1]}
    return sizes


def _remedy(found: Ruling, record: Record, *, timed: bool) -> str:
    if found.verdict != Verdict.INCONCLUSIVE:
        return ""
    if found.growth < math.inf and (length := record.draws.shape[1]):
        each = "steps after the burn-in" if record.draws.ensemble else "draws in each chain"
        more = f"about {math.ceil(length * found.growth / 100) * 100:,} {each}"
        return f"It needs {more}: raise max_seconds or tolerance." if timed else f"Take {more}."
    if record.draws.posterior and all(v.dtype.kind != "f" for v in record.draws.posterior.values()):
        return "More draws will not help; try a blocked sampler, such as bothways.sample's for a network."
    return "More draws will not help; try another sampler, or reparametrise the model."

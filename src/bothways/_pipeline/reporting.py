"""Making a report from the judge's record."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from bothways._assertions.plan import TestPlan
from bothways._core.draws import Draws
from bothways._judge import distances, weights
from bothways._judge.headline import findings
from bothways._judge.record import Judgement
from bothways._judge.samplers import SIDES
from bothways._judge.unsolved import findings_without_answer, ruling_without_answer
from bothways._judge.verdict import Ruling, Verdict, ruling, untested
from bothways._report.figures.marginals import of_exact
from bothways._report.figures.panels import panels
from bothways._report.report import Report, library_versions
from bothways._report.shortcuts import side_by_side


def report_of(
    title: str,
    record: Judgement,
    settings: Mapping[str, object],
    *,
    about_draws: bool,
    refusal: str | None = None,
) -> Report:
    """Return the report of a record, with its verdict and its advice. The caller adds any plots.

    A ``refusal`` says why there is no exact answer. The table then bounds no error in the posterior.
    """
    outcomes, draws = record.outcomes, record.draws
    if refusal is None:
        ruled = ruling(outcomes, about_draws=about_draws, mismatch=draws.mismatch)
        notes = []
    else:
        ruled = ruling_without_answer(outcomes, draws.mismatch)
        notes = findings_without_answer(outcomes, refusal)
    notes += _notes_on_draws(record)
    notes += findings(outcomes, ruled.blamed)
    return Report(
        verdict=ruled.verdict,
        title=title,
        reason=ruled.reason,
        table=record.table,
        bound=record.bound if refusal is None else math.inf,
        findings=tuple(dict.fromkeys(notes)),
        advice=ruled.advice or _advice_on_draws(ruled, record.draws, is_timed="max_seconds" in settings),
        untested=untested(outcomes),
        density=next((outcome.density for outcome in outcomes.values() if outcome.density), None),
        divergences=_divergences(record),
        settings={**settings, **_sizes(record)},
        versions=library_versions(),
        _judged_draws=draws,
    )


def report_with_plots(plan: TestPlan, record: Judgement, settings: Mapping[str, object]) -> Report:
    """Return the report on a plan's assertions, with its plots and its distances.

    A user's model stays out of it, so that it can travel between processes.
    """
    draws, marginals = record.draws, plan.marginals
    drawn = [name for name in marginals if name in draws.posterior]
    labels = {name: plan.labels(name, draws.posterior[name].shape[2:]) for name in drawn}
    states = {name: variable.states for name, variable in plan.wanted.items() if variable.states}
    return replace(
        report_of(plan.title, record, settings, about_draws=plan.about_draws, refusal=plan.refusal),
        _states=states,
        _make_panels=partial(panels, plan.problem, marginals, draws),
        _make_marginals=partial(of_exact, draws, marginals, labels, record.table),
        _make_distances=partial(distances.from_exact, draws, marginals, labels, states),
        _make_shortcuts=partial(side_by_side, plan.problem),
    )


def _notes_on_draws(record: Judgement) -> list[str]:
    """Return sentences on how the draws were read and judged. With two samplers, each names its side."""
    if record.second is None:
        return [*record.draws.notes, *weights.notes_on(record.draws)]
    return [
        f"{side}: {note}"
        for side, draws in zip(SIDES, (record.draws, record.second), strict=True)
        for note in (*draws.notes, *weights.notes_on(draws))
    ]


def _divergences(record: Judgement) -> int | None:
    """Return how many draws diverged, on both sides if there are two; None if no sampler says."""
    sides = [record.draws] if record.second is None else [record.draws, record.second]
    counts = [draws.divergences for draws in sides if draws.divergences is not None]
    return sum(counts) if counts else None


def _sizes(record: Judgement) -> dict[str, int]:
    """Return the number of chains, and of draws in each, as settings."""
    sizes = {"chains": record.draws.shape[0], "draws": record.draws.shape[1]}
    if record.second is not None:
        sizes |= {"b_chains": record.second.shape[0], "b_draws": record.second.shape[1]}
    return sizes


def _advice_on_draws(ruled: Ruling, draws: Draws, *, is_timed: bool) -> str:
    """Return how many draws would settle an inconclusive verdict, or what to try if no number would."""
    if ruled.verdict != Verdict.INCONCLUSIVE:
        return ""
    length = draws.shape[1]
    if ruled.growth < math.inf and length:
        unit = "steps after the burn-in" if draws.ensemble else "draws in each chain"
        needed = f"about {math.ceil(length * ruled.growth / 100) * 100:,} {unit}"
        return f"It needs {needed}: raise max_seconds or tolerance." if is_timed else f"Take {needed}."
    if draws.posterior and all(values.dtype.kind != "f" for values in draws.posterior.values()):
        return "More draws will not help; try a blocked sampler, such as bothways.sample's for a network."
    return "More draws will not help; try another sampler, or reparametrise the model."

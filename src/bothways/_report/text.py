"""A report as one screen of text: the verdict, exact beside sampled, then what to do."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd

from bothways._core.text import aligned, counted, printable, resolved

MOST_ROWS = 12
_WIDTH = 100
_RANKS = {"contradicted": 2, "undecided": 1, "confirmed": 0}
_MARKS = {"contradicted": "<<", "undecided": "?"}
_MEANINGS = {
    "contradicted": "further off than Monte Carlo error allows",
    "undecided": "neither contradicted nor shown to be within the tolerance",
}


def render(report: Any, *, whole_table: str = "report.table") -> str:
    """``whole_table`` says where the rows that do not fit are found."""
    lines = [*_wrapped(headline(report)), printable(report.title, _WIDTH), ""]
    if len(table := report.table):
        shown = worst_first(table)
        if report.verdict == "agree":  # After the worst row, those that a reader came for.
            shown = pd.concat([shown[:1], table[table.index != shown.index[0]]])
        lines += aligned(
            [[printable(row[0], 44), *row[1:]] for row in cells(shown[:MOST_ROWS], sides(report))]
        )
        if len(table) > MOST_ROWS:
            lines.append(f"  ... and {len(table) - MOST_ROWS:,} more in {whole_table}")
        lines += [f"  {line}" for line in legend(table)]
        lines.append("")
    return "\n".join(lines + [line for note in notes(report) for line in _wrapped(note)]).rstrip()


def headline(report: Any) -> str:
    return f"{report.verdict.capitalize()}: {report.reason}."


def worst_first(table: pd.DataFrame) -> pd.DataFrame:
    ranks = table.status.map(_RANKS).to_numpy()
    sizes = table.bound.where((ranks == 1) & (table.bound < math.inf), table.error.abs()).fillna(math.inf)
    return table.iloc[sorted(range(len(table)), key=list(zip(-ranks, -sizes, strict=True)).__getitem__)]


def sides(report: Any) -> tuple[str, str]:
    """What to call the table's columns exact and sampled. Between two samplers, neither is exact."""
    return ("b", "a") if "b_draws" in report.settings else ("exact", "sampled")


def cells(table: pd.DataFrame, names: Sequence[str]) -> list[list[str]]:
    """A heading, and a row of text per quantity."""
    rows = [["quantity", *names, "MCSE", "ESS", "R-hat", "error/sd", ""]]
    for name, row in zip(table.index, table.itertuples(), strict=True):
        figures = zip((row.mcse, row.ess, row.r_hat, row.error), (".2g", ",.0f", ".2f", "+.3f"), strict=True)
        rows.append(
            [
                name,
                *(resolved(value, row.mcse) for value in (row.exact, row.sampled)),
                *(
                    "-" if math.isnan(v) else format(v, form if abs(v) < 1e7 else ".2g")
                    for v, form in figures
                ),
                _MARKS.get(row.status, ""),
            ]
        )
    return rows


def legend(table: pd.DataFrame) -> list[str]:
    """A line for each mark in the table: what it means, and how many rows have it."""
    counts = table.status.value_counts()
    return [
        f"{mark:>2} {status} ({counts[status]:,} of {len(table):,}): {_MEANINGS[status]}"
        for status, mark in _MARKS.items()
        if status in counts
    ]


def notes(report: Any) -> list[str]:
    """The sentences under the table."""
    settings, facts = report.settings, []
    if settings.get("draws"):
        by = f" by {settings['sampler']}" if "sampler" in settings else ""
        b = f" in a, {settings['b_chains']} x {settings['b_draws']:,} in b" if "b_draws" in settings else ""
        facts.append(f"{settings['chains']} x {settings['draws']:,} draws{by}{b}")
    if report.divergences is not None:
        facts.append(counted(report.divergences, "divergence"))
    if report.verdict != "agree" and report.bound < math.inf and len(report.table):
        facts.append(f"errors under {report.bound:.2g} {settings.get('unit', 'sd')}")
    if "seed" in settings:
        facts.append(f"seed {settings['seed']}")
    return [
        *report.findings,
        *([f"Run: {', '.join(facts)}."] if facts else []),
        *([f"Not checked: {'; '.join(report.untested)}."] if report.untested else []),
        *([f"What to do: {report.advice}"] if report.advice else []),
    ]


def closing_table(names: Sequence[str], reports: Sequence[Any]) -> str:
    """A line for each report of a batch, and the totals."""
    outcomes = ["error" if report.error else str(report.verdict) for report in reports]
    rows = [["problem", "verdict", "bound/sd"]]
    for name, outcome, report in zip(names, outcomes, reports, strict=True):
        rows.append([printable(name, 70), outcome, f"{report.bound:.2g}" if report.bound < math.inf else "-"])
    totals = ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in sorted(set(outcomes)))
    return "\n".join([*aligned(rows), totals])


def _wrapped(sentence: str) -> list[str]:
    return textwrap.wrap(
        printable(sentence, 4 * _WIDTH), _WIDTH, subsequent_indent="  ", break_on_hyphens=False
    )

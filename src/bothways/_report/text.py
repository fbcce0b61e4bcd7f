"""A report as one screen of text: the verdict, exact beside sampled, then what to do."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from bothways._core.text import aligned, counted, printable, with_enough_digits

if TYPE_CHECKING:
    from bothways._report.report import Report

MOST_ROWS = 12  # Of a table that has to fit on a screen.
# Lengths in letters: of a line, a sentence, a quantity's name, and a problem's name in a batch.
_LINE_WIDTH = 100
_SENTENCE_WIDTH = 4 * _LINE_WIDTH
_QUANTITY_WIDTH = 44
_PROBLEM_WIDTH = 70
_MOST_IN_FULL = 1e7  # A larger diagnostic is written with an exponent, to keep its column narrow.
_SEVERITY = {"contradicted": 2, "undecided": 1, "confirmed": 0}
_MARKS = {"contradicted": "<<", "undecided": "?"}
_MEANINGS = {
    "contradicted": "further off than Monte Carlo error allows",
    "undecided": "neither contradicted nor shown to be within the tolerance",
}


class SideNames(NamedTuple):
    """What to call the table's columns ``exact`` and ``sampled``, and in plots the draws and the true CDF."""

    exact: str
    sampled: str
    draws: str
    cdf: str


def render(report: "Report", *, whole_table: str = "report.table") -> str:
    """Return the text of a report. ``whole_table`` tells the reader where the rows that do not fit are."""
    lines = [*_wrapped(headline(report)), printable(report.title, _LINE_WIDTH), ""]
    table = report.table
    if len(table):
        ordered = worst_first(table)
        if report.verdict == "agree":  # After the worst row, those that a reader came for.
            ordered = pd.concat([ordered[:1], table[table.index != ordered.index[0]]])
        rows = cells(ordered[:MOST_ROWS], side_names(report))
        lines += aligned([[printable(name, _QUANTITY_WIDTH), *figures] for name, *figures in rows])
        if len(table) > MOST_ROWS:
            lines.append(f"  ... and {len(table) - MOST_ROWS:,} more in {whole_table}")
        lines += [f"  {line}" for line in legend(table)]
        lines.append("")
    for note in notes(report):
        lines += _wrapped(note)
    return "\n".join(lines).rstrip()


def headline(report: "Report") -> str:
    """Return the verdict and its reason, as one sentence."""
    return f"{report.verdict.capitalize()}: {report.reason}."


def worst_first(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table's contradicted rows, then the undecided, then the confirmed, each by falling size.

    The size of an undecided row is its bound, if that is finite. Any other row's is its absolute error, and
    NaN counts as the largest.
    """
    severities = table.status.map(_SEVERITY).to_numpy()
    goes_by_bound = (severities == _SEVERITY["undecided"]) & (table.bound < math.inf)
    sizes = table.bound.where(goes_by_bound, table.error.abs()).fillna(math.inf)
    keys = list(zip(-severities, -sizes, strict=True))
    return table.iloc[sorted(range(len(table)), key=lambda row: keys[row])]


def side_names(report: "Report") -> SideNames:
    """Return the names of a report's two sides. Between two samplers, a and b, neither is exact."""
    if "b_draws" in report.settings:
        return SideNames(exact="b", sampled="a", draws="a", cdf="b's ECDF")
    return SideNames(exact="exact", sampled="sampled", draws="draws", cdf="exact CDF")


def cells(table: pd.DataFrame, sides: SideNames) -> list[list[str]]:
    """Return a heading, and a row of text for each quantity. The last cell marks its status."""
    rows = [["quantity", sides.exact, sides.sampled, "MCSE", "ESS", "R-hat", "error/sd", ""]]
    for name, row in zip(table.index, table.itertuples(), strict=True):
        rows.append(
            [
                name,
                with_enough_digits(row.exact, row.mcse),
                with_enough_digits(row.sampled, row.mcse),
                _diagnostic(row.mcse, ".2g"),
                _diagnostic(row.ess, ",.0f"),
                _diagnostic(row.r_hat, ".2f"),
                _diagnostic(row.error, "+.3f"),
                _MARKS.get(row.status, ""),
            ]
        )
    return rows


def _diagnostic(value: float, usual_format: str) -> str:
    if math.isnan(value):
        return "-"
    return format(value, usual_format if abs(value) < _MOST_IN_FULL else ".2g")


def legend(table: pd.DataFrame) -> list[str]:
    """Return a line for each mark in the table: what it means, and how many rows have it."""
    counts = table.status.value_counts()
    return [
        f"{mark:>2} {status} ({counts[status]:,} of {len(table):,}): {_MEANINGS[status]}"
        for status, mark in _MARKS.items()
        if status in counts
    ]


def notes(report: "Report") -> list[str]:
    """Return the sentences under the table: the findings, the run, what was not checked, and the advice."""
    sentences = list(report.findings)
    if facts := _facts_of_run(report):
        sentences.append(f"Run: {', '.join(facts)}.")
    if report.untested:
        sentences.append(f"Not checked: {'; '.join(report.untested)}.")
    if report.advice:
        sentences.append(f"What to do: {report.advice}")
    return sentences


def _facts_of_run(report: "Report") -> list[str]:
    """Return a phrase for each of the draws, the divergences, the bound and the seed, where one applies."""
    settings = report.settings
    facts = []
    if settings.get("draws"):
        draws = f"{settings['chains']} x {settings['draws']:,} draws"
        if "sampler" in settings:
            draws += f" by {settings['sampler']}"
        if "b_draws" in settings:
            draws += f" in a, {settings['b_chains']} x {settings['b_draws']:,} in b"
        facts.append(draws)
    if report.divergences is not None:
        facts.append(counted(report.divergences, "divergence"))
    if report.verdict != "agree" and report.bound < math.inf and len(report.table):
        facts.append(f"errors under {report.bound:.2g} {settings.get('unit', 'sd')}")
    if "seed" in settings:
        facts.append(f"seed {settings['seed']}")
    return facts


def closing_table(names: Sequence[str], reports: Sequence["Report"]) -> str:
    """Return a line for each report of a batch, under its problem's name, and a count of each verdict."""
    outcomes = ["error" if report.error else str(report.verdict) for report in reports]
    rows = [["problem", "verdict", "bound/sd"]]
    for name, outcome, report in zip(names, outcomes, reports, strict=True):
        bound = f"{report.bound:.2g}" if report.bound < math.inf else "-"
        rows.append([printable(name, _PROBLEM_WIDTH), outcome, bound])
    totals = ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in sorted(set(outcomes)))
    return "\n".join([*aligned(rows), totals])


def _wrapped(sentence: str) -> list[str]:
    """Return the lines of a sentence, with all but the first indented. A very long one is cut short."""
    shown = printable(sentence, _SENTENCE_WIDTH)
    return textwrap.wrap(shown, _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)

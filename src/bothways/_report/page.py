"""A report as HTML that needs no other file, and holds no script."""

import base64
import io
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from typing import TYPE_CHECKING

import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bothways._core import stack
from bothways._core.text import printable, with_enough_digits
from bothways._report import text
from bothways._report.figures.plots import figure, predictives

if TYPE_CHECKING:
    from bothways._report.report import Report

_DPI = 120
_COMPRESSION = 3  # Of zlib's 9. Higher levels cost much more time than they save room.
_STYLE = """
.bothways { font: 15px/1.45 system-ui, sans-serif; max-width: 62em;
            color: #222; background: #fff; padding: 1em }
body > .bothways { margin: auto }
.bothways h1 { font-size: 1.25em; padding: .6em .8em; border-left: .4em solid; overflow-wrap: anywhere }
.bothways h2 { font-size: 1.1em; margin: 1.2em 0 0 }
.bothways .agree { border-color: #0072B2; background: #E3F0F8 }
.bothways .disagree { border-color: #D55E00; background: #FBE9DD }
.bothways .inconclusive { border-color: #777; background: #EEE }
.bothways table { border-collapse: collapse; font-size: .9em; font-variant-numeric: tabular-nums }
.bothways td, .bothways th { padding: .15em .7em; text-align: right; border-bottom: 1px solid #DDD }
.bothways tr > :first-child { text-align: left }
.bothways .wide { overflow-x: auto; margin: 1em 0 }
.bothways .legend { font-size: .9em; color: #555; margin: .2em 0 }
.bothways img { width: 100% }
.bothways summary { cursor: pointer; font-weight: 600; margin: .5em 0 }
"""


def render(report: "Report", *, whole_page: bool) -> str:
    """Return an HTML page, or else a fragment for a notebook, which leaves out the folded tables."""
    table = text.worst_first(report.table)
    if not whole_page:
        table = table[: text.MOST_ROWS]
    rows = text.cells(table, text.side_names(report))
    parts = [
        f'<h1 class="{report.verdict}">{_escaped(text.headline(report))}</h1>',
        f"<p>{_escaped(report.title)}</p>",
    ]
    if len(table):
        parts.append(_table(rows[: text.MOST_ROWS + 1]))  # The heading is a row too.
    parts += [f'<p class="legend">{_escaped(line.strip())}</p>' for line in text.legend(report.table)]
    parts += [f"<p>{_escaped(note)}</p>" for note in text.notes(report)]
    if len(report.table) or report._panels:
        parts.append(_image(partial(figure, report, report._panels), "Plots of the two sides"))
    if shortcuts := report._shortcuts:
        parts += [
            "<h2>ML, MAP and full Bayes</h2>",
            _table(shortcuts["table"]),
            *(f"<p>{_escaped(note)}</p>" for note in shortcuts["notes"]),
            _image(partial(predictives, shortcuts), "The predictive by ML, MAP and full Bayes"),
        ]
    if whole_page:
        parts += _folded_tables(report, rows)
    body = f'<div class="bothways">{"".join(parts)}</div>'
    if not whole_page:
        return f"<style>{_STYLE}</style>{body}"
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{report.verdict.capitalize()}: {_escaped(report.title)}</title>"
        f"<style>{_STYLE}</style></head><body>{body}</body></html>\n"
    )


def _folded_tables(report: "Report", quantity_rows: list[list[str]]) -> list[str]:
    """Return a ``details`` element for each long table, unless it has nothing under its heading."""
    settings = {**report.settings, **report.versions}
    tables = {
        f"All {len(quantity_rows) - 1:,} quantities, worst first": quantity_rows,
        "How far off each scalar is, beside Monte Carlo noise": _distance_rows(report.distances),
        "ArviZ's summary of the draws": _summary_rows(report.summary),
        "Settings and versions": [["setting", "value"], *([key, str(settings[key])] for key in settings)],
    }
    return [
        f"<details><summary>{title}</summary>{_table(rows)}</details>"
        for title, rows in tables.items()
        if len(rows) > 1
    ]


def _summary_rows(summary: pd.DataFrame) -> list[list[str]]:
    """Return a heading and rows of text, with enough digits to show a tenth of each row's sd."""
    rows = [["variable", *summary.columns]]
    for (name, *values), sd in zip(summary.itertuples(name=None), summary.get("sd", ()), strict=True):
        cells = [
            "-" if math.isnan(value) else with_enough_digits(value, sd / 10, least=4) for value in values
        ]
        rows.append([name, *cells])
    return rows


def _distance_rows(distances: pd.DataFrame) -> list[list[str]]:
    """Return a heading and rows of text."""
    rows = [["scalar", *(column.replace("_", " ") for column in distances.columns)]]
    for name, *values in distances.itertuples(name=None):
        rows.append([name, *("-" if math.isnan(value) else f"{value:.3f}" for value in values)])
    return rows


def _image(draw: Callable[[Callable[..., Figure]], Figure], description: str) -> str:
    """Return an ``img`` element that holds its own PNG. ``draw`` is handed the means of making a figure."""
    picture = io.BytesIO()
    with stack.quietly():  # A name may have letters that the font lacks.
        # Unlike savefig, the canvas draws only once.
        canvas = FigureCanvasAgg(draw(partial(Figure, dpi=_DPI)))
        canvas.print_png(picture, pil_kwargs={"compress_level": _COMPRESSION})
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'


def _table(rows: Sequence[Iterable[str]]) -> str:
    """Return rows of text as an HTML table. The first row is its heading."""
    lines = []
    for i, row in enumerate(rows):
        tag = "th" if i == 0 else "td"
        cells = "".join(f"<{tag}>{_escaped(cell)}</{tag}>" for cell in row)
        lines.append(f"<tr>{cells}</tr>")
    return f'<div class="wide"><table>{"".join(lines)}</table></div>'


def _escaped(words: str) -> str:
    """Return text that a browser or a notebook will show as it is."""
    # Notebooks typeset whatever lies between two dollar signs, unless a tag comes between them.
    return escape(words if words.isprintable() else printable(words)).replace("$", "<span>$</span>")

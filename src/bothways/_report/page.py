"""A report as HTML that needs no other file, and holds no script."""

import base64
import io
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bothways._core import stack
from bothways._core.text import printable, resolved
from bothways._report import text
from bothways._report.figures.plots import figure, predictives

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


def render(report: Any, *, whole_page: bool) -> str:
    """A page, or a shorter fragment for a notebook."""
    rows = text.cells(
        text.worst_first(report.table)[: None if whole_page else text.MOST_ROWS], text.sides(report)
    )
    parts = [
        f'<h1 class="{report.verdict}">{_safe(text.headline(report))}</h1>',
        f"<p>{_safe(report.title)}</p>",
        _table(rows[: text.MOST_ROWS + 1]) if len(rows) > 1 else "",
        *(f'<p class="legend">{_safe(line.strip())}</p>' for line in text.legend(report.table)),
        *(f"<p>{_safe(note)}</p>" for note in text.notes(report)),
    ]
    if len(report.table) or report._panels:
        parts.append(_image(partial(figure, report), "Plots of the two sides"))
    if shortcuts := report._shortcuts:
        parts += [
            "<h2>ML, MAP and full Bayes</h2>",
            _table(shortcuts["table"]),
            *(f"<p>{_safe(note)}</p>" for note in shortcuts["notes"]),
            _image(partial(predictives, shortcuts), "The predictive by ML, MAP and full Bayes"),
        ]
    if whole_page:
        parts += _details(report, rows)
    body = f'<div class="bothways">{"".join(parts)}</div>'
    if not whole_page:
        return f"<style>{_STYLE}</style>{body}"
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{report.verdict.capitalize()}: {_safe(report.title)}</title>"
        f"<style>{_STYLE}</style></head><body>{body}</body></html>\n"
    )


def _details(report: Any, rows: list[list[str]]) -> list[str]:
    summary = [["variable", *report.summary.columns]]
    for (name, *row), sd in zip(
        report.summary.itertuples(name=None), report.summary.get("sd", ()), strict=True
    ):
        summary.append([name, *("-" if math.isnan(v) else resolved(v, sd / 10, least=4) for v in row)])
    distances = [["scalar", *(column.replace("_", " ") for column in report.distances.columns)]]
    for name, *row in report.distances.itertuples(name=None):
        distances.append([name, *("-" if math.isnan(v) else f"{v:.3f}" for v in row)])
    settings = [
        ["setting", "value"],
        *([key, str(v)] for key, v in {**report.settings, **report.versions}.items()),
    ]
    tables = {
        f"All {len(rows) - 1:,} quantities, worst first": rows,
        "How far off each scalar is, beside Monte Carlo noise": distances,
        "ArviZ's summary of the draws": summary,
        "Settings and versions": settings,
    }
    return [
        f"<details><summary>{title}</summary>{_table(t)}</details>" for title, t in tables.items() if t[1:]
    ]


def _image(draw: Callable[[Callable[..., Figure]], Figure], description: str) -> str:
    picture = io.BytesIO()
    with stack.quietly():  # A name may have letters that the font lacks.
        # Unlike savefig, the canvas draws only once.
        canvas = FigureCanvasAgg(draw(partial(Figure, dpi=_DPI)))
        canvas.print_png(picture, pil_kwargs={"compress_level": _COMPRESSION})
    encoded = base64.b64encode(picture.getvalue()).decode()
    return f'<img alt="{description}" src="data:image/png;base64,{encoded}">'


def _table(rows: Sequence[Iterable[str]]) -> str:
    lines = [
        "".join(f"<{tag}>{_safe(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th", *["td"] * (len(rows) - 1)], rows, strict=True)
    ]
    return f'<div class="wide"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def _safe(words: str) -> str:
    # Notebooks typeset whatever lies between two dollar signs, unless a tag comes between them.
    return escape(words if words.isprintable() else printable(words)).replace("$", "<span>$</span>")

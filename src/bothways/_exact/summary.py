"""An answer's marginals as a table: a DataFrame, lines of text, or HTML. Only the rows shown are computed."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import stats

from bothways._core.errors import BothwaysError, listing, unknown
from bothways._core.marginal import Marginal
from bothways._core.marginals import Frozen
from bothways._core.text import aligned, printable, with_enough_digits

if TYPE_CHECKING:
    import pandas as pd

FIGURES = ("mean", "sd", "2.5%", "97.5%")
NAME_WIDTH = 44  # A printed name is cut to so many characters.
_MAX_FULL_ROWS = 20  # A table of at most so many rows is printed in full.
_FIRST_ELEMENTS = 3  # In a longer one, each vector shows so many elements, or one more rather than hide one.
_MAX_PRINTED_ROWS = 40  # After so many rows, the other variables are only named.
# A figure is printed with enough digits to show a change of this share of its interval.
_RESOLUTION = 1 / 40


@dataclass(frozen=True)
class Entry:
    """One variable of an answer, with a label for each of its elements in the order of ``ravel``.

    ``has_states`` says that the elements are the indicators of a discrete variable's named states.
    """

    name: str
    labels: Sequence[str]
    marginal: Marginal
    method: str
    error: float
    has_states: bool = False

    @classmethod
    def of_states(cls, name: str, chances: Mapping[Any, float], method: str, error: float = 0.0) -> Self:
        """Return the entry of a variable with named states, in which each mean is a state's probability."""
        indicators = Frozen(stats.bernoulli(np.array(list(chances.values()), float)))
        return cls(name, [f"{name}[{state}]" for state in chances], indicators, method, error, True)

    def at(self, places: np.ndarray) -> Marginal:
        """Return the marginal of some elements, as a vector."""
        return self.marginal.elements(places)

    def figures(self, count: int | None = None) -> dict[str, dict[str, float]]:
        """Return the ``FIGURES`` of the first so many elements, or of all, by label."""
        labels = self.labels[:count]
        if not labels:
            return {}
        law = self.at(np.arange(len(labels)))
        with np.errstate(all="ignore"):
            columns = law.mean(), np.sqrt(law.var()), law.ppf(0.025), law.ppf(0.975)
        rows = np.column_stack(columns).tolist()
        return {label: dict(zip(FIGURES, row, strict=True)) for label, row in zip(labels, rows, strict=True)}


def chosen_names(var_names: str | Iterable[str] | None, known: Sequence[str]) -> list[str]:
    """Return the variables that a user asked for. As in ArviZ, "~name" asks for all but that one."""
    if var_names is None:
        return list(known)
    requested = [var_names] if isinstance(var_names, str) else dict.fromkeys(var_names)
    kept, dropped = [], []
    for name in requested:
        if str(name).startswith("~") and name not in known:
            dropped.append(name[1:])
        else:
            kept.append(name)
    for name in (*kept, *dropped):
        if name not in known:
            raise unknown("variable", name, known, where="var_names")
    if dropped and not kept:
        kept = list(known)
    names = [name for name in kept if name not in dropped]
    if not names:
        raise BothwaysError(f"var_names must leave at least one variable, from {listing(known)}")
    return names


def data_frame(entries: Sequence[Entry]) -> "pd.DataFrame":
    """Return the full table: a row for each element, with its ``FIGURES``, its error and its method."""
    import pandas as pd

    labels, rows = [], []
    for entry in entries:
        for label, figures in entry.figures().items():
            labels.append(label)
            rows.append([*figures.values(), entry.error, entry.method])
    return pd.DataFrame(rows, index=labels, columns=[*FIGURES, "error", "method"])


def as_lines(entries: Sequence[Entry]) -> list[str]:
    """Return the short table as aligned text. A row that says what is left out does not widen a column."""
    rows = _short_table(entries)
    rows_of_figures = [row for row in rows if len(row) > 1]
    aligned_lines = iter(aligned([["", *FIGURES], *rows_of_figures]))
    lines = [next(aligned_lines)]
    for row in rows:
        lines.append(next(aligned_lines) if len(row) > 1 else f"  {row[0]}")
    return lines


def as_html(entries: Sequence[Entry], above: Sequence[str], below: Sequence[str]) -> str:
    """Return the short table as HTML, between some lines of text. Names are escaped, so they stay text."""

    def cells(tag: str, texts: Iterable[str]) -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    rows = [f"<tr>{cells('th', ['', *FIGURES])}</tr>"]
    for label, *figures in _short_table(entries):
        if figures:
            rows.append(f"<tr>{cells('th', [label])}{cells('td', figures)}</tr>")
        else:
            rows.append(f'<tr><td colspan="{1 + len(FIGURES)}">{escape(label)}</td></tr>')
    table = f"<table><thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>"
    return f"<div>{cells('div', above)}{table}{cells('div', below)}</div>"


def methods_line(methods: Mapping[str, str]) -> str:
    """Return each method with the variables that it found, given the method of each variable."""
    by_method: dict[str, list[str]] = {}
    for name, method in methods.items():
        by_method.setdefault(method, []).append(printable(name, NAME_WIDTH))
    return "; ".join(f"{method}: {listing(names)}" for method, names in by_method.items())


def error_lines(error: float, risk: float | None) -> list[str]:
    """Return a line on an answer's error, if it has any. A Monte Carlo bound has a ``risk`` of failing."""
    if risk is not None:
        return [f"Monte Carlo error at most {error:.2g} sd, with {1 - risk:.1%} confidence"]
    return [f"numerical error at most {error:.2g} sd"] if error else []


def _short_table(entries: Sequence[Entry]) -> list[list[str]]:
    """Return rows of cells, with the scalars first. A row of one cell says what is left out."""
    entries = sorted(entries, key=lambda entry: len(entry.labels) > 1)
    is_in_full = sum(len(entry.labels) for entry in entries) <= _MAX_FULL_ROWS
    rows: list[list[str]] = []
    for place, entry in enumerate(entries):
        if len(rows) >= _MAX_PRINTED_ROWS:
            hidden_names = (printable(hidden.name, NAME_WIDTH) for hidden in entries[place:])
            rows.append([f"... and {listing(hidden_names)}"])
            break
        size = len(entry.labels)
        count = size if is_in_full or size <= _FIRST_ELEMENTS + 1 else _FIRST_ELEMENTS
        for label, figures in entry.figures(count).items():
            scale = _RESOLUTION * (figures["97.5%"] - figures["2.5%"])
            scale = scale if math.isfinite(scale) else 0.0
            rows.append(
                [printable(label, NAME_WIDTH), *(with_enough_digits(x, scale) for x in figures.values())]
            )
        if count < size:
            rows.append([f"... and {size - count:,} more of {printable(entry.name, NAME_WIDTH)}"])
    return rows

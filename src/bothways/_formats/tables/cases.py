"""A table of cases, with a column for each variable that was observed.

One column that names no variable, and has no value twice, may label the cases. A row of empty cells is a
case in which nothing was seen, unless the cases have labels.
"""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from os import PathLike

import numpy as np
import pandas as pd

from bothways._core.errors import BothwaysError, unknown
from bothways._formats.networks.draft import fault, within
from bothways._formats.tables.header import open_table
from bothways._formats.tables.layout import Layout
from bothways._formats.tables.lines import Line, read_lines
from bothways._formats.tables.numbers import SHOWN
from bothways._problems.cases import Spelling, column_variables, folded

_ALIKE = 0.8  # Of a heading and a variable, by difflib's ratio: one slip in five letters.
_FORMULA = re.compile(r"'*\s*[-+=@]")  # With any apostrophes, so that adding one can be undone.

States = Mapping[str, Sequence[str]]


def read_cases(path: str | PathLike[str], states: States) -> pd.DataFrame:
    """Return a categorical column for each variable in a file. Cases without labels are numbered from 0."""
    with within(path), closing(read_lines(path)) as lines:
        layout, rows = open_table(lines, states, numeric=False)
        names = _variables(layout, states)
        spare = _label_column(layout, names, states)
        spellings = {name: Spelling(states[name]) for name in names if name}
        parts: dict[str, list[np.ndarray]] = {name: [np.empty(0, np.int8)] for name in spellings}
        labels: list[str] = []
        for batch in layout.batches(_cases(rows, layout)):
            for place, name in enumerate(names):
                if name:
                    parts[name].append(_codes(name, batch[place], spellings[name], len(states[name])))
                elif place == spare:
                    labels += [_unescaped(cell.strip()) for cell in batch[place].tolist()]
                elif (filled := batch[place].str.strip() != "").any():
                    raise fault(
                        filled.idxmax(), f"column {place + 1} has a value but no heading; name its variable"
                    )
        columns = {v: pd.Categorical.from_codes(np.concatenate(parts.pop(v)), states[v]) for v in spellings}
        frame = pd.DataFrame(columns, copy=False)
        heading = "" if spare is None else _unescaped(layout.headings[spare])
        if not heading and not any(labels):
            return frame
        absent = {name: listed for name, listed in states.items() if name not in spellings}
        if heading and not _can_label(heading, labels, absent):
            raise _stray(layout.line, heading, states)
        frame.index = pd.Index(labels, name=heading or None)
        return frame[(frame.index != "") | frame.notna().any(axis=1).to_numpy()] if any(labels) else frame


def escaped(cell: str) -> str:
    """Return a cell that a spreadsheet keeps as text. ``read_cases`` undoes this for labels.

    >>> escaped("=1+1"), escaped("Monday")
    ("'=1+1", 'Monday')
    """
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _unescaped(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _variables(layout: Layout, states: States) -> list[str | None]:
    """Return the variable that each column names, or None."""
    names = column_variables(layout.headings, states)
    if not any(names):
        cause = unknown("variable", next(filter(None, layout.headings), "")[:SHOWN], states)
        raise fault(
            layout.line, f"{cause} (a header must name the variables, between commas, semicolons or tabs)"
        )
    for place, name in enumerate(names):
        if name and names.index(name) < place:
            raise fault(
                layout.line, f"columns {names.index(name) + 1} and {place + 1} are both {name}; keep one"
            )

    def is_case(cells: list[str]) -> bool:
        return any(name and cell in states[name] for name, cell in zip(names, cells, strict=False))

    layout.refuse_data_above(is_case, "a case", "move it below")
    return names


def _label_column(layout: Layout, names: list[str | None], states: States) -> int | None:
    """Return the column that may label the cases. pandas and R give their row names no heading."""
    headings = layout.headings
    spare = [place for place, name in enumerate(names) if not name and (headings[place] or not place)]
    if spare[1:]:
        likeliest = max(spare, key=lambda place: (_resembles(headings[place], states), place))
        raise _stray(layout.line, headings[likeliest], states)
    return spare[0] if spare else None


def _cases(rows: Iterable[Line], layout: Layout) -> Iterator[Line]:
    """Yield the rows that are cases. An empty line is none, unless it lies inside a lone column."""
    empty: list[Line] = []
    for line, text in rows:
        if text.strip() or layout.separator in text.replace(" ", ""):
            yield from empty
            empty.clear()
            yield line, text
        elif len(layout.headings) == 1:
            empty.append((line, '""\n'))


def _codes(name: str, cells: pd.Series, spelling: Spelling, blank: int) -> np.ndarray:
    """Return state indices as pandas keeps them, with -1 for a blank."""
    try:
        codes = np.fromiter(map(spelling.__getitem__, cells.tolist()), np.min_scalar_type(-blank - 1))
    except BothwaysError as error:
        raise fault(next(line for line, cell in cells.items() if cell not in spelling), name, error) from None
    return np.where(codes == blank, -1, codes)


def _can_label(heading: str, labels: list[str], absent: States) -> bool:
    """A misspelt variable must not pass for the labels of the cases."""
    filled = [folded(label) for label in labels if label]
    if len(seen := set(filled)) < len(filled) or _resembles(heading, absent):
        return False
    return not seen or not any(seen <= set(map(folded, states)) for states in absent.values())


def _resembles(heading: str, names: Iterable[str]) -> bool:
    return bool(difflib.get_close_matches(folded(heading), list(map(folded, names)), cutoff=_ALIKE))


def _stray(line: int, heading: str, states: States) -> BothwaysError:
    advice = "delete a column that is no variable; one may stay, if it has a different label for each case"
    return fault(line, f"{unknown('variable', heading, states)} ({advice})")

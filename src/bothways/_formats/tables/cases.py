"""Reading a table of cases, which has a column for each variable that was observed.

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
from bothways._formats.errors import MAX_QUOTED, error_at, within
from bothways._formats.tables.header import open_table
from bothways._formats.tables.layout import TableLayout, refuse_values_without_heading
from bothways._formats.tables.lines import NumberedLine, read_lines
from bothways._problems.cases import Spelling, column_variables, folded

_MIN_SIMILARITY = 0.8  # Of a heading and a variable, by difflib's ratio: one error in five letters.
_FORMULA = re.compile(r"'*\s*[-+=@]")  # With any apostrophes, so that adding one can be undone.


def read_cases(path: str | PathLike[str], states: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """Return a categorical column for each variable in a file. Cases without labels are numbered from 0."""
    with within(path), closing(read_lines(path)) as lines:
        layout, rows = open_table(lines, states, numeric=False)
        names = _variables(layout, states)
        label_place = _label_column(layout, names, states)
        spellings = {name: Spelling(states[name]) for name in names if name}
        codes: dict[str, list[np.ndarray]] = {name: [np.empty(0, np.int8)] for name in spellings}
        labels: list[str] = []
        for batch in layout.batches(_case_rows(rows, layout)):
            for place, name in enumerate(names):
                if name:
                    codes[name].append(_codes(name, batch[place], spellings[name], len(states[name])))
                elif place == label_place:
                    labels += [_unescaped(cell.strip()) for cell in batch[place].tolist()]
                else:
                    refuse_values_without_heading(batch, place)
        columns = {
            name: pd.Categorical.from_codes(np.concatenate(codes.pop(name)), states[name])
            for name in spellings
        }
        frame = pd.DataFrame(columns, copy=False)
        heading = "" if label_place is None else _unescaped(layout.headings[label_place])
        if not heading and not any(labels):
            return frame
        absent = {name: its_states for name, its_states in states.items() if name not in spellings}
        if heading and not _can_label(heading, labels, absent):
            raise _stray_column_error(layout.line, heading, states)
        frame.index = pd.Index(labels, name=heading or None)
        if not any(labels):
            return frame
        is_case = (frame.index != "") | frame.notna().any(axis=1).to_numpy()
        return frame[is_case]


def escape_formula(cell: str) -> str:
    """Return a cell that a spreadsheet keeps as text. ``read_cases`` undoes this for labels.

    >>> escape_formula("=1+1"), escape_formula("Monday")
    ("'=1+1", 'Monday')
    """
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _unescaped(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _variables(layout: TableLayout, states: Mapping[str, Sequence[str]]) -> list[str | None]:
    """Return the variable that each column names, or None."""
    names = column_variables(layout.headings, states)
    if not any(names):
        cause = unknown("variable", next(filter(None, layout.headings), "")[:MAX_QUOTED], states)
        raise error_at(
            layout.line, f"{cause} (a header must name the variables, between commas, semicolons or tabs)"
        )
    for place, name in enumerate(names):
        if name and names.index(name) < place:
            raise error_at(
                layout.line, f"columns {names.index(name) + 1} and {place + 1} are both {name}; keep one"
            )

    def is_case(cells: list[str]) -> bool:
        return any(name and cell in states[name] for name, cell in zip(names, cells, strict=False))

    layout.refuse_data_above(is_case, "a case", "move it below")
    return names


def _label_column(
    layout: TableLayout, names: list[str | None], states: Mapping[str, Sequence[str]]
) -> int | None:
    """Return the column that may label the cases. pandas and R give their row names no heading."""
    headings = layout.headings
    spare = [place for place, name in enumerate(names) if not name and (headings[place] or not place)]
    if len(spare) > 1:
        likeliest = max(spare, key=lambda place: (_resembles(headings[place], states), place))
        raise _stray_column_error(layout.line, headings[likeliest], states)
    return spare[0] if spare else None


def _case_rows(rows: Iterable[NumberedLine], layout: TableLayout) -> Iterator[NumberedLine]:
    """Yield the rows that are cases. An empty line is one only between the cells of a lone column."""
    empty: list[NumberedLine] = []
    for line, text in rows:
        if text.strip() or layout.separator in text.replace(" ", ""):
            yield from empty
            empty.clear()
            yield line, text
        elif len(layout.headings) == 1:
            empty.append((line, '""\n'))


def _codes(name: str, cells: pd.Series, spelling: Spelling, blank_code: int) -> np.ndarray:
    """Return a column's state indices as pandas keeps them: -1 where ``spelling`` gives ``blank_code``."""
    try:
        codes = np.fromiter(map(spelling.__getitem__, cells.tolist()), np.min_scalar_type(-blank_code - 1))
    except BothwaysError as error:
        line = next(line for line, cell in cells.items() if cell not in spelling)
        raise error_at(line, name, error) from None
    return np.where(codes == blank_code, -1, codes)


def _can_label(heading: str, labels: list[str], absent: Mapping[str, Sequence[str]]) -> bool:
    """Return whether a column may hold the labels of the cases, and is not a misspelt variable.

    Its cells must differ. Nor may its name or cells resemble those of a variable ``absent`` from the file.
    """
    filled = [folded(label) for label in labels if label]
    distinct = set(filled)
    if len(distinct) < len(filled) or _resembles(heading, absent):
        return False
    return not distinct or not any(distinct <= set(map(folded, states)) for states in absent.values())


def _resembles(heading: str, names: Iterable[str]) -> bool:
    return bool(difflib.get_close_matches(folded(heading), list(map(folded, names)), cutoff=_MIN_SIMILARITY))


def _stray_column_error(line: int, heading: str, states: Mapping[str, Sequence[str]]) -> BothwaysError:
    advice = "delete a column that is no variable; one may stay, if it has a different label for each case"
    return error_at(line, f"{unknown('variable', heading, states)} ({advice})")

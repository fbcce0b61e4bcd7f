"""Reading a text file of draws: its comments, and the table that the other lines make."""

import re
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np
import pandas as pd

from bothways._core.errors import BothwaysError
from bothways._formats.errors import error_at
from bothways._formats.tables.header import SEARCHED_LINES, find_layout, find_separator
from bothways._formats.tables.layout import TableLayout
from bothways._formats.tables.lines import (
    RESAVE_ADVICE,
    NumberedLine,
    is_blank,
    join_quoted_lines,
    read_lines,
    split,
)
from bothways._formats.tables.numbers import is_number
from bothways._formats.tables.totals import refuse_summaries

_COMMENT = re.compile(r'[ \t"]*#(?!N/A|[A-Z/0]+[!?])')  # But not a spreadsheet's #DIV/0! or #N/A.
_PLAIN = re.compile(r'[ "]*+[-\w]')  # Most lines start so, and need no closer look.
_INTEGER_SHARE = 0.5  # Of numeric row names. R calls a second copy of row 7 "7.1".
_FEWEST_SEARCHED = 15  # Lines, however long they are.
_MOST_SEARCHED = 20_000  # Characters, past those lines.
_MOST_SUMMED = 50  # Columns in which a row of totals is looked for.
_LAST_ROWS = 15  # Rows at the end that show how the numbers of the last column are printed.


@dataclass(frozen=True)
class DrawsText:
    """The lines of a file of draws that are not blank.

    Attributes
    ----------
    lines, rows
        The line number and the text of each row of the table, the header included.
    comments
        The text of each comment, without its ``#``, by line number.
    empty_lines
        The line numbers of rows of empty cells, which is how pandas writes a draw that is all NaN.
    """

    lines: list[int]
    rows: list[str]
    comments: dict[int, str]
    empty_lines: list[int]

    @property
    def top(self) -> list[NumberedLine]:
        """The first rows, in which the header and the separator are looked for. Long rows are fewer."""
        count = (
            SEARCHED_LINES if sum(map(len, self.rows[:SEARCHED_LINES])) < _MOST_SEARCHED else _FEWEST_SEARCHED
        )
        return list(zip(self.lines[:count], self.rows[:count], strict=True))

    def under(self, line: int) -> "DrawsText":
        """Return a copy that has only the rows under a line."""
        start = bisect(self.lines, line)
        return replace(self, lines=self.lines[start:], rows=self.rows[start:])


def scan(path: str | PathLike[str]) -> DrawsText:
    """Return a file's lines, sorted into rows and comments. Only the draws themselves must be UTF-8."""
    text = DrawsText([], [], {}, [])
    for line, row in read_lines(path, errors="replace"):
        if not text.rows and "\0" in row:
            advice = f"{RESAVE_ADVICE} or, if it is netCDF, name it .nc"
            raise BothwaysError(f"is not UTF-8 text, since it holds NUL bytes; {advice}")
        is_plain = _PLAIN.match(row)
        if not is_plain and _COMMENT.match(row):
            text.comments[line] = row.strip().lstrip('"#').strip()
        elif is_plain or not is_blank(row):
            text.lines.append(line)
            text.rows.append(row)
        elif row.strip(" \n"):
            text.empty_lines.append(line)
    if not text.rows:
        raise BothwaysError("holds no draws")
    return text


def layout_of(text: DrawsText, columns: Sequence[str] | None = None) -> TableLayout:
    """Return a table's layout. Its header may be the comment above it; ``columns`` stand in for none."""
    top = text.top
    if layout := find_layout(top):
        layout.refuse_data_above(lambda cells: all(map(is_number, cells)), "a draw", "move it below")
        # pandas heads columns that have no names with 0, 1, 2.
        if columns and [name for name in layout.headings if name] == list(map(str, range(len(columns)))):
            return replace(layout, headings=[columns[int(name)] if name else "" for name in layout.headings])
        return layout
    separator = find_separator(top)
    first_line, row = top[0]
    width = len(split(row, separator))
    for line in sorted((line for line in text.comments if line < first_line), reverse=True):
        headings = split(text.comments[line], separator, is_header=True)
        if len(headings) == width and not all(map(is_number, headings)):
            return TableLayout(headings, line, separator)
    if columns is None or len(columns) != width:
        advice = f"add one, or list the {width} columns in names=; CODA chains need an index file"
        raise error_at(first_line, f"the table has no header; {advice}")
    return TableLayout(list(columns), first_line - 1, separator)


def frame_of(text: DrawsText, layout: TableLayout) -> pd.DataFrame:
    """Return the rows of ``text`` under their headings, as numbers or labels."""
    for line, row in zip(text.lines, text.rows, strict=True):
        if "\N{REPLACEMENT CHARACTER}" in row:
            raise error_at(line, f"this row is not UTF-8 text; {RESAVE_ADVICE}")
    try:
        frame = layout.values(text.lines, text.rows, labels=True)
    except BothwaysError:  # A quoted cell may span lines, which is too rare to look for first.
        joined = dict(join_quoted_lines(zip(text.lines, text.rows, strict=True), layout.separator))
        if len(joined) == len(text.rows):
            raise
        frame = layout.values(list(joined), list(joined.values()), labels=True)
    named = [place for place, name in enumerate(layout.headings[:_MOST_SUMMED]) if name]
    numbers = [frame[place].to_numpy(float) for place in named if frame[place].dtype.kind in "iuf"]
    with np.errstate(all="ignore"):
        refuse_summaries(frame[0], numbers)
    _refuse_cut_number(text, layout)
    if frame[0].dtype.kind not in "biuf":
        _refuse_rows_like_comments(text, layout, set(frame[0]))
    for place, name in enumerate(layout.headings):
        if name or (place == 0 and _are_row_names(frame[place])):
            continue
        if (frame[place] != "").any():
            raise error_at(layout.line, f"column {place + 1} has no name; give it one, or delete it")
    return frame.set_axis(layout.headings, axis=1)


def _refuse_cut_number(text: DrawsText, layout: TableLayout) -> None:
    """Raise if the file stops, with no line ending, in a number that lacks the exponent of all above it."""
    if text.rows[-1].endswith("\n") or len(text.rows) <= _LAST_ROWS:
        return
    *above, last = (split(row, layout.separator)[-1].lower() for row in text.rows[-_LAST_ROWS:])
    if is_number(last) and "e" not in last and all(is_number(cell) and "e" in cell for cell in above):
        raise error_at(
            text.lines[-1], "the last number seems cut short; delete this row, or end it with a newline"
        )


def _are_row_names(column: pd.Series) -> bool:
    """Return whether a column holds labels, row numbers or rising times, and so no draws."""
    if column.dtype.kind != "f":
        return True
    return (column % 1 == 0).mean() > _INTEGER_SHARE or (column.is_monotonic_increasing and column.is_unique)


def _refuse_rows_like_comments(text: DrawsText, layout: TableLayout, labels: set[str]) -> None:
    """Raise if a comment may be a row whose label starts with ``#``. The other rows have ``labels``."""
    for line, comment in text.comments.items():
        label, *cells = split(comment, layout.separator) or [""]
        is_row = len(cells) == len(layout.headings) - 1 and any(map(is_number, cells))
        if line > layout.line and is_row and label not in labels:
            advice = "delete a comment, and rename a label or put another column first"
            raise error_at(line, f"this may be a comment, or a draw whose label starts with #; {advice}")

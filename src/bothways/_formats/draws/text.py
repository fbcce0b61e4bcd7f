"""A text file of draws: its comments, and the table that the other lines make."""

import re
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np
import pandas as pd

from bothways._core.errors import BothwaysError
from bothways._formats.networks.draft import fault
from bothways._formats.tables.header import SEARCHED, find_layout, find_separator
from bothways._formats.tables.layout import Layout
from bothways._formats.tables.lines import RESAVE, Line, is_blank, read_lines, split, whole_rows
from bothways._formats.tables.numbers import is_number
from bothways._formats.tables.totals import refuse_summaries

_COMMENT = re.compile(r'[ \t"]*#(?!N/A|[A-Z/0]+[!?])')  # But not a spreadsheet's #DIV/0! or #N/A.
_PLAIN = re.compile(r'[ "]*+[-\w]')  # Most lines start so, and need no closer look.
_WHOLE_SHARE = 0.5  # Of numeric row names. R calls a second copy of row 7 "7.1".
_FEWEST_SEARCHED = 15  # Lines, however long they are.
_MOST_SEARCHED = 20_000  # Characters, past those lines.
_MOST_SUMMED = 50  # Columns in which a row of totals is looked for.


@dataclass(frozen=True)
class Text:
    """The lines of a file that are not blank: the numbers and text of its rows, and its comments by line.

    ``empty`` numbers the rows of empty cells, which is how pandas writes a draw that is all NaN.
    """

    lines: list[int]
    rows: list[str]
    comments: dict[int, str]
    empty: list[int]

    @property
    def top(self) -> list[Line]:
        """The first rows, in which the header and the separator are looked for."""
        count = SEARCHED if sum(map(len, self.rows[:SEARCHED])) < _MOST_SEARCHED else _FEWEST_SEARCHED
        return list(zip(self.lines[:count], self.rows[:count], strict=True))

    def under(self, line: int) -> "Text":
        """Return the same without the rows up to a line."""
        start = bisect(self.lines, line)
        return replace(self, lines=self.lines[start:], rows=self.rows[start:])


def scan(path: str | PathLike[str]) -> Text:
    """Return a file's lines, sorted into rows and comments. Only the draws themselves must be UTF-8."""
    text = Text([], [], {}, [])
    for line, row in read_lines(path, errors="replace"):
        if not text.rows and "\0" in row:
            raise BothwaysError(
                f"is not UTF-8 text, since it holds NUL bytes; {RESAVE} or, if it is netCDF, name it .nc"
            )
        is_plain = _PLAIN.match(row)
        if not is_plain and _COMMENT.match(row):
            text.comments[line] = row.strip().lstrip('"#').strip()
        elif is_plain or not is_blank(row):
            text.lines.append(line)
            text.rows.append(row)
        elif row.strip(" \n"):
            text.empty.append(line)
    if not text.rows:
        raise BothwaysError("holds no draws")
    return text


def layout_of(text: Text, columns: Sequence[str] | None = None) -> Layout:
    """Return a table's layout. Its header may be the comment above it; ``columns`` stand in for none."""
    top = text.top
    if layout := find_layout(top):
        layout.refuse_data_above(lambda cells: all(map(is_number, cells)), "a draw", "move it below")
        if columns and [name for name in layout.headings if name] == list(map(str, range(len(columns)))):
            return replace(layout, headings=[name and columns[int(name)] for name in layout.headings])
        return layout
    separator, (first, row) = find_separator(top), top[0]
    width = len(split(row, separator))
    for line in sorted((line for line in text.comments if line < first), reverse=True):
        headings = split(text.comments[line], separator, is_header=True)
        if len(headings) == width and not all(map(is_number, headings)):
            return Layout(headings, line, separator)
    if columns is None or len(columns) != width:
        advice = f"add one, or list the {width} columns in names=; CODA chains need an index file"
        raise fault(first, f"the table has no header; {advice}")
    return Layout(list(columns), first - 1, separator)


def frame_of(text: Text, layout: Layout) -> pd.DataFrame:
    """Return the rows of ``text`` under their headings, as numbers or labels."""
    for line, row in zip(text.lines, text.rows, strict=True):
        if "\N{REPLACEMENT CHARACTER}" in row:
            raise fault(line, f"this row is not UTF-8 text; {RESAVE}")
    try:
        frame = layout.values(text.lines, text.rows, labels=True)
    except BothwaysError:  # A quoted cell may span lines, which is too rare to look for first.
        joined = dict(whole_rows(zip(text.lines, text.rows, strict=True), layout.separator))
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
    for place in (place for place, name in enumerate(layout.headings) if not name):
        column = frame[place]
        if not (place == 0 and _are_row_names(column)) and (column != "").any():
            raise fault(layout.line, f"column {place + 1} has no name; give it one, or delete it")
    return frame.set_axis(layout.headings, axis=1)


def _refuse_cut_number(text: Text, layout: Layout) -> None:
    """Raise if the file stops, with no line ending, in a number that lacks the exponent of all above it."""
    if text.rows[-1].endswith("\n") or len(text.rows) <= _FEWEST_SEARCHED:
        return
    *above, last = (split(row, layout.separator)[-1].lower() for row in text.rows[-_FEWEST_SEARCHED:])
    if is_number(last) and "e" not in last and all(is_number(cell) and "e" in cell for cell in above):
        raise fault(
            text.lines[-1], "the last number seems cut short; delete this row, or end it with a newline"
        )


def _are_row_names(column: pd.Series) -> bool:
    """Return whether a column holds labels, row numbers or rising times, and so no draws."""
    if column.dtype.kind != "f":
        return True
    return (column % 1 == 0).mean() > _WHOLE_SHARE or (column.is_monotonic_increasing and column.is_unique)


def _refuse_rows_like_comments(text: Text, layout: Layout, labels: set[str]) -> None:
    """Raise if a comment may be a row whose label starts with ``#``. The other rows have ``labels``."""
    for line, comment in text.comments.items():
        label, *cells = split(comment, layout.separator) or [""]
        is_row = len(cells) == len(layout.headings) - 1 and any(map(is_number, cells))
        if line > layout.line and is_row and label not in labels:
            advice = "delete a comment, and rename a label or put another column first"
            raise fault(line, f"this may be a comment, or a draw whose label starts with #; {advice}")

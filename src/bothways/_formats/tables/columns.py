"""Reading a model's data: the columns of a table, chosen by name.

Where a file has two readings, the error names the key of the model file's ``[data]`` table that chooses.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import closing
from itertools import chain
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bothways._core.errors import BothwaysError, unknown
from bothways._formats.errors import MAX_QUOTED, error_at, within
from bothways._formats.tables.header import SEARCHED_LINES, open_table
from bothways._formats.tables.layout import TableLayout, refuse_values_without_heading
from bothways._formats.tables.lines import RESAVE_ADVICE, is_blank, read_lines
from bothways._formats.tables.numbers import THOUSANDS_MARK, Notation, NumberColumn, is_number, notation_of
from bothways._formats.tables.totals import refuse_summaries
from bothways._problems.cases import folded

_DECIMAL_COMMA = r"[-+]?(0,[0-9]+|[0-9]+,([0-9]{1,2}|[0-9]{4,}))"  # It cannot mark thousands.
_SET_ENCODING = f'{RESAVE_ADVICE}, or set its encoding in [data], such as encoding = "cp1252" or "utf-16"'
_SET_DECIMAL = 'set decimal = "." or decimal = "," in [data], and the other mark may separate thousands'


def read_columns(
    path: str | PathLike[str],
    names: Sequence[str],
    *,
    numeric: bool,
    also: Collection[str] = (),
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_line: int | None = None,
) -> dict[str, np.ndarray | list[str]]:
    """Return the named columns: float arrays if ``numeric``, and otherwise lists of text.

    Any column whose folded heading is in ``also`` comes too. The other options are the keys of ``[data]``. A
    missing number, or a file with two readings, is refused.
    """
    with within(path), closing(read_lines(path, encoding, _SET_ENCODING)) as lines:
        _check_settings(names, separator, decimal, encoding, header_line)
        layout, rows = open_table(
            lines, names, numeric=numeric, separator=separator, decimal=decimal, header_line=header_line
        )
        places = _find_columns(layout, names)
        others = {text: i for i, text in enumerate(layout.headings) if i not in places.values()}
        places |= {text: i for text, i in others.items() if folded(text) in also}
        pieces: dict[str, list[Any]] = {name: [] for name in places}  # One for each batch.
        labels: list[pd.Series] = []  # The first column, which may call a row "Total".
        has_decimal_commas = False
        for batch_number, batch in enumerate(layout.batches(row for row in rows if not is_blank(row[1]))):
            if batch_number == 0:
                if header_line is None:
                    _check_header(layout, batch[places[names[0]]], numeric)
                first_filled = next((place for place, cells in batch.items() if (cells != "").any()), 0)
                has_decimal_commas = any(_has_decimal_commas(cells) for _, cells in batch.items())
            has_labels = first_filled not in places.values()
            labels.append(batch[first_filled] if has_labels else pd.Series(False, batch.index))
            for name, place in places.items():
                pieces[name].append(
                    NumberColumn.of(name, batch[place]) if numeric else _stripped(batch[place])
                )
        if not labels:
            advice = "add them or, for no data, give empty lists"
            raise error_at(layout.line, f"the header has no rows under it; {advice}")
        if not numeric:
            return {name: list(chain.from_iterable(column_pieces)) for name, column_pieces in pieces.items()}
        columns = list(chain.from_iterable(pieces.values()))
        if decimal:
            notation = Notation(decimal, is_grouped=True)
        else:
            is_doubtful = layout.has_semicolons or has_decimal_commas or any(map(_seems_grouped, columns))
            notation = notation_of(columns, is_doubtful, _SET_DECIMAL)
        values = {
            name: np.concatenate([notation.convert(column, finite=True) for column in column_pieces])
            for name, column_pieces in pieces.items()
        }
        refuse_summaries(pd.concat(labels), list(values.values()))
        _refuse_row_numbers_as_x(layout, places, values)
        return dict(values)


def read_headings(path: str | PathLike[str], known: Sequence[str]) -> list[str]:
    """Return the headings of a table of text, some of which are ``known``. Row names have none."""
    with within(path), closing(read_lines(path)) as lines:
        layout, rows = open_table(lines, known, numeric=False)
        unnamed = [place for place, heading in enumerate(layout.headings) if place and not heading]
        if unnamed:
            for batch in layout.batches(row for row in rows if not is_blank(row[1])):
                for place in unnamed:
                    refuse_values_without_heading(batch, place)
    return [heading for heading in layout.headings if heading]


def _check_settings(
    names: Sequence[str], separator: object, decimal: object, encoding: str | None, header_line: object
) -> None:
    """Raise if the names of the columns, or a setting in ``[data]``, are of the wrong kind."""
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise BothwaysError(f"choose columns by the names in the header, not by {names!r}")
    if separator is not None and not (isinstance(separator, str) and re.fullmatch(r'[^"\r\n\0]', separator)):
        raise BothwaysError(f'separator must be one character, such as ";" or "\\t", not {separator!r}')
    if decimal not in (None, *THOUSANDS_MARK):
        raise BothwaysError(f'decimal must be "." or ",", not {decimal!r}')
    if header_line is not None and not (type(header_line) is int and header_line > 0):
        raise BothwaysError(f"header_line must be a line number, counted from 1, not {header_line!r}")
    try:
        "".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise BothwaysError(f'unknown encoding {encoding!r}; try "utf-8", "cp1252" or "utf-16"') from None


def _find_columns(layout: TableLayout, names: Sequence[str]) -> dict[str, int]:
    """Return the position of the column that each name heads, exactly or else but for case and spacing."""
    taken: dict[int, str] = {}
    for name in names:
        matches = [i for i, heading in enumerate(layout.headings) if heading == name]
        if not matches:
            matches = [i for i, heading in enumerate(layout.headings) if folded(heading) == folded(name)]
        if not matches:
            cause = unknown("column", name, [heading[:MAX_QUOTED] for heading in layout.headings if heading])
            advice = "if this line is not the header, add one or set header_line in [data]"
            raise error_at(layout.line, f"{cause} ({advice}; if it is split wrongly, set separator)")
        if len(matches) > 1:
            raise error_at(
                layout.line, f"columns {matches[0] + 1} and {matches[1] + 1} are both {name!r}; rename one"
            )
        if taken.setdefault(matches[0], name) != name:
            raise error_at(
                layout.line, f"{taken[matches[0]]!r} and {name!r} both match column {matches[0] + 1}"
            )
    return {name: place for place, name in taken.items()}


def _check_header(layout: TableLayout, column: pd.Series, numeric: bool) -> None:
    """Raise if the header or a row above it looks like data, going by one wanted column."""
    place = column.name
    advice = f"set header_line = {layout.line} in [data]"
    heading = layout.headings[place]
    are_all_numbers = all(map(is_number, filter(None, layout.headings)))
    if is_number(heading) and (are_all_numbers or (column == heading).any()):
        raise error_at(
            layout.line, f"this row looks like data; add a header above it or, if it is one, {advice}"
        )

    def is_data(cells: list[str]) -> bool:
        is_as_wide = sum(map(bool, cells)) >= layout.width and not any(cells[len(layout.headings) :])
        return is_as_wide and (not numeric or is_number(cells[place]))

    layout.refuse_data_above(is_data, "data", f"if it is a title, {advice}")


def _has_decimal_commas(cells: pd.Series) -> bool:
    """Return whether a column's first cells are numbers, some with a decimal comma."""
    filled = [cell.strip() for cell in cells.iloc[:SEARCHED_LINES].tolist() if cell.strip()]
    return all(map(is_number, filled)) and any(re.fullmatch(_DECIMAL_COMMA, cell) for cell in filled)


def _seems_grouped(column: NumberColumn) -> bool:
    """Return whether a column has cells like 980 and 1.250. As decimals, they would be 980.000 or 1.25."""
    return bool(column.first("[1-9][0-9]{2}") and column.first(r"[1-9][0-9]{0,2}\.[0-9]{2}0"))


def _refuse_row_numbers_as_x(
    layout: TableLayout, places: dict[str, int], values: dict[str, np.ndarray]
) -> None:
    """Raise if a column ``x`` was found only as the ``X`` that R puts over old row numbers."""
    if places.get("x") == 0 and layout.headings[0] == "X" and (np.diff(values["x"], prepend=0) == 1).all():
        cause = "there is no column 'x', and 'X' holds 1, 2, 3, as R's row numbers do"
        raise error_at(layout.line, f"{cause}; name the column that is meant, which may be 'X'")


def _stripped(column: pd.Series) -> list[str]:
    return [cell.strip() for cell in column.tolist()]

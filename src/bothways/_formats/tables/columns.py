"""A model's data: columns of a table, chosen by name.

Where a file has two readings, the error names the key of the model file's ``[data]`` table that chooses.
"""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from itertools import chain
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bothways._core.errors import BothwaysError, unknown
from bothways._formats.draft import fault, within
from bothways._formats.tables.header import open_table
from bothways._formats.tables.layout import Layout, refuse_total
from bothways._formats.tables.lines import RESAVE, is_blank, read_lines
from bothways._formats.tables.numbers import MARKS, SHOWN, Column, Notation, is_number, notation_of
from bothways._problems.cases import folded

_FEWEST_SUMMED = 3  # Rows. Fewer too often add up to the next by chance.
_SET_ENCODING = f'{RESAVE}, or set its encoding in [data], such as encoding = "cp1252" or "utf-16"'
_SET_DECIMAL = 'set decimal = "." or decimal = "," in [data], and the other mark may separate thousands'


def read_columns(
    path: str | PathLike[str],
    names: Sequence[str],
    *,
    numeric: bool,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_line: int | None = None,
) -> dict[str, np.ndarray | list[str]]:
    """Return the named columns: float arrays if ``numeric``, and otherwise lists of text.

    The other options are the keys of ``[data]``. A missing value, or a file with two readings, is refused.
    """
    with within(path), closing(read_lines(path, encoding, _SET_ENCODING)) as lines:
        _check_settings(names, separator, decimal, encoding, header_line)
        layout, rows = open_table(
            lines, names, numeric=numeric, separator=separator, decimal=decimal, header_line=header_line
        )
        places = _places(layout, names)
        parts: dict[str, list[Any]] = {name: [] for name in places}
        batch = None
        for count, batch in enumerate(layout.batches(row for row in rows if not is_blank(row[1]))):
            if count == 0 and header_line is None:
                _check_header(layout, batch[places[names[0]]], numeric)
            for name, place in places.items():
                parts[name].append(Column.of(name, batch[place]) if numeric else _filled(name, batch[place]))
        if batch is None:
            mend = "add them or, for no data, give empty lists"
            raise fault(layout.line, f"the header has no rows under it; {mend}")
        if not numeric:
            return {name: list(chain.from_iterable(part)) for name, part in parts.items()}
        labels = next((cells for _, cells in batch.items() if (cells != "").any()), batch[0])
        refuse_total(labels)
        columns = list(chain.from_iterable(parts.values()))
        if decimal:
            notation = Notation(decimal, is_grouped=True)
        else:
            notation = notation_of(columns, layout.has_semicolons, _SET_DECIMAL)
        values = {
            name: np.concatenate([notation.convert(column, finite=True) for column in part])
            for name, part in parts.items()
        }
        _refuse_bare_total(labels, values.values())
        return dict(values)


def _check_settings(
    names: Sequence[str], separator: object, decimal: object, encoding: str | None, header_line: object
) -> None:
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise BothwaysError(f"choose columns by the names in the header, not by {names!r}")
    if separator is not None and not (isinstance(separator, str) and re.fullmatch(r'[^"\r\n\0]', separator)):
        raise BothwaysError(f'separator must be one character, such as ";" or "\\t", not {separator!r}')
    if decimal not in (None, *MARKS):
        raise BothwaysError(f'decimal must be "." or ",", not {decimal!r}')
    if header_line is not None and not (type(header_line) is int and header_line > 0):
        raise BothwaysError(f"header_line must be a line number, counted from 1, not {header_line!r}")
    try:
        "".encode("utf-8" if encoding is None else encoding)
    except (LookupError, TypeError, ValueError):
        raise BothwaysError(f'unknown encoding {encoding!r}; try "utf-8", "cp1252" or "utf-16"') from None


def _places(layout: Layout, names: Sequence[str]) -> dict[str, int]:
    """Return the column of each name: the one so headed or, failing that, in another case or spacing."""
    taken: dict[int, str] = {}
    for name in names:
        found = [i for i, heading in enumerate(layout.headings) if heading == name]
        found = found or [i for i, heading in enumerate(layout.headings) if folded(heading) == folded(name)]
        if not found:
            cause = unknown("column", name, [heading[:SHOWN] for heading in layout.headings if heading])
            mend = "if this line is not the header, add one or set header_line in [data]"
            raise fault(layout.line, f"{cause} ({mend}; if it is split wrongly, set separator)")
        if found[1:]:
            raise fault(
                layout.line, f"columns {found[0] + 1} and {found[1] + 1} are both {name!r}; rename one"
            )
        if taken.setdefault(found[0], name) != name:
            raise fault(layout.line, f"{taken[found[0]]!r} and {name!r} both match column {found[0] + 1}")
    return {name: place for place, name in taken.items()}


def _check_header(layout: Layout, column: pd.Series, numeric: bool) -> None:
    """Raise if the header or a row above it looks like data, going by one wanted column."""
    place, mend = column.name, f"set header_line = {layout.line} in [data]"
    heading = layout.headings[place]
    if is_number(heading) and (
        (column == heading).any() or all(map(is_number, filter(None, layout.headings)))
    ):
        raise fault(layout.line, f"this row looks like data; add a header above it or, if it is one, {mend}")

    def is_data(cells: list[str]) -> bool:
        fits = sum(map(bool, cells)) >= layout.width and not any(cells[len(layout.headings) :])
        return fits and (not numeric or is_number(cells[place]))

    layout.refuse_data_above(is_data, "data", f"if it is a title, {mend}")


def _refuse_bare_total(labels: pd.Series, columns: Iterable[np.ndarray]) -> None:
    """Raise if the last row sums the others, and alone has no label or follows a gap."""
    if len(labels) <= _FEWEST_SUMMED:
        return
    is_unlabelled, is_after_gap = (labels == "").to_numpy(), np.diff(labels.index) > 1
    is_apart = any(marks[-1] and not marks[:-1].any() for marks in (is_unlabelled, is_after_gap))
    if is_apart and any(
        np.count_nonzero(values[:-1]) >= _FEWEST_SUMMED and math.isclose(values[:-1].sum(), values[-1])
        for values in columns
    ):
        cause = "the last row looks like a total, since it stands apart and is the sum of the others"
        raise fault(labels.index[-1], f"{cause}; delete it or, if it is data, lay it out as they are")


def _filled(name: str, column: pd.Series) -> list[str]:
    cells = [cell.strip() for cell in column.tolist()]
    if not all(cells):
        raise fault(
            column.index[cells.index("")], name, "this row has a missing value; fill it in or delete the row"
        )
    return cells

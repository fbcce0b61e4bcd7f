"""Finding a table's separator, its header and any row names, from its first lines.

The header is the row that holds most of the wanted names, under the separator that shows them. If none is
found, the separator is the one that splits the rows, and the header is the first full row of words.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from statistics import mode

from bothways._core.errors import BothwaysError
from bothways._formats.errors import error_at
from bothways._formats.tables.layout import SplitRow, TableLayout
from bothways._formats.tables.lines import (
    RESAVE_ADVICE,
    SPACES,
    NumberedLine,
    is_blank,
    join_quoted_lines,
    split,
)
from bothways._formats.tables.numbers import is_fraction, is_number
from bothways._formats.tables.row_names import has_row_names, refuse_possible_row_numbers
from bothways._problems.cases import folded

SEARCHED_LINES = 100  # Lines at the top of a file in which the header is looked for.
_SEPARATORS = ";|\t,"  # The comma comes last, since beside another separator it marks decimals.
_VOTING_ROWS = 5  # The last rows searched choose the separator, since titles come first.
_ENCLOSED = re.compile(r'"[^"]*"|\[[^][]*\]')


def open_table(
    lines: Iterator[NumberedLine],
    names: Collection[str],
    *,
    numeric: bool,
    separator: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
) -> tuple[TableLayout, Iterator[NumberedLine]]:
    """Return the layout of a table whose headings should include ``names``, and the rows under its header.

    ``numeric`` says that those columns hold numbers and no blanks. ``separator``, ``decimal`` and
    ``header_line`` are the user's settings, or None for what is to be worked out.
    """
    top = list(islice((line for line in lines if line[0] >= (header_line or 1)), SEARCHED_LINES))
    top = [(number, text.removeprefix("\ufeff")) for number, text in top]
    if header_line and (not top or is_blank(top[0][1])):
        raise BothwaysError(f"has nothing on header_line = {header_line}")
    if all(is_blank(text) for _, text in top):
        raise BothwaysError("is empty")
    layout = find_layout(
        top, names, numeric=numeric, separator=separator, decimal=decimal, is_first=bool(header_line)
    )
    if layout is None:  # The caller says which name the first row lacks.
        separator = separator or find_separator(top)
        number, cells = _split_rows(top, separator)[0]
        layout = TableLayout(cells, number, separator)
    below = chain((line for line in top if line[0] >= layout.line), lines)
    return layout, islice(join_quoted_lines(below, layout.separator), 1, None)


def find_layout(
    top: Sequence[NumberedLine],
    names: Collection[str] = (),
    *,
    numeric: bool = True,
    separator: str | None = None,
    decimal: str | None = None,
    is_first: bool = False,
) -> TableLayout | None:
    """Return the layout that a file's first lines show, or None if they have no header.

    ``is_first`` says that the header is the first of them. See ``open_table`` for the rest.
    """
    if "\0" in top[0][1]:
        raise BothwaysError(f"is not UTF-8 text, since it holds NUL bytes; {RESAVE_ADVICE}")
    wanted = set(map(folded, names))
    named_header = _find_named_header(top, wanted, separator, is_first) if wanted else None
    mark = named_header[0] if named_header else (separator or find_separator(top))
    rows = _split_rows(top, mark)
    line: int | None
    if named_header:
        line = named_header[1]
    elif is_first:
        line = rows[0][0]
    else:
        line = _find_header_of_words(rows)
    if line is None:
        return None
    headings = dict(rows)[line]
    layout = TableLayout(headings, line, mark, titles=[row for row in rows if row[0] < line])
    table = [(number, text) for number, text in top if number >= line]
    if named_header and not separator and layout.width > 1:
        _refuse_two_separators(table, mark)
    if len(headings) == 1 and not separator:
        return _layout_under_one_heading(
            layout, table, wanted, numeric=numeric, decimal=decimal, is_named=bool(named_header)
        )
    if has_row_names(table, headings, mark, numeric, wanted):
        return _with_row_names(layout, mark)
    return layout


def _layout_under_one_heading(
    layout: TableLayout,
    table: Sequence[NumberedLine],
    wanted: set[str],
    *,
    numeric: bool,
    decimal: str | None,
    is_named: bool,
) -> TableLayout:
    """Return the layout of a table whose header is one cell, and so shows no separator.

    The rows may still have one, after row names. ``is_named`` says that the heading is a ``wanted`` one.
    """
    cells = [(number, text.strip()) for number, text in table[1:] if not is_blank(text)]
    if numeric and all(is_number(text) for _, text in cells):
        if not decimal:
            refuse_possible_row_numbers(cells)
        return replace(layout, separator=";")  # Commas and spaces are inside the numbers.
    separators = _SEPARATORS + SPACES if numeric else _SEPARATORS
    for separator in separators:
        if has_row_names(table, layout.headings, separator, numeric, wanted):
            return _with_row_names(layout, separator)
    if cells and all(re.fullmatch(r'"[^"]*" +\S.*', text) for _, text in cells):
        return _with_row_names(layout, SPACES)
    if is_named:
        return replace(layout, separator=";" if numeric else ",")
    return layout


def _with_row_names(layout: TableLayout, separator: str) -> TableLayout:
    return replace(layout, headings=["", *layout.headings], separator=separator)


def find_separator(top: Sequence[NumberedLine]) -> str:
    """Return the separator that most of the last of these lines hold, outside quotes and brackets.

    One that splits off a number is preferred to one that does not, since a remark may hold a semicolon.
    """
    texts = [_ENCLOSED.sub("_", text) for _, text in top if not is_blank(text)]
    voting = texts[-_VOTING_ROWS:]
    marks = [mark for mark in _SEPARATORS if sum(mark in text for text in voting) > len(voting) / 2]
    if not marks:
        return SPACES

    def shows_a_number(mark: str) -> bool:
        return any(is_number(cell) for text in voting for cell in split(text, mark))

    mark = max(marks, key=shows_a_number)
    if (mark == "\t" and _is_padded(texts)) or (mark == "," and _has_only_decimal_commas(texts)):
        return SPACES
    return mark


def _is_padded(texts: Sequence[str]) -> bool:
    """Return whether runs of tabs only line columns up. If every row has as many, they mark empty cells."""
    may_be_named = not is_fraction(texts[-1].partition("\t")[0])  # A header over row names is a tab short.
    compared = texts[-_VOTING_ROWS:][1:] if may_be_named else [text for text in texts if "\t" in text]
    return "\t\t" in texts[-1] and len({text.count("\t") for text in compared}) > 1


def _has_only_decimal_commas(texts: Sequence[str]) -> bool:
    """Return whether spaces part the rows, and each comma stands inside a number."""
    words = (word for text in texts for word in text.split() if "," in word)
    return len(texts[-1].split()) > 1 and all(is_number(word) and word == word.strip(",") for word in words)


def _split_rows(top: Sequence[NumberedLine], separator: str) -> list[SplitRow]:
    """Return the cells of each row that is not blank, split as those of a header would be."""
    rows = join_quoted_lines(top, separator, strict=False)
    return [(line, split(text, separator, is_header=True)) for line, text in rows if not is_blank(text)]


def _find_named_header(
    top: Sequence[NumberedLine], wanted: set[str], separator: str | None, is_first: bool
) -> tuple[str, int] | None:
    """Return the separator and the line that show most of the wanted names, if any is shown.

    Ties go to a separator other than spaces, then to the earlier line, and then to the wider row.
    """
    # Where a line has another separator, its spaces are inside its cells.
    with_separator = {line for line, text in top if re.search(f"[{_SEPARATORS}]", _ENCLOSED.sub("", text))}
    candidates = []
    for mark in separator or (_SEPARATORS + SPACES):
        rows = _split_rows(top, mark)
        for line, cells in rows[:1] if is_first else rows:
            if not separator and mark == SPACES and line in with_separator:
                continue
            if count := len(wanted.intersection(map(folded, cells))):
                candidates.append((-count, mark == SPACES, line, -len(cells), mark))
    if not candidates:
        return None
    _, _, line, _, mark = min(candidates)
    return mark, line


def _find_header_of_words(rows: Sequence[SplitRow]) -> int | None:
    """Return the line of the first full row that has no number, or else of the last row above the numbers."""
    width = mode(len(cells) for _, cells in reversed(rows))
    filled = mode(sum(map(bool, cells)) for _, cells in rows)
    previous_line = None
    for place, (line, cells) in enumerate(rows):
        if _is_default_header(cells, rows[place + 1 :]):
            return line
        if any(map(is_number, cells)) and (len(cells) == width or all(map(is_number, cells))):
            return previous_line
        # Row names may have no heading, so a header may be one cell short. A lone word is likelier a title.
        is_full = sum(map(bool, cells)) >= max(filled - 1, min(filled, 2))
        is_as_wide = len(cells) >= width - 1 and not any(cells[width:])
        if is_full and is_as_wide and not _is_title(rows[place:], width):
            return line
        previous_line = line
    return previous_line


def _is_title(rows: Sequence[SplitRow], width: int) -> bool:
    """Return whether the first of some rows, which could be the header, is a title over the real one."""
    if len(rows) < 2 or any(map(is_number, rows[1][1])):
        return False
    (line, cells), (next_line, headings), *below = rows
    values = {cell for _, row in below for cell in row if cell}
    if len(cells) < width:
        # It could be a header over row names. The second row would then hold states, and those recur.
        return values.isdisjoint(headings)
    is_apart = bool(below) and next_line - line > below[0][0] - next_line
    return is_apart and all(map(is_number, values))


def _is_default_header(cells: list[str], below: Sequence[SplitRow]) -> bool:
    """Return whether a row is pandas' header for columns with no names: 0, 1, 2, above fractions."""
    headings = cells[1:] if cells[0] == "" else cells
    if not headings or any(cell != str(place) for place, cell in enumerate(headings)):
        return False
    if cells[0] == "":
        return True
    return bool(below) and all(is_fraction(cell) for _, row in below for cell in row)


def _refuse_two_separators(table: Sequence[NumberedLine], chosen: str) -> None:
    """Raise if another separator also makes the rows regular, as for ``weight, kg;age`` over ``70,5;31``."""
    for mark in _SEPARATORS.replace(",", "").replace(chosen, ""):
        widths = [len(cells) for _, cells in _split_rows(table, mark)]
        if len(widths) > 1 and min(widths) == max(widths) > 1:
            marks = f"{json.dumps(mark)} or at {json.dumps(chosen)}"
            advice = "quote the cells that hold one, or set separator in a model file's [data]"
            raise error_at(table[0][0], f"the rows can be split in two ways, at {marks}; {advice}")

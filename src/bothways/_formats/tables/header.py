"""Finding a table's separator, its header and any row names, from its first lines.

The header is the row that holds most of the wanted names, under the separator that shows them. If none is
found, the separator is the one that splits the rows, and the header is the first full row of words.
"""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise
from statistics import mode

import pandas as pd

from bothways._core.errors import BothwaysError
from bothways._formats.networks.draft import fault
from bothways._formats.tables.layout import Layout, Row
from bothways._formats.tables.lines import RESAVE, SPACES, Line, is_blank, split, whole_rows
from bothways._formats.tables.numbers import is_number
from bothways._problems.cases import folded

SEARCHED = 100  # Lines at the top of a file in which the header is looked for.
_SEPARATORS = ";|\t,"  # The comma comes last, since beside another separator it marks decimals.
_VOTING = 5  # The last rows searched choose the separator, since titles come first.
_RISING = 5  # So many rising numbers are more likely row numbers with some left out than chance.
_COUNTER = re.compile(r"\.?(id|index|no\.?|row|draw|iter|iteration|sample|step)", re.I)
_ENCLOSED = re.compile(r'"[^"]*"|\[[^][]*\]')
_QUOTED = re.compile(r'(?:"(?:\\"|[^"])*+")++( *+.?)')  # A quoted cell, and what follows it.
_UNSPLIT = re.compile(r'\.|"-?[0-9]+,[0-9]+"')  # Either shows that no comma splits a number.
_THOUSANDS = re.compile(r",-?[1-9][0-9]{0,2},[0-9]{3}(\.[0-9]*)?(,|\s*$)")
_NOT_FROM_R = re.compile(r'"-?[0-9]*,[0-9]+"|("[^"]*+"[^"]?\s*+)++$')  # Numbers in quotes.


def open_table(
    lines: Iterator[Line],
    names: Collection[str],
    *,
    numeric: bool,
    separator: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
) -> tuple[Layout, Iterator[Line]]:
    """Return the layout of a table whose headings should include ``names``, and the rows under its header.

    ``numeric`` says that those columns hold numbers and no blanks. The other options settle what they name.
    """
    top = list(islice((line for line in lines if line[0] >= (header_line or 1)), SEARCHED))
    top = [(number, text.removeprefix("\ufeff")) for number, text in top]
    if header_line and (not top or is_blank(top[0][1])):
        raise BothwaysError(f"has nothing on header_line = {header_line}")
    if all(is_blank(text) for _, text in top):
        raise BothwaysError("is empty")
    layout = find_layout(
        top, names, numeric=numeric, separator=separator, decimal=decimal, is_first=bool(header_line)
    )
    if layout is None:  # The caller says which name the first row lacks.
        mark = separator or find_separator(top)
        line, cells = _rows(top, mark)[0]
        layout = Layout(cells, line, mark)
    below = chain((line for line in top if line[0] >= layout.line), lines)
    return layout, islice(whole_rows(below, layout.separator), 1, None)


def find_layout(
    top: Sequence[Line],
    names: Collection[str] = (),
    *,
    numeric: bool = True,
    separator: str | None = None,
    decimal: str | None = None,
    is_first: bool = False,
) -> Layout | None:
    """Return the layout that a file's first lines show, or None if they have no header.

    ``is_first`` says that the header is the first of them. See ``open_table`` for the rest.
    """
    if "\0" in top[0][1]:
        raise BothwaysError(f"is not UTF-8 text, since it holds NUL bytes; {RESAVE}")
    wanted = set(map(folded, names))
    found = _named(top, wanted, separator, is_first) if wanted else None
    mark = found[0] if found else separator or find_separator(top)
    rows = _rows(top, mark)
    line = found[1] if found else rows[0][0] if is_first else _first_of_words(rows)
    if line is None:
        return None
    layout = Layout(dict(rows)[line], line, mark, [row for row in rows if row[0] < line])
    table = [each for each in top if each[0] >= line]
    if found and not separator and layout.width > 1:
        _refuse_two_separators(table, mark)
    is_lone = len(layout.headings) == 1 and not separator
    cells = [(number, text.strip()) for number, text in table[1:] if not is_blank(text)]
    if is_lone and numeric and all(is_number(text) for _, text in cells):
        if not decimal:
            _refuse_row_numbers(cells)
        return replace(layout, separator=";")  # Commas and spaces are inside the numbers.
    for mark in _SEPARATORS + SPACES * numeric if is_lone else layout.separator:
        if _has_row_names(table, layout.headings, mark, numeric, wanted):
            return replace(layout, headings=["", *layout.headings], separator=mark)
    if is_lone and cells and all(re.fullmatch(r'"[^"]*" +\S.*', text) for _, text in cells):
        return replace(layout, headings=["", *layout.headings], separator=SPACES)
    return replace(layout, separator=";" if numeric else ",") if is_lone and found else layout


def find_separator(top: Sequence[Line]) -> str:
    """Return the separator that most of the last of these lines hold, outside quotes and brackets.

    One that parts no number from the rest yields to one that does, since a remark may hold a semicolon.
    """
    texts = [_ENCLOSED.sub("_", text) for _, text in top if not is_blank(text)]
    voting = texts[-_VOTING:]
    marks = [mark for mark in _SEPARATORS if sum(mark in text for text in voting) > len(voting) / 2]
    if not marks:
        return SPACES
    mark = max(marks, key=lambda mark: any(any(map(is_number, split(text, mark))) for text in voting))
    if (mark == "\t" and _is_padded(texts)) or (mark == "," and _has_only_decimal_commas(texts)):
        return SPACES
    return mark


def _is_padded(texts: Sequence[str]) -> bool:
    """Return whether runs of tabs line columns up. If every row has as many, they part empty cells."""
    may_be_named = not _is_fraction(texts[-1].partition("\t")[0])  # A header over row names is a tab short.
    compared = texts[-_VOTING:][1:] if may_be_named else [text for text in texts if "\t" in text]
    return "\t\t" in texts[-1] and len({text.count("\t") for text in compared}) > 1


def _has_only_decimal_commas(texts: Sequence[str]) -> bool:
    """Return whether spaces part the rows, and each comma stands inside a number."""
    words = (word for text in texts for word in text.split() if "," in word)
    return len(texts[-1].split()) > 1 and all(is_number(word) and word == word.strip(",") for word in words)


def _rows(top: Sequence[Line], separator: str) -> list[Row]:
    rows = whole_rows(top, separator, strict=False)
    return [(line, split(text, separator, is_header=True)) for line, text in rows if not is_blank(text)]


def _named(
    top: Sequence[Line], wanted: set[str], separator: str | None, is_first: bool
) -> tuple[str, int] | None:
    """Return the separator and the line that show most of the wanted names, if any is shown."""
    # Where a line has another separator, its spaces are inside its cells.
    parted = {line for line, text in top if re.search(f"[{_SEPARATORS}]", _ENCLOSED.sub("", text))}
    ranks = [
        (-count, mark == SPACES, line, -len(cells), mark)
        for mark in separator or _SEPARATORS + SPACES
        for line, cells in _rows(top, mark)[: 1 if is_first else None]
        if (count := len(wanted.intersection(map(folded, cells))))
        and (separator or mark != SPACES or line not in parted)
    ]
    if not ranks:
        return None
    _, _, line, _, mark = min(ranks)
    return mark, line


def _first_of_words(rows: Sequence[Row]) -> int | None:
    """Return the line of the first full row that has no number, or else of the last row above the numbers."""
    width = mode(len(cells) for _, cells in reversed(rows))
    filled = mode(sum(map(bool, cells)) for _, cells in rows)
    above = None
    for place, (line, cells) in enumerate(rows):
        if _are_positions(cells, rows[place + 1 :]):
            return line
        if any(map(is_number, cells)) and (len(cells) == width or all(map(is_number, cells))):
            return above
        is_full = sum(map(bool, cells)) >= max(filled - 1, min(filled, 2))
        if (
            is_full
            and len(cells) >= width - 1
            and not any(cells[width:])
            and not _is_title(rows[place:], width)
        ):
            return line
        above = line
    return above


def _is_title(rows: Sequence[Row], width: int) -> bool:
    """Return whether the first of some rows is a title, though it could be a header, since the second is."""
    if len(rows) < 2 or any(map(is_number, rows[1][1])):
        return False
    (line, cells), (next_line, headings), *below = rows
    values = {cell for _, row in below for cell in row if cell}
    if len(cells) < width:  # It would head all but the row names, over states, which recur.
        return values.isdisjoint(headings)
    is_apart = bool(below) and next_line - line > below[0][0] - next_line
    return is_apart and all(map(is_number, values))


def _are_positions(cells: list[str], below: Sequence[Row]) -> bool:
    """Return whether a row is pandas' header for columns with no names: 0, 1, 2, above fractions."""
    headings = cells[1:] if cells[0] == "" else cells
    if not headings or any(cell != str(place) for place, cell in enumerate(headings)):
        return False
    return cells[0] == "" or (bool(below) and all(all(map(_is_fraction, row)) for _, row in below))


def _is_fraction(cell: str) -> bool:
    return is_number(cell) and not cell.lstrip("-").isdigit()


def _refuse_two_separators(table: Sequence[Line], chosen: str) -> None:
    """Raise if another separator also makes the rows regular, as for ``weight, kg;age`` over ``70,5;31``."""
    for mark in _SEPARATORS.replace(",", "").replace(chosen, ""):
        widths = [len(cells) for _, cells in _rows(table, mark)]
        if len(widths) > 1 and min(widths) == max(widths) > 1:
            marks = f"{json.dumps(mark)} or at {json.dumps(chosen)}"
            advice = "quote the cells that hold one, or set separator in a model file's [data]"
            raise fault(table[0][0], f"the rows can be split in two ways, at {marks}; {advice}")


def _has_row_names(
    table: Sequence[Line], headings: list[str], mark: str, numeric: bool, wanted: set[str]
) -> bool:
    """Return whether each row starts with a name that has no heading, as R's ``write.table`` writes it.

    Such names are distinct, and are quoted or count from 0 or 1. A decimal comma, or a separator at the end
    of each row, also makes one cell more than the header has. Where that cannot be told apart, this raises.
    """
    header, *texts = [text for _, text in whole_rows(table, mark, strict=False) if not is_blank(text)]
    rows = [split(text, mark) for text in texts]
    if mark == SPACES and header.rstrip("\n").count(mark) == len(headings) - 1:
        # An empty cell shows only as one space more.
        literal = [text.strip("\n").lstrip().split(mark) for text in texts]
        rows = [
            own if len(row) == len(headings) and "" in own else row
            for row, own in zip(rows, literal, strict=True)
        ]
    longer = [cells for cells in rows if len(cells) == len(headings) + 1]
    names = [cells[0] for cells in longer]
    if len(longer) <= len(rows) / 2 or len(set(names)) < len(names):
        return False
    is_counted = any(names == [str(start + row) for row in range(len(names))] for start in (0, 1))
    quoted = _QUOTED.match(texts[0])
    is_quoted = quoted is not None and mark in quoted[1].replace("\t", f"\t{SPACES}")
    is_quoted = is_quoted and not (numeric and _NOT_FROM_R.match(texts[0]))
    if mark == SPACES:
        has_gap = all("" in cells for cells in longer)
    else:
        has_gap = not any(cells[-1] for cells in longer)
    if not has_gap:
        may_be_split = mark == "," and numeric and _may_split_numbers(texts)
        return (is_quoted and '"' in header) or ((is_quoted or is_counted) and not may_be_split)
    is_aligned = _is_aligned(headings, longer) or (
        numeric and folded(headings[-1]) in wanted and mark != SPACES
    )
    is_named = is_quoted and is_counted and mark != SPACES
    if is_aligned != is_named:
        return is_named
    raise fault(
        table[0][0],
        "the rows have one cell more than this header, and an empty one, so they may start with row names "
        f"such as {names[0]!r}; if they do, give those a heading, "
        f"and if not, delete the spare {mark!r} of each row",
    )


def _may_split_numbers(texts: Sequence[str]) -> bool:
    """Return whether the rows' spare commas may be decimal marks, or may stand between thousands."""
    return not any(map(_UNSPLIT.search, texts)) or all(map(_THOUSANDS.search, texts))


def _is_aligned(headings: list[str], rows: Sequence[list[str]]) -> bool:
    """Return whether the rows' first cells must belong to the first heading. Rising times need not."""
    if sum(_is_fraction(cells[0]) for cells in rows) > len(rows) / 2:
        times = pd.to_numeric(pd.Series([cells[0].replace(",", ".") for cells in rows]), errors="coerce")
        return len(rows) < _RISING or not times.is_monotonic_increasing
    is_counter = _COUNTER.fullmatch(headings[0]) is not None
    return is_counter and any(_is_fraction(next(filter(None, cells[1:]), "")) for cells in rows)


def _refuse_row_numbers(cells: Sequence[Line]) -> None:
    """Raise if the commas or spaces in a lone column of numbers may follow row numbers."""
    found = [start for _, text in cells if (start := re.match(r"([0-9]{1,9})([, ])", text))]
    if not found or len(found) < len(cells):
        return
    steps = {int(after[1]) - int(before[1]) for before, after in pairwise(found)}
    if steps == {1} or (len(found) >= _RISING and min(steps) > 0) or found[0][2] == SPACES:
        cause = f"{cells[0][1]!r} and the rows under it may be numbers, or may start with row numbers"
        advice = "give row numbers a heading, write plain numbers, or set decimal in a model file's [data]"
        raise fault(cells[0][0], f"{cause}; {advice}")

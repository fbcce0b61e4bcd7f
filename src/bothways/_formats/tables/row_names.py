"""Finding row names: a first column that has no heading, as R's ``write.table`` writes it.

The rows then have one cell more than the header. But so they do if a comma splits a number, or if each row
ends in a separator, and taking one case for another would shift every column.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

import pandas as pd

from bothways._formats.errors import error_at
from bothways._formats.tables.lines import SPACES, NumberedLine, is_blank, join_quoted_lines, split
from bothways._formats.tables.numbers import is_fraction
from bothways._problems.cases import folded

_FEWEST_RISING = 5  # So many rising numbers are more likely row numbers with some left out than chance.
_COUNTER = re.compile(r"\.?(id|index|no\.?|row|draw|iter|iteration|sample|step)", re.I)
_QUOTED = re.compile(r'(?:"(?:\\"|[^"])*+")++( *+.?)')  # A quoted cell, and what follows it.
_UNSPLIT = re.compile(r'\.|"-?[0-9]+,[0-9]+"')  # Either shows that no comma splits a number.
_THOUSANDS = re.compile(r",-?[1-9][0-9]{0,2},[0-9]{3}(\.[0-9]*)?(,|\s*$)")
_NOT_FROM_R = re.compile(r'"-?[0-9]*,[0-9]+"|("[^"]*+"[^"]?\s*+)++$')  # Numbers in quotes.


def has_row_names(
    table: Sequence[NumberedLine], headings: list[str], separator: str, numeric: bool, wanted: set[str]
) -> bool:
    """Return whether each row starts with a name that has no heading, or raise if that cannot be told.

    Such names are distinct, and are quoted or count from 0 or 1. ``table`` is the header and the first rows.
    ``wanted`` are the folded headings that the caller needs, and ``numeric`` says that they head numbers.
    """
    header, *texts = [
        text for _, text in join_quoted_lines(table, separator, strict=False) if not is_blank(text)
    ]
    rows = [split(text, separator) for text in texts]
    if separator == SPACES and header.rstrip("\n").count(SPACES) == len(headings) - 1:
        # Single spaces part the cells, so an empty cell shows only as one space more.
        for row, text in enumerate(texts):
            at_each_space = text.strip("\n").lstrip().split(SPACES)
            if len(rows[row]) == len(headings) and "" in at_each_space:
                rows[row] = at_each_space
    longer = [cells for cells in rows if len(cells) == len(headings) + 1]
    names = [cells[0] for cells in longer]
    if len(longer) <= len(rows) / 2 or len(set(names)) < len(names):
        return False
    is_counted = any(names == [str(start + row) for row in range(len(names))] for start in (0, 1))
    is_quoted = _starts_with_quoted_name(texts[0], separator, numeric)
    if separator == SPACES:
        has_empty_cell = all("" in cells for cells in longer)
    else:
        has_empty_cell = not any(cells[-1] for cells in longer)
    if not has_empty_cell:
        if is_quoted and '"' in header:
            return True
        may_be_split = separator == "," and numeric and _may_split_numbers(texts)
        return (is_quoted or is_counted) and not may_be_split
    # The empty cell may be a missing value, or may come from a spare separator.
    needs_last_column = numeric and folded(headings[-1]) in wanted and separator != SPACES
    is_aligned = _is_aligned(headings, longer) or needs_last_column
    is_named = is_quoted and is_counted and separator != SPACES
    if is_aligned != is_named:
        return is_named
    raise error_at(
        table[0][0],
        "the rows have one cell more than this header, and an empty one, so they may start with row names "
        f"such as {names[0]!r}; if they do, give those a heading, "
        f"and if not, delete the spare {separator!r} of each row",
    )


def refuse_possible_row_numbers(cells: Sequence[NumberedLine]) -> None:
    """Raise if a lone column of numbers such as ``1,5`` and ``2,7`` may be row numbers and then values."""
    starts = [start for _, text in cells if (start := re.match(r"([0-9]{1,9})([, ])", text))]
    if not starts or len(starts) < len(cells):
        return
    steps = {int(after[1]) - int(before[1]) for before, after in pairwise(starts)}
    is_rising = len(starts) >= _FEWEST_RISING and min(steps) > 0
    if steps == {1} or is_rising or starts[0][2] == SPACES:
        line, text = cells[0]
        cause = f"{text!r} and the rows under it may be numbers, or may start with row numbers"
        advice = "give row numbers a heading, write plain numbers, or set decimal in a model file's [data]"
        raise error_at(line, f"{cause}; {advice}")


def _starts_with_quoted_name(text: str, separator: str, numeric: bool) -> bool:
    """Return whether a row opens with a quoted cell and the separator, in the way that R quotes a name."""
    quoted = _QUOTED.match(text)
    if quoted is None or (numeric and _NOT_FROM_R.match(text)):
        return False
    return separator in quoted[1].replace("\t", f"\t{SPACES}")  # A tab counts as SPACES too.


def _may_split_numbers(texts: Sequence[str]) -> bool:
    """Return whether the rows' spare commas may be decimal marks, or may stand between thousands."""
    return not any(map(_UNSPLIT.search, texts)) or all(map(_THOUSANDS.search, texts))


def _is_aligned(headings: list[str], rows: Sequence[list[str]]) -> bool:
    """Return whether the rows' first cells must belong to the first heading, and so are no row names.

    Fractions must, unless they rise as times do. So must the cells under a heading such as "id", if fractions
    come next.
    """
    if sum(is_fraction(cells[0]) for cells in rows) > len(rows) / 2:
        times = pd.to_numeric(pd.Series([cells[0].replace(",", ".") for cells in rows]), errors="coerce")
        return len(rows) < _FEWEST_RISING or not times.is_monotonic_increasing
    is_counter = _COUNTER.fullmatch(headings[0]) is not None
    return is_counter and any(is_fraction(next(filter(None, cells[1:]), "")) for cells in rows)

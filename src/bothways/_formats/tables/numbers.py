"""Parsing numbers as spreadsheets write them: with a decimal point or comma, and perhaps in thousands.

A file's cells must settle which mark is which; nothing is guessed. A column is searched and converted as one
text, with a cell on each line, which is far quicker than cell by cell.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bothways._formats.errors import MAX_QUOTED, error_at

THOUSANDS_MARK = {".": ",", ",": "."}  # For each decimal mark.
NAN_WORDS = ("nan", "NaN", "NAN", "-nan", "NA")  # As samplers print it.
MISSING_WORDS = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "?", "-", "."])

_EXPONENT = r"(?:[eE][+-]?+[0-9]++)?+"
_LEADING = r"[1-9][0-9]{0,2}"  # The digits before the first thousands mark.
_NOT_FINITE = rf"[+-]?(?i:inf(?:inity)?|nan)|{'|'.join(NAN_WORDS)}"
_GAPS = " \xa0\u2009\u202f'’"  # Between thousands, these can mean nothing else.
_GAP = f"[{_GAPS}]"
_SPACED = re.compile(rf"^[+-]?{_LEADING}(?:{_GAP}[0-9]{{3}})+(?:[.,][0-9]*)?$", re.M)
# Any number, and whatever is grouped like one, as in 1,25,600.
_NUMERAL = re.compile(
    rf"[-+−]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+){_EXPONENT}|{_NOT_FINITE}"
    rf"|[-+−]?[0-9]{{1,3}}(?:(?:[.,]|{_GAP})[0-9]{{2,3}})*(?:[.,]|{_GAP})[0-9]{{3}}(?:[.,][0-9]*)?"
)


class _Cell(NamedTuple):
    line: int
    heading: str
    text: str


def is_number(cell: str) -> bool:
    """Return whether a cell is meant as a number, however it is marked."""
    return _NUMERAL.fullmatch(cell) is not None


def is_fraction(cell: str) -> bool:
    """Return whether a cell is a number, and not a plain integer."""
    return is_number(cell) and not cell.lstrip("-").isdigit()


@dataclass(frozen=True)
class NumberColumn:
    """Cells that should be numbers, not yet converted.

    ``text`` has a cell on each line, and ``lines`` has the line of the file that each came from.
    """

    name: str
    lines: pd.Index
    text: str

    @classmethod
    def of(cls, name: str, cells: pd.Series) -> "NumberColumn":
        """Return the column of some text cells that are indexed by their lines."""
        text = "\n".join([cell.strip().replace("\n", "\r") for cell in cells.tolist()]).replace("−", "-")
        if any(gap in text for gap in _GAPS):
            text = _SPACED.sub(lambda match: re.sub(_GAP, "", match[0]), text)
        return cls(name, cells.index, text)

    def first(self, pattern: str) -> _Cell | None:
        """Return the first cell that matches a pattern in full, if any does."""
        match = re.search(rf"^(?:{pattern})$", self.text, re.M)
        if match is None:
            return None
        row = self.text.count("\n", 0, match.start())
        return _Cell(self.lines[row], self.name, match[0])


@dataclass(frozen=True)
class Notation:
    """A file's decimal mark, and whether the other mark may stand between thousands."""

    decimal: str
    is_grouped: bool

    def convert(self, column: NumberColumn, *, finite: bool) -> np.ndarray:
        """Return a column's floats. Unless they must be ``finite``, ``nan`` and ``inf`` are numbers too."""
        mark = self.decimal
        thousands = THOUSANDS_MARK[mark]
        grouped = rf"{_LEADING}(?:[{thousands}][0-9]{{3}})++|" if self.is_grouped else ""
        number = rf"[+-]?+(?:(?:{grouped}[0-9]++)(?:[{mark}][0-9]*+)?+|[{mark}][0-9]++){_EXPONENT}"
        allowed = number if finite else f"{number}|{_NOT_FINITE}"
        valid = re.match(rf"(?:(?:{allowed})\n)*+", f"{column.text}\n")
        if valid and valid.end() <= len(column.text):
            line = column.lines[column.text.count("\n", 0, valid.end())]
            bad_cell = column.text[valid.end() :].partition("\n")[0]
            raise error_at(line, column.name, self._complaint(bad_cell))
        words = (
            column.text.replace(thousands, "").replace(mark, ".").replace("NAN", "NA").replace("NA", "nan")
        )
        values = np.array(words.split("\n"), float)
        if finite and np.isinf(values).any():
            raise error_at(
                column.lines[np.isinf(values).argmax()], column.name, "this is too large for a float"
            )
        return values

    def _complaint(self, cell: str) -> str:
        """Return why a cell is not a number in this notation, and what to do."""
        if cell.lower() in MISSING_WORDS:
            shown = f", {cell!r}" if cell else ""
            return f"this row has a missing value{shown}; fill it in or delete the row"
        if is_number(cell) and any(mark in cell for mark in THOUSANDS_MARK):
            return f'{cell!r} does not fit the decimal mark "{self.decimal}"; write all numbers in one way'
        return f"{cell[:MAX_QUOTED]!r} is not a number; write plain numbers, without units, spaces or notes"


def notation_of(columns: Sequence[NumberColumn], doubt_points: bool, advice: str) -> Notation:
    """Return the one notation that a file's cells allow. If they allow two, raise with ``advice``.

    ``1,234`` alone has two readings. With ``doubt_points``, so has ``1.234``.
    """
    marked = {mark: [column for column in columns if mark in column.text] for mark in THOUSANDS_MARK}
    # A cell with two marks, such as 1,234,567 or 1,234.5, settles the matter.
    for mark, thousands in THOUSANDS_MARK.items():
        group = rf"[{thousands}][0-9]{{3}}"
        grouped = (column for column in marked[thousands] if re.search(rf"{group}[.,]", column.text))
        if _first_match(grouped, rf"[+-]?{_LEADING}(?:{group})+(?:{group}|[{mark}][0-9]+)"):
            return Notation(mark, is_grouped=True)
    fractions = {mark: rf"[+-]?[0-9]*[{mark}][0-9]+{_EXPONENT}" for mark in THOUSANDS_MARK}
    examples = {
        mark: cell for mark in THOUSANDS_MARK if (cell := _first_match(marked[mark], fractions[mark]))
    }
    if not examples:
        return Notation(".", is_grouped=False)
    if len(examples) > 1:
        earlier, later = sorted(examples.values())
        cause = f"{later.text!r} has another decimal mark than {earlier.text!r} on line {earlier.line}"
        raise error_at(later.line, later.heading, f"{cause}; {advice}")
    [(mark, cell)] = examples.items()
    is_doubtful = mark == "," or doubt_points
    unlike_thousands = rf"(?![+-]?{_LEADING}.[0-9]{{3}}$){fractions[mark]}"
    if is_doubtful and not _first_match(marked[mark], unlike_thousands):
        readings = f"{cell.text.replace(mark, '')} or {cell.text.replace(mark, '.')}"
        raise error_at(cell.line, cell.heading, f"{cell.text!r} could be {readings}; {advice}")
    return Notation(mark, is_grouped=False)


def _first_match(columns: Iterable[NumberColumn], pattern: str) -> _Cell | None:
    return next(filter(None, (column.first(pattern) for column in columns)), None)

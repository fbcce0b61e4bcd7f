"""Numbers as spreadsheets write them: with a decimal point or comma, perhaps in thousands, and never a guess.

A column is searched and converted as one text, with a cell on each line, which is far quicker than by cells.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bothways._formats.networks.draft import fault

MARKS = {".": ",", ",": "."}  # Each decimal mark, and the mark that goes with it between thousands.
NAN = ("nan", "NaN", "NAN", "-nan", "NA")  # As samplers print it.
MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "?", "-", "."])
SHOWN = 40  # The most characters of a cell that a message quotes.

_EXPONENT = r"(?:[eE][+-]?+[0-9]++)?+"
_LEADING = r"[1-9][0-9]{0,2}"
_NOT_FINITE = rf"[+-]?(?i:inf(?:inity)?|nan)|{'|'.join(NAN)}"
_GAPS = " \xa0\u2009\u202f'’"  # Between thousands, these can mean nothing else.
_GAP = f"[{_GAPS}]"
_SPACED = re.compile(rf"^[+-]?{_LEADING}(?:{_GAP}[0-9]{{3}})+(?:[.,][0-9]*)?$", re.M)
# Any number, and whatever is grouped like one, as in 1,25,600.
_NUMERAL = re.compile(
    rf"[-+−]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+){_EXPONENT}|{_NOT_FINITE}"
    rf"|[-+−]?[0-9]{{1,3}}(?:(?:[.,]|{_GAP})[0-9]{{2,3}})*(?:[.,]|{_GAP})[0-9]{{3}}(?:[.,][0-9]*)?"
)

Cell = tuple[int, str, str]  # A line, a heading and a text.


def is_number(cell: str) -> bool:
    """Return whether a cell is meant as a number, however it is marked."""
    return _NUMERAL.fullmatch(cell) is not None


@dataclass(frozen=True)
class Column:
    """Cells that should be numbers: a heading, the file's line for each cell, and a line of text for each."""

    name: str
    lines: pd.Index
    text: str

    @classmethod
    def of(cls, name: str, cells: pd.Series) -> "Column":
        """Return the column of some text cells that are indexed by their lines."""
        text = "\n".join([cell.strip().replace("\n", "\r") for cell in cells.tolist()]).replace("−", "-")
        if any(gap in text for gap in _GAPS):
            text = _SPACED.sub(lambda found: re.sub(_GAP, "", found[0]), text)
        return cls(name, cells.index, text)

    def first(self, pattern: str) -> Cell | None:
        """Return the first cell that matches a pattern in full, if any does."""
        found = re.search(rf"^(?:{pattern})$", self.text, re.M)
        return (self.lines[self.text.count("\n", 0, found.start())], self.name, found[0]) if found else None


@dataclass(frozen=True)
class Notation:
    """A file's decimal mark, and whether the other mark may stand between thousands."""

    decimal: str
    is_grouped: bool

    def convert(self, column: Column, *, finite: bool) -> np.ndarray:
        """Return a column's floats. Unless they must be ``finite``, ``nan`` and ``inf`` are numbers too."""
        mark, other = self.decimal, MARKS[self.decimal]
        grouped = rf"{_LEADING}(?:[{other}][0-9]{{3}})++|" if self.is_grouped else ""
        number = rf"[+-]?+(?:(?:{grouped}[0-9]++)(?:[{mark}][0-9]*+)?+|[{mark}][0-9]++){_EXPONENT}"
        allowed = number if finite else f"{number}|{_NOT_FINITE}"
        valid = re.match(rf"(?:(?:{allowed})\n)*+", f"{column.text}\n")
        if valid and valid.end() <= len(column.text):
            line = column.lines[column.text.count("\n", 0, valid.end())]
            raise fault(line, column.name, self._complaint(column.text[valid.end() :].partition("\n")[0]))
        words = column.text.replace(other, "").replace(mark, ".").replace("NAN", "NA").replace("NA", "nan")
        values = np.array(words.split("\n"), float)
        if finite and np.isinf(values).any():
            raise fault(column.lines[np.isinf(values).argmax()], column.name, "this is too large for a float")
        return values

    def _complaint(self, cell: str) -> str:
        if cell.lower() in MISSING:
            shown = f", {cell!r}" if cell else ""
            return f"this row has a missing value{shown}; fill it in or delete the row"
        if is_number(cell) and any(mark in cell for mark in MARKS):
            return f'{cell!r} does not fit the decimal mark "{self.decimal}"; write all numbers in one way'
        return f"{cell[:SHOWN]!r} is not a number; write plain numbers, without units, spaces or notes"


def notation_of(columns: Sequence[Column], doubt_points: bool, advice: str) -> Notation:
    """Return the one notation that a file's cells allow. If they allow two, refuse and advise ``advice``.

    ``1,234`` alone has two readings. With ``doubt_points``, so has ``1.234``.
    """
    marked = {mark: [column for column in columns if mark in column.text] for mark in MARKS}
    for mark, other in MARKS.items():
        group = rf"[{other}][0-9]{{3}}"
        grouped = (each for each in marked[other] if re.search(rf"{group}[.,]", each.text))
        if _first(grouped, rf"[+-]?{_LEADING}(?:{group})+(?:{group}|[{mark}][0-9]+)"):
            return Notation(mark, is_grouped=True)
    fractions = {mark: rf"[+-]?[0-9]*[{mark}][0-9]+{_EXPONENT}" for mark in MARKS}
    seen = {mark: cell for mark in MARKS if (cell := _first(marked[mark], fractions[mark]))}
    if len(seen) > 1:
        (other_line, _, other), (line, name, text) = sorted(seen.values())
        raise fault(
            line, name, f"{text!r} has another decimal mark than {other!r} on line {other_line}; {advice}"
        )
    for mark, (line, name, text) in seen.items():
        is_doubtful = mark == "," or doubt_points
        if is_doubtful and not _first(marked[mark], rf"(?![+-]?{_LEADING}.[0-9]{{3}}$){fractions[mark]}"):
            readings = f"{text.replace(mark, '')} or {text.replace(mark, '.')}"
            raise fault(line, name, f"{text!r} could be {readings}; {advice}")
    return Notation(next(iter(seen), "."), is_grouped=False)


def _first(columns: Iterable[Column], pattern: str) -> Cell | None:
    return next(filter(None, (column.first(pattern) for column in columns)), None)

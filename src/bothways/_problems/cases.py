"""Tables of cases: a column for each variable that may be observed, and a state or a blank in each cell.

Spreadsheets and pandas change what they hold: ``TRUE`` becomes ``True``, and ``1`` beside a blank becomes
``1.0``. So a cell that is not a state as it stands is the one state that it could have been.
"""

import math
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bothways._core.errors import BothwaysError, unknown

# How R, Weka, Netica and pandas write a missing value. A state with such a name comes first.
BLANKS = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "?", "*"])
# The states that ``pandas.read_csv`` turns into missing values, unless it is told not to.
LOST_BY_PANDAS = frozenset(["None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan"])


class Spelling(dict[Any, int]):
    """The index of the state that a cell stands for, with one past the last for a blank."""

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__((label, index) for index, label in enumerate(labels))
        self._labels = labels

    def __missing__(self, cell: Any) -> int:
        text = str(cell).strip()
        for form in (str.strip, folded, _number):
            wanted = form(text)
            if len(found := [i for i, label in enumerate(self._labels) if form(label) == wanted]) == 1:
                return self.setdefault(cell, found[0])
        if folded(text) not in BLANKS:
            raise unknown("state", text, self._labels)
        return self.setdefault(cell, len(self._labels))


def folded(text: str) -> str:
    """The text without its letter case and spacing."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan  # Which equals nothing.


def column_variables(headings: Iterable[Any], states: Mapping[str, Any]) -> list[str | None]:
    """The variable that each column names, exactly or but for letter case and spacing, or None."""
    near: dict[str, list[str]] = {}
    for name in states:
        near.setdefault(folded(name), []).append(name)
    matches = ([text] if text in states else near.get(folded(text), []) for text in map(str, headings))
    return [found[0] if len(found) == 1 else None for found in matches]


class Cases:
    """A table whose columns are known variables. Its cells are read a block of rows at a time."""

    def __init__(self, table: Any, states: Mapping[str, Sequence[str]]) -> None:
        frame = _frame(table)
        self.index, self._states = frame.index, states
        self.columns: dict[str, pd.Series] = {}
        for (heading, column), name in zip(frame.items(), column_variables(frame, states), strict=True):
            if name is None:
                cause = unknown("variable", heading, states, where="cases")
                raise BothwaysError(f"{cause} (drop a column that is no variable, or make it the index)")
            if name in self.columns:
                raise BothwaysError(f"cases: two columns are both {name}; keep one")
            self.columns[name] = column
        _warn_of_lost_states(self.columns, states)

    def codes(self, rows: slice) -> dict[str, np.ndarray]:
        """The state indices in some rows of each column, with one past the last for a blank."""
        return {name: self._codes(name, rows) for name in self.columns}

    def row_text(self, row: int) -> str:
        """A row by its position and its label."""
        return f"row {row + 1} (index {self.index[row]})"

    def _codes(self, name: str, rows: slice) -> np.ndarray:
        labels, indices = self._states[name], []
        try:
            codes, cells = self.columns[name].array[rows].factorize()
        except TypeError:
            raise BothwaysError(f"cases: {name}: each cell must hold one state, or be blank") from None
        spelling = Spelling(labels)
        for code, cell in enumerate(cells):
            try:
                indices.append(spelling[str(cell)])
            except BothwaysError as error:
                row = rows.start + int(np.argmax(codes == code))
                raise BothwaysError(f"cases: {self.row_text(row)}: {name}: {error}") from None
        return np.array([*indices, len(labels)], np.min_scalar_type(len(labels))).take(codes)


def _frame(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    form = "cases must be a DataFrame, a dict of columns, a list of dicts or the path of a CSV file"
    if isinstance(table, Mapping) or (isinstance(table, list) and all(isinstance(r, Mapping) for r in table)):
        try:
            return pd.DataFrame(table, dtype=object)
        except (TypeError, ValueError) as error:
            raise BothwaysError(f"{form} ({error})") from None
    raise BothwaysError(f"{form}, not {type(table).__name__}")


def _warn_of_lost_states(columns: Mapping[str, pd.Series], states: Mapping[str, Sequence[str]]) -> None:
    """If any such state shows in the table, pandas has lost none."""
    at_risk = {v: column for v, column in columns.items() if LOST_BY_PANDAS.intersection(states[v])}
    if any(column.dtype == "category" or column.isin(LOST_BY_PANDAS).any() for column in at_risk.values()):
        return
    if name := next((v for v, column in at_risk.items() if column.hasnans), None):
        state = min(LOST_BY_PANDAS.intersection(states[name]))
        warnings.warn(
            f"cases: {name} has blanks and never its state {state!r}, which "
            "pandas reads as a blank; if the table came from a file, pass its path instead",
            stacklevel=4,
        )

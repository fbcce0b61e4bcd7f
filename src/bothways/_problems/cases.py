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
    """A dict from a cell to the index of the state that it stands for, filled in as cells are looked up.

    A blank has the index one past the last state's.
    """

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__((label, index) for index, label in enumerate(labels))
        self._labels = labels

    def __missing__(self, cell: Any) -> int:
        """Match a cell to one state: as it stands, then but for case and spacing, then as a number."""
        text = str(cell).strip()
        for normalise in (str.strip, folded, _number_or_nan):
            normal = normalise(text)
            matches = [index for index, label in enumerate(self._labels) if normalise(label) == normal]
            if len(matches) == 1:
                return self.setdefault(cell, matches[0])
        if folded(text) not in BLANKS:
            raise unknown("state", text, self._labels)
        return self.setdefault(cell, len(self._labels))


def folded(text: str) -> str:
    """Return the text in lower case and with single spaces, for comparing spellings."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _number_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan  # Which equals nothing.


def column_variables(headings: Iterable[Any], states: Mapping[str, Any]) -> list[str | None]:
    """Return the variable that each heading names, exactly or but for letter case and spacing, or None."""
    names_by_folded: dict[str, list[str]] = {}
    for name in states:
        names_by_folded.setdefault(folded(name), []).append(name)
    variables: list[str | None] = []
    for heading in map(str, headings):
        matches = [heading] if heading in states else names_by_folded.get(folded(heading), [])
        variables.append(matches[0] if len(matches) == 1 else None)
    return variables


class EvidenceTable:
    """A table whose columns are known variables. Its cells are read a block of rows at a time."""

    def __init__(self, table: Any, states: Mapping[str, Sequence[str]]) -> None:
        frame = _as_data_frame(table)
        self.index = frame.index
        self._states = states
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
        """Return the state indices in some rows of each column, with one past the last state for a blank."""
        return {name: self._codes(name, rows) for name in self.columns}

    def row_text(self, row: int) -> str:
        """Return a row's position and label, for a message."""
        return f"row {row + 1} (index {self.index[row]})"

    def _codes(self, name: str, rows: slice) -> np.ndarray:
        """Return the state indices in some rows of one column. Each distinct cell is matched only once."""
        labels = self._states[name]
        try:
            codes, cells = self.columns[name].array[rows].factorize()
        except TypeError:
            raise BothwaysError(f"cases: {name}: each cell must hold one state, or be blank") from None
        spelling = Spelling(labels)
        indices = []
        for code, cell in enumerate(cells):
            try:
                indices.append(spelling[str(cell)])
            except BothwaysError as error:
                row = rows.start + int(np.argmax(codes == code))
                raise BothwaysError(f"cases: {self.row_text(row)}: {name}: {error}") from None
        # pandas gives a missing value the code -1, which takes the entry that is added last.
        return np.array([*indices, len(labels)], np.min_scalar_type(len(labels))).take(codes)


def _as_data_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    advice = "cases must be a DataFrame, a dict of columns, a list of dicts or the path of a CSV file"
    is_list_of_dicts = isinstance(table, list) and all(isinstance(row, Mapping) for row in table)
    if isinstance(table, Mapping) or is_list_of_dicts:
        try:
            return pd.DataFrame(table, dtype=object)
        except (TypeError, ValueError) as error:
            raise BothwaysError(f"{advice} ({error})") from None
    raise BothwaysError(f"{advice}, not {type(table).__name__}")


def _warn_of_lost_states(columns: Mapping[str, pd.Series], states: Mapping[str, Sequence[str]]) -> None:
    """Warn if ``pandas.read_csv`` may have turned a state such as "None" into blanks.

    If any such state shows in the table, pandas has lost none.
    """
    at_risk = {name: column for name, column in columns.items() if LOST_BY_PANDAS.intersection(states[name])}
    if any(column.dtype == "category" or column.isin(LOST_BY_PANDAS).any() for column in at_risk.values()):
        return
    if suspect := next((name for name, column in at_risk.items() if column.hasnans), None):
        state = min(LOST_BY_PANDAS.intersection(states[suspect]))
        warnings.warn(
            f"cases: {suspect} has blanks and never its state {state!r}, which "
            "pandas reads as a blank; if the table came from a file, pass its path instead",
            stacklevel=4,
        )

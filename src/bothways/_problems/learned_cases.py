"""The cases from which a network is learned: their columns, their blanks, and any states that they imply."""

import difflib
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from decimal import Decimal
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bothways._core.errors import BothwaysError, unknown
from bothways._problems import values
from bothways._problems.cases import BLANKS, LOST_BY_PANDAS, Spelling, folded

BLANK = -1  # The code of a cell that was not seen.

_GAPS = ("None", "nan", "<NA>", "NaT", "--")  # As Python, pandas and masked arrays print them.
# Without declared states, these may be either. The first are read as blanks, and the second as states.
_DOUBTFUL_BLANKS = ("na", "n/a", "*")
_DOUBTFUL_STATES = ("none", "null", "missing", "\\n", ".", "-", "--", "-99", "-999", "total")
# A column with more values than this, and fewer than two cells for each, holds labels or measurements.
_FEW_STATES = 8
# Headings, folded, under which other programs give the number of times that each row occurs.
WEIGHTS = frozenset(["weight", "weights", "_weight", "count", "counts", "freq", "frequency", "numcases"])
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")
_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)\.0")  # One blank makes pandas hold whole numbers so.

Columns = Mapping[str, Any]


def columns_of(cases: Any, names: Sequence[str] | None, known: Sequence[str]) -> Columns:
    """Return the named columns of a table, or else all, of which the ``known`` ones are surely variables."""
    if isinstance(cases, str | PathLike):
        from bothways._formats.tables.columns import read_columns, read_headings

        cases = read_columns(cases, names or read_headings(cases, known), numeric=False, also=WEIGHTS)
    if isinstance(cases, list) and all(isinstance(case, Mapping) for case in cases):
        cases = _from_records(cases, names)
    if not hasattr(cases, "keys"):
        raise BothwaysError(
            "cases must be a DataFrame, a dict of columns, a list of dicts or the path of a CSV file"
        )
    variables = known if names is None else names
    for heading in cases.keys():  # noqa: SIM118  # Not every table iterates over its headings.
        if folded(str(heading)) in WEIGHTS and heading not in variables:
            warnings.warn(
                f"cases: {heading!r} is not read as a weight, and each row is one case; "
                "repeat each row so many times, or drop the column",
                stacklevel=1,
            )
    columns = {}
    for name in cases.keys() if names is None else names:
        if name not in cases:
            cause = unknown("column", name, map(str, cases), where="cases")
            raise BothwaysError(f"{cause} (a variable that was never seen needs a column of blanks)")
        cells = columns[name] = cases[name]
        is_listed = isinstance(cells, Collection) and not isinstance(cells, str | Mapping | Set)
        if not is_listed or getattr(cells, "ndim", 1) != 1:
            raise BothwaysError(f"cases: {name} must be one column of state labels")
    if len(lengths := {len(cells) for cells in columns.values()}) > 1:
        raise BothwaysError(f"cases: the columns have {min(lengths)} to {max(lengths)} rows; make them equal")
    return columns


def states_in(name: str, cells: Any) -> list[str]:
    """Return the states that a column shows, sorted; or the categories of a categorical, in their order."""
    categories = _categories(cells)
    texts = map(_text, _listed(cells) if categories is None else categories)
    filled = [text.strip() for text in texts if text is not None]
    labels = []
    for text in dict.fromkeys(filled):
        is_blank = folded(text) in BLANKS
        if folded(text) in (_DOUBTFUL_BLANKS if is_blank else _DOUBTFUL_STATES):
            warnings.warn(
                f"cases: {name}: {text!r} is read as a {'blank' if is_blank else 'state'}; "
                f"give the states of {name} to say whether it is one of them",
                stacklevel=1,
            )
        if not is_blank:
            labels.append(str(int(whole[1])) if (whole := _WHOLE_FLOAT.fullmatch(text)) else text)
    labels = list(dict.fromkeys(labels))
    _refuse_unlikely_states(name, labels, len(filled) if categories is None else None)
    return _in_order(labels) if categories is None else labels


def codes_of(name: str, cells: Any, labels: Sequence[str]) -> np.ndarray:
    """Return the index of each cell's state, or ``BLANK``."""
    spelling, found = Spelling(labels), []
    for cell in _listed(cells):
        try:
            found.append(spelling[cell] if type(cell) is str else _code(cell, spelling))
        except BothwaysError as error:
            raise BothwaysError(f"cases: {name}: {values.row_text(cells, len(found))}: {error}") from None
    for text, code in spelling.items():
        if code < len(labels) and folded(text) in BLANKS and text.strip() != labels[code].strip():
            raise BothwaysError(
                f"cases: {name}: {text!r} may be a blank or the state {labels[code]!r}; "
                "spell it as the state, or leave the cell empty"
            )
    codes = np.array(found, np.int32)
    if (codes == BLANK).any():
        _refuse_lost_states(name, cells, labels, codes)
    return np.where(codes == len(labels), BLANK, codes)


def _code(cell: object, spelling: Spelling) -> int:
    if (text := _text(cell)) is None:
        return BLANK
    if isinstance(cell, list | tuple | np.ndarray):
        raise BothwaysError("it holds a list; each case has one state label")
    return spelling[text]


def _from_records(records: list[Mapping[str, Any]], names: Sequence[str] | None) -> Columns:
    """A key that a case lacks is a blank, unless the case seems to have misspelt it."""
    keys = dict.fromkeys(key for record in records for key in record)
    for key in [] if names is None else [key for key in keys if key not in names]:
        lacking = {name for record in records if key in record for name in names or () if name not in record}
        if difflib.get_close_matches(folded(str(key)), list(map(folded, lacking)), cutoff=0.8):
            raise unknown("variable", key, sorted(lacking), where="cases")
    return {key: [record.get(key) for record in records] for key in (keys if records else names or ())}


def _text(cell: object) -> str | None:
    """None for a gap, which must not pass for a state that is called "None"."""
    text = str(cell)
    return None if text in _GAPS and not isinstance(cell, str) else text


def _listed(cells: Any) -> Iterable[Any]:
    """Return the cells as they print. To iterate over pandas' columns would change some."""
    if (categories := _categories(cells)) is not None:  # Beside a blank, (0, 3] would become (0.0, 3.0].
        labels = [*categories, np.nan]
        return [labels[code] for code in getattr(cells, "cat", cells).codes]
    if str(getattr(cells, "dtype", None)) == "float32":  # 0.1 would gain digits.
        return np.asanyarray(cells)
    return cells  # type: ignore[no-any-return]


def _categories(cells: Any) -> Iterable[Any] | None:
    dtype = getattr(cells, "dtype", None)
    return dtype.categories if isinstance(dtype, pd.CategoricalDtype) else None


def _in_order(labels: list[str]) -> list[str]:
    try:
        return sorted(labels, key=float)
    except ValueError:
        return sorted(labels)


def _refuse_unlikely_states(name: str, labels: list[str], filled: int | None) -> None:
    """``filled`` is the number of cells that showed the labels, or None if they are categories."""
    if len(labels) < 2:
        shown = f"only the state {labels[0]!r}" if labels else "no state"
        raise BothwaysError(f"cases: {name} shows {shown}; give its states")
    if filled is not None and len(labels) > max(_FEW_STATES, filled / 2):
        raise BothwaysError(
            f"cases: {name} has {len(labels):,} different values in {filled:,} cells, so it seems to hold "
            "labels or measurements; drop the column, or give the states"
        )
    seen: dict[str | Decimal, str] = {}
    for label in labels:
        meaning = Decimal(label) if _NUMBER.fullmatch(label) else folded(label)
        if (first := seen.setdefault(meaning, label)) != label:
            raise BothwaysError(f"cases: {name} has both {first!r} and {label!r}; give its states")


def _refuse_lost_states(name: str, cells: Any, labels: Sequence[str], codes: np.ndarray) -> None:
    """``pandas.read_csv`` turns a state such as "None" into NaN, which would be learned from as a blank."""
    at_risk = [label for label in labels if label in LOST_BY_PANDAS]
    categories = _categories(cells)
    shown = [labels[code] for code in np.unique(codes) if 0 <= code < len(labels)]
    if not at_risk or not set(at_risk).isdisjoint(shown if categories is None else categories):
        return
    if any(cell is not None and _text(cell) is None for cell in cells):
        raise BothwaysError(
            f"cases: {name} has missing values and never its state {at_risk[0]!r}, which pandas reads as "
            'missing; pass the path of the file instead or, if they are blanks, fill them with ""'
        )

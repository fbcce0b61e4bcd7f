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
_MISSPELLING_SIMILARITY = 0.8  # A key that is this like a variable's name, by difflib's ratio, misspells it.
# Headings, folded, under which other programs give the number of times that each row occurs.
WEIGHT_HEADINGS = frozenset(
    ["weight", "weights", "_weight", "count", "counts", "freq", "frequency", "numcases"]
)
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?")
_INTEGER_AS_FLOAT = re.compile(r"(-?[0-9]+)\.0")  # One blank makes pandas hold whole numbers so.

CaseColumns = Mapping[str, Any]  # The cells of each variable, in a list, an array or a Series.


def columns_of(cases: Any, names: Sequence[str] | None, known: Sequence[str]) -> CaseColumns:
    """Return the columns of a table that have these ``names``, or all its columns if that is None.

    In the second case, ``known`` lists the headings that are surely variables. They serve to find the header
    of a file, and are not mistaken for a column of weights.
    """
    if isinstance(cases, str | PathLike):
        from bothways._formats.tables.columns import read_columns, read_headings

        cases = read_columns(cases, names or read_headings(cases, known), numeric=False, also=WEIGHT_HEADINGS)
    if isinstance(cases, list) and all(isinstance(case, Mapping) for case in cases):
        cases = _from_records(cases, names)
    if not hasattr(cases, "keys"):
        raise BothwaysError(
            "cases must be a DataFrame, a dict of columns, a list of dicts or the path of a CSV file"
        )
    variables = known if names is None else names
    for heading in cases.keys():  # noqa: SIM118  # Not every table iterates over its headings.
        if folded(str(heading)) in WEIGHT_HEADINGS and heading not in variables:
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
        cells = cases[name]
        is_listed = isinstance(cells, Collection) and not isinstance(cells, str | Mapping | Set)
        if not is_listed or getattr(cells, "ndim", 1) != 1:
            raise BothwaysError(f"cases: {name} must be one column of state labels")
        columns[name] = cells
    lengths = {len(cells) for cells in columns.values()}
    if len(lengths) > 1:
        raise BothwaysError(f"cases: the columns have {min(lengths)} to {max(lengths)} rows; make them equal")
    return columns


def states_in(name: str, cells: Any) -> list[str]:
    """Return the states that a column shows, sorted; or the categories of a categorical, in their order."""
    categories = _categories(cells)
    texts = map(_cell_text, _cells_as_printed(cells) if categories is None else categories)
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
            integer = _INTEGER_AS_FLOAT.fullmatch(text)
            labels.append(str(int(integer[1])) if integer else text)
    labels = list(dict.fromkeys(labels))
    _refuse_unlikely_states(name, labels, len(filled) if categories is None else None)
    return _sorted_labels(labels) if categories is None else labels


def codes_of(name: str, cells: Any, labels: Sequence[str]) -> np.ndarray:
    """Return the index of each cell's state, or ``BLANK``."""
    spelling = Spelling(labels)
    indices: list[int] = []
    for cell in _cells_as_printed(cells):
        try:
            indices.append(spelling[cell] if type(cell) is str else _cell_code(cell, spelling))
        except BothwaysError as error:
            raise BothwaysError(f"cases: {name}: {values.row_text(cells, len(indices))}: {error}") from None
    for text, code in spelling.items():
        if code < len(labels) and folded(text) in BLANKS and text.strip() != labels[code].strip():
            raise BothwaysError(
                f"cases: {name}: {text!r} may be a blank or the state {labels[code]!r}; "
                "spell it as the state, or leave the cell empty"
            )
    codes = np.array(indices, np.int32)
    if (codes == BLANK).any():
        _refuse_lost_states(name, cells, labels, codes)
    return np.where(codes == len(labels), BLANK, codes)


def _cell_code(cell: object, spelling: Spelling) -> int:
    """Return the state index of a cell that is not plain text, or ``BLANK`` for a missing value."""
    if (text := _cell_text(cell)) is None:
        return BLANK
    if isinstance(cell, list | tuple | np.ndarray):
        raise BothwaysError("it holds a list; each case has one state label")
    return spelling[text]


def _from_records(records: list[Mapping[str, Any]], names: Sequence[str] | None) -> CaseColumns:
    """Return a list of dicts as columns. A key that a case lacks is a blank, unless it seems misspelt."""
    if not records:
        return {name: [] for name in names or ()}
    keys = dict.fromkeys(key for record in records for key in record)
    if names is not None:
        for key in keys:
            if key not in names:
                _refuse_misspelt_key(key, records, names)
    return {key: [record.get(key) for record in records] for key in keys}


def _refuse_misspelt_key(key: Any, records: list[Mapping[str, Any]], names: Sequence[str]) -> None:
    """Refuse a key that is no variable, if it is much like one that is missing from a case with that key."""
    lacking = {name for record in records if key in record for name in names if name not in record}
    candidates = list(map(folded, lacking))
    if difflib.get_close_matches(folded(str(key)), candidates, cutoff=_MISSPELLING_SIMILARITY):
        raise unknown("variable", key, sorted(lacking), where="cases")


def _cell_text(cell: object) -> str | None:
    """Return a cell as text, or None for a missing value, which must not pass for a state called "None"."""
    text = str(cell)
    return None if text in _GAPS and not isinstance(cell, str) else text


def _cells_as_printed(cells: Any) -> Iterable[Any]:
    """Return the cells as they print. To iterate over pandas' columns would change some."""
    if (categories := _categories(cells)) is not None:  # Beside a blank, (0, 3] would become (0.0, 3.0].
        labels = [*categories, np.nan]
        return [labels[code] for code in getattr(cells, "cat", cells).codes]
    if str(getattr(cells, "dtype", None)) == "float32":  # 0.1 would gain digits.
        return np.asanyarray(cells)
    return cells  # type: ignore[no-any-return]


def _categories(cells: Any) -> Iterable[Any] | None:
    """Return the categories of a pandas categorical, or None for any other column."""
    dtype = getattr(cells, "dtype", None)
    return dtype.categories if isinstance(dtype, pd.CategoricalDtype) else None


def _sorted_labels(labels: list[str]) -> list[str]:
    """Return labels in numerical order if all are numbers, and otherwise in alphabetical order."""
    try:
        return sorted(labels, key=float)
    except ValueError:
        return sorted(labels)


def _refuse_unlikely_states(name: str, labels: list[str], filled_count: int | None) -> None:
    """Refuse labels that are too few or too many to be a variable's states, or that spell one state twice.

    ``filled_count`` is the number of cells that showed the labels, or None if they are categories.
    """
    if len(labels) < 2:
        shown = f"only the state {labels[0]!r}" if labels else "no state"
        raise BothwaysError(f"cases: {name} shows {shown}; give its states")
    if filled_count is not None and len(labels) > max(_FEW_STATES, filled_count / 2):
        raise BothwaysError(
            f"cases: {name} has {len(labels):,} different values in {filled_count:,} cells, so it seems to "
            "hold labels or measurements; drop the column, or give the states"
        )
    label_by_meaning: dict[str | Decimal, str] = {}
    for label in labels:
        meaning = Decimal(label) if _NUMBER.fullmatch(label) else folded(label)
        if (first := label_by_meaning.setdefault(meaning, label)) != label:
            raise BothwaysError(f"cases: {name} has both {first!r} and {label!r}; give its states")


def _refuse_lost_states(name: str, cells: Any, labels: Sequence[str], codes: np.ndarray) -> None:
    """Refuse a column in which ``pandas.read_csv`` may have turned a state such as "None" into NaN.

    Those cells would be learned from as blanks.
    """
    at_risk = [label for label in labels if label in LOST_BY_PANDAS]
    categories = _categories(cells)
    shown = [labels[code] for code in np.unique(codes) if 0 <= code < len(labels)]
    if not at_risk or not set(at_risk).isdisjoint(shown if categories is None else categories):
        return
    if any(cell is not None and _cell_text(cell) is None for cell in cells):
        raise BothwaysError(
            f"cases: {name} has missing values and never its state {at_risk[0]!r}, which pandas reads as "
            'missing; pass the path of the file instead or, if they are blanks, fill them with ""'
        )

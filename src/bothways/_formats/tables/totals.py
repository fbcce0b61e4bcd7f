"""Finding rows that sum up the others, as spreadsheets add them. Read as data, they would change the answer.

A summary is known by its label, such as "Total", or by matching the sum or the mean of the rows above it more
closely than a datum would by chance.
"""

import math
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bothways._formats.errors import error_at

# As spreadsheets and pandas label a summary, in the commonest languages.
_SUMS = r"(grand |sub-?)?totals?|sum|(zwischen)?summe|gesamt(ergebnis)?|ergebnis|somme|suma|totale|totaal"
_SUMMARY = re.compile(rf"({_SUMS}|total g[eé]n[eé]ral|all|mean|average|avg\.?|mittelwert|moyenne):?", re.I)
_ENDS_IN_SUM = re.compile(rf"(.* )?({_SUMS}):?", re.I)
# These may be names, such as Max or SD, and are summaries only under one of the above.
_STATISTIC = re.compile(
    r"(s\.?[de]m?\.?|st(an)?d.*|var(iance)?|median|min(imum)?|max(imum)?|range|count|n|cv|\d+%|):?", re.I
)

_LAST_ROWS = 8  # A block of summaries has no more.
_FEWEST_SUMMED = 3  # Rows. Fewer too often add up to the next by chance.
_SUM_TOLERANCE = 2e-3  # How far a labelled sum may be from that of the rounded numbers, as a share.
_MAX_CHANCE = 1e-5  # A row with no label that matches a sum or a mean so closely is no datum.
_MOST_DECIMALS = 10  # A number with more was not rounded for display.
_FLOAT_ERROR = 1e-12  # The relative error that summing a column may leave.
_GRID_TOLERANCE = 1e-3  # Units of the last decimal by which a number on a grid may miss it.
_TOWERING_RATIO = 4  # Times the largest value above it. A sum that is larger still is no datum.


def refuse_summaries(labels: pd.Series, columns: Sequence[np.ndarray]) -> None:
    """Raise if a row is a total or a mean of others.

    ``labels`` is the table's first column, indexed by line number, and ``columns`` are its numeric ones.
    """
    is_text = labels.dtype.kind not in "biuf"
    names = [str(label).strip() for label in labels.tolist()] if is_text else []
    for row in (_labelled_summary_at_end(names), _labelled_sum(names, columns)):
        if row is not None:
            cause = f"the row {names[row]!r} looks like a total"
            raise error_at(labels.index[row], f"{cause}; delete it, or rename it if it is data")
    is_unlabelled = np.array([not name for name in names], bool)
    after_gaps = (np.flatnonzero(np.diff(labels.index) > 1) + 1).tolist()
    for row in range(max(len(labels) - _LAST_ROWS, _FEWEST_SUMMED), len(labels)):
        follows_only_gap = after_gaps == [row]
        is_first_unlabelled = is_text and is_unlabelled[row] and not is_unlabelled[:row].any()
        if _is_sum_or_mean(columns, row, is_apart=follows_only_gap or is_first_unlabelled):
            cause = "this row looks like a total, since it is the sum or the mean of those above"
            raise error_at(labels.index[row], f"{cause}; delete it or, if it is data, move it to the top")


def _labelled_summary_at_end(names: list[str]) -> int | None:
    """Return the row of a summary that is last, or has only other statistics under it."""
    for row in reversed(range(len(names))[-_LAST_ROWS:]):
        if _SUMMARY.fullmatch(names[row]) and names.count(names[row]) == 1:
            return row
        if not _STATISTIC.fullmatch(names[row]):
            break
    return None


def _labelled_sum(names: list[str], columns: Sequence[np.ndarray]) -> int | None:
    """Return a row that is called a total, and is that of the rows above it, under it or all around it."""
    sums = {name for name in set(names) if name[-1:] not in "0123456789" and _ENDS_IN_SUM.fullmatch(name)}
    if not sums:
        return None
    rows = [row for row, name in enumerate(names) if name in sums]
    others = np.setdiff1d(np.arange(len(names)), rows)
    edges = [-1, *rows, len(names)]
    for before, row, after in zip(edges, rows[:_LAST_ROWS], edges[2:], strict=False):
        for summed in (np.arange(before + 1, row), np.arange(row + 1, after), others):
            if columns and all(_adds_up_to(values[summed], values[row]) for values in columns):
                return row
    return None


def _adds_up_to(terms: np.ndarray, total: float) -> bool:
    return bool(np.count_nonzero(terms) > 1) and math.isclose(terms.sum(), total, rel_tol=_SUM_TOLERANCE)


def _is_sum_or_mean(columns: Sequence[np.ndarray], row: int, *, is_apart: bool) -> bool:
    """Return whether a row is the sum or the mean of those above it.

    Unless the row ``is_apart``, by a gap above it or a missing label, a match by chance must be ruled out.
    """
    if is_apart and any(
        np.count_nonzero(values[:row]) >= _FEWEST_SUMMED and math.isclose(values[:row].sum(), values[row])
        for values in columns
    ):
        return True
    chance = 1.0  # That a datum would match so well in every column.
    is_varied = False
    for values in columns:
        above = values[:row]
        value = float(values[row])
        unit = _last_place(value)
        is_sum = _rounds_to(above.sum(), value)
        if not (is_sum or _rounds_to(above.mean(), value)):
            return False
        if is_sum and abs(value) > _TOWERING_RATIO * np.abs(above).max():
            chance = 0.0
            is_varied = True
        elif value and (sd := above.std()) > unit / 2:  # A design may well end at its centre of zero.
            step = unit if is_sum else _common_step(values[: row + 1], unit)
            chance *= min(step / sd, 1)
            is_varied = True
    # A second batch of data may well start at the mean of the first.
    is_apart = is_apart and all(_is_statistic(values, row) for values in columns)
    return is_varied and (is_apart or chance < _MAX_CHANCE)


def _is_statistic(values: np.ndarray, row: int) -> bool:
    """Return whether a mean is the last row, is finer than the data, or has a spread or a count under it."""
    above = values[:row]
    if row == len(values) - 1 or _last_place(float(values[row])) < min(map(_last_place, above.tolist())):
        return True
    sds = np.array([above.std(), above.std(ddof=1)])
    standard_error = sds[1] / math.sqrt(row)
    below = float(values[row + 1])
    return any(_rounds_to(statistic, below) for statistic in (*sds, *sds**2, standard_error, len(above)))


def _rounds_to(figure: float, value: float) -> bool:
    """Return whether a figure rounds to a value, at that value's number of decimals."""
    return bool(abs(figure - value) <= _last_place(value) / 2)


def _last_place(value: float) -> float:
    """Return the unit of a number's last decimal, which is 1 for a whole number."""
    decimals = next(
        (count for count in range(_MOST_DECIMALS) if round(value, count) == value), _MOST_DECIMALS
    )
    return max(10.0**-decimals, _FLOAT_ERROR * abs(value))


def _common_step(values: np.ndarray, unit: float) -> float:
    """Return the spacing of the grid that some numbers lie on, such as 500 for prices; at least ``unit``."""
    units = (values - values[-1]) / unit
    if not (np.abs(units) < 2**53).all() or not np.allclose(
        units, units.round(), rtol=0, atol=_GRID_TOLERANCE
    ):
        return unit
    return unit * max(int(np.gcd.reduce(units.round().astype(np.int64))), 1)

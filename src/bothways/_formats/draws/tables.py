"""Reading tables with a row for each draw: DataFrames, and text such as CSV or Cobaya's chains."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from bothways._core.errors import BothwaysError, listing
from bothways._core.text import counted
from bothways._formats.draws.naming import split_element
from bothways._formats.draws.raw import POSTERIOR, STATS, TABLE, ArrayKey, ChainBlock, RawDraws
from bothways._formats.draws.text import DrawsText, frame_of, layout_of
from bothways._formats.errors import error_at

_CHAIN_HEADINGS = ("chain", ".chain", "chain__", "chain_id", "walker")
_DRAW_HEADINGS = ("draw", ".draw", "draw__", "iteration", ".iteration", "iter", "iter__")
# The usual headings of row numbers. They may be parameters too, so their values decide.
_ROW_HEADING = re.compile(r"(?i:index|row|sample|step)|X|\.\.\.1")
# Words that say that a column counts. Under any other, row numbers come before the parameters.
_COUNTING_HEADING = re.compile(
    r"(.*[\W_])?(id|idx|index|row|obs|no|nr|num|number|count(er)?|iter(ation)?|it|draw|sample|step|sweep|gen"
    r"(eration)?|state|sim(ulation)?|rep(licate)?|seq|time|level|x)(s?|num|no|id|names?)([\W_].*|\d+)?",
    re.I,
)
_FEWEST_COUNTED = 50  # Rows, for whole numbers under another heading to be known as row numbers.
_RISING_SHARE = 0.9  # Of their steps. Row numbers fall only where a chain starts, and draws half the time.
_GROUPS = {POSTERIOR: POSTERIOR, "sample_stats": STATS}
_OTHER_GROUPS = re.compile(r"log_(likelihood|prior)|(posterior|prior)_predictive|predictions|prior|warmup_.*")


def read(text: DrawsText, columns: Sequence[str] | None, variables: Collection[str]) -> RawDraws:
    """Return the draws in a text table. ``columns`` name the columns of one that has no header."""
    layout = layout_of(text, columns)
    header_end = layout.line + "".join(layout.headings).count("\n")  # A quoted heading may span lines.
    draws = text.under(header_end)
    if not draws.rows:
        raise error_at(layout.line, "the header has no draws under it")
    raw = read_frame(frame_of(draws, layout), variables)
    notes = list(raw.notes)
    if empty := [line for line in text.empty_lines if draws.lines[0] < line < draws.lines[-1]]:
        rows = f"{counted(len(empty), 'row')} of empty cells, from line {empty[0]:,} on"
        notes.append(f"Left out: {rows}. pandas writes a draw of NaN so, unless it is given na_rep='nan'.")
    return replace(raw, library=TABLE, notes=notes)


def read_frame(frame: pd.DataFrame, variables: Collection[str]) -> RawDraws:
    """Return the draws in a table, sorted into chains by any columns that number the chains and the draws.

    Columns of row numbers are left out. One of the model's ``variables`` is never taken for any of these.
    """
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    keys = [_column_key(column) for column in frame.columns]
    header = [name for _, name in keys]
    if repeated := [name for (_, name), count in Counter(keys).items() if count > 1 and name]:
        raise BothwaysError(f"two columns are called {repeated[0]!r}; rename one")

    def headed_by(headings: Collection[str]) -> list[int]:
        return [i for i, name in enumerate(header) if name.lower() in headings and name not in variables]

    chain_columns = headed_by(_CHAIN_HEADINGS)
    draw_columns = headed_by(_DRAW_HEADINGS)
    others = [i for i, name in enumerate(header) if name and i not in (*chain_columns, *draw_columns)]
    counters = _row_number_columns(frame, keys, others, variables)
    kept = [i for i in others if i not in counters]
    if not kept or not len(frame):
        raise BothwaysError("the table holds no draws")
    all_rows = _as_one_chain(
        frame if len(kept) == len(header) else frame.iloc[:, kept], [keys[i] for i in kept]
    )
    notes = []
    if unusual := [header[i] for i in counters if not _ROW_HEADING.fullmatch(header[i])]:
        advice = "to keep one, give it in names="
        notes.append(f"Columns that only number the rows were left out: {listing(unusual)}; {advice}.")
    if not chain_columns and not draw_columns:
        return RawDraws([all_rows], notes=notes)
    chains = _rows_by_chain(frame, header, chain_columns, draw_columns)
    blocks = [{key: values[:, rows] for key, values in all_rows.items()} for rows in chains]
    is_ensemble = bool(chain_columns) and header[chain_columns[0]].lower() == "walker"
    return RawDraws(blocks, notes=notes, row_order=np.concatenate(chains), is_ensemble=is_ensemble)


def _rows_by_chain(
    frame: pd.DataFrame, header: list[str], chain_columns: list[int], draw_columns: list[int]
) -> list[pd.Index]:
    """Return the positions of each chain's rows, in order. Of each kind of column, the first counts."""
    numbering = frame.iloc[:, [*chain_columns[:1], *draw_columns[:1]]].reset_index(drop=True)
    if numbering.isna().any(axis=None):
        raise BothwaysError(f"row {numbering.isna().any(axis=1).argmax() + 1} has no chain or draw number")
    if draw_columns and numbering.duplicated().any():
        repeated = numbering[numbering.duplicated()].iloc[0, -1]
        advice = "give each element a column of its own" if chain_columns else "add a column called chain"
        raise BothwaysError(f"two rows have {header[draw_columns[0]]} {repeated}; {advice}")
    numbering = numbering.sort_values(list(numbering.columns), kind="stable")
    if not chain_columns:
        return [numbering.index]
    return [rows.index for _, rows in numbering.groupby(numbering.columns[0], observed=True)]


def _row_number_columns(
    frame: pd.DataFrame, keys: list[ArrayKey], candidates: list[int], variables: Collection[str]
) -> list[int]:
    """Return those of some columns that only number the rows.

    Such a column counts upwards, and either comes before every parameter or has a heading that says so.
    """
    kinds = [dtype.kind for dtype in frame.dtypes]
    folded = {name.casefold() for name in variables}
    counting = [
        i for i in candidates if kinds[i] in "iu" and _are_row_numbers(frame.iloc[:, i], keys[i], folded)
    ]
    first_parameter = next((i for i in candidates if i not in counting), 0)
    return [i for i in counting if i < first_parameter or _is_counting_heading(keys[i][1])]


def _is_counting_heading(name: str) -> bool:
    return bool(_ROW_HEADING.fullmatch(name) or _COUNTING_HEADING.fullmatch(name))


def _are_row_numbers(column: pd.Series, key: ArrayKey, variables: set[str]) -> bool:
    """Return whether integers count the rows. A variable never does; ``variables`` are in lower case."""
    group, name = key
    if group != POSTERIOR or "[" in name or {name.casefold(), split_element(name)[0].casefold()} & variables:
        return False
    values = column.to_numpy(float, na_value=np.nan)
    rises = values[1:] > values[:-1]
    if _ROW_HEADING.fullmatch(name) and rises.all():
        return True
    return len(values) >= _FEWEST_COUNTED and bool(rises.mean() > _RISING_SHARE)


def _as_one_chain(frame: pd.DataFrame, keys: Sequence[ArrayKey]) -> ChainBlock:
    """Return a table's columns under their ``keys``, each shaped (1, draw)."""
    if all(dtype in (np.float64, np.int64) for dtype in set(frame.dtypes)):
        columns = list(frame.to_numpy(float).T)  # In one piece, which is far quicker for a wide table.
    else:
        columns = [column.infer_objects().to_numpy() for _, column in frame.items()]
    return {key: column[None] for key, column in zip(keys, columns, strict=True)}


def _column_key(column: object) -> ArrayKey:
    """Return a column's group and name. Old row numbers, and ArviZ's other groups, get an empty name.

    ArviZ labels a column (group, name, ...) or (name, ...), which a CSV file holds as text.
    """
    if isinstance(column, str) and column.startswith("('"):
        with suppress(ValueError, SyntaxError):
            column = ast.literal_eval(column)
    if isinstance(column, tuple) and len(column) > 1 and column[0] in _GROUPS:
        return _GROUPS[column[0]], str(column[1]).strip()
    if isinstance(column, tuple):
        is_other_group = len(column) > 1 and _OTHER_GROUPS.fullmatch(str(column[0]))
        column = "" if is_other_group else column[0]
    if str(column).startswith("Unnamed: "):
        return POSTERIOR, ""
    return POSTERIOR, str(column).strip()

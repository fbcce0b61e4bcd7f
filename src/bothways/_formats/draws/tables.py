"""Tables with a row for each draw: DataFrames, and text with a header, such as CSV or Cobaya's chains."""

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
from bothways._formats.draws.found import POSTERIOR, STATS, TABLE, Found, Key, Part
from bothways._formats.draws.naming import element
from bothways._formats.draws.text import Text, frame_of, layout_of
from bothways._formats.networks.draft import fault

_CHAIN = ("chain", ".chain", "chain__", "chain_id", "walker")
_DRAW = ("draw", ".draw", "draw__", "iteration", ".iteration", "iter", "iter__")
_ROW = re.compile(r"(?i:index|row|sample|step)|X|\.\.\.1")  # These may be parameters, so their values decide.
# Words that say that a column counts. Under any other, row numbers come before the parameters.
_COUNTING = re.compile(
    r"(.*[\W_])?(id|idx|index|row|obs|no|nr|num|number|count(er)?|iter(ation)?|it|draw|sample|step|sweep|gen"
    r"(eration)?|state|sim(ulation)?|rep(licate)?|seq|time|level|x)(s?|num|no|id|names?)([\W_].*|\d+)?",
    re.I,
)
_FEWEST_COUNTED = 50  # Rows, for whole numbers under another heading to be known as row numbers.
_RISING_SHARE = 0.9  # Of their steps. Row numbers fall only where a chain starts, and draws half the time.
_GROUPS = {POSTERIOR: POSTERIOR, "sample_stats": STATS}
_OTHER_GROUPS = re.compile(r"log_(likelihood|prior)|(posterior|prior)_predictive|predictions|prior|warmup_.*")


def read(text: Text, columns: Sequence[str] | None, variables: Collection[str]) -> Found:
    """A text table. ``columns`` name those of one that has no header."""
    layout = layout_of(text, columns)
    header_end = layout.line + "".join(layout.headings).count("\n")  # A quoted heading may span lines.
    if not (draws := text.under(header_end)).rows:
        raise fault(layout.line, "the header has no draws under it")
    found = of_frame(frame_of(draws, layout), variables)
    notes = list(found.notes)
    if empty := [line for line in text.empty if draws.lines[0] < line < draws.lines[-1]]:
        rows = f"{counted(len(empty), 'row')} of empty cells, from line {empty[0]:,} on"
        notes.append(f"Left out: {rows}. pandas writes a draw of NaN so, unless it is given na_rep='nan'.")
    return replace(found, library=TABLE, notes=notes)


def of_frame(frame: pd.DataFrame, variables: Collection[str]) -> Found:
    """The chains of a table. A column that is one of the model's ``variables`` never numbers them."""
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    labels = [_key(column) for column in frame.columns]
    header = [name for _, name in labels]
    if repeated := [name for (_, name), count in Counter(labels).items() if count > 1 and name]:
        raise BothwaysError(f"two columns are called {repeated[0]!r}; rename one")
    chain, draw = (
        [i for i, name in enumerate(header) if name.lower() in names and name not in variables]
        for names in (_CHAIN, _DRAW)
    )
    spare = [i for i, name in enumerate(header) if name and i not in (*chain, *draw)]
    kinds, own = [dtype.kind for dtype in frame.dtypes], {name.casefold() for name in variables}
    counters = [i for i in spare if kinds[i] in "iu" and _are_row_numbers(frame.iloc[:, i], labels[i], own)]
    start = next((i for i in spare if i not in counters), 0)
    counters = [
        i for i in counters if i < start or _ROW.fullmatch(header[i]) or _COUNTING.fullmatch(header[i])
    ]
    kept = [i for i in spare if i not in counters]
    if not kept or not len(frame):
        raise BothwaysError("the table holds no draws")
    whole = _part_of(frame if len(kept) == len(header) else frame.iloc[:, kept], [labels[i] for i in kept])
    notes = []
    if unusual := [header[i] for i in counters if not _ROW.fullmatch(header[i])]:
        advice = "to keep one, give it in names="
        notes.append(f"Columns that only number the rows were left out: {listing(unusual)}; {advice}.")
    if not chain and not draw:
        return Found([whole], notes=notes)
    keys = frame.iloc[:, [*chain[:1], *draw[:1]]].reset_index(drop=True)
    if keys.isna().any(axis=None):
        raise BothwaysError(f"row {keys.isna().any(axis=1).argmax() + 1} has no chain or draw number")
    if draw and keys.duplicated().any():
        advice = "give each element a column of its own" if chain else "add a column called chain"
        raise BothwaysError(
            f"two rows have {header[draw[0]]} {keys[keys.duplicated()].iloc[0, -1]}; {advice}"
        )
    keys = keys.sort_values(list(keys.columns), kind="stable")
    chains = (
        [rows.index for _, rows in keys.groupby(keys.columns[0], observed=True)] if chain else [keys.index]
    )
    parts = [{key: values[:, rows] for key, values in whole.items()} for rows in chains]
    walkers = bool(chain) and header[chain[0]].lower() == "walker"
    return Found(parts, notes=notes, order=np.concatenate(chains), ensemble=walkers)


def _are_row_numbers(column: pd.Series, key: Key, variables: set[str]) -> bool:
    """Return whether whole numbers count the rows. None of the ``variables``, in lower case, does."""
    group, name = key
    if group != POSTERIOR or "[" in name or {name.casefold(), element(name)[0].casefold()} & variables:
        return False
    values = column.to_numpy(float, na_value=np.nan)
    rises = values[1:] > values[:-1]
    if _ROW.fullmatch(name) and rises.all():
        return True
    return len(values) >= _FEWEST_COUNTED and bool(rises.mean() > _RISING_SHARE)


def _part_of(frame: pd.DataFrame, keys: Sequence[Key]) -> Part:
    """The columns of a table, as one chain."""
    if all(dtype in (np.float64, np.int64) for dtype in set(frame.dtypes)):
        columns = list(frame.to_numpy(float).T)  # In one piece, which is far quicker for a wide table.
    else:
        columns = [column.infer_objects().to_numpy() for _, column in frame.items()]
    return {key: column[None] for key, column in zip(keys, columns, strict=True)}


def _key(column: object) -> Key:
    """Return a column's group and name. Old row numbers, and ArviZ's other groups, get an empty name.

    ArviZ labels a column (group, name, ...) or (name, ...), which a CSV file holds as text.
    """
    if isinstance(column, str) and column.startswith("('"):
        with suppress(ValueError, SyntaxError):
            column = ast.literal_eval(column)
    if isinstance(column, tuple) and len(column) > 1 and column[0] in _GROUPS:
        return _GROUPS[column[0]], str(column[1]).strip()
    if isinstance(column, tuple):
        column = "" if len(column) > 1 and _OTHER_GROUPS.fullmatch(str(column[0])) else column[0]
    return POSTERIOR, "" if str(column).startswith("Unnamed: ") else str(column).strip()

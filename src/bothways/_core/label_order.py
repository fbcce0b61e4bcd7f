"""Refusing new values of a ``pm.Data`` whose labels are at odds with their positions.

New data go by position, as in ``pm.set_data``. Where the labels of a pandas or xarray object say otherwise,
nothing shows which is meant. The labels 0, 1, 2 and so on, in that order, are only row numbers.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bothways._core.draws import Coords
from bothways._core.errors import BothwaysError, listing

_BY_POSITION = "or give a plain array to go by position"


def refuse_other_order(coords: Coords, free: Collection[str], data: Mapping[str, Any]) -> None:
    """Refuse new data whose labels are in another order than the model's, or than each other's.

    ``free`` names the model's free variables, and ``data`` holds new values by the name of their ``pm.Data``.
    """
    free_dims = {dim for name in free for dim in coords.dims.get(name, ())}
    for name, value in data.items():
        dims = tuple(coords.dims.get(name, ()))
        old_shape = np.shape(coords.setting.constant_data.get(name, 0))
        if isinstance(value, xr.DataArray) and value.dims != dims and set(value.dims) == set(dims):
            raise BothwaysError(f"data: {name} has the dims {value.dims}; transpose it to {dims}")
        for axis, labels in _labels_by_axis(value, dims):
            # An axis with no dim may stand for any, unless its length has changed.
            may_have_dim = any(dims[axis : axis + 1]) or old_shape[axis : axis + 1] == (len(labels),)
            if may_have_dim and not _are_row_numbers(labels):
                _refuse_misplaced(coords, free_dims, name, axis, labels)
    for first, second in combinations(data, 2):
        row_dims = {dim for name in (first, second) for dim in coords.dims.get(name, ())[:1]}
        rows = [labels for name in (first, second) for labels in _row_labels(data[name])]
        if len(row_dims) > 1 or len(rows) < 2 or rows[0].equals(rows[1]):
            continue
        if _is_reordering(_places(*rows), len(rows[1])):
            raise BothwaysError(
                f"data: {first} and {second} have the same row labels in different orders; put them in one "
                f"order, {_BY_POSITION}"
            )


def _refuse_misplaced(
    coords: Coords, free_dims: Collection[str | None], name: str, axis: int, labels: pd.Index
) -> None:
    """Hold the labels along one axis to those of its dim or, if it has none, of each dim as long."""
    dims = coords.dims.get(name, ())
    own_dim = dims[axis] if axis < len(dims) else None
    places = {
        dim: _places(labels, known)
        for dim, known in coords.labels.items()
        if len(labels) in (1, len(known)) and (dim in dims or own_dim is None)
    }
    in_order = [dim for dim in places if np.array_equal(places[dim], range(len(coords.labels[dim])))]
    if own_dim in in_order or (own_dim is None and set(in_order) - set(dims)):
        return
    for dim, found in places.items():
        known = coords.labels[dim]
        if dim in dims and dim != own_dim:
            is_slice = isinstance(labels, pd.RangeIndex) or _are_row_numbers(known)
            if not is_slice and (dim in in_order or _is_reordering(found, len(known))):
                raise BothwaysError(f"data: {name} has the labels of {dim} on axis {axis}; transpose it")
            continue
        has_parameters = dim == own_dim and dim in free_dims  # Then each position has one of its own.
        if _are_row_numbers(known):
            is_misplaced = has_parameters and _is_reordering(found, len(known))
        elif has_parameters:
            is_moved = (found != np.arange(len(labels))) | (len(labels) < len(known))
            is_misplaced = bool(np.any(is_moved & (found >= 0)))
        else:
            is_misplaced = _is_reordering(found, len(known))
        if is_misplaced:
            raise BothwaysError(
                f"data: {name} has the labels of {dim} in another order than the model's "
                f"({listing(known, 4)}); put it in that order, {_BY_POSITION}"
            )


def _labels_by_axis(value: Any, dims: Collection[str | None] = ()) -> Iterator[tuple[int, pd.Index]]:
    """Yield the number and the index of each axis, and any other labels that are named after some dims."""
    if isinstance(value, xr.DataArray):
        for name, coord in value.coords.items():
            if coord.ndim == 1 and (name in value.dims or name in dims):
                yield value.dims.index(coord.dims[0]), pd.Index(coord.values, tupleize_cols=False)
    elif isinstance(value, pd.Series | pd.DataFrame):
        for axis, index in enumerate(value.axes):
            yield axis, index.to_flat_index()
            levels = [level for level, name in enumerate(index.names) if name is not None and name in dims]
            yield from ((axis, index.get_level_values(level)) for level in levels)
    elif isinstance(value, list | tuple):
        yield from ((1, row.index.to_flat_index()) for row in value if isinstance(row, pd.Series))


def _row_labels(value: Any) -> list[pd.Index]:
    """Return the index of a value's first axis, in a list that is empty if it has none."""
    return [labels for axis, labels in _labels_by_axis(value) if axis == 0][:1]


def _places(labels: pd.Index, known: Sequence[Any] | pd.Index) -> np.ndarray:
    """Return where each label lies among some known ones, or -1. A date is also found by its text."""
    known = pd.Index(list(known), tupleize_cols=False)
    if known.equals(labels):  # They may hold a label twice.
        return np.arange(len(labels))
    places = dict(zip(known.astype(str), range(len(known)), strict=True))
    places |= dict(zip(known, range(len(known)), strict=True))
    texts = labels.astype(str)
    return np.array([places.get(x, places.get(text, -1)) for x, text in zip(labels, texts, strict=True)], int)


def _is_reordering(places: np.ndarray, count: int) -> bool:
    """Return whether some places are all of so many, each once, in another order."""
    return np.array_equal(np.sort(places), range(count)) and not np.array_equal(places, range(count))


def _are_row_numbers(labels: Sequence[Any] | pd.Index) -> bool:
    return pd.Index(labels, tupleize_cols=False).equals(pd.RangeIndex(len(labels)))

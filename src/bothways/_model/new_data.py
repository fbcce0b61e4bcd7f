"""New values for a model's ``pm.Data``, from a mapping or from a DataFrame of new rows."""

from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.traversal import graph_inputs

from bothways._core.errors import BothwaysError, listing, unknown
from bothways._model.graphs import ModelGraphs


def new_data(graphs: ModelGraphs, name: str, given: Any) -> dict[str, Any]:
    """Return values by the name of their ``pm.Data``, for predicting an observed variable or a Deterministic.

    A matrix whose columns have labels in the model is taken from a DataFrame by those labels.
    """
    if given is None:
        return {}
    if isinstance(given, pd.DataFrame):
        return _from_rows(graphs, name, _needed(graphs, name), given)
    return _from_mapping(graphs, given)


def data_set(graphs: ModelGraphs, given: Any) -> dict[str, Any]:
    """Return values by the name of their ``pm.Data``, for solving the whole model again."""
    if not graphs.data:
        raise BothwaysError("the model has no pm.Data; wrap in it the arrays that differ between data sets")
    if isinstance(given, pd.DataFrame):
        return _from_rows(graphs, "the model", list(graphs.data), given)
    data = _from_mapping(graphs, given)
    for name in data:
        if name not in graphs.data:
            raise unknown("pm.Data", name, graphs.data)
    return data


def _from_mapping(graphs: ModelGraphs, given: Any) -> dict[str, Any]:
    if not hasattr(given, "items"):
        raise BothwaysError(
            f"data must be a DataFrame, or a dict from names of pm.Data to values, not {type(given).__name__}"
        )
    return {key: _by_label(graphs, key, value) for key, value in given.items()}


def _from_rows(graphs: ModelGraphs, name: str, needed: list[str], frame: pd.DataFrame) -> dict[str, Any]:
    """Other columns are passed over, unless one of them could be a misspelling of what is lacking.

    A single row must lack nothing, since it would be broadcast against the model's old rows.
    """
    if frame.columns.has_duplicates:
        raise BothwaysError(f"data has two columns called {frame.columns[frame.columns.duplicated()][0]!r}")
    data = {key: frame[key] for key in graphs.data if key in frame}
    used = set(data)
    for key in needed:
        labels = _column_labels(graphs, key)
        if key not in data and labels and set(labels) <= set(frame.columns):
            data[key] = frame[labels]
            used.update(labels)
    old_shapes = {key: np.shape(graphs.shared[variable]) for key, variable in graphs.data.items()}
    old_rows = {old_shapes[key][:1] for key in data}
    lacking = [key for key in needed if key not in data and (old_shapes[key][:1] in old_rows or not data)]
    is_broadcast = len(frame) == 1 and any(old_shapes[key][:1] > (1,) for key in lacking)
    if lacking and (is_broadcast or not used.issuperset(frame.columns)):
        columns = [label for key in lacking for label in _column_labels(graphs, key) or [key]]
        raise BothwaysError(
            f"data lacks a column for {listing(str(c) for c in columns if c not in frame)}, which {name} "
            f"depends on; it has {listing(map(str, frame.columns))}"
        )
    if not data:
        raise BothwaysError(f"{name} depends on no pm.Data, so it cannot be predicted at new rows")
    return data


def _needed(graphs: ModelGraphs, name: str) -> list[str]:
    """Return the ``pm.Data`` that a variable depends on, but for observed values, which give only a size."""
    graph = graphs.distributions[name] if name in graphs.observed else graphs.deterministic(name)
    inputs = set(graph_inputs([graph]))
    if name in graphs.observed:
        inputs -= set(graph_inputs([graphs.observed[name]]))
    return [key for key, variable in graphs.data.items() if variable in inputs]


def _column_labels(graphs: ModelGraphs, key: str) -> list[Any]:
    """Return the labels of a matrix's columns, if it has any."""
    dims = graphs.coords.dims.get(key, ())
    return list(graphs.coords.labels.get(dims[1] or "", ())) if len(dims) == 2 else []


def _by_label(graphs: ModelGraphs, key: str, value: Any) -> Any:
    """Return a DataFrame with the model's columns in the model's order, if it names any of them."""
    labels = _column_labels(graphs, key)
    if not (isinstance(value, pd.DataFrame) and set(labels) & set(value.columns)):
        return value
    if lacking := [str(label) for label in labels if label not in value]:
        raise BothwaysError(f"data: {key} lacks a column for {listing(lacking)}")
    return value[labels]

"""New values for a model's ``pm.Data``, from a mapping or from a DataFrame of new rows."""

from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.traversal import graph_inputs

from bothways._core.errors import BothwaysError, listing, unknown
from bothways._core.label_order import refuse_other_order
from bothways._model.graphs import ModelGraphs


def new_data(graphs: ModelGraphs, name: str, values: Any) -> dict[str, Any]:
    """Return values by the name of their ``pm.Data``, for predicting an observed variable or a Deterministic.

    A matrix whose columns have labels in the model is taken from a DataFrame by those labels.
    """
    if values is None:
        return {}
    if isinstance(values, pd.DataFrame):
        data = _from_rows(graphs, name, _data_needed(graphs, name), values)
    else:
        data = _from_mapping(graphs, values)
    refuse_other_order(graphs.coords, graphs.free, data)
    return data


def data_set(graphs: ModelGraphs, values: Any) -> dict[str, Any]:
    """Return values by the name of their ``pm.Data``, for solving the whole model again."""
    if not graphs.data:
        raise BothwaysError("the model has no pm.Data; wrap in it the arrays that differ between data sets")
    if isinstance(values, pd.DataFrame):
        data = _from_rows(graphs, "the model", list(graphs.data), values)
    else:
        data = _from_mapping(graphs, values)
    for name in data:
        if name not in graphs.data:
            raise unknown("pm.Data", name, graphs.data)
    refuse_other_order(graphs.coords, graphs.free, data)
    return data


def _from_mapping(graphs: ModelGraphs, values: Any) -> dict[str, Any]:
    if not hasattr(values, "items"):
        raise BothwaysError(
            "data must be a DataFrame, or a dict from names of pm.Data to values, "
            f"not {type(values).__name__}"
        )
    return {key: _in_model_order(graphs, key, value) for key, value in values.items()}


def _from_rows(graphs: ModelGraphs, name: str, needed: list[str], frame: pd.DataFrame) -> dict[str, Any]:
    """Return the ``pm.Data`` that a DataFrame's columns give. Refuse it if it lacks a needed one.

    Other columns are passed over, unless one of them could be a misspelling of what is lacking.

    A single row must lack nothing, since it would be broadcast against the model's old rows.
    """
    if frame.columns.has_duplicates:
        raise BothwaysError(f"data has two columns called {frame.columns[frame.columns.duplicated()][0]!r}")
    # A column that is named after a dim holds the labels of the rows.
    for dim in (dim for dim in graphs.coords.labels if dim in frame and dim not in graphs.data):
        frame = frame.set_index(dim, drop=False, append=True)
    data = {key: frame[key] for key in graphs.data if key in frame}
    used_columns = set(data)
    for key in needed:
        labels = _column_labels(graphs, key)
        if key not in data and labels and set(labels) <= set(frame.columns):
            data[key] = frame[labels]
            used_columns.update(labels)
    old_shapes = {key: np.shape(graphs.shared[variable]) for key, variable in graphs.data.items()}
    old_row_counts = {old_shapes[key][:1] for key in data}
    # Data with as many rows as those that are replaced should have been replaced too.
    lacking = [
        key for key in needed if key not in data and (old_shapes[key][:1] in old_row_counts or not data)
    ]
    is_broadcast = len(frame) == 1 and any(old_shapes[key][:1] > (1,) for key in lacking)
    if lacking and (is_broadcast or not used_columns.issuperset(frame.columns)):
        columns = [label for key in lacking for label in _column_labels(graphs, key) or [key]]
        absent = [str(column) for column in columns if column not in frame]
        raise BothwaysError(
            f"data lacks a column for {listing(absent)}, which {name} "
            f"depends on; it has {listing(map(str, frame.columns))}"
        )
    if not data:
        raise BothwaysError(f"{name} depends on no pm.Data, so it cannot be predicted at new rows")
    return data


def _data_needed(graphs: ModelGraphs, name: str) -> list[str]:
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


def _in_model_order(graphs: ModelGraphs, key: str, value: Any) -> Any:
    """Return a DataFrame with the model's columns in the model's order, if it names any of them."""
    labels = _column_labels(graphs, key)
    if not (isinstance(value, pd.DataFrame) and set(labels) & set(value.columns)):
        return value
    lacking = [str(label) for label in labels if label not in value]
    if lacking:
        raise BothwaysError(f"data: {key} lacks a column for {listing(lacking)}")
    return value[labels]

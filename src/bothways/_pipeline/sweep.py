"""One model solved on many data sets, on any executor."""

import math
import pickle
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm

from bothways._core import stack
from bothways._core.errors import BothwaysError
from bothways._core.progress import progress
from bothways._exact.graph.answer import ModelSolution
from bothways._exact.graph.sweep import FEWEST_TOGETHER, Data, solve_together
from bothways._exact.interface import with_solver
from bothways._exact.solve import solve
from bothways._model.graphs import ModelGraphs
from bothways._model.new_data import data_set
from bothways._model.uncentring import for_solving
from bothways._pipeline.executors import checked_executor, results_as_finished
from bothways._problems import values
from bothways._problems.bambi import pymc_model_of
from bothways._problems.pymc_models import is_model

_MOST_TOGETHER = 100  # Data sets in one batch.
_MOST_NUMBERS = 100_000  # In all the data sets of one batch.


def solve_many(
    model: Any,
    datasets: Iterable[Any],
    *,
    executor: Executor | None = None,
    progressbar: bool = True,
    max_bytes: float = 2e9,
    max_seconds: float = 120,
) -> list[Any]:
    """Solve a PyMC model for each of many data sets. The model keeps its own data.

    Parameters
    ----------
    model
        A ``pm.Model`` whose data are ``pm.Data``.
    datasets
        Each gives new values for some ``pm.Data``: a dict by name, or a DataFrame with such columns.
    executor
        A ``concurrent.futures.Executor``, or a Dask client. By default, this process.
    progressbar
        Whether to show on a terminal how many are done.
    max_bytes, max_seconds
        As in ``solve``, for each data set.

    Returns
    -------
    list
        The answer for each data set, in order. If one has none, its place holds the exception that ``solve``
        would have raised.

    Examples
    --------
    >>> import pymc as pm, bothways as bw
    >>> with pm.Model() as model:
    ...     y = pm.Poisson("y", pm.Gamma("rate", 2, 2), observed=pm.Data("counts", [0, 0]))
    >>> answers = bw.solve_many(model, [{"counts": [1, 1]}, {"counts": [4, 6]}])
    >>> [float(answer.posterior["rate"].mean()) for answer in answers]
    [1.0, 3.0]
    """
    model = pymc_model_of(model)
    if not is_model(model):
        raise BothwaysError(f"solve_many takes a PyMC model with pm.Data, not a {type(model).__name__}")
    if not isinstance(datasets, Iterable) or hasattr(datasets, "items") or isinstance(datasets, str):
        raise BothwaysError("datasets must be a list, with a dict of new values of pm.Data for each data set")
    limits = {
        "max_bytes": values.limit("max_bytes", max_bytes),
        "max_seconds": values.limit("max_seconds", max_seconds),
    }
    executor = checked_executor(executor)
    with stack.quietly():
        snapshot = _copied(model)
        completed = _completed_data_sets(ModelGraphs(snapshot), datasets)
    answers: dict[int, Any] = {i: data for i, data in enumerate(completed) if isinstance(data, Exception)}
    usable = {i: data for i, data in enumerate(completed) if not isinstance(data, Exception)}
    alone = {i: partial(_solve_alone, snapshot, data, limits) for i, data in usable.items()}
    batches = _batches(usable)
    together = [partial(_solve_batch, snapshot, [usable[i] for i in batch], limits) for batch in batches]
    with progress(len(completed), shown=progressbar) as update:
        with closing(results_as_finished(together, executor)) as results:
            for number, solutions in results:
                if not isinstance(solutions, Exception):
                    placed = zip(batches[number], solutions, strict=True)
                    answers |= {i: solution for i, solution in placed if solution}
                update(f"solved {len(answers)} of {len(completed)}", len(answers))
        # What no batch has answered is solved alone.
        left = [i for i in range(len(completed)) if i not in answers]
        with closing(results_as_finished([alone[i] for i in left], executor)) as lone_results:
            for number, answer in lone_results:
                answers[left[number]] = answer
                update(f"solved {len(answers)} of {len(completed)}", len(answers))
    return [
        answers[i] if isinstance(answers[i], Exception) else with_solver(answers[i], alone[i])
        for i in range(len(completed))
    ]


def _completed_data_sets(graphs: ModelGraphs, datasets: Iterable[Any]) -> list[Data | BothwaysError]:
    """Return a copy of every ``pm.Data`` for each data set, or why its values cannot be used.

    A wrong name is raised instead, since it is a fault of the program and not of one data set.
    """
    completed: list[Data | BothwaysError] = []
    for place, new_values in enumerate(datasets):
        try:
            named = data_set(graphs, new_values)
        except BothwaysError as error:
            raise BothwaysError(f"datasets[{place}]: {error}") from None
        try:
            shared = graphs.shared_with(named)
            completed.append(
                {name: shared[node].astype(node.dtype, copy=False) for name, node in graphs.data.items()}
            )
        except BothwaysError as error:
            completed.append(error)
    return completed


def _batches(datasets: Mapping[int, Data]) -> list[list[int]]:
    """Return the places of the data sets that can be solved together, since their shapes are the same."""
    by_shapes = defaultdict(list)
    for place, data in datasets.items():
        by_shapes[tuple(array.shape for array in data.values())].append(place)
    batches = []
    for shapes, places in by_shapes.items():
        size = min(_MOST_TOGETHER, _MOST_NUMBERS // max(sum(map(math.prod, shapes)), 1))
        if min(size, len(places)) >= FEWEST_TOGETHER:
            batches += [batch.tolist() for batch in np.array_split(places, math.ceil(len(places) / size))]
    return batches


def _copied(model: Any) -> Any:
    """Return a model that shares no data with this one."""
    return pickle.loads(cloudpickle.dumps(model))


def _with_data(model: Any, data: Data) -> Any:
    """Return a copy of a model at other data. An axis whose length changes is labelled by position."""
    with stack.quietly():
        copy = _copied(model)
        coords = {
            dim: range(length)
            for name, array in data.items()
            for dim, length in zip(copy.named_vars_to_dims.get(name, ()), array.shape, strict=False)
            if copy.coords.get(dim) is not None and len(copy.coords[dim]) != length
        }
        try:
            pm.set_data(dict(data), model=copy, coords=coords)
        except (ValueError, pm.exceptions.ShapeError) as error:
            raise BothwaysError(f"the data do not fit the model: {error}") from None
    return copy


def _solve_alone(model: Any, data: Data, limits: Mapping[str, float]) -> ModelSolution:
    return solve(_with_data(model, data), progressbar=False, **limits)


def _solve_batch(
    model: Any, datasets: Sequence[Data], limits: Mapping[str, float]
) -> list[ModelSolution | None]:
    """Return the answer for each of some data sets of one shape, or None where it must be solved alone."""
    return solve_together(for_solving(_with_data(model, datasets[0])), datasets, **limits)

"""Scattered points that the model holds possible, though it has integers or hard constraints."""

from contextlib import suppress
from typing import Any

import numpy as np
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.math import Sum

from bothways._core import stack
from bothways._core.draws import Points
from bothways._core.target import Target
from bothways._model.evaluation import interpreting, simplified
from bothways._model.precision import unrounded_logps
from bothways._model.simulation.graphs import Drawer, ancestors_first, batched, frozen_data, substituted

_REPAIRS = 60  # An element that is possible one time in five is then left impossible in one of a million.


def possible_points(target: Target, count: int, rng: np.random.Generator) -> Points:
    """Integers come from their priors, and what is impossible is drawn again. Some may stay so."""
    points = dict(target.scattered(count, rng))
    model = target.model
    whole = [v for v in ancestors_first(model.free_RVs) if not v.dtype.startswith("float")]
    if not whole and np.isfinite(target.log_joint(points)).all():
        return points
    own = dict(zip(model.free_RVs, target.free, strict=True))
    values = {v: v.type(name=name) for v, name in own.items()}
    known = {**frozen_data([*model.basic_RVs, *model.potentials]), **model.rvs_to_values, **values}
    inputs, drawers = list(values.values()), {}
    with stack.quietly():
        for v in whole:
            graph = substituted([v], {other: value for other, value in known.items() if other is not v})[0]
            drawers[own[v]] = Drawer(inputs, graph, _columns(points, inputs))
            points = _with_integers(points, drawers, inputs, rng)
        with interpreting():
            given = {**model.rvs_to_values, **values}
            terms = unrounded_logps(model.basic_RVs, given) + replace_rvs_by_values(
                model.potentials, rvs_to_values=given
            )
            terms = [_elementwise(term) for term in terms]
            reads = [[v.name for v in graph_inputs([term]) if v in inputs] for term in terms]
            logs = batched(
                inputs, simplified(substituted(terms, frozen_data(terms))), _columns(points, inputs)
            )
        for _ in range(_REPAIRS):
            broken = [
                (names, ~np.isfinite(term))
                for names, term in zip(reads, logs(*_columns(points, inputs)), strict=True)
            ]
            if not any(where.any() for _, where in broken):
                break
            fresh = _with_integers(target.scattered(count, rng), drawers, inputs, rng)
            for names, where in broken:
                # A term with an element for each of a variable's points to the elements at fault.
                alike = [name for name in names if points[name].shape == where.shape]
                for name in alike or names:
                    rows = where.reshape(count, -1).any(axis=1).reshape(-1, *[1] * (points[name].ndim - 1))
                    points[name] = np.where(where if alike else rows, fresh[name], points[name])
    return points


def _elementwise(term: Any) -> Any:
    """A Potential's elements, if it was given as their sum."""
    return term.owner.inputs[0] if term.owner and isinstance(term.owner.op, Sum) else term


def _with_integers(
    points: Points, drawers: dict[str, Drawer], inputs: list[Any], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    found = dict(points)
    for name, drawer in drawers.items():
        with suppress(NotImplementedError, ValueError, LookupError):  # Its prior cannot be drawn from, there.
            found[name] = drawer(len(found[name]), _columns(found, inputs), rng)
    return found


def _columns(points: Points, inputs: list[Any]) -> list[np.ndarray]:
    return [np.asarray(points[v.name], v.dtype) for v in inputs]

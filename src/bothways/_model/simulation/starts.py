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
    """Return ``count`` scattered points, of which few or none are impossible.

    Integers come from their priors. Where a term of the logp is not finite, what it reads is drawn again.
    """
    points = dict(target.scattered(count, rng))
    model = target.model
    integers = [v for v in ancestors_first(model.free_RVs) if not v.dtype.startswith("float")]
    if not integers and np.isfinite(target.log_joint(points)).all():
        return points
    names = dict(zip(model.free_RVs, target.free, strict=True))
    placeholders = {v: v.type(name=name) for v, name in names.items()}
    values = {**model.rvs_to_values, **placeholders}
    replacements = {**frozen_data([*model.basic_RVs, *model.potentials]), **values}
    inputs = list(placeholders.values())
    drawers = {}
    with stack.quietly():
        for v in integers:
            others = {other: value for other, value in replacements.items() if other is not v}
            drawers[names[v]] = Drawer(inputs, substituted([v], others)[0], _columns(points, inputs))
            points = _with_integers(points, drawers, inputs, rng)
        with interpreting():
            terms = unrounded_logps(model.basic_RVs, values)
            terms += replace_rvs_by_values(model.potentials, rvs_to_values=values)
            terms = [_elementwise(term) for term in terms]
            names_read = [[v.name for v in graph_inputs([term]) if v in inputs] for term in terms]
            outputs = simplified(substituted(terms, frozen_data(terms)))
            log_terms = batched(inputs, outputs, _columns(points, inputs))
        for _ in range(_REPAIRS):
            failures = [~np.isfinite(term) for term in log_terms(*_columns(points, inputs))]
            if not any(is_impossible.any() for is_impossible in failures):
                break
            fresh = _with_integers(target.scattered(count, rng), drawers, inputs, rng)
            for suspects, is_impossible in zip(names_read, failures, strict=True):
                points |= _repaired(points, fresh, suspects, is_impossible)
    return points


def _repaired(points: Points, fresh: Points, names: list[str], is_impossible: np.ndarray) -> Points:
    """Return some variables that a term reads, with fresh values where the term is impossible.

    A variable of the term's own shape has only the elements at fault replaced, and the others are spared. If
    there is none, every variable is replaced at each point that has a fault.
    """
    alike = [name for name in names if points[name].shape == is_impossible.shape]
    if alike:
        return {name: np.where(is_impossible, fresh[name], points[name]) for name in alike}
    has_fault = is_impossible.reshape(len(is_impossible), -1).any(axis=1)
    return {
        name: np.where(has_fault.reshape(-1, *[1] * (points[name].ndim - 1)), fresh[name], points[name])
        for name in names
    }


def _elementwise(term: Any) -> Any:
    """Return a Potential's elements, if it was given as their sum."""
    return term.owner.inputs[0] if term.owner and isinstance(term.owner.op, Sum) else term


def _with_integers(
    points: Points, drawers: dict[str, Drawer], inputs: list[Any], rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return some points with each integer variable drawn from its prior, given its parents."""
    redrawn = dict(points)
    for name, drawer in drawers.items():
        with suppress(NotImplementedError, ValueError, LookupError):  # Its prior cannot be drawn from, there.
            redrawn[name] = drawer(len(redrawn[name]), _columns(redrawn, inputs), rng)
    return redrawn


def _columns(points: Points, inputs: list[Any]) -> list[np.ndarray]:
    return [np.asarray(points[v.name], v.dtype) for v in inputs]

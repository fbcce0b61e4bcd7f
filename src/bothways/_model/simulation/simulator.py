"""Replicates of a PyMC model: parameters from the prior, and data from the likelihood given them.

A replicate follows the joint distribution that the model's logp describes only if the model is a plain
forward one. Any other is refused.
"""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pytensor.gradient import NullTypeGradError
from pytensor.graph.traversal import graph_inputs

from bothways._core import internals, stack
from bothways._core.draws import Coords, Points
from bothways._core.errors import BothwaysError, TooLarge
from bothways._model.evaluation import interpreting, simplified
from bothways._model.precision import in_double_precision, unrounded_logps
from bothways._model.simulation.graphs import (
    Drawer,
    ancestors_first,
    batched,
    data_of,
    frozen_data,
    is_handwritten,
    numbers_read,
    sizes_of,
    substituted,
)

PILOT = 1000  # Replicates, on which a model is tried before it is accepted.
MOST_SIZE = 10**5  # Values in one replicate, data included.
MOST_LOST = 0.002  # The share of replicates that may overflow. Leaving them out moves no mean by more.
_NUDGE, _FELT = 1e-14, 0.05  # Rounding rules a replicate if so small a relative change moves a logp so far.
_DIFFERENCE = 1e-7  # Of an element's size: the step of a finite difference.
_RIVALS, _RIVAL_VALUES = 512, 4 * 10**6  # The most candidates for each replicate, and values in them all.
_TOGETHER = 16  # Candidates for each replicate that are drawn at once.

_thread = threading.local()  # Two threads cannot run one PyTensor function at once.


def simulator(model: pm.Model) -> "Simulator":
    """The model's simulator, built again only if the model or its ``Data`` has changed."""
    known = vars(_thread).setdefault("known", WeakKeyDictionary())
    with stack.quietly():
        data = [(v.get_value().shape, v.get_value().tobytes()) for v in data_of(model.basic_RVs)]
        state = [*model.basic_RVs, *model.potentials], dict(model.rvs_to_transforms), data
        if model not in known or known[model][0] != state:
            known[model] = state, Simulator(model)
        return known[model][1]


def free_elements(model: pm.Model) -> tuple[int, int]:
    """Return the numbers of real and of all free elements. Refuse a model that is too large to simulate."""
    _refuse_by_form(model)
    variables = list(dict.fromkeys(model.basic_RVs))
    try:
        sizes = dict(zip(variables, sizes_of(variables), strict=True))
    except (NotImplementedError, ValueError, ArithmeticError):
        return 0, 0  # A shape needs a draw that fails. The simulator will name the variable.
    if (total := sum(sizes.values())) > MOST_SIZE:
        raise TooLarge(
            f"a replicate of the model has {total:,} values, over the limit of {MOST_SIZE:,}; check a "
            "version with fewer observations or parameters"
        )
    free = {v: sizes[v] for v in model.free_RVs}
    return sum(size for v, size in free.items() if v.dtype.startswith("float")), sum(free.values())


class Simulator:
    """Replicates are ``Points`` that hold the free variables, on their natural scales, and the observed ones.

    Attributes
    ----------
    free, observed, continuous
        Names. The last are those of the free variables that are not integers.
    parents
        The names of the variables on which each depends.
    handwritten
        The names of those whose draws may not follow their logp.
    pilot
        Some replicates, always the same, which set scales.
    """

    def __init__(self, model: pm.Model) -> None:
        _refuse_by_form(model)
        self.free = [v.name for v in model.free_RVs]
        self.observed = [v.name for v in dict.fromkeys(model.observed_RVs)]
        self.continuous = [v.name for v in model.free_RVs if v.dtype.startswith("float")]
        labels = {dim: values for dim, values in model.coords.items() if values is not None}
        self.coords = Coords(dict(model.named_vars_to_dims), labels)
        frozen, variables = frozen_data(model.basic_RVs), ancestors_first(model.basic_RVs)
        values = {v: v.type(name=v.name) for v in variables}
        self._inputs = list(values.values())
        self._drawers: dict[str, Drawer] = {}
        self.parents: dict[str, list[str]] = {}
        self.handwritten: list[str] = []
        self._example: dict[str, np.ndarray] = {}
        for v in variables:
            self._add_drawer(v, {**frozen, **{other: values[other] for other in variables if other is not v}})
        self.shapes = {name: column.shape[1:] for name, column in self._example.items()}
        self.size = sum(map(math.prod, self.shapes.values()))
        with interpreting():
            terms = [in_double_precision(term.sum()) for term in unrounded_logps(variables, values)]
            self._terms = substituted(terms, frozen)
            self._transforms = {
                v.name: (transform, substituted(v.owner.inputs, {**frozen, **values}))
                for v in variables
                if (transform := model.rvs_to_transforms.get(v))
            }
        self._log_terms = self._batched(simplified(self._terms))
        self.pilot = self._tried(self._forward(PILOT, np.random.default_rng(0)))

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        """Independent replicates. The rare one that overflows is drawn again."""
        with stack.quietly():
            replicates = self._forward(count, rng)
        if (kept := np.all([_finite(column) for column in replicates.values()], axis=0)).all():
            return replicates
        more = self.draw(count - int(kept.sum()), rng)
        return {name: np.concatenate([column[kept], more[name]]) for name, column in replicates.items()}

    def redraw(self, name: str, replicates: Points, rng: np.random.Generator) -> np.ndarray:
        """Return new draws of one variable, given its parents in each replicate."""
        with stack.quietly():
            return self._one(name, len(replicates[name]), replicates, rng)

    def rivals(self, replicates: Points, rng: np.random.Generator) -> Points:
        """Return the same data, each with a second posterior draw, which is often the first again.

        It is chosen, by likelihood, from among the first and some draws from the prior.
        """
        count = len(replicates[self.free[0]])
        best = {name: column.copy() for name, column in replicates.items()}
        highest = self._lots(replicates, rng)
        candidates = min(_RIVALS, _RIVAL_VALUES // (count * self.size) + 1)
        together = min(_TOGETHER, candidates)
        for _ in range(candidates // together):
            drawn = {name: np.concatenate([column] * together) for name, column in replicates.items()}
            for name in filter(self.free.__contains__, self._drawers):
                drawn[name] = self.redraw(name, drawn, rng)
            lots = self._lots(drawn, rng)
            winners = lots.reshape(together, count).argmax(axis=0) * count + np.arange(count)
            is_better = lots[winners] > highest
            highest = np.maximum(highest, lots[winners])
            for name in self.free:
                best[name][is_better] = drawn[name][winners[is_better]]
        return best

    def log_terms(self, replicates: Points) -> dict[str, np.ndarray]:
        """The logp of each variable, free or observed, given its parents."""
        with stack.quietly():
            return dict(zip(self._drawers, self._log_terms(*self._columns(replicates)), strict=True))

    def slopes(self, replicates: Points) -> dict[str, np.ndarray]:
        """The gradient of the log joint in each continuous free variable; by differences if it has none."""
        with stack.quietly():
            if not self._slopes:
                return {name: self._differences(name, replicates) for name in self.continuous}
            return dict(zip(self.continuous, self._slopes(*self._columns(replicates)), strict=True))

    def transformed(self, replicates: Points) -> Points:
        """The same replicates on the scales that PyMC's samplers work on."""
        return self._converted(replicates, 0)

    def natural(self, replicates: Points) -> Points:
        """The inverse of ``transformed``."""
        return self._converted(replicates, 1)

    def _lots(self, replicates: Points, rng: np.random.Generator) -> np.ndarray:
        """Return log likelihoods plus Gumbel noise: the highest is a choice in proportion to likelihood."""
        terms = self.log_terms(replicates)
        is_possible = np.isfinite(list(terms.values())).all(axis=0)
        lots = rng.gumbel(size=len(is_possible)) + sum(terms[name] for name in self.observed)
        return np.where(is_possible, lots, -np.inf)

    @np.errstate(all="ignore")
    def _differences(self, name: str, replicates: Points) -> np.ndarray:
        column, here = replicates[name], sum(self.log_terms(replicates).values())
        slopes = np.zeros(as_rows(column).shape)
        for i, element in enumerate(as_rows(column).T):
            moved = as_rows(column).astype(float)
            moved[:, i] *= 1 + _DIFFERENCE
            there = sum(self.log_terms({**replicates, name: moved.reshape(column.shape)}).values())
            slopes[:, i] = (there - here) / (_DIFFERENCE * element)
        return np.nan_to_num(slopes, posinf=0, neginf=0).reshape(column.shape)

    def _converted(self, replicates: Points, way: int) -> Points:
        if not self._transforms:
            return replicates
        with stack.quietly():
            columns = self._conversions[way](*self._columns(replicates))
        return {**replicates, **dict(zip(self._transforms, columns, strict=True))}

    @cached_property
    def _conversions(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        given, images = {v.name: v for v in self._inputs}, []
        natural: dict[Any, Any] = {}
        values = {name: v.type(name=name) for name, v in given.items()}
        for name, (transform, inputs) in self._transforms.items():
            images.append(transform.forward(given[name], *inputs))
            values[name] = pt.TensorType(given[name].dtype, [None] * images[-1].ndim)(name)
        for name, v in given.items():  # Parents come first, and a transform may read them.
            transform, inputs = self._transforms.get(name, (None, []))
            natural[v] = (
                transform.backward(values[name], *substituted(inputs, natural)) if transform else values[name]
            )
        forward = self._batched(images)
        example = {
            **self._example,
            **dict(zip(self._transforms, forward(*self._columns(self._example)), strict=True)),
        }
        outputs = [natural[given[name]] for name in self._transforms]
        return forward, batched(list(values.values()), outputs, self._columns(example))

    @cached_property
    def _slopes(self) -> Callable[..., Any] | None:
        by_name = {v.name: v for v in self._inputs}
        with suppress(NotImplementedError, NullTypeGradError), interpreting():
            if wanted := [by_name[name] for name in self.continuous]:
                total = simplified([pt.add(*self._terms, 0.0)], exclude=[internals.BOUNDS_REWRITE])[0]
                return self._batched(simplified(pt.grad(total, wanted, disconnected_inputs="ignore")))
        return None

    def _batched(self, outputs: Sequence[Any]) -> Callable[..., Any]:
        return batched(self._inputs, outputs, self._columns(self._example))

    def _columns(self, replicates: Points) -> list[np.ndarray]:
        return [np.asarray(replicates[v.name], v.dtype) for v in self._inputs]

    def _add_drawer(self, variable: Any, known: Mapping[Any, Any]) -> None:
        graph = substituted([variable], known)[0]
        parents = [v for v in self._inputs if v in set(graph_inputs([graph]))]
        drawer = Drawer(parents, graph, [self._example[v.name] for v in parents])
        self._drawers[variable.name], self.parents[variable.name] = drawer, [v.name for v in parents]
        if is_handwritten([graph]):
            self.handwritten.append(variable.name)
        self._example[variable.name] = self._one(variable.name, 3, self._example, np.random.default_rng(0))

    def _forward(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        replicates: dict[str, np.ndarray] = {}
        for name in self._drawers:
            replicates[name] = self._one(name, count, replicates, rng)
        return replicates

    def _one(self, name: str, count: int, given: Points, rng: np.random.Generator) -> np.ndarray:
        try:
            return self._drawers[name](count, [given[parent] for parent in self.parents[name]], rng)
        except NotImplementedError:
            raise _refusal(
                f"PyMC has no way to draw {name}; give it a proper, forward distribution"
            ) from None
        except (ValueError, ArithmeticError) as error:
            raise _refusal(
                f"drawing {name} failed ({str(error).splitlines()[0]}); the priors must give it valid "
                "parameters, so narrow them for this check"
            ) from None

    def _tried(self, pilot: Points) -> Points:
        """The pilot, if its draws are such as the logp describes."""
        advice = "; give it priors that are narrower, or keep to valid values, for this check"
        for name, column in pilot.items():
            _refuse_if_many(~_finite(column), f"{name} overflows", advice)
        rng = np.random.default_rng(0)
        nudges = {name: 1 + _NUDGE * rng.choice([-1, 1], pilot[name].shape) for name in self.continuous}
        terms = self.log_terms(pilot)
        nudged = self.log_terms({name: column * nudges.get(name, 1) for name, column in pilot.items()})
        for name, term in terms.items():
            _refuse_if_many(~np.isfinite(term), f"the logp of {name} is not finite at its own draws", advice)
            change = np.nan_to_num(np.abs(nudged[name] - term), nan=0, posinf=0)
            _refuse_if_many(change > _FELT, f"{name} is lost to rounding", advice)
        back = self.natural(self.transformed(pilot))
        for name in self._transforms:
            changed = as_rows(~np.isclose(back[name], pilot[name], rtol=1e-5, atol=1e-7)).any(axis=1)
            cause = f"the transform of {name} forbids what its prior draws"
            _refuse_if_many(changed, cause, "; take the transform off for this check")
        kept = np.isfinite(sum(terms.values()))
        return {name: column[kept] for name, column in pilot.items()}


def _refuse_by_form(model: pm.Model) -> None:
    if not model.free_RVs:
        raise BothwaysError("the model has no free variable, so there is nothing to sample")
    for potential in model.potentials:
        raise _refusal(f"{potential.name} is a Potential; write it as an observed variable or a prior")
    for v in model.basic_RVs:
        if isinstance(v.owner.op, pm.Flat | pm.HalfFlat):
            raise _refusal(f"{v.name} has a flat prior; give it a proper one for this check")
        if internals.has_total_size(v):
            raise _refusal(f"{v.name} has a total_size; give it all the data")
        if isinstance(v.owner.op, PartialObservedRV) and v.owner.inputs[0].owner.op.ndim_supp:
            raise _refusal(
                f"{v.name} is part of a multivariate variable with missing values, and cannot be drawn "
                "apart from the rest; observe all of it for this check"
            )
    read = set(numbers_read(model.basic_RVs))
    for v in model.observed_RVs:
        for data in read.intersection(data_of([model.rvs_to_values[v]])):
            raise _refusal(
                f"{data.name} is both observed, as {v.name}, and a predictor; write a time series with a "
                "distribution such as pm.AR"
            )


def _refuse_if_many(lost: np.ndarray, cause: str, advice: str, *, most: float = MOST_LOST) -> None:
    if lost.mean() > most:
        raise _refusal(f"{cause} in {lost.mean():.1%} of replicates{advice}")


def _refusal(cause: str) -> BothwaysError:
    return BothwaysError(f"the model cannot be simulated: {cause}")


def as_rows(column: np.ndarray) -> np.ndarray:
    """Return a variable's values, shaped (replicate, element)."""
    return column.reshape(len(column), math.prod(column.shape[1:]))


def _finite(column: np.ndarray) -> np.ndarray:
    return np.isfinite(as_rows(column)).all(axis=1)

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
# A replicate is lost to rounding if so small a relative nudge changes a logp by more than so much.
_NUDGE, _MOST_LOGP_CHANGE = 1e-14, 0.05
_ROUND_TRIP_RTOL, _ROUND_TRIP_ATOL = 1e-5, 1e-7  # How well a draw must survive its transform and the inverse.
_EXAMPLE_ROWS = 3  # Replicates on which each function is tried as it is built.
_DIFFERENCE = 1e-7  # The step of a finite difference, as a share of an element's size.
_RIVALS, _RIVAL_VALUES = 512, 4 * 10**6  # The most candidates for each replicate, and values in them all.
_RIVALS_AT_ONCE = 16  # Candidates for each replicate that are drawn at once.

_thread = threading.local()  # Two threads cannot run one PyTensor function at once.


def simulator(model: pm.Model) -> "Simulator":
    """Return the model's simulator, which is built again only if the model or its ``Data`` has changed."""
    cache = vars(_thread).setdefault("known", WeakKeyDictionary())
    with stack.quietly():
        data = [(v.get_value().shape, v.get_value().tobytes()) for v in data_of(model.basic_RVs)]
        state = [*model.basic_RVs, *model.potentials], dict(model.rvs_to_transforms), data
        if model not in cache or cache[model][0] != state:
            cache[model] = state, Simulator(model)
        return cache[model][1]


def free_elements(model: pm.Model) -> tuple[int, int]:
    """Return the numbers of real and of all free elements. Refuse a model that is too large to simulate."""
    _require_forward_model(model)
    variables = list(dict.fromkeys(model.basic_RVs))
    try:
        sizes = dict(zip(variables, sizes_of(variables), strict=True))
    except (NotImplementedError, ValueError, ArithmeticError):
        return 0, 0  # A shape needs a draw that fails. The simulator will name the variable.
    total = sum(sizes.values())
    if total > MOST_SIZE:
        raise TooLarge(
            f"a replicate of the model has {total:,} values, over the limit of {MOST_SIZE:,}; check a "
            "version with fewer observations or parameters"
        )
    free = {v: sizes[v] for v in model.free_RVs}
    return sum(size for v, size in free.items() if v.dtype.startswith("float")), sum(free.values())


class Simulator:
    """Draws replicates of a model, and evaluates its logp, gradient and transforms at them.

    Replicates are ``Points`` that hold the free variables, on their natural scales, and the observed ones.

    Attributes
    ----------
    free, observed, continuous
        The names of the free variables, of the observed ones, and of the free ones that are not integers.
    shapes, size
        The shape of each variable, and the number of values in one replicate.
    parents
        For each variable, the names of those on which it depends directly.
    handwritten
        The names of the variables whose draws may not follow their logp.
    pilot
        Some replicates, always the same, which set scales.
    """

    def __init__(self, model: pm.Model) -> None:
        _require_forward_model(model)
        self.free = [v.name for v in model.free_RVs]
        self.observed = [v.name for v in dict.fromkeys(model.observed_RVs)]
        self.continuous = [v.name for v in model.free_RVs if v.dtype.startswith("float")]
        labels = {dim: values for dim, values in model.coords.items() if values is not None}
        self.coords = Coords(dict(model.named_vars_to_dims), labels)
        frozen = frozen_data(model.basic_RVs)
        variables = ancestors_first(model.basic_RVs)
        values = {v: v.type(name=v.name) for v in variables}
        self._inputs = list(values.values())
        self._drawers: dict[str, Drawer] = {}
        self.parents: dict[str, list[str]] = {}
        self.handwritten: list[str] = []
        self._example: dict[str, np.ndarray] = {}
        for v in variables:
            others = {other: values[other] for other in variables if other is not v}
            self._add_drawer(v, {**frozen, **others})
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
        self.pilot = self._checked_pilot(self._draw_all(PILOT, np.random.default_rng(0)))

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        """Return ``count`` independent replicates. The rare one that overflows is drawn again."""
        with stack.quietly():
            replicates = self._draw_all(count, rng)
        is_kept = np.all([_is_finite(column) for column in replicates.values()], axis=0)
        if is_kept.all():
            return replicates
        more = self.draw(count - int(is_kept.sum()), rng)
        return {name: np.concatenate([column[is_kept], more[name]]) for name, column in replicates.items()}

    def redraw(self, name: str, replicates: Points, rng: np.random.Generator) -> np.ndarray:
        """Return new draws of one variable, given its parents in each replicate."""
        with stack.quietly():
            return self._draw_variable(name, len(replicates[name]), replicates, rng)

    def rivals(self, replicates: Points, rng: np.random.Generator) -> Points:
        """Return the same data, each with a second posterior draw, which is often the first again.

        It is chosen, by likelihood, from among the first and some draws from the prior.
        """
        count = len(replicates[self.free[0]])
        best = {name: column.copy() for name, column in replicates.items()}
        highest = self._perturbed_log_likelihoods(replicates, rng)
        candidates = min(_RIVALS, _RIVAL_VALUES // (count * self.size) + 1)
        at_once = min(_RIVALS_AT_ONCE, candidates)
        for _ in range(candidates // at_once):
            drawn = {name: np.concatenate([column] * at_once) for name, column in replicates.items()}
            for name in self._drawers:
                if name in self.free:
                    drawn[name] = self.redraw(name, drawn, rng)
            scores = self._perturbed_log_likelihoods(drawn, rng)
            winners = scores.reshape(at_once, count).argmax(axis=0) * count + np.arange(count)
            is_better = scores[winners] > highest
            highest = np.maximum(highest, scores[winners])
            for name in self.free:
                best[name][is_better] = drawn[name][winners[is_better]]
        return best

    def log_terms(self, replicates: Points) -> dict[str, np.ndarray]:
        """Return the logp of each variable, free or observed, given its parents, shaped (replicate,)."""
        with stack.quietly():
            return dict(zip(self._drawers, self._log_terms(*self._columns(replicates)), strict=True))

    def slopes(self, replicates: Points) -> dict[str, np.ndarray]:
        """Return the gradient of the log joint in each continuous variable; by differences if need be."""
        with stack.quietly():
            if not self._slopes:
                return {name: self._differences(name, replicates) for name in self.continuous}
            return dict(zip(self.continuous, self._slopes(*self._columns(replicates)), strict=True))

    def transformed(self, replicates: Points) -> Points:
        """Return the replicates on the scales that PyMC's samplers work on."""
        return self._converted(replicates, is_forward=True)

    def natural(self, replicates: Points) -> Points:
        """Return transformed replicates on their natural scales."""
        return self._converted(replicates, is_forward=False)

    def _perturbed_log_likelihoods(self, replicates: Points, rng: np.random.Generator) -> np.ndarray:
        """Return log likelihoods plus Gumbel noise: the highest is a choice in proportion to likelihood."""
        terms = self.log_terms(replicates)
        is_possible = np.isfinite(list(terms.values())).all(axis=0)
        scores = rng.gumbel(size=len(is_possible)) + sum(terms[name] for name in self.observed)
        return np.where(is_possible, scores, -np.inf)

    @np.errstate(all="ignore")
    def _differences(self, name: str, replicates: Points) -> np.ndarray:
        """Return the gradient of the log joint in one variable by forward differences; 0 if not finite."""
        column = replicates[name]
        logp = sum(self.log_terms(replicates).values())
        slopes = np.zeros(as_rows(column).shape)
        for i, element in enumerate(as_rows(column).T):
            moved = as_rows(column).astype(float)
            moved[:, i] *= 1 + _DIFFERENCE
            moved_logp = sum(self.log_terms({**replicates, name: moved.reshape(column.shape)}).values())
            slopes[:, i] = (moved_logp - logp) / (_DIFFERENCE * element)
        return np.nan_to_num(slopes, posinf=0, neginf=0).reshape(column.shape)

    def _converted(self, replicates: Points, *, is_forward: bool) -> Points:
        if not self._transforms:
            return replicates
        with stack.quietly():
            forward, backward = self._conversions
            convert = forward if is_forward else backward
            columns = convert(*self._columns(replicates))
        return {**replicates, **dict(zip(self._transforms, columns, strict=True))}

    @cached_property
    def _conversions(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """The functions that transform the variables that have a transform, and that undo it."""
        natural_inputs = {v.name: v for v in self._inputs}
        transformed_inputs = {name: v.type(name=name) for name, v in natural_inputs.items()}
        images = []
        for name, (transform, parameters) in self._transforms.items():
            image = transform.forward(natural_inputs[name], *parameters)
            images.append(image)
            transformed_inputs[name] = pt.TensorType(natural_inputs[name].dtype, [None] * image.ndim)(name)

        natural: dict[Any, Any] = {}
        for name, v in natural_inputs.items():  # Parents come first, and a transform may read them.
            value = transformed_inputs[name]
            if name in self._transforms:
                transform, parameters = self._transforms[name]
                value = transform.backward(value, *substituted(parameters, natural))
            natural[v] = value

        forward = self._batched(images)
        example_images = dict(zip(self._transforms, forward(*self._columns(self._example)), strict=True))
        example = self._columns({**self._example, **example_images})
        outputs = [natural[natural_inputs[name]] for name in self._transforms]
        return forward, batched(list(transformed_inputs.values()), outputs, example)

    @cached_property
    def _slopes(self) -> Callable[..., Any] | None:
        """The function that gives the gradients, or None if PyTensor cannot derive them."""
        by_name = {v.name: v for v in self._inputs}
        with suppress(NotImplementedError, NullTypeGradError), interpreting():
            if self.continuous:
                wanted = [by_name[name] for name in self.continuous]
                total = simplified([pt.add(*self._terms, 0.0)], exclude=[internals.BOUNDS_REWRITE])[0]
                return self._batched(simplified(pt.grad(total, wanted, disconnected_inputs="ignore")))
        return None

    def _batched(self, outputs: Sequence[Any]) -> Callable[..., Any]:
        return batched(self._inputs, outputs, self._columns(self._example))

    def _columns(self, replicates: Points) -> list[np.ndarray]:
        return [np.asarray(replicates[v.name], v.dtype) for v in self._inputs]

    def _add_drawer(self, variable: Any, replacements: Mapping[Any, Any]) -> None:
        """Prepare to draw a variable whose parents have been prepared, and draw its example."""
        graph = substituted([variable], replacements)[0]
        parents = [v for v in self._inputs if v in set(graph_inputs([graph]))]
        drawer = Drawer(parents, graph, [self._example[v.name] for v in parents])
        self._drawers[variable.name] = drawer
        self.parents[variable.name] = [v.name for v in parents]
        if is_handwritten([graph]):
            self.handwritten.append(variable.name)
        self._example[variable.name] = self._draw_variable(
            variable.name, _EXAMPLE_ROWS, self._example, np.random.default_rng(0)
        )

    def _draw_all(self, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        replicates: dict[str, np.ndarray] = {}
        for name in self._drawers:
            replicates[name] = self._draw_variable(name, count, replicates, rng)
        return replicates

    def _draw_variable(
        self, name: str, count: int, replicates: Points, rng: np.random.Generator
    ) -> np.ndarray:
        """Return ``count`` draws of a variable given its parents, or refuse the model."""
        try:
            return self._drawers[name](count, [replicates[parent] for parent in self.parents[name]], rng)
        except NotImplementedError:
            raise _refusal(
                f"PyMC has no way to draw {name}; give it a proper, forward distribution"
            ) from None
        except (ValueError, ArithmeticError) as error:
            raise _refusal(
                f"drawing {name} failed ({str(error).splitlines()[0]}); the priors must give it valid "
                "parameters, so narrow them for this check"
            ) from None

    def _checked_pilot(self, pilot: Points) -> Points:
        """Return the pilot's usable replicates, or refuse the model if many do not follow its logp."""
        advice = "; give it priors that are narrower, or keep to valid values, for this check"
        for name, column in pilot.items():
            _refuse_if_many(~_is_finite(column), f"{name} overflows", advice)
        rng = np.random.default_rng(0)
        nudges = {name: 1 + _NUDGE * rng.choice([-1, 1], pilot[name].shape) for name in self.continuous}
        terms = self.log_terms(pilot)
        nudged = self.log_terms({name: column * nudges.get(name, 1) for name, column in pilot.items()})
        for name, term in terms.items():
            _refuse_if_many(~np.isfinite(term), f"the logp of {name} is not finite at its own draws", advice)
            change = np.nan_to_num(np.abs(nudged[name] - term), nan=0, posinf=0)
            _refuse_if_many(change > _MOST_LOGP_CHANGE, f"{name} is lost to rounding", advice)
        round_trip = self.natural(self.transformed(pilot))
        for name in self._transforms:
            is_changed = as_rows(
                ~np.isclose(round_trip[name], pilot[name], rtol=_ROUND_TRIP_RTOL, atol=_ROUND_TRIP_ATOL)
            ).any(axis=1)
            cause = f"the transform of {name} forbids what its prior draws"
            _refuse_if_many(is_changed, cause, "; take the transform off for this check")
        is_kept = np.isfinite(sum(terms.values()))
        return {name: column[is_kept] for name, column in pilot.items()}


def _require_forward_model(model: pm.Model) -> None:
    """Refuse a model whose form shows that its draws cannot follow its logp."""
    if not model.free_RVs:
        raise BothwaysError("the model has no free variable, so there is nothing to sample")
    if model.potentials:
        raise _refusal(
            f"{model.potentials[0].name} is a Potential; write it as an observed variable or a prior"
        )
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
        data = next(iter(read.intersection(data_of([model.rvs_to_values[v]]))), None)
        if data is not None:
            raise _refusal(
                f"{data.name} is both observed, as {v.name}, and a predictor; write a time series with a "
                "distribution such as pm.AR"
            )


def _refuse_if_many(is_lost: np.ndarray, cause: str, advice: str) -> None:
    if is_lost.mean() > MOST_LOST:
        raise _refusal(f"{cause} in {is_lost.mean():.1%} of replicates{advice}")


def _refusal(cause: str) -> BothwaysError:
    return BothwaysError(f"the model cannot be simulated: {cause}")


def as_rows(column: np.ndarray) -> np.ndarray:
    """Return a variable's values, shaped (replicate, element)."""
    return column.reshape(len(column), math.prod(column.shape[1:]))


def _is_finite(column: np.ndarray) -> np.ndarray:
    return np.isfinite(as_rows(column)).all(axis=1)

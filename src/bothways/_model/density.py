"""A model's log density, transforms and prior draws at many points, from PyMC's own graphs.

It shares no code with the solver's translation, so it can be used to audit that. A set of points is a
dict by variable name, whose arrays have the points on their first axis.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor.rewriting.shape import ShapeFeature

from bothways._model.batch_rules import widened
from bothways._model.batches import Batched
from bothways._model.evaluation import simplified
from bothways._model.graphs import FreeVariable, ModelGraphs, naming_failures
from bothways._model.precision import in_double_precision
from bothways._model.saturation import with_exact_tails

NamedArrays = dict[str, np.ndarray]  # By variable name, shaped (point, ...).
PlaceholderArrays = dict[Any, np.ndarray]  # The same, by placeholder.

SCATTER_DECADES = (-2.0, 5.0)  # The scales over which a variable with no prior draws is spread.
KEPT_DIGITS = 1e-6  # A draw that comes back from its coordinate to within this share has not been replaced.
_NARROWING_DRAWS = 512  # So many prior draws show whether a transform cuts off 1% of them.


class ModelDensity:
    """The log density, transforms and prior draws of a model's free variables, at many points.

    Parameters
    ----------
    graphs
        The model's graphs.
    data
        New values for some ``pm.Data``, by name.
    varying
        Some ``pm.Data`` of which each point has its own values, given with its coordinates or values.
    """

    def __init__(
        self, graphs: ModelGraphs, data: Mapping[str, Any] | None = None, *, varying: Sequence[str] = ()
    ) -> None:
        self.graphs = graphs
        self.shared = graphs.shared if data is None else graphs.shared_with(data)
        self._free = list(graphs.free.values())
        self._inputs = list(dict.fromkeys(p for v in self._free for p in (v.value, v.coordinate)))
        self._varying = {name: graphs.data[name] for name in varying}
        self._inputs += self._varying.values()
        self._functions: dict[Any, Batched] = {}

    def values(self, coordinates: Mapping[str, np.ndarray]) -> NamedArrays:
        """Return the free variables on their natural scales."""
        columns = self._columns(coordinates)
        return {v.name: columns[v.value] for v in self._free}

    def coordinates(self, values: Mapping[str, np.ndarray]) -> NamedArrays:
        """Return the unconstrained coordinates. They are not finite outside the range of a transform."""
        columns = {v.value: widened(np.asarray(values[v.name])) for v in self._free}
        return {v.name: self._evaluate(v.forward, columns, _point_count(values)) for v in self._free}

    def log_terms(self, coordinates: Mapping[str, np.ndarray], *, careful: bool = False) -> NamedArrays:
        """Return the log density of each variable and ``Potential``, shaped (point,).

        A free variable's includes its log Jacobian. A term is -inf where its parameters are invalid, and
        NaN where it cannot be computed. ``careful`` applies PyTensor's stabilising rewrites, which are slow
        to build but keep such forms as log(1 - sigmoid(x)) finite.
        """
        function = self._careful_terms if careful else self._plain_terms
        sums = function(self._columns(coordinates), _point_count(coordinates))
        terms: NamedArrays = {}
        for (name, _), term in zip(self._terms, sums, strict=True):
            so_far = terms.get(name, 0.0)
            terms[name] = np.where((so_far == -np.inf) | (term == -np.inf), -np.inf, so_far + term)
        return terms

    def deterministics(self, names: Sequence[str], values: Mapping[str, np.ndarray]) -> NamedArrays:
        """Return some ``Deterministic`` variables, at natural values of the free ones."""
        key = tuple(names)
        if key not in self._functions:
            outputs = [self.graphs.deterministic(name) for name in names]
            self._functions[key] = Batched(outputs, self._inputs, self.shared)
        columns = {v.value: np.asarray(values[v.name]) for v in self._free if v.name in values}
        columns |= {shared: values[name] for name, shared in self._varying.items()}
        return dict(zip(names, self._functions[key](columns, _point_count(values)), strict=True))

    def typed(self, values: Mapping[str, np.ndarray]) -> NamedArrays:
        """Return some values with the discrete ones as integers, however they were saved."""
        is_real = {name: self.graphs.dtypes[name].kind == "f" for name in values}
        return {name: x if is_real[name] else np.rint(x * 1.0).astype(int) for name, x in values.items()}

    def initial_values(self) -> NamedArrays:
        """Return PyMC's initial point as one row, moved into the range of each transform if need be."""
        return {v.name: self._initial[v.value].copy() for v in self._free}

    def prior(self, count: int, rng: np.random.Generator) -> NamedArrays:
        """Return draws of the free variables, each from its distribution given its parents' draws.

        These are points to search from and to test at. Where a draw fails, or lies outside the range of
        its transform, another point takes its place. The variables in ``undrawable`` are scattered.
        """
        return self.prior_draws(count, rng)[0]

    def prior_draws(self, count: int, rng: np.random.Generator) -> tuple[NamedArrays, NamedArrays]:
        """Return what ``prior`` does, and for each variable which of its rows are true draws."""
        columns: PlaceholderArrays = {}
        is_drawn = {}
        for variable in self._free:
            shape = (count, *self._initial[variable.value].shape[1:])
            draws = self._draws(variable, columns, count, rng)
            if draws is None or draws.shape != shape:
                draws = np.full(shape, np.nan)
            values = columns[variable.value] = self._within_range(variable, draws, columns, rng)
            is_kept = np.isclose(values, draws, rtol=KEPT_DIGITS, atol=0)
            is_drawn[variable.name] = is_kept.reshape(count, -1).all(axis=1)
        return {v.name: columns[v.value] for v in self._free}, is_drawn

    def narrowed(self, names: Sequence[str]) -> list[str]:
        """Return those of some variables whose transforms cut off part of their priors, as ordering does."""
        if not names:
            return []
        _, is_drawn = self.prior_draws(_NARROWING_DRAWS, np.random.default_rng(0))
        return [name for name in names if not is_drawn[name].all() and name not in self.undrawable]

    @cached_property
    def undrawable(self) -> tuple[str, ...]:
        """The variables that PyMC cannot draw, such as those with flat priors."""
        rng = np.random.default_rng(0)
        return tuple(v.name for v in self._free if self._draws(v, self._initial, 1, rng) is None)

    @cached_property
    def _terms(self) -> list[tuple[str, Any]]:
        """The name and the graph of each term of the log density. A Jacobian has its variable's name."""
        jacobians = [(v.name, v.log_jacobian) for v in self._free if v.transform is not None]
        return [*self.graphs.logps.items(), *self.graphs.potentials.items(), *jacobians]

    @cached_property
    def _plain_terms(self) -> Batched:
        return Batched([term for _, term in self._terms], self._inputs, self.shared, is_summed=True)

    @cached_property
    def _careful_terms(self) -> Batched:
        terms = simplified([in_double_precision(term) for _, term in self._terms])
        return Batched(with_exact_tails(terms), self._inputs, self.shared, is_summed=True)

    def _evaluate(self, graph: Any, columns: PlaceholderArrays, count: int, rng: Any = None) -> np.ndarray:
        """Return one graph at ``count`` points, shaped (point, ...)."""
        if graph in columns:
            return columns[graph]
        if graph not in self._functions:
            self._functions[graph] = Batched([graph], self._inputs, self.shared)
        return self._functions[graph](columns, count, rng)[0]

    def _columns(self, coordinates: Mapping[str, np.ndarray]) -> PlaceholderArrays:
        """Return the coordinates, the natural values and the varying data, by placeholder."""
        columns = {v.coordinate: widened(np.asarray(coordinates[v.name])) for v in self._free}
        columns |= {shared: coordinates[name] for name, shared in self._varying.items()}
        for variable in self._free:
            columns[variable.value] = self._evaluate(variable.backward, columns, _point_count(coordinates))
        return columns

    def _draws(
        self, variable: FreeVariable, parents: PlaceholderArrays, count: int, rng: Any
    ) -> np.ndarray | None:
        """Return draws of a variable, or None if there are none to be had."""
        with suppress(Exception):  # A user's own random function may raise anything.
            draws = self._evaluate(self.graphs.distributions[variable.name], parents, count, rng)
            return None if _is_all_nan(draws) else draws
        return None

    @cached_property
    def _initial(self) -> PlaceholderArrays:
        """The initial value of each free variable, as one row."""
        columns: PlaceholderArrays = {}
        rng = np.random.default_rng(0)
        for variable in self._free:
            with naming_failures(variable.name):
                start = self._start(variable, columns, rng)
                columns[variable.value] = self._within_range(variable, start, columns, None)
        return columns

    def _start(
        self, variable: FreeVariable, parents: PlaceholderArrays, rng: np.random.Generator
    ) -> np.ndarray:
        """Return a variable's initial value as one row, which is NaN if PyMC has none."""
        initval = variable.initval
        shape = variable.value.type.shape
        is_chosen = isinstance(initval, np.ndarray | Variable)
        default = None
        if None in shape or not is_chosen:
            default = self._default_start(variable, parents, rng)
        if None in shape:
            shape = self._inferred_shape(variable, parents) if default is None else default.shape[1:]
        if isinstance(initval, Variable):
            initval = self._evaluate(initval, parents, 1, rng)[0]
        if is_chosen:
            return np.broadcast_to(initval, (1, *shape))
        return np.broadcast_to(np.nan if default is None else default, (1, *shape))

    def _default_start(
        self, variable: FreeVariable, parents: PlaceholderArrays, rng: Any
    ) -> np.ndarray | None:
        """Return PyMC's support point as one row, or else a draw, or None if there is neither."""
        is_from_prior = isinstance(variable.initval, str) and variable.initval == "prior"
        if not is_from_prior:
            with suppress(Exception):  # PyMC too falls back on a draw.
                point = self._evaluate(self.graphs.support_point(variable.name), parents, 1, rng)
                if point.ndim == variable.value.ndim + 1 and not _is_all_nan(point):
                    return point
        return self._draws(variable, parents, 1, rng)

    def _inferred_shape(self, variable: FreeVariable, parents: PlaceholderArrays) -> tuple[int, ...]:
        """Return a shape by PyTensor's inference, which is slow but needs no value."""
        shape = self.graphs.distributions[variable.name].shape
        graph = FunctionGraph(outputs=[shape], features=[ShapeFeature()], clone=True, copy_inputs=False)
        inferred = rewrite_graph(graph, include=["ShapeOpt", "canonicalize"]).outputs[0]
        return tuple(self._evaluate(inferred, parents, 1)[0].tolist())

    def _within_range(
        self, variable: FreeVariable, values: np.ndarray, parents: PlaceholderArrays, rng: Any
    ) -> Any:
        """Return a variable's values, with those that its transform does not allow replaced.

        The replacements are scattered about the initial value or, with no generator, have a coordinate of
        zero.
        """
        count = len(values)

        def forward(x: np.ndarray) -> np.ndarray:
            return self._evaluate(variable.forward, parents | {variable.value: x}, count)

        def backward(x: np.ndarray) -> np.ndarray:
            return self._evaluate(variable.backward, parents | {variable.coordinate: x}, count)

        is_transformed = variable.transform is not None
        coordinates = forward(values)
        if is_transformed and values.ndim > 1 and not np.isfinite(coordinates).all():
            # Sorting brings a draw into the range of an ordering transform.
            ordered = forward(np.sort(values, axis=-1))
            is_mended = _is_finite_row(ordered) & ~_is_finite_row(coordinates)
            coordinates = np.where(is_mended, ordered, coordinates)
        if not np.isfinite(coordinates).all():
            substitutes: Any = 0.0
            if rng is not None:
                steps = _scatter(coordinates.shape, rng)
                centre = self._evaluate(variable.forward, self._initial, 1)
                substitutes = centre + (np.arcsinh(steps) if is_transformed else steps)
            coordinates = np.where(np.isfinite(coordinates), coordinates, substitutes)
        if not is_transformed:
            is_real = variable.value.dtype.startswith("float")
            return coordinates.astype(float) if is_real else np.rint(coordinates).astype(np.int64)
        values = backward(coordinates)
        is_inside = _is_finite_row(forward(values))  # Rounding can put a value on the very edge.
        return values if is_inside.all() else backward(np.where(is_inside, coordinates, 0.0))


def _point_count(points: Mapping[str, np.ndarray]) -> int:
    return len(next(iter(points.values()))) if points else 1


def _is_all_nan(array: np.ndarray) -> bool:
    return bool(array.size and np.isnan(array).all())


def _is_finite_row(array: np.ndarray) -> np.ndarray:
    """Return whether each point of an array is finite throughout, with axes that broadcast against it."""
    return np.isfinite(array).all(axis=tuple(range(1, array.ndim)), keepdims=True)


def _scatter(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return normal steps, shaped (point, ...), with a scale for each point that is log-uniform."""
    scales = 10 ** rng.uniform(*SCATTER_DECADES, size=(shape[0],) + (1,) * (len(shape) - 1))
    return scales * rng.normal(size=shape)

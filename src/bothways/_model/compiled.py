"""A PyMC model's log density, gradient and transforms, as functions of many points at once.

The functions take the model's data as arguments. They neither change the model nor keep it alive.
"""

import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.compile import SharedVariable
from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs

from bothways._core import internals
from bothways._core.draws import Points
from bothways._model import sums
from bothways._model.evaluation import Rowwise, generators, interpreting, simplified
from bothways._model.labelled import labelled_like, unlabelled
from bothways._model.precision import in_double_precision, shaken, unrounded_logps

DetachedGraphs = tuple[list[Any], list[Any], list[Any]]  # Inputs, arguments and outputs.
FunctionCache = dict[tuple[str, ...], Rowwise]

_SHAKING_TRIALS = np.array([1, 2**0.25, 2**0.5, 2**0.75])  # The seeds and scales of stochastic arithmetic.
_MOST_SHAKEN = 2**21  # The most points times width in one such trial.
_MOST_KEPT = 2000  # The most coordinates of a built-in model whose functions are kept for the next.


class _Compressed(NamedTuple):
    """A short random variable that stands in for a long one, with its observations and their weights."""

    stand_in: Any
    observations: np.ndarray
    weights: np.ndarray


class _RecentFunctions(threading.local):
    """The functions of recent built-in models, with an outline and a data-free graph to know each by.

    A user's model is never among them: its arrays, closures and Ops can change between checks.
    """

    def __init__(self) -> None:
        self.entries: deque[tuple[Any, list[Any], list[Any], FunctionCache]] = deque(maxlen=16)

    def functions(self, outline: Any, graph: list[Any], arguments: list[Any]) -> FunctionCache:
        """Return the cache of the model that has this outline and graph, which is empty if it is new."""
        for its_outline, its_graph, its_arguments, functions in self.entries:
            if its_outline == outline and equal_computations(graph, its_graph, arguments, its_arguments):
                return functions
        self.entries.appendleft((outline, graph, arguments, {}))
        return self.entries[0][-1]


_recent = _RecentFunctions()


class Compiled:
    """Functions of a model's free variables, as it stands now: on their natural scales, or unconstrained.

    ``built_in`` says that bothways wrote the model. Its functions then serve all that differ only in data.

    ``free`` lists the free random variables, ``data`` has the value of each shared variable, and ``start`` is
    PyMC's initial point as an unconstrained vector.
    """

    def __init__(self, model: pm.Model, *, built_in: bool = False) -> None:
        self.model = model
        self._built_in = built_in
        self.free = list(model.free_RVs)
        # PyMC 5 lists an observed variable again after it has drawn from the posterior predictive.
        self._observed = list(dict.fromkeys(model.observed_RVs))
        self._potentials = list(model.potentials)
        self._values = dict(model.rvs_to_values)
        named = [*self.free, *self._observed, *self._potentials, *model.deterministics]
        graph = [*named, *(self._values[v] for v in self._observed)]
        sources = generators(graph)
        shared = [v for v in graph_inputs(graph) if isinstance(v, SharedVariable) and v not in sources]
        self.data = {v: v.get_value(borrow=True) for v in shared}
        with interpreting():
            start = model.initial_point(random_seed=0)
            value_names = [self._values[v].name for v in self.free]
            self._start_values = {name: start[name] for name in value_names}
            self.start = np.concatenate([part.ravel() for part in self._start_values.values()], dtype=float)
            self._functions: FunctionCache = {}
            if built_in and len(self.start) <= _MOST_KEPT:
                shapes = [part.shape for part in self._start_values.values()]
                transforms = [model.rvs_to_transforms[v] for v in self.free]
                outline = [v.name for v in named], shapes, transforms, [v.type for v in shared]
                inputs = {v: v.type() for v in (*shared, *sources)}
                self._functions = _recent.functions(
                    outline, clone_replace(graph, inputs), list(inputs.values())
                )
            if any(internals.has_derived_logp(v.owner.op) for v in model.basic_RVs):
                # Derive these now: a user's call of PyMC 5's logp rounds a CustomDist's constants for good.
                _ = self._logp_terms

    # On the unconstrained scale, where a point is one vector.

    def split(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """Return (..., coordinate) vectors as the values of PyMC's value variables, by name."""
        values = {}
        end = 0
        for name, like in self._start_values.items():
            part = vectors[..., end : end + like.size]
            end += like.size
            values[name] = _typed(part.reshape(vectors.shape[:-1] + like.shape), like.dtype)
        return values

    @cached_property
    def is_integer(self) -> np.ndarray:
        """Which coordinates are integers."""
        return np.concatenate([np.full(v.size, v.dtype.kind != "f") for v in self._start_values.values()])

    def logp(self, vectors: np.ndarray) -> np.ndarray:
        """Return the log density of (point, coordinate) vectors, Jacobian included."""
        return self._at_vectors(("logp",), lambda: self._logp(jacobian=True), vectors, is_density=True)[0]

    def logp_and_gradient(
        self, vectors: np.ndarray, *, jacobian: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density, and its gradient shaped (point, real coordinate).

        With no Jacobian, the density peaks at the MAP.
        """
        logp, *parts = self._at_vectors(
            ("gradient", str(jacobian)),
            lambda: self._logp(jacobian=jacobian),
            vectors,
            is_density=True,
            has_gradient=True,
        )
        return logp, _joined(parts)

    def natural(self, vectors: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the values of some free variables and Deterministics, at (..., coordinate) vectors."""
        values = self.split(vectors)
        derived = [name for name in names if name not in values]
        if derived:
            rows = vectors.reshape(-1, vectors.shape[-1])
            columns = self._at_vectors(("natural", *derived), lambda: self._graphs_named(derived), rows)
            for name, column in zip(derived, columns, strict=True):
                values[name] = column.reshape(vectors.shape[:-1] + column.shape[1:])
        return {name: values[name] for name in names}

    def _graphs_named(self, names: Sequence[str]) -> list[Any]:
        return self.model.replace_rvs_by_values([self.model[name] for name in names])

    def _logp(self, *, jacobian: bool) -> list[Any]:
        """Return the graph of the log density, as a function of PyMC's value variables."""
        uncompressed = [v for v in self._observed if v not in self._compressed]
        with internals.protecting_inner_graphs([*self.free, *uncompressed]):
            terms = self.model.logp(
                [*self.free, *uncompressed, *self._potentials], jacobian=jacobian, sum=False
            )
        weighted = [
            pm.logp(stand_in, observations) * weights
            for stand_in, observations, weights in self._compressed.values()
        ]
        limits = [term for v in self.free for term in _unstated_limits(v, self._values[v])]
        return [_total([*terms, *self.model.replace_rvs_by_values(weighted), *limits])]

    def _at_vectors(
        self,
        key: tuple[str, ...],
        graphs: Callable[[], list[Any]],
        vectors: np.ndarray,
        *,
        is_density: bool = False,
        has_gradient: bool = False,
    ) -> list[np.ndarray]:
        """Return some graphs of the value variables at (point, coordinate) vectors.

        Their function is built on the first call with each ``key``. Only a density is worth native code.
        With ``has_gradient``, the gradient of the first graph in each real variable follows the graphs.
        """
        if key not in self._functions:
            with interpreting():
                value_variables = ([self._values[v]] for v in self.free)
                like = zip(value_variables, self._start_values.values(), strict=True)
                inputs, arguments, outputs = self._detached(like, graphs(), self.data)
                if has_gradient:
                    # The gradient of the switches to -inf can take PyTensor 2 minutes to rewrite.
                    outputs = simplified(outputs, exclude=[internals.BOUNDS_REWRITE])
                    real = [v for v in inputs if v.dtype == "float64"]
                    outputs += pt.grad(outputs[0], real, disconnected_inputs="ignore")
                outputs = simplified(outputs)
            example = [*self.split(self.start[None]).values(), *self.data.values()]
            may_compile = is_density and not self._built_in
            self._functions[key] = Rowwise(inputs, arguments, outputs, example, native=may_compile)
            if has_gradient:
                self._functions[key].trust_inputs()
        return self._functions[key](*self.split(vectors).values(), *self.data.values())

    # On the natural scales, with no Jacobian.

    def log_joint(self, points: Points) -> np.ndarray:
        """Return the logp at each point. It is -inf outside the range of a transform, and NaN on its edge."""
        return self._at_points("joint", self._joint, points)[0]

    def log_prior(self, points: Points) -> np.ndarray:
        """Return the part of ``log_joint`` that comes from the free variables' own distributions."""
        return self._at_points("prior", self._prior, points)[0]

    def rounding(self, points: Points) -> np.ndarray:
        """Return how far rounding may have moved each ``log_joint``: infinite if no digit is left."""
        logp = self.log_joint(points)
        rounding = np.zeros(len(logp))
        size = 1 + np.abs(logp)
        finite = tried = np.flatnonzero(np.isfinite(logp))
        # A wide model is tried at a few points, high and low. The rest get the worst of their shares.
        most_tried = 3 + _MOST_SHAKEN // self.width
        if len(finite) > most_tried:
            ranks = np.linspace(0, len(finite) - 1, most_tried).astype(int)
            tried = finite[np.argsort(logp[finite])[ranks]]
        chosen = {name: np.asarray(column)[tried] for name, column in points.items()}
        trials = np.array(
            [self._at_points("rounding", self._joint, chosen, trial)[0] for trial in _SHAKING_TRIALS]
        )
        changes = np.nan_to_num(np.abs(trials - logp[tried]), nan=np.inf, posinf=np.inf).max(axis=0)
        rounding[finite] = size[finite] * np.max(changes / size[tried], initial=0)
        rounding[tried] = changes
        return rounding

    @property
    def width(self) -> int:
        """The most values that one step of any function so far takes for a point."""
        return max((function.width for function in self._functions.values()), default=1)

    def images(self, points: Points) -> np.ndarray:
        """Return points as unconstrained vectors, shaped (point, coordinate)."""
        return _joined(self._at_points("images", lambda: list(self._images.values()), points))

    @cached_property
    def random(self) -> list[str]:
        """The names of the variables and Potentials whose logp is drawn at random."""
        with interpreting():
            pairs = zip([*self.free, *self._observed, *self._potentials], self._logp_terms, strict=True)
            return [v.name for v, term in pairs if generators([term])]

    @cached_property
    def example(self) -> Points:
        """The model's starting point, as one row."""
        return self.natural(self.start[None], [v.name for v in self.free])

    @cached_property
    def _placeholders(self) -> dict[Any, Any]:
        """An input for the natural value of each free variable."""
        return {v: v.type(name=v.name) for v in self.free}

    @cached_property
    def _logp_terms(self) -> list[Any]:
        """The logp of each free variable, then of each observed one, and then each Potential."""
        values = {**self._values, **self._placeholders}
        values |= {stand_in: pt.constant(rows) for stand_in, rows, _ in self._compressed.values()}
        observed = [self._compressed[v].stand_in if v in self._compressed else v for v in self._observed]
        variables = [*self.free, *observed]
        terms = unrounded_logps(variables, {v: values[v] for v in (*variables, *self._observed)})
        for place, v in enumerate(self._observed, len(self.free)):
            if v in self._compressed:
                terms[place] = terms[place] * self._compressed[v].weights
        return terms + replace_rvs_by_values(self._potentials, rvs_to_values=values)

    @cached_property
    def _images(self) -> dict[Any, Any]:
        """The graph of each free variable's unconstrained value, from the natural values."""
        transforms = self.model.rvs_to_transforms
        images = [
            transforms[v].forward(x, *v.owner.inputs) if transforms[v] else x
            for v, x in self._placeholders.items()
        ]
        values = {**self._values, **self._placeholders}
        return dict(zip(self.free, replace_rvs_by_values(images, rvs_to_values=values), strict=True))

    def _joint(self) -> list[Any]:
        return [self._bounded(self._logp_terms)]

    def _prior(self) -> list[Any]:
        return [self._bounded(self._logp_terms[: len(self.free)])]

    def _bounded(self, terms: Sequence[Any]) -> Any:
        """Return the sum of some terms, made -inf outside the range of a transform, and NaN on its edge."""
        limits = [term for v, value in self._placeholders.items() for term in _unstated_limits(v, value)]
        total = _total([*terms, *limits])
        images = [unlabelled(image) for v, image in self._images.items() if self.model.rvs_to_transforms[v]]
        if images:
            is_on_edge = reduce(pt.or_, [pt.isinf(image).any() for image in images])
            total = pt.switch(is_on_edge, np.nan, total)
            is_outside = reduce(pt.or_, [pt.isnan(image).any() for image in images])
            total = pt.switch(is_outside, -np.inf, total)
        return total

    def _at_points(
        self, key: str, graphs: Callable[[], list[Any]], points: Points, *trial: float
    ) -> list[np.ndarray]:
        """Return some graphs of the natural values at points, building their function on the first call.

        Given a ``trial``, it returns the first graph with the errors of ``precision.shaken`` instead.
        """
        if (key,) not in self._functions:
            example = [*self.columns(self.example), *self.data.values(), *trial]
            with interpreting():
                inputs, arguments, outputs = self.at_points(graphs(), self.data)
                # Folding would hide the cancellation between large constants, as in a binomial coefficient.
                outputs = simplified(outputs, exclude=internals.FOLDING_REWRITES if trial else ())
                if trial:
                    is_single = "float32" in (pytensor.config.floatX, *(v.dtype for v in self.free))
                    arguments.append(pt.dscalar())
                    outputs = [shaken(outputs[0], arguments[-1], single=is_single)]
            self._functions[key,] = Rowwise(inputs, arguments, outputs, example, rewrite=not trial)
        return self._functions[key,](*self.columns(points), *self.data.values(), *trial)

    def function_of(self, graphs: DetachedGraphs, build: Callable[[], Rowwise]) -> Rowwise:
        """Return what ``build`` makes of some graphs, or a recent built-in model's function of the same."""
        if not self._built_in or len(self.start) > _MOST_KEPT:
            return build()
        inputs, arguments, outputs = graphs
        sources = {v: v.type() for v in generators(outputs)}
        leaves = [*inputs, *arguments, *sources.values()]
        functions = _recent.functions([v.type for v in leaves], clone_replace(outputs, sources), leaves)
        if () not in functions:
            functions[()] = build()
        return functions[()]

    def at_points(self, outputs: Sequence[Any], data: Mapping[Any, np.ndarray]) -> DetachedGraphs:
        """Return graphs of the free variables as functions of fresh inputs, with ``data`` as arguments."""
        like = (column[0] for column in self.columns(self.example))
        return self._detached(zip(self._placeholders.items(), like, strict=True), outputs, data)

    def columns(self, points: Points) -> list[np.ndarray]:
        """Return the free variables of some points in the model's order, as doubles and integers."""
        return [_typed(np.asarray(points[v.name]), np.dtype(v.dtype)) for v in self.free]

    # For both.

    @cached_property
    def _compressed(self) -> dict[Any, _Compressed]:
        """The long observed variables whose logp is a weighted sum over a few of their observations."""
        if self._built_in:
            return {}
        compressed = {}
        for variable in filter(sums.has_one_distribution, self._observed):
            observed = _fixed_value(self._values[variable])
            summary = None if observed is None else sums.weighted(variable, observed)
            if summary is not None:
                observations, weights = summary
                size = (1,) * (variable.ndim - 1) + (len(observations),)
                stand_in = change_dist_size(variable, size)
                compressed[variable] = _Compressed(stand_in, observations.reshape(size), weights)
        return compressed

    def _detached(
        self,
        like: Iterable[tuple[Sequence[Any], np.ndarray]],
        outputs: Sequence[Any],
        data: Mapping[Any, Any],
    ) -> DetachedGraphs:
        """Return graphs in double precision, cut loose from the model's variables and data.

        Each pair in ``like`` makes one input. It gives the variables that the input replaces, and a value of
        its shape and kind.
        """
        arguments = {
            v: _data_argument(v, value, has_fixed_shape=not self._built_in) for v, value in data.items()
        }
        inputs = []
        replacements = dict(arguments)
        for variables, value in like:
            inputs.append(pt.tensor(dtype=_typed(value, value.dtype).dtype.name, shape=value.shape))
            replacements |= {v: labelled_like(inputs[-1].astype(v.dtype), v) for v in variables}
        outputs = clone_replace([unlabelled(v) for v in outputs], replacements)
        return inputs, list(arguments.values()), [in_double_precision(v) for v in outputs]


def _fixed_value(observation: Any) -> np.ndarray | None:
    """Return the numbers that a variable is observed at, or None if they are random, as a minibatch is."""
    if hasattr(observation, "data"):
        return observation.data
    return None if generators([observation]) else observation.eval()


def _data_argument(shared: Any, value: np.ndarray, *, has_fixed_shape: bool) -> Any:
    """Return a new input that can take the place of a shared variable."""
    if has_fixed_shape and hasattr(shared.type, "shape"):
        return shared.type.clone(shape=np.shape(value))()
    return shared.type()


def _typed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return values as doubles if ``dtype`` is real, and otherwise rounded to that type."""
    if dtype.kind == "f":
        return np.asarray(values, float)
    return np.asarray(values.round() if values.dtype.kind == "f" else values).astype(dtype)


def _unstated_limits(variable: Any, value: Any) -> list[Any]:
    """Return terms that are -inf at values which a variable cannot take, although its logp is finite there.

    That of pymc-extras' ``DiscreteMarkovChain`` counts a negative state from the end of its matrix.
    """
    chains = getattr(sys.modules.get("pymc_extras.distributions.timeseries"), "DiscreteMarkovChainRV", ())
    if not isinstance(op := variable.owner.op, chains):
        return []
    return [pt.switch(value[..., op.n_lags :] < 0, -np.inf, 0.0)]


def _total(terms: Sequence[Any]) -> Any:
    return reduce(pt.add, [unlabelled(term).sum() for term in terms])


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return arrays shaped (point, ...) side by side, shaped (point, coordinate)."""
    flat = [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts]
    return np.concatenate(flat, axis=1, dtype=float)

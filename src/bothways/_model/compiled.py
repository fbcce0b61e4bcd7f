"""A PyMC model's functions. They take its data as arguments, and neither change the model nor hold it."""

import math
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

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
from bothways._model.precision import in_double_precision, shaken, unrounded_logps

Detached = tuple[list[Any], list[Any], list[Any]]  # Inputs, arguments and outputs.
Functions = dict[tuple[str, ...], Rowwise]

_TRIALS = np.array([1, 2**0.25, 2**0.5, 2**0.75])  # Of stochastic arithmetic.
_MOST_SHAKEN = 2**21  # Points times width, in one trial.
_MOST_KEPT = 2000  # Dimensions of a model whose functions are kept for the next.


class _Recent(threading.local):
    """The functions of recent built-in models, with an outline and a data-free graph to know each by.

    A user's model is never among them: its arrays, closures and Ops can change between checks.
    """

    def __init__(self) -> None:
        self.entries: deque[tuple[Any, list[Any], list[Any], Functions]] = deque(maxlen=16)

    def functions(self, outline: Any, graph: list[Any], arguments: list[Any]) -> Functions:
        for known, its_graph, its_arguments, functions in self.entries:
            if known == outline and equal_computations(graph, its_graph, arguments, its_arguments):
                return functions
        self.entries.appendleft((outline, graph, arguments, {}))
        return self.entries[0][-1]


_recent = _Recent()


class Compiled:
    """Functions of a model's free variables, as it stands now: on their natural scales, or unconstrained.

    ``built_in`` says that bothways wrote the model. Its functions then serve all that differ only in data.
    """

    def __init__(self, model: pm.Model, *, built_in: bool = False) -> None:
        self.model, self._built_in = model, built_in
        # PyMC 5 lists an observed variable again after it has drawn from the posterior predictive.
        self.free, self._observed = list(model.free_RVs), list(dict.fromkeys(model.observed_RVs))
        self._potentials, self._values = list(model.potentials), dict(model.rvs_to_values)
        named = [*self.free, *self._observed, *self._potentials, *model.deterministics]
        graph = [*named, *(self._values[v] for v in self._observed)]
        random = generators(graph)
        shared = [v for v in graph_inputs(graph) if isinstance(v, SharedVariable) and v not in random]
        self.data = {v: v.get_value(borrow=True) for v in shared}
        with interpreting():
            start = model.initial_point(random_seed=0)
            self._start = {v.name: start[v.name] for v in (self._values[v] for v in self.free)}
            self.start = np.concatenate([part.ravel() for part in self._start.values()], dtype=float)
            self._functions: Functions = {}
            if built_in and len(self.start) <= _MOST_KEPT:
                shapes = [part.shape for part in self._start.values()]
                transforms = [model.rvs_to_transforms[v] for v in self.free]
                outline = [v.name for v in named], shapes, transforms, [v.type for v in shared]
                inputs = {v: v.type() for v in (*shared, *random)}
                self._functions = _recent.functions(
                    outline, clone_replace(graph, inputs), list(inputs.values())
                )
            if any(internals.has_derived_logp(v.owner.op) for v in model.basic_RVs):
                _ = self._natural_terms  # First: PyMC 5's own logp rounds a CustomDist's constants for good.

    # On the unconstrained scale, where a point is one vector.

    def split(self, vectors: np.ndarray) -> dict[str, np.ndarray]:
        """Unconstrained vectors as PyMC's value variables."""
        found, end = {}, 0
        for name, like in self._start.items():
            part, end = vectors[..., end : end + like.size], end + like.size
            found[name] = _typed(part.reshape(vectors.shape[:-1] + like.shape), like.dtype)
        return found

    @cached_property
    def whole(self) -> np.ndarray:
        """Which coordinates are integers."""
        return np.concatenate([np.full(v.size, v.dtype.kind != "f") for v in self._start.values()])

    def logp(self, vectors: np.ndarray) -> np.ndarray:
        """The log density, Jacobian included."""
        return self._at_vectors(("logp",), lambda _: self._logp(jacobian=True), vectors)[0]

    def logp_and_gradient(
        self, vectors: np.ndarray, *, jacobian: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log density and its gradient in the real coordinates. With no Jacobian, it peaks at the MAP."""
        key = ("gradient", str(jacobian))
        logp, *parts = self._at_vectors(key, lambda _: self._logp(jacobian=jacobian), vectors)
        return logp, _joined(parts)

    def natural(self, vectors: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        """The values of some free variables and Deterministics."""
        found = self.split(vectors)
        if derived := [name for name in names if name not in found]:
            rows = vectors.reshape(-1, vectors.shape[-1])
            columns = self._at_vectors(("natural", *derived), self._named, rows)
            for name, column in zip(derived, columns, strict=True):
                found[name] = column.reshape(vectors.shape[:-1] + column.shape[1:])
        return {name: found[name] for name in names}

    def _named(self, names: Sequence[str]) -> list[Any]:
        return self.model.replace_rvs_by_values([self.model[name] for name in names])

    def _logp(self, *, jacobian: bool) -> list[Any]:
        raw = [v for v in self._observed if v not in self._few]
        with internals.protecting_inner_graphs([*self.free, *raw]):
            terms = self.model.logp([*self.free, *raw, *self._potentials], jacobian=jacobian, sum=False)
        few = [pm.logp(stand_in, rows) * weights for stand_in, rows, weights in self._few.values()]
        limits = [term for v in self.free for term in _unstated_limits(v, self._values[v])]
        return [_total([*terms, *self.model.replace_rvs_by_values(few), *limits])]

    def _at_vectors(
        self, key: tuple[str, ...], graph: Callable[[Sequence[str]], list[Any]], vectors: np.ndarray
    ) -> list[np.ndarray]:
        if key not in self._functions:
            with interpreting():
                like = zip(([self._values[v]] for v in self.free), self._start.values(), strict=True)
                inputs, arguments, outputs = self._detached(like, graph(key[1:]), self.data)
                if key[0] == "gradient":
                    # The gradient of the switches to -inf can take PyTensor 2 minutes to rewrite.
                    outputs = simplified(outputs, exclude=[internals.BOUNDS_REWRITE])
                    real = [v for v in inputs if v.dtype == "float64"]
                    outputs += pt.grad(outputs[0], real, disconnected_inputs="ignore")
                outputs = simplified(outputs)
            example = [*self.split(self.start[None]).values(), *self.data.values()]
            native = key[0] != "natural" and not self._built_in
            self._functions[key] = Rowwise(inputs, arguments, outputs, example, native=native)
            if key[0] == "gradient":
                self._functions[key].trust_inputs()
        return self._functions[key](*self.split(vectors).values(), *self.data.values())

    # On the natural scales, with no Jacobian.

    def log_joint(self, points: Points) -> np.ndarray:
        """The model's logp. It is -inf outside the range of a transform, and NaN on its very edge."""
        return self._at_points("joint", self._joint, points)[0]

    def log_prior(self, points: Points) -> np.ndarray:
        """The same for the free variables' own distributions alone."""
        return self._at_points(
            "prior", lambda: [self._bounded(self._natural_terms[: len(self.free)])], points
        )[0]

    def rounding(self, points: Points) -> np.ndarray:
        """How far rounding may have moved ``log_joint``. It is infinite where that has no digit left."""
        logp = self.log_joint(points)
        rounding, size = np.zeros(len(logp)), 1 + np.abs(logp)
        finite = tried = np.flatnonzero(np.isfinite(logp))
        # A wide model is tried at a few points, high and low. The rest get the worst of their shares.
        if len(finite) > (most := 3 + _MOST_SHAKEN // self.width):
            tried = finite[np.argsort(logp[finite])[np.linspace(0, len(finite) - 1, most).astype(int)]]
        chosen = {name: np.asarray(column)[tried] for name, column in points.items()}
        trials = np.array([self._at_points("rounding", self._joint, chosen, trial)[0] for trial in _TRIALS])
        moved = np.nan_to_num(np.abs(trials - logp[tried]), nan=np.inf, posinf=np.inf).max(axis=0)
        rounding[finite] = size[finite] * np.max(moved / size[tried], initial=0)
        rounding[tried] = moved
        return rounding

    @property
    def width(self) -> int:
        """The most values that one step of any function so far takes for a point."""
        return max((function.width for function in self._functions.values()), default=1)

    def images(self, points: Points) -> np.ndarray:
        """Points as unconstrained vectors."""
        return _joined(self._at_points("images", lambda: list(self._images.values()), points))

    @cached_property
    def random(self) -> list[str]:
        """The variables and Potentials whose logp is drawn at random."""
        with interpreting():
            pairs = zip([*self.free, *self._observed, *self._potentials], self._natural_terms, strict=True)
            return [v.name for v, term in pairs if generators([term])]

    @cached_property
    def example(self) -> Points:
        """The model's starting point, as one row."""
        return self.natural(self.start[None], [v.name for v in self.free])

    @cached_property
    def _natural(self) -> dict[Any, Any]:
        return {v: v.type(name=v.name) for v in self.free}

    @cached_property
    def _natural_terms(self) -> list[Any]:
        values = {**self._values, **self._natural}
        values |= {stand_in: pt.constant(rows) for stand_in, rows, _ in self._few.values()}
        variables = [*self.free, *(self._few[v][0] if v in self._few else v for v in self._observed)]
        terms = unrounded_logps(variables, {v: values[v] for v in (*variables, *self._observed)})
        for place, v in enumerate(self._observed, len(self.free)):
            terms[place] = terms[place] * self._few[v][2] if v in self._few else terms[place]
        return terms + replace_rvs_by_values(self._potentials, rvs_to_values=values)

    @cached_property
    def _images(self) -> dict[Any, Any]:
        transforms = self.model.rvs_to_transforms
        images = [
            transforms[v].forward(x, *v.owner.inputs) if transforms[v] else x
            for v, x in self._natural.items()
        ]
        values = {**self._values, **self._natural}
        return dict(zip(self.free, replace_rvs_by_values(images, rvs_to_values=values), strict=True))

    def _joint(self) -> list[Any]:
        return [self._bounded(self._natural_terms)]

    def _bounded(self, terms: Sequence[Any]) -> Any:
        total = _total(
            [*terms, *(term for pair in self._natural.items() for term in _unstated_limits(*pair))]
        )
        if images := [bare(image) for v, image in self._images.items() if self.model.rvs_to_transforms[v]]:
            total = pt.switch(reduce(pt.or_, [pt.isinf(v).any() for v in images]), np.nan, total)
            total = pt.switch(reduce(pt.or_, [pt.isnan(v).any() for v in images]), -np.inf, total)
        return total

    def _at_points(
        self, key: str, graph: Callable[[], list[Any]], points: Points, *trial: float
    ) -> list[np.ndarray]:
        if (key,) not in self._functions:
            example = [*self.columns(self.example), *self.data.values(), *trial]
            with interpreting():
                inputs, arguments, outputs = self.at_points(graph(), self.data)
                # Folding would hide the cancellation between large constants, as in a binomial coefficient.
                outputs = simplified(outputs, exclude=internals.FOLDING_REWRITES if trial else ())
                if trial:
                    single = "float32" in (pytensor.config.floatX, *(v.dtype for v in self.free))
                    arguments.append(pt.dscalar())
                    outputs = [shaken(outputs[0], arguments[-1], single=single)]
            self._functions[key,] = Rowwise(inputs, arguments, outputs, example, rewrite=not trial)
        return self._functions[key,](*self.columns(points), *self.data.values(), *trial)

    def function_of(self, graphs: Detached, build: Callable[[], Rowwise]) -> Rowwise:
        """Build the function of some graphs, unless a recent built-in model had the same ones."""
        if not self._built_in or len(self.start) > _MOST_KEPT:
            return build()
        inputs, arguments, outputs = graphs
        sources = {v: v.type() for v in generators(outputs)}
        leaves = [*inputs, *arguments, *sources.values()]
        functions = _recent.functions([v.type for v in leaves], clone_replace(outputs, sources), leaves)
        if () not in functions:
            functions[()] = build()
        return functions[()]

    def at_points(self, outputs: Sequence[Any], data: Mapping[Any, np.ndarray]) -> Detached:
        """Graphs of the free variables, or of their natural values, cut loose from the model."""
        like = (column[0] for column in self.columns(self.example))
        return self._detached(zip(self._natural.items(), like, strict=True), outputs, data)

    def columns(self, points: Points) -> list[np.ndarray]:
        """The free variables in the model's order, as doubles and integers."""
        return [_typed(np.asarray(points[v.name]), np.dtype(v.dtype)) for v in self.free]

    # For both.

    @cached_property
    def _few(self) -> dict[Any, tuple[Any, np.ndarray, np.ndarray]]:
        """For a long observed variable: a short one to stand in, its observations, and their weights."""
        found = {}
        for v in filter(sums.has_one_distribution, [] if self._built_in else self._observed):
            value = self._values[v]
            observed = value.data if hasattr(value, "data") else None if generators([value]) else value.eval()
            if observed is not None and (few := sums.weighted(v, observed)):
                size = (1,) * (v.ndim - 1) + (len(few[0]),)
                found[v] = change_dist_size(v, size), few[0].reshape(size), few[1]
        return found

    def _detached(
        self,
        like: Iterable[tuple[Sequence[Any], np.ndarray]],
        outputs: Sequence[Any],
        data: Mapping[Any, Any],
    ) -> Detached:
        """Graphs of the data and of fresh inputs, which each stand for some variables, like a value."""
        arguments = {v: _argument(v, value, fixed=not self._built_in) for v, value in data.items()}
        inputs, fresh = [], dict(arguments)
        for variables, value in like:
            inputs.append(pt.tensor(dtype=_typed(value, value.dtype).dtype.name, shape=value.shape))
            fresh |= {v: _dressed(inputs[-1].astype(v.dtype), v) for v in variables}
        outputs = clone_replace([bare(v) for v in outputs], fresh)
        return inputs, list(arguments.values()), [in_double_precision(v) for v in outputs]


def _argument(shared: Any, value: np.ndarray, *, fixed: bool) -> Any:
    return (
        shared.type.clone(shape=np.shape(value)) if fixed and hasattr(shared.type, "shape") else shared.type
    )()


def _typed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "f":
        return np.asarray(values, float)
    return np.asarray(values.round() if values.dtype.kind == "f" else values).astype(dtype)


def bare(variable: Any) -> Any:
    """A variable of ``pymc.dims`` as a plain tensor."""
    return variable.values if hasattr(variable.type, "dims") else variable


def _dressed(tensor: Any, like: Any) -> Any:
    if not hasattr(like.type, "dims"):
        return tensor
    from pytensor.xtensor import as_xtensor  # PyTensor 2 warns of it on import.

    return as_xtensor(tensor, like.type.dims)


def _unstated_limits(variable: Any, value: Any) -> list[Any]:
    """Return terms that are -inf at values which a variable cannot take, although its logp is finite there.

    That of pymc-extras' ``DiscreteMarkovChain`` counts a negative state from the end of its matrix.
    """
    chains = getattr(sys.modules.get("pymc_extras.distributions.timeseries"), "DiscreteMarkovChainRV", ())
    if not isinstance(op := variable.owner.op, chains):
        return []
    return [pt.switch(value[..., op.n_lags :] < 0, -np.inf, 0.0)]


def _total(terms: Sequence[Any]) -> Any:
    return reduce(pt.add, [bare(term).sum() for term in terms])


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(
        [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts], 1, dtype=float
    )

"""PyMC's own graphs for a model, derived once and cut loose from it.

Each graph is a plain tensor. It is a function of placeholders for the free variables, and of shared
variables whose values are copied. So the model is neither changed nor kept, and later changes to its data
have no effect.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.backends.arviz import find_constants
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import Interval
from pymc.logprob.transforms import CircularTransform
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable, clone_get_equiv
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.tensor.random.type import RandomType

from bothways._core import internals
from bothways._core.draws import Coords
from bothways._core.errors import BothwaysError, Intractable, unknown
from bothways._model.batches import Batched
from bothways._model.labelled import is_labelled, labelled_like, unlabelled
from bothways._model.precision import unrounded_logps

# What PyMC and PyTensor raise when they cannot derive or evaluate a graph.
FAILURES = (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, AssertionError)


@contextmanager
def naming_failures(part: str) -> Iterator[None]:
    """Name the part of the model that cannot be read, in any error that reading it raises."""
    try:
        yield
    except BothwaysError as error:
        raise type(error)(f"{part}: {error}") from None
    except FAILURES as error:
        reason = str(error).strip().partition("\n")[0]
        raise Intractable(f"{part} cannot be evaluated: {reason}") from error


@dataclass(frozen=True, eq=False)
class FreeVariable:
    """The graphs of a free variable. Any of them may depend on its parents' ``value`` placeholders.

    Attributes
    ----------
    value, coordinate
        Placeholders for its natural value, and for the unconstrained one. With no transform they are one.
    transform
        PyMC's transform, or None. A circular one is replaced by the interval from -pi to pi.
    forward
        The coordinate, from ``value``.
    backward, log_jacobian
        The value and the log Jacobian, from ``coordinate``. With no transform, the Jacobian is None.
    initval
        The user's initial value or strategy, or None.
    dims
        The names of its axes if it is of ``pymc.dims``, and otherwise None.
    """

    name: str
    value: Any
    coordinate: Any
    transform: Any
    forward: Any
    backward: Any
    log_jacobian: Any
    initval: Any
    dims: tuple[str, ...] | None


class ModelGraphs:
    """The graphs of a model's log density, transforms, distributions and ``Deterministic`` variables.

    Attributes
    ----------
    free
        Each free variable by name, with parents before their children.
    observed
        The graph of each observed variable's data.
    distributions
        Each free or observed variable as a random graph, in which its parents have their values.
    logps, potentials
        The log density of each free or observed variable with no Jacobian, and of each ``Potential``.
    deterministic_names
        The names that ``deterministic`` takes.
    data
        The shared variable of each ``pm.Data``.
    shared
        A copy of the value of every shared variable, of which the data are some.
    coords, dtypes
        The labels of the axes, and the type of each named variable.
    """

    def __init__(self, model: Any) -> None:
        # PyMC 5 lists an observed variable again after it has drawn from the posterior predictive.
        observed = list(dict.fromkeys(model.observed_RVs))
        self._variables = {v.name: v for v in (*model.free_RVs, *observed)}
        self._deterministics = {v.name: v for v in model.deterministics}
        self._observations = {rv: model.rvs_to_values[rv] for rv in observed}
        named = [*self._variables.values(), *self._deterministics.values(), *model.potentials]
        self.deterministic_names = tuple(self._deterministics)
        self._constant_names = set(find_constants(model))
        self.coords = Coords.of_model(model)
        self.dtypes = {v.name: np.dtype(v.dtype) for v in named}

        leaves = list(graph_inputs([*named, *model.data_vars, *self._observations.values()]))
        self._has_dims = any(map(is_labelled, [*leaves, *named]))
        self._copies: dict[Any, Any] = {}  # What stands for each of the model's variables in our graphs.
        self._plain_data: dict[Any, Any] = {}  # The same for each labelled ``pm.Data``, as a plain one.
        self.shared: dict[Any, Any] = {}
        for leaf in leaves:
            if isinstance(leaf, SharedVariable) and not isinstance(leaf.type, RandomType):
                self._copy_data(leaf)
        plain = {v.name: self._plain_data.get(v, v) for v in model.data_vars}
        self.data = {name: v for name, v in plain.items() if v in self.shared}

        # Otherwise PyMC would round constants such as log(2 pi) for a model in single precision.
        with pytensor.config.change_flags(floatX="float64"):
            self._derive(model)

    def deterministic(self, name: str) -> Any:
        """Return the graph of a ``Deterministic``."""
        return self._plain([self._deterministics[name]])[0]

    def has_nondefault_transform(self, name: str) -> bool:
        """Return whether a free variable has a transform of another kind than its distribution's."""
        rv = self._variables[name]
        transform = self.free[name].transform
        return transform is not None and type(transform) is not type(internals.default_transform(rv))

    def support_point(self, name: str) -> Any:
        """Return the graph of the point at which PyMC starts a free variable by default."""
        return support_point(self.distributions[name])

    def observed_parents(self, name: str) -> list[str]:
        """Return the observed variables that a variable's distribution depends on directly."""
        sources = set(ancestors(self._variables[name].owner.inputs, blockers=self._variables.values()))
        return sorted(rv.name for rv in self._observations if rv in sources)

    def shared_with(self, data: Mapping[str, Any]) -> dict[Any, Any]:
        """Return the values of the shared variables, with new ones of any length for some ``pm.Data``."""
        shared = dict(self.shared)
        for name, value in data.items():
            if not self.data:
                raise BothwaysError("the model has no pm.Data")
            if name not in self.data:
                raise unknown("pm.Data", name, self.data)
            shared[self.data[name]] = _checked_data(name, value, self.shared[self.data[name]])
        return shared

    @cached_property
    def data_groups(self) -> dict[str, dict[str, np.ndarray]]:
        """The model's data, in the groups that ``pm.sample`` returns."""
        return self.data_groups_at(self.shared)

    def data_groups_at(self, shared: Mapping[Any, Any]) -> dict[str, dict[str, np.ndarray]]:
        """Return the groups of data for other values of the shared variables."""
        observed = {}
        for name, graph in self.observed.items():
            with suppress(*FAILURES):  # PyMC too leaves out what it cannot evaluate.
                observed[name] = Batched([graph], [], shared)({}, 1)[0][0].astype(graph.dtype)
        constant = {name: shared[v].copy() for name, v in self.data.items() if name in self._constant_names}
        return {"observed_data": observed, "constant_data": constant}

    def _copy_data(self, leaf: Any) -> None:
        """Record the value that a shared variable has now."""
        value = leaf.get_value(borrow=False)
        if is_labelled(leaf):
            plain = self._plain_data[leaf] = pytensor.shared(value, leaf.name, shape=leaf.type.shape)
            self._copies[leaf] = labelled_like(plain, leaf)
            leaf = plain
        self.shared[leaf] = value

    def _derive(self, model: Any) -> None:
        """Build the graphs of the observations, distributions, transforms and log densities."""
        placeholders = {rv: pt.TensorType(rv.dtype, rv.type.shape)(rv.name) for rv in model.free_RVs}
        values = {rv: labelled_like(placeholder, rv) for rv, placeholder in placeholders.items()}
        self._copies |= values
        for rv, observation in self._observations.items():
            self._copies[rv] = self._detached([observation])[0]
        self.observed = {rv.name: self._plain([rv])[0] for rv in self._observations}

        self.distributions: dict[str, Any] = {}
        self.free: dict[str, FreeVariable] = {}
        for name, rv in self._variables.items():
            with naming_failures(name):
                step = rv.owner.clone_with_new_inputs(self._detached(rv.owner.inputs), strict=False)
                self.distributions[name] = self._lowered([step.outputs[rv.index]])[0]
                if rv in placeholders:
                    self.free[name] = self._free_variable(model, rv, placeholders[rv])

        variables = list(self._variables.values())
        with naming_failures("the model's log density"):
            uses = Counter(self._observations.values())
            for rv, observation in self._observations.items():
                values[rv] = observation
                if uses[observation] > 1:  # PyMC needs each variable to have a value of its own.
                    values[rv] = rv.type()
                    self._copies[values[rv]] = self._copies[rv]
            logps = unrounded_logps(variables, values) if variables else []
            self.logps = dict(zip(self._variables, self._plain(logps), strict=True))
            self.potentials = {v.name: self._plain([v])[0] for v in model.potentials}

    def _free_variable(self, model: Any, rv: Any, value: Any) -> FreeVariable:
        """Return the graphs of a free random variable, given the placeholder for its value."""
        transform = model.rvs_to_transforms.get(rv)
        initval = model.rvs_to_initial_values.get(rv)
        if isinstance(initval, Variable):
            initval = self._plain([initval])[0]
        elif not isinstance(initval, str | None):
            initval = np.array(initval)
        dims = rv.type.dims if is_labelled(rv) else None
        if transform is None:
            return FreeVariable(rv.name, value, value, None, value, value, None, initval, dims)

        like = rv
        if is_circular(transform, rv):  # It would repeat the density for ever.
            transform = Interval(-np.pi, np.pi)
            like = value
        inputs = rv.owner.inputs
        forward = transform.forward(labelled_like(value, like), *inputs)
        coordinate = pt.tensor(dtype="float64", shape=forward.type.shape)
        backward = transform.backward(labelled_like(coordinate, forward), *inputs)
        if is_labelled(backward):
            backward = backward.transpose(*rv.type.dims)
        log_jacobian = transform.log_jac_det(labelled_like(coordinate, forward), *inputs)
        if not isinstance(log_jacobian, Variable):
            log_jacobian = pt.as_tensor(log_jacobian)
        forward, backward, log_jacobian = self._plain([forward, backward, log_jacobian])
        return FreeVariable(
            rv.name, value, coordinate, transform, forward, backward, log_jacobian, initval, dims
        )

    def _plain(self, outputs: Sequence[Any]) -> list[Any]:
        """Return some of the model's graphs as plain tensors, cut loose from the model."""
        return self._lowered(self._detached(outputs))

    def _detached(self, outputs: Sequence[Any]) -> list[Any]:
        """Return some graphs with each of the model's random variables replaced by its value."""
        return _replaced(outputs, self._copies)

    def _lowered(self, outputs: Sequence[Any]) -> list[Any]:
        """Return some graphs with the labelled operations of ``pymc.dims`` written as plain ones."""
        if not self._has_dims:
            return list(outputs)
        plain = [unlabelled(v) for v in outputs]
        copies = clone_get_equiv([], plain, copy_orphans=False)  # Rewriting works in place.
        lowered = rewrite_graph([copies[v] for v in plain], include=["lower_xtensor"])
        constants = {
            step.outputs[0]: pt.constant(step.inputs[0].data)
            for step in toposort(lowered)
            if step.inputs and isinstance(step.inputs[0], Constant) and is_labelled(step.inputs[0])
        }
        return _replaced(lowered, constants)


def _replaced(outputs: Sequence[Any], copies: dict[Any, Any]) -> list[Any]:
    """Return graphs in which some variables are replaced. ``copies`` gains each step that is visited."""
    for step in toposort(outputs, blockers=copies):
        inputs = [copies.get(v, v) for v in step.inputs]
        is_same = all(new is old for new, old in zip(inputs, step.inputs, strict=True))
        copy = step if is_same else step.clone_with_new_inputs(inputs, strict=False)
        for old, new in zip(step.outputs, copy.outputs, strict=True):
            copies.setdefault(old, new)
    return [copies.get(v, v) for v in outputs]


def is_circular(transform: Any, rv: Any) -> bool:
    """Return whether a variable's transform is that of an angle."""
    if not is_labelled(rv):
        return isinstance(transform, CircularTransform)
    from pymc.dims.distributions import transforms

    return isinstance(transform, getattr(transforms, "CircularTransform", ()))


def _checked_data(name: str, value: Any, old: np.ndarray) -> np.ndarray:
    """Return new values for a ``pm.Data`` as an array, or refuse them if they do not suit the old."""
    try:
        new = np.array(value, float)
    except (TypeError, ValueError):
        raise BothwaysError(f"data: {name} must be an array of numbers") from None
    if new.ndim != old.ndim:
        raise BothwaysError(f"data: {name} must have ndim {old.ndim}, as in the model, not {new.ndim}")
    is_real = old.dtype.kind == "f"
    if np.isnan(new).any() or (not is_real and (new.astype(old.dtype) != new).any()):
        numbers = "numbers" if is_real else "whole numbers"
        raise BothwaysError(f"data: {name} must hold {numbers}, with no NaN")
    return new if is_real else new.astype(old.dtype)

"""PyMC's step methods on data that change: as a kernel, and as a whole fit. Each is compiled once."""

import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from inspect import Parameter, signature
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, CompoundStep, flatten_steps
from pytensor.graph.traversal import ancestors

from bothways._core import internals, stack
from bothways._core.draws import Draws
from bothways._core.errors import BothwaysError
from bothways._model.evaluation import COMPILING
from bothways._model.simulation.data import Swappable
from bothways._model.simulation.simulator import Simulator, simulator
from bothways._sampled.kernels import Kernel, Point, rows

TUNE, LEAST_DRAWS, MOST_DRAWS = 150, 100, 3200  # In the default fit's one chain.
_PROBES = 20  # Replicates, on which a step method of the user's own shows how it reads the data.


def is_step_method(step: Any) -> bool:
    """Whether it is one of PyMC's, a class of them, or a list of either."""
    if isinstance(step, list | tuple):
        return bool(step) and all(map(is_step_method, step))
    return isinstance(step, BlockedStep | CompoundStep) or (
        isinstance(step, type) and issubclass(step, BlockedStep)
    )


def of_step_method(step: Any, model: pm.Model, simulated: Simulator) -> Kernel:
    """An instance was compiled for the user's data, so it is built again from its arguments."""
    given = [m for each in (step if isinstance(step, list | tuple) else [step]) for m in _flat(each)]
    methods = [_Method(each, model, simulated) for each in given]
    names = {v.name: model.rvs_to_values[v].name for v in model.free_RVs}

    def advance(point: Point, data: Point, rng: np.random.Generator) -> Point:
        values = {names[name]: np.asarray(value) for name, value in point.items()}
        for method in methods:
            values = method(values, data, rng)
        return {name: values[own] for name, own in names.items()}

    return Kernel(advance, " and ".join(dict.fromkeys(m.name for m in methods)), simulated, transformed=True)


class _Method:
    """One step method, with tuning off, for any data."""

    def __init__(self, given: Any, model: pm.Model, simulated: Simulator) -> None:
        self._given, self._original = given, model
        self._kind: Any = given if isinstance(given, type) else type(given)
        self.name = self._kind.__name__
        self._data = next(rows(simulated.pilot, simulated.observed))
        self._swappable = Swappable(model, self._data)
        self._rng: np.random.Generator | None = None
        self._step, self._stale = self._built(), False
        read = set(ancestors(model.observed_RVs, blockers=model.free_RVs))
        if not self._kind.__module__.startswith("pymc.") and any(
            model.values_to_rvs.get(v, v) in read for v in self._step.vars
        ):
            self._learn_how_it_reads(simulated)

    def __call__(self, values: Point, data: Point, rng: np.random.Generator) -> Point:
        if data is not self._data:
            self._swappable.swap(data)
            self._data = data
            if self._stale:
                self._step, self._rng = self._built(), None
        if rng is not self._rng:
            _start(self._step, rng, tune=0)
            self._rng = rng
        return self._step.step(values)[0]

    def _learn_how_it_reads(self, simulated: Simulator) -> None:
        """One that reads the data only when it is built has to be built for each replicate."""
        pilot = {name: column[:_PROBES] for name, column in simulated.transformed(simulated.pilot).items()}
        first, names = self._data, [self._original.rvs_to_values[v].name for v in self._original.free_RVs]

        def path(other: bool) -> np.ndarray:
            found = []
            for i, (point, data) in enumerate(
                zip(rows(pilot, simulated.free), rows(pilot, simulated.observed), strict=True)
            ):
                values = dict(zip(names, map(np.asarray, point.values()), strict=True))
                try:
                    moved = self(values, data if other else dict(first), np.random.default_rng(i))
                    found += [np.ravel(moved[name]) for name in names]
                except Exception:  # The check itself will meet this again, and report it.
                    found += [np.full(np.size(values[name]), np.nan) for name in names]
            return np.concatenate(found)

        for self._stale in (False, True):
            if not np.array_equal(path(other=False), path(other=True)):
                return
        raise BothwaysError(
            f"{self.name} takes the same steps whatever data the model observes; have it read them from the "
            "model that it is built on, or write it as a function step(point, data, rng)"
        )

    def _built(self) -> Any:
        model, options, trials = self._swappable.model, {}, [()]
        if not isinstance(self._given, type):
            (variables, *others), options = internals.step_arguments(self._given)
            if options["model"] is not self._original:
                raise BothwaysError(f"{self.name} was built for another model")
            others = [model if value is self._original else value for value in others]
            # PyMC records the variables as a list, however they were given.
            trials = [(variables, *others), (variables[0], *others), tuple(others)]
            accepted = signature(self._kind.__init__).parameters
            anything = any(p.kind == Parameter.VAR_KEYWORD for p in accepted.values())
            options = {k: v for k, v in {**options, "model": model}.items() if anything or k in accepted}
        errors = []
        for arguments in trials:
            try:
                with model, COMPILING, stack.quietly(), internals.protecting_inner_graphs(model.basic_RVs):
                    step = self._kind(*arguments, **options)
                step.stop_tuning()
                return step
            except Exception as error:
                errors.append(error)
        raise BothwaysError(f"{self.name} could not be built for simulated data: {errors[0]!r}") from errors[
            0
        ]


@dataclass(frozen=True)
class DefaultFit:
    """One short chain of the step methods that ``pm.sample`` would choose, from a jittered start.

    Its length is doubled until ``enough`` is content with it.
    """

    model: pm.Model = field(compare=False)
    enough: Callable[[Draws], bool] = field(compare=False)
    _token: uuid.UUID = field(default_factory=uuid.uuid4)  # Copies that reach one worker share its functions.

    def __call__(self, data: Mapping[str, np.ndarray], rng: np.random.Generator) -> Draws:
        with _FITTING, stack.quietly():
            return _chain_of(self).run(data, rng, self.enough)


_FITTING = threading.Lock()  # Step methods keep their state in themselves.


class _Chain:
    def __init__(self, original: pm.Model) -> None:
        self._simulator = simulated = simulator(original)
        self._swappable = Swappable(original, next(rows(simulated.pilot, simulated.observed)))
        model = self._swappable.model
        with COMPILING, model, internals.protecting_inner_graphs(model.basic_RVs):
            self._start = model.initial_point(random_seed=0)
            self._step = internals.default_step(model, self._start)
        self._fresh = self._step.sampling_state
        self._names = {v.name: model.rvs_to_values[v].name for v in model.free_RVs}
        self._real = [v.name for v in model.continuous_value_vars]

    def run(
        self, data: Mapping[str, np.ndarray], rng: np.random.Generator, enough: Callable[[Draws], bool]
    ) -> Draws:
        step, diverging = self._step, []
        points: list[Point] = []
        self._swappable.swap(data)
        step.sampling_state = self._fresh
        _start(step, rng, tune=TUNE)
        point = {name: value.copy() for name, value in self._start.items()}
        for name in self._real:
            point[name] += rng.uniform(-1, 1, point[name].shape)
        for _ in range(TUNE):
            point = step.step(point)[0]
        step.stop_tuning()
        while True:
            for _ in range(len(points) or LEAST_DRAWS):
                point, stats = step.step(point)
                points.append({name: np.array(point[own]) for name, own in self._names.items()})
                diverging.append(any(each.get("diverging") for each in stats))
            columns = {name: np.array([each[name] for each in points]) for name in self._names}
            columns |= {name: np.repeat([value], len(points), axis=0) for name, value in data.items()}
            natural = self._simulator.natural(columns)
            draws = Draws(
                {name: natural[name][None] for name in self._names},
                stats={"diverging": np.array([diverging])},
            )
            if len(points) >= MOST_DRAWS or enough(draws):
                return draws


@lru_cache(maxsize=1)
def _chain_of(fit: DefaultFit) -> _Chain:
    return _Chain(fit.model)


def _flat(step: Any) -> list[Any]:
    return [step] if isinstance(step, type) else flatten_steps(step)


def _start(step: Any, rng: np.random.Generator, *, tune: int) -> None:
    """Give a step method its random numbers."""
    own = np.random.default_rng(rng.integers(2**62))
    if stack.OLD_PYMC:
        step.set_rng(own)
    else:
        step.setup_chain(own, tune, MOST_DRAWS)

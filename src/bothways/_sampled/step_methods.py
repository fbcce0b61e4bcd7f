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
from bothways._sampled.kernels import ReplicateValues, TransitionKernel, rows

# The default fit has one chain. Its length doubles from the least number of draws to the most.
TUNE = 150
LEAST_DRAWS, MOST_DRAWS = 100, 3200
_PROBES = 20  # Replicates, on which a step method of the user's own shows how it reads the data.


def is_step_method(step: Any) -> bool:
    """Return whether an object is a PyMC step method, a class of them, or a list of either."""
    if isinstance(step, list | tuple):
        return bool(step) and all(map(is_step_method, step))
    if isinstance(step, type):
        return issubclass(step, BlockedStep)
    return isinstance(step, BlockedStep | CompoundStep)


def kernel_of_step_method(step: Any, model: pm.Model, simulated: Simulator) -> TransitionKernel:
    """Return the kernel that takes one step of each of some step methods, in turn.

    An instance was compiled for the user's data, so it is built again from its arguments.
    """
    steps = step if isinstance(step, list | tuple) else [step]
    prototypes = [prototype for compound in steps for prototype in _flattened(compound)]
    methods = [_StepMethod(prototype, model, simulated) for prototype in prototypes]
    value_names = {v.name: model.rvs_to_values[v].name for v in model.free_RVs}

    def advance(point: ReplicateValues, data: ReplicateValues, rng: np.random.Generator) -> ReplicateValues:
        values = {value_names[name]: np.asarray(value) for name, value in point.items()}
        for method in methods:
            values = method(values, data, rng)
        return {name: values[value_name] for name, value_name in value_names.items()}

    description = " and ".join(dict.fromkeys(method.name for method in methods))
    return TransitionKernel(advance, description, simulated, transformed=True)


class _StepMethod:
    """One step method, with tuning off, for any data. The prototype is the user's class or instance."""

    def __init__(self, prototype: Any, model: pm.Model, simulated: Simulator) -> None:
        self._prototype = prototype
        self._original = model
        self._class: Any = prototype if isinstance(prototype, type) else type(prototype)
        self.name = self._class.__name__
        self._data = next(rows(simulated.pilot, simulated.observed))
        self._swappable = Swappable(model, self._data)
        self._rng: np.random.Generator | None = None
        self._step = self._build()
        self._needs_rebuilding = False  # For each new data set.
        parents_of_data = set(ancestors(model.observed_RVs, blockers=model.free_RVs))
        is_users = not self._class.__module__.startswith("pymc.")
        if is_users and any(model.values_to_rvs.get(v, v) in parents_of_data for v in self._step.vars):
            self._learn_how_it_reads(simulated)

    def __call__(
        self, values: ReplicateValues, data: ReplicateValues, rng: np.random.Generator
    ) -> ReplicateValues:
        """Return the value variables after one step, given the data."""
        if data is not self._data:
            self._swappable.swap(data)
            self._data = data
            if self._needs_rebuilding:
                self._step = self._build()
                self._rng = None
        if rng is not self._rng:
            _seed(self._step, rng, tune=0)
            self._rng = rng
        return self._step.step(values)[0]

    def _learn_how_it_reads(self, simulated: Simulator) -> None:
        """Find out whether the method reads the data at each step, or only when it is built.

        In the second case it has to be built again for each replicate. One that never reads them is refused.
        """
        pilot = {name: column[:_PROBES] for name, column in simulated.transformed(simulated.pilot).items()}
        first_data = self._data
        names = [self._original.rvs_to_values[v].name for v in self._original.free_RVs]

        def one_step_each(*, is_swapping: bool) -> np.ndarray:
            """Return the points after one step, all with the first data or each with its replicate's."""
            results = []
            replicates = zip(rows(pilot, simulated.free), rows(pilot, simulated.observed), strict=True)
            for seed, (point, data) in enumerate(replicates):
                values = dict(zip(names, map(np.asarray, point.values()), strict=True))
                try:
                    moved = self(
                        values, data if is_swapping else dict(first_data), np.random.default_rng(seed)
                    )
                    results += [np.ravel(moved[name]) for name in names]
                except Exception:  # The check itself will meet this again, and report it.
                    results += [np.full(np.size(values[name]), np.nan) for name in names]
            return np.concatenate(results)

        for needs_rebuilding in (False, True):
            self._needs_rebuilding = needs_rebuilding
            if not np.array_equal(one_step_each(is_swapping=False), one_step_each(is_swapping=True)):
                return
        raise BothwaysError(
            f"{self.name} takes the same steps whatever data the model observes; have it read them from the "
            "model that it is built on, or write it as a function step(point, data, rng)"
        )

    def _build(self) -> Any:
        """Return a new instance of the method, on the model whose data can be swapped."""
        model = self._swappable.model
        trials, options = self._arguments()
        errors = []
        for arguments in trials:
            try:
                with model, COMPILING, stack.quietly(), internals.protecting_inner_graphs(model.basic_RVs):
                    step = self._class(*arguments, **options)
                step.stop_tuning()
                return step
            except Exception as error:
                errors.append(error)
        cause = errors[0]
        raise BothwaysError(f"{self.name} could not be built for simulated data: {cause!r}") from cause

    def _arguments(self) -> tuple[list[tuple[Any, ...]], dict[str, Any]]:
        """Return the sets of positional arguments to try in turn, and the keyword arguments."""
        if isinstance(self._prototype, type):
            return [()], {}
        model = self._swappable.model
        (variables, *others), options = internals.step_arguments(self._prototype)
        if options["model"] is not self._original:
            raise BothwaysError(f"{self.name} was built for another model")
        others = [model if value is self._original else value for value in others]
        # PyMC records the variables as a list, however they were given.
        trials = [(variables, *others), (variables[0], *others), tuple(others)]
        options = {**options, "model": model}
        accepted = signature(self._class.__init__).parameters
        if not any(parameter.kind == Parameter.VAR_KEYWORD for parameter in accepted.values()):
            options = {key: value for key, value in options.items() if key in accepted}
        return trials, options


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
    """PyMC's default step methods for a model, compiled once and restarted for each data set."""

    def __init__(self, original: pm.Model) -> None:
        self._simulator = simulated = simulator(original)
        self._swappable = Swappable(original, next(rows(simulated.pilot, simulated.observed)))
        model = self._swappable.model
        with COMPILING, model, internals.protecting_inner_graphs(model.basic_RVs):
            self._start = model.initial_point(random_seed=0)
            self._step = internals.default_step(model, self._start)
        self._fresh_state = self._step.sampling_state
        self._value_names = {v.name: model.rvs_to_values[v].name for v in model.free_RVs}
        self._continuous = [v.name for v in model.continuous_value_vars]

    def run(
        self, data: Mapping[str, np.ndarray], rng: np.random.Generator, enough: Callable[[Draws], bool]
    ) -> Draws:
        """Return one tuned chain for some data, on the natural scales."""
        step = self._step
        diverging = []
        points: list[ReplicateValues] = []
        self._swappable.swap(data)
        step.sampling_state = self._fresh_state
        _seed(step, rng, tune=TUNE)
        point = {name: value.copy() for name, value in self._start.items()}
        for name in self._continuous:
            point[name] += rng.uniform(-1, 1, point[name].shape)
        for _ in range(TUNE):
            point = step.step(point)[0]
        step.stop_tuning()
        while True:
            for _ in range(len(points) or LEAST_DRAWS):
                point, stats = step.step(point)
                points.append(
                    {name: np.array(point[value_name]) for name, value_name in self._value_names.items()}
                )
                diverging.append(any(statistics.get("diverging") for statistics in stats))
            columns = {name: np.array([drawn[name] for drawn in points]) for name in self._value_names}
            columns |= {name: np.repeat([value], len(points), axis=0) for name, value in data.items()}
            natural = self._simulator.natural(columns)
            draws = Draws(
                {name: natural[name][None] for name in self._value_names},
                stats={"diverging": np.array([diverging])},
            )
            if len(points) >= MOST_DRAWS or enough(draws):
                return draws


@lru_cache(maxsize=1)
def _chain_of(fit: DefaultFit) -> _Chain:
    return _Chain(fit.model)


def _flattened(step: Any) -> list[Any]:
    """Return the separate methods in a step, which may be compound, or a class."""
    return [step] if isinstance(step, type) else flatten_steps(step)


def _seed(step: Any, rng: np.random.Generator, *, tune: int) -> None:
    """Give a step method its random numbers."""
    generator = np.random.default_rng(rng.integers(2**62))
    if stack.OLD_PYMC:
        step.set_rng(generator)
    else:
        step.setup_chain(generator, tune, MOST_DRAWS)

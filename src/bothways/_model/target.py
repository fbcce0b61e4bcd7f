"""A PyMC model as a ``Target``."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pymc.backends.arviz import find_constants, find_observations

from bothways._core.draws import Arrays, Coords, Points, Shape
from bothways._core.errors import BothwaysError, listing
from bothways._core.target import Unconstrained
from bothways._model.compiled import Compiled
from bothways._model.evaluation import interpreting
from bothways._model.prediction import Predictor, replacements

_REPEAT_ROUNDING = 1e-9  # The relative difference that two evaluations of one logp may show.
_SCATTER_SDS = (0.3, 1, 3)  # Each scattered point takes one of these, on the unconstrained scale.


class ModelTarget:
    """A model's free variables, and the Deterministics in ``keep``: all of them, if that is None.

    ``aliases`` gives the model's name for any variable that the problem calls otherwise, and ``new`` the
    random variable of a new observation that the model itself does not name. ``built_in`` says that bothways
    wrote the model.
    """

    def __init__(
        self,
        model: pm.Model,
        *,
        keep: Sequence[str] | None,
        aliases: Mapping[str, str],
        new: Callable[[], Any] = lambda: None,
        built_in: bool = False,
    ) -> None:
        if not model.free_RVs:
            raise BothwaysError("the model has no free variable, so there is nothing to sample")
        self.model = model
        self.built_in = built_in
        self._new = new
        self._aliases = aliases
        self._problem_names = {alias: name for name, alias in aliases.items()}
        self._free = [v.name for v in model.free_RVs]
        self.kept = self._free + [v.name for v in model.deterministics if keep is None or v.name in keep]
        self.free = [self.problem_name(name) for name in self._free]
        if reserved := {"chain", "draw"}.intersection(self.kept):
            raise BothwaysError(f"ArviZ reserves the name {reserved.pop()!r}; rename that variable")
        self.compiled = Compiled(model, built_in=built_in)
        self._replaced: dict[Any, np.ndarray] = {}
        self._predictors: dict[str, Predictor | None] = {}

    def problem_name(self, name: str) -> str:
        """Return the problem's name for one of the model's variables."""
        return self._problem_names.get(name, name)

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        return {name: v.shape for name, v in self.natural(self.compiled.start).items()}

    @cached_property
    def coords(self) -> Coords:
        return Coords.of_model(self.model)

    @cached_property
    def noise(self) -> str:
        """Why the log joint is itself random, as with minibatches; empty if it is not."""
        if self.built_in:
            return ""
        if self.compiled.random:
            return (
                f"the logp of {listing(self.compiled.random)} is random, as with pm.Minibatch or pm.Simulator"
            )
        # An Op of the user's own may draw random numbers that the graph does not show.
        first, second = (self.compiled.log_joint(self.compiled.example)[0] for _ in range(2))
        if abs(first - second) > _REPEAT_ROUNDING * abs(first):
            return "the logp differs between calls at one point"
        return ""

    @cached_property
    def unconstrained(self) -> Unconstrained:
        """The free variables as one vector. A coordinate's name begins with that of its transform."""
        compiled = self.compiled
        names = []
        elements: dict[str, tuple[str, int, str]] = {}
        parts = compiled.split(compiled.start).values()
        for variable, name, part in zip(compiled.free, self.free, parts, strict=True):
            transform = self.model.rvs_to_transforms[variable]
            prefix = f"{transform.name} " if transform else ""
            labels = self.coords.names(name, part.shape)
            names += [prefix + label for label in labels]
            if transform and part.shape == self.shapes[name]:
                elements |= {prefix + label: (name, i, label) for i, label in enumerate(labels)}
        return Unconstrained(
            lambda points: compiled.images(self._with_model_names(points)),
            compiled.logp,
            compiled.is_integer,
            names,
            elements=elements,
        )

    def log_joint(self, points: Points) -> np.ndarray:
        return self.compiled.log_joint(self._with_model_names(points))

    def rounding(self, points: Points) -> np.ndarray:
        return self.compiled.rounding(self._with_model_names(points))

    def allows(self, points: Points) -> np.ndarray:
        return self.compiled.log_prior(self._with_model_names(points)) != -np.inf

    def scattered(self, count: int, rng: np.random.Generator) -> Points:
        start = self.compiled.start
        steps = rng.normal(size=(count, len(start)))
        sds = rng.choice(_SCATTER_SDS, size=(count, 1))
        return self.free_at(start + steps * sds)

    def free_at(self, vectors: np.ndarray) -> Points:
        """Return the free variables at (..., coordinate) unconstrained vectors."""
        return self.natural(vectors, self._free)

    def natural(self, vectors: np.ndarray, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """Return some variables, by default all that are kept, at (..., coordinate) unconstrained vectors."""
        values = self.compiled.natural(vectors, names or self.kept)
        return {self.problem_name(name): column for name, column in values.items()}

    def data(self) -> dict[str, Arrays]:
        """Return a copy of the model's data, in the groups that ``pm.sample`` returns."""
        with interpreting():
            groups = {
                "observed_data": find_observations(self.model),
                "constant_data": find_constants(self.model),
            }
        copies: dict[str, Arrays] = {}
        for group, arrays in groups.items():
            if arrays:
                copies[group] = {name: np.array(array) for name, array in arrays.items()}
        return copies

    def predicted_size(self, name: str) -> int | None:
        predictor = self._predictor(name)
        return None if predictor is None else predictor.size

    def predict(self, name: str, posterior: Arrays, rng: np.random.Generator) -> np.ndarray:
        if (predictor := self._predictor(name)) is None:
            raise BothwaysError(f"the model cannot draw {name}")
        leading = posterior[self.free[0]].shape[:2]
        points = {
            free_name: posterior[free_name].reshape(-1, *self.shapes[free_name]) for free_name in self.free
        }
        drawn = predictor(self._with_model_names(points), rng)
        return drawn.reshape(leading + drawn.shape[1:])

    def with_data(self, data: Mapping[str, np.ndarray]) -> "ModelTarget":
        other = copy.copy(self)
        other._replaced = self._replaced | replacements(self.compiled, data)
        other._predictors = {}
        return other

    def _predictor(self, name: str) -> Predictor | None:
        """Return what draws a new observation, or None if the model cannot draw it."""
        if name not in self._predictors:
            variable = self.model[name] if name in self.model.named_vars else self._new()
            try:
                predictor = None if variable is None else Predictor(self.compiled, variable, self._replaced)
            except NotImplementedError:  # A CustomDist with a logp alone.
                predictor = None
            self._predictors[name] = predictor
        return self._predictors[name]

    def _with_model_names(self, points: Points) -> Points:
        return {self._aliases.get(name, name): column for name, column in points.items()}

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
        self.model, self._new, self.built_in = model, new, built_in
        self._aliases, self.own = aliases, {alias: name for name, alias in aliases.items()}
        self._free = [v.name for v in model.free_RVs]
        self.kept = self._free + [v.name for v in model.deterministics if keep is None or v.name in keep]
        self.free = [self.own.get(name, name) for name in self._free]
        if reserved := {"chain", "draw"}.intersection(self.kept):
            raise BothwaysError(f"ArviZ reserves the name {reserved.pop()!r}; rename that variable")
        self.compiled = Compiled(model, built_in=built_in)
        self._replaced: dict[Any, np.ndarray] = {}
        self._predictors: dict[str, Predictor | None] = {}

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        return {name: v.shape for name, v in self.natural(self.compiled.start).items()}

    @cached_property
    def coords(self) -> Coords:
        return Coords.of_model(self.model)

    @cached_property
    def noise(self) -> str:
        if self.built_in:
            return ""
        if self.compiled.random:
            return (
                f"the logp of {listing(self.compiled.random)} is random, as with pm.Minibatch or pm.Simulator"
            )
        # An Op of the user's own may draw random numbers that the graph does not show.
        first, second = (self.compiled.log_joint(self.compiled.example)[0] for _ in range(2))
        return (
            "the logp differs between calls at one point" if abs(first - second) > 1e-9 * abs(first) else ""
        )

    @cached_property
    def unconstrained(self) -> Unconstrained:
        compiled, names = self.compiled, []
        elements: dict[str, tuple[str, int, str]] = {}
        for v, free, part in zip(
            compiled.free, self.free, compiled.split(compiled.start).values(), strict=True
        ):
            scale = f"{transform.name} " if (transform := self.model.rvs_to_transforms[v]) else ""
            labels = self.coords.names(free, part.shape)
            names += [scale + label for label in labels]
            if transform and part.shape == self.shapes[free]:
                elements |= {scale + label: (free, i, label) for i, label in enumerate(labels)}
        return Unconstrained(
            lambda p: compiled.images(self._renamed(p)),
            compiled.logp,
            compiled.whole,
            names,
            elements=elements,
        )

    def log_joint(self, points: Points) -> np.ndarray:
        return self.compiled.log_joint(self._renamed(points))

    def rounding(self, points: Points) -> np.ndarray:
        return self.compiled.rounding(self._renamed(points))

    def allows(self, points: Points) -> np.ndarray:
        return self.compiled.log_prior(self._renamed(points)) != -np.inf

    def scattered(self, count: int, rng: np.random.Generator) -> Points:
        start = self.compiled.start
        return self.free_at(
            start + rng.normal(size=(count, len(start))) * rng.choice([0.3, 1, 3], size=(count, 1))
        )

    def free_at(self, vectors: np.ndarray) -> Points:
        """The free variables at unconstrained vectors."""
        return self.natural(vectors, self._free)

    def natural(self, vectors: np.ndarray, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        """Variables, by default all that are kept, at unconstrained vectors."""
        found = self.compiled.natural(vectors, names or self.kept)
        return {self.own.get(name, name): column for name, column in found.items()}

    def data(self) -> dict[str, Arrays]:
        """The model's data, in the groups that ``pm.sample`` returns."""
        with interpreting():
            groups = {
                "observed_data": find_observations(self.model),
                "constant_data": find_constants(self.model),
            }
        return {group: {n: np.array(v) for n, v in found.items()} for group, found in groups.items() if found}

    def predicted_size(self, name: str) -> int | None:
        predictor = self._predictor(name)
        return None if predictor is None else predictor.size

    def predict(self, name: str, posterior: Arrays, rng: np.random.Generator) -> np.ndarray:
        if (predictor := self._predictor(name)) is None:
            raise BothwaysError(f"the model cannot draw {name}")
        leading = posterior[self.free[0]].shape[:2]
        points = {n: posterior[n].reshape(-1, *self.shapes[n]) for n in self.free}
        drawn = predictor(self._renamed(points), rng)
        return drawn.reshape(leading + drawn.shape[1:])

    def with_data(self, data: Mapping[str, np.ndarray]) -> "ModelTarget":
        other = copy.copy(self)
        other._replaced, other._predictors = self._replaced | replacements(self.compiled, data), {}
        return other

    def _predictor(self, name: str) -> Predictor | None:
        if name not in self._predictors:
            variable = self.model[name] if name in self.model.named_vars else self._new()
            try:
                found = None if variable is None else Predictor(self.compiled, variable, self._replaced)
            except NotImplementedError:  # A CustomDist with a logp alone.
                found = None
            self._predictors[name] = found
        return self._predictors[name]

    def _renamed(self, points: Points) -> Points:
        return {self._aliases.get(name, name): column for name, column in points.items()}

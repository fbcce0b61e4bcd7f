"""A model with no inference: what the density checks and the samplers may ask of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np

from bothways._core.draws import Arrays, Coords, Points, Shape

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True)
class Unconstrained:
    """A model's free variables as one vector, every value of which its transforms allow.

    Attributes
    ----------
    vectors
        A function from points to vectors, shaped (point, coordinate). A point outside the range of a
        transform has a NaN, and one on its edge an infinity.
    log_density
        A function from vectors to their log densities, with the Jacobian.
    is_integer
        Which coordinates are integers.
    names
        A name for each coordinate.
    gradient
        A function from vectors to the gradient in their real coordinates. It returns None if there is none.
    variables
        The coordinates of each variable, if they are known.
    elements
        For a transformed coordinate that may stand for one element: its variable, flat place and name.
    """

    vectors: Callable[[Points], np.ndarray]
    log_density: Callable[[np.ndarray], np.ndarray]
    is_integer: np.ndarray
    names: Sequence[str]
    gradient: Callable[[np.ndarray], np.ndarray | None] = lambda vectors: None
    variables: Mapping[str, np.ndarray] = field(default_factory=dict)
    elements: Mapping[str, tuple[str, int, str]] = field(default_factory=dict)


class Target(Protocol):
    """A model's log density and its simulation.

    Variables go by the problem's own names, and values are on their natural scales.
    """

    @property
    def model(self) -> "pm.Model":
        """The PyMC model, which is what a user's sampler is handed."""

    @property
    def free(self) -> Sequence[str]: ...

    @property
    def shapes(self) -> Mapping[str, Shape]:
        """The shape of each variable that a sampler returns."""

    @property
    def coords(self) -> Coords: ...

    @property
    def noise(self) -> str:
        """Why the log joint is itself random, as with minibatches; empty if it is not."""

    @property
    def unconstrained(self) -> Unconstrained: ...

    def log_joint(self, points: Points) -> np.ndarray:
        """Return the logp at each point, with no Jacobian: -inf outside the support, and NaN if unknown."""

    def rounding(self, points: Points) -> np.ndarray:
        """Return how far cancellation, ill-conditioning or float32 may have moved each ``log_joint``."""

    def allows(self, points: Points) -> np.ndarray:
        """Return whether each point lies where the variables are declared to lie, whatever the data say."""

    def scattered(self, count: int, rng: np.random.Generator) -> Points:
        """Return ``count`` dispersed points of the free variables, found with no inference."""

    def predicted_size(self, name: str) -> int | None:
        """Return the number of values in one new observation, or None if the model cannot draw it."""

    def predict(self, name: str, posterior: Arrays, rng: np.random.Generator) -> np.ndarray:
        """Return a new observation for each (chain, draw) of the free variables."""

    def with_data(self, data: Mapping[str, np.ndarray]) -> "Target":
        """Return a target with some ``pm.Data`` replaced, for predicting. The user's model is unchanged."""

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
        Points as rows. A point outside the range of a transform has a NaN, and one on its edge an infinity.
    log_density
        At each row, with the Jacobian.
    whole
        Which coordinates are integers.
    names
        One for each coordinate.
    gradient
        Of the log density in the real coordinates, at each row; None if there is none.
    variables
        The coordinates of each variable, if they are known.
    elements
        For a transformed coordinate that may stand for one element: its variable, flat place and name.
    """

    vectors: Callable[[Points], np.ndarray]
    log_density: Callable[[np.ndarray], np.ndarray]
    whole: np.ndarray
    names: Sequence[str]
    gradient: Callable[[np.ndarray], np.ndarray | None] = lambda vectors: None
    variables: Mapping[str, np.ndarray] = field(default_factory=dict)
    elements: Mapping[str, tuple[str, int, str]] = field(default_factory=dict)


class Target(Protocol):
    """Variables go by the problem's own names, and values are on their natural scales."""

    @property
    def model(self) -> "pm.Model":
        """What a user's sampler is handed."""

    @property
    def free(self) -> Sequence[str]: ...

    @property
    def shapes(self) -> Mapping[str, Shape]:
        """Of each variable that a sampler returns."""

    @property
    def coords(self) -> Coords: ...

    @property
    def noise(self) -> str:
        """Why the log joint is itself random, as with minibatches; empty if it is not."""

    @property
    def unconstrained(self) -> Unconstrained: ...

    def log_joint(self, points: Points) -> np.ndarray:
        """The model's logp, with no Jacobian. It is -inf outside the support, and NaN where unknown."""

    def rounding(self, points: Points) -> np.ndarray:
        """How far rounding may have moved ``log_joint``: by cancellation, ill-conditioning or float32."""

    def allows(self, points: Points) -> np.ndarray:
        """Whether each point lies where the variables are declared to lie, whatever the data say."""

    def scattered(self, count: int, rng: np.random.Generator) -> Points:
        """Values of the free variables, found with no inference."""

    def predicted_size(self, name: str) -> int | None:
        """The number of values in one draw of a new observation; None if the model cannot draw it."""

    def predict(self, name: str, posterior: Arrays, rng: np.random.Generator) -> np.ndarray:
        """A new observation for each (chain, draw) of the free variables."""

    def with_data(self, data: Mapping[str, np.ndarray]) -> "Target":
        """The same with some ``pm.Data`` replaced, for predicting. The user's model stays as it is."""

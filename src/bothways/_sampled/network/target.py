"""A network as a ``Target``. Values are state indices, and only the model and its density import PyMC."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bothways._core.draws import Arrays, Coords, Points, Shape
from bothways._core.errors import BothwaysError
from bothways._core.target import Unconstrained
from bothways._problems.hard_evidence import with_hard_evidence
from bothways._problems.names import model_names
from bothways._problems.network import Network, observed_indices
from bothways._sampled.network import noisy
from bothways._sampled.network.posterior import posterior_of
from bothways._sampled.network.starts import Starts

if TYPE_CHECKING:
    import pymc as pm


class NetworkTarget:
    """The unobserved variables of a network, and the density that its PyMC model gives them.

    Attributes
    ----------
    network
        With each likelihood as an observed child, which is how the samplers take it.
    """

    coords = Coords()
    noise = ""

    def __init__(self, network: Network) -> None:
        self._problem = network
        self.network = with_hard_evidence(network)
        self.free = [name for name in network.variables if name not in network.evidence]
        self.shapes: dict[str, Shape] = dict.fromkeys(self.free, ())

    @cached_property
    def model(self) -> "pm.Model":
        from bothways._sampled.build import build_model

        return build_model(self._problem)

    @cached_property
    def starts(self) -> Starts:
        return Starts(posterior_of(self.network))

    @property
    def unconstrained(self) -> Unconstrained:
        def vectors(points: Points) -> np.ndarray:
            rows = np.array([points[name] for name in self.free], dtype=float)
            return rows.reshape(len(self.free), _point_count(points)).T

        def log_density(rows: np.ndarray) -> np.ndarray:
            return self.log_joint(dict(zip(self.free, rows.T, strict=True)))

        return Unconstrained(vectors, log_density, np.ones(len(self.free), dtype=bool), self.free)

    def log_joint(self, points: Points) -> np.ndarray:
        """Return the PyMC model's log density at each point.

        It is NaN where the model cannot tell, because a noisy node's probability is too small for a double.
        With every variable observed there is one point, the evidence itself.
        """
        from bothways._sampled.network.density import model_log_joint

        names = model_names(self.network.variables)
        is_allowed = self.allows(points)
        inside = {name: np.where(is_allowed, points[name], 0).astype(int) for name in self.free}
        logs = model_log_joint(self.model, {names[name]: states for name, states in inside.items()})
        is_lost = noisy.underflows(self.network, {**observed_indices(self.network), **inside})
        return np.where(is_allowed, np.where(is_lost, np.nan, logs), -np.inf)

    def rounding(self, points: Points) -> np.ndarray:
        return np.zeros(_point_count(points))

    def allows(self, points: Points) -> np.ndarray:
        """Return whether each point gives every variable the index of one of its states."""
        is_allowed = np.ones(_point_count(points), dtype=bool)
        for name in self.free:
            is_allowed &= np.isin(points[name], np.arange(len(self.network.states[name])))
        return is_allowed

    def scattered(self, count: int, rng: np.random.Generator) -> Points:
        """Return ``count`` possible states, found without a chain on the posterior."""
        starts = self.starts.complete(count, rng, math.inf) if self.free else []
        return {name: np.array([start[name] for start in starts]) for name in self.free}

    def predicted_size(self, name: str) -> int | None:
        return None

    def predict(self, name: str, posterior: Arrays, rng: np.random.Generator) -> np.ndarray:
        raise BothwaysError(f"a network has no new observation {name!r}; ask about one of its variables")

    def with_data(self, data: Mapping[str, np.ndarray]) -> "NetworkTarget":
        if data:
            raise BothwaysError("a network has no data to replace; change its evidence with given()")
        return self


def _point_count(points: Points) -> int:
    return max(map(len, points.values()), default=1)

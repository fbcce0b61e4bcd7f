"""The law from which points are proposed, which is a mixture, and the Sobol points that it is fed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from scipy import special
from scipy.stats import qmc

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.methods.importance.surface import Surface, is_within_reach

# This share of the points is spread over the components by this power of their masses, so more evenly.
_EVEN_SHARE, _EVEN_POWER = 0.2, 0.15
# The work of one component, for each coordinate of a point.
WORK_PER_AXIS = 40
# Half the spacing of Sobol's numbers, which keeps them off 0.
_HALF_STEP = 2.0**-31


class Component(Protocol):
    """Arrays are shaped (point, probe, ...)."""

    def sample(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    def log_density(self, points: np.ndarray) -> np.ndarray: ...

    def refitted(self, points: np.ndarray, weights: np.ndarray) -> Self: ...


@dataclass(frozen=True, eq=False)
class Proposal:
    """Points are shaped (point, probe, axis).

    Attributes
    ----------
    masses
        The share of the posterior that each component is thought to have.
    shared
        The coordinates that are the same for all the probes of a point.
    shared_work
        Of one component, for those.
    ceiling
        If it is aimed at one part of the posterior alone, the log density of that.
    """

    integrand: Integrand
    components: Sequence[Component]
    masses: np.ndarray
    shared: Sequence[Node] = ()
    probes: int = 1
    shared_work: float = 0.0
    ceiling: Surface | None = None

    @property
    def work(self) -> float:
        """For one weight."""
        own = WORK_PER_AXIS * self.integrand.dimension + self.shared_work / self.probes
        return self.integrand.work + len(self.components) * own

    @property
    def columns(self) -> int:
        """How many uniform numbers one probe takes."""
        return self.integrand.dimension + 1 + bool(self.shared)

    @property
    def _shares(self) -> np.ndarray:
        roots = self.masses**_EVEN_POWER
        return (1 - _EVEN_SHARE) * self.masses + _EVEN_SHARE * roots / roots.sum()

    def weighed(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return points, and their log weights. Those are NaN where a density cannot be computed."""
        points, logs = self.sample(uniforms)
        return points, self.log_posterior(points) - special.logsumexp(logs, axis=0)

    def sample(self, uniforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return points, and the log of each component's part of their density: (component, point, probe)."""
        starts = np.cumsum(self._shares) - self._shares
        chosen = np.searchsorted(starts[1:], uniforms[:, 0, 0])
        points = np.empty((*uniforms.shape[:2], self.integrand.dimension))
        logs = np.empty((len(starts), *uniforms.shape[:2]))
        for number in np.unique(chosen):
            own = uniforms[rows := chosen == number]
            own[..., 0] = (own[..., 0] - starts[number]) / self._shares[number]
            points[rows], logs[number, rows] = self.components[number].sample(own)
        for number, component in enumerate(self.components):
            if (rows := chosen != number).any():
                logs[number, rows] = np.fmax(component.log_density(points[rows]), -np.inf)
        return points, logs + np.log(self._shares)[:, None, None]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        logs = np.array([component.log_density(points) for component in self.components])
        return special.logsumexp(np.fmax(logs, -np.inf) + np.log(self._shares)[:, None, None], axis=0)

    def log_posterior(self, points: np.ndarray) -> np.ndarray:
        """Return the integrand. What depends on the shared coordinates alone is computed once for a point."""
        integrand, program = self.integrand, self.integrand.program
        logs = np.empty(points.shape[:2])
        is_known = is_within_reach(integrand, points)
        points = np.nan_to_num(np.clip(points, *integrand.reach))
        for batch in integrand.budget.batches(len(points), program.width * points.shape[1], program.calls):
            values = nodes.split_vectors(integrand.inputs, points[batch])
            values |= {node: values[node][:, :1] for node in self.shared}
            logs[batch] = nodes.total(program({**Resolution().values, **values}))
        if self.ceiling:
            logs = np.minimum(logs, self.ceiling(points))
        return np.where(is_known & (logs < np.inf), logs, np.nan)


class Scramble:
    """One randomised Sobol sequence, as the uniform numbers that a proposal takes."""

    def __init__(self, proposal: Proposal, rng: np.random.Generator) -> None:
        self._probes, self._engine = proposal.probes, qmc.Sobol(proposal.columns, rng=rng)
        self._shared = 1 + sum(node.size for node in proposal.shared)
        self._outer = qmc.Sobol(self._shared, rng=rng) if self._probes > 1 else None

    def uniforms(self, start: int, count: int) -> np.ndarray:
        """Return some of its points, shaped (point, probe, column). ``count`` is a power of 2."""
        numbers = _stretch(self._engine, start * self._probes, count * self._probes)
        numbers = numbers.reshape(count, self._probes, -1)
        if self._outer:
            numbers[..., : self._shared] = _stretch(self._outer, start, count)[:, None]
        return numbers + _HALF_STEP


def _stretch(engine: qmc.Sobol, start: int, count: int) -> np.ndarray:
    if engine.num_generated != start:
        engine.reset()
        if start:
            engine.fast_forward(start)
    return engine.random(count)

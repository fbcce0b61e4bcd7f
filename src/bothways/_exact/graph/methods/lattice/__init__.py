"""Quadrature in two to five dimensions, by the trapezoid rule on whitened lattices.

On a smooth density its error falls geometrically with the spacing. Edges, jumps and kinks that lie across an
axis become the walls of boxes (``walls``). In each box, lattices grow outward from the modes until no mass is
left (``cover``, ``growth``), and one that meets a slanted edge is fitted to its own mass (``edges``). Draws
are made by rejection from the lattices' cells (``draws``).

Reference: Trefethen and Weideman, "The exponentially convergent trapezoidal rule" (2014), SIAM Review 56(3).
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr.nodes import Values
from bothways._exact.graph.grids import MAX_DIMENSION, Rays, Resolution, WeightedPoints
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.methods.lattice.cover import Cover
from bothways._exact.graph.methods.lattice.draws import LatticeSampler
from bothways._exact.graph.methods.lattice.growth import Lattice
from bothways._exact.graph.model.factor_graph import FactorGraph
from bothways._exact.graph.protocol import Conditional, Cost, Step

# About how many points it takes, by the number of dimensions.
_POINTS = {2: 8_000, 3: 25_000, 4: 50_000, 5: 100_000}
# If one point takes more work than this, a plane is covered as coarsely as so many dimensions are.
_DEAR_WORK, _COARSE_DIMENSION = 3e7, 3


def match(graph: FactorGraph, budget: Budget) -> Step | None:
    """Offer to integrate a graph that has two to five continuous coordinates, and nothing else."""
    if any(v.is_discrete or v in graph.held for v in graph.variables):
        return None
    if not 2 <= sum(variable.coordinate.size for variable in graph.variables) <= MAX_DIMENSION:
        return None
    step = LatticeStep(graph, budget)
    return step if step.is_root else None


class LatticeStep(Step):
    method = "quadrature"
    tabulates = True

    def __init__(self, graph: FactorGraph, budget: Budget) -> None:
        super().__init__(graph, graph.variables, budget)
        self.integrand = Integrand(graph, budget)
        self.dimension = self.integrand.dimension
        self.coarseness = _COARSE_DIMENSION if self.integrand.work > _DEAR_WORK else 0
        self._conditionals: dict[Resolution, Conditional] = {}

    @property
    def cost(self) -> Cost:
        program = self.integrand.program
        return Cost(_POINTS[self.dimension] * self.integrand.work, program.width, program.calls)

    @cached_property
    def cover(self) -> Cover:
        self.budget.begin("looking for the modes of", self.names)
        return Cover(self.integrand)

    def condition(self, values: Values, points: int) -> Conditional:
        resolution = Resolution.of(values)
        resolution = replace(resolution, dimension=max(resolution.dimension, self.coarseness))
        if resolution not in self._conditionals:
            self._conditionals[resolution] = LatticePosterior(self.cover, self.cover.lattices(resolution))
        return self._conditionals[resolution]


class LatticePosterior(Conditional):
    def __init__(self, cover: Cover, lattices: list[Lattice]) -> None:
        self._cover, self._integrand, self._lattices = cover, cover.integrand, lattices
        self._log_total = float(np.logaddexp.reduce([lattice.log_total for lattice in lattices]))

    @property
    def log_normaliser(self) -> np.ndarray:
        return np.full((1, 1), self._log_total)

    @property
    def typical(self) -> Values:
        return self._integrand.values(self._cover.centre[None])

    @cached_property
    def _sampler(self) -> LatticeSampler:
        return LatticeSampler(self._lattices)

    @cached_property
    def _hidden_mass(self) -> float:
        return self._cover.hidden_mass(self._lattices)

    def sample(self, rng: np.random.Generator, count: int) -> Values:
        values = self._integrand.values(self._sampler.draw(rng, count))
        return {node: value.swapaxes(0, 1) for node, value in values.items()}

    def log_density(self, values: Values) -> np.ndarray:
        points = self._integrand.vectors(values)[0]
        logs = self._integrand(points, self._lattices[0].resolution)
        is_held = np.any([lattice.holds(points, logs) for lattice in self._lattices], axis=0)
        return np.where(is_held, logs - self._log_total, -np.inf)[None]

    def points(self) -> WeightedPoints:
        parts = [lattice.weighted_points() for lattice in self._lattices]
        index, points, log_weights, edge_weight = map(np.concatenate, zip(*parts, strict=True))
        return WeightedPoints(
            self._integrand.values(points),
            log_weights - self._log_total,
            parent=np.zeros(len(points), int),
            sheet=np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts]),
            index=index,
            is_panel=(False,) * self._integrand.dimension,
            edge_weight=edge_weight,
            is_rough=self._cover.is_rough,
            hidden_mass=self._hidden_mass,
        )

    def rays(self) -> Rays:
        return self._cover.rays

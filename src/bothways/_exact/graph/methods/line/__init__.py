"""Quadrature over one coordinate, on Gauss-Legendre panels that are cut at every kink, jump, edge and gap.

A scan finds the mass and the cuts. Panels are split until the polynomial through each one's nodes matches the
log density everywhere that it is known. Each finer level halves them all.
"""

from functools import cached_property

import numpy as np
from scipy import special

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr.nodes import Values
from bothways._exact.graph.grids import PANEL_SIZE, Rays, Resolution, WeightedPoints
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.methods.line.layout import Layout
from bothways._exact.graph.methods.line.panels import LinePanels
from bothways._exact.graph.model.factor_graph import FactorGraph
from bothways._exact.graph.protocol import Conditional, Cost, Step

# About how many points the scan and the panels take together.
_POINTS = 300
# In a product of more axes than this, panels would be too many, and evenly spaced normal scores are used.
_MOST_PANEL_AXES = 2


def match(graph: FactorGraph, budget: Budget) -> Step | None:
    """Offer to integrate a graph that has one continuous coordinate, and nothing else."""
    if any(v.is_discrete or v in graph.held for v in graph.variables):
        return None
    if sum(variable.coordinate.size for variable in graph.variables) != 1:
        return None
    step = LineStep(graph, budget)
    return step if step.is_root else None


class LineStep(Step):
    method = "quadrature"
    tabulates = True
    dimension = 1

    def __init__(self, graph: FactorGraph, budget: Budget) -> None:
        super().__init__(graph, graph.variables, budget)
        self.integrand = Integrand(graph, budget)
        self._conditionals: dict[Resolution, Conditional] = {}

    @property
    def cost(self) -> Cost:
        program = self.integrand.program
        return Cost(_POINTS * self.integrand.work, program.width, program.calls)

    @cached_property
    def layout(self) -> Layout:
        self.budget.begin("looking for the mass of", self.names)
        return Layout(self.integrand)

    def condition(self, values: Values, points: int) -> Conditional:
        resolution = Resolution.of(values)
        if resolution not in self._conditionals:
            self._conditionals[resolution] = LinePosterior(self, self.layout.panels(resolution), resolution)
        return self._conditionals[resolution]


class LinePosterior(Conditional):
    def __init__(self, step: LineStep, panels: LinePanels, resolution: Resolution) -> None:
        self._step, self._integrand = step, step.integrand
        self._panels, self._resolution = panels, resolution

    @property
    def log_normaliser(self) -> np.ndarray:
        return np.full((1, 1), self._panels.log_total)

    @property
    def typical(self) -> Values:
        return self._values(self._panels.places.ravel()[[self._panels.log_weights.argmax()]])

    def sample(self, rng: np.random.Generator, count: int) -> Values:
        values = self._values(self._panels.quantiles(rng.random(count)))
        return {node: value.swapaxes(0, 1) for node, value in values.items()}

    def log_density(self, values: Values) -> np.ndarray:
        places = self._integrand.vectors(values)[0, :, 0]
        logs = self._integrand(places[:, None], self._resolution)
        return np.where(self._panels.holds(places, logs), logs - self._panels.log_total, -np.inf)[None]

    def points(self) -> WeightedPoints:
        if self._resolution.dimension > _MOST_PANEL_AXES:
            return self._normal_scores()
        panels, layout = self._panels, self._step.layout
        index = np.flatnonzero(panels.log_weights > -np.inf)
        nowhere = np.zeros(len(index), int)
        return WeightedPoints(
            self._values(panels.places.ravel()[index]),
            panels.log_weights.ravel()[index] - panels.log_total,
            parent=nowhere,
            sheet=nowhere,
            index=index[:, None],
            is_panel=(True,),
            edge_weight=layout.edge_weights(panels).repeat(PANEL_SIZE)[index],
            hidden_mass=layout.unresolved_mass(self._resolution),
        )

    def rays(self) -> Rays:
        return self._step.layout.rays

    def _normal_scores(self) -> WeightedPoints:
        """Return the quantiles at evenly spaced normal scores, of which a smooth function needs few."""
        resolution, graph = self._resolution, self._step.graph
        spacing, radius = resolution.spacing(1), np.sqrt(2 * resolution.depth(1))
        axis = graph.original.variables.index(graph.variables[0])
        index = np.arange(-np.ceil(radius / spacing) - 1, np.ceil(radius / spacing) + 1).astype(int)
        scores = (index + resolution.offsets(1, axis)) * spacing
        nowhere = np.zeros(len(index), int)
        return WeightedPoints(
            self._values(self._panels.quantiles(special.ndtr(scores))),
            special.log_softmax(-(scores**2) / 2),
            parent=nowhere,
            sheet=nowhere,
            index=index[:, None],
            is_panel=(False,),
            edge_weight=(np.abs(scores) > radius) / spacing,
            is_rough=not self._step.layout.is_smooth,
        )

    def _values(self, places: np.ndarray) -> Values:
        return self._integrand.values(places[:, None])

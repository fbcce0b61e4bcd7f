"""The joint posterior that a plan's steps make: its draws, its density, and its weighted points."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import MAX_DIMENSION, Resolution, WeightedPoints
from bothways._exact.graph.model.factor_graph import FactorGraph
from bothways._exact.graph.protocol import Conditional, Step, conditional_in

# An independent part of what is tabulated: a step that depends on nothing, and then those inside it.
IndependentPart = tuple[Step, ...]

# A pair of a point and a case is dropped if it is this many times deeper than the points go.
_PAIR_DEPTH = 2
# In a product of parts, points stop this many nats below the depth of each, and the last two are its edge.
_PRODUCT_MARGIN, _PRODUCT_EDGE = 4, 2
_MOST_IN_PRODUCT = 2**24
# The scale of each coordinate is taken from so many draws.
_SCALE_DRAWS = 16


@dataclass(frozen=True, eq=False)
class Posterior:
    """Values in and out are shaped (point, 1, ...).

    Attributes
    ----------
    graph
        The whole model.
    steps
        In the order that they remove variables.
    resolutions
        At which each tabulated part, by its first step, has been found good enough.
    """

    graph: FactorGraph
    steps: Sequence[Step]
    budget: Budget
    resolutions: Mapping[Step, Resolution] = field(default_factory=dict)
    _closed_roots: dict[Node, np.ndarray] = field(default_factory=dict)
    _scale_draws: dict[Node, np.ndarray] = field(default_factory=dict)

    def refined(self, resolutions: Mapping[Step, Resolution]) -> Self:
        return replace(self, resolutions={**self.resolutions, **resolutions})

    @cached_property
    def closed_forms(self) -> list[Step]:
        return [step for step in self.steps if not step.tabulates]

    @cached_property
    def parts(self) -> list[IndependentPart]:
        parts: list[IndependentPart] = []
        for step in reversed([step for step in self.steps if step.tabulates]):
            outer = [part for part in parts if part[0].touches(step.conditional)]
            parts = [*(part for part in parts if part not in outer), (*(outer[0] if outer else ()), step)]
        return parts

    def parts_of(self, outputs: Sequence[Node]) -> tuple[IndependentPart, ...]:
        """Return the tabulated parts that some nodes depend on."""
        return tuple(part for part in self.parts if any(step.touches(*outputs) for step in part))

    def steps_behind(self, outputs: Sequence[Node]) -> list[Step]:
        """Return the steps that must be drawn for some nodes to have values, in the order of ``steps``."""
        behind: list[Step] = []
        for step in self.steps:
            if step.touches(*outputs, *(inner.conditional for inner in behind)):
                behind.append(step)
        return behind

    def fixed(self, resolution: Resolution | None = None) -> Values:
        """Return what is the same at every point: the resolution, and the closed forms that need nothing."""
        for step in self.closed_forms:
            if step.is_root and step.conditional not in self._closed_roots:
                self.budget.begin("integrating out", step.names)
                self._closed_roots[step.conditional] = Program([step.conditional])(Resolution().values)[0]
        return {**self._closed_roots, **(resolution or Resolution()).values}

    def root(self, step: Step, resolution: Resolution | None = None) -> Conditional:
        """Return the posterior of a step that depends on no other variable."""
        values = self.fixed(resolution or self.resolutions.get(step))
        return conditional_in(Program([step.conditional])(values)[0])

    def conditionals(self, step: Step, values: Values, count: int) -> Iterator[tuple[slice, Conditional]]:
        """Yield a step's posterior at some points of the later steps' variables, a batch at a time."""
        program, fixed = Program([step.conditional]), self.fixed()
        for batch in self.budget.batches(count, program.width, program.calls):
            yield batch, conditional_in(program({**fixed, **at_rows(values, batch)})[0])

    @cached_property
    def work(self) -> float:
        """About how many numbers are computed for one joint draw and its density."""
        inner = sum(step.cost.work for step in self.steps if not step.is_root)
        return inner + Program(factor.node for factor in self.graph.factors).work + 1

    @cached_property
    def work_per_pair(self) -> float:
        """The same for the model's density and the closed forms alone."""
        return self.work - sum(step.cost.work for step in self.steps if step.tabulates and not step.is_root)

    def draw(
        self, count: int, rng: np.random.Generator, values: Values | None = None
    ) -> dict[Node, np.ndarray]:
        """Return independent joint draws of every coordinate and value.

        The variables removed last are drawn first. Those among ``values`` are kept as they are.
        """
        values = values or {}
        steps = [step for step in self.steps if step.coordinates.isdisjoint(values)]
        return self.completed(self.draw_steps(steps, count, rng, values))

    def draw_steps(
        self, steps: Sequence[Step], count: int, rng: np.random.Generator, values: Values
    ) -> dict[Node, np.ndarray]:
        """Return some values, with draws of some steps that need only those values and each other."""
        drawn = dict(values)
        for step in reversed(steps):
            if step.is_root:
                drawn |= {node: x.swapaxes(0, 1) for node, x in self.root(step).sample(rng, count).items()}
            else:
                batches = [each.sample(rng, 1) for _, each in self.conditionals(step, drawn, count)]
                drawn |= {node: np.concatenate([batch[node] for batch in batches]) for node in batches[0]}
        return drawn

    def draw_in_clusters(
        self, steps: Sequence[Step], count: int, size: int, rng: np.random.Generator, values: Values
    ) -> dict[Node, np.ndarray]:
        """Return the same as ``draw_steps``, but each cluster of some size shares its tabulated roots."""
        roots = [step for step in self.steps if step.is_root and step.tabulates]
        drawn = dict(values)
        for step in reversed(steps):
            others = [other for other in self.steps if other is not step and other not in roots]
            if step in roots:
                shared = self.draw_steps([step], count // size, rng, {})
                drawn |= {node: x.repeat(size, axis=0) for node, x in shared.items()}
            elif step.is_root or any(other.touches(step.conditional) for other in others):
                drawn = self.draw_steps([step], count, rng, drawn)
            else:
                firsts = at_rows(drawn, slice(None, None, size))
                parts = [each.sample(rng, size) for _, each in self.conditionals(step, firsts, count // size)]
                for node in parts[0]:
                    joined = np.concatenate([part[node] for part in parts])
                    drawn[node] = joined.reshape(count, 1, *joined.shape[2:])
        return drawn

    @property
    def scale_draws(self) -> Values:
        """A few joint draws, always the same, which show where the mass is and how wide."""
        if not self._scale_draws:
            self._scale_draws.update(self.draw(_SCALE_DRAWS, np.random.default_rng(0)))
        return self._scale_draws

    def completed(self, values: Values) -> dict[Node, np.ndarray]:
        """Return both the coordinate and the value of every variable, given one or the other."""
        natural = [variable.value for variable in self.graph.variables]
        values = {**values, **dict(zip(natural, Program(natural)(values), strict=True))}
        lacking = [variable for variable in self.graph.variables if variable.coordinate not in values]
        coordinates = Program(variable.forward for variable in lacking)(values)
        return values | {v.coordinate: x for v, x in zip(lacking, coordinates, strict=True)}

    def log_densities(
        self, values: Values, count: int
    ) -> tuple[dict[Step, np.ndarray], np.ndarray, np.ndarray]:
        """Return each step's log density at completed values, and the steps' total error and leeway there."""
        logs, errors, leeways = {}, np.zeros(count), np.zeros(count)
        for step in self.steps:
            own = {node: values[node] for v in step.variables for node in (v.coordinate, v.value)}
            if step.is_root:
                conditional = self.root(step)
                logs[step] = conditional.log_density({node: x.swapaxes(0, 1) for node, x in own.items()})[0]
                errors += conditional.error
                leeways += conditional.leeway
                continue
            logs[step] = np.empty(count)
            for batch, conditional in self.conditionals(step, values, count):
                logs[step][batch] = conditional.log_density(at_rows(own, batch))[:, 0]
                errors[batch] += conditional.error
                leeways[batch] += conditional.leeway
        return logs, errors, leeways

    def log_total(self, parts: Sequence[IndependentPart], resolution: Resolution | None = None) -> float:
        """Return the log integral of some tabulated parts."""
        return sum(float(self.root(part[0], resolution).log_normaliser.sum()) for part in parts)

    @cached_property
    def log_evidence(self) -> float:
        constants = [factor.node.value for factor in self.graph.factors if not factor.node.inputs]
        roots = [self.root(step).log_normaliser[:, None] for step in self.steps if step.is_root]
        return float(nodes.total([*constants, *roots])[0, 0])

    def points(self, parts: Sequence[IndependentPart], resolution: Resolution) -> WeightedPoints:
        """Return weighted points of the variables of some parts."""
        dimension = sum(part[0].dimension for part in parts)
        if dimension > MAX_DIMENSION:
            raise Intractable(f"it depends on {dimension} coordinates that are integrated by quadrature")
        if sum(part[0].dimension > 0 for part in parts) > 1:
            resolution = replace(resolution, dimension=dimension)
        depth = resolution.depth(dimension) if dimension else np.inf
        each = [self.expanded(part, self.root(part[0], resolution).points(), depth) for part in parts]
        return reduce(lambda a, b: self._product(a, b, depth), each) if each else WeightedPoints.single()

    def expanded(self, part: IndependentPart, points: WeightedPoints, depth: float) -> WeightedPoints:
        """Return some points of a part's first step, each paired with the points of the steps inside it."""
        for step in part[1:]:
            pairs = []
            for batch, conditional in self.conditionals(step, points.values, len(points)):
                inner = conditional.points()
                paired = points[batch][inner.parent].paired(inner)
                pairs.append(paired[paired.log_weights > -_PAIR_DEPTH * depth])
                self.budget.hold(
                    sum(map(len, pairs)) * (6 + 2 * len(paired.values)), f"listing {step.names[0]}"
                )
            points = WeightedPoints.joined(pairs)
        return points

    def _product(self, first: WeightedPoints, second: WeightedPoints, depth: float) -> WeightedPoints:
        if len(first) * len(second) > _MOST_IN_PRODUCT:
            raise Intractable("its lattice would be too large")
        self.budget.hold(2 * len(first) * len(second), "a product of lattices")
        logs = first.log_weights[:, None] + second.log_weights
        floor = logs.max() - depth - _PRODUCT_MARGIN
        rows, columns = np.nonzero(logs > floor)
        product = first[rows].paired(second[columns])
        return replace(
            product, edge_weight=product.edge_weight + (product.log_weights < floor + _PRODUCT_EDGE)
        )


def at_rows(values: Values, rows: slice | np.ndarray) -> dict[Node, np.ndarray]:
    """Return some points of some values. One that is the same at all points stays so."""
    return {node: value[rows] if len(value) > 1 else value for node, value in values.items()}

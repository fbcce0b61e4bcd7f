"""What every query has, and the two kinds that need no mixture: a table, and a law derived from another."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.margins import Feature
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import Resolution, WeightedPoints
from bothways._exact.graph.posterior.joint import IndependentPart, Posterior
from bothways._exact.graph.posterior.laws import (
    FiniteLaw,
    PosteriorLaw,
)
from bothways._exact.graph.protocol import TableLaw

if TYPE_CHECKING:
    from bothways._exact.graph.posterior.queries.components import ComponentQuery

ArrayList = Sequence[np.ndarray]
Derive = Callable[[PosteriorLaw, int], tuple[PosteriorLaw, np.ndarray | None]]

# About how many numbers it takes to make a law: for each element of a pair, and for the pair itself.
_WORK_PER_ELEMENT, WORK_PER_PAIR = 90, 200
_NUMBERS_PER_PAIR = 8


@dataclass(frozen=True)
class Result:
    """A law, and for each element what may lie beyond the points: its mass, |x - mean| and (x - mean)²."""

    law: PosteriorLaw
    beyond: np.ndarray


class Query(ABC):
    """The law of each element of something.

    Attributes
    ----------
    program
        What it needs at each pair of a weighted point and a point of its noise.
    parts
        The tabulated parts that it depends on.
    dimension
        Of its noise.
    feature
        The worst that it may have between two points.
    """

    dimension = 0
    feature = Feature.PEAK

    def __init__(self, shape: nodes.Shape, outputs: Sequence[Node], posterior: Posterior) -> None:
        self.shape, self.size, self.posterior = shape, math.prod(shape), posterior
        self.program = Program(outputs)
        self.parts: tuple[IndependentPart, ...] = posterior.parts_of(outputs)

    @property
    def has_grid(self) -> bool:
        """Whether it integrates numerically, even if no tabulated part does."""
        return self.dimension > 0

    @property
    def pointwise(self) -> "ComponentQuery | None":
        """The query whose value at far points shows which moments exist. None if all must."""
        return None

    @property
    def has_hidden_jumps(self) -> bool:
        """Whether it has jumps or bumps at which no grid is cut, so that every grid may miss one."""
        return False

    @property
    def axes(self) -> int:
        """The number of continuous axes of the tabulated parts."""
        return sum(part[0].dimension for part in self.parts)

    def noise(self, resolution: Resolution) -> WeightedPoints:
        return WeightedPoints.single()

    @property
    def has_noise(self) -> bool:
        return self.has_grid or len(self.noise(Resolution())) > 1

    @cached_property
    def reached(self) -> frozenset[Node]:
        """Every node that it computes."""
        return frozenset(nodes.ancestors(self.program.outputs))

    @cached_property
    def work(self) -> float:
        """For one pair, beside that of the conditionals, which queries share."""
        shared = Program(s.conditional for s in self.posterior.closed_forms if s.conditional in self.reached)
        return self.program.work - shared.work + _WORK_PER_ELEMENT * self.size + WORK_PER_PAIR

    @cached_property
    def width(self) -> float:
        """The most numbers in one array for one pair, likewise."""
        shared = {step.conditional for step in self.posterior.closed_forms}
        own = [
            node
            for node in nodes.ancestors(self.program.outputs, shared)
            if node.inputs and node not in shared
        ]
        return max([1, *(node.size for node in own), *(n.detail.width for n in own if n.kind == "blockwise")])

    @property
    def numbers_kept(self) -> float:
        """For each pair, until the law is made."""
        return sum(output.size for output in self.program.outputs) + _NUMBERS_PER_PAIR

    def evaluate(self, values: Values, count: int, noise: WeightedPoints) -> list[np.ndarray]:
        """Return the outputs at some points, each shaped (point, pair, element or 1)."""
        results = self.program({**values, **{node: x.swapaxes(0, 1) for node, x in noise.values.items()}})
        return [np.broadcast_to(x, (count, len(noise), x.shape[2])) for x in map(nodes.flat, results)]

    @abstractmethod
    def gather(self, values: Values, weights: np.ndarray, noise: WeightedPoints) -> ArrayList:
        """Return what it keeps of a batch of points. Batches are joined along the first axis."""

    @abstractmethod
    def finish(
        self, arrays: ArrayList, points: WeightedPoints, noise: WeightedPoints, resolution: Resolution
    ) -> Result: ...


class TableQuery(Query):
    """A discrete law, whose table is known at each point."""

    def __init__(self, law: TableLaw, posterior: Posterior) -> None:
        super().__init__(law.probabilities.shape[:-1], [law.probabilities], posterior)
        self._states = law.states

    @property
    def numbers_kept(self) -> float:
        return 0

    def gather(self, values: Values, weights: np.ndarray, noise: WeightedPoints) -> ArrayList:
        tables = self.evaluate(values, len(weights), noise)[0][:, 0]
        return [weights[None] @ np.nan_to_num(tables)]

    def finish(
        self, arrays: ArrayList, points: WeightedPoints, noise: WeightedPoints, resolution: Resolution
    ) -> Result:
        tables = np.maximum(arrays[0].sum(axis=0), 0).reshape(self.size, len(self._states))
        law = FiniteLaw(self.shape, [self._states.values] * self.size, list(tables))
        gaps, cut_off = np.abs(self._states.values - law.means[:, None]), tables * self._states.edge_weights
        beyond = np.array([(cut_off * gaps**power).sum(axis=1) for power in range(3)])
        return Result(law, beyond + in_proportion(law, np.exp(points.log_weights) @ points.edge_weight))


class DerivedQuery(Query):
    """A law that follows from another query's.

    Parameters
    ----------
    derive
        Takes that law and the level. It returns the new law, and what lies beyond any points of its own.
    direct
        The same thing asked point by point, if it may lack moments.
    is_folded
        Whether the source has an extreme value, near which its cdf is that of a patch that lines can miss.
    """

    def __init__(
        self,
        source: Query,
        shape: nodes.Shape,
        derive: Derive,
        direct: Query | None = None,
        *,
        is_folded: bool = False,
    ) -> None:
        super().__init__(shape, source.program.outputs, source.posterior)
        self._source, self._derive, self._direct = source, derive, direct
        self.dimension, self._is_folded = source.dimension, is_folded
        self.feature = max(source.feature, Feature.KINK if direct else Feature.PEAK)

    @property
    def has_grid(self) -> bool:
        return self._direct is not None or self._source.has_grid

    @property
    def pointwise(self) -> "ComponentQuery | None":
        return self._direct.pointwise if self._direct else None

    @property
    def has_hidden_jumps(self) -> bool:
        is_sliced = self._source.pointwise is not None and self._source.pointwise.family == "point"
        has_patches = self._is_folded and is_sliced and self.axes + self.dimension > 1
        return has_patches or self._source.has_hidden_jumps

    def noise(self, resolution: Resolution) -> WeightedPoints:
        return self._source.noise(resolution)

    def gather(self, values: Values, weights: np.ndarray, noise: WeightedPoints) -> ArrayList:
        return self._source.gather(values, weights, noise)

    def finish(
        self, arrays: ArrayList, points: WeightedPoints, noise: WeightedPoints, resolution: Resolution
    ) -> Result:
        result = self._source.finish(arrays, points, noise, resolution)
        law, beyond = self._derive(result.law, resolution.level)
        inherited = in_proportion(law, result.beyond[0].max(initial=0))
        return Result(law, inherited if beyond is None else inherited + beyond)


def in_proportion(law: PosteriorLaw, mass: float) -> np.ndarray:
    """Return what lies beyond the points, for a table whose other mass there is like the rest."""
    return mass * np.array([np.ones(len(law.means)), np.sqrt(law.variances), law.variances])

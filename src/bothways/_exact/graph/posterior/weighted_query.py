"""What is asked of a posterior that rests on a random step."""

from collections.abc import Sequence

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.distinct import compacted
from bothways._exact.graph.expr.margins import Feature, varies_smoothly
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import FIRST_COUNT, REPLICATES
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.posterior.limits import limits
from bothways._exact.graph.posterior.queries import query_of_law
from bothways._exact.graph.posterior.tallies import MixtureTally, StateTally, Tally, ValueTally
from bothways._exact.graph.protocol import NamedLaw

# The work of counting one element of one draw, as a value and as a law.
_VALUE_WORK, _LAW_WORK = 60, 900
# A value may be NaN or infinite on this much of the mass, as when it overflows far out.
_MOST_UNDEFINED = 1e-9
# The first level's values are held so many times over.
_COPIES_HELD = 6


class WeightedQuery:
    """A value, or a law from one of SciPy's families, at each weighted joint draw.

    Attributes
    ----------
    distinct
        How many of its elements differ.
    rows
        Which of those each element is, in its shape.
    gridded
        The query that grids would answer, whose rays show which moments exist. None if all must.
    """

    # As a ``Query`` has them. Draws need no grid, and step over no jump.
    pointwise, dimension, feature = None, 0, Feature.PEAK
    has_grid = has_noise = has_hidden_jumps = False

    def __init__(self, law: NamedLaw, posterior: Posterior) -> None:
        shape = np.broadcast_shapes(*(parameter.shape for parameter in law.parameters))
        outputs = [nodes.broadcast(parameter, shape) for parameter in law.parameters]
        self.rows, self._family = nodes.positions(outputs[0]), law.family
        values = [variable.value for variable in posterior.graph.variables]
        short = compacted(outputs, values)
        keys = np.array([_keys(node) for node in short])
        _, firsts, rows = np.unique(keys, axis=1, return_index=True, return_inverse=True)
        if len(firsts) < keys.shape[1]:
            outputs, self.rows = [nodes.take(node, firsts) for node in short], rows.reshape(shape)
        self.program, self.posterior = Program(outputs), posterior
        self.distinct, behind = outputs[0].size, posterior.steps_behind(outputs)
        self.parts = tuple(part for part in posterior.parts if part[0] in behind)
        posterior.budget.hold(
            _COPIES_HELD * REPLICATES * FIRST_COUNT * self.numbers_kept, "its weighted draws"
        )
        is_bounded = law.family == "point" and np.isfinite(limits(law.parameters[0], posterior.graph)).all()
        self.gridded = None if is_bounded else query_of_law(NamedLaw(law.family, tuple(outputs)), posterior)

    @property
    def work(self) -> float:
        return self.program.work + self.distinct * (_VALUE_WORK if self._family == "point" else _LAW_WORK)

    @property
    def numbers_kept(self) -> float:
        return sum(output.size for output in self.program.outputs)

    def parameters(self, values: Values, weights: np.ndarray) -> list[np.ndarray]:
        """Return its value or its parameters at some joint draws, each shaped (draw, distinct element)."""
        results = [np.empty((len(weights), self.distinct)) for _ in self.program.outputs]
        for batch in self.posterior.budget.batches(len(weights), self.program.width, self.program.calls):
            given = {node: x[batch] for node, x in values.items()}
            for result, each in zip(results, self.program(given), strict=True):
                result[batch] = nodes.flat(each)[:, 0]
        is_undefined = ~np.all([np.isfinite(result).all(axis=1) for result in results], axis=0)
        if weights @ is_undefined > _MOST_UNDEFINED * len(weights):
            raise Intractable("it is undefined at some values that the posterior allows")
        for result in results:
            result[is_undefined] = result[np.where(is_undefined, -1, weights).argmax()]
        return results

    def tally(self, parameters: Sequence[np.ndarray], weights: np.ndarray) -> Tally:
        """Return empty totals that suit some first draws."""
        if self._family != "point":
            return MixtureTally(self._family, parameters, weights)
        continuous = {v.coordinate for v in self.posterior.graph.variables if not v.is_discrete}
        kind = ValueTally if varies_smoothly(self.program.outputs[0], continuous) else StateTally
        return kind(parameters[0], weights)


def _keys(node: Node) -> np.ndarray:
    """Return a number for each element of a compacted node, which is the same only for equal ones."""
    if not node.inputs:
        return np.unique(node.value.ravel(), return_inverse=True)[1]
    return (node.detail if node.kind == "take" else nodes.positions(node)).ravel()

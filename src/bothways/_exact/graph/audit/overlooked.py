"""Whether someone else's draws have found mass that the answer overlooked."""

import numpy as np

from bothways._core.draws import Points
from bothways._exact.graph.audit.witness import Examined, Witness, log_sum
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.protocol import Step
from bothways._model.density import ModelDensity

# A density is high if it is no more than this many nats below the lowest at so many of the answer's own
# draws.
_MARGIN, _OWN_DRAWS = 4, 64


def is_overlooked(posterior: Posterior, density: ModelDensity, points: Points) -> np.ndarray:
    """Return which points, of natural values by name, have a high density that the answer gives no mass."""
    count, witness = len(next(iter(points.values()))), Witness(posterior, density)
    cutting = [
        step
        for step in posterior.steps
        if step.dimension
        or any(v.is_discrete and posterior.graph.states[v].is_rim.any() for v in step.variables)
    ]
    if not cutting:
        return np.zeros(count, bool)
    coordinates = density.coordinates(points)
    values = {}
    for variable in posterior.graph.variables:
        column = coordinates[variable.name].reshape(count, 1, *variable.coordinate.shape)
        values[variable.coordinate] = (
            np.rint(column).astype(int) if variable.is_discrete else column.astype(float)
        )
    theirs = witness.examine(values, count)
    own = witness.examine(posterior.draw(_OWN_DRAWS, np.random.default_rng(0)), _OWN_DRAWS)

    def heights(step: Step, examined: Examined) -> np.ndarray:
        """Return the log density of a step's variables, with those inside it integrated out."""
        factors = Program(factor.node for factor in step.used)({**posterior.fixed(), **examined.values})
        return log_sum([nodes.total(factors)[:, 0]], len(examined))

    is_high = (heights(step, theirs) > np.nanmin(heights(step, own)) - _MARGIN for step in cutting)
    return np.any(
        [high & (theirs.steps[step] == -np.inf) for step, high in zip(cutting, is_high, strict=True)], axis=0
    )

"""Whether someone else's draws have found mass that the answer overlooked.

A high density is not enough: the neck of a funnel has that, and no mass. So the search is run again from the
suspects, and the answer is at fault only if the evidence then rises.
"""

from collections.abc import Callable

import numpy as np

from bothways._core.draws import Points
from bothways._core.errors import Intractable
from bothways._exact.graph.audit.witness import AuditedAnswer, Examined, log_sum
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Program, Values
from bothways._exact.graph.posterior.joint import Posterior, at_rows
from bothways._exact.graph.protocol import Step
from bothways._model.density import ModelDensity

# A density is high if it is at most this many nats below the lowest at so many of the answer's draws.
_MARGIN, _ANSWER_DRAWS = 4, 64
# The search is run again from so many suspects.
_MOST_STARTS = 8
# The log evidence must then rise by more than this, and than the stated error.
_LEAST_RISE = 1e-4


def is_overlooked(
    posterior: Posterior,
    density: ModelDensity,
    points: Points,
    stated_error: float,
    solved_from: Callable[[Posterior, Values], Posterior],
) -> np.ndarray:
    """Return which points, of natural values by name, lie in mass that the answer lacks.

    ``solved_from`` solves the model again, with some coordinates as further starts.
    """
    count, witness = len(next(iter(points.values()))), AuditedAnswer(posterior, density)
    cutting = [step for step in posterior.steps if _cuts_off(step)]
    if not cutting:
        return np.zeros(count, bool)
    theirs = witness.examine(_coordinates(witness, points, count), count)
    ours = witness.examine(posterior.draw(_ANSWER_DRAWS, np.random.default_rng(0)), _ANSWER_DRAWS)
    is_suspect = np.zeros(count, bool)
    for step in cutting:
        is_high = _heights(posterior, step, theirs) > np.nanmin(_heights(posterior, step, ours)) - _MARGIN
        is_suspect |= is_high & (theirs.steps[step] == -np.inf)
    is_suspect &= np.isfinite(theirs.model)
    if not is_suspect.any():
        return is_suspect

    suspects = np.flatnonzero(is_suspect)
    starts = suspects[np.argsort(-theirs.model[suspects])[:_MOST_STARTS]]
    try:
        again = solved_from(posterior, witness.only_coordinates(at_rows(theirs.values, starts)))
        # Both are taken at the first resolution, so that most of its error cancels.
        rise = again.log_evidence - Posterior(posterior.graph, posterior.steps, posterior.budget).log_evidence
    except Intractable:  # What lies there may even be improper.
        return is_suspect
    return is_suspect & (rise > max(_LEAST_RISE, stated_error))


def _cuts_off(step: Step) -> bool:
    """Return whether a step leaves out some values that its variables can take."""
    has_rim = any(v.is_discrete and step.graph.states[v].is_rim.any() for v in step.variables)
    return step.dimension > 0 or has_rim


def _coordinates(witness: AuditedAnswer, points: Points, count: int) -> Values:
    """Return the coordinates of natural values, shaped (point, 1, ...)."""
    by_name, values = witness.density.coordinates(points), {}
    for variable in witness.posterior.graph.variables:
        column = by_name[variable.name].reshape(count, 1, *variable.coordinate.shape).astype(float)
        values[variable.coordinate] = np.rint(column).astype(int) if variable.is_discrete else column
    return values


def _heights(posterior: Posterior, step: Step, points: Examined) -> np.ndarray:
    """Return the log density of a step's variables, with those inside it integrated out."""
    factors = Program(factor.node for factor in step.used)({**posterior.fixed(), **points.values})
    return log_sum([nodes.total(factors)[:, 0]], len(points))

"""The model must have no mass where the answer has none, and the answer's mass must add up to 1.

Both are judged by importance sampling with PyMC's density. The points come from the prior, from a much wider
version of the answer, and from a geometric ladder for each count.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bothways._core.errors import listing
from bothways._exact.graph.audit.density import are_extreme, check_gaps
from bothways._exact.graph.audit.wide import Wide
from bothways._exact.graph.audit.witness import (
    FALSE_ALARM,
    AuditedAnswer,
    AuditFailure,
    Examined,
    as_vectors,
    finite_or_impossible,
    log_sum,
)
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Values
from bothways._exact.graph.laplace import tails
from bothways._exact.graph.model.factor_graph import GraphVariable
from bothways._exact.graph.posterior.joint import at_rows
from bothways._exact.graph.protocol import Step

# Mass is missed if there is more than this, and than the stated error.
_LEAST_MASS = 1e-9
# So many of the heaviest points are tried for rounding, and passed on to the next attempt.
_SUSPECTS = 8
# A count's ladder reaches this far from its value at a draw.
_LADDER_REACH = 1e12
# An element of a closed form is moved up to this many times as far from its centre.
_MOST_STRETCH = 1e3
# Out there, mass is missed where the model's density is this many nats above the answer's.
_FAR_GAP = 1.0


def check_coverage(
    witness: AuditedAnswer, draws: Examined, stated_error: float, rng: np.random.Generator
) -> None:
    """Raise ``AuditFailure`` if the answer misses mass, or if its own does not add up."""
    posterior = witness.posterior
    gridded = [part[0] for part in posterior.parts if part[0].dimension]
    counts = [v for v, states in posterior.graph.states.items() if v.value.size and states.is_rim.any()]
    closed = [
        variable.coordinate
        for step in posterior.closed_forms
        for variable in step.variables
        if variable.coordinate.size and not variable.is_discrete
    ]
    if not (gridded or counts or closed):
        return
    prior = _prior_points(witness, len(draws) // 2, rng)
    search = _MassSearch(witness, draws, prior, max(stated_error, _LEAST_MASS), rng)
    for step in gridded:
        search.around_grid(step)
    for variable in counts:
        search.prior_of_count(variable)
        search.ladder_of_count(variable)
    if closed:
        search.beyond_closed_forms(closed)


@dataclass(frozen=True)
class _PriorPoints:
    """Draws of the coordinates from the prior, and log densities shaped (point,).

    ``log_priors`` has each free variable's given its parents. It is NaN where another point took the place of
    a draw, since the density of that point is not known.
    """

    values: Values
    log_priors: dict[str, np.ndarray]
    log_likelihood: np.ndarray


def _prior_points(witness: AuditedAnswer, count: int, rng: np.random.Generator) -> _PriorPoints:
    natural, is_drawn = witness.density.prior_draws(count, rng)
    coordinates = witness.density.coordinates(natural)
    values = {v.coordinate: coordinates[v.name][:, None] for v in witness.posterior.graph.variables}
    values = witness.only_coordinates(values)
    terms = witness.terms(values, count)
    log_priors = {name: np.where(is_drawn[name], terms[name], np.nan) for name in is_drawn}
    log_likelihood = log_sum([term for name, term in terms.items() if name not in is_drawn], count)
    return _PriorPoints(values, log_priors, log_likelihood)


@dataclass(frozen=True)
class _MassSearch:
    """Ways to look for mass that an answer missed. Each raises ``AuditFailure`` at more than ``limit``."""

    witness: AuditedAnswer
    draws: Examined
    prior: _PriorPoints
    limit: float
    rng: np.random.Generator

    def around_grid(self, step: Step) -> None:
        """Move one step's coordinates, draw the other steps afresh, and weigh the points."""
        posterior, count = self.witness.posterior, len(self.draws) // 2
        inputs = [variable.coordinate for variable in step.variables]
        drawn = as_vectors(self.draws.values, inputs)
        wide, drawn = (
            Wide.around(drawn[:count]),
            drawn[count:],
        )  # It would favour the draws that it was fitted to.
        widened = wide.sample(self.rng, count)
        log_prior = np.sum([self.prior.log_priors[name] for name in step.names], axis=0)
        is_drawn = np.isfinite(log_prior)
        moved = np.vstack([widened, as_vectors(self.prior.values, inputs)[is_drawn]])
        log_proposal = np.append(wide.log_density(widened), log_prior[is_drawn])

        values = posterior.draw(len(moved), self.rng, nodes.split_vectors(inputs, moved[:, None]))
        points = self.witness.examine(values, len(moved))
        others = log_sum([logs for other, logs in points.steps.items() if other is not step], len(moved))
        # Where a closed form is itself in doubt, as in the neck of a funnel, a point says nothing.
        is_sound = np.isfinite(others) & (points.errors + points.rounding < tails.MOST_NOISE)
        log_weights = points.model - others - posterior.log_evidence - log_proposal
        log_weights = finite_or_impossible(np.where(is_sound, log_weights, -np.inf))
        is_covered = points.steps[step] > -np.inf
        self._raise_if_missed(values, np.where(is_covered, -np.inf, log_weights) - np.log(count), step.names)

        # The overlap of two densities is the mean of min(1, p / q) under q, and of min(1, q / p) under p.
        from_wide = np.exp(np.minimum(log_weights[:count], 0))
        from_answer = np.exp(np.fmin(wide.log_density(drawn) - self.draws.steps[step][count:], 0))
        variance = sum((each.var() + 1 / len(each)) / len(each) for each in (from_wide, from_answer))
        unjudged = (is_covered & ~is_sound)[:count].mean()
        unjudged += np.mean(~(np.abs(self.witness.gaps(self.draws)) < tails.MOST_NOISE))  # PyMC underflows.
        allowed = -special.ndtri(FALSE_ALARM) * np.sqrt(variance) + 2 * self.limit + unjudged
        if abs(from_wide.mean() - from_answer.mean()) > allowed:
            raise AuditFailure(f"the quadrature over {listing(step.names)} does not add up to 1", step=step)

    def beyond_closed_forms(self, inputs: list[nodes.Node]) -> None:
        """Weigh the prior's draws, and draws in which one element of some coordinates is moved far out.

        A closed form has some density everywhere, so a mode that it missed shows as a gap.
        """
        count, drawn = len(self.draws) // 2, as_vectors(self.draws.values, inputs)
        rows, elements = np.arange(count), self.rng.integers(drawn.shape[1], size=count)
        stretches, centres = _MOST_STRETCH ** self.rng.random(count), np.median(drawn, axis=0)[elements]
        moved = drawn[:count]
        moved[rows, elements] = centres + stretches * (moved[rows, elements] - centres)
        far = self.witness.only_coordinates(at_rows(self.draws.values, rows))
        far |= nodes.split_vectors(inputs, moved[:, None])

        values = {node: np.concatenate([far[node], x]) for node, x in self.prior.values.items()}
        log_prior = np.sum(list(self.prior.log_priors.values()), axis=0)
        log_proposal = np.append(self.draws.answer[:count] - np.log(stretches), log_prior)
        points = self.witness.examine(values, 2 * count)
        is_missed = (self.witness.gaps(points) > _FAR_GAP) & ~are_extreme(self.witness, points)
        log_weights = finite_or_impossible(np.where(is_missed, points.answer - log_proposal, -np.inf))
        check_gaps(self.witness, points, log_weights, self.limit)

    def prior_of_count(self, variable: GraphVariable) -> None:
        """Weigh the prior's draws at which a count was cut off, each by its likelihood."""
        prior = self.prior
        is_drawn = np.isfinite(list(prior.log_priors.values())).all(axis=0)
        log_masses = prior.log_likelihood - self.witness.posterior.log_evidence - np.log(len(is_drawn))
        is_missed = is_drawn & self._is_cut_off(variable, prior.values)
        self._raise_if_missed(prior.values, np.where(is_missed, log_masses, -np.inf), [variable.name])

    def ladder_of_count(self, variable: GraphVariable) -> None:
        """In each draw, move one element of a count by a log-uniform length, and weigh what was cut off."""
        count, node = len(self.draws), variable.coordinate
        rows, elements = np.arange(count), self.rng.integers(node.size, size=count)
        lengths = np.round(_LADDER_REACH ** ((rows + 0.5) / count)).astype(int)
        moved = as_vectors(self.draws.values, [node])
        has_room_below = moved[rows, elements] - lengths >= variable.support.low.min()
        moved[rows, elements] += lengths * np.where(has_room_below, self.rng.choice([-1, 1], count), 1)
        values = self.witness.only_coordinates(self.draws.values)
        values[node] = moved.reshape(count, 1, *node.shape)

        # A draw's state has at least about this probability, and a rung stands for at least itself.
        log_state = -np.log(len(self.witness.posterior.graph.states[variable]) * count)
        log_masses = self.witness.model(values, count) - self.draws.model + log_state
        is_missed = self._is_cut_off(variable, values)
        self._raise_if_missed(values, np.where(is_missed, log_masses, -np.inf), [variable.name])

    def _is_cut_off(self, variable: GraphVariable, values: Values) -> np.ndarray:
        states = self.witness.posterior.graph.states[variable].values
        return ~np.isin(as_vectors(values, [variable.coordinate]), states).all(axis=1)

    def _raise_if_missed(self, values: Values, log_masses: np.ndarray, names: list[str]) -> None:
        """Raise if some points stand for too much mass, at a density that rounding has not made."""
        log_masses, log_limit = finite_or_impossible(log_masses), np.log(self.limit)
        if np.logaddexp.reduce(log_masses) <= log_limit:
            return
        heaviest = np.argsort(-log_masses)[: min(_SUSPECTS, np.count_nonzero(log_masses > -np.inf))]
        coordinates = self.witness.only_coordinates(values)
        is_real = np.array([self._is_trusted(at_rows(coordinates, row[None])) for row in heaviest])
        if is_real.all() or np.logaddexp.reduce(log_masses[heaviest[is_real]]) > log_limit:
            missed = at_rows(coordinates, heaviest[is_real])
            raise AuditFailure(f"the posterior of {listing(names)} has mass that was missed", missed=missed)

    def _is_trusted(self, point: Values) -> bool:
        """Return whether PyMC's density can be followed to a point from a draw, with no sign of rounding."""
        continuous = [node for node in point if not node.is_integer]
        if not continuous:
            return True

        def density(vectors: np.ndarray) -> np.ndarray:
            values = {node: x.repeat(len(vectors), axis=0) for node, x in point.items()}
            values |= nodes.split_vectors(continuous, vectors[:, None])
            return self.witness.model(values, len(vectors))

        origin, target = as_vectors(self.draws.values, continuous)[0], as_vectors(point, continuous)
        return bool(tails.is_trusted(density, origin, target, np.zeros(len(origin), bool))[0])

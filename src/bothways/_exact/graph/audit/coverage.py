"""The model must have no mass where the answer has none, and the answer's mass must add up to 1.

Both are judged by importance sampling with PyMC's density. The points come from the prior, from a much wider
version of the answer, and from a geometric ladder for each count.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bothways._core.errors import listing
from bothways._exact.graph.audit.witness import Examined, Mismatch, Witness, log_sum
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Values
from bothways._exact.graph.laplace import tails
from bothways._exact.graph.model.factor_graph import Variable
from bothways._exact.graph.posterior.joint import at_rows
from bothways._exact.graph.protocol import Step

# Along each whitened axis, the wider answer is a mixture of normal laws with these sds and weights.
_WIDE_SDS, _WIDE_WEIGHTS = np.array([1.2, 5.0, 40.0, 1000.0]), np.array([0.7, 0.15, 0.1, 0.05])
# Mass is missed if there is more than this, and than the stated error.
_LEAST_MASS = 1e-9
# So many of the heaviest points are tried for rounding, and passed on to the next attempt.
_SUSPECTS = 8
# The chance that a right answer's total mass is doubted.
_FALSE_ALARM = 1e-9
# A count's ladder reaches this far from its value at a draw.
_LADDER_REACH = 1e12


def check_coverage(witness: Witness, draws: Examined, stated_error: float, rng: np.random.Generator) -> None:
    """Raise ``Mismatch`` if the answer misses mass, or if its own does not add up."""
    posterior, limit = witness.posterior, max(stated_error, _LEAST_MASS)
    gridded = [part[0] for part in posterior.parts if part[0].dimension]
    counts = [variable for variable, states in posterior.graph.states.items() if states.is_rim.any()]
    if not (gridded or counts):
        return
    count = len(draws) // 2
    natural, is_drawn = witness.density.prior_draws(count, rng)
    coordinates = witness.density.coordinates(natural)
    prior = {
        variable.coordinate: coordinates[variable.name][:, None] for variable in posterior.graph.variables
    }
    # A point that was not truly drawn has no known density, so it gets no weight.
    terms = witness.model(prior, count)
    prior_terms = terms | {name: np.where(is_drawn[name], terms[name], np.inf) for name in is_drawn}
    for step in gridded:
        _check_grid(witness, step, draws, prior, prior_terms, limit, rng)
    for variable in counts:
        _check_count(witness, variable, draws, prior, prior_terms, limit, rng)


@dataclass(frozen=True)
class _Wide:
    """A distribution around some draws, which has mass at every scale."""

    centre: np.ndarray
    root: np.ndarray

    @classmethod
    def around(cls, draws: np.ndarray) -> "_Wide":
        centre = np.median(draws, axis=0)
        scales = np.subtract(*np.quantile(draws, [0.84, 0.16], axis=0)) / 2 + np.spacing(np.abs(centre))
        # The scores are clipped, so that a heavy tail does not set the shape.
        scores = np.clip((draws - centre) / scales, -3, 3)
        covariance = scores.T @ scores / len(draws) + np.finfo(float).eps ** 0.5 * np.eye(len(centre))
        return cls(centre, scales[:, None] * np.linalg.cholesky(covariance))

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        shape = (count, len(self.centre))
        return (
            self.centre
            + (rng.choice(_WIDE_SDS, shape, p=_WIDE_WEIGHTS) * rng.normal(size=shape)) @ self.root.T
        )

    def log_density(self, points: np.ndarray) -> np.ndarray:
        scores = np.linalg.solve(self.root, (points - self.centre).T).T[..., None] / _WIDE_SDS
        logs = np.logaddexp.reduce(np.log(_WIDE_WEIGHTS / _WIDE_SDS) - scores**2 / 2, axis=2)
        return (logs - np.log(2 * np.pi) / 2).sum(axis=1) - np.log(np.diagonal(self.root)).sum()


def _check_grid(
    witness: Witness,
    step: Step,
    draws: Examined,
    prior: Values,
    prior_terms: dict[str, np.ndarray],
    limit: float,
    rng: np.random.Generator,
) -> None:
    """Move one step's coordinates, draw the steps inside it afresh, and weigh the points."""
    posterior, inputs, count = witness.posterior, [v.coordinate for v in step.variables], len(draws) // 2

    def vectors(values: Values) -> np.ndarray:
        return np.hstack([nodes.flat(values[node])[:, 0] for node in inputs])

    wide = _Wide.around(vectors(draws.values))
    widened, log_prior = wide.sample(rng, count), sum(prior_terms[name] for name in step.names)
    is_drawn = np.isfinite(log_prior)
    moved = np.vstack([widened, vectors(prior)[is_drawn]])
    log_proposal = np.append(wide.log_density(widened), np.asarray(log_prior)[is_drawn])
    values = posterior.draw(len(moved), rng, nodes.split_vectors(inputs, moved[:, None]))
    points = witness.examine(values, len(moved))
    others = log_sum([logs for other, logs in points.steps.items() if other is not step], len(moved))
    # Where a closed form is itself in doubt, as in the neck of a funnel, a point says nothing.
    is_sound = np.isfinite(others) & (points.errors + points.rounding < tails.MOST_NOISE)
    log_weights = np.where(is_sound, points.model - others - posterior.log_evidence - log_proposal, -np.inf)
    log_weights = np.nan_to_num(log_weights, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    log_missed = np.where(points.steps[step] > -np.inf, -np.inf, log_weights) - np.log(count)
    _raise_if_missed(witness, values, log_missed, draws, limit, step.names)

    # The overlap of two densities is the mean of min(1, p / q) under q, and of min(1, q / p) under p.
    from_wide = np.exp(np.minimum(log_weights[:count], 0))
    from_answer = np.exp(np.fmin(wide.log_density(vectors(draws.values)) - draws.steps[step], 0))
    spread = np.sqrt(sum((each.var() + 1 / len(each)) / len(each) for each in (from_wide, from_answer)))
    allowed = (
        -special.ndtri(_FALSE_ALARM) * spread
        + 2 * limit
        + (~is_sound[:count] & (points.steps[step][:count] > -np.inf)).mean()
    )
    if abs(from_wide.mean() - from_answer.mean()) > allowed:
        raise Mismatch(f"the quadrature over {listing(step.names)} does not add up to 1", step=step)


def _check_count(
    witness: Witness,
    variable: Variable,
    draws: Examined,
    prior: Values,
    prior_terms: dict[str, np.ndarray],
    limit: float,
    rng: np.random.Generator,
) -> None:
    """Look for mass at values of a count that were cut off."""
    posterior, count, node = witness.posterior, len(draws), variable.coordinate

    def is_cut_off(values: Values) -> np.ndarray:
        return ~np.isin(nodes.flat(values[node])[:, 0], posterior.graph.states[variable].values).all(axis=1)

    # From the prior, a point's weight is its likelihood.
    names = [each.name for each in posterior.graph.variables]
    is_drawn = np.isfinite(sum(prior_terms[name] for name in names))
    log_likelihood = log_sum([term for name, term in prior_terms.items() if name not in names], count // 2)
    log_weights = log_likelihood - posterior.log_evidence - np.log(count // 2)
    log_missed = np.where(is_drawn & is_cut_off(prior), log_weights, -np.inf)
    _raise_if_missed(witness, prior, log_missed, draws, limit, [variable.name])

    # In each draw, one element takes a step whose length is log-uniform.
    lengths = np.exp(np.log(_LADDER_REACH) * (np.arange(count) + 0.5) / count).round().astype(int)
    signs = np.where(
        nodes.flat(draws.values[node])[:, 0].max(axis=1) - lengths < variable.support.low.min(),
        1,
        rng.choice([-1, 1], count),
    )
    moved = nodes.flat(draws.values[node]).copy()
    moved[np.arange(count), 0, rng.integers(node.size, size=count)] += signs * lengths
    values = witness.only_coordinates(draws.values) | {node: moved.reshape(count, 1, *node.shape)}
    rises = log_sum(list(witness.model(values, count).values()), count) - draws.model
    # A draw's own state has at least about this probability, and a rung stands for at least itself.
    log_own = -np.log(len(posterior.graph.states[variable]) * count)
    _raise_if_missed(
        witness, values, np.where(is_cut_off(values), rises + log_own, -np.inf), draws, limit, [variable.name]
    )


def _raise_if_missed(
    witness: Witness, values: Values, log_masses: np.ndarray, draws: Examined, limit: float, names: list[str]
) -> None:
    """Raise if some points stand for more mass than a limit, at a density that rounding has not made."""
    log_masses = np.nan_to_num(log_masses, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    if np.logaddexp.reduce(log_masses) <= np.log(limit):
        return
    suspects = np.argsort(-log_masses)[: min(_SUSPECTS, np.count_nonzero(log_masses > -np.inf))]
    points = witness.only_coordinates(at_rows(values, suspects))
    is_real = np.array(
        [_is_trusted(witness, at_rows(points, slice(i, i + 1)), draws) for i in range(len(suspects))]
    )
    if np.logaddexp.reduce(log_masses[suspects[is_real]]) > np.log(limit):
        missed = at_rows(points, np.flatnonzero(is_real))
        raise Mismatch(f"the posterior of {listing(names)} has mass that was missed", missed=missed)


def _is_trusted(witness: Witness, point: Values, draws: Examined) -> bool:
    """Return whether PyMC's density can be followed to a point from a draw, with no sign of rounding."""
    continuous = [node for node in point if not node.is_integer]
    if not continuous:
        return True

    def density(vectors: np.ndarray) -> np.ndarray:
        values = {node: x.repeat(len(vectors), axis=0) for node, x in point.items()}
        values |= nodes.split_vectors(continuous, vectors[:, None])
        return log_sum(list(witness.model(values, len(vectors)).values()), len(vectors))

    origin, target = (
        np.hstack([each[node][0].ravel() for node in continuous]) for each in (draws.values, point)
    )
    return bool(tails.is_trusted(density, origin, target[None], np.zeros(len(origin), bool))[0])

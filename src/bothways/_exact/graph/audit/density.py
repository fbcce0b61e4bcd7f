"""The model's log density, less the answer's, must be the log evidence at every point.

The points are joint draws, and the same stretched away from their centre. A gap counts by the share of the
mass that it stands for, and only beyond what rounding is seen to do.
"""

from collections.abc import Iterable

import numpy as np

from bothways._core.errors import listing
from bothways._exact.graph.audit.witness import (
    AuditedAnswer,
    AuditFailure,
    Examined,
    as_vectors,
    finite_or_impossible,
    log_sum,
)
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Program, Values
from bothways._exact.graph.model.factor_graph import Factor
from bothways._exact.graph.posterior.joint import at_rows

# In d dimensions, draws are stretched by 1 + this / √d, which takes them some nats down in any.
_STRETCH = 2.0
# A gap is rounding if it is under this.
_LEAST_GAP = 1e-7
# Or under the steps' leeway, or this many times what a tiny move of the point does to it.
_NOISE_MULTIPLE = 30
_JITTERS = (1e-13, 1e-11, 1e-9)
_MOST_JITTER = 1e-4  # In sds.
# The audit fails if the gaps stand for more mass than this, and than this share of the stated error.
_LEAST_MASS, _SHARE_OF_ERROR = 1e-8, 0.1
# So many of the worst points are looked at again, with care.
_SUSPECTS = 16
# A draw must come back from its coordinates to within these shares of its size and of its spread.
_ROUND_TRIP, _ROUND_TRIP_SDS = 1e-9, 1e-6
# More than this share of the draws must be fit to examine. The rest must lie where doubles give out, which
# they may do past this coordinate, but for so many strays and this many times the stated error.
_LEAST_EXAMINED, _FAR_COORDINATE = 0.02, 30.0
_MOST_STRAYS, _STRAYS_PER_ERROR = 1, 3
# PyMC's density may be NaN at under this share of the draws, as when its arithmetic overflows.
_MOST_UNDEFINED = 0.5
# Rounding in the log evidence below this counts as none.
_NO_ROUNDING = 1e-9


def check_density(witness: AuditedAnswer, draws: Examined, stated_error: float) -> float:
    """Raise ``AuditFailure`` if the densities differ. Return how far rounding moves the log evidence."""
    limit = max(_LEAST_MASS, _SHARE_OF_ERROR * stated_error)
    _check_round_trip(witness, draws)
    _check_support(witness, draws, stated_error)
    _check_defined(witness, draws)
    check_gaps(witness, draws, np.zeros(len(draws)), limit)
    _check_stretched(witness, draws, limit)

    gaps = np.abs(witness.gaps(draws))
    rounding = 2 * np.median(gaps[np.isfinite(gaps)]) if np.isfinite(gaps).any() else 0.0
    return float(rounding) if rounding > _NO_ROUNDING else 0.0


def _check_round_trip(witness: AuditedAnswer, draws: Examined) -> None:
    """Each draw must be a value that PyMC's transform can reach."""
    returned = witness.density.values(witness.coordinates(draws.values))
    for step in witness.posterior.steps:
        for variable in step.variables:
            if not variable.is_transformed:
                continue
            drawn = as_vectors(draws.values, [variable.value])
            coordinates = as_vectors(draws.values, [variable.coordinate])
            spread = np.ptp(np.where(np.isfinite(drawn), drawn, 0), axis=0)
            allowed = _ROUND_TRIP * np.abs(drawn) + _ROUND_TRIP_SDS * spread
            is_back = (np.abs(returned[variable.name].reshape(drawn.shape) - drawn) <= allowed).all(axis=1)
            is_at_limit = np.isinf(coordinates).any(axis=1) | np.isin(drawn, (0, np.inf)).any(axis=1)
            if not (is_back | is_at_limit).all():
                raise AuditFailure(f"{variable.name} takes values that its transform cannot reach", step=step)


def _check_support(witness: AuditedAnswer, draws: Examined, stated_error: float) -> None:
    """The answer must have a density at its own draws, unless they lie where doubles give out."""
    is_examined = np.isfinite(draws.answer)
    strays = np.count_nonzero(~is_examined & ~are_extreme(witness, draws))
    allowed = _MOST_STRAYS + _STRAYS_PER_ERROR * stated_error * len(draws)
    if strays > allowed or is_examined.mean() < _LEAST_EXAMINED:
        step = min(draws.steps, key=lambda step: np.isfinite(draws.steps[step]).sum())
        raise AuditFailure(f"draws of {listing(step.names)} lie where the answer has no density", step=step)


def are_extreme(witness: AuditedAnswer, draws: Examined) -> np.ndarray:
    """Return which points have overflowed, or may have been rounded onto the edge of their support."""
    is_extreme = np.zeros(len(draws), bool)
    for variable in witness.posterior.graph.variables:
        if variable.is_discrete:
            continue
        drawn = as_vectors(draws.values, [variable.value])
        is_on_edge = (drawn == variable.support.low.ravel()) | (drawn == variable.support.high.ravel())
        is_extreme |= (is_on_edge | np.isinf(drawn)).any(axis=1)
        if variable.is_transformed:
            coordinates = as_vectors(draws.values, [variable.coordinate])
            is_extreme |= (np.abs(coordinates) > _FAR_COORDINATE).any(axis=1)
    return is_extreme


def _check_defined(witness: AuditedAnswer, draws: Examined) -> None:
    """PyMC's density must be a number at most draws, or else there is nothing to compare."""
    undefined = np.flatnonzero(np.isnan(draws.model) & np.isfinite(draws.answer))
    if len(undefined) < _MOST_UNDEFINED * len(draws):
        return
    suspects = undefined[:_SUSPECTS]
    again = witness.examine(at_rows(draws.values, suspects), len(suspects), careful=True)
    if np.isnan(again.model).all():
        raise _blamed(witness, again, np.arange(len(again)))


def _check_stretched(witness: AuditedAnswer, draws: Examined, limit: float) -> None:
    """The densities must also agree at half of the draws, moved away from their centre."""
    continuous = [v.coordinate for v in witness.posterior.graph.variables if not v.is_discrete]
    dimension = sum(node.size for node in continuous)
    if not dimension:
        return
    stretch, count = 1 + _STRETCH / np.sqrt(dimension), len(draws) // 2
    values = witness.only_coordinates(at_rows(draws.values, slice(count)))
    for node in continuous:
        centre = np.median(values[node], axis=0)
        values[node] = centre + stretch * (values[node] - centre)
    stretched = witness.examine(values, count)
    log_weights = stretched.answer - draws.answer[:count] + dimension * np.log(stretch)
    check_gaps(witness, stretched, np.minimum(log_weights, 0), limit)


def check_gaps(witness: AuditedAnswer, points: Examined, log_weights: np.ndarray, limit: float) -> None:
    """Raise if gaps that rounding cannot explain stand for too much mass. A draw has a log weight of 0."""
    log_limit = np.log(limit * len(points))
    log_masses = finite_or_impossible(log_weights + _log_excess(witness, points))
    if np.logaddexp.reduce(log_masses) < log_limit:
        return

    # The worst points are examined again, and each stands for its share of all that were off.
    off = np.count_nonzero(log_masses > -np.inf)
    suspects = np.argsort(-log_masses, kind="stable")[: min(off, _SUSPECTS)]
    log_shares = log_weights[suspects] + np.log(off / len(suspects))
    values = witness.only_coordinates(at_rows(points.values, suspects))
    for is_careful in (False, True):
        again = witness.examine(values, len(suspects), careful=is_careful)
        log_excess = _log_excess(witness, again, _noise(witness, again, points, careful=is_careful))
        if np.logaddexp.reduce(log_shares + log_excess) < log_limit:
            return
    raise _blamed(witness, again, np.flatnonzero(log_excess > -np.inf))


def _log_excess(witness: AuditedAnswer, points: Examined, noise: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the log of how far the ratio of the densities is from 1, or -inf if rounding explains it."""
    gaps = witness.gaps(points)
    allowed = _LEAST_GAP + points.rounding + points.leeways + _NOISE_MULTIPLE * noise
    is_off = np.isfinite(points.answer) & (gaps < np.inf) & (np.abs(gaps) > allowed)
    return np.where(is_off, np.maximum(gaps, 0) + np.log(-np.expm1(-np.abs(gaps))), -np.inf)


def _noise(witness: AuditedAnswer, suspects: Examined, points: Examined, *, careful: bool) -> np.ndarray:
    """Return how much tiny moves of some suspects change their gaps. All the points set the scale."""
    rng, gaps, noise = np.random.default_rng(0), witness.gaps(suspects), np.zeros(len(suspects))
    coordinates = witness.only_coordinates(suspects.values)
    spreads = {
        node: np.subtract(*np.nanquantile(points.values[node], [0.75, 0.25], axis=0))
        for node in coordinates
        if node.size and not node.is_integer
    }
    for size in _JITTERS:
        values = dict(coordinates)
        for node, spread in spreads.items():
            lengths = np.minimum(size * (np.abs(values[node]) + spread), _MOST_JITTER * spread)
            values[node] = values[node] + lengths * rng.normal(size=lengths.shape)
        moved = witness.examine(values, len(suspects), careful=careful)
        noise = np.fmax(noise, np.abs(witness.gaps(moved) - gaps))
    return noise


def _blamed(witness: AuditedAnswer, points: Examined, rows: np.ndarray) -> AuditFailure:
    """Return the mismatch, with the translated term or the step that explains most of it at some points."""
    posterior, count = witness.posterior, len(points)
    values: Values = {**posterior.fixed(), **posterior.completed(witness.only_coordinates(points.values))}

    def total(factors: Iterable[Factor]) -> np.ndarray:
        terms = Program(factor.node for factor in factors)(values)
        return np.broadcast_to(nodes.total(terms)[:, 0], count)

    def distance(first: np.ndarray, second: np.ndarray) -> float:
        differences = np.nan_to_num(np.abs(first - second), nan=np.inf)
        return float(np.median(np.where(first == second, 0, differences)[rows]))

    misread = {
        name: distance(term, total(factor for factor in posterior.graph.factors if factor.owner == name))
        for name, term in points.terms.items()
    }
    misformed = {
        step: distance(total(step.used), log_sum([total([step.left]), points.steps[step]], count))
        for step in posterior.closed_forms
    }
    name = max(misread, key=misread.__getitem__)
    step = max(misformed, key=misformed.__getitem__, default=None)
    if step and misformed[step] > misread[name]:
        return AuditFailure(f"the {step.method} form of {listing(step.names)} does not hold", step=step)
    if misread[name] > _LEAST_GAP:
        return AuditFailure(f"the log density of {name} was read wrongly")
    return AuditFailure("its density is not proportional to the model's")

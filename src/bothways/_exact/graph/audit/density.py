"""The model's log density, less the answer's, must be the log evidence at every point.

The points are joint draws, and the same stretched away from their centre. A gap counts by the share of the
mass that it stands for, and only beyond what rounding is seen to do.
"""

import numpy as np

from bothways._core.errors import listing
from bothways._exact.graph.audit.witness import Examined, Mismatch, Witness, log_sum
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Program, Values
from bothways._exact.graph.posterior.joint import at_rows
from bothways._exact.graph.protocol import Step

# In d dimensions, draws are stretched by 1 + this / √d, which takes them some nats down in any.
_STRETCH = 2.0
# A gap is rounding if it is under this.
_LEAST_GAP = 1e-7
# Or under this many times what the steps expect, or what a tiny move of the point does to it.
_ERROR_MULTIPLE, _NOISE_MULTIPLE = 1e3, 30
_JITTERS = (1e-13, 1e-11, 1e-9)
_MOST_JITTER = 1e-4  # In sds.
# The audit fails if the gaps stand for more mass than this, and than this share of the stated error.
_LEAST_MASS, _SHARE_OF_ERROR = 1e-8, 0.1
# So many of the worst points are looked at again, with care.
_SUSPECTS = 16
# A draw must come back from its coordinates to within these shares of its size and of its spread.
_ROUND_TRIP, _ROUND_TRIP_SDS = 1e-9, 1e-6
# More than this share of the draws must be fit to examine. The rest lie where doubles give out.
_LEAST_EXAMINED = 0.02
# Rounding in the log evidence below this counts as none.
_NO_ROUNDING = 1e-9


def check_density(witness: Witness, draws: Examined, stated_error: float) -> float:
    """Raise ``Mismatch`` if the densities differ. Return how far rounding moves the log evidence."""
    _check_round_trip(witness, draws)
    limit, count = max(_LEAST_MASS, _SHARE_OF_ERROR * stated_error), len(draws)
    _check_gaps(witness, draws, np.zeros(count), limit)
    continuous = [v.coordinate for v in witness.posterior.graph.variables if not v.is_discrete]
    if dimension := sum(node.size for node in continuous):
        stretch, half = 1 + _STRETCH / np.sqrt(dimension), slice(count // 2)
        values = witness.only_coordinates(at_rows(draws.values, half))
        for node in continuous:
            centre = np.median(values[node], axis=0)
            values[node] = centre + stretch * (values[node] - centre)
        stretched = witness.examine(values, count // 2)
        log_weights = stretched.answer - draws.answer[half] + dimension * np.log(stretch)
        _check_gaps(witness, stretched, np.minimum(log_weights, 0), limit)
    gaps = np.abs(_gaps(witness, draws))
    rounding = 2 * np.median(gaps[np.isfinite(gaps)]) if np.isfinite(gaps).any() else 0.0
    return float(rounding) if rounding > _NO_ROUNDING else 0.0


def _check_round_trip(witness: Witness, draws: Examined) -> None:
    """Each draw must be a value that PyMC's transform can reach."""
    returned = witness.density.values(witness.coordinates(draws.values))
    for step in witness.posterior.steps:
        for variable in (v for v in step.variables if v.is_transformed):
            drawn, coordinates = (
                nodes.flat(draws.values[n])[:, 0] for n in (variable.value, variable.coordinate)
            )
            allowed = _ROUND_TRIP * np.abs(drawn) + _ROUND_TRIP_SDS * np.ptp(drawn, axis=0)
            is_back = (np.abs(returned[variable.name].reshape(drawn.shape) - drawn) <= allowed).all(axis=1)
            is_at_limit = np.isinf(coordinates).any(axis=1) | np.isin(drawn, (0, np.inf)).any(axis=1)
            if not (is_back | is_at_limit).all():
                raise Mismatch(f"{variable.name} takes values that its transform cannot reach", step=step)


def _gaps(witness: Witness, points: Examined) -> np.ndarray:
    return points.model - points.answer - witness.posterior.log_evidence


def _excess(witness: Witness, points: Examined, noise: np.ndarray | float = 0.0) -> np.ndarray:
    """Return the log of how far the ratio of the densities is from 1, or -inf if rounding explains it."""
    gaps = _gaps(witness, points)
    allowed = _LEAST_GAP + points.rounding + _ERROR_MULTIPLE * points.errors + _NOISE_MULTIPLE * noise
    is_off = np.isfinite(points.answer) & (gaps < np.inf) & (np.abs(gaps) > allowed)
    return np.where(is_off, np.maximum(gaps, 0) + np.log(-np.expm1(-np.abs(gaps))), -np.inf)


def _check_gaps(witness: Witness, points: Examined, log_weights: np.ndarray, limit: float) -> None:
    """Raise if gaps that rounding cannot explain stand for too much mass. Points have weights of about 1."""
    is_drawn = not log_weights.any()
    if is_drawn and np.isfinite(points.answer).mean() < _LEAST_EXAMINED:
        raise Mismatch("its own draws lie where it has no density", step=_without_density(points))
    log_masses = np.nan_to_num(log_weights + _excess(witness, points), nan=-np.inf, neginf=-np.inf)
    is_undefined = is_drawn & np.isnan(points.model) & np.isfinite(points.answer)
    log_limit = np.log(limit * len(points))
    if np.logaddexp.reduce(log_masses) < log_limit and is_undefined.mean() < 0.5:
        return
    suspects = np.argsort(-np.where(is_undefined, 0, log_masses), kind="stable")[:_SUSPECTS]
    values = witness.only_coordinates(at_rows(points.values, suspects))
    for is_careful in (False, True):
        again = witness.examine(values, len(suspects), careful=is_careful)
        excess = _excess(witness, again, _noise(witness, again, points, careful=is_careful))
        # Each suspect stands for its share of all the points that were off.
        crowd = np.log(max(np.count_nonzero(log_masses > -np.inf) / len(suspects), 1))
        is_defined = is_undefined.mean() < 0.5 or not np.isnan(again.model).all()
        if (
            np.logaddexp.reduce(np.nan_to_num(log_weights[suspects] + excess, nan=-np.inf)) + crowd
            < log_limit
            and is_defined
        ):
            return
    raise _blamed(witness, again, np.flatnonzero(excess > -np.inf) if is_defined else np.arange(len(again)))


def _noise(witness: Witness, points: Examined, every: Examined, *, careful: bool) -> np.ndarray:
    """Return how much tiny moves of some points change the gap between the densities."""
    rng, gaps, noise = np.random.default_rng(0), _gaps(witness, points), np.zeros(len(points))
    for size in _JITTERS:
        values = witness.only_coordinates(points.values)
        for node in (node for node in values if not node.is_integer):
            spread = np.subtract(*np.nanquantile(every.values[node], [0.75, 0.25], axis=0))
            steps = np.minimum(size * (np.abs(values[node]) + spread), _MOST_JITTER * spread)
            values[node] = values[node] + steps * rng.normal(size=steps.shape)
        noise = np.fmax(
            noise, np.abs(_gaps(witness, witness.examine(values, len(points), careful=careful)) - gaps)
        )
    return noise


def _without_density(points: Examined) -> Step:
    return min(points.steps, key=lambda step: np.isfinite(points.steps[step]).sum())


def _blamed(witness: Witness, points: Examined, rows: np.ndarray) -> Mismatch:
    """Return the mismatch, with the translated term or the step that explains most of it at some points."""
    posterior, count = witness.posterior, len(points)
    values: Values = {**posterior.fixed(), **posterior.completed(witness.only_coordinates(points.values))}

    def total(factors: list) -> np.ndarray:
        return np.broadcast_to(nodes.total(Program(factor.node for factor in factors)(values))[:, 0], count)

    def gap(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.median(np.where(a == b, 0, np.nan_to_num(np.abs(a - b), nan=np.inf))[rows]))

    misread = {
        name: gap(term, total([factor for factor in posterior.graph.factors if factor.owner == name]))
        for name, term in points.terms.items()
    }
    wrong = {
        step: gap(total(list(step.used)), log_sum([total([step.left]), points.steps[step]], count))
        for step in posterior.closed_forms
    }
    name, step = max(misread, key=misread.__getitem__), max(wrong, key=wrong.__getitem__, default=None)
    if step and wrong[step] > misread[name]:
        return Mismatch(f"the {step.method} form of {listing(step.names)} does not hold", step=step)
    if misread[name] > _LEAST_GAP:
        return Mismatch(f"the log density of {name} was read wrongly")
    return Mismatch("its density is not proportional to the model's")

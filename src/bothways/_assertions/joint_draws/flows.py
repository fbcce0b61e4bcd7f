"""The quantities of the Stein test's short steps: the flow of probability along each axis.

A draw is offered a step each way along an axis, and Barker's rule gives the chance a of taking each. Three
sums over the two steps have mean zero if the draws follow the density:

- The net flow, of a times the step's sign. Draws that lie too high flow down.
- The flow inwards, of a times the gain in log density. Draws that are too wide flow uphill.
- Either of those times the draw's place on another axis, which a wrong dependence upsets.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from bothways._assertions.joint_draws.frames import RowLogDensity
from bothways._assertions.joint_draws.steps import Steps
from bothways._core.assertion import Untestable
from bothways._core.draws import Draws, Points
from bothways._core.findings import Aspect, Meaning
from bothways._core.quantities import LEAST_SD, FunctionOfDraws, Quantities, portions
from bothways._core.target import Unconstrained

_MOST_PRODUCTS = 100  # Of a flow and a place on another axis, that are tested.
_PILOT = 200  # Draws, on which the length of a step is chosen.
_LEAST_ACCEPTED = 0.15  # A step is shortened until this share of them take it.
_LENGTHS = 3.0 ** -np.arange(20)  # In sds, as they are tried.
# Clipping keeps every quantity bounded, whatever the tails.
_MOST_GAIN = 3.0  # In nats.
_MOST_Z = 2.5  # In sds.
_VALUES_AT_ONCE = 1_000_000
_LOCKED = 0.05  # An integer that steps change this seldom, for how often two draws differ, cannot move alone.


class AxisSubject(NamedTuple):
    """What a report calls an axis, and whether that rises (1) or falls (-1) along it."""

    name: str
    sign: int


def flows_along(
    log_density: RowLogDensity,
    vectors: np.ndarray,
    logp: np.ndarray,
    steps: Steps,
    axis: int,
    is_integer: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, bool]:
    """Return the net and inward flows along an axis, shaped (draw, 2), and whether it is locked.

    ``vectors`` are the draws, shaped (draw, coordinate), and ``logp`` their log densities. A locked axis is
    that of an integer which varies in the draws, but can hardly change alone.
    """
    directions = steps.axes[:, axis]  # One for each fold.
    coordinate = vectors[:, steps.is_moved[axis].argmax()]
    is_integer_axis = is_integer[steps.is_moved[axis]].all()
    if is_integer_axis:
        lengths = rng.integers(1, max(np.ptp(coordinate), 1) + 1, len(logp))
    else:
        pilot = slice(None, None, 1 + len(logp) // _PILOT)
        length = _step_length(log_density, vectors[pilot], logp[pilot], directions[steps.folds[pilot]])
        lengths = rng.uniform(0.7, 1.3, len(logp)) * length
    flows = np.zeros((len(logp), 2), np.float32)
    accepted = 0.0  # Steps for each draw.
    for rows in portions(len(logp), _VALUES_AT_ONCE // len(is_integer)):
        step = lengths[rows, None] * directions[steps.folds[rows]]
        for sign in (1, -1):
            gain = log_density(vectors[rows] + sign * step) - logp[rows]
            acceptance = special.expit(gain)
            changes = np.column_stack([np.full_like(gain, sign), np.clip(gain, -_MOST_GAIN, _MOST_GAIN)])
            flows[rows] += acceptance[:, None] * changes
            accepted += acceptance.sum() / len(logp)
    if not is_integer_axis:
        return flows, False
    return flows, bool(accepted < _LOCKED * np.mean(coordinate != rng.permutation(coordinate)))


def subject_of(
    axis_name: str, space: Unconstrained, points: Points, vectors: np.ndarray, is_inside: np.ndarray
) -> AxisSubject:
    """Return the element that rises or falls along a transformed axis in all the draws, or else the axis."""
    if axis_name in space.elements:
        variable, index, label = space.elements[axis_name]
        values = points[variable].reshape(len(is_inside), -1)[is_inside, index]
        changes = np.diff(vectors[values.argsort(), space.names.index(axis_name)])
        for sign in (1, -1):
            if (sign * changes >= 0).all():
                return AxisSubject(label, sign)
    return AxisSubject(axis_name, 1)


def of_flows(
    by_axis: Sequence[np.ndarray],
    steps: Steps,
    coordinates: Sequence[str],
    subjects: Sequence[AxisSubject],
    is_inside: np.ndarray,
    draws: Draws,
) -> Iterator[Quantities]:
    """Yield the flows along the first axes, and the worst of their products with a place on another.

    ``by_axis`` holds what ``flows_along`` gave for each of those axes, at the draws inside the support.
    """
    count = len(by_axis)
    if not count:
        return
    subjects = subjects[:count]
    flows = np.zeros((len(is_inside), 2 * count), np.float32)  # All the net flows, and then all the inward.
    flows[is_inside] = np.stack(by_axis, axis=-1).reshape(-1, 2 * count)
    labels = [f"{kind} along {name}" for kind in ("net flow", "flow inwards") for name in steps.names[:count]]
    factors = _places_and_distances(steps.z_scores, is_inside)
    flow_columns, factor_columns = _worst_products(flows, factors, steps.is_moved[:count], draws)

    # A step sees one variable with the others held.
    proviso = ", given the rest," if len(coordinates) > 1 else ""
    meanings = [flow_meaning(Aspect.DENSITY_LOCATION, name + proviso, sign=-sign) for name, sign in subjects]
    meanings += [flow_meaning(Aspect.DENSITY_WIDTH, name + proviso) for name, _ in subjects]
    candidates = 2 * steps.candidates * (2 * len(coordinates) - 1)
    passed_over = candidates - len(labels) - len(flow_columns)
    yield of_mean_zero(labels, meanings, lambda _: flows.reshape(*draws.shape, -1), passed_over=passed_over)

    def products(run: slice, _: Draws) -> np.ndarray:
        return (flows[:, flow_columns[run]] * factors[:, factor_columns[run]]).reshape(*draws.shape, -1)

    flow_subjects = _with_spreads([subject.name for subject in subjects])
    factor_names = _with_spreads(coordinates)
    product_labels, product_meanings = [], []
    for flow, factor in zip(flow_columns, factor_columns, strict=True):
        product_labels.append(f"{labels[flow]}, by {factor_names[factor]}")
        dependence = f"the dependence between {flow_subjects[flow]} and {factor_names[factor]}"
        product_meanings.append(flow_meaning(Aspect.DENSITY_PATTERN, dependence))
    for run in portions(len(product_labels), len(coordinates)):
        yield of_mean_zero(product_labels[run], product_meanings[run], partial(products, run))


def of_mean_zero(
    labels: Sequence[str], meanings: Sequence[Meaning], values: FunctionOfDraws, *, passed_over: int = 0
) -> Quantities:
    """Return bounded quantities of the joint whose means are zero, and whose variances the draws give."""
    return Quantities(
        "joint", labels, values, 0.0, np.nan, least_sd=LEAST_SD, passed_over=passed_over, meanings=meanings
    )


def flow_meaning(aspect: Aspect, subject: str, *, sign: int = 1) -> Meaning:
    return Meaning(aspect, subject, sign, is_flow=True)


def _step_length(
    log_density: RowLogDensity, vectors: np.ndarray, logp: np.ndarray, directions: np.ndarray
) -> float:
    """Return the longest step, up to one sd, that is often taken.

    One that is seldom taken, as from a mode into the gap beside it, would test nothing.
    """
    for length in _LENGTHS:
        gains = [log_density(vectors + sign * length * directions) - logp for sign in (1, -1)]
        if special.expit(gains).mean() > _LEAST_ACCEPTED:
            return length
    raise Untestable(
        "the density is zero all around the draws", "Write the model in coordinates that are free."
    )


def _places_and_distances(z_scores: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
    """Return the clipped z-scores and then their sizes, standardised, shaped (draw, 2 * coordinate)."""
    factors = np.zeros((len(is_inside), 2 * z_scores.shape[1]), np.float32)
    places, distances = np.split(factors, 2, axis=1)  # Views, which are filled in place.
    places[is_inside] = z_scores.clip(-_MOST_Z, _MOST_Z)
    np.abs(places, out=distances)
    for half in (places, distances):
        half -= half.mean(axis=0)
        half /= half.std(axis=0).clip(LEAST_SD)
    return factors


def _worst_products(
    flows: np.ndarray, factors: np.ndarray, is_moved: np.ndarray, draws: Draws
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns of the flows, and of the factors, whose products have means farthest from zero."""
    # A step along one axis leaves the place on every other as it was, so only those may be factors.
    is_allowed = np.tile(~is_moved, (2, 2))
    weighted = flows if draws.weights is None else flows * draws.weights.reshape(-1, 1).astype(np.float32)
    surprise = np.abs(weighted.T @ factors) / flows.std(axis=0).clip(LEAST_SD)[:, None]
    worst_first = np.argsort(-np.where(is_allowed, surprise, -1), axis=None, kind="stable")
    chosen = np.sort(worst_first[: min(_MOST_PRODUCTS, is_allowed.sum())])
    flow_columns, factor_columns = np.unravel_index(chosen, surprise.shape)
    return flow_columns, factor_columns


def _with_spreads(names: Sequence[str]) -> list[str]:
    return [*names, *(f"the spread of {name}" for name in names)]

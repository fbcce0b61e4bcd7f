"""Draws against a joint density that is known only up to a constant.

Offer each draw x a step to x' = x ± h along one axis, which Barker's rule takes with probability
a = p(x') / (p(x) + p(x')). If the draws follow p, the flows each way balance, so a A(x, x') has mean zero for
every A that changes sign when its arguments are swapped. These are the score identities with a finite step.
Unlike them, they need no gradient, and hold at kinks, at hard bounds and for discrete variables.

They cannot weigh separated modes, or see one that no draw came near, so those have tests of their own.

Reference: Barker, "Monte Carlo calculations of the radial distribution functions for a proton-electron
plasma" (1965); Gorham and Mackey, "Measuring sample quality with Stein's method" (2015).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from bothways._assertions.joint_draws.frames import LogDensity
from bothways._assertions.joint_draws.heights import floor_of, heights, of_strays, refuse_unless_finite
from bothways._assertions.joint_draws.jumps import between_modes, cells_of
from bothways._assertions.joint_draws.missed_modes import searched
from bothways._assertions.joint_draws.rounding import dithered, has_all_digits
from bothways._assertions.joint_draws.steps import MOST_DIMENSIONS, Steps, evenly, steps_for
from bothways._assertions.laws.oddities import MODULI, uneven_remainders
from bothways._assertions.plan import CheckOptions
from bothways._core.assertion import Status, Untestable
from bothways._core.draws import Draws, Points
from bothways._core.findings import Aspect, Meaning
from bothways._core.places import place
from bothways._core.quantities import LEAST_SD, NEAREST_ZERO, Quantities, Values, portions
from bothways._core.target import Unconstrained

MOST_CROSSED = 100
_PILOT, _LEAST_ACCEPTED = 200, 0.15  # A step is shortened until this share of pilot draws take it.
_MOST_GAIN, _MOST_REACH = 3.0, 2.5  # Clipping keeps every quantity bounded, whatever the tails.
_VALUES_AT_ONCE = 1_000_000
_MOST_ON_EDGE = 1e-3  # Of the draws.
_LEAST_USUAL, _LEAST_DEEP = 0.1, 1e-6  # Of the mean weight, and of all the weight.
_PROBED, _HAIR, _JUMP = 2000, 1e-13, 0.01  # For point masses: draws, a relative step, and nats.
_SEARCHED = 4000  # Draws, in the search for missed modes.
_LOCKED = 0.05  # An integer that steps change this seldom, for how often two draws differ, cannot move alone.


def balanced(
    space: Unconstrained, points: Points, draws: Draws, options: CheckOptions, explore: Callable[[], Points]
) -> Iterator[Quantities]:
    """The flows along each axis and between modes. ``Untestable`` after them, if they leave a doubt."""

    def log_density(vectors: np.ndarray) -> np.ndarray:
        options.stop_joint_if_late()
        return np.nan_to_num(space.log_density(vectors), nan=-np.inf, neginf=-np.inf)

    refuse_unless_finite(points)
    vectors, whole, rng = np.asarray(space.vectors(points), float), space.whole, options.rng
    if np.mean(np.isinf(vectors).any(axis=1) & ~np.isnan(vectors).any(axis=1)) > _MOST_ON_EDGE:
        cause = "many draws lie on the very edge of the support, where the density is unknown"
        raise Untestable(cause, "Keep more digits, or reparametrise the model.")
    logp = heights(replace(space, log_density=log_density), points)
    yield of_strays(partial(heights, space), points, logp, draws, rng)
    if (inside := logp > -np.inf).sum() < 2:
        return
    vectors, logp = vectors if inside.all() else vectors[inside], logp[inside]
    _refuse_atoms(log_density, vectors, logp, whole)
    steps = steps_for(space, vectors, inside, draws)
    natural = [_natural(name, space, points, vectors, inside) for name in steps.names]
    flows, locked = [], []
    try:
        for axis, moved in enumerate(steps.moved):
            flow, is_locked = _along(log_density, vectors, logp, steps, axis, whole, rng)
            flows.append(flow)
            locked += [int(moved.argmax())] * is_locked
    except Untestable as untestable:  # The axes so far may still show a fault.
        yield from _quantities(flows, steps, space.names, natural, inside, draws)
        raise Untestable(untestable.outcome.cause, untestable.outcome.advice, Status.UNDECIDED) from None
    yield from _quantities(flows, steps, space.names, natural, inside, draws)
    yield from _of_remainders(log_density, vectors, space, inside, draws)

    weights = np.ones(len(vectors)) if draws.weights is None else draws.weights.ravel()[inside]
    _refuse_deep(logp, steps.places, weights)
    if len(whole) > MOST_DIMENSIONS:
        cause = f"only {len(flows)} axes of {len(whole):,} dimensions were tested, and no modes were sought"
        advice = "Give a model that solve can answer, or claim marginals instead."
        raise Untestable(cause, advice, Status.UNDECIDED, is_partial=True)
    cells = cells_of(dithered(space, points, draws.print_precision, rng)[inside], whole, locked)
    late = (np.arange(draws.count) % draws.shape[1] >= draws.shape[1] / 2)[inside]
    for number, flow in enumerate(between_modes(log_density, vectors, logp, whole, cells, late), 2):
        peak = np.flatnonzero(inside)[np.where(flow > 0, logp, -np.inf).argmax()]
        weight = _flow(Aspect.DENSITY_LEVEL, f"the weight of the mode near {place(points, peak)}")
        yield _balance(
            [f"net flow from mode {number} to the fullest"], [weight], _spread(flow, inside, draws)
        )
    hints = space.vectors(others) if (others := explore()) else vectors[:0]
    for stretch in searched(log_density, vectors[evenly(weights, _SEARCHED)], whole, hints, space.names, rng):
        flow = stretch.flow(log_density, vectors, logp)
        weight = _flow(Aspect.DENSITY_PATTERN, f"the weight of {stretch.name}")
        yield _balance([f"net flow to {stretch.name}"], [weight], _spread(flow, inside, draws))


def _along(
    log_density: LogDensity,
    vectors: np.ndarray,
    logp: np.ndarray,
    steps: Steps,
    axis: int,
    whole: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, bool]:
    """The net and inward flows along an axis, shaped (draw, 2), and whether it is a locked integer's."""
    ways, counts = steps.axes[:, axis], vectors[:, steps.moved[axis].argmax()]
    if is_whole := whole[steps.moved[axis]].all():
        lengths = rng.integers(1, max(np.ptp(counts), 1) + 1, len(logp))
    else:
        pilot = slice(None, None, 1 + len(logp) // _PILOT)
        length = _length(log_density, vectors[pilot], logp[pilot], ways[steps.folds[pilot]])
        lengths = rng.uniform(0.7, 1.3, len(logp)) * length
    flow, taken = np.zeros((len(logp), 2), np.float32), 0.0
    for rows in portions(len(logp), _VALUES_AT_ONCE // len(whole)):
        step = lengths[rows, None] * ways[steps.folds[rows]]
        for sign in (1, -1):
            gain = log_density(vectors[rows] + sign * step) - logp[rows]
            moves = np.column_stack([np.full_like(gain, sign), np.clip(gain, -_MOST_GAIN, _MOST_GAIN)])
            flow[rows] += special.expit(gain)[:, None] * moves
            taken += special.expit(gain).sum() / len(logp)
    return flow, bool(is_whole and taken < _LOCKED * np.mean(counts != rng.permutation(counts)))


def _refuse_atoms(log_density: LogDensity, vectors: np.ndarray, logp: np.ndarray, whole: np.ndarray) -> None:
    """At a point mass, as of a censored variable, logp is no density: it jumps on both sides."""
    rows = slice(None, None, 1 + len(logp) // _PROBED)
    hair = (_HAIR * np.abs(vectors[rows]) + NEAREST_ZERO) * ~whole
    jumps = [np.abs(log_density(vectors[rows] + sign * hair) - logp[rows]) > _JUMP for sign in (1, -1)]
    if (jumps[0] & jumps[1]).any():
        cause = "some draws lie on a point mass of a continuous variable, which has no density"
        raise Untestable(cause, "Write the point mass with a discrete indicator.")


def _refuse_deep(logp: np.ndarray, places: np.ndarray, weights: np.ndarray) -> None:
    """Draws far below the rest may be wild, or may rightly be in a wide part of the posterior."""
    # A heavy tail is low because it is wide, so each draw is credited with the room that lies so far out.
    masses = logp + np.log1p(np.abs(places)).sum(axis=1)
    if len(usual := masses[weights > _LEAST_USUAL]) and (deep := masses < floor_of(usual)).any():
        share = weights[deep].sum() / weights.sum()
        if share > _LEAST_DEEP:
            cause = f"{share:.2%} of the draws lie far below the density of the rest"
            raise Untestable(cause, "Look for wild draws, or for warm-up that was kept.", Status.UNDECIDED)


def _of_remainders(
    log_density: LogDensity, vectors: np.ndarray, space: Unconstrained, inside: np.ndarray, draws: Draws
) -> Iterator[Quantities]:
    """Steps of every length average away a count that skips values, so each sign of one is followed up."""
    columns = np.flatnonzero(
        has_all_digits(space, vectors, draws.print_precision) & (np.ptp(vectors, axis=0) > 3)
    )
    for column, modulus, remainder in uneven_remainders(vectors[:, columns]):
        i, logs = columns[column], []
        moved, left = vectors.copy(), vectors[:, i] % modulus
        for step in range(modulus):
            moved[:, i] = vectors[:, i] - left + step
            logs.append(log_density(moved))
        excess = (left == remainder) - special.softmax(logs, axis=0)[remainder]
        event = f"{space.names[i]} = {remainder} mod {modulus}"
        meaning = Meaning(Aspect.DENSITY_LEVEL, f"the chance of {event}")
        found = _balance([f"excess of {event}"], [meaning], _spread(excess, inside, draws))
        yield replace(found, least_sd=1.0, passed_over=len(columns) * sum(MODULI))


def _spread(found: np.ndarray, inside: np.ndarray, draws: Draws) -> Values:
    """One quantity's values at the draws inside the support, with zeros for the rest."""
    values = np.zeros((*draws.shape, 1))
    values.ravel()[inside] = found
    return lambda _: values


def _natural(
    axis: str, space: Unconstrained, points: Points, vectors: np.ndarray, inside: np.ndarray
) -> tuple[str, int]:
    """Return the element that rises (1) or falls (-1) along an axis in all the draws, or else the axis."""
    if axis in space.elements:
        variable, index, label = space.elements[axis]
        values = points[variable].reshape(len(inside), -1)[inside, index]
        changes = np.diff(vectors[values.argsort(), space.names.index(axis)])
        for sign in (1, -1):
            if (sign * changes >= 0).all():
                return label, sign
    return axis, 1


def _quantities(
    along: Sequence[np.ndarray],
    steps: Steps,
    names: Sequence[str],
    natural: Sequence[tuple[str, int]],
    inside: np.ndarray,
    draws: Draws,
) -> Iterator[Quantities]:
    """The flows along the first axes, and the worst of their variations with the place on another."""
    if not along:
        return
    flows = np.zeros((len(inside), 2 * len(along)), np.float32)
    flows[inside] = np.stack(along, axis=-1).reshape(-1, 2 * len(along))
    axes = steps.names[: len(along)]
    labels = [f"{kind} along {name}" for kind in ("net flow", "flow inwards") for name in axes]
    # A step sees one variable with the others held. Draws that lie too high flow down, and too wide inwards.
    natural, proviso = natural[: len(along)], ", given the rest," if len(names) > 1 else ""
    meant = [_flow(Aspect.DENSITY_LOCATION, name + proviso, sign=-sign) for name, sign in natural]
    meant += [_flow(Aspect.DENSITY_WIDTH, name + proviso) for name, _ in natural]
    factors = np.zeros((len(inside), 2 * len(names)), np.float32)
    signed, remote = np.split(factors, 2, axis=1)
    signed[inside] = steps.places.clip(-_MOST_REACH, _MOST_REACH)
    np.abs(signed, out=remote)
    for half in (signed, remote):
        half -= half.mean(axis=0)
        half /= half.std(axis=0).clip(LEAST_SD)
    words = [f"{kind}{name}" for kind in ("", "the spread of ") for name in names]
    # A step along one axis leaves the place on every other as it was, so that may be a factor of A.
    apart = np.tile(~steps.moved[: len(along)], (2, 2))
    weighted = flows if draws.weights is None else flows * draws.weights.reshape(-1, 1).astype(np.float32)
    surprise = np.where(apart, np.abs(weighted.T @ factors) / flows.std(axis=0).clip(LEAST_SD)[:, None], -1)
    chosen = np.sort(np.argsort(-surprise, axis=None, kind="stable")[: min(MOST_CROSSED, apart.sum())])
    which, by = np.unravel_index(chosen, surprise.shape)
    candidates = 2 * steps.candidates * (2 * len(names) - 1)
    yield _balance(
        labels, meant, lambda _: flows.reshape(*draws.shape, -1), candidates - len(labels) - len(chosen)
    )

    def crossed(run: slice, _: Draws) -> np.ndarray:
        return (flows[:, which[run]] * factors[:, by[run]]).reshape(*draws.shape, -1)

    crossings = [f"{labels[i]}, by {words[j]}" for i, j in zip(which, by, strict=True)]
    moved = [f"{kind}{name}" for kind in ("", "the spread of ") for name, _ in natural]
    ties = [
        _flow(Aspect.DENSITY_PATTERN, f"the dependence between {moved[i]} and {words[j]}")
        for i, j in zip(which, by, strict=True)
    ]
    for run in portions(len(chosen), len(names)):
        yield _balance(crossings[run], ties[run], partial(crossed, run))


def _balance(
    labels: Sequence[str], meanings: Sequence[Meaning], values: Values, passed_over: int = 0
) -> Quantities:
    return Quantities(
        "joint", labels, values, 0.0, np.nan, least_sd=LEAST_SD, passed_over=passed_over, meanings=meanings
    )


def _flow(aspect: Aspect, subject: str, *, sign: int = 1) -> Meaning:
    return Meaning(aspect, subject, sign, is_flow=True)


def _length(log_density: LogDensity, vectors: np.ndarray, logp: np.ndarray, ways: np.ndarray) -> float:
    """A step that is seldom taken, as one from a mode into the gap beside it, would test nothing."""
    for length in 3.0 ** -np.arange(20):
        gains = [log_density(vectors + sign * length * ways) - logp for sign in (1, -1)]
        if special.expit(gains).mean() > _LEAST_ACCEPTED:
            return length
    raise Untestable(
        "the density is zero all around the draws", "Write the model in coordinates that are free."
    )

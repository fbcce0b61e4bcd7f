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

from bothways._assertions.joint_draws.frames import LogDensity, axes_of
from bothways._assertions.joint_draws.heights import heights, of_depths, of_strays, refuse_unless_finite
from bothways._assertions.joint_draws.jumps import between_modes
from bothways._assertions.joint_draws.missed_modes import refuse_missed
from bothways._assertions.oddities import MODULI, uneven_remainders
from bothways._assertions.statement import Inquiry
from bothways._core.assertion import Untestable
from bothways._core.draws import Draws, Points
from bothways._core.quantities import LEAST_SD, Quantities, Values, portions
from bothways._core.target import Unconstrained

MOST_DIMENSIONS = 200  # Each costs two evaluations of the density at every draw.
MOST_CROSSED = 100
_PILOT, _LEAST_ACCEPTED = 200, 0.15  # A step is shortened until this share of pilot draws take it.
_MOST_GAIN, _MOST_REACH = 3.0, 2.5  # Clipping keeps every quantity bounded, whatever the tails.
_SEARCHED = 4000  # Draws, in the search for missed modes.
_LOCKED = 0.05  # An integer that steps change this seldom, for how often two draws differ, cannot move alone.


def refuse_if_wide(size: int) -> None:
    if size > MOST_DIMENSIONS:
        raise Untestable(
            f"it has {size:,} dimensions, and with no exact draws at most {MOST_DIMENSIONS} are tested",
            "Give a model that solve can answer, or claim marginals instead.",
        )


def balanced(
    space: Unconstrained, points: Points, draws: Draws, inquiry: Inquiry, explore: Callable[[], Points]
) -> Iterator[Quantities]:
    """The flows along each axis and between modes. ``Untestable`` after them, if a mode was missed."""

    def log_density(vectors: np.ndarray) -> np.ndarray:
        inquiry.stop_joint_if_late()
        return np.nan_to_num(space.log_density(vectors), nan=-np.inf, neginf=-np.inf)

    refuse_if_wide(len(space.names))
    refuse_unless_finite(points)
    vectors, whole, rng = np.asarray(space.vectors(points), float), space.whole, inquiry.rng
    if np.mean(np.isinf(vectors).any(axis=1) & ~np.isnan(vectors).any(axis=1)) > 1e-3:
        raise Untestable("many draws lie on the very edge of the support", "Claim marginals instead.")
    logp = heights(space, points)
    yield of_strays(partial(heights, space), points, logp, draws, rng)
    if (inside := logp > -np.inf).sum() < 2:
        return
    vectors = vectors if inside.all() else vectors[inside]
    axes, places = axes_of(vectors, whole), np.zeros((len(inside), len(whole)), np.float32)
    places[inside] = np.linalg.solve(axes.T, (vectors - np.median(vectors, axis=0)).T).T.clip(-1e30, 1e30)
    places /= np.where(whole, places.std(axis=0).clip(LEAST_SD), 1)
    # A heavy tail is low because it is wide, so each draw is credited with the room that lies so far out.
    masses = logp + np.log1p(np.abs(places)).sum(axis=1)
    usual = masses if draws.weights is None else masses[draws.weights.ravel() > 0.1]
    yield from of_depths(masses, usual, draws)

    logp, flows, locked = logp[inside], np.zeros((len(inside), 2, len(axes)), np.float32), []
    for i, axis in enumerate(axes):
        if whole[i]:
            lengths = rng.integers(1, max(np.ptp(vectors[:, i]), 1) + 1, len(logp))
        else:
            lengths = rng.uniform(0.7, 1.3, len(logp)) * _length(log_density, vectors, logp, axis)
        taken = 0.0
        for sign in (1, -1):
            gain = log_density(vectors + sign * lengths[:, None] * axis) - logp
            moves = np.column_stack([np.full_like(gain, sign), np.clip(gain, -_MOST_GAIN, _MOST_GAIN)])
            flows[inside, :, i] += special.expit(gain)[:, None] * moves
            taken += special.expit(gain).mean()
        if whole[i] and taken < _LOCKED * np.mean(vectors[:, i] != rng.permutation(vectors[:, i])):
            locked.append(i)
    yield from _quantities(flows.reshape(len(inside), -1), places, space.names, draws)

    yield from _of_remainders(log_density, vectors, space, inside, draws)

    late = (np.arange(draws.count) % draws.shape[1] >= draws.shape[1] / 2)[inside]
    for number, flow in enumerate(between_modes(log_density, vectors, logp, whole, locked, late), 2):
        yield _balance([f"net flow from mode {number} to the fullest"], _spread(flow, inside, draws))
    hints = space.vectors(others) if (others := explore()) else vectors[:0]
    weights = np.ones(len(vectors)) if draws.weights is None else draws.weights.ravel()[inside]
    # Systematic resampling, which keeps every draw of a short run.
    rows = weights.cumsum().searchsorted((np.arange(_SEARCHED) + 0.5) / _SEARCHED * weights.sum())
    rows = rows.clip(max=len(vectors) - 1)
    refuse_missed(log_density, vectors[rows], whole, hints, space.names, rng)


def _of_remainders(
    log_density: LogDensity, vectors: np.ndarray, space: Unconstrained, inside: np.ndarray, draws: Draws
) -> Iterator[Quantities]:
    """Steps of every length average away a count that skips values, so each sign of one is followed up."""
    columns = np.flatnonzero(space.whole & (np.ptp(vectors, axis=0) > 3))
    for place, modulus, remainder in uneven_remainders(vectors[:, columns]):
        i, logs = columns[place], []
        moved, left = vectors.copy(), vectors[:, i] % modulus
        for step in range(modulus):
            moved[:, i] = vectors[:, i] - left + step
            logs.append(log_density(moved))
        excess = (left == remainder) - special.softmax(logs, axis=0)[remainder]
        found = _balance(
            [f"excess of {space.names[i]} = {remainder} mod {modulus}"], _spread(excess, inside, draws)
        )
        yield replace(found, least_sd=1.0, passed_over=len(columns) * sum(MODULI))


def _spread(found: np.ndarray, inside: np.ndarray, draws: Draws) -> Values:
    """One quantity's values at the draws inside the support, with zeros for the rest."""
    values = np.zeros((*draws.shape, 1))
    values.ravel()[inside] = found
    return lambda _: values


def _quantities(
    flows: np.ndarray, places: np.ndarray, names: Sequence[str], draws: Draws
) -> Iterator[Quantities]:
    size = len(names)
    labels = [f"{kind} along {name}" for kind in ("net flow", "flow inwards") for name in names]
    factors = np.clip(np.hstack([places, np.abs(places)]), -_MOST_REACH, _MOST_REACH)
    factors = np.nan_to_num((factors - factors.mean(axis=0)) / factors.std(axis=0).clip(LEAST_SD))
    words = [f"{kind}{name}" for kind in ("", "the spread of ") for name in names]
    # A step along one axis leaves the place on every other as it was, so that may be a factor of A.
    apart = np.arange(2 * size)[:, None] % size != np.arange(2 * size) % size
    weighted = factors if draws.weights is None else factors * draws.weights.reshape(-1, 1).astype(np.float32)
    surprise = np.where(apart, np.abs(flows.T @ weighted) / flows.std(axis=0).clip(LEAST_SD)[:, None], -1)
    chosen = np.sort(np.argsort(-surprise, axis=None, kind="stable")[: min(MOST_CROSSED, apart.sum())])
    which, by = np.unravel_index(chosen, surprise.shape)
    yield _balance(labels, lambda _: flows.reshape(*draws.shape, -1), int(apart.sum()) - len(chosen))

    def crossed(run: slice, _: Draws) -> np.ndarray:
        return (flows[:, which[run]] * factors[:, by[run]]).reshape(*draws.shape, -1)

    crossings = [f"{labels[i]}, by {words[j]}" for i, j in zip(which, by, strict=True)]
    yield from (_balance(crossings[run], partial(crossed, run)) for run in portions(len(chosen), size))


def _balance(labels: Sequence[str], values: Values, passed_over: int = 0) -> Quantities:
    return Quantities("joint", labels, values, 0.0, np.nan, least_sd=LEAST_SD, passed_over=passed_over)


def _length(log_density: LogDensity, vectors: np.ndarray, logp: np.ndarray, axis: np.ndarray) -> float:
    """A step that is seldom taken, as one from a mode into the gap beside it, would test nothing."""
    pilot = slice(None, None, 1 + len(logp) // _PILOT)
    for length in 3.0 ** -np.arange(20):
        gains = [log_density(vectors[pilot] + sign * length * axis) - logp[pilot] for sign in (1, -1)]
        if special.expit(gains).mean() > _LEAST_ACCEPTED:
            return length
    raise Untestable("the density is zero all around the draws", "Claim marginals instead.")

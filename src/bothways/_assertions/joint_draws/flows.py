"""Draws against a joint density that is known only up to a constant.

Offer each draw x a step to x' = x ± h along one axis, which Barker's rule takes with probability
a = p(x') / (p(x) + p(x')). If the draws follow p, the flows each way balance, so a A(x, x') has mean zero for
every A that changes sign when its arguments are swapped. These are the score identities with a finite step.
Unlike them, they need no gradient, and hold at kinks, at hard bounds and for discrete variables.

They cannot weigh separated modes, or see one that no draw came near, so those have tests of their own.

Reference: Barker, "Monte Carlo calculations of the radial distribution functions for a proton-electron
plasma" (1965); Gorham and Mackey, "Measuring sample quality with Stein's method" (2015).
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from scipy import special

from bothways._assertions.joint_draws import missed_modes
from bothways._assertions.joint_draws.frames import LogDensity, axes_of
from bothways._assertions.joint_draws.heights import heights, of_depths, of_strays
from bothways._assertions.joint_draws.jumps import between_modes
from bothways._assertions.statement import Inquiry
from bothways._core.assertion import Status, Untestable
from bothways._core.draws import Draws, Points
from bothways._core.quantities import LEAST_SD, Quantities, Values, portions
from bothways._core.target import Unconstrained

MOST_DIMENSIONS = 200  # Each costs two evaluations of the density at every draw.
MOST_CROSSED = 100
_PILOT, _LEAST_ACCEPTED = 200, 0.15  # A step is shortened until this share of pilot draws take it.
_MOST_GAIN, _MOST_REACH = 3.0, 2.5  # Clipping keeps every quantity bounded, whatever the tails.
_NEARBY, _LIKELY = 32, 0.02  # States so near those drawn are tried, and matter if a step would go there.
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
        if time.monotonic() > inquiry.deadline:
            raise Untestable(
                "time ran out before the joint was tested", "Raise max_seconds.", Status.UNDECIDED
            )
        return np.nan_to_num(space.log_density(vectors), nan=-np.inf, neginf=-np.inf)

    refuse_if_wide(len(space.names))
    vectors, whole, rng = np.asarray(space.vectors(points), float), space.whole, inquiry.rng
    if np.mean(np.isinf(vectors).any(axis=1) & ~np.isnan(vectors).any(axis=1)) > 1e-3:
        raise Untestable("many draws lie on the very edge of the support", "Claim marginals instead.")
    logp = heights(space, points)
    yield of_strays(space, points, logp, draws, rng)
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

    late = (np.arange(draws.count) % draws.shape[1] >= draws.shape[1] / 2)[inside]
    for number, flow in enumerate(between_modes(log_density, vectors, logp, whole, locked, late), 2):
        yield _of_jump(number, flow, inside, draws)
    for i in np.flatnonzero(whole).tolist():
        _refuse_unvisited_states(log_density, vectors, logp, i, space.names[i])
    if not whole.all():
        hints = space.vectors(others) if (others := explore()) else vectors[:0]
        missed_modes.refuse_missed(log_density, vectors, logp, axes[~whole], hints, space.names, rng)


def _of_jump(number: int, flow: np.ndarray, inside: np.ndarray, draws: Draws) -> Quantities:
    values = np.zeros((*draws.shape, 1))
    values.ravel()[inside] = flow
    return _balance([f"net flow from mode {number} to the fullest"], lambda _: values)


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


def _refuse_unvisited_states(
    log_density: LogDensity,
    vectors: np.ndarray,
    logp: np.ndarray,
    column: int,
    name: str,
) -> None:
    """Steps are no longer than the range of the draws, so they would miss a likely state beyond a gap."""
    low, high, pilot = (
        vectors[:, column].min(),
        vectors[:, column].max(),
        slice(None, None, 1 + len(logp) // 20),
    )
    if high - low > _NEARBY:
        return
    states = np.concatenate([low - 2 - np.arange(_NEARBY), high + 2 + np.arange(_NEARBY)])
    moved = np.repeat(vectors[None, pilot], len(states), axis=0)
    moved[..., column] = states[:, None]
    gains = log_density(moved.reshape(-1, vectors.shape[1])).reshape(len(states), -1) - logp[pilot]
    if (taken := np.median(special.expit(gains), axis=1)).max() > _LIKELY:
        cause = f"{name} = {states[taken.argmax()]:g} is likely, but no draw has it"
        raise Untestable(cause, missed_modes.MEND, Status.UNDECIDED)

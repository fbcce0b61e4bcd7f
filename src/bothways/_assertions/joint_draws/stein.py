"""A Stein test of draws against a joint density that is known only up to a constant.

Offer each draw x a step to x' = x ± h along one axis, which Barker's rule takes with probability
a = p(x') / (p(x) + p(x')). If the draws follow p, the flows each way balance, so a A(x, x') has mean zero for
every A that changes sign when its arguments are swapped. These are Stein's score identities with a finite
step. Unlike them, they need no gradient, and hold at kinks, at hard bounds and for discrete variables. They
catch a wrong location, width or dependence, where there is no exact answer to draw from.

They cannot weigh separated modes, or see one that no draw came near, so those have tests of their own. This
module runs them all in turn.

Reference: Barker, "Monte Carlo calculations of the radial distribution functions for a proton-electron
plasma" (1965); Gorham and Mackey, "Measuring sample quality with Stein's method" (2015).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from bothways._assertions.joint_draws.flows import (
    flow_meaning,
    flows_along,
    of_flows,
    of_mean_zero,
    subject_of,
)
from bothways._assertions.joint_draws.frames import RowLogDensity
from bothways._assertions.joint_draws.heights import floor_of, heights, of_impossible, refuse_unless_finite
from bothways._assertions.joint_draws.jumps import flows_between_modes, mode_labeller
from bothways._assertions.joint_draws.missed_modes import search_for_modes
from bothways._assertions.joint_draws.rounding import dithered, has_all_digits
from bothways._assertions.joint_draws.steps import MOST_DIMENSIONS, flat_weights, resampled_rows, steps_for
from bothways._assertions.laws.oddities import MODULI, uneven_remainders
from bothways._assertions.plan import CheckOptions
from bothways._core.assertion import Status, Untestable
from bothways._core.draws import Draws, Points
from bothways._core.findings import Aspect, Meaning
from bothways._core.places import place
from bothways._core.quantities import NEAREST_ZERO, Quantities
from bothways._core.target import Unconstrained

_MOST_ON_EDGE = 1e-3  # The share of the draws that may lie on the very edge of the support.
_LEAST_USUAL = 0.1  # Of the mean weight. Lighter draws do not show what density is usual.
_MOST_DEEP = 1e-6  # The share of all the weight that may lie far below that.
# A point mass is sought at so many draws, as a jump of so many nats within so small a relative step.
_PROBED, _JUMP, _HAIR = 2000, 0.01, 1e-13
_SEARCHED = 4000  # Draws, in the search for missed modes.


def of_density_alone(
    space: Unconstrained, points: Points, draws: Draws, options: CheckOptions, explore: Callable[[], Points]
) -> Iterator[Quantities]:
    """Yield the flows along each axis and between modes. Raise ``Untestable`` after them if a doubt is left.

    ``points`` are the ``draws`` chain after chain, and ``explore`` gives more places to look for modes.
    """

    def log_density(vectors: np.ndarray) -> np.ndarray:
        options.stop_joint_if_late()
        return np.nan_to_num(space.log_density(vectors), nan=-np.inf, neginf=-np.inf)

    # Draws outside the support are counted, and then set aside.
    is_integer, rng = space.is_integer, options.rng
    refuse_unless_finite(points)
    vectors = np.asarray(space.vectors(points), float)
    _refuse_on_edge(vectors)
    logp = heights(replace(space, log_density=log_density), points)
    yield of_impossible(partial(heights, space), points, logp, draws, rng)
    is_inside = logp > -np.inf
    if is_inside.sum() < 2:
        return
    if not is_inside.all():
        vectors, logp = vectors[is_inside], logp[is_inside]
    _refuse_atoms(log_density, vectors, logp, is_integer)

    # Short steps test the shape of each mode.
    steps = steps_for(space, vectors, is_inside, draws)
    subjects = [subject_of(name, space, points, vectors, is_inside) for name in steps.names]
    flows, locked = [], []
    try:
        for axis, is_moved in enumerate(steps.is_moved):
            flow, is_locked = flows_along(log_density, vectors, logp, steps, axis, is_integer, rng)
            flows.append(flow)
            if is_locked:
                locked.append(int(is_moved.argmax()))
    except Untestable as untestable:  # The axes so far may still show a fault.
        yield from of_flows(flows, steps, space.names, subjects, is_inside, draws)
        raise Untestable(untestable.outcome.cause, untestable.outcome.advice, Status.UNDECIDED) from None
    yield from of_flows(flows, steps, space.names, subjects, is_inside, draws)
    yield from _of_remainders(log_density, vectors, space, is_inside, draws)
    weights = flat_weights(draws)[is_inside]
    _refuse_deep(logp, steps.z_scores, weights)
    if len(is_integer) > MOST_DIMENSIONS:
        cause = (
            f"only {len(flows)} axes of {len(is_integer):,} dimensions were tested, and no modes were sought"
        )
        advice = "Give a model that solve can answer, or claim marginals instead."
        raise Untestable(cause, advice, Status.UNDECIDED, is_partial=True)

    # Jumps weigh the modes that the draws show.
    unrounded = dithered(space, points, draws.print_precision, rng)[is_inside]
    mode_of = mode_labeller(unrounded, is_integer, locked)
    is_late = (np.arange(draws.count) % draws.shape[1] >= draws.shape[1] / 2)[is_inside]
    jumps = flows_between_modes(log_density, vectors, logp, is_integer, mode_of, is_late)
    for number, flow in enumerate(jumps, 2):
        peak = np.flatnonzero(is_inside)[np.where(flow > 0, logp, -np.inf).argmax()]
        meaning = flow_meaning(Aspect.DENSITY_LEVEL, f"the weight of the mode near {place(points, peak)}")
        yield _of_one(f"net flow from mode {number} to the fullest", meaning, flow, is_inside, draws)

    # A search looks for those that they do not show, and for parts of a very different width.
    explored = explore()
    hints = space.vectors(explored) if explored else vectors[:0]
    sample = vectors[resampled_rows(weights, _SEARCHED)]
    for stretch in search_for_modes(log_density, sample, is_integer, hints, space.names, rng):
        flow = stretch.flow(log_density, vectors, logp)
        meaning = flow_meaning(Aspect.DENSITY_PATTERN, f"the weight of {stretch.name}")
        yield _of_one(f"net flow to {stretch.name}", meaning, flow, is_inside, draws)


def _refuse_on_edge(vectors: np.ndarray) -> None:
    """Raise ``Untestable`` if many draws lie on the edge of the support, where a coordinate is infinite."""
    is_on_edge = np.isinf(vectors).any(axis=1) & ~np.isnan(vectors).any(axis=1)
    if is_on_edge.mean() > _MOST_ON_EDGE:
        cause = "many draws lie on the very edge of the support, where the density is unknown"
        raise Untestable(cause, "Keep more digits, or reparametrise the model.")


def _refuse_atoms(
    log_density: RowLogDensity, vectors: np.ndarray, logp: np.ndarray, is_integer: np.ndarray
) -> None:
    """Raise ``Untestable`` if a draw lies on a point mass, as of a censored variable.

    There logp is no density, and it jumps on both sides.
    """
    rows = slice(None, None, 1 + len(logp) // _PROBED)
    hair = (_HAIR * np.abs(vectors[rows]) + NEAREST_ZERO) * ~is_integer
    jumps_above = np.abs(log_density(vectors[rows] + hair) - logp[rows]) > _JUMP
    jumps_below = np.abs(log_density(vectors[rows] - hair) - logp[rows]) > _JUMP
    if (jumps_above & jumps_below).any():
        cause = "some draws lie on a point mass of a continuous variable, which has no density"
        raise Untestable(cause, "Write the point mass with a discrete indicator.")


def _refuse_deep(logp: np.ndarray, z_scores: np.ndarray, weights: np.ndarray) -> None:
    """Raise ``Untestable`` if some draws lie far below the density of the rest.

    They may be wild, or may rightly be in a wide part of the posterior, so they contradict nothing.
    """
    # A heavy tail is low because it is wide, so each draw is credited with the room that lies so far out.
    log_masses = logp + np.log1p(np.abs(z_scores)).sum(axis=1)
    usual = log_masses[weights > _LEAST_USUAL]
    if not len(usual):
        return
    share = weights[log_masses < floor_of(usual)].sum() / weights.sum()
    if share > _MOST_DEEP:
        cause = f"{share:.2%} of the draws lie far below the density of the rest"
        raise Untestable(cause, "Look for wild draws, or for warm-up that was kept.", Status.UNDECIDED)


def _of_remainders(
    log_density: RowLogDensity, vectors: np.ndarray, space: Unconstrained, is_inside: np.ndarray, draws: Draws
) -> Iterator[Quantities]:
    """Yield, for each remainder of a count that looks uneven, its excess over its conditional chance.

    Steps of every length average away a count that skips values, so each sign of one is followed up.
    """
    is_wide_count = has_all_digits(space, vectors, draws.print_precision) & (np.ptp(vectors, axis=0) > 3)
    counts = np.flatnonzero(is_wide_count)
    for column, modulus, remainder in uneven_remainders(vectors[:, counts]):
        i = counts[column]
        remainders = vectors[:, i] % modulus
        neighbours = vectors.copy()
        logs = []
        for other_remainder in range(modulus):
            neighbours[:, i] = vectors[:, i] - remainders + other_remainder
            logs.append(log_density(neighbours))
        excess = (remainders == remainder) - special.softmax(logs, axis=0)[remainder]
        event = f"{space.names[i]} = {remainder} mod {modulus}"
        meaning = Meaning(Aspect.DENSITY_LEVEL, f"the chance of {event}")
        quantity = _of_one(f"excess of {event}", meaning, excess, is_inside, draws)
        yield replace(quantity, least_sd=1.0, passed_over=len(counts) * sum(MODULI))


def _of_one(
    label: str, meaning: Meaning, inside_values: np.ndarray, is_inside: np.ndarray, draws: Draws
) -> Quantities:
    """Return one quantity of mean zero, given its values at the draws inside the support. Others get 0."""
    values = np.zeros((*draws.shape, 1))
    values.ravel()[is_inside] = inside_values
    return of_mean_zero([label], [meaning], lambda _: values)

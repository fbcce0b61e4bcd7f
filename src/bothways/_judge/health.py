"""Faults in the chains themselves. Draws with one of these neither confirm nor contradict anything."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from bothways._core.draws import Arrays, Draws
from bothways._judge import weights
from bothways._judge.estimates import mixing

LEAST_DRAWS = 100  # Over all chains.
LEAST_PER_CHAIN = 20
LEAST_ESS = 50
HIGHEST_R_HAT = 1.05
HOPELESS_R_HAT = 1.5  # Past it, more draws are not advised.
MOST_DIVERGENT = 0.01  # As a share of the draws.
HIGHEST_PARETO_K = 0.7  # Past it, no practical number of draws gives a trustworthy mean.

_ADVISED_DRAWS = 4000  # Over all chains, for a run that is too short to show what it needs.
_LEAST_EVENT_VARIANCE = 0.02  # A right chain may never show an event with less, that is, of under 2%.
_WIDEN_PROPOSAL = "Use a wider proposal, or one nearer the posterior."


class Fault(NamedTuple):
    """What is wrong with some chains, as a clause, and what would mend it."""

    reason: str
    growth: float  # The factor by which more draws might mend it; inf if none would.
    advice: str = ""


def fault(rows: pd.DataFrame, draws: Draws) -> Fault | None:
    """Return the first fault found in the draws, given the estimates of each quantity."""
    # Only where the exact answer expects movement is its absence a sign.
    may_be_constant = rows.variance < np.where(rows.probability, _LEAST_EVENT_VARIANCE, 1e-300)
    return _first_fault(
        rows, draws, judged=set(rows.variable), must_move=set(rows.variable[~may_be_constant])
    )


def fault_of_chains(draws: Draws, free: Collection[str]) -> Fault | None:
    """Return the first fault found with no quantity to go by. The real ``free`` variables must move."""
    rows = pd.DataFrame({"variable": [], "r_hat": [], "ess": [], "is_rare": np.zeros(0, bool)})
    drawn = {name: draws.posterior[name] for name in free if name in draws.posterior}
    with np.errstate(invalid="ignore"):
        real = {name for name, values in drawn.items() if values.dtype.kind == "f" and (values % 1 > 0).any()}
    return _first_fault(rows, draws, judged=set(drawn), must_move=real)


def has_shared_chain(first: Draws, second: Draws) -> bool:
    """Return whether a chain of one starts as a chain of the other does, in every variable that both have."""
    length = min(first.shape[1], second.shape[1])
    common = [name for name in first.posterior if name in second.posterior]
    first_starts = {name: first.posterior[name][:, :length] for name in common}
    second_starts = {name: second.posterior[name][:, :length] for name in common}
    is_moving = any((values != values[:, :1]).any() for values in first_starts.values())
    return is_moving and not set(_fingerprints(first_starts)).isdisjoint(_fingerprints(second_starts))


def _first_fault(rows: pd.DataFrame, draws: Draws, *, judged: set[str], must_move: set[str]) -> Fault | None:
    """Return the first fault. The variables that are ``judged`` must be finite."""
    predicted = {f"predicted {name}": values for name, values in draws.predicted.items()}
    arrays = {**draws.posterior, **predicted}
    chains, length = draws.shape
    if draws.trouble:
        return Fault(draws.trouble, math.inf)
    draw_weights = draws.weights
    if draw_weights is not None and (degenerate := _degenerate_weights(draw_weights)):
        return degenerate
    if draws.count < LEAST_DRAWS or length < LEAST_PER_CHAIN:
        growth = _ADVISED_DRAWS / max(draws.count, 1) + 1
        return Fault(f"{chains} x {length} draws are too few to judge", growth)
    for name, values in arrays.items():
        if name in judged and not np.isfinite(values).all():
            return Fault(f"the draws of {name} hold NaN or infinite values", math.inf)
    divergences = draws.divergences or 0
    if divergences > MOST_DIVERGENT * chains * length:
        return Fault(f"{divergences:,} of {draws.count:,} draws diverged, so they may be biased", math.inf)
    if draws.independent:
        return None
    if stuck := _stuck_chain(arrays, must_move):
        return stuck
    may_be_identical = rows.is_rare.all() if len(rows) else not must_move
    if not may_be_identical and (identical := _identical_chains(arrays)):
        return identical
    # A nested run moves from the prior to the peak by design.
    is_nested = weights.live_points(draw_weights) is not None
    unmixed = _poor_mixing(rows, {} if is_nested else arrays)
    if unmixed and draw_weights is not None:
        advice = "If the draws are independent but sorted, shuffle them. If not, take more."
        return unmixed._replace(advice=advice)
    return unmixed


def _degenerate_weights(draw_weights: np.ndarray) -> Fault | None:
    if not np.isfinite(draw_weights).all():
        cause = "the weights are all zero, or hold NaN or infinite values"
        return Fault(cause, math.inf, "Mend the weights.")
    count, ess = draw_weights.size, weights.kish_ess(draw_weights)
    if ess < min(LEAST_DRAWS, count / 2):
        cause = f"the weights are degenerate: {count:,} draws are worth {ess:.3g} of equal weight"
        return Fault(cause, math.inf, _WIDEN_PROPOSAL)
    if (shape := weights.pareto_k(draw_weights)) > HIGHEST_PARETO_K:
        cause = f"the weights are degenerate: their Pareto k is {shape:.2f}, over {HIGHEST_PARETO_K}"
        return Fault(cause, math.inf, _WIDEN_PROPOSAL)
    return None


def _stuck_chain(arrays: Arrays, must_move: set[str]) -> Fault | None:
    """Look for a variable that never moved: in all chains if it is an integer, and in any if it is real."""
    for name, array in arrays.items():
        if name not in must_move:
            continue
        values = array.reshape(*array.shape[:2], -1)
        is_still = (values == values[:, :1]).all(axis=(1, 2))
        if is_still.all():
            return Fault(f"{name} never changed state in any chain", math.inf)
        if is_still.any() and not (values[~is_still] == values[~is_still].round()).all():
            return Fault(f"{name} never moved in chain {is_still.argmax()}", math.inf)
    return None


def _identical_chains(arrays: Arrays) -> Fault | None:
    chain_with: dict[int, int] = {}
    for chain, fingerprint in enumerate(_fingerprints(arrays)):
        if fingerprint in chain_with:
            cause = f"chains {chain_with[fingerprint]} and {chain} are identical, as if they shared a seed"
            return Fault(cause, math.inf)
        chain_with[fingerprint] = chain
    return None


def _fingerprints(arrays: Arrays) -> list[int]:
    """Return a number for each chain, which only an identical chain shares."""
    chains = zip(*arrays.values(), strict=True)
    return [hash(tuple(hash(np.asarray(values, float).tobytes()) for values in chain)) for chain in chains]


def _poor_mixing(rows: pd.DataFrame, arrays: Arrays) -> Fault | None:
    """Look at R-hat and the ESS, also of variables that no row mentions: the others depend on them."""
    mentioned = set(rows.variable)
    others = mixing({name: array for name, array in arrays.items() if name not in mentioned and array.size})
    r_hat = pd.concat([rows.r_hat.dropna(), others.r_hat.astype(float)])
    if r_hat.max() > HIGHEST_R_HAT:
        growth = math.inf if r_hat.max() > HOPELESS_R_HAT else 4
        return Fault(f"the chains have not mixed: R-hat is {r_hat.max():.3g} for {r_hat.idxmax()}", growth)
    ess = pd.concat([rows.ess[~rows.is_rare].dropna(), others.ess.astype(float)])
    if ess.min() < LEAST_ESS:
        return Fault(f"the chains mix too slowly: the ESS is {ess.min():.0f} for {ess.idxmin()}", growth=8)
    return None

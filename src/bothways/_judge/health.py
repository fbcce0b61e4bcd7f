"""Faults in the chains themselves. Draws with one of these neither confirm nor contradict anything."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from bothways._core.draws import Arrays, Draws
from bothways._judge import weights
from bothways._judge.estimates import mixing

LEAST_DRAWS, LEAST_PER_CHAIN, LEAST_ESS = 100, 20, 50
HIGHEST_R_HAT = 1.05
HOPELESS_R_HAT = 1.5
MOST_DIVERGENT = 0.01
HIGHEST_PARETO_K = 0.7  # Past it, no practical number of draws gives a trustworthy mean.

_PROPOSAL = "Use a wider proposal, or one nearer the posterior."


class Fault(NamedTuple):
    reason: str
    growth: float  # The factor by which more draws might mend it; inf if none would.
    advice: str = ""


def fault(rows: pd.DataFrame, given: Draws) -> Fault | None:
    """The first fault found, given each quantity's estimates."""
    # Only where the exact answer expects movement is its absence a sign.
    restless = rows.variable[~(rows.variance < np.where(rows.probability, 0.02, 1e-300))]
    return _fault(rows, given, set(rows.variable), set(restless))


def fault_of_chains(given: Draws, free: Collection[str]) -> Fault | None:
    """The first fault found with no quantity to go by. Of the ``free`` variables, the real ones must move."""
    rows = pd.DataFrame({"variable": [], "r_hat": [], "ess": [], "rare": np.zeros(0, bool)})
    drawn = {name: given.posterior[name] for name in free if name in given.posterior}
    with np.errstate(invalid="ignore"):
        real = {name for name, values in drawn.items() if values.dtype.kind == "f" and (values % 1 > 0).any()}
    return _fault(rows, given, set(drawn), real)


def _fault(rows: pd.DataFrame, given: Draws, judged: set[str], restless: set[str]) -> Fault | None:
    draws = {**given.posterior, **{f"predicted {name}": values for name, values in given.predicted.items()}}
    (chains, length), divergences = given.shape, given.divergences or 0
    if given.trouble:
        return Fault(given.trouble, math.inf)
    if (weighed := given.weights) is not None and (degenerate := _degenerate(weighed)):
        return degenerate
    if chains * length < LEAST_DRAWS or length < LEAST_PER_CHAIN:
        return Fault(f"{chains} x {length} draws are too few to judge", 4000 / max(chains * length, 1) + 1)
    for name in filter(judged.__contains__, draws):
        if not np.isfinite(draws[name]).all():
            return Fault(f"the draws of {name} hold NaN or infinite values", math.inf)
    if divergences > MOST_DIVERGENT * chains * length:
        return Fault(
            f"{divergences:,} of {chains * length:,} draws diverged, so they may be biased", math.inf
        )
    if given.independent:
        return None
    if stuck := _stuck(draws, restless, may_be_alike=bool(rows.rare.all()) if len(rows) else not restless):
        return stuck
    # A nested run moves from the prior to the peak by design.
    unmixed = _unmixed(rows, draws if weights.live_points(weighed) is None else {})
    if unmixed and weighed is not None:
        unmixed = unmixed._replace(
            advice="If the draws are independent but sorted, shuffle them. If not, take more."
        )
    return unmixed


def share_a_chain(first: Draws, second: Draws) -> bool:
    """Whether a chain of one starts as a chain of the other does, in every variable that both have."""
    length = min(first.shape[1], second.shape[1])
    common = [name for name in first.posterior if name in second.posterior]
    a, b = ({name: draws.posterior[name][:, :length] for name in common} for draws in (first, second))
    moving = any((values != values[:, :1]).any() for values in a.values())
    return moving and not set(_fingerprints(a)).isdisjoint(_fingerprints(b))


def _fingerprints(draws: Arrays) -> list[int]:
    """A number for each chain, which only an identical chain shares."""
    chains = zip(*draws.values(), strict=True)
    return [hash(tuple(hash(np.asarray(values, float).tobytes()) for values in chain)) for chain in chains]


def _degenerate(given: np.ndarray) -> Fault | None:
    if not np.isfinite(given).all():
        return Fault(
            "the weights are all zero, or hold NaN or infinite values", math.inf, "Mend the weights."
        )
    if (worth := weights.kish(given)) < min(LEAST_DRAWS, given.size / 2):
        cause = f"the weights are degenerate: {given.size:,} draws are worth {worth:.3g} of equal weight"
        return Fault(cause, math.inf, _PROPOSAL)
    if (shape := weights.pareto_k(given)) > HIGHEST_PARETO_K:
        cause = f"the weights are degenerate: their Pareto k is {shape:.2f}, over {HIGHEST_PARETO_K}"
        return Fault(cause, math.inf, _PROPOSAL)
    return None


def _stuck(draws: Arrays, restless: set[str], *, may_be_alike: bool) -> Fault | None:
    for name in filter(restless.__contains__, draws):
        values = draws[name].reshape(*draws[name].shape[:2], -1)
        still = (values == values[:, :1]).all(axis=(1, 2))
        if still.all():
            return Fault(f"{name} never changed state in any chain", math.inf)
        if still.any() and not (values[~still] == values[~still].round()).all():
            return Fault(f"{name} never moved in chain {still.argmax()}", math.inf)
    if may_be_alike:
        return None
    seen: dict[int, int] = {}
    for second, fingerprint in enumerate(_fingerprints(draws)):
        if (first := seen.setdefault(fingerprint, second)) != second:
            return Fault(f"chains {first} and {second} are identical, as if they shared a seed", math.inf)
    return None


def _unmixed(rows: pd.DataFrame, draws: Arrays) -> Fault | None:
    """Variables that the answer does not mention count too: the others depend on them."""
    mentioned = set(rows.variable)
    others = mixing({name: values for name, values in draws.items() if name not in mentioned and values.size})
    r_hat = pd.concat([rows.r_hat.dropna(), others.r_hat.astype(float)])
    if r_hat.max() > HIGHEST_R_HAT:
        growth = math.inf if r_hat.max() > HOPELESS_R_HAT else 4
        return Fault(f"the chains have not mixed: R-hat is {r_hat.max():.3g} for {r_hat.idxmax()}", growth)
    ess = pd.concat([rows.ess[~rows.rare].dropna(), others.ess.astype(float)])
    if ess.min() < LEAST_ESS:
        return Fault(f"the chains mix too slowly: the ESS is {ess.min():.0f} for {ess.idxmin()}", 8)
    return None

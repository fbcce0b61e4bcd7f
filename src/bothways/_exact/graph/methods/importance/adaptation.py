"""Fitting a proposal to its own weighted points, which the answer never uses.

Each round is a step of expectation-maximisation. When that gains nothing and some weights are still heavy, a
component is added where they are. Weights that are too uneven to learn from are raised to a power below 1,
which aims at a law between the proposal and the posterior.

Reference: Cappé, Douc, Guillin, Marin and Robert, "Adaptive importance sampling in general mixture classes"
(2008), Statistics and Computing 18(4).
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from bothways._exact.graph.methods.importance.proposal import Proposal, Scramble
from bothways._exact.graph.methods.importance.surface import caution

# First proposals are tried on so many points, until the perplexity of one is this share of their number.
_TRIAL_POINTS, _EVEN_ENOUGH = 1024, 0.8
# The first round has so many points for each axis, or the usual number, if this much work pays for them.
_POINTS_PER_AXIS, _USUAL_POINTS, _FEWEST_POINTS, _ROUND_WORK = 128, 8192, 2048, 3e8
# Later ones may have so many. There are at most so many rounds, and they stop after this much work in all.
_MOST_POINTS, _MOST_ROUNDS, _MOST_WORK = 2**15, 20, 3e9
# A proposal is good if its ESS is this share of its points, and no weight is this many times the mean.
_EFFICIENT, _HEAVY = 0.5, 15.0
# A round is idle if it gains less than this factor.
_GAIN = 1.08
# A later proposal has seen more of the tails, so it is kept unless its ESS is below this share of the best.
_SETBACK = 0.5
# A component is added with this mass, up to so many times. One with less than this is dropped.
_ADDED_MASS, _MOST_ADDED, _LEAST_MASS = 0.1, 5, 1e-10
# A component is fitted to about this many times as many points as its weights are worth.
_THINNED = 3
# Weights are tempered until they are worth so many points, and so many more for each axis.
_LEAST_COUNT, _COUNT_PER_AXIS, _TEMPERING = 100, 3, 0.8


def adapted(firsts: Sequence[Proposal]) -> Proposal:
    """Return the best of some proposals, after some rounds of fitting."""
    proposal = kept = most_even(firsts)[0]
    dimension, rng = proposal.integrand.dimension, np.random.default_rng(1)
    wanted = min(
        max(_USUAL_POINTS, _POINTS_PER_AXIS * dimension),
        _ROUND_WORK / proposal.work / caution(proposal.integrand),
    )
    count = 2 ** int(np.log2(max(wanted, _FEWEST_POINTS)))
    least = _LEAST_COUNT + _COUNT_PER_AXIS * dimension
    best, work, added = 0.0, 0.0, 0
    for _ in range(_MOST_ROUNDS):
        points, logs = proposal.sample(Scramble(proposal, rng).uniforms(0, count // proposal.probes))
        log_weights = np.fmax(proposal.log_posterior(points) - special.logsumexp(logs, axis=0), -np.inf)
        if not np.isfinite(log_weights.max()):
            break
        weights, work = special.softmax(log_weights), work + count * proposal.work
        efficiency = _effective_count(np.minimum(weights, count**-0.5)) / count
        is_idle, is_uneven = efficiency < _GAIN * best, weights.max() * count > _HEAVY
        kept, best = proposal if efficiency > _SETBACK * best else kept, max(best, efficiency)
        is_good = not is_uneven and (efficiency > _EFFICIENT or is_idle)
        if is_good or work > _MOST_WORK or (is_idle and added == _MOST_ADDED):
            break
        parts = np.nan_to_num(special.softmax(logs, axis=0))
        proposal = _refitted(proposal, points, _tempered(log_weights, least) * parts)
        if is_idle and is_uneven:
            proposal, added = _boosted(proposal, points, _tempered(2 * log_weights, least)), added + 1
            if count < _MOST_POINTS and count * proposal.work < _ROUND_WORK:
                count *= 2
    return kept


def most_even(proposals: Sequence[Proposal]) -> tuple[Proposal, np.ndarray]:
    """Return the one whose weights have most entropy, or the first that is even enough, and their logs."""
    trials, evenness = [], []
    for proposal in proposals:
        trials.append(trial_weights(proposal))
        evenness.append(np.exp(special.entr(special.softmax(trials[-1])).sum()) / _TRIAL_POINTS)
        if evenness[-1] > _EVEN_ENOUGH:
            break
    best = int(np.nan_to_num(evenness).argmax())
    return proposals[best], trials[best]


def trial_weights(proposal: Proposal) -> np.ndarray:
    """Return the log weights of a few points, shaped (point, probe)."""
    uniforms = Scramble(proposal, np.random.default_rng(1)).uniforms(0, _TRIAL_POINTS // proposal.probes)
    return np.fmax(proposal.weighed(uniforms)[1], -np.inf)


def _refitted(proposal: Proposal, points: np.ndarray, weights: np.ndarray) -> Proposal:
    """``weights`` is each component's part of each point's, shaped (component, point, probe)."""
    components, masses = [], []
    for component, own in zip(proposal.components, weights, strict=True):
        if own.sum() > _LEAST_MASS:
            can_learn = _effective_count(own) > _LEAST_COUNT / 2
            components.append(component.refitted(*_thinned(points, own)) if can_learn else component)
            masses.append(own.sum())
    return replace(proposal, components=components, masses=np.array(masses) / sum(masses))


def _boosted(proposal: Proposal, points: np.ndarray, weights: np.ndarray) -> Proposal:
    """Return a proposal with one more component: a copy of the heaviest, fitted to other weights."""
    points, weights = _thinned(points, weights)
    added = (
        proposal.components[int(proposal.masses.argmax())].refitted(points, weights).refitted(points, weights)
    )
    masses = np.append((1 - _ADDED_MASS) * proposal.masses, _ADDED_MASS)
    return replace(proposal, components=[*proposal.components, added], masses=masses)


def _thinned(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return fewer points that stand for the same law: the light ones are resampled, systematically."""
    totals = weights.sum(axis=1)
    count = min(_THINNED * _effective_count(totals), max(_USUAL_POINTS, _POINTS_PER_AXIS * points.shape[2]))
    chances = np.minimum(count * totals / totals.sum(), 1)
    is_kept = np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0) > 0
    return points[is_kept], weights[is_kept] / chances[is_kept, None]


def _effective_count(weights: np.ndarray) -> float:
    return weights.sum() ** 2 / (weights**2).sum()


def _tempered(log_weights: np.ndarray, least: float) -> np.ndarray:
    """Return weights that add up to 1, raised to a power that makes them worth so many points if any can."""
    least = min(least, np.count_nonzero(log_weights > -np.inf) / 2)
    while _effective_count(weights := special.softmax(log_weights)) < least:
        log_weights = _TEMPERING * log_weights
    return weights

"""A Stein test, by Barker's rule, that some chains follow a model's posterior at one data set.

Barker's move leaves the posterior unchanged. So over draws of the posterior, the change that it makes to any
feature, weighed by the chance that it is accepted, has a mean of exactly zero. Nothing is simulated from the
model, and no normalising constant is needed. This confirms, at the user's own data, a fault that replicates
have shown in a sampler.

Reference: Barker, "Monte Carlo calculations of the radial distribution functions for a proton-electron
plasma" (1965).
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from bothways._assertions.simulation.features import KNOT_LEVELS, Features, scaled_ranks
from bothways._core.assertion import Assertion, ByDraws, Direct, Outcome, Part, Status
from bothways._core.draws import Draws, Points
from bothways._core.quantities import Quantities, portions
from bothways._model.simulation.simulator import Simulator, as_rows

_LENGTHS = (1.0, 0.5, 0.2)  # Of a move, as a share of the difference of two draws.
_VALUES_AT_ONCE = 10**6
_ROUNDING = 1e-6  # Of a feature's range.


def of_balance(
    simulator: Simulator, features: Features, data: Points, earlier: Points, rng: np.random.Generator
) -> list[Assertion]:
    """Return the assertions that chains stay in the support and are in balance, at one replicate's ``data``.

    ``earlier`` draws, which are not among those tested, set the scales of the moves and of the features.
    """
    batch_size = _VALUES_AT_ONCE // (simulator.size + len(features.names))

    def with_data(points: Points) -> Iterator[Points]:
        """Yield the points in batches, each with copies of the data."""
        for run in portions(len(points[simulator.free[0]]), batch_size):
            batch = {name: column[run] for name, column in points.items()}
            count = len(batch[simulator.free[0]])
            yield batch | {name: np.repeat(column, count, axis=0) for name, column in data.items()}

    def in_support(draws: Draws, _: object) -> Outcome:
        is_outside = any((features(batch)[1] == -np.inf).any() for batch in with_data(_points(draws)))
        return Outcome(Status.CONTRADICTED if is_outside else Status.CONFIRMED)

    def quantities(draws: Draws) -> Iterator[Quantities]:
        earlier_features, _ = features(next(with_data(earlier)))
        knots = [np.unique(row) for row in np.quantile(earlier_features, KNOT_LEVELS, axis=1).T]
        changes = np.hstack(
            [
                _expected_changes(features, knots, batch, _proposals(simulator, batch, earlier, rng))
                for batch in with_data(_points(draws))
            ]
        )
        values = changes[changes.any(axis=1)].T.reshape(*draws.shape, -1)
        names = [f"change {i}" for i in range(values.shape[-1])]
        yield Quantities("", names, lambda _: values, 0.0, np.nan, resolution=_ROUNDING)

    return [
        Assertion("the support", Part.POSTERIOR, Direct(in_support)),
        Assertion("balance", Part.POSTERIOR, ByDraws(quantities)),
    ]


def _expected_changes(
    features: Features, knots: list[np.ndarray], points: Points, proposals: Iterator[Points]
) -> np.ndarray:
    """Return the expected changes in each feature's level and spread, shaped (quantity, draw)."""
    old_features, old_log_joint = features(points)
    start = _levels_and_spreads(old_features, knots)
    total = np.zeros(start.shape, np.float32)
    for proposal in proposals:
        new_features, new_log_joint = features(proposal)
        acceptance = np.nan_to_num(special.expit(new_log_joint - old_log_joint))
        total += acceptance * (_levels_and_spreads(new_features, knots) - start)
    return total


def _proposals(
    simulator: Simulator, points: Points, earlier: Points, rng: np.random.Generator
) -> Iterator[Points]:
    """Yield symmetric proposals, for each variable alone and for all the real ones together.

    As in differential evolution, each is made from a random pair of the ``earlier`` draws.
    """
    count = len(points[simulator.free[0]])
    pool = len(earlier[simulator.free[0]])
    blocks = [[name] for name in simulator.free]
    if len(simulator.continuous) > 1:
        blocks.append(simulator.continuous)
    for length in _LENGTHS:
        for block in blocks:
            proposal = dict(points)
            pair = rng.integers(pool, size=(2, count))
            for name in block:
                old = points[name]
                one, other = earlier[name][pair]
                if (earlier[name] % 1 == 0).all():  # Two states trade places, so none is out of range.
                    traded = np.where(old == one, other, np.where(old == other, one, old))
                    proposal[name] = np.where(rng.random(old.shape) < length, traded, old)
                else:
                    proposal[name] = old + length * (one - other)
            # A logp need not guard a support that the transform keeps to.
            round_trip = simulator.natural(simulator.transformed(proposal))
            survives = [as_rows(np.isclose(round_trip[name], proposal[name])) for name in block]
            is_allowed = np.hstack(survives).all(axis=1)
            for name in block:
                proposal[name][~is_allowed] = points[name][~is_allowed]
            yield proposal


def _levels_and_spreads(values: np.ndarray, knots: list[np.ndarray]) -> np.ndarray:
    """Return each feature's scaled rank, and below those rows their squares."""
    ranks = scaled_ranks(values, knots)
    return np.vstack([ranks, ranks**2])


def _points(draws: Draws) -> Points:
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.posterior.items()}

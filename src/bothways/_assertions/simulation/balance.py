"""That some chains follow a model's posterior, shown by its density alone.

Barker's move leaves the posterior unchanged. So over draws of the posterior, the change that it makes to any
feature, weighed by the chance that it is accepted, has a mean of exactly zero. Nothing is simulated from the
model, and no normalising constant is needed.

Reference: Barker, "Monte Carlo calculations of the radial distribution functions for a proton-electron
plasma" (1965).
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from bothways._assertions.simulation.features import Features
from bothways._core.assertion import Assertion, ByDraws, Direct, Outcome, Part, Status
from bothways._core.draws import Draws, Points
from bothways._core.quantities import Quantities, portions
from bothways._model.simulation.simulator import Simulator, as_rows

_LENGTHS = (1.0, 0.5, 0.2)  # Of a move, as a share of the difference of two draws.
_KNOTS = np.linspace(0, 1, 33)
_BATCH_VALUES = 10**6
_ROUNDING = 1e-6  # Of a feature's range.


def of_balance(
    simulator: Simulator, features: Features, data: Points, earlier: Points, rng: np.random.Generator
) -> list[Assertion]:
    """Return what chains must satisfy, at ``data`` of one replicate. ``earlier`` draws set the scales."""
    size = _BATCH_VALUES // (simulator.size + len(features.names))

    def batches(points: Points) -> Iterator[Points]:
        for run in portions(len(points[simulator.free[0]]), size):
            some = {name: column[run] for name, column in points.items()}
            yield some | {n: np.repeat(v, len(some[simulator.free[0]]), axis=0) for n, v in data.items()}

    def inside(draws: Draws, _: object) -> Outcome:
        is_outside = any((features(points)[1] == -np.inf).any() for points in batches(_points(draws)))
        return Outcome(Status.CONTRADICTED if is_outside else Status.CONFIRMED)

    def quantities(draws: Draws) -> Iterator[Quantities]:
        knots = list(map(np.unique, np.quantile(features(next(batches(earlier)))[0], _KNOTS, axis=1).T))
        changes = np.hstack(
            [
                _changes(features, knots, points, _moves(simulator, points, earlier, rng))
                for points in batches(_points(draws))
            ]
        )
        values = changes[changes.any(axis=1)].T.reshape(*draws.shape, -1)
        names = [f"change {i}" for i in range(values.shape[-1])]
        yield Quantities("", names, lambda _: values, 0.0, np.nan, resolution=_ROUNDING)

    return [
        Assertion("the support", Part.POSTERIOR, Direct(inside)),
        Assertion("balance", Part.POSTERIOR, ByDraws(quantities)),
    ]


def _changes(
    features: Features, knots: list[np.ndarray], points: Points, moves: Iterator[Points]
) -> np.ndarray:
    """Return the expected changes in each feature's level and spread, shaped (quantity, draw)."""
    old, old_log = features(points)
    start = _placed(knots, old)
    total = np.zeros(start.shape, np.float32)
    for moved in moves:
        new, new_log = features(moved)
        total += np.nan_to_num(special.expit(new_log - old_log)) * (_placed(knots, new) - start)
    return total


def _moves(
    simulator: Simulator, points: Points, earlier: Points, rng: np.random.Generator
) -> Iterator[Points]:
    """Yield symmetric proposals, for each variable alone and for all the real ones together."""
    count, pool = (len(each[simulator.free[0]]) for each in (points, earlier))
    blocks = [[name] for name in simulator.free]
    if len(simulator.continuous) > 1:
        blocks.append(simulator.continuous)
    for length in _LENGTHS:
        for block in blocks:
            moved, pair = dict(points), rng.integers(pool, size=(2, count))
            for name in block:
                old, (one, other) = points[name], earlier[name][pair]
                if (earlier[name] % 1 == 0).all():  # Two states trade places, so none is out of range.
                    traded = np.where(old == one, other, np.where(old == other, one, old))
                    moved[name] = np.where(rng.random(old.shape) < length, traded, old)
                else:
                    moved[name] = old + length * (one - other)
            # A logp need not guard a support that the transform keeps to.
            back = simulator.natural(simulator.transformed(moved))
            is_allowed = np.hstack([as_rows(np.isclose(back[n], moved[n])) for n in block]).all(axis=1)
            for name in block:
                moved[name][~is_allowed] = points[name][~is_allowed]
            yield moved


def _placed(knots: list[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Return each feature's place among its knots, from -1 to 1, and below those their squares."""
    pairs = zip(values, knots, strict=True)
    places = np.array([np.interp(row, own, np.linspace(-1, 1, len(own))) for row, own in pairs])
    return np.vstack([places, places**2])


def _points(draws: Draws) -> Points:
    return {name: values.reshape(-1, *values.shape[2:]) for name, values in draws.posterior.items()}

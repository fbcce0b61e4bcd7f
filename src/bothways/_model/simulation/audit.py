"""A test that a distribution written by the user draws what its logp describes.

Replicates come from its ``random``, and the posterior from its ``logp``. If they differ, a right sampler
fails and a wrong one may pass. Both tests here weigh a move by Barker's acceptance probability under the
logp, and so have a mean of exactly zero if the two match. They are bounded, and need no gradient.

* A free parent is moved, and the variable is drawn under both settings. The weighted flow from the first to
  the second must equal the flow back. A term of the logp that no parameter enters cancels, as it does in the
  posterior, and so a likelihood may leave out its constants.
* A free variable is itself moved, by a multiple of the difference of two other draws.

References: Barker, "Monte Carlo calculations of the radial distribution functions for a proton-electron
plasma" (1965). Bennett, "Efficient estimation of free energy differences from Monte Carlo data" (1976).
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from bothways._core.draws import Points
from bothways._core.errors import BothwaysError
from bothways._model.simulation.simulator import Simulator, as_rows

FALSE_REFUSALS = 1e-7  # The chance of refusing a right model, at each look.
_BATCH, _BATCH_VALUES = 2000, 10**6  # The most replicates in one look, and the most values in them all.
_TELLING_LOG_RATIO = 2.0  # The median size of a log ratio at which a move is shortened no further.
_SHORTENING, _MOST_SHORTENINGS = 3, 30  # The factor by which a move is shortened, and how often at most.

# From the length of a move, from 0 to 1, to its log ratios and its (replicate, statistic) flows.
FlowTest = Callable[[float], tuple[np.ndarray, np.ndarray]]


class DistributionAudit:
    """The running totals of the tests, for each variable that PyMC did not write."""

    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._rng = np.random.default_rng(0)
        self._lengths: dict[tuple[str, str], float] = {}  # By the variable, and what is moved.
        self._totals: dict[tuple[str, str], np.ndarray] = {}  # Of the flows, and of their squares.
        self._count = 0

    @np.errstate(all="ignore")
    def extend(self, count: int, deadline: float) -> bool:
        """Test up to ``count`` replicates, and return whether there was time. A mismatch raises."""
        simulator = self._simulator
        while simulator.handwritten and self._count < count:
            if time.monotonic() > deadline:
                return False
            size = min(_BATCH, _BATCH_VALUES // simulator.size + 2)
            replicates = simulator.draw(size, self._rng)
            for name in simulator.handwritten:
                for moved in (name, *simulator.parents[name]):
                    if moved not in simulator.free:
                        continue
                    if moved == name:
                        test = partial(self._value_flows, replicates, name)
                    else:
                        test = partial(self._parent_flows, replicates, name, moved)
                    self._add((name, moved), test)
            self._count += size
        return True

    def _add(self, key: tuple[str, str], test: FlowTest) -> None:
        """Add one batch's flows to the totals, and refuse the model if any total is too far from zero."""
        if key not in self._lengths:
            self._lengths[key] = _telling_length(test)
        flows = np.nan_to_num(test(self._lengths[key])[1])
        self._totals[key] = self._totals.get(key, 0) + np.array([flows.sum(axis=0), (flows**2).sum(axis=0)])
        total, squares = self._totals[key]
        critical_z = -special.ndtri(FALSE_REFUSALS / 2 / len(total))
        if (np.abs(total) > critical_z * np.sqrt(squares)).any():
            name, moved = key
            depending = "" if moved == name else f", in how they depend on {moved}"
            raise BothwaysError(
                f"the model is at fault, and no sampler can be judged by it: the draws of {name} do not "
                f"follow its logp{depending}; make its random and its logp one distribution, keep every "
                "term of the logp that a parameter enters, and make the logp -inf outside the support"
            )

    def _parent_flows(
        self, first: Points, name: str, parent: str, length: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Move a parent of a variable, and return the log ratios and the (replicate, statistic) flows."""
        old = first[parent]
        other = np.roll(old, 1, axis=0)  # The parent in another replicate.
        if _is_integer(old):
            new = np.where(self._rng.random(old.shape) < length, other, old)
        else:
            new = old + _per_replicate(length * self._rng.uniform(0.3, 1, len(old)), old) * (other - old)
        terms = self._simulator.log_terms({**first, parent: new})
        earlier = list(terms)[: list(terms).index(name)]
        is_possible = np.isfinite(sum(terms[ancestor] for ancestor in earlier))
        new = np.where(_per_replicate(is_possible, old), new, old)
        second = {**first, parent: new}
        second[name] = self._simulator.redraw(name, second, self._rng)
        forward_ratio = self._log_ratio(name, first, {**first, parent: new})
        reverse_ratio = self._log_ratio(name, second, {**second, parent: old})
        directions = _directions(new - old.astype(float), old - np.median(old, axis=0))
        # Each function of the log ratio is taken at that of the second setting to the first.
        even = special.expit(forward_ratio) - special.expit(reverse_ratio)
        odd = _odd_flow(forward_ratio) + _odd_flow(reverse_ratio)
        second_order = _odd_flow(forward_ratio) * np.tanh(forward_ratio / 2) - _odd_flow(
            reverse_ratio
        ) * np.tanh(reverse_ratio / 2)
        return forward_ratio, np.column_stack(
            [even[:, None] * directions, second_order[:, None] * directions, odd]
        )

    def _value_flows(self, first: Points, name: str, length: float) -> tuple[np.ndarray, np.ndarray]:
        """Move a free variable itself, and return the log ratios and the (replicate, statistic) flows."""
        simulator, rng = self._simulator, self._rng
        old = first[name]
        one, other = (simulator.redraw(name, first, rng).astype(float) for _ in range(2))
        if _is_integer(old):
            is_unit = _per_replicate(rng.random(len(old)) < 0.5, old)
            step = np.where(is_unit, rng.choice([-1, 1], old.shape), one - other)
            step = step * (rng.random(old.shape) < length)
        else:
            # The probability of an atom, such as a hurdle's zero, cannot be weighed against a density.
            values, counts = np.unique([old, one, other], return_counts=True)
            step = length * (one - other) * ~np.isin(old, values[counts > 1])
        moved = {**first, name: old + step}
        ratio = self._log_ratio(name, first, moved)
        # A logp need not guard a support that the transform keeps to.
        is_allowed = np.isclose(simulator.natural(simulator.transformed(moved))[name], moved[name])
        ratio[~as_rows(is_allowed).all(axis=1)] = -np.inf
        directions = _directions(step, old + step / 2 - (one + other) / 2)
        return ratio, np.column_stack([special.expit(ratio)[:, None] * directions, _odd_flow(ratio)])

    def _log_ratio(self, name: str, drawn: Points, moved: Points) -> np.ndarray:
        """Return the rise in one variable's logp from each replicate to its moved copy; -inf if unknown."""
        ratio = self._simulator.log_terms(moved)[name] - self._simulator.log_terms(drawn)[name]
        return np.where(np.isnan(ratio), -np.inf, ratio)


def _telling_length(test: FlowTest) -> float:
    """Return the longest move whose two ends the logp cannot always tell apart."""
    length = 1.0
    for _ in range(_MOST_SHORTENINGS):
        if np.median(np.abs(test(length)[0])) < _TELLING_LOG_RATIO:
            break
        length /= _SHORTENING
    return length


def _directions(step: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Return how far each element moves up, and outward, and the sums of both, with a row per replicate."""
    up = _squashed(step)
    outward = up * _squashed(position)
    return np.column_stack([up, outward, up.sum(axis=1), outward.sum(axis=1)])


def _squashed(values: np.ndarray) -> np.ndarray:
    """Return (replicate, element) values mapped into (-1, 1), on the scale of each element's median size."""
    rows = as_rows(values)
    return np.nan_to_num(np.tanh(rows / np.median(np.abs(rows), axis=0) / 2))


def _odd_flow(log_ratio: np.ndarray) -> np.ndarray:
    """Return Barker's acceptance probability, times an odd and bounded function of the log ratio."""
    return special.expit(log_ratio) * np.tanh(log_ratio / 2)


def _per_replicate(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Return one value for each replicate, with axes that broadcast against a variable's values."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def _is_integer(column: np.ndarray) -> bool:
    """Return whether the values are integers, whatever their type: a ``CustomDist`` is real by default."""
    return bool((column % 1 == 0).all())

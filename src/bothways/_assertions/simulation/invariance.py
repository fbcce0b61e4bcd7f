"""The Geweke test: a kernel must leave the joint distribution of parameters and data unchanged.

Each replicate is drawn from the model, and then its parameters take some steps. If the kernel is right, the
change in any function of a replicate has mean zero. The functions are each feature's place between the
pilot's extremes, from -1 to 1, and the square of that. They are bounded, so no prior needs a moment, and
nothing assumes that the kernel is reversible. This catches a wrong conditional, a missing Jacobian or
Hastings ratio, and stale values. A kernel that stands still would pass, so it must also be seen to move.

References: Geweke, "Getting it right" (2004). Gandy and Scott, "Unit testing for MCMC and other Monte Carlo
methods" (2020).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bothways._assertions.simulation.features import KEEP_SIMULATING, KNOT_LEVELS, Features, scaled_ranks
from bothways._core.assertion import Assertion, ByDraws, Direct, Outcome, Part, Status, Witness
from bothways._core.draws import Draws, Points
from bothways._core.errors import listing
from bothways._core.places import place
from bothways._core.quantities import Quantities
from bothways._core.text import counted
from bothways._model.simulation.simulator import Simulator

UNIT = "sd of the change"
STATISTICS = ("level", "spread")
# A reach is the mean size of an element's move, in units of its full conditional's width, counted up to 1.
# An exact draw from a normal conditional has 0.55.
_LEAST_REACH = 0.08  # Below this, a bias of a whole conditional sd could stay within the default tolerance.
_NUDGE = 1e-9  # Of the way back to the start. It undoes a rounding onto the edge of the support.


class _StepEffects(NamedTuple):
    """What some steps did to a batch of replicates."""

    changes: np.ndarray  # Shaped (statistic, feature, replicate).
    reaches: np.ndarray  # Shaped (element, replicate).
    starts_inside: np.ndarray  # Whether each replicate was in the support before its steps.
    ends_inside: np.ndarray  # And whether after them.


class Invariance:
    """The changes that a kernel has made to some replicates.

    Attributes
    ----------
    quantities
        How many are tested, at most.
    count, steps
        The number of replicates so far, and of steps that each took.
    stray
        What came of the first replicate that the kernel made impossible, or not finite.
    """

    def __init__(self, simulator: Simulator, steps: int) -> None:
        self._simulator = simulator
        self.features = Features(simulator)
        quantiles = np.quantile(np.nan_to_num(self.features.pilot), KNOT_LEVELS, axis=1, method="nearest")
        self._knots = [np.unique(row) for row in quantiles.T]
        self._elements = self.features.names[: len(self.features.slopes)]
        self.quantities = len(STATISTICS) * len(self._knots)
        self.stray: Outcome | None = None
        self._slowest = Outcome(
            Status.UNDECIDED, "the kernel's movement was not measured", growth=KEEP_SIMULATING
        )
        self._restart(steps)

    def settle(self, steps: int, slowest: Outcome) -> None:
        """Fix the number of steps, and record whether they move enough along the ``slowest`` direction.

        Replicates that took another number of steps are dropped.
        """
        self._slowest = slowest
        if steps != self.steps:
            self._restart(steps)

    def add(self, before: Points, after: Points) -> bool:
        """Record some replicates before and after their steps. Return whether more are worth making."""
        stray = _first_not_finite(before, after, self._simulator.free)
        if stray is None:
            changes, reaches, starts_inside, ends_inside = self._measure(before, after)
            self._changes.append(changes[..., starts_inside].astype(np.float32))
            self._total_reaches += reaches[:, starts_inside].sum(axis=1)
            self.count += int(starts_inside.sum())
            stray = self._first_impossible(before, after, np.flatnonzero(starts_inside & ~ends_inside))
        if self.stray is None:
            self.stray = stray
        return self.stray is None

    def assertions(self) -> list[Assertion]:
        """Return the assertions that the kernel stays in the support, keeps the joint, and moves enough."""
        support = self.stray or Outcome(Status.CONFIRMED, "the kernel stays in the support")
        movement = self.stray or self._movement_outcome()
        return [
            Assertion("the support", Part.POSTERIOR, Direct(lambda draws, earlier: support)),
            Assertion("invariance", Part.POSTERIOR, ByDraws(self._statistics), required=False),
            Assertion("movement", Part.POSTERIOR, Direct(lambda draws, earlier: movement, Witness.DRAWS)),
        ]

    def _restart(self, steps: int) -> None:
        self._changes: list[np.ndarray] = []
        self._total_reaches = np.zeros(len(self._elements))
        self.count = 0
        self.steps = steps

    def _statistics(self, draws: Draws) -> Iterator[Quantities]:
        """Yield the change in each feature's level and spread."""
        if self._changes:
            self._changes = [np.concatenate(self._changes, axis=-1)]
            for statistic, values in zip(STATISTICS, self._changes[0], strict=True):
                yield from self.features.quantities(statistic, values, math.nan)

    @np.errstate(all="ignore")
    def _measure(self, before: Points, after: Points) -> _StepEffects:
        old, old_log_joint = self.features(before)
        new, new_log_joint = self.features(after)
        new = np.where(np.abs(new - old) <= self.features.tied[:, None] * np.abs(old), old, new)
        start, end = scaled_ranks(old, self._knots), scaled_ranks(new, self._knots)
        change = end - start
        change_in_square = change * (end + start)

        # A slope is about the inverse of the conditional's width. Where that is flat, the prior's is taken.
        elements, slope_rows = slice(len(self._elements)), self.features.slopes
        slopes = np.where(slope_rows[:, None] < 0, 0, old[slope_rows])
        in_widths = np.fmax(np.abs((new[elements] - old[elements]) * slopes), np.abs(change[elements]))
        has_changed = new[elements] != old[elements]
        reaches = np.where(self.features.is_integer[:, None], has_changed, in_widths.clip(max=1))
        return _StepEffects(
            np.stack([change, change_in_square]), reaches, np.isfinite(old_log_joint), new_log_joint > -np.inf
        )

    def _first_impossible(self, before: Points, after: Points, suspects: np.ndarray) -> Outcome | None:
        """Return the outcome for the first of some replicates whose end has no density, rounding aside."""
        if not len(suspects):
            return None
        nudged = {name: column[suspects] for name, column in after.items()}
        for name in self._simulator.continuous:
            nudged[name] = nudged[name] + _NUDGE * (before[name][suspects] - nudged[name])
        terms = self._simulator.log_terms(nudged)
        for name, term in terms.items():
            if len(rows := suspects[term == -np.inf]):
                point = place(after, rows[0])
                cause = f"the kernel leaves the support: the density of {name} is zero at {point}"
                advice = "Look for a truncation or a constraint that an update ignores."
                return Outcome(Status.CONTRADICTED, cause, advice=advice)
        for name, term in terms.items():
            if len(rows := suspects[np.isnan(term)]):
                cause = f"the kernel goes where the density of {name} is NaN, at {place(after, rows[0])}"
                return Outcome(Status.UNDECIDED, cause, advice="Mend the update, or the model's logp there.")
        return None

    def _movement_outcome(self) -> Outcome:
        """Return whether each element moves far enough for a fault to show, and then each direction."""
        if not self.count:
            return Outcome(Status.UNDECIDED, "no replicate was finished", growth=2)
        reaches = self._total_reaches / self.count
        names = np.array(self._elements, object)
        is_slow = (reaches < _LEAST_REACH) & ~self.features.is_integer
        if (reaches == 0).any():
            cause = f"the kernel never moves {listing(names[reaches == 0])}"
            advice = "Give every free variable an update, or fix the others in the model with pm.do."
        elif is_slow.any():
            slow = listing(names[is_slow])
            cause = f"in {counted(self.steps, 'step')}, {slow} moved too little to show a fault"
            advice = "Raise steps, or widen the proposals."
        else:
            return self._slowest
        # The variables that do move are still worth testing, and a rare state may yet be left.
        growth = KEEP_SIMULATING if reaches.any() else math.inf
        return Outcome(Status.UNDECIDED, cause, advice=advice, growth=growth)


def _first_not_finite(before: Points, after: Points, free: list[str]) -> Outcome | None:
    """Return the outcome for the first replicate in which the kernel made a value NaN or infinite."""
    for name in free:
        if len(rows := np.nonzero(~np.isfinite(after[name]))[0]):
            cause = f"the kernel made {name} NaN or infinite, from {place(before, rows[0])}"
            return Outcome(Status.UNDECIDED, cause, advice="Mend its arithmetic there, or narrow the priors.")
    return None

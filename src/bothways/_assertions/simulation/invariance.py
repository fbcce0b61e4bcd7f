"""That a kernel leaves the joint of parameters and data unchanged, and moves enough for that to be seen.

If it does, any function of a replicate has the same mean after some steps as before them. The functions are
each feature's place between the pilot's extremes, from -1 to 1, and the square of that. They are bounded, so
no prior needs a moment, and nothing assumes that the kernel is reversible.

References: Geweke, "Getting it right" (2004). Gandy and Scott, "Unit testing for MCMC and other Monte Carlo
methods" (2020).
"""

import math
from collections.abc import Iterator

import numpy as np

from bothways._assertions.simulation.features import Features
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
LEAST_REACH = 0.08  # Below this, a bias of a whole conditional sd could stay within the default tolerance.
_KNOTS = np.linspace(0, 1, 33)
_NUDGE = 1e-9  # Of the way back to the start. It undoes a rounding onto the edge of the support.


class Invariance:
    """The changes that a kernel has made to some replicates.

    Attributes
    ----------
    steps
        That each replicate took.
    stray
        What came of the first replicate that the kernel made impossible, or not finite.
    """

    def __init__(self, simulator: Simulator, steps: int) -> None:
        self._simulator, self.features = simulator, Features(simulator)
        self._knots = [
            np.unique(row)
            for row in np.quantile(np.nan_to_num(self.features.pilot), _KNOTS, axis=1, method="nearest").T
        ]
        self._elements = self.features.names[: len(self.features.slopes)]
        self._whole = self.features.whole
        self.quantities = len(STATISTICS) * len(self._knots)
        self.stray: Outcome | None = None
        self._slowest = Outcome(Status.UNDECIDED, "the kernel's movement was not measured", growth=1e6)
        self._restart(steps)

    def settle(self, steps: int, slowest: Outcome) -> None:
        """Take in how so many steps move along the slowest direction. Replicates of other lengths go."""
        self._slowest = slowest
        if steps != self.steps:
            self._restart(steps)

    def add(self, before: Points, after: Points) -> bool:
        """Take in some replicates, and say whether there is a point in more."""
        if not (stray := _not_finite(before, after, self._simulator.free)):
            changes, reach, possible, landed = self._measured(before, after)
            self._changes.append(changes[..., possible].astype(np.float32))
            self._reached += reach[:, possible].sum(axis=1)
            self.count += int(possible.sum())
            stray = self._impossible(before, after, np.flatnonzero(possible & ~landed))
        self.stray = self.stray or stray
        return not self.stray

    def assertions(self) -> list[Assertion]:
        inside = self.stray or Outcome(Status.CONFIRMED, "the kernel stays in the support")
        moving = self.stray or self._moving()
        return [
            Assertion("the support", Part.POSTERIOR, Direct(lambda draws, earlier: inside)),
            Assertion("invariance", Part.POSTERIOR, ByDraws(self._tested), required=False),
            Assertion("movement", Part.POSTERIOR, Direct(lambda draws, earlier: moving, Witness.DRAWS)),
        ]

    def _restart(self, steps: int) -> None:
        self._changes: list[np.ndarray] = []
        self._reached = np.zeros(len(self._elements))
        self.count, self.steps = 0, steps

    def _tested(self, draws: Draws) -> Iterator[Quantities]:
        if self._changes:
            self._changes = [np.concatenate(self._changes, axis=-1)]
            for statistic, values in zip(STATISTICS, self._changes[0], strict=True):
                yield from self.features.quantities(statistic, values, math.nan)

    @np.errstate(all="ignore")
    def _measured(self, before: Points, after: Points) -> tuple[np.ndarray, ...]:
        """The changes, each element's reach, and whether the start and the end are in the support."""
        (old, old_log), (new, new_log) = self.features(before), self.features(after)
        new = np.where(np.abs(new - old) <= self.features.tied[:, None] * np.abs(old), old, new)
        start, end = self._placed(old), self._placed(new)
        change, rows, slopes = end - start, slice(len(self._elements)), self.features.slopes
        # Where the conditional is flat, its width is taken to be the prior's.
        felt = np.abs((new[rows] - old[rows]) * np.where(slopes[:, None] < 0, 0, old[slopes]))
        reach = np.where(
            self._whole[:, None], new[rows] != old[rows], np.fmax(felt, np.abs(change[rows])).clip(max=1)
        )
        return np.stack([change, change * (end + start)]), reach, np.isfinite(old_log), new_log > -np.inf

    def _placed(self, values: np.ndarray) -> np.ndarray:
        pairs = zip(values, self._knots, strict=True)
        return np.array([np.interp(row, knots, np.linspace(-1, 1, len(knots))) for row, knots in pairs])

    def _impossible(self, before: Points, after: Points, suspects: np.ndarray) -> Outcome | None:
        if not len(suspects):
            return None
        nudged = {name: column[suspects] for name, column in after.items()}
        for name in self._simulator.continuous:
            nudged[name] = nudged[name] + _NUDGE * (before[name][suspects] - nudged[name])
        terms = self._simulator.log_terms(nudged)
        for name, term in terms.items():
            for i in suspects[term == -np.inf]:
                cause = f"the kernel leaves the support: the density of {name} is zero at {place(after, i)}"
                advice = "Look for a truncation or a constraint that an update ignores."
                return Outcome(Status.CONTRADICTED, cause, advice=advice)
        for name, term in terms.items():
            for i in suspects[np.isnan(term)]:
                cause = f"the kernel goes where the density of {name} is NaN, at {place(after, i)}"
                return Outcome(Status.UNDECIDED, cause, advice="Mend the update, or the model's logp there.")
        return None

    def _moving(self) -> Outcome:
        reach, names = self._reached / max(self.count, 1), np.array(self._elements, object)
        if not self.count:
            return Outcome(Status.UNDECIDED, "no replicate was finished", growth=2)
        if (reach == 0).any():
            cause = f"the kernel never moves {listing(names[reach == 0])}"
            advice = "Give every free variable an update, or fix the others in the model with pm.do."
        elif (slow := (reach < LEAST_REACH) & ~self._whole).any():
            cause = (
                f"in {counted(self.steps, 'step')}, {listing(names[slow])} moved too little to show a fault"
            )
            advice = "Raise steps, or widen the proposals."
        else:
            return self._slowest
        # The variables that do move are still worth testing, and a rare state may yet be left.
        return Outcome(Status.UNDECIDED, cause, advice=advice, growth=1e6 if reach.any() else math.inf)


def _not_finite(before: Points, after: Points, free: list[str]) -> Outcome | None:
    for name in free:
        for i in np.nonzero(~np.isfinite(after[name]))[0]:
            cause = f"the kernel made {name} NaN or infinite, from {place(before, i)}"
            return Outcome(Status.UNDECIDED, cause, advice="Mend its arithmetic there, or narrow the priors.")
    return None

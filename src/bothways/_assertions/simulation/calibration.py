"""That a fitting routine is calibrated: among its draws, the true parameters have uniform ranks.

A rank is spread evenly over its cell and over any ties, which makes it exactly uniform on (0, 1) for any
number of independent draws. Uniformity is tested by the means of the first four Legendre polynomials.

References: Talts and others, "Validating Bayesian inference algorithms with simulation-based calibration"
(2018). Neyman, "Smooth test for goodness of fit" (1937).
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from bothways._assertions.simulation.features import Features
from bothways._core.assertion import Assertion, ByDraws, Direct, Outcome, Part, Status, Witness
from bothways._core.draws import Draws, Points
from bothways._core.quantities import Quantities
from bothways._core.text import counted
from bothways._judge.thinning import SPACING
from bothways._model.simulation.simulator import Simulator

UNIT = "sd of a rank statistic"
STATISTICS = ("level", "spread", "skew", "tail weight")
LEAST_KEPT = 6  # Independent draws from a fit. With fewer, a rank says little of the spread.
MOST_SHORT, HOPELESSLY_SHORT = 0.1, 0.3  # Shares of fits that have fewer.
_FOR_MEANS = 200  # Fits that are still worth making then, since their mean ranks can show a gross fault.
_LEFT_OVER = 0.25  # Over the number of draws kept, the most that short AR(1) chains bias a statistic.
MOST_FAILED = 0.01  # The share of fits that may raise, as of draws that may diverge.


class Calibration:
    """The ranks from some fits, and the fits that failed."""

    def __init__(self, simulator: Simulator, tolerance: float, rng: np.random.Generator) -> None:
        self._tolerance = tolerance
        self.features, self._free, self._rng = Features(simulator), simulator.free, rng
        self.quantities = len(STATISTICS) * len(self.features.names)
        self._ranks = [np.empty((len(self.features.names), 0))]
        self.kept: list[int] = []  # Draws, from each fit.
        self.failures: list[str] = []

    @property
    def count(self) -> int:
        return len(self.kept)

    @property
    def ranks(self) -> np.ndarray:
        """A row for each feature, and a column for each fit."""
        return np.concatenate(self._ranks, axis=1)

    @np.errstate(all="ignore")
    def add(self, truths: Points, fits: Sequence[Points]) -> None:
        """Rank each replicate among the nearly independent draws that were fitted to its data."""
        sizes = np.array([len(fit[self._free[0]]) for fit in fits])
        drawn = {name: np.repeat(column, sizes, axis=0) for name, column in truths.items()}
        drawn |= {name: np.concatenate([fit[name] for fit in fits]) for name in self._free}
        true = np.repeat(self.features(truths)[0], sizes, axis=1)
        gaps, starts = self.features(drawn)[0] - true, np.cumsum(sizes) - sizes
        tied = np.abs(gaps) <= self.features.tied[:, None] * np.abs(true)
        below, ties = (np.add.reduceat(a, starts, axis=1, dtype=int) for a in ((gaps < 0) & ~tied, tied))
        # Drawn fit by fit, so that it does not matter how the fits were grouped.
        self._ranks.append((below + (ties + 1) * self._rng.random(below.shape[::-1]).T) / (sizes + 1))
        self.kept += sizes.tolist()

    def assertions(self) -> list[Assertion]:
        long, finishing = self._long_enough(), self._finishing()
        return [
            Assertion("calibration", Part.POSTERIOR, ByDraws(self._tested)),
            Assertion("the chains' length", Part.POSTERIOR, Direct(lambda *_: long, Witness.DRAWS)),
            Assertion("every fit", Part.POSTERIOR, Direct(lambda *_: finishing, Witness.DRAWS)),
        ]

    @property
    def _short(self) -> float:
        return sum(size < LEAST_KEPT for size in self.kept) / max(self.count, 1)

    def _tested(self, draws: Draws) -> Iterator[Quantities]:
        centred = 2 * self.ranks - 1
        excused = min(_LEFT_OVER / np.median(self.kept), self._tolerance / 2)
        # The mean rank alone is right however the draws depend on one another.
        for degree, statistic in enumerate(STATISTICS[: 1 if self._short > MOST_SHORT else None], 1):
            # High ranks mean low draws, and extreme ranks narrow ones: the sign makes it about the draws.
            values = -math.sqrt(2 * degree + 1) * special.eval_legendre(degree, centred)
            yield from self.features.quantities(statistic, values, 1.0, excused * (degree > 1))

    def _long_enough(self) -> Outcome:
        if self._short <= MOST_SHORT:
            return Outcome(Status.CONFIRMED, "the chains are long enough")
        least = SPACING * LEAST_KEPT
        cause = f"{self._short:.0%} of fits have an ESS under {least}, too low to judge their spread"
        growth = math.inf if self._short > HOPELESSLY_SHORT and self.count > _FOR_MEANS else 1e6
        return Outcome(
            Status.UNDECIDED,
            cause,
            advice="Give a fit that makes longer chains, or mixes better.",
            growth=growth,
        )

    def _finishing(self) -> Outcome:
        if not self.failures:
            return Outcome(Status.CONFIRMED, "every fit finished")
        total = self.count + len(self.failures)
        cause = f"{len(self.failures):,} of {counted(total, 'fit')} failed"
        notes = (f"{cause}, and nothing is shown for such data. The first: {self.failures[0]}.",)
        if len(self.failures) <= MOST_FAILED * total:
            return Outcome(Status.CONFIRMED, cause, notes)
        advice = "Mend the fit for such data, or narrow the priors so that they do not arise."
        return Outcome(Status.UNDECIDED, cause, notes, advice=advice, growth=1e6)

"""Simulation-based calibration: among a fit's draws, the parameters behind its data have uniform ranks.

A rank is spread evenly over its cell and over any ties, which makes it exactly uniform on (0, 1) for any
number of independent draws. Uniformity is judged by Neyman's smooth test: if the fit is right, the first four
Legendre polynomials of the rank have mean zero. They catch a fit that is biased, too narrow or too wide,
skewed, or wrong in its tails.

References: Talts and others, "Validating Bayesian inference algorithms with simulation-based calibration"
(2018). Neyman, "Smooth test for goodness of fit" (1937).
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from bothways._assertions.simulation.features import KEEP_SIMULATING, Features
from bothways._core.assertion import Assertion, ByDraws, Direct, Outcome, Part, Status, Witness
from bothways._core.draws import Draws, Points
from bothways._core.quantities import Quantities
from bothways._core.text import counted
from bothways._judge.thinning import SPACING
from bothways._model.simulation.simulator import Simulator

UNIT = "sd of a rank statistic"
STATISTICS = ("level", "spread", "skew", "tail weight")  # What the polynomials of degrees 1 to 4 measure.
_LEAST_KEPT = 6  # Independent draws from a fit. With fewer it is short, and a rank says little of the spread.
_MOST_SHORT = 0.1  # The share of fits that may be short.
_HOPELESSLY_SHORT = 0.3  # With a greater share, more fits will not bring it under that.
_FITS_FOR_MEANS = 200  # So many are still worth making then, since their mean ranks can show a gross fault.
# This over the number of draws kept is the most that short AR(1) chains bias a statistic.
_AUTOCORRELATION_BIAS = 0.25
_MOST_FAILED = 0.01  # The share of fits that may raise, as of draws that may diverge.


class Calibration:
    """The ranks from some fits, and the fits that failed.

    Attributes
    ----------
    quantities
        How many are tested, at most.
    kept
        The number of nearly independent draws from each fit.
    failures
        What went wrong in each fit that raised.
    """

    def __init__(self, simulator: Simulator, tolerance: float, rng: np.random.Generator) -> None:
        self._free = simulator.free
        self._tolerance = tolerance
        self._rng = rng
        self.features = Features(simulator)
        self.quantities = len(STATISTICS) * len(self.features.names)
        self._ranks = [np.empty((len(self.features.names), 0))]
        self.kept: list[int] = []
        self.failures: list[str] = []

    @property
    def count(self) -> int:
        """The number of fits that finished."""
        return len(self.kept)

    @property
    def ranks(self) -> np.ndarray:
        """The ranks of the true values, between 0 and 1, shaped (feature, fit)."""
        return np.concatenate(self._ranks, axis=1)

    @np.errstate(all="ignore")
    def add(self, truths: Points, fits: Sequence[Points]) -> None:
        """Rank each replicate in ``truths`` among the nearly independent draws fitted to its data."""
        sizes = np.array([len(fit[self._free[0]]) for fit in fits])
        starts = np.cumsum(sizes) - sizes
        # All the fits' draws are laid end to end, each beside its own data.
        drawn = {name: np.repeat(column, sizes, axis=0) for name, column in truths.items()}
        drawn |= {name: np.concatenate([fit[name] for fit in fits]) for name in self._free}
        true = np.repeat(self.features(truths)[0], sizes, axis=1)
        gaps = self.features(drawn)[0] - true
        is_tied = np.abs(gaps) <= self.features.tied[:, None] * np.abs(true)
        below = np.add.reduceat((gaps < 0) & ~is_tied, starts, axis=1, dtype=int)
        ties = np.add.reduceat(is_tied, starts, axis=1, dtype=int)
        # Drawn fit by fit, so that it does not matter how the fits were grouped.
        uniforms = self._rng.random(below.shape[::-1]).T
        self._ranks.append((below + (ties + 1) * uniforms) / (sizes + 1))
        self.kept += sizes.tolist()

    def assertions(self) -> list[Assertion]:
        """Return the assertions that the ranks are uniform, the chains long enough, and the fits finished."""
        length, finishing = self._length_outcome(), self._finishing_outcome()
        return [
            Assertion("calibration", Part.POSTERIOR, ByDraws(self._statistics)),
            Assertion("the chains' length", Part.POSTERIOR, Direct(lambda *_: length, Witness.DRAWS)),
            Assertion("every fit", Part.POSTERIOR, Direct(lambda *_: finishing, Witness.DRAWS)),
        ]

    @property
    def _short_share(self) -> float:
        return sum(size < _LEAST_KEPT for size in self.kept) / max(self.count, 1)

    def _statistics(self, draws: Draws) -> Iterator[Quantities]:
        """Yield each Legendre polynomial of each feature's rank, scaled to a variance of 1."""
        centred = 2 * self.ranks - 1
        bias = min(_AUTOCORRELATION_BIAS / np.median(self.kept), self._tolerance / 2)
        # The mean rank alone is right however the draws depend on one another.
        statistics = STATISTICS[:1] if self._short_share > _MOST_SHORT else STATISTICS
        for degree, statistic in enumerate(statistics, 1):
            # High ranks mean low draws, and extreme ranks narrow ones: the sign makes it about the draws.
            values = -math.sqrt(2 * degree + 1) * special.eval_legendre(degree, centred)
            yield from self.features.quantities(statistic, values, 1.0, bias if degree > 1 else 0.0)

    def _length_outcome(self) -> Outcome:
        if self._short_share <= _MOST_SHORT:
            return Outcome(Status.CONFIRMED, "the chains are long enough")
        least_ess = SPACING * _LEAST_KEPT
        is_hopeless = self._short_share > _HOPELESSLY_SHORT and self.count > _FITS_FOR_MEANS
        return Outcome(
            Status.UNDECIDED,
            f"{self._short_share:.0%} of fits have an ESS under {least_ess}, too low to judge their spread",
            advice="Give a fit that makes longer chains, or mixes better.",
            growth=math.inf if is_hopeless else KEEP_SIMULATING,
        )

    def _finishing_outcome(self) -> Outcome:
        if not self.failures:
            return Outcome(Status.CONFIRMED, "every fit finished")
        total = self.count + len(self.failures)
        cause = f"{len(self.failures):,} of {counted(total, 'fit')} failed"
        notes = (f"{cause}, and nothing is shown for such data. The first: {self.failures[0]}.",)
        if len(self.failures) <= _MOST_FAILED * total:
            return Outcome(Status.CONFIRMED, cause, notes)
        advice = "Mend the fit for such data, or narrow the priors so that they do not arise."
        return Outcome(Status.UNDECIDED, cause, notes, advice=advice, growth=KEEP_SIMULATING)

"""Counts: successes ~ Binomial(trials, p) with a beta prior, and counts ~ Poisson with a gamma prior."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError
from bothways._problems import values
from bothways._problems.data import DataProblem, with_columns, with_data
from bothways._problems.frozen import assign


@dataclass(frozen=True, eq=False, repr=False)
class BetaBinomial(DataProblem):
    """The probability ``"p"`` of success.

    Parameters
    ----------
    successes, trials
        One count of each, or one for each batch of trials.
    prior_alpha, prior_beta
        The beta prior; uniform by default.
    predict_trials
        The number of new trials whose successes are predicted.
    held_out
        A pair ``(successes, trials)`` on which ``shortcuts`` scores predictions.
    """

    successes: Any
    trials: Any
    _: KW_ONLY
    prior_alpha: float = 1.0
    prior_beta: float = 1.0
    predict_trials: int = 1
    held_out: Any = None

    _DATA = ("successes", "trials")

    def __post_init__(self) -> None:
        successes = values.counts("successes", self.successes)
        trials = values.one_each("trials", values.counts("trials", self.trials), len(successes), "rows")
        if (wrong := successes > trials).any():
            row = int(wrong.argmax())
            raise BothwaysError(
                f"successes: {values.row_text(self.successes, row)} has {successes[row]:g} "
                f"in {trials[row]:g} trials; there cannot be more successes than trials"
            )
        assign(
            self,
            successes=successes,
            trials=trials,
            prior_alpha=values.scale("prior_alpha", self.prior_alpha),
            prior_beta=values.scale("prior_beta", self.prior_beta),
            predict_trials=values.whole("predict_trials", self.predict_trials, least=1, most=10**6),
        )
        self._check_held_out()


@dataclass(frozen=True, eq=False, repr=False)
class GammaPoisson(DataProblem):
    """The ``"rate"`` of events per unit of exposure.

    Parameters
    ----------
    counts
        The events seen in each period.
    exposure
        The length of each period.
    prior_shape, prior_rate, prior_scale
        The gamma prior. Give its rate or its scale, which is 1 / rate.
    predict_exposure
        The length of the new period whose count is predicted.
    held_out
        Further counts, or a pair ``(counts, exposure)``, on which ``shortcuts`` scores predictions.
    """

    counts: Any
    _: KW_ONLY
    prior_shape: float = field()
    prior_rate: float | None = None
    prior_scale: float | None = None
    exposure: Any = 1.0
    predict_exposure: float = 1.0
    held_out: Any = None

    _DATA = ("counts", "exposure")

    def __post_init__(self) -> None:
        if (self.prior_rate is None) == (self.prior_scale is None):
            raise BothwaysError("give exactly one of prior_rate and prior_scale")
        counts = values.counts("counts", self.counts)
        exposure = values.scales("exposure", values.numbers("exposure", self.exposure))
        given = "prior_scale" if self.prior_rate is None else "prior_rate"
        assign(
            self,
            counts=counts,
            exposure=values.one_each("exposure", exposure, len(counts), "counts"),
            prior_shape=values.scale("prior_shape", self.prior_shape),
            predict_exposure=values.scale("predict_exposure", self.predict_exposure),
            **{given: values.scale(given, getattr(self, given))},
        )
        self._check_held_out()


def prior_rate_of(problem: GammaPoisson) -> float:
    """Return the rate of the gamma prior, whether that or its scale was given."""
    return problem.prior_rate or 1 / (problem.prior_scale or np.nan)


@with_data.register
def _with_counts(problem: GammaPoisson, data: Any) -> DataProblem:
    """Counts that come without exposures have an exposure of 1 each."""
    return with_columns(problem, data if isinstance(data, tuple) else (data, 1.0))

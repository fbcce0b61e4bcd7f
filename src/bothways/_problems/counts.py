"""Counts: successes ~ Binomial(trials, p) with a beta prior, and counts ~ Poisson with a gamma prior."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError
from bothways._problems import values
from bothways._problems.data import DataProblem, with_columns, with_data
from bothways._problems.frozen import assign

_MAX_PREDICT_TRIALS = 10**6


@dataclass(frozen=True, eq=False, repr=False)
class BetaBinomial(DataProblem):
    """Successes in trials, with a beta prior on the probability of success, which is named ``"p"``.

    The model is p ~ Beta(prior_alpha, prior_beta) and successes ~ Binomial(trials, p).

    Parameters
    ----------
    successes
        The number of successes: one count, or one for each batch of trials.
    trials
        The number of trials in each batch, or one number for all batches.
    prior_alpha, prior_beta
        The parameters of the beta prior, which is uniform by default.
    predict_trials
        The number of new trials whose successes are predicted, up to a million.
    held_out
        A pair ``(successes, trials)`` on which ``shortcuts`` scores predictions.

    Examples
    --------
    >>> import bothways as bw
    >>> exact = bw.solve(bw.BetaBinomial(7, 10))
    >>> exact.posterior["p"].args
    (8.0, 4.0)
    >>> print(f"{exact.predictive(trials=2).pmf(2):.3f}")  # Two more successes in a row.
    0.462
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
        is_impossible = successes > trials
        if is_impossible.any():
            row = int(is_impossible.argmax())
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
            predict_trials=values.integer(
                "predict_trials", self.predict_trials, least=1, most=_MAX_PREDICT_TRIALS
            ),
        )
        self._check_held_out()


@dataclass(frozen=True, eq=False, repr=False)
class GammaPoisson(DataProblem):
    """Counts of events, with a gamma prior on their rate per unit of exposure, which is named ``"rate"``.

    The model is rate ~ Gamma(prior_shape, prior_rate) and counts ~ Poisson(rate × exposure).

    Parameters
    ----------
    counts
        The number of events seen in each period.
    prior_shape
        The shape of the gamma prior.
    prior_rate, prior_scale
        The rate of the gamma prior, or its scale, which is 1 / rate. Give exactly one of them.
    exposure
        The length of each period, or one length for all.
    predict_exposure
        The length of the new period whose count is predicted.
    held_out
        A tuple ``(counts, exposure)`` on which ``shortcuts`` scores predictions. Counts that come alone, in a
        list or an array, have an exposure of 1 each.

    Examples
    --------
    >>> import bothways as bw
    >>> exact = bw.solve(bw.GammaPoisson([3, 5, 2], prior_shape=2, prior_rate=1))
    >>> print(exact.posterior["rate"].mean())
    3.0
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
        rate_or_scale = "prior_scale" if self.prior_rate is None else "prior_rate"
        assign(
            self,
            counts=counts,
            exposure=values.one_each("exposure", exposure, len(counts), "counts"),
            prior_shape=values.scale("prior_shape", self.prior_shape),
            predict_exposure=values.scale("predict_exposure", self.predict_exposure),
            **{rate_or_scale: values.scale(rate_or_scale, getattr(self, rate_or_scale))},
        )
        self._check_held_out()


def prior_rate_of(problem: GammaPoisson) -> float:
    """Return the rate of the gamma prior, whether that or its scale was given."""
    return problem.prior_rate or 1 / (problem.prior_scale or np.nan)


@with_data.register
def _with_counts(problem: GammaPoisson, data: Any) -> DataProblem:
    """Return the same prior with other counts. Any that come without exposures have an exposure of 1 each."""
    return with_columns(problem, data if isinstance(data, tuple) else (data, 1.0))

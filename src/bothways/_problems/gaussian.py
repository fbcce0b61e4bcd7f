"""The mean of Gaussian data: x_i ~ N(μ, σ²), with σ known or not."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

from bothways._problems import values
from bothways._problems.data import DataProblem, noise_settings
from bothways._problems.frozen import assign


@dataclass(frozen=True, eq=False, repr=False)
class GaussianMean(DataProblem):
    """The mean ``"mu"`` of Gaussian data and, if the noise is unknown, its ``"variance"``.

    Parameters
    ----------
    data
        The observations. There may be none.
    noise_sd
        The known sd of one observation.
    variance_shape, variance_scale
        In place of ``noise_sd``, the inverse-gamma prior of the noise variance.
    prior_mean, prior_sd
        The normal prior of the mean; flat if ``prior_sd`` is infinite. With unknown noise, ``prior_sd``
        is in units of the noise sd, as conjugacy requires.
    held_out
        Further observations, on which ``shortcuts`` scores predictions.

    Examples
    --------
    >>> GaussianMean([1.64, 1.70, 1.72], noise_sd=0.13, prior_mean=1.9, prior_sd=0.95)
    <GaussianMean: 3 observations>
    """

    data: Any
    _: KW_ONLY
    noise_sd: float | None = None
    variance_shape: float | None = None
    variance_scale: float | None = None
    prior_mean: float = 0.0
    prior_sd: float = math.inf
    held_out: Any = None

    _DATA = ("data",)

    def __post_init__(self) -> None:
        assign(
            self,
            data=values.numbers("data", self.data),
            prior_mean=values.number("prior_mean", self.prior_mean),
            prior_sd=values.scale("prior_sd", self.prior_sd, flat=True),
            **noise_settings(self.noise_sd, self.variance_shape, self.variance_scale),
        )
        self._check_held_out()

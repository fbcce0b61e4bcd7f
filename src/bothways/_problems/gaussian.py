"""The mean of Gaussian data: x_i ~ N(μ, σ²), with σ known or not."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

from bothways._problems import values
from bothways._problems.data import DataProblem, noise_settings
from bothways._problems.frozen import assign


@dataclass(frozen=True, eq=False, repr=False)
class GaussianMean(DataProblem):
    """Gaussian data whose mean is unknown, and whose variance may be too.

    The model is mu ~ N(prior_mean, prior_sd²) and data ~ N(mu, noise_sd²). The answer's variables are
    ``"mu"`` and, if the noise is unknown, ``"variance"``.

    Parameters
    ----------
    data
        The observations, as one column of numbers. There may be none.
    noise_sd
        The known sd of one observation.
    variance_shape, variance_scale
        In place of ``noise_sd``, the inverse-gamma prior of the noise variance.
    prior_mean, prior_sd
        The normal prior of the mean. It is flat if ``prior_sd`` is infinite, which is the default. With
        unknown noise, ``prior_sd`` is in units of the noise sd, as conjugacy requires.
    held_out
        Further observations, on which ``shortcuts`` scores predictions.

    Examples
    --------
    >>> import bothways as bw
    >>> heights = bw.GaussianMean([1.64, 1.70, 1.72], noise_sd=0.13, prior_mean=1.9, prior_sd=0.95)
    >>> heights
    <GaussianMean: 3 observations>
    >>> mu = bw.solve(heights).posterior["mu"]
    >>> print(f"{mu.mean():.3f} {mu.std():.3f}")
    1.688 0.075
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

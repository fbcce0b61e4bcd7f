"""The Gaussian mean. The prior is worth k = σ²/σ0² observations, so that

    μ | data ~ N((k μ0 + N x̄) / (k + N), σ² / (k + N)).

With unknown noise, the same holds given σ², and μ is Student-t.

Reference: Hoff, A First Course in Bayesian Statistical Methods (2009), sections 5.2 and 5.3.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from bothways._core.draws import Arrays
from bothways._core.errors import BothwaysError
from bothways._core.marginals import Frozen
from bothways._exact.draws import DataGroups
from bothways._exact.noise import NoisePosterior, update_noise
from bothways._exact.solution import Conjugate, ValuesByName
from bothways._problems.gaussian import GaussianMean


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GaussianExact(Conjugate):
    """The exact answer for a ``GaussianMean``."""

    _noise: NoisePosterior
    _weight: float  # k + N: how many observations the prior and the data are worth together.

    def _draw(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        variance = self._noise.draw(rng, count)
        mu = rng.normal(self.map["mu"], np.sqrt(variance / self._weight))
        return {"mu": mu, **self._noise.variance_entry(variance)}

    def _data_groups(self) -> DataGroups:
        return {"observed_data": {"y": self.problem.data}}

    def _factors(self, draws: Arrays) -> dict[str, tuple[np.ndarray, Frozen]]:
        return self._noise.factors("mu", self.map["mu"], self._weight**-0.5, draws)

    def _split(self, problem: GaussianMean) -> tuple[None, np.ndarray]:
        return None, problem.data

    def _predictive(self, inputs: None) -> Any:
        return self._noise.marginal_law(self.map["mu"], math.sqrt(1 + 1 / self._weight))

    def _observation(self, parameters: ValuesByName, inputs: None) -> Any:
        return stats.norm(parameters["mu"], self._noise.sd_in(parameters))


def solve_gaussian(problem: GaussianMean) -> GaussianExact:
    """Return the posterior of ``mu`` and any unknown ``variance``, with the evidence and point estimates."""
    data, count = problem.data, len(problem.data)
    prior_weight = ((problem.noise_sd or 1) / problem.prior_sd) ** 2
    weight = prior_weight + count
    if not weight:
        raise BothwaysError("a flat prior with no data has no posterior; give data or a finite prior_sd")
    is_flat = problem.prior_sd == math.inf

    # Offsets from one observation keep the digits that a sum of values near 1e9 would lose.
    origin = float(data[0]) if count else problem.prior_mean
    offsets = data - origin
    mean_offset = float(offsets.mean()) if count else 0.0
    data_mean = origin + mean_offset
    squares = float(np.sum((offsets - mean_offset) ** 2))
    prior_penalty = (origin - problem.prior_mean + mean_offset) ** 2 * count * (prior_weight / weight)
    noise, log_integral = update_noise(problem, count - int(is_flat), squares + prior_penalty)
    mean = prior_weight / weight * problem.prior_mean + count / weight * data_mean

    mle: ValuesByName | str
    if not count:
        mle = "there are no data"
    elif not noise.sd and not squares:
        mle = "the data have no spread"
    else:
        mle = {"mu": data_mean, **noise.variance_entry(squares / count)}
    # The log of the posterior sd of μ over its prior sd, both given σ.
    log_sd_ratio = math.log(noise.sd or 1) - math.log(problem.prior_sd) - math.log(weight) / 2
    return GaussianExact(
        problem=problem,
        posterior={"mu": noise.marginal_law(mean, weight**-0.5), **noise.posterior()},
        log_density=partial(_log_density, noise, mean, weight),
        log_evidence=None if is_flat else float(log_integral + log_sd_ratio),
        map={"mu": mean, **noise.mode(1)},
        _mle=mle,
        _noise=noise,
        _weight=weight,
    )


def _log_density(noise: NoisePosterior, mean: float, weight: float, point: ValuesByName) -> float:
    """Return the joint log posterior density at one point."""
    whitened = np.asarray(point["mu"] - mean) * math.sqrt(weight)
    return noise.log_density(point, whitened) + math.log(weight) / 2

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
from bothways._exact.noise import Noise, updated_noise
from bothways._exact.solution import Conjugate, Values
from bothways._problems.gaussian import GaussianMean


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GaussianExact(Conjugate):
    """The exact answer for a ``GaussianMean``."""

    _noise: Noise
    _weight: float  # k + N.

    def _draw(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        variance = self._noise.draw(rng, count)
        mu = rng.normal(self.map["mu"], np.sqrt(variance / self._weight))
        return {"mu": mu, **self._noise.variable(variance)}

    def _data_groups(self) -> DataGroups:
        return {"observed_data": {"y": self.problem.data}}

    def _factors(self, draws: Arrays) -> dict[str, tuple[np.ndarray, Frozen]]:
        return self._noise.factors("mu", self.map["mu"], self._weight**-0.5, draws)

    def _split(self, problem: GaussianMean) -> tuple[None, np.ndarray]:
        return None, problem.data

    def _predictive(self, inputs: None) -> Any:
        return self._noise.spread(self.map["mu"], math.sqrt(1 + 1 / self._weight))

    def _observation(self, parameters: Values, inputs: None) -> Any:
        return stats.norm(parameters["mu"], self._noise.sd_in(parameters))


def solve_gaussian(problem: GaussianMean) -> GaussianExact:
    data, count = problem.data, len(problem.data)
    prior_weight = ((problem.noise_sd or 1) / problem.prior_sd) ** 2
    weight, flat = prior_weight + count, problem.prior_sd == math.inf
    if not weight:
        raise BothwaysError("a flat prior with no data has no posterior; give data or a finite prior_sd")
    # Offsets from one observation keep the digits that a sum of values near 1e9 would lose.
    origin = float(data[0]) if count else problem.prior_mean
    offsets = data - origin
    shift = float(offsets.mean()) if count else 0.0
    squares = float(np.sum((offsets - shift) ** 2))
    surprise = (origin - problem.prior_mean + shift) ** 2 * count * (prior_weight / weight)
    noise, log_integral = updated_noise(problem, count - flat, squares + surprise)

    mean = prior_weight / weight * problem.prior_mean + count / weight * (origin + shift)
    mle: Values | str = {"mu": origin + shift, **noise.variable(squares / max(count, 1))}
    if not count or not (noise.sd or squares):
        mle = "the data have no spread" if count else "there are no data"
    log_ratio = math.log(noise.sd or 1) - math.log(problem.prior_sd) - math.log(weight) / 2
    return GaussianExact(
        problem=problem,
        posterior={"mu": noise.spread(mean, weight**-0.5), **noise.posterior()},
        log_density=partial(_log_density, noise, mean, weight),
        log_evidence=None if flat else float(log_integral + log_ratio),
        map={"mu": mean, **noise.mode(1)},
        _mle=mle,
        _noise=noise,
        _weight=weight,
    )


def _log_density(noise: Noise, mean: float, weight: float, point: Values) -> float:
    return noise.log_density(point, np.asarray(point["mu"] - mean) * math.sqrt(weight)) + math.log(weight) / 2

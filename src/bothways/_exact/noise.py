"""What Gaussian models share: the noise, known or with an inverse-gamma prior.

Let Q be the least value over the location parameters of the squared residuals plus the prior's penalty,
and n the number of rows less the number of flat parameters. Then σ² | data ~ InvGamma(a + n/2, b + Q/2).

Reference: Gelman et al., Bayesian Data Analysis, 3rd edition (2013), sections 3.3 and 14.2.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from bothways._core.draws import Arrays
from bothways._core.marginals import Frozen
from bothways._exact.gammas import log_rising


@dataclass(frozen=True)
class NoisePosterior:
    """The posterior of the noise variance: a known ``sd``, or else an inverse gamma."""

    sd: float | None
    shape: float = math.nan
    scale: float = math.nan

    @property
    def typical_sd(self) -> float:
        """The known sd, or the scale of the Student-t that averaging over the variance gives."""
        return self.sd or math.sqrt(self.scale / self.shape)

    def marginal_law(self, centre: Any, relative_sd: Any) -> Any:
        """Return N(centre, σ² relative_sd²) averaged over σ², which is a normal or a Student-t."""
        scale = self.typical_sd * relative_sd
        return stats.norm(centre, scale) if self.sd else stats.t(2 * self.shape, centre, scale)

    def variance_entry(self, value: Any) -> dict[str, Any]:
        """Return ``{"variance": value}``, to go into an answer's dict, or nothing if the noise is known."""
        return {} if self.sd else {"variance": value}

    def posterior(self) -> dict[str, Any]:
        """Return the variance's entry in an answer's ``posterior``, if it has one."""
        return {} if self.sd else {"variance": stats.invgamma(self.shape, scale=self.scale)}

    def mode(self, location_count: int) -> dict[str, float]:
        """Return the variance's entry in the joint mode with so many location parameters."""
        return self.variance_entry(self.scale / (self.shape + 1 + location_count / 2))

    def sd_in(self, parameters: Any) -> Any:
        """Return the known sd, or else the root of the variance among some parameters."""
        return self.sd or np.sqrt(parameters["variance"])

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return draws of the variance, shaped (count,). They are all the same if it is known."""
        return np.full(count, self.sd**2) if self.sd else self.scale / rng.gamma(self.shape, size=count)

    def factors(
        self, name: str, centre: Any, relative_sd: Any, draws: Arrays
    ) -> dict[str, tuple[np.ndarray, Frozen]]:
        """Return the draws of a location in units of σ, and those of the variance, each with its law.

        The variable ``name`` is N(centre, σ² relative_sd²) given σ, so the two are independent. Draws are
        shaped (chain, draw, ...). With known noise there is nothing to return.
        """
        if self.sd:
            return {}
        values = draws[name]
        variance = draws["variance"].reshape(values.shape[:2])
        scaled = ((values - centre).T / np.sqrt(variance).T).T
        return {
            f"standardised {name}": (scaled, Frozen(stats.norm(0, relative_sd))),
            "variance": (variance, Frozen(self.posterior()["variance"])),
        }

    def log_density(self, point: Any, whitened: np.ndarray) -> float:
        """Return the joint log density of a point's variance, and of values that are N(0, σ²) given it."""
        variance = self.sd**2 if self.sd else float(point["variance"])
        if not variance > 0:
            return -math.inf
        total = -(whitened.size * math.log(2 * math.pi * variance) + np.sum(whitened**2) / variance) / 2
        if not self.sd:
            ratio = self.scale / variance
            total += self.shape * math.log(ratio) - ratio - math.log(variance) - math.lgamma(self.shape)
        return float(total)


def update_noise(problem: Any, rows: int, squares: float) -> tuple[NoisePosterior, float]:
    """Return the noise's posterior, and log ∫ (2πσ²)^(-rows/2) exp(-squares / 2σ²) p(σ²) dσ².

    ``rows`` and ``squares`` are n and Q above.
    """
    constant = -rows / 2 * math.log(2 * math.pi)
    if sd := problem.noise_sd:
        return NoisePosterior(sd), constant - rows * math.log(sd) - squares / sd**2 / 2
    shape, scale = problem.variance_shape, problem.variance_scale
    noise = NoisePosterior(None, shape + rows / 2, scale + squares / 2)
    scale_terms = shape * math.log1p(squares / 2 / scale) + rows / 2 * math.log(noise.scale)
    return noise, constant + float(log_rising(shape, rows / 2)) - scale_terms

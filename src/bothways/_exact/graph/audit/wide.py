"""A distribution around some draws that has mass at every scale, from which to look for what they missed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# Along each whitened axis, it is a mixture of normal laws with these sds and weights.
_SDS, _WEIGHTS = np.array([1.2, 5.0, 40.0, 1000.0]), np.array([0.7, 0.15, 0.1, 0.05])
# These quantiles lie one sd to either side of a normal law's centre.
_ONE_SD = (0.84, 0.16)
# Scores are clipped at so many sds, so that a heavy tail does not set the shape.
_MOST_SCORE = 3.0
# Their covariance gets this much more variance along every axis, so that it has a root.
_RIDGE = np.finfo(float).eps ** 0.5
# With fewer draws than this for each axis it gets far more, since some of its variances are then too small.
_DRAWS_PER_AXIS = 4


@dataclass(frozen=True)
class Wide:
    """``root`` is the lower Cholesky factor that whitens it. Points are shaped (point, axis)."""

    centre: np.ndarray
    root: np.ndarray

    @classmethod
    def around(cls, draws: np.ndarray) -> Self:
        centre = np.median(draws, axis=0)
        scales = np.subtract(*np.quantile(draws, _ONE_SD, axis=0)) / 2 + np.spacing(np.abs(centre))
        scores = np.clip((draws - centre) / scales, -_MOST_SCORE, _MOST_SCORE)
        ridge = _RIDGE if len(draws) > _DRAWS_PER_AXIS * len(centre) else len(centre) / len(draws)
        covariance = scores.T @ scores / len(draws) + ridge * np.eye(len(centre))
        return cls(centre, scales[:, None] * np.linalg.cholesky(covariance))

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        shape = (count, len(self.centre))
        scores = rng.choice(_SDS, shape, p=_WEIGHTS) * rng.normal(size=shape)
        return self.centre + scores @ self.root.T

    def log_density(self, points: np.ndarray) -> np.ndarray:
        scores = np.linalg.solve(self.root, (points - self.centre).T).T
        components = np.log(_WEIGHTS / _SDS) - (scores[..., None] / _SDS) ** 2 / 2 - np.log(2 * np.pi) / 2
        return np.logaddexp.reduce(components, axis=2).sum(axis=1) - np.log(np.diagonal(self.root)).sum()

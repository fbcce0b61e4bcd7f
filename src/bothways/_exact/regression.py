"""Bayesian linear regression, as least squares on the data with the prior appended as further rows.

If the prior precision is AᵀA / σ² and [X; A] = Q R, then w | data ~ N(m, σ² (RᵀR)⁻¹), where m solves
[X; A] m ≈ [y; A m0]. XᵀX is never formed, since that would square the condition number.

Reference: Bishop, Pattern Recognition and Machine Learning (2006), section 3.3.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, stats

from bothways._core.draws import Arrays
from bothways._core.errors import BothwaysError
from bothways._core.marginals import Frozen
from bothways._exact.draws import DataGroups
from bothways._exact.noise import Noise, updated_noise
from bothways._exact.solution import Conjugate, Values
from bothways._problems.regression import LinearRegression, checked_inputs, design_matrix


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionExact(Conjugate):
    """The exact answer for a ``LinearRegression``."""

    _noise: Noise
    _root: np.ndarray  # R.

    def predictive(self, X: Any = None) -> Any:
        """The distribution of a new output at each row of ``X``, by default the problem's ``predict_at``."""
        if X is None and not self._predicts:
            raise BothwaysError("give the new inputs, as predictive(X_new) or as the problem's predict_at")
        rows = self.problem.predict_at if X is None else checked_inputs(self.problem, "X", X)
        return self._predictive(design_matrix(self.problem, rows))

    @property
    def _predicts(self) -> bool:
        return self.problem.predict_at is not None and len(self.problem.predict_at) > 0

    def _draw(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        variance = self._noise.draw(rng, count)
        steps = linalg.solve_triangular(self._root, rng.normal(size=(len(self._root), count)))
        return {"w": self.map["w"] + (steps * np.sqrt(variance)).T, **self._noise.variable(variance)}

    def _data_groups(self) -> DataGroups:
        return {"observed_data": {"y": self.problem.y}, "constant_data": {"X": self.problem.design}}

    def _new_inputs(self) -> np.ndarray:
        return design_matrix(self.problem, self.problem.predict_at)

    def _factors(self, draws: Arrays) -> dict[str, tuple[np.ndarray, Frozen]]:
        spread = np.linalg.norm(linalg.solve_triangular(self._root, np.eye(len(self._root))), axis=1)
        return self._noise.factors("w", self.map["w"], spread, draws)

    def _split(self, problem: LinearRegression) -> tuple[np.ndarray, np.ndarray]:
        return problem.design, problem.y

    def _predictive(self, inputs: np.ndarray) -> Any:
        leverage = np.sum(linalg.solve_triangular(self._root, inputs.T, trans="T") ** 2, axis=0)
        return self._noise.spread(inputs @ self.map["w"], np.sqrt(1 + leverage))

    def _observation(self, parameters: Values, inputs: np.ndarray) -> Any:
        return stats.norm(parameters["w"] @ inputs.T, np.asarray(self._noise.sd_in(parameters))[..., None])


def solve_regression(problem: LinearRegression) -> RegressionExact:
    count, width = problem.design.shape
    data = _triangle(problem.design, problem.y)
    prior, log_prior_root = _prior_rows(problem)
    flat = ~prior.any(axis=1)
    if flat.any() and not _full_rank(data[:, :-1][:, flat], count):
        raise BothwaysError(
            "the data do not determine the weights whose prior is flat, so there is no posterior; "
            "give a finite prior_sd, or drop the redundant columns"
        )
    both = _r_of(np.vstack([data, np.column_stack([prior, prior @ problem.prior_mean])]))
    root = both[:width, :width]
    mean = linalg.solve_triangular(root, both[:width, -1])
    noise, log_integral = updated_noise(problem, count - int(flat.sum()), both[-1, -1] ** 2)
    log_root = float(np.log(np.abs(root.diagonal())).sum())
    return RegressionExact(
        problem=problem,
        posterior={"w": _weights(mean, root, noise), **noise.posterior()},
        log_density=partial(_log_density, noise, mean, root, log_root),
        log_evidence=None if flat.any() else float(log_integral + log_prior_root - log_root),
        map={"w": mean, **noise.mode(width)},
        _mle=_least_squares(data, count, noise),
        _noise=noise,
        _root=root,
    )


def _r_of(matrix: np.ndarray) -> Any:
    return np.linalg.qr(matrix, mode="r")


def _triangle(design: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The square R of [X y], from blocks of rows that fit in the cache."""
    width = design.shape[1] + 1
    triangle, step = np.zeros((0, width)), max(4096, 4 * width)
    for start in range(0, len(y), step):
        block = np.column_stack([design[start : start + step], y[start : start + step]])
        triangle = _r_of(np.vstack([triangle, block]))
    return np.vstack([triangle, np.zeros((width - len(triangle), width))])


def _prior_rows(problem: LinearRegression) -> tuple[np.ndarray, float]:
    """A, and the log of its determinant."""
    unit = problem.noise_sd or 1.0
    if problem.prior_covariance is None:
        rows = np.diag(unit / problem.prior_sd)
    else:
        lower = np.linalg.cholesky(problem.prior_covariance)
        rows = linalg.solve_triangular(lower, unit * np.eye(len(lower)), lower=True)
    with np.errstate(divide="ignore"):
        return rows, float(np.log(rows.diagonal()).sum())


def _full_rank(columns: np.ndarray, count: int) -> bool:
    """Columns are scaled to one length first, so that their units do not matter."""
    if count < columns.shape[1]:
        return False
    lengths = np.linalg.norm(columns, axis=0)
    rounding = 4 * np.finfo(float).eps * len(lengths) * math.sqrt(count)
    return bool(lengths.all() and np.linalg.svd(columns / lengths, compute_uv=False)[-1] > rounding)


def _least_squares(data: np.ndarray, count: int, noise: Noise) -> Values | str:
    if not _full_rank(data[:, :-1], count):
        return "the design matrix is rank-deficient, so many weights fit equally well"
    if not noise.sd and not _full_rank(data, count):
        return "the fit is perfect, so the likelihood grows without bound as the variance shrinks"
    weights = linalg.solve_triangular(data[:-1, :-1], data[:-1, -1])
    return {"w": weights, **noise.variable(data[-1, -1] ** 2 / count)}


def _weights(mean: np.ndarray, root: np.ndarray, noise: Noise) -> Any:
    factor = linalg.solve_triangular(root, noise.typical_sd * np.eye(len(root)))
    if not noise.sd:
        return stats.multivariate_t(mean, factor @ factor.T, df=2 * noise.shape, allow_singular=True)
    lower = _r_of(factor.T).T
    return stats.multivariate_normal(mean, stats.Covariance.from_cholesky(lower * np.sign(lower.diagonal())))


def _log_density(noise: Noise, mean: np.ndarray, root: np.ndarray, log_root: float, point: Values) -> float:
    return noise.log_density(point, root @ (point["w"] - mean)) + log_root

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
from bothways._exact.noise import NoisePosterior, update_noise
from bothways._exact.solution import Conjugate, ValuesByName
from bothways._problems.regression import LinearRegression, checked_inputs, design_matrix

_MIN_BLOCK_ROWS = 4096  # The data are factorised in blocks of rows that fit in the cache.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionExact(Conjugate):
    """The exact answer for a ``LinearRegression``."""

    _noise: NoisePosterior
    _root: np.ndarray  # R, upper triangular: the posterior precision of the weights is RᵀR / σ².

    def predictive(self, X: Any = None) -> Any:
        """Return the posterior predictive distribution of the outputs at new inputs.

        Parameters
        ----------
        X
            The new inputs, in the form of the problem's ``X``; by default, its ``predict_at``.

        Returns
        -------
        scipy.stats frozen distribution
            The marginal of each row's output: a normal or, if the noise is unknown, a Student-t.
        """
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
        weights = self.map["w"] + (steps * np.sqrt(variance)).T
        return {"w": weights, **self._noise.variance_entry(variance)}

    def _data_groups(self) -> DataGroups:
        return {"observed_data": {"y": self.problem.y}, "constant_data": {"X": self.problem.design}}

    def _new_inputs(self) -> np.ndarray:
        return design_matrix(self.problem, self.problem.predict_at)

    def _factors(self, draws: Arrays) -> dict[str, tuple[np.ndarray, Frozen]]:
        relative_sds = np.linalg.norm(linalg.solve_triangular(self._root, np.eye(len(self._root))), axis=1)
        return self._noise.factors("w", self.map["w"], relative_sds, draws)

    def _split(self, problem: LinearRegression) -> tuple[np.ndarray, np.ndarray]:
        return problem.design, problem.y

    def _predictive(self, inputs: np.ndarray) -> Any:
        leverage = np.sum(linalg.solve_triangular(self._root, inputs.T, trans="T") ** 2, axis=0)
        return self._noise.marginal_law(inputs @ self.map["w"], np.sqrt(1 + leverage))

    def _observation(self, parameters: ValuesByName, inputs: np.ndarray) -> Any:
        return stats.norm(parameters["w"] @ inputs.T, np.asarray(self._noise.sd_in(parameters))[..., None])


def solve_regression(problem: LinearRegression) -> RegressionExact:
    """Return the posterior of ``w`` and any unknown ``variance``, with the evidence and point estimates."""
    count, width = problem.design.shape
    data_factor = _data_factor(problem.design, problem.y)
    prior_rows, log_det_prior = _prior_rows(problem)
    is_flat = ~prior_rows.any(axis=1)
    if is_flat.any() and not _has_full_rank(data_factor[:, :-1][:, is_flat], count):
        raise BothwaysError(
            "the data do not determine the weights whose prior is flat, so there is no posterior; "
            "give a finite prior_sd, or drop the redundant columns"
        )
    joint_factor = _triangular_factor(
        np.vstack([data_factor, np.column_stack([prior_rows, prior_rows @ problem.prior_mean])])
    )
    root = joint_factor[:width, :width]
    mean = linalg.solve_triangular(root, joint_factor[:width, -1])
    squares = joint_factor[-1, -1] ** 2  # The squared residuals at the mean, and the prior's penalty.
    noise, log_integral = update_noise(problem, count - int(is_flat.sum()), squares)
    log_det_root = float(np.log(np.abs(root.diagonal())).sum())
    return RegressionExact(
        problem=problem,
        posterior={"w": _law_of_weights(mean, root, noise), **noise.posterior()},
        log_density=partial(_log_density, noise, mean, root, log_det_root),
        log_evidence=None if is_flat.any() else float(log_integral + log_det_prior - log_det_root),
        map={"w": mean, **noise.mode(width)},
        _mle=_least_squares(data_factor, count, noise),
        _noise=noise,
        _root=root,
    )


def _triangular_factor(matrix: np.ndarray) -> Any:
    """Return the R of a matrix's QR factorisation."""
    return np.linalg.qr(matrix, mode="r")


def _data_factor(design: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the R of [X y], padded with zeros to be square. It has the same sums of squares as the data."""
    width = design.shape[1] + 1
    step = max(_MIN_BLOCK_ROWS, 4 * width)
    triangle = np.zeros((0, width))
    for start in range(0, len(y), step):
        block = np.column_stack([design[start : start + step], y[start : start + step]])
        triangle = _triangular_factor(np.vstack([triangle, block]))
    return np.vstack([triangle, np.zeros((width - len(triangle), width))])


def _prior_rows(problem: LinearRegression) -> tuple[np.ndarray, float]:
    """Return A, the prior as rows of data, and the log of its determinant. A flat weight's row is zero."""
    unit = problem.noise_sd or 1.0
    if problem.prior_covariance is None:
        rows = np.diag(unit / problem.prior_sd)
    else:
        lower = np.linalg.cholesky(problem.prior_covariance)
        rows = linalg.solve_triangular(lower, unit * np.eye(len(lower)), lower=True)
    with np.errstate(divide="ignore"):
        return rows, float(np.log(rows.diagonal()).sum())


def _has_full_rank(columns: np.ndarray, count: int) -> bool:
    """Return whether some columns of the factor of ``count`` rows are independent, beyond rounding.

    They are scaled to one length first, so that their units do not matter.
    """
    if count < columns.shape[1]:
        return False
    lengths = np.linalg.norm(columns, axis=0)
    rounding = 4 * np.finfo(float).eps * len(lengths) * math.sqrt(count)
    return bool(lengths.all() and np.linalg.svd(columns / lengths, compute_uv=False)[-1] > rounding)


def _least_squares(data_factor: np.ndarray, count: int, noise: NoisePosterior) -> ValuesByName | str:
    """Return the ML estimate from the R of [X y], or the reason why there is no unique one."""
    if not _has_full_rank(data_factor[:, :-1], count):
        return "the design matrix is rank-deficient, so many weights fit equally well"
    if not noise.sd and not _has_full_rank(data_factor, count):
        return "the fit is perfect, so the likelihood grows without bound as the variance shrinks"
    weights = linalg.solve_triangular(data_factor[:-1, :-1], data_factor[:-1, -1])
    return {"w": weights, **noise.variance_entry(data_factor[-1, -1] ** 2 / count)}


def _law_of_weights(mean: np.ndarray, root: np.ndarray, noise: NoisePosterior) -> Any:
    """Return the posterior of the weights: a multivariate normal or, with unknown noise, a Student-t."""
    factor = linalg.solve_triangular(root, noise.typical_sd * np.eye(len(root)))
    if not noise.sd:
        return stats.multivariate_t(mean, factor @ factor.T, df=2 * noise.shape, allow_singular=True)
    lower = _triangular_factor(factor.T).T
    return stats.multivariate_normal(mean, stats.Covariance.from_cholesky(lower * np.sign(lower.diagonal())))


def _log_density(
    noise: NoisePosterior, mean: np.ndarray, root: np.ndarray, log_det_root: float, point: ValuesByName
) -> float:
    """Return the joint log posterior density at one point."""
    return noise.log_density(point, root @ (point["w"] - mean)) + log_det_root

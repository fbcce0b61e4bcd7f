"""Linear algebra on stacks of matrices. A matrix that cannot be factorised gives NaN, and spoils no other."""

from contextlib import suppress

import numpy as np
from scipy.linalg import lapack

# Above this order, a call to LAPACK for each matrix costs little beside its work.
SMALL = 24


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """Return the lower factor of each matrix, shaped (..., n, n). Only the lower triangle is read."""
    if matrices.shape[-1] <= SMALL:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(matrices)
    factors = np.empty(matrices.shape)
    for at in np.ndindex(matrices.shape[:-2]):
        upper, failed = lapack.dpotrf(matrices[at].T)
        factors[at] = np.nan if failed else upper.T
    return factors


def solve_triangular(matrices: np.ndarray, right: np.ndarray, *, lower: bool = True) -> np.ndarray:
    """Solve triangular systems, shaped (..., n, n), for right sides shaped (..., n, k).

    The two have as many axes as each other, and their leading ones broadcast. Only one triangle is read.
    """
    if not lower:
        return solve_triangular(matrices[..., ::-1, ::-1], right[..., ::-1, :])[..., ::-1, :]
    lead, order = np.broadcast_shapes(matrices.shape[:-2], right.shape[:-2]), matrices.shape[-1]
    if order <= SMALL and right.shape[-1] == 1:
        return _substitute_vectors(matrices, np.broadcast_to(right[..., 0], (*lead, order)))[..., None]
    result = np.array(np.broadcast_to(right, lead + right.shape[-2:]), dtype=float)
    if order <= SMALL:
        for i in range(order):
            result[..., i, :] -= (matrices[..., i : i + 1, :i] @ result[..., :i, :])[..., 0, :]
            result[..., i, :] /= matrices[..., i, i, None]
        return result
    for at in np.ndindex(matrices.shape[:-2]):  # All the right sides of one matrix are solved together.
        shared = tuple(
            i if length > 1 else slice(None) for i, length in zip(at, matrices.shape, strict=False)
        )
        sides = np.moveaxis(result[shared], -2, 0)
        solved, failed = lapack.dtrtrs(matrices[at].T, sides.reshape(order, -1), trans=1)
        sides[...] = np.nan if failed else solved.reshape(sides.shape)
    return result


def _substitute_vectors(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Solve lower triangular systems for vectors, shaped (..., n). A stack of tiny products would be slow."""
    result = np.array(vectors, dtype=float, order="C")
    for i in range(matrices.shape[-1]):
        rest = result[..., i] - np.einsum("...j,...j->...", matrices[..., i, :i], result[..., :i])
        result[..., i] = rest / matrices[..., i, i]
    return result


def symmetric_eigenvalues(matrices: np.ndarray, *, lower: bool = True) -> np.ndarray:
    """Return the rising eigenvalues of each matrix, shaped (..., n). Only one triangle is read."""
    triangles = np.tril(matrices if lower else matrices.mT)
    is_finite = np.isfinite(triangles).all(axis=(-2, -1))[..., None]
    return np.where(is_finite, np.linalg.eigvalsh(np.where(is_finite[..., None], triangles, 0.0)), np.nan)


def inverse(matrices: np.ndarray) -> np.ndarray:
    """Return the inverse of each matrix, shaped (..., n, n)."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.inv(matrices)
    if matrices.ndim == 2:
        return np.full(matrices.shape, np.nan)
    return np.array([inverse(matrix) for matrix in matrices])


def inverse_from_cholesky(factors: np.ndarray) -> np.ndarray:
    """Return (L Lᵀ)⁻¹ for lower factors L, shaped (point, n, n)."""
    if (order := factors.shape[-1]) <= SMALL:
        root = solve_triangular(factors, np.eye(order)[None])
        return root.mT @ root
    result = np.empty(factors.shape)
    for factor, target in zip(factors, result, strict=True):
        upper = lapack.dpotri(factor.T)[0]
        np.add(upper, upper.T, out=target)
        np.fill_diagonal(target, upper.diagonal())
    return result


def solve_from_cholesky(factors: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return (L Lᵀ)⁻¹ b for lower factors L, shaped (point, n, n), and vectors b, shaped (point, n)."""
    if factors.shape[-1] <= SMALL:
        return solve_triangular(factors.mT, solve_triangular(factors, right[..., None]), lower=False)[..., 0]
    return np.array([lapack.dpotrs(factor.T, b)[0] for factor, b in zip(factors, right, strict=True)])

"""Dense precision matrices, a stack at a time, and their Cholesky factors.

Each matrix is scaled to a unit diagonal, so that its pivots show how many digits rounding has cost. With S
the diagonal matrix of the scales, S P S = L Lᵀ. Every array has a row for each point.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bothways._exact.graph.expr import algebra
from bothways._exact.graph.methods.gaussian.jacobian import Jacobian


@dataclass(frozen=True, eq=False)
class DenseCholesky:
    """The scales, shaped (point, order), and L, shaped (point, order, order)."""

    scale: np.ndarray
    lower: np.ndarray

    @property
    def pivots(self) -> np.ndarray:
        return np.einsum("bii->bi", self.lower)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        """Return P⁻¹ v, for vectors shaped (point, order)."""
        return self.scale * algebra.solve_from_cholesky(self.lower, self.scale * vectors)

    def correlate(self, normals: np.ndarray) -> np.ndarray:
        """Map standard normal columns, shaped (point, order, column), to ones with covariance P⁻¹."""
        return algebra.solve_triangular(self.lower.mT, normals, lower=False) * self.scale[:, :, None]

    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        """Undo ``correlate``."""
        return self.lower.mT @ (deviations / self.scale[:, :, None])

    def replaced(self, points: np.ndarray, lower: np.ndarray) -> Self:
        """Return it with another L at some of the points. It is overwritten."""
        self.lower[points] = lower
        return self

    def loadings(self, slopes: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return W, shaped (point, order, row), such that Wᵀ W = J P⁻¹ Jᵀ, at some of the points."""
        return algebra.solve_triangular(self.lower[points], (slopes * self.scale[points, None]).mT)

    @cached_property
    def covariance(self) -> np.ndarray:
        return algebra.inverse_from_cholesky(self.lower) * self.scale[:, :, None] * self.scale[:, None, :]

    def covariances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the entries of P⁻¹ at two arrays of positions, after an axis for the points."""
        return self.covariance[:, first, second]


class DenseLayout:
    """A precision held as all its entries, ``size`` of them. One factorisation computes ``work`` numbers."""

    calls = 0

    def __init__(self, order: int) -> None:
        self.order, self.size = order, order**2
        self.work = 10 * order**2 + order**3 / 30

    def gram(self, left: Jacobian, a: np.ndarray, right: Jacobian, b: np.ndarray) -> np.ndarray:
        """Return Aᵀ B + Bᵀ A, shaped (point, size), from the entries of two Jacobians."""
        if left.is_dense and right.is_dense:
            product = a.mT @ b
        else:
            points = max(len(a), len(b))
            product = left.stacked(a, points, is_diagonal=True).T @ right.stacked(b, points)
            product = product.toarray(order="C").reshape(points, self.order, self.order)
        return (product + product.mT).reshape(len(product), -1)

    def factorise(self, entries: np.ndarray) -> DenseCholesky:
        """Return the factor of precisions shaped (point, size), which are overwritten."""
        precision = entries.reshape(len(entries), self.order, self.order)
        scale = np.einsum("bii->bi", precision) ** -0.5
        precision *= scale[:, :, None]
        precision *= scale[:, None, :]
        return DenseCholesky(scale, algebra.cholesky(precision))

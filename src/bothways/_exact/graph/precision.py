"""Precision matrices, a stack at a time, and their factors. Each is scaled to a unit diagonal, so that its
pivots show how many digits rounding has cost.

Random walks and group effects give matrices that are a narrow band but for a few full rows. Those are
factorised, and the entries of their inverses found, in time linear in their order.

Reference: Erisman and Tinney, "On computing certain elements of the inverse of a sparse matrix" (1975).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bothways._exact.graph.expr import algebra
from bothways._exact.graph.jacobian import Jacobian

# Below this order a dense matrix is quick enough, and it can fall back on QR.
_LARGE = 160


class DenseFactor:
    """Arrays have a row for each point."""

    def __init__(self, precision: np.ndarray) -> None:
        self.scale = np.einsum("bii->bi", precision) ** -0.5
        precision *= self.scale[:, :, None]
        precision *= self.scale[:, None, :]
        self.lower = algebra.cholesky(precision)
        self.pivots = np.einsum("bii->bi", self.lower)

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        return self.scale * algebra.solve_from_cholesky(self.lower, self.scale * vectors)

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """Columns of standard normal numbers, given the covariance."""
        return algebra.solve_triangular(self.lower.mT, noise, lower=False) * self.scale[:, :, None]

    @cached_property
    def matrix(self) -> np.ndarray:
        """The covariance."""
        return algebra.inverse_from_cholesky(self.lower) * self.scale[:, :, None] * self.scale[:, None, :]

    def covariances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self.matrix[:, first, second]


class Dense:
    def __init__(self, order: int) -> None:
        self.size, self.work = order**2, 10 * order**2 + order**3 / 30

    def gram(self, left: Jacobian, a: np.ndarray, right: Jacobian, b: np.ndarray) -> np.ndarray:
        """Aᵀ B + Bᵀ A at each point, from the entries of two matrices."""
        if left.dense and right.dense:
            product = a.mT @ b
        else:
            points = max(len(a), len(b))
            product = (left.matrix(a, points, apart=True).T @ right.matrix(b, points)).toarray(order="C")
            product = product.reshape(points, left.order, left.order)
        return (product + product.mT).reshape(len(product), -1)

    def factorised(self, values: np.ndarray) -> DenseFactor:
        return DenseFactor(values.reshape(len(values), -1, round(self.size**0.5)))


class Banded:
    """The layout of a band, followed by a border of full rows. Only the lower triangle is held."""

    def __init__(self, order: np.ndarray, inner: int, width: int) -> None:
        self.order, self.places, self.inner, self.width = order, np.argsort(order), inner, width
        self.border = len(order) - inner
        self.size = inner * (width + 1) + self.border * len(order)
        self.work = len(order) * (100 + 3 * (width + self.border) ** 2)
        self._collectors: dict[tuple[Jacobian, Jacobian], list[sparse.csr_array]] = {}

    def gram(self, left: Jacobian, a: np.ndarray, right: Jacobian, b: np.ndarray) -> np.ndarray:
        if (left, right) not in self._collectors:
            self._collectors[left, right] = [self._collector(left, c, right) for c in range(left.count)]
        products = ((a[:, :, c, None] * b).reshape(-1, b[0].size) for c in range(left.count))
        return sum(
            (x @ to for x, to in zip(products, self._collectors[left, right], strict=True)),
            np.zeros((1, self.size)),
        )

    def _collector(self, left: Jacobian, colour: int, right: Jacobian) -> sparse.csr_array:
        """Where the products of one colour of entries with all of another matrix's go."""
        first, second = self.places[left.columns[:, colour, None]], self.places[right.columns]
        low, high = np.minimum(first, second), np.maximum(first, second)
        banded = low * (self.width + 1) + high - low
        at = np.where(
            high < self.inner,
            banded,
            self.inner * (self.width + 1) + (high - self.inner) * len(self.order) + low,
        )
        used = left.used[:, colour, None] & right.used
        return sparse.csr_array(
            ((1.0 + (low == high))[used], (np.flatnonzero(used), at[used])), (at.size, self.size)
        )

    def factorised(self, values: np.ndarray) -> "BandedFactor":
        return BandedFactor(self, values)


class BandedFactor:
    """Of [[A, Bᵀ], [B, C]]: the band's factor L, then L⁻¹ Bᵀ, and the factor of what is left of C."""

    def __init__(self, layout: Banded, values: np.ndarray) -> None:
        self.layout, inner, points = layout, layout.inner, len(values)
        band = values[:, : inner * (layout.width + 1)].reshape(points, inner, -1)
        border = values[:, band[0].size :].reshape(points, layout.border, len(layout.order))
        scale = np.hstack([band[:, :, 0], np.einsum("bii->bi", border[:, :, inner:])]) ** -0.5
        below = np.minimum(np.arange(inner)[:, None] + np.arange(layout.width + 1), inner - 1)
        self.band = band * scale[:, :inner, None] * scale[:, below]
        for matrix in self.band:
            factor, failed = lapack.dpbtrf(matrix.T, lower=1)
            matrix[...] = np.nan if failed else factor.T
        border = border * scale[:, inner:, None] * scale[:, None, :]
        self.cross = self._solved(border[:, :, :inner].mT, "N")
        corner = border[:, :, inner:] + np.tril(border[:, :, inner:], -1).mT
        self.corner = algebra.cholesky(corner - self.cross.mT @ self.cross)
        self.scale = scale[:, layout.places]
        self.pivots = np.hstack([self.band[:, :, 0], np.einsum("bii->bi", self.corner)])[:, layout.places]
        self._inverse = np.zeros((points, inner, 0))

    def _solved(self, sides: np.ndarray, transposed: str) -> np.ndarray:
        if not sides.size:
            return sides
        sides = np.broadcast_to(sides, (len(self.band), *sides.shape[1:]))
        return np.array(
            [
                lapack.dtbtrs(a.T, b, uplo="L", trans=transposed)[0]
                for a, b in zip(self.band, sides, strict=True)
            ]
        )

    def colour(self, noise: np.ndarray) -> np.ndarray:
        inner = self.layout.inner
        last = algebra.solve_triangular(self.corner.mT, noise[:, inner:], lower=False)
        found = np.concatenate([self._solved(noise[:, :inner] - self.cross @ last, "T"), last], axis=1)
        return found[:, self.layout.places] * self.scale[:, :, None]

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        sides, inner = (self.scale * vectors)[:, self.layout.order, None], self.layout.inner
        first = self._solved(sides[:, :inner], "N")
        last = algebra.solve_triangular(self.corner, sides[:, inner:] - self.cross.mT @ first)
        return self.colour(np.concatenate([first, last], axis=1))[:, :, 0]

    @cached_property
    def _shared(self) -> np.ndarray:
        """The covariance is the band's inverse, plus this times its transpose."""
        return self.colour(np.eye(len(self.layout.order), self.layout.border, -self.layout.inner)[None])

    def _band_inverse(self, reach: int) -> np.ndarray:
        """The entries of A⁻¹ up to so many places from the diagonal."""
        width, (points, inner, _) = self.layout.width, self.band.shape
        if self._inverse.shape[2] <= reach:
            reach = max(reach, width)
            found = np.zeros((points, inner + width + 1, reach + 1))
            found[:, :inner, 0] = self.band[:, :, 0] ** -2.0
            ratios = self.band[:, :, None, 1:] / self.band[:, :, :1, None]
            steps, across = np.arange(1, width + 1)[:, None], np.arange(1, reach + 1)
            rows, gaps = np.minimum(steps, across), np.abs(steps - across)
            for i in range(inner - 1, -1, -1) if width else ():
                found[:, i, 1:] = row = -(ratios[:, i] @ found[:, i + rows, gaps])[:, 0]
                found[:, i, 0] -= (ratios[:, i, 0] * row[:, :width]).sum(axis=1)
            self._inverse = found
        return self._inverse

    def covariances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        first, second = np.broadcast_arrays(first, second)
        i, j = self.layout.places[first], self.layout.places[second]
        inside = (np.maximum(i, j) < self.layout.inner) & (i == j if not self.layout.width else True)
        low, gaps = np.minimum(i, j) * inside, np.abs(i - j) * inside
        found = self._band_inverse(int(gaps.max(initial=0)))[:, low, gaps] * inside
        found *= self.scale[:, first] * self.scale[:, second]
        for column in np.moveaxis(self._shared, 2, 0):
            found += column[:, first] * column[:, second]
        return found

    @cached_property
    def matrix(self) -> np.ndarray:
        each = np.arange(len(self.layout.order))
        return self.covariances(each[:, None], each)


Factor = DenseFactor | BandedFactor


def layout(order: int, pairs: Sequence[tuple[Jacobian, Jacobian]]) -> Dense | Banded:
    """The cheapest for a sum of products of some matrices."""
    best: Dense | Banded = Dense(order)
    if order < _LARGE or any(side.dense for pair in pairs for side in pair):
        return best
    graph = sum(
        (left.pattern.T @ right.pattern for left, right in pairs), sparse.eye_array(order, dtype=bool)
    )
    graph = sparse.csr_array(graph + graph.T)
    degrees = np.diff(graph.indptr)
    ranked = np.argsort(degrees, kind="stable")
    # The border is tried at each marked drop in the number of neighbours.
    drops = np.flatnonzero(np.diff(np.log(degrees[ranked])) > 0.2) + 1
    for inner in [order, *drops[drops > order / 2][-12:].tolist()]:
        kept = ranked[:inner]
        kept = kept[reverse_cuthill_mckee(graph[kept][:, kept], symmetric_mode=True)]
        width = int(np.abs(np.subtract(*graph[kept][:, kept].nonzero())).max())
        best = min(best, Banded(np.append(kept, ranked[inner:]), inner, width), key=lambda found: found.work)
    return best

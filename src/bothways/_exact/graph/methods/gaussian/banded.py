"""Precision matrices that are a narrow band but for a few full rows, as random walks and group effects give.

They are factorised, and the entries of their inverses found, in time linear in their order. With the band A
first, the matrix and its factor are

    [[A, Bᵀ],      [[L,  0],     where A = L Lᵀ, X = L⁻¹ Bᵀ,
     [B, C ]]       [Xᵀ, M]]     and M Mᵀ = C − Xᵀ X.

The methods are those of ``dense``, and the matrix is scaled to a unit diagonal in the same way.

Reference: Erisman and Tinney, "On computing certain elements of the inverse of a sparse matrix" (1975).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bothways._exact.graph.expr import algebra
from bothways._exact.graph.methods.gaussian.dense import DenseLayout
from bothways._exact.graph.methods.gaussian.jacobian import Jacobian

# Below this order a dense matrix is quick enough, and it can fall back on QR.
MIN_BANDED_ORDER = 160
# A border is tried wherever the log of the number of neighbours jumps by this much, up to so many times.
MARKED_JUMP, MAX_BORDERS = 0.2, 12


class BandedLayout:
    """The lower triangle of a band, followed by a border of full rows.

    Attributes
    ----------
    permutation, places
        The coordinate at each place in the matrix, and the place of each coordinate.
    inner, width, border
        The order of the band, its number of subdiagonals, and the number of full rows.
    """

    def __init__(self, permutation: np.ndarray, inner: int, width: int) -> None:
        self.permutation, self.places = permutation, np.argsort(permutation)
        self.order, self.inner, self.width = len(permutation), inner, width
        self.border = self.order - inner
        self.band_size = inner * (width + 1)
        self.size = self.band_size + self.border * self.order
        self.work = self.order * (100 + 3 * (width + self.border) ** 2)
        self.calls = self.order
        self._targets: dict[tuple[Jacobian, Jacobian], list[sparse.csr_array]] = {}

    def gram(self, left: Jacobian, a: np.ndarray, right: Jacobian, b: np.ndarray) -> np.ndarray:
        """Return Aᵀ B + Bᵀ A, shaped (point, size), from the entries of two Jacobians."""
        if (left, right) not in self._targets:
            self._targets[left, right] = [self._target(left, colour, right) for colour in range(left.count)]
        points = max(len(a), len(b))
        # SciPy multiplies with no copy if the points run along the last axis.
        a, b = (np.ascontiguousarray(np.moveaxis(entries, 0, -1)) for entries in (a, b))
        total = np.zeros((self.size, points))
        for colour, target in enumerate(self._targets[left, right]):
            total += target @ (a[:, colour, None] * b).reshape(-1, points)
        return total.T

    def _target(self, left: Jacobian, colour: int, right: Jacobian) -> sparse.csr_array:
        """Return the matrix that adds up the products of one colour of entries with all of another's."""
        first, second = self.places[left.columns[:, colour, None]], self.places[right.columns]
        column, row = np.minimum(first, second), np.maximum(first, second)
        in_band = column * (self.width + 1) + row - column
        in_border = self.band_size + (row - self.inner) * self.order + column
        slots = np.where(row < self.inner, in_band, in_border)
        is_used = left.is_used[:, colour, None] & right.is_used
        counts = np.where(row == column, 2.0, 1.0)[is_used]
        return sparse.csr_array((counts, (slots[is_used], np.flatnonzero(is_used))), (self.size, slots.size))

    def factorise(self, entries: np.ndarray) -> "BandedCholesky":
        """Return the factor of precisions shaped (point, size)."""
        inner, points = self.inner, len(entries)
        band = entries[:, : self.band_size].reshape(points, inner, self.width + 1)
        border = entries[:, self.band_size :].reshape(points, self.border, self.order)
        scale = np.hstack([band[:, :, 0], np.einsum("bii->bi", border[:, :, inner:])]) ** -0.5
        rows = np.minimum(np.arange(inner)[:, None] + np.arange(self.width + 1), inner - 1)
        band = band * scale[:, :inner, None] * scale[:, rows]
        if self.width:
            for matrix in band:
                factor, has_failed = lapack.dpbtrf(matrix.T, lower=1)
                matrix[...] = np.nan if has_failed else factor.T
        border = border * scale[:, inner:, None] * scale[:, None, :]
        cross = _solve_band(band, border[:, :, :inner].mT, "N")
        corner = border[:, :, inner:] + np.tril(border[:, :, inner:], -1).mT
        corner = algebra.cholesky(corner - cross.mT @ cross)
        return BandedCholesky(self, scale[:, self.places], band, cross, corner)


@dataclass(frozen=True, eq=False)
class BandedCholesky:
    """L is the ``band``, shaped (point, column, subdiagonal); X is the ``cross``, and M the ``corner``."""

    layout: BandedLayout
    scale: np.ndarray
    band: np.ndarray
    cross: np.ndarray
    corner: np.ndarray
    _inverses: dict[int, np.ndarray] = field(default_factory=dict)

    @cached_property
    def pivots(self) -> np.ndarray:
        return np.hstack([self.band[:, :, 0], np.einsum("bii->bi", self.corner)])[:, self.layout.places]

    def solve(self, vectors: np.ndarray) -> np.ndarray:
        inner = self.layout.inner
        sides = (self.scale * vectors)[:, self.layout.permutation, None]
        first = _solve_band(self.band, sides[:, :inner], "N")
        last = algebra.solve_triangular(self.corner, sides[:, inner:] - self.cross.mT @ first)
        return self.correlate(np.concatenate([first, last], axis=1))[:, :, 0]

    def correlate(self, normals: np.ndarray) -> np.ndarray:
        inner = self.layout.inner
        last = algebra.solve_triangular(self.corner.mT, normals[:, inner:], lower=False)
        first = _solve_band(self.band, normals[:, :inner] - self.cross @ last, "T")
        return np.concatenate([first, last], axis=1)[:, self.layout.places] * self.scale[:, :, None]

    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        inner = self.layout.inner
        scaled = (deviations / self.scale[:, :, None])[:, self.layout.permutation]
        first = self.cross @ scaled[:, inner:]
        for gap in range(self.layout.width + 1):
            first[:, : inner - gap] += self.band[:, : inner - gap, gap, None] * scaled[:, gap:inner]
        return np.concatenate([first, self.corner.mT @ scaled[:, inner:]], axis=1)

    @cached_property
    def covariance(self) -> np.ndarray:
        every = np.arange(self.layout.order)
        return self.covariances(every[:, None], every)

    def covariances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        first, second = np.broadcast_arrays(first, second)
        i, j = self.layout.places[first], self.layout.places[second]
        is_inside = np.maximum(i, j) < self.layout.inner
        if not self.layout.width:
            is_inside &= i == j
        columns, gaps = np.minimum(i, j) * is_inside, np.abs(i - j) * is_inside
        result = self._band_inverse(int(gaps.max(initial=0)))[:, columns, gaps] * is_inside
        result *= self.scale[:, first] * self.scale[:, second]
        for loading in np.moveaxis(self._border_loadings, 2, 0):
            result += loading[:, first] * loading[:, second]
        return result

    @cached_property
    def _border_loadings(self) -> np.ndarray:
        """The covariance is the band's inverse, plus this times its transpose."""
        return self.correlate(np.eye(self.layout.order, self.layout.border, -self.layout.inner)[None])

    def _band_inverse(self, reach: int) -> np.ndarray:
        """Return the entries of A⁻¹ up to at least so many places from the diagonal: (point, column, gap)."""
        if (farthest := max(self._inverses, default=-1)) >= reach:
            return self._inverses[farthest]
        width, inner = self.layout.width, self.layout.inner
        reach = max(reach, width)
        inverse = np.zeros((len(self.band), inner + width + 1, reach + 1))
        inverse[:, :inner, 0] = self.band[:, :, 0] ** -2.0
        ratios = self.band[:, :, None, 1:] / self.band[:, :, :1, None]
        down, across = np.arange(1, width + 1)[:, None], np.arange(1, reach + 1)
        columns, gaps = np.minimum(down, across), np.abs(down - across)
        for i in reversed(range(inner if width else 0)):
            inverse[:, i, 1:] = row = -(ratios[:, i] @ inverse[:, i + columns, gaps])[:, 0]
            inverse[:, i, 0] -= (ratios[:, i, 0] * row[:, :width]).sum(axis=1)
        self._inverses.clear()
        self._inverses[reach] = inverse
        return inverse


def _solve_band(band: np.ndarray, sides: np.ndarray, transpose: str) -> np.ndarray:
    """Return L⁻¹ b, or L⁻ᵀ b if ``transpose`` is "T", for columns shaped (point, inner, column)."""
    sides = np.broadcast_to(sides, (len(band), *sides.shape[1:]))
    if band.shape[2] == 1 or not sides.size:
        return sides / band[:, :, :1]
    pairs = zip(band, sides, strict=True)
    return np.array([lapack.dtbtrs(a.T, b, uplo="L", trans=transpose)[0] for a, b in pairs])


def cheapest_layout(order: int, pairs: Sequence[tuple[Jacobian, Jacobian]]) -> DenseLayout | BandedLayout:
    """Return the layout that needs least work for a sum of products of some pairs of matrices."""
    layouts: list[DenseLayout | BandedLayout] = [DenseLayout(order)]
    if order < MIN_BANDED_ORDER or any(side.is_dense for pair in pairs for side in pair):
        return layouts[0]
    links = sum(
        (left.pattern.T @ right.pattern for left, right in pairs), sparse.eye_array(order, dtype=bool)
    )
    links = sparse.csr_array(links + links.T)
    neighbours = np.diff(links.indptr)
    ranked = np.argsort(neighbours, kind="stable")
    jumps = np.flatnonzero(np.diff(np.log(neighbours[ranked])) > MARKED_JUMP) + 1
    for inner in [order, *jumps[jumps > order / 2][-MAX_BORDERS:].tolist()]:
        band = ranked[:inner]
        band = band[reverse_cuthill_mckee(links[band][:, band], symmetric_mode=True)]
        rows, columns = links[band][:, band].nonzero()
        layouts.append(
            BandedLayout(np.append(band, ranked[inner:]), inner, int(np.abs(rows - columns).max()))
        )
    return min(layouts, key=lambda layout: layout.work)

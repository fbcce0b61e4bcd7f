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
from bothways._exact.graph.methods.gaussian.dense import DenseCholesky, DenseLayout
from bothways._exact.graph.methods.gaussian.jacobian import Jacobian

# Below this order a dense matrix is as quick.
MIN_BANDED_ORDER = 48
# A border is tried wherever the log of the number of neighbours jumps by this much, up to so many times.
MARKED_JUMP, MAX_BORDERS = 0.2, 12
# A sweep through the rounds at all points together beats LAPACK if a round has this many columns in all, and
# the band is no wider than this.
MIN_SWEPT_COLUMNS, MAX_SWEPT_WIDTH = 300, 3


class BandedLayout:
    """The lower triangle of a band, followed by a border of full rows.

    Attributes
    ----------
    permutation, places
        The coordinate at each place in the matrix, and the place of each coordinate.
    inner, width, border
        The order of the band, its number of subdiagonals, and the number of full rows.
    rounds
        The band falls into independent blocks. These are the first columns of all, the second, and so on.
    """

    def __init__(self, permutation: np.ndarray, links: sparse.csr_array) -> None:
        """``links`` says which entries of the band may be other than zero, in the order of the matrix."""
        (rows, columns), inner = links.nonzero(), links.shape[0]
        width = int(np.abs(rows - columns).max())
        self.permutation, self.places = permutation, np.argsort(permutation)
        self.order, self.inner, self.width = len(permutation), inner, width
        self.border = self.order - inner
        self.band_size = inner * (width + 1)
        self.size = self.band_size + self.border * self.order
        self.work = self.order * (100 + 3 * (width + self.border) ** 2)
        self.calls = self.order
        self._links = links
        self._targets: dict[tuple[Jacobian, Jacobian], list[sparse.csr_array]] = {}

    @cached_property
    def rounds(self) -> list[np.ndarray]:
        rows, columns = self._links.nonzero()
        every = np.arange(self.inner)
        lowest = every.copy()
        np.maximum.at(lowest, columns, rows)
        is_first = np.append(True, np.maximum.accumulate(lowest)[:-1] < every[1:])
        depths = every - np.maximum.accumulate(every * is_first)
        return np.split(np.argsort(depths, kind="stable"), np.cumsum(np.bincount(depths))[:-1])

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
        band = self._factorise_band(band, scale)
        border = border * scale[:, inner:, None] * scale[:, None, :]
        cross = self.solve_band(band, border[:, :, :inner].mT, "N")
        corner = border[:, :, inner:] + np.tril(border[:, :, inner:], -1).mT
        corner = algebra.cholesky(corner - cross.mT @ cross)
        return BandedCholesky(self, scale[:, self.places], band, cross, corner)

    def _is_swept(self, points: int) -> bool:
        return self.width <= MAX_SWEPT_WIDTH and points * self.inner >= MIN_SWEPT_COLUMNS * len(self.rounds)

    def _factorise_band(self, band: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """Return L, or NaN, from A before it is scaled. Both are shaped (point, column, subdiagonal)."""
        inner, width = self.inner, self.width
        rows = np.minimum(np.arange(inner)[:, None] + np.arange(width + 1), inner - 1)
        if not (width and self._is_swept(len(band))):
            band = band * scale[:, :inner, None] * scale[:, rows]
            for matrix in band if width else ():
                factor, has_failed = lapack.dpbtrf(matrix.T, lower=1)
                matrix[...] = np.nan if has_failed else factor.T
            return band
        swept, scale = np.zeros((inner + width, width + 1, len(band))), np.ascontiguousarray(scale.T)
        swept[:inner] = band.transpose(1, 2, 0) * scale[:inner, None] * scale[rows]
        for i in self.rounds:
            swept[i] = columns = swept[i] / np.sqrt(swept[i, :1])
            for gap in range(1, width + 1):
                swept[i + gap, : width + 1 - gap] -= columns[:, gap, None] * columns[:, gap:]
        swept[:, :, ~(swept[:inner, 0] > 0).all(axis=0)] = np.nan
        return swept[:inner].transpose(2, 0, 1)

    def solve_band(self, band: np.ndarray, sides: np.ndarray, transpose: str) -> np.ndarray:
        """Return L⁻¹ b, or L⁻ᵀ b if ``transpose`` is "T", for columns shaped (point, inner, column)."""
        sides = np.broadcast_to(sides, (len(band), *sides.shape[1:]))
        if not (self.width and sides.size):
            return sides / band[:, :, :1]
        if not self._is_swept(len(band)):
            pairs = zip(band, sides, strict=True)
            return np.array([lapack.dtbtrs(a.T, b, uplo="L", trans=transpose)[0] for a, b in pairs])
        lower, gaps = band.transpose(1, 2, 0)[:, :, None], range(1, self.width + 1)
        result = np.zeros((self.inner + self.width, sides.shape[2], len(band)))
        result[: self.inner] = sides.transpose(1, 2, 0)
        if transpose == "T":
            for i in reversed(self.rounds):
                rest = result[i]
                for gap in gaps:
                    rest -= lower[i, gap] * result[i + gap]
                result[i] = rest / lower[i, 0]
        else:
            for i in self.rounds:
                result[i] = solved = result[i] / lower[i, 0]
                for gap in gaps:
                    result[i + gap] -= lower[i, gap] * solved
        return result[: self.inner].transpose(2, 0, 1)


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
        first = self.layout.solve_band(self.band, sides[:, :inner], "N")
        last = algebra.solve_triangular(self.corner, sides[:, inner:] - self.cross.mT @ first)
        return self.correlate(np.concatenate([first, last], axis=1))[:, :, 0]

    def correlate(self, normals: np.ndarray) -> np.ndarray:
        inner = self.layout.inner
        last = algebra.solve_triangular(self.corner.mT, normals[:, inner:], lower=False)
        first = self.layout.solve_band(self.band, normals[:, :inner] - self.cross @ last, "T")
        return np.concatenate([first, last], axis=1)[:, self.layout.places] * self.scale[:, :, None]

    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        inner = self.layout.inner
        scaled = (deviations / self.scale[:, :, None])[:, self.layout.permutation]
        first = self.cross @ scaled[:, inner:]
        for gap in range(self.layout.width + 1):
            first[:, : inner - gap] += self.band[:, : inner - gap, gap, None] * scaled[:, gap:inner]
        return np.concatenate([first, self.corner.mT @ scaled[:, inner:]], axis=1)

    def replaced(self, points: np.ndarray, lower: np.ndarray) -> "PatchedCholesky":
        return PatchedCholesky(self, points, DenseCholesky(self.scale[points], lower))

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
        band = np.moveaxis(self.band, 0, -1)  # The sweep is quicker with the points along the last axis.
        inverse = np.zeros((inner + width + 1, reach + 1, len(self.band)))
        inverse[:inner, 0] = 1 / band[:, 0] ** 2
        ratios = np.divide(band[:, 1:], band[:, :1], order="C")
        down, across = np.arange(1, width + 1)[:, None], np.arange(1, reach + 1)
        columns, gaps = np.minimum(down, across), np.abs(down - across)
        for i in reversed(self.layout.rounds if width else []):
            rows = -np.einsum("idp,idap->iap", ratios[i], inverse[i[:, None, None] + columns, gaps])
            inverse[i, 1:] = rows
            inverse[i, 0] -= (ratios[i] * rows[:, :width]).sum(axis=1)
        inverse = np.moveaxis(inverse, -1, 0)
        self._inverses.clear()
        self._inverses[reach] = inverse
        return inverse


@dataclass(frozen=True, eq=False)
class PatchedCholesky:
    """A banded factor, for which a dense one stands in at some rising ``points``."""

    banded: BandedCholesky
    points: np.ndarray
    dense: DenseCholesky

    @property
    def scale(self) -> np.ndarray:
        return self.banded.scale

    @cached_property
    def pivots(self) -> np.ndarray:
        return self._patched(self.banded.pivots.copy(), self.dense.pivots)

    def correlate(self, normals: np.ndarray) -> np.ndarray:
        return self._patched(self.banded.correlate(normals), self.dense.correlate(normals[self.points]))

    def whiten(self, deviations: np.ndarray) -> np.ndarray:
        return self._patched(self.banded.whiten(deviations), self.dense.whiten(deviations[self.points]))

    def loadings(self, slopes: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The points must be among those of the dense factor."""
        return self.dense.loadings(slopes, np.searchsorted(self.points, points))

    @cached_property
    def covariance(self) -> np.ndarray:
        every = np.arange(self.banded.layout.order)
        return self.covariances(every[:, None], every)

    def covariances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self._patched(self.banded.covariances(first, second), self.dense.covariances(first, second))

    def _patched(self, result: np.ndarray, patch: np.ndarray) -> np.ndarray:
        result[self.points] = patch
        return result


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
        layouts.append(BandedLayout(np.append(band, ranked[inner:]), links[band][:, band]))
    return min(layouts, key=lambda layout: layout.work)

"""The mode of a quadratic, and the Cholesky factor of its precision, at a batch of points.

The normal equations are solved first. Where they lose digits, one step of iterative refinement follows. Where
they lose most of them, as in the neck of a funnel, a sum of squares is solved by QR with its rows sorted by
size, which loses half as many.

Reference: Björck, "Numerical methods for least squares problems" (1996).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import algebra, nodes
from bothways._exact.graph.expr.degrees import Degrees
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.methods.gaussian.banded import (
    BandedCholesky,
    BandedLayout,
    PatchedCholesky,
    cheapest_layout,
)
from bothways._exact.graph.methods.gaussian.dense import DenseCholesky, DenseLayout
from bothways._exact.graph.methods.gaussian.jacobian import Jacobian
from bothways._exact.graph.methods.gaussian.quadratic import Product

# The relative error of a few operations in double precision.
ROUNDING = 4 * np.finfo(float).eps
# Past these relative errors the mode is refined, QR takes over, and the precision is as good as singular.
REFINE_FROM, QR_FROM, SINGULAR_FROM = 1e-12, 1e-9, 0.02
# The smallest pivot understates the error of QR by up to this factor.
QR_MARGIN = 10
# QR is dense, so from this order it is too slow to stand in for a banded factor.
TOO_LARGE_FOR_QR = 160
# A batch is sized for many arrays of its width, and QR keeps only a few. So they count for this share of it.
QR_SHARE = 1 / 8
# No machine is quicker than this, so that a hopeless factorisation is refused before it begins.
SECONDS_PER_NUMBER = 1e-10
# The numbers in one batch of matrices that are written out in full.
BATCH_SIZE = 10**6
# Up to this many numbers, a Hessian kept for each element gives the whole by one quick matrix product.
MAX_ROW_GRAMS = 2**15

Entries = dict[Node, np.ndarray]
Cholesky = DenseCholesky | BandedCholesky | PatchedCholesky


@dataclass(frozen=True, eq=False)
class LinearSolution:
    """The solution at each point. ``mean`` is shaped (point, order), and the flags (point,)."""

    mean: np.ndarray
    cholesky: Cholesky
    is_solved: np.ndarray
    is_from_qr: np.ndarray
    has_overflowed: np.ndarray


class System:
    """A sum of products, as a function of some coordinates joined end to end."""

    def __init__(
        self, products: list[Product], inputs: Sequence[Node], degree: Degrees, budget: Budget
    ) -> None:
        self.products, self.inputs, self.degree, self.budget = products, inputs, degree, budget
        self.order = sum(source.size for source in inputs)
        self._jacobians: dict[Node, Jacobian] = {}
        self._joins: dict[tuple[Node, ...], Node] = {}
        self._fixed_grams: dict[Product, np.ndarray] = {}
        self._fixed_row_grams: dict[Product, np.ndarray] = {}
        self._parts = Program(dict.fromkeys(node for p in products for node in (p.weight, *p.sides)))

    def jacobian(self, node: Node) -> Jacobian:
        """Return the matrix of a linear node."""
        if node not in self._jacobians:
            is_varying = self.degree.varies(node)
            self._jacobians[node] = Jacobian(node, self.inputs, self.budget, is_varying=is_varying)
        return self._jacobians[node]

    def joined(self, parts: tuple[Node, ...]) -> Node:
        """Return some nodes joined end to end. It is the same node each time, so its matrix is kept."""
        if parts not in self._joins:
            self._joins[parts] = nodes.join(parts)
        return self._joins[parts]

    @cached_property
    def sides(self) -> list[Jacobian]:
        return list(dict.fromkeys(self.jacobian(side) for p in self.products for side in p.sides))

    @cached_property
    def layout(self) -> DenseLayout | BandedLayout:
        pairs = [(self.jacobian(left), self.jacobian(right)) for _, left, right in self.products if right]
        return cheapest_layout(self.order, pairs)

    @cached_property
    def cost(self) -> tuple[float, float]:
        """The work and the width of one point. QR may take over at any, and does so at many in a search."""
        layout, dense = self.layout, DenseLayout(self.order)
        if not self._has_qr:
            return layout.work, layout.size
        return dense.work, max(layout.size, QR_SHARE * dense.size)

    def solve(self, values: Values, points: int) -> LinearSolution:
        """Return the mode and the factor, given values of the other inputs."""
        entries = {side.node: side.entries(values) for side in self.sides}
        at_zero = self._evaluate(values, np.zeros((1, self.order)))
        precision = np.zeros((points, self.layout.size))
        for product in self.products:
            if product.right:
                precision -= self._gram(product, product.right, at_zero[product.weight], entries)
        has_overflowed = ~np.isfinite(precision.sum(axis=1))
        self.budget.tick(ahead=self.layout.work * SECONDS_PER_NUMBER, work=self.layout.work)
        cholesky = self.layout.factorise(precision)

        mean = cholesky.solve(self._gradient(at_zero, entries, points))
        error = ROUNDING / cholesky.pivots.min(axis=1) ** 2
        if (error > REFINE_FROM).any():  # Residuals at the mode are small, and give back the digits lost.
            mean += cholesky.solve(self._gradient(self._evaluate(values, mean), entries, points))

        is_from_qr = ~(error < QR_FROM) & np.isfinite(cholesky.scale).all(axis=1) & ~has_overflowed
        is_from_qr &= self._has_qr
        if not is_from_qr.any():
            return LinearSolution(mean, cholesky, error < SINGULAR_FROM, is_from_qr, has_overflowed)

        lowers = []
        for batch in batches(is_from_qr, self.order * sum(side.node.size for side in self.sides)):
            self.budget.tick()
            lower, mean[batch] = self._by_qr(batch, at_zero, entries, cholesky.scale[batch])
            error[batch] = QR_MARGIN * ROUNDING / np.einsum("bii->bi", lower).min(axis=1)
            lowers.append(lower)
        patched = cholesky.replaced(np.flatnonzero(is_from_qr), np.concatenate(lowers))
        return LinearSolution(mean, patched, error < SINGULAR_FROM, is_from_qr, has_overflowed)

    @cached_property
    def _has_qr(self) -> bool:
        is_affordable = isinstance(self.layout, DenseLayout) or self.order < TOO_LARGE_FOR_QR
        return is_affordable and all(product.is_square for product in self.products)

    def _evaluate(self, values: Values, vectors: np.ndarray) -> Entries:
        """Return every weight and side, shaped (point, element), at vectors shaped (point, order)."""
        parts = self._parts({**values, **nodes.split_vectors(self.inputs, vectors[:, None])})
        return {node: nodes.flat(x)[:, 0] for node, x in zip(self._parts.outputs, parts, strict=True)}

    def _gradient(self, parts: Entries, entries: Entries, points: int) -> np.ndarray:
        gradient = np.zeros((points, self.order))
        for weight, left, right in self.products:
            if right is None:
                slopes = [(left, parts[weight])]
            elif right is left:
                slopes = [(left, 2 * parts[weight] * parts[left])]
            else:
                slopes = [(left, parts[weight] * parts[right]), (right, parts[weight] * parts[left])]
            for side, slope in slopes:
                slope = np.broadcast_to(slope, (points, side.size))
                gradient += self.jacobian(side).pull_back(entries[side], slope)
        return gradient

    def _gram(self, product: Product, other: Node, weights: np.ndarray, entries: Entries) -> np.ndarray:
        """Return the Hessian of a product. As much of it as no other input affects is kept."""
        left, right = self.jacobian(product.left), self.jacobian(other)
        has_one_weight = product.weight.size == 1
        has_fixed_sides = not (left.is_varying or right.is_varying)
        has_fixed_weights = has_one_weight or not product.weight.inputs
        if has_fixed_sides and not has_fixed_weights:
            row_grams = self._row_grams(product, left, right, entries)
            if row_grams is not None:
                return weights @ row_grams
        if (gram := self._fixed_grams.get(product)) is None:
            weighted = entries[left.node] if has_one_weight else entries[left.node] * weights[:, :, None]
            gram = self.layout.gram(left, weighted, right, entries[right.node])
            if has_fixed_sides and has_fixed_weights and np.isfinite(gram).all():
                self._fixed_grams[product] = gram
        return gram * weights if has_one_weight else gram

    def _row_grams(
        self, product: Product, left: Jacobian, right: Jacobian, entries: Entries
    ) -> np.ndarray | None:
        """Return the Hessian of each unweighted element, shaped (element, size), if that is small."""
        is_small = isinstance(self.layout, DenseLayout) and product.left.size * self.order**2 <= MAX_ROW_GRAMS
        if is_small and product not in self._fixed_row_grams:
            a, b = (side.full(entries[side.node])[0] for side in (left, right))
            outer = a[:, :, None] * b[:, None, :]
            if np.isfinite(outer).all():
                self._fixed_row_grams[product] = (outer + outer.mT).reshape(len(outer), -1)
        return self._fixed_row_grams.get(product)

    def _by_qr(
        self, batch: np.ndarray, at_zero: Entries, entries: Entries, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the factor and the mode of a sum of squares, at some of the points."""
        blocks = []
        for weight, side, _ in self.products:
            weights, offset, slopes = (at(x, batch) for x in (at_zero[weight], at_zero[side], entries[side]))
            jacobian = self.jacobian(side)
            if weight.size == 1 and not jacobian.is_varying and side.size > 2 * self.order:
                rotation, slopes = jacobian.qr  # A tall matrix is shortened once, for all points.
                offset = offset @ rotation
            else:
                slopes = jacobian.full(slopes)
            offset = np.broadcast_to(offset, (len(batch), offset.shape[1]))
            blocks.append(np.sqrt(-2 * weights)[..., None] * np.dstack([slopes * scale[:, None], offset]))
        lacking = max(self.order - sum(block.shape[1] for block in blocks), 0)
        rows = np.concatenate([*blocks, np.zeros((len(batch), lacking, self.order + 1))], axis=1)
        ranks = np.argsort(-np.abs(rows[..., :-1]).max(axis=2), axis=1)
        upper = np.linalg.qr(rows[np.arange(len(batch))[:, None], ranks], mode="r")[:, : self.order]
        upper *= np.sign(np.einsum("bii->bi", upper[..., :-1]))[..., None]
        mode = algebra.solve_triangular(upper[..., :-1], upper[..., -1:], lower=False)[..., 0]
        return upper[..., :-1].mT, -scale * mode


def at(array: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Return an array at some of the points, unless it is the same at all."""
    return array[batch] if len(array) > 1 else array


def batches(is_chosen: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Yield the chosen points, a few at a time, if each needs so many numbers."""
    points = np.flatnonzero(is_chosen)
    length = max(1, BATCH_SIZE // max(size, 1))
    for first in range(0, len(points), length):
        yield points[first : first + length]

"""The rule for variables in which the log density is quadratic, given the others.

With precision P and mode m, the integral over n of them is p(m) (2π)^(n/2) / √det P. The form is proved from
the graph, so it does not matter how the model is written. The density at m is the model's own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bothways._core.errors import listing
from bothways._exact.graph import precision
from bothways._exact.graph.expr import algebra, nodes
from bothways._exact.graph.expr.degrees import Degrees
from bothways._exact.graph.expr.nodes import Node, Program, Values, constant
from bothways._exact.graph.jacobian import Jacobian, assigned
from bothways._exact.graph.precision import DenseFactor, Factor
from bothways._exact.graph.quadratics import products
from bothways._exact.graph.reading import Variable, total, touching
from bothways._exact.graph.rule import Misfit, Setting

_EPSILON = 4 * np.finfo(float).eps
# Past this relative error, a precision matrix is as good as singular.
_SINGULAR = 0.02
# Past this one, a sum of squares is solved by QR, as it must be in the neck of a funnel.
_ILL = 1e-9
# No machine is quicker than this, so that a hopeless factorisation is refused before it begins.
_SECONDS_PER_NUMBER = 1e-10


def claim(candidates: Sequence[Variable], setting: Setting) -> "Gaussian | None":
    def quadratic(variables: Sequence[Variable]) -> bool:
        degree = Degrees([v.coordinate for v in variables])
        terms = [term.node for term in touching(setting.terms, variables) if term.role != "guard"]
        return all(degree(v.value) == 1 for v in variables) and all(degree(term) <= 2 for term in terms)

    chosen = [v for v in candidates if not v.discrete and quadratic([v])]
    if not quadratic(chosen):
        each, chosen = sorted(chosen, key=lambda v: -v.coordinate.size), []
        for variable in each:
            setting.budget.tick()
            chosen += [variable] * quadratic([*chosen, variable])
    return Gaussian(chosen, setting) if chosen else None


class Gaussian:
    method = "Gaussian"

    def __init__(self, variables: list[Variable], setting: Setting) -> None:
        self.variables, self.terms, self.budget = (
            variables,
            touching(setting.terms, variables),
            setting.budget,
        )
        self.inputs = [v.coordinate for v in variables]
        self.order, self.degree = sum(x.size for x in self.inputs), Degrees(self.inputs)
        self.density = Program(term.node for term in self.terms)
        self._jacobians: dict[Node, Jacobian] = {}
        self._grams: dict[int, np.ndarray] = {}
        self.budget.hold(100 * self.order, f"a Gaussian block of {self.order:,} dimensions")
        self._products = products([t.node for t in self.terms if t.role != "guard"], self.degree)
        self._parts = Program(node or constant(1.0) for product in self._products for node in product)
        self._sides = list(
            dict.fromkeys(self.jacobian(side) for p in self._products for side in p[1:] if side)
        )
        pairs = [(self.jacobian(left), self.jacobian(right)) for _, left, right in self._products if right]
        self.layout = precision.layout(self.order, pairs)
        self.work: float = 3 * self.density.work + self.layout.work + sum(side.work for side in self._sides)
        self.steps = self.density.calls + self.order * isinstance(self.layout, precision.Banded)
        self.width: float = max(self.density.width, self.layout.size, *(side.width for side in self._sides))

    def jacobian(self, node: Node) -> Jacobian:
        if node not in self._jacobians:
            self._jacobians[node] = Jacobian(node, self.inputs, self.budget, varying=self.degree.varies(node))
        return self._jacobians[node]

    def at(self, given: Values, vectors: np.ndarray) -> dict[Node, np.ndarray]:
        return {**given, **assigned(self.inputs, vectors)}

    def condition(self, given: Values, points: int) -> "Normal":
        self.budget.hold(
            (6 + len(self._products)) * self.layout.size, f"a Gaussian block of {self.order:,} dimensions"
        )
        entries = {side.node: side.entries(given) for side in self._sides}
        parts = [nodes.flat(x)[:, 0] for x in self._parts(self.at(given, np.zeros((1, 1, self.order))))]
        values = np.zeros((points, self.layout.size))
        for i, (weight, left, right) in enumerate(self._products):
            if right:
                values -= self._gram(i, weight, parts[3 * i], (left, right), entries)
        self.budget.tick(ahead=self.layout.work * _SECONDS_PER_NUMBER)
        factor = self.layout.factorised(values)
        scale, pivots = factor.scale, factor.pivots

        def step(parts: list[np.ndarray]) -> np.ndarray:
            gradient = np.zeros((points, self.order))
            for i, (_, left, right) in enumerate(self._products):
                weight, a, b = parts[3 * i : 3 * i + 3]
                for side, other in [(left, b)] if right in (None, left) else [(left, b), (right, a)]:
                    slope = np.broadcast_to(weight * (1 + (right is left)) * other, (points, side.size))
                    gradient += self.jacobian(side).pulled(entries[side], slope)
            return factor.solve(gradient)

        mean, rounding = step(parts), _EPSILON / pivots.min(axis=1) ** 2
        if (rounding > 1e-12).any():  # Residuals at the mode are small, and give back the digits lost.
            mean += step([nodes.flat(x)[:, 0] for x in self._parts(self.at(given, mean[:, None]))])
        rotated = np.zeros(points, bool)
        if isinstance(factor, DenseFactor) and all(left is right for _, left, right in self._products):
            rotated = ~(rounding < _ILL) & np.isfinite(scale).all(axis=1)
            ill, size = np.flatnonzero(rotated), self.order * sum(side.node.size for side in self._sides)
            for at in np.array_split(ill, min(len(ill), 1 + len(ill) * size // 10**6)) if len(ill) else ():
                self.budget.tick()
                factor.lower[at], mean[at] = self._rotated(at, parts, entries, scale[at])
                rounding[at] = _EPSILON / pivots[at].min(axis=1) * 10
        solved = rounding < _SINGULAR
        peak = total(self.density(self.at(given, np.where(solved[:, None], mean, 0.0)[:, None])))[:, 0]
        log = peak + self.order * math.log(2 * math.pi) / 2 + np.log(scale / pivots).sum(axis=1)
        return Normal(self, given, np.where(solved, log, np.nan), peak, mean, factor, rotated)

    def _rotated(
        self, at: np.ndarray, parts: list[np.ndarray], entries: dict[Node, np.ndarray], scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the mode at some points, by QR, which loses half as many digits as Cholesky does."""
        blocks = [np.zeros((len(at), self.order, self.order + 1))]
        for i, (weight, side, _) in enumerate(self._products):
            weights, offset, slopes = (
                x[at] if len(x) > 1 else x for x in (*parts[3 * i : 3 * i + 2], entries[side])
            )
            jacobian = self.jacobian(side)
            if weight.size == 1 and not jacobian.varying and side.size > 2 * self.order:
                offset, slopes = offset @ jacobian.qr[0], jacobian.qr[1]
            else:
                slopes = jacobian.full(slopes)
            offset = np.broadcast_to(offset, (len(at), offset.shape[1]))
            blocks.append(np.sqrt(-2 * weights)[..., None] * np.dstack([slopes * scale[:, None], offset]))
        rows = np.concatenate(blocks, axis=1)
        order = np.argsort(-np.abs(rows[..., :-1]).max(axis=2), axis=1)
        upper = np.linalg.qr(rows[np.arange(len(at))[:, None], order], mode="r")[:, : self.order]
        upper *= np.sign(np.einsum("bii->bi", upper[..., :-1]))[..., None]
        mode = algebra.solve_triangular(upper[..., :-1], upper[..., -1:], lower=False)[..., 0]
        return upper[..., :-1].mT, -scale * mode

    def _gram(
        self,
        i: int,
        weight: Node,
        weights: np.ndarray,
        sides: tuple[Node, Node],
        entries: dict[Node, np.ndarray],
    ) -> np.ndarray:
        left, right = map(self.jacobian, sides)
        scalar = weight.size == 1
        if (gram := self._grams.get(i)) is None:
            weighted = entries[left.node] if scalar else entries[left.node] * weights[:, :, None]
            gram = self.layout.gram(left, weighted, right, entries[right.node])
            fixed = not (left.varying or right.varying) and (scalar or not weight.inputs)
            if fixed and np.isfinite(gram).all():
                self._grams[i] = gram
        return gram * weights if scalar else gram

    def fault(self) -> str:
        """Why there may be no integral."""
        flat = [v.name for v in self.variables if v.family == "Flat"]
        if flat:
            return (
                f"the posterior is improper: the data do not determine {listing(flat)}, whose prior is "
                "flat, or do so too weakly for double precision; give it a proper prior, or centre the "
                "predictors"
            )
        return (
            f"the precision matrix of {listing(v.name for v in self.variables)} is singular in double "
            "precision; centre and scale the predictors, or narrow the priors"
        )


@dataclass(eq=False)
class Normal:
    block: Gaussian
    given: Values
    log: np.ndarray
    peak: np.ndarray
    mean: np.ndarray
    factor: Factor
    rotated: np.ndarray  # Whether the factor came from QR.

    @property
    def centre(self) -> Values:
        return assigned(self.block.inputs, self.mean[:, None])

    @property
    def rounding(self) -> np.ndarray:
        variances = self.factor.covariances(*[np.arange(self.block.order)] * 2)
        inflation = (variances / self.factor.scale**2) ** np.where(self.rotated, 0.5, 1)[:, None]
        return _EPSILON * (inflation + np.abs(self.mean) / np.sqrt(variances)).sum(axis=1)

    def moments(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """The means and sds of a node that is linear in the block."""
        jacobian, factor = self.block.jacobian(node), self.factor
        mean = nodes.rows(jacobian.program({**self.given, **self.centre})[0], len(self.mean))
        entries, variances = jacobian.entries(self.given), np.zeros(mean.shape)
        if jacobian.dense:
            self.block.budget.hold(
                4 * self.mean.size * self.block.order, "the covariance of the Gaussian block"
            )
            variances += np.einsum("...ij,...ij->...i", entries @ factor.matrix, entries)
        for colour, columns in enumerate(() if jacobian.dense else jacobian.columns.T):
            covariances = factor.covariances(columns[:, None], jacobian.columns)
            variances += entries[..., colour] * (covariances * entries).sum(axis=2)
        ill = np.flatnonzero(self.rotated)  # There those sums would cancel.
        if len(ill) and isinstance(factor, DenseFactor) and (jacobian.dense or jacobian.count > 1):
            for at in np.array_split(
                ill, min(len(ill), 1 + len(ill) * node.size * self.block.order // 10**6)
            ):
                slopes = jacobian.full(entries[at] if len(entries) > 1 else entries) * factor.scale[at, None]
                variances[at] = (algebra.solve_triangular(factor.lower[at], slopes.mT) ** 2).sum(axis=1)
        return mean, np.sqrt(np.maximum(variances, 0))

    def covariance(self, node: Node, chosen: np.ndarray) -> np.ndarray:
        """Of a few elements of a node that is linear in the block."""
        jacobian = self.block.jacobian(node)
        entries = jacobian.entries(self.given)[:, chosen]
        if jacobian.dense:
            return entries @ self.factor.matrix @ entries.mT
        columns = jacobian.columns[chosen]
        covariances = self.factor.covariances(columns[:, :, None, None], columns)
        return np.einsum("...ic,...icjd,...jd->...ij", entries, covariances, entries)

    def confirm(self, rng: np.random.Generator) -> None:
        """Compare with the model's density far into the tails, where a condition on the block would show."""
        noise = rng.standard_normal((1, self.block.order, 4)) * [1, 3, 8, 8]
        noise = np.concatenate([noise, -noise], axis=2)
        steps = self.factor.colour(noise).mT
        found = total(self.block.density(self.block.at(self.given, self.mean[:, None] + steps)))
        fall = (noise**2).sum(axis=1) / 2
        allowed = (1e-7 + 1e3 * self.rounding[:, None]) * (1 + fall) + 1e-12 * np.abs(self.peak[:, None])
        if not (np.abs(found + fall - self.peak[:, None]) <= allowed)[np.isfinite(self.log)].all():
            raise Misfit(self.block)

"""The normal law that the latents of a hierarchy nearly have, at each value of its scales.

A centred hierarchy has no joint mode, and one that is not centred has a misleading one. But the latents
meet the scales only in a few nodes that are linear or quadratic in them, such as ``sigma * z`` and a normal
prior. Those nodes are kept as they are. The rest of the log density is replaced by its mean slope and
curvature in them, which leaves a quadratic in the latents, centred or not.

Reference: Opper and Archambeau, "The variational Gaussian approximation revisited" (2009).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from bothways._exact.graph.expr import algebra, kernels, nodes
from bothways._exact.graph.expr.degrees import Degrees
from bothways._exact.graph.expr.distinct import compacted
from bothways._exact.graph.expr.gradient import Gradient
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.methods.importance.surface import DIFFERENCE_STEP
from bothways._exact.graph.model.factor_graph import GraphVariable, Role

# A node in which latents meet scales is kept if it has at most this many elements for each latent.
_ELEMENTS_PER_LATENT = 2
_PRODUCTS = ("mul", "truediv", "matmul", "solve", "switch")
# The curvature is averaged over as many points as this much work pays for, up to so many.
_CURVATURE_WORK, _MOST_CURVATURES = 3e8, 32
# It is read over this many sds of each element, or at least this share of the element's size.
_CURVATURE_STEP, _LEAST_STEP = 0.5, 1e-6
# So that the precision is never singular, the latents get a prior this many sds wide, and its diagonal is
# raised by this share. A pivot below this is mostly that.
_VAGUE, _RIDGE, _LEAST_PIVOT = 100.0, 1e-13, 1e-5


@dataclass
class _Cut:
    """Nodes through which alone some latents reach the factors, and what scales add to the linear ones."""

    linear: list[Node] = field(default_factory=list)
    quadratic: list[Node] = field(default_factory=list)
    offsets: list[Node] = field(default_factory=list)


class Hierarchy:
    """An integrand's variables, as latents and the scales that they depend on.

    Attributes
    ----------
    latent_axes, scale_axes
        Their places among the integrand's axes. There are no scales unless the model is a hierarchy.
    """

    def __init__(self, integrand: Integrand) -> None:
        self.integrand, variables = integrand, integrand.graph.variables
        factors = [factor for factor in integrand.graph.factors if factor.role is not Role.GUARD]
        self.terms = compacted([factor.node for factor in factors])
        self._owners = [factor.owner for factor in factors]
        chosen: list[GraphVariable] = []
        order = sorted(variables, key=lambda v: (v.is_transformed, -v.coordinate.size, -variables.index(v)))
        for variable in order:
            integrand.budget.tick()
            if not self._is_scale(variable, chosen):
                chosen.append(variable)
        self.cut = self._cut(chosen)
        self.latents = [v.coordinate for v in variables if v in chosen]
        self.scales = [v.coordinate for v in variables if v not in chosen]
        is_latent = np.array([variable in chosen for variable in integrand.axes])
        self.latent_axes, self.scale_axes = np.flatnonzero(is_latent), np.flatnonzero(~is_latent)

    def _is_scale(self, variable: GraphVariable, latents: Sequence[GraphVariable]) -> bool:
        """Return whether a node of the latents' cut would have a higher degree if a variable joined them."""
        cut, inputs = self._cut(latents), [latent.coordinate for latent in latents]
        before, after = Degrees(inputs), Degrees([*inputs, variable.coordinate])
        return any(after(node) > before(node) for node in (*cut.linear, *cut.quadratic))

    def _cut(self, latents: Sequence[GraphVariable]) -> _Cut:
        degree, names = Degrees([v.coordinate for v in latents]), {v.name for v in latents}
        largest = _ELEMENTS_PER_LATENT * sum(variable.coordinate.size for variable in latents)
        cut, seen = _Cut(), set()
        # Only in a prior is the density taken to be linear in a quadratic part, as Student's t nearly is.
        waiting = [
            (term, owner in names or degree(term) == 2)
            for term, owner in zip(self.terms, self._owners, strict=True)
        ]
        while waiting:
            node, may_be_quadratic = waiting.pop()
            if node in seen or node.is_integer or not degree(node):
                continue
            seen.add(node)
            others = [arg for arg in node.args if arg.inputs and not degree(arg)]
            is_meeting = node.kind in _PRODUCTS and others and node.size <= largest
            if node.kind == "check":
                waiting.append((node.args[1], may_be_quadratic))
            elif degree(node) == 2 and may_be_quadratic:
                cut.quadratic.append(node)
            elif degree(node) == 1 and (node.kind == "input" or is_meeting):
                cut.linear.append(node)
            else:
                waiting += [(arg, may_be_quadratic) for arg in node.args]
                if degree(node) == 1 and node.kind not in _PRODUCTS:
                    cut.offsets += [arg for arg in map(_unmoved, others) if arg.size <= largest]
        cut.offsets = [node for node in dict.fromkeys(cut.offsets) if not node.is_integer]
        return cut

    @cached_property
    def sources(self) -> list[Node]:
        return [*self.cut.linear, *self.cut.offsets, *self.cut.quadratic]

    @cached_property
    def gradient(self) -> Gradient:
        return Gradient(self.terms, self.sources)

    @cached_property
    def linear(self) -> Program:
        return Program([*self.cut.linear, *self.cut.offsets])

    @cached_property
    def width(self) -> float:
        """The most numbers that the normal law holds in one array, at one value of the scales."""
        probed = [
            node.size for node in nodes.ancestors(self.sources) if not node.inputs.isdisjoint(self.latents)
        ]
        return max(
            Program(self.sources).width, (len(self.latent_axes) + 1) * max(len(self.latent_axes), *probed)
        )

    @cached_property
    def work(self) -> float:
        """For the normal law at one value of the scales."""
        order, rows = len(self.latent_axes), sum(node.size for node in self.cut.linear)
        varying = [
            node.size + node.work
            for node in nodes.ancestors(self.sources)
            if not (node.inputs.isdisjoint(self.scales) or node.inputs.isdisjoint(self.latents))
        ]
        return 2 * order * sum(varying) + order**2 * (10 + (order + rows) / nodes.FLOPS_PER_UNIT)


@dataclass(frozen=True, eq=False)
class Normals:
    """A normal law at each point. Its precision P has S P S = L Lᵀ, with S the diagonal matrix of ``sds``.

    ``is_sound`` is false where rounding has spoilt it. It is a law all the same.
    """

    means: np.ndarray
    sds: np.ndarray
    lower: np.ndarray
    is_sound: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = ((part.means, part.sds, part.lower, part.is_sound) for part in parts)
        return cls(*map(np.concatenate, zip(*columns, strict=True)))

    @cached_property
    def log_volumes(self) -> np.ndarray:
        """Shaped (point, 1)."""
        return np.log(self.sds / np.einsum("pii->pi", self.lower)).sum(axis=1, keepdims=True)

    def forward(self, scores: np.ndarray) -> np.ndarray:
        """Return the latents at standard normal scores. Both are shaped (point, probe, axis)."""
        deviations = algebra.solve_triangular(self.lower.mT, scores.mT, lower=False).mT
        return self.means[:, None] + self.sds[:, None] * deviations

    def backward(self, latents: np.ndarray) -> np.ndarray:
        return (latents - self.means[:, None]) / self.sds[:, None] @ self.lower


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A quadratic that stands for the log density.

    Attributes
    ----------
    origin
        The mean of the linear nodes and then of the offsets, joined end to end.
    slopes
        Of the log density in the linear nodes, at the origin.
    curvature
        How fast those slopes fall, shaped (element of the origin, element of the linear nodes).
    quadratic
        The gradient of the quadratic nodes, each weighted by the log density's slope in it.
    centre, sds
        Of the latents.
    """

    hierarchy: Hierarchy
    origin: np.ndarray
    slopes: np.ndarray
    curvature: np.ndarray
    quadratic: Gradient
    centre: np.ndarray
    sds: np.ndarray

    @classmethod
    def fitted(cls, hierarchy: Hierarchy, points: np.ndarray) -> Self:
        """Return the one for some equally likely points, which are shaped (point, axis)."""
        cut, integrand = hierarchy.cut, hierarchy.integrand
        values = {**Resolution().values, **integrand.values(points)}
        known = _joined(Program(hierarchy.sources)(values), len(points))[:, 0]
        rows, moved = (sum(n.size for n in each) for each in (cut.linear, hierarchy.linear.outputs))
        origin = known.mean(axis=0)
        steps = np.maximum(_CURVATURE_STEP * known.std(axis=0), _LEAST_STEP * (np.abs(origin) + _LEAST_STEP))

        def slopes_at(count: int, offsets: np.ndarray) -> np.ndarray:
            """Return the slopes at the first points plus some offsets, shaped (point, offset, element)."""
            gradient, result = hierarchy.gradient, np.empty((count, len(offsets), len(origin)))
            fine = list(nodes.split_vectors(hierarchy.sources, DIFFERENCE_STEP * steps[None, None]).values())
            for batch in integrand.budget.batches(count * len(offsets), gradient.width, gradient.calls):
                at, shift = np.divmod(np.arange(batch.start, batch.stop), len(offsets))
                given = nodes.split_vectors(hierarchy.sources, (known[at] + offsets[shift])[:, None])
                parts = gradient({**Resolution().values, **integrand.values(points[at]), **given}, fine)[1]
                result[at, shift] = _joined(parts, len(at))[:, 0]
            return result

        affordable = _CURVATURE_WORK / hierarchy.gradient.work
        count = int(np.clip(affordable / (2 * moved + 1), 1, min(_MOST_CURVATURES, len(points))))
        offsets = np.eye(moved, len(origin)) * steps
        falls = slopes_at(count, -offsets) - slopes_at(count, offsets)
        curvature = _finite_mean(falls)[:, :rows] / (2 * steps[:moved, None])
        scaled = steps[:rows, None] * curvature[:rows] * steps[:rows]
        sizes, axes = np.linalg.eigh(scaled + scaled.T)
        curvature[:rows] = (axes * np.maximum(sizes / 2, 0)) @ axes.T / np.outer(steps[:rows], steps[:rows])

        count = int(np.clip(affordable, min(_MOST_CURVATURES, len(points)), len(points)))
        slopes = slopes_at(count, np.zeros((1, len(origin))))[:, 0]
        slopes[:, :rows] += (known - origin)[:count, :moved] @ curvature
        slopes = _finite_mean(slopes)
        weights = nodes.split_vectors(cut.quadratic, slopes[None, None, moved:])
        terms = [nodes.elementwise("mul", node, nodes.constant(x[0, 0])) for node, x in weights.items()]
        latents = points[:, hierarchy.latent_axes]
        quadratic = Gradient(terms, hierarchy.latents)
        return cls(
            hierarchy, origin[:moved], slopes[:rows], curvature, quadratic, latents.mean(0), latents.std(0)
        )

    def given(self, scales: np.ndarray) -> Normals:
        """Return the law of the latents at some scales, which are shaped (point, axis)."""
        hierarchy, order, rows = self.hierarchy, len(self.sds), len(self.slopes)
        probes = np.vstack([np.zeros(order), np.diag(self.sds)])[None]
        values: Values = {
            **Resolution().values,
            **nodes.split_vectors(hierarchy.scales, scales[:, None]),
            **nodes.split_vectors(hierarchy.latents, probes),
        }
        # In units of the latents' sds: the slopes at zero, and the precision.
        slopes = np.tile(self.centre / self.sds / _VAGUE**2, (len(scales), 1))
        precisions = np.tile(np.eye(order) / _VAGUE**2, (len(scales), 1, 1))
        if hierarchy.cut.quadratic:
            probed = _joined(self.quadratic(values)[1], 1) * self.sds
            slopes += probed[:, 0]
            precisions += probed[:, :1] - probed[:, 1:]
        if rows:
            parts, count = hierarchy.linear(values), len(hierarchy.cut.linear)
            probed = _joined(parts[:count], 1)
            jacobians = probed[:, 1:] - probed[:, :1]
            gaps = _joined([part[:, :1] for part in parts], 1)[:, 0] - self.origin
            slopes += (jacobians @ (self.slopes - gaps @ self.curvature)[..., None])[..., 0]
            precisions += jacobians @ self.curvature[:rows] @ jacobians.mT

        units = (np.einsum("pii->pi", precisions) * (1 + _RIDGE)) ** -0.5
        precisions *= units[:, :, None] * units[:, None]
        np.einsum("pii->pi", precisions)[:] = 1
        lower = algebra.cholesky(precisions)
        means = self.sds * units * algebra.solve_from_cholesky(lower, units * slopes)
        has_failed = ~np.isfinite(means).all(axis=1)
        means[has_failed], units[has_failed], lower[has_failed] = self.centre, 1, np.eye(order)
        is_sound = ~has_failed & (np.einsum("pii->pi", lower).min(axis=1) > _LEAST_PIVOT)
        return Normals(means, self.sds * units, lower, is_sound)


def _unmoved(node: Node) -> Node:
    """Return the node that another only repeats or rearranges."""
    while node.kind in ("take", "reshape"):
        node = node.args[0]
    return node


def _joined(values: Sequence[np.ndarray], count: int) -> np.ndarray:
    """Return some values end to end, shaped (point, probe, element), with at least so many points."""
    joined = kernels.concatenate(*values)
    return np.broadcast_to(joined, (max(count, len(joined)), *joined.shape[1:]))


def _finite_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean along the first axis of the values that are finite, or 0 if none is."""
    is_finite = np.isfinite(values)
    return np.where(is_finite, values, 0).sum(axis=0) / np.maximum(is_finite.sum(axis=0), 1)

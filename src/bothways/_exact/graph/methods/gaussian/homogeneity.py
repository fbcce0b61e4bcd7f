"""Proofs of how a Gaussian block's answer depends on a scale x, such as a variance that is also unknown.

Write the coordinates as u = xᵐ v. Suppose that, in each independent group, all that depends on v is xᵖ
times a quadratic that is free of x. Then the mode of v is free of x too, and its spread is proportional to
x^(-p/2). So the mean of u goes as xᵐ and its deviations as x^(m - p/2). The log integral is the factors at
a fixed v, plus a multiple of log x.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.forms import UNKNOWN, Form, Prover, facts, places
from bothways._exact.graph.expr.nodes import Node
from bothways._exact.graph.methods.gaussian.quadratic import Product

# The values of m for a centred variable, and for one that is multiplied by an sd. The scale is then a
# variance or a precision.
EXPONENTS = (0.0, -0.5, 0.5)
# So many choices of an exponent for each variable are tried, which is all of them for three variables.
MAX_CHOICES = 27


@dataclass(frozen=True)
class Scaling:
    """The form of the log integral, and of each coordinate's mean and of its deviation from that."""

    left: Form
    means: dict[Node, Form]
    deviations: dict[Node, Form]


class Homogeneity:
    """The rules for a step's nodes. Each is given the forms of the conditional, and then of the scope."""

    def __init__(
        self,
        products: Sequence[Product],
        inputs: Sequence[Node],
        factors: Sequence[Node],
        scope: Sequence[Node],
        budget: Budget,
    ) -> None:
        self._products, self._inputs, self._budget = products, inputs, budget
        self._factors, self._scope = factors, scope
        self._latest: tuple[Sequence[Form], Scaling | None] = ((), None)

    def left_form(self, prover: Prover, forms: Sequence[Form]) -> Form:
        scaling = self._scaling(prover, forms)
        return scaling.left if scaling else UNKNOWN

    def mean_form(self, coordinate: Node, prover: Prover, forms: Sequence[Form]) -> Form:
        scaling = self._scaling(prover, forms)
        return scaling.means[coordinate] if scaling else UNKNOWN

    def sd_form(self, part: Node, arguments: Sequence[Node], prover: Prover, forms: Sequence[Form]) -> Form:
        """Return the form of the sd of a linear node with no constant part, which the arguments set."""
        if not (scaling := self._scaling(prover, forms)):
            return UNKNOWN
        known = dict(zip(arguments, forms[1:], strict=True)) | scaling.deviations
        return prover.power(prover.assuming(known).places(part))

    def _scaling(self, prover: Prover, forms: Sequence[Form]) -> Scaling | None:
        forms = forms[1 : 1 + len(self._scope)]
        if forms != self._latest[0]:
            self._latest = forms, self._search(prover, dict(zip(self._scope, forms, strict=True)))
        return self._latest[1]

    def _search(self, prover: Prover, known: dict[Node, Form]) -> Scaling | None:
        inputs = self._inputs
        weights = prover.assuming(known).places(self._joined[0])
        if weights is None:
            return None
        # If a group's coordinates are to be rescaled, it is by the element that its weights depend on.
        rows, groups = self._groups
        elements = np.full(rows.shape[0], float(places.NO_ELEMENT))
        members, columns = rows.nonzero()
        np.maximum.at(elements, members, weights[0, 0, columns])
        uniform = [(exponent,) * len(inputs) for exponent in EXPONENTS]
        mixed = islice(product(EXPONENTS, repeat=len(inputs)), MAX_CHOICES)
        for choice in dict.fromkeys([*uniform, *mixed]):
            self._budget.tick()
            means = places.build(elements[groups], np.repeat(choice, [source.size for source in inputs]))
            if scaling := self._prove(prover, known, means):
                return scaling
        return None

    def _prove(self, prover: Prover, known: dict[Node, Form], means: np.ndarray) -> Scaling | None:
        """Return the scaling, if the quadratic is homogeneous when the coordinates have some places."""

        def split(where: np.ndarray) -> dict[Node, Form]:
            parts = nodes.split_vectors(self._inputs, where)
            return {source: prover.power(part) for source, part in parts.items()}

        rows, groups = self._groups
        inner = prover.assuming(known | split(means))
        quadratics = places.summed(inner.places(self._joined[1]), rows)
        if quadratics is None:
            return None
        deviations = places.multiplied([means, places.raised(quadratics[:, :, groups], -0.5)])
        if deviations is None:
            return None
        terms = facts.union([prover.power(deviations).logs, *(inner(node).terms for node in self._factors)])
        return Scaling(Form(terms=terms), split(means), split(deviations))

    @cached_property
    def _joined(self) -> tuple[Node, Node]:
        """The weight of every element of every product, and the element itself."""
        products = self._products
        weights = [nodes.broadcast(p.weight, p.left.shape) for p in products]
        elements = [nodes.elementwise("mul", p.weight, *p.sides) for p in products]
        empty = nodes.constant(np.zeros(1))
        return nodes.join([empty, *weights]), nodes.join([empty, *elements])

    @cached_property
    def _groups(self) -> tuple[sparse.csr_array, np.ndarray]:
        """The products' elements (columns) in each independent group (rows), and each coordinate's group."""
        (pattern,) = dependence([self._joined[1]], self._inputs)
        count, labels = connected_components(
            sparse.block_array([[None, pattern], [pattern.T, None]]), directed=False
        )
        rows = np.flatnonzero(np.diff(pattern.indptr))
        members = sparse.csr_array(
            (np.ones(len(rows)), (labels[rows], rows)), shape=(count, pattern.shape[0])
        )
        return members, labels[pattern.shape[0] :]

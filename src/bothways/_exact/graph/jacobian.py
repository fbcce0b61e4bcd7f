"""The matrix of a node that is linear in the Gaussian block."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import dependence, nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values

# A step so long that the node's constant part is lost in rounding, which leaves the slope exact.
_FAR = 2.0**400
# A matrix with more than this share of its entries in use is quicker to treat as dense.
_DENSE = 1 / 6
_MOST_PROBED = 2**21


def assigned(inputs: Sequence[Node], vectors: np.ndarray) -> dict[Node, np.ndarray]:
    """Vectors along the last of three axes, cut into values for some inputs."""
    found, start = {}, 0
    for node in inputs:
        found[node] = vectors[:, :, start : start + node.size].reshape(vectors.shape[:2] + node.shape)
        start += node.size
    return found


class Jacobian:
    """Entries are shaped (point, row, colour), and ``columns`` says where each lies."""

    def __init__(self, node: Node, inputs: Sequence[Node], budget: Budget, *, varying: bool) -> None:
        self.node, self.inputs, self.varying, self.budget = node, inputs, varying, budget
        self.order, self.program = sum(x.size for x in inputs), Program([node])
        self._fixed: np.ndarray | None = None
        pattern = dependence.dependence([node], inputs)[0] if self.order > 6 else None
        if pattern is None or np.diff(pattern.indptr).max(initial=0) > _DENSE * self.order:
            self.dense, self.colour, self.count = True, np.arange(self.order), self.order
        else:
            self.dense, self.colour = False, dependence.colours(pattern)
            self.count = int(self.colour.max()) + 1
            slots, self.pattern = dependence.slots(pattern, self.colour), pattern
            # An entry that is not in use is zero, and is put beside one that is.
            self.used, self.columns = (
                slots >= 0,
                np.where(slots < 0, slots.max(axis=1, initial=0)[:, None], slots),
            )
        budget.hold(3 * node.size * self.count, "the design matrix of the Gaussian block")
        self.width = node.size * (self.count if varying else 1)
        self.work = self.program.work * self.count + node.size * self.count**2 / 8 if varying else node.size

    def entries(self, given: Values) -> np.ndarray:
        if self._fixed is not None:
            return self._fixed
        if not self.varying:  # Any point will do at which the constant part is finite.
            finite = np.isfinite(self._at(given, np.zeros((1, self.order)))).all(axis=(1, 2))
            given = {node: x[[finite.argmax()]] if len(x) > 1 else x for node, x in given.items()}
        base = self._at(given, np.zeros((1, self.order)))
        step, parts = max(1, _MOST_PROBED // (len(base) * self.program.width)), [base[:, :0]]
        for first in range(0, self.count, step):
            self.budget.tick()
            probes = _FAR * (np.arange(first, min(first + step, self.count))[:, None] == self.colour)
            slopes = (self._at(given, probes) - base) / _FAR
            parts.append(np.broadcast_to(slopes, (len(slopes), len(probes), self.node.size)))
        entries = np.concatenate(parts, axis=1).mT
        if not self.varying and np.isfinite(entries).all():
            self._fixed = entries = np.ascontiguousarray(entries)
        return entries

    def _at(self, given: Values, vectors: np.ndarray) -> np.ndarray:
        return nodes.flat(self.program({**given, **assigned(self.inputs, vectors[None])})[0])

    def matrix(self, entries: np.ndarray, points: int, *, apart: bool = False) -> sparse.csr_array:
        """The matrices of several points, one below another, and with ``apart`` in columns of their own."""
        shape = (points, *entries.shape[1:])
        columns = self.colour if self.dense else self.columns
        shifts = np.arange(points)[:, None, None] * self.order * apart
        parts = np.broadcast_to(entries, shape).flatten(), np.broadcast_to(columns + shifts, shape).flatten()
        starts = np.arange(points * shape[1] + 1) * shape[2]
        size = points * shape[1], self.order * (points if apart else 1)
        return sparse.csr_array((*parts, starts), shape=size)

    def full(self, entries: np.ndarray) -> np.ndarray:
        """The matrix at each point."""
        if self.dense:
            return entries
        self.budget.hold(
            4 * len(entries) * self.node.size * self.order, "the design matrix of the Gaussian block"
        )
        found = np.zeros((*entries.shape[:2], self.order))
        found[:, np.nonzero(self.used)[0], self.columns[self.used]] = entries[:, self.used]
        return found

    @cached_property
    def qr(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a matrix that does not vary."""
        assert self._fixed is not None
        return np.linalg.qr(self.full(self._fixed)[0])

    @cached_property
    def _collector(self) -> sparse.csr_array:
        size = self.columns.size
        return sparse.csr_array(
            (np.ones(size), self.columns.ravel(), np.arange(size + 1)), (size, self.order)
        )

    def pulled(self, entries: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Jᵀ v at each point."""
        if self.dense:
            return vectors @ entries[0] if len(entries) == 1 else (vectors[:, None] @ entries)[:, 0]
        products = entries * vectors[:, :, None]
        return products.reshape(len(products), -1) @ self._collector

"""The matrix of a node that is linear in the Gaussian block.

Columns that share no row are given one *colour*, and are all found by one evaluation of the node.

Reference: Curtis, Powell and Reid, "On the estimation of sparse Jacobian matrices" (1974).
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import dependence, nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values

# A step so long that the node's constant part is lost in rounding, which leaves the slope exact.
FAR = 2.0**400
# A matrix with more than this share of its entries in use is quicker to treat as dense.
DENSE_SHARE = 1 / 6
# With so few columns, finding the pattern costs more than it can save.
FEW_COLUMNS = 6
# The most numbers that one array holds while slopes are read.
MAX_PROBED = 2**21

DESIGN = "the design matrix of the Gaussian block"


def slopes(
    program: Program, inputs: Sequence[Node], colours: np.ndarray, values: Values, budget: Budget
) -> Iterator[list[np.ndarray]]:
    """Yield the slopes of some linear nodes along a few colours at a time, shaped (point, colour, ...)."""

    def evaluate(vectors: np.ndarray) -> list[np.ndarray]:
        return program({**values, **nodes.split_vectors(inputs, vectors[None])})

    offsets = evaluate(np.zeros((1, len(colours))))
    count = colours.max(initial=-1) + 1
    batch = max(1, int(MAX_PROBED // (max(map(len, offsets)) * program.width)))
    for first in range(0, count, batch):
        budget.tick()
        steps = FAR * (np.arange(first, min(first + batch, count))[:, None] == colours)
        changes = [(far * 1.0 - offset) / FAR for far, offset in zip(evaluate(steps), offsets, strict=True)]
        yield [np.broadcast_to(x, (len(x), len(steps), *x.shape[2:])) for x in changes]


class Jacobian:
    """The slopes of a linear node. Its *entries* are shaped (point, row, colour).

    Attributes
    ----------
    is_varying
        Whether the slopes depend on any other input. If not, they are read once.
    is_dense
        Whether every column has a colour of its own. If not, the next three are set.
    pattern
        Which entries of the matrix may be other than zero.
    columns, is_used
        The column of each row and colour, and whether the row has that colour at all.
    """

    def __init__(self, node: Node, inputs: Sequence[Node], budget: Budget, *, is_varying: bool) -> None:
        self.node, self.inputs, self.budget, self.is_varying = node, inputs, budget, is_varying
        self.order = sum(source.size for source in inputs)
        self.program = Program([node])
        self._fixed_entries: np.ndarray | None = None
        self.is_dense = True
        self.colours = np.arange(self.order)
        if self.order > FEW_COLUMNS:
            self.pattern = dependence.dependence([node], inputs)[0]
            self.is_dense = np.diff(self.pattern.indptr).max(initial=0) > DENSE_SHARE * self.order
        if not self.is_dense:
            self.colours = dependence.colours(self.pattern)
            slots = dependence.slots(self.pattern, self.colours)
            self.is_used = slots >= 0
            # An entry that is not in use is zero, and is put beside one that is.
            self.columns = np.where(self.is_used, slots, slots.max(axis=1, initial=0)[:, None])
        self.count = int(self.colours.max(initial=-1)) + 1
        budget.hold(3 * node.size * self.count, DESIGN)
        self.width = node.size * self.count if is_varying else node.size
        self.work = (
            self.program.work * self.count + node.size * self.count**2 / 8 if is_varying else node.size
        )

    def entries(self, values: Values) -> np.ndarray:
        """Return the entries at some values of the other inputs. Fixed ones have a single point."""
        if self._fixed_entries is not None:
            return self._fixed_entries
        if not self.is_varying:  # Any point will do at which the constant part is finite.
            offset = self.evaluate(values, np.zeros((1, self.order)))
            point = np.isfinite(offset).all(axis=1).argmax()
            values = {node: x[[point]] if len(x) > 1 else x for node, x in values.items()}
        batches = slopes(self.program, self.inputs, self.colours, values, self.budget)
        parts = [nodes.flat(part) for (part,) in batches] or [np.zeros((1, 0, self.node.size))]
        entries = np.concatenate(parts, axis=1).mT
        if not self.is_varying and np.isfinite(entries).all():
            self._fixed_entries = entries = np.ascontiguousarray(entries)
        return entries

    def evaluate(self, values: Values, vectors: np.ndarray) -> np.ndarray:
        """Return the node, shaped (point, row), at vectors of the block shaped (point, column)."""
        (value,) = self.program({**values, **nodes.split_vectors(self.inputs, vectors[:, None])})
        return nodes.flat(value)[:, 0]

    def stacked(self, entries: np.ndarray, points: int, *, is_diagonal: bool = False) -> sparse.csr_array:
        """Return the matrices of several points, one below another or as the blocks of a diagonal."""
        shape = (points, *entries.shape[1:])
        columns = self.colours if self.is_dense else self.columns
        if is_diagonal:
            columns = columns + np.arange(points)[:, None, None] * self.order
        starts = np.arange(points * self.node.size + 1) * self.count
        parts = np.broadcast_to(entries, shape).flatten(), np.broadcast_to(columns, shape).flatten(), starts
        width = self.order * points if is_diagonal else self.order
        return sparse.csr_array(parts, shape=(points * self.node.size, width))

    def full(self, entries: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return some rows of the matrix, shaped (point, row, column)."""
        entries = entries[:, rows]
        if self.is_dense:
            return entries
        self.budget.hold(4 * len(entries) * entries.shape[1] * self.order, DESIGN)
        is_used = self.is_used[rows]
        matrix = np.zeros((*entries.shape[:2], self.order))
        matrix[:, np.nonzero(is_used)[0], self.columns[rows][is_used]] = entries[:, is_used]
        return matrix

    @cached_property
    def qr(self) -> tuple[np.ndarray, np.ndarray]:
        """The QR decomposition of a matrix that does not vary, once its entries have been read."""
        assert self._fixed_entries is not None
        return np.linalg.qr(self.full(self._fixed_entries)[0])

    def pull_back(self, entries: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Return Jᵀ v, shaped (point, column), for vectors shaped (point, row)."""
        if self.is_dense:
            return vectors @ entries[0] if len(entries) == 1 else (vectors[:, None] @ entries)[:, 0]
        products = np.multiply(entries.T, np.ascontiguousarray(vectors.T), order="C")
        return (self._column_sums @ products.reshape(-1, products.shape[2])).T

    @cached_property
    def _column_sums(self) -> sparse.csr_array:
        """The matrix that adds up entries, listed colour by colour, into their columns."""
        size = self.columns.size
        return sparse.csr_array(
            (np.ones(size), (self.columns.T.ravel(), np.arange(size))), (self.order, size)
        )

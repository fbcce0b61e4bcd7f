"""The coefficients of factors that are proved to be linear in the members' statistics.

Each element of a factor is evaluated at a base and at a few probes, and a small linear system gives its
coefficients. The probes are so extreme that each statistic in turn outweighs the others, so the units of the
data do not matter. Units that share no element of a factor have one *colour*, and are probed together.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import dependence, nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.methods.conjugate.members import Member

# The relative error of a factor's value, and that of a coefficient whose factor's parts cancel.
ROUNDING, CANCELLATION = 8 * np.finfo(float).eps, 1e-13
# A coefficient whose error may pass this share of its size, or of 1, is no longer counted as exact.
EXACT_UNTIL = 1e-9
# The arrays as large as all the probed values that exist at once.
COPIES = 4


class Coefficients:
    """Reads what some factors add to the members' parameters."""

    def __init__(self, members: Sequence[Member], factors: Sequence[Node], budget: Budget) -> None:
        self._members, self._budget = members, budget
        rows = nodes.join([nodes.constant([0.0]), *factors])
        self._program = Program([rows])
        self._starts = np.cumsum([0, *(member.units for member in members)])

        families = list(dict.fromkeys(member.family for member in members))
        kinds = np.repeat([families.index(member.family) for member in members], np.diff(self._starts))
        units = np.repeat(np.arange(len(kinds)), np.array([family.size for family in families])[kinds])
        in_unit = sparse.csr_array((np.ones(len(units), bool), (np.arange(len(units)), units)))
        pattern = dependence.dependence([rows], [m.variable.value for m in members])[0] @ in_unit
        self._colours = dependence.colours(pattern, kinds)
        self._slots = dependence.slots(pattern, self._colours)
        self._families = [families[kinds[np.argmax(self._colours == c)]] for c in range(self._slots.shape[1])]
        # The base comes first, and then the probes of each colour in turn.
        self._firsts = 1 + np.cumsum([0, *(len(family.offset) for family in self._families)])
        self._probes: dict[Node, np.ndarray] = {}

        count = int(self._firsts[-1])
        self.work = count * (self._program.work + len(units))
        self.width = count * max(self._program.width, rows.size, len(units))
        self.calls = self._program.calls + len(self._families)

    def read(self, values: Values, points: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return what is added to each member, shaped (point, unit, count), and bounds on the errors."""
        self._budget.hold(COPIES * self.width, "the likelihood of the conjugate variables")
        self._probes = self._probes or {
            m.variable.value: self._lay_out(i) for i, m in enumerate(self._members)
        }
        (rows,) = self._program({**values, **self._probes})
        rows = np.broadcast_to(rows, (len(rows), self._firsts[-1], rows.shape[2]))
        totals = [np.zeros((m.units, 2, len(rows), len(m.family.offset))) for m in self._members]
        for colour, units in enumerate(self._slots.T):
            used = np.flatnonzero(units >= 0)
            parts, units = self._solve(rows, colour, used), units[used]
            owners = np.searchsorted(self._starts, units, side="right") - 1
            for i in np.unique(owners):
                mine = np.flatnonzero(owners == i)
                places = units[mine] - self._starts[i], mine
                adder = sparse.csr_array((np.ones(len(mine)), places), shape=(len(totals[i]), len(used)))
                totals[i] += (adder @ parts.reshape(len(used), -1)).reshape(totals[i].shape)
        spread = [np.broadcast_to(x.transpose(1, 2, 0, 3), (2, points, len(x), x.shape[3])) for x in totals]
        return [x[0] for x in spread], [x[1] for x in spread]

    def _lay_out(self, place: int) -> np.ndarray:
        """Return a member's value at the base and at every probe."""
        member = self._members[place]
        colours = self._colours[self._starts[place] : self._starts[place + 1]]
        base, *probes = member.family.probes
        values = np.tile(base, (self._firsts[-1], member.units, 1))
        units = np.flatnonzero(colours >= 0)
        for i, probe in enumerate(probes):
            values[self._firsts[colours[units]] + i, units] = probe
        return member.to_value(values[None])

    def _solve(self, rows: np.ndarray, colour: int, used: np.ndarray) -> np.ndarray:
        """Return the coefficients of one colour in some rows, and their errors: (row, 2, point, count)."""
        reader = self._families[colour].reader
        base = rows[:, 0, used].T[..., None]
        probed = np.moveaxis(rows[:, self._firsts[colour] : self._firsts[colour + 1], used], 2, 0)
        # A row that is impossible is so at every value, and adds nothing.
        is_impossible = (base == -np.inf) & (probed == -np.inf).all(axis=2, keepdims=True)
        base, probed = (np.where(is_impossible, 0.0, x) for x in (base, probed))
        coefficients = _times(probed - base, reader)
        errors = ROUNDING * _times(np.abs(probed) + np.abs(base), np.abs(reader))
        # Counts, half counts and zeros come out exact.
        halves = np.round(2 * coefficients) / 2
        is_half = np.abs(coefficients - halves) <= np.maximum(errors, CANCELLATION * np.abs(halves))
        errors = np.where(errors > EXACT_UNTIL * (1 + np.abs(coefficients)), errors, 0.0)
        return np.stack([np.where(is_half, halves, coefficients), errors], axis=1)


def _times(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return a stack of rows times a matrix, as one large product."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(stack.shape)

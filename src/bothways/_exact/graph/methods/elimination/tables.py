"""Factors as tables of log values over the states of discrete elements.

Elements that never meet in one element of a factor share a *colour*, and run through their states together.
So a Markov chain of any length, with K states, takes K² evaluations of its factor. Rows that are then
alike, as its transitions are, are computed once.

An entry that is undefined (NaN or +inf) is stored as +inf. A sum of entries is then NaN only if one of them
is -inf, and ``impossible_first`` makes it -inf: what is ruled out is so, whatever else is undefined there.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from scipy import sparse

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import slots
from bothways._exact.graph.expr.distinct import compacted
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.methods.elimination.stages import Index, as_index
from bothways._exact.graph.model.factor_graph import GraphVariable, States


def impossible_first(total: np.ndarray) -> np.ndarray:
    """Return a sum of table entries, with -inf where an impossible entry met an undefined one."""
    return np.fmax(total, -np.inf)


class Elements:
    """The elements of some discrete variables, numbered end to end.

    Attributes
    ----------
    values
        The states of each variable.
    starts
        The number of each variable's first element.
    owners, sizes
        For each element, the position of its variable, and its number of states.
    """

    def __init__(self, variables: Sequence[GraphVariable], states: Mapping[GraphVariable, States]) -> None:
        self.variables = tuple(variables)
        self.values = {variable: np.asarray(states[variable].values, np.int64) for variable in variables}
        lengths = [variable.value.size for variable in variables]
        self.starts = dict(zip(variables, np.cumsum([0, *lengths]).tolist(), strict=False))
        self.owners = np.repeat(np.arange(len(variables)), lengths)
        self.sizes = np.array([len(states[variable]) for variable in variables])[self.owners]

    def span(self, variable: GraphVariable) -> slice:
        """Return the numbers of a variable's elements."""
        return slice(self.starts[variable], self.starts[variable] + variable.value.size)

    def locate(self, element: int) -> tuple[GraphVariable, int]:
        """Return an element's variable, and its flat position there."""
        variable = self.variables[self.owners[element]]
        return variable, element - self.starts[variable]


@dataclass(frozen=True, eq=False)
class _UnaryRows:
    """The rows of a table that each depend on just one element, of one variable and one colour.

    ``rows`` is sorted by that element. Each of the flat ``positions`` has a run of rows, from its start.
    There are no ``starts`` if each has one row.
    """

    variable: GraphVariable
    colour: int
    rows: Index
    positions: Index
    starts: np.ndarray | None


@dataclass(frozen=True, eq=False)
class _JointRows:
    """The rows of a table whose elements have the same colours. ``scopes`` is shaped (row, colour)."""

    colours: tuple[int, ...]
    rows: Index
    scopes: np.ndarray


class FactorTable:
    """A factor at every joint state of the colours. Each element of the factor is a *row*.

    Parameters
    ----------
    pattern
        The elements (columns) on which each row depends, leaving out those that have only one state.
    given
        The nodes whose values may be given in place of their inputs'.

    Attributes
    ----------
    is_fixed
        Whether it depends on nothing but the elements.
    """

    def __init__(
        self, factor: Node, pattern: sparse.csr_array, elements: Elements, given: Collection[Node]
    ) -> None:
        self.elements, self._pattern = elements, pattern
        self._colours = _fewest_colours(pattern, elements.sizes)
        coloured = self._colours >= 0
        shape = np.ones(self._colours.max(initial=-1) + 1, int)
        shape[self._colours[coloured]] = elements.sizes[coloured]
        self.shape: nodes.Shape = tuple(shape.tolist())
        self.probe_count = prod(self.shape)  # Python's integers do not overflow.

        # For each variable, an input holds its state for each colour, and then for the colour -1.
        involved = [variable for variable in elements.variables if variable.coordinate in factor.inputs]
        self._states = {v: Node("input", (), (len(shape) + 1,), is_integer=True) for v in involved}
        spread = {
            v.coordinate: nodes.take(node, self._colours[elements.span(v)].reshape(v.value.shape) % node.size)
            for v, node in self._states.items()
        }
        entries = nodes.elementwise("entry", factor, kernel=lambda x: np.fmin(x, np.inf, dtype=float))
        self.program = Program(compacted(nodes.substitute([entries], spread, simplify=False), given))
        self.width = self.probe_count * self.program.width
        self.is_fixed = factor.inputs <= spread.keys()

    @property
    def joint_scopes(self) -> list[np.ndarray]:
        """The scopes of each stack that ``add_to`` returns, shaped (row, element)."""
        return [joint.scopes for joint in self._joint_rows]

    def add_to(self, unary: Mapping[GraphVariable, np.ndarray], values: Values) -> list[np.ndarray]:
        """Evaluate the factor, and add the rows that depend on one element to ``unary``.

        The arrays of ``unary`` are shaped (point, state, element). The other rows are returned, as a stack
        for each of the ``joint_scopes``, shaped (point or 1, states..., row).
        """
        table = self._evaluate(values)
        for part in self._unary_rows:
            entries = self._along(table, [part.colour])[..., part.rows]
            if part.starts is not None:
                entries = np.add.reduceat(entries, part.starts, axis=-1)
            unary[part.variable][..., part.positions] += entries
        return [self._along(table, joint.colours)[..., joint.rows] for joint in self._joint_rows]

    def _evaluate(self, values: Values) -> np.ndarray:
        """Return the entries, shaped (point or 1, a state of each colour..., row)."""
        entries = nodes.flat(self.program({**values, **self._probes})[0])
        points, _, rows = entries.shape
        return np.broadcast_to(entries, (points, self.probe_count, rows)).reshape(points, *self.shape, rows)

    def _along(self, table: np.ndarray, colours: Sequence[int]) -> np.ndarray:
        """Return a view of a table with the axes of only some colours, which are in rising order."""
        return table[:, *(slice(None) if c in colours else 0 for c in range(len(self.shape)))]

    @cached_property
    def _probes(self) -> Values:
        """The values at which to evaluate the factor, shaped (1, joint state of the colours, colour)."""
        digits = np.indices(self.shape).reshape(len(self.shape), self.probe_count)
        # An element that no row depends on has the colour -1. This last row keeps it at its first state.
        digits = np.vstack([digits, np.zeros(self.probe_count, int)]).T[None]
        # A colour with more states than a variable has is not one of its colours, and is never read.
        return {node: self.elements.values[v].take(digits, mode="clip") for v, node in self._states.items()}

    @cached_property
    def _unary_rows(self) -> list[_UnaryRows]:
        rows = np.flatnonzero(np.diff(self._pattern.indptr) == 1)
        columns = self._pattern.indices[self._pattern.indptr[rows]]
        order = np.argsort(columns, kind="stable")
        rows, columns = rows[order], columns[order]
        kinds = self.elements.owners[columns] * len(self.shape) + self._colours[columns]
        parts = []
        for kind in np.unique(kinds).tolist():
            owner, colour = divmod(kind, len(self.shape))
            variable, is_member = self.elements.variables[owner], kinds == kind
            positions = columns[is_member] - self.elements.starts[variable]
            distinct, starts = np.unique(positions, return_index=True)
            indices = as_index(rows[is_member].tolist()), as_index(distinct.tolist())
            parts.append(
                _UnaryRows(variable, colour, *indices, starts if len(starts) < len(positions) else None)
            )
        return parts

    @cached_property
    def _joint_rows(self) -> list[_JointRows]:
        """The rows that depend on several elements or on none."""
        rows = np.flatnonzero(np.diff(self._pattern.indptr) != 1)
        if not len(rows):
            return []
        members = slots(self._pattern[rows], self._colours)
        kinds = (members >= 0) @ 2 ** np.arange(len(self.shape))
        parts = []
        for kind in np.unique(kinds).tolist():
            is_member = kinds == kind
            colours = tuple(colour for colour in range(len(self.shape)) if kind >> colour & 1)
            parts.append(
                _JointRows(colours, as_index(rows[is_member].tolist()), members[is_member][:, colours])
            )
        return parts


def _fewest_colours(pattern: sparse.csr_array, sizes: np.ndarray) -> np.ndarray:
    """Colour the elements (columns) greedily. One that no row depends on gets -1.

    Two elements share a colour only if no row has both, and they have as many states. Each further colour
    multiplies the size of the table, so none is added where an earlier one will do.
    """
    colours = np.full(len(sizes), -1)
    used = np.unique(pattern.indices)
    if np.diff(pattern.indptr).max(initial=0) <= 1:
        colours[used] = np.unique(sizes[used], return_inverse=True)[1]
        return colours
    by_column = pattern.tocsc()
    colour_sizes: list[int] = []
    colour_rows: list[set[int]] = []
    for element, size in zip(used.tolist(), sizes[used].tolist(), strict=True):
        rows = by_column.indices[by_column.indptr[element] : by_column.indptr[element + 1]].tolist()
        free = (
            c for c, taken in enumerate(colour_rows) if colour_sizes[c] == size and taken.isdisjoint(rows)
        )
        colour = colours[element] = next(free, len(colour_rows))
        if colour == len(colour_rows):
            colour_sizes.append(size)
            colour_rows.append(set())
        colour_rows[colour].update(rows)
    return colours

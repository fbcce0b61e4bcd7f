"""A network under construction, which the reader of every format fills in.

It remembers the line that each variable came from, so that any error can point to it.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from bothways._core.errors import TooLarge, listing, unknown
from bothways._formats.errors import MAX_QUOTED, error_at
from bothways._problems.network import Network
from bothways._problems.noisy import ConditionalTable
from bothways._problems.structure import VariableError, checked_states

MAX_ENTRIES = 2**25  # Over all the tables of one file: 256 MiB of floats.
MAX_PARENTS = 63  # NumPy arrays have at most 64 axes.

# The parents' states (None for a default row), the probabilities as text, and the line.
TableRow = tuple[Sequence[str] | None, Sequence[str], int]

_DEFAULT_ROW = -1  # In place of a row's index.


def parse_numbers(words: Sequence[str], line: int, name: str) -> np.ndarray:
    """Return the words in the table of the variable ``name`` as a flat array of floats."""
    try:
        return np.fromiter(map(float, words), float, len(words))
    except ValueError:
        quoted = repr(next(word for word in words if not _is_float(word)))[:MAX_QUOTED]
        raise error_at(line, name, f"the table holds {quoted}, which is not a number") from None


def _is_float(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


class Draft:
    """A network being read. Declare every variable, then set each one's table, then call ``build``."""

    def __init__(self) -> None:
        self.states: dict[str, Sequence[str]] = {}
        self.parents: dict[str, Sequence[str]] = {}
        self.tables: dict[str, ConditionalTable] = {}
        self.lines: dict[str, int] = {}  # Of the table, or of the declaration while there is no table.
        self._entry_count = 0

    def declare(self, name: str, states: Sequence[str], line: int) -> None:
        """Add a variable and its states, or raise if its name or its states are missing or repeated."""
        if not name:
            raise error_at(line, "a variable has no name")
        if name in self.states:
            raise error_at(line, name, f"is declared twice, first on line {self.lines[name]}")
        if not states or len(set(states)) < len(states):
            try:
                checked_states({name: states})
            except VariableError as error:
                raise error_at(line, error) from None
        self.states[name] = states
        self.lines[name] = line

    def set_parents(
        self, name: str, parents: Sequence[str], line: int, *, is_compact: bool = False
    ) -> tuple[int, ...]:
        """Give a variable its parents, and return the shape that its table must have.

        A compact table is never written out, so the limits on size do not apply to it.
        """
        if name not in self.states:
            raise error_at(line, unknown("variable", name, self.states))
        if name in self.parents:
            raise error_at(line, name, f"has two tables, the first on line {self.lines[name]}")
        for parent in parents:
            if parent not in self.states:
                raise error_at(line, name, unknown("parent", parent, self.states))
        shape = tuple([len(self.states[member]) for member in (*parents, name)])
        self.parents[name] = parents
        self.lines[name] = line
        if is_compact:
            return shape
        if len(parents) > MAX_PARENTS:
            raise error_at(
                line, name, f"has {len(parents)} parents; the limit is {MAX_PARENTS}", kind=TooLarge
            )
        self._entry_count += math.prod(shape)
        if self._entry_count > MAX_ENTRIES:
            message = f"its table has {math.prod(shape):,} entries; a file may hold {MAX_ENTRIES:,} in all"
            raise error_at(line, name, message, kind=TooLarge)
        return shape

    def set_flat_table(
        self, name: str, parents: Sequence[str], words: Sequence[str], line: int, *, child_first: bool = False
    ) -> None:
        """Set a variable's parents, and its table from one run of numbers.

        The first parent changes slowest. The variable changes fastest or, with ``child_first``, slowest.
        """
        shape = self.set_parents(name, parents, line)
        values = parse_numbers(words, line, name)
        if len(values) != math.prod(shape):
            needed = f"{math.prod(shape[:-1])} rows of {shape[-1]}" if parents else f"{shape[-1]}"
            raise error_at(line, name, f"the table has {len(values)} numbers, but needs {needed}")
        if child_first:
            values = values.reshape(shape[-1], -1).T
        self.tables[name] = values.reshape(shape)

    def set_rows(self, name: str, parents: Sequence[str], rows: Iterable[TableRow], line: int) -> None:
        """Set a variable's parents, and its table from rows in any order. A default row fills any gaps."""
        shape = self.set_parents(name, parents, line)
        indices = [{state: i for i, state in enumerate(self.states[parent])} for parent in parents]
        seen: dict[int, None] = {}  # The rows' indices, in the order of the file.
        words: list[str] = []
        for labels, values, row_line in rows:
            row = _DEFAULT_ROW if labels is None else self._row_index(name, indices, labels, row_line)
            if row in seen:
                raise error_at(row_line, name, f"{self._row_name(name, labels)} is given twice")
            if len(values) != shape[-1]:
                message = f"has {len(values)} numbers for {shape[-1]} states"
                raise error_at(row_line, name, f"{self._row_name(name, labels)} {message}")
            seen[row] = None
            words += values
        count = math.prod(shape[:-1])
        if len(seen) < count and _DEFAULT_ROW not in seen:
            combinations = product(*(self.states[parent] for parent in parents))
            absent = next(labels for row, labels in enumerate(combinations) if row not in seen)
            more = f", among {count - len(seen)} missing rows" if count - len(seen) > 1 else ""
            raise error_at(line, name, f"{self._row_name(name, absent)} is missing{more}")
        table = np.empty((count + 1, shape[-1]))  # The spare last row is where the default's index points.
        probabilities = parse_numbers(words, line, name).reshape(-1, shape[-1])
        if _DEFAULT_ROW in seen:
            table[:] = probabilities[list(seen).index(_DEFAULT_ROW)]
        table[list(seen)] = probabilities
        self.tables[name] = table[:-1].reshape(shape)

    def build(self) -> Network:
        """Return the validated network. An error gives the line of the variable at fault."""
        try:
            return Network(self.states, self.parents, self.tables)
        except VariableError as error:
            raise error_at(self.lines[error.variable], error) from None

    def _row_index(self, name: str, indices: list[dict[str, int]], labels: Sequence[str], line: int) -> int:
        """Return the index of the row for some parent states, with the first parent slowest."""
        if len(labels) != len(indices):
            parents = listing(self.parents[name]) or "there are none"
            raise error_at(
                line, name, f"the row ({listing(labels)}) needs one state for each parent: {parents}"
            )
        row = 0
        for parent, index, label in zip(self.parents[name], indices, labels, strict=True):
            if label not in index:
                raise error_at(line, name, unknown("state", label, index, where=f"parent {parent}"))
            row = row * len(index) + index[label]
        return row

    def _row_name(self, name: str, labels: Sequence[str] | None) -> str:
        """Return the words by which a message names a row."""
        if labels is None:
            return "the default row"
        pairs = ", ".join(map("=".join, zip(self.parents[name], labels, strict=True)))
        return f"the row for {pairs}" if pairs else "the table"

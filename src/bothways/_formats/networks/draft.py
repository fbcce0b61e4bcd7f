"""A network while it is being read: what every format shares, and the line that each part came from."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product

import numpy as np

from bothways._core.errors import BothwaysError, TooLarge, listing, unknown
from bothways._problems.network import Network
from bothways._problems.noisy import Table
from bothways._problems.structure import VariableError, checked_states

MAX_ENTRIES = 2**25  # Over all the tables of one file: 256 MiB of floats.
MAX_PARENTS = 63  # NumPy arrays have at most 64 axes.

Row = tuple[Sequence[str] | None, Sequence[str], int]  # Parent states (None for a default), numbers, line.


def fault(line: int, *parts: object, kind: type[BothwaysError] = BothwaysError) -> BothwaysError:
    """An error that opens with its line, unless that is 0 for unknown.

    >>> str(fault(7, "Rain", "has no states"))
    'line 7: Rain: has no states'
    """
    return kind(": ".join(str(part) for part in (f"line {line}" if line else "", *parts) if part != ""))


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put a file's name or a line before any refusal, and keep the message to one line."""
    try:
        yield
    except BothwaysError as error:
        kind = BothwaysError if isinstance(error, VariableError) else type(error)
        raise kind(" ".join(f"{place}: {error}".splitlines())) from None


def numbers(words: Sequence[str], line: int, name: str) -> np.ndarray:
    """The words of a table, as floats."""
    try:
        return np.fromiter(map(float, words), float, len(words))
    except ValueError as error:
        word = str(error).partition(": ")[2][:40]
        raise fault(line, name, f"the table holds {word}, which is not a number") from None


class Draft:
    """Declare every variable, then give each its parents and table, then ask for the network."""

    def __init__(self) -> None:
        self.states: dict[str, Sequence[str]] = {}
        self.parents: dict[str, Sequence[str]] = {}
        self.tables: dict[str, Table] = {}
        self.lines: dict[str, int] = {}  # Of the table, or of the declaration while there is no table.
        self._entries = 0

    def declare(self, name: str, states: Sequence[str], line: int) -> None:
        """Add a variable."""
        if not name:
            raise fault(line, "a variable has no name")
        if name in self.states:
            raise fault(line, name, f"is declared twice, first on line {self.lines[name]}")
        if not states or len(set(states)) < len(states):
            try:
                checked_states({name: states})
            except VariableError as error:
                raise fault(line, error) from None
        self.states[name], self.lines[name] = states, line

    def family(
        self, name: str, parents: Sequence[str], line: int, *, is_compact: bool = False
    ) -> tuple[int, ...]:
        """Give a variable its parents, and return the shape that its table must have.

        A compact table is never written out, so the limits on size do not apply to it.
        """
        if name not in self.states:
            raise fault(line, unknown("variable", name, self.states))
        if name in self.parents:
            raise fault(line, name, f"has two tables, the first on line {self.lines[name]}")
        for parent in parents:
            if parent not in self.states:
                raise fault(line, name, unknown("parent", parent, self.states))
        shape = tuple([len(self.states[member]) for member in (*parents, name)])
        self.parents[name], self.lines[name] = parents, line
        if is_compact:
            return shape
        if len(parents) > MAX_PARENTS:
            raise fault(line, name, f"has {len(parents)} parents; the limit is {MAX_PARENTS}", kind=TooLarge)
        self._entries += math.prod(shape)
        if self._entries > MAX_ENTRIES:
            message = f"its table has {math.prod(shape):,} entries; a file may hold {MAX_ENTRIES:,} in all"
            raise fault(line, name, message, kind=TooLarge)
        return shape

    def flat(
        self, name: str, parents: Sequence[str], words: Sequence[str], line: int, *, child_first: bool = False
    ) -> None:
        """Set a table from one run of numbers. Its axes are the parents and, last or first, the variable."""
        shape = self.family(name, parents, line)
        values = numbers(words, line, name)
        if len(values) != math.prod(shape):
            need = f"{math.prod(shape[:-1])} rows of {shape[-1]}" if parents else f"{shape[-1]}"
            raise fault(line, name, f"the table has {len(values)} numbers, but needs {need}")
        self.tables[name] = (values.reshape(shape[-1], -1).T if child_first else values).reshape(shape)

    def labelled(self, name: str, parents: Sequence[str], rows: Iterable[Row], line: int) -> None:
        """Set a table from rows in any order, each placed by its parent states."""
        shape = self.family(name, parents, line)
        indices = [{state: i for i, state in enumerate(self.states[parent])} for parent in parents]
        places: dict[int, None] = {}  # Row numbers in file order, with -1 for the default.
        words: list[str] = []
        for labels, values, row_line in rows:
            place = -1 if labels is None else self._place(name, indices, labels, row_line)
            if place in places:
                raise fault(row_line, name, f"{self._row(name, labels)} is given twice")
            if len(values) != shape[-1]:
                message = f"has {len(values)} numbers for {shape[-1]} states"
                raise fault(row_line, name, f"{self._row(name, labels)} {message}")
            places[place] = None
            words += values
        count = math.prod(shape[:-1])
        if len(places) < count and -1 not in places:
            every = product(*(self.states[parent] for parent in parents))
            absent = next(labels for place, labels in enumerate(every) if place not in places)
            more = f", among {count - len(places)} missing rows" if count - len(places) > 1 else ""
            raise fault(line, name, f"{self._row(name, absent)} is missing{more}")
        table = np.empty((count + 1, shape[-1]))
        given = numbers(words, line, name).reshape(-1, shape[-1])
        if -1 in places:
            table[:] = given[list(places).index(-1)]
        table[list(places)] = given
        self.tables[name] = table[:-1].reshape(shape)

    def network(self) -> Network:
        """The validated network."""
        try:
            return Network(self.states, self.parents, self.tables)
        except VariableError as error:
            raise fault(self.lines[error.variable], error) from None

    def _place(self, name: str, indices: list[dict[str, int]], labels: Sequence[str], line: int) -> int:
        if len(labels) != len(indices):
            parents = listing(self.parents[name]) or "there are none"
            raise fault(line, name, f"the row ({listing(labels)}) needs one state for each parent: {parents}")
        place = 0
        for parent, index, label in zip(self.parents[name], indices, labels, strict=True):
            if label not in index:
                raise fault(line, name, unknown("state", label, index, where=f"parent {parent}"))
            place = place * len(index) + index[label]
        return place

    def _row(self, name: str, labels: Sequence[str] | None) -> str:
        if labels is None:
            return "the default row"
        pairs = ", ".join(map("=".join, zip(self.parents[name], labels, strict=True)))
        return f"the row for {pairs}" if pairs else "the table"

"""A compound event as evidence on new deterministic variables, so that its variables' joint is never built.

The new variables form a chain. Each reads one variable of the event and remembers only which clauses can
still come true, so "any of these thirty" takes thirty gates of two states.

Reference: Bryant, "Graph-based algorithms for Boolean function manipulation" (1986).
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bothways._problems.events import Clause, Event
from bothways._problems.network import Network, unchecked_copy

# A chain with a larger table than this remembers too much, and a chain for each clause does better.
MOST_ENTRIES = 2**13
_DONE = 0  # What is left of a clause that has come true.
_TRUE = frozenset([_DONE])


class TooTangled(Exception):
    """One chain cannot follow all the clauses."""


def undecided(event: Event, fixed: Mapping[str, int]) -> list[Clause]:
    """The clauses that can still come true, without the parts that are certain. An empty clause is true."""
    clauses: list[Clause] = [
        {name: mask for name, mask in clause.items() if name not in fixed and not all(mask)}
        for clause in event.clauses
        if all(mask[fixed[name]] if name in fixed else any(mask) for name, mask in clause.items())
    ]
    return clauses if all(clauses) else [{}]


class Gated:
    """A network to which gates are being added, and the states at which some of its variables are fixed."""

    def __init__(self, network: Network, fixed: Mapping[str, int], order: Sequence[str]) -> None:
        self._base, self.fixed = network, dict(fixed)
        self._states, self._parents = dict(network.states), dict(network.parents)
        self._tables = dict(network.tables)
        self._rank = {name: place for place, name in enumerate(order)}
        self._prefix = "#" * max(map(len, network.states))  # No variable has so long a name.

    @property
    def network(self) -> Network:
        """The network with its gates, good for elimination alone."""
        return unchecked_copy(self._base, states=self._states, parents=self._parents, tables=self._tables)

    def require(self, clauses: Sequence[Clause], *, apart: bool) -> None:
        """Observe that some clause holds, by one chain or, if ``apart``, one for each and one over them."""
        if apart:
            clauses = [self._chain([clause], math.inf) for clause in clauses]
        for gate, mask in self._chain(clauses, math.inf if apart else MOST_ENTRIES).items():
            self.fixed[gate] = mask.index(True)

    def forbid(self, clause: Clause) -> None:
        """Observe that a clause does not hold."""
        for gate, mask in self._chain([clause], math.inf).items():
            self.fixed[gate] = mask.index(False)

    def _chain(self, clauses: Sequence[Clause], most_entries: float) -> Clause:
        """Add gates for an "or" of clauses, and return the same event as a clause on the last gate."""
        names = sorted(dict.fromkeys(name for c in clauses for name in c), key=self._rank.__getitem__)
        place = {name: number for number, name in enumerate(names)}
        # Equal remainders of clauses share a number: their next variable, its mask, and what follows.
        numbers: dict[tuple[str, tuple[bool, ...], int], int] = {("", (), _DONE): _DONE}
        start = set()
        for clause in clauses:
            rest = _DONE
            for name in sorted(clause, key=place.__getitem__, reverse=True):
                rest = numbers.setdefault((name, clause[name], rest), len(numbers))
            start.add(rest)
        remainders, memories, last = list(numbers), [frozenset(start)], ""
        for name in names:
            size = len(self._states[name])
            reached: dict[frozenset[int], int] = {}
            moves = []
            for memory in memories:
                due = {number for number in memory if remainders[number][0] == name}
                for state in range(size):
                    after = (memory - due) | {remainders[n][2] for n in due if remainders[n][1][state]}
                    moves.append(reached.setdefault(_TRUE if _DONE in after else after, len(reached)))
            if len(moves) * len(reached) > most_entries:
                raise TooTangled
            table = np.eye(len(reached))[moves].reshape(len(memories), size, -1)
            gate, memories = f"{self._prefix}{len(self._states)}", list(reached)
            self._states[gate] = tuple(map(str, range(len(memories))))
            self._parents[gate], self._tables[gate] = ((last, name), table) if last else ((name,), table[0])
            self._rank[gate], last = self._rank[name], gate
        return {last: tuple(memory == _TRUE for memory in memories)}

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
_TRUE = frozenset([_DONE])  # What a gate remembers once the event has come true.


class TooTangled(Exception):
    """One chain cannot follow all the clauses."""


def undecided(event: Event, fixed: Mapping[str, int]) -> list[Clause]:
    """Return the clauses that can still come true, without their conditions that are certain to hold.

    The result is ``[]`` if the event is impossible, and ``[{}]`` if a clause is certain.
    """
    clauses: list[Clause] = []
    for clause in event.clauses:
        if all(mask[fixed[name]] if name in fixed else any(mask) for name, mask in clause.items()):
            clauses.append(
                {name: mask for name, mask in clause.items() if name not in fixed and not all(mask)}
            )
    return clauses if all(clauses) else [{}]


class GatedNetwork:
    """A network to which gates are being added, and the states at which some of its variables are fixed.

    Each chain of gates reads its variables in the ``order`` that is given.
    """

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

    def require(self, clauses: Sequence[Clause], *, by_clause: bool) -> None:
        """Observe that at least one of some clauses holds.

        One chain follows them all, or ``TooTangled`` is raised. With ``by_clause``, each has its own chain,
        and one more joins those.
        """
        if by_clause:
            clauses = [self._chain([clause], math.inf) for clause in clauses]
        for gate, mask in self._chain(clauses, math.inf if by_clause else MOST_ENTRIES).items():
            self.fixed[gate] = mask.index(True)

    def forbid(self, clause: Clause) -> None:
        """Observe that a clause does not hold."""
        for gate, mask in self._chain([clause], math.inf).items():
            self.fixed[gate] = mask.index(False)

    def _chain(self, clauses: Sequence[Clause], most_entries: float) -> Clause:
        """Add gates for an "or" of clauses, and return the same event as a clause on the last gate.

        A gate's state is a *memory*: the set of the remainders of clauses that can still come true.
        """
        mentioned = dict.fromkeys(name for clause in clauses for name in clause)
        names = sorted(mentioned, key=self._rank.__getitem__)
        position = {name: place for place, name in enumerate(names)}
        # Equal remainders of clauses share a number: their next variable, its mask, and what follows.
        numbers: dict[tuple[str, tuple[bool, ...], int], int] = {("", (), _DONE): _DONE}
        start = set()
        for clause in clauses:
            rest = _DONE
            for name in sorted(clause, key=position.__getitem__, reverse=True):
                rest = numbers.setdefault((name, clause[name], rest), len(numbers))
            start.add(rest)
        next_names, masks, rests = zip(*numbers, strict=True)

        memories = [frozenset(start)]
        last_gate = ""
        for name in names:
            size = len(self._states[name])
            reached: dict[frozenset[int], int] = {}
            transitions = []  # The gate's state, for each earlier memory and each state of the variable.
            for memory in memories:
                due = {number for number in memory if next_names[number] == name}
                for state in range(size):
                    after = (memory - due) | {rests[number] for number in due if masks[number][state]}
                    transitions.append(reached.setdefault(_TRUE if _DONE in after else after, len(reached)))
            if len(transitions) * len(reached) > most_entries:
                raise TooTangled
            table = np.eye(len(reached))[transitions].reshape(len(memories), size, -1)
            memories = list(reached)
            gate = f"{self._prefix}{len(self._states)}"
            self._states[gate] = tuple(map(str, range(len(memories))))
            self._parents[gate] = (last_gate, name) if last_gate else (name,)
            self._tables[gate] = table if last_gate else table[0]
            self._rank[gate] = self._rank[name]
            last_gate = gate
        return {last_gate: tuple(memory == _TRUE for memory in memories)}

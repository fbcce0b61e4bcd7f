"""Events in a network: an "or" of clauses, each an "and" of "this variable has one of these states"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError, unknown
from bothways._problems import observations

Clause = Mapping[str, tuple[bool, ...]]  # For each variable, whether each state is allowed.


@dataclass(frozen=True, eq=False)
class Event:
    """An event that has been checked against a network's states."""

    clauses: tuple[Clause, ...]
    text: str

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables that the event mentions, each once."""
        return tuple(dict.fromkeys(name for clause in self.clauses for name in clause))

    def holds(self, states: Mapping[str, Any]) -> np.ndarray:
        """Return where the event is true, given arrays of state indices by name, which are broadcast."""
        meets_any_clause = np.asarray(False)
        for clause in self.clauses:
            meets_clause = np.asarray(True)
            for name, is_allowed in clause.items():
                meets_clause = meets_clause & np.array(is_allowed)[np.asarray(states[name], dtype=np.intp)]
            meets_any_clause = meets_any_clause | meets_clause
        return meets_any_clause


# As a user writes it: a dict is "and", a list of states "one of", and a list of dicts "or".
WrittenEvent = Mapping[str, Any] | Sequence[Mapping[str, Any]] | Event


def parse_event(written: Any, states: Mapping[str, Sequence[str]], *, argument: str = "the event") -> Event:
    """Return an event as a user wrote it, checked against each variable's states.

    None and an empty dict are always true, and an empty list never is. Errors call the event ``argument``.

    >>> event = parse_event([{"A": "yes", "B": [0, 1]}, {"B": 2}], {"A": ["yes", "no"], "B": ["0", "1", "2"]})
    >>> event.text
    '(A=yes and B in {0, 1}) or B=2'
    >>> event.holds({"A": np.array([0, 1, 1]), "B": np.array([1, 1, 2])}).tolist()
    [True, False, True]
    """
    if isinstance(written, Event):
        return written
    if written is None:
        written = {}
    alternatives = [written] if isinstance(written, Mapping) else written
    if not isinstance(alternatives, list | tuple) or not all(
        isinstance(alternative, Mapping) for alternative in alternatives
    ):
        raise BothwaysError(
            f'{argument} must be a dict from variable to state, or for "or" a list of them, not {written!r}'
        )
    clauses, texts = [], []
    for alternative in alternatives:
        clause, phrases = {}, []
        for name, value in alternative.items():
            if name not in states:
                raise unknown("variable", name, states)
            allowed = observations.allowed(name, value, states[name])
            clause[name] = tuple(label in allowed for label in states[name])
            phrases.append(observations.states_text(name, allowed))
        clauses.append(clause)
        text = " and ".join(phrases) or "anything"
        texts.append(f"({text})" if len(phrases) > 1 and len(alternatives) > 1 else text)
    return Event(tuple(clauses), " or ".join(texts) or "nothing")

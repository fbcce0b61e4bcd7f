"""The UAI competition format and its evidence files. Variables and states are named by index, from 0.

The standard runs a table with the first parent slowest; aGrUM runs it with the first parent fastest.
In both, the variable is last in its scope and fastest of all.
"""

import math
import re
from bisect import bisect_right

import numpy as np

from bothways._core.errors import TooLarge
from bothways._formats.networks.draft import MAX_ENTRIES, Draft, fault
from bothways._problems.network import Network

ORDERS = ("standard", "agrum")


class _Words:
    """The words of a file, without its comments."""

    def __init__(self, text: str) -> None:
        self.words: list[str] = []
        self.commented: set[int] = set()
        self._ends: list[int] = []  # How many words there are up to the end of each line.
        self._next = 0
        for number, line in enumerate(text.split("\n"), 1):
            content, mark, _ = line.partition("#")
            self.words += content.split()
            self._ends.append(len(self.words))
            if mark:
                self.commented.add(number)

    @property
    def line(self) -> int:
        """The line of the latest word."""
        return bisect_right(self._ends, self._next - 1) + 1

    def take(self, count: int, what: str) -> list[str]:
        if self._next + count > len(self.words):
            raise fault(self.line, f"the file ends too soon for {what}")
        self._next += count
        return self.words[self._next - count : self._next]

    def integer(self, what: str, below: int = 10**18) -> int:
        [word] = self.take(1, what)
        if not word.isdecimal():
            raise fault(self.line, f"{what} must be a whole number, not {word[:40]!r}")
        if len(word) > 18 or int(word) >= below:
            raise fault(self.line, f"{what} must be less than {below}, not {word[:40]}")
        return int(word)

    def size(self, what: str) -> int:
        """A declared count, within the limit."""
        size = self.integer(what)
        if size > MAX_ENTRIES:
            raise fault(self.line, f"{what} is {size:,}; the limit is {MAX_ENTRIES:,}", kind=TooLarge)
        return size

    def holds_cases(self) -> bool:
        """Whether these are a count of several cases, then that many lists of pairs, each on a new line."""
        starts, place, cases = set(self._ends), 1, 0
        while place < len(self.words) and place in starts and re.fullmatch("[0-9]{1,18}", self.words[place]):
            place, cases = place + 1 + 2 * int(self.words[place]), cases + 1
        return place == len(self.words) and cases > 1 and self.words[0] == str(cases)

    def finish(self) -> None:
        if self._next < len(self.words):
            [word] = self.take(1, "")
            raise fault(self.line, f"expected the end, but found {word[:40]!r}; is a count too small?")


def read(text: str, order: str | None) -> Network:
    """The network in a UAI file."""
    words, draft = _Words(text), Draft()
    [header] = words.take(1, "the header BAYES")
    if header.upper() == "MARKOV":
        raise fault(words.line, "a MARKOV file holds undirected factors; only BAYES networks can be read")
    if header.upper() != "BAYES":
        raise fault(words.line, f"expected the header BAYES, but found {header[:40]!r}")
    room = len(words.words)
    for variable in range(words.size("the number of variables")):
        size = words.size(f"the number of states of variable {variable}")
        if (room := room - size) < 0:
            raise fault(
                words.line, f"variable {variable}", f"the file is too short for a table of {size} states"
            )
        draft.declare(str(variable), [str(state) for state in range(size)], words.line)
    scopes = _scopes(words, len(draft.states))
    marked = all(line in words.commented for _, line in scopes.values())
    for name, (parents, _) in scopes.items():
        size = words.size(f"the size of the table of variable {name}")
        line, due = words.line, math.prod(len(draft.states[member]) for member in (*parents, name))
        if size != due and due <= MAX_ENTRIES:
            raise fault(line, name, f"the table declares {size} numbers, but its scope needs {due}")
        draft.flat(name, parents, words.take(size, f"the table of variable {name}"), line)
        standard = draft.tables[name]
        agrum = standard.reshape(*standard.shape[-2::-1], -1).transpose(*range(len(parents))[::-1], -1)
        if order == "agrum":
            draft.tables[name] = agrum
        elif order is None and marked and not np.array_equal(standard, agrum, equal_nan=True):
            raise fault(
                line,
                f"variable {name}",
                "the order of this table is ambiguous: a '# name' after each scope suggests aGrUM, which "
                'departs from the standard; choose with uai_order="agrum" or "standard" (--uai-order)',
            )
    words.finish()
    return draft.network()


def _scopes(words: _Words, count: int) -> dict[str, tuple[list[str], int]]:
    """Each variable's parents and the line of its scope, in the order of the tables."""
    scopes: dict[str, tuple[list[str], int]] = {}
    for _ in range(words.size("the number of tables")):
        length = words.integer("the length of a scope", below=count + 1)
        scope = [str(words.integer("a variable's index", below=count)) for _ in range(length)]
        if not scope:
            raise fault(words.line, "a scope is empty")
        if scope[-1] in scopes:
            message = "is last in two scopes, so it has two tables; the child must come last, not first"
            raise fault(words.line, f"variable {scope[-1]}", message)
        scopes[scope[-1]] = scope[:-1], words.line
    return scopes


def observe(network: Network, text: str) -> Network:
    """The network, given the (variable, state) pairs of an evidence file."""
    words = _Words(text)
    # The older form starts with a count of cases. With one case, that makes the number of words even.
    if words.holds_cases():
        raise fault(0, f"holds {words.words[0]} cases; give one, with its count and pairs on one line")
    if len(words.words) % 2 == 0 and (cases := words.integer("the number of observations")) != 1:
        raise fault(words.line, f"holds {cases} cases or an incomplete pair; give one case, of whole pairs")
    evidence: dict[str, str] = {}
    count = words.integer("the number of observations")
    for _ in range(count):
        name = str(words.integer("a variable's index", below=len(network.states)))
        state = str(words.integer(f"the state of variable {name}", below=len(network.states[name])))
        if evidence.setdefault(name, state) != state:
            raise fault(words.line, f"variable {name} is given two different states")
    words.finish()
    return network.given(evidence)

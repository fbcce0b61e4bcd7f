"""The UAI competition format and its evidence files. Variables and states are named by index, from 0.

The standard runs a table with the first parent slowest; aGrUM runs it with the first parent fastest.
In both, the variable is last in its scope and fastest of all.
"""

import math
import re
from bisect import bisect_right

import numpy as np

from bothways._core.errors import TooLarge
from bothways._formats.errors import MAX_QUOTED, error_at
from bothways._formats.networks.draft import MAX_ENTRIES, Draft
from bothways._problems.network import Network

ORDERS = ("standard", "agrum")
_MAX_DIGITS = 18  # An integer with no more fits in 64 bits.
_COUNT = re.compile(f"[0-9]{{1,{_MAX_DIGITS}}}")


class _WordReader:
    """A cursor over the words of a file, without its comments. ``what`` names the next word in errors."""

    def __init__(self, text: str) -> None:
        self.words: list[str] = []
        self.commented_lines: set[int] = set()
        self._ends: list[int] = []  # How many words there are up to the end of each line.
        self._next = 0
        for number, line in enumerate(text.split("\n"), 1):
            content, mark, _ = line.partition("#")
            self.words += content.split()
            self._ends.append(len(self.words))
            if mark:
                self.commented_lines.add(number)

    @property
    def line(self) -> int:
        """The line of the latest word."""
        return bisect_right(self._ends, self._next - 1) + 1

    def take(self, count: int, what: str) -> list[str]:
        """Return the next ``count`` words, and move past them."""
        if self._next + count > len(self.words):
            raise error_at(self.line, f"the file ends too soon for {what}")
        self._next += count
        return self.words[self._next - count : self._next]

    def integer(self, what: str, below: int = 10**_MAX_DIGITS) -> int:
        """Return the next word as an integer, from 0 to just under ``below``."""
        [word] = self.take(1, what)
        if not word.isdecimal():
            raise error_at(self.line, f"{what} must be a whole number, not {word[:MAX_QUOTED]!r}")
        if len(word) > _MAX_DIGITS or int(word) >= below:
            raise error_at(self.line, f"{what} must be less than {below}, not {word[:MAX_QUOTED]}")
        return int(word)

    def size(self, what: str) -> int:
        """Return the next word as a count, or raise if no file may hold so many entries."""
        size = self.integer(what)
        if size > MAX_ENTRIES:
            raise error_at(self.line, f"{what} is {size:,}; the limit is {MAX_ENTRIES:,}", kind=TooLarge)
        return size

    def has_several_cases(self) -> bool:
        """Return whether the words are a count over 1, then that many lists of pairs, each on a new line."""
        line_starts = set(self._ends)
        position = 1
        cases = 0
        while (
            position < len(self.words) and position in line_starts and _COUNT.fullmatch(self.words[position])
        ):
            position += 1 + 2 * int(self.words[position])
            cases += 1
        return position == len(self.words) and cases > 1 and self.words[0] == str(cases)

    def finish(self) -> None:
        """Raise if any word is left."""
        if self._next < len(self.words):
            [word] = self.take(1, "")
            raise error_at(
                self.line, f"expected the end, but found {word[:MAX_QUOTED]!r}; is a count too small?"
            )


def read(text: str, order: str | None) -> Network:
    """Return the network in the text of a UAI file. ``order`` is one of ``ORDERS``.

    With None the order is the standard's, but a file that looks like aGrUM's is refused if the order matters.
    """
    words = _WordReader(text)
    draft = Draft()
    [header] = words.take(1, "the header BAYES")
    if header.upper() == "MARKOV":
        raise error_at(words.line, "a MARKOV file holds undirected factors; only BAYES networks can be read")
    if header.upper() != "BAYES":
        raise error_at(words.line, f"expected the header BAYES, but found {header[:MAX_QUOTED]!r}")
    room = len(words.words)  # Each state needs a word of its own, in its variable's table.
    for variable in range(words.size("the number of variables")):
        size = words.size(f"the number of states of variable {variable}")
        room -= size
        if room < 0:
            raise error_at(
                words.line, f"variable {variable}", f"the file is too short for a table of {size} states"
            )
        draft.declare(str(variable), [str(state) for state in range(size)], words.line)
    scopes = _read_scopes(words, len(draft.states))
    seems_agrum = all(line in words.commented_lines for _, line in scopes.values())
    for name, (parents, _) in scopes.items():
        size = words.size(f"the size of the table of variable {name}")
        line = words.line
        needed = math.prod(len(draft.states[member]) for member in (*parents, name))
        if size != needed and needed <= MAX_ENTRIES:
            raise error_at(line, name, f"the table declares {size} numbers, but its scope needs {needed}")
        draft.set_flat_table(name, parents, words.take(size, f"the table of variable {name}"), line)
        standard = np.asarray(draft.tables[name])
        agrum = _in_agrum_order(standard)
        if order == "agrum":
            draft.tables[name] = agrum
        elif order is None and seems_agrum and not np.array_equal(standard, agrum, equal_nan=True):
            raise error_at(
                line,
                f"variable {name}",
                "the order of this table is ambiguous: a '# name' after each scope suggests aGrUM, which "
                'departs from the standard; choose with uai_order="agrum" or "standard" (--uai-order)',
            )
    words.finish()
    return draft.build()


def _in_agrum_order(table: np.ndarray) -> np.ndarray:
    """Return the table, shaped (parent, ..., state), that the same run of numbers means to aGrUM."""
    *parent_sizes, _ = table.shape
    backwards = table.reshape(*reversed(parent_sizes), -1)
    return backwards.transpose(*reversed(range(len(parent_sizes))), -1)


def _read_scopes(words: _WordReader, count: int) -> dict[str, tuple[list[str], int]]:
    """Return each variable's parents and the line of its scope, in the order of the tables."""
    scopes: dict[str, tuple[list[str], int]] = {}
    for _ in range(words.size("the number of tables")):
        length = words.integer("the length of a scope", below=count + 1)
        scope = [str(words.integer("a variable's index", below=count)) for _ in range(length)]
        if not scope:
            raise error_at(words.line, "a scope is empty")
        if scope[-1] in scopes:
            message = "is last in two scopes, so it has two tables; the child must come last, not first"
            raise error_at(words.line, f"variable {scope[-1]}", message)
        scopes[scope[-1]] = scope[:-1], words.line
    return scopes


def observe(network: Network, text: str) -> Network:
    """Return the network, given the (variable, state) pairs in the text of an evidence file."""
    words = _WordReader(text)
    if words.has_several_cases():
        raise error_at(0, f"holds {words.words[0]} cases; give one, with its count and pairs on one line")
    # The older form starts with a count of cases. With one case, that makes the number of words even.
    if len(words.words) % 2 == 0 and (cases := words.integer("the number of observations")) != 1:
        raise error_at(
            words.line, f"holds {cases} cases or an incomplete pair; give one case, of whole pairs"
        )
    evidence: dict[str, str] = {}
    count = words.integer("the number of observations")
    for _ in range(count):
        name = str(words.integer("a variable's index", below=len(network.states)))
        state = str(words.integer(f"the state of variable {name}", below=len(network.states[name])))
        if evidence.setdefault(name, state) != state:
            raise error_at(words.line, f"variable {name} is given two different states")
    words.finish()
    return network.given(evidence)

"""A cursor over text, for the formats that are made of blocks and statements."""

import re

from bothways._core.errors import BothwaysError
from bothways._formats.networks.draft import fault


class Scanner:
    """Takes one statement at a time, stepping over the white space and comments between them.

    Patterns should use possessive quantifiers (``*+``), so that a broken file fails in linear time.
    """

    def __init__(self, text: str, gap: re.Pattern[str], line: int = 1) -> None:
        self.line = line  # Where the latest statement began.
        self._text, self._gap = text, gap
        self._start = self._next = 0
        self._step_to(0)

    @property
    def finished(self) -> bool:
        """Whether nothing is left."""
        return self._next == len(self._text)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """The next statement, if it matches."""
        if match := pattern.match(self._text, self._next):
            self.line += self._text.count("\n", self._start, self._next)
            self._start = self._next
            self._step_to(match.end())
        return match

    def expected(self, what: str, variable: str = "") -> BothwaysError:
        """The error for text that no pattern took."""
        line = self.line + self._text.count("\n", self._start, self._next)
        found = self._text[self._next : self._next + 50].partition("\n")[0]
        return fault(line, variable, f"expected {what}, but found {repr(found) if found else 'the end'}")

    def _step_to(self, position: int) -> None:
        gap = self._gap.match(self._text, position)
        self._next = gap.end() if gap else position

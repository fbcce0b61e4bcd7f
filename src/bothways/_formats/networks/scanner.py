"""A cursor over text, for the formats that are made of blocks and statements."""

import re

from bothways._core.errors import BothwaysError
from bothways._formats.errors import error_at

_MAX_SHOWN = 50  # Characters of unexpected text that a message quotes.


class Scanner:
    """A cursor that takes one statement at a time. The pattern ``gap`` matches what lies between them.

    Patterns should use possessive quantifiers (``*+``), so that a broken file fails in linear time.
    """

    def __init__(self, text: str, gap: re.Pattern[str], line: int = 1) -> None:
        self.line = line  # The line on which the latest statement began.
        self._text = text
        self._gap = gap
        self._start = 0  # The position of the latest statement.
        self._next = 0  # The position of the next.
        self._step_to(0)

    @property
    def is_finished(self) -> bool:
        """Whether nothing is left."""
        return self._next == len(self._text)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Return the next statement and move past it, if it matches. Otherwise return None and stay."""
        if match := pattern.match(self._text, self._next):
            self.line += self._text.count("\n", self._start, self._next)
            self._start = self._next
            self._step_to(match.end())
        return match

    def expected(self, what: str, variable: str = "") -> BothwaysError:
        """Return the error for text that no pattern took, where ``what`` should have come."""
        line = self.line + self._text.count("\n", self._start, self._next)
        upcoming = self._text[self._next : self._next + _MAX_SHOWN].partition("\n")[0]
        shown = repr(upcoming) if upcoming else "the end"
        return error_at(line, variable, f"expected {what}, but found {shown}")

    def _step_to(self, position: int) -> None:
        """Move to a position, and past any white space and comments there."""
        gap = self._gap.match(self._text, position)
        self._next = gap.end() if gap else position

"""Errors that say where in a file the trouble lies, as in ``asia.bif: line 7: Rain: has no states``."""

from collections.abc import Iterator
from contextlib import contextmanager

from bothways._core.errors import BothwaysError
from bothways._problems.structure import VariableError

MAX_QUOTED = 40  # The most characters of a file's word or cell that a message quotes.


def error_at(line: int, *parts: object, kind: type[BothwaysError] = BothwaysError) -> BothwaysError:
    """Return an error whose message is the line and the ``parts``. A line of 0 is unknown, and is left out.

    >>> str(error_at(7, "Rain", "has no states"))
    'line 7: Rain: has no states'
    """
    place = f"line {line}" if line else ""
    return kind(": ".join(str(part) for part in (place, *parts) if part != ""))


@contextmanager
def within(place: object) -> Iterator[None]:
    """Put a place, such as a file's name, before any refusal in the block. The message becomes one line."""
    try:
        yield
    except BothwaysError as error:
        kind = BothwaysError if isinstance(error, VariableError) else type(error)
        raise kind(" ".join(f"{place}: {error}".splitlines())) from None

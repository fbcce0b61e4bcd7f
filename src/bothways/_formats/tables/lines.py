"""Reading a text file as numbered lines, and splitting a line into cells."""

import csv
import gzip
import re
import zlib
from collections.abc import Generator, Iterable, Iterator
from os import PathLike

from bothways._core.errors import BothwaysError
from bothways._formats.errors import error_at

SPACES = " "  # As a separator, it stands for any run of spaces and tabs.
RESAVE_ADVICE = "save it as CSV in UTF-8"

NumberedLine = tuple[int, str]  # A number, counted from 1, and the text with its line ending.

_BLANK = re.compile(r'(?:[\s,;|]|"\s*+")*+')
_INDICES = re.compile(r"\[[^][]*\]")


def read_lines(
    path: str | PathLike[str],
    encoding: str | None = None,
    advice: str = RESAVE_ADVICE,
    *,
    errors: str = "strict",
) -> Generator[NumberedLine, None, None]:
    """Yield the lines of a file, which may be gzipped. ``advice`` says what to do about another encoding."""
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding=encoding or "utf-8-sig", errors=errors) as stream:
            yield from enumerate(stream, 1)
    except (OSError, EOFError, zlib.error) as error:
        raise BothwaysError(f"cannot be read ({getattr(error, 'strerror', None) or error})") from None
    except UnicodeError:
        raise BothwaysError(f"is not {encoding or 'UTF-8'} text; {advice}") from None


def is_blank(text: str) -> bool:
    """Return whether a line holds no value. A lone ``""`` is how pandas writes a missing one."""
    return _BLANK.fullmatch(text) is not None and text.strip() != '""'


def join_quoted_lines(
    lines: Iterable[NumberedLine], separator: str, *, strict: bool = True
) -> Iterator[NumberedLine]:
    """Yield each row under its first line's number, joining the lines that a quoted cell spans."""
    rest = iter(lines)
    for number, text in rest:
        if '"' in text and text.count('"') % 2:
            taken = [text]
            reader = csv.reader(
                _record_lines(taken, rest), delimiter=separator, skipinitialspace=True, strict=strict
            )
            try:
                next(reader)
            except csv.Error as error:
                raise error_at(number, f"this row is not valid CSV ({error}); check its quotes") from None
            text = "".join(taken)
        yield number, text


def _record_lines(taken: list[str], rest: Iterator[NumberedLine]) -> Iterator[str]:
    """Yield the line in ``taken`` and then further lines, adding each to it, to show what ``csv`` used."""
    yield taken[0]
    for _, text in rest:
        taken.append(text)
        yield text


def split(text: str, separator: str, *, is_header: bool = False) -> list[str]:
    """Return a row's cells, without padding. In a header, a separator inside brackets does not split.

    >>> split('"a, b", c[1,2]', ",", is_header=True)
    ['a, b', 'c[1,2]']
    """
    if is_header and "[" in text:
        masked = _INDICES.sub(lambda match: match[0].replace(separator, "\0"), text)
        return [cell.replace("\0", separator) for cell in split(masked, separator)]
    if '"' not in text:
        return text.split() if separator == SPACES else list(map(str.strip, text.split(separator)))
    if separator == SPACES:
        text = text.replace("\t", SPACES).strip()
    try:
        return list(map(str.strip, next(csv.reader([text], delimiter=separator, skipinitialspace=True))))
    except csv.Error:
        return [text.strip()]

"""Formatting names, numbers and tables for a terminal."""

import codecs
import math
import sys
import unicodedata
from collections.abc import Sequence

import numpy as np

SPELL_OUT = "bothways.spell_out"  # A value for ``errors=``, wherever text is encoded.
_SIGNS = {"±": "+/-", "≤": "<=", "≥": ">=", "≠": "!=", "≈": "~", "−": "-", "–": "-", "×": "x", "→": "->"}
_SIGNS |= {"²": "^2", "λ": "lambda", "∞": "inf"}
_MOST_DIGITS = 17  # So many significant digits identify any double.


def _spelt(letter: str) -> str:
    """Return an ASCII spelling of one character: a sign, a Greek name, a plain letter or an escape."""
    if letter in _SIGNS:
        return _SIGNS[letter]
    words = unicodedata.name(letter, "").split()
    if len(words) == 4 and words[0] == "GREEK" and words[2] == "LETTER":
        return words[3].lower() if words[1] == "SMALL" else words[3].capitalize()
    unaccented = "".join(
        part for part in unicodedata.normalize("NFKD", letter) if not unicodedata.combining(part)
    )
    return unaccented if unaccented.isascii() else ascii(letter)[1:-1]


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_spelt, error.object[error.start : error.end])), error.end


codecs.register_error(SPELL_OUT, _spell_out)


def for_stdout(text: str) -> str:
    """Spell out what standard output cannot encode: in cp1252, ``θ ≤ 1`` becomes ``theta <= 1``."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, SPELL_OUT).decode(encoding)


def printable(text: str, width: int = 10**9) -> str:
    """Return the text with its control characters escaped, cut to a width."""
    text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return text if len(text) <= width else text[: width - 3] + "..."


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, in the singular or the plural.

    >>> counted(1, "edge"), counted(1200, "edge")
    ('1 edge', '1,200 edges')
    """
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def with_enough_digits(value: float, scale: float, *, least: int = 6) -> str:
    """Return a number with at least ``least`` digits, and enough to show a change as large as ``scale``.

    >>> with_enough_digits(1e9 + 0.00123, 1e-4), with_enough_digits(1 / 3, 0.01)
    ('1000000000.00123', '0.333333')
    """
    ratio = abs(value / scale) if scale else 0
    digits = math.floor(math.log10(ratio)) + 2 if 0 < ratio < math.inf else least
    return f"{value:.{min(max(digits, least), _MOST_DIGITS)}g}"


def element_names(name: str, shape: Sequence[int]) -> list[str]:
    """Return a name for each element of an array, in the order of ``ravel``.

    >>> element_names("mu", ()), element_names("w", (2,))
    (['mu'], ['w[0]', 'w[1]'])
    """
    return [f"{name}[{', '.join(map(str, index))}]" if index else name for index in np.ndindex(*shape)]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the indented lines of a table whose first column is text and whose others are numbers."""
    rows = [list(map(for_stdout, row)) for row in rows]  # Spelling a sign out changes its width.
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]

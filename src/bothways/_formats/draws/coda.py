"""Reading CODA, as JAGS and BUGS write it.

Each chain has a file of (iteration, value) rows, in which one variable's rows follow another's. An index file
gives the first and the last row of each variable.
"""

import re
from functools import reduce

import numpy as np

from bothways._formats.draws.raw import CODA, POSTERIOR, RawDraws
from bothways._formats.draws.text import DrawsText
from bothways._formats.errors import error_at
from bothways._formats.tables.header import find_separator
from bothways._formats.tables.layout import TableLayout

CodaIndex = dict[str, slice]  # The rows of a chain file that belong to each name.

_MAX_ENTRY_LENGTH = 1000  # Characters. Matching the whole row of a very wide table would be slow.
_ENTRY = re.compile(r'\s*"?([^-+\d\s"].*?)"?[\s,;]+"?(\d+)"?[\s,;]+"?(\d+)"?[\s,;]*')


def is_index(text: DrawsText) -> bool:
    """Return whether a file starts as a CODA index does, with a name whose first row is 1."""
    first = _ENTRY.fullmatch(text.rows[0][:_MAX_ENTRY_LENGTH])
    return first is not None and int(first[2]) == 1


def read_index(text: DrawsText) -> CodaIndex:
    """Return the rows of a chain file that belong to each name in an index file."""
    index: CodaIndex = {}
    for number, row in zip(text.lines, text.rows, strict=True):
        entry = _ENTRY.fullmatch(row[:_MAX_ENTRY_LENGTH])
        if not entry or not 1 <= int(entry[2]) <= int(entry[3]):
            raise error_at(number, "a line of a CODA index is a name, its first line and its last")
        name = entry[1]
        span = slice(int(entry[2]) - 1, int(entry[3]))
        if index.setdefault(name, span) is not span:
            raise error_at(number, f"{name} is listed twice")
    return index


def read_chain(text: DrawsText, index: CodaIndex) -> RawDraws:
    """Return the chain in a file, at the iterations at which every variable was monitored."""
    lines = text.lines
    needed = max(span.stop for span in index.values())
    layout = TableLayout(["iteration", "value"], 0, find_separator(text.top))
    iterations, values = layout.values(lines, text.rows).to_numpy(float).T
    if len(lines) != needed:
        cause = "the index belongs to another run"
        if len(lines) < needed:
            cause = f"it was cut short, or {cause}"
        raise error_at(
            lines[-1], f"the file has {len(lines):,} rows, but its index lists {needed:,}; {cause}"
        )
    for name, span in index.items():
        is_restart = ~(np.diff(iterations[span]) > 0)
        if is_restart.any():
            line = lines[span.start + 1 + int(is_restart.argmax())]
            raise error_at(
                line, f"the iterations of {name} start again here; the index belongs to another run"
            )
    common = reduce(np.intersect1d, (iterations[span] for span in index.values()))
    if not len(common):
        raise error_at(lines[0], "the variables were monitored at different iterations, with none in common")
    chain = {
        (POSTERIOR, name): values[span][None, np.searchsorted(iterations[span], common)]
        for name, span in index.items()
    }
    notes = []
    if any(span.stop - span.start > len(common) for span in index.values()):
        notes.append(f"Only the {len(common):,} iterations at which every variable was monitored were kept.")
    return RawDraws([chain], CODA, notes)

"""CODA, as JAGS and BUGS write it: an index of blocks of lines, and a file of such blocks for each chain."""

import re
from functools import reduce

import numpy as np

from bothways._formats.draws.found import CODA, POSTERIOR, Found
from bothways._formats.draws.text import Text
from bothways._formats.networks.draft import fault
from bothways._formats.tables.header import find_separator
from bothways._formats.tables.layout import Layout

Index = dict[str, slice]
_ENTRY = re.compile(r'\s*"?([^-+\d\s"].*?)"?[\s,;]+"?(\d+)"?[\s,;]+"?(\d+)"?[\s,;]*')


def is_index(text: Text) -> bool:
    first = _ENTRY.fullmatch(text.rows[0][:1000])
    return first is not None and int(first[2]) == 1


def read_index(text: Text) -> Index:
    """The rows of a chain file that belong to each name."""
    index: Index = {}
    for number, row in zip(text.lines, text.rows, strict=True):
        entry = _ENTRY.fullmatch(row[:1000])
        if not entry or not 1 <= int(entry[2]) <= int(entry[3]):
            raise fault(number, "a line of a CODA index is a name, its first line and its last")
        name, block = entry[1], slice(int(entry[2]) - 1, int(entry[3]))
        if index.setdefault(name, block) is not block:
            raise fault(number, f"{name} is listed twice")
    return index


def read_chain(text: Text, index: Index) -> Found:
    """One chain, at the iterations that every variable was monitored at."""
    rows, needed = text.lines, max(block.stop for block in index.values())
    layout = Layout(["iteration", "value"], 0, find_separator(text.top))
    iterations, values = layout.values(rows, text.rows).to_numpy(float).T
    if len(rows) != needed:
        cause = "it was cut short, or " * (len(rows) < needed) + "the index belongs to another run"
        raise fault(rows[-1], f"the file has {len(rows):,} rows, but its index lists {needed:,}; {cause}")
    for name, block in index.items():
        if (back := ~(np.diff(iterations[block]) > 0)).any():
            line = rows[block.start + 1 + int(back.argmax())]
            raise fault(line, f"the iterations of {name} start again here; the index belongs to another run")
    common = reduce(np.intersect1d, (iterations[block] for block in index.values()))
    if not len(common):
        raise fault(rows[0], "the variables were monitored at different iterations, with none in common")
    part = {
        (POSTERIOR, name): values[block][None, np.searchsorted(iterations[block], common)]
        for name, block in index.items()
    }
    uneven = any(block.stop - block.start > len(common) for block in index.values())
    note = f"Only the {len(common):,} iterations at which every variable was monitored were kept."
    return Found([part], CODA, [note] * uneven)

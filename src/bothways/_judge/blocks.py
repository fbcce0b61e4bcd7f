"""The scalars of some draws, a few at a time, so that the memory for working on them is bounded."""

from collections.abc import Iterator

import numpy as np

MOST_VALUES = 100_000  # In a block, unless one scalar has more.

Scalars = Iterator[tuple[str, np.ndarray]]  # Each scalar's name, with its (chain, draw) values.


def blocks(scalars: Scalars) -> Iterator[tuple[list[str], np.ndarray]]:
    """Group scalars into lists of names, with their values as (scalar, chain, draw) floats."""
    names, rows = [], []
    for name, values in scalars:
        names.append(name)
        rows.append(values)
        if (len(rows) + 1) * values.size > MOST_VALUES:
            yield names, np.array(rows, float)
            names, rows = [], []
    if rows:
        yield names, np.array(rows, float)


def parts(places: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Split the places of some elements, of which each has ``count`` draws, into blocks."""
    size = max(MOST_VALUES // max(count, 1), 1)
    return (places[start : start + size] for start in range(0, len(places), size))

"""Describing a point in a message."""

import numpy as np

from bothways._core.draws import Points
from bothways._core.errors import listing


def place(points: Points, index: int | np.integer) -> str:
    """Return the values of the variables at one of some points, as short text.

    >>> place({"mu": np.array([0.5, 1.5]), "z": np.array([[0, 1], [1, 1]])}, 1)
    'mu = 1.5, z = [1 1]'
    """
    return listing(f"{name} = {_one_line(column[index])}" for name, column in points.items())


def _one_line(value: np.ndarray) -> str:
    text = np.array2string(np.asarray(value), precision=4, threshold=4, edgeitems=2)
    return " ".join(text.split())

"""The law of a function of a group, whose nodes are laid anew at each point of the other variables.

Each point's nodes are sliced, and the slices added. Where a point's law is narrow beside the distance to its
neighbours, that sum is a staircase. Such a law is blurred to that distance and to a few multiples of it, and
the blur is extrapolated away. That leaves every low moment as it was.
"""

import math
from collections.abc import Sequence

import numpy as np

from bothways._exact.graph.posterior.laws.lines import Lines
from bothways._exact.graph.posterior.laws.sliced import TERMS_PER_LINE, Sliced

# A law is blurred until its sd is this share of the distance between neighbouring points.
BLURRED_SD = 0.6
# The multiples of that blur's variance, and the weights under which its first four powers cancel.
MULTIPLES = np.arange(1, 6)
CANCELLING = np.array([(-1) ** (k + 1) * math.comb(len(MULTIPLES), k) for k in MULTIPLES])
# The distance is judged among the points whose sds are at most this many times a point's own.
SIMILAR_SD = 2.0
# Narrow laws that hold less mass than this in all are left as they are.
LEAST_BLURRED = 1e-7


class Stacked(Sliced):
    """The arrays have a row for each pair of a point and a node, and ``sheet`` holds the point.

    ``spacing`` is the distance between the points, in their own sds.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        index: np.ndarray,
        sheet: np.ndarray,
        is_panel: Sequence[bool],
        log_weights: np.ndarray,
        values: np.ndarray,
        spacing: float,
    ) -> None:
        super().__init__(shape, Lines(index, sheet, is_panel), log_weights, values)
        self._point, self._spacing = np.unique(sheet, return_inverse=True)[1], spacing
        self.terms = TERMS_PER_LINE * int(len(sheet) / len(np.unique(index[:, 0])))

"""The law of a function of a group, whose nodes are laid anew at each point of the other variables.

Each point's nodes are sliced, and the slices added. Where a point's law is narrow beside the distance to its
neighbours, as in the neck of a funnel, that sum is a staircase. Such a law is blurred across that distance,
with a kernel whose first nine moments are zero. The steps then vanish, and what is smooth hardly changes.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from bothways._exact.graph.grids import PANEL_NODES, WeightedPoints
from bothways._exact.graph.posterior.laws.law import column
from bothways._exact.graph.posterior.laws.lines import Lines
from bothways._exact.graph.posterior.laws.sliced import CANCELLING, TERMS_PER_LINE, VARIANCES, Sliced
from bothways._exact.graph.posterior.laws.slicing import Slices

# The kernel is tabulated at these places.
PLACES = np.linspace(-16, 16, 8001)
KERNEL_CDF = CANCELLING @ stats.norm.cdf(PLACES, scale=np.sqrt(VARIANCES)[:, None])
KERNEL_PDF = CANCELLING @ stats.norm.pdf(PLACES, scale=np.sqrt(VARIANCES)[:, None])
# Its unit is this share of the distance between neighbours. A law with this mean deviation is partly blurred.
BLUR_WIDTH, NARROW_DEVIATION = 0.6, 0.5
# Nodes with less blurred mass are dropped, and so much of every point's mass stays unblurred.
NEGLIGIBLE = 1e-13
# If more mass than this is blurred, the slices alone say too little about the density at an edge.
MOST_BLURRED_FOR_EDGES = 1e-4


@dataclass(frozen=True)
class Blur:
    """The share of each point's mass that is blurred, and the values, masses and widths of its nodes."""

    shares: np.ndarray
    values: np.ndarray
    masses: np.ndarray
    widths: np.ndarray


class Stacked(Sliced):
    """The log weights and the values are shaped (pair, element).

    Parameters
    ----------
    pairs
        Of a point and a node. The sheet is the point's row, and the index is the node's.
    lines
        Those of the points, if they lie on a grid.
    """

    _latest_blur: tuple[int, Blur] | None = None

    def __init__(
        self,
        shape: tuple[int, ...],
        pairs: WeightedPoints,
        log_weights: np.ndarray,
        values: np.ndarray,
        lines: Lines,
    ) -> None:
        super().__init__(shape, Lines(pairs.index, pairs.sheet, pairs.is_panel), log_weights, values)
        self._point, self._point_lines = pairs.sheet, lines
        self.terms = TERMS_PER_LINE * math.ceil(len(pairs) / len(np.unique(pairs.index[:, 0])))

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_latest_blur": None}

    def _slice(self, element: int) -> Slices:
        log_weights = column(self._log_weights, element) + np.log1p(-self._blur(element).shares[self._point])
        return self._slice_function(element, log_weights[None], self._values[None, :, element])

    def _evaluate(self, element: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blur = self._blur(element)
        cdf, density = (1 - blur.masses.sum()) * np.array(super()._evaluate(element, x))
        for i, value in enumerate(x if len(blur.masses) else ()):
            places = np.clip((value - blur.values) / blur.widths, PLACES[0], PLACES[-2])
            share, cell = np.modf((places - PLACES[0]) / (PLACES[1] - PLACES[0]))
            cell = cell.astype(int)
            cdf[i] += blur.masses @ (KERNEL_CDF[cell] * (1 - share) + KERNEL_CDF[cell + 1] * share)
            density[i] += (blur.masses / blur.widths) @ (
                KERNEL_PDF[cell] * (1 - share) + KERNEL_PDF[cell + 1] * share
            )
        return cdf, np.maximum(density, 0)

    def _mend_edges(self, element: int, x: np.ndarray, density: np.ndarray) -> np.ndarray:
        if self._blur(element).masses.sum() > MOST_BLURRED_FOR_EDGES:
            return density
        return super()._mend_edges(element, x, density)

    def _blur(self, element: int) -> Blur:
        latest = self._latest_blur
        if latest is None or latest[0] != element:
            with np.errstate(all="ignore"):
                latest = self._latest_blur = element, self._find_blur(element)
        return latest[1]

    def _find_blur(self, element: int) -> Blur:
        weights, values = np.exp(column(self._log_weights, element)), self._values[:, element]
        count = max([self._point.max() + 1, *(len(axis.order) for axis in self._point_lines.axes)])

        def mean(terms: np.ndarray) -> np.ndarray:
            sums = np.bincount(self._point, np.where(weights > 0, weights * terms, 0), count)
            return sums / np.bincount(self._point, weights, count)

        means, distances = mean(values), np.zeros(count)
        for axis in self._point_lines.axes:
            steps = np.abs(axis.steps(means))
            if axis.node is not None:  # Every node of a panel goes by its widest gap.
                steps *= np.diff(PANEL_NODES).max() / np.diff(PANEL_NODES[axis.node])
            before, after = np.append(np.nan, steps), np.append(steps, np.nan)
            # The lesser of the two, so that a jump in the mean blurs nothing.
            distances[axis.order] = np.fmax(distances[axis.order], np.fmin(before, after))
        ratios = mean(np.abs(values - means[self._point])) / (NARROW_DEVIATION * distances)
        shares = np.nan_to_num(np.exp(-(ratios**4))) * (1 - NEGLIGIBLE)
        masses = weights * shares[self._point]
        kept = np.flatnonzero(masses > NEGLIGIBLE)
        return Blur(shares, values[kept], masses[kept], BLUR_WIDTH * distances[self._point[kept]])

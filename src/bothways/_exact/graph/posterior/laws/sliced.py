"""Laws whose cdfs are found by slicing a grid: that of a function, and that of a mixture of narrow laws."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.polynomial import hermite_e
from scipy.special import ndtr

from bothways._exact.graph.posterior.laws.edges import Edge, fit_edge
from bothways._exact.graph.posterior.laws.law import MAX_LEVEL, PosteriorLaw, column, is_only_rounding, pooled
from bothways._exact.graph.posterior.laws.lines import Lines
from bothways._exact.graph.posterior.laws.mixture import Mixture, component_moments, component_quantiles
from bothways._exact.graph.posterior.laws.pieces import LogitMap
from bothways._exact.graph.posterior.laws.slicing import Slices, interpolate

TERMS_PER_LINE = 50  # Finding a crossing costs about as much as this many terms of a mixture.
EDGE_START = 0.7  # The search for an edge's power law starts with this much mass between it and the edge.

# Components are narrow if their variance is under this share of that between them, and if neighbours are
# also more than so many of their sds apart.
NARROW_SHARE = 0.3
MAX_EVEN_STEP, MAX_PANEL_STEP = 1.2, 0.8
MIN_QUANTILES = 7  # A narrow component is represented by this many quantiles, and one more for each level.
# Across a jump in density, Gauss-Hermite is poor. Normal scores are then spaced evenly, this far apart at
# first and out to this size, if the grid is one line and can afford so many copies.
SCORE_STEP, MAX_SCORE = 0.2, 6.5

# A sum of normal laws with these variances and weights is a kernel whose first nine moments are zero.
VARIANCES = np.arange(1, 6)
CANCELLING = np.array([-((-1) ** k) * math.comb(len(VARIANCES), k) for k in VARIANCES])
MIN_BLURRED_SD = 0.75  # In steps between neighbours. A sum of narrower laws ripples.
NEGLIGIBLE_BLUR = 2e-3  # With this share of a component's variance, the kernel moves its cdf by under 1e-13.


class GridLaw(PosteriorLaw):
    """A law that may slice a grid. Slices are large, so only the latest element's are kept."""

    _lines: Lines
    _latest: tuple[int, Slices | None] | None = None
    _latest_edges: tuple[int, list[Edge]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest": None, "_latest_edges": None}

    @abstractmethod
    def _slice(self, element: int) -> Slices | None:
        """Return an element's slices, or None if its cdf is found in another way."""

    def _slice_function(self, element: int, log_weights: np.ndarray, values: np.ndarray) -> Slices:
        """Slice a function, from arrays shaped (copy, point). Several copies are one more dimension."""
        support = LogitMap(self._low[element], self._high[element])
        dimension = len(self._lines.axes) + (len(values) > 1)
        return Slices(interpolate(self._lines, log_weights, values, support), dimension)

    def is_rough(self, element: int) -> bool:
        slices = None if self.is_constant[element] else self._slices(element)
        return slices is not None and slices.is_rough

    def _slices(self, element: int) -> Slices | None:
        latest = self._latest
        if latest is None or latest[0] != element:
            with np.errstate(all="ignore"):
                latest = self._latest = element, self._slice(element)
        return latest[1]

    def _mend_edges(self, element: int, x: np.ndarray, density: np.ndarray) -> np.ndarray:
        if np.isinf([self._low[element], self._high[element]]).all() or not (slices := self._slices(element)):
            return density
        latest = self._latest_edges
        if latest is None or latest[0] != element:
            latest = self._latest_edges = element, self._fit_edges(element, slices)
        for edge in latest[1]:
            density = edge.mend(x, density)
        return density

    def _fit_edges(self, element: int, slices: Slices) -> list[Edge]:
        low, high = self._low[element], self._high[element]
        upper_start, lower_start = self.rough_quantiles(element, np.array([1 - EDGE_START, EDGE_START]))
        # Each edge keeps to its own half of a bounded support.
        middle = low / 2 + high / 2
        edges = []
        for limit, start in ((low, min(lower_start, middle)), (high, max(upper_start, middle))):
            if np.isfinite(limit) and low < start < high:
                edges.append(fit_edge(slices, limit, start, is_one_line=len(self._lines.axes) == 1))
        return [edge for edge in edges if edge]


class Sliced(GridLaw):
    """The law of a function of a grid's points.

    The values are shaped (point, element), and the log weights (point, element or 1).
    """

    def __init__(
        self, shape: tuple[int, ...], lines: Lines, log_weights: np.ndarray, values: np.ndarray
    ) -> None:
        self._lines, self._log_weights = lines, _normalised(log_weights)
        self._values = np.broadcast_to(np.asarray(values, float), (len(log_weights), math.prod(shape)))
        weights = np.exp(self._log_weights)
        means, variances = pooled(weights, self._values, np.zeros((1, 1)))
        super().__init__(shape, means, variances, is_only_rounding(weights, self._values, means))
        self.terms = TERMS_PER_LINE * int(len(log_weights) ** (1 - 1 / len(lines.axes)))

    def rough_quantiles(self, element: int, levels: np.ndarray) -> np.ndarray:
        if self.is_constant[element]:
            return np.full(len(levels), self.means[element])
        values, weights = self._values[:, element], np.exp(column(self._log_weights, element))
        order = np.argsort(values)
        order = order[(weights[order] > 0) & np.isfinite(values[order])]
        if not len(order):
            return np.zeros(len(levels))
        return np.interp(levels, np.cumsum(weights[order]) - weights[order] / 2, values[order])

    def _slice(self, element: int) -> Slices:
        log_weights = column(self._log_weights, element)
        return self._slice_function(element, log_weights[None], self._values[None, :, element])

    def _evaluate(self, element: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slices = self._slices(element)
        assert slices is not None
        return slices.evaluate(x)

    def _standard_fourth_moments(self) -> np.ndarray:
        scores = (self._values - self.means) / np.sqrt(self.variances)
        terms = (np.exp(self._log_weights / 4) * scores) ** 4
        return np.where(self._log_weights > -np.inf, terms, 0).sum(axis=0)


class LatticeMixture(GridLaw, Mixture):
    """A mixture whose components lie on a grid.

    Components that are narrow beside its spacing would make the cdf a staircase. Each of a few of their
    quantiles is then sliced as a function of the grid, and those laws are mixed by a Gauss-Hermite rule.

    If only some are narrow, as in the neck of a funnel, normal ones on a lattice are blurred across its
    spacing instead. Each becomes a sum of wider normal laws, which has the same first nine moments.
    """

    _latest_blurs: tuple[int, np.ndarray] | None = None

    def __init__(
        self,
        shape: tuple[int, ...],
        family: str,
        parameters: Sequence[np.ndarray],
        log_weights: np.ndarray,
        lines: Lines,
        level: int,
    ) -> None:
        self._lines, self._log_weights = lines, _normalised(log_weights)
        self._level = level
        weights = np.exp(self._log_weights)
        # A weight that underflows must still pass on its component's lack of a moment.
        weights[(weights == 0) & (self._log_weights > -np.inf)] = np.finfo(float).smallest_subnormal * 2
        super().__init__(shape, family, parameters, weights)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_latest_blurs": None}

    def _slice(self, element: int) -> Slices | None:
        log_weights = column(self._log_weights, element)
        parameters = [column(p, element) for p in self._parameters]
        if self.discrete or not self._is_narrow(np.exp(log_weights), parameters):
            return None

        def slice_quantiles(scores: np.ndarray, shares: np.ndarray) -> Slices:
            if self._family == "norm":
                values = parameters[0] + parameters[1] * scores[:, None]
            else:
                levels = np.minimum(ndtr(scores), MAX_LEVEL)
                values = component_quantiles(self._family, parameters, levels[:, None])
            return self._slice_function(element, log_weights + np.log(shares / shares.sum())[:, None], values)

        slices = slice_quantiles(*hermite_e.hermegauss(MIN_QUANTILES + self._level))
        if slices.is_smooth or len(self._lines.axes) > 1:
            return slices
        scores = np.arange(-MAX_SCORE, MAX_SCORE, SCORE_STEP / (1 + self._level))
        return slice_quantiles(scores, np.exp(-(scores**2) / 2))

    def _is_narrow(self, weights: np.ndarray, parameters: list[np.ndarray]) -> bool:
        means, variances = component_moments(self._family, parameters)
        is_held = weights > 0
        between = pooled(weights[:, None], means[:, None], np.zeros((1, 1)))[1][0]
        if not weights[is_held] @ variances[is_held] < NARROW_SHARE * between:
            return False
        axis = self._lines.steepest(weights, means)
        step_weights = weights[axis.order][1:] * axis.is_joined
        squared_steps = np.nansum(step_weights * axis.steps(means) ** 2)
        max_step = MAX_EVEN_STEP if axis.node is None else MAX_PANEL_STEP
        return bool(squared_steps >= max_step**2 * np.nansum(step_weights * variances[axis.order][1:]))

    def _evaluate(self, element: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slices = self._slices(element)
        if slices:
            return slices.evaluate(x)
        if self._family != "norm" or any(axis.node is not None for axis in self._lines.axes):
            return Mixture._evaluate(self, element, x)
        cdf, density = self._mix(*self._blurred(element), x)
        return cdf, np.maximum(density, 0)

    def _blurred(self, element: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the weights and the parameters of normal components, with several for each narrow one."""
        weights, (means, sds) = self._components(element)
        if self._latest_blurs is None or self._latest_blurs[0] != element:
            self._latest_blurs = element, self._blurs(element, sds)
        blurs = self._latest_blurs[1]
        is_narrow = blurs > NEGLIGIBLE_BLUR * sds**2
        widened = np.sqrt(sds[is_narrow] ** 2 + VARIANCES[:, None] * blurs[is_narrow])
        return np.append(weights[~is_narrow], np.outer(CANCELLING, weights[is_narrow])), [
            np.append(means[~is_narrow], np.tile(means[is_narrow], len(VARIANCES))),
            np.append(sds[~is_narrow], widened),
        ]

    def _blurs(self, element: int, sds: np.ndarray) -> np.ndarray:
        """Return the variance by which to blur each component.

        Where the means turn, the density has a spike that no spacing resolves. A blur would make two grids
        agree everywhere else, and so hide that error. Then there is none.
        """
        weights, means = column(self._weights, element), column(self._parameters[0], element)
        with np.errstate(all="ignore"):
            if self._lines.steepest(weights, means).has_turns(weights, means):
                return np.zeros(len(sds))
            # With its own, this is never less than the least variance, and it vanishes beside a wide one.
            least = MIN_BLURRED_SD**2 * self._lines.squared_steps(means)[self._held(element)]
            return least * np.exp(-(sds**2) / least)


def _normalised(log_weights: np.ndarray) -> np.ndarray:
    """Return log weights, shaped (point, element or 1), whose weights sum to 1. NaN counts as no weight."""
    log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights)
    log_weights -= log_weights.max(axis=0)
    return log_weights - np.log(np.exp(log_weights).sum(axis=0))

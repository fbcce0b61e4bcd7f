"""Functions of one smooth quantity that have jumps or kinks, such as whether a contrast lies in an interval.

No grid is sure to land in a narrow interval, and none converges quickly across a kink. So the quantity's own
law is found first, and the function is integrated over that, piece by piece.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from bothways._core.errors import Intractable
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.margins import (
    Feature,
    find_landmarks,
    margins,
    varies_smoothly,
    worst_feature,
)
from bothways._exact.graph.expr.nodes import COMPARISONS, Node, Program
from bothways._exact.graph.grids import PANEL_NODES, PANEL_SIZE, PANEL_WEIGHTS
from bothways._exact.graph.posterior.laws import FiniteLaw, Lines, PosteriorLaw, Sliced

# Cuts are looked for at every scale, and a function with more than this many is not taken.
_MAGNITUDES, _MOST_CUTS = np.geomspace(1e-100, 1e100, 401), 256
# Nor is one that takes values in between and has more elements than this.
_MOST_ELEMENTS = 64
# A staircase without end may have so many steps and elements. This much mass at each end joins the last step.
_MOST_STEPS, _MOST_ENDLESS_ELEMENTS, _LUMPED = 4096, 16, 1e-11
# The panels end at the quantiles of these normal scores.
_SCORES = np.arange(-6.5, 6.6, 0.5)
# A panel's mass is taken from the cdf if it is above this, and otherwise from the density alone.
_LEAST_DIFFERENCE = 1e-7
# While a panel may misplace more mass than this, so many of the worst are quartered, up to so many times.
_MISPLACED, _MOST_ROUGH, _MOST_QUARTERINGS = 1e-6, 24, 8
# From the masses at a panel's nodes to the last two coefficients of its density in Legendre polynomials.
_LAST_TERMS = legendre.legvander(2 * PANEL_NODES - 1, PANEL_SIZE - 1)[:, -2:].T
# Beyond the outermost panels lies at most about this many times their own mass.
_BEYOND = 2.0
_ARITHMETIC = ("reshape", "add", "sub", "mul", "truediv", "neg", "exp", "log", "sqrt", "sigmoid")


@dataclass(frozen=True, eq=False)
class Piecewise:
    """A node, as a function of each element of ``source`` that is smooth between some cuts.

    Attributes
    ----------
    function
        The node, with the input ``stand_in`` in the source's place.
    cuts
        The last value of each piece but the last, in rising order. None for a staircase without end, as from
        rounding, whose steps are then found where the source has its mass.
    is_staircase
        Whether it is constant on each piece.
    """

    source: Node
    stand_in: Node
    function: Node
    cuts: np.ndarray | None
    is_staircase: bool

    def law(self, source_law: PosteriorLaw, level: int) -> tuple[PosteriorLaw, np.ndarray | None]:
        """Return its law and, if some pieces are left out, what lies in them, as in a ``Result``."""
        flat = source_law.elements(np.arange(self.source.size))
        if self.cuts is None:
            return self._endless_table(flat)
        if self.is_staircase:
            return self._table(flat, self.cuts), None
        return self._sliced(flat, self.cuts, level)

    def _at(self, values: np.ndarray) -> np.ndarray:
        """Return the function, shaped (value, element), at values shaped (value, source element or 1)."""
        full = np.broadcast_to(values, (len(values), self.source.size)).reshape(-1, 1, *self.source.shape)
        return nodes.rows(Program([self.function])({self.stand_in: full})[0], len(values)).astype(float)

    def _endless_table(self, source_law: PosteriorLaw) -> tuple[FiniteLaw, np.ndarray]:
        low, high = source_law.ppf(np.array([[_LUMPED], [1 - _LUMPED]]))
        ends = np.array([low.min(), high.max()])
        cuts = _cuts(self.function, self.stand_in, np.linspace(ends[0], ends[1], _MOST_STEPS), _MOST_STEPS)
        if len(cuts) >= _MOST_STEPS or not np.isfinite(ends).all():
            raise Intractable("it takes too many values to list")
        law = self._table(source_law, np.append(cuts, ends[1]))
        gaps = np.abs(self._at(ends[:, None]) - law.means)
        return law, np.array([_BEYOND * _LUMPED * (gaps**power).sum(axis=0) for power in range(3)])

    def _table(self, source_law: PosteriorLaw, cuts: np.ndarray) -> FiniteLaw:
        heights = self._at(np.append(cuts, np.nextafter(cuts[-1], np.inf))[:, None])
        chances = np.maximum(np.diff(source_law.cdf(cuts[:, None]), axis=0, prepend=0, append=1), 0)
        values, probabilities = [], []
        for column, masses in zip(heights.T, np.broadcast_to(chances, heights.shape).T, strict=True):
            distinct, back = np.unique(column[masses > 0], return_inverse=True)
            values.append(distinct)
            probabilities.append(np.bincount(back, masses[masses > 0]))
        return FiniteLaw(self.function.shape, values, probabilities)

    def _sliced(
        self, source_law: PosteriorLaw, cuts: np.ndarray, level: int
    ) -> tuple[PosteriorLaw, np.ndarray]:
        quantiles = source_law.ppf(special.ndtr(_SCORES)[:, None])
        ends = np.sort(np.vstack([quantiles, np.clip(cuts[:, None], quantiles[0], quantiles[-1])]), axis=0)
        finer = np.linspace(ends[:-1], ends[1:], level + 1, endpoint=False, axis=1)
        ends = _closing_in(source_law, np.vstack([*finer, ends[-1:]]))
        places, weights = _panels(source_law, ends[:-1], ends[1:])
        masses, totals = np.diff(source_law.cdf(ends), axis=0)[:, None], weights.sum(axis=1, keepdims=True)
        weights *= np.where((masses > _LEAST_DIFFERENCE) & (totals > 0), masses / totals, 1)
        places, weights = (x.reshape(-1, self.source.size) for x in (places, weights))
        index = np.arange(len(places))
        values, lines = self._at(places), Lines(index[:, None], np.zeros_like(index), (True,))
        law = Sliced(self.function.shape, lines, np.log(weights), values)
        outer = _BEYOND * weights * ((places < quantiles[1]) | (places > quantiles[-2]))
        beyond = [
            np.where(outer > 0, outer * np.abs(values - law.means) ** k, 0).sum(axis=0) for k in range(3)
        ]
        return law, np.array(beyond)


def _panels(law: PosteriorLaw, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return places and their masses, shaped (panel, node, element), for ends shaped (panel, element)."""
    widths = (high - low)[:, None]
    places = low[:, None] + widths * PANEL_NODES[:, None]
    return places, np.nan_to_num(law.pdf(places) * widths * PANEL_WEIGHTS[:, None], posinf=0)


def _closing_in(law: PosteriorLaw, ends: np.ndarray) -> np.ndarray:
    """Return panels' ends, shaped (end, element), with more around each jump or kink of a law's density."""
    low, high, found = ends[:-1], ends[1:], [ends]
    for _ in range(_MOST_QUARTERINGS):
        weights = _panels(law, low, high)[1]
        # The polynomial shows a jump between two nodes, and the total one that lies outside them all.
        misplaced = np.abs(_LAST_TERMS @ weights).sum(axis=1)
        misplaced += np.abs(law.cdf(high) - law.cdf(low) - weights.sum(axis=1))
        if not (rough := (misplaced > _MISPLACED).sum(axis=0).max()):
            break
        worst = np.argsort(-misplaced, axis=0)[: min(rough, _MOST_ROUGH)]
        quarters = np.linspace(np.take_along_axis(low, worst, 0), np.take_along_axis(high, worst, 0), 5)
        found += list(quarters[1:-1])
        low, high = np.concatenate(quarters[:-1]), np.concatenate(quarters[1:])
    return np.sort(np.vstack(found), axis=0)


def piecewise(node: Node, smooth: frozenset[Node]) -> Piecewise | None:
    """Return a node as a function of one smooth quantity, element by element, if it is one and has cuts."""
    stand_in, function, source = _split_comparison(node, smooth) or _split(node, smooth) or (node, node, None)
    if source is None or source.is_integer or function.inputs != {stand_in}:
        return None
    is_staircase = not varies_smoothly(function, {stand_in})
    # A product with a discrete variable may have an atom, which has no density to integrate.
    if not is_staircase and (node.size > _MOST_ELEMENTS or any(each.is_integer for each in source.inputs)):
        return None
    cuts = _cuts(function, stand_in, np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES]), _MOST_CUTS)
    if 0 < len(cuts) < _MOST_CUTS:
        return Piecewise(source, stand_in, function, cuts, is_staircase)
    if len(cuts) and is_staircase and node.size <= _MOST_ENDLESS_ELEMENTS:
        return Piecewise(source, stand_in, function, None, is_staircase)
    return None


def _cuts(function: Node, stand_in: Node, grid: np.ndarray, most: int) -> np.ndarray:
    """Return the last value before each landmark of a function, within a grid's range, up to so many."""
    landmarks = find_landmarks(
        margins([function], [stand_in], ()),
        lambda places: {stand_in: np.multiply.outer(places[:, None], np.ones(stand_in.shape))},
        grid,
        most,
    )
    return landmarks.below


def _split(node: Node, smooth: frozenset[Node]) -> tuple[Node, Node, Node] | None:
    """Return a stand-in, the node as a function of it, and the last smooth node that it stands for."""
    frontier = {node}
    while True:
        latest = max(frontier, key=lambda each: each.serial)
        # A square folds a narrow interval onto the edge of its own law, where that is least accurate.
        is_smooth = worst_feature([latest], latest.inputs, smooth) < Feature.KINK and latest.kind != "sqr"
        if is_smooth and all(_is_same(latest, other) for other in frontier):
            stand_in = Node("input", (), latest.shape)
            function = nodes.substitute([node], dict.fromkeys(frontier, stand_in))[0]
            return (stand_in, function, latest) if latest is not node else None
        if latest in smooth or not _is_pointwise(latest, node):
            return None
        frontier = (frontier - {latest}) | {arg for arg in latest.args if arg.inputs}


def _split_comparison(node: Node, smooth: frozenset[Node]) -> tuple[Node, Node, Node] | None:
    """Likewise, for a node that varies only through one comparison of two quantities."""
    inner = node
    while inner.kind not in COMPARISONS:
        varying = {arg for arg in inner.args if arg.inputs}
        if len(varying) != 1 or not _is_pointwise(inner, node):
            return None
        (inner,) = varying
    if not all(arg.inputs for arg in inner.args) or inner.size not in (1, node.size):
        return None
    stand_in = Node("input", (), inner.shape)
    sign = nodes.elementwise(inner.kind, stand_in, nodes.constant(0.0), kernel=inner.kernel, is_integer=True)
    return stand_in, nodes.substitute([node], {inner: sign})[0], nodes.elementwise("sub", *inner.args)


def _is_pointwise(node: Node, output: Node) -> bool:
    """Return whether each element of the output follows the same element, or the only one, through a node."""
    is_aligned = all(arg.size in (1, output.size) for arg in node.args if arg.inputs)
    return is_aligned and node.kind != "opaque" and (node.kind == "reshape" or nodes.is_elementwise(node))


def _is_same(a: Node, b: Node) -> bool:
    """Return whether two nodes are the same formula, written twice."""
    if a is b:
        return True
    if (a.kind, a.shape, len(a.args)) != (b.kind, b.shape, len(b.args)):
        return False
    if not (a.inputs or b.inputs):
        return np.array_equal(a.value, b.value)
    is_same_move = a.kind == "take" and np.array_equal(a.detail, b.detail)
    return (a.kind in _ARITHMETIC or is_same_move) and all(map(_is_same, a.args, b.args))

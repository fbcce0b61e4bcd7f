"""Step functions of one smooth quantity, such as whether a contrast lies within an interval.

No grid is sure to land in a narrow interval. The quantity's cdf, which is smooth, gives its probability.
"""

from dataclasses import dataclass

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.margins import Feature, find_landmarks, margins
from bothways._exact.graph.expr.nodes import COMPARISONS, Node, Program, ancestors
from bothways._exact.graph.posterior.laws import Law, Table

_MOST_THRESHOLDS = 256
_MAGNITUDES = np.geomspace(1e-100, 1e100, 401)
# These hide a narrow interval from the cdf of their result, so the quantity is their argument.
_FOLDING = ("abs", "sqr")


@dataclass(frozen=True, eq=False)
class Staircase:
    """A function of ``source`` that is constant up to each threshold, that included, and after the last.

    ``levels`` is shaped (interval, element).
    """

    source: Node
    thresholds: np.ndarray
    levels: np.ndarray

    def law(self, source_law: Law, shape: nodes.Shape) -> Table:
        below = source_law.cdf(self.thresholds.reshape(-1, *(1 for _ in self.source.shape)))
        below = np.broadcast_to(below.reshape(len(below), -1), self.levels[1:].shape)
        chances = np.maximum(np.diff(below, axis=0, prepend=0, append=1), 0)
        values, probabilities = [], []
        for levels, column in zip(self.levels.T, chances.T, strict=True):
            distinct, back = np.unique(levels, return_inverse=True)
            values.append(distinct)
            probabilities.append(np.bincount(back, column))
        return Table(shape, values, probabilities)


def staircase(node: Node) -> Staircase | None:
    """Return a node as a step function of one quantity, element by element, if it is proved to be one."""
    comparisons = _comparisons(node)
    if not comparisons:
        return None
    sources = [_source(comparison) for comparison in comparisons]
    if not all(_is_same(source, sources[0]) for source in sources) or sources[0].size not in (1, node.size):
        return None
    stand_in = Node("input", (), sources[0].shape)
    replacements = {
        c: _in_terms_of(c, source, stand_in) for c, source in zip(comparisons, sources, strict=True)
    }
    function = nodes.substitute([node], replacements)[0]
    if function.inputs != {stand_in}:
        return None

    def values_at(places: np.ndarray) -> nodes.Values:
        return {stand_in: np.multiply.outer(places[:, None], np.ones(stand_in.shape))}

    chosen = [margin for margin in margins([function], [stand_in], ()) if margin.feature != Feature.POLE]
    landmarks = find_landmarks(
        chosen, values_at, np.concatenate([-_MAGNITUDES[::-1], _MAGNITUDES]), _MOST_THRESHOLDS
    )
    if not 0 < len(landmarks.below) < _MOST_THRESHOLDS:
        return None
    places = np.append(landmarks.below, landmarks.above[-1])
    levels = nodes.rows(Program([function])(values_at(places))[0], len(places)).astype(float)
    return None if np.isnan(levels).any() else Staircase(sources[0], landmarks.below, levels)


def _comparisons(node: Node) -> list[Node]:
    """Return the comparisons through which alone a node varies, if it follows them element by element."""
    stops = {each for each in ancestors([node]) if each.kind in COMPARISONS}
    reached = [each for each in ancestors([node], stops) if each.inputs]
    is_pointwise = all(each.kind == "reshape" or nodes.is_elementwise(each) for each in reached)
    is_aligned = all(each.size in (1, node.size) for each in reached)
    return [each for each in reached if each in stops] if is_pointwise and is_aligned else []


def _source(comparison: Node) -> Node:
    varying = [arg for arg in comparison.args if arg.inputs]
    if len(varying) == 2:
        return nodes.elementwise("sub", *varying)
    source = unfolded = varying[0]
    while nodes.is_elementwise(unfolded) or unfolded.kind == "reshape":
        inner = [arg for arg in unfolded.args if arg.inputs]
        if len(inner) > 1 or inner[0].size != source.size:
            break
        source = (
            inner[0]
            if unfolded.kind in _FOLDING or (unfolded is source and unfolded.kind == "reshape")
            else source
        )
        unfolded = inner[0]
    return source


def _in_terms_of(comparison: Node, source: Node, stand_in: Node) -> Node:
    stand_in = nodes.reshape(stand_in, source.shape)
    if all(arg.inputs for arg in comparison.args):
        return nodes.elementwise(
            comparison.kind, stand_in, nodes.constant(0.0), kernel=comparison.kernel, is_integer=True
        )
    return nodes.substitute([comparison], {source: stand_in})[0]


def _is_same(a: Node, b: Node) -> bool:
    """Return whether two nodes are the same formula, written twice."""
    if a is b:
        return True
    if (a.kind, a.shape, len(a.args)) != (b.kind, b.shape, len(b.args)):
        return False
    if not (a.inputs or b.inputs):
        return np.array_equal(a.value, b.value)
    is_plain = a.kind in ("reshape", "add", "sub", "mul", "truediv", "neg", "exp", "log", "sqrt", "sigmoid")
    is_same_move = a.kind == "take" and np.array_equal(a.detail, b.detail)
    return (is_plain or is_same_move) and all(map(_is_same, a.args, b.args))

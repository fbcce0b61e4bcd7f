"""Where a graph can change abruptly, and where along a line it does.

A kink, a jump, a pole or a narrow peak comes from some operation whose argument passes through a special
value: a comparison's two sides meet, or the base of a square is zero. That argument, the *margin*, is usually
far smoother than the result. So a coarse scan of the margins finds features that a scan of the result misses.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import COMPARISONS, Node, Program, Values, ancestors, elementwise

_STAIRS = (
    "floor",
    "ceil",
    "trunc",
    "intdiv",
    "roundhalftoeven",
    "roundhalfawayfromzero",
    "round",
    "argmax",
    "argsort",
)
_REPEATING = (*_STAIRS, "mod", "sin", "cos", "tan", "opaque")
_DOMAIN_ENDS = {"arcsin": (-1.0, 1.0), "arccos": (-1.0, 1.0), "arctanh": (-1.0, 1.0), "arccosh": (1.0,)}
_LINEAR = ("add", "sub", "neg", "mul", "identity", "switch", "check", "position")
_DIFFERENCES = ("maximum", "minimum", "logaddexp")

# About the estimate of a root, the next trials lie at these shares of its bracket.
_NEAR_ROOT = np.array([-1e-2, -1e-5, -1e-9, -1e-13, 0, 1e-13, 1e-9, 1e-5, 1e-2])
# Each round at least quarters the doubles in a bracket, and there are 2^64 of them.
_MOST_ROUNDS = 33
# Each pass can uncover the margins that are nested one deeper, as in abs(x - c) < w.
_MOST_PASSES = 8
# A margin has few roots if a pass shows no more than this.
_RARE_ROOTS = 2
# A margin that dips towards zero is looked at more closely if a parabola says that it gets this much nearer.
_DIP = 0.7
# Rounding may move a sum by this share of the size of its terms.
_ROUNDING = 8 * np.finfo(float).eps


class Feature(IntEnum):
    """What the result may have where a margin passes zero, from the mildest to the worst."""

    PEAK = 0
    POLE = 1
    KINK = 2
    JUMP = 3


@dataclass(frozen=True, eq=False)
class Margin:
    """A node whose sign changes at a feature or, if it ``is_label``, whose value does."""

    node: Node
    feature: Feature
    is_label: bool = False


@dataclass(frozen=True)
class Landmarks:
    """Places on a line. Each root lies between the neighbouring doubles ``below`` and ``above``."""

    below: np.ndarray
    above: np.ndarray
    features: np.ndarray
    dips: np.ndarray  # Where a margin comes near zero without crossing it.

    @property
    def places(self) -> np.ndarray:
        return np.concatenate([self.below, self.above, self.dips])


def margins(outputs: Sequence[Node], inputs: Collection[Node], smooth: Collection[Node]) -> list[Margin]:
    """Return the margins that vary with some inputs, the smallest first. ``smooth`` nodes are not opened."""
    worst: dict[tuple[Node, bool], Margin] = {}
    for node in _varying(outputs, inputs, smooth):
        for margin in _margins_of(node):
            key = margin.node, margin.is_label
            is_worse = key not in worst or margin.feature > worst[key].feature
            if is_worse and margin.node.size and not margin.node.inputs.isdisjoint(inputs):
                worst[key] = margin
    return sorted(worst.values(), key=lambda margin: margin.node.size)


def _varying(outputs: Sequence[Node], inputs: Collection[Node], smooth: Collection[Node]) -> list[Node]:
    return [n for n in ancestors(outputs, smooth) if n not in smooth and not n.inputs.isdisjoint(inputs)]


def _margins_of(node: Node) -> Iterator[Margin]:
    kind, args = node.kind, node.args
    if kind in COMPARISONS:
        if not any(arg.equals(-np.inf, np.inf) for arg in args):
            # A margin of exactly zero counts as positive, so the order must put equality on the right side.
            yield Margin(_difference(*(args if kind in ("ge", "lt") else args[::-1])), Feature.JUMP)
    elif kind in _DIFFERENCES:
        feature = Feature.PEAK if kind == "logaddexp" else Feature.KINK
        yield from (Margin(_difference(args[0], other), feature) for other in args[1:])
    elif kind == "clip":
        yield from (Margin(_difference(args[0], limit), Feature.KINK) for limit in args[1:])
    elif kind in ("sign", "abs"):
        yield Margin(args[0], Feature.JUMP if kind == "sign" else Feature.KINK)
    elif kind == "arctan2":
        yield Margin(args[0], Feature.JUMP)
    elif kind in ("max", "min") and nodes.is_reduction(node):
        extreme = nodes.reshape(node, nodes.kept_shape(args[0].shape, node.detail))
        yield Margin(elementwise("eq", extreme, args[0], kernel=np.equal), Feature.KINK, is_label=True)
    elif kind == "mod":
        yield Margin(elementwise("intdiv", *args, kernel=np.floor_divide), Feature.JUMP, is_label=True)
    elif kind in _STAIRS or (kind == "opaque" and node.is_integer):
        yield Margin(node, Feature.JUMP, is_label=True)
    elif kind in ("truediv", "reciprocal"):
        yield Margin(args[-1], Feature.POLE)
    elif kind == "tan":
        yield Margin(elementwise("cos", args[0], kernel=np.cos), Feature.POLE)
    elif kind in ("log", "sqrt", "pow", "intpow"):
        yield Margin(args[0], Feature.POLE)
    elif kind in _DOMAIN_ENDS:
        yield Margin(args[0], Feature.PEAK)
        yield from (
            Margin(_difference(args[0], nodes.constant(end)), Feature.POLE) for end in _DOMAIN_ENDS[kind]
        )
    elif nodes.is_elementwise(node) and not node.is_integer and kind not in _LINEAR:
        yield from (Margin(arg, Feature.PEAK) for arg in args if not arg.is_integer)
    elif kind == "mul" and sum(bool(arg.inputs) for arg in args) > 1:  # It may be a square, spelt out.
        yield from (Margin(arg, Feature.PEAK) for arg in args if arg.kind in ("add", "sub"))


def _difference(left: Node, right: Node) -> Node:
    return elementwise("sub", left, right, kernel=lambda a, b: np.subtract(a, b, dtype=float))


def worst_feature(outputs: Sequence[Node], inputs: Collection[Node], smooth: Collection[Node]) -> Feature:
    """Return the worst that some nodes may have as some inputs vary. An opaque operation may have kinks."""
    features = [margin.feature for margin in margins(outputs, inputs, smooth)]
    if any(node.kind == "opaque" for node in _varying(outputs, inputs, smooth)):
        features.append(Feature.KINK)
    return max(features, default=Feature.PEAK)


def is_ragged(outputs: Sequence[Node], inputs: Collection[Node], smooth: Collection[Node]) -> bool:
    """Return whether some nodes may rise and fall without end as some inputs grow, as a remainder does."""
    return any(node.kind in _REPEATING for node in _varying(outputs, inputs, smooth))


def varies_smoothly(node: Node, inputs: Collection[Node]) -> bool:
    """Return whether some inputs reach a node by a path on which nothing is rounded or compared."""
    stops = {each for each in ancestors([node]) if each.is_integer or each.kind in _STAIRS}
    return any(each in inputs for each in ancestors([node], stops))


def has_corner(
    outputs: Sequence[Node], values: Values, inputs: Collection[Node], smooth: Collection[Node]
) -> bool:
    """Return whether the outputs have a kink or a jump between some points, at which the inputs differ."""
    varying = _varying(outputs, inputs, smooth)
    if any(node.kind == "opaque" for node in varying):
        return True
    corners = {node: [m for m in _margins_of(node) if m.feature >= Feature.KINK] for node in varying}
    conditions = [node.args[0] for node in varying if node.kind == "switch"]
    conditions += [arg for node in varying if node.kind in ("and", "or") for arg in node.args]
    terms = {margin.node: _terms(margin.node) for each in corners.values() for margin in each}
    program = Program([*terms, *(term for each in terms.values() for term in each), *conditions])
    results, live = dict(zip(program.outputs, program(values), strict=True)), set(outputs)
    for node in reversed(varying):
        if node not in live:  # A branch that is never taken has no effect.
            continue
        for margin in corners[node]:
            heights, parts = results[margin.node], [results[term] for term in terms[margin.node]]
            if (heights != heights[:1]).any() if margin.is_label else _changes_sign(heights, parts):
                return True
        live.update(_live_arguments(node, results))
    return False


def _terms(node: Node) -> list[Node]:
    """Return the nodes that one adds up or subtracts, or else the node itself."""
    others = {each for each in ancestors([node]) if each.kind not in ("add", "sub")}
    return [each for each in ancestors([node], others) if each in others]


def _changes_sign(heights: np.ndarray, terms: Sequence[np.ndarray]) -> bool:
    """Return whether a sum is above zero at some point and below it, or undefined, at another.

    It must be so by more than rounding, which is all that is left of terms that cancel, as in sum(p) - 1.
    """
    is_above = heights > 0
    if not (is_above != is_above[:1]).any():
        return False
    rounding = np.nan_to_num(_ROUNDING * sum(np.abs(term, dtype=float) for term in terms), posinf=0)
    return bool(((heights > rounding).any(axis=0) & ~(heights >= -rounding).all(axis=0)).any())


def _live_arguments(node: Node, results: Values) -> Sequence[Node]:
    if node.kind == "switch":
        condition, if_true, if_false = node.args
        taken = results[condition]
        return [condition, *([if_true] if taken.any() else []), *([] if taken.all() else [if_false])]
    if node.kind in ("and", "or"):
        deciding = [arg for arg in node.args if (results[arg] == (node.kind == "or")).all()]
        return deciding[:1] or node.args
    return node.args


def find_landmarks(
    chosen: Sequence[Margin],
    values_at: Callable[[np.ndarray], Values],
    grid: np.ndarray,
    most: int,
    is_wanted: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> Landmarks:
    """Return the roots and dips of some margins along a line.

    Parameters
    ----------
    values_at
        Gives the inputs at places on the line, shaped (place, probe, ...).
    grid
        The places to start from, in rising order.
    most
        About how many roots to follow. A margin that has only a few is followed even when they are used up,
        as by a staircase, since it may be the far side of a window.
    is_wanted
        Says whether to look between each pair of places.
    """
    below, dips = np.zeros(0), np.zeros(0)
    if not chosen:
        return Landmarks(below, below, np.zeros(0, int), dips)
    table = _MarginTable(chosen, values_at)
    heights = table(grid)
    for _ in range(_MOST_PASSES):
        is_open = np.nextafter(grid[:-1], np.inf) < grid[1:]
        is_open &= True if is_wanted is None else is_wanted(grid[:-1], grid[1:])
        columns, cells = np.nonzero((table.differs(heights[:-1], heights[1:]) & is_open[:, None]).T)
        owners = table.owners[columns]
        is_rare = np.bincount(owners)[owners] <= _RARE_ROOTS
        kept = np.union1d(_fair_share(owners, most - len(below)), np.flatnonzero(is_rare)[:most])
        columns, cells = columns[kept], cells[kept]
        low, high = _bracket(table, columns, grid[cells], grid[cells + 1])
        below = np.append(below, low)
        new_dips = _dips(grid, heights, is_open, ~table.is_label)[: max(most - len(dips), 0)]
        dips = np.append(dips, new_dips)
        new = np.setdiff1d(np.concatenate([low, high, new_dips]), grid)
        if not len(new):
            break
        order = np.argsort(np.append(grid, new))
        grid, heights = np.append(grid, new)[order], np.vstack([heights, table(new)])[order]
    # A root that several margins share counts as the worst of their features.
    is_tight = np.isin(grid[:-1], below)
    differs = table.differs(heights[:-1][is_tight], heights[1:][is_tight])
    features = np.where(differs, table.features, Feature.PEAK).max(axis=1)
    return Landmarks(grid[:-1][is_tight], grid[1:][is_tight], features, dips)


class _MarginTable:
    """Margins as a function of a place, with a column for each of their elements at each probe."""

    def __init__(self, chosen: Sequence[Margin], values_at: Callable[[np.ndarray], Values]) -> None:
        self._program, self._values_at = Program(margin.node for margin in chosen), values_at
        sizes = [result[0].size for result in self._program(values_at(np.zeros(1)))]
        self.owners = np.repeat(np.arange(len(chosen)), sizes)
        self.features = np.array([margin.feature for margin in chosen])[self.owners]
        self.is_label = np.array([margin.is_label for margin in chosen])[self.owners]

    def __call__(self, places: np.ndarray) -> np.ndarray:
        results = (x.reshape(len(x), -1) for x in self._program(self._values_at(places)))
        return np.hstack([np.broadcast_to(x, (len(places), x.shape[1])) for x in results], dtype=float)

    def differs(self, a: np.ndarray, b: np.ndarray, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return whether two rows lie on different sides of a root. Underflow to zero is no change."""
        crosses = ((a < 0) & (b >= 0)) | ((a >= 0) & (b < 0))
        return np.where(self.is_label[columns], (a < b) | (a > b), crosses)


def _fair_share(owners: np.ndarray, most: int) -> np.ndarray:
    """Return at most so many positions in a sorted list: all of the rare owners', and a spread of others."""
    if len(owners) <= most:
        return np.arange(len(owners))
    _, starts, counts = np.unique(owners, return_index=True, return_counts=True)
    kept, room = [np.zeros(0, int)], max(most, 0)
    for rank, owner in enumerate(np.argsort(counts, kind="stable")):
        share = min(counts[owner], -(-room // (len(counts) - rank)))
        kept.append(starts[owner] + np.linspace(0, counts[owner] - 1, share).astype(int))
        room -= share
    return np.concatenate(kept)


def _bracket(
    table: _MarginTable, columns: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Narrow each column's bracket to neighbouring doubles, by the secant rule with bisection beside it."""
    if not len(columns):
        return low, high
    each = np.arange(len(columns))
    at_low, at_high = table(low)[each, columns], table(high)[each, columns]
    for _ in range(_MOST_ROUNDS):
        active = np.flatnonzero(np.nextafter(low, np.inf) < high)
        if not len(active):
            break
        a, b, rows = low[active, None], high[active, None], np.arange(len(active))
        share = np.nan_to_num(at_low[active] / (at_low[active] - at_high[active]), nan=0.5)[:, None]
        guess = np.where(share < 0.5, a + share * (b - a), b - (1 - share) * (b - a))
        near = [guess + _NEAR_ROOT * (b - a), guess + np.spacing(guess) * [-1, 1]]
        trials = np.sort(np.hstack([a, b, np.clip(np.hstack(near), a, b), between(a[:, 0], b[:, 0], 3)]))
        heights = table(trials.ravel()).reshape(*trials.shape, -1)[rows, :, columns[active]]
        has_changed = table.differs(heights[:, :1], heights, columns[active, None])
        has_changed[:, -1] = True
        first = has_changed.argmax(axis=1)
        low[active], high[active] = trials[rows, first - 1], trials[rows, first]
        at_low[active], at_high[active] = heights[rows, first - 1], heights[rows, first]
    return low, high


def _dips(grid: np.ndarray, heights: np.ndarray, is_open: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """Return the places where a column turns back just short of zero."""
    is_wanted = is_counted & (is_open[:-1] & is_open[1:])[:, None]
    return np.unique(find_dips(np.broadcast_to(grid[:, None], heights.shape), heights, is_wanted)[0])


def find_dips(grid: np.ndarray, heights: np.ndarray, is_wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices of parabolas through three places that come nearer to zero, and their columns.

    The arrays are shaped (place, column). ``is_wanted`` leaves out the first place and the last.
    """
    is_falling, is_rising = heights[1:] < heights[:-1], heights[1:] > heights[:-1]
    is_trough = is_falling[:-1] & is_rising[1:] & (heights[1:-1] > 0)
    is_crest = is_rising[:-1] & is_falling[1:] & (heights[1:-1] < 0)
    place, column = np.nonzero((is_trough | is_crest) & is_wanted)
    left, middle, right = (np.abs(heights[place + k, column]) for k in range(3))
    before, after = (grid[place + k + 1, column] - grid[place + k, column] for k in range(2))
    bend = ((right - middle) / after + (left - middle) / before) / (before + after)
    slope = (right - middle) / after - bend * after
    shift = -slope / (2 * bend)
    is_dip = middle + slope * shift / 2 < _DIP * middle
    return (grid[place + 1, column] + shift)[is_dip], column[is_dip]


def between(low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
    """Return places, shaped (pair, count), that split the doubles between each pair into equal shares.

    They are evenly spaced where the two are close, and geometrically spaced where they are far apart.
    """
    first, last = (np.abs(x).view(np.int64) * np.where(x < 0, -1, 1) for x in (low, high))
    shares = np.arange(1, count + 1) / (count + 1)
    spans = (last - first).view(np.uint64)  # It may pass 2^63, and then the sum below wraps back.
    ranks = first[:, None] + np.ceil(spans[:, None] * shares).astype(np.uint64).view(np.int64)
    return np.abs(ranks).view(float) * np.sign(ranks)

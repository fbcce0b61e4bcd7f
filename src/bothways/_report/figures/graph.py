"""A network drawn in layers, with its evidence marked and a bar for each posterior probability."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Any, Literal, NamedTuple

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch, PathPatch, Polygon, Rectangle
from matplotlib.textpath import text_to_path

from bothways._core import stack
from bothways._core.errors import listing
from bothways._core.text import printable
from bothways._report.figures.layout import POINTS_PER_INCH, layered
from bothways._report.figures.style import EXACT, PALE, SAMPLED, label

# Past either of these, edges cannot be followed, and only a neighbourhood is drawn.
_MOST_NODES = 100
_MOST_EDGES = 200
_NEIGHBOURHOOD_NODES = 25  # In a neighbourhood that nobody chose.
_MOST_DETAILED_NODES = 40  # Among more, a node shows only its most probable state.
_MOST_BARS = 6  # In one box.
# Lengths are in inches.
_LINE_HEIGHT = 0.15
_BAR_WIDTH = 0.34
_NUMBER_WIDTH = 0.4
_MARGIN = 0.06
_ARROW_WIDTH = 0.07
_FONT_SIZE = 7.5  # In points.
_TEXT_SLACK = 1.08  # Text is a little wider in pixels than in outline, and a report may shrink the boxes.
_NAME_LETTERS = 32
_STATE_LETTERS = 18
_GREY = "#555555"
_PALE_ORANGE = "#FBE7BD"
# Among many edges, those from one parent share a colour. Orange is kept for evidence.
_FEW_EDGES = 15
_EDGE_COLOURS = (
    _GREY,
    "#0072B2",
    "#009E73",
    "#CC79A7",
    "#882255",
    "#56B4E9",
    "#999933",
    "#332288",
    "#CC3311",
)

NodeData = Mapping[str, Any]  # What ``Drawing`` is told of one variable.


class BoxLine(NamedTuple):
    """A line of a box, under the variable's name. With a ``chance``, it has a bar and a number too."""

    text: str
    chance: float | None = None


class Drawing:
    """A network's picture, laid out and ready to draw.

    Parameters
    ----------
    nodes
        Each has a ``name``, its ``parents``, the state ``observed`` or None, its ``states``, their
        ``chances`` (empty for a picture of the structure alone) and perhaps a ``likelihood``, a weight for
        each state.
    around
        If there are any, only these variables and their Markov blankets are drawn.

    Attributes
    ----------
    layout
        The boxes of the nodes, and the routes of the edges.
    size
        The width and the height in inches, without the title.
    title
        The lines of the title.
    """

    def __init__(
        self, nodes: Sequence[NodeData], around: Sequence[str] = (), title: str = "Exact posterior"
    ) -> None:
        by_name = {node["name"]: node for node in nodes}
        parents = {name: node["parents"] for name, node in by_name.items()}
        self._graph = nx.DiGraph(parents).reverse()
        self._evidence = [
            name for name, node in by_name.items() if node["observed"] is not None or node.get("likelihood")
        ]
        shown, centres = _neighbourhood(self._graph, around, self._evidence)
        most_bars = _MOST_BARS if len(shown) <= _MOST_DETAILED_NODES else 1
        self._lines = {name: _box_lines(node, most_bars) for name, node in by_name.items() if name in shown}
        with stack.quietly():  # A name may have letters that the font lacks.
            sizes = {
                name: _box_size(name, lines, len(shown.intersection(parents[name])))
                for name, lines in self._lines.items()
            }
        edges = [(parent, name) for name in sizes for parent in parents[name] if parent in shown]
        self.layout = layered(sizes, edges)
        self.size = self.layout.size

        if shown.intersection(self._evidence):
            title += "; evidence in orange"
        if most_bars == 1 and any(len(by_name[name]["chances"]) for name in shown):
            title += "; most probable states only"
        self.title = [title]
        if len(shown) < len(nodes):
            self.title += [
                f"{len(shown)} of {len(nodes):,} variables, around {printable(listing(centres, 3), 50)}",
                "A dashed box has edges that are not shown",
            ]

    def draw(self, axes: Axes) -> None:
        """Draw the picture and its title. The text fits its boxes if the axes are about ``size`` inches."""
        shapes = self._arrows()
        for name in self._lines:
            shapes += self._write_box(axes, name)
        axes.add_collection(PatchCollection(shapes, match_original=True, clip_on=False))
        axes.set(xlim=(0, self.size[0]), ylim=(0, self.size[1]), aspect="equal")
        axes.set_title("\n".join(label(line, len(line)) for line in self.title), fontsize=9)
        axes.set_axis_off()

    def _arrows(self) -> list[Patch]:
        """Return a curve and an arrowhead for each edge."""
        routes = self.layout.routes
        child_counts = Counter(parent for parent, _ in routes)
        busiest_first = [parent for parent, _ in child_counts.most_common()]
        palette = _EDGE_COLOURS if len(routes) > _FEW_EDGES else [_GREY]
        colours = dict(zip(busiest_first, cycle(palette)))
        shapes: list[Patch] = []
        for (parent, _), (curve, tip) in routes.items():
            base = np.asarray(curve.vertices)[-1]
            to_corner = 0.3 * np.array([tip[1] - base[1], base[0] - tip[0]])  # Square to the arrow.
            shapes.append(PathPatch(curve, fill=False, color=colours[parent], lw=0.8))
            shapes.append(Polygon([tip, base + to_corner, base - to_corner], color=colours[parent], lw=0.3))
        return shapes

    def _write_box(self, axes: Axes, name: str) -> list[Patch]:
        """Write a variable's text on the axes, and return its frame and its bars, which are yet to draw."""
        box = self.layout.boxes[name]
        left, centre, right = box.x0 + _MARGIN, box.intervalx.mean(), box.x1 - _MARGIN
        fill, border = (_PALE_ORANGE, SAMPLED) if name in self._evidence else ("white", _GREY)
        has_hidden_edges = any(other not in self._lines for other in nx.all_neighbors(self._graph, name))
        dashes = "--" if has_hidden_edges else "-"
        shapes: list[Patch] = [Rectangle((box.x0, box.y0), *box.size, fc=fill, ec=border, lw=0.9, ls=dashes)]
        style: dict[str, Any] = {"va": "center", "fontsize": _FONT_SIZE, "in_layout": False}
        y = box.intervaly.mean() + _LINE_HEIGHT * len(self._lines[name]) / 2
        axes.text(centre, y, label(name, _NAME_LETTERS), ha="center", weight="bold", **style)
        for text, chance in self._lines[name]:
            y -= _LINE_HEIGHT
            if chance is None:
                axes.text(centre, y, label(text, len(text)), ha="center", **style)
                continue
            axes.text(left, y, label(text, len(text)), **style)
            axes.text(right, y, _rounded(chance), ha="right", **style)
            corner = (right - _NUMBER_WIDTH - _BAR_WIDTH, y - 0.045)
            shapes.append(Rectangle(corner, _BAR_WIDTH, 0.1, fc=PALE, lw=0))
            shapes.append(Rectangle(corner, _BAR_WIDTH * chance, 0.1, fc=EXACT, lw=0))
        return shapes


def _neighbourhood(
    graph: nx.DiGraph, around: Sequence[str], evidence: Sequence[str]
) -> tuple[set[str], Sequence[str]]:
    """Return the nodes to draw, and those on which they centre.

    Chosen nodes come with their Markov blankets. Otherwise a graph that is too large is cut down to the
    nodes nearest its first evidence or, with none, its best-connected node.
    """
    if around:
        children = [child for name in around for child in graph.succ[name]]
        parents = [parent for name in around for parent in graph.pred[name]]
        co_parents = [parent for child in children for parent in graph.pred[child]]
        nearest = [*around, *parents, *children, *co_parents]
    elif len(graph) <= _MOST_NODES and graph.number_of_edges() <= _MOST_EDGES:
        return set(graph), ()
    else:
        around = [evidence[0] if evidence else max(graph, key=graph.degree)]
        nearest = list(islice(nx.bfs_tree(graph.to_undirected(), around[0]), _NEIGHBOURHOOD_NODES))
    nearest = list(dict.fromkeys(nearest))[:_MOST_NODES]
    while graph.subgraph(nearest).number_of_edges() > _MOST_EDGES:
        nearest.pop()
    return set(nearest), around


def _box_lines(node: NodeData, most_bars: int) -> list[BoxLine]:
    """Return the lines of a node's box: its evidence, then its most probable states in their own order.

    If the states are too many, the last of several bars stands for all the rest.
    """
    if node["observed"] is not None:
        return [BoxLine(printable(f"= {node['observed']}", _NAME_LETTERS))]
    states, chances = node["states"], node["chances"]
    lines = []
    if weights := node.get("likelihood"):
        lines.append(BoxLine(printable(_likelihood_text(states, weights), _NAME_LETTERS)))
    likeliest_first = np.argsort(np.negative(chances), kind="stable")
    pools_the_rest = len(chances) > most_bars > 1
    named_count = most_bars - 1 if pools_the_rest else most_bars
    for state in sorted(likeliest_first[:named_count]):
        lines.append(BoxLine(printable(states[state], _STATE_LETTERS), chances[state]))
    if pools_the_rest:
        rest = [chances[state] for state in likeliest_first[named_count:]]
        lines.append(BoxLine(f"({len(rest):,} others)", sum(rest)))
    return lines


def _likelihood_text(states: Sequence[str], weights: Sequence[float]) -> str:
    """Return uncertain evidence as the ratio of its weights or, if it only rules states out, those left."""
    if set(weights) <= {0, 1}:
        return "= " + " or ".join(state for state, weight in zip(states, weights, strict=True) if weight)
    return "likelihood " + " : ".join(f"{weight:.3g}" for weight in weights)


def _rounded(chance: float) -> str:
    """Return a probability to three decimals. It reads 0 or 1 only if it is exactly that."""
    if 0 < chance < 0.0005:
        return "<.001"
    if 0.9995 <= chance < 1:
        return ">.999"
    return f"{chance:.3f}"


def _box_size(name: str, lines: Sequence[BoxLine], parent_count: int) -> tuple[float, float]:
    """Return a width and a height with room for the text, and for each parent's arrow along any one side."""
    widths = [_BAR_WIDTH, _text_width(printable(name, _NAME_LETTERS), "bold")]
    for text, chance in lines:
        beside_text = 0 if chance is None else _MARGIN + _BAR_WIDTH + _NUMBER_WIDTH
        widths.append(_text_width(text) + beside_text)
    width = max(widths) + 2 * _MARGIN
    height = _LINE_HEIGHT * (len(lines) + 1) + 2 * _MARGIN
    for_arrows = _ARROW_WIDTH * parent_count
    return max(for_arrows, width), max(for_arrows, height)


def _text_width(text: str, weight: Literal["normal", "bold"] = "normal") -> float:
    font = FontProperties(size=_FONT_SIZE, weight=weight)
    points, _, _ = text_to_path.get_text_width_height_descent(text, font, ismath=False)
    return _TEXT_SLACK * points / POINTS_PER_INCH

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
from bothways._report.figures.layout import layered
from bothways._report.figures.style import EXACT, PALE, SAMPLED, label

MOST_NODES, MOST_EDGES = 100, 200  # Past either, edges cannot be followed, and a neighbourhood is drawn.
MOST_DETAILED = 40  # Nodes. Past this, a node shows only its most probable state.
MOST_BARS = 6
NEAREST = 25  # Nodes, in a neighbourhood that nobody chose.
_LINE, _BAR, _NUMBER, _MARGIN, _ARROW = 0.15, 0.34, 0.4, 0.06, 0.07  # Inches, like all lengths here.
_FONT, _NAME_LETTERS, _STATE_LETTERS = 7.5, 32, 18
_GREY, _EVIDENCE = "#555555", "#FBE7BD"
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

Node = Mapping[str, Any]


class Row(NamedTuple):
    """A line of a box, under its name."""

    text: str
    chance: float | None = None


class Drawing:
    """The boxes of a network's nodes, the routes of its edges, and the size of the whole.

    A node has a ``name``, its ``parents``, the state ``observed`` or None, its ``states``, their ``chances``
    (empty for a picture of the structure alone) and perhaps a ``likelihood``, a weight for each state.
    """

    def __init__(
        self, nodes: Sequence[Node], around: Sequence[str] = (), title: str = "Exact posterior"
    ) -> None:
        named = {node["name"]: node for node in nodes}
        self._whole = nx.DiGraph({name: node["parents"] for name, node in named.items()}).reverse()
        self._evidence = [
            n for n, node in named.items() if node["observed"] is not None or node.get("likelihood")
        ]
        shown, around = _neighbourhood(self._whole, around, self._evidence)
        bars = MOST_BARS if len(shown) <= MOST_DETAILED else 1
        self._rows = {name: _rows(node, bars) for name, node in named.items() if name in shown}
        with stack.quietly():  # A name may have letters that the font lacks.
            boxes = {
                name: _box(name, rows, len(shown.intersection(named[name]["parents"])))
                for name, rows in self._rows.items()
            }
        self.layout = layered(
            boxes, [(p, name) for name in boxes for p in named[name]["parents"] if p in shown]
        )
        self.size = self.layout.size

        if shown.intersection(self._evidence):
            title += "; evidence in orange"
        if bars == 1 and any(len(named[name]["chances"]) for name in shown):
            title += "; most probable states only"
        self.title = [title]
        if len(shown) < len(nodes):
            self.title += [
                f"{len(shown)} of {len(nodes):,} variables, around {printable(listing(around, 3), 50)}",
                "A dashed box has edges that are not shown",
            ]

    def draw(self, axes: Axes) -> None:
        shapes = self._arrows() + [shape for name in self._rows for shape in self._node(axes, name)]
        axes.add_collection(PatchCollection(shapes, match_original=True, clip_on=False))
        axes.set(xlim=(0, self.size[0]), ylim=(0, self.size[1]), aspect="equal")
        axes.set_title("\n".join(label(line, len(line)) for line in self.title), fontsize=9)
        axes.set_axis_off()

    def _arrows(self) -> list[Patch]:
        routes = self.layout.routes
        busiest_first = [parent for parent, _ in Counter(parent for parent, _ in routes).most_common()]
        colours = dict(zip(busiest_first, cycle(_EDGE_COLOURS if len(routes) > _FEW_EDGES else [_GREY])))
        shapes: list[Patch] = []
        for (parent, _), (curve, tip) in routes.items():
            base = np.asarray(curve.vertices)[-1]
            side = 0.3 * np.array([tip[1] - base[1], base[0] - tip[0]])
            shapes.append(PathPatch(curve, fill=False, color=colours[parent], lw=0.8))
            shapes.append(Polygon([tip, base + side, base - side], color=colours[parent], lw=0.3))
        return shapes

    def _node(self, axes: Axes, name: str) -> list[Patch]:
        box = self.layout.boxes[name]
        left, centre, right = box.x0 + _MARGIN, box.intervalx.mean(), box.x1 - _MARGIN
        face, edge = (_EVIDENCE, SAMPLED) if name in self._evidence else ("white", _GREY)
        line = "-" if all(other in self._rows for other in nx.all_neighbors(self._whole, name)) else "--"
        shapes: list[Patch] = [Rectangle((box.x0, box.y0), *box.size, fc=face, ec=edge, lw=0.9, ls=line)]
        text: dict[str, Any] = {"va": "center", "fontsize": _FONT, "in_layout": False}
        y = box.intervaly.mean() + _LINE * len(self._rows[name]) / 2
        axes.text(centre, y, label(name, _NAME_LETTERS), ha="center", weight="bold", **text)
        for words, chance in self._rows[name]:
            y -= _LINE
            if chance is None:
                axes.text(centre, y, label(words, len(words)), ha="center", **text)
                continue
            axes.text(left, y, label(words, len(words)), **text)
            axes.text(right, y, _rounded(chance), ha="right", **text)
            for length, colour in ((_BAR, PALE), (_BAR * chance, EXACT)):
                shapes.append(Rectangle((right - _NUMBER - _BAR, y - 0.045), length, 0.1, fc=colour, lw=0))
        return shapes


def _neighbourhood(
    graph: nx.DiGraph, around: Sequence[str], evidence: Sequence[str]
) -> tuple[set[str], Sequence[str]]:
    """The nodes to draw, and those on which they centre.

    Chosen nodes come with their Markov blankets. Otherwise a graph that is too large is cut down to the
    nodes nearest its first evidence or, with none, its best-connected node.
    """
    if around:
        children = [child for name in around for child in graph.succ[name]]
        parents = [parent for name in around for parent in graph.pred[name]]
        nearest = [*around, *parents, *children, *(p for child in children for p in graph.pred[child])]
    elif len(graph) <= MOST_NODES and graph.number_of_edges() <= MOST_EDGES:
        return set(graph), ()
    else:
        around = evidence[:1] or [max(graph, key=graph.degree)]
        nearest = list(islice(nx.bfs_tree(graph.to_undirected(), around[0]), NEAREST))
    nearest = list(dict.fromkeys(nearest))[:MOST_NODES]
    while graph.subgraph(nearest).number_of_edges() > MOST_EDGES:
        nearest.pop()
    return set(nearest), around


def _rows(node: Node, bars: int) -> list[Row]:
    if node["observed"] is not None:
        return [Row(printable(f"= {node['observed']}", _NAME_LETTERS))]
    states, chances, rows = node["states"], node["chances"], []
    if weights := node.get("likelihood"):
        words = "likelihood " + " : ".join(f"{weight:.3g}" for weight in weights)
        if set(weights) <= {0, 1}:
            words = "= " + " or ".join(state for state, weight in zip(states, weights, strict=True) if weight)
        rows.append(Row(printable(words, _NAME_LETTERS)))
    order = np.argsort(np.negative(chances), kind="stable")
    pooled = len(chances) > bars > 1
    rows += [Row(printable(states[i], _STATE_LETTERS), chances[i]) for i in sorted(order[: bars - pooled])]
    if pooled:
        rest = [chances[i] for i in order[bars - 1 :]]
        rows.append(Row(f"({len(rest):,} others)", sum(rest)))
    return rows


def _rounded(chance: float) -> str:
    """Never 0 or 1 for what is neither."""
    if 0 < chance < 0.0005:
        return "<.001"
    return ">.999" if 0.9995 <= chance < 1 else f"{chance:.3f}"


def _box(name: str, rows: Sequence[Row], parents: int) -> tuple[float, float]:
    """Room for the text, and for an arrow from each parent along any side."""

    def width(text: str, weight: Literal["normal", "bold"] = "normal") -> float:
        font = FontProperties(size=_FONT, weight=weight)
        # Text is a little wider in pixels than in outline, and a report may shrink the boxes.
        return 1.08 * text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72

    lines = [width(row.text) + (0 if row.chance is None else _MARGIN + _BAR + _NUMBER) for row in rows]
    widest = max([_BAR, width(printable(name, _NAME_LETTERS), "bold"), *lines])
    least = _ARROW * parents
    return max(least, widest + 2 * _MARGIN), max(least, _LINE * (len(rows) + 1) + 2 * _MARGIN)

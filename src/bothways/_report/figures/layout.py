"""Where the boxes of a directed graph go, and how its edges run between them. Lengths are in inches.

Graphviz's ``dot`` does the work. It sees numbers and sizes, and never a name.

Reference: Gansner, Koutsofios, North and Vo, "A technique for drawing directed graphs" (1993).
"""

import math
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np
import pygraphviz
from matplotlib.bezier import BezierSegment
from matplotlib.path import Path
from matplotlib.transforms import Bbox

Boxes = Mapping[str, tuple[float, float]]  # Widths and heights.
Edge = tuple[str, str]

_PAGE = 10, 12
_ROOMS = 1, 1.5, 2.5  # Multiples of the usual gaps, in the order tried.
_CLEARANCE = 0.02  # An edge that comes nearer to a box seems to touch it.
_POINTS = 72  # In an inch.
_GRAPHVIZ = threading.Lock()  # It keeps global state.


class Route(NamedTuple):
    """An edge's curve, which ends at the base of its arrowhead, and the arrowhead's tip."""

    curve: Path
    tip: np.ndarray

    def polyline(self) -> Path:
        controls = np.asarray(self.curve.vertices)
        pieces = [
            BezierSegment(controls[i : i + 4])(np.linspace(0, 1, 24)) for i in range(0, len(controls) - 1, 3)
        ]
        return Path(np.vstack([*pieces, self.tip]))


class Layout(NamedTuple):
    size: tuple[float, float]
    boxes: dict[str, Bbox]
    routes: dict[Edge, Route]


def layered(boxes: Boxes, edges: Sequence[Edge]) -> Layout:
    """Layers downwards or rightwards, whichever better fits a page, with each arrow at a place of its own."""
    sketches = {way: _dot(boxes, edges, way, 1, {}) for way in ("TB", "LR")}
    tried = []
    # Now and then dot lets a curve clip a box. More room, or the other direction, mends that.
    for way in sorted(sketches, key=lambda way: max(1, *np.divide(sketches[way].size, _PAGE))):
        for room in _ROOMS:
            layout = _dot(boxes, edges, way, room, _arrivals(sketches[way], way))
            if not (count := _collisions(layout)):
                return layout
            tried.append((count, layout))
    return min(tried, key=lambda found: found[0])[1]


def _collisions(layout: Layout) -> int:
    """How many times an edge touches a box that is not one of its ends."""
    lines = {edge: route.polyline() for edge, route in layout.routes.items()}
    padded = {name: box.padded(_CLEARANCE) for name, box in layout.boxes.items()}
    return sum(
        line.intersects_bbox(box, filled=False)
        for edge, line in lines.items()
        for name, box in padded.items()
        if name not in edge
    )


def _arrivals(sketch: Layout, way: str) -> dict[str, list[str]]:
    """The parents of each box that has several, in the order in which their edges come to its near side."""
    bearings: dict[str, dict[str, float]] = {}
    for (parent, child), (curve, _) in sketch.routes.items():
        x, y = np.asarray(curve.vertices)[-3] - sketch.boxes[child].get_points().mean(axis=0)
        bearings.setdefault(child, {})[parent] = math.atan2(x, y) if way == "TB" else math.atan2(-y, -x)
    return {
        child: sorted(found, key=found.__getitem__) for child, found in bearings.items() if len(found) > 1
    }


def _dot(
    boxes: Boxes, edges: Sequence[Edge], way: str, room: float, arrivals: Mapping[str, list[str]]
) -> Layout:
    shape = nx.DiGraph(edges)
    # Edges run nearly side by side where they are many, unless the layers stand far apart.
    busiest = max((degree for _, degree in shape.degree), default=0)
    gap = min(2, 0.4 + 0.02 * max(len(edges) - len(shape), 2 * busiest - 8, 0))
    number = {name: str(i) for i, name in enumerate(boxes)}
    with _GRAPHVIZ:
        graph = pygraphviz.AGraph(directed=True, rankdir=way, nodesep=0.16 * room, ranksep=gap * room)
        graph.graph_attr.update(mclimit=4, packmode="graph", pack=10)
        graph.node_attr.update(shape="box", fixedsize=True, margin=0, label="")
        graph.edge_attr.update(arrowsize=0.55)
        for name, (width, height) in boxes.items():
            ports = _ports(len(arrivals[name]), width, height, way) if name in arrivals else ""
            graph.add_node(number[name], width=width, height=height, label=ports)
        for parent, child in edges:
            port = (
                f"p{arrivals[child].index(parent)}:{'n' if way == 'TB' else 'w'}" if child in arrivals else ""
            )
            graph.add_edge(number[parent], number[child], headport=port)
        graph.layout("dot")
        centres = {name: graph.get_node(i).attr["pos"] for name, i in number.items()}
        splines = {(a, b): graph.get_edge(number[a], number[b]).attr["pos"] for a, b in edges}
        corner, far = _inches(graph.graph_attr["bb"])
        graph.close()
    routes = {}
    for edge, spline in splines.items():
        tip, *controls = _inches(spline.removeprefix("e,")) - corner
        routes[edge] = Route(Path(controls, [Path.MOVETO] + [Path.CURVE4] * (len(controls) - 1)), tip)
    placed = {
        name: Bbox(_inches(centre) - corner + np.outer([-0.5, 0.5], boxes[name]))
        for name, centre in centres.items()
    }
    return Layout(tuple((far - corner).tolist()), placed, routes)


def _ports(count: int, width: float, height: float, way: str) -> str:
    """An unseen table with a cell for each arrow, along the side of a box that faces its parents."""
    width, height = (width / count, height) if way == "TB" else (width, height / count)
    size = f'WIDTH="{int(width * _POINTS)}" HEIGHT="{int(height * _POINTS)}"'
    cells = ("" if way == "TB" else "</TR><TR>").join(f'<TD PORT="p{i}" {size}></TD>' for i in range(count))
    return f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="0"><TR>{cells}</TR></TABLE>>'


def _inches(points: str) -> np.ndarray:
    return np.array(points.replace(",", " ").split(), dtype=float).reshape(-1, 2) / _POINTS

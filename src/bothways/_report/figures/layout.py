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

BoxSizes = Mapping[str, tuple[float, float]]  # Widths and heights, by name.
Arrow = tuple[str, str]  # A parent and its child.

POINTS_PER_INCH = 72
_DOWNWARDS = "TB"  # The values of dot's rankdir.
_RIGHTWARDS = "LR"
_PAGE_SIZE = 10, 12
_SPACINGS = 1, 1.5, 2.5  # Multiples of the usual gaps, in the order tried.
_CLEARANCE = 0.02  # An edge that comes nearer to a box seems to touch it.
_GRAPHVIZ = threading.Lock()  # It keeps global state.


class ArrowRoute(NamedTuple):
    """An edge's curve, which ends at the base of its arrowhead, and the arrowhead's tip."""

    curve: Path
    tip: np.ndarray

    def polyline(self) -> Path:
        """Return short straight lines that follow the curve's cubic Bézier pieces, and go on to the tip."""
        controls = np.asarray(self.curve.vertices)
        along = np.linspace(0, 1, 24)
        pieces = [BezierSegment(controls[i : i + 4])(along) for i in range(0, len(controls) - 1, 3)]
        return Path(np.vstack([*pieces, self.tip]))


class GraphLayout(NamedTuple):
    """A picture's width and height, and where its boxes and edges lie, from its lower left corner."""

    size: tuple[float, float]
    boxes: dict[str, Bbox]
    routes: dict[Arrow, ArrowRoute]


def layered(sizes: BoxSizes, edges: Sequence[Arrow]) -> GraphLayout:
    """Lay boxes out in layers downwards or rightwards, whichever better fits a page.

    A first sketch shows the order in which arrows reach each box, and each then gets a place of its own.
    """
    sketches = {direction: _dot(sizes, edges, direction, 1, {}) for direction in (_DOWNWARDS, _RIGHTWARDS)}

    def overflow(direction: str) -> float:
        return max(1, *np.divide(sketches[direction].size, _PAGE_SIZE))

    attempts = []
    # Sometimes dot lets a curve clip a box. More room, or the other direction, mends that.
    for direction in sorted(sketches, key=overflow):
        arrivals = _arrivals(sketches[direction], direction)
        for spacing in _SPACINGS:
            layout = _dot(sizes, edges, direction, spacing, arrivals)
            collisions = _collisions(layout)
            if not collisions:
                return layout
            attempts.append((collisions, layout))
    _, least_bad = min(attempts, key=lambda attempt: attempt[0])
    return least_bad


def _collisions(layout: GraphLayout) -> int:
    """Return how many times an edge touches a box that is not one of its ends."""
    lines = {edge: route.polyline() for edge, route in layout.routes.items()}
    padded = {name: box.padded(_CLEARANCE) for name, box in layout.boxes.items()}
    return sum(
        line.intersects_bbox(box, filled=False)
        for edge, line in lines.items()
        for name, box in padded.items()
        if name not in edge
    )


def _arrivals(sketch: GraphLayout, direction: str) -> dict[str, list[str]]:
    """Return the parents of each box that has several, in the order in which their edges reach its side."""
    bearings: dict[str, dict[str, float]] = {}
    for (parent, child), (curve, _) in sketch.routes.items():
        centre = sketch.boxes[child].get_points().mean(axis=0)
        x, y = np.asarray(curve.vertices)[-3] - centre  # A control point of the curve's last piece.
        bearing = math.atan2(x, y) if direction == _DOWNWARDS else math.atan2(-y, -x)
        bearings.setdefault(child, {})[parent] = bearing
    return {
        child: sorted(by_parent, key=by_parent.__getitem__)
        for child, by_parent in bearings.items()
        if len(by_parent) > 1
    }


def _dot(
    sizes: BoxSizes, edges: Sequence[Arrow], direction: str, spacing: float, arrivals: Mapping[str, list[str]]
) -> GraphLayout:
    """Run ``dot`` once. A box that is in ``arrivals`` gets a port for each of its parents, in that order."""
    layer_gap = _layer_gap(edges) * spacing
    near_side = "n" if direction == _DOWNWARDS else "w"
    ids = {name: str(i) for i, name in enumerate(sizes)}
    with _GRAPHVIZ:
        graph = pygraphviz.AGraph(directed=True, rankdir=direction, nodesep=0.16 * spacing, ranksep=layer_gap)
        graph.graph_attr.update(mclimit=4, packmode="graph", pack=10)
        graph.node_attr.update(shape="box", fixedsize=True, margin=0, label="")
        graph.edge_attr.update(arrowsize=0.55)
        for name, (width, height) in sizes.items():
            ports = _ports(len(arrivals[name]), width, height, direction) if name in arrivals else ""
            graph.add_node(ids[name], width=width, height=height, label=ports)
        for parent, child in edges:
            port = f"p{arrivals[child].index(parent)}:{near_side}" if child in arrivals else ""
            graph.add_edge(ids[parent], ids[child], headport=port)
        graph.layout("dot")
        centres = {name: graph.get_node(ids[name]).attr["pos"] for name in sizes}
        splines = {
            (parent, child): graph.get_edge(ids[parent], ids[child]).attr["pos"] for parent, child in edges
        }
        lower_left, upper_right = _inches(graph.graph_attr["bb"])
        graph.close()
    routes = {}
    for edge, spline in splines.items():
        # A spline is written as "e,", the arrowhead's tip, and then the control points.
        tip, *controls = _inches(spline.removeprefix("e,")) - lower_left
        codes = [Path.MOVETO] + [Path.CURVE4] * (len(controls) - 1)
        routes[edge] = ArrowRoute(Path(controls, codes), tip)
    boxes = {
        name: Bbox(_inches(centre) - lower_left + np.outer([-0.5, 0.5], sizes[name]))
        for name, centre in centres.items()
    }
    return GraphLayout(tuple((upper_right - lower_left).tolist()), boxes, routes)


def _layer_gap(edges: Sequence[Arrow]) -> float:
    """Return the gap between layers. Where edges are many it grows, or they would run nearly side by side."""
    graph = nx.DiGraph(edges)
    highest_degree = max((degree for _, degree in graph.degree), default=0)
    crowding = max(len(edges) - len(graph), 2 * highest_degree - 8, 0)
    return min(2, 0.4 + 0.02 * crowding)


def _ports(count: int, width: float, height: float, direction: str) -> str:
    """Return a box's label for ``dot``: an unseen table, with a cell for each arrow along the near side."""
    if direction == _DOWNWARDS:
        width /= count
        between_cells = ""
    else:
        height /= count
        between_cells = "</TR><TR>"
    size = f'WIDTH="{int(width * POINTS_PER_INCH)}" HEIGHT="{int(height * POINTS_PER_INCH)}"'
    cells = between_cells.join(f'<TD PORT="p{i}" {size}></TD>' for i in range(count))
    return f'<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="0"><TR>{cells}</TR></TABLE>>'


def _inches(points: str) -> np.ndarray:
    """Return the coordinates in ``dot``'s text, such as "27,18 54,90", in inches and shaped (point, 2)."""
    return np.array(points.replace(",", " ").split(), dtype=float).reshape(-1, 2) / POINTS_PER_INCH

"""A network drawn in layers, with its evidence marked and a bar for each posterior probability.

Reference, for the order within layers: Sugiyama, Tagawa and Toda, "Methods for visual understanding of
hierarchical system structures" (1981).
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import FancyArrowPatch, Rectangle

from bothways._report.style import EXACT, PALE, SAMPLED, label

MOST_DETAILED = 40  # Nodes. Past this, a node shows only its most probable state.
_LINE = 0.16  # Inches, like all lengths here.


class Drawing:
    """The boxes of a network's nodes, and the size of the whole."""

    def __init__(self, nodes: Sequence[Mapping[str, Any]]) -> None:
        self.nodes = {node["name"]: node for node in nodes}
        self.graph = nx.DiGraph({name: node["parents"] for name, node in self.nodes.items()}).reverse()
        detailed = len(nodes) <= MOST_DETAILED
        self.bars = min(4, max(1, *(len(node["states"]) for node in nodes))) if detailed else 1
        self.width, self.height = 1.45 if detailed else 1.15, _LINE * (self.bars + 1.4)
        rows = self._rows(max(7, round(1.2 * math.sqrt(len(nodes)))))
        across, down = self.width + 0.18, self.height + 0.42
        self.size = max(map(len, rows)) * across, len(rows) * down
        self.centres = {
            name: np.array([(i - (len(row) - 1) / 2) * across, -(depth + 0.5) * down])
            for depth, row in enumerate(rows)
            for i, name in enumerate(row)
        }

    def draw(self, axes: Axes) -> None:
        drop = np.array([0, self.height / 2])
        for parent, child in self.graph.edges:
            start, end = self.centres[parent] - drop, self.centres[child] + drop
            # An edge that skips a layer bends, so as not to hide behind the boxes in line with it.
            bend = 0.25 * (start[1] - end[1] > 0.5 and abs(start[0] - end[0]) < self.width)
            style: dict[str, Any] = {
                "mutation_scale": 8,
                "color": "#777777",
                "lw": 0.7,
                "shrinkA": 0,
                "shrinkB": 0,
                "zorder": 1,
            }
            axes.add_artist(
                FancyArrowPatch(start, end, arrowstyle="-|>", connectionstyle=f"arc3,rad={bend}", **style)
            )
        boxes = [box for name in self.nodes for box in self._node(axes, name)]
        axes.add_collection(PatchCollection(boxes, match_original=True, zorder=2))
        axes.set(xlim=(-self.size[0] / 2, self.size[0] / 2), ylim=(-self.size[1], 0), aspect="equal")
        axes.set_title("Exact posterior; evidence in orange", fontsize=10)
        axes.set_axis_off()

    def _rows(self, longest: int) -> list[list[str]]:
        """Each node under its parents and near their middle. A long layer wraps."""
        depth = {name: d for d, layer in enumerate(nx.topological_generations(self.graph)) for name in layer}
        for name in self.graph:
            if not self.graph.pred[name] and self.graph.succ[name]:
                depth[name] = min(depth[child] for child in self.graph.succ[name]) - 1
        layers = [[name for name in self.nodes if depth[name] == d] for d in sorted(set(depth.values()))]
        place = {name: (i + 0.5) / len(layer) for layer in layers for i, name in enumerate(layer)}
        for near, order in [(self.graph.pred, layers), (self.graph.succ, layers[::-1])] * 3 + [
            (self.graph.pred, layers)
        ]:
            for layer in order:
                layer.sort(key=lambda name: np.mean([place[other] for other in near[name] or [name]]))
                place.update({name: (i + 0.5) / len(layer) for i, name in enumerate(layer)})
        folds = [math.ceil(len(layer) / longest) for layer in layers]
        return [layer[i::count] for layer, count in zip(layers, folds, strict=True) for i in range(count)]

    def _node(self, axes: Axes, name: str) -> list[Rectangle]:
        node, (x, y) = self.nodes[name], self.centres[name]
        left, top, letters = x - self.width / 2, y + self.height / 2, int(self.width * 12.5)
        observed = node["observed"] is not None
        face, edge = ("#FBE7BD", SAMPLED) if observed else ("white", "#555555")
        shapes = [Rectangle((left, top - self.height), self.width, self.height, fc=face, ec=edge, lw=0.9)]
        text: dict[str, Any] = {"va": "center", "fontsize": 7, "in_layout": False}
        axes.text(x, top - 0.7 * _LINE, label(name, letters), ha="center", weight="bold", **text)
        if observed:
            axes.text(x, y - _LINE / 2, label(f"= {node['observed']}", letters), ha="center", **text)
            return shapes
        likeliest = sorted(np.argsort(node["chances"], kind="stable")[::-1][: self.bars])
        for line, i in enumerate(likeliest):
            middle, chance, span = top - (1.75 + line) * _LINE, node["chances"][i], self.width * 0.26
            axes.text(left + 0.04, middle, label(node["states"][i], letters // 2), **text)
            axes.text(left + self.width - 0.03, middle, f"{chance:.2f}", ha="right", **text)
            for length, colour in ((span, PALE), (span * chance, EXACT)):
                shapes.append(Rectangle((x - 0.02, middle - 0.05), length, 0.1, fc=colour, lw=0))
        return shapes

"""The gradient of a sum of nodes, by reverse-mode differentiation.

The backward pass is built as more nodes, by the rules in ``adjoints``, so one ``Program`` gives the sum and
its gradient. An output that passes through a node with no rule is differenced instead. Gradients only steer
searches and proposals: they are good to about six digits, and no answer may rest on them.
"""

from collections.abc import Sequence

import numpy as np

from bothways._exact.graph.expr import adjoints, nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values, ancestors, constant

# The default step of a central difference, as a share of the value's size or of 1, whichever is larger.
_STEP = 1e-5
# Differences are taken together while one point's arrays hold no more than this many numbers.
_MAX_WIDTH = 2**16
# The backward pass keeps values alive. This many arrays count as one of the greatest width.
_ARRAYS_PER_WIDTH = 16


class Gradient:
    """The sum of all the elements of some outputs, with its gradient by each of some sources.

    A source may be any node. Its value is given, and it is not looked into. Integers have a gradient of 0.

    Attributes
    ----------
    work, width, calls
        As on ``Program``, for the whole gradient at one point.
    """

    def __init__(self, outputs: Sequence[Node], sources: Sequence[Node]) -> None:
        self.sources = list(sources)
        self._inputs, outputs = _cut(outputs, sources)
        moved, blocked = _reached(outputs, [node for node in self._inputs if not node.is_integer])
        by_rule = [output for output in outputs if output not in blocked]
        found = _adjoints(by_rule, moved, self._inputs)
        self._program = Program([*(found[node] for node in self._inputs), *outputs])
        self._differenced = Program(output for output in outputs if output in blocked)
        reached = {node for output in self._differenced.outputs for node in output.inputs}
        self._stepped = [node for node in dict.fromkeys(self._inputs) if node in reached and node in moved]

        count = sum(node.size for node in self._stepped)
        widest = max(count, self._differenced.width)
        self._together = int(max(1, min(count, _MAX_WIDTH // (2 * widest))))
        held = sum(node.size for node in moved) // _ARRAYS_PER_WIDTH
        self.work = self._program.work + 2 * count * self._differenced.work
        self.width = max(self._program.width, held, 2 * self._together * widest if count else 0)
        self.calls = self._program.calls + -(-count // self._together) * self._differenced.calls

    def __call__(
        self, values: Values, steps: Sequence[np.ndarray] | None = None
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the sum, shaped (point, probe), and the gradients, shaped (point, probe, *source.shape).

        ``values`` give the sources and whatever else is needed. ``steps`` holds an array for each source,
        which broadcasts to its value: the steps for any outputs that must be differenced.
        """
        known = {node: value for node, value in values.items() if node not in self.sources}
        known |= {node: values[source] for node, source in zip(self._inputs, self.sources, strict=True)}
        results = self._program(known)
        gradients, total = results[: len(self._inputs)], nodes.total(results[len(self._inputs) :])
        lead = nodes.leading([total, *(known[node] for node in self._inputs)])
        if self._stepped:
            if steps is None:
                steps = [_STEP * np.maximum(np.abs(known[node]), 1) for node in self._inputs]
            slopes = self._differences(known, dict(zip(self._inputs, steps, strict=True)), lead)
            gradients = [x + slopes.get(node, 0) for node, x in zip(self._inputs, gradients, strict=True)]
        return _filled(total, lead), [_filled(gradient, lead) for gradient in gradients]

    def _differences(self, known: Values, steps: Values, lead: nodes.Shape) -> dict[Node, np.ndarray]:
        """Return central differences for the stepped inputs. The steps lie along the axis of the probes."""

        def vectors(values: Values) -> np.ndarray:
            parts = [np.broadcast_to(values[node], lead + node.shape) for node in self._stepped]
            return np.concatenate([nodes.flat(part) for part in parts], axis=2, dtype=float)

        centres, sizes = vectors(known), vectors(steps)
        slopes, count = np.empty(centres.shape), centres.shape[2]
        for start in range(0, count, self._together):
            chosen = slice(start, min(start + self._together, count))
            units = np.eye(chosen.stop - start, count, start)
            points = centres[:, :, None] + np.vstack([units, -units]) * sizes[:, :, None]
            copies = points.shape[2]
            others = {node: x if x.shape[1] == 1 else x.repeat(copies, 1) for node, x in known.items()}
            stepped = nodes.split_vectors(self._stepped, points.reshape(lead[0], -1, count))
            totals = nodes.total(self._differenced(others | stepped))
            up, down = np.split(
                _filled(totals, (lead[0], lead[1] * copies)).reshape(*lead, copies), 2, axis=2
            )
            slopes[:, :, chosen] = (up - down) / (2 * sizes[:, :, chosen])
        return nodes.split_vectors(self._stepped, slopes)


def _cut(outputs: Sequence[Node], sources: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """Return an input for each source, and copies of the outputs that are computed from those."""
    copies = {
        source: Node("input", (), source.shape, is_integer=source.is_integer)
        for source in sources
        if source.kind != "input"
    }
    return [copies.get(node, node) for node in sources], nodes.substitute(outputs, copies, simplify=False)


def _reached(outputs: Sequence[Node], inputs: Sequence[Node]) -> tuple[set[Node], set[Node]]:
    """Return the nodes that move with some inputs, and those that do so through a node with no rule."""
    moved, blocked = set(inputs), set[Node]()
    for node in ancestors(outputs):
        if not (node.is_integer or node.kind in adjoints.STAIRS or moved.isdisjoint(node.args)):
            moved.add(node)
            if not adjoints.has_rule(node) or not blocked.isdisjoint(node.args):
                blocked.add(node)
    return moved, blocked


def _adjoints(outputs: Sequence[Node], moved: set[Node], inputs: Sequence[Node]) -> dict[Node, Node]:
    """Return the derivative of the sum of the outputs by each input."""
    shares: dict[Node, list[Node]] = {node: [] for node in moved}
    for output in outputs:
        if output in moved:
            shares[output].append(constant(np.ones(output.shape)))
    for node in reversed(ancestors(outputs)):
        if node.args and node.size and shares.get(node):
            adjoint = _added(shares.pop(node), node.shape)
            for place, arg in enumerate(node.args):
                if arg in moved and arg.size:
                    shares[arg].append(adjoints.share(node, adjoint, place))
    return {node: _added(shares.get(node, []), node.shape) for node in inputs}


def _added(shares: list[Node], shape: nodes.Shape) -> Node:
    if not shares:
        return constant(np.zeros(shape))
    return shares[0] if len(shares) == 1 else nodes.elementwise("add", *shares)


def _filled(value: np.ndarray, lead: nodes.Shape) -> np.ndarray:
    """Return a copy of a value that has all the points and probes."""
    return np.array(np.broadcast_to(value, lead + value.shape[2:]), dtype=float)

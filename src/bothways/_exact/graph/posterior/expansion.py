"""Functions of a few variables that closed forms have integrated out.

Given the tabulated variables, those few have a known joint law. So each is rewritten as a function of
*noise*: standard normal scores for the continuous ones, and the number of a joint state for the discrete
ones. The noise then gets a small grid of its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse, special

from bothways._core.errors import Intractable
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.margins import find_landmarks, margins
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.grids import PANEL_NODES, PANEL_WEIGHTS, RESOLUTION, Resolution, WeightedPoints
from bothways._exact.graph.model.factor_graph import States
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.protocol import Conditional, Step

MAX_SCORES, MAX_CASES = 3, 2**12
SCORES = Node("input", (), (MAX_SCORES,))

# The first spacing of the scores, and by the number of them, what each level multiplies it by.
_SPACING, _SHRINKAGE = 0.7, (1, 0.62, 0.72, 0.8)
_MOST_PAIRS = 2**23
# The most pairs of an output element and a source element to trace, and of elements in all their copies.
_MOST_FLAGS, _MOST_COPIED = 1e9, 1e7
_TOO_MANY_ELEMENTS = "it has too many elements to integrate one by one"
# A lone score is scanned for landmarks at so many places, this far out, and at most so many become cuts.
_SCANNED, _FARTHEST_SCORE, _MOST_CUTS = 161, 12.0, 64
# If there are no more cuts than this, panels shrink towards each, in case it is a pole or a narrow peak.
_MOST_GRADED, _GRADES = 8, 4.0 ** -np.arange(1, 17)

# The least double above 0 and the greatest below 1, and the operations that can tell them from nearer ones.
_ROUNDED = np.array([np.finfo(float).tiny, 1 - np.finfo(float).epsneg])
_UNBOUNDING = ("log", "log1p", "log2", "log10", "logit", "truediv", "reciprocal")

Group = tuple[int, ...]  # The source elements that some elements of the outputs depend on.


@dataclass(frozen=True, eq=False)
class Expansion:
    """Nodes of one shape that depend only on noise and on tabulated variables.

    Attributes
    ----------
    log_weight, edge_weight
        Of each element's joint state. They have the outputs' shape too, or are one number.
    scores_used
        By each element.
    cases
        The number of joint states of each discrete input.
    """

    posterior: Posterior
    outputs: tuple[Node, ...]
    log_weight: Node
    edge_weight: Node
    scores_used: np.ndarray
    cases: tuple[tuple[Node, int], ...] = ()

    @classmethod
    def unchanged(cls, outputs: Sequence[Node], posterior: Posterior) -> "Expansion":
        """Return some nodes as they are, with no noise."""
        zero = nodes.constant(0.0)
        return cls(posterior, tuple(outputs), zero, zero, np.zeros(outputs[0].size, int))

    @classmethod
    def of(cls, outputs: Sequence[Node], posterior: Posterior) -> "Expansion":
        expansion = cls.unchanged(outputs, posterior)
        for step in posterior.closed_forms:
            if step.touches(*expansion.outputs, expansion.log_weight):
                expansion = _without(step, expansion)
        return expansion

    @property
    def dimension(self) -> int:
        return int(self.scores_used.max(initial=0))

    @property
    def every_node(self) -> list[Node]:
        return [self.log_weight, self.edge_weight, *self.outputs]

    @cached_property
    def cuts(self) -> np.ndarray | None:
        """Every landmark of a lone score, if the outputs depend on nothing else and there are few."""
        if self.dimension != 1 or any(not node.inputs <= {SCORES, RESOLUTION} for node in self.every_node):
            return None
        fixed = self.posterior.fixed()
        landmarks = find_landmarks(
            margins(self.outputs, [SCORES], ()),
            lambda scores: {**fixed, SCORES: np.repeat(scores[:, None, None], MAX_SCORES, axis=2)},
            np.linspace(-_FARTHEST_SCORE, _FARTHEST_SCORE, _SCANNED) + _SPACING / math.pi,
            _MOST_CUTS,
        )
        return np.append(landmarks.above, landmarks.dips) if len(landmarks.above) < _MOST_CUTS else None

    def noise(self, resolution: Resolution) -> WeightedPoints:
        """Return the grid of the noise. Its weights leave out those of the joint states."""
        radius = math.sqrt(2 * resolution.depth(0))
        if self.cuts is not None and len(self.cuts):
            points = _panels(self.cuts, resolution, radius)
        else:
            points = _ball(self.dimension, resolution, radius)
        for node, count in self.cases:
            if len(points) * count > _MOST_PAIRS:
                raise Intractable("its lattice would be too large")
            rows, cases = np.indices((len(points), count)).reshape(2, -1)
            states = WeightedPoints.single()[0 * cases]
            points = points[rows].paired(replace(states, values={node: cases[:, None]}, sheet=cases))
        return points


def _ball(dimension: int, resolution: Resolution, radius: float) -> WeightedPoints:
    """Return evenly spaced standard normal scores."""
    if not dimension:
        return WeightedPoints.single()
    spacing = _SPACING * _SHRINKAGE[dimension] ** resolution.level
    side = 2 * math.ceil(radius / spacing) + 3
    if side**dimension > _MOST_PAIRS:
        raise Intractable("its lattice would be too large")
    index = np.indices([side] * dimension).reshape(dimension, -1).T - side // 2
    scores = (index + resolution.offsets(dimension, first_axis=5)) * spacing
    lengths = np.linalg.norm(scores, axis=1)
    is_kept = lengths < radius + spacing
    edge_weight = (lengths[is_kept] > radius) * 2 / spacing
    return _scores(scores[is_kept], -(lengths[is_kept] ** 2) / 2, index[is_kept], edge_weight, is_panel=False)


def _panels(cuts: np.ndarray, resolution: Resolution, radius: float) -> WeightedPoints:
    """Return Gauss-Legendre panels of one standard normal score, which end at some cuts."""
    graded = cuts[:, None] + np.append(_GRADES, -_GRADES) if len(cuts) <= _MOST_GRADED else cuts
    ends = np.concatenate(
        [np.linspace(-radius, radius, 2 * math.ceil(radius / _SPACING)), cuts, graded.ravel()]
    )
    ends = np.unique(ends[np.abs(ends) <= radius])
    ends = np.interp(
        np.arange(0, len(ends) - 1 + 1e-9, 1 / (1 + resolution.level)), np.arange(len(ends)), ends
    )
    scores = (ends[:-1, None] + np.diff(ends)[:, None] * PANEL_NODES).ravel()
    log_weights = np.log(np.diff(ends)[:, None] * PANEL_WEIGHTS).ravel() - scores**2 / 2
    edge_weight = 2.0 * (np.abs(scores) > radius - _SPACING)
    return _scores(scores[:, None], log_weights, np.arange(len(scores))[:, None], edge_weight, is_panel=True)


def _scores(
    scores: np.ndarray, log_weights: np.ndarray, index: np.ndarray, edge_weight: np.ndarray, *, is_panel: bool
) -> WeightedPoints:
    padded, nowhere = np.pad(scores, [(0, 0), (0, MAX_SCORES - scores.shape[1])]), np.zeros(len(scores), int)
    is_panels = (is_panel,) * scores.shape[1]
    return WeightedPoints(
        {SCORES: padded[:, None]},
        special.log_softmax(log_weights),
        nowhere,
        nowhere,
        index,
        is_panels,
        edge_weight,
    )


def _without(step: Step, expansion: Expansion) -> Expansion:
    """Return an expansion in which noise stands for one more step's variables."""
    shape = expansion.outputs[0].shape
    varying = [node for node in expansion.every_node if step.touches(node)]
    sources = step.sources(varying)
    if math.prod(shape) * sum(source.size for source in sources) > _MOST_FLAGS:
        raise Intractable(_TOO_MANY_ELEMENTS)
    patterns = dependence([nodes.broadcast(node, shape) for node in varying], sources)
    pattern = sparse.csr_array(sum(patterns[1:], patterns[0]))
    rows_of: dict[Group, list[int]] = {}
    for row, columns in enumerate(np.split(pattern.indices, pattern.indptr[1:-1])):
        rows_of.setdefault(tuple(sorted(columns.tolist())), []).append(row)

    if not step.variables[0].is_discrete:
        expansion = _with_saturation(expansion, step, sources, pattern)
    noise = (_Cases if step.variables[0].is_discrete else _Scores)(step, sources, rows_of, expansion)
    starts = np.cumsum([0, *(source.size for source in sources)])
    copies, round_of = [], np.zeros(math.prod(shape), int)
    for number, groups in enumerate(_rounds(list(rows_of), step, math.prod(shape))):
        joined = noise.values(groups)
        pieces = {
            s: nodes.take(joined, nodes.positions(s) + at) for s, at in zip(sources, starts, strict=False)
        }
        copies.append(nodes.substitute(expansion.every_node, pieces))
        round_of[[row for group in groups for row in rows_of[group]]] = number
    chosen = (round_of * len(round_of) + np.arange(len(round_of))).reshape(shape)
    log_weight, edge_weight, *outputs = (
        each[0]
        if len(set(each)) == 1
        else nodes.take(nodes.join([nodes.broadcast(n, shape) for n in each]), chosen)
        for each in zip(*copies, strict=True)
    )
    return noise.counted_in(
        replace(expansion, outputs=tuple(outputs), log_weight=log_weight, edge_weight=edge_weight)
    )


def _with_saturation(
    expansion: Expansion, step: Step, sources: tuple[Node, ...], pattern: sparse.csr_array
) -> Expansion:
    """Return it with an edge wherever a source has been rounded to the end of its support, if that matters.

    A beta or gamma law of small shape has much mass nearer to 0 or 1 than doubles go. A logarithm or a
    quotient then stops short of its true values. ``pattern`` is shaped (output element, source element).
    """
    graph, counts = step.graph.original, np.diff(pattern.indptr)
    is_bounded = any(np.isfinite(variable.support.low).any() for variable in step.variables)
    unbounding = [
        node
        for node in nodes.ancestors(expansion.outputs, graph.smooth)
        if node.kind in _UNBOUNDING and node not in graph.smooth and step.touches(node)
    ]
    if not (is_bounded and unbounding) or counts.max(initial=0) > MAX_SCORES:
        return expansion
    joined = nodes.join(sources)
    is_rounded = nodes.elementwise("saturated", joined, kernel=lambda x: np.isin(x, _ROUNDED).astype(float))
    columns = np.full((len(counts), MAX_SCORES), joined.size)  # A row with fewer is padded with a zero.
    columns[np.arange(MAX_SCORES) < counts[:, None]] = pattern.indices
    padded = nodes.join([is_rounded, nodes.constant(np.zeros(1))])
    terms = [nodes.take(padded, column.reshape(expansion.outputs[0].shape)) for column in columns.T]
    return replace(expansion, edge_weight=nodes.elementwise("add", expansion.edge_weight, *terms))


def _rounds(groups: list[Group], step: Step, size: int) -> list[list[Group]]:
    """Sort groups into lists within which none shares an element, and so all can be given values at once.

    Each list will cost a copy of the outputs, which have ``size`` elements.
    """
    rounds: list[tuple[set[int], list[Group]]] = []
    for group in groups:
        step.budget.tick()
        fitting = next((each for each in rounds if each[0].isdisjoint(group)), None)
        if fitting is None:
            if len(rounds) * size > _MOST_COPIED:
                raise Intractable(_TOO_MANY_ELEMENTS)
            rounds.append(fitting := (set(), []))
        fitting[0].update(group)
        fitting[1].append(group)
    return [members for _, members in rounds]


class _Noise:
    """The noise that stands for a step's sources, given the elements of the outputs that each group feeds."""

    def __init__(
        self, step: Step, sources: tuple[Node, ...], rows_of: dict[Group, list[int]], expansion: Expansion
    ) -> None:
        self.step, self.sources, self.rows_of, self.expansion = step, sources, rows_of, expansion
        self.joined = nodes.join(sources)

    def too_many(self) -> Intractable:
        most = max(
            len(group) + self.expansion.scores_used[rows].max() for group, rows in self.rows_of.items()
        )
        return Intractable(f"it is a nonlinear function of {most} random numbers")


class _Scores(_Noise):
    @cached_property
    def _first(self) -> dict[Group, int]:
        """The first score that each group may use."""
        first = {group: int(self.expansion.scores_used[rows].max()) for group, rows in self.rows_of.items()}
        if any(start + len(group) > MAX_SCORES for group, start in first.items()):
            raise self.too_many()
        return first

    def values(self, groups: list[Group]) -> Node:
        """Return the joined sources, with some groups moved by the scores and the rest at typical values."""
        first, typical = self._first, Program([self.joined])

        def moved(conditional: Conditional, values: Values, scores: np.ndarray) -> np.ndarray:
            result = typical({**values, **conditional.typical})[0]
            points = max(len(result), len(scores), len(conditional.log_normaliser))
            result = np.array(np.broadcast_to(result, (points, scores.shape[1], self.joined.size)))
            for group in filter(None, groups):
                own = scores[..., first[group] : first[group] + len(group)]
                result[..., group] = conditional.transport(values, self.sources, np.array(group), own)
            return result

        return self.step.derive(moved, self.joined, probes=[SCORES])

    def counted_in(self, expansion: Expansion) -> Expansion:
        used = expansion.scores_used.copy()
        for group, rows in self.rows_of.items():
            if group:
                used[rows] = self._first[group] + len(group)
        return replace(expansion, scores_used=used)


class _Cases(_Noise):
    @cached_property
    def _input(self) -> Node:
        return Node("input", (), (), is_integer=True)

    @cached_property
    def _states(self) -> list[States]:
        """Of each source element."""
        of_value = {variable.value: self.step.graph.states[variable] for variable in self.step.variables}
        return [of_value[source] for source in self.sources for _ in range(source.size)]

    @cached_property
    def _count(self) -> int:
        count = max(math.prod(len(self._states[i]) for i in group) for group in self.rows_of)
        if count > max(MAX_CASES, *map(len, self._states)):
            raise self.too_many()
        return count

    def _places(self, group: Group) -> list[np.ndarray]:
        """Return the place of each element's state in each case. Cases past the group's last start again."""
        counts = [len(self._states[i]) for i in group]
        return list(np.unravel_index(np.arange(self._count) % math.prod(counts), counts)) if group else []

    def _lookup(self, table: np.ndarray) -> Node:
        """Return the row of a table for the case."""
        is_integer = table.dtype.kind == "i"
        return Node("lookup", [self._input], table.shape[1:], table.__getitem__, is_integer=is_integer)

    def values(self, groups: list[Group]) -> Node:
        self.step.budget.hold(self._count * len(self._states), "listing its states")
        table = np.tile([states.values[0] for states in self._states], (self._count, 1))
        for group in groups:
            for element, places in zip(group, self._places(group), strict=True):
                table[:, element] = self._states[element].values[places]
        return self._lookup(table)

    def counted_in(self, expansion: Expansion) -> Expansion:
        groups, group_of = list(self.rows_of), np.zeros(len(expansion.scores_used), int)
        edge_weights = np.zeros((self._count, len(groups)))
        for number, group in enumerate(groups):
            group_of[self.rows_of[group]] = number
            for element, places in zip(group, self._places(group), strict=True):
                edge_weights[:, number] += self._states[element].edge_weights[places]

        def log_probabilities(conditional: Conditional, _: Values, cases: np.ndarray) -> np.ndarray:
            logs = np.full((len(conditional.log_normaliser), self._count, len(groups)), -np.inf)
            for number, group in enumerate(groups):
                own = (
                    conditional.log_probabilities(self.sources, np.array(group))
                    if group
                    else np.zeros((1, 1))
                )
                logs[:, : own.shape[1], number] = own
            return np.take_along_axis(logs, cases[..., None], axis=1)

        # The weights may depend on all that any source does.
        about = nodes.broadcast(nodes.reduction("sum", self.joined), (len(groups),))
        weights = self.step.derive(log_probabilities, about, probes=[self._input])
        group_of = group_of.reshape(expansion.outputs[0].shape)
        return replace(
            expansion,
            log_weight=nodes.elementwise("add", expansion.log_weight, nodes.take(weights, group_of)),
            edge_weight=nodes.elementwise(
                "add", expansion.edge_weight, nodes.take(self._lookup(edge_weights), group_of)
            ),
            cases=(*expansion.cases, (self._input, self._count)),
        )

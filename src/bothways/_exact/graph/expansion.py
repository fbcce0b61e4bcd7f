"""Functions of a few variables that rules have integrated out.

Values the outer variables, those few have a known joint law, so they get a small lattice of their own:
standard normal coordinates for the continuous ones, and every joint state of the discrete ones.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special, stats

from bothways._core.errors import Intractable
from bothways._exact.graph.conjugate import Conjugate
from bothways._exact.graph.discrete import Elimination
from bothways._exact.graph.expr import dependence, nodes
from bothways._exact.graph.expr.nodes import Node, Program
from bothways._exact.graph.gaussian import Gaussian
from bothways._exact.graph.reduction import Reduced
from bothways._exact.graph.rule import Fineness, Inner, Spread, State

_MOST_DIMENSIONS = 3
_MOST_STATES = 2**12
# The first spacing, and how it shrinks from one level to the next.
_STEP, _SHRINK = 0.7, (1, 0.62, 0.72, 0.8)


class Expansion(Spread):
    """The outputs have one shape, and each element is expanded over what it depends on in any of them."""

    def __init__(self, outputs: Sequence[Node], reduced: Reduced) -> None:
        self.program, self.size = Program(outputs), outputs[0].size
        blocks = list(dict.fromkeys(block for output in outputs for block in reduced.blocks_of(output)))
        if any(not isinstance(block, Gaussian | Conjugate | Elimination) for block in blocks):
            raise Intractable("it is a nonlinear function of variables that are integrated out together")
        self.gaussian = reduced.block(Gaussian, *outputs)
        self.conjugate = reduced.block(Conjugate, *outputs)
        self.discrete = reduced.block(Elimination, *outputs)
        self.linear = _linear_parts(outputs, self.gaussian, reduced) if self.gaussian else []
        self.joined = nodes.join(self.linear) if self.linear else None
        needed = frozenset().union(*(output.inputs for output in outputs))
        self.variables = [
            v for b in blocks if b is not self.gaussian for v in b.variables if v.coordinate in needed
        ]
        self.sources = [*self.linear, *(v.value for v in self.variables)]
        self.starts = np.cumsum([0, *(source.size for source in self.sources)])
        self.owners = [None] * len(self.linear) + self.variables
        pattern = sum(
            dependence.dependence(outputs, self.sources)[1:],
            dependence.dependence(outputs[:1], self.sources)[0],
        )
        counts = [len(reduced.setting.states[v]) if v and v.discrete else 0 for v in self.owners]
        self.counts = np.repeat(counts, np.diff(self.starts)).astype(int)
        self.dimension = int((pattern @ (self.counts == 0).astype(int)).max(initial=0))
        bits = (pattern @ np.log2(np.maximum(self.counts, 1))).max(initial=0)
        if self.dimension > _MOST_DIMENSIONS or bits > math.log2(_MOST_STATES):
            raise Intractable(f"it is a nonlinear function of {np.diff(pattern.indptr).max()} random numbers")
        self.states = round(2**bits)
        groups: dict[tuple[int, ...], list[int]] = {}
        for row, columns in enumerate(np.split(pattern.indices, pattern.indptr[1:-1])):
            groups.setdefault(tuple(sorted(columns)), []).append(row)
        # Elements that depend on different things are evaluated together.
        self.rounds: list[tuple[set[int], dict[tuple[int, ...], list[int]]]] = []
        for group, rows in groups.items():
            reduced.budget.tick()
            if (found := next((r for r in self.rounds if r[0].isdisjoint(group)), None)) is None:
                self.rounds.append(found := (set(), {}))
            found[0].update(group)
            found[1][group] = rows
        self.width = max(self.program.width, self.starts[-1])
        self.work = len(self.rounds) * (self.program.work + self.starts[-1] * (1000 if self.conjugate else 3))

    def inner(self, fineness: Fineness) -> Inner:
        step, radius = (
            _STEP * _SHRINK[self.dimension] ** fineness.level,
            math.sqrt(2 * min(fineness.depth, 600)),
        )
        side = 2 * math.ceil(radius / step) + 3
        if side**self.dimension * self.states > 2**23:
            raise Intractable("its lattice would be too large")
        index = (
            np.indices([side] * self.dimension).reshape(self.dimension, side**self.dimension).T - side // 2
        )
        normals = (index + fineness.shift(self.dimension + 2)[2:]) * step
        lengths = np.linalg.norm(normals, axis=1)
        at = np.tile(np.flatnonzero(lengths < radius + step), self.states)
        logs = -(lengths[at] ** 2) / 2
        logs += math.log(self.states) - special.logsumexp(logs)
        return Inner(
            index[at], normals[at], np.arange(len(at)) * self.states // len(at), logs, lengths[at] > radius
        )

    def __call__(self, state: State, inner: Inner) -> tuple[list[np.ndarray], np.ndarray]:
        """The outputs, and the log probabilities of their joint states, shaped (point, pair, element)."""
        shape = (state.points, len(inner.cases))
        results = [np.empty((*shape, self.size)) for _ in self.program.outputs]
        logs = np.zeros((*shape, self.size if self.discrete else 1))
        centre = Program(self.sources)(state.centre)
        typical = np.concatenate([nodes.rows(x, state.points) for x in centre], axis=1).astype(float)
        for _, groups in self.rounds:
            values = np.repeat(typical[:, None], shape[1], axis=1)
            for group, rows in groups.items():
                weights = self._fill(values, np.array(group, int), state, inner)
                if self.discrete:
                    logs[:, :, rows] = weights[:, :, None]
            given = dict(state.given)
            for source, part in zip(self.sources, np.split(values, self.starts[1:-1], axis=2), strict=True):
                given[source] = part.reshape(shape + source.shape).astype(int if source.is_integer else float)
            rows = [row for group in groups.values() for row in group]
            for result, output in zip(results, self.program(given), strict=True):
                result[:, :, rows] = nodes.flat(output)[:, :, rows]
        return results, logs

    def _fill(self, values: np.ndarray, group: np.ndarray, state: State, inner: Inner) -> np.ndarray:
        source = np.searchsorted(self.starts, group, side="right") - 1
        used = np.count_nonzero(source < len(self.linear))
        if used and self.gaussian and self.joined:
            covariance = np.nan_to_num(state.parts[self.gaussian].covariance(self.joined, group[:used]))
            values[:, :, group[:used]] += inner.normals[:, :used] @ _root(covariance).mT
        taken: dict[tuple[Any, int], list[int]] = {}
        elements, columns = [], []
        for column, i in zip(group[used:], source[used:], strict=True):
            variable, place = self.owners[i], column - self.starts[i]
            if self.counts[column] and self.discrete and variable:
                elements.append(self.discrete.starts[variable] + place)
                columns.append(column)
            elif self.conjugate:
                family, parameters = state.parts[self.conjugate].laws[variable]
                unit, part = divmod(place, family.size)
                name, arguments = family.marginals(parameters[:, unit, None])
                arguments, rest = [a[:, [part % a.shape[1]]] for a in arguments], 1.0
                if earlier := taken.setdefault(
                    (variable, unit), []
                ):  # A Dirichlet's stick is broken in turn.
                    others = np.delete(parameters[:, unit], [*earlier, part], axis=1)
                    arguments[1] = others.sum(axis=1, keepdims=True)
                    rest = np.maximum(1 - values[:, :, column - part + np.array(earlier)].sum(axis=2), 0)
                earlier.append(part)
                whole = name == "beta" and not arguments[1].any()
                values[:, :, column] = rest * (
                    1 if whole else _quantiles(name, arguments, inner.normals[:, used])
                )
                used += 1
        joint = np.zeros((state.points, self.states))
        if not (self.discrete and elements):
            joint[:, 0] = 1
        else:
            counts = self.counts[columns]
            joint[:, : math.prod(counts)] = state.parts[self.discrete].joint(elements)
            digits = np.unravel_index(inner.cases % math.prod(counts), counts)
            for column, element, digit in zip(columns, elements, digits, strict=True):
                values[:, :, column] = self.discrete.states[self.discrete.elements[element][0]][digit]
        return np.log(joint)[:, inner.cases]


def _root(covariance: np.ndarray) -> np.ndarray:
    """A Cholesky factor that allows for a singular matrix. It varies smoothly from point to point."""
    root = np.zeros(covariance.shape)
    for j in range(covariance.shape[-1]):
        rest = covariance[:, j:, j] - (root[:, j:, :j] @ root[:, j, :j, None])[..., 0]
        root[:, j:, j] = np.where(
            rest[:, :1] > 1e-14 * covariance[:, j, j, None], rest / np.sqrt(rest[:, :1]), 0
        )
    return root


def _quantiles(family: str, arguments: Sequence[np.ndarray], normals: np.ndarray) -> np.ndarray:
    z, back = np.unique(normals, return_inverse=True)
    law, tails = getattr(stats, family), special.ndtr(-np.abs(z))
    return np.hstack([law.ppf(tails[z < 0], *arguments), law.isf(tails[z >= 0], *arguments)])[:, back]


def _linear_parts(outputs: Sequence[Node], block: Gaussian, reduced: Reduced) -> list[Node]:
    """The largest parts of the outputs that are linear in the Gaussian block, and so are Gaussian."""
    linear = {n for n in nodes.ancestors(outputs) if block.degree(n) == 1 and reduced.blocks_of(n) == [block]}
    return [node for node in nodes.ancestors(outputs, linear) if node in linear]

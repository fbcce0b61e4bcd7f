"""The posterior of the outer variables, as ever finer grids of weighted points."""

import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph import corners, modes
from bothways._exact.graph.cover import Cover
from bothways._exact.graph.discrete import Elimination
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program
from bothways._exact.graph.gaussian import Normal
from bothways._exact.graph.lattice import Grid
from bothways._exact.graph.nested import Governed
from bothways._exact.graph.queries import Found, Query
from bothways._exact.graph.reduction import Reduced
from bothways._exact.graph.rule import Fineness

# By the number of dimensions: the first spacing in sds, how it shrinks, and how far the log weight falls.
_STEP = (1, 0.5, 0.7, 1.0, 1.25, 1.35)
SHRINK = (1.33, 2.0, 1.5, 1.35, 1.25, 1.2)
_DEPTH = (32, 36, 25, 15, 12, 11.5)
# How much deeper a lattice goes when too much lies at its edge.
_DEEPER = (1.6, 1.6, 1.5, 1.25, 1.15, 1.1)


class Posterior:
    def __init__(self, reduced: Reduced) -> None:
        self.reduced, self.budget, self.dimension = reduced, reduced.budget, reduced.dimension
        self.cover = Cover(reduced, _DEPTH[self.dimension]) if self.dimension else None
        self.rays = self.cover.rays if self.cover else None
        self.seconds = 0.0  # That the last grid took.
        self._grids: list[Grid] = []
        self.rough = self._inspect(self.grid(0))

    def _listed(self, fineness: Fineness) -> Grid:
        if self._grids:
            return replace(self._grids[0], fineness=fineness)
        self.budget.begin("summing over", (v.name for v in self.reduced.joint.variables))
        logs = self.reduced.by_case(np.zeros((1, 0)))[0]
        if np.isnan(logs).any() or logs.max() == -np.inf:
            raise modes.Nowhere(bool(np.isnan(logs).any()))
        log_total = float(nodes.log_sum_exp(logs, (0,)))
        cases = np.flatnonzero(logs > log_total - (60 if self.reduced.blocks else 700))
        none, edge = np.zeros((len(cases), 0), int), np.zeros(len(cases), bool)
        return Grid(none, none * 1.0, cases, cases, logs[cases] - log_total, edge, log_total, fineness)

    @property
    def levels(self) -> int:
        return len(self._grids)

    def grid(self, level: int, *, deeper: bool = False) -> Grid:
        if level == self.levels:
            depth = self._grids[-1].fineness.depth + 1 if level else _DEPTH[self.dimension]
            step, start = _STEP[self.dimension] / SHRINK[self.dimension] ** level, time.monotonic()
            fineness = Fineness(level, step, min(depth * (_DEEPER[self.dimension] if deeper else 1), 600))
            self._grids.append(self.cover.grid(fineness) if self.cover else self._listed(fineness))
            self.seconds = time.monotonic() - start
        return self._grids[level]

    def _inspect(self, grid: Grid) -> bool:
        """Confirm the Gaussian block, and say whether the density has a kink or a jump where it has mass."""
        best = grid.logs.argmax(keepdims=True)
        state = next(self.reduced.states(grid.points[best], grid.cases[best]))
        for part in state.parts.values():
            if isinstance(part, Normal | Governed):
                part.confirm(np.random.default_rng(0))
        if not self.dimension:
            return False
        terms = Program(term.node for term in self.reduced.joint.terms if term.role != "jacobian")
        outer, summed = (
            {v.coordinate for v in self.reduced.continuous},
            self.reduced.block(Elimination, *terms.outputs),
        )
        count = int(np.clip(2e6 / terms.work, 8, 1000))
        chosen = np.concatenate([grid.points.argmin(axis=0), grid.points.argmax(axis=0)])
        chosen = np.append(chosen, np.arange(0, len(grid.logs), 1 + len(grid.logs) // count))
        for case in {*grid.cases[best], *np.unique(grid.cases[chosen])[:: 1 + self.reduced.cases // 4]}:
            given = {**state.centre, **self.reduced.given(grid.points[chosen], np.full(len(chosen), case))}
            for variable in summed.variables if summed else ():
                given[variable.coordinate] = self.reduced.setting.examples[variable.coordinate].swapaxes(
                    0, 1
                )[:, :4]
            self.budget.tick()
            if corners.has_corner(terms.outputs, given, outer):
                return True
        return False

    def find(self, queries: Mapping[str, Query], grid: Grid) -> tuple[dict[str, Found | Intractable], float]:
        """The answer to each query on one grid, and a bound on the effect of rounding."""
        weights, start, rounding = np.exp(grid.logs), 0, 0.0
        parts: dict[str, list] = {name: [] for name in queries}
        found: dict[str, Found | Intractable] = {}
        width = max(query.cost(grid)[0] for query in queries.values()) if queries else 1
        for state in self.reduced.states(grid.points, grid.cases, width / 4):
            own, start = weights[start : start + state.points], start + state.points
            rounding += own @ np.fmin(sum(part.rounding for part in state.parts.values()) + 0 * own, 1)
            for name in parts:
                self.budget.tick()
                parts[name].append(queries[name].gather(state, grid, own))
        for name in queries:
            self.budget.tick()
            try:
                found[name] = queries[name].finish(
                    [np.concatenate(x) for x in zip(*parts.pop(name), strict=True)], grid
                )
            except Intractable as error:
                found[name] = error
        return found, rounding

    def infinite(self, queries: Mapping[str, Query]) -> dict[str, np.ndarray]:
        """For each query and element, whether the moments of order 1, 2 and 4 are infinite."""
        found = {name: np.zeros((3, 1), bool) for name in queries}
        if self.rays is None or not len(self.rays.points):
            return found
        grid, sizes = self._grids[0], {name: [] for name in queries}  # type: ignore[var-annotated]
        for state in self.reduced.states(self.rays.points, self.rays.cases):
            for name, query in queries.items():
                sizes[name].append(query.sizes(query.gather(state, grid, np.zeros(state.points)), grid))
        for name, parts in sizes.items():
            if parts[0] is not None:
                found[name] = np.array(
                    [self.rays.diverges(np.concatenate(parts), power) for power in (1, 2, 4)]
                )
        return found

    def poles(self, node: Node) -> bool:
        """Whether a node divides by something that passes through zero, so that it has no mean."""
        grid, reduced = self._grids[0], self.reduced
        points = np.vstack(
            [grid.points[:: 1 + len(grid.points) // 200], *([self.rays.points] if self.rays else [])]
        )
        given = reduced.given(points, np.full(len(points), grid.cases[grid.logs.argmax()]))
        rng = np.random.default_rng(0)
        for divisor in corners.divisors(node):
            count = 64 if reduced.blocks_of(divisor) else 1
            far = {
                v.coordinate: reduced.setting.examples[v.coordinate][:1]
                + np.zeros((1, count, *v.coordinate.shape), int)
                if v.discrete
                else rng.normal(size=(1, count, *v.coordinate.shape)) * (10 if v.transform else 1e12)
                for v in reduced.block_of
                if v.coordinate in divisor.inputs
            }
            step = 1 + len(points) * count * divisor.size // 10**7
            values = nodes.flat(Program([divisor])({key: x[::step] for key, x in given.items()} | far)[0])
            if ((values > 0).any(axis=(0, 1)) & (values < 0).any(axis=(0, 1))).any():
                return True
        return False

"""Which rule takes which variables, and the density of those that are left.

The rules are tried in a few orders, each taking what it can of the variables that share no term with an
earlier block. What remains is *outer*: continuous coordinates go to quadrature, and discrete ones are listed.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from bothways._core.errors import Intractable, listing
from bothways._exact.graph import conjugate, discrete, gaussian, nested
from bothways._exact.graph.budget import INSTEAD
from bothways._exact.graph.expr.nodes import Node, Program
from bothways._exact.graph.jacobian import assigned
from bothways._exact.graph.reading import Joint, Variable, total
from bothways._exact.graph.rule import Block, Conditional, Setting, State
from bothways._exact.graph.states import MOST_STATES

Kind = TypeVar("Kind")
Rule = Callable[[Sequence[Variable], Setting], Block | None]
ORDERS: list[list[Rule]] = [
    [gaussian.claim, conjugate.claim, discrete.claim],
    [gaussian.claim, conjugate.claim],
    [conjugate.claim, gaussian.claim, discrete.claim],
    [discrete.claim, gaussian.claim, conjugate.claim],
    [discrete.claim, conjugate.claim, gaussian.claim],
    [nested.claim, gaussian.claim, conjugate.claim, discrete.claim],
]

# About how many points quadrature takes, by the number of dimensions. It is not tried in more.
POINTS = (1, 300, 8_000, 25_000, 50_000, 100_000)
# Arrays of this many numbers stay in the processor's cache, yet hide the cost of a call to NumPy.
_CHUNK = 2**17
# So few joint states are listed, not eliminated, which gives every function of them at no cost.
_FEW_STATES = 2**10


class Reduced:
    def __init__(self, joint: Joint, blocks: list[Block], setting: Setting) -> None:
        self.joint, self.blocks, self.setting, self.budget = joint, blocks, setting, setting.budget
        self.block_of = {variable: block for block in blocks for variable in block.variables}
        self.continuous = [v for v in joint.variables if v not in self.block_of and not v.discrete]
        self.listed = [v for v in joint.variables if v not in self.block_of and v.discrete]
        self.dimension = sum(v.coordinate.size for v in self.continuous)
        self.cases = math.prod(len(setting.states[v]) ** v.value.size for v in self.listed)
        taken = {term for block in blocks for term in block.terms}
        self._rest = Program(term.node for term in joint.terms if term not in taken)
        self._values = Program(v.value for v in self.continuous)

    @property
    def work(self) -> float:
        """For one point of the continuous coordinates."""
        return self.cases * (20 + self._rest.work + sum(block.work for block in self.blocks))

    @property
    def feasible(self) -> bool:
        return self.dimension < len(POINTS) and self.cases * POINTS[self.dimension] <= 4 * MOST_STATES

    @property
    def names(self) -> list[str]:
        return [v.name for v in self.continuous]

    @cached_property
    def axes(self) -> list[Variable]:
        """The variable that each continuous coordinate belongs to."""
        return [v for v in self.continuous for _ in range(v.coordinate.size)]

    def blocks_of(self, node: Node) -> list[Block]:
        return [b for b in self.blocks if any(v.coordinate in node.inputs for v in b.variables)]

    def block(self, kind: type[Kind], *outputs: Node) -> Kind | None:
        """The block of some kind, if any of the outputs depends on it."""
        return next((b for output in outputs for b in self.blocks_of(output) if isinstance(b, kind)), None)

    def given(self, points: np.ndarray, cases: np.ndarray) -> dict[Node, np.ndarray]:
        given = assigned([v.coordinate for v in self.continuous], points[:, None])
        for variable in self.listed:
            values, size = self.setting.states[variable], variable.value.size
            digits = cases[:, None] // len(values) ** np.arange(size) % len(values)
            given[variable.coordinate] = values[digits].reshape(-1, 1, *variable.value.shape)
            cases = cases // len(values) ** size
        return given | dict(zip(self._values.outputs, self._values(given), strict=True))

    def states(self, points: np.ndarray, cases: np.ndarray, width: float = 1) -> Iterator[State]:
        """The pairs of a point and a case, some at a time."""
        start = 0
        while start < len(points):
            self.budget.tick()
            widest = max(width, self._rest.width, *(block.width for block in self.blocks))
            # A graph of many small steps is better run on more points at once.
            steps = self._rest.calls + sum(block.steps for block in self.blocks)
            step = max(1, int(min(_CHUNK * (1 + min(steps, 4000) / 300), self.budget.bytes / 400) // widest))
            given = self.given(points[start : start + step], cases[start : start + step])
            count = len(points[start : start + step])
            parts: dict[Block, Conditional] = {block: block.condition(given, count) for block in self.blocks}
            logs = [
                total(self._rest(given))[..., None],
                *(part.log[:, None, None] for part in parts.values()),
            ]
            log = np.broadcast_to(total(logs)[:, 0], count)
            yield State(count, given, np.where(log == np.inf, np.nan, log), parts)
            start += step

    def by_case(self, points: np.ndarray) -> np.ndarray:
        """The log density of each point and case; NaN where it cannot be computed."""
        self.budget.hold(
            len(points) * self.cases * (4 + self.dimension), f"listing {listing(v.name for v in self.listed)}"
        )
        pairs = np.repeat(points, self.cases, axis=0), np.tile(np.arange(self.cases), len(points))
        return np.concatenate([np.zeros(0), *(state.log for state in self.states(*pairs))]).reshape(
            -1, self.cases
        )


def reduce(joint: Joint, setting: Setting, excluded: Collection[tuple[str, Variable]]) -> Reduced:
    """The cheapest reduction, without the pairs of a method and a variable that have proved not to fit."""
    claimed: dict[tuple[Rule, tuple[Variable, ...]], Block | None] = {}
    methods: dict[Rule, str] = {
        gaussian.claim: "Gaussian",
        conjugate.claim: "conjugate",
        nested.claim: "nested",
    }
    # A variable that sets the limits of a continuous one cannot be integrated out before it.
    limits = {source for v in joint.variables for source in v.value.inputs - {v.coordinate}}
    found: list[Reduced] = []
    for order in ORDERS:
        if nested.claim in order and any(r.dimension <= 2 and r.cases <= _FEW_STATES for r in found):
            break
        blocks: list[Block] = []
        for rule in order:
            bound = frozenset().union(*(term.node.inputs for block in blocks for term in block.terms))
            bound |= limits | {v.coordinate for block in blocks for v in block.variables}
            free = [v for v in joint.variables if v.coordinate not in bound]
            free = [v for v in free if (methods.get(rule, ""), v) not in excluded]
            if (key := (rule, tuple(free))) not in claimed:
                claimed[key] = rule(free, setting)
            blocks += filter(None, [claimed[key]])
        found.append(Reduced(joint, blocks, setting))
        if len(found) > 1 and not found[0].dimension and found[0].cases <= _FEW_STATES:
            return found[1] if found[1].cases <= _FEW_STATES else found[0]
    if feasible := [reduced for reduced in found if reduced.feasible]:
        return min(feasible, key=lambda r: r.work * POINTS[r.dimension] * 4**r.dimension)
    raise _refusal(min(found, key=lambda r: r.dimension + math.log2(r.cases) / 3))


def _refusal(reduced: Reduced) -> Intractable:
    def sizes(variables: list[Variable]) -> str:
        return listing(
            f"{v.name} ({v.coordinate.size})" for v in sorted(variables, key=lambda v: -v.value.size)
        )

    if reduced.dimension >= len(POINTS):
        cause = (
            f"{reduced.dimension} continuous dimensions are neither conjugate nor conditionally Gaussian, "
            f"and quadrature takes at most {len(POINTS) - 1}: {sizes(reduced.continuous)}"
        )
    else:
        cause = (
            f"about 10^{math.log10(reduced.cases):.0f} joint states cannot be summed one element at a time, "
            f"since they meet in one term or in another block: {sizes(reduced.listed)}"
        )
    return Intractable(
        f"{cause}. Fix some of them with pm.do, or solve a smaller version of the model. {INSTEAD}"
    )

"""The rule for discrete variables: each element is summed out in its turn, at all the points at once.

Reference: Dechter, "Bucket elimination: a unifying framework for reasoning" (1999).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bothways._core.errors import listing
from bothways._exact.graph.expr import dependence, nodes
from bothways._exact.graph.expr.nodes import Program, Values, log_sum_exp
from bothways._exact.graph.reading import Term, Variable, touching
from bothways._exact.graph.rule import Setting
from bothways._exact.network import planning

# Stands for an undefined entry, so that adding -inf to it gives -inf: an impossible state spoils nothing.
_UNDEFINED = 1e100
# The most numbers in the table of one term, at one point.
_LARGEST_TABLE = 2**23


class _Table:
    """A term at every joint state of the elements on which each of its own elements depends."""

    def __init__(
        self, term: Term, variables: Sequence[Variable], states: Mapping[Variable, np.ndarray]
    ) -> None:
        self.variables = [v for v in variables if v.coordinate in term.node.inputs]
        self.states, self.program = states, Program([term.node])
        pattern = dependence.dependence([term.node], [v.coordinate for v in self.variables])[0]
        self.owner = np.repeat(np.arange(len(self.variables)), [v.coordinate.size for v in self.variables])
        counts = np.array([len(states[v]) for v in self.variables])[self.owner]
        self.colour = dependence.colours(pattern, counts)
        self.slots = dependence.slots(pattern, self.colour)
        self.shape = tuple(int(counts[self.colour == c][0]) for c in range(self.slots.shape[1]))
        self.width = math.prod(self.shape) * self.program.width

    @cached_property
    def _probes(self) -> Values:
        count = math.prod(self.shape)
        grid = np.vstack([np.indices(self.shape).reshape(-1, count), np.zeros(count, int)])
        return {
            v.coordinate: self.states[v][grid[self.colour[self.owner == i]].T].reshape(
                1, count, *v.value.shape
            )
            for i, v in enumerate(self.variables)
        }

    def __call__(self, given: Values) -> np.ndarray:
        """Shaped (point, element, a state of each colour...)."""
        values = np.fmin(nodes.flat(self.program({**given, **self._probes})[0]), _UNDEFINED)
        values = np.broadcast_to(values, (len(values), math.prod(self.shape), values.shape[2]))
        return values.mT.reshape(len(values), -1, *self.shape)


def claim(candidates: Sequence[Variable], setting: Setting) -> "Elimination | None":
    chosen = [v for v in candidates if v.discrete]
    while chosen:
        tables = []
        for term in touching(setting.terms, chosen):
            setting.budget.tick()
            tables.append(_Table(term, chosen, setting.states))
        if not (
            large := [table for table in tables if table.width > _LARGEST_TABLE and table.slots.shape[1] > 1]
        ):
            try:
                return Elimination(chosen, tables, setting)
            except planning.TooWide:
                return None
        # The variable with the fewest joint states is left to be enumerated.
        chosen.remove(min(large[0].variables, key=lambda v: v.value.size * math.log(len(setting.states[v]))))
    return None


class Elimination:
    method = "summed out"

    work: float
    width: float

    def __init__(self, variables: list[Variable], tables: list[_Table], setting: Setting) -> None:
        self.variables, self.terms, self.budget = (
            variables,
            touching(setting.terms, variables),
            setting.budget,
        )
        self.states, self._tables = setting.states, tables
        starts = np.cumsum([0, *(v.value.size for v in variables)]).tolist()
        self.starts = dict(zip(variables, starts, strict=False))
        self.elements = [(v, i) for v in variables for i in range(v.value.size)]
        # Where each table's elements go: to one variable's own factors, or to a factor over several elements.
        self._singles: list[list[tuple[Variable, tuple[slice | int, ...], np.ndarray, np.ndarray]]] = []
        self._joints: list[dict[tuple[int, ...], list[int]]] = []
        for table in tables:
            self._sort(table)
        scopes = [[e for e in scope if e >= 0] for joint in self._joints for scope in joint]
        self.linked = sorted({element for scope in scopes for element in scope})
        number = {element: i for i, element in enumerate(self.linked)}
        self.sizes = [len(self.states[self.elements[element][0]]) for element in self.linked]
        scopes = [[i] for i in range(len(number))] + [
            [number[element] for element in scope] for scope in scopes
        ]
        self.plan = planning.plan(self.sizes, scopes) if scopes else planning.Plan([], [], [], [], {}, 0, 0)
        self.first = len(scopes)
        cliques = sum(
            math.prod(self.sizes[i] for i in self.clique(step)) for step in range(len(self.plan.steps))
        )
        self.work = 8 * cliques + sum(table.program.work * math.prod(table.shape) for table in tables)
        self.steps = 10 * len(self.plan.steps) + sum(table.program.calls for table in tables)
        self.width = max(cliques, *(table.width for table in tables))

    def _sort(self, table: _Table) -> None:
        numbers = np.concatenate([*(self.starts[v] + np.arange(v.value.size) for v in table.variables), [-1]])
        scopes, used = numbers[table.slots], table.slots >= 0
        singles = []
        joints: dict[tuple[int, ...], list[int]] = {}
        for c in range(len(table.shape)):
            for i, variable in enumerate(table.variables):
                at = np.flatnonzero(
                    used[:, c] & (used.sum(axis=1) == 1) & (table.owner[table.slots[:, c]] == i)
                )
                if len(at):
                    axes = tuple(slice(None) if other == c else 0 for other in range(len(table.shape)))
                    singles.append((variable, axes, at, scopes[at, c] - self.starts[variable]))
        for row in np.flatnonzero(used.sum(axis=1) != 1).tolist():
            joints.setdefault(tuple(scopes[row].tolist()), []).append(row)
        self._singles.append(singles)
        self._joints.append(joints)

    def clique(self, step: int) -> list[int]:
        """The elements that a step keeps, and then those that it sums out."""
        return [*self.plan.scopes[self.first + step], *self.plan.steps[step][1]]

    def condition(self, given: Values, points: int) -> "Summed":
        own = {v: np.zeros((points, v.value.size, len(self.states[v]))) for v in self.variables}
        shared = []
        for table, singles, joints in zip(self._tables, self._singles, self._joints, strict=True):
            self.budget.tick()
            values = table(given)
            for variable, axes, at, targets in singles:
                part = values[(slice(None), slice(None), *axes)]
                if np.array_equal(targets, np.arange(variable.value.size)):
                    own[variable] += part[:, at]
                else:
                    np.add.at(own[variable].swapaxes(0, 1), targets, part[:, at].swapaxes(0, 1))
            for scope, at_once in joints.items():
                axes = tuple(slice(None) if element >= 0 else 0 for element in scope)
                shared.append(values[:, at_once].sum(axis=1)[(slice(None), *axes)])
        return Summed(self, own, shared)

    def fault(self) -> str:
        return f"the density is undefined at some states of {listing(v.name for v in self.variables)}"


@dataclass(eq=False)
class Summed:
    block: Elimination
    own: dict[Variable, np.ndarray]  # Log factors of single elements, shaped (point, element, state).
    shared: list[np.ndarray]
    rounding: float = 0.0

    def _product(self, step: int, tables: list[np.ndarray]) -> np.ndarray:
        plan, clique = self.block.plan, self.block.clique(step)
        product = np.zeros(())
        for table in plan.steps[step][0]:
            scope = list(plan.scopes[table])
            padded = tables[table].reshape(tables[table].shape + (1,) * (len(clique) - len(scope)))
            scope += [i for i in clique if i not in scope]
            product = product + padded.transpose(0, *(1 + scope.index(i) for i in clique))
        return product

    def _forward(self, own: Mapping[Variable, np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        block = self.block
        tables = [own[v][:, i] for v, i in map(block.elements.__getitem__, block.linked)] + self.shared
        for step, (_, summed, _) in enumerate(block.plan.steps):
            block.budget.tick()
            product = self._product(step, tables)
            tables.append(log_sum_exp(product, tuple(range(-len(summed), 0))) if summed else product)
        alone = np.concatenate([log_sum_exp(own[v], (2,)) for v in block.variables], axis=1)
        alone[:, block.linked] = 0
        return sum((tables[root] for root in block.plan.roots), alone.sum(axis=1)), tables

    @cached_property
    def _passed(self) -> tuple[np.ndarray, list[np.ndarray]]:
        return self._forward(self.own)

    @property
    def log(self) -> np.ndarray:
        return np.where(self._passed[0] > _UNDEFINED / 2, np.nan, self._passed[0])

    @cached_property
    def marginals(self) -> dict[Variable, np.ndarray]:
        """Shaped (point, element, state)."""
        block, plan, tables = self.block, self.block.plan, self._passed[1]
        found = {v: np.exp(logs - log_sum_exp(logs, (2,))[..., None]) for v, logs in self.own.items()}
        beliefs = {root: np.ones(1) for root in plan.roots}
        for step in reversed(range(len(plan.steps))):
            (inputs, summed, _), clique, result = plan.steps[step], block.clique(step), block.first + step
            spread = (..., *(None for _ in summed))
            shares = np.exp(self._product(step, tables) - np.maximum(tables[result], -1e300)[spread])
            belief = beliefs.pop(result)[spread] * shares
            for table in inputs:
                axes = [1 + clique.index(i) for i in plan.scopes[table]]
                beliefs[table] = np.einsum(belief, range(belief.ndim), [0, *axes])
        for i, element in enumerate(block.linked):
            variable, place = block.elements[element]
            found[variable][:, place] = beliefs[i]
        return found

    @property
    def centre(self) -> Values:
        return {
            v.coordinate: self.block.states[v][p.argmax(axis=2)].reshape(len(p), 1, *v.value.shape)
            for v, p in self.marginals.items()
        }

    def expectation(self, logs: Mapping[int, np.ndarray]) -> np.ndarray:
        """The mean of a product of functions of single elements, given by their logarithms."""
        own = {v: x.astype(np.result_type(x, *logs.values())) for v, x in self.own.items()}
        for element, values in logs.items():
            variable, place = self.block.elements[element]
            own[variable][:, place] += values
        return np.exp(self._forward(own)[0] - self._passed[0])

    def joint(self, elements: Sequence[int]) -> np.ndarray:
        """The probability of each joint state of a few elements, shaped (point, state)."""
        tables = [self.marginals[v][:, i] for v, i in map(self.block.elements.__getitem__, elements)]
        states = list(np.ndindex(*(table.shape[1] for table in tables)))
        if len(set(elements).intersection(self.block.linked)) <= 1:
            return np.prod(
                [table[:, at] for table, at in zip(tables, np.transpose(states), strict=True)], axis=0
            )
        only = [np.log(np.eye(table.shape[1])) for table in tables]
        clamps = ({e: logs[s] for e, logs, s in zip(elements, only, state, strict=True)} for state in states)
        return np.stack([self.expectation(clamp) for clamp in clamps], axis=1)

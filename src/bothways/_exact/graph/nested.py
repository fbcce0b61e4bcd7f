"""The rule for a vector whose every element governs a Gaussian block of its own.

Examples are a variance for each group's mean, and an indicator for each effect. The Gaussian rule runs at a
few values of all the elements at once, and what it leaves of each is a table or a gamma density.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from bothways._core.errors import Intractable
from bothways._exact.graph import conjugate, gaussian
from bothways._exact.graph.expr import dependence, nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.gaussian import Gaussian, Normal
from bothways._exact.graph.reading import Variable, touching
from bothways._exact.graph.rule import Fineness, Inner, Misfit, Setting, Spread, State

# The logarithms at which a scale is probed: first about zero, and then about its mode.
_FAR, _NEAR = np.array([-4.0, 0.0, 4.0]), np.array([-1.0, 0.0, 1.0])
# The relative misfit that rounding can explain.
_TOLERANCE = 1e-8


def claim(candidates: Sequence[Variable], setting: Setting) -> "Nested | None":
    for variable in sorted(candidates, key=lambda v: -v.value.size):
        if variable.value.size < 2 or not (variable.discrete or variable.transform == "Log"):
            continue
        # A smaller Gaussian variable would tie the elements together.
        beside = [v for v in candidates if v is not variable and v.value.size >= variable.value.size]
        block = gaussian.claim(beside, setting)
        if block is None or not touching(block.terms, [variable]):
            continue
        if not (variable.discrete or conjugate.is_plain(touching(setting.terms, [variable]), variable.value)):
            continue
        for sign in (0,) if variable.discrete else (-1, 1):
            with suppress(Misfit):
                nested = Nested(variable, block, sign, setting)
                given = {node: x for node, x in setting.examples.items() if node not in block.inputs}
                nested.condition(given, len(given[variable.coordinate]))
                return nested
    return None


class Nested:
    """``sign`` is 1 for a gamma precision, -1 for an inverse gamma variance, and 0 for a discrete one."""

    method = "nested"

    def __init__(self, variable: Variable, block: Gaussian, sign: int, setting: Setting) -> None:
        self.variable, self.gaussian, self.sign, self.size = variable, block, sign, variable.value.size
        self.variables = [variable, *block.variables]
        self.terms = touching(setting.terms, self.variables)
        self.probes = _NEAR if sign else setting.states[variable]
        self._program = Program([nodes.join([term.node for term in self.terms])])
        count = len(self.probes) * (2 if sign else 1)
        self.work, self.width, self.steps = count * block.work, count * block.width, block.steps
        pattern = self._pattern(self._program.outputs)
        labels = connected_components(pattern.T @ pattern, directed=False)[1]
        if len(set(labels[: self.size])) < self.size:
            raise Misfit(self)
        # The element that governs each coordinate, counted from 1, or else 0.
        owners = np.zeros(labels.max() + 1, int)
        owners[labels[: self.size]] = np.arange(1, self.size + 1)
        self._owners = owners[labels]
        self._totals = [
            self._summing(self.owners(self._program.outputs)),
            self._summing(self._owners[self.size :]),
        ]

    def _pattern(self, outputs: Sequence[Node]) -> sparse.csr_array:
        patterns = dependence.dependence(outputs, [v.coordinate for v in self.variables])
        return sum(patterns[1:], patterns[0])

    def _summing(self, owners: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array(
            (np.ones(len(owners)), (np.arange(len(owners)), owners)), (len(owners), self.size + 1)
        )

    def owners(self, outputs: Sequence[Node]) -> np.ndarray:
        """The element that governs each element of some nodes of one shape."""
        rows, columns = self._pattern(outputs).nonzero()
        found = np.zeros(outputs[0].size, int)
        np.maximum.at(found, rows, self._owners[columns])
        if ((self._owners[columns] != found[rows]) & ((self._owners[columns] > 0) | bool(self.sign))).any():
            raise Intractable(f"it depends on several elements of {self.variable.name}")
        return found

    def _at(self, given: Values, values: np.ndarray) -> tuple[np.ndarray, Normal]:
        """The log integral that each element governs, at values shaped (point, probe, element)."""
        points, count = values.shape[:2]
        given = {node: x.repeat(count, axis=0) if len(x) > 1 else x for node, x in given.items()}
        given[self.variable.coordinate] = values.reshape(-1, 1, *self.variable.value.shape)
        normal = self.gaussian.condition(given, points * count)
        terms = nodes.rows(self._program({**given, **normal.centre})[0], points * count)
        volumes = np.log(math.sqrt(2 * math.pi) * normal.factor.scale / normal.factor.pivots)
        logs = np.where(
            np.isnan(normal.log)[:, None], np.nan, terms @ self._totals[0] + volumes @ self._totals[1]
        )
        return logs.reshape(points, count, -1), normal

    def condition(self, given: Values, points: int) -> "Governed":
        shape = (points, len(self.probes), self.size)
        if not self.sign:
            logs, normal = self._at(given, np.broadcast_to(self.probes[:, None], shape))
            logs[:, 1:, 0] = -np.inf  # What no element governs is the same at every probe.
            totals = nodes.log_sum_exp(logs, (1,))
            return Governed(self, totals.sum(axis=1), normal, logs - totals[:, None])
        far = self._at(given, np.broadcast_to(self.sign * _FAR[:, None], shape))[0][..., 1:]
        _, a, b = _fitted(_FAR, far)
        mode = np.nan_to_num(np.log(a / b), posinf=0, neginf=0)[:, None]
        near, normal = self._at(given, self.sign * (mode + _NEAR[:, None]))
        height, a, b = _fitted(_NEAR, near[..., 1:])
        steps = _FAR[:, None] - mode
        parts = np.broadcast_arrays(height[:, None], a[:, None] * steps, -b[:, None] * np.exp(steps), -far)
        if (
            np.abs(sum(parts)) > _TOLERANCE * (1 + np.abs(parts).sum(axis=0)) * (1 + np.abs(height[:, None]))
        ).any():
            raise Misfit(self)
        logs = np.where((a > 0) & (b > 0), height + special.gammaln(a) - a * np.log(b), np.nan)
        return Governed(self, logs.sum(axis=1) + near[:, 0, 0], normal, np.stack([a, b, mode[:, 0]], axis=1))

    def fault(self) -> str:
        return self.gaussian.fault()


def _fitted(places: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """c, a and b in c + a u - b exp u."""
    return np.einsum("cp,bpe->cbe", np.linalg.inv(np.transpose([places**0, places, -np.exp(places)])), logs)


@dataclass(eq=False)
class Governed:
    block: Nested
    log: np.ndarray
    normal: Normal  # At each point and probe.
    # The log probability of each state; or else the shape and rate of the precision in units of its mode,
    # and the logarithm of that mode.
    laws: np.ndarray

    @property
    def rounding(self) -> np.ndarray:
        return self.normal.rounding.reshape(len(self.log), -1).max(axis=1)

    @property
    def centre(self) -> Values:
        values = {
            **self.normal.centre,
            self.block.variable.coordinate: self.normal.given[self.block.variable.coordinate],
        }
        return {node: x[:: len(self.block.probes)] for node, x in values.items()}

    def confirm(self, rng: np.random.Generator) -> None:
        try:
            self.normal.confirm(rng)
        except Misfit:
            raise Misfit(self.block) from None

    def table(self) -> np.ndarray:
        return np.exp(self.laws[..., 1:]).mT

    def gamma(self) -> tuple[np.ndarray, ...]:
        """SciPy's arguments."""
        a, b, mode = np.moveaxis(self.laws, 1, 0)
        return a, np.zeros((1, 1)), (np.exp(mode) / b) ** self.block.sign


class Branches(Spread):
    """A node that is linear in the Gaussian variables, with some noise added: a normal law for each state, or
    else Student's t."""

    def __init__(self, block: Nested, node: Node, noise: Node) -> None:
        if block.gaussian.degree(node) != 1 or block.gaussian.degree(noise):
            raise Intractable(f"it is a nonlinear function of {block.variable.name} or of what that governs")
        self.block, self.node, self.noise, self.owners = (
            block,
            node,
            Program([noise]),
            block.owners([node, noise]),
        )
        self.family, self.work = "t" if block.sign else "norm", node.size

    def inner(self, fineness: Fineness) -> Inner:
        count = 1 if self.block.sign else len(self.block.probes)
        none = np.zeros((count, 0), int)
        return Inner(none, none, np.arange(count), np.zeros(count), np.zeros(count, bool))

    def __call__(self, state: State, inner: Inner) -> tuple[list[np.ndarray], np.ndarray]:
        part: Governed = state.parts[self.block]
        means, sds = part.normal.moments(self.node)
        sds = np.hypot(sds, nodes.rows(self.noise(part.normal.given)[0], len(sds)))
        means, sds = (x.reshape(state.points, -1, self.node.size) for x in (means, sds))
        if not self.block.sign:
            return [means, sds], part.laws[:, :, self.owners]
        units, slack = sds * np.exp(_NEAR[:, None] / 2), _TOLERANCE * sds[:, 1] + 1e-14 * np.abs(means[:, 1])
        if (np.ptp(means, axis=1) + np.ptp(units, axis=1) > slack).any() or not self.owners.all():
            if any(self.node is v.value for v in self.block.variables):
                raise Misfit(self.block)
            units = units * np.nan
        a, b = (part.laws[:, None, i, self.owners - 1] for i in (0, 1))
        return [2 * a, means[:, 1:2], units[:, 1:2] * np.sqrt(b / a)], np.zeros((1, 1, 1))

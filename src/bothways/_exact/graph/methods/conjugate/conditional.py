"""The members' laws, at a batch of points of the variables that remain."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.methods.conjugate.families import SMALLEST, Family
from bothways._exact.graph.methods.conjugate.members import Member
from bothways._exact.graph.protocol import Conditional


class Updated(Conditional):
    """``parameters`` are shaped (point, unit, count), and are NaN for a unit whose posterior is improper."""

    def __init__(
        self,
        parameters: Mapping[Member, np.ndarray],
        integrate: Callable[[], np.ndarray],
        error: np.ndarray,
        jacobians: Program,
    ) -> None:
        self.parameters, self._integrate, self._error = parameters, integrate, error
        self._jacobians = jacobians

    @cached_property
    def log_normaliser(self) -> np.ndarray:
        return self._integrate()

    @property
    def error(self) -> np.ndarray:
        return self._error

    @cached_property
    def typical(self) -> Values:
        return {
            m.variable.value: m.to_value(m.family.typical(x[:, None])) for m, x in self.parameters.items()
        }

    def sample(self, rng: np.random.Generator, count: int) -> Values:
        draws = {}
        for member, parameters in self.parameters.items():
            repeated = np.broadcast_to(parameters[:, None], (len(parameters), count, *parameters.shape[1:]))
            draws[member.variable.value] = member.to_value(member.family.sample(repeated, rng))
        return draws

    def log_density(self, values: Values) -> np.ndarray:
        logs = self._jacobians(values)
        for member, parameters in self.parameters.items():
            x = values[member.variable.value]
            x = x.reshape(*x.shape[:2], member.units, member.family.size)
            logs.append(member.family.log_density(parameters[:, None], x))
        return nodes.total(logs)

    def transport(
        self, values: Values, sources: tuple[Node, ...], elements: np.ndarray, normals: np.ndarray
    ) -> np.ndarray:
        members = {member.variable.value: member for member in self.parameters}
        starts = np.cumsum([0, *(source.size for source in sources)])
        # For each unit: which of its parameters are spent, and the share that is left.
        sticks: dict[tuple[Member, int], tuple[list[int], np.ndarray | float]] = {}
        columns = []
        for column, element in enumerate(elements):
            owner = np.searchsorted(starts, element, side="right") - 1
            member = members[sources[owner]]
            unit, part = divmod(int(element - starts[owner]), member.family.size)
            parameters = self.parameters[member][:, unit]
            # A Dirichlet's stick is broken in turn. For the other families, this leaves the second parameter.
            spent, rest = sticks.get((member, unit), ([], 1.0))
            others = np.delete(parameters, [*spent, part], axis=1)
            if others.size:
                a, b = parameters[:, [part]], others.sum(axis=1, keepdims=True)
                fraction = _quantiles(member.family, a, b, normals[:, :, column])
            else:
                fraction = np.ones((1, 1))
            columns.append(np.maximum(rest * fraction, SMALLEST))
            sticks[member, unit] = [*spent, part], rest * (1 - fraction)
        return np.stack(np.broadcast_arrays(*columns), axis=2)


def _quantiles(family: Family, a: np.ndarray, b: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return quantiles, shaped (point, probe). They are slow to find, and a lattice repeats its numbers."""
    if not (normals == normals[:1]).all():
        return family.quantiles(a, b, normals)
    distinct, back = np.unique(normals[0], return_inverse=True)
    quantiles = family.quantiles(a, b, distinct[None])[:, back]
    return np.broadcast_to(quantiles, np.broadcast_shapes(quantiles.shape, normals.shape))

"""The distribution that the chains sample: P(x | evidence) ∝ ∏ factors, over numbered variables.

Only the ancestors of the evidence, the *core*, need a chain. Every other variable follows its own table
once its parents are drawn. States that zeros rule out are removed first, by arc consistency.

Reference: Mackworth, "Consistency in networks of relations" (1977).
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bothways._core.errors import ImpossibleEvidence, SamplingFailed
from bothways._problems.hard_evidence import with_hard_evidence
from bothways._problems.network import Network, observed_indices, topological_order
from bothways._problems.noisy import written_out
from bothways._problems.structure import ancestral
from bothways._sampled.network import noisy


class NoPossibleState(SamplingFailed, ImpossibleEvidence):
    """No chain can start, because the evidence is proven impossible."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message or "the evidence is impossible: every state has probability zero given it")


class Factor(NamedTuple):
    """A table of logarithms, with an axis for each variable in its scope."""

    scope: tuple[int, ...]
    logs: np.ndarray

    @property
    def has_zeros(self) -> bool:
        return bool(self.logs.min() == -np.inf)


@dataclass(frozen=True)
class Posterior:
    """The posterior of a network. Variable ``v`` in state ``s`` means ``names[v]`` in ``domains[v][s]``.

    Attributes
    ----------
    names
        The unobserved variables, parents first. After them are numbered the auxiliary variables of wide
        noisy nodes, which have domains but no names.
    domains
        The network's indices of the states that are not ruled out.
    core
        The ancestors of the evidence that have more than one state left.
    factors
        Their product is proportional to the posterior of the core.
    forward
        The table of each variable outside the core, parents first, with that variable last in its scope.
    """

    names: tuple[str, ...]
    domains: tuple[np.ndarray, ...]
    core: tuple[int, ...]
    factors: tuple[Factor, ...]
    forward: tuple[Factor, ...]

    @property
    def sizes(self) -> list[int]:
        return [len(domain) for domain in self.domains]

    def named(self, values: Any) -> dict[str, Any]:
        """Return by name the entries along a first axis of variables, without the auxiliary ones."""
        return dict(zip(self.names, values[: len(self.names)], strict=True))

    def possible(self, states: np.ndarray) -> np.ndarray:
        """Which rows of a (chain, variable) array have a core of positive probability."""
        found = np.ones(len(states), dtype=bool)
        for scope, logs in self.factors:
            found &= logs[tuple(states[:, v] for v in scope)] > -np.inf
        return found


def posterior_of(network: Network) -> Posterior:
    """Fix the evidence in every table, and drop the states and axes that no longer matter."""
    network = with_hard_evidence(network)
    observed = observed_indices(network)
    names = tuple(name for name in topological_order(network) if name not in observed)
    number: dict[noisy.Member, int] = {name: v for v, name in enumerate(names)}
    index: dict[noisy.Member, int] = dict(observed.items())
    owners, wide = list(names), noisy.wide_nodes(network)  # An auxiliary variable belongs to its noisy node.
    upstream = ancestral(network.parents, observed)
    linked: list[Factor] = []
    forward: list[Factor] = []
    for name in topological_order(network):
        families: Iterable[noisy.Family]
        if name in wide:
            first = len(owners)
            owners += [name] * noisy.auxiliary_count(wide[name])
            number |= {v: v for v in range(first, len(owners))}
            families = noisy.divorced(network, name, wide[name], first)
        else:
            families = [((*network.parents[name], name), written_out(name, network.tables[name]))]
        for family, table in families:
            with np.errstate(divide="ignore"):
                logs = np.log(table[tuple(index.get(member, slice(None)) for member in family)])
            factor = Factor(tuple(number[member] for member in family if member in number), logs)
            (linked if name in upstream else forward).append(factor)

    domains = [np.arange(len(network.states[name])) for name in owners]
    _remove_impossible_states([factor for factor in linked if factor.has_zeros], domains)
    return Posterior(
        names,
        tuple(domains),
        core=tuple(v for v, name in enumerate(owners) if name in upstream and len(domains[v]) > 1),
        factors=_merged(without_idle_axes(_restricted(factor, domains)) for factor in linked),
        forward=tuple(_restricted(factor, domains) for factor in forward),
    )


def without_idle_axes(factor: Factor) -> Factor:
    """The same function, without the variables on which it does not depend."""
    scope, logs = list(factor.scope), factor.logs
    for axis in reversed(range(len(scope))):
        if (logs == logs.take([0], axis)).all():
            logs = logs.take(0, axis)
            del scope[axis]
    return Factor(tuple(scope), logs)


def _restricted(factor: Factor, domains: list[np.ndarray]) -> Factor:
    logs = factor.logs
    for axis, v in enumerate(factor.scope):
        if len(domains[v]) < logs.shape[axis]:
            logs = logs.take(domains[v], axis)
    return Factor(factor.scope, logs)


def _remove_impossible_states(constraints: list[Factor], domains: list[np.ndarray]) -> None:
    touching: Mapping[int, list[int]] = defaultdict(list)
    for i, factor in enumerate(constraints):
        for v in factor.scope:
            touching[v].append(i)
    waiting = set(range(len(constraints)))
    while waiting:
        scope, logs = _restricted(constraints[waiting.pop()], domains)
        allowed = logs > -np.inf
        if not allowed.any():
            raise NoPossibleState
        for axis, v in enumerate(scope):
            supported = allowed.any(axis=tuple(other for other in range(len(scope)) if other != axis))
            if not supported.all():
                domains[v] = domains[v][supported]
                waiting.update(touching[v])


def _merged(factors: Iterable[Factor]) -> tuple[Factor, ...]:
    """One factor per set of variables. Constants are dropped."""
    sums: dict[tuple[int, ...], np.ndarray] = {}
    for scope, logs in factors:
        if scope:
            key = tuple(sorted(scope))
            sums[key] = sums.get(key, 0.0) + logs.transpose(np.argsort(scope))
    if any(logs.max() == -np.inf for logs in sums.values()):
        raise NoPossibleState
    return tuple(Factor(scope, logs) for scope, logs in sums.items())

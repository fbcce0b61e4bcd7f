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
from bothways._problems.structure import with_ancestors
from bothways._sampled.network import noisy


class NoPossibleState(SamplingFailed, ImpossibleEvidence):
    """No chain can start, because the evidence is proven impossible."""

    def __init__(self, message: str = "") -> None:
        super().__init__(message or "the evidence is impossible: every state has probability zero given it")


class LogFactor(NamedTuple):
    """A table of logarithms, with an axis for each variable in its scope."""

    scope: tuple[int, ...]
    logs: np.ndarray

    @property
    def has_zeros(self) -> bool:
        return bool(self.logs.min() == -np.inf)


@dataclass(frozen=True)
class FactorisedPosterior:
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
    factors: tuple[LogFactor, ...]
    forward: tuple[LogFactor, ...]

    @property
    def sizes(self) -> list[int]:
        """The number of states that each variable has left."""
        return [len(domain) for domain in self.domains]

    def named(self, values: Any) -> dict[str, Any]:
        """Return each named variable's item of ``values``, whose first axis runs over all the variables."""
        return dict(zip(self.names, values[: len(self.names)], strict=True))

    def is_possible(self, states: np.ndarray) -> np.ndarray:
        """Return whether each chain's core is possible, given states shaped (chain, variable)."""
        is_positive = np.ones(len(states), dtype=bool)
        for scope, logs in self.factors:
            is_positive &= logs[tuple(states[:, variable] for variable in scope)] > -np.inf
        return is_positive


def posterior_of(network: Network) -> FactorisedPosterior:
    """Fix the evidence in every table, and drop the states and axes that no longer matter."""
    network = with_hard_evidence(network)
    observed = observed_indices(network)
    names = tuple(name for name in topological_order(network) if name not in observed)
    number: dict[noisy.FamilyMember, int] = {name: variable for variable, name in enumerate(names)}
    observed_index: dict[noisy.FamilyMember, int] = dict(observed.items())
    wide = noisy.wide_nodes(network)
    owners = list(names)  # An auxiliary variable belongs to its noisy node.
    upstream = with_ancestors(network.parents, observed)
    core_factors: list[LogFactor] = []
    forward: list[LogFactor] = []
    for name in topological_order(network):
        families: Iterable[noisy.FamilyTable]
        if name in wide:
            first = len(owners)
            owners += [name] * noisy.auxiliary_count(wide[name])
            number |= {variable: variable for variable in range(first, len(owners))}
            families = noisy.divorced(network, name, wide[name], first)
        else:
            families = [((*network.parents[name], name), written_out(name, network.tables[name]))]
        for family, table in families:
            with np.errstate(divide="ignore"):
                logs = np.log(table[tuple(observed_index.get(member, slice(None)) for member in family)])
            factor = LogFactor(tuple(number[member] for member in family if member in number), logs)
            if name in upstream:
                core_factors.append(factor)
            else:
                forward.append(factor)

    domains = [np.arange(len(network.states[name])) for name in owners]
    _remove_impossible_states([factor for factor in core_factors if factor.has_zeros], domains)
    return FactorisedPosterior(
        names,
        tuple(domains),
        core=tuple(
            variable
            for variable, name in enumerate(owners)
            if name in upstream and len(domains[variable]) > 1
        ),
        factors=_merged(without_idle_axes(_restricted(factor, domains)) for factor in core_factors),
        forward=tuple(_restricted(factor, domains) for factor in forward),
    )


def without_idle_axes(factor: LogFactor) -> LogFactor:
    """Return the same function, without the variables on which it does not depend."""
    scope, logs = list(factor.scope), factor.logs
    for axis in reversed(range(len(scope))):
        if (logs == logs.take([0], axis)).all():
            logs = logs.take(0, axis)
            del scope[axis]
    return LogFactor(tuple(scope), logs)


def _restricted(factor: LogFactor, domains: list[np.ndarray]) -> LogFactor:
    """Return a factor at only the states that are in the variables' domains."""
    logs = factor.logs
    for axis, variable in enumerate(factor.scope):
        if len(domains[variable]) < logs.shape[axis]:
            logs = logs.take(domains[variable], axis)
    return LogFactor(factor.scope, logs)


def _remove_impossible_states(constraints: list[LogFactor], domains: list[np.ndarray]) -> None:
    """Shrink ``domains`` in place until every state that is left has a positive entry in each constraint."""
    touching: Mapping[int, list[int]] = defaultdict(list)
    for number, factor in enumerate(constraints):
        for variable in factor.scope:
            touching[variable].append(number)
    waiting = set(range(len(constraints)))
    while waiting:
        scope, logs = _restricted(constraints[waiting.pop()], domains)
        allowed = logs > -np.inf
        if not allowed.any():
            raise NoPossibleState
        for axis, variable in enumerate(scope):
            supported = allowed.any(axis=tuple(other for other in range(len(scope)) if other != axis))
            if not supported.all():
                domains[variable] = domains[variable][supported]
                waiting.update(touching[variable])


def _merged(factors: Iterable[LogFactor]) -> tuple[LogFactor, ...]:
    """Return the product of the factors on each set of variables. Constants are dropped."""
    sums: dict[tuple[int, ...], np.ndarray] = {}
    for scope, logs in factors:
        if scope:
            key = tuple(sorted(scope))
            sums[key] = sums.get(key, 0.0) + logs.transpose(np.argsort(scope))
    if any(logs.max() == -np.inf for logs in sums.values()):
        raise NoPossibleState
    return tuple(LogFactor(scope, logs) for scope, logs in sums.items())

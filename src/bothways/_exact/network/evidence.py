"""Conditioning: P(x | e) ∝ ∏ P(x_i | parents(x_i)), with each table cut down to the observed states.

Reference: Koller and Friedman, Probabilistic Graphical Models (2009), section 9.3.2.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from bothways._core.errors import ImpossibleEvidence, listing
from bothways._problems.network import Network, evidence_text, observed_indices
from bothways._problems.noisy import NoisyMax

_EVERY_STATE = slice(None)


def fixed_states(network: Network) -> dict[str, int]:
    """Return the state index of each variable that cannot vary, since it is observed or has one state."""
    certain = {name: 0 for name, states in network.states.items() if len(states) == 1}
    return {**certain, **observed_indices(network)}


def factors(
    network: Network, names: Collection[str], fixed: Mapping[str, int], numbers: Mapping[str, int]
) -> tuple[list[np.ndarray], list[list[int]]]:
    """Return the named variables' tables at the fixed states, and the scope of each.

    A scope holds the ``numbers`` of the variables on a table's axes. After the tables come those variables'
    likelihoods, each divided by its largest weight: see ``log_scale``.
    """
    tables, scopes = [], []
    for name in names:
        family = (*network.parents[name], name)
        scope = [numbers[member] for member in family if member not in fixed]
        table = np.asarray(network.tables[name])
        if len(scope) < len(family):
            table = table[tuple([fixed.get(member, _EVERY_STATE) for member in family])]
        tables.append(table)
        scopes.append(scope)
    if not network.likelihoods:
        return tables, scopes
    for name in filter(network.likelihoods.__contains__, names):
        weights = network.likelihoods[name]
        tables.append(np.divide(weights, max(weights))[fixed.get(name, _EVERY_STATE)])
        scopes.append([] if name in fixed else [numbers[name]])
    return tables, scopes


def log_entries(network: Network, name: str, states: Mapping[str, Any]) -> np.ndarray:
    """Return log P(variable | parents) at state indices, which are given by name and are broadcast."""
    table = network.tables[name]
    family = tuple([states[member] for member in (*network.parents[name], name)])
    if isinstance(table, NoisyMax):
        return table.log_entries(family)
    with np.errstate(divide="ignore"):
        return np.log(table[family])


def log_scale(network: Network) -> float:
    """Return the log of what ``factors`` divides out of the likelihoods, to keep every entry within 1."""
    return math.fsum([math.log(max(weights)) for weights in network.likelihoods.values()])


def check_observed_families(network: Network, fixed: Mapping[str, int]) -> None:
    """Refuse a state that its own table rules out, which takes no inference to see."""
    for name in network.evidence:
        parents = network.parents[name]
        if all(parent in fixed for parent in parents) and log_entries(network, name, fixed) == -np.inf:
            causes = listing(f"{parent}={network.states[parent][fixed[parent]]}" for parent in parents)
            raise ImpossibleEvidence(
                f"the evidence is impossible: {name}={network.evidence[name]} has probability 0"
                f"{' given ' + causes if parents else ''}; change the evidence or the table"
            )


def impossible(network: Network) -> ImpossibleEvidence:
    """Return the error for evidence whose probability came out as zero."""
    return ImpossibleEvidence(
        f"the evidence is impossible: {evidence_text(network)} has probability 0; "
        "change the evidence or the tables"
    )

"""Nodes that are functions of their parents, which the PyMC model computes and does not sample."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bothways._problems.network import Network


def functional_nodes(network: Network) -> dict[str, np.ndarray]:
    """The state that each such node takes, indexed by its parents' states. Parents come first.

    A node with no unobserved parent stays random, so that there is always something for PyMC to sample.
    """
    return {
        name: network.tables[name].argmax(axis=-1)
        for name in network._order
        if name not in network.evidence
        and any(parent not in network.evidence for parent in network.parents[name])
        and (np.count_nonzero(network.tables[name], axis=-1) == 1).all()
    }


def has_free_zeros(network: Network) -> bool:
    """Whether some state of the model's free variables may be impossible."""
    functions, observed = functional_nodes(network), network._observed
    return not all(
        table[tuple(observed.get(member, slice(None)) for member in (*network.parents[name], name))].all()
        for name, table in network.tables.items()
        if name not in functions
    )


def completed(
    network: Network, functions: Mapping[str, np.ndarray], free: Mapping[str, Any]
) -> dict[str, Any]:
    """The states of all variables, from those of the free ones."""
    states = {**network._observed, **free}
    for name, function in functions.items():
        states[name] = function[tuple(states[parent] for parent in network.parents[name])]
    return states

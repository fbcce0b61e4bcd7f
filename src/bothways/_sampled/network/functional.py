"""Nodes that are functions of their parents, which the PyMC model computes and does not sample."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bothways._problems.network import Network, observed_indices, topological_order
from bothways._problems.noisy import written_out
from bothways._sampled.network import noisy


def functional_nodes(network: Network) -> dict[str, np.ndarray]:
    """Return the state that each such node takes, indexed by its parents' states. Parents come first.

    A node with no unobserved parent stays random, so that there is always something for PyMC to sample.
    So does a wide noisy node.
    """
    wide = noisy.wide_nodes(network)
    functions = {}
    for name in topological_order(network):
        if name in wide:
            continue
        table = written_out(name, network.tables[name])
        has_free_parent = any(parent not in network.evidence for parent in network.parents[name])
        if name not in network.evidence and has_free_parent and (np.count_nonzero(table, axis=-1) == 1).all():
            functions[name] = table.argmax(axis=-1)
    return functions


def has_free_zeros(network: Network) -> bool:
    """Return whether some state of the model's free variables may be impossible."""
    functions, wide = functional_nodes(network), noisy.wide_nodes(network)
    observed = {name: slice(state, state + 1) for name, state in observed_indices(network).items()}

    def has_zeros(name: str) -> bool:
        family = tuple(observed.get(member, slice(None)) for member in (*network.parents[name], name))
        return noisy.has_zeros(wide[name], family) if name in wide else not network.tables[name][family].all()

    return any(has_zeros(name) for name in network.states if name not in functions)


def completed(
    network: Network, functions: Mapping[str, np.ndarray], free: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the state indices of all the variables, given those of the free ones."""
    states = {**observed_indices(network), **free}
    for name, function in functions.items():
        states[name] = function[tuple(states[parent] for parent in network.parents[name])]
    return states

"""Reads a network back from a PyMC model, after ``pm.do`` or ``pm.observe`` has changed the model."""

import math
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor.random.basic import CategoricalRV

from bothways._core.errors import TooLarge
from bothways._problems.network import Network
from bothways._sampled.network.density import inputs_among, values_at

MOST_ROWS = 2**17  # Of one table. Each is evaluated by itself, so these take some seconds.
MOST_ENTRIES = 2**25  # In the table of a Deterministic, which has a column for each value up to its largest.


def network_in(model: pm.Model) -> Network | None:
    """Return a network with the model's names and its posterior, or None if there is no such network.

    Its states are named by their indices. Every random variable must be one Categorical, and no potential may
    depend on them. A table with too many rows raises ``TooLarge``.
    """
    random = set(model.basic_RVs)
    nodes = random | {node for node in model.deterministics if node.ndim == 0 and "int" in node.dtype}
    if not all(isinstance(node.owner.op, CategoricalRV) and node.ndim == 0 for node in random):
        return None
    if any(inputs_among(term, nodes) for term in model.potentials):
        return None

    # A Deterministic is a node only if a random variable hangs on it.
    rules: dict[Any, Any] = {}  # The graph of a Categorical's probabilities, or of a Deterministic's value.
    parents: dict[Any, list[Any]] = {}
    waiting = list(model.basic_RVs)
    while waiting:
        node = waiting.pop()
        if node not in rules:
            rules[node] = node.owner.op.dist_params(node.owner)[0] if node in random else node
            parents[node] = list(dict.fromkeys(inputs_among(rules[node], nodes - {node})))
            waiting += parents[node]

    tables: dict[Any, np.ndarray] = {}
    for node in TopologicalSorter(parents).static_order():
        shape = [tables[parent].shape[-1] for parent in parents[node]]
        count = math.prod(shape)
        if count > MOST_ROWS:
            raise TooLarge(
                f"{node.name}: its table has over {MOST_ROWS:,} rows, too many to read back from a changed "
                "model; change the network with given() or do(), and build its model again"
            )
        parent_states = np.indices(shape).reshape(len(shape), count)
        rows = values_at(rules[node], dict(zip(parents[node], parent_states, strict=True)), count)
        if node not in random:
            if rows.min() < 0 or count * int(rows.max()) > MOST_ENTRIES:
                return None
            rows = rows[:, None] == np.arange(rows.max() + 1)
        tables[node] = rows.reshape(*shape, -1)
    return Network(
        {node.name: [str(i) for i in range(table.shape[-1])] for node, table in tables.items()},
        {node.name: [parent.name for parent in sources] for node, sources in parents.items()},
        {node.name: table for node, table in tables.items()},
        evidence={
            node.name: str(values_at(model.rvs_to_values[node], {}, 1)[0]) for node in model.observed_RVs
        },
    )

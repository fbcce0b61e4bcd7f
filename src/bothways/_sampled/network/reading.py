"""The network that a PyMC model stands for now, after ``pm.do`` or ``pm.observe`` has changed it."""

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
MOST_ENTRIES = 2**25


def network_in(model: pm.Model) -> Network | None:
    """A network with the model's names and its posterior, and with indices for states; None if there is none.

    Every random variable must be one Categorical, and no potential may depend on them. A table with too
    many rows raises ``TooLarge``.
    """
    random = set(model.basic_RVs)
    nodes = random | {v for v in model.deterministics if v.ndim == 0 and "int" in v.dtype}
    if not all(isinstance(v.owner.op, CategoricalRV) and v.ndim == 0 for v in random):
        return None
    if any(inputs_among(term, nodes) for term in model.potentials):
        return None

    # A Deterministic is a node only if a random variable hangs on it.
    rules: dict[Any, Any] = {}
    parents: dict[Any, list[Any]] = {}
    waiting = list(model.basic_RVs)
    while waiting:
        if (v := waiting.pop()) not in rules:
            rules[v] = v.owner.op.dist_params(v.owner)[0] if v in random else v
            parents[v] = list(dict.fromkeys(inputs_among(rules[v], nodes - {v})))
            waiting += parents[v]

    tables: dict[Any, np.ndarray] = {}
    for v in TopologicalSorter(parents).static_order():
        shape = [tables[parent].shape[-1] for parent in parents[v]]
        if (count := math.prod(shape)) > MOST_ROWS:
            raise TooLarge(
                f"{v.name}: its table has over {MOST_ROWS:,} rows, too many to read back from a changed "
                "model; change the network with given() or do(), and build its model again"
            )
        every = np.indices(shape).reshape(len(shape), count)
        rows = values_at(rules[v], dict(zip(parents[v], every, strict=True)), count)
        if v not in random:
            if rows.min() < 0 or count * int(rows.max()) > MOST_ENTRIES:
                return None
            rows = rows[:, None] == np.arange(rows.max() + 1)
        tables[v] = rows.reshape(*shape, -1)
    return Network(
        {v.name: [str(i) for i in range(table.shape[-1])] for v, table in tables.items()},
        {v.name: [parent.name for parent in listed] for v, listed in parents.items()},
        {v.name: table for v, table in tables.items()},
        evidence={v.name: str(values_at(model.rvs_to_values[v], {}, 1)[0]) for v in model.observed_RVs},
    )

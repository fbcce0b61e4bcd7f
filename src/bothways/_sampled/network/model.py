"""A network as an ordinary PyMC model: one variable per node, whose value is the index of its state."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bothways._problems.names import model_names
from bothways._problems.network import Network
from bothways._sampled.network.functional import functional_nodes, has_free_zeros
from bothways._sampled.network.starts import Starts
from bothways._sampled.network.step import register
from bothways._sampled.network.target import target_of


def build_network_model(network: Network) -> pm.Model:
    """Build the model, such that a plain ``pm.sample()`` starts at a possible state and is not trapped.

    A node that is a function of its parents becomes a ``Deterministic``, which moves when they do. If other
    zeros remain, the model gets possible initial values, and PyMC assigns it ``BlockedGibbs`` by itself.

    When every variable is observed, the model's logp is the log evidence, and ``pm.sample`` refuses it as it
    does any model without free variables.

    Raises
    ------
    ImpossibleEvidence
        If no state is possible.
    SamplingFailed
        If no possible state could be found.
    """
    names, functions, observed = model_names(network.variables), functional_nodes(network), network._observed
    start = {}
    if trapping := has_free_zeros(network):
        start = Starts(target_of(network)).complete(1, np.random.default_rng(0), math.inf)[0]
    nodes: dict[str, pt.TensorVariable] = {}
    with pm.Model(model=None) as model:
        for name in network._order:
            table = pt.constant(functions.get(name, network.tables[name]))
            parents = tuple(nodes[parent] for parent in network.parents[name])
            row = table[parents] if parents else table
            if name in functions:
                nodes[name] = pm.Deterministic(names[name], row)
            else:
                nodes[name] = pm.Categorical(
                    names[name], p=row, observed=observed.get(name), initval=start.get(name)
                )
    register(model, network, by_default=trapping)
    return model

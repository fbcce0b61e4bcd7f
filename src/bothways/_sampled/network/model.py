"""A network as an ordinary PyMC model: one variable per node, whose value is the index of its state."""

import math
from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from bothways._core.draws import STATE_INDICES
from bothways._problems.hard_evidence import hard_evidence_log_scale, with_hard_evidence
from bothways._problems.names import model_names
from bothways._problems.network import Network, observed_indices, topological_order
from bothways._problems.noisy import NoisyMax
from bothways._sampled.network import noisy
from bothways._sampled.network.functional import functional_nodes, has_free_zeros
from bothways._sampled.network.posterior import posterior_of
from bothways._sampled.network.starts import Starts
from bothways._sampled.network.step import StartedCategoricalRV, register


def build_network_model(network: Network) -> pm.Model:
    """Build the model, such that a plain ``pm.sample()`` starts at a possible state and is not trapped.

    A node that is a function of its parents becomes a ``Deterministic``, which moves when they do. If other
    zeros remain, the model starts at a possible state, and PyMC assigns it ``BlockedGibbs`` by itself.

    A likelihood on ``X`` becomes an observed child, ``X_likelihood``. If its weights pass 1, they are scaled
    down, and a constant ``Potential`` restores the scale.

    When every variable is observed, the model's logp is the log evidence, and ``pm.sample`` refuses it as it
    does any model without free variables.

    Raises
    ------
    ImpossibleEvidence
        If no state is possible.
    SamplingFailed
        If no possible state could be found.
    """
    log_scale = hard_evidence_log_scale(network)
    network = with_hard_evidence(network)
    names = model_names(network.variables)
    functions = functional_nodes(network)
    observed = observed_indices(network)
    start = {}
    if has_free_zeros(network):
        start = Starts(posterior_of(network)).complete(1, np.random.default_rng(0), math.inf)[0]
    nodes: dict[str, pt.TensorVariable] = {}
    wide = noisy.wide_nodes(network)
    with pm.Model(model=None) as model:
        for name in topological_order(network):
            parents = tuple(nodes[parent] for parent in network.parents[name])
            if name in wide:
                row = _noisy_row(wide[name], parents)
            else:
                table = pt.constant(np.asarray(functions.get(name, network.tables[name])))
                row = table[parents] if parents else table
            if name in functions:
                nodes[name] = pm.Deterministic(names[name], row)
            elif name in start:
                rng = pytensor.shared(np.random.default_rng())
                drawn = StartedCategoricalRV(start[name]).make_node(rng, None, row).outputs[-1]
                nodes[name] = model.register_rv(drawn, names[name])
            else:
                nodes[name] = pm.Categorical(names[name], p=row, observed=observed.get(name))
        if any(_looks_like_another_index(labels) for labels in network.states.values()):
            pm.Data(STATE_INDICES, 1)  # Tells compare that the draws are indices, and not those labels.
        if log_scale:
            name = "likelihood_scale"
            while name in model.named_vars:
                name += "2"
            pm.Potential(name, pt.constant(np.float64(log_scale)).copy())  # PyMC cannot print a constant.
    register(model, network)
    return model


def _noisy_row(table: NoisyMax, parents: Sequence[pt.TensorVariable]) -> pt.TensorVariable:
    """Return the law of a wide noisy node given its parents, by the formula in ``noisy``."""
    terms, starts = noisy.log_terms(table)
    sums = pt.constant(terms)[pt.stack(parents) + starts].sum(axis=0) + terms[0]
    return pt.exp(sums[0]) * pt.abs(pt.expm1(sums[1]))


def _looks_like_another_index(labels: Sequence[str]) -> bool:
    """Return whether some state's name starts like a number, and is not that state's own index."""
    return any(label.lstrip("+-")[:1].isdigit() and label != str(i) for i, label in enumerate(labels))

"""A network's likelihoods, written as observed children, so that all its evidence is known states.

A likelihood λ on a variable becomes a child that is "seen" with probability λ(state), and is observed so.

Reference: Pearl, Probabilistic Reasoning in Intelligent Systems (1988), section 2.2.2.
"""

import math

import numpy as np

from bothways._problems.frozen import FrozenDict, once_per_problem, read_only
from bothways._problems.names import model_names
from bothways._problems.network import Network, topological_order, unchecked_copy


@once_per_problem
def with_hard_evidence(network: Network) -> Network:
    """Return a network with the same posterior and no likelihoods. Its new variables come last."""
    if not network.likelihoods:
        return unchecked_copy(network)  # A network that kept itself would be a cycle of references.
    states, parents, tables = dict(network.states), dict(network.parents), dict(network.tables)
    children: list[str] = []
    taken = {*states, *model_names(states).values()}
    for name, weights in network.likelihoods.items():
        child = f"{name}_likelihood"
        while child in taken:
            child += "2"
        taken.add(child)
        children.append(child)
        probability_seen = np.array(weights) / max(*weights, 1)
        states[child] = ("seen", "unseen")
        parents[child] = (name,)
        tables[child] = read_only(np.column_stack([probability_seen, 1 - probability_seen]))
    return unchecked_copy(
        network,
        states=FrozenDict(states),
        parents=FrozenDict(parents),
        tables=FrozenDict(tables),
        evidence=FrozenDict({**network.evidence, **dict.fromkeys(children, "seen")}),
        likelihoods=FrozenDict(),
        order=(*topological_order(network), *children),
    )


def hard_evidence_log_scale(network: Network) -> float:
    """Return what to add to the log joint of ``with_hard_evidence(network)`` to get the network's own.

    Weights above 1 are divided by the largest, to make them probabilities. This is the log of the divisors.
    """
    return math.fsum(math.log(max(*weights, 1)) for weights in network.likelihoods.values())

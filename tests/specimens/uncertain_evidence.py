"""Random networks with every kind of evidence."""

import numpy as np

import bothways as bw

from specimens.problems import random_network


def uncertain_network(seed, *, size=6):
    """Known states, "one of", and likelihoods at any scale and with zeros. The evidence is possible."""
    rng, network = np.random.default_rng(seed), random_network(seed, size=size, observed=seed % 3)
    possible = bw.solve(network, method="enumeration").map
    for name in rng.permutation(list(possible))[: rng.integers(4)].tolist():
        states = network.states[name]
        allowed = [state == possible[name] or rng.random() < 0.7 for state in states]
        if rng.random() < 0.4:
            network = network.given(
                {name: [state for state, kept in zip(states, allowed, strict=True) if kept]}
            )
        else:
            network = network.given_likelihood({name: rng.random(len(states)) * allowed * 10 ** rng.normal()})
    return network

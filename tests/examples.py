"""Problems that several test files share."""

from pathlib import Path

import numpy as np

import bothways as bw

MODELS = Path(__file__).parents[1] / "models"


def random_network(seed, *, size=6, max_states=3, max_parents=3, zeros=0.3, observed=2):
    """A network with zeros in its tables, declared out of order, with evidence that is possible."""
    rng = np.random.default_rng(seed)
    names = [f"v{i}" for i in range(size)]
    states = {name: [f"s{k}" for k in range(rng.integers(2, max_states + 1))] for name in names}
    parents, tables, case = {}, {}, {}
    for i, name in enumerate(names):
        parents[name] = [names[j] for j in rng.permutation(i)[: rng.integers(0, max_parents + 1)]]
        table = rng.dirichlet(np.ones(len(states[name])), size=[len(states[p]) for p in parents[name]])
        table[(rng.random(table.shape) < zeros) & (table < table.max(axis=-1, keepdims=True))] = 0
        tables[name] = table / table.sum(axis=-1, keepdims=True)
        case[name] = rng.choice(len(states[name]), p=tables[name][tuple(case[p] for p in parents[name])])
    shuffled = [names[i] for i in rng.permutation(size)]
    evidence = {name: states[name][case[name]] for name in shuffled[:observed]}
    return bw.Network({name: states[name] for name in shuffled}, parents, tables, evidence=evidence)

"""Problems that several test files share."""

from pathlib import Path

import numpy as np
from scipy import signal

import bothways as bw

MODELS = Path(__file__).parents[2] / "models"
DATA = Path(__file__).parents[1] / "data"
MIDGE, FRED, ASIA = (bw.load(MODELS / f"{name}.toml") for name in ("gaussian_mean", "fred", "asia"))
MIDGES = MIDGE.data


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


def grid_network(side, seed=0):
    """Binary variables, each a child of those above it and to its left."""
    rng = np.random.default_rng(seed)
    cells = list(np.ndindex(side, side))
    parents = {f"{r},{c}": [f"{r - 1},{c}"] * (r > 0) + [f"{r},{c - 1}"] * (c > 0) for r, c in cells}
    tables = {name: rng.dirichlet([2, 2], size=[2] * len(listed)) for name, listed in parents.items()}
    return bw.Network(dict.fromkeys(parents, ("a", "b")), parents, tables)


def ar1(seed, rho, shape=(4, 1000)):
    """Stationary standard normal chains."""
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[..., 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise)


def midge_draws(z):
    """Standard normal values, moved to the posterior of the midges."""
    posterior = bw.solve(MIDGE).posterior["mu"]
    return {"mu": posterior.mean() + posterior.std() * z}

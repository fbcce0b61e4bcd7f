"""Networks with compact noisy nodes, and the same with full tables that are worked out here."""

import numpy as np

import bothways as bw
from bothways._problems.noisy import NoisyMax


def diagnosis(causes, *, leak=0.01, effects=("Fever",)):
    """Independent causes of some noisy-OR effects, each of which lists them in an order of its own."""
    rng, names = np.random.default_rng(causes), [f"c{i}" for i in range(causes)]
    tables = {name: [p, 1 - p] for name, p in zip(names, rng.uniform(0.01, 0.1, causes), strict=True)}
    tables |= {name: bw.noisy_or(rng.uniform(0.1, 0.9, causes), leak=leak) for name in effects}
    parents = {name: rng.permutation(names).tolist() for name in effects}
    return bw.Network(dict.fromkeys(tables, ("yes", "no")), parents, tables)


def random_noisy(seed):
    """Three noisy-MAX nodes among causes that depend on each other, with zeros and possible evidence."""
    rng = np.random.default_rng(seed)

    def laws(shape, levels):
        rows = rng.dirichlet(np.ones(levels), size=shape)
        rows[(rng.random(rows.shape) < 0.2) & (rows < rows.max(axis=-1, keepdims=True))] = 0
        return rows / rows.sum(axis=-1, keepdims=True)

    # Some names are those that the links of a chain, or the gates of an event, might have had.
    names = ["a", "#9", "##9", "###9", "0", "f", "g", "h", "i"]
    sizes = dict(zip(names, rng.choice([1, 2, 3], len(names), p=[0.05, 0.65, 0.3]).tolist(), strict=True))
    parents, tables, case = {}, {}, {}
    for place, name in enumerate(names):
        is_noisy = place in (5, 6, 8)
        count = rng.integers(3, 7) if is_noisy else rng.integers(2)
        parents[name] = [names[i] for i in rng.permutation(place)[:count]]
        shape, levels = [sizes[parent] for parent in parents[name]], sizes[name]
        if is_noisy:
            causes, off = tuple(laws([size], levels) for size in shape), int(rng.choice([0, levels - 1]))
            for rows in causes:
                rows[rng.integers(len(rows))] = np.eye(levels)[off]
            tables[name] = NoisyMax(causes, laws([], levels), off)
        else:
            tables[name] = laws(shape, levels)
        row = full_table(tables[name])[tuple(case[parent] for parent in parents[name])]
        case[name] = rng.choice(levels, p=row)
    states = {name: [f"s{k}" for k in range(sizes[name])] for name in rng.permutation(names).tolist()}
    network = bw.Network(states, parents, tables)
    seen, weighed, *_ = rng.permutation(["f", "g", "i"]).tolist()
    network = network.given({name: f"s{case[name]}" for name in [seen, "0"][: seed % 3]})
    return network.given_likelihood({weighed: rng.uniform(0.1, 3, sizes[weighed])} if seed % 2 else {})


def full_table(table):
    """By the definition: a sum over the level that each cause brings."""
    if not isinstance(table, NoisyMax):
        return table
    full, levels = table.leak, len(table.leak)
    for rows in table.causes:
        wider = np.zeros((*full.shape[:-1], *rows.shape))
        for before, own in np.ndindex(levels, levels):
            higher = max(before, own, key=lambda level: abs(level - table.off))
            wider[..., higher] += full[..., before, None] * rows[:, own]
        full = wider
    return full


def in_full(network):
    tables = {name: full_table(table) for name, table in network.tables.items()}
    return bw.Network(
        network.states, network.parents, tables, evidence=network.evidence, likelihoods=network.likelihoods
    )


def faint():
    """An effect that is low, by a chance of 2e-400 or 4e-400: both its causes all but surely make it high."""
    causes = np.array([[0, 1e-200, 1]]), np.array([[0, 2e-200, 1], [0, 4e-200, 1]])
    states = {"a": ["on"], "c": ["yes", "no"], "e": ["off", "low", "high"]}
    tables = {"a": [1], "c": [0.5, 0.5], "e": NoisyMax(causes, np.array([1.0, 0, 0]), 0)}
    return bw.Network(states, {"e": ["a", "c"]}, tables, evidence={"e": "low"})


def graded(causes, levels):
    """One noisy-MAX effect of causes that have several states each."""
    rng, names = np.random.default_rng(causes), [f"c{i}" for i in range(causes)]
    laws = tuple(np.vstack([rng.dirichlet([1, 1, 20], levels - 1), [0, 0, 1]]) for _ in names)
    tables = {name: rng.dirichlet(np.ones(levels)) for name in names}
    return bw.Network(
        {name: [f"s{k}" for k in range(levels)] for name in names} | {"e": ["high", "low", "off"]},
        {"e": names},
        tables | {"e": NoisyMax(laws, np.array([0.01, 0.01, 0.98]), 2)},
    )

"""Networks and cases with blanks to learn them from, and the distance between two learned answers."""

import numpy as np
import pandas as pd

import bothways as bw

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]


def random_network(
    sizes: dict[str, int], parents: dict[str, str], seed: int, spread: float = 2
) -> bw.Network:
    """Return a network with rows drawn from Dirichlet(spread). Each letter of ``parents`` is one parent."""
    rng = np.random.default_rng(seed)
    tables = {
        name: rng.dirichlet([spread] * size, [sizes[parent] for parent in parents.get(name, "")])
        for name, size in sizes.items()
    }
    states = {name: [f"s{state}" for state in range(size)] for name, size in sizes.items()}
    return bw.Network(states, {name: list(listed) for name, listed in parents.items()}, tables)


def with_blanks(network: bw.Network, count: int, share: float, seed: int) -> pd.DataFrame:
    """Return simulated cases in which each cell is blank with the same chance."""
    cases = network.simulate(count, seed=seed)
    return cases.mask(np.random.default_rng(seed + 1).random(cases.shape) < share)


def worst_error(found: bw.Exact, truth: bw.Exact) -> float:
    """Return the largest error, in sds, of a mean, an sd, or a quantile that the stated error covers."""
    errors = []
    for name, law in truth.posterior.items():
        other, sd = found.posterior[name], law.std()
        errors += [np.abs(other.mean() - law.mean()) / sd, np.abs(other.std() - sd) / sd]
        for level in [] if found.untested else LEVELS:
            place = law.ppf(level)
            errors.append(np.abs(other.ppf(level) - place) / sd * (law.pdf(place) * sd >= 0.1))
    return max(np.nanmax(error, initial=0) for error in errors)

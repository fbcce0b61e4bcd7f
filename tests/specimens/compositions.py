"""Random PyMC models that compose the solver's rules, each with its answer found the plain way.

Two positive hyperparameters and a switch, any of which may be fixed, govern some blocks. The plain way has a
textbook formula for each block, and sums over a dense product grid of the rest.
"""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

STEP = 0.14


def hyperparameter(name, kind):
    """The variable, and the points and log weights of its prior."""
    if kind == "fixed":
        return 1.3, np.array([1.3]), np.zeros(1)
    if kind == "uniform":
        nodes, weights = np.polynomial.legendre.leggauss(40)
        return pm.Uniform(name, 0.5, 2.5), 1.5 + nodes, np.log(weights / 2)
    variable, law, low, high = {
        "lognormal": lambda: (pm.LogNormal(name, 0, 0.5), stats.lognorm(0.5), -4, 4.5),
        "gamma": lambda: (pm.Gamma(name, 4, 3), stats.gamma(4, scale=1 / 3), -8, 3.2),
        "halfnormal": lambda: (pm.HalfNormal(name, 1.5), stats.halfnorm(0, 1.5), -26, 3),
    }[kind]()
    x = np.exp(np.arange(low, high, STEP))
    return variable, x, law.logpdf(x) + np.log(x * STEP)


def gaussian(rng, variables, grid):
    """y = X (shift + scale × L z) + noise, written in one of several ways."""
    (scale, noise, switch), (s, n, k) = variables, grid
    size, rows, way = (
        int(rng.integers(2, 5)),
        rng.integers(3, 7),
        rng.choice(["centred", "not", "walk", "joint"]),
    )
    root = np.tri(size) if way in ("walk", "joint") else np.eye(size)
    if way == "centred":
        x = pm.Normal("x", switch, scale, shape=size)
    elif way == "not":
        x = pm.Deterministic("x", switch + scale * pm.Normal("z", shape=size))
    elif way == "walk":
        x = pm.GaussianRandomWalk("x", 0, scale, init_dist=pm.Normal.dist(switch, scale), shape=size)
    else:
        x = pm.MvNormal("x", switch * pt.ones(size), chol=scale * pt.as_tensor(root))
    index, design, y = rng.integers(size, size=rows), rng.normal(size=(rows, size)), 2 * rng.normal(size=rows)
    if (form := rng.integers(3)) == 0:
        mean, design = x[index], np.eye(size)[index]
    else:
        mean = design @ x if form == 1 else sum(x[j] * design[:, j] for j in range(size))
    pm.Normal("y", mean, noise, observed=y)
    axes, sizes, back = np.linalg.svd(design @ root)
    count = len(sizes)
    variances = n[:, None] ** 2 + s[:, None] ** 2 * np.pad(sizes, (0, rows - count)) ** 2
    residuals = (y - k[:, None] * design.sum(axis=1)) @ axes
    gains, loadings = s[:, None] ** 2 * sizes / variances[:, :count], root @ back.T
    left = s[:, None] ** 2 * np.pad(
        n[:, None] ** 2 / variances[:, :count], [(0, 0), (0, size - count)], constant_values=1
    )
    law = stats.norm(
        k[:, None] + (gains * residuals[:, :count]) @ loadings[:, :count].T, np.sqrt(left @ loadings.T**2)
    )
    return stats.norm.logpdf(residuals, 0, np.sqrt(variances)).sum(axis=1), {"x": law}


def rates(rng, variables, grid):
    counts, exposure, index = rng.poisson(3, 6), rng.uniform(0.5, 3, 6), np.arange(6) % 3
    rate = pm.Gamma("rate", 1 + variables[0] + variables[2], variables[1], shape=3)
    pm.Poisson("counts", rate[index] * exposure, observed=counts)
    a, b = (1 + grid[0] + grid[2])[:, None], grid[1][:, None]
    after, time = a + np.bincount(index, counts), b + np.bincount(index, exposure)
    logs = special.gammaln(after) - special.gammaln(a) + a * np.log(b) - after * np.log(time)
    constant = counts @ np.log(exposure) - special.gammaln(counts + 1).sum()
    return logs.sum(axis=1) + constant, {"rate": stats.gamma(after, scale=1 / time)}


def shares(rng, variables, grid):
    hits = rng.integers(0, 11, 3)
    share = pm.Beta("share", 1 + variables[0], 1 + variables[1] * (1 + variables[2]), shape=3)
    if rng.random() < 0.5:
        pm.Binomial("hits", 10, share, observed=hits)
    else:
        pm.Binomial("misses", 10, 1 - share, observed=10 - hits)
    a, b = 1 + grid[0][:, None], 1 + (grid[1] * (1 + grid[2]))[:, None]
    return stats.betabinom.logpmf(hits, 10, a, b).sum(axis=1), {"share": stats.beta(a + hits, b + 10 - hits)}


def chain(rng, variables, grid):
    """Four hidden states, as a vector with a potential or as a variable each."""
    readings, moves = rng.normal(size=4), rng.dirichlet([2, 2], 2)
    if rng.random() < 0.5:
        state = pm.Bernoulli("state", 0.5, shape=4)
        pm.Potential("moves", pt.log(2 * pt.as_tensor(moves)[state[:-1], state[1:]]).sum())
    else:
        states = [pm.Bernoulli("state0", 0.5)]
        for step in range(1, 4):
            states.append(pm.Categorical(f"state{step}", pt.as_tensor(moves)[states[-1]]))
        state = pm.Deterministic("state", pt.stack(states))
    pm.Logistic("readings", state * variables[0] - variables[2], 1, observed=readings)
    paths = np.array(list(product((0, 1), repeat=4)))
    logs = stats.logistic.logpdf(readings, paths * grid[0][:, None, None] - grid[2][:, None, None]).sum(
        axis=2
    )
    logs += np.log(moves[paths[:, :-1], paths[:, 1:]]).sum(axis=1) + np.log(0.5)
    return special.logsumexp(logs, axis=1), {
        "state": stats.bernoulli(np.minimum(special.softmax(logs, axis=1) @ paths, 1))
    }


def composition(seed):
    """A model, and its log evidence with the mean, the sd and a point of the cdf of some variables."""
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        first = hyperparameter("first", rng.choice(["fixed", "uniform", "lognormal", "gamma", "halfnormal"]))
        second = hyperparameter("second", rng.choice(["fixed", "fixed", "uniform", "lognormal"]))
        switch = (0, np.zeros(1), np.zeros(1))
        if rng.random() < 0.4:
            switch = pm.Bernoulli("switch", 0.3), np.arange(2.0), np.log([0.7, 0.3])
        variables, points, priors = zip(first, second, switch, strict=True)
        grid = [axis.ravel() for axis in np.meshgrid(*points, indexing="ij")]
        logs, laws = sum(np.meshgrid(*priors, indexing="ij")).ravel(), {}
        for block in rng.choice([gaussian, rates, shares, chain], rng.integers(1, 4), replace=False):
            log, found = block(rng, variables, grid)
            logs, laws = logs + log, laws | found
    weights, known = special.softmax(logs), {}
    for name, values in zip(("first", "second", "switch"), grid, strict=True):
        if name in model.named_vars:
            known[name] = weights @ values, np.sqrt(weights @ (values - weights @ values) ** 2), None
    for name, law in laws.items():
        mean = weights @ law.mean()
        sd = np.sqrt(weights @ (law.var() + (law.mean() - mean) ** 2))
        known[name] = mean, sd, weights @ law.cdf(mean + sd)
    return model, (special.logsumexp(logs), known)


def error_of(exact, known):
    """The largest error: of means and sds in sds, of probabilities, and of the log evidence."""
    errors = [exact.log_evidence - known[0]]
    for name, (mean, sd, below) in known[1].items():
        law = exact.posterior[name]
        errors += [*np.ravel([(law.mean() - mean) / sd, law.std() / sd - 1])]
        errors += [] if below is None else [*(law.cdf(mean + sd) - below)]
    return np.abs(errors).max()

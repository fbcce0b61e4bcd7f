"""Recipes with a discrete parameter. Each builds in the current model, and returns its sketch."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .features import add_deterministic
from .priors import SMOOTH_REAL, random_prior
from .sketch import Axis, Quantity, Sketch, log_uniform, pick, random_unit


def _count_prior(rng, mean):
    """Add a count k of about this mean. Return it, its family's name, and the last value that can matter."""
    size = int(2 * mean) + 2
    unbounded = int(100 * mean) + 200  # The slowest of these tails falls by e for each 1.5 means.
    families = {
        "Poisson": (lambda: pm.Poisson("k", mean), unbounded),
        "Geometric": (lambda: pm.Geometric("k", 1 / (1 + mean)), unbounded),
        "NegativeBinomial": (lambda: pm.NegativeBinomial("k", mu=mean, alpha=2.5), unbounded),
        "ZeroInflatedPoisson": (lambda: pm.ZeroInflatedPoisson("k", 0.6, mean), unbounded),
        "Mixture": (lambda: pm.Mixture("k", [0.99, 0.01], pm.Poisson.dist([mean, 20 * mean])), unbounded),
        "Binomial": (lambda: pm.Binomial("k", size, 0.45), size),
        "BetaBinomial": (lambda: pm.BetaBinomial("k", alpha=0.7, beta=0.9, n=size), size),
        "DiscreteUniform": (lambda: pm.DiscreteUniform("k", 0, size), size),
    }
    label = pick(rng, families)
    build, last = families[label]
    return build(), label, last


def _finish(rng, description, k, last, typical, parameter=None):
    """Add a Deterministic perhaps. The count's axis comes first, as the reference requires."""
    axes, quantities = [Axis("k", 0, last, is_discrete=True)], [Quantity("k", ("k",), is_discrete=True)]
    functions = {"above": lambda: k > typical, "parity": lambda: k % 2, "square": lambda: k * k}
    functions["capped"] = lambda: pt.minimum(k, typical + 1)
    if rng.random() < 0.5:
        kind = pick(rng, functions)
        pm.Deterministic("g", functions[kind]())
        quantities.append(Quantity("g", ("k",), is_discrete=True))
        description += f", g = {kind}"
    if parameter:
        if rng.random() < 0.4:
            quantities.append(add_deterministic(rng, parameter, "f"))
        axes.append(parameter.axis())
        quantities.append(parameter.quantity())
        description += f"; {parameter.describe()}"
    return Sketch(description, tuple(axes), tuple(quantities))


def lone_count(rng):
    """One count, which the data may pull far from its prior, past a valley or a gap."""
    mean = log_uniform(rng, 1, 60)
    k, label, last = _count_prior(rng, mean)
    truth = min(int(mean * pick(rng, [0.5, 1, 1, 1.5, 5])) + 1, last)
    kind, unit = pick(rng, ["Binomial", "Normal", "StudentT", "Poisson", "gap", "no data"]), random_unit(rng)
    if kind == "Binomial":
        p = rng.uniform(0.05, 0.8)
        pm.Binomial("y", k, p, observed=rng.binomial(truth, p, 2))
    elif kind == "Normal":
        pm.Normal("y", k * unit, 2 * unit, observed=unit * rng.normal(truth, 2, 2))
    elif kind == "StudentT":
        pm.StudentT(
            "y", nu=3, mu=k * unit, sigma=unit, observed=unit * rng.normal(truth, 1, rng.integers(1, 15))
        )
    elif kind == "Poisson":
        pm.Poisson("y", 0.3 * k + 0.5, observed=rng.poisson(0.3 * truth + 0.5, 3))
    elif kind == "gap":
        pm.Potential("y", pt.switch((k > mean * 0.8 + 1) & (k < mean * 1.3 + 1), -np.inf, 0.0))
    return _finish(rng, f"k ~ {label} of mean {mean:.3g}, {kind} at {truth}", k, last, truth)


def switchpoint(rng):
    """A series steps up at an unknown time, by a known or an unknown amount."""
    size = int(rng.integers(4, 12))
    times, truth, k = np.arange(size), int(rng.integers(1, size)), pm.DiscreteUniform("k", 0, size - 1)
    parameter = random_prior(rng, "x", ["Gamma", "HalfNormal"], is_plain=True) if rng.random() < 0.7 else None
    step, true_step = (parameter.standard(rng), parameter.truth) if parameter else (1.0, 1.0)
    mean = pick(rng, [lambda: pt.switch(times >= k, 1 + step, 1.0), lambda: 1 + step * (k <= times)])()
    pm.Poisson("y", 3 * mean, observed=rng.poisson(3 + 3 * true_step * (times >= truth)))
    return _finish(rng, f"switchpoint among {size}", k, size - 1, truth, parameter)


def choice_of_model(rng):
    """A label picks the offset or the scale of a continuous effect, or turns it off."""
    kind = pick(rng, ["on or off", "offset", "noise"])
    parameter = random_prior(rng, "x", [*SMOOTH_REAL, "Laplace", "Gamma", "Uniform"], is_plain=True)
    z, y = parameter.standard(rng), rng.normal(parameter.truth, 0.7, 3)
    if kind == "on or off":
        k, last = pm.Bernoulli("k", pick(rng, [0.5, 0.01, 0.9])), 1
        pm.Normal("y", k * z, 0.7, observed=y)
    else:
        k, last = pm.Categorical("k", rng.dirichlet(np.ones(3))), 2
        level = pt.sum(np.array([0.5, 1.0, 3.0]) * pt.eq(k, np.arange(3)))
        pm.Normal("y", *((z + level - 1, 0.4) if kind == "offset" else (z, level)), observed=y)
    parameter.width = min(parameter.width, 0.4)
    return _finish(rng, f"k picks {kind}", k, last, 0, parameter)


def abundance(rng):
    """An unbounded count, with an unknown mean or an unknown chance of being seen."""
    truth = int(rng.integers(2, 15))
    if rng.random() < 0.5:
        parameter = random_prior(rng, "x", ["Gamma", "HalfNormal", "Exponential"], is_plain=True)
        k, p, kind = pm.Poisson("k", truth * parameter.standard(rng)), 0.4, "mean"
        parameter.truth, parameter.width = 1.0, 0.4
    else:
        parameter = random_prior(rng, "x", ["Beta", "Kumaraswamy"], is_plain=True)
        k, p, kind = pm.Poisson("k", truth), parameter.variable, "detection"
        parameter.truth, parameter.width = 0.4, 0.15
    pm.Binomial("y", k, p, observed=rng.binomial(truth, 0.4, 2))
    return _finish(rng, f"abundance near {truth}, of unknown {kind}", k, 120, truth, parameter)


RECIPES = [lone_count] * 5 + [switchpoint] + [choice_of_model] * 2 + [abundance] * 2

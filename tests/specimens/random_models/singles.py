"""Recipes for one continuous parameter. Each builds in the current model, and returns its sketch."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .features import add_deterministic, add_potential
from .likelihoods import observe
from .priors import POSITIVE, REAL, SCALES, SMOOTH_REAL, UNIT, mixture_prior, random_prior
from .sketch import LIGHT, Parameter, Sketch, Tail, log_uniform, pick, random_unit


def _finish(rng, parameter, potential_chance=0.3, has_evidence=True):
    """Add a Potential perhaps, and up to two Deterministics."""
    if rng.random() < potential_chance:
        add_potential(rng, parameter)
    functions = [add_deterministic(rng, parameter, f"f{i}") for i in range(pick(rng, [0, 1, 1, 2]))]
    return Sketch(parameter.describe(), (parameter.axis(),), (parameter.quantity(), *functions), has_evidence)


def any_prior(rng):
    """Any prior, with any likelihood or, now and then, none."""
    parameter = random_prior(rng, "x")
    if rng.random() < 0.1:
        return _finish(rng, parameter, potential_chance=0.8)
    observe(rng, parameter)
    return _finish(rng, parameter)


def mixture(rng):
    """A prior of two unlike components."""
    parameter = mixture_prior(rng, "x")
    if rng.random() < 0.7:
        observe(rng, parameter)
    return _finish(rng, parameter, potential_chance=0.1)


def conjugate(rng):
    """A conjugate pair, or one that a small change to the likelihood has spoiled."""
    pair = pick(rng, ["beta-binomial", "gamma-Poisson", "gamma-precision", "inverse gamma", "normal-normal"])
    size, unit, a, b = int(rng.integers(1, 9)), random_unit(rng), *rng.uniform(0.5, 6, 2)
    truth, noise = rng.uniform(0.1, 0.9), rng.normal(size=size)
    support, tail, width = POSITIVE, LIGHT, truth / size**0.5
    if pair == "beta-binomial":
        x, unit, support, width = pm.Beta("x", a, b), 1.0, UNIT, 0.1
    elif pair == "normal-normal":
        x, support = pm.Normal("x", 0, a * unit), REAL
    elif pair == "inverse gamma":
        x, tail = pm.InverseGamma("x", a, b * unit), Tail(a + size / 2, a + size / 2)
    else:
        x = pm.Gamma("x", a, b / unit)
    parameter = Parameter("x", x, unit, 0.0, *support, truth, [pair], tail, width)
    z, c, small = parameter.standard(rng), parameter.near_truth(rng), log_uniform(rng, 1e-4, 0.1)
    change = pick(rng, ["exact", "exact", "mixed with a constant", "floored", "bent"])
    if change == "mixed with a constant":
        z = z * (1 - small) + small / 2
    elif change == "floored":
        z = pt.maximum(z, c)
    elif change == "bent":
        z = z * (1 - small / (1 + z**2))
    if pair == "beta-binomial":
        pm.Binomial("y", 12, z, observed=rng.binomial(12, truth, size))
    elif pair == "gamma-Poisson":
        exposure = rng.uniform(1, 10, size)
        pm.Poisson("y", z * exposure, observed=rng.poisson(truth * exposure))
    elif pair == "gamma-precision":
        pm.Normal("y", 0, z**-0.5, observed=noise / truth**0.5)
    elif pair == "inverse gamma":
        pm.Normal("y", 0, pt.sqrt(z), observed=noise * truth**0.5)
    else:
        pm.Normal("y", z, truth, observed=truth * (1 + noise))
    parameter.breaks.append(c)
    parameter.words.append(f"{size} data, {change}")
    return _finish(rng, parameter, potential_chance=0.2)


def edge_from_data(rng):
    """The parameter bounds the support of the data, so the data bound the parameter."""
    kind, size = (
        pick(rng, ["Uniform top", "Uniform centre", "Pareto minimum", "onset"]),
        int(rng.integers(1, 7)),
    )
    parameter = random_prior(
        rng, "x", SMOOTH_REAL if kind in ("Uniform centre", "onset") else SCALES, is_plain=True
    )
    x, unit, truth, shares = parameter.variable, parameter.unit, parameter.truth, rng.random(size)
    if kind == "Uniform top":
        pm.Uniform("y", 0, x, observed=unit * truth * shares)
        parameter.low = truth * shares.max()
        parameter.tail = Tail(parameter.tail.at_least + size, parameter.tail.at_most + size)
    elif kind == "Uniform centre":
        z = truth + shares - 0.5
        pm.Uniform("y", x - unit / 2, x + unit / 2, observed=unit * z)
        parameter.low, parameter.high = z.max() - 0.5, z.min() + 0.5
    elif kind == "Pareto minimum":
        z = truth * shares ** (-1 / 3)
        pm.Pareto("y", 3.0, x, observed=unit * z)
        parameter.high, parameter.tail = z.min(), LIGHT
    else:
        z = truth - np.log(shares)
        delays = unit * z - x
        pm.Potential("y", pt.switch(delays >= 0, -delays / unit, -np.inf))
        parameter.high = z.min()
    parameter.width = min(abs(truth) + 0.1, 1) / (size + 1)
    parameter.words.append(f"{size} x {kind}")
    return _finish(rng, parameter, potential_chance=0.1)


def flat(rng):
    """An improper prior, which the data make proper."""
    unit, size = random_unit(rng), int(rng.integers(2, 8))
    z = rng.normal(size=size)
    if rng.random() < 0.5:
        label, x = pick(rng, ["Normal", "Laplace", "Cauchy"]), pm.Flat("x")
        getattr(pm, label)("y", x, unit, observed=unit * z)
        tail = Tail(2 * size - 1, 2 * size - 1) if label == "Cauchy" else LIGHT
        words = [f"Flat, {size} x {label}"]
        parameter = Parameter("x", x, unit, 0.0, *REAL, z.mean(), words, tail, size**-0.5, list(z))
    else:
        x = pm.HalfFlat("x")
        pm.Normal("y", 0, x, observed=unit * z)
        words, tail = [f"HalfFlat, {size} x Normal sd"], Tail(size - 1, size - 1)
        parameter = Parameter("x", x, unit, 0.0, *POSITIVE, np.sqrt(np.mean(z**2)), words, tail, size**-0.5)
    return _finish(rng, parameter, has_evidence=False)


RECIPES = [any_prior] * 13 + [conjugate] * 4 + [mixture] * 3 + [edge_from_data] * 2 + [flat]

"""Recipes for two dependent continuous parameters. Each builds a model and returns its sketch."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .features import add_deterministic, add_potential
from .priors import POSITIVE, REAL, SCALES, SMOOTH_REAL, UNIT, random_prior
from .sketch import Axis, Parameter, Quantity, Sketch, Tail, log_uniform, pick, random_unit

LIGHT_SCALES = ["HalfNormal", "Exponential", "Gamma", "LogNormal", "Weibull"]


def _finish(rng, label, first, second, joint=None):
    """Add a Potential and a Deterministic perhaps. `joint` is a smooth function of both, with light tails."""
    if rng.random() < 0.3:
        add_potential(rng, pick(rng, [first, second]))
    functions = []
    if joint is not None and rng.random() < 0.4:
        pm.Deterministic("joint", joint)
        functions.append(Quantity("joint", (first.name, second.name)))
        label += " with a function of both"
    elif rng.random() < 0.6:
        functions.append(add_deterministic(rng, pick(rng, [first, second]), "f"))
    quantities = (first.quantity(), second.quantity(), *functions)
    return Sketch(
        f"{label}: {first.describe()}; {second.describe()}", (first.axis(), second.axis()), quantities
    )


def location_and_scale(rng):
    """Both are unknown. With normal noise, one of them may be Gaussian or conjugate given the other."""
    unit, size = random_unit(rng), int(rng.integers(3, 7))
    scale = random_prior(rng, "s", SCALES, unit=unit, is_plain=True)
    centre = random_prior(rng, "m", ["Normal", "Normal", "Logistic", "Laplace"], unit=unit, is_plain=True)
    z = centre.truth + scale.truth * rng.normal(size=size)
    noise = pick(rng, ["Normal", "variance", "Laplace", "Logistic"])
    if noise == "variance":
        pm.Normal("y", centre.variable, pt.sqrt(scale.variable * unit), observed=unit * z)
    else:
        getattr(pm, noise)("y", centre.variable, scale.variable, observed=unit * z)
    if noise == "Laplace":
        centre.breaks += list(z)
    centre.width, scale.width = scale.truth / size**0.5, scale.truth / size**0.5
    scale.tail = Tail(scale.tail.at_least + size / 2, np.inf)
    return _finish(rng, f"{size} x {noise}", scale, centre)


def regression(rng):
    """An intercept and a slope, in different units."""
    a, b = (
        random_prior(rng, name, ["Normal", "Normal", "Laplace", "Logistic"], is_plain=True) for name in "ab"
    )
    size, family = int(rng.integers(2, 5)), pick(rng, ["Normal", "Poisson", "Binomial", "StudentT"])
    x = rng.uniform(-1, 1.2, size)
    truth, line = a.truth + b.truth * x, a.standard(rng) + b.variable * pm.Data("x", x / b.unit)
    if family == "Poisson":
        pm.Poisson("y", pt.exp(line), observed=rng.poisson(np.exp(truth)))
    elif family == "Binomial":
        pm.Binomial("y", 6, logit_p=line, observed=rng.binomial(6, 1 / (1 + np.exp(-truth))))
    elif family == "Normal":
        pm.Normal("y", line, 0.8, observed=rng.normal(truth, 0.8))
    else:
        pm.StudentT("y", nu=4, mu=line, sigma=0.8, observed=rng.normal(truth, 0.8))
    a.width = b.width = 0.5
    return _finish(rng, f"{size} x {family} regression", a, b, a.variable / a.unit + 2 * b.variable / b.unit)


def hierarchy(rng):
    """The first parameter sets the prior of the second, which is conjugate given it."""
    kind, size = pick(rng, ["gamma rate", "gamma shape", "beta", "normal"]), int(rng.integers(1, 5))
    top, unit = random_prior(rng, "h", LIGHT_SCALES, is_plain=True), random_unit(rng)
    h, truth = top.standard(rng), rng.uniform(0.2, 0.8)
    if kind == "beta":
        x, unit, support = pm.Beta("x", 1 + h, 2), 1.0, UNIT
        pm.Binomial("y", 10, x, observed=rng.binomial(10, truth, size))
    elif kind == "normal":
        x, support = pm.Normal("x", 0, unit * (h + log_uniform(rng, 0.1, 1))), REAL
        pm.Normal("y", x, unit / 2, observed=unit * rng.normal(truth, 0.5, size))
    else:
        shape, rate = (2.0, h) if kind == "gamma rate" else (1 + h, 2.0)
        x, support = pm.Gamma("x", shape, rate / unit), POSITIVE
        pm.Poisson("y", x * (8 / unit), observed=rng.poisson(8 * truth, size))
    return _finish(rng, "hierarchy", top, Parameter("x", x, unit, 0.0, *support, truth, [kind], width=0.2))


def product(rng):
    """The data see only a product or a sum, so the posterior lies along a ridge, or two."""
    kind = pick(rng, ["signed product", "thinned rate", "signal and background"])
    families = SMOOTH_REAL[:2] if kind == "signed product" else LIGHT_SCALES
    a = random_prior(rng, "a", ["Beta", "Uniform"] if kind == "thinned rate" else families, is_plain=True)
    b = random_prior(rng, "b", families, is_plain=True)
    first, second = a.standard(rng), b.standard(rng)
    if kind == "signed product":
        pm.Normal("y", first * second, 1.0, observed=rng.normal(a.truth * b.truth))
    elif kind == "thinned rate":
        pm.Poisson("y", 5 * first * second, observed=rng.poisson(5 * a.truth * b.truth))
    else:
        pm.Poisson("y", 3 * (first + second), observed=rng.poisson(3 * (a.truth + b.truth), 2))
    a.width, b.width = min(abs(a.truth), 0.3) + 0.05, min(abs(b.truth), 0.5) + 0.05
    return _finish(rng, kind, a, b)


def slanted(rng):
    """An edge, a gap, a kink or an event that runs along a diagonal."""
    unit = random_unit(rng)
    a, b = (random_prior(rng, name, SMOOTH_REAL[:2], unit=unit, is_plain=True) for name in "ab")
    pm.Normal("y", a.variable, unit, observed=unit * rng.normal(a.truth, 1, 2))
    pm.Normal("w", b.variable, unit, observed=unit * rng.normal(b.truth, 1))
    kind, c = pick(rng, ["order", "gap", "kink", "event"]), rng.uniform(0.1, 0.6)
    difference = (b.variable - a.variable) / unit
    quantities = [a.quantity()]
    if kind == "event":
        pm.Potential("tie", -(difference**2) / 4)
        pm.Deterministic("f", difference > c)
        quantities.append(Quantity("f", ("a", "b"), is_discrete=True))
    elif kind == "kink":
        pm.Potential("tie", -abs(difference) / c)
    else:
        is_allowed = b.variable > a.variable if kind == "order" else abs(difference) > c
        pm.Potential("tie", pt.switch(is_allowed, 0.0, -np.inf))
    breaks = (0.0, -c * unit, c * unit)
    from_b = Sketch("", (b.axis(), Axis("a", *REAL, unit, breaks, added_to="b")), (b.quantity(),))
    axes = (a.axis(), Axis("b", *REAL, unit, breaks, added_to="a"))
    description = f"slanted {kind}: {a.describe()}; {b.describe()}"
    return Sketch(description, axes, tuple(quantities), second_view=from_b)


RECIPES = [location_and_scale] * 3 + [regression] * 3 + [hierarchy] * 3 + [product] * 2 + [slanted]

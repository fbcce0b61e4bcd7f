"""Links from a parameter to an argument of a likelihood, and likelihoods with simulated data.

Every likelihood is bounded as a function of its argument, so a proper prior gives a proper posterior whose
tails are no heavier than the prior's.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from .sketch import Tail, log_uniform, pick, random_unit


@dataclass(frozen=True)
class Link:
    """A function of z as a graph, its value at the truth, and the kinks and second modes that it plants."""

    label: str
    graph: Callable
    value: float
    breaks: tuple = ()
    is_linear: bool = False
    is_saturating: bool = False  # Whether it stays inside the argument's domain as z runs off.


def _real_links(rng, parameter):
    t, c = parameter.truth, parameter.near_truth(rng)
    jump = rng.uniform(0.2, 1)
    absolute = pick(rng, [abs, lambda d: pt.sqrt(d**2), lambda d: pt.maximum(d, -d)])
    hinge = pick(rng, [lambda z: pt.maximum(z, c), lambda z: pt.switch(z > c, z, c)])
    square = pick(rng, [pt.sqr, lambda d: d * d, lambda d: d**2])
    links = [Link("identity", lambda z: z, t, is_linear=True)] * 5 + [
        Link("affine", lambda z: 2 - 1.5 * z, 2 - 1.5 * t, is_linear=True),
        Link("abs", lambda z: absolute(z - c), abs(t - c), (c, 2 * c - t)),
        Link("hinge", hinge, max(t, c), (c,)),
        Link("square", lambda z: square(z - c), (t - c) ** 2, (c, 2 * c - t)),
        Link("jump", lambda z: z + jump * (z > c), t + jump * (t > c), (c,)),
        Link("tanh", lambda z: pt.tanh(z - c), np.tanh(t - c), is_saturating=True),
        Link(
            "clip", lambda z: pt.clip(z, c - 1, c + 1), np.clip(t, c - 1, c + 1), (c - 1, c + 1), False, True
        ),
    ]
    if parameter.low >= 0:
        links += [Link("log", pt.log, np.log(t))] * 2
    if np.isfinite(parameter.high - parameter.low):
        steps = tuple(np.linspace(parameter.low, parameter.high, 9))
        links += [Link("sine", lambda z: pt.sin(3 * z), np.sin(3 * t), steps)] * 2
    return links


def _positive_links(rng, parameter):
    t, c, floor = parameter.truth, parameter.near_truth(rng), log_uniform(rng, 1e-3, 1)
    if parameter.low >= 0:
        return [Link("identity", lambda z: z, t, is_linear=True)] * 4 + [
            Link("background", lambda z: z + floor, t + floor, is_linear=True),
            Link("floor", lambda z: pt.maximum(z, c), max(t, c), (c,), is_linear=True),
            Link("reciprocal", lambda z: 1 / z, 1 / t),
            Link("root", pick(rng, [pt.sqrt, lambda z: z**0.5, lambda z: pt.exp(pt.log(z) / 2)]), t**0.5),
        ]
    return [Link("exp", lambda z: pt.exp(z - c), np.exp(t - c))] * 2 + [
        Link("softplus", lambda z: pt.softplus(z - c), np.logaddexp(0, t - c)),
        Link("abs", lambda z: abs(z - c) + floor, abs(t - c) + floor, (c, 2 * c - t), is_linear=True),
    ]


def _probability_links(rng, parameter):
    t, c = parameter.truth, parameter.near_truth(rng)
    if parameter.low >= 0 and parameter.high <= 1:
        return [Link("identity", lambda z: z, t)] * 3 + [
            Link("complement", lambda z: 1 - z, 1 - t),
            Link("misclassified", lambda z: 0.9 * z + 0.05 * (1 - z), 0.05 + 0.85 * t),
            Link("either of two", lambda z: 1 - (1 - z) ** 2, 1 - (1 - t) ** 2),
        ]
    logistic = pick(
        rng, [pm.math.invlogit, lambda d: 1 / (1 + pt.exp(-d)), lambda d: (1 + pt.tanh(d / 2)) / 2]
    )
    p = special.expit(t - c)
    links = [Link("logit", lambda z: logistic(z - c), p)] * 2 + [
        Link("probit", lambda z: pm.math.invprobit(z - c), special.ndtr(t - c)),
        Link("lapsing logit", lambda z: 0.1 + 0.8 * logistic(z - c), 0.1 + 0.8 * p, is_saturating=True),
    ]
    if parameter.low >= 0:
        links += [Link("odds", lambda z: z / (1 + z), t / (1 + t))] * 2
    return links


def _location(rng, name, mu, truth, size, label):
    """Observe mu with noise, in random units. Return the noise's sd, kinks and the tail's decay."""
    unit, sd = random_unit(rng), log_uniform(rng, 0.03, 3)
    z = truth + sd * rng.normal(size=size)
    if label in ("Cauchy", "StudentT", "outliers") and size > 1:
        z[-1] += sd * rng.uniform(-20, 20)
    mu, scale, y = mu * unit, sd * unit, z * unit
    decay = np.inf
    if label == "StudentT":
        pm.StudentT(name, nu=3, mu=mu, sigma=scale, observed=y)
        decay = 4 * size
    elif label == "outliers":
        pm.NormalMixture(name, np.array([0.9, 0.1]), mu, sigma=np.array([1, 10]) * scale, observed=y)
    elif label == "Censored":
        limit = (truth + sd / 2) * unit
        pm.Censored(name, pm.Normal.dist(mu, scale), upper=limit, lower=None, observed=np.minimum(y, limit))
        decay = 0
    elif label == "squares":
        pm.Potential(name, -pt.sum((y - mu) ** 2) / (2 * scale**2))
    elif label == "LogNormal":
        pm.LogNormal(name, mu / unit + np.log(unit), sd, observed=np.exp(z) * unit)
    else:
        getattr(pm, label)(name, mu, scale, observed=y)
        decay = 2 * size if label == "Cauchy" else decay
    return sd, z, decay


def _magnitude(rng, name, x, truth, size, label):
    """Observe a positive argument. Return the power at which the likelihood falls as the argument grows."""
    unit, exposure = random_unit(rng), log_uniform(rng, 0.5, 100)
    noise, waits = rng.normal(size=size), rng.exponential(size=size)
    counts = rng.poisson(truth * exposure, size)
    if label != "Poisson":
        counts[0] += 1  # With only zeros, the answer would hang on where the mean underflows.
    scale, rate, spread = x * unit, x / unit, truth * unit
    builders = {
        "Poisson": lambda: pm.Poisson(name, x * exposure, observed=counts),
        "NegativeBinomial": lambda: pm.NegativeBinomial(name, mu=x * exposure, alpha=4.0, observed=counts),
        "ZeroInflatedPoisson": lambda: pm.ZeroInflatedPoisson(name, 0.7, x * exposure, observed=[*counts, 0]),
        "Exponential rate": lambda: pm.Exponential(name, rate, observed=waits * unit / truth),
        "Gamma rate": lambda: pm.Gamma(name, 2.5, rate, observed=2.5 * waits * unit / truth),
        "Gamma shape": lambda: pm.Gamma(name, x + 0.5, 1 / unit, observed=rng.gamma(truth + 0.5, unit, size)),
        "Normal sd": lambda: pm.Normal(name, 0, scale, observed=noise * spread),
        "Normal precision": lambda: pm.Normal(name, 0, tau=rate / unit, observed=noise * unit / truth**0.5),
        "Laplace scale": lambda: pm.Laplace(name, 0, scale, observed=noise * spread),
        "Cauchy scale": lambda: pm.Cauchy(name, 0, scale, observed=noise * spread),
        "Weibull scale": lambda: pm.Weibull(name, 1.5, scale, observed=waits ** (2 / 3) * spread),
        "Pareto shape": lambda: pm.Pareto(
            name, x, unit, observed=unit * np.exp(np.minimum(waits / truth, 30))
        ),
    }
    builders[label]()
    return size if label.endswith(("sd", "scale")) or label == "NegativeBinomial" else np.inf


def _chance(rng, name, p, truth, size, label):
    """Observe a probability. Return the number of trials."""
    trials = int(log_uniform(rng, 2, 1000))
    if label == "Binomial":
        pm.Binomial(name, trials, p, observed=rng.binomial(trials, truth, size))
        return trials * size
    failures = rng.geometric(truth, size) - 1
    failures[0] += 1  # With no failure, the log density at p = 1 would be 0 * log(0).
    if label == "Bernoulli":
        pm.Bernoulli(name, p, observed=(rng.random(size) < truth).astype(int))
    elif label == "Geometric":
        pm.Geometric(name, p, observed=failures + 1)
    else:
        pm.Potential(name, size * pt.log(p) + failures.sum() * pt.log1p(-p))
    return size


LOCATIONS = ["Normal"] * 3 + ["Laplace"] * 2
LOCATIONS += ["StudentT", "Cauchy", "Logistic", "Gumbel", "LogNormal", "Censored", "outliers", "squares"]
MAGNITUDES = ["Poisson"] * 3 + ["NegativeBinomial", "ZeroInflatedPoisson", "Exponential rate", "Gamma rate"]
MAGNITUDES += [
    "Gamma shape",
    "Normal sd",
    "Normal precision",
    "Laplace scale",
    "Cauchy scale",
    "Weibull scale",
]
MAGNITUDES += ["Pareto shape"]
CHANCES = ["Binomial"] * 3 + ["Bernoulli", "Geometric", "log odds by hand"]


def observe(rng, parameter, name="y"):
    """Add data that depend on the parameter through a random link, and record what that plants."""
    size = pick(rng, [1, 2, 3, 5, 8, 20])
    z, role = parameter.standard(rng), pick(rng, ["location", "location", "magnitude", "magnitude", "chance"])
    if role == "location":
        link, label = pick(rng, _real_links(rng, parameter)), pick(rng, LOCATIONS)
        if label in ("Laplace", "Cauchy", "StudentT", "outliers"):
            size = min(size, 8)  # Each datum is a break, which costs the reference a ladder.
        sd, data, decay = _location(rng, name, link.graph(z), link.value, size, label)
        if link.is_linear and label in ("Laplace", "Cauchy", "StudentT", "outliers"):
            parameter.breaks += list(data if link.label == "identity" else (2 - data) / 1.5)
        width = sd / size**0.5
    elif role == "magnitude":
        link, label = pick(rng, _positive_links(rng, parameter)), pick(rng, MAGNITUDES)
        decay = _magnitude(rng, name, link.graph(z), link.value, size, label)
        width = (parameter.truth if parameter.low >= 0 else 1) / size**0.5 / 2
    else:
        link, label = pick(rng, _probability_links(rng, parameter)), pick(rng, CHANCES)
        width, decay = _chance(rng, name, link.graph(z), link.value, size, label) ** -0.5, 0
    if not link.is_saturating:
        parameter.tail = Tail(parameter.tail.at_least + (decay if link.is_linear else 0), np.inf)
    parameter.width = min(parameter.width, width)
    parameter.breaks += link.breaks
    parameter.words.append(f"{size} x {label} by {link.label}")

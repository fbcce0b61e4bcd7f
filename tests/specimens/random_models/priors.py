"""Continuous priors in any units, and ways to bound them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval

from .sketch import Parameter, Tail, log_uniform, pick, random_unit

REAL, POSITIVE, UNIT = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)


@dataclass(frozen=True)
class Family:
    """A PyMC distribution, and its arguments from an offset, a unit and two shapes of at least 0.5."""

    distribution: type
    support: tuple
    arguments: Callable
    tail_index: Callable = lambda a: np.inf
    breaks: tuple = ()
    can_shift: bool = False
    can_scale: bool = True
    can_truncate: bool = False  # Whether PyMC has its log cdf.


def _located(distribution, *shapes, **facts):
    """Return the family of a distribution whose arguments are a location and then a scale."""
    return Family(distribution, REAL, lambda m, u, a, b: (m, u, *shapes), can_shift=True, **facts)


FAMILIES = {
    "Normal": _located(pm.Normal, can_truncate=True),
    "Logistic": _located(pm.Logistic, can_truncate=True),
    "Gumbel": _located(pm.Gumbel),
    "Moyal": _located(pm.Moyal),
    "Laplace": _located(pm.Laplace, breaks=(0,), can_truncate=True),
    "Cauchy": _located(pm.Cauchy, tail_index=lambda a: 1, can_truncate=True),
    "StudentT": Family(
        pm.StudentT,
        REAL,
        lambda m, u, a, b: {"nu": a + 0.5, "mu": m, "sigma": u},
        lambda a: a + 0.5,
        can_shift=True,
    ),
    "SkewNormal": Family(
        pm.SkewNormal, REAL, lambda m, u, a, b: {"alpha": min(a, 2), "mu": m, "sigma": u}, can_shift=True
    ),
    "AsymmetricLaplace": Family(
        pm.AsymmetricLaplace,
        REAL,
        lambda m, u, a, b: {"kappa": a**0.3, "mu": m, "b": 1 / u},
        breaks=(0,),
        can_shift=True,
    ),
    "HalfNormal": Family(pm.HalfNormal, POSITIVE, lambda m, u, a, b: (u,), can_truncate=True),
    "HalfCauchy": Family(pm.HalfCauchy, POSITIVE, lambda m, u, a, b: (u,), lambda a: 1, can_truncate=True),
    "HalfStudentT": Family(pm.HalfStudentT, POSITIVE, lambda m, u, a, b: (a + 0.5, u), lambda a: a + 0.5),
    "Exponential": Family(pm.Exponential, POSITIVE, lambda m, u, a, b: (1 / u,), can_truncate=True),
    "Gamma": Family(pm.Gamma, POSITIVE, lambda m, u, a, b: (a, a / u), can_truncate=True),
    "Gamma by moments": Family(pm.Gamma, POSITIVE, lambda m, u, a, b: {"mu": u, "sigma": u / a**0.5}),
    "InverseGamma": Family(pm.InverseGamma, POSITIVE, lambda m, u, a, b: (a + 0.5, a * u), lambda a: a + 0.5),
    "LogNormal": Family(
        pm.LogNormal, POSITIVE, lambda m, u, a, b: (np.log(u), 0.7 / a**0.5), can_truncate=True
    ),
    "Weibull": Family(pm.Weibull, POSITIVE, lambda m, u, a, b: (a**0.5, u), can_truncate=True),
    "Wald": Family(pm.Wald, POSITIVE, lambda m, u, a, b: {"mu": u, "lam": a * u}),
    "Pareto": Family(pm.Pareto, (1.0, np.inf), lambda m, u, a, b: (a + 0.5, u), lambda a: a + 0.5),
    "ChiSquared": Family(pm.ChiSquared, POSITIVE, lambda m, u, a, b: (a + 0.5,), can_scale=False),
    "Beta": Family(pm.Beta, UNIT, lambda m, u, a, b: (a, b), can_scale=False),
    "Kumaraswamy": Family(pm.Kumaraswamy, UNIT, lambda m, u, a, b: (a, b + 0.3), can_scale=False),
    "LogitNormal": Family(pm.LogitNormal, UNIT, lambda m, u, a, b: (np.log(a / b), 1.0), can_scale=False),
    "Uniform": Family(pm.Uniform, UNIT, lambda m, u, a, b: (m, m + u), can_shift=True),
    "wide Uniform": Family(
        pm.Uniform, (-4.0, 6.0), lambda m, u, a, b: (m - 4 * u, m + 6 * u), can_shift=True
    ),
    "Triangular": Family(
        pm.Triangular,
        UNIT,
        lambda m, u, a, b: {"lower": m, "c": m + 0.3 * u, "upper": m + u},
        breaks=(0.3,),
        can_shift=True,
    ),
    "VonMises": Family(pm.VonMises, (-np.pi, np.pi), lambda m, u, a, b: (np.log(b), a), can_scale=False),
    "TruncatedNormal": Family(
        pm.TruncatedNormal,
        (-0.5, 3.0),
        lambda m, u, a, b: {"mu": m, "sigma": u, "lower": m - 0.5 * u, "upper": m + 3 * u},
        can_shift=True,
    ),
}
SMOOTH_REAL = ["Normal", "Logistic", "Gumbel"]
SCALES = ["HalfNormal", "HalfCauchy", "HalfStudentT", "Exponential", "Gamma", "InverseGamma", "LogNormal"]


def random_prior(rng, name, families=FAMILIES, *, unit=None, is_plain=False):
    """Add a variable to the model, and return it as a Parameter.

    A plain prior has no offset, no extra bound, no unbounded density and no conflict with the data.
    """
    label = pick(rng, families)
    family = FAMILIES[label]
    unit = (unit or random_unit(rng)) if family.can_scale else 1.0
    offset = _random_offset(rng, unit) if family.can_shift and not is_plain else 0.0
    shapes = [pick(rng, [1.0, 2.0, log_uniform(rng, 1 if is_plain else 0.5, 8)]) for _ in range(2)]
    if not is_plain:
        shapes[0] = pick(rng, [shapes[0], shapes[0], 0.5, 1.5])
    arguments = family.arguments(offset, unit, *shapes)
    positional, named = ((), arguments) if isinstance(arguments, dict) else (arguments, {})
    low, high = family.support
    truth = _typical_value(rng, low, high)
    words = [f"{label}[{shapes[0]:.2g}]"]
    bounding = (
        None if is_plain else pick(rng, [None] * 6 + ["Truncated", "Interval", "Potential", "no transform"])
    )
    if bounding == "Truncated" and not family.can_truncate:
        bounding = None
    if bounding in ("Truncated", "Interval", "Potential"):
        low, high = _narrower(rng, low, high, truth)
    elif not is_plain and high == np.inf and rng.random() < 0.15:
        truth += rng.uniform(3, 12)
        words.append("in conflict with the data")
    lower, upper = (offset + unit * z if np.isfinite(z) else None for z in (low, high))
    if bounding == "Truncated":
        x = pm.Truncated(name, family.distribution.dist(*positional, **named), lower=lower, upper=upper)
    else:
        if bounding in ("Interval", "no transform"):
            named["default_transform"] = Interval(lower, upper) if bounding == "Interval" else None
        x = family.distribution(name, *positional, **named)
    if bounding == "Potential":
        for side, bound, is_outside in [("lower", lower, pt.lt), ("upper", upper, pt.gt)]:
            if bound is not None:
                pm.Potential(f"{name}_{side}", pt.switch(is_outside(x, bound), -np.inf, 0.0))
    if bounding:
        words.append(f"{bounding} ({low:.2g}, {high:.2g})")
    index = np.inf if np.isfinite(high - low) or (high < np.inf and family.support != REAL) else None
    index = index or family.tail_index(shapes[0])
    breaks = [*family.breaks] if is_plain else [*family.breaks, 0.0, 1.0]
    width = min(1.0, (high - low) / 4)
    return Parameter(name, x, unit, offset, low, high, truth, words, Tail(index, index), width, breaks)


def mixture_prior(rng, name):
    """Add a variable with a narrow, a faint and wide, or a distant second component."""
    unit = random_unit(rng)
    offset = _random_offset(rng, unit)
    label, weight, centre, sd = pick(
        rng,
        [
            ("narrow", rng.uniform(0.02, 0.7), pick(rng, [0.0, rng.normal()]), log_uniform(rng, 1e-3, 0.1)),
            ("faint and wide", log_uniform(rng, 1e-5, 1e-2), 0.0, log_uniform(rng, 10, 300)),
            ("distant", log_uniform(rng, 1e-3, 0.5), rng.uniform(4, 25), log_uniform(rng, 0.3, 2)),
        ],
    )
    weights, means, sds = (
        np.array([1 - weight, weight]),
        offset + unit * np.array([0, centre]),
        [unit, unit * sd],
    )
    if rng.random() < 0.5:
        x = pm.NormalMixture(name, weights, means, sigma=np.array(sds))
    else:
        x = pm.Mixture(name, weights, [pm.Normal.dist(means[0], sds[0]), pm.Laplace.dist(means[1], sds[1])])
    words = [f"mixture with a {label} part (weight {weight:.1g}, at {centre:.2g}, sd {sd:.1g})"]
    return Parameter(name, x, unit, offset, *REAL, rng.normal(), words, breaks=[0.0, centre])


def _random_offset(rng, unit):
    return 0.0 if rng.random() < 0.65 else unit * pick(rng, [-1, 1]) * log_uniform(rng, 3, 1e5)


def _typical_value(rng, low, high):
    if np.isfinite(high):
        return low + (high - low) * rng.uniform(0.05, 0.95)
    return low + log_uniform(rng, 0.1, 2.5) if np.isfinite(low) else rng.uniform(-1.5, 2)


def _narrower(rng, low, high, truth):
    """Return bounds around the truth, of which one or both are inside the support."""
    inner_low = truth - rng.uniform(0.05, 0.9) * min(truth - low, 2)
    inner_high = truth + rng.uniform(0.05, 0.9) * min(high - truth, 2)
    return pick(rng, [(inner_low, high), (low, inner_high), (inner_low, inner_high)])

"""Potentials that plant gaps, steps and kinks, and Deterministics to be judged."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .sketch import LIGHT, Quantity, Tail, log_uniform, pick


def is_above(rng, parameter, z):
    """Return the graph of the event that the parameter exceeds z, in one of several spellings."""
    x, threshold = parameter.variable, parameter.natural(z)
    spellings = [
        lambda: x > threshold,
        lambda: threshold - x <= 0,
        lambda: parameter.standard(rng) > z,
        lambda: ~(x < threshold),
        lambda: x / abs(threshold) > np.sign(threshold),
        lambda: pt.tanh(parameter.standard(rng) - z) > 0,
    ]
    return pick(rng, spellings)()


def is_inside(rng, parameter, low, high):
    """Return the graph of the event that the parameter lies between two values of z."""
    parameter.breaks += [low, high]
    if rng.random() < 0.4:
        return abs(parameter.standard(rng) - (low + high) / 2) < (high - low) / 2
    return is_above(rng, parameter, low) & ~is_above(rng, parameter, high)


def add_potential(rng, parameter):
    """Reshape the posterior near the truth, by a bounded factor."""
    kind = pick(rng, ["gap", "gap", "step", "step", "window", "kink", "bump"])
    centre, z = parameter.near_truth(rng), parameter.standard(rng)
    room = min(centre - parameter.low, parameter.high - centre, 2 * parameter.width)
    half = room * rng.uniform(0.1, 0.9)
    if kind == "gap":
        inside = is_inside(rng, parameter, centre - half, centre + half)
        term = (
            pt.switch(inside, -np.inf, 0.0) if rng.random() < 0.7 else pt.log(1.0 - inside.astype("float64"))
        )
    elif kind == "step":
        above, height = is_above(rng, parameter, centre), rng.uniform(-4, 4)
        term = pt.switch(above, height, 0.0) if rng.random() < 0.5 else height * above
    elif kind == "window":
        half *= log_uniform(rng, 0.01, 1)
        term = rng.uniform(1, 5) * is_inside(rng, parameter, centre - half, centre + half)
    elif kind == "kink":
        term = -abs(z - centre) / parameter.width
        parameter.tail = LIGHT
    else:
        half *= log_uniform(rng, 0.03, 1)
        term = pt.log1p(rng.uniform(1, 30) * pt.exp(-(((z - centre) / half) ** 2)))
    pm.Potential(f"{parameter.name}_{kind}", term)
    parameter.breaks.append(centre)
    parameter.words.append(f"{kind} at {centre:.3g}")


def add_deterministic(rng, parameter, name):
    """Add a function of the parameter, and return it as something to judge."""
    kinds = [
        "affine",
        "square",
        "sigmoid",
        "above",
        "wide interval",
        "narrow interval",
        "hinge",
        "abs",
        "jump",
    ]
    if parameter.low >= 0 and not parameter.offset:
        kinds += ["root", "log"]
    if np.isfinite(parameter.high - parameter.low):
        kinds += ["exp"]
    kind, c, z = pick(rng, kinds), parameter.near_truth(rng), parameter.standard(rng)
    tail, half = parameter.tail, parameter.width * rng.uniform(0.3, 1)
    if kind == "narrow interval":
        half *= log_uniform(rng, 0.003, 0.1)
    builders = {
        "affine": (lambda: 3 * parameter.unit - 2 * parameter.variable, tail),
        "square": (lambda: (z - c) ** 2, tail.of_power(2)),
        "sigmoid": (lambda: (z - c) / pt.sqrt(1 + (z - c) ** 2), LIGHT),
        "above": (lambda: is_above(rng, parameter, c), LIGHT),
        "wide interval": (lambda: is_inside(rng, parameter, c - half, c + half), LIGHT),
        "narrow interval": (lambda: is_inside(rng, parameter, c - half, c + half), LIGHT),
        "hinge": (lambda: pt.maximum(z - c, 0.0), Tail(tail.at_least, np.inf)),
        "abs": (lambda: abs(z - c), tail),
        "jump": (lambda: pt.switch(z > c, z + 1, z / 2), tail),
        "root": (lambda: pt.sqrt(parameter.variable), tail.of_power(0.5)),
        "log": (lambda: pt.log(z), LIGHT),
        "exp": (lambda: pt.exp(z), LIGHT),
    }
    build, tail = builders[kind]
    pm.Deterministic(name, build())
    parameter.breaks.append(c)
    parameter.words.append(f"{name} = {kind}")
    return Quantity(name, (parameter.name,), tail, is_discrete=kind == "above" or kind.endswith("interval"))

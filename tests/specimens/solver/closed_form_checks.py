"""What the tests of the two closed-form methods share."""

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.grids import Resolution


def evaluate(outputs, values):
    with np.errstate(all="ignore"):
        return nodes.Program(outputs)({**values, **Resolution().values})


def outer_values(step, points=3):
    """Return prior draws of the coordinates that remain after a step."""
    remaining = [v.coordinate for v in step.graph.variables if v not in step.variables]
    return {coordinate: step.graph.starts[coordinate][:points] for coordinate in remaining}


def condition(step, values):
    return evaluate([step.conditional], values)[0].conditional


def completed(step, draws, values):
    """Return the coordinates and the values of a step's variables, given either."""
    draws = dict(draws)
    for v in step.variables:
        if v.coordinate not in draws:
            (draws[v.coordinate],) = evaluate([v.forward], values | draws)
        (draws[v.value],) = evaluate([v.value], values | {v.coordinate: draws[v.coordinate]})
    return draws


def assert_consistent(step, values=None, tolerance=1e-9):
    """The factors used, less the factor left, must be the log density, at draws and at wider points."""
    values = outer_values(step) if values is None else values
    conditional, rng = condition(step, values), np.random.default_rng(0)
    left = nodes.total(evaluate([step.left.node], values))
    assert np.isfinite(left).all()
    draws = completed(step, conditional.sample(rng, 4), values)
    for spread in (0, 1):
        moved = {
            v.coordinate: draws[v.coordinate] + spread * rng.normal(size=draws[v.coordinate].shape)
            for v in step.variables
        }
        used = nodes.total(evaluate([factor.node for factor in step.used], values | moved))
        with np.errstate(all="ignore"):
            density = conditional.log_density(completed(step, moved, values))
        assert spread or np.isfinite(density).all()
        np.testing.assert_allclose(used - left, density, rtol=tolerance, atol=tolerance)

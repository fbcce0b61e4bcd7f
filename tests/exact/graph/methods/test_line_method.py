"""One continuous coordinate, against plain grids that are cut by hand at each feature."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op
from scipy import special, stats

import bothways as bw
from bothways._exact.graph.methods.line.panels import LinePanels

from specimens.solver.fault_checks import assert_log_evidence, assert_moments, grid, moments

SPIKES = {
    "tent": lambda xp, z: xp.maximum(0, 1 - abs(z)),
    "one stair": lambda xp, z: 1 - xp.minimum(abs(xp.floor(z)), 1),
    "bell": lambda xp, z: xp.exp(-z * z),
}


def tilted_normal(log_factor):
    with pm.Model() as model:
        pm.Potential("tilt", log_factor(pm.Normal("x")))
    return bw.solve(model)


@pytest.mark.parametrize("spike", SPIKES.values(), ids=SPIKES)
def test_a_narrow_far_spike_counts_however_it_is_written(spike):
    exact = tilted_normal(lambda x: pt.log1p(1e9 * spike(pt, (x - 3.21) / 1e-7)))
    x, log_weights = grid(-9, *(3.21 + 1e-7 * np.array([-9, -1, 0, 1, 9])), 9)
    log_masses = log_weights + stats.norm.logpdf(x) + np.log1p(1e9 * spike(np, (x - 3.21) / 1e-7))
    assert_moments(exact, "x", *moments(x, log_masses))
    assert_log_evidence(exact, special.logsumexp(log_masses))


def test_a_spike_inside_a_custom_op_counts():
    def log_factor(x):
        return np.log1p(1e4 * np.exp(-(((x - 1.7) / 1e-3) ** 2)))

    class Spike(Op):
        itypes, otypes = [pt.dscalar], [pt.dscalar]

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(log_factor(inputs[0]))

    x, log_weights = grid(-9, 1.69, 1.71, 9)
    assert_moments(tilted_normal(Spike()), "x", *moments(x, log_weights - x**2 / 2 + log_factor(x)))


@pytest.mark.parametrize("power", [0.5, 0.8, 0.95])
def test_an_integrable_pole_at_zero_keeps_its_moments(power):
    """The square is a gamma variable."""
    exact = tilted_normal(lambda x: -power * pt.log(abs(x)))
    assert_moments(exact, "x", 0.0, np.sqrt(1 - power))


def test_poles_at_both_ends_of_an_untransformed_variable():
    with pm.Model() as model:
        pm.StudentT("y", nu=4, mu=pm.Beta("x", 0.5, 0.5, default_transform=None), observed=0.3)
    angle, log_weights = grid(0, np.pi / 2)
    x = np.sin(angle) ** 2
    assert_moments(bw.solve(model), "x", *moments(x, log_weights + stats.t.logpdf(0.3, 4, x)))


def test_the_window_that_thousands_of_rows_leave_is_found():
    y = np.random.default_rng(0).uniform(99, 101, 5000)
    with pm.Model() as model:
        centre = pm.Normal("x", 0, 100)
        pm.Uniform("y", centre - 1, centre + 1, observed=y)
    x, log_weights = grid(y.max() - 1, y.min() + 1)
    assert_moments(bw.solve(model), "x", *moments(x, log_weights + stats.norm.logpdf(x, 0, 100)))


def test_panels_integrate_and_invert_a_normal_density():
    ends = np.linspace(-9, 9, 19)
    panels, levels = (
        LinePanels.evaluated(stats.norm.logpdf, ends[:-1], ends[1:]),
        np.linspace(0.001, 0.999, 99),
    )
    assert abs(panels.log_total) < 1e-12
    np.testing.assert_allclose(panels.quantiles(levels), stats.norm.ppf(levels), atol=1e-6)
    assert panels.locate(np.array([-10, -8.5, 9, 10])).tolist() == [-1, 0, 17, -1]

"""Narrow events, spikes, faint wide components and atoms, all of which can fall between nodes."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw

from specimens.solver.fault_checks import assert_chance, assert_moments


@pytest.mark.parametrize(("low", "high"), [(-0.02, 0.02), (0.7, 0.701), (1.3, 1.35)])
def test_the_chance_of_a_narrow_interval(low, high):
    y = np.array([0.3, 1.9, 1.1, -0.4, -1.2, 0.1])
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 2)
        pm.Normal("y", mu, 1, observed=y)
        pm.Deterministic("inside", (mu > low) & (mu < high))
    law = stats.norm(y.sum() / 6.25, 0.4)
    assert_chance(bw.solve(model), "inside", law.cdf(high) - law.cdf(low))


def test_the_chance_that_two_variables_nearly_tie():
    with pm.Model() as model:
        pm.Deterministic("tie", abs(pm.Normal("a", 0.5) - pm.Normal("b")) < 0.02)
    law = stats.norm(0.5, 2**0.5)
    assert_chance(bw.solve(model), "tie", law.cdf(0.02) - law.cdf(-0.02))


@pytest.mark.parametrize("shape", [(), (2,), (4,)])
def test_a_faint_wide_component_doubles_the_variance(shape):
    with pm.Model() as model:
        pm.NormalMixture("x", [0.9999, 0.0001], [0, 0], sigma=[1, 100], shape=shape)
    assert_moments(bw.solve(model), "x", np.zeros(shape), np.sqrt(1.9999))


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.slow
def test_a_narrow_spike_beside_the_mode(shape):
    with pm.Model() as model:
        pm.NormalMixture("x", [0.9, 0.1], [0, 1.3], sigma=[1, 0.002], shape=shape)
    variance = 0.9 + 0.1 * (1.3**2 + 0.002**2) - 0.13**2
    assert_moments(bw.solve(model), "x", np.full(shape, 0.13), np.sqrt(variance))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "prior",
    [
        lambda name: pm.Mixture(name, [0.5, 0.5], [pm.DiracDelta.dist(0.0), pm.Normal.dist(0, 1)]),
        lambda name: pm.Censored(name, pm.Normal.dist(), lower=0, upper=None),
        lambda name: pm.Censored(name, pm.Normal.dist(), lower=-1, upper=1, shape=2),
        lambda name: pm.HurdleGamma(name, psi=0.5, alpha=2, beta=1),
        lambda name: pm.HurdleLogNormal(name, psi=0.5, mu=pm.Normal("centre"), sigma=1),
    ],
    ids=["spike and slab", "censored", "censored pair", "hurdle", "hurdle in a hierarchy"],
)
def test_a_prior_with_an_atom_is_refused_by_name(prior):
    with pm.Model() as model:
        pm.Normal("y", prior("effect").sum(), 1, observed=[0.3, -0.2, 0.5, 0.1])
    with pytest.raises(bw.BothwaysError, match="effect"):
        bw.solve(model)

"""Supports that a transform narrows, that have gaps, or whose edge has a density."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import special, stats

import bothways as bw

from specimens.solver.fault_checks import assert_log_evidence, assert_moments, grid, moments


@pytest.mark.parametrize(
    ("prior", "law", "low", "high"),
    [
        (lambda **options: pm.Uniform("p", 0, 1, **options), stats.uniform(), 0.5, 1),
        (lambda **options: pm.Beta("p", 2, 3, **options), stats.beta(2, 3), 0.1, 0.3),
        (lambda **options: pm.Gamma("p", 2, 3, **options), stats.gamma(2, scale=1 / 3), 0.2, 0.9),
    ],
)
def test_an_interval_transform_narrows_the_prior(prior, law, low, high):
    with pm.Model() as model:
        p = prior(default_transform=transforms.Interval(low, high), initval=(low + high) / 2)
        pm.Binomial("y", 10, p, observed=4)
    x, logs = grid(low, high)
    assert_moments(bw.solve(model), "p", *moments(x, logs + law.logpdf(x) + stats.binom.logpmf(4, 10, x)))


def test_a_log_transform_makes_a_normal_positive():
    with pm.Model() as model:
        pm.Normal("x", 0, 2, transform=transforms.log, initval=1.0)
    assert_moments(bw.solve(model), "x", stats.halfnorm.mean(scale=2), stats.halfnorm.std(scale=2))


def test_an_ordered_pair_of_normals_is_their_minimum_and_maximum():
    with pm.Model() as model:
        pm.Normal("x", shape=2, transform=transforms.ordered, initval=[-1, 1])
    assert_moments(bw.solve(model), "x", np.array([-1, 1]) / np.sqrt(np.pi), np.sqrt(1 - 1 / np.pi))


@pytest.mark.slow
def test_an_ordered_dirichlet_is_cut_where_its_first_two_shares_meet():
    """Under Dirichlet(6, 4, 3), w0 + w1 is Beta(10, 3), and w0's share of it an independent Beta(6, 4)."""
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.ones(3), transform=transforms.ordered, initval=[0.2, 0.3, 0.5])
        pm.Multinomial("y", 10, w, observed=[5, 3, 2])
    (share, share_logs), (total, total_logs) = grid(0, 0.5, panels=2), grid(0, 1, panels=2)
    logs = np.add.outer(
        share_logs + stats.beta.logpdf(share, 6, 4), total_logs + stats.beta.logpdf(total, 10, 3)
    )
    elements = [np.outer(share, total), np.outer(1 - share, total), 1 - total]
    assert_moments(bw.solve(model), "w", *np.transpose([moments(w, logs) for w in elements]))


@pytest.mark.parametrize(("half", "unit"), [(0.5, 1), (3, 1), (0.01, 1), (0.5, 1e-10)])
def test_both_sides_of_a_gap_have_mass(half, unit):
    with pm.Model() as model:
        effect = pm.Normal("effect", 0.3 * unit, unit)
        pm.Potential("gap", pt.switch(abs(effect) > half * unit, 0, -np.inf))
    x, logs = grid(-10, -half, half, 10)
    logs += np.where(abs(x) > half, stats.norm.logpdf(x, 0.3), -np.inf)
    exact = bw.solve(model)
    assert_moments(exact, "effect", *moments(x * unit, logs))
    assert_log_evidence(exact, special.logsumexp(logs))


@pytest.mark.slow
def test_gaps_in_two_elements_leave_four_islands():
    centres = np.array([0.3, -0.6])
    with pm.Model() as model:
        pm.Potential("gap", pt.switch(abs(pm.Normal("x", centres)) > 0.5, 0, -np.inf))
    x, logs = grid(-10, -0.5, 0.5, 10)
    logs[abs(x) < 0.5] = -np.inf
    figures = [moments(x, logs + stats.norm.logpdf(x, centre)) for centre in centres]
    assert_moments(bw.solve(model), "x", *np.transpose(figures))


@pytest.mark.slow
def test_a_gap_along_a_diagonal():
    """The sum and the difference are independent, and the gap touches only the difference."""
    with pm.Model() as model:
        a, b = pm.Normal("a", 0.4), pm.Normal("b")
        pm.Potential("apart", pt.switch(abs(a - b) > 1, 0, -np.inf))
    x, logs = grid(-14, -1, 1, 14)
    mean, sd = moments(x, logs + np.where(abs(x) > 1, stats.norm.logpdf(x, 0.4, 2**0.5), -np.inf))
    assert_moments(bw.solve(model), "a", (0.4 + mean) / 2, np.sqrt(2 + sd**2) / 2)


@pytest.mark.parametrize(
    ("prior", "law", "edge"),
    [
        (lambda: pm.HalfNormal("x", 1), stats.halfnorm(), 0),
        (lambda: pm.Exponential("x", 2), stats.expon(scale=0.5), 0),
        (lambda: pm.Uniform("x", 0, 1), stats.uniform(), 1),
        (lambda: pm.Pareto("x", 3, 1), stats.pareto(3), 1),
    ],
)
@pytest.mark.parametrize("has_offset", [False, True])
def test_the_density_at_a_closed_edge(prior, law, edge, has_offset):
    """An offset of sd 0.5, shared by the data, makes the posterior two-dimensional."""
    y = np.array([0.3, -0.5, 0.4])
    with pm.Model() as model:
        pm.Normal("y", prior() + (pm.Normal("offset", 0, 0.5) if has_offset else 0), 1, observed=y)
    likelihood = stats.norm(y.mean(), np.sqrt(1 / 3 + 0.25 * has_offset))
    right = law.pdf(edge) * likelihood.pdf(edge) / law.expect(likelihood.pdf)
    assert bw.solve(model).posterior["x"].pdf(edge) == pytest.approx(right, rel=1e-3)

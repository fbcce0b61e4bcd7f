"""The laws of functions of the variables: their moments, their narrow features, and what they may cost."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bothways as bw

from specimens.solver.fault_checks import assert_moments


def solved(function):
    """Return the answer for a model whose one ``Deterministic`` is "f"."""
    with pm.Model() as model:
        pm.Deterministic("f", function())
    return bw.solve(model)


def bump(x, width):
    return pt.exp(-(((x - 0.37) / width) ** 2) / 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda: pm.Normal("x", 1, 1) / pm.Normal("y", 8, 1),
        lambda: pm.Normal("x", 1, 1) / pm.Logistic("y", 60, 1),
        lambda: pt.exp(1.2 * pm.Normal("x", 0, pm.HalfNormal("s"))),
    ],
    ids=["normal over normal", "normal over logistic", "exponential in a hierarchy"],
)
def test_a_function_that_is_normal_given_the_rest_may_have_no_mean(function):
    assert np.isnan(solved(function).posterior["f"].mean())


def test_moments_far_out_along_one_axis_are_followed():
    """The variance of this log-normal law lies 20 sds from the mode."""
    law, reference = solved(lambda: pt.exp(pm.Normal("x", 0, 10))).posterior["f"], stats.lognorm(10)
    np.testing.assert_allclose([law.mean(), law.std()], [reference.mean(), reference.std()], rtol=1e-8)


def test_a_logarithm_is_not_cut_short_where_doubles_round_to_one():
    exact = solved(lambda: pm.math.logit(pm.Beta("x", 0.1, 0.1)))
    if "f" in exact.posterior:
        assert_moments(exact, "f", 0.0, np.sqrt(2 * special.polygamma(1, 0.1)))


def test_a_narrow_bump_beside_a_normal_term_counts_in_the_error():
    exact = solved(lambda: pm.Normal("y") + bump(pm.Normal("x"), 1e-3))
    mean = np.sqrt(2 * np.pi) * 1e-3 * stats.norm.pdf(0.37)
    assert abs(exact.posterior["f"].mean() - mean) <= exact.error


def test_a_narrow_window_on_a_line_is_cut_whatever_it_multiplies():
    exact = solved(lambda: pm.Gamma("y", 2, 1) ** 2 * (abs(pm.Logistic("x") - 0.3) < 1e-3))
    chance = special.expit(0.301) - special.expit(0.299)
    assert_moments(exact, "f", 6 * chance, np.sqrt(120 * chance - 36 * chance**2))


@pytest.mark.parametrize(
    ("function", "edge", "density"),
    [
        (lambda: 2 * pm.HalfNormal("x"), 0, stats.norm.pdf(0)),
        (lambda: 2 * pm.Exponential("x", 1) + 1, 1, 0.5),
        (lambda: pt.sqrt(pm.Gamma("x", 0.5, 0.5)), 0, 2 * stats.norm.pdf(0)),
        (lambda: pt.exp(-pm.Exponential("x", 1)), [0, 1], 1),
        (lambda: pt.sigmoid(pm.Logistic("x")), [0, 1], 1),
        (lambda: (lambda p: p / (1 - p))(pm.Beta("x", 1, 3)), 0, 3),
        (lambda: abs(pm.Normal("x")), 0, 2 * stats.norm.pdf(0)),
        (lambda: pm.Normal("x") ** 2, 0, np.inf),
    ],
    ids=["scaled", "shifted", "root", "exponential", "sigmoid", "odds", "absolute", "square"],
)
def test_the_density_at_an_edge_is_the_limit_from_inside(function, edge, density):
    np.testing.assert_allclose(solved(function).posterior["f"].pdf(edge), density, rtol=1e-3)


def test_a_vast_matrix_is_left_out_before_it_is_traced():
    exact = solved(lambda: (lambda x: pt.outer(x, x))(pm.Normal("x", shape=1100)))
    assert "x" in exact.posterior and "too many elements" in exact.untested[0]


def test_a_small_disc_is_not_given_a_chance_of_zero():
    exact = solved(lambda: (pm.Normal("x", shape=2) ** 2).sum() < 1e-3)
    if "f" in exact.posterior:
        chance = -np.expm1(-5e-4)
        assert_moments(exact, "f", chance, np.sqrt(chance * (1 - chance)))


def test_rounding_a_sum_adds_a_twelfth_to_its_variance():
    exact = solved(lambda: pt.round(pm.Normal("x", 0, 30) + pm.Logistic("y")))
    assert exact.error < 1e-6
    assert_moments(exact, "f", 0.0, np.sqrt(900 + np.pi**2 / 3 + 1 / 12))


def test_the_floor_of_an_exponential_is_geometric():
    exact = solved(lambda: pt.floor(pm.Exponential("x", 0.5)))
    reference, counts = stats.geom(-np.expm1(-0.5), loc=-1), np.arange(30)
    assert exact.error < 1e-6
    np.testing.assert_allclose(exact.posterior["f"].pmf(counts), reference.pmf(counts), atol=exact.error)


def test_rounding_does_not_hide_a_pole():
    assert np.isnan(solved(lambda: pt.floor(100 / pm.Normal("x", 20, 1))).posterior["f"].mean())


@pytest.mark.slow
def test_an_infinite_variance_that_no_ray_shows_does_not_cost_the_mean():
    """The mean of exp(t x y) is 1 / sqrt(1 - t²), and infinite from t = 1."""
    law = solved(lambda: pt.exp(0.7 * pm.Normal("x") * pm.Normal("y"))).posterior["f"]
    assert np.isnan(law.std()) and abs(law.mean() - 0.51**-0.5) <= law.error


@pytest.mark.slow
def test_a_jump_that_the_likelihood_shares_keeps_its_accuracy():
    times = np.array([-1.0, 0, 1, 2])
    with pm.Model() as model:
        is_late = times > pm.Uniform("change", -2, 3)
        level = pm.Deterministic("level", pt.switch(is_late, pm.Normal("late"), pm.Normal("early")))
        pm.Normal("y", level, pm.HalfNormal("noise"), observed=[0.5, 1.2, 2, 0.8])
    exact = bw.solve(model)
    assert "level" in exact.posterior and exact.error < 1e-3


@pytest.mark.slow
def test_a_function_with_a_jump_keeps_the_many_jumps_of_the_density():
    """The child integrates to 1, so x is a normal law with its pieces weighted anew."""
    jumps, rises = np.array([-1.3, -0.7, -0.2, 0.6, 1.1, 1.7]), np.array([1, -1.5, 2, -1, 1.5, -2])
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.StudentT("child", nu=6, mu=x)
        pm.Potential("steps", sum(pt.switch(x > at, rise, 0) for at, rise in zip(jumps, rises, strict=True)))
        pm.Deterministic("f", pt.switch(x > 0.3, x + 1, x / 2))
    places = np.add.outer(jumps, np.linspace(-0.03, 0.03, 13)).ravel()
    ends = np.concatenate([[-np.inf], jumps, [np.inf]])
    below = stats.norm.cdf(np.minimum(ends, np.append(places, np.inf)[:, None]))
    masses = np.diff(below) @ np.exp(np.append(0, rises.cumsum()))
    found = bw.solve(model).posterior["f"].cdf(np.where(places > 0.3, places + 1, places / 2))
    assert found == pytest.approx(masses[:-1] / masses[-1], abs=1e-5)

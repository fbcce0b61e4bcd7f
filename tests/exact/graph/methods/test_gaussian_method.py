"""The Gaussian method, against plain linear algebra."""

import math
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.grids import RESOLUTION
from bothways._exact.graph.methods import elimination, gaussian
from bothways._exact.graph.methods.gaussian import banded, quadratic
from bothways._exact.graph.model.factor_graph import States

from specimens.solver.closed_form_checks import assert_consistent, condition, evaluate, outer_values
from specimens.solver.graphs import factor_graph

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.random.default_rng(1).normal(size=(12, 3))
Y = X @ [1.0, -2.0, 0.5] + np.random.default_rng(2).normal(size=12)
COVARIANCE = np.linalg.inv(X.T @ X / 0.25 + np.eye(3) / 4)
MEAN = COVARIANCE @ (X.T @ Y / 0.25 + 1 / 4)


def matched(build):
    with pm.Model() as model:
        build()
    return gaussian.match(*factor_graph(model))


def regression():
    beta = pm.Normal("beta", 1, 2, shape=3)
    pm.Deterministic("fit", X @ beta + 3)
    pm.Deterministic("curve", pt.exp(beta[0] - beta[1]) * beta[2])
    pm.Normal("y", X @ beta, 0.5, observed=Y)


def schools():
    theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5), shape=12)
    pm.Normal("y", theta, 2, observed=Y)


def non_centred():
    theta = pm.Normal("mu", 0, 5) + pm.HalfNormal("tau", 5) * pm.Normal("z", shape=12)
    pm.Normal("y", theta, 2, observed=Y)


def walk():
    level = pm.Normal("level", 0, 3, shape=200)
    pm.Potential("steps", pm.logp(pm.Normal.dist(0, pm.HalfNormal("sd")), level[1:] - level[:-1]))
    pm.Normal("y", level + pm.Normal("shift"), 1, observed=np.sin(np.arange(200)))


def many_groups():
    effect = pm.Normal("effect", pm.Normal("mu"), pm.HalfNormal("sd"), shape=200)
    pm.Normal("y", effect[np.arange(400) // 2], 1, observed=np.sin(np.arange(400)))


def zero_sum():
    effect = pm.ZeroSumNormal("effect", pm.HalfNormal("sd"), shape=(3, 4), n_zerosum_axes=2)
    pm.Normal("y", effect.ravel(), 1, observed=Y)


def multivariate():
    beta = pm.MvNormal("beta", np.ones(3), COVARIANCE * pm.Gamma("scale", 3, 1))
    pm.Potential("pull", -beta @ (X.T @ X) @ beta + beta.sum())


def indicators():
    effect = pm.Normal("effect", 0, 3, shape=12)
    pm.Normal("y", pm.Bernoulli("is_on", 0.3, shape=12) * effect, 1, observed=Y)


def varying_slopes():
    """Rows repeat, but for their offsets, and the band falls into blocks of two."""
    group, x, sd = np.arange(180) % 30, np.arange(180) // 90, pm.HalfNormal("sd")
    level, slope = pm.Normal("level", pm.Normal("mu"), sd, shape=30), pm.Normal("slope", shape=30)
    line = level[group] + sd * slope[group] * x + sd * np.cos(np.arange(180))
    pm.Normal("y", line, 0.5, observed=np.sin(np.arange(180)))


def some_of_many_scales():
    """Its repeated rows need only a few elements of a transformed variable."""
    group = np.arange(180) % 4
    effect = pm.Normal("z", shape=20) * pm.HalfNormal("sds", shape=20)
    pm.Normal("y", effect[group], 1, observed=np.sin(np.arange(180)))


def second_differences():
    level = pm.Normal("level", 0, 3, shape=60)
    bends = level[2:] - 2 * level[1:-1] + level[:-2]
    pm.Potential("bends", pm.logp(pm.Normal.dist(0, pm.HalfNormal("sd")), bends))
    pm.Normal("y", level + pm.Normal("shift"), 1, observed=np.sin(np.arange(60)))


MODELS = [regression, schools, non_centred, walk, many_groups, zero_sum, multivariate, indicators]
MODELS += [varying_slopes, some_of_many_scales, second_differences]


@pytest.mark.parametrize("build", MODELS)
def test_the_density_is_the_factors_less_their_integral(build):
    assert_consistent(matched(build))


@pytest.mark.parametrize("build", MODELS)
def test_draws_fit_the_laws(build):
    step, count = matched(build), 4000
    values = outer_values(step, 2)
    draws = condition(step, values).sample(np.random.default_rng(3), count)
    flat = nodes.join([variable.value for variable in step.variables])
    steps = nodes.take(flat, np.arange(flat.size - 1)), nodes.take(flat, np.arange(1, flat.size))
    for node in (flat, nodes.elementwise("sub", *steps)):
        mean, sd = evaluate(step.law(node).parameters, values)
        scores = (evaluate([node], values | draws)[0] - mean) / sd
        assert np.abs(scores.mean(axis=1)).max() < 5 / np.sqrt(count)
        assert np.abs(scores.std(axis=1) - 1).max() < 5 / np.sqrt(2 * count)


@pytest.mark.parametrize("build", [varying_slopes, second_differences])
@pytest.mark.parametrize(
    "sds", [np.geomspace(0.1, 3, 3), np.geomspace(0.1, 3, 310), np.geomspace(1e-7, 1, 8)]
)
def test_a_band_with_pooled_rows_agrees_with_a_full_matrix(build, sds, monkeypatch):
    """Many points are swept together, and the least sds need QR."""

    def answers(step):
        values = dict.fromkeys(outer_values(step), np.log(sds)[:, None])
        assert_consistent(step, values, 1e-5)
        flat = nodes.join([variable.value for variable in step.variables])
        sums = nodes.elementwise("add", flat, nodes.take(flat, np.roll(np.arange(flat.size), 2)))
        moved = condition(step, values).transport(values, (flat,), np.array([1, 2, 40]), np.eye(3)[None])
        return [moved, *evaluate([step.left.node, *step.law(sums).parameters], values)]

    quick = matched(build)
    quick_answers = answers(quick)
    monkeypatch.setattr(banded, "MIN_BANDED_ORDER", np.inf)
    monkeypatch.setattr(quadratic, "FEWEST_POOLED", np.inf)
    plain = matched(build)
    assert quick.cost.width < plain.cost.width
    for found, expected in zip(quick_answers, answers(plain), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("is_offset", [False, True])
def test_pooled_rows_keep_the_digits_of_large_values(is_offset):
    rng = np.random.default_rng(0)
    times = 1e7 + is_offset * rng.uniform(0, 1e3, 100_000)
    y = times + rng.normal(0.2, 0.01, len(times))
    centre = 0 if is_offset else 1e7

    def build():
        mu = pm.Normal("mu", centre, 100)
        pm.Normal("y", times + mu if is_offset else mu, 0.01, observed=y)

    step = matched(build)
    mean, _ = evaluate(step.law(step.variables[0].value).parameters, {})
    assert mean.item() == pytest.approx(centre + math.fsum(y - times) / len(y), abs=2 * np.spacing(1e7))


def test_regression_has_the_textbook_answer():
    step = matched(regression)
    evidence = stats.multivariate_normal(X.sum(axis=1), 4 * X @ X.T + 0.25 * np.eye(12)).logpdf(Y)
    assert evaluate([step.left.node], {})[0].sum() == pytest.approx(evidence, rel=1e-12)
    mean, sd = evaluate(step.law(step.graph.deterministics["fit"]).parameters, {})
    np.testing.assert_allclose(mean[0, 0], X @ MEAN + 3)
    np.testing.assert_allclose(sd[0, 0], np.sqrt(np.diag(X @ COVARIANCE @ X.T)))
    assert 0 < condition(step, {}).error < 1e-12


def test_the_linear_parts_of_a_function_are_transported_together():
    step = matched(regression)
    curve = step.graph.deterministics["curve"]
    assert step.law(curve) is None
    sources = step.sources([curve])
    normals = np.vstack([np.zeros(2), np.eye(2)])[None]
    centre, *moved = condition(step, {}).transport({}, sources, np.arange(2), normals)[0]
    beta = step.variables[0].coordinate
    matrix = evaluate([nodes.join(sources)], {beta: np.eye(3)[None]})[0][0].T
    assert sorted(map(tuple, matrix)) == [(0, 0, 1), (1, -1, 0)]
    np.testing.assert_allclose(centre, matrix @ MEAN)
    np.testing.assert_allclose((moved - centre).T @ (moved - centre), matrix @ COVARIANCE @ matrix.T)


def test_an_sd_ignores_what_is_only_added():
    def build():
        regression()
        pm.Deterministic("sum", pm.modelcontext(None)["beta"] + pt.log(pm.Gamma("other", 2, 1)))

    step = matched(build)
    mean, sd = step.law(step.graph.deterministics["sum"]).parameters
    assert sd.inputs == {RESOLUTION}
    assert step.graph.variables[1].coordinate in mean.inputs
    np.testing.assert_allclose(evaluate([sd], {})[0][0, 0], np.sqrt(np.diag(COVARIANCE)))


def test_each_effect_leaves_its_own_element():
    step = matched(indicators)
    values = outer_values(step)
    (is_on,) = values.values()
    (left,) = evaluate([step.left.node], values)
    groups = step.groups.of_coordinate
    np.testing.assert_allclose(left[..., groups], stats.norm.logpdf(Y, 0, np.sqrt(1 + 9 * is_on)))


def test_forty_indicators_are_summed_after_their_effects():
    y = 3 * np.sin(np.arange(40))

    def build():
        is_on = pm.Bernoulli("is_on", 0.3, shape=40)
        pm.Normal("y", is_on * pm.Normal("effect", 0, 3, shape=40), 1, observed=y)

    first = matched(build)
    graph = first.graph.after(first.variables, first.left)
    states = {graph.variables[0]: States(np.arange(2), np.zeros(2, bool))}
    second = elimination.match(replace(graph, states=states), first.budget)
    logs = np.log([[0.7], [0.3]]) + stats.norm.logpdf(y, 0, np.sqrt([[1], [10]]))
    assert evaluate([second.left.node], {})[0].sum() == pytest.approx(special.logsumexp(logs, axis=0).sum())


@pytest.mark.parametrize("tau", [1e-3, 1e-6, 1e-9])
def test_the_neck_of_a_funnel_keeps_its_digits(tau):
    step = matched(schools)
    values = dict.fromkeys(outer_values(step), np.log([[tau]]))
    evidence = stats.multivariate_normal(np.zeros(12), 25 + (4 + tau**2) * np.eye(12)).logpdf(Y)
    assert evaluate([step.left.node], values)[0].sum() == pytest.approx(evidence, abs=1e-5)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: pm.Potential("wall", pt.switch(x > 1e6, -np.inf, 0)),
        lambda x: pm.Potential("wall", pm.distributions.dist_math.check_parameters(-(x**2), x < 1e6)),
        lambda x: pm.Potential(
            "wall", pm.distributions.dist_math.check_parameters(x, 1e-30 * x > -1) ** 2 / -2
        ),
        lambda x: pm.Potential("cubic", 1e-30 * x**3),
        lambda x: pm.Normal("y", abs(x + 1e3), 1, observed=1e3),
    ],
)
def test_a_condition_or_a_curve_far_away_is_still_seen(spoil):
    assert matched(lambda: spoil(pm.Normal("x"))) is None


def test_a_held_variable_is_left():
    graph = (step := matched(schools)).graph
    mu = next(v for v in graph.variables if v.name == "mu")
    assert gaussian.match(replace(graph, held=frozenset([mu])), step.budget).names == ["theta"]


def test_an_improper_posterior_has_no_integral():
    step = matched(lambda: pm.Normal("y", pm.Flat("a") + pm.Flat("b"), 1, observed=Y))
    assert np.isnan(evaluate([step.left.node], {})[0]).all()
    assert "improper" in step.explain_failure()

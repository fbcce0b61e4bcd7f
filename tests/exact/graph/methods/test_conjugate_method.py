"""The conjugate method, against textbook updates, and on models that only look conjugate."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.methods import conjugate, gaussian

from specimens.solver.closed_form_checks import assert_consistent, condition, evaluate, outer_values
from specimens.solver.graphs import factor_graph

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COUNTS, TIMES = np.array([3, 0, 5, 2]), np.array([0.5, 1.5, 2.0, 0.7])
FLIPS, INDEX = np.array([1, 0, 0, 1]), np.array([0, 1, 1, 2])
Y = np.array([0.3, -1.2, 2.0, 0.9])
MATRIX = np.eye(4) + 0.3


def matched(build):
    """Match a model with every variable held but those whose names begin with x."""
    with pm.Model() as model:
        build()
    graph, budget = factor_graph(model)
    held = frozenset(v for v in graph.variables if not v.name.startswith("x"))
    return conjugate.match(replace(graph, held=held), budget)


def rate(name="x", **options):
    return pm.Gamma(name, 2, 3, **options)


def variance(name="x", **options):
    return pm.InverseGamma(name, 3, 2, **options)


def share(name="x", **options):
    return pm.Beta(name, 2, 3, **options)


def shares(**options):
    return pm.Dirichlet("x", [1.0, 2.0, 0.5], **options)


def coin(**options):
    return pm.Bernoulli("z", 0.5, **options)


def poisson(mean):
    pm.Poisson("y", mean, observed=COUNTS)


def binomial(p):
    pm.Binomial("y", 7, p, observed=COUNTS)


def potential(term):
    pm.Potential("term", term)


def using(variable, use):
    return use(variable)


CONJUGATE = {
    "exposure": lambda: poisson(rate() * TIMES),
    "unknown exposure": lambda: poisson(rate() * pm.LogNormal("t", shape=4)),
    "reciprocal": lambda: poisson(TIMES / variance()),
    "square of a root": lambda: poisson(pt.sqrt(rate()) ** 2),
    "sum of multiples": lambda: using(rate(), lambda x: poisson(x * TIMES + x)),
    "indexed": lambda: poisson(rate(shape=3)[INDEX]),
    "one-hot": lambda: poisson(np.eye(3)[INDEX] @ rate(shape=3)),
    "picked": lambda: poisson(rate(shape=2)[coin(shape=4)]),
    "switch": lambda: poisson(pt.switch(pm.DiscreteUniform("z", 0, 3) >= np.arange(4), rate(), rate("x2"))),
    "switch by sums": lambda: using(coin(), lambda z: poisson(z * rate() + (1 - z) * rate("x2"))),
    "half flat": lambda: poisson(pm.HalfFlat("x")),
    "potential prior": lambda: using(pm.HalfFlat("x"), lambda x: (potential(-pt.log(x) / 2), poisson(x))),
    "untransformed": lambda: poisson(rate(default_transform=None, initval=1.0)),
    "unknown prior": lambda: poisson(pm.Gamma("x", pm.LogNormal("a"), pm.LogNormal("b", shape=4), shape=4)),
    "exponential": lambda: pm.Exponential("y", pm.Exponential("x", 2), observed=TIMES),
    "exponential scale": lambda: pm.Exponential("y", scale=variance(), observed=TIMES),
    "gamma rate": lambda: pm.Gamma("y", 2.3, rate(), observed=TIMES),
    "inverse gamma scale": lambda: pm.InverseGamma("y", 2.3, rate(), observed=TIMES),
    "weibull": lambda: pm.Weibull("y", 1.7, rate() ** (-1 / 1.7), observed=TIMES),
    "pareto": lambda: pm.Pareto("y", rate(), 0.2, observed=TIMES),
    "laplace scale": lambda: pm.Laplace("y", 0.1, variance(), observed=Y),
    "precision": lambda: pm.Normal("y", pm.Normal("mu"), tau=rate(), observed=Y),
    "variance": lambda: pm.Normal("y", 1, pt.sqrt(variance(shape=3))[INDEX], observed=Y),
    "log normal": lambda: pm.LogNormal("y", 1, rate() ** -0.5, observed=TIMES),
    "covariance": lambda: pm.MvNormal("y", np.zeros(4), variance() * MATRIX, observed=Y),
    "precision matrix": lambda: pm.MvNormal("y", np.zeros(4), tau=rate() * MATRIX, observed=Y),
    "bernoulli": lambda: pm.Bernoulli("y", pm.Uniform("x"), observed=FLIPS),
    "binomial": lambda: binomial(share(shape=4)),
    "complement": lambda: binomial(1 - share()),
    "negated": lambda: binomial(-share() + 1),
    "either side": lambda: using(share(), lambda x: binomial(pt.switch(coin(shape=4), x, 1 - x))),
    "occupied": lambda: pm.Binomial("y", 7, coin(shape=4) * share(), observed=np.zeros(4)),
    "geometric": lambda: pm.Geometric("y", share(), observed=COUNTS + 1),
    "negative binomial": lambda: pm.NegativeBinomial("y", n=3, p=share(), observed=COUNTS),
    "powers": lambda: using(share(), lambda x: potential(pt.log(x**3 * (1 - x) ** 2))),
    "stacked": lambda: using(share(), lambda x: pm.Categorical("y", pt.stack([1 - x, x]), observed=FLIPS)),
    "categorical": lambda: pm.Categorical("y", shares(), observed=INDEX),
    "multinomial": lambda: pm.Multinomial("y", 5, shares(shape=(2, 3)), observed=[[1, 0, 4], [2, 2, 1]]),
    "normalised": lambda: using(shares(), lambda x: pm.Categorical("y", x / x.sum(), observed=INDEX)),
    "table": lambda: pm.Categorical("y", shares(shape=(2, 3))[coin(shape=4)], observed=INDEX),
    "two parents": lambda: pm.Categorical("y", shares(shape=(2, 2, 3))[coin(), FLIPS], observed=INDEX),
    "hidden states": lambda: pm.Categorical("z", shares(), shape=4),
    "two shares": lambda: binomial(pm.Dirichlet("x", [2.0, 3.0])[0]),
}

NOT_CONJUGATE = {
    "background": lambda: poisson(rate() * 1e12 + 1e-30),
    "location": lambda: pm.Laplace("y", rate(), 0.02, observed=TIMES),
    "square": lambda: poisson(rate() ** 2),
    "wrong side": lambda: poisson(1 / rate()),
    "sum of two": lambda: poisson(rate(shape=2).sum()),
    "product of two": lambda: using(rate(shape=2), lambda x: poisson(x[0] * x[1])),
    "product of picks": lambda: using(rate(shape=2), lambda x: poisson(x[coin()] * pt.sqrt(x[0]))),
    "threshold": lambda: potential(pt.switch(rate() > 1e90, -1.0, 0.0)),
    "scaled threshold": lambda: potential(pt.switch(rate() / 50 > 1, -1.0, 0.0)),
    "shifted threshold": lambda: potential(pt.switch(rate() - 50 > 0, -1.0, 0.0)),
    "log threshold": lambda: potential(pt.switch(pt.log(rate()) > 0, -1.0, 0.0)),
    "sign": lambda: potential(pt.sign(rate() - 50)),
    "kink": lambda: potential(-abs(pt.log(rate()))),
    "rate as a probability": lambda: pm.Bernoulli("y", rate(initval=0.5), observed=[1, 1]),
    "upper limit": lambda: pm.Uniform("y", 0, rate(initval=5.0), observed=TIMES),
    "shape": lambda: pm.Gamma("y", rate(), 1, observed=TIMES),
    "sd": lambda: pm.Normal("y", 0, variance(), observed=Y),
    "added noise": lambda: pm.Normal("y", 0, pt.sqrt(variance() + 1e-20), observed=Y),
    "jitter": lambda: pm.MvNormal("y", np.zeros(4), variance() * MATRIX + 1e-9 * np.eye(4), observed=Y),
    "scaled share": lambda: binomial(share() * (1 - 1e-9)),
    "doubled share": lambda: pm.Bernoulli("y", 2 * share(initval=0.2), observed=[1, 1]),
    "count times share": lambda: binomial(pm.DiscreteUniform("z", 1, 2) * share(initval=0.2)),
    "share as a rate": lambda: poisson(share()),
    "share threshold": lambda: potential(pt.switch(share() > 0.999999, -1.0, 0.0)),
    "one of three": lambda: binomial(shares()[0]),
    "two of three": lambda: potential(pt.log(shares()[:2].sum())),
    "column": lambda: potential(pt.log(shares(shape=(3, 3)).sum(axis=0))),
    "mixed rows": lambda: potential(pt.log(shares(shape=(2, 3))[coin(shape=3), np.arange(3)].sum())),
    "narrow transform": lambda: binomial(
        pm.Uniform("x", default_transform=pm.distributions.transforms.Interval(0.5, 1), initval=0.7)
    ),
    "ordered": lambda: poisson(
        rate(shape=4, transform=pm.distributions.transforms.ordered, initval=[2, 3, 4, 5])
    ),
    "wide uniform": lambda: binomial(pm.Uniform("x", 0, 0.9)),
}


@pytest.mark.parametrize("name", CONJUGATE)
def test_a_conjugate_model_is_taken_however_it_is_written(name):
    step = matched(CONJUGATE[name])
    assert step.names == [v.name for v in step.graph.variables if v.name.startswith("x")]
    assert_consistent(step)


@pytest.mark.parametrize("name", NOT_CONJUGATE)
def test_a_model_that_is_nearly_conjugate_is_left(name):
    assert matched(NOT_CONJUGATE[name]) is None


def test_of_two_that_multiply_only_one_is_taken():
    step = matched(lambda: poisson(rate() * rate("x2", shape=4)))
    assert step.names == ["x2"]
    assert_consistent(step)


def law_of(step, node, values=None):
    law = step.law(node)
    return law.family, *(x[0, 0] for x in evaluate(law.parameters, values or {}))


@pytest.mark.parametrize("unit", [1e-40, 1e-12, 1.0, 1e9, 1e40])
def test_the_update_is_exact_in_any_units(unit):
    step = matched(lambda: poisson(pm.Gamma("x", 2, 3 / unit) * TIMES / unit))
    family, shape, _, scale = law_of(step, step.variables[0].value)
    assert (family, shape, condition(step, {}).error) == ("gamma", 12, 0)
    assert scale / unit == pytest.approx(1 / 7.7, rel=1e-14)
    evidence = special.gammaln(12) - 12 * np.log(7.7) + 2 * np.log(3)
    evidence += (COUNTS * np.log(TIMES) - special.gammaln(COUNTS + 1)).sum()
    assert evaluate([step.left.node], {})[0].sum() == pytest.approx(evidence, abs=1e-11)


def test_laws_of_multiples_and_complements():
    def build():
        x, p, other = rate(), share("x2"), pm.Normal("other")
        poisson(x)
        pm.Bernoulli("flip", p, observed=FLIPS)
        outputs = {"wait": 2 / x, "miss": 1 - p, "none": x / x * 3, "scaled": pt.exp(other) * x}
        outputs |= {"signed": other * x, "negative": -x, "half": p / 2, "square": x**2, "shifted": x + 1}
        for name, output in outputs.items():
            pm.Deterministic(name, output)

    step = matched(build)
    outputs = step.graph.deterministics
    assert law_of(step, outputs["wait"]) == ("invgamma", 12, 0, pytest.approx(14))
    assert law_of(step, outputs["miss"]) == ("beta", 5, 4)
    assert law_of(step, outputs["none"]) == ("point", 3)
    values = dict.fromkeys(outer_values(step), np.log([[2.0]]))
    assert law_of(step, outputs["scaled"], values) == ("gamma", 12, 0, pytest.approx(2 / 7))
    assert not any(step.law(outputs[name]) for name in ["signed", "negative", "half", "square", "shifted"])


@pytest.mark.parametrize("name", ["exposure", "variance", "binomial", "multinomial"])
def test_draws_and_quantiles_fit_the_laws(name):
    step = matched(CONJUGATE[name])
    value, conditional = step.variables[0].value, condition(step, {})
    family, *parameters = law_of(step, value)
    law = getattr(stats, family)(*(np.ravel(x) for x in parameters))
    draws = nodes.flat(conditional.sample(np.random.default_rng(0), 2000)[value])[0]
    assert stats.kstest(law.cdf(draws), "uniform").pvalue.min() > 1e-3
    normals = np.linspace(-4, 4, 7)
    quantiles = conditional.transport({}, (value,), np.array([value.size - 1]), normals[None, :, None])
    np.testing.assert_allclose(law.cdf(quantiles[0])[:, -1], special.ndtr(normals), rtol=1e-8)


def test_a_broken_stick_has_the_covariance_of_the_dirichlet():
    step = matched(CONJUGATE["categorical"])
    points, weights = np.polynomial.hermite_e.hermegauss(30)
    normals = np.stack(np.broadcast_arrays(points[:, None], points, 0), axis=2).reshape(1, -1, 3)
    x = condition(step, {}).transport({}, (step.variables[0].value,), np.arange(3), normals)[0]
    covariance = np.cov(x.T, aweights=np.outer(weights, weights).ravel(), ddof=0)
    np.testing.assert_allclose(covariance, stats.dirichlet([2, 4, 1.5]).cov(), rtol=1e-6)


def test_draws_of_tiny_shapes_stay_inside_the_support():
    step = matched(lambda: (pm.Dirichlet("x", np.full(3, 1e-4)), pm.Gamma("x2", 1e-4, 1)))
    x, x2 = condition(step, {}).sample(np.random.default_rng(0), 3000).values()
    assert ((x > 0) & (x < 1)).all()
    assert (x2 > 0).all()
    np.testing.assert_allclose(x.mean(axis=1), 1 / 3, atol=0.04)


def test_the_density_of_a_huge_shape_is_nearly_normal():
    step = matched(lambda: pm.Gamma("x", 1e16, 1e16))
    x = step.variables[0]
    density = condition(step, {}).log_density(
        {x.coordinate: np.log([[1 + 1e-8]]), x.value: np.array([[1 + 1e-8]])}
    )
    assert density.item() == pytest.approx(stats.norm.logpdf(1e-8, 0, 1e-8), abs=1e-6)


def test_an_impossible_point_rules_out_only_its_group():
    step = matched(lambda: poisson(coin(shape=4) * rate(shape=4)))
    (left,) = evaluate([step.left.node], dict.fromkeys(outer_values(step), np.array([[[0, 0, 1, 1]]])))
    expected = [-np.inf, 0, *stats.nbinom.logpmf([5, 2], 2, 3 / 4)]
    np.testing.assert_allclose(left[0, 0, step.groups.of_coordinate], expected, atol=1e-12)


def test_an_improper_posterior_has_no_integral():
    step = matched(lambda: potential(pt.log(pm.HalfFlat("x")) * 3.3))
    assert np.isnan(evaluate([step.left.node], {})[0]).all()


# A scale can be integrated out after the Gaussian variables that it governs.

X = np.column_stack([np.ones(4), TIMES])


def stacked(build):
    with pm.Model() as model:
        build()
    graph, budget = factor_graph(model)
    first = gaussian.match(graph, budget)
    return first, conjugate.match(graph.after(first.variables, first.left), budget)


def regression(sd, beta):
    pm.Deterministic("beta_", beta)
    pm.Normal("y", X @ beta, sd, observed=Y)


def centred(sd):
    regression(sd, pm.Normal("beta", 1, 2 * sd, shape=2))


def non_centred(sd):
    regression(sd, 1 + 2 * sd * pm.Normal("z", shape=2))


def half_centred(sd):
    regression(sd, pt.stack([pm.Normal("a", 1, 2 * sd), 1 + 2 * sd * pm.Normal("z")]))


def multivariate(sd):
    regression(sd, pm.MvNormal("beta", np.ones(2), 4 * sd**2 * np.eye(2)))


@pytest.mark.parametrize("spelling", [centred, non_centred, half_centred, multivariate])
@pytest.mark.parametrize("sd", [lambda: pt.sqrt(variance()), lambda: 1 / pt.sqrt(pm.Gamma("x", 3, 2))])
def test_normal_inverse_gamma_regression_gives_students_t(spelling, sd):
    first, second = stacked(lambda: spelling(sd()))
    assert_consistent(second)
    evidence = stats.multivariate_t(X.sum(axis=1), (4 * X @ X.T + np.eye(4)) * 2 / 3, df=6).logpdf(Y)
    assert evaluate([second.left.node], {})[0].sum() == pytest.approx(evidence, rel=1e-12)

    precision = X.T @ X + np.eye(2) / 4
    mean = np.linalg.solve(precision, X.T @ Y + 1 / 4)
    scale = 2 + (Y @ Y + 2 / 4 - mean @ precision @ mean) / 2
    centre, spread = first.law(first.graph.deterministics["beta_"]).parameters
    assert law_of(second, centre) == ("point", pytest.approx(mean))
    family, shape, _, scales = law_of(second, nodes.elementwise("sqr", spread))
    assert (family, list(shape)) == ("invgamma", [5, 5])
    np.testing.assert_allclose(scales, scale * np.diag(np.linalg.inv(precision)))


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e9])
def test_each_group_has_its_own_mean_and_variance(unit):
    groups, y = np.arange(80) // 2, np.sin(np.arange(80))

    def build():
        sd = pt.sqrt(pm.InverseGamma("x", 3, 2 * unit**2, shape=40))
        pm.Normal("y", pm.Normal("mu", 0, sd, shape=40)[groups], sd[groups], observed=y * unit)

    _, second = stacked(build)
    family, shape, _, scale = law_of(second, second.variables[0].value)
    pairs = y.reshape(40, 2)
    assert (family, set(shape)) == ("invgamma", {4})
    np.testing.assert_allclose(scale / unit**2, 2 + ((pairs**2).sum(axis=1) - pairs.sum(axis=1) ** 2 / 3) / 2)
    assert_consistent(second)


@pytest.mark.parametrize(
    "build",
    [
        lambda: regression(pt.sqrt(variance()), pm.Normal("beta", 0, 1e9, shape=2)),
        lambda: regression(1.0, pm.Normal("beta", 0, pt.sqrt(variance()), shape=2)),
        lambda: centred(variance()),
        lambda: pm.Normal("y", pm.Flat("mu"), pt.sqrt(variance(shape=4)), observed=Y),
        lambda: using(pt.sqrt(variance()), lambda sd: regression(sd, pm.Normal("beta", sd, sd, shape=2))),
    ],
)
def test_a_scale_that_does_not_factor_out_is_left(build):
    assert stacked(build)[1] is None

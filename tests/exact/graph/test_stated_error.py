"""The stated error of quadrature must be true, and what has no answer must be refused."""

import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, optimize, stats

import bothways as bw


class Plain:
    """A law in one dimension, by SciPy's adaptive quadrature between some points."""

    def __init__(self, density, points):
        self.density, self.points = density, points
        self.total = self.integral(lambda x: 1)

    def integral(self, function, end=np.inf):
        stretches = [(a, min(b, end)) for a, b in zip(self.points, self.points[1:], strict=False) if a < end]
        return sum(
            integrate.quad(lambda x: function(x) * self.density(x), *s, epsabs=1e-15, epsrel=1e-11)[0]
            for s in stretches
        )

    def mean(self):
        return self.integral(lambda x: x) / self.total

    def std(self):
        mean = self.mean()
        return (self.integral(lambda x: (x - mean) ** 2) / self.total) ** 0.5

    def ppf(self, q):
        return optimize.brentq(
            lambda x: self.integral(lambda _: 1, x) / self.total - q, self.points[0], self.points[-1]
        )


def density_only():
    x = pm.Flat("x")
    pm.Potential("target", pt.switch((x > 0) & (x < 2), -6 * pt.log(x) - 2.475 / x, -np.inf))
    return {"x": Plain(lambda x: x**-6 * np.exp(-2.475 / x), [1e-3, 2])}, 1e-6


def edge_set_by_the_data():
    pm.Uniform("y", 0, pm.HalfFlat("top"), observed=[3, 17.0, 9])
    return {"top": stats.pareto(2, scale=17)}, 1e-6


def heavy_tails():
    pm.StudentT("x", nu=2.5, mu=1e4, sigma=0.01)
    return {"x": stats.t(2.5, 1e4, 0.01)}, 1e-6


def no_moments():
    pm.Cauchy("x", 3, 2)
    return {"x": stats.cauchy(3, 2)}, 1e-6


def too_few_data_for_a_variance():
    y = np.array([1, 2, 4, 3.5])
    pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=y)
    return {"mu": stats.t(2, y.mean(), np.sqrt(y.var() / 2))}, 1e-6


def kinks():
    y = np.array([-0.7, 0.1, 0.4, 1.3])
    pm.Laplace("y", pm.Normal("mu", 0, 5), 1, observed=y)
    return {"mu": Plain(lambda mu: np.exp(-(mu**2) / 50 - np.abs(mu - y).sum()), [-20, *y, 20])}, 1e-6


def jump():
    pm.Potential("step", pt.switch(pm.Normal("x") > 0.3, 2.0, 0.0))
    return {"x": Plain(lambda x: np.exp(-(x**2) / 2 + 2 * (x > 0.3)), [-10, 0.3, 10])}, 1e-4


def slanted_edge():
    pm.Potential("order", pt.switch(pm.Uniform("a") < pm.Uniform("b"), 0, -np.inf))
    return {"a": stats.beta(1, 2), "b": stats.beta(2, 1)}, 0.01


def distant_modes():
    pm.NormalMixture("x", w=[0.3, 0.7], mu=[-400, 900], sigma=[0.1, 3])
    density = lambda x: 3 * np.exp(-50 * (x + 400) ** 2) + 0.7 / 3 * np.exp(-((x - 900) ** 2) / 18)  # noqa: E731
    return {"x": Plain(density, [-402, -398, 860, 940])}, 1e-6


def low_spike_beside_a_mode():
    x = pm.NormalMixture("x", w=[0.01, 0.99], mu=0, sigma=[1e-3, 3])
    pm.Logistic("y", x, 0.25, observed=1.9)
    prior = lambda x: 10 * np.exp(-(x**2) / 2e-6) + 0.33 * np.exp(-(x**2) / 18)  # noqa: E731
    return {"x": Plain(lambda x: prior(x) / np.cosh(2 * (x - 1.9)) ** 2, [-9, -0.01, 0.01, 12])}, 1e-6


def aliased_frequencies():
    t = np.arange(12.0)
    y = np.sin(2.1 * t)
    pm.Normal("y", pt.sin(pm.Uniform("w", 0, 20) * t), 0.4, observed=y)
    return {
        "w": Plain(lambda w: np.exp(-((y - np.sin(w * t)) ** 2).sum() / 0.32), np.linspace(0, 20, 41))
    }, 1e-6


def funnel():
    pm.Logistic("x", 0, pt.exp(pm.Normal("v", 0, 1.5) / 2))
    return {"v": stats.norm(0, 1.5)}, 1e-6


def narrow_components():
    pm.Normal("copy", pm.Logistic("x", 0, 1), 1e-6)
    return {"copy": stats.logistic()}, 1e-6


def bound_set_by_a_variable():
    pm.Uniform("x", 0, pm.Gamma("top", 2, 1))
    return {"x": stats.expon(), "top": stats.gamma(2)}, 1e-6


def ordered():
    pm.Exponential(
        "x", 1, shape=2, default_transform=None, transform=pm.distributions.transforms.Ordered(positive=True)
    )
    return {
        "x": [stats.expon(scale=0.5), Plain(lambda x: np.exp(-x) * (1 - np.exp(-x)), [0, 5, 50])]
    }, 1e-3  # A sum, which the lines graze.


def five_skewed_dimensions():
    pm.Gumbel("a", 0, 1, shape=2), pm.Logistic("b", 0, 1), pm.LogNormal("c", 0, 0.5), pm.Weibull("d", 2.5, 2)
    laws = {"a": stats.gumbel_r(), "b": stats.logistic(), "c": stats.lognorm(0.5)}
    return {**laws, "d": stats.weibull_min(2.5, scale=2)}, 0.01


SOLVED = [
    density_only,
    edge_set_by_the_data,
    heavy_tails,
    no_moments,
    too_few_data_for_a_variance,
    kinks,
    jump,
]
SOLVED += [slanted_edge, distant_modes, aliased_frequencies, funnel, narrow_components]
SOLVED += [low_spike_beside_a_mode, bound_set_by_a_variable, ordered, five_skewed_dimensions]


@pytest.mark.parametrize("case", SOLVED)
@pytest.mark.slow
def test_the_stated_error_is_true_and_small(case):
    with pm.Model() as model:
        expected, aim = case()
    exact = bw.solve(model, max_seconds=600)
    assert exact.error <= aim
    for name, laws in expected.items():
        for i, known in enumerate(laws if isinstance(laws, list) else [laws]):
            law = exact.posterior[name].elements(np.array([i]))
            pairs = [(law.mean(), known.mean()), (law.std(), sd := known.std())]
            pairs += [(law.ppf(q), known.ppf(q)) for q in (0.05, 0.27, 0.52, 0.95)]
            scale = sd if np.isfinite(sd) else (pairs[-1][1] - pairs[2][1]) / 3.29
            for found, true in pairs:
                assert abs(found - true) <= exact.error * scale if np.isfinite(true) else np.isnan(found)


def test_a_tail_too_faint_for_the_lattice_still_denies_a_mean():
    counts = np.random.default_rng(0).negative_binomial(1, 1 / 6, 200)
    with pm.Model() as model:
        pm.NegativeBinomial("y", mu=5, alpha=pm.HalfCauchy("alpha", 1), observed=counts)
        pm.Deterministic("ratio", 1 / pm.Normal("x", 20, 1))
    exact = bw.solve(model)
    assert np.isnan(exact.posterior["alpha"].mean()) and np.isnan(exact.posterior["ratio"].mean())
    assert exact.posterior["ratio"].median() == pytest.approx(1 / 20, abs=1e-7)
    assert "moments of alpha" in exact.untested[0]


def test_swapped_labels_get_equal_mass():
    y = np.repeat([-3.0, 4.0], 15) + np.sin(np.arange(30))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 10, shape=2)[pm.Bernoulli("label", 0.5, shape=30)], 1, observed=y)
    exact = bw.solve(model)
    assert np.abs(exact.posterior["label"].mean() - 0.5).max() <= exact.error <= 1e-6


def separated_data():
    pm.Bernoulli("y", logit_p=pm.Flat("x") * np.array([-1, 1, 2.0]), observed=[0, 1, 1])


def only_a_sum_is_known():
    pm.Poisson("y", pt.exp(pm.Flat("x") + 2.3 * pm.Flat("other")), observed=[3, 4])


def collinear():
    pm.Normal(
        "y", np.outer([1, 2, 3], [1, 0.3]) @ pm.Flat("x", shape=2), pm.HalfNormal("s"), observed=[1, 2, 4]
    )


def flat_on_a_log_scale():
    pm.Normal("y", pm.Normal("effect", 0, pt.exp(pm.Flat("x")), shape=4), 1, observed=[9, -12, 4, 15])


def faint_plateau():
    pm.NegativeBinomial("y", mu=5, alpha=pm.HalfFlat("x"), observed=[0, 0, 1, 22, 0, 14, 3] * 20)


def haldane():
    x = pm.Uniform("x")
    pm.Potential("prior", -pt.log(x) - pt.log1p(-x))
    pm.Binomial("y", 5, x, observed=5)


def no_data():
    pm.Flat("x")


@pytest.mark.parametrize(
    "case",
    [separated_data, only_a_sum_is_known, collinear, flat_on_a_log_scale, faint_plateau, haldane, no_data],
)
@pytest.mark.slow
def test_an_improper_posterior_is_refused_by_name(case):
    with pm.Model() as model:
        case()
    with pytest.raises(bw.Intractable, match="improper") as refusal:
        bw.solve(model)
    assert " x" in str(refusal.value)


def many_dimensions():
    pm.Bernoulli("y", logit_p=pm.Normal("beta", shape=200).sum(), observed=1)


def many_states():
    pm.Normal("y", pm.Bernoulli("on", 0.5, shape=60).prod(), 1, observed=0.3)


def impossible():
    pm.Binomial("y", pm.Bernoulli("n", 0.5), 0.5, observed=3)


def random_density():
    pm.Potential("noise", pm.Normal("x") * pm.Normal.dist())


def changing_shape():
    pm.Potential("head", pt.as_tensor(np.arange(5.0))[: pm.DiscreteUniform("k", 1, 4)].sum())


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (many_dimensions, r"200 continuous dimensions.*beta \(200\)"),
        (many_states, r"10\^18 joint states.*on \(60\)"),
        (impossible, "impossible.*look at y"),
        (random_density, "noise: it draws random numbers"),
        (changing_shape, "head: the shape of an array"),
    ],
)
def test_other_refusals_name_what_is_in_the_way(case, message):
    with pm.Model() as model:
        case()
    with pytest.raises(bw.Intractable, match=message):
        bw.solve(model)


def test_the_limits_apply(monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=3000).cumsum(), 1, observed=np.zeros(3000))
    with pytest.raises(bw.Intractable, match="max_bytes=1e"):
        bw.solve(model, max_bytes=1e7)
    with pytest.raises(bw.BothwaysError, match="max_seconds must be a positive number"):
        bw.solve(model, max_seconds=-1)
    ticks = iter(range(10**9))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    with pytest.raises(bw.Intractable, match="max_seconds=20"):
        bw.solve(model, max_seconds=20)


def test_an_ordered_pair_has_accurate_quantiles():
    with pm.Model() as model:
        pm.Normal("x", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
    exact = bw.solve(model)
    assert exact.error <= 1e-6
    assert exact.posterior["x"].cdf(0.3)[1] == pytest.approx(stats.norm.cdf(0.3) ** 2, abs=exact.error)


def test_a_variance_that_converges_slowly_but_surely_is_given():
    with pm.Model() as model:
        pm.MvStudentT("x", nu=2.5, mu=np.zeros(2), scale=np.array([[1, 0.5], [0.5, 1]]))
    exact = bw.solve(model)
    assert exact.posterior["x"].std() == pytest.approx(5**0.5, rel=exact.error)


@pytest.mark.slow
def test_a_density_that_grows_without_bound_is_refused():
    with pm.Model() as model:
        pm.Potential("product", pm.Normal("a") * pm.Gamma("x", 2, 5))
    with pytest.raises(bw.Intractable):
        bw.solve(model)


def test_a_count_truncated_far_into_its_tail():
    with pm.Model() as model:
        pm.Truncated("n", pm.Poisson.dist(3), lower=12)
    mean = stats.poisson(3).expect(lb=12, ub=99, conditional=True)
    assert bw.solve(model).posterior["n"].mean() == pytest.approx(mean, abs=1e-8)

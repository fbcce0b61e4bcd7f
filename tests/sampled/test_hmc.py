"""The samplers for continuous models: which one runs, and that each can be trusted."""

import math
import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bothways as bw
from bothways._model.evaluation import interpreting
from bothways._model.target import ModelTarget
from bothways._sampled import hmc, libraries
from bothways._sampled.sampling import sampling_of
from bothways._sampled.whitening import Whitened

from specimens.problems import MIDGE, MODELS

PROBLEMS = {path.stem: bw.load(path) for path in sorted(MODELS.glob("*.toml"))}
CONTINUOUS = [name for name, problem in PROBLEMS.items() if not isinstance(problem, bw.Network)]


def sampling(model, sampler="auto"):
    """As for a claim about a model."""
    return sampling_of(bw.Claim(model, log_evidence=0), sampler, None)


def run(sampler, draws=200, **options):
    return sampler(draws=draws, chains=4, rng=np.random.default_rng(1), **options)


@pytest.mark.parametrize(
    ("sampler", "words"), [("hmc", "HMC"), ("pymc", "PyMC's NUTS"), ("nutpie", "nutpie")]
)
@pytest.mark.parametrize("name", CONTINUOUS)
@pytest.mark.slow
def test_every_sampler_agrees_on_every_continuous_model(name, sampler, words, monkeypatch):
    if sampler == "nutpie":
        pytest.importorskip("nutpie")
    monkeypatch.setattr(libraries, "TUNE", 300)
    options = {"tolerance": 0.5, "draws": 600, "chains": 2, "max_seconds": math.inf}
    report = bw.check(PROBLEMS[name], sampler=sampler, seed=1, **options)
    report.require_agreement()
    assert words in report.settings["sampler"]


@pytest.mark.slow
def test_pymc_samples_a_bare_model_and_confirms_what_hmc_finds():
    with pm.Model() as model:
        pm.Normal("x", 3, 2)
    bare, claimed = sampling_of(model, "auto", None), sampling(model)
    assert run(bare.draw, 20).sampler == "PyMC's NUTS" and bare.confirm is None
    assert "HMC" in run(claimed.draw).sampler
    confirmed = run(claimed.confirm)
    assert "PyMC's NUTS" in confirmed.sampler
    assert confirmed.posterior["x"].std() == pytest.approx(2, rel=0.2)


def test_pymcs_chains_are_cut_to_one_length_by_the_deadline(monkeypatch):
    source = sampling_of(MIDGE, "auto", None)
    run(source.draw)
    ticks = iter(range(10**6))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    chains, draws = run(source.confirm, 10_000, deadline=5000).shape
    assert chains == 4 and 0 < draws < 1000


def mirrored(link, *, others=0, discrete=False, prior_mean=3):
    """If the link forgets the sign, mu has a mode near 5 and another near -5."""
    with pm.Model() as model:
        pm.Normal("y", link(pm.Normal("mu", prior_mean, 10)), 0.5, observed=[5.0] * 4)
        if others:
            pm.Normal("others", shape=others)
        if discrete:
            pm.Bernoulli("coin", 0.5)
    return model


@pytest.mark.parametrize(
    ("link", "others", "prior_mean", "centres"),
    [
        (abs, 100, 3, {-5, 5}),
        (lambda mu: mu**2 / 5, 0, 0, {-5, 5}),
        (lambda mu: abs(mu + 4), 40, 3, {-9, 1}),
        (lambda mu: mu, 40, 3, {5}),
    ],
)
def test_every_mode_is_explored(link, others, prior_mean, centres):
    points = sampling(mirrored(link, others=others, prior_mean=prior_mean)).explore(
        60, np.random.default_rng(1)
    )
    distances = np.abs(points["mu"][:, None] - list(centres))
    assert (distances.min(axis=0) < 0.2).all() and (distances.min(axis=1) < 3).all()


def test_a_prior_whose_draws_underflow_does_not_stop_the_search():
    with pm.Model() as model:
        sd = pt.sqrt(pm.InverseGamma("variance", 0.001, 0.001))
        pm.Normal("y", pm.Normal("mu", 0, 1e7), sd, observed=np.linspace(4, 6, 50))
    assert np.median(sampling(model).explore(20, np.random.default_rng(1))["mu"]) == pytest.approx(5, abs=0.1)


def test_both_labellings_of_a_mixture_are_explored():
    y = np.random.default_rng(0).normal([10, 30], [1, 3], (20, 2)).ravel()
    with pm.Model() as model:
        pm.NormalMixture(
            "y", [0.5, 0.5], pm.Normal("m", 0, 10, shape=2), pm.HalfNormal("s", shape=2), observed=y
        )
    first, second = sampling(model).explore(20, np.random.default_rng(1))["m"].T
    assert (first > second + 10).any() and (second > first + 10).any()


@pytest.mark.slow
def test_chains_start_on_each_mode_and_are_not_trusted_to_weigh_them(monkeypatch):
    monkeypatch.setattr(libraries, "TUNE", 50)
    draws = run(sampling(mirrored(abs, others=40), "pymc").draw, 20)
    assert set(draws.posterior["mu"].mean(axis=1).round()) == {-5, 5}
    assert "separated modes" in draws.trouble


@pytest.mark.slow
def test_modes_that_chains_cross_and_modes_without_mass_are_no_trouble(monkeypatch):
    monkeypatch.setattr(libraries, "TUNE", 200)
    with pm.Model() as crossed:
        pm.NormalMixture("x", [0.5, 0.5], [-1.7, 1.7], 1)
    with pm.Model() as slight:
        pm.NormalMixture("x", [1e-12, 1 - 1e-12], [0, 30], 1, initval=0.0)
    assert run(sampling(crossed).draw).trouble == ""
    draws = run(sampling(slight).draw)
    assert draws.trouble == "" and draws.posterior["x"].mean() == pytest.approx(30, abs=0.2)


def test_a_mirrored_mode_is_noticed_where_no_peak_can_be_found():
    from bothways._sampled import modes

    def trouble(logp):
        rng = np.random.default_rng(1)
        return modes.missed_mode_warning(logp, rng.normal([5, 0], 0.3, (1000, 2)), np.ones(2, bool), rng)

    assert "no chain reached" in trouble(lambda x: stats.norm([5, 0], 0.3).logpdf(abs(x)).sum(axis=1))
    assert trouble(lambda x: stats.norm([5, 0], 0.3).logpdf(x).sum(axis=1)) == ""


def test_a_singular_matrix_rejects_its_proposal_alone():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("cut", 0 * x + pt.linalg.inv(pt.eye(2) * pt.switch(x > 6, 0.0, 1.0))[0, 0])
    draws = run(sampling(model).draw, 1000).posterior["x"]
    assert draws.std() == pytest.approx(1, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "law"),
    [
        (
            bw.GammaPoisson([0], exposure=[1e6], prior_shape=0.002, prior_rate=1),
            stats.gamma(0.002, scale=1e-6),
        ),
        (bw.BetaBinomial(0, 500, prior_alpha=0.05, prior_beta=0.05), stats.beta(0.05, 500.05)),
    ],
)
def test_a_posterior_piled_against_an_edge_is_sampled_by_hmc(problem, law):
    draws = run(sampling_of(problem, "hmc", None).draw, 2000)
    (values,), levels = draws.posterior.values(), np.array([0.4, 0.7, 0.95])
    np.testing.assert_allclose((values[..., None] <= law.ppf(levels)).mean(axis=(0, 1)), levels, atol=0.03)


def test_a_minibatch_model_is_not_sampled():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=pm.Minibatch(np.arange(50.0), batch_size=5), total_size=50)
    with pytest.raises(bw.BothwaysError, match="logp of y is random"):
        bw.sample(model, seed=1)


def test_sample_keeps_labels_and_data():
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        rate = pm.Gamma("rate", pm.Data("shape", 2.0), 1, dims="site")
        pm.Poisson("count", rate, observed=[0, 30], dims="site")
    draws = bw.sample(model, sampler="hmc", seed=1, draws=200)
    assert float(draws["posterior"]["rate"].sel(site="south").mean()) == pytest.approx(16, abs=1)
    assert draws["observed_data"]["count"].sel(site="south") == 30 and draws["constant_data"]["shape"] == 2


def test_the_refusal_of_too_many_draws_names_a_number_that_fits():
    from bothways._pipeline.sample import refuse_if_large

    with pytest.raises(bw.TooLarge, match="at most 333 in each"):
        refuse_if_large(334, 3, 1000)
    refuse_if_large(333, 3, 1000)


@pytest.mark.parametrize(("always_accept", "verdict"), [(False, "agree"), (True, "disagree")])
def test_the_metropolis_test_keeps_a_badly_whitened_chain_exact(always_accept, verdict, monkeypatch):
    if always_accept:
        chosen = hmc._chosen
        monkeypatch.setattr(hmc, "_chosen", lambda _, new, old: chosen(abs(new[0][:, 0]) < 4, new, old))

    def log_gamma(x):
        return 3 * x[:, 0] - np.exp(x[:, 0]), 3 - np.exp(x)

    frame = Whitened(log_gamma, np.array([0.7]), np.array([[0.8]]))
    with np.errstate(all="ignore"):
        z, _ = hmc.Hmc(frame, 1).sample(4000, 8, np.random.default_rng(0), math.inf)
    problem = bw.GammaPoisson([], prior_shape=3, prior_rate=1)
    assert bw.compare(problem, {"rate": np.exp(frame.position(z))}).verdict == verdict


@pytest.mark.parametrize(
    ("wrong_density", "verdict"), [(None, "agree"), ("_log_normal", "disagree"), ("_log_cauchy", "disagree")]
)
def test_the_kickless_kernel_is_exact_on_a_posterior_that_is_not_normal(wrong_density, verdict, monkeypatch):
    if wrong_density:
        right = getattr(hmc, wrong_density)
        monkeypatch.setattr(hmc, wrong_density, lambda z: 0.2 * right(z))

    def gamma(x):
        return stats.gamma(3).logpdf(x[:, 0]), 2 / x - 1

    frame = Whitened(gamma, np.array([2.0]), np.array([[2.0]]))
    with np.errstate(all="ignore"):
        z, statistics = hmc.KicklessHmc(frame).sample(4001, 8, np.random.default_rng(0), math.inf)
    rate = frame.position(z)
    assert not statistics["diverging"].any()  # A proposal outside the support is only rejected.
    np.testing.assert_allclose(statistics["lp"], stats.gamma(3).logpdf(rate[..., 0]))
    assert bw.compare(bw.GammaPoisson([], prior_shape=3, prior_rate=1), {"rate": rate}).verdict == verdict


@pytest.mark.parametrize(("problem", "is_normal"), [(MIDGE, True), (bw.BetaBinomial(400, 1000), False)])
def test_only_a_normal_posterior_is_sampled_without_kicks(problem, is_normal):
    assert ("exact trajectories" in run(sampling_of(problem, "auto", None).draw).sampler) == is_normal


def test_pymc_can_start_at_a_given_point_under_an_lkj_prior(monkeypatch):
    monkeypatch.setattr(libraries, "TUNE", 2)
    with pm.Model() as model:
        pm.LKJCholeskyCov("packed", n=2, eta=1, sd_dist=pm.HalfNormal.dist(), compute_corr=False)
    target = ModelTarget(model, keep=None, aliases={})
    starts = [target.compiled.split(np.array([0.1, 0.2, 0.3]))]
    with interpreting():
        draws = libraries.by_pymc(target, draws=3, chains=1, seed=1, deadline=np.inf, starts=starts)
    assert draws.posterior["packed"].shape == (1, 3, 3)

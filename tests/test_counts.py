import math

import numpy as np
import pytest
from scipy import integrate, stats
from specimens import MODELS

import bothways as bw


def test_placenta_previa():
    p = bw.solve(bw.load(MODELS / "beta_binomial.toml")).posterior["p"]
    found = p.mean(), p.std(), *p.interval(0.95)
    assert found == pytest.approx((0.446028513, 0.015854343, 0.415065492, 0.477199771), abs=1e-9)


def test_binomial_evidence_and_predictive_match_quadrature():
    exact = bw.solve(bw.BetaBinomial([3, 0], [5, 2], prior_alpha=2, prior_beta=3))

    def joint(p):
        return stats.beta.pdf(p, 2, 3) * stats.binom.pmf([3, 0], [5, 2], p).prod()

    evidence = integrate.quad(joint, 0, 1)[0]
    assert exact.log_evidence == pytest.approx(math.log(evidence))
    predicted = integrate.quad(lambda p: stats.binom.pmf(2, 6, p) * joint(p), 0, 1)[0] / evidence
    assert exact.predictive(trials=6).pmf(2) == pytest.approx(predicted)
    assert (exact.mle["p"], exact.map["p"]) == pytest.approx((3 / 7, 4 / 10))


@pytest.mark.parametrize("prior", [{"prior_rate": 4}, {"prior_scale": 0.25}])
def test_poisson_evidence_and_predictive_match_quadrature(prior):
    exact = bw.solve(bw.GammaPoisson([2, 5], exposure=[0.5, 3], prior_shape=3, **prior))

    def joint(rate):
        return stats.gamma.pdf(rate, 3, scale=0.25) * stats.poisson.pmf([2, 5], [rate / 2, 3 * rate]).prod()

    evidence = integrate.quad(joint, 0, 30)[0]
    assert exact.log_evidence == pytest.approx(math.log(evidence))
    predicted = integrate.quad(lambda rate: stats.poisson.pmf(1, 2 * rate) * joint(rate), 0, 30)[0] / evidence
    assert exact.predictive(exposure=2).pmf(1) == pytest.approx(predicted)
    assert (exact.mle["rate"], exact.map["rate"]) == pytest.approx((2, 9 / 7.5))


@pytest.mark.parametrize(
    "problem",
    [
        bw.BetaBinomial(0, 10, prior_alpha=0.5, prior_beta=0.5),
        bw.BetaBinomial(10, 10),
        bw.BetaBinomial([], []),
        bw.BetaBinomial(3, 10**7),
        bw.BetaBinomial(np.arange(3000) % 3, 4),
        bw.GammaPoisson([0, 0], prior_shape=0.5, prior_rate=0.1),
        bw.GammaPoisson([10**7], prior_shape=1, prior_scale=1e8),
        bw.GammaPoisson(np.arange(3000) % 5, prior_shape=1, prior_rate=1),
    ],
    ids=["none", "all", "no data", "rare", "long", "zeros", "huge", "many"],
)
def test_check_agrees_at_the_edges(problem):
    bw.check(problem, seed=1).require_agreement()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: bw.BetaBinomial([1, 5], [4, 4]), "row 2 .* more successes than trials"),
        (lambda: bw.BetaBinomial(1.5, 4), "counts are 0, 1, 2"),
        (lambda: bw.GammaPoisson([-1], prior_shape=1, prior_rate=1), "counts are 0, 1, 2"),
        (lambda: bw.GammaPoisson([1], prior_shape=1), "exactly one of prior_rate and prior_scale"),
        (lambda: bw.GammaPoisson([1], prior_shape=1, prior_rate=1, exposure=0), "exposure must be positive"),
    ],
)
def test_bad_input_names_its_cause(make, words):
    with pytest.raises(bw.BothwaysError, match=words):
        make()

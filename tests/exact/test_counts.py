import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy import integrate, stats

import bothways as bw
from bothways._exact.gammas import log_rising

from specimens.problems import MODELS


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


@pytest.fixture
def long_decimals():
    with localcontext(prec=200):
        yield


def log_gamma(x):
    """In long decimals, where nothing cancels. It is right to 1e-15."""
    z = Decimal(x) + 50
    series = 1 / (12 * z) - 1 / (360 * z**3) + 1 / (1260 * z**5) + Decimal(math.log(2 * math.pi) / 2)
    return (z - Decimal("0.5")) * z.ln() - z + series - math.prod(Decimal(x) + i for i in range(50)).ln()


def log_beta(a, b):
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


@pytest.mark.parametrize("size", [0, 10, 1e4, 1e9, 1e15])
@pytest.mark.parametrize("strength", [1e-140, 1e-3, 1, 40, 1e8, 1e15, 1e140])
@pytest.mark.parametrize("p", [1e-9, 0.3, 1 - 1e-9])
def test_the_log_evidence_keeps_its_digits_at_any_size(size, strength, p, long_decimals):
    rng, trials = np.random.default_rng(0), np.array([size, size // 3], int)
    seen, a, b = rng.binomial(trials, p), Decimal(strength * p), Decimal(strength * (1 - p))
    rows, total = list(zip(seen.tolist(), trials.tolist(), strict=True)), int(seen.sum())
    right = log_beta(a + total, b + int(trials.sum()) - total) - log_beta(a, b)
    right -= sum(Decimal(n + 1).ln() + log_beta(k + 1, n - k + 1) for k, n in rows)
    found = bw.solve(bw.BetaBinomial(seen, trials, prior_alpha=float(a), prior_beta=float(b))).log_evidence
    close = {"abs": 1e-11 + 1e-15 * size**0.5}  # The last bit of an argument moves the answer that much.
    assert found == pytest.approx(float(right), **close)

    rate = Decimal(strength)
    right = log_gamma(a + total) - log_gamma(a) + a * rate.ln()
    right -= (a + total) * (rate + int(trials.sum()) + 2).ln()
    right += sum(k * Decimal(n + 1).ln() - log_gamma(k + 1) for k, n in rows)
    problem = bw.GammaPoisson(seen, exposure=trials + 1, prior_shape=float(a), prior_rate=strength)
    assert bw.solve(problem).log_evidence == pytest.approx(float(right), **close)
    right = log_gamma(a + total) - log_gamma(a)
    assert log_rising(float(a), total) == pytest.approx(float(right), rel=1e-14, abs=1e-12)


@pytest.mark.parametrize("strength", [1e11, 1e15, 1e100])
def test_under_a_very_tight_prior_the_predictive_is_the_likelihood(strength):
    coin = bw.solve(bw.BetaBinomial(3, 10, prior_alpha=strength, prior_beta=strength)).predictive(trials=10)
    events = bw.solve(bw.GammaPoisson([3], prior_shape=2 * strength, prior_rate=strength)).predictive()
    for found, right in ((coin, stats.binom(10, 0.5)), (events, stats.poisson(2))):
        assert (found.mean(), found.var()) == pytest.approx((right.mean(), right.var()), rel=1e-8)
        for method in ("pmf", "logpmf", "cdf"):
            assert getattr(found, method)(range(9)) == pytest.approx(
                getattr(right, method)(range(9)), rel=1e-8
            )


def test_rare_successes_are_predicted_as_events_are():
    predictive = bw.solve(bw.BetaBinomial(3, 10**12)).predictive(trials=10**12)
    assert predictive.pmf(range(6)) == pytest.approx(stats.nbinom(4, 0.5).pmf(range(6)), rel=1e-9)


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
@pytest.mark.slow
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

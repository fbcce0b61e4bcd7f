import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bothways as bw

from specimens.problems import MIDGES, MODELS


def integral(function, centre, width):
    return integrate.quad(function, centre - 12 * width, centre + 12 * width, epsabs=0, epsrel=1e-11)[0]


def test_hoffs_midges():
    exact = bw.solve(bw.load(MODELS / "gaussian_mean.toml"))
    mu = exact.posterior["mu"]
    found = mu.mean(), mu.std(), exact.predictive().std(), exact.log_evidence
    assert found == pytest.approx((1.8046428, 0.0432883, 0.1370178, 3.0031731), abs=5e-8)
    assert exact.mle["mu"] == pytest.approx(np.mean(MIDGES))
    assert exact.map["mu"] == mu.mean()


def test_hoffs_midges_with_unknown_variance():
    exact = bw.solve(bw.load(MODELS / "gaussian_unknown_variance.toml"))
    assert exact.posterior["mu"].mean() == pytest.approx(1.814)
    assert exact.posterior["mu"].interval(0.95) == pytest.approx((1.72678, 1.90122), abs=5e-6)
    assert exact.posterior["variance"].mean() == pytest.approx(10 * 0.015324 / 8)


def test_bolstads_trout():
    mu = bw.solve(bw.GaussianMean([32] * 12, noise_sd=2, prior_mean=30, prior_sd=4)).posterior["mu"]
    assert (mu.mean(), mu.std()) == pytest.approx((31.9591836735, 0.571428571429), rel=1e-11)


@pytest.mark.parametrize("seed", range(8))
def test_evidence_and_predictive_match_quadrature(seed):
    rng = np.random.default_rng(seed)
    data, (sd, prior_sd), new = rng.normal(size=seed), rng.uniform(0.3, 3, 2), rng.normal()
    exact = bw.solve(bw.GaussianMean(data, noise_sd=sd, prior_mean=0.4, prior_sd=prior_sd))
    span = exact.map["mu"], exact.posterior["mu"].std()

    def joint(mu):
        return stats.norm.pdf(mu, 0.4, prior_sd) * stats.norm.pdf(data, mu, sd).prod()

    evidence = integral(joint, *span)
    assert exact.log_evidence == pytest.approx(math.log(evidence), abs=1e-9)
    predicted = integral(lambda mu: stats.norm.pdf(new, mu, sd) * joint(mu), *span) / evidence
    assert exact.predictive().pdf(new) == pytest.approx(predicted, rel=1e-9)


def test_unknown_variance_evidence_is_the_product_of_one_step_predictives():
    prior = {"prior_mean": 1.9, "prior_sd": 2, "variance_shape": 1.5, "variance_scale": 0.02}
    steps = [
        bw.solve(bw.GaussianMean(MIDGES[:i], **prior)).predictive().logpdf(x) for i, x in enumerate(MIDGES)
    ]
    assert bw.solve(bw.GaussianMean(MIDGES, **prior)).log_evidence == pytest.approx(sum(steps))


def test_no_data_leaves_the_prior_and_no_ml_estimate():
    exact = bw.solve(bw.GaussianMean([], noise_sd=1, prior_mean=2, prior_sd=3))
    assert (exact.posterior["mu"].mean(), exact.posterior["mu"].std()) == pytest.approx((2, 3))
    assert exact.log_evidence == pytest.approx(0, abs=1e-15)
    with pytest.raises(bw.BothwaysError, match="no data"):
        _ = exact.mle


def test_a_flat_prior_gives_the_ml_estimate_and_no_evidence():
    exact = bw.solve(bw.GaussianMean([1, 2, 6], noise_sd=3))
    assert (exact.map["mu"], exact.posterior["mu"].var(), exact.log_evidence) == (3, pytest.approx(3), None)
    with pytest.raises(bw.BothwaysError, match="no posterior"):
        bw.solve(bw.GaussianMean([], noise_sd=3))


def test_an_offset_of_1e9_changes_nothing_else():
    small = np.random.default_rng(0).normal(0, 1e-3, 50) + 1e9 - 1e9
    near, far = (
        bw.solve(bw.GaussianMean(small + c, noise_sd=1e-3, prior_mean=c, prior_sd=1)) for c in (0, 1e9)
    )
    assert far.log_evidence == pytest.approx(near.log_evidence, abs=1e-9)
    assert far.map["mu"] - 1e9 == pytest.approx(near.map["mu"], abs=3e-7)


@pytest.mark.parametrize(
    "arguments",
    [
        {"data": [], "noise_sd": 1, "prior_sd": 2},
        {"data": [3.0], "noise_sd": 1, "prior_sd": 2},
        {"data": [3.0, 4.0], "noise_sd": 1},
        {"data": 1e9 + np.linspace(0, 3e-3, 20), "noise_sd": 1e-3, "prior_mean": 1e9, "prior_sd": 1},
        {"data": 1e9 + np.linspace(0, 3e-3, 20), "noise_sd": 1e-3, "prior_sd": 1e10},
        {"data": [], "variance_shape": 3, "variance_scale": 2, "prior_sd": 1},
        {"data": [1.0], "variance_shape": 0.5, "variance_scale": 0.5, "prior_sd": 1},
        {"data": np.linspace(0, 1, 5000), "variance_shape": 1, "variance_scale": 1},
    ],
    ids=["no data", "one point", "flat", "1e9", "1e9, far prior", "prior only", "heavy tails", "long"],
)
@pytest.mark.slow
def test_check_agrees_at_the_edges(arguments):
    bw.check(bw.GaussianMean(**arguments), seed=1).require_agreement()


def test_ten_million_points_enter_the_model_as_a_few_sums():
    problem = bw.GaussianMean(np.random.default_rng(0).normal(5, 2, 10**7), noise_sd=2, prior_sd=10)
    assert all(variable.get_value().size == 1 for variable in bw.build_model(problem).data_vars)
    report = bw.check(problem, seed=1)
    report.require_agreement()
    assert report.density["log_evidence"] == pytest.approx(bw.solve(problem).log_evidence, abs=1e-5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"data": [1, math.nan]}, "row 2 .* missing"),
        ({"data": pd.Series([1, None], index=["a", "b"])}, r"row 2 \(index b\) has a missing"),
        ({"data": [1, math.inf]}, "finite"),
        ({"data": [[1, 2], [3, 4]]}, "one column"),
        ({"data": ["one"]}, "must be numbers"),
        ({"noise_sd": 0}, "noise_sd must be positive"),
        ({"prior_sd": -1}, "prior_sd must be positive"),
        ({"noise_sd": None}, "either noise_sd"),
        ({"variance_shape": 1, "variance_scale": 1}, "either noise_sd"),
    ],
)
def test_bad_input_names_its_cause(arguments, words):
    with pytest.raises(bw.BothwaysError, match=words):
        bw.GaussianMean(**{"data": [1.0], "noise_sd": 1, **arguments})


def test_a_problem_keeps_its_own_copy_of_the_data():
    data = np.ones(3)
    problem = bw.GaussianMean(data, noise_sd=1)
    data[0] = 7
    assert problem.data.tolist() == [1, 1, 1]
    assert not problem.data.flags.writeable


def test_solving_imports_neither_pymc_nor_arviz_nor_matplotlib():
    script = f"""
import sys, pathlib, bothways as bw
for path in pathlib.Path({str(MODELS)!r}).glob("*.toml"):
    str(bw.solve(bw.load(path)))
print(sorted({{"pymc", "pytensor", "arviz", "matplotlib", "numba"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"

"""The verdict on synthetic draws. benchmarks/verdict_rates.py measures the same scenarios at length."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw

from specimens import verdict_scenarios
from specimens.problems import ASIA, FRED, MIDGE, ar1, midge_draws

ALLOWED = {
    "right": {"agree", "inconclusive"},
    "wrong": {"disagree"},
    "at tolerance": {"disagree", "inconclusive"},
    "suspect": {"inconclusive"},  # Wrong, but such draws alone prove nothing.
    "broken": {"inconclusive"},
}


@pytest.mark.parametrize("scenario", verdict_scenarios.SYNTHETIC)
@pytest.mark.slow
def test_the_verdict_in_each_scenario(scenario):
    runs = 2 if "1,000" in scenario or "joint" in scenario else 15
    seen = {verdict_scenarios.one(scenario, seed) for seed in range(runs)}
    assert seen <= ALLOWED[scenario.partition(":")[0]]


@pytest.mark.parametrize("rho", [-0.5, 0, 0.5])
def test_ordinary_right_draws_agree(rho):
    report = bw.compare(MIDGE, midge_draws(ar1(0, rho)))
    assert (report.verdict, bool(report)) == ("agree", True)
    assert report.bound == report.table.bound.max() <= 0.2


def test_the_ess_allows_for_autocorrelation():
    row = bw.compare(MIDGE, midge_draws(ar1(0, 0.8, (4, 20_000)))).table.loc["mean of mu"]
    assert row.ess == pytest.approx(80_000 * 0.2 / 1.8, rel=0.15)


def test_too_few_draws_are_told_how_many_to_take():
    report = bw.compare(MIDGE, midge_draws(ar1(0, 0.5, (4, 150))))
    assert (report.verdict, bool(report)) == ("inconclusive", False)
    wanted = int(report.advice.split()[2].replace(",", ""))
    assert wanted < 3000
    bw.compare(MIDGE, midge_draws(ar1(1, 0.5, (4, wanted)))).require_agreement()


def with_nan(z):
    z[2, 500] = np.nan
    return z


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (np.zeros_like, "never changed state"),
        (lambda z: z * [[1], [1], [0], [1]], "never moved in chain 2"),
        (with_nan, "NaN"),
        (lambda z: z[:, :5], "too few"),
        (lambda z: z[[0, 1, 2, 0]], "identical"),
        (lambda z: np.sort(z.ravel()).reshape(z.shape), "not mixed"),
        (lambda z: np.sort(z.ravel())[None], "not mixed"),
    ],
)
def test_unhealthy_chains_are_inconclusive_with_the_reason(spoil, words):
    report = bw.compare(MIDGE, midge_draws(spoil(ar1(0, 0))))
    assert report.verdict == "inconclusive"
    assert words in report.reason


def test_the_right_mean_and_variance_with_the_wrong_tails_disagree():
    uniform = stats.norm.cdf(ar1(0, 0)) - 0.5
    table = bw.compare(MIDGE, midge_draws(uniform * 12**0.5)).table
    assert set(table.status[["mean of mu", "variance of mu"]]) == {"confirmed"}
    assert "contradicted" in set(table.status)


def exact_draws(network, shape=(4, 1000)):
    names = [name for name in network.variables if name not in network.evidence]
    joint = bw.solve(network).joint(*names).to_numpy()
    cells = np.random.default_rng(0).choice(joint.size, shape, p=joint.ravel())
    return dict(zip(names, np.unravel_index(cells, joint.shape), strict=True))


def test_one_visit_to_an_impossible_state_disagrees():
    network = FRED.given(Radio="yes")
    draws = exact_draws(network)
    bw.compare(network, draws).require_agreement()
    draws["Earthquake"][0, 0] = 1
    assert bw.compare(network, draws).verdict == "disagree"


def test_chains_trapped_by_an_or_node_never_agree():
    report = bw.compare(ASIA, exact_draws(ASIA.given(either="no")) | {"either": np.ones((4, 1000), int)})
    assert report.verdict != "agree"
    assert "blocked sampler" in report.advice


@pytest.mark.slow
def test_thousands_of_quantities_print_as_one_screen():
    with pm.Model() as model:
        pm.Normal("x", shape=400)
    draws = {"x": np.random.default_rng(0).normal(size=(4, 500, 400))}
    report = bw.compare(bw.Claim(model, {"x": stats.norm(np.zeros(400))}), draws)
    lines = str(report).splitlines()
    assert (len(report.table), lines[0][:5]) == (3600, "Agree")
    assert len(lines) <= 24 and max(map(len, lines)) <= 110

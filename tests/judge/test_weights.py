"""Weighted, resampled and rounded draws, and ensembles."""

import numpy as np
import pytest
from scipy import signal, stats

import bothways as bw
from bothways._core.draws import Draws
from bothways._judge import weights
from bothways._judge.estimates import effective_sizes

from specimens.problems import MIDGE, ar1, midge_draws

Z = 0.5 + 1.5 * ar1(0, 0)
LOGS = stats.norm.logpdf(Z) - stats.norm.logpdf(Z, 0.5, 1.5)


def test_everything_in_a_report_honours_the_weights(tmp_path):
    draws, exact = midge_draws(Z), bw.solve(MIDGE).posterior["mu"]
    assert bw.compare(MIDGE, draws).verdict == "disagree"
    report = bw.compare(MIDGE, draws, log_weights=LOGS + 1000)
    report.require_agreement()
    mean = np.average(draws["mu"], weights=np.exp(LOGS))
    assert report.table.sampled["mean of mu"] == pytest.approx(mean) == report.summary["mean"]["mu"]
    assert report.distances.mean_error["mu"] == pytest.approx((mean - exact.mean()) / exact.std())
    assert max(abs(gap) for panel in report._panels for gap in panel.get("gap", ())) < 0.03
    report.save(tmp_path / "draws.nc")
    assert np.allclose(bw.compare(MIDGE, tmp_path / "draws.nc").table.sampled, report.table.sampled)


def test_the_mcse_of_a_weighted_mean_is_its_real_scatter():
    def run(seed):
        z = 0.85 * ar1(seed, 0.6, (2, 1000))
        draws = Draws({"z": z}, log_weights=(z / 0.85) ** 2 / 2 - z**2 / 2)
        return np.average(z, weights=draws.weights), 1 / effective_sizes([z[..., None]], draws)[0]

    means, variances = np.transpose([run(seed) for seed in range(150)])
    assert np.sqrt(variances.mean()) == pytest.approx(means.std(), rel=0.2)


def test_a_draw_of_weight_zero_counts_for_nothing():
    problem, rng = bw.BetaBinomial(2, 10), np.random.default_rng(0)
    p = rng.normal(0.25, 0.25, 8000)
    logs = stats.beta(3, 9).logpdf(p) - stats.norm.logpdf(p, 0.25, 0.25)
    inside = logs > -np.inf
    report = bw.compare(problem, np.where(p < -0.2, np.nan, p), log_weights=logs)
    assert report.verdict == "agree" and report == bw.compare(problem, p[inside], log_weights=logs[inside])
    assert bw.compare(problem, p, log_weights=np.maximum(logs, -3)).verdict == "disagree"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("logs", "words"),
    [
        (10 * ar1(1, 0), "are worth"),
        (np.log1p(stats.pareto(1).ppf(np.random.default_rng(0).permutation(4000) / 4000) / 300), "Pareto k"),
        (np.full(4000, -np.inf), "all zero"),
        (np.where(Z > 5, np.nan, LOGS), "NaN"),
    ],
)
def test_degenerate_weights_neither_confirm_nor_contradict(logs, words):
    for z in (ar1(0, 0), Z):
        report = bw.compare(MIDGE, midge_draws(z), log_weights=logs)
        assert report.verdict == "inconclusive" and words in report.reason
    assert "<img" in report._html(whole_page=True)


@pytest.mark.parametrize(
    ("logs", "words"),
    [(LOGS.T, r"need \(4, 1000\)"), (np.full(4000, 1 / 4000), "logarithms"), ("w", "numbers")],
)
def test_bad_weights_are_refused(logs, words):
    with pytest.raises(bw.BothwaysError, match=words):
        bw.compare(MIDGE, midge_draws(Z), log_weights=logs)


def test_likelihood_weighting_of_a_network():
    network = bw.Network(
        {"Rain": ["yes", "no"], "Wet": ["yes", "no"]},
        {"Wet": ["Rain"]},
        {"Rain": [0.1, 0.9], "Wet": [[0.9, 0.1], [0.05, 0.95]]},
    ).given(Wet="yes")
    rain = np.random.default_rng(0).random(20_000) < 0.1
    for likelihood, verdict in ((0.05, "agree"), (0.08, "disagree")):
        draws = {"Rain": np.where(rain, "yes", "no"), "weight": np.where(rain, 0.9, likelihood)}
        assert bw.compare(network, draws).verdict == verdict


def test_a_slow_weighted_chain_is_not_taken_for_a_nested_run():
    for seed in range(20):
        assert weights.live_points(np.exp(ar1(seed, 0.9995, (1, 4000)))) is None


def test_a_nested_run_shows_its_live_points_even_if_it_stops_early():
    volumes = np.exp(-np.random.default_rng(0).exponential(1 / 500, 2600).cumsum())
    logs = -60 * volumes - np.arange(2600) / 500
    assert weights.live_points(np.exp(logs)[None]) == pytest.approx([500], rel=0.1)


def test_resampling_costs_precision_and_a_grid_does_not():
    rng = np.random.default_rng(0)
    assert weights.copies(Draws({"x": rng.choice(rng.normal(size=500), (4, 1000))})) == pytest.approx(
        9, rel=0.1
    )
    for x in (rng.choice(np.linspace(0, 1, 500), (4, 1000)), Z.round(2), np.repeat(Z, 3, axis=1), Z.clip(0)):
        assert weights.copies(Draws({"x": x})) == 1


def test_ties_at_an_edge_are_not_copies():
    crowded = stats.beta(10.1, 0.1).rvs((24, 450), random_state=0)
    underflowed = stats.gamma(0.005).rvs((4, 1000), random_state=0)
    for x in (crowded, 2.5 * crowded, crowded.astype("float32"), underflowed, Z.clip(-2)):
        assert weights.copies(Draws({"x": x})) == 1


def test_walkers_that_drift_together_are_not_independent_chains():
    noise = np.random.default_rng(0).normal(size=(33, 3000))
    z = signal.lfilter([0.6], [1, -0.8], noise[1:] * 0.9**0.5 + noise[0] * 0.1**0.5)
    ess = bw.compare(MIDGE, Draws(midge_draws(z), ensemble=True)).table.ess["mean of mu"]
    assert ess == pytest.approx(3000 / 9 / (0.1 + 0.9 / 32), rel=0.3)


@pytest.mark.parametrize(
    ("law", "form"),
    [(stats.norm(5000, 2), "%.4g"), (stats.beta(5, 0.3), "%.4g"), (stats.norm(1e6, 0.1), "float32")],
)
def test_rounded_draws_raise_no_false_alarm_and_excuse_no_real_error(law, form):
    def judged(values):
        rounded = values.astype(form) if form == "float32" else np.char.mod(form, values).astype(float)
        return bw.compare(bw.Claim(None, {"x": law}), {"x": rounded})

    right = law.rvs((4, 5000), random_state=0)
    report = judged(right)
    assert report.verdict == "agree" or "too few digits" in report.reason
    assert judged(right - 2 * law.std()).verdict == "disagree"

"""Every public name and every command, once, on a small problem with a known answer.

``make test-lowest`` runs this on the lowest versions allowed, with none of the optional packages.
"""

import json
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib import pyplot
from scipy import stats

import bothways as bw
from bothways._cli import main

from specimens.problems import DATA, FRED, MIDGE, MODELS

pytestmark = pytest.mark.slow

COIN = bw.BetaBinomial(3, 10)


def normal_mean(y=(0.5, 1.5, 1.0)):
    """Given n observations, mu has the precision n + 1, and their sum over that as its mean."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=np.array(y))
    return model


def test_every_public_name_is_used_here():
    used = set(re.findall(r"\bbw\.(\w+)", Path(__file__).read_text(encoding="utf-8")))
    assert set(bw.__all__) <= used


def test_the_families():
    cases = pd.DataFrame({"Rain": ["yes", "no", "no"]})
    problems = [
        bw.GaussianMean([1.0, 3.0], noise_sd=1, prior_mean=0, prior_sd=1),
        bw.LinearRegression([0.0, 1, 2, 3], [0.1, 0.9, 2.2, 2.9], noise_sd=0.5),
        bw.GammaPoisson([2, 4], prior_shape=2, prior_rate=1),
        bw.LearnedNetwork({"Rain": ["yes", "no"]}, {}, cases),
        COIN,
    ]
    with ThreadPoolExecutor(2) as threads:
        reports = bw.check_many(problems, seed=1, executor=threads)
    assert [report.verdict for report in reports] == [bw.Verdict.AGREE] * len(problems)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        assert all(
            bw.check_many(
                [bw.Claim(normal_mean(), {"mu": stats.norm(0.75, 0.5)})], seed=1, executor=processes
            )
        )
    assert len(bw.shortcuts(MIDGE).estimates) and len(bw.estimate_path(MIDGE))
    assert bw.check_density(MIDGE, seed=1)


def test_networks(tmp_path):
    network = bw.Network(
        {"Rain": ["yes", "no"], "Wet": ["no", "yes"]},
        {"Wet": ["Rain"]},
        {"Rain": [0.2, 0.8], "Wet": [[0, 1], [0.75, 0.25]]},
    )
    assert bw.solve(network.given(Wet="yes")).posterior["Rain"]["yes"] == pytest.approx(0.5)
    assert bw.solve_cases(network, [{"Wet": "yes"}], query="Rain")["Rain", "yes"][0] == pytest.approx(0.5)
    assert sorted(np.ravel(bw.noisy_or([0.75]))) == [0, 0.25, 0.75, 1]
    with pytest.raises(bw.ImpossibleEvidence):
        print(bw.solve(network.given(Rain="yes", Wet="no")))
    for file in DATA.glob("garden*"):
        bw.load(file).save(tmp_path / "copy.bif")
    assert bw.check(FRED, seed=1) and bw.check(FRED, sampler="pymc", tolerance=0.3, seed=1)
    with bw.build_model(network.given(Wet="yes")):
        draws = pm.sample(500, step=bw.BlockedGibbs(), chains=2, cores=1, progressbar=False, random_seed=1)
    assert bw.compare(network.given(Wet="yes"), draws)


def test_a_pymc_model():
    with pm.Model() as model:
        effects = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", effects, [15, 10, 16, 11, 9, 11, 10, 18], observed=[28, 8, -3, 7, -1, 1, 18, 12])
    exact = bw.solve(model)
    assert isinstance(exact, bw.Exact) and exact.posterior["mu"].mean() == pytest.approx(4.4, abs=0.01)
    assert bw.compare(model, exact.sample(seed=1))
    with pm.Model() as counts:
        pm.Poisson("y", pm.math.exp(pm.Normal("level")), observed=pm.Data("seen", [0, 0]))
    answers = bw.solve_many(counts, [{"seen": [count, count]} for count in range(4)])
    assert np.all(np.diff([answer.summary()["mean"]["level"] for answer in answers]) > 0)
    assert bw.check(normal_mean(), seed=1).settings["sampler"] == "PyMC's NUTS"
    with pytest.raises(bw.Intractable):
        bw.solve(model, max_bytes=1)


def test_claims():
    y = np.random.default_rng(0).normal(size=5000)  # So many are replaced by a few weighted ones.
    model, sd = normal_mean(y), (len(y) + 1) ** -0.5
    assert bw.check(bw.Claim(model, {"mu": stats.norm(y.sum() * sd**2, sd)}), seed=1)
    wrong = bw.Claim(model, {"mu": stats.norm(y.sum() * sd**2, 2 * sd)})
    assert bw.check_density(wrong, seed=1).verdict == "disagree"


def test_draws_and_reports(tmp_path):
    draws = bw.sample(MIDGE, seed=1)
    assert bw.compare_draws(draws, bw.solve(MIDGE).sample(seed=1))
    assert bw.compare(MIDGE, draws, log_weights=np.random.default_rng(0).normal(0, 0.1, (4, 1000)))
    for problem in (MIDGE, FRED):
        report = bw.check(problem, seed=1)
        for ending in ("json", "html", "nc"):
            report.save(tmp_path / f"report.{ending}")
        assert bw.Report.load(tmp_path / "report.json") == report
        assert bw.compare(problem, bw.read_draws(tmp_path / "report.nc"))
        pyplot.close(report.plot())
    with pytest.raises(bw.TooLarge):
        bw.sample(MIDGE, draws=10**9)
    with pytest.raises(bw.BothwaysError):
        bw.Report.load(tmp_path / "report.html")


def test_a_sampler_of_ones_own():
    def fit(data, rng, sd=0.5):
        return {"mu": rng.normal(data["y"].sum() / 4, sd, (1, 100))}

    def step(point, data, rng):
        return {"mu": rng.normal(data["y"].sum() / 4, 0.5)}

    model = normal_mean()
    assert bw.calibrate(model, fit, seed=1) and bw.check_kernel(model, step, seed=1)
    assert bw.calibrate(model, lambda data, rng: fit(data, rng, 0.2), seed=1).verdict == "disagree"


def test_pymcs_step_methods_are_driven():
    model = normal_mean()
    assert bw.check_kernel(model, pm.Slice, tolerance=0.2, seed=1)
    assert bw.calibrate(model, tolerance=0.6, seed=1)


def test_the_commands(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"mu": bw.solve(MIDGE).posterior["mu"].rvs(4000, random_state=0)}).to_csv("draws.csv")
    midge, fred = str(MODELS / "gaussian_mean.toml"), str(MODELS / "fred.toml")
    for line in (
        ["solve", fred],
        ["check", midge, "--seed=1", "--out=draws.nc"],
        ["check", midge, fred, "--seed=1", "--out=reports"],
        ["compare", midge, "draws.csv"],
        ["compare-draws", "draws.nc", "draws.csv"],
    ):
        assert main([*line, "--json"]) == 0, line
        json.loads(capsys.readouterr().out)

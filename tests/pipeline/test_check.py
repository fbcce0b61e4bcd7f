"""The whole job, with faults planted on either side."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw
from bothways._assertions.answers import dispatch
from bothways._exact.gaussian import GaussianExact

from specimens.problems import FRED, MIDGE, MODELS, ar1, midge_draws


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.toml")), ids=lambda path: path.stem)
def test_every_shipped_model_agrees_quietly(path, capfd):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        report = bw.check(bw.load(path), seed=1)
    report.require_agreement()
    assert report.bound <= 0.1 and report.density["spread"] < 1e-6
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("problem", [MIDGE, FRED])
def test_the_seed_fixes_the_report_and_is_recorded(problem):
    first = bw.check(problem)
    assert str(bw.check(problem, seed=first.settings["seed"])) == str(first)
    assert bw.check(problem, seed=1) == bw.check(problem, seed=1) != bw.check(problem, seed=2)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"log_evidence": 3.0032}, "log evidence"),
        ({"map": {"mu": 1.8047}}, "optimiser"),
        ({"log_density": lambda point: stats.norm.logpdf(point["mu"], 1.8046, 0.0433)}, "not proportional"),
        ({"posterior": {"mu": stats.norm(1.81, 0.0433)}}, "mu is too low in the draws"),
    ],
)
@pytest.mark.slow
def test_a_fault_planted_in_the_exact_answer_is_caught(change, words, monkeypatch):
    monkeypatch.setattr(dispatch, "solve", lambda problem: replace(bw.solve(problem), **change))
    report = bw.check(MIDGE, seed=1)
    assert report.verdict == "disagree"
    assert words in report.reason


@pytest.mark.slow
def test_a_plug_in_predictive_is_caught_both_ways(monkeypatch):
    monkeypatch.setattr(GaussianExact, "_predictive", lambda self, _: stats.norm(self.map["mu"], 0.13))
    report = bw.check(MIDGE, seed=1)
    assert set(report.table.variable[report.table.status == "contradicted"]) == {
        "predictive",
        "predicted y_new",
    }
    assert "predictive formula is at fault" in report.advice


def test_slow_chains_are_drawn_again_until_they_decide():
    def slow(model, *, draws, chains, seed):
        return midge_draws(ar1(seed, 0.9, (chains, draws)))

    report = bw.check(MIDGE, sampler=slow, seed=1)
    report.require_agreement()
    assert report.settings["rounds"] > 1 and report.settings["draws"] > 3000


def test_a_rejection_must_be_confirmed_on_fresh_draws():
    shifts = iter([0.3, 0])

    def unlucky(model, *, draws, chains, seed):
        return midge_draws(next(shifts) + ar1(seed, 0, (chains, draws)))

    report = bw.check(MIDGE, sampler=unlucky, seed=1)
    assert (report.verdict, report.settings["rounds"]) == ("agree", 2)


@pytest.mark.parametrize("problem", [MIDGE, FRED])
def test_running_out_of_time_is_inconclusive(problem):
    report = bw.check(problem, seed=1, max_seconds=1e-6)
    assert report.verdict == "inconclusive"
    assert "time ran out" in report.reason


@pytest.mark.slow
def test_pymcs_nuts_can_be_chosen():
    report = bw.check(MIDGE, sampler="pymc", seed=1)
    report.require_agreement()
    assert report.settings["sampler"] == "PyMC's NUTS"


def test_sample_returns_what_arviz_takes():
    import arviz as az

    draws = bw.sample(MIDGE, seed=1, draws=200, chains=3)
    assert draws["posterior"]["mu"].shape == draws["sample_stats"]["diverging"].shape == (3, 200)
    assert list(az.summary(draws).index) == ["mu"]


def test_the_summary_is_arvizs_at_full_precision():
    report = bw.check(MIDGE, seed=1)
    assert report.summary.loc["mu", "mean"] == pytest.approx(report.table.sampled["mean of mu"], rel=1e-12)


@dataclass(frozen=True)
class Waiting:
    times: tuple
    slip: int = 0


@bw.solve.register
def _(problem: Waiting):
    shape = 1 + len(problem.times) + problem.slip
    return bw.Exact(posterior={"rate": stats.gamma(shape, scale=1 / (1 + sum(problem.times)))})


@bw.build_model.register
def _(problem: Waiting):
    with pm.Model() as model:
        pm.Exponential("y", pm.Exponential("rate", 1), observed=np.array(problem.times))
    return model


def test_a_family_of_ones_own():
    bw.check(Waiting((1.0, 2.5)), seed=1).require_agreement()
    assert bw.check(Waiting((1.0, 2.5), slip=1), seed=1).verdict == "disagree"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"alpha": 2}, "alpha"),
        ({"tolerance": 0}, "tolerance"),
        ({"seed": -1}, "seed"),
        ({"sampler": "pmyc"}, "did you mean 'pymc'"),
        ({"draws": 10**10}, "memory limit"),
        ({"method": "enumeration"}, "only to networks"),
    ],
)
def test_bad_settings_are_refused(options, words):
    with pytest.raises(bw.BothwaysError, match=words):
        bw.check(MIDGE, **options)

"""The limits under which ``solve`` gives its opinion, and what a coarse opinion can show."""

import itertools
import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import bothways as bw
from bothways._assertions import reference

ROUGH = np.log((2 * np.pi + 16) / 16)  # The log evidence of ``terrace``.


def terrace():
    """A likelihood of 3 in the unit disc, and of 1 in the rest of a square of side 4."""
    with pm.Model() as model:
        x = pm.Uniform("x", -2, 2, shape=2)
        pm.Potential("terrace", pt.switch(pt.sum(x**2) < 1, np.log(3), 0.0))
    return model


def log_odds():
    """The chance has a flat prior, so it is Beta(5, 3) after the data, and the evidence is 1 / 7."""
    with pm.Model() as model:
        pm.Binomial("y", 6, logit_p=pm.Logistic("x", 0, 1), observed=4)
    return model


def right_draws(model, draws, chains, seed):
    return {"x": special.logit(np.random.default_rng(seed).beta(5, 3, (chains, draws)))}


@pytest.fixture
def clock(monkeypatch):
    """Makes each look at the clock take so many seconds, as on a busy machine."""

    def slow_down(seconds):
        ticks, real = itertools.count(0, seconds), time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: real() + next(ticks))

    return slow_down


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0.002, 0.03])
def test_a_wrong_log_evidence_is_not_confirmed_by_a_coarse_solution(gap):
    claim = bw.Claim(terrace(), log_evidence=round(ROUGH + gap, 4), decimals=4)
    assert bw.check_density(claim, seed=1).verdict != "agree"


def test_an_error_wider_than_the_claimed_digits_confirms_nothing(monkeypatch):
    monkeypatch.setattr(reference.Reference, "log_evidence", lambda self, draws: (-np.log(7), 0.02))
    fine, rough = (bw.Claim(log_odds(), log_evidence=round(-np.log(7), n), decimals=n) for n in (4, 1))
    assert "too coarse" in bw.check_density(fine, seed=1).reason
    assert bw.check_density(rough, seed=1).verdict == "agree"


def test_a_busy_machine_gives_the_same_verdict(clock):
    claim, start = bw.Claim(log_odds(), log_evidence=-np.log(7) + 0.01), time.monotonic()
    idle = bw.check_density(claim, seed=1, max_seconds=1e6)
    clock(10)
    busy = bw.check_density(claim, seed=1, max_seconds=1e6)
    assert time.monotonic() - start > 60
    assert (busy.verdict, busy.reason) == (idle.verdict, idle.reason) == ("disagree", idle.reason)


def test_running_out_of_time_leaves_the_verdict_open(clock):
    draws = right_draws(None, 1000, 4, 1)
    claim = bw.Claim(log_odds(), moments={"x": {"mean": special.digamma(5) - special.digamma(3) + 0.01}})
    assert bw.compare(claim, draws).verdict == "disagree"
    clock(30)
    report = bw.compare(claim, draws)
    assert (report.verdict, report.advice) == ("inconclusive", "Raise max_seconds.")


def test_the_work_that_solve_gets_is_counted(monkeypatch):
    monkeypatch.setattr(reference, "_WORK_PER_SECOND", 10)
    monkeypatch.setattr(reference, "_LEAST_WORK", 10)
    report = bw.check_density(bw.Claim(log_odds(), log_evidence=-np.log(7)), seed=1)
    assert report.verdict == "inconclusive"
    assert "more work" in report.reason


@pytest.mark.parametrize("option", [{"max_bytes": -1}, {"max_bytes": "a lot"}])
def test_a_bad_option_is_not_taken_for_a_refusal_of_solve(option):
    claim = bw.Claim(log_odds(), moments={"x": {"mean": 0.58}})
    with pytest.raises(bw.BothwaysError, match="max_bytes must"):
        bw.compare(claim, right_draws(None, 1000, 4, 1), **option)


def test_max_seconds_reaches_solve_from_check_and_compare(clock):
    clock(30)
    draws = right_draws(None, 1000, 4, 1)
    late = bw.compare(log_odds(), draws)
    assert late.verdict == "inconclusive" and "max_seconds=120" in late.findings[-1]
    assert bw.compare(log_odds(), draws, max_seconds=1e9).verdict == "agree"
    assert bw.check(log_odds(), sampler=right_draws, seed=1, max_seconds=1e9).verdict == "agree"

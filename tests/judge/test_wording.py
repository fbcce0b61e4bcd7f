"""What a report says first, of which side it says it, and what its page sets side by side."""

import json
from functools import cache

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw
from bothways import _cli

from specimens.problems import MIDGE, MODELS

SHAPE = (4, 500)
Z, OTHER = np.random.default_rng(1).normal(size=(2, *SHAPE))
# A standard normal a, and b = a + noise.
A, B = Z, Z + OTHER


@cache
def pair():
    with pm.Model() as model:
        pm.Normal("b", pm.Normal("a"), 1)
    return model


@pytest.mark.parametrize(
    ("b", "opening"),
    [
        (1.4 * B, "b is too wide in the draws: its sd is"),
        (0.7 * B, "b is too narrow in the draws: its sd is"),
        (B - 0.6, "b is too low in the draws: its mean is"),
        (B + 8, "b is too high in the draws: its mean is"),  # Its variance's row is further off.
        (B[::-1], "the rank correlation of a and b is too low in the draws"),
    ],
)
def test_a_fault_of_the_sampler_is_said_of_the_draws(b, opening):
    report = bw.compare(pair(), {"a": A, "b": b})
    assert report.reason.startswith(opening) and "the sampler is at fault" in report.advice
    assert "the exact b" not in " ".join(report.findings)


@pytest.mark.parametrize(("chance", "words"), [(0.8, "higher"), (0.6, "lower")])
def test_a_binary_variable_is_faulted_for_its_probability_and_not_its_width(chance, words):
    coins = (np.random.default_rng(1).random(SHAPE) < chance).astype(int)
    report = bw.compare(bw.Claim(None, {"k": stats.bernoulli(0.7)}), {"k": coins})
    assert report.reason.startswith(f"k is {words} in the draws")


def test_a_fault_of_a_claim_is_said_of_the_claim():
    report = bw.compare(bw.Claim(pair(), {"a": stats.norm(0.5, 0.7)}), {"a": A, "b": B})
    assert report.reason.startswith("a is too high and too narrow in the claim")
    assert "claimed a is shifted up by 0.5 (0.5 sd) and too narrow by a factor of 1.43" in report.findings[0]


def test_nobody_is_accused_if_either_side_may_be_wrong():
    report = bw.compare(bw.Claim(None, {"x": stats.norm()}), {"x": 1.4 * Z})
    assert report.reason.startswith("x is wider in the draws than in the exact answer")
    assert " too " not in str(report)


def test_wrong_predictive_draws_accuse_no_exact_answer():
    draws = {"posterior": {"mu": bw.solve(MIDGE).posterior["mu"].ppf(stats.norm.cdf(Z))}}
    report = bw.compare(MIDGE, draws | {"posterior_predictive": {"y_new": 1.8 + 0.2 * OTHER}})
    assert report.reason.startswith("predicted y_new is too wide in the draws")


def test_values_outside_the_support_lead():
    draws = np.where(OTHER > 2, -1, 1) * np.abs(Z)
    assert "outside its support" in bw.compare(bw.Claim(None, {"x": stats.halfnorm()}), {"x": draws}).reason


def test_a_flow_is_said_of_the_variable_though_its_transform_reverses_it():
    with pm.Model() as model:
        pm.TruncatedNormal("u", 0, 1, upper=1.0)
    report = bw.compare(model, {"u": stats.truncnorm(-np.inf, 0.4, 0.6).ppf(stats.norm.cdf(Z))}, max_bytes=1)
    assert report.reason.startswith("u is too high in the draws")


def test_the_legend_counts_the_marks_that_are_there():
    claim = bw.Claim(None, {"x": stats.norm()})
    wrong, few, right = (bw.compare(claim, {"x": x}) for x in (Z + 0.5, Z[:, :50], Z))
    assert f"<< contradicted ({(wrong.table.status == 'contradicted').sum()} of 10)" in str(wrong)
    assert "? undecided" in str(few) and "<<" not in str(few)
    assert right.verdict == "agree" and "undecided" not in str(right)


def test_the_most_probable_states_come_with_their_posterior_probability(capsys):
    assert _cli.main(["solve", str(MODELS / "fred.toml")]) == 0
    assert "Burglar=no, Earthquake=no (posterior probability 0.502)" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["gaussian_mean", "curve_fitting"])
def test_the_three_answers_are_saved_side_by_side(name, tmp_path):
    problem = bw.load(MODELS / f"{name}.toml")
    bw.check_density(problem, seed=1).save(tmp_path / "r.json")
    saved = json.loads((tmp_path / "r.json").read_text())["shortcuts"]
    assert bw.Report.load(tmp_path / "r.json")._shortcuts == saved
    (_, *methods), (_, *estimates) = saved["table"][:2]
    assert methods == list(saved["curves"]) == ["ML", "MAP", "full Bayes"]
    assert list(map(float, estimates)) == pytest.approx(list(bw.shortcuts(problem).estimates.iloc[0]), 1e-3)


def test_the_page_shows_the_predictives_and_says_why_ml_is_missing():
    report = bw.check_density(bw.GaussianMean(MIDGE.data[:1], variance_shape=2, variance_scale=1), seed=1)
    page = report._repr_html_()
    assert "<td>95% predictive interval of y_new</td><td>-</td>" in page and "no unique ML estimate" in page
    assert 'alt="The predictive by ML, MAP and full Bayes"' in page

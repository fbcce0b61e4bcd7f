import math
import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw

from specimens import faults
from specimens.problems import FRED, MIDGE


@pytest.mark.parametrize("name", faults.FAULTS)
@pytest.mark.slow
def test_each_fault_in_the_gallery_is_caught_and_its_twin_agrees(name):
    assert faults.checked(name, wrong=True, seed=1)[1].verdict == "disagree"
    faults.checked(name, wrong=False, seed=1)[1].require_agreement()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("variance given for sd", ["too narrow by a factor of 1.45", "a variance was given where the sd"]),
        ("rate given for scale", ["shifted up by 5", "a rate was given", "formula or the model is at fault"]),
        ("mean off by a millionth of an sd", ["shifted up by 6.88e-07 (1e-06 sd)"]),
        ("censored cases counted as deaths", ["too wide by a factor of 1.16"]),
        ("evidence without its factorials", [f"too high by {math.log(12):.7g}"]),
        ("plug in normal predictive", ["predictive formula is at fault"]),
        ("transposed table", ["so the claim is at fault"]),
        ("metropolis without its hastings correction", ["the sampler is at fault"]),
    ],
)
def test_the_report_says_who_is_wrong_and_how(name, words):
    text = " ".join(str(faults.checked(name, wrong=True, seed=1)[1]).split())
    assert [phrase for phrase in words if phrase not in text] == []


def test_no_slip_is_suggested_when_the_numbers_do_not_bear_one_out():
    assert "numbers fit" not in str(faults.checked("forgotten prior term", wrong=True, seed=1)[1])


@pytest.mark.parametrize(("shape", "verdict"), [(9, "agree"), (10, "disagree"), (8, "disagree")])
def test_the_density_check_leaves_out_the_jacobian(shape, verdict):
    claim = bw.Claim(faults.poisson(), {"rate": stats.gamma(shape, scale=1 / 6)})
    assert bw.check_density(claim, seed=1).verdict == verdict


@pytest.mark.parametrize(("shift", "verdict"), [(0, "agree"), (1e-3, "disagree")])
def test_the_density_tolerance_scales_to_a_million_observations(shift, verdict):
    y = np.random.default_rng(0).normal(3, 1, 10**6)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1), 1, observed=y)
    sd = (len(y) + 1) ** -0.5
    claim = bw.Claim(model, {"mu": stats.norm(y.sum() * sd**2 + shift * sd, sd)})
    assert bw.check_density(claim, seed=1).verdict == verdict


def test_a_support_that_is_too_small_or_too_large_is_caught():
    with pm.Model() as whole:
        pm.Normal("x")
    with pm.Model() as half:
        pm.HalfNormal("x")
    assert "model has mass" in bw.check_density(bw.Claim(whole, {"x": stats.halfnorm()}), seed=1).reason
    assert "model's is zero" in bw.check_density(bw.Claim(half, {"x": stats.norm()}), seed=1).reason


def test_marginals_are_not_taken_for_a_joint():
    with pm.Model() as model:
        pm.Normal("b", pm.Normal("a"), 1)
    marginals = {"a": stats.norm(), "b": stats.norm(0, 2**0.5)}
    report = bw.check(bw.Claim(model, marginals), seed=1)
    report.require_agreement()
    assert report.density is None and "the density" in report.untested[0]
    assert bw.check_density(bw.Claim(model, marginals), seed=1).verdict == "inconclusive"
    assert bw.check(bw.Claim(model, marginals, independent=True), seed=1).verdict == "disagree"


@pytest.mark.slow
def test_vectors_transforms_initvals_deterministics_and_potentials_leave_the_model_unchanged():
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        rate = pm.Gamma("rate", pm.Data("shape", [2.0, 3.0]), 1, dims="group", initval=np.ones(2))
        pm.Potential("tilt", -rate.sum())
        pm.Deterministic("total", rate.sum())
    before = dict(model.named_vars), dict(model.rvs_to_transforms), repr(model.rvs_to_initial_values)
    posterior = {"rate": stats.gamma([2, 3], scale=0.5), "total": stats.gamma(5, scale=0.5)}
    claim = bw.Claim(model, posterior, independent=True, log_evidence=-5 * math.log(2))
    report = bw.check(claim, seed=1)
    report.require_agreement()
    assert "mean of total" in report.table.index and not report.untested
    assert before == (model.named_vars, model.rvs_to_transforms, repr(model.rvs_to_initial_values))
    assert bw.check(bw.Claim(model, {"total": stats.gamma(5, scale=0.55)}), seed=1).verdict == "disagree"


@pytest.mark.slow
def test_discrete_and_continuous_variables_together():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", pm.Bernoulli("on", 0.3), 1), 1, observed=1.0)
    odds = 0.3 / 0.7 * math.exp(1 / 4)
    bw.check(bw.Claim(model, {"on": stats.bernoulli(odds / (1 + odds))}), seed=1).require_agreement()


@pytest.mark.parametrize(("scale", "verdict"), [(2, "agree"), (2.6, "disagree")])
@pytest.mark.slow
def test_a_claim_with_no_variance_is_judged_by_its_quantiles(scale, verdict):
    with pm.Model() as model:
        pm.Cauchy("x", 1, 2)
        pm.Normal("other")
    report = bw.check(bw.Claim(model, {"x": stats.cauchy(1, scale)}), seed=1)
    assert report.verdict == verdict
    assert "mean of x" not in report.table.index


@pytest.mark.slow
def test_a_second_peak_is_not_missed():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 3) ** 2, 0.2, observed=4.0)
    one_side = bw.Claim(model, moments={"x": {"mean": 2.0, "sd": 0.05}}, decimals=2)
    assert bw.check(one_side, seed=1).verdict != "agree"


def test_the_density_check_looks_far_from_the_claim():
    with pm.Model() as model:
        pm.NormalMixture("x", [0.5, 0.5], [0, 60], 1, initval=0.0)
    assert bw.check_density(bw.Claim(model, {"x": stats.norm()}), seed=1).verdict == "disagree"


def test_state_probabilities_as_a_list():
    with pm.Model() as model:
        pm.Categorical("z", [0.2, 0.5, 0.3])
    assert [
        bw.check_density(bw.Claim(model, {"z": p}), seed=1).verdict
        for p in ([0.2, 0.5, 0.3], [0.2, 0.3, 0.5])
    ] == ["agree", "disagree"]


def test_rounded_figures_are_good_only_to_their_digits():
    def verdict(**precision):
        return bw.check(
            bw.Claim(MIDGE, moments={"mu": {"mean": 1.8, "sd": 0.043}}, **precision), seed=1
        ).verdict

    assert (verdict(digits=2), verdict(decimals=3)) == ("agree", "disagree")


def test_a_claim_about_a_network():
    bw.check(bw.Claim(FRED, posterior={"Burglar": {"yes": 0.4975, "no": 0.5025}}), seed=1).require_agreement()
    assert bw.check(bw.Claim(FRED, log_evidence=math.log(0.002)), seed=1).verdict == "disagree"
    bw.check(bw.Claim(FRED, log_evidence=bw.solve(FRED).log_evidence), seed=1).require_agreement()


def test_a_bare_log_evidence_is_held_to_solve():
    evidence = math.lgamma(9) - 9 * math.log(6) - math.log(12)
    verdicts = [
        bw.check(bw.Claim(faults.poisson(), log_evidence=evidence + off), seed=1).verdict for off in (0, 1e-4)
    ]
    assert verdicts == ["agree", "disagree"]


def test_a_failure_explains_itself_in_any_process():
    report = faults.checked("variance given for sd", wrong=True, seed=1)[1]
    with pytest.raises(AssertionError, match="too narrow") as caught:
        report.require_agreement()
    assert pickle.loads(pickle.dumps(caught.value)).report == report


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"posterior": {"rat": faults.RATE}}, "did you mean 'rate'"),
        ({"posterior": {"y": faults.RATE}}, "y is observed"),
        ({"posterior": {"rate": stats.gamma([9, 9])}}, r"shape \(\) in the model, but \(2,\)"),
        ({"posterior": {"rate": stats.gamma}}, "frozen"),
        ({"posterior": {"rate": stats.gamma(9, scale=-1)}}, "invalid parameters"),
        ({"posterior": {"rate": {"mean": 1.5}}}, "goes in moments="),
        ({"moments": {"rate": {"std": 1}}}, "did you mean 'sd'"),
        ({"log_density": lambda point: point["lam"]}, "takes a dict of rate"),
        ({"predictive": stats.poisson([1, 2])}, "shape"),
        ({}, "empty"),
    ],
)
def test_a_bad_claim_names_its_cause(parts, words):
    with pytest.raises(bw.BothwaysError, match=words):
        bw.check(bw.Claim(faults.poisson(), **parts), seed=1)

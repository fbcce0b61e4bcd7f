"""A log evidence that is an estimate: in a claim, or reported by SMC. And priors that a transform cuts."""

import math

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from pymc.distributions import transforms
from scipy import stats

import bothways as bw
from bothways._assertions.density.evidence import of_smc
from bothways._core.assertion import Untestable
from bothways._core.draws import Draws, EvidenceRuns

DATA = np.array([1.0, 2, 4, 3])
TRUE = stats.multivariate_normal(np.zeros(4), np.eye(4) + 100).logpdf(DATA)


@pytest.fixture(scope="module")
def model():
    with pm.Model() as built:
        pm.Normal("y", pm.Normal("mu", 0, 10), 1, observed=DATA)
    return built


@pytest.fixture(scope="module")
def exact(model):
    return bw.solve(model)


def smc_like(exact, recorded, dims=("chain", "stage")):
    posterior = {"mu": exact.sample(2000, 2, seed=1)["posterior"]["mu"]}
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(posterior),
            "sample_stats": xr.Dataset({"log_marginal_likelihood": (dims, recorded)}),
        }
    )


@pytest.mark.parametrize(
    ("gap", "se", "verdict"),
    [
        (0.06, 0.05, "agree"),
        (-0.15, 0.05, "agree"),
        (0.25, 0.05, "disagree"),
        (0.06, None, "disagree"),
        (9, 5, "inconclusive"),
    ],
)
def test_an_estimate_is_allowed_its_standard_error(model, gap, se, verdict):
    claim = bw.Claim(model, log_evidence=TRUE + gap, log_evidence_se=se)
    assert bw.check_density(claim, seed=1).verdict == verdict


@pytest.mark.parametrize("options", [{"log_evidence_se": 0.1}, {"log_evidence": 1, "log_evidence_se": -1}])
def test_a_standard_error_needs_an_estimate_and_must_be_positive(model, options):
    with pytest.raises(bw.BothwaysError, match="log_evidence_se"):
        bw.Claim(model, **options)


@pytest.mark.parametrize("is_ragged", [False, True])
@pytest.mark.parametrize(("shift", "verdict"), [(0, "agree"), (1.5, "disagree"), (-1.5, "disagree")])
def test_the_evidence_that_smc_reports_is_judged(exact, shift, verdict, is_ragged):
    first, second = TRUE + shift + 0.03, TRUE + shift - 0.05
    if is_ragged:
        recorded = np.array([[np.nan, first], [np.nan, np.nan, second]], dtype=object)
        draws = smc_like(exact, recorded, ("chain",))
    else:
        draws = smc_like(exact, np.array([[np.nan, first, np.nan], [np.nan, np.nan, second]], dtype=object))
    report = bw.compare(exact, draws)
    assert report.verdict == verdict
    assert "SMC's log evidence is" in str(report)
    assert bw.compare(exact, draws, variables=["mu"]).verdict == "agree"


def test_runs_that_are_far_apart_confirm_no_evidence(exact):
    report = bw.compare(exact, smc_like(exact, np.array([[TRUE + 3], [TRUE - 2]])))
    assert any("too noisy to judge" in line for line in report.untested)


@pytest.mark.parametrize("runs", [1, 2, 4, 16])
def test_sound_runs_are_not_contradicted(runs):
    rng = np.random.default_rng(runs)
    for estimates in rng.normal(0, math.sqrt(2 * 4 / 2000), (300, runs)):
        assertion = of_smc(EvidenceRuns(tuple(estimates), 4, 2000), lambda draws: (0.0, 0.0))
        try:
            assert assertion.test.run(Draws({}), {}).status == "confirmed"
        except Untestable:
            assert runs == 1


@pytest.mark.slow
def test_pymcs_own_smc_run_is_read(model):
    draws = pm.sample_smc(2000, chains=2, cores=1, model=model, random_seed=1, progressbar=False)
    report = bw.compare(model, draws)
    assert report.verdict == "agree"
    assert f"against the exact {TRUE:.3f}" in " ".join(report.findings)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({"shape": 2, "transform": transforms.ordered, "initval": [-1, 1]}, 0.5),
        ({"transform": transforms.log, "initval": 1}, 0.5),
        ({"transform": transforms.Interval(-40, 40)}, 1),
        ({}, 1),
    ],
)
def test_an_answer_says_when_a_transform_cuts_off_part_of_a_prior(options, kept):
    with pm.Model() as cut:
        pm.Normal("x", **options)
    answer = bw.solve(cut)
    assert answer.log_evidence == pytest.approx(math.log(kept), abs=1e-5)
    assert ("unnormalised prior: the transform of x" in str(answer)) == (kept < 1)

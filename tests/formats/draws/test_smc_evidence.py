"""The log evidence that SMC reports is read whole, or the report says why it was not checked."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from numpy import inf, nan

import bothways as bw
from bothways._core.draws import EvidenceRuns, Variable
from bothways._formats.draws.reading import read

MU = {"mu": Variable()}
NOT_CHECKED = "SMC's log evidence was not checked, since "
MISCOUNTED = "the draws do not hold one estimate of it for each chain."


def smc_output(runs, mu=None):
    """Two chains, with the runs' stages as PyMC stores them: in lists, if they differ in length."""
    if mu is None:
        mu = (("chain", "draw"), np.random.default_rng(1).normal(size=(2, 50)))
    stats = {"log_marginal_likelihood": (("chain", "draw"), np.atleast_2d(np.array(runs, dtype=object)))}
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"mu": mu}), "sample_stats": xr.Dataset(stats)})


@pytest.mark.parametrize(
    ("runs", "stages"),
    [([[nan, -3.0], [nan, -4.0]], 2), ([[nan, -3.0], [nan, nan, -4.0]], 2.5), ([[-3.0], [-4.0]], 1)],
)
def test_finite_estimates_are_read_with_no_note(runs, stages):
    draws = read(smc_output(runs), MU)
    assert draws.evidence == EvidenceRuns((-3, -4), stages, 50)
    assert draws.notes == ()


@pytest.mark.parametrize(
    ("runs", "cause"),
    [
        ([[nan, -3.0], [nan, -inf]], "it is not finite (-inf) in 1 of 2 chains."),
        ([[nan, nan, nan], [nan, -3.0]], "it is not finite (nan) in 1 of 2 chains."),
        ([[nan, inf], [nan, nan]], "it is not finite (inf, nan) in 2 of 2 chains."),
        # In these, there are as many finite numbers as chains, but they are not one for each.
        ([[-5.0, -3.0], [nan, -inf]], MISCOUNTED),
        ([[nan, -3.0], [nan, nan, -inf], [nan, -4.0]], MISCOUNTED),
    ],
)
def test_no_estimate_is_used_unless_every_chain_has_a_finite_one(runs, cause):
    draws = read(smc_output(runs), MU)
    assert draws.evidence is None
    assert draws.notes == (NOT_CHECKED + cause,)


def test_the_report_says_so_and_still_judges_the_draws():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 10), 1, observed=[1.0, 2, 4, 3])
    exact = bw.solve(model)
    mu = exact.sample(2000, 2, seed=1)["posterior"]["mu"]
    runs = [[nan, exact.log_evidence], [nan, -inf]]
    for draws, verdict in ((mu, "agree"), (mu + 1, "disagree")):
        report = bw.compare(exact, smc_output(runs, draws))
        assert report.verdict == verdict
        assert NOT_CHECKED + "it is not finite (-inf) in 1 of 2 chains." in report.findings
        assert "was not checked" in str(report)
        assert "against the exact" not in str(report)


@pytest.mark.parametrize(
    ("runs", "stages"),
    [([[nan, -3.0], [nan, -4.0]], 2), ([[nan, -3.0], [nan, nan, -4.0]], 3), ([[-3.0], [-4.0]], 1)],
)
def test_read_draws_keeps_the_estimates(runs, stages):
    container = bw.read_draws(smc_output(runs))
    assert read(container, MU).evidence == EvidenceRuns((-3, -4), stages, 50)


def test_a_wrong_estimate_is_caught_after_read_draws_and_in_a_reports_own_draws(tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 10), 1, observed=[1.0, 2, 4, 3])
    exact = bw.solve(model)
    mu = exact.sample(2000, 2, seed=1)["posterior"]["mu"]
    runs = [[nan, exact.log_evidence + 2], [nan, exact.log_evidence + 2.01]]
    report = bw.compare(exact, bw.read_draws(smc_output(runs, mu)))
    assert report.verdict == "disagree"
    assert bw.compare(exact, report.draws).verdict == "disagree"
    report.save(tmp_path / "draws.nc")
    assert bw.compare(exact, tmp_path / "draws.nc").verdict == "disagree"

"""Which side is blamed when the posterior's draws are right and the new observations are not."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw

# One observation of 0.5 with sd 1, under a standard normal prior.
POSTERIOR = stats.norm(0.25, 0.5**0.5)
PREDICTIVE = stats.norm(0.25, 1.5**0.5)


def model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=0.5)
    return model


def built_in():
    return bw.GaussianMean([0.5], noise_sd=1, prior_mean=0, prior_sd=1)


def claim_that_solve_confirms():
    return bw.Claim(model(), {"mu": POSTERIOR}, predictive={"y": PREDICTIVE})


def draws(name, noise_sd):
    rng = np.random.default_rng(1)
    mu = POSTERIOR.rvs((4, 1000), random_state=rng)
    return {"mu": mu, name: rng.normal(mu, noise_sd)}


@pytest.mark.parametrize(
    ("problem", "name"), [(model, "y"), (built_in, "y_new"), (claim_that_solve_confirms, "y")]
)
def test_the_predictive_draws_are_blamed_if_the_predictive_is_known_to_be_right(problem, name):
    bw.compare(problem(), draws(name, 1)).require_agreement()
    report = bw.compare(problem(), draws(name, 0.5))
    assert set(report.table.variable[report.table.status == "contradicted"]) == {f"predicted {name}"}
    assert report.reason.startswith(f"predicted {name} is too narrow in the draws")
    assert "the draws are at fault" in report.advice and "formula" not in report.advice


def test_posterior_draws_that_were_not_tested_are_not_cleared():
    shifted = {name: values + 0.5 for name, values in draws("y", 1).items()}
    report = bw.compare(model(), shifted, variables=["y"])
    assert report.verdict == "disagree" and "or the posterior draws" in report.advice


def test_a_claimed_predictive_that_nothing_vouches_for_shares_the_blame():
    report = bw.compare(bw.Claim(None, {"mu": POSTERIOR}, predictive={"y": PREDICTIVE}), draws("y", 0.5))
    assert report.reason.startswith("predicted y is narrower in the draws than in the exact answer")
    assert "The predictive formula or the draws are at fault" in report.advice


def test_a_claimed_predictive_that_solve_refutes_is_blamed_alone():
    report = bw.compare(bw.Claim(model(), {"mu": POSTERIOR}, predictive={"y": POSTERIOR}), draws("y", 1))
    assert "the predictive formula is at fault" in report.advice

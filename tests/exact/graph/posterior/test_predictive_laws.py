"""The laws of new observations, against closed forms."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw

POSITIVE = np.array([0.5, 1.2, 2.0, 0.8])


def test_a_log_normal_with_a_normal_location_stays_log_normal():
    with pm.Model() as model:
        pm.LogNormal("y", pm.Normal("mu"), 1, observed=POSITIVE)
    law = bw.solve(model).predictive("y")
    reference = stats.lognorm(np.sqrt(1.2), scale=np.exp(np.log(POSITIVE).sum() / 5))
    np.testing.assert_allclose([law.mean()[0], law.std()[0]], [reference.mean(), reference.std()])


def test_a_log_normal_has_no_mean_if_its_sd_has_an_exponential_tail():
    """However many the data, exp(sd² / 2) outgrows the posterior's fall."""
    with pm.Model() as model:
        pm.LogNormal("y", pm.Normal("mu"), pm.Exponential("sd", 1), observed=np.tile(POSITIVE, 20))
    assert np.isnan(bw.solve(model).predictive("y").mean()).all()


@pytest.mark.parametrize(("shape", "has_sd"), [(0.5, False), (1.0, False), (3.0, True)])
def test_a_waiting_time_under_a_gamma_rate_is_lomax(shape, has_sd):
    with pm.Model() as model:
        pm.Exponential("y", pm.Gamma("rate", shape, 1), observed=0.5)
    law, reference = bw.solve(model).predictive("y"), stats.lomax(shape + 1, scale=1.5)
    assert np.isfinite(law.std()) == has_sd
    assert law.mean() == pytest.approx(reference.mean(), rel=1e-5)
    assert abs(law.cdf(1.0) - reference.cdf(1.0)) <= law.error


def test_a_faint_pole_at_new_data_denies_the_mean():
    with pm.Model() as model:
        dose = pm.Data("dose", [100.0])
        pm.Normal("y", 1 / (pm.Gamma("half", 100, 1) + dose), 1, observed=[0.0])
    exact = bw.solve(model)
    assert np.isfinite(exact.predictive("y").mean()).all()
    assert np.isnan(exact.predictive("y", {"dose": [-10.0]}).mean()).all()

"""A faint component in two dimensions, which lies askew or far off."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import bothways as bw

ROTATION = np.array([[0.8, 0.6], [-0.6, 0.8]])


def solved(share, mean, sd, *, by_element=False):
    """Return the law of x, and its true sds. The faint component differs along one axis."""
    means, sds = np.array([mean, 0.0]), np.array([sd, 1.0])
    with pm.Model() as model:
        y = ROTATION @ pm.Flat("x", shape=2)
        bulk, faint = (pm.logp(pm.Normal.dist(*each), y) for each in ((0, 1), (means, sds)))
        if not by_element:
            bulk, faint = bulk.sum(), faint.sum()
        pm.Potential("density", pt.logaddexp(np.log1p(-share) + bulk, np.log(share) + faint))
    variances = 1 - share + share * sds**2 + share * (1 - share) * means**2
    return bw.solve(model).posterior["x"], np.sqrt(variances @ ROTATION**2)


@pytest.mark.slow
@pytest.mark.parametrize(("share", "mean", "sd"), [(1e-14, 1e7, 1), (1e-12, 0, 1e4)])
def test_the_error_covers_a_faint_component(share, mean, sd):
    law, true_sd = solved(share, mean, sd)
    assert np.abs(law.std() / true_sd - 1).max() <= law.error < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("by_element", [False, True])
def test_a_sheet_that_passes_between_the_points_is_left_to_importance_sampling(by_element):
    law, true_sd = solved(1e-8, 0, 1e4, by_element=by_element)
    assert np.abs(law.std() / true_sd - 1).max() <= law.error <= 0.05


@pytest.mark.parametrize("sign", [1, -1])
def test_the_error_covers_a_component_at_minus_the_mean(sign):
    share, centre = 1e-17, sign * np.array([1e6, 2e6])
    with pm.Model() as model:
        components = [pm.MvNormal.dist(mean, np.eye(2)) for mean in (centre, -centre)]
        pm.Mixture("x", [1 - share, share], components, initval=centre)
    law = bw.solve(model).posterior["x"]
    assert np.abs(law.std() / np.sqrt(1 + share * (2 * centre) ** 2) - 1).max() <= law.error < 0.01

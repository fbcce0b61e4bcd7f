"""Right claims about models whose constants PyTensor would hold in single precision."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors
from scipy import special, stats

import bothways as bw

SINGLE = np.array([[3, 1], [1, 7]], "float32")
CASES = {
    "rate": (lambda: pm.Gamma("x", 2, 3), lambda k: stats.gamma(2, scale=k / 3)),
    "precision": (lambda: pm.Normal("x", 1, tau=3.0), lambda k: stats.norm(1, k * 3**-0.5)),
    "logit": (lambda: pm.Bernoulli("x", logit_p=1), lambda k: stats.bernoulli(special.expit(k))),
    "truncated": (
        lambda: pm.Truncated("x", pm.Exponential.dist(3), upper=2),
        lambda k: stats.truncexpon(6 / k, scale=k / 3),
    ),
    "censored": (
        lambda: pm.Censored("y", pm.Exponential.dist(pm.Gamma("x", 2, 3)), upper=3, observed=[1, 3]),
        lambda k: stats.gamma(3, scale=k / 7),
    ),
    "custom": (
        lambda: pm.CustomDist("x", 3, dist=lambda b, size: pm.Normal.dist(size=size) / pt.sqrt(b)),
        lambda k: stats.norm(0, k * 3**-0.5),
    ),
    "power": (
        lambda: pm.CustomDist("x", dist=lambda size: pm.Normal.dist(size=size) ** 2.0, shape=1),
        lambda k: stats.chi2([k]),
    ),
    "sum": (
        lambda: pm.Normal("x", 0, pt.sqrt(SINGLE[0]).sum()),
        lambda k: stats.norm(0, k * (3**0.5 + 1)),
    ),
    "diagonal": (
        lambda: pm.MvNormal("x", [0, 0], chol=pt.diag(pt.stack([pt.sqrt(3), pt.sqrt(2)]))),
        lambda k: stats.multivariate_normal([0, 0], [3 * k, 2]),
    ),
    "covariance": (
        lambda: pm.MvNormal("x", [0, 1], cov=SINGLE),
        lambda k: stats.multivariate_normal([0, 1], k * SINGLE.astype(float)),
    ),
    "softmax": (
        lambda: pm.Categorical("x", logit_p=SINGLE[0]),
        lambda k: special.softmax([3 * k, 1.0]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_single_precision_constants_raise_no_alarm_and_hide_no_fault(name):
    build, distribution = CASES[name]
    with pm.Model() as model:
        build()
    bw.check_density(bw.Claim(model, {"x": distribution(1)}), seed=1).require_agreement()
    assert bw.check_density(bw.Claim(model, {"x": distribution(1 + 1e-6)}), seed=1).verdict == "disagree"


def test_constants_inside_a_custom_distribution_stay_as_they_are_and_survive_sampling():
    with pm.Model() as model:
        x = pm.CustomDist("x", dist=lambda size: pt.exp(pm.Normal.dist(1, tau=3, size=size)))
    claim, before = (
        bw.Claim(model, {"x": stats.lognorm(3**-0.5, scale=np.e)}),
        list(ancestors(x.owner.op.inner_outputs)),
    )
    bw.check_density(claim, seed=1).require_agreement()
    assert list(ancestors(x.owner.op.inner_outputs)) == before
    with pm.Model() as model:
        pm.CustomDist("z", dist=lambda size: pm.Normal.dist(1, tau=3, size=size))
    bw.check(bw.Claim(model, {"z": stats.norm(1, 3**-0.5)}), seed=1).require_agreement()

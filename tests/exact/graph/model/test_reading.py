"""The factor graph and the model's own density, each against PyMC's compiled logp."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from graphs import reading_of
from numpy.testing import assert_allclose

from bothways._exact.graph.expr import nodes
from bothways._model.evaluation import interpreting

MATRIX = np.array([[2.0, 0.3, 0.0], [0.3, 1.5, -0.4], [0.0, -0.4, 1.1]])


@pytest.fixture(autouse=True)
def _interpreting():
    with interpreting():
        yield


def zoo():
    with pm.Model(coords={"three": list("abc")}) as model:
        s = pm.HalfStudentT("s", 3, 2)
        m = pm.TruncatedNormal("m", 0, 2, lower=-1, upper=s + 1)
        w = pm.Dirichlet("w", [1, 2, 3])
        z = pm.ZeroSumNormal("z", s, dims="three")
        cuts = pm.Normal("cuts", [0, 1], 1, transform=pm.distributions.transforms.ordered)
        pm.AR("ar", [0.1, w[0]], sigma=s, constant=True, init_dist=pm.Normal.dist(0, 3), shape=5)
        pm.GaussianRandomWalk("walk", m, s, init_dist=pm.Normal.dist(0, 3), steps=3)
        chol = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1.0))[0]
        pm.MvStudentT("mvt", nu=4, mu=cuts, chol=chol, observed=[[0.1, 2.0], [1.0, -1.0]])
        pm.MvNormal("mvn", z, tau=MATRIX * s, observed=[0.3, 0.2, -1])
        pm.OrderedLogistic("ordinal", eta=z, cutpoints=cuts, observed=[0, 2, 1])
        pm.NegativeBinomial("counts", mu=s, alpha=3, observed=[0, 4])
        pm.Censored("censored", pm.Normal.dist(m, s), lower=0, upper=2, observed=[0, 1.0, 2])
        pm.Truncated("truncated", pm.Gamma.dist(2, s), upper=4, observed=[1.0, 3])
        pm.HurdleGamma("hurdle", w[1], 2, s, observed=[0, 1.5])
        pm.Mixture("mixture", w, pm.Poisson.dist(pt.exp(z)), observed=[0, 3])
        pm.CustomDist(
            "custom", m, dist=lambda m, size: pt.exp(pm.Laplace.dist(m, 1, size=size)), observed=[0.7]
        )
        pm.Normal("gaps", m, 1, observed=np.array([0.2, np.nan, 1.0]))
        pm.SkewNormal("skewed", mu=m, sigma=s, alpha=2, observed=[0.4])
        pm.DirichletMultinomial("spread", n=5, a=w * s, observed=[1, 0, 4])
        pm.Potential("penalty", -2 * pt.sum(z**4) + pm.logp(pm.Gamma.dist(2, 1), s))
    return model


def log_density(graph, points):
    inputs = {v.coordinate: points[v.name][:, None] for v in graph.variables}
    return nodes.total(nodes.Program(factor.node for factor in graph.factors)(inputs))[:, 0]


def assert_matches_pymc(model, tolerance=1e-5):
    """The tolerance is for PyMC 5, which rounds some constants to single precision."""
    reading = reading_of(model)
    graph, rng = reading.at(), np.random.default_rng(1)
    points = {
        v.name: graph.starts[v.coordinate][:6, 0]
        if v.is_discrete
        else 0.5 * rng.normal(size=(6, *v.coordinate.shape))
        for v in graph.variables
    }
    compiled = model.compile_fn(model.logp(sum=False), inputs=model.value_vars)
    values = [model.rvs_to_values[rv] for rv in model.free_RVs]
    expected = []
    for row in zip(*points.values(), strict=True):
        point = {v.name: np.asarray(x, v.dtype) for v, x in zip(values, row, strict=True)}
        expected.append(sum(np.sum(term) for term in compiled(point)))
    assert np.isfinite(expected).all()
    assert_allclose(log_density(graph, points), expected, rtol=0, atol=tolerance)
    for careful in (False, True):
        terms = reading.density.log_terms(points, careful=careful)
        assert_allclose(sum(terms.values()), log_density(graph, points), rtol=1e-11)
    for variable in graph.variables:
        starts = graph.starts[variable.coordinate]
        assert starts.shape == (64, 1, *variable.coordinate.shape) and np.isfinite(starts).all()
    return reading


def test_the_log_density_of_many_distributions_is_pymcs():
    reading = assert_matches_pymc(zoo(), tolerance=1e-4)
    assert reading.density.undrawable == () and not reading.unreadable

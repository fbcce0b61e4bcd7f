"""A continuous variable with a point mass is refused, and a harmless test of equality is not."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from bothways._core.errors import Intractable

from specimens.solver.graphs import factor_graph

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

FAINT = 1e-6


def slab(x):
    return pm.logp(pm.Normal.dist(), x)


def drawn_as(function):
    return pm.CustomDist("x", dist=lambda size: function(pm.Normal.dist(size=size)))


def written_as(logp, *parameters, **options):
    return pm.CustomDist("x", *parameters, logp=logp, **options)


WITH_ATOMS = {
    "delta": lambda: pm.DiracDelta("x", 1.5),
    "spike": lambda: pm.Mixture("x", [FAINT, 1 - FAINT], [pm.DiracDelta.dist(0.0), pm.Normal.dist()]),
    "censored": lambda: pm.Censored("x", pm.Normal.dist(), lower=-6, upper=None),
    "mass equal to density": lambda: pm.Censored("x", pm.Exponential.dist(1), lower=None, upper=2),
    "hurdle gamma": lambda: pm.HurdleGamma("x", 1 - FAINT, 2, 1),
    "hurdle lognormal": lambda: pm.HurdleLogNormal("x", pm.Beta("p", 2, 2), 0, 1, shape=2),
    "missing hurdle": lambda: pm.HurdleGamma("x", 0.5, 2, 1, observed=np.array([0, 1, np.nan])),
    "missing censored": lambda: pm.Censored("x", pm.Normal.dist(), 0, 2, observed=np.array([1, np.nan])),
    "fixed first step": lambda: pm.GaussianRandomWalk("x", init_dist=pm.DiracDelta.dist(0.0), steps=2),
    "clip": lambda: drawn_as(lambda z: pt.clip(z, -1, 1)),
    "clip below": lambda: drawn_as(lambda z: pt.clip(z, 0, np.inf)),
    "round": lambda: drawn_as(pt.round),
    "by hand": lambda: written_as(lambda x: pt.switch(pt.eq(x, 0), np.log(FAINT), slab(x))),
    "hurdle by hand": lambda: written_as(lambda x: pt.switch(pt.eq(x, 0), -1.0, -pt.log(x) / 2 - x)),
    "added": lambda: written_as(lambda x: pt.log(FAINT * pt.eq(x, 0.3) + pt.exp(slab(x))), shape=2),
    "shifted": lambda: written_as(lambda x: pt.switch(pt.neq(x - 2, 0), slab(x), -1.0)),
    "close": lambda: written_as(lambda x: pt.switch(pt.isclose(x, 0), np.log(FAINT), slab(x))),
    "close, reversed": lambda: written_as(lambda x: pt.switch(pt.isclose(2, x), -1.0, slab(x)), shape=2),
    "censored inside": lambda: pm.Censored("x", pm.Uniform.dist(pm.Normal("a"), 9), lower=-8, upper=None),
    "at a parent": lambda: written_as(lambda x, c: pt.switch(pt.eq(x, c), -3.0, slab(x)), pm.Normal("c")),
}
WITHOUT = {
    "gamma": lambda: written_as(lambda x: pm.logp(pm.Gamma.dist([0.5, 1, 2], 1), x), shape=3),
    "beta": lambda: written_as(lambda x: pm.logp(pm.Beta.dist([0.5, 1, 2], 1), x), shape=3),
    "weibull": lambda: written_as(lambda x: pm.logp(pm.Weibull.dist([0.5, 1, 2], 1), x), shape=3),
    "triangle": lambda: written_as(lambda x: pm.logp(pm.Triangular.dist(0, 1, 0.3), x)),
    "mixture": lambda: pm.Mixture("x", [0.5, 0.5], [pm.Gamma.dist(0.5, 1), pm.Exponential.dist(1)]),
    "truncated": lambda: pm.Truncated("x", pm.Gamma.dist(1, 1), upper=3),
    "not censored": lambda: pm.Censored("x", pm.Normal.dist(), lower=None, upper=None),
    "censored at the edge": lambda: pm.Censored("x", pm.Exponential.dist(pm.HalfNormal("a")), 0, None),
    "censored outside": lambda: pm.Censored("x", pm.Beta.dist(2, 2), lower=-1, upper=2),
    "narrow window": lambda: written_as(lambda x: pt.switch(pt.abs(x - 1) <= 1e-8, 9.0, slab(x))),
    "close and removable": lambda: written_as(
        lambda x: pt.switch(pt.isclose(x, 0), 0, pt.log(pt.expm1(x) / x)) - x**2
    ),
    "removable": lambda: written_as(lambda x: pt.switch(pt.eq(x, 0), 0, pt.log(pt.expm1(x) / x)) - x**2),
    "hole": lambda: written_as(lambda x: pt.switch(pt.eq(x, 0), -np.inf, slab(x))),
    "smooth function": lambda: drawn_as(pt.exp),
    "largest": lambda: pm.CustomDist("x", dist=lambda size: pt.max(pm.Normal.dist(size=3))),
    "clipped parameter": lambda: pm.CustomDist(
        "x", pm.Normal("m"), dist=lambda m, size: pm.Normal.dist(pt.clip(m, 0, 1), size=size)
    ),
    "discrete": lambda: pm.ZeroInflatedPoisson("x", 0.5, 3),
    "observed": lambda: pm.HurdleGamma("x", pm.Beta("p", 1, 1), 2, 1, observed=[0, 1.5]),
}


@pytest.mark.parametrize("name", WITH_ATOMS)
def test_a_point_mass_is_refused(name):
    with pm.Model() as model:
        WITH_ATOMS[name]()
    with pytest.raises(Intractable, match=r"x\w* is continuous.*point mass.*Bernoulli indicator"):
        factor_graph(model)


@pytest.mark.parametrize("name", WITHOUT)
def test_a_density_is_not_refused(name):
    with pm.Model() as model:
        WITHOUT[name]()
    graph, _ = factor_graph(model)
    assert "x" in {factor.owner for factor in graph.factors}

"""Densities in a few dimensions whose integrals are known, for the tests of the search and the lattice."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bothways._exact.graph.laplace.integrand import Integrand

from specimens.solver.graphs import factor_graph


def flat_model(log_density, dimension=2):
    """Return a model of one vector, `x`, whose log density is a function of it."""
    with pm.Model() as model:
        pm.Potential("density", log_density(pm.Flat("x", shape=dimension)))
    return model


def integrand_of(log_density, dimension=2):
    return Integrand(*factor_graph(flat_model(log_density, dimension)))


def normal_mixture(weights, means, sds):
    """Return the log density of a mixture of normal laws. `means` is shaped (component, axis)."""

    def log_density(x):
        terms = [
            np.log(weight) + pm.logp(pm.Normal.dist(0.0, 1.0), (x - mean) / sd).sum() - np.log(sd).sum()
            for weight, mean, sd in zip(
                weights, *np.broadcast_arrays(means, np.array(sds, float)), strict=True
            )
        ]
        return pt.logsumexp(pt.stack(terms))

    return log_density


def normal_where(is_allowed):
    """Return the log density of a standard normal law that is cut to a region, and not normalised again."""
    return lambda x: pt.switch(is_allowed(x), pm.logp(pm.Normal.dist(0.0, 1.0), x).sum(), -np.inf)

"""References on plain grids, and assertions whose tolerance is the stated error."""

import numpy as np
from scipy import special


def grid(*edges, panels=40):
    """Return nodes and log weights of a Gauss-Legendre rule, with so many panels between each two edges."""
    cuts = np.unique(np.linspace(edges[:-1], edges[1:], panels + 1))
    nodes, weights = np.polynomial.legendre.leggauss(10)
    halves = np.diff(cuts)[:, None] / 2
    return (cuts[:-1, None] + halves * (nodes + 1)).ravel(), np.log(halves * weights).ravel()


def moments(values, log_masses):
    """Return the mean and sd of values under unnormalised log masses, with which they broadcast."""
    weights = special.softmax(log_masses)
    mean = (weights * values).sum()
    return mean, np.sqrt((weights * (values - mean) ** 2).sum())


def assert_moments(exact, name, mean, sd, accuracy=1e-6):
    """`accuracy` is that of the reference, in sds."""
    law, allowed = exact.posterior[name], (exact.error + accuracy) * np.asarray(sd)
    assert np.shape(law.mean()) == np.shape(mean)
    assert np.all(np.abs(law.mean() - mean) <= allowed), (law.mean(), mean, exact.error)
    assert np.all(np.abs(law.std() - sd) <= allowed), (law.std(), sd, exact.error)


def assert_chance(exact, name, chance):
    """Check the probability that an indicator is 1."""
    assert abs(exact.posterior[name].pmf(1) - chance) <= exact.error + 1e-7


def assert_log_evidence(exact, log_evidence):
    """The margin is for constants that PyMC 5 computes in float32."""
    assert abs(exact.log_evidence - log_evidence) <= exact.log_evidence_error + 5e-6

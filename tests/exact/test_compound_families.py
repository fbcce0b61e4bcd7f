"""Truncated, censored and mixed families, against plain sums and SciPy's adaptive quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from bothways._exact.compound import Atom, Censored, Mixed, ScipyFamily, Truncated, log_mass, windows

INF = np.inf


def arrays(*values):
    return [np.array([value], float) for value in values]


def central(values, chances):
    mean = chances @ values
    return [mean, *(chances @ (values - mean) ** order for order in (2, 3, 4))]


@pytest.mark.parametrize(
    ("family", "parameters", "low", "high"),
    [
        ("norm", (1, 2), 0, INF),
        ("norm", (1e6, 2), -INF, 1e6 - 1),
        ("norm", (0, 1), 0.3, 0.3001),
        ("norm", (0, 1), 6, INF),
        ("norm", (-100, 2), 0, INF),
        ("norm", (100, 2), -INF, 0),
        ("gamma", (0.5, 0, 2), -INF, 3),
        ("gamma", (7, 0, 2), 4, INF),
        ("expon", (0, 1), 1000, INF),
        ("lognorm", (0.5, 0, 2), 1, INF),
        ("t", (9, 0, 1), -1, INF),
        ("cauchy", (0, 1), -3, 50),
    ],
)
def test_the_moments_of_a_window_are_its_integrals(family, parameters, low, high):
    law = getattr(stats, family)(*parameters)
    start, stop = max(low, law.support()[0]), high
    origin = start if np.isfinite(start) else stop
    top = law.logpdf(np.clip(law.median(), start, stop))

    def integral(function):
        def weighted(gap):
            return function(gap) * np.exp(law.logpdf(origin + gap) - top)

        return integrate.quad(weighted, start - origin, stop - origin, epsabs=0, epsrel=1e-10)[0]

    mass = integral(np.ones_like)
    mean = integral(lambda gap: gap) / mass
    variance, fourth = (integral(lambda gap, k=k: (gap - mean) ** k) / mass for k in (2, 4))
    found = windows.moments(family, arrays(*parameters), *arrays(low, high))[:, 0]
    assert abs(found[0] - origin - mean) < 1e-7 * variance**0.5
    assert_allclose(found[[1, 3]], [variance, fourth], rtol=1e-7)
    assert_allclose(log_mass(family, arrays(*parameters), *arrays(low, high)), np.log(mass) + top, rtol=1e-8)


@pytest.mark.parametrize(("freedom", "has_mean", "has_variance"), [(0.9, 0, 0), (2, 1, 0), (3, 1, 1)])
def test_a_moment_that_the_open_side_lacks_is_nan(freedom, has_mean, has_variance):
    found = windows.moments("t", arrays(freedom, 0, 1), *arrays(0, INF))[:, 0]
    assert np.isfinite(found).tolist()[:2] == [has_mean, has_variance]


@pytest.mark.parametrize(
    ("family", "parameters", "low", "high"),
    [
        ("poisson", (3,), 2, 6),
        ("poisson", (1e-4,), 1, INF),
        ("poisson", (1,), 100, INF),
        ("poisson", (1000,), 1000, 1002),
        ("poisson", (1000,), -INF, 700),
        ("binom", (2, 0.3), 1, INF),
        ("binom", (40, 0.3), 5, 20),
        ("nbinom", (2.5, 0.1), 1, INF),
        ("geom", (0.2,), 3, 30),
    ],
)
def test_the_moments_of_a_count_are_its_sums(family, parameters, low, high):
    values = np.arange(max(low, 0), min(high, 3000) + 1)
    chances = special.softmax(getattr(stats, family).logpmf(values, *parameters))
    found, expected = (
        windows.moments(family, arrays(*parameters), *arrays(low, high)),
        central(values, chances),
    )
    assert_allclose(found[:2, 0], expected[:2], rtol=1e-7)
    assert_allclose(found[3], expected[3], rtol=1e-3)


def test_a_nested_count_has_one_law_by_every_route():
    poisson = ScipyFamily("poisson", 1)
    family = Mixed((Atom(is_count=True), Truncated(poisson, False), Censored(poisson, True)))
    parameters = arrays(0.2, 0.5, 0.3, 0, 2, 1, INF, np.log1p(-np.exp(-2)), 6, 3, 7)
    values = np.arange(40.0)
    censored = np.bincount(values.clip(3, 7).astype(int), stats.poisson.pmf(values, 6), 40)
    chances = np.where(values > 0, 0.5 * stats.poisson.pmf(values, 2) / -np.expm1(-2), 0.2) + 0.3 * censored
    assert family.discrete and family.arity == len(parameters)
    assert_allclose(family.pmf(values, *parameters), chances, atol=1e-14)
    assert_allclose(family.cdf(values, *parameters), chances.cumsum(), atol=1e-14)
    assert_allclose(np.ravel(family.moments(*parameters)), central(values, chances))
    drawn = family.ppf((np.arange(10_000) + 0.5) / 10_000, *parameters)
    assert_allclose(np.bincount(drawn.astype(int), minlength=40) / 10_000, chances, atol=3e-4)

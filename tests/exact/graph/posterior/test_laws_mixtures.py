"""Tables, mixtures and named laws, against SciPy's."""

import numpy as np
import pytest
from scipy import stats

from bothways._exact.graph.posterior.laws import (
    FiniteLaw,
    LatticeMixture,
    Lines,
    Mixture,
    changes,
    described,
    frozen,
    pooled,
)

LEVELS = np.array([1e-6, 0.01, 0.3, 0.62, 0.99])
WEIGHTS = np.array([0.35, 0.65])


def mixture(family, parameters, weights=WEIGHTS):
    return Mixture((), family, [np.reshape(p, (-1, 1)) for p in parameters], np.reshape(weights, (-1, 1)))


@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        ("norm", ([-1, 40], [1, 0.01])),
        ("norm", ([0, 1e-12], [1e-12, 2e-12])),
        ("t", ([5, 9], [0, 1], 2)),
        ("gamma", ([0.05, 3], 0, [1e-12, 1e9])),
        ("lognorm", ([0.2, 0.5], 0, [1, 3])),
        ("beta", ([1, 0.5], [4, 1])),
        ("uniform", ([0, 2], [1, 3])),
        ("pareto", ([6, 7], 0, [1, 2])),
        ("poisson", ([0.1, 300],)),
        ("nbinom", ([2, 5], [0.1, 0.5])),
        ("betabinom", ([4, 9], [1, 2], [3, 0.5])),
        ("randint", ([-5, 0], [-1, 100])),
    ],
)
def test_a_mixture_is_the_weighted_sum_of_its_parts(family, parameters):
    law, parts = mixture(family, parameters), getattr(stats, family)(*map(np.array, parameters))
    x = law.ppf(LEVELS)
    cdf = parts.cdf(x[:, None]) @ WEIGHTS
    assert law.cdf(x) == pytest.approx(cdf, rel=1e-10)
    assert law.pdf(x) == pytest.approx((parts.pmf if law.discrete else parts.pdf)(x[:, None]) @ WEIGHTS)
    if law.discrete:
        assert (law.cdf(x - 1) < LEVELS).all() and (cdf >= LEVELS).all()
    else:
        assert cdf == pytest.approx(LEVELS, rel=1e-9)
    m1, m2, m3, m4 = (parts.moment(order) @ WEIGHTS for order in range(1, 5))
    kurtosis = (m4 - 4 * m3 * m1 + 6 * m2 * m1**2 - 3 * m1**4) / (m2 - m1**2) ** 2 - 3
    assert [law.mean(), law.var(), law.kurtosis()] == pytest.approx(
        [m1, m2 - m1**2, kurtosis], abs=0, rel=1e-6
    )


@pytest.mark.parametrize("family", ["t", "invgamma", "pareto"])
@pytest.mark.parametrize(("shape", "moments"), [(0.5, 0), (1, 0), (1.5, 1), (2, 1), (3, 2), (4, 2), (5, 3)])
def test_one_light_component_takes_a_moment_away(family, shape, moments):
    lines = Lines(np.arange(2)[:, None], np.zeros(2), [False])
    for law in (
        mixture(family, [[shape, 9]], [1e-200, 1]),
        LatticeMixture((), family, [np.array([[shape], [9]])], np.array([[-900.0], [0]]), lines, 0),
    ):
        assert np.isfinite([law.mean(), law.var(), law.kurtosis()]).tolist() == [
            i < moments for i in range(3)
        ]
    assert np.isfinite(mixture(family, [[shape, 9]], [0, 1]).kurtosis())


def test_a_limit_that_varies_is_no_limit():
    assert mixture("pareto", (3, 0, [1, 2])).support() == (-np.inf, np.inf)
    assert mixture("binom", (7, [0.1, 0.2])).support() == (0, 7)


@pytest.mark.parametrize("unit", [1e-150, 1e-12, 1, 1e9])
@pytest.mark.parametrize("shape", [0.3, 1, 2])
@pytest.mark.slow
def test_a_tabulated_mixture_keeps_its_density_at_the_edge(unit, shape):
    scales = unit * np.linspace(1, 2, 200)
    law = mixture("gamma", (shape, 0, scales), np.ones(200))
    x = unit * np.append([-1, 0, 1e-100, 1e-15, 1e-7], np.linspace(0.01, 90, 2600))
    parts = stats.gamma(shape, 0, scales)
    assert law.pdf(x) == pytest.approx(parts.pdf(x[:, None]).mean(axis=1), rel=1e-5, abs=0)
    assert law.cdf(x) == pytest.approx(parts.cdf(x[:, None]).mean(axis=1), abs=1e-10)
    assert (law.ppf(np.linspace(0, 1, 1000)) >= 0).all()


def test_a_normal_law_with_no_spread_is_a_point_mass():
    law = Mixture(
        (2,), "norm", [np.array([[0.0, 1], [0, 2]]), np.array([[0.0, 1], [0, 1]])], WEIGHTS[:, None]
    )
    moved = changes(law, law, np.ones(2, bool))
    assert not moved.gaps.any() and (moved.scale > 0).all()
    assert [law.std()[0], law.ppf(0.2)[0], law.cdf(0)[0], law.cdf(-1e-300)[0]] == [0, 0, 1, 0]
    assert frozen(mixture("norm", (3.0, 0.0), [1.0])).ppf(0.4) == 3


def test_a_table_sorts_and_merges_its_values():
    law = FiniteLaw((2,), [np.array([3, 1, 3, 7]), np.array([0.1])], [np.array([1, 2, 1, 0]), np.ones(1)])
    assert law.mean().tolist() == [2, 0.1] and law.var().tolist() == [1, 0]
    assert law.pmf([[1], [2], [3]])[:, 0].tolist() == [0.5, 0, 0.5]
    assert law.elements(np.array([0, 0, 1])).ppf([0.5, 0.51, 0.2]).tolist() == [1, 3, 0.1]


@pytest.mark.parametrize("unit", [1e-12, 1])
def test_changes_in_a_table_do_not_depend_on_its_unit(unit):
    old, new = (FiniteLaw((), [np.array([0, unit])], [np.array([1 - p, p])]) for p in (0.49, 0.5))
    assert changes(old, new, np.ones(1, bool)).gaps[[0, 2], 0] == pytest.approx([0.02, 0.01])


def test_pooling_keeps_the_digits_of_a_small_spread():
    mean, variance = pooled(np.full((2, 1), 0.5), np.array([[1e9 - 1], [1e9 + 1]]), np.ones((1, 1)))
    assert (mean, variance) == (1e9, 2)


def test_finishing_leaves_the_original_alone():
    law = mixture("norm", ([0, 1], 1))
    done = law.finished(error=0.1, low=[-9], high=[np.inf], has_moments=[[True], [False], [True]])
    assert (done.error, done.ppf(1e-30), done.mean()) == (0.1, -9, 0.65)
    assert np.isnan([done.var(), done.kurtosis()]).all()
    assert law.error == 0 and law.support()[0] == -np.inf and np.isfinite(law.kurtosis())


def test_only_a_single_component_has_a_name():
    assert described(frozen(mixture("gamma", ([9, 9], 0, 1 / 6)))) == "Gamma(shape 9, rate 6)"
    assert described(frozen(mixture("gamma", ([9, 8], 0, 1 / 6)))) == ""
    assert described(stats.t(3, scale=2)) == "StudentT(df 3, location 0, scale 2)"
    assert described(stats.beta(np.arange(1, 6), b=2), dirichlet=True) == "Dirichlet([1, 2, 3, 4, ...])"
    assert described(stats.poisson(2)) == ""

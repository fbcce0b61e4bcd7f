"""Laws of functions of grids that are built by hand, against SciPy's."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

from bothways._core.marginal import Marginal
from bothways._exact.graph.grids import PANEL_NODES, PANEL_SIZE, PANEL_WEIGHTS
from bothways._exact.graph.posterior.laws import LatticeMixture, Lines, Sliced, changes

LEVELS = np.array([1e-4, 0.01, 0.1, 0.3, 0.5, 0.77, 0.99, 0.9999])
NORMAL_CUTS = np.linspace(-9, 9, 25)


def panels(cuts):
    """An axis: its coordinates, the logs of its rule's weights, and that it has panels."""
    widths = np.diff(cuts)[:, None]
    return (
        (np.array(cuts)[:-1, None] + widths * PANEL_NODES).ravel(),
        np.log(widths * PANEL_WEIGHTS).ravel(),
        True,
    )


def even(low, high, step):
    u = np.arange(low, high, step) + 0.137 * step
    return u, np.zeros(len(u)), False


def grid(axes, log_density, depth=np.inf):
    """The lines, log weights and coordinates of a product of axes, pruned at a depth."""
    index = np.indices([len(axis[0]) for axis in axes]).reshape(len(axes), -1)
    u = np.array([axis[0][i] for axis, i in zip(axes, index, strict=True)])
    log_weights = log_density(*u) + sum(axis[1][i] for axis, i in zip(axes, index, strict=True))
    is_kept = log_weights > log_weights.max() - depth
    lines = Lines(index.T[is_kept], np.zeros(is_kept.sum(), int), [axis[2] for axis in axes])
    return lines, log_weights[is_kept, None], u[:, is_kept]


def sliced(axes, log_density, function, *, low=-np.inf, high=np.inf, depth=np.inf, error=1e-9):
    lines, log_weights, u = grid(axes, log_density, depth)
    law = Sliced((), lines, log_weights, function(*u)[:, None])
    return law.finished(
        error=error, low=np.array([low]), high=np.array([high]), has_moments=np.ones((3, 1), bool)
    )


def normal(*u):
    return -sum(x**2 for x in u) / 2


def in_log(law):
    return lambda u, *others: law.logpdf(np.exp(u)) + u + normal(*others)


def in_logit(a, b):
    return lambda u, *others: a * special.log_expit(u) + b * special.log_expit(-u) + normal(*others)


def first(function):
    return lambda u, *others: function(u)


def assert_matches(law, reference, tolerance, density_tolerance):
    x = reference.ppf(LEVELS)
    assert law.cdf(x) == pytest.approx(LEVELS, abs=tolerance)
    assert reference.cdf(law.ppf(LEVELS)) == pytest.approx(LEVELS, abs=tolerance)
    assert law.pdf(x) == pytest.approx(reference.pdf(x), rel=density_tolerance, abs=0)


@pytest.mark.parametrize(
    ("cuts", "log_density", "function", "reference"),
    [
        (NORMAL_CUTS, normal, lambda u: -u, stats.norm()),
        (NORMAL_CUTS, normal, lambda u: np.exp(70 * u), stats.lognorm(70)),
        (NORMAL_CUTS, normal, lambda u: 1e-300 * u, stats.norm(0, 1e-300)),
        (NORMAL_CUTS, normal, lambda u: 1e300 * u, stats.norm(0, 1e300)),
        (NORMAL_CUTS, normal, np.abs, stats.halfnorm()),
        (NORMAL_CUTS + 0.2, normal, np.square, stats.chi2(1)),
        ([-9, -7, -5, -3, -1, -1e-3, -1e-9, 0, 1e-6, 2, 4, 6, 9], normal, lambda u: u, stats.norm()),
        (np.arange(-36, 36, 0.5), lambda u: -np.log(np.cosh(u)), np.sinh, stats.cauchy()),
        (np.arange(-30, 30, 0.75), in_logit(2, 3), special.expit, stats.beta(2, 3)),
    ],
)
def test_a_function_of_a_panel_axis(cuts, log_density, function, reference):
    assert_matches(sliced([panels(cuts)], log_density, function), reference, 2e-9, 1e-6)


@pytest.mark.parametrize("axis", [panels(NORMAL_CUTS), even(-9, 9, 0.5)])
@pytest.mark.parametrize(("mean", "sd", "tolerance"), [(0, 1e-12, 1e-9), (1e9, 1, 1e-6), (-1e9, 1e9, 1e-9)])
def test_units_do_not_matter(axis, mean, sd, tolerance):
    law = sliced([axis], normal, lambda u: mean + sd * u)
    assert_matches(law, stats.norm(mean, sd), tolerance, 1e-4)
    assert [(law.mean() - mean) / sd, law.std() / sd, law.kurtosis()] == pytest.approx([0, 1, 0], abs=1e-6)


@pytest.mark.parametrize(
    "axes",
    [
        [panels(NORMAL_CUTS), even(-9, 9, 0.5)],
        [panels(NORMAL_CUTS), panels(NORMAL_CUTS)],
        [even(-9, 9, 0.5), even(-9, 9, 0.5)],
    ],
)
@pytest.mark.parametrize("slopes", [(1, 0), (0, 1), (0.6, 0.8), (0.96, -0.28)])
def test_axes_of_both_kinds_mix(axes, slopes):
    law = sliced(axes, normal, lambda u, v: slopes[0] * u + slopes[1] * v, depth=30)
    assert_matches(law, stats.norm(), 1e-8, 1e-6)
    assert not law.is_rough(0)
    x = np.linspace(-4, 4, 3000)  # So many are read from a table.
    assert law.cdf(x) == pytest.approx(stats.norm.cdf(x), abs=1e-8)
    assert law.pdf(x) == pytest.approx(stats.norm.pdf(x), rel=1e-5)


def test_each_panel_has_the_mass_of_its_points():
    u, log_rule, _ = panels(np.arange(6.0))
    log_weights = log_rule + np.random.default_rng(0).normal(0, 3, len(u))
    log_weights[-3] = -np.inf
    law = Sliced(
        (), Lines(np.arange(len(u))[:, None], np.zeros(len(u)), [True]), log_weights[:, None], u[:, None]
    )
    masses = special.softmax(log_weights).reshape(-1, PANEL_SIZE).sum(axis=1)
    assert np.diff(law.cdf(np.arange(6.0))) == pytest.approx(masses, abs=1e-12)


def test_the_density_neither_doubles_nor_vanishes_between_panels():
    cuts = np.sinh(NORMAL_CUTS / 3)
    law = sliced([panels(NORMAL_CUTS / 3)], lambda u: normal(np.sinh(u)) + np.log(np.cosh(u)), np.sinh)
    assert law.pdf(cuts[3:-3]) == pytest.approx(stats.norm.pdf(cuts[3:-3]), rel=1e-6)


def test_a_flat_stretch_is_an_atom():
    law = sliced([panels(NORMAL_CUTS)], normal, lambda u: np.maximum(u, 0), low=0)
    assert law.cdf([-1e-300, 0, 1]) == pytest.approx([0, 0.5, stats.norm.cdf(1)], abs=1e-10)
    assert law.ppf([0.1, 0.499]).tolist() == [0, 0]
    assert law.pdf([0, 1e-20]) == pytest.approx([np.inf, stats.norm.pdf(0)])


def test_a_gap_has_no_density_and_its_ends_have_theirs():
    lines, log_weights, (u,) = grid([panels([0.3, 0.7, 1.1, 1.7, 2.3])], normal)
    log_weights[(u > 0.7) & (u < 1.1)] = -np.inf
    law = Sliced((), lines, log_weights, np.exp(u)[:, None] - 1)
    law = law.finished(error=0, low=[0], high=[np.inf], has_moments=True)
    ends = np.array([0.3, 0.7, 1.1, 2.3])
    mass = np.diff(stats.norm.cdf(ends))[::2].sum()
    assert law.pdf(np.expm1(ends)) == pytest.approx(stats.norm.pdf(ends) / np.exp(ends) / mass, rel=1e-6)
    assert not law.pdf(np.expm1([-1, 0, 0.2999, 0.7001, 0.9, 1.0999, 2.3001])).any()
    assert law.ppf([1e-300, 1 - 1e-16]) == pytest.approx(np.expm1([0.3, 2.3]))


@pytest.mark.parametrize("low", [0, -np.inf])
def test_the_density_of_a_size_at_zero(low):
    law = sliced([panels(NORMAL_CUTS)], lambda u: normal(u - 0.4), np.abs, low=low)
    x = np.array([-1e-6, 0, 1e-300, 1e-17, 1e-8])
    assert law.pdf(x) == pytest.approx(stats.foldnorm(0.4).pdf(x), rel=1e-7)


@pytest.mark.parametrize("axis", [panels(NORMAL_CUTS), panels(NORMAL_CUTS + 0.2), even(-9, 9, 0.25)])
def test_the_density_of_a_square_at_zero(axis):
    x = np.array([0, 1e-100, 1e-16, 1e-6])
    assert sliced([axis], normal, np.square, low=0).pdf(x) == pytest.approx(stats.chi2(1).pdf(x), rel=1e-4)


@pytest.mark.parametrize(
    "reference",
    [
        stats.truncnorm(-0.1, np.inf, 0.05, 0.5),
        stats.truncnorm(-5, np.inf, 5),
        stats.halfnorm(0, 1e-12),
        stats.expon(0, 1e9),
        *(stats.gamma(shape) for shape in (0.1, 0.5, 0.99, 1.01, 2)),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_the_density_at_the_end_of_a_logarithm(reference, sign):
    scale = np.log(reference.std())
    cuts = np.append(np.arange(np.log(reference.ppf(1e-15)) - scale, -5, 3), np.arange(-4, 5, 0.25)) + scale
    limits = {"low": 0} if sign > 0 else {"high": 0}
    law = sliced([panels(cuts)], in_log(reference), lambda u: sign * np.exp(u), **limits)
    x = reference.std() * np.array([-1e-9, 0, 1e-40, 1e-16, 1e-9, 1e-3, 0.5])
    assert law.pdf(sign * x) == pytest.approx(reference.pdf(x), rel=1e-4, abs=0)


@pytest.mark.parametrize(("a", "b"), [(1, 1), (1, 4), (3, 1), (0.5, 0.5), (2, 0.7)])
@pytest.mark.parametrize("axis", [panels(np.arange(-72, 72, 1.0)), even(-72, 72, 0.25)])
def test_the_density_at_the_ends_of_a_logit(a, b, axis):
    law = sliced([axis], in_logit(a, b), lambda u: 2 + 3 * special.expit(u), low=2, high=5)
    distances = 3 * np.array([0, 2.0**-45, 2.0**-20])
    assert law.pdf(2 + distances) == pytest.approx(stats.beta(a, b).pdf(distances / 3) / 3, rel=1e-3, abs=0)
    assert law.pdf(5 - distances) == pytest.approx(stats.beta(b, a).pdf(distances / 3) / 3, rel=1e-3, abs=0)
    assert 2 <= law.ppf(1e-300) <= law.ppf(1 - 1e-16) <= 5


@pytest.mark.parametrize(
    ("dimension", "step", "depth", "tolerance"),
    [(2, 0.45, 25, 1e-3), (3, 0.6, 16, 0.01), (4, 0.8, 13, 0.03), (5, 1.0, 12, 0.05)],
)
@pytest.mark.parametrize("reference", [stats.halfnorm(), stats.expon(), stats.gamma(0.6), stats.gamma(2)])
def test_the_density_at_the_end_of_a_pruned_lattice(dimension, step, depth, tolerance, reference):
    """The other axes lean on the first, so that no one line follows the tail."""
    axes = [even(-depth / 0.6, 4, 0.6 * step), even(-12, 12, step), *[even(-5, 5, step)] * (dimension - 2)]

    def log_density(u, v, *others):
        return in_log(reference)(u, v - 0.2 * u, *others)

    law = sliced(axes, log_density, first(np.exp), low=0, depth=depth, error=tolerance / 10)
    x = np.array([0, 1e-4, 1e-2])
    if 0 < reference.pdf(0) < np.inf:
        assert law.pdf(x) == pytest.approx(reference.pdf(x), rel=tolerance)
    else:  # An error in the power grows with the logarithm of the distance.
        assert law.pdf(0) == reference.pdf(0)
        assert law.pdf(x) == pytest.approx(reference.pdf(x), rel=5 * tolerance, abs=tolerance / 10)
    assert law.pdf(np.append(x, np.linspace(0.1, 3, 2000)))[:3] == pytest.approx(law.pdf(x), rel=tolerance)


def test_the_edge_of_a_panel_axis_is_read_where_no_line_is_missing():
    cuts = np.append(np.arange(-36, -3, 6.0), [-3, -2, -1, 0, 0.5, 1, 1.5, 2, 2.5])
    law = sliced([panels(cuts), even(-7, 7, 0.7)], in_log(stats.halfnorm), first(np.exp), low=0, depth=25)
    assert law.pdf([0, 1e-9]) == pytest.approx(stats.halfnorm.pdf([0, 1e-9]), rel=1e-4)


@pytest.mark.parametrize("sd", [0.01, 0.1])
def test_narrow_components_smooth_a_jump(sd):
    """A half-normal variable plus normal noise is skew normal."""
    lines, log_weights, (u,) = grid([panels(np.linspace(0, 8, 9))], normal)
    law = LatticeMixture((), "norm", [u[:, None], np.full((len(u), 1), sd)], log_weights, lines, 2)
    x = sd * np.linspace(-3, 9, 50)
    assert law.cdf(x) == pytest.approx(stats.skewnorm(1 / sd, 0, np.hypot(1, sd)).cdf(x), abs=2e-4 * sd)
    assert law.is_rough(0)


def test_a_constant_is_a_point_mass():
    def law_at(step):
        lines, log_weights, (u,) = grid([even(-9, 9, step)], normal)
        return Sliced((3,), lines, log_weights, np.column_stack([0 * u, (u + 0.3) - u, u]))

    old, new = law_at(0.5), law_at(0.25)
    moved = changes(old, new, np.array([False, True, True]))
    assert not moved.gaps[:, :2].any() and moved.gaps.max() < 1e-9 and (moved.scale**2 > 0).all()
    law = new.finished(error=0, low=np.full(3, -np.inf), high=np.full(3, np.inf), has_moments=False)
    assert law.std()[:2].tolist() == [0, 0] and np.isnan(law.mean()[2]) and np.isfinite(new.mean()[2])
    assert law.cdf([[-1e-300], [0]])[:, 0].tolist() == [0, 1]
    assert law.ppf([[0], [0.3], [1]])[:, 0].tolist() == [0, 0, 0]


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (0, 1e-12), (1e9, 1), (1e9, 0.01)])
@pytest.mark.parametrize("has_sd", [True, False])
def test_changes_are_in_sds(mean, sd, has_sd):
    old, new = (sliced([panels(NORMAL_CUTS)], normal, lambda u, c=c: mean + sd * (u + c)) for c in (0, 0.01))
    moved = changes(old, new, np.array([has_sd]))
    assert moved.gaps[[0, 2], 0] == pytest.approx([0.01, 0.01], rel=0.1)
    assert moved.scale == pytest.approx([sd], rel=0.05, abs=0) and not moved.is_rough


def test_a_cdf_that_converges_slowly_is_marked():
    disc = sliced([even(-7, 7, 0.5)] * 2, normal, lambda u, v: u**2 + v**2)
    assert changes(disc, disc, np.array([True])).is_rough
    axes = [panels(np.linspace(0, 8, 9)), even(-7, 7, 0.5)]
    assert sliced(axes, normal, lambda u, v: u + 0.05 * v).is_rough(0)
    assert not sliced(axes, normal, lambda u, v: u).is_rough(0)


@pytest.mark.parametrize("axis", [panels(np.linspace(-9, 9, 10)), even(-9, 9, 0.5)])
@pytest.mark.parametrize("sd", [0, 1e-3, 0.1, 0.3, 0.45, 2])
def test_narrow_components_make_no_staircase(axis, sd):
    lines, log_weights, (u,) = grid([axis], normal)
    law = LatticeMixture((), "norm", [u[:, None], np.full((len(u), 1), sd)], log_weights, lines, 0)
    assert_matches(law, stats.norm(0, np.hypot(1, sd)), 1e-6, 1e-4)
    assert not law.is_rough(0)


def test_a_law_pickles_without_its_slices():
    law = sliced([panels(NORMAL_CUTS)], normal, np.exp, low=0)
    size = len(pickle.dumps(law))
    density = law.pdf(1.0)
    assert isinstance(law, Marginal) and len(pickle.dumps(law)) == size
    assert pickle.loads(pickle.dumps(law)).pdf(1.0) == density
    assert np.isnan(law.cdf(np.nan)) and law.cdf([-np.inf, np.inf]).tolist() == [0, 1]
    assert law.cdf([]).shape == (0,)


def test_the_neck_of_a_funnel_makes_no_staircase():
    """Given v, the law is normal with the variance 1 + exp(2 v), and the reference sums those over v."""
    lines, log_weights, (u, v) = grid([even(-8, 8, 0.25)] * 2, normal)
    law = LatticeMixture((), "norm", [u[:, None], np.exp(v)[:, None]], log_weights, lines, 0)
    x, places = np.linspace(-4, 4, 33), np.linspace(-9, 9, 181)
    parts, weights = stats.norm(0, np.hypot(1, np.exp(places))), special.softmax(-(places**2) / 2)
    assert law.cdf(x) == pytest.approx(parts.cdf(x[:, None]) @ weights, abs=1e-6)
    assert law.pdf(x) == pytest.approx(parts.pdf(x[:, None]) @ weights, abs=1e-5)


def test_a_blur_does_not_hide_the_error_where_a_funnels_means_turn():
    """The law is normal with mean u² and a chi-squared sd. It has a spike at 0, which grids miss."""

    def log_density(u, v):
        return (v - np.exp(v) - u**2) / 2

    def law_at(step):
        lines, log_weights, (u, v) = grid([even(-8, 8, step), even(-50, 5, 0.25)], log_density)
        return LatticeMixture((), "norm", [u[:, None] ** 2, np.exp(v)[:, None]], log_weights, lines, 0)

    u, v = np.geomspace(1e-14, 9, 400)[:, None], np.linspace(-50, 5, 221)
    at_zero = np.average(special.ndtr(-(u**2) / np.exp(v)), weights=u * np.exp(log_density(u, v)))
    coarse, fine = law_at(0.02), law_at(0.01)
    assert abs(fine.cdf(0.0) - at_zero) < changes(coarse, fine, np.array([True])).gaps.max()


@pytest.mark.parametrize("gap", [1, 2**40])
def test_lines_join_neighbours_and_no_others(gap):
    rng = np.random.default_rng(0)
    rows = np.unique(rng.integers(-2, 3, (300, 4)), axis=0)
    rows = rng.permutation(rows + gap * (rows > 0))
    for number, axis in enumerate(Lines(rows[:, 1:], rows[:, 0], [False] * 3).axes):
        is_next = (rows - rows[:, None] == np.eye(4, dtype=int)[1 + number]).all(axis=2)
        joined = zip(axis.order[:-1][axis.is_joined], axis.order[1:][axis.is_joined], strict=True)
        assert set(joined) == set(zip(*np.nonzero(is_next), strict=True))


def test_a_long_grid_is_sliced_in_batches_without_a_seam():
    law = sliced([even(-8, 8, 0.2)] * 2, normal, lambda u, v: u + 0.5 * v)
    x = np.linspace(-4, 4, 17)
    assert law.cdf(x) == pytest.approx(stats.norm.cdf(x, scale=np.hypot(1, 0.5)), abs=1e-11)

"""Importance sampling against answers that are known in another way."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bothways as bw
from bothways._core.quantities import probability_error
from bothways._exact.graph import planner
from bothways._exact.graph.laplace import tails
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.methods import importance
from bothways._exact.graph.methods.importance import modes, rays, search
from bothways._exact.graph.methods.importance.bending import Bending
from bothways._exact.graph.methods.importance.chart import Chart
from bothways._exact.graph.methods.importance.flow import Flow
from bothways._exact.graph.methods.importance.hierarchy import Hierarchy
from bothways._exact.graph.methods.importance.surface import Surface
from bothways._exact.graph.posterior import bounds, weighing
from bothways._exact.graph.posterior.moments import ORDERS, FarField
from bothways._exact.pareto import pareto_k

from specimens.solver.graphs import reading_of

ROTATION = stats.ortho_group.rvs(6, random_state=1)
SHAPES = np.array([1.0, 2, 3, 5, 8, 13])


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    """Stop at the first tolerable error."""
    monkeypatch.setattr(bounds, "POLISHING_WORK", 0)
    with np.errstate(all="ignore"):
        yield


def assert_within(law, mean, sd):
    assert 0 < law.error <= 0.05
    assert np.abs((law.mean() - mean) / sd).max() <= law.error
    assert np.abs((law.std() - sd) / sd).max() <= law.error


def rotated_gammas():
    """Each element of ROTATION @ x is the logarithm of a gamma variable, but for a faint prior."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1e4, shape=6)
        y = ROTATION @ x
        pm.Potential("density", SHAPES * y - pt.exp(y) - special.gammaln(SHAPES))
        pm.Deterministic("rates", pt.exp(y))
        pm.Deterministic("is_first_larger", y[1] > y[2])
        pm.Deterministic("excess", pt.maximum(pt.exp(y[0]) - 1, 0))
        pm.Deterministic("inverse", pt.exp(-y[0]))
        pm.Deterministic("share", pt.sigmoid(y[5] / 5))
        pm.Poisson("count", pt.exp(y[3]) * pm.Data("exposure", 0.0), observed=0)
    return model


@pytest.fixture(scope="module")
def gammas():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bounds, "POLISHING_WORK", 0)
        return bw.solve(rotated_gammas())


def test_a_rotated_product_of_skewed_laws(gammas):
    sds = np.sqrt(special.polygamma(1, SHAPES) @ ROTATION**2)
    assert_within(gammas.posterior["x"], special.digamma(SHAPES) @ ROTATION, sds)
    assert abs(gammas.log_evidence - 6 * stats.norm.logpdf(0, 0, 1e4)) <= gammas.log_evidence_error < 0.01


def test_a_deterministic_has_its_quantiles_and_density(gammas):
    ours, known = gammas.posterior["rates"], stats.gamma(SHAPES)
    assert_within(ours, known.mean(), known.std())
    levels = np.array([[0.05], [0.3], [0.5], [0.85]])
    assert np.abs((ours.ppf(levels) - known.ppf(levels)) / known.std()).max() <= ours.error
    assert np.abs(ours.cdf(known.ppf(levels)) - levels).max() <= ours.error
    np.testing.assert_allclose(ours.pdf(known.median()), known.pdf(known.median()), rtol=0.1)
    assert ours.pdf(0)[0] == pytest.approx(1, rel=0.1)


def test_the_density_vanishes_towards_a_limit_that_the_mass_does_not_reach(gammas):
    assert gammas.posterior["share"].pdf([0.05, 0.3, 0.8, 0.95]).max() < 1e-4


def test_an_event_and_an_atom_have_their_probabilities(gammas):
    event, excess = gammas.posterior["is_first_larger"], gammas.posterior["excess"]
    assert abs(event.pmf(1) - stats.beta(2, 3).sf(0.5)) <= event.error
    assert abs(excess.cdf(0) - stats.expon.cdf(1)) <= excess.error and excess.cdf(-1e-9) == 0


def test_a_mean_that_does_not_exist_is_withheld(gammas):
    inverse = gammas.posterior["inverse"]
    assert np.isnan(inverse.mean()) and abs(inverse.cdf(1) - stats.expon.sf(1)) <= inverse.error


def test_the_predictive_is_the_mixture(gammas):
    ours, known = gammas.predictive("count", data={"exposure": 2.0}), stats.nbinom(5, 1 / 3)
    assert_within(ours, known.mean(), known.std())
    np.testing.assert_allclose(ours.pmf(np.arange(20)), known.pmf(np.arange(20)), atol=ours.error / 10)


def test_its_draws_are_distinct_and_follow_the_joint(gammas):
    rates = gammas.sample(draws=1000, seed=1)["posterior"]["rates"].values.reshape(-1, 6)
    assert len(np.unique(rates)) == rates.size
    assert stats.kstest(rates.sum(axis=1), stats.gamma(SHAPES.sum()).cdf).pvalue > 1e-3


def test_the_answer_says_what_it_is(gammas):
    assert set(gammas.methods.values()) == {"importance sampling"}
    assert "with 99.9% confidence" in str(gammas) and "numerical error" not in str(gammas)
    assert str(pickle.loads(pickle.dumps(gammas))) == str(gammas)


@pytest.mark.slow
def test_it_is_the_same_on_every_run(gammas):
    again = bw.solve(rotated_gammas())
    assert again.log_evidence == gammas.log_evidence
    assert np.array_equal(again.posterior["x"].mean(), gammas.posterior["x"].mean())


def crossed(is_centred):
    """Two crossed factors. The likelihood is normal, but written so that no rule can tell."""
    rows, columns = np.indices((4, 3)).reshape(2, -1)
    y = np.random.default_rng(0).normal(rows / 2, 1)
    with pm.Model() as model:
        sds = pm.HalfNormal("sds", 1, shape=2)
        effects = [
            pm.Normal(name, 0, sd, shape=size)
            if is_centred
            else pm.Deterministic(name, sd * pm.Normal(f"raw_{name}", shape=size))
            for name, sd, size in (("a", sds[0], 4), ("b", sds[1], 3))
        ]
        gaps = y - effects[0][rows] - effects[1][columns]
        pm.Potential("y", stats.norm.logpdf(0) - pt.arcsinh(pt.sinh(gaps)) ** 2 / 2)
    with pm.Model() as plain:
        sds = pm.HalfNormal("sds", 1, shape=2)
        a, b = pm.Normal("a", 0, sds[0], shape=4), pm.Normal("b", 0, sds[1], shape=3)
        pm.Normal("y", a[rows] + b[columns], 1, observed=y)
    return model, plain


@pytest.mark.parametrize("is_centred", [True, False])
def test_the_scales_of_a_hierarchy_are_found_however_it_is_written(is_centred):
    reading = reading_of(crossed(is_centred)[0])
    hierarchy = Hierarchy(Integrand(reading.at(), reading.budget))
    assert hierarchy.scale_axes.tolist() == [0, 1] and len(hierarchy.latent_axes) == 7


@pytest.mark.slow
@pytest.mark.parametrize("is_centred", [True, False])
def test_crossed_effects_match_the_gaussian_method(is_centred):
    ours, known = map(bw.solve, crossed(is_centred))
    assert ours.methods["sds"] == "importance sampling" and known.error < 1e-5
    for name in ("sds", "a", "b"):
        assert_within(ours.posterior[name], known.posterior[name].mean(), known.posterior[name].std())
    assert abs(ours.log_evidence - known.log_evidence) <= ours.log_evidence_error


def mixture(gap, width, size=12):
    with pm.Model() as model:
        x = pm.Flat("x", shape=size)
        first, second = (pm.logp(pm.Normal.dist(*each), x).sum() for each in ((0, 1), (gap, width)))
        pm.Potential("density", pt.logaddexp(np.log(0.8) + first, np.log(0.2) + second))
    return model, 0.2 * gap, np.sqrt(0.8 + 0.2 * width**2 + 0.16 * gap**2)


@pytest.mark.slow
@pytest.mark.parametrize(("gap", "width", "size"), [(9, 1, 12), (5, 0.1, 12), (1, 3, 40)])
def test_a_second_component_counts_even_if_it_is_narrow_or_has_no_peak(gap, width, size):
    model, mean, sd = mixture(gap, width, size)
    assert_within(bw.solve(model).posterior["x"], mean, sd)


@pytest.mark.slow
def test_a_mode_that_the_search_misses_is_found_by_the_audit(monkeypatch):
    every_mode = search.modes.every_mode
    monkeypatch.setattr(search, "branches", lambda _: [])
    monkeypatch.setattr(
        search.modes, "every_mode", lambda *args: every_mode(*args) if len(args[2]) else [args[1]]
    )
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1, shape=6)
        pm.Normal("y", x.sum() ** 2, 0.5, observed=9)
    totals = np.linspace(-4, 4, 8001)
    weights = special.softmax(-(totals**2) / 12 - 2 * (totals**2 - 9) ** 2)
    assert_within(bw.solve(model).posterior["x"], 0, np.sqrt(5 / 6 + weights @ totals**2 / 36))


@pytest.mark.slow
def test_a_proposal_that_misstates_its_density_gives_no_answer(monkeypatch):
    sample = Flow.sample

    def narrowed(flow, uniforms):
        points = flow.centre + 0.7 * (sample(flow, uniforms)[0] - flow.centre)
        return points, flow.log_density(points)

    monkeypatch.setattr(Flow, "sample", narrowed)
    with pytest.raises(bw.Intractable):
        bw.solve(rotated_gammas())


@pytest.mark.parametrize("seed", [0, 11])
def test_every_mode_is_found_even_if_a_wave_can_have_few_starts(monkeypatch, seed):
    """Three oblique directions can each take two values."""
    monkeypatch.setattr(modes, "_WAVE_WORK", 0)
    with pm.Model() as model:
        y = stats.ortho_group.rvs(12, random_state=seed) @ pm.Normal("x", shape=12)
        means = pt.concatenate([(y[:3] - 0.3) ** 2, y[3:]])
        pm.StudentT("y", nu=30, mu=means, sigma=0.05, observed=np.ones(12))
    reading = reading_of(model)
    surface = Surface.of(Integrand(reading.at(), reading.budget))
    first = modes.highest_mode(surface, modes.first_starts(surface))
    assert len(modes.every_mode(surface, first, surface.starts[:0])) == 8


def test_a_peak_may_be_a_corner():
    """The normal law nearest to a standard asymmetric Laplace law has sd √(2π) / (κ + 1/κ) or more."""
    with pm.Model() as model:
        x = pm.Flat("x", shape=6)
        pm.AsymmetricLaplace("y", mu=ROTATION @ x, b=1, kappa=3, observed=np.zeros(6))
    reading = reading_of(model)
    surface = Surface.of(Integrand(reading.at(), reading.budget))
    mode = modes.highest_mode(surface, modes.first_starts(surface))
    assert mode.is_settled and mode.distance(np.zeros(6)) < 1
    assert (np.sqrt(2 * np.pi) / (3 + 1 / 3) < mode.sds).all()
    assert (mode.sds < stats.laplace_asymmetric(3).std()).all()


def test_a_ray_that_is_cut_short_far_down_denies_no_moment():
    falls = np.full((2, len(tails.RADII)), np.nan)
    falls[:, :9] = np.array([[1e3], [1]]) * [0, -1, -2, -4, -8, -12, -18, -23, -12]
    assert rays._ends_in_ripple(falls).tolist() == [True, False]


def gamma_logs(name):
    y = ROTATION @ pm.Flat(name, shape=6)
    pm.Potential(f"density_of_{name}", SHAPES * y - pt.exp(y))
    return y


def test_a_discrete_variable_keeps_its_moments_when_no_work_is_spare(monkeypatch):
    monkeypatch.setattr(bounds, "SAVING_WORK", 0)
    with pm.Model() as model:
        pm.Categorical("k", pm.math.softmax(gamma_logs("x")))
    known = stats.rv_discrete(values=(range(6), SHAPES / SHAPES.sum()))
    assert_within(bw.solve(model).posterior["k"], known.mean(), known.std())


@pytest.mark.slow
def test_a_deterministic_may_join_two_independent_parts():
    with pm.Model() as model:
        pm.Deterministic("total", pt.exp(gamma_logs("x")[4]) + pt.exp(gamma_logs("z")[5]))
    assert_within(bw.solve(model).posterior["total"], 21, np.sqrt(21))


def test_many_modes_are_refused():
    with pm.Model() as model:
        x = pm.Normal("x", shape=6)
        pm.Normal("y", (ROTATION @ x) ** 2, 0.1, observed=np.ones(6))
    with pytest.raises(bw.Intractable, match="more modes"):
        bw.solve(model)


def test_an_improper_posterior_is_refused():
    with pm.Model() as model:
        x = pm.Flat("x", shape=6)
        pm.Bernoulli("y", logit_p=ROTATION @ x, observed=np.ones(6))
    with pytest.raises(bw.Intractable, match=r"improper|no top"):
        bw.solve(model)


@pytest.mark.slow
def test_it_stacks_on_a_closed_form(monkeypatch):
    """Given x, the rates are conjugate. Their moments follow from those of their shapes."""
    monkeypatch.setattr(bounds, "SAVING_WORK", 0)
    with pm.Model() as model:
        y = ROTATION @ pm.Flat("x", shape=6)
        pm.Potential("density", SHAPES * y - pt.exp(y))
        pm.Gamma("rates", 1 + pt.exp(y)[np.arange(150) % 6], 2)
    exact, shapes = bw.solve(model), np.tile(SHAPES, 25)
    assert exact.methods == {"x": "importance sampling", "rates": "conjugate"}
    assert_within(exact.posterior["rates"], (1 + shapes) / 2, np.sqrt(1 + 2 * shapes) / 2)


@pytest.mark.parametrize(("rows", "method"), [(30, "quadrature"), (5000, "importance sampling")])
def test_it_takes_over_in_four_dimensions_if_the_density_is_dear(rows, method):
    design = np.random.default_rng(0).normal(size=(rows, 4))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Normal("x", shape=4), observed=np.arange(rows) % 2)
    reading = reading_of(model)
    assert planner.make_plan(reading.at(), reading.budget)[0].choices[0].method == method


def test_too_many_dimensions_are_refused_at_once():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("x", shape=importance.MAX_DIMENSION + 1).sum(), observed=1)
    with pytest.raises(bw.Intractable, match="importance sampling takes at most 128"):
        bw.solve(model)


def test_the_chart_of_a_cholesky_factor_has_its_true_jacobian():
    with pm.Model() as model:
        pm.LKJCholeskyCov("packed", n=3, eta=2, sd_dist=pm.Exponential.dist(1), compute_corr=False)
    graph = reading_of(model).at()
    chart, point = Chart(graph), np.random.default_rng(0).normal(size=6)
    old, new = graph.variables[0].coordinate, chart.graph.variables[0].coordinate
    values = {new: (point + 1e-7 * np.eye(7, 6, -1))[:, None]}
    outer = chart.outward(values)[old]
    jacobian = (outer[1:, 0] - outer[0, 0]) / 1e-7
    assert chart.log_jacobian(values)[0, 0] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-5)
    np.testing.assert_allclose(chart.inward({old: outer})[new], values[new], atol=1e-12)


def test_a_refitted_flow_draws_from_the_density_that_it_states():
    """Under any proposal, the mean weight of a normalised density is 1."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(4000, 3))
    points[:, 1] = points[:, 1] * np.exp(points[:, 0] / 2) + np.abs(points[:, 0])
    flow = Flow.standard(3).refitted(points, np.ones(4000))
    drawn, logs = flow.sample(stats.qmc.Sobol(4, rng=rng).random(2**15) + 2.0**-31)
    assert isinstance(flow.bending, Bending)
    np.testing.assert_allclose(flow.log_density(drawn), logs, atol=1e-8)
    weights = np.exp(stats.norm.logpdf(drawn, [0, 0.8, 0], 0.5).sum(axis=1) - logs)
    assert weights.mean() == pytest.approx(1, abs=4 * stats.sem(weights))


def test_a_flow_can_be_fitted_to_points_at_its_widest_scale():
    points = 1500 * np.random.default_rng(0).normal(size=(4000, 2))
    flow = Flow.standard(2).refitted(points, np.ones(4000))
    drawn, _ = flow.sample(stats.qmc.Sobol(3, rng=0).random(2**12) + 2.0**-31)
    assert (np.diff(flow.warps) > 0).all()
    assert np.quantile(drawn, 0.95, axis=0) == pytest.approx(stats.norm.ppf(0.95, 0, 1500), rel=0.2)


@pytest.mark.parametrize("shape", [0.3, 0.9])
def test_the_shape_of_a_pareto_tail_is_recovered(shape):
    weights = stats.genpareto(shape).rvs(200_000, random_state=0)
    assert pareto_k(weights) == pytest.approx(shape, abs=0.15)


def test_a_proper_hierarchy_in_many_dimensions_is_not_called_improper():
    """Along a ray that raises the scale's logarithm with the effects, the density rises for a while."""
    rotation = stats.ortho_group.rvs(65, random_state=0)
    with pm.Model() as model:
        scale = pm.LogNormal("scale", 0, 0.5)
        y = rotation @ pm.Normal("x", 0, scale, shape=65) / scale
        pm.Potential("tails", pm.logp(pm.Logistic.dist(0, 0.55), y) - pm.logp(pm.Normal.dist(), y))
    reading = reading_of(model)
    assert abs(importance.match(reading.at(), reading.budget).search.centre[0]) < 0.5


def test_each_kind_of_figure_lies_within_its_own_bound(gammas):
    law, true = gammas.posterior["rates"], stats.gamma(SHAPES)
    allowed, levels = law.sampling_errors, np.array([[0.001], [0.025], [0.5], [0.975], [0.999]])
    assert allowed.mean < law.error
    assert np.abs((law.mean() - true.mean()) / true.std()).max() <= allowed.mean
    assert np.abs(law.std() / true.std() - 1).max() <= allowed.sd
    assert (np.abs(law.cdf(true.ppf(levels)) - levels) <= probability_error(allowed.chance, levels)).all()


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "verdict"), [(0, "agree"), (0.1, "disagree")])
def test_draws_are_judged_at_a_tight_tolerance_even_beside_a_limit(shift, verdict):
    """The first gamma variable has its highest density at zero. The draws are SciPy's."""
    with pm.Model() as model:
        x = pm.Flat("x", shape=6)
        rates = pm.Deterministic("rates", pt.exp(ROTATION @ x))
        pm.Potential("density", SHAPES * pt.log(rates) - rates)
    drawn = np.random.default_rng(1).gamma(SHAPES + shift, size=(4, 8000, 6))
    report = bw.compare(model, {"x": np.log(drawn) @ ROTATION, "rates": drawn}, tolerance=0.1)
    assert report.verdict == verdict, report.reason


@pytest.mark.slow
@pytest.mark.parametrize("freedom", [3.2, 9.0])
def test_a_tail_that_all_axes_share_is_reached_or_else_its_sd_is_withheld(freedom):
    """With 3.2 degrees of freedom, a tenth of the variance lies where no draw of a normal shell falls."""
    with pm.Model() as model:
        x = pm.Flat("x", shape=46)
        pm.Potential("ball", -(freedom + 46) / 2 * pt.log1p((x**2).sum() / freedom))
    exact, true = bw.solve(model), stats.t(freedom)
    law = exact.posterior["x"]
    assert np.abs(law.cdf(true.ppf(0.9)) - 0.9).max() <= exact.error
    assert not (np.abs(law.std() / true.std() - 1) > exact.error).any()
    assert freedom < 4 or np.isfinite(law.std()).all()


def test_an_sd_is_trusted_less_if_the_weights_have_no_variance(monkeypatch):
    with pm.Model() as model:
        pm.Potential("skewed", pm.logp(pm.Gumbel.dist(0, 1), ROTATION @ pm.Flat("x", shape=6)))
    monkeypatch.setattr(bounds, "POLISHING_WORK", 0)
    monkeypatch.setattr(bounds, "SAVING_WORK", 0)
    assert np.isfinite(bw.solve(model).posterior["x"].std()).all()
    monkeypatch.setattr(weighing, "pareto_k", lambda weights: 0.69)
    law = bw.solve(model).posterior["x"]
    assert np.isnan(law.std()).all() and np.isfinite(law.mean()).all()


@pytest.mark.parametrize(("freedom", "expected"), [(1.5, [1e-2, 0]), (3, [0, 1e-2]), (9, [0, 0])])
def test_a_moment_whose_standard_error_does_not_exist_is_charged_for_its_unseen_tail(freedom, expected):
    """A power tail of mass 1/n holds n^(order/freedom - 1) of a moment. A missing variance is not judged."""
    logs = tails.RADII  # Far out, a radius is the logarithm of a distance.
    field = FarField(-freedom * logs[None], ORDERS[:, None, None, None] * logs)
    judged = 1 + (freedom > 2)
    np.testing.assert_allclose(field.unseen(1e6)[:judged, 0], expected[:judged])


def normal_logs(share, mean, sd, y):
    return np.log(share) + pm.logp(pm.Normal.dist(mean, sd), y).sum()


def contaminated(share, sd, *, wide=8, gap=0.0, size=8, form="blend"):
    """Return a rotated standard normal law with a faint second component, and its true means and sds.

    That is ``gap`` away along one axis, and has this sd along ``wide`` of them.
    """
    rotation = stats.ortho_group.rvs(size, random_state=0)
    sds, means = np.where(np.arange(size) < wide, sd, 1.0), gap * np.eye(size)[0]
    with pm.Model() as model:
        y = rotation @ pm.Flat("x", shape=size)
        bulk, faint = normal_logs(1 - share, 0, 1, y), normal_logs(share, means, sds, y)
        match form:
            case "blend":
                pm.Potential("density", pt.logaddexp(bulk, faint))
            case "rows":  # Like a mixture for each row of some data, it shows no component.
                pm.Potential("density", pt.logaddexp(bulk + np.arange(5), faint + np.arange(5)).mean())
            case "elements":
                logs = [pm.logp(pm.Normal.dist(0, scale), y) for scale in (1, sds)]
                pm.Potential("density", pt.logaddexp(np.log1p(-share) + logs[0], np.log(share) + logs[1]))
            case "indicator":
                is_faint = pm.Bernoulli("is_faint", share)
                law = pm.Logistic.dist(is_faint * means, pt.switch(is_faint, sds, 1) * np.sqrt(3) / np.pi)
                pm.Potential("density", pm.logp(law, y).sum())
    variances = 1 - share + share * sds**2 + share * (1 - share) * means**2
    return model, share * means @ rotation, np.sqrt(variances @ rotation**2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("share", "sd", "options"),
    [
        (1e-8, 1e4, {}),
        (1e-14, 1e7, {"wide": 3}),
        (1e-14, 1, {"gap": 1e7}),
        (1e-4, 1e4, {"form": "rows"}),
        (1e-8, 1e4, {"wide": 3, "form": "indicator"}),
        (1e-8, 1e4, {"wide": 2, "form": "elements"}),
        (1e-14, 1e3, {}),
    ],
)
def test_a_faint_component_counts_for_what_it_adds_to_the_variance(share, sd, options):
    model, mean, true_sd = contaminated(share, sd, **options)
    assert_within(bw.solve(model).posterior["x"], mean, true_sd)


@pytest.mark.slow
def test_an_sd_is_withheld_if_rays_show_a_component_that_the_proposal_lacks(monkeypatch):
    monkeypatch.setattr(search.outlying, "shells", lambda *_: [])
    law = bw.solve(contaminated(1e-12, 5e5, size=20, wide=20, form="rows")[0]).posterior["x"]
    assert np.isnan(law.std()).all() and np.abs(law.mean()).max() <= law.error


def test_a_stage_moves_onto_a_crest_that_lies_between_two():
    """Along a line, the second moment of a normal law in a unit of log distance is greatest at √3 sds."""

    def between(_, radii):
        return radii - np.minimum(np.exp(radii - 13), 1e5) ** 2 / 2

    radii = tails.crests(between(None, tails.RADII[None]), between)
    assert radii[radii != tails.RADII] == pytest.approx([13 + np.log(3) / 2], abs=0.04)


def test_a_tail_is_charged_from_where_the_proposal_ends():
    """With 1.5 degrees of freedom, the mass of e^-9 that lies past a radius of 6 holds e^-3 of the mean."""
    log_masses = -1.5 * tails.RADII[None]
    log_shares = np.where(tails.RADII <= 6, log_masses, -np.inf)
    field = FarField(log_masses, ORDERS[:, None, None, None] * tails.RADII, log_shares)
    assert field.unseen(1e6)[0, 0] == pytest.approx(np.exp(-3))


def test_slopes_are_compared_at_the_same_stage_of_a_ray():
    """The mass falls as x^-3 and then plunges, where the moments are unknown. So the mean's falls as x^-2."""
    is_known = np.arange(len(tails.RADII)) < len(tails.RADII) - 2
    log_masses = -np.where(is_known, 3, 1e9) * tails.RADII
    log_moments = np.where(is_known, ORDERS[:, None, None, None] * tails.RADII, np.nan)
    np.testing.assert_allclose(FarField(log_masses[None], log_moments).slowness[:, 0], [1.5, 3])

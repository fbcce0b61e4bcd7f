"""A PyMC model as a target: its densities, its predictions, and what it keeps from other models."""

import gc
import threading
import tracemalloc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.ops import wrap_py
from scipy import stats

import bothways as bw
from bothways._core import stack
from bothways._model import sums
from bothways._model.evaluation import interpreting
from bothways._sampled.sampling import sampling_of

from specimens.problems import MIDGE, MODELS


def target_of(problem):
    return sampling_of(problem, "auto", None).target


def mixed_model():
    with pm.Model() as model:
        scale, weights = pm.HalfCauchy("scale", 2), pm.Dirichlet("weights", [2, 3, 4])
        centres = pm.StudentT("centres", nu=4, sigma=scale, shape=3) + pm.Poisson("shift", 30)
        pm.NormalMixture("y", weights, centres, pm.Uniform("width", 1, 3), observed=[30.3, 28.0])
    return model


@pytest.mark.parametrize("name", ["gaussian_unknown_variance", "curve_fitting", "learned_sprinkler", "mixed"])
@pytest.mark.slow
def test_vectorised_graphs_give_pymcs_own_logp_and_gradient(name):
    target = target_of(mixed_model() if name == "mixed" else bw.load(MODELS / f"{name}.toml"))
    ours, model = target.compiled, target.model
    vectors = ours.start + np.random.default_rng(0).normal(size=(5, len(ours.start)))
    vectors[:, ours.is_integer] = vectors[:, ours.is_integer].round()
    with interpreting():
        logp, gradient = model.compile_logp(), model.compile_dlogp()
        without_jacobian = model.compile_logp(jacobian=False)
    points, natural = [ours.split(vector) for vector in vectors], target.free_at(vectors)
    found = ours.logp_and_gradient(vectors)
    np.testing.assert_allclose(found[0], list(map(logp, points)), rtol=1e-6)  # PyMC 5 has float32 steps.
    np.testing.assert_allclose(found[1], list(map(gradient, points)), rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(target.log_joint(natural), list(map(without_jacobian, points)), rtol=1e-6)
    np.testing.assert_allclose(target.unconstrained.vectors(natural), vectors, atol=1e-9)
    np.testing.assert_allclose(target.unconstrained.log_density(vectors), found[0], rtol=1e-12)


@pytest.mark.slow
def test_a_variable_may_have_more_than_32_children():
    with pm.Model() as model:
        top = pm.Normal("top")
        for i in range(34):
            pm.Normal(f"x{i}", top, 1)
    point = np.arange(35.0)[None] / 10
    logp, gradient = target_of(model).compiled.logp_and_gradient(point)
    assert logp == pytest.approx(stats.norm.logpdf(point).sum())
    assert gradient[0, 0] == pytest.approx(point.sum())


def test_many_points_are_evaluated_in_bounded_memory():
    x = np.linspace(0, 1, 3000)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope") * pm.Data("x", x), observed=x)
    density, slopes = target_of(model).unconstrained.log_density, np.linspace(0, 2, 4000)[:, None]
    density(slopes[:1])
    tracemalloc.start()
    found, peak = density(slopes), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # All at once would take 96 MB a step.
    np.testing.assert_allclose(
        found - found[0], (x @ x * (2 - slopes) * slopes - slopes**2)[:, 0] / 2, atol=1e-8
    )


FAMILIES = {
    "normal": (lambda a, b, **y: pm.Normal("y", a, b, **y), stats.norm(1e4, 2)),
    "halfnormal": (lambda a, b, **y: pm.HalfNormal("y", a, **y), stats.halfnorm()),
    "exponential": (lambda a, b, **y: pm.Exponential("y", a, **y), stats.expon()),
    "lognormal": (lambda a, b, **y: pm.LogNormal("y", a, b, **y), stats.lognorm(1)),
    "gamma": (lambda a, b, **y: pm.Gamma("y", a, b, **y), stats.gamma(2)),
    "invgamma": (lambda a, b, **y: pm.InverseGamma("y", a, b, **y), stats.invgamma(3)),
    "beta": (lambda a, b, **y: pm.Beta("y", a, b, **y), stats.beta(2, 3)),
    "counts": (lambda a, b, **y: pm.NegativeBinomial("y", a, b, **y), stats.poisson(4)),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_few_weighted_observations_give_the_logp_of_all(name, monkeypatch):
    observe, law = FAMILIES[name]
    with pm.Model() as model:
        observe(pm.HalfNormal("a"), pm.HalfNormal("b"), observed=law.rvs((50, 100), random_state=1))
    points, few = dict(zip("ab", np.geomspace(0.01, 1e4, 8).reshape(4, 2).T, strict=True)), target_of(model)
    found = few.log_joint(points)
    assert (
        all(rows.size < 20 for _, rows, _ in few.compiled._compressed.values()) and few.compiled._compressed
    )
    monkeypatch.setattr(sums, "MOST_ROWS", np.inf)
    np.testing.assert_allclose(found, target_of(model).log_joint(points), rtol=1e-11)


def test_one_impossible_observation_among_many_is_not_lost():
    with pm.Model() as model:
        pm.Exponential(
            "y", pm.HalfNormal("a"), observed=np.append(stats.expon.rvs(size=5000, random_state=1), -1)
        )
    assert target_of(model).log_joint({"a": np.ones(1)}) == -np.inf


def test_what_is_allowed_follows_the_priors_and_not_the_data():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfNormal("top"), observed=2.0)
        pm.Binomial("k", 3, 0.5)
    target, points = target_of(model), {"top": np.array([-1.0, 1, 3, 3]), "k": np.array([1, 1, 1, 4])}
    assert target.allows(points).tolist() == [False, True, True, False]
    assert np.isfinite(target.log_joint(points)).tolist() == [False, False, True, False]


def test_a_state_that_is_out_of_range_as_an_index_is_impossible():
    with pm.Model() as model:
        pm.Normal("y", pt.as_tensor([0.0, 1.0])[pm.Categorical("z", [0.5, 0.5])], observed=0.0)
    target, states = target_of(model), np.array([-3, -1, 0, 1, 2])
    for logp in (target.log_joint({"z": states}), target.unconstrained.log_density(states[:, None] * 1.0)):
        assert (logp == -np.inf).tolist() == [True, True, False, False, True]


def test_a_random_logp_is_known_for_one():
    rng = np.random.default_rng(0)
    estimate = wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(rng.normal(x)))
    with pm.Model() as hidden:
        pm.Potential("estimate", estimate(pm.Normal("x")))
    with pm.Model() as batched:
        pm.Normal("y", pm.Normal("x"), observed=pm.Minibatch(np.ones(20), batch_size=5), total_size=20)
    assert "differs" in target_of(hidden).noise and "y is random" in target_of(batched).noise
    assert target_of(mixed_model()).noise == ""


# Predictions.


def regression(**observed):
    with pm.Model(coords={"feature": ["a", "b"], "row": range(3)}) as model:
        X = pm.Data("X", np.ones((3, 2)), dims=("row", "feature"))
        w = pm.Normal("w", 0, pm.Data("prior_sd", 100.0), dims="feature")
        pm.Normal("y", X @ w, 0.01, observed=np.zeros(3), **observed)
    return model


@pytest.mark.parametrize("observed", [{}, {"dims": "row"}, {"shape": 3}])
@pytest.mark.parametrize("rows", [1, 3, 5])
def test_predictions_follow_the_draws_at_new_data_of_any_length(observed, rows):
    model, rng = regression(**observed), np.random.default_rng(0)
    X, w = rng.normal(size=(rows, 2)), rng.normal(size=(2, 200, 2))
    target = target_of(model).with_data({"X": X})
    noise = target.predict("y", {"w": w}, rng) - w @ X.T
    assert target.predicted_size("y") == rows and noise.std() == pytest.approx(0.01, rel=0.2)
    assert model["X"].get_value().shape == (3, 2)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"x": np.ones((3, 2))}, "did you mean 'X'"),
        ({"X": np.ones(3)}, "2 axes"),
        ({"X": np.ones((3, 4))}, "fit y"),
    ],
)
def test_new_data_that_do_not_fit_are_refused(data, words):
    with pytest.raises(bw.BothwaysError, match=words):
        target_of(regression()).with_data(data).predicted_size("y")


def test_each_prediction_has_noise_of_its_own_and_the_seed_fixes_it():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.CustomDist("y", mu, dist=lambda mu, size: mu + pm.Normal.dist(size=size), observed=0.0)
        pm.Normal("apart", 0, 1, observed=0.0)
        pm.CustomDist("undrawable", mu, logp=lambda value, mu: -((value - mu) ** 2), observed=0.0)
    target, posterior = target_of(model), {"mu": np.zeros((2, 200))}
    for name in ("y", "apart"):
        first, again, other = (target.predict(name, posterior, np.random.default_rng(s)) for s in (1, 1, 2))
        assert first.std() == pytest.approx(1, rel=0.2) and (first == again).all() and (first != other).all()
    assert target.predicted_size("undrawable") is None


# One check does not reach into another.


def test_built_in_models_share_their_functions_but_not_their_data():
    first, second = (
        target_of(MIDGE),
        target_of(bw.GaussianMean([5.0, 7.0], noise_sd=2, prior_mean=1, prior_sd=3)),
    )
    point = {"mu": np.array([4.0])}
    before = first.log_joint(point)
    assert second.compiled._functions is first.compiled._functions
    assert second.log_joint(point) == pytest.approx(
        [stats.norm.logpdf([4, 5, 7], [1, 4, 4], [3, 2, 2]).sum()]
    )
    assert first.log_joint(point) == before


def test_a_users_model_is_read_afresh_and_then_let_go():
    state = {"centre": 0.0}
    with pm.Model() as model:
        pm.CustomDist("x", logp=lambda value: -((value - state["centre"]) ** 2))
    assert target_of(model).log_joint({"x": np.ones(1)}) == -1
    state["centre"] = 3.0
    assert target_of(model).log_joint({"x": np.ones(1)}) == -4
    gone = weakref.ref(model)
    del model
    gc.collect()
    assert gone() is None


def test_a_model_of_pymc_dims_is_read_with_the_data_that_it_held():
    dims = pytest.importorskip("pymc.dims")
    with pm.Model(coords={"row": range(2)}) as model:
        dims.Normal(
            "y", dims.Normal("mu"), 1, observed=dims.Data("data", np.ones(2), dims=("row",)), dims="row"
        )
    before = target_of(model)
    pm.set_data({"data": np.full(2, 3.0)}, model=model)
    for target, y in ((before, 1), (target_of(model), 3)):
        assert target.log_joint({"mu": np.zeros(1)}) == pytest.approx([stats.norm.logpdf([0, y, y]).sum()])


@pytest.mark.slow
def test_threads_give_the_reports_of_one_process_and_leave_the_settings_alone():
    problems = [bw.GaussianMean([float(i), 2.0], noise_sd=1, prior_sd=3) for i in range(4)]
    before = pytensor.config.mode, pytensor.config.cxx
    with ThreadPoolExecutor(4) as threads:
        reports = bw.check_many(problems, seed=1, executor=threads)
    assert (pytensor.config.mode, pytensor.config.cxx) == before
    assert reports == bw.check_many(problems, seed=1) and all(reports)


@pytest.mark.slow
def test_two_users_samplers_can_run_at_once_and_call_the_library():
    meeting = threading.Barrier(2, timeout=100)

    def mine(model, draws, chains, seed):
        meeting.wait()
        return bw.sample(bw.GaussianMean([-9.0], noise_sd=1), seed=seed) and bw.sample(
            MIDGE, seed=seed, draws=draws
        )

    with ThreadPoolExecutor(2) as threads:
        assert all(threads.map(lambda seed: bw.check(MIDGE, sampler=mine, seed=seed, tolerance=0.3), [1, 2]))


def test_only_known_chatter_is_silenced():
    with pytest.warns() as heard, stack.quietly():
        warnings.warn("More chains (9) than draws (2).", stacklevel=1)
        np.log(np.zeros(1))
        warnings.warn("going away", DeprecationWarning, stacklevel=1)
    assert [str(warning.message) for warning in heard] == ["going away"]


def test_a_long_custom_likelihood_keeps_the_order_of_its_data():
    """A chain that flips with chance p, under a uniform prior, gives Beta(1 + flips, 1 + stays)."""
    flips = np.random.default_rng(2).random(sums.MOST_ROWS + 500) < 0.3
    states = np.append(0, flips.cumsum() % 2)

    def logp(value, p):
        steps = pt.where(pt.eq(value[1:], value[:-1]), pt.log1p(-p), pt.log(p))
        return pt.concatenate([pt.zeros(1), steps])

    with pm.Model() as model:
        pm.CustomDist("y", pm.Beta("p", 1, 1), logp=logp, observed=states, dtype="int64")
    right = stats.beta(1 + flips.sum(), 1 + (~flips).sum())
    unordered = stats.beta(1 + states.sum(), 1 + (1 - states).sum())
    assert bw.check_density(bw.Claim(model, {"p": right}), seed=1).verdict == "agree"
    assert bw.check_density(bw.Claim(model, {"p": unordered}), seed=1).verdict == "disagree"

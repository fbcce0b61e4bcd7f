"""check_kernel."""

import numpy as np
import pymc as pm
import pytest
from pymc.step_methods.compound import BlockedStep
from sampler_faults import SAMPLERS

import bothways as bw
from bothways._model.evaluation import interpreting


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1, shape=2), 1, observed=[0.5, 1.5])
    return model


def exact(point, data, rng):
    return {"mu": data["y"] / 2 + 0.5**0.5 * rng.standard_normal(2)}


def walk(size, prior_sd=1):
    def step(point, data, rng):
        old, new = point["mu"], point["mu"] + size * rng.standard_normal(2)
        gain = (old**2 - new**2) / prior_sd**2 + (old - data["y"]) ** 2 - (new - data["y"]) ** 2
        return {"mu": np.where(np.log(rng.random(2)) < gain / 2, new, old)}

    return step


def check(model, step, **options):
    return bw.check_kernel(model, step, **{"seed": 1, "tolerance": 0.12, **options})


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.slow
def test_the_gallery_is_caught_and_its_twins_agree(kind):
    assert check(kind.model(), kind().step, steps=1, tolerance=0.15).verdict == "agree"
    for fault in kind.faults:
        assert bw.check_kernel(kind.model(), kind(fault).step, seed=1, steps=2).verdict == "disagree", fault


@pytest.mark.slow
def test_the_report_states_its_bound_its_unit_and_its_limit(model, tmp_path):
    report = bw.check_kernel(model, exact, seed=1)
    assert report.verdict == "agree"
    assert report.bound <= 0.05
    assert "sd of the change" in report.reason
    assert "does not show that the chain mixes" in report.findings[-1]
    assert report == bw.check_kernel(model, exact, seed=1)
    report.save(tmp_path / "report.json")
    assert bw.Report.load(tmp_path / "report.json") == report


def test_a_kernel_that_draws_from_the_prior_is_caught(model):
    assert check(model, lambda point, data, rng: {"mu": rng.standard_normal(2)}).verdict == "disagree"


def test_a_kernel_need_not_be_reversible():
    with pm.Model() as model:
        pm.Uniform("x", 0, 1)
    assert check(model, lambda point, data, rng: {"x": (point["x"] + 0.07) % 1}).verdict == "agree"


def test_vague_and_heavy_tailed_priors_hide_no_fault():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1e4), pm.Data("sd", 1.0), observed=0.0)
        pm.Cauchy("other", 0, 1)

    def step(shift):
        return lambda p, data, rng: {"mu": data["y"] + shift + rng.normal(), "other": rng.standard_cauchy()}

    assert check(model, step(0)).verdict == "agree"
    assert "shows most in mu" in check(model, step(0.3)).reason


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda point, data, rng: point, "never moves mu[0], mu[1]"),
        (lambda point, data, rng: {"mu": point["mu"] / 3 * 3}, "never moves mu[0], mu[1]"),
        (lambda point, data, rng: {"mu": [exact(point, data, rng)["mu"][0], point["mu"][1]]}, "moves mu[1]"),
        (lambda point, data, rng: {"mu": point["mu"] * np.nan}, "made mu NaN"),
    ],
)
def test_a_kernel_that_shows_nothing_is_inconclusive(model, step, words):
    report = check(model, step)
    assert report.verdict == "inconclusive"
    assert words in report.reason


def test_small_moves_get_more_steps_and_tiny_ones_no_agreement(model):
    assert check(model, walk(0.2), tolerance=0.2).settings["steps"] > 4
    assert "too little" in check(model, walk(0.001, prior_sd=2), steps=4).reason


def test_a_kernel_may_work_in_place(model):
    buffer = np.empty(2)

    def step(point, data, rng):
        buffer[:] = point["mu"][:] = exact(point, data, rng)["mu"]
        return {"mu": buffer}

    assert check(model, step).verdict == "agree"


def test_time_and_size_are_limited(model):
    report = check(model, exact, tolerance=0.003, max_seconds=0.3)
    assert report.verdict == "inconclusive"
    assert "max_seconds" in report.advice
    with pytest.raises(bw.TooLarge):
        check(model, exact, tolerance=1e-5)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda point, data, rng: point["nu"], "step raised KeyError.* at mu = .*y = "),
        (lambda point, data, rng: {"mu": 0.0}, r"step returned mu with shape \(\).*from mu = "),
        (lambda point, data, rng: {}, "left out mu"),
        (lambda point, data, rng: None, "must return a dict of mu"),
        (lambda point, data, rng: {"mu": ["a", "b"]}, "real numbers for mu"),
        (lambda point: point, r"step\(point, data, rng\)"),
    ],
)
def test_a_broken_step_is_named_with_the_point(model, step, words):
    with pytest.raises(bw.BothwaysError, match=words):
        check(model, step)


@pytest.mark.slow
@interpreting()
def test_pymcs_own_step_method_agrees_on_a_transformed_variable():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1, initval=1), observed=[1, 3])
        step = pm.Metropolis(scaling=1.5)
    assert check(model, step, tolerance=0.2, steps=1).verdict == "agree"
    assert model.rvs_to_values[model["y"]].data.tolist() == [1, 3]


class Conjugate(BlockedStep):
    def __init__(self, variable, shrinkage, y=None):
        model = pm.modelcontext(None)
        self.vars, self.rng = [model.rvs_to_values[variable]], np.random.default_rng()
        self.mean = shrinkage * (model.rvs_to_values[model["y"]].data if y is None else y)

    def step(self, point):
        return {"mu": self.mean + 0.5**0.5 * self.rng.standard_normal(2)}, [{}]


def test_a_step_method_that_reads_the_data_once_is_built_for_each_replicate(model):
    with model:
        right, wrong = (Conjugate(model["mu"], shrinkage) for shrinkage in (0.5, 0.8))
        blind = Conjugate(model["mu"], 0.5, np.array([0.5, 1.5]))
    assert check(model, right).verdict == "agree"
    assert check(model, wrong).verdict == "disagree"
    with pytest.raises(bw.BothwaysError, match="whatever data the model observes"):
        check(model, blind)

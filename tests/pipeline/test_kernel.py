"""check_kernel."""

import tracemalloc

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pymc.step_methods.compound import BlockedStep

import bothways as bw
from bothways._model.evaluation import interpreting

from specimens.sampler_faults import HARD_TO_CROSS, SAMPLERS, Ridge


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


@pytest.mark.parametrize("kind", HARD_TO_CROSS)
@pytest.mark.slow
def test_a_fault_along_a_ridge_or_between_modes_never_agrees(kind):
    assert check(kind.model(), kind().step).verdict == "agree"
    for fault in kind.faults:
        assert bw.check_kernel(kind.model(), kind(fault).step, seed=1).verdict == "disagree", fault
    for fault in kind.hidden:
        report = check(kind.model(), kind(fault).step, steps=4)
        assert report.verdict == "inconclusive", fault
        assert "too little" in report.reason
        assert "Raise steps" in report.advice


@pytest.mark.slow
def test_a_ridge_gets_the_steps_that_it_needs_whatever_the_time_allowed():
    """By linear algebra, a sweep forgets 0.8% of its place along this ridge."""
    short, long = (check(Ridge.model(), Ridge().step, tolerance=0.2, max_seconds=s) for s in (100, 10_000))
    assert 16 <= short.settings["steps"] == long.settings["steps"] <= 64
    assert short.table.equals(long.table)
    assert check(Ridge.model(), Ridge().step, steps=2).verdict == "inconclusive"


@pytest.mark.parametrize(("size", "pace", "words"), [(2, 0, "never moves"), (30, 0.01, "too little")])
@pytest.mark.slow
def test_a_slow_direction_is_found_though_every_element_moves_freely(size, pace, words):
    """The kernel draws all but the mean of x exactly. The mean creeps towards a wrong centre, or stays."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 100, shape=size), 1, observed=np.zeros(size))

    def stepping(pace, bias):
        def step(point, data, rng):
            centre, sd = data["y"] / (1 + 1e-4), (1 + 1e-4) ** -0.5
            noise, old = sd * rng.standard_normal(size), (point["x"] - centre).mean() - bias
            mean = bias + (1 - pace**2) ** 0.5 * old + pace * noise.mean()
            return {"x": centre + noise - noise.mean() + mean}

        return step

    assert check(model, stepping(1, 0)).verdict == "agree"
    report = check(model, stepping(pace, 0.3), steps=2)
    assert report.verdict == "inconclusive"
    assert words in report.reason
    assert "a combination of x[" in report.reason


@pytest.mark.slow
def test_a_direction_that_the_model_fixes_needs_no_movement():
    with pm.Model() as model:
        pm.Multinomial("y", 6, pm.Dirichlet("p", np.ones(3)), observed=[1, 2, 3])
    assert check(model, lambda point, data, rng: {"p": rng.dirichlet(1 + data["y"])}).verdict == "agree"


@pytest.mark.slow
def test_a_heavy_tail_is_not_taken_for_a_mode_out_of_reach():
    with pm.Model() as model:
        pm.Pareto("x", 0.3, 1, shape=20)
    report = check(model, lambda point, data, rng: {"x": 1 + rng.pareto(0.3, 20)})
    assert (report.verdict, report.settings["steps"]) == ("agree", 4)


@pytest.mark.slow
def test_integers_that_can_only_change_together_must_be_seen_to():
    """One of two switches is on. Drawn in turn, they trade places only under the rare data between."""
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("z", [0.3, 0.6]).sum(), 0.17, observed=1.0)
    states = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])

    prior = np.array([0.3, 0.6])

    def stepping(together):
        def step(point, data, rng):
            weights = np.where(states, prior, 1 - prior).prod(axis=1)
            weights *= np.exp(-(((data["y"] - states.sum(axis=1)) / 0.17) ** 2) / 2)
            if not together:
                held = rng.integers(2)
                weights *= states[:, held] == point["z"][held]
            return {"z": states[rng.choice(4, p=weights / weights.sum())]}

        return step

    assert check(model, stepping(together=True)).verdict == "agree"
    report = check(model, stepping(together=False), steps=4)
    assert report.verdict == "inconclusive"
    assert "z[0], z[1] moved too little" in report.reason


def test_an_element_far_from_zero_is_still_watched():
    with pm.Model() as model:
        pm.Uniform("x", 1e11, 1e11 + 1)
        pm.Normal("other")

    def stepping(width):
        return lambda point, data, rng: {"x": 1e11 + width * rng.random(), "other": rng.normal()}

    assert check(model, stepping(1)).verdict == "agree"
    assert check(model, stepping(0.5)).verdict == "disagree"


@pytest.mark.parametrize("function", [bw.check_kernel, bw.calibrate])
@pytest.mark.parametrize(("free", "seen"), [(10_000, 1), (10**8, 1), (1, 200_000)])
def test_too_large_a_model_is_refused_before_it_is_simulated(function, free, seen):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=free).sum(), observed=np.zeros(seen))
    tracemalloc.start()
    try:
        with pytest.raises(bw.TooLarge):
            function(model, lambda *arguments: None)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_both_checks_take_a_bambi_model_with_the_intercept_that_it_reports():
    bambi = pytest.importorskip("bambi")
    x = np.array([1.0, 2.5, 3.0, 5.0])
    priors = {name: bambi.Prior("Normal", mu=0, sigma=1) for name in ("Intercept", "x")} | {"sigma": 1}
    model = bambi.Model("y ~ x", pd.DataFrame({"x": x, "y": np.zeros(4)}), priors=priors)
    centred = x - x.mean()

    def draw(data, rng, size=None):
        """Bambi's prior is on the intercept at the mean of x."""
        precision = 1 + centred @ centred
        slope = rng.normal(centred @ data["y"] / precision, precision**-0.5, size)
        return {"x": slope, "Intercept": rng.normal(data["y"].sum() / 5, 5**-0.5, size) - x.mean() * slope}

    assert check(model, lambda point, data, rng: draw(data, rng)).verdict == "agree"
    assert bw.calibrate(model, lambda data, rng: draw(data, rng, 60), seed=1).verdict == "agree"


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
    assert "mu is too high in the kernel's draws" in check(model, step(0.3)).reason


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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_step_method_that_reads_the_data_once_is_built_for_each_replicate(model):
    with model:
        right, wrong = (Conjugate(model["mu"], shrinkage) for shrinkage in (0.5, 0.8))
        blind = Conjugate(model["mu"], 0.5, np.array([0.5, 1.5]))
    assert check(model, right).verdict == "agree"
    assert check(model, wrong).verdict == "disagree"
    with pytest.raises(bw.BothwaysError, match="whatever data the model observes"):
        check(model, blind)

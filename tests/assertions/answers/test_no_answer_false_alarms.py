"""Right draws of a model that ``solve`` refuses, where the tests by its density could be misled."""

import sys
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.raise_op import Assert

import bothways as bw
from bothways._assertions.joint_draws.spaces import space_of
from bothways._model.target import ModelTarget

SHAPE = (4, 500)
PASSED = "solve has no exact answer, but the draws pass the tests that need only the density"
MOVES = np.array([[0.8, 0.2], [0.3, 0.7]])


def compared(model, draws):
    return bw.compare(model, draws, max_bytes=1)


def target_of(model):
    return ModelTarget(model, keep=(), aliases={})


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("sd", "widening"), [(3e-3, 1), (2e-2, 1.3)])
def test_rounding_across_a_ridge_is_excused_and_no_more(rng, sd, widening):
    """The differences of rounded values lie on a lattice, whose gaps are not valleys between modes."""
    with pm.Model() as model:
        pm.Normal("b", pm.Normal("a", 500, 30), sd)
    a = rng.normal(500, 30, SHAPE)
    report = compared(model, {"a": a.round(3), "b": rng.normal(a, widening * sd).round(3)})
    assert report.reason == PASSED if widening == 1 else report.verdict == "disagree"


def test_rounding_that_hides_a_point_mass_is_named(rng):
    with pm.Model() as model:
        pm.Censored("x", pm.Normal.dist(), lower=None, upper=np.pi / 4, default_transform=None)
    report = compared(model, {"x": rng.normal(size=SHAPE).clip(None, np.pi / 4).round(6)})
    assert report.verdict == "inconclusive" and "too few digits" in report.reason


@pytest.mark.parametrize("is_rounded", [True, False])
def test_a_count_may_lose_its_last_digit_but_not_skip_values(rng, is_rounded):
    with pm.Model() as model:
        pm.Poisson("k", 5e6)
    k = rng.poisson(5e6, SHAPE).astype(float)
    report = compared(model, {"k": k.round(-1) if is_rounded else k - k % 2})
    assert report.reason == PASSED if is_rounded else report.verdict == "disagree"


def test_a_density_that_raises_far_from_the_draws_still_gets_a_report(rng):
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("tilt", Assert("too far")(x, x < 30))
    x = rng.normal(1, 1, SHAPE)
    report = compared(model, {"x": x})
    assert report.verdict == "inconclusive" and "too far" in report.reason
    assert compared(model, {"x": x - 1}).verdict == "disagree"


def test_a_density_that_underflows_to_infinity_has_no_mode_there(rng):
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("underflow", pt.switch(x > 30, np.inf, 0.0))
    assert compared(model, {"x": rng.normal(size=SHAPE)}).reason == PASSED


def test_an_integer_does_not_wrap_round_its_type():
    with pm.Model() as model:
        pm.Binomial("k", 120, 0.9, dtype="int8")
    logs = space_of(target_of(model)).log_density(np.array([[108.0], [108 + 256]]))
    assert np.isfinite(logs).tolist() == [True, False]


def test_a_labelled_angle_is_kept_to_one_turn():
    dims = pytest.importorskip("pymc.dims")
    if not hasattr(dims, "VonMises"):
        pytest.skip("this PyMC has no labelled angle")
    with pm.Model() as model:
        dims.VonMises("x", 0, 2)
    logs = space_of(target_of(model)).log_density(np.array([[0.0], [2 * np.pi]]))
    assert np.isfinite(logs).tolist() == [True, False]


def test_a_markov_chain_has_no_negative_states(monkeypatch):
    """This one stands in for pymc-extras' chain, whose logp also indexes its matrix with no check."""

    def logp(z, _):
        return pt.log(pt.constant(MOVES)[z[:-1], z[1:]]).sum()

    with pm.Model() as model:
        options = {"signature": "(n)->(n)", "dtype": "int64", "initval": np.zeros(3, int)}
        kind = type(pm.CustomDist("z", np.zeros(3), logp=logp, **options).owner.op)
    monkeypatch.setattr(kind, "n_lags", 1, raising=False)
    module = SimpleNamespace(DiscreteMarkovChainRV=kind)
    monkeypatch.setitem(sys.modules, "pymc_extras.distributions.timeseries", module)
    target, paths, true = target_of(model), np.array([[0, 1, 0], [0, -1, 0]]), [np.log(0.06), -np.inf]
    assert target.unconstrained.log_density(paths) == pytest.approx(true)
    assert target.log_joint({"z": paths}) == pytest.approx(true)


def test_right_draws_of_pymc_extras_chain_pass():
    chain = pytest.importorskip("pymc_extras").distributions.DiscreteMarkovChain
    with pm.Model() as model:
        chain("z", P=MOVES, init_dist=pm.Categorical.dist([0.5, 0.5]), shape=6)
    assert compared(model, bw.solve(model).sample(500, seed=1)).reason == PASSED

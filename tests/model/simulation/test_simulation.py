"""Replicates of a model, drawn in bulk."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph import Op
from scipy import stats

import bothways as bw
from bothways._model.simulation.simulator import simulator

Y = np.arange(4.0)
TRANSFORMS = pm.distributions.transforms


def model_of(body):
    with pm.Model() as model:
        body()
    return model


def lagged():
    data = pm.Data("series", Y)
    pm.Normal("y", pm.Normal("m") * data[:-1], observed=data[1:])


REFUSED = {
    "m has a flat prior": lambda: pm.Normal("y", pm.Flat("m"), observed=Y),
    "tilt is a Potential": lambda: pm.Potential("tilt", pm.Normal("m")),
    "the transform of m": lambda: pm.Normal("m", shape=2, transform=TRANSFORMS.ordered, initval=[0, 1.0]),
    "y has a total_size": lambda: pm.Normal("y", pm.Normal("m"), observed=Y, total_size=40),
    "no way to draw y": lambda: pm.CustomDist("y", pm.Normal("m"), logp=lambda v, m: -abs(v - m), observed=Y),
    "y overflows": lambda: pm.Normal("y", tau=pm.Gamma("t", 0.001, 0.001), observed=Y),
    "y is lost to rounding": lambda: pm.Normal("y", pm.Normal("m", 0, 1e16), observed=Y),
    "multivariate variable with missing values": lambda: pm.MvNormal(
        "y", pm.Normal("m") * np.ones(2), np.eye(2) + 1, observed=np.array([1, np.nan])
    ),
    "series is both observed": lagged,
}


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("words", REFUSED)
def test_a_model_that_cannot_be_simulated_is_refused_by_name(words):
    for check, function in ((bw.check_kernel, lambda point, data, rng: point), (bw.calibrate, None)):
        with pytest.raises(bw.BothwaysError, match=f"cannot be simulated: .*{words}"):
            check(model_of(REFUSED[words]), function)


def test_replicates_follow_the_model_and_their_logs_are_scipys():
    def body():
        walk = pm.GaussianRandomWalk("x", init_dist=pm.Normal.dist(), steps=3)
        pm.NormalMixture(
            "y", [0.5, 0.5], walk[:, None] + np.array([-1, 1]), pm.Exponential("s", 1), observed=Y
        )

    simulated = simulator(model_of(body))
    r = simulated.draw(2000, np.random.default_rng(1))
    moves, sd = np.diff(r["x"], prepend=0), r["s"][:, None]
    halves = [stats.norm(r["x"] + shift, sd) for shift in (-1, 1)]
    for uniform in (stats.norm.cdf(moves), stats.expon.cdf(r["s"]), sum(d.cdf(r["y"]) for d in halves) / 2):
        assert stats.kstest(uniform.ravel(), "uniform").pvalue > 1e-4
    terms = simulated.log_terms(r)
    assert np.allclose(terms["x"], stats.norm.logpdf(moves).sum(axis=1))
    assert np.allclose(terms["y"], np.log(sum(d.pdf(r["y"]) for d in halves) / 2).sum(axis=1))
    assert np.allclose(simulated.transformed(r)["s"], np.log(r["s"]))
    step = 1e-7 * r["s"]
    slope = (sum(simulated.log_terms({**r, "s": r["s"] + step}).values()) - sum(terms.values())) / step
    assert np.allclose(simulated.slopes(r)["s"], slope, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize(("lower", "upper"), [(0, None), (None, 0), (0, np.inf)])
def test_censored_draws_pile_up_at_their_bound(lower, upper):
    with pm.Model() as model:
        pm.Censored("y", pm.Normal.dist(pm.Normal("m")), lower, upper, observed=np.zeros(3))
    y = simulator(model).draw(4000, np.random.default_rng(1))["y"]
    assert (y.max() if lower is None else y.min()) == 0
    assert stats.binomtest((y[:, 0] == 0).sum(), len(y)).pvalue > 1e-4


def test_a_function_written_for_one_replicate_is_called_for_one():
    def random(m, rng, size):
        return rng.normal(np.ravel(m)[0], 0.01, size)

    def body():
        pm.CustomDist("y", pm.Normal("m"), random=random, logp=lambda v, m: -((v - m) ** 2), observed=Y)

    r = simulator(model_of(body)).draw(50, np.random.default_rng(1))
    assert np.abs(r["y"] - r["m"][:, None]).max() < 0.1


class Opaque(Op):
    """The identity, with no gradient."""

    itypes = otypes = (pt.dvector,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].copy()


def test_a_model_with_no_gradient_still_has_slopes():
    simulated = simulator(model_of(lambda: pm.Normal("y", Opaque()(pm.Normal("m", shape=4)), observed=Y)))
    r = simulated.draw(20, np.random.default_rng(1))
    assert np.allclose(simulated.slopes(r)["m"], r["y"] - 2 * r["m"], atol=1e-3)


def test_a_rival_is_a_draw_from_the_posterior():
    simulated = simulator(model_of(lambda: pm.Normal("y", pm.Normal("m"), observed=0.0)))
    r = simulated.draw(2000, rng := np.random.default_rng(1))
    errors = [(each["m"] - r["y"] / 2) * 2**0.5 for each in (r, simulated.rivals(r, rng))]
    assert stats.kstest(errors[1], "norm").pvalue > 1e-4
    assert abs(np.corrcoef(errors)[0, 1]) < 0.1


def test_a_variable_that_is_listed_twice_counts_once():
    model = model_of(lambda: pm.Normal("y", pm.Normal("m"), observed=Y))
    model.observed_RVs.append(model["y"])  # As PyMC 5 does in some models.
    simulated = simulator(model)
    assert (simulated.observed, simulated.size) == (["y"], 5)
    r = simulated.draw(5, np.random.default_rng(1))
    assert np.allclose(simulated.slopes(r)["m"], r["y"].sum(axis=1) - 5 * r["m"])


def test_new_data_are_seen_and_the_model_is_left_alone():
    with pm.Model() as model:
        m = pm.Normal("m", pm.Data("centre", 0.0))
        pm.Normal("y", m, observed=pm.Data("seen", Y))
    state = m.owner.inputs[0].get_value().bit_generator.state
    assert simulator(model) is simulator(model)
    model.set_data("centre", 100.0)
    assert simulator(model).pilot["y"].mean() == pytest.approx(100, abs=1)
    assert m.owner.inputs[0].get_value().bit_generator.state == state
    assert (model["seen"].get_value() == Y).all()

"""A sampler is not blamed, or cleared, by replicates that do not follow its model."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import signal

import bothways as bw
from bothways._model.simulation.audit import DistributionAudit
from bothways._model.simulation.data import may_depend_on, observed_data
from bothways._model.simulation.simulator import simulator

NOISE = np.random.default_rng(1).normal(size=(4, 31))
SERIES = signal.lfilter([1], [1, -0.6], NOISE[0])
LONG = signal.lfilter([1], [1, -0.6], NOISE.ravel())[:70]
BITS = (SERIES > 0).astype(int)


def model_of(body):
    with pm.Model() as model:
        body()
    return model


def waiting_times(scale):
    def body():
        pm.CustomDist(
            "y",
            pm.Gamma("rate", 4, 2),
            logp=lambda y, rate: pt.log(rate) - rate * y,
            random=lambda rate, rng, size: rng.exponential(scale(rate), size),
            observed=np.ones(3),
        )

    return body


def noise(draw, *, normalised=True, prior_sd=1.0):
    def body():
        pm.CustomDist(
            "y",
            pm.Normal("m", 0, prior_sd),
            pm.LogNormal("s", 0, 0.3),
            logp=lambda y, m, s: -(((y - m) / s) ** 2) / 2 - int(normalised) * pt.log(s),
            random=lambda m, s, rng, size: m + s * draw(rng, size),
            observed=np.zeros(3),
        )

    return body


def prior(logp, draw, **options):
    return lambda: pm.CustomDist("x", logp=logp, random=lambda rng, size: draw(rng, size), **options)


def normal(rng, size):
    return rng.normal(size=size)


def poisson(x, rate=3.0):
    return pt.switch(x >= 0, x * pt.log(rate) - rate - pt.gammaln(x + 1), -np.inf)


def symbolic(sd):
    return lambda: pm.CustomDist(
        "y",
        pm.Normal("m"),
        dist=lambda m, size: pm.Normal.dist(m, sd, size=size),
        logp=lambda y, m: -((y - m) ** 2) / 2,
        observed=np.zeros(2),
    )


def bounded(stretch):
    return lambda: pm.CustomDist(
        "y",
        pm.Gamma("top", 3, 1),
        logp=lambda y, top: pt.switch(y < top, -pt.log(top), -np.inf),
        random=lambda top, rng, size: rng.uniform(0, stretch * top, size),
        observed=np.zeros(2),
    )


def inside_a_mixture(sd):
    def body():
        own = pm.CustomDist.dist(
            pm.Normal("m"),
            logp=lambda y, m: pm.logp(pm.Normal.dist(m), y),
            random=lambda m, rng, size: rng.normal(m, sd, size),
        )
        pm.Mixture("y", [0.7, 0.3], [own, pm.Normal.dist()], observed=0.0)

    return body


MISMATCHED = {
    "a rate for a scale": waiting_times(lambda rate: rate),
    "a scale 5% off": waiting_times(lambda rate: 1.05 / rate),
    "noise 10% wide, under a vague prior": noise(lambda *a: 1.1 * normal(*a), prior_sd=1e4),
    "Laplace noise of the right variance": noise(lambda rng, size: rng.laplace(0, 0.5**0.5, size)),
    "a normaliser left out": noise(normal, normalised=False, prior_sd=1e4),
    "a prior too narrow": prior(lambda x: -(x**2) / 2, lambda *a: 0.85 * normal(*a)),
    "a prior of one sign": prior(lambda x: -(x**2) / 2, lambda *a: abs(normal(*a))),
    "a count one too high": prior(poisson, lambda rng, size: rng.poisson(3, size) + 1, dtype="int64"),
    "a dist that is not the logp": symbolic(1.3),
    "a support half filled": bounded(0.5),
    "a component of a mixture": inside_a_mixture(2),
}
MATCHED = {
    "waiting times": waiting_times(lambda rate: 1 / rate),
    "noise, less its constant": noise(normal, prior_sd=1e4),
    "a prior": prior(lambda x: -(x**2) / 2, normal, shape=3),
    "counts held as reals": prior(poisson, lambda rng, size: 1.0 * rng.poisson(3, size)),
    "a support that only the transform keeps": prior(
        lambda x: -x, lambda rng, size: rng.exponential(1, size), transform=pm.distributions.transforms.log
    ),
    "a hurdle": prior(
        lambda x: pt.switch(x > 0, math.log(0.7) - x, pt.switch(x < 0, -np.inf, math.log(0.3))),
        lambda rng, size: rng.exponential(1, size) * (rng.random(size) < 0.7),
    ),
    "a likelihood less its factorial": lambda: pm.CustomDist(
        "y",
        pm.Gamma("rate", 4, 2),
        logp=lambda y, rate: y * pt.log(rate) - rate,
        random=lambda rate, rng, size: rng.poisson(rate, size),
        observed=[1, 2],
    ),
    "a dist": symbolic(1),
    "a support that a parameter bounds": bounded(1),
    "a component of a mixture": inside_a_mixture(1),
}


@pytest.mark.parametrize("case", MISMATCHED)
@pytest.mark.slow
def test_draws_that_do_not_follow_the_logp_are_found(case):
    with pytest.raises(bw.BothwaysError, match=r"the model is at fault.*draws of [xy] do not follow"):
        DistributionAudit(simulator(model_of(MISMATCHED[case]))).extend(20_000, math.inf)


@pytest.mark.parametrize("case", MATCHED)
@pytest.mark.slow
def test_draws_that_follow_the_logp_are_let_through(case):
    simulated = simulator(model_of(MATCHED[case]))
    assert simulated.handwritten
    assert DistributionAudit(simulated).extend(20_000, math.inf)


def checks(model, draw, **options):
    """Both checks of a sampler that is given as ``draw(data, rng, size)``."""
    yield lambda: bw.check_kernel(model, lambda _, data, rng: draw(data, rng, None), seed=1, **options)
    yield lambda: bw.calibrate(model, lambda data, rng: draw(data, rng, 60), seed=1)


def rates(shape):
    return lambda data, rng, size: {"rate": rng.gamma(shape, size=size) / (2 + data["y"].sum())}


def test_a_right_sampler_is_not_blamed_for_the_models_random():
    for check in checks(model_of(MISMATCHED["a rate for a scale"]), rates(7)):
        with pytest.raises(bw.BothwaysError, match=r"model is at fault.*depend on rate"):
            check()


@pytest.mark.slow
def test_the_least_mismatch_that_would_be_blamed_on_a_kernel_is_found_in_the_model():
    check, _ = checks(model_of(waiting_times(lambda rate: 1.04 / rate)), rates(7))
    with pytest.raises(bw.BothwaysError, match="model is at fault"):
        check()


def test_a_sampler_that_shares_the_mistake_of_random_does_not_agree():
    for check in checks(model_of(MISMATCHED["a prior of one sign"]), lambda _, *a: {"x": abs(normal(*a))}):
        with pytest.raises(bw.BothwaysError, match="model is at fault"):
            check()


def test_nothing_is_decided_if_time_runs_out_on_the_models_own_distributions(monkeypatch):
    monkeypatch.setattr(DistributionAudit, "extend", lambda self, count, deadline: False)
    check, _ = checks(model_of(MISMATCHED["a rate for a scale"]), rates(7))
    report = check()
    assert (report.verdict, report.advice) == ("inconclusive", "Raise max_seconds.")


@pytest.mark.slow
def test_samplers_are_judged_as_usual_by_a_sound_custom_distribution():
    model = model_of(MATCHED["waiting times"])
    for shape, verdict in ((7, "agree"), (5, "disagree")):
        assert [check().verdict for check in checks(model, rates(shape), tolerance=0.1)] == [verdict] * 2


def regression(x, y):
    return lambda: pm.Normal(
        "y", pt.dot(np.c_[x], pm.Normal("b", 0, 0.3, shape=np.c_[x].shape[1])), observed=y
    )


def in_a_loop():
    b = pm.Normal("b")
    for last, count in pairwise([4, 7, 5, 9]):
        pm.Poisson(f"y{count}", pt.exp(b) * last, observed=count)


def about(centre, y=SERIES):
    return lambda: pm.Normal("y", pm.Normal("m", centre, 0.3, shape=np.shape(centre)).sum(), observed=y)


CONSTANTS = {
    "a predictor": (regression(NOISE[1], SERIES), True),
    "an indicator": (regression(BITS[:-1], SERIES[1:]), True),
    "Data": (lambda: pm.Normal("y", pm.Normal("b") * pm.Data("x", SERIES[:-1]), observed=SERIES[1:]), True),
    "counts in a loop": (in_a_loop, True),
    "a prior centred on the data": (about(np.percentile(SERIES, 35)), True),
    "a prior chosen by hand": (about([-1.5, 0.1]), False),
    "a shape": (about(0, np.arange(10, 26).reshape(2, 2, 4, 1)), False),
    "zeros observed": (regression(SERIES, np.zeros(31)), False),
    "no data": (lambda: pm.Normal("x", SERIES), False),
}


@pytest.mark.parametrize("case", CONSTANTS)
def test_which_constants_may_have_been_computed_from_the_data(case):
    body, expected = CONSTANTS[case]
    model = model_of(body)
    assert may_depend_on(model, observed_data(model)) == expected


def means_within_groups(y):
    groups = pd.Series(y).groupby(np.arange(len(y)) % 3)
    return groups.transform(lambda own: own.shift().rolling(3, 1).mean()).fillna(0).to_numpy()


def slopes(predictor, widening=1.0):
    def draw(data, rng, size):
        x = predictor(data["y"])
        precision = 0.3**-2 + x @ x
        sd = widening * precision**-0.5
        return {"b": rng.normal(x @ data["y"] / precision, sd, (size, 1) if size else 1)}

    return draw


def lagged(y):
    return np.append(0, y[:-1])


def matrix_of(linear, size):
    matrix = np.transpose([linear(unit) for unit in np.eye(size)])
    return lambda y: matrix @ y


PAST = {
    "one lag of six values": (lagged, SERIES[:6]),
    "a rolling mean within groups": (matrix_of(means_within_groups, 31), SERIES),
    "a window of 30": (lambda y: lagged(np.convolve(y, np.ones(30))[: len(y)]) / 5, LONG),
}


@pytest.mark.parametrize("case", PAST)
@pytest.mark.slow
def test_a_sampler_that_computes_a_predictor_from_its_data_is_not_blamed(case):
    predictor, y = PAST[case]
    for check in checks(model_of(regression(predictor(y), y)), slopes(predictor), steps=1):
        report = check()
        assert report.verdict == "inconclusive"
        assert "not shown at the observed data" in report.reason
        assert "lagged predictor" in report.advice


@pytest.mark.slow
def test_a_sampler_that_takes_a_lagged_predictor_as_fixed_is_judged():
    model = model_of(regression(x := lagged(SERIES), SERIES))
    for widening, verdict in ((1, "agree"), (1.5, "disagree")):
        found = [check().verdict for check in checks(model, slopes(lambda y: x, widening), tolerance=0.1)]
        assert found == [verdict] * 2


@pytest.mark.slow
def test_a_chain_that_is_still_on_its_way_to_the_posterior_confirms_no_fault():
    """The posterior is narrow and in the prior's tail, and the steps are a fiftieth of its sd."""
    y = 30 * SERIES.cumsum()

    def creep(point, data, rng):
        x, old = lagged(data["y"]), point["b"]
        new = old + 0.02 * rng.normal() / (1 + x @ x) ** 0.5
        gain = (old**2 - new**2) / 0.3**2 + ((data["y"] - old * x) ** 2 - (data["y"] - new * x) ** 2).sum()
        return {"b": new if np.log(rng.random()) < gain[0] / 2 else old}

    report = bw.check_kernel(model_of(regression(lagged(y), y)), creep, seed=1, steps=1)
    assert report.verdict == "inconclusive"
    assert "not shown at the observed data" in report.reason

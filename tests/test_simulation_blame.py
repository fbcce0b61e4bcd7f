"""A sampler is not blamed, or cleared, by replicates that do not follow its model."""

import math

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import signal

import bothways as bw
from bothways._model.simulation import simulator
from bothways._model.simulation_audit import Audit
from bothways._model.simulation_echoes import echoed

NOISE = np.random.default_rng(1).normal(size=(4, 31))
SERIES = signal.lfilter([1], [1, -0.6], NOISE[0])
COUNTS = np.random.default_rng(2).poisson(3, 31)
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
        Audit(simulator(model_of(MISMATCHED[case]))).extend(20_000, math.inf)


@pytest.mark.parametrize("case", MATCHED)
@pytest.mark.slow
def test_draws_that_follow_the_logp_are_let_through(case):
    simulated = simulator(model_of(MATCHED[case]))
    assert simulated.handwritten
    assert Audit(simulated).extend(20_000, math.inf)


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
    monkeypatch.setattr(Audit, "extend", lambda self, count, deadline: False)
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


def on_the_past(make, series=LONG):
    """A regression on what ``make`` finds in the values before each one."""
    return regression(make(pd.Series(series)).shift().to_numpy()[10:], series[10:])


def in_a_loop():
    b = pm.Normal("b")
    for t in range(1, 6):
        pm.Normal(f"y{t}", b * SERIES[t - 1], observed=SERIES[t])


ECHOED = {
    "one lag": regression(SERIES[:-1], SERIES[1:]),
    "a short series": regression(SERIES[:4], SERIES[1:5]),
    "a design matrix": regression(np.c_[np.ones(28), NOISE[1, 3:], SERIES[:-3]], SERIES[3:]),
    "a panel": regression(NOISE[:, :-1].ravel(), NOISE[:, 1:].ravel()),
    "standardised": regression((SERIES[:-1] - 0.3) / 1.7, SERIES[1:]),
    "squared": regression(SERIES[:-1] ** 2, SERIES[1:]),
    "changes on levels": regression(SERIES[:-1], np.diff(SERIES)),
    "logs of counts": regression(np.log1p(COUNTS[:-1]), COUNTS[1:]),
    "an index": lambda: pm.Bernoulli("y", pm.Beta("p", 1, 1, shape=2)[BITS[:-1]], observed=BITS[1:]),
    "Data of its own": lambda: pm.Normal(
        "y", pm.Normal("b") * pm.Data("x", SERIES[:-1]), observed=SERIES[1:]
    ),
    "a rolling mean": on_the_past(lambda y: y.rolling(3).mean()),
    "a rolling mean, rounded": on_the_past(lambda y: y.rolling(7).mean().round(2)),
    "a rolling mean of counts": on_the_past(lambda y: y.rolling(3).mean(), COUNTS),
    "a rolling sd": on_the_past(lambda y: y.rolling(5).std()),
    "a rolling maximum": on_the_past(lambda y: y.rolling(8).max()),
    "an exponential mean": on_the_past(lambda y: y.ewm(alpha=0.2, adjust=False).mean()),
    "a mean of squares": on_the_past(lambda y: (y**2).rolling(4).mean()),
    "a running total of counts": on_the_past(lambda y: y.cumsum(), COUNTS),
    "centred and squared": on_the_past(lambda y: (y - 0.4) ** 2),
    "a sine": on_the_past(lambda y: np.sin(2 * y)),
    "a loop": in_a_loop,
    "a prior centred on the data": lambda: pm.Normal("y", pm.Normal("m", SERIES.mean()), observed=SERIES),
}
UNRELATED = {
    "noise": regression(NOISE[1:].T, SERIES),
    "zeros": regression(np.c_[np.ones(31), BITS], np.zeros(31)),
    "two ranges": regression(np.arange(31.0), np.arange(31.0)),
    "a tight fit": regression(SERIES, 3 * SERIES + 1e-6 * NOISE[1]),
    "groups in turn": regression(np.arange(30) % 3, 10 * (np.arange(30) % 3) + NOISE[1, 1:]),
    "counts": regression(np.random.default_rng(3).poisson(3, (31, 20)), COUNTS),
    "rounded": regression(np.random.default_rng(4).normal(size=(31, 50)).round(1), SERIES.round(1)),
    "sorted groups, and positive data": regression(np.repeat(np.eye(5), 14, axis=0), np.exp(LONG)),
    "many small groups": regression(np.eye(23)[np.argsort(NOISE.ravel()[50:120]) % 23], LONG),
    "a bend, and rising data": regression((np.arange(70.0) - 15) ** 2, np.arange(70) + LONG / 10),
    "a season, closely followed": regression(
        np.sin(np.arange(70) / 3), np.sin(np.arange(70) / 3) + LONG / 1e3
    ),
    "a square beside a tight fit": regression(np.c_[LONG, LONG**2], 3 * LONG + 1e-6 * LONG[::-1]),
    "no data": lambda: pm.Normal("x"),
}


@pytest.mark.parametrize("case", ECHOED)
def test_observed_values_are_found_again_among_the_constants(case):
    assert echoed(model_of(ECHOED[case])) in ("y", "y1")


@pytest.mark.parametrize("case", UNRELATED)
def test_an_ordinary_predictor_is_no_echo(case):
    assert echoed(model_of(UNRELATED[case])) is None


@pytest.mark.slow
def test_a_sampler_that_lags_its_own_data_is_not_blamed():
    def slopes(lagged):
        def draw(data, rng, size):
            x = lagged(data["y"])
            precision = 0.3**-2 + x @ x
            return {"b": rng.normal(x @ data["y"] / precision, precision**-0.5, (size, 1) if size else 1)}

        return draw

    model = model_of(ECHOED["one lag"])
    for check in checks(model, slopes(lambda y: np.append(SERIES[0], y[:-1]))):
        with pytest.raises(bw.BothwaysError, match="values of y are both observed and a constant"):
            check()
    for check in checks(model, slopes(lambda y: SERIES[:-1]), tolerance=0.1):
        assert check().verdict == "agree"

"""Time ``solve`` on long chains beside nutpie, and measure the errors of both.

Run ``python benchmarks/chains.py [--length N] [NAME ...]`` with nutpie installed. The task is to go from a
built model to every mean and sd, as in ``solve_models.py``. Times are CPU seconds on one thread, and both
sides' compilation is counted. Errors are the largest of any mean or sd, in sds: ours as stated, and nutpie's
against our answer. nutpie cannot move discrete states, so it gets their sum by the forward recursion.
"""

import argparse

import solve_models  # It limits the threads, before NumPy is imported.

# isort: split
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from specimens.corpora import distance

MOVES = np.log([[0.95, 0.05], [0.1, 0.9]])


def counts(length, is_summed):
    """A random walk in the log of a Poisson rate."""
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(2 + rng.normal(0, 0.1, length).cumsum()))
    step = pm.LogNormal("step", np.log(0.1), 0.5)
    level = pm.GaussianRandomWalk("level", sigma=step, init_dist=pm.Normal.dist(0, 3), shape=length)
    pm.Poisson("y", pt.exp(level), observed=y)


def volatility(length, is_summed):
    """A random walk in log volatility, with Student-t returns."""
    rng = np.random.default_rng(0)
    y = np.exp(rng.normal(0, 0.15, length).cumsum()) * rng.standard_t(8, length)
    step = pm.LogNormal("step", np.log(0.1), 0.5)
    log_sd = pm.GaussianRandomWalk("log_sd", sigma=step, init_dist=pm.Normal.dist(0, 3), shape=length)
    pm.StudentT("y", nu=pm.Gamma("nu", 2, 0.1), sigma=pt.exp(log_sd), observed=y)


def regimes(length, is_summed):
    """A hidden Markov chain of two states, whose means are an unknown gap apart."""
    rng = np.random.default_rng(0)
    y = rng.normal(2.0 * ((rng.random(length) < 0.07).cumsum() % 2), 1)
    gap = pm.HalfNormal("gap", 3)
    if is_summed:
        logs = pm.logp(pm.Normal.dist(gap * np.arange(2), 1), y[:, None])
        forward = pytensor.scan(
            lambda log, before: log + pt.logsumexp(before[:, None] + MOVES, axis=0),
            logs[1:],
            logs[0],
            return_updates=False,
        )
        pm.Potential("y", pt.logsumexp(forward[-1]))
        return
    state = pm.Bernoulli("state", 0.5, shape=length)
    pm.Potential("moves", pt.constant(MOVES)[state[:-1], state[1:]])
    pm.Normal("y", gap * state, 1, observed=y)


MODELS = {build.__name__: build for build in (counts, volatility, regimes)}


def built(name, length, *, is_summed):
    with pm.Model() as model:
        MODELS[name](length, is_summed)
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--length", type=int, default=1000)
    parser.add_argument("--limit", type=float, default=120, help="CPU seconds after which nutpie is stopped")
    options = parser.parse_args()
    print(f"{'':12}{'CPU seconds':>17}{'':7}{'error':>18}")
    print(f"{'':12}{'ours':>9}{'nutpie':>8}{'ratio':>7}{'ours':>10}{'nutpie':>8}")
    for name in options.names:
        model, summed = (built(name, options.length, is_summed=each) for each in (False, True))
        (ours, error), seconds = solve_models.timed(solve_models.with_bothways, model)
        theirs, peer = solve_models.timed(solve_models.with_nutpie, summed, options.limit)
        apart = distance(theirs, {rv.name: ours[rv.name] for rv in summed.free_RVs})
        print(f"{name:12}{seconds:9.1f}{peer:8.1f}{peer / seconds:7.1f}{error:10.0e}{apart:8.3f}", flush=True)

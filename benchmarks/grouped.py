"""Time grouped quadrature beside nutpie, and measure the errors of both.

Run ``python benchmarks/grouped.py [NAME ...]`` with nutpie installed. The task is to go from a built model
to every mean and sd. nutpie compiles and then takes its default 4 x 1000 draws, with Numba's cache on. Times
are CPU seconds on one thread, and a ratio above 1 favours bothways. Our error is the stated one. nutpie's is
the largest of any mean or sd against our answer, in sds.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
from functools import partial

import numpy as np
import pymc as pm
from scipy import special
from solve_models import timed, with_bothways, with_nutpie

from specimens.corpora import distance


def binomial(rng, groups):
    u = pm.Normal("u", pm.Normal("a", 0, 10), pm.Exponential("sd", 1), shape=groups)
    pm.Binomial("y", 40, logit_p=u, observed=rng.binomial(40, special.expit(rng.normal(0, 0.8, groups))))


def overdispersed(rng, groups):
    u = pm.Normal("u", pm.Normal("a", 0, 2), pm.HalfNormal("sd", 1), shape=groups)
    pm.Poisson("y", pm.math.exp(u), observed=rng.poisson(np.exp(rng.normal(0.7, 0.8, groups))))


def logistic(rng, groups):
    group, x = np.arange(groups).repeat(5), rng.normal(size=5 * groups)
    y = rng.random(len(x)) < special.expit(0.5 * x + rng.normal(-0.5, 1, groups)[group])
    u = pm.Normal("a", 0, 2) + pm.HalfNormal("sd", 1) * pm.Normal("z", shape=groups)
    pm.Bernoulli("y", logit_p=u[group] + pm.Normal("b", 0, 2) * x, observed=y)


def slopes(rng, groups):
    group, x = np.arange(groups).repeat(6), rng.normal(size=6 * groups)
    effects = rng.normal([1, 0], [0.7, 0.3], (groups, 2))[group]
    u = pm.Normal("u", [1, 0], pm.Gamma("sd", 4, 8, shape=2), shape=(groups, 2))[group]
    y = rng.poisson(np.exp(effects[:, 0] + effects[:, 1] * x))
    pm.Poisson("y", pm.math.exp(u[:, 0] + u[:, 1] * x), observed=y)


def censored(rng, groups):
    mu, sigma = pm.Normal("mu", 10, 6), pm.HalfNormal("sigma", 6)
    past = pm.distributions.transforms.Interval(16, None)
    pm.Normal("hidden", mu, sigma, shape=groups, transform=past, initval=np.full(groups, 17.0))
    pm.Normal("y", mu, sigma, observed=rng.uniform(6, 16, 2 * groups))


MODELS = {
    f"{build.__name__}_{groups}": partial(build, groups=groups)
    for build, groups in [
        (binomial, 12),
        (censored, 8),
        (slopes, 10),
        (overdispersed, 100),
        (overdispersed, 1000),
        (logistic, 200),
    ]
}


def built(name):
    with pm.Model() as model:
        MODELS[name](np.random.default_rng(1))
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--limit", type=float, default=300, help="stop nutpie after so many seconds")
    options = parser.parse_args()
    with pm.Model() as warm:  # Neither side is charged for its imports.
        pm.Normal("x")
    with_bothways(warm), with_nutpie(warm, options.limit)
    print("| Model | `solve` | nutpie | Ratio | Stated error | nutpie's error |\n|---|--:|--:|--:|--:|--:|")
    for name in options.names:
        (ours, error), our_time = timed(with_bothways, built(name))
        theirs, their_time = timed(with_nutpie, built(name), options.limit)
        times = f"{our_time:.1f} | {their_time:.1f} | {their_time / our_time:.1f}"
        print(f"| `{name}` | {times} | {error:.0e} | {distance(theirs, ours):.3f} |", flush=True)


if __name__ == "__main__":
    main()

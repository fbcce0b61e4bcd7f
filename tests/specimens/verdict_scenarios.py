"""Draws whose truth is known. A scenario takes a random generator and returns the verdict on its draws."""

import math
from functools import cache, partial

import numpy as np
from scipy import signal, special, stats

import bothways as bw
from bothways._assertions.answers.dispatch import plan_tests
from bothways._assertions.plan import CheckOptions
from bothways._core import stack
from bothways._core.assertion import Assertion, ByDraws, Part, Witness
from bothways._core.draws import Draws
from bothways._core.quantities import Quantities
from bothways._judge.record import judge
from bothways._judge.verdict import ruling

from specimens.problems import FRED, MIDGE

SHAPE = (4, 1000)
TOLERANCE = 0.2
CENTRE, SD = bw.solve(MIDGE).posterior["mu"].args
SKEWED, COUNT = stats.invgamma(5), stats.poisson(900)
ERRORS = {
    "right": {},
    "0.25 sd off": {"shift": 0.25},
    "20% wide": {"stretch": 1.2},
    "20% narrow": {"stretch": 0.8},
}


def ar1(rng, rho, shape=SHAPE):
    """Stationary standard normal chains."""
    noise = rng.normal(size=shape)
    noise[..., 1:] *= math.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise)


def sticky(rng, chance, stay):
    """An indicator that is drawn afresh with probability 1 - stay, and otherwise repeated."""
    fresh = np.where(rng.random(SHAPE) < stay, 0, np.arange(SHAPE[1]))
    return np.take_along_axis(rng.random(SHAPE) < chance, np.maximum.accumulate(fresh, axis=1), axis=1)


@cache
def assertions_of(problem):
    """Those that ``compare`` would hold against the draws, made once for all runs."""
    options = CheckOptions(foreign=True, runs_model=False)
    return options, [a for a in plan_tests(problem(), options).assertions if not is_about_the_model(a)]


def is_about_the_model(assertion):
    return assertion.test.against == Witness.MODEL or not (
        assertion.required or assertion.part == Part.POSTERIOR
    )


def verdict(problem, draws, rng=None, **how):
    """That of ``compare`` on what ``problem()`` gives. With ``rng``, its random numbers differ by run."""
    options, assertions = assertions_of(problem)
    if rng:
        options.rng.bit_generator.state = rng.spawn(1)[0].bit_generator.state
    return judged(assertions, draws, **how)


def judged(assertions, draws, **how):
    record = judge(assertions, Draws(draws, **how), tolerance=TOLERANCE)
    return ruling(record.outcomes, about_draws=True).verdict


def midge():
    return MIDGE


@cache
def coins(chance):
    tables = {"event": [1 - chance, chance], "coin": [0.5, 0.5]}
    return lambda: bw.Network(dict.fromkeys(tables, ("no", "yes")), {}, tables)


def as_mu(z, **how):
    return verdict(midge, {"mu": CENTRE + SD * z}, **how)


def gaussian(rho, rng, shift=0.0, stretch=1.0):
    return as_mu(shift + stretch * ar1(rng, rho))


def rare(chance, stay, rng, sampled=None):
    draws = {"event": sticky(rng, sampled or chance, stay), "coin": sticky(rng, 0.5, stay)}
    return verdict(coins(chance), {name: column.astype(int) for name, column in draws.items()})


def thousand(rng):
    means = Quantities(
        "x", [f"mean of x[{i}]" for i in range(1000)], lambda draws: draws.posterior["x"], 0.0, 1.0
    )
    assertion = Assertion("all", Part.POSTERIOR, ByDraws(lambda _: [means]))
    return judged([assertion], {"x": np.moveaxis(ar1(rng, 0.5, (1000, *SHAPE)), 0, -1)})


def lockstep(rng):
    coin = sticky(rng, 0.5, 0.5).astype(int)
    return verdict(coins(0.5), {"event": coin, "coin": coin})


def broken(rng):
    """By turns: every chain stuck, one chain stuck, one NaN, a handful of draws."""
    z, kind = ar1(rng, 0), rng.integers(4)
    if kind < 2:
        z[: 1 if kind else 4] = z[: 1 if kind else 4, :1]
    elif kind == 2:
        z[rng.integers(4), rng.integers(1000)] = np.nan
    return as_mu(z[:, : rng.integers(1, 25)] if kind == 3 else z)


def weighted(centre, sd, rho, rng, shift=0.0, stretch=1.0):
    """Importance sampling from a normal proposal, whose draws may be a chain."""
    noise = ar1(rng, rho)
    z = centre + sd * noise
    return as_mu(z, log_weights=(noise**2 - ((z - shift) / stretch) ** 2) / 2)


def nested(rng, shift=0.0, stretch=1.0, live=1000, size=3, depth=15):
    """A perfect nested run on a normal, under a flat prior on a ball of 30 sds. One coordinate is judged."""
    steps = np.arange(1, depth * live + 1)
    radii = 30 * np.exp(-rng.exponential(1 / live, len(steps)).cumsum() / size)
    directions = rng.normal(size=(size, len(steps)))
    z = radii * directions[0] / np.linalg.norm(directions, axis=0)
    return as_mu(shift + stretch * z[None], log_weights=(-(radii**2) / 2 - steps / live)[None])


def resampled(rng):
    """Importance draws, resampled to equal weights, so that copies are scattered among them."""
    z = 3 * rng.normal(size=2000)
    return as_mu(rng.choice(z, SHAPE, p=special.softmax(z**2 / 18 - z**2 / 2)))


def two(rng, shift=0.0, stretch=1.0, correlation=0.5, rho=0.0):
    """Two correlated scalars from each of two samplers. The first scalar of the second may be wrong."""
    (x, e), (u, f) = ar1(rng, 0.5, (2, *SHAPE)), ar1(rng, rho, (2, *SHAPE))
    a = {"x": x, "y": 0.5 * x + math.sqrt(0.75) * e}
    b = {"x": shift + stretch * u, "y": correlation * u + math.sqrt(1 - correlation**2) * f}
    return bw.compare_draws(a, b).verdict


def spoiled(values, rng):
    """Eight of the draws, multiplied by a million."""
    values.ravel()[rng.choice(values.size, 8, replace=False)] *= 1e6
    return values


def even(counts, rng):
    return counts + counts % 2 * rng.choice([-1, 1], counts.shape)


def chain_of(law, rng, spoil=None):
    values = law.ppf(special.ndtr(ar1(rng, 0.5)))
    return spoil(values, rng) if spoil else values


@cache
def claimed(law):
    return lambda: bw.Claim(None, {"x": law})


def marginal(law, rng, spoil=None):
    """On chains of its own: the Gaussian mean's would only repeat its false alarms, and count them twice."""
    own = rng.spawn(2)[law is COUNT]
    return verdict(claimed(law), {"x": chain_of(law, own, spoil)})


def two_of(law, rng, spoil=None):
    return bw.compare_draws({"x": chain_of(law, rng, spoil)}, {"x": chain_of(law, rng)}).verdict


@cache
def walk(steps):
    """A random walk seen through noise, with its posterior mean and covariance."""
    import pymc as pm

    y = np.random.default_rng(0).normal(size=steps)
    with pm.Model() as model:
        x = pm.GaussianRandomWalk("x", sigma=0.3, init_dist=pm.Normal.dist(0, 1), shape=steps)
        pm.Normal("y", x, 1, observed=y)
    prior = 1 + 0.09 * np.minimum.outer(np.arange(steps), np.arange(steps))
    covariance = np.linalg.inv(np.linalg.inv(prior) + np.eye(steps))
    return (lambda: model), covariance @ y, covariance


def of_walk(steps, rng, independent=False):
    model, mean, covariance = walk(steps)
    root = np.diag(np.diag(covariance) ** 0.5) if independent else np.linalg.cholesky(covariance)
    return verdict(model, {"x": mean + np.moveaxis(ar1(rng, 0.5, (steps, *SHAPE)), 0, -1) @ root.T}, rng)


def funnel_model():
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("x", 0, pm.LogNormal("scale", 0, 0.5), shape=3)
    return model


def funnel(rng, independent=False):
    scales, z = np.exp(0.5 * ar1(rng, 0.5, (2, *SHAPE))), np.moveaxis(ar1(rng, 0.5, (3, *SHAPE)), 0, -1)
    return verdict(funnel_model, {"scale": scales[0], "x": scales[int(independent), ..., None] * z}, rng)


def two_modes():
    return bw.Claim(
        None, log_density=lambda p: np.logaddexp(-((p["x"] - 5) ** 2) / 2, -((p["x"] + 5) ** 2) / 2)
    )


def modes(rng, share=0.5):
    return verdict(two_modes, {"x": np.where(sticky(rng, share, 0.5), 5, -5) + ar1(rng, 0.5)}, rng)


@cache
def walkers(seed):
    """One coordinate of 32 walkers over 3,000 steps on a correlated normal, from a tight ball 5 sds away."""
    import emcee

    def log_density(z):
        return -(z[:, 0] ** 2 + (z[:, 1] - 3 * z[:, 0]) ** 2) / 2

    sampler = emcee.EnsembleSampler(32, 2, log_density, vectorize=True)
    sampler.random_state = np.random.RandomState(seed).get_state()
    sampler.run_mcmc(np.random.default_rng(seed).normal([5, 15], 1e-3, (32, 2)), 3000)
    return bw.read_draws(sampler, names=["z", "other"])["posterior"]["z"].to_numpy().copy()


def by_emcee(rng, shift=0.0, stretch=1.0):
    """Its moves are affine invariant, so a moved run is the run that a moved target would give."""
    return as_mu(shift + stretch * walkers(int(rng.integers(2**31))), ensemble=True)


def with_errors(title, scenario):
    return {
        f"wrong: {title}, {words}" if error else f"right: {title}": partial(scenario, **error)
        for words, error in ERRORS.items()
    }


@cache
def nuts():
    import pymc as pm

    with bw.build_model(MIDGE) as model:
        return partial(pm.sample, model=model, step=pm.NUTS(), chains=4, cores=1, progressbar=False)


def by_nuts(rng):
    with stack.quietly():
        draws = nuts()(random_seed=rng, compute_convergence_checks=False)
    return bw.compare(MIDGE, draws).verdict


def by_check(problem, rng):
    return bw.check(problem, seed=int(rng.integers(2**31)), progressbar=False).verdict


SYNTHETIC = {
    **{f"right: autocorrelation {rho}": partial(gaussian, rho) for rho in (-0.5, 0, 0.5, 0.9, 0.99)},
    **{f"right: state of {p:g}, sticky": partial(rare, p, 0.9) for p in (1e-2, 1e-3, 1e-4, 1e-6)},
    "right: 1,000 quantities": thousand,
    "wrong: mean off by 0.25 sd": partial(gaussian, 0.5, shift=0.25),
    "wrong: sd 20% too wide": partial(gaussian, 0.5, stretch=1.2),
    "wrong: sd 20% too narrow": partial(gaussian, 0.5, stretch=0.8),
    "wrong: coins in lockstep": lockstep,
    "at tolerance: mean": partial(gaussian, 0.5, shift=TOLERANCE),
    "at tolerance: state of 0.001": partial(rare, 0.001, 0.5, sampled=0.001 + 0.1 * TOLERANCE),
    "broken: stuck, NaN or few": broken,
    **with_errors("weights", partial(weighted, 0.5, 1.5, 0)),
    "right: weights on a chain": partial(weighted, 0.3, 1.2, 0.5),
    "right: weights, proposal sd 0.8": partial(weighted, 0, 0.8, 0),
    "right: weights, proposal sd 0.6": partial(weighted, 0, 0.6, 0),
    "right: weights, proposal 2 sd away": partial(weighted, 2, 1, 0),
    "right: weights, resampled": resampled,
    "at tolerance: weights": partial(weighted, 0.5, 1.5, 0, shift=TOLERANCE),
    **with_errors("nested weights", nested),
    "right: nested weights, 20 dimensions": partial(nested, live=500, size=20, depth=55),
    **with_errors("two samplers", two),
    "right: two samplers, one slow": partial(two, rho=0.9),
    "wrong: two samplers, correlation": partial(two, correlation=0.2),
    "right: skewed": partial(marginal, SKEWED),
    "wrong: skewed, 8 wild draws": partial(marginal, SKEWED, spoil=spoiled),
    "right: count": partial(marginal, COUNT),
    "wrong: count, always even": partial(marginal, COUNT, spoil=even),
    "right: two samplers, skewed": partial(two_of, SKEWED),
    "suspect: two samplers, 8 wild draws": partial(two_of, SKEWED, spoil=spoiled),
    **{f"right: joint, walk of {n}": partial(of_walk, n) for n in (10, 60)},
    **{f"wrong: joint, walk of {n}": partial(of_walk, n, independent=True) for n in (10, 60)},
    "right: joint, funnel": funnel,
    "wrong: joint, funnel": partial(funnel, independent=True),
    "right: joint, two modes": modes,
    "wrong: joint, two modes, 65 to 35": partial(modes, share=0.65),
    "suspect: joint, two modes, one missed": partial(modes, share=1),
}
REAL = {
    "real: PyMC's NUTS, compare": by_nuts,
    **{f"real: {name}": scenario for name, scenario in with_errors("emcee", by_emcee).items()},
    "real: Gaussian mean, check": partial(by_check, MIDGE),
    "real: Fred's alarm, check": partial(by_check, FRED),
}


def one(name, seed):
    return str({**SYNTHETIC, **REAL}[name](np.random.default_rng(seed)))

"""Realistic mistakes in a derivation, a model or a sampler.

Each is a function of ``wrong``. It returns a claim, or a claim and a sampler: the mistake if ``wrong`` is
true, and otherwise its correct twin.
"""

import math
from dataclasses import replace

import numpy as np
import pymc as pm
from scipy import special, stats

import bothways as bw

from specimens.problems import MODELS

FAULTS = {}


def fault(function):
    FAULTS[function.__name__.replace("_", " ")] = function
    return function


# The mean of normal data with sd 2, under the prior N(0, 3²).

Y = np.array([2.1, 4.3, 0.7, 3.9, 5.2, 1.8, 3.3, 2.6])
N, SQUARES = len(Y), np.sum((Y - Y.mean()) ** 2)
VARIANCE = 1 / (N / 4 + 1 / 9)
MEAN, SD = VARIANCE * Y.sum() / 4, math.sqrt(VARIANCE)


def normal_mean(noise=2):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 3), noise, observed=Y)
    return model


@fault
def forgotten_prior_term(wrong):
    variance = 1 / (N / 4 + (0 if wrong else 1 / 9))
    return bw.Claim(normal_mean(), {"mu": stats.norm(variance * Y.sum() / 4, math.sqrt(variance))})


@fault
def variance_given_for_sd(wrong):
    return bw.Claim(normal_mean(), {"mu": stats.norm(MEAN, VARIANCE if wrong else SD)})


@fault
def mean_off_by_a_millionth_of_an_sd(wrong):
    return bw.Claim(normal_mean(), {"mu": stats.norm(MEAN + wrong * 1e-6 * SD, SD)})


@fault
def sign_slip_in_the_normaliser(wrong):
    constant = (1 if wrong else -1) * N / 2 * math.log(2 * math.pi * 4)
    evidence = constant + math.log(SD / 3) - (Y @ Y / 4 - MEAN**2 / VARIANCE) / 2
    return bw.Claim(normal_mean(), {"mu": stats.norm(MEAN, SD)}, log_evidence=evidence)


@fault
def plug_in_normal_predictive(wrong):
    predictive = stats.norm(MEAN, math.sqrt(4 + (0 if wrong else VARIANCE)))
    return bw.Claim(normal_mean(), {"mu": stats.norm(MEAN, SD)}, predictive=predictive)


@fault
def model_takes_a_variance_for_sigma(wrong):
    return bw.Claim(normal_mean(noise=4 if wrong else 2), {"mu": stats.norm(MEAN, SD)})


# The same data with a flat prior on the mean, and InverseGamma(1, 1) on the variance.


def normal_mean_and_variance():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.InverseGamma("variance", 1, 1) ** 0.5, observed=Y)
    return model


@fault
def n_for_n_minus_1(wrong):
    shape = 1 + (N if wrong else N - 1) / 2
    return bw.Claim(normal_mean_and_variance(), {"variance": stats.invgamma(shape, scale=1 + SQUARES / 2)})


@fault
def normal_for_student_t(wrong):
    scale = math.sqrt((2 + SQUARES) / (N + 1) / N)
    mu = stats.norm(Y.mean(), scale) if wrong else stats.t(N + 1, Y.mean(), scale)
    return bw.Claim(normal_mean_and_variance(), {"mu": mu})


@fault
def marginals_multiplied_into_a_joint(wrong):
    variance = stats.invgamma((N + 1) / 2, scale=1 + SQUARES / 2)
    mu = stats.t(N + 1, Y.mean(), math.sqrt((2 + SQUARES) / (N + 1) / N))

    def log_density(point):
        given = mu if wrong else stats.norm(Y.mean(), np.sqrt(point["variance"] / N))
        return variance.logpdf(point["variance"]) + given.logpdf(point["mu"])

    return bw.Claim(normal_mean_and_variance(), {"mu": mu, "variance": variance}, log_density=log_density)


# Poisson counts under the prior Gamma(2, rate 1). The posterior is Gamma(9, rate 6).

COUNTS = np.array([1, 0, 3, 2, 1])
RATE = stats.gamma(9, scale=1 / 6)


def poisson():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", alpha=2, beta=1), observed=COUNTS)
    return model


@fault
def rate_given_for_scale(wrong):
    return bw.Claim(poisson(), {"rate": stats.gamma(9, scale=6) if wrong else RATE})


@fault
def missing_jacobian_in_a_derivation(wrong):
    def log_density(point):
        u = np.log(point["rate"])
        return 9 * u - 6 * np.exp(u) - (0 if wrong else u)  # The density of u, carried over to the rate.

    return bw.Claim(poisson(), log_density=log_density)


@fault
def evidence_without_its_factorials(wrong):
    evidence = math.lgamma(9) - 9 * math.log(6) - (0 if wrong else special.gammaln(COUNTS + 1).sum())
    return bw.Claim(poisson(), {"rate": RATE}, log_evidence=evidence)


@fault
def plug_in_poisson_predictive(wrong):
    return bw.Claim(
        poisson(), {"rate": RATE}, predictive=stats.poisson(1.5) if wrong else stats.nbinom(9, 6 / 7)
    )


# 14 successes in 30 trials, under the prior Beta(2, 2).


def binomial():
    with pm.Model() as model:
        pm.Binomial("y", 30, pm.Beta("p", 2, 2), observed=14)
    return model


@fault
def exponents_given_for_shapes(wrong):
    return bw.Claim(binomial(), {"p": stats.beta(16 - wrong, 18 - wrong)})


@fault
def successes_and_failures_swapped(wrong):
    return bw.Claim(binomial(), {"p": stats.beta(18, 16) if wrong else stats.beta(16, 18)})


@fault
def misprint_in_a_papers_table(wrong):
    return bw.Claim(binomial(), moments={"p": {"mean": 0.471, "sd": 0.048 if wrong else 0.084}}, decimals=3)


# Three categories under the prior Dirichlet(2, 2, 2).


@fault
def uniform_prior_assumed(wrong):
    with pm.Model() as model:
        pm.Multinomial("y", 100, pm.Dirichlet("p", [2, 2, 2]), observed=[50, 30, 20])
    return bw.Claim(model, {"p": stats.dirichlet(np.array([50, 30, 20]) + (1 if wrong else 2))})


# A straight line with noise sd 0.5, under the prior N(0, 2²) on each weight.

X = np.column_stack([np.ones(N), np.linspace(0, 2, N)])
LINE = bw.LinearRegression(X, Y, noise_sd=0.5, prior_sd=2)
COVARIANCE = np.linalg.inv(X.T @ X / 0.25 + np.eye(2) / 4)
WEIGHTS = stats.multivariate_normal(COVARIANCE @ X.T @ Y / 0.25, COVARIANCE)


@fault
def right_marginals_with_a_wrong_correlation(wrong):
    covariance = COVARIANCE * (np.array([[1, 0.9], [0.9, 1]]) if wrong else 1)
    return bw.Claim(LINE, {"w": stats.multivariate_normal(WEIGHTS.mean, covariance)})


@fault
def ridge_penalty_without_the_noise_variance(wrong):
    mean = np.linalg.solve(X.T @ X + np.eye(2) * (1 if wrong else 0.25) / 4, X.T @ Y)
    return bw.Claim(LINE, {"w": stats.multivariate_normal(mean, COVARIANCE)})


@fault
def predictive_without_its_noise(wrong):
    new = np.array([[1, 1.0], [1, 6.0]])
    sd = np.sqrt((new @ COVARIANCE @ new.T).diagonal() + (0 if wrong else 0.25))
    return bw.Claim(
        replace(LINE, predict_at=new), {"w": WEIGHTS}, predictive=stats.norm(new @ WEIGHTS.mean, sd)
    )


# The upper end of uniform data, under a Pareto prior.


@fault
def support_that_is_too_small(wrong):
    with pm.Model() as model:
        end = pm.Pareto("end", alpha=2, m=Y.max())
        pm.Uniform("y", 0, end, observed=Y)
    cut = stats.truncpareto(2 + N, 3, scale=Y.max())
    return bw.Claim(model, {"end": cut if wrong else stats.pareto(2 + N, scale=Y.max())})


# Exponential lifetimes, of which three are censored at 6.


@fault
def censored_cases_counted_as_deaths(wrong):
    with pm.Model() as model:
        hazard = pm.Gamma("hazard", alpha=1, beta=1, initval=0.3)
        pm.Exponential("y", hazard, observed=Y)
        pm.Potential("survivors", -3 * 6 * hazard)
    return bw.Claim(model, {"hazard": stats.gamma(1 + N + 3 * wrong, scale=1 / (1 + Y.sum() + 18))})


# The day on which a Poisson rate moves from 1 to 3.


@fault
def change_point_off_by_one(wrong):
    counts, days = np.array([1, 0, 2, 2, 4, 3]), np.arange(6)
    with pm.Model() as model:
        pm.Poisson("y", pm.math.switch(days < pm.DiscreteUniform("day", 0, 5), 1, 3), observed=counts)
    logs = [stats.poisson.logpmf(counts, np.where(days < day + wrong, 1, 3)).sum() for day in days]
    return bw.Claim(model, {"day": dict(enumerate(special.softmax(logs)))})


# Networks.


def marginals(network):
    return {name: row for name, row in bw.solve(network).posterior.items() if name not in network.evidence}


@fault
def transposed_table(wrong):
    network = bw.load(MODELS / "burglary.toml")
    tables = {**network.tables, "Alarm": network.tables["Alarm"].transpose((1, 0, 2) if wrong else (0, 1, 2))}
    return bw.Claim(
        network, marginals(bw.Network(network.states, network.parents, tables, evidence=network.evidence))
    )


@fault
def explaining_away_ignored(wrong):
    chance = 0.495 if wrong else 0.083
    return bw.Claim(
        bw.load(MODELS / "fred.toml").given(Radio="yes"), {"Burglar": {"yes": chance}}, decimals=3
    )


@fault
def seeing_taken_for_doing(wrong):
    network = bw.load(MODELS / "sprinkler.toml")
    done = network.do(Sprinkler="yes")
    return bw.Claim(done, {"Rain": marginals(network.given(Sprinkler="yes") if wrong else done)["Rain"]})


# Samplers, each held to a right claim.


def chains_of(move, start, name):
    """A sampler that applies a move to all chains at once, and keeps every fourth state."""

    def sampler(model, *, draws, chains, seed):
        rng, kept = np.random.default_rng(seed), []
        state = start * rng.uniform(0.5, 2, (chains, *np.shape(start)))
        for _ in range(4 * (draws + 100)):
            kept.append(state := move(state, rng))
        return {name: np.swapaxes(kept[400::4], 0, 1)}

    return sampler


def log_rate(rate):
    return 8 * np.log(rate) - 6 * rate


def accepted(log_ratio, new, old, rng):
    return np.where(-rng.exponential(size=old.shape) < log_ratio, new, old)


@fault
def metropolis_without_its_hastings_correction(wrong):
    def move(old, rng):
        new = old * np.exp(0.7 * rng.normal(size=old.shape))
        return accepted(log_rate(new) - log_rate(old) + (0 if wrong else np.log(new / old)), new, old, rng)

    return bw.Claim(poisson(), {"rate": RATE}), chains_of(move, 1.5, "rate")


@fault
def metropolis_that_retries_until_it_accepts(wrong):
    def move(old, rng):
        state = old
        for _ in range(20 if wrong else 1):
            new = np.abs(old + 1.2 * rng.normal(size=old.shape))
            state = np.where(state == old, accepted(log_rate(new) - log_rate(old), new, old, rng), state)
        return state

    return bw.Claim(poisson(), {"rate": RATE}), chains_of(move, 1.5, "rate")


@fault
def langevin_without_its_metropolis_test(wrong):
    def move(old, rng):
        z = (old - MEAN) / SD
        new = z / 2 + rng.normal(size=z.shape)
        return MEAN + SD * accepted(np.inf if wrong else (z**2 - new**2) / 8, new, z, rng)

    return bw.Claim(normal_mean(), {"mu": stats.norm(MEAN, SD)}), chains_of(move, MEAN, "mu")


@fault
def gibbs_that_updates_from_stale_values(wrong):
    precision = np.linalg.inv(COVARIANCE)

    def move(old, rng):
        new = old.copy()
        for i, j in ((0, 1), (1, 0)):
            other = (old if wrong else new)[:, j] - WEIGHTS.mean[j]
            centre = WEIGHTS.mean[i] - precision[i, j] / precision[i, i] * other
            new[:, i] = rng.normal(centre, precision[i, i] ** -0.5)
        return new

    return bw.Claim(LINE, {"w": WEIGHTS}), chains_of(move, WEIGHTS.mean, "w")


def checked(name, *, wrong, seed):
    """The claim, and the report of ``check`` with default settings."""
    made = FAULTS[name](wrong)
    claim, sampler = made if isinstance(made, tuple) else (made, "auto")
    return claim, bw.check(claim, sampler=sampler, seed=seed, progressbar=False)

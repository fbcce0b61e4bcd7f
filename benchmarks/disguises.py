"""Problems of 6 to 100 dimensions whose answers are known, and whose form the solver cannot see.

Each is a ``Potential`` on a flat vector x = shift + matrix @ y, for a rotation with unequal scales. The law
of y is a product of skewed or heavy-tailed laws, a multivariate t, a funnel, or a mixture of two modes. The
last kind is a hierarchy as people write it, with its scale as a variable of its own.

Run ``python benchmarks/disguises.py --count 300``. A real error is the largest of any mean or sd in sds, and
that of the log evidence is held to its own bound. Where the cdf is known, so are the quantiles at 5% and 95%.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special, stats

import bothways as bw
from bothways._assertions.laws.quantiles import LEVELS
from bothways._core.quantities import probability_error
from bothways._exact.graph.posterior import bounds


@dataclass
class Known:
    """A log density of y that integrates to 1, its mean and its covariance."""

    logp: object
    mean: np.ndarray
    covariance: np.ndarray
    first: object = None  # The law of y[0].


def skewed(rng, size):
    """The logarithms of gamma variables."""
    shapes = np.exp(rng.uniform(0, 3, size))
    return Known(
        lambda y: shapes * y - pt.exp(y) - special.gammaln(shapes),
        special.digamma(shapes),
        np.diag(special.polygamma(1, shapes)),
        stats.loggamma(shapes[0]),
    )


def heavy_product(rng, size):
    freedom = rng.uniform(3, 12, size)
    return Known(
        lambda y: pm.logp(pm.StudentT.dist(freedom), y),
        np.zeros(size),
        np.diag(freedom / (freedom - 2)),
        stats.t(freedom[0]),
    )


def heavy_ball(rng, size):
    """A multivariate t."""
    freedom = rng.uniform(3, 15)
    constant = stats.multivariate_t(np.zeros(size), df=freedom).logpdf(np.zeros(size))
    return Known(
        lambda y: constant - (freedom + size) / 2 * pt.log1p((y**2).sum() / freedom),
        np.zeros(size),
        np.eye(size) * freedom / (freedom - 2),
        stats.t(freedom),
    )


def funnel(rng, size):
    """The first element sets the log scale of some others."""
    slopes = rng.uniform(0.1, 1) * (np.arange(size - 1) < rng.integers(1, 9))

    def logp(y):
        rest = pm.logp(pm.Normal.dist(0, pt.exp(slopes * y[0])), y[1:])
        return pm.logp(pm.Normal.dist(), y[0]) + rest.sum()

    return Known(logp, np.zeros(size), np.diag(np.append(1, np.exp(2 * slopes**2))), stats.norm())


def two_modes(rng, size):
    """They are 3 to 40 sds apart, and the second has 1% to 50% of the mass and a width of its own."""
    share, width = np.exp(rng.uniform(np.log(0.01), np.log(0.5))), np.exp(rng.uniform(-1.5, 0.7))
    gap = stats.uniform_direction(size).rvs(random_state=rng) * np.exp(rng.uniform(np.log(3), np.log(40)))

    def logp(y):
        near, far = pm.logp(pm.Normal.dist(), y).sum(), pm.logp(pm.Normal.dist(gap, width), y).sum()
        return pt.logaddexp(np.log1p(-share) + near, np.log(share) + far)

    within = (1 - share + share * width**2) * np.eye(size)
    return Known(logp, share * gap, within + share * (1 - share) * np.outer(gap, gap))


def rotated(kind, rng, size):
    """Return a model, and the mean, the sd and any known law of each variable."""
    known, shift = kind(rng, size), rng.normal(0, 3, size)
    rotations = stats.ortho_group.rvs(size, size=2, random_state=rng)
    matrix = rotations[0] * np.exp(rng.uniform(-1.5, 1.5, size)) @ rotations[1]
    with pm.Model() as model:
        x = pm.Flat("x", shape=size)
        y = np.linalg.inv(matrix) @ (x - shift)
        pm.Potential("density", pt.sum(known.logp(y)))
        pm.Deterministic("first", y[0])
    sds = np.sqrt(np.diag(matrix @ known.covariance @ matrix.T))
    first = known.mean[0], np.sqrt(known.covariance[0, 0]), known.first
    return model, {"x": (shift + matrix @ known.mean, sds, None), "first": first}, None


def hierarchy(rng, size):
    """Centred effects with logistic tails, tied together by a rotation, under a log-normal scale."""
    spread, rotation = rng.uniform(0.2, 0.8), stats.ortho_group.rvs(size - 1, random_state=rng)
    with pm.Model() as model:
        scale = pm.LogNormal("scale", 0, spread)
        x = pm.Normal("x", 0, scale, shape=size - 1)
        y = rotation @ x / scale
        pm.Potential("tails", pm.logp(pm.Logistic.dist(0, 0.55), y) - pm.logp(pm.Normal.dist(), y))
    law = stats.lognorm(spread)
    sd = 0.55 * stats.logistic.std() * np.exp(spread**2)
    return model, {"x": (0, sd, None), "scale": (law.mean(), law.std(), law)}, 0.0


ROTATED = (skewed, heavy_product, heavy_ball, funnel, two_modes)


def problem(seed):
    """Return its kind, its size, the model, the known figures, and the log evidence if it has one."""
    rng = np.random.default_rng(seed)
    size, number = round(np.exp(rng.uniform(np.log(6), np.log(100)))), seed % (len(ROTATED) + 1)
    if number == len(ROTATED):
        return "hierarchy", size, *hierarchy(rng, size)
    return ROTATED[number].__name__, size, *rotated(ROTATED[number], rng, size)


def real_error(exact, figures):
    """Return the largest, and the largest as a share of its own law's stated error."""
    errors = {}
    for name, (mean, sd, law) in figures.items():
        if (ours := exact.posterior.get(name)) is None:
            continue
        gaps = [*np.ravel((ours.mean() - mean) / sd), *np.ravel((ours.std() - sd) / sd)]
        is_loose = any(line.startswith(f"The quantiles of {name} ") for line in exact.untested)
        if law is not None:
            places = law.ppf(levels := np.array([0.05, 0.25, 0.5, 0.75, 0.95]))
            gaps += [*(ours.cdf(places) - levels)]
            gaps += [*((ours.ppf(levels) - places) / sd)[(law.pdf(places) * sd >= 0.1) & (not is_loose)]]
        errors[name] = np.nanmax([0, *np.abs(gaps)])
    return max(errors.values()), max(error / exact.posterior[name].error for name, error in errors.items())


def share_of_sharper_bounds(exact, figures):
    """Return the largest real error as a share of the bound that a check allows for that kind of figure."""
    shares = [0]
    for name, (mean, sd, law) in figures.items():
        if (ours := exact.posterior.get(name)) is None:
            continue
        allowed = ours.sampling_errors
        shares += [*np.ravel((ours.mean() - mean) / sd / allowed.mean)]
        shares += [*np.ravel((ours.std() - sd) / sd / allowed.sd)]
        if law is not None:
            shares += [*(ours.cdf(law.ppf(LEVELS)) - LEVELS) / probability_error(allowed.chance, LEVELS)]
    return np.nanmax(np.abs(shares))


def study(seeds):
    outcomes, worst, sharper = Counter(), 0, [0]
    for seed in seeds:
        kind, size, model, figures, log_evidence = problem(seed)
        start = time.process_time()
        try:
            exact = bw.solve(model, progressbar=False, max_seconds=600)
        except bw.Intractable as refusal:
            outcome, text = "refused", str(refusal)[:130]
        else:
            error, share = real_error(exact, figures)
            if log_evidence is not None:
                share = max(share, abs(exact.log_evidence - log_evidence) / exact.log_evidence_error)
            outcome, worst = "within" if share <= 1 else "PAST", max(worst, share)
            text = f"stated {exact.error:.3f}, real {error:.3f}, share {share:.2f}"
            sharper.append(share_of_sharper_bounds(exact, figures))
            text += f", of the sharper bounds {sharper[-1]:.2f}"
            if any(
                np.isnan(exact.posterior[name].std()).any() for name in figures if name in exact.posterior
            ):
                outcome += " less sds"
        outcomes[kind, outcome] += 1
        print(
            f"{seed:4} {kind:14}{size:4}{time.process_time() - start:6.1f} s  {outcome:16}{text}", flush=True
        )
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{kind:14}{outcome:16}{count:4}")
    print(f"the largest real error is {worst:.2f} of its stated one")
    print(
        f"{np.sum(np.array(sharper) > 1)} pass a sharper bound, the worst by a factor of {max(sharper):.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seeds", nargs="*", type=int)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--brief", action="store_true", help="stop at the first error that is tolerable")
    options = parser.parse_args()
    if options.brief:
        bounds.POLISHING_WORK = bounds.SAVING_WORK = 0
    study(options.seeds or range(options.first, options.first + options.count))

"""How often the three checks of a hand-written sampler go wrong on right ones, and what check_kernel costs.

Run ``python benchmarks/sampler_rates.py [--runs 1000] [conditionals] [kernel] [calibration] [timing]``.
All runs are at default settings, and each has its own seed.
"""

import argparse
import math
import time
from collections import Counter
from functools import cache

import numpy as np
import pymc as pm
from scipy import stats

import bothways as bw
from bothways._assertions.density.conditionals import of_conditionals
from bothways._core.draws import Draws
from bothways._judge.record import judge
from bothways._judge.verdict import ruling
from bothways._sampled.sampling import sampling_of

from specimens.sampler_faults import SAMPLERS

with pm.Model() as SEMICONJUGATE:
    pm.Normal("y", pm.Normal("mu"), tau=pm.Gamma("tau", 2, 1), observed=1.3)

with pm.Model() as COUNTS:
    pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=3)


def mu_law(point, y=1.3):
    return stats.norm(point["tau"] * y / (1 + point["tau"]), (1 + point["tau"]) ** -0.5)


def tau_law(point, y=1.3):
    return stats.gamma(2.5, scale=1 / (1 + (y - point["mu"]) ** 2 / 2))


def gibbs(point, data, rng):
    y, tau = float(data["y"]), float(point["tau"])
    mu = tau * y / (1 + tau) + rng.standard_normal() / math.sqrt(1 + tau)
    return {"mu": mu, "tau": rng.standard_gamma(2.5) / (1 + (y - mu) ** 2 / 2)}


def metropolis(point, data, rng):
    old, jump = float(point["rate"]), 2.4 * rng.random() - 1.2
    new = old * math.exp(jump)
    return {"rate": new if rng.random() < math.exp((2 + int(data["y"])) * jump - 2 * (new - old)) else old}


def chain(rho, draws):
    """A stationary chain on the exact posterior: each draw repeats the last with probability ``rho``."""

    def fit(data, rng):
        fresh = rng.gamma(2 + data["y"], 0.5, draws)
        places = (rng.random(draws) >= rho).cumsum().clip(max=draws - 1)
        return Draws({"rate": fresh[places][None]})  # Reading a dict would double the study's time.

    return fit


@cache
def compiled():
    return sampling_of(SEMICONJUGATE, "auto", [])


def conditionals(seed):
    """What ``check`` does with such a claim, but on a model that is compiled only once."""
    claim = bw.Claim(SEMICONJUGATE, conditionals=[{"mu": mu_law}, {"tau": tau_law}][seed % 2])
    assertions = of_conditionals(claim, compiled(), np.random.default_rng(seed))
    return ruling(judge(assertions, Draws({})).outcomes, about_draws=False)


def kernel(seed):
    return bw.check_kernel(*[(SEMICONJUGATE, gibbs), (COUNTS, metropolis)][seed % 2], seed=seed)


def calibration(seed):
    return bw.calibrate(COUNTS, [chain(0, 40), chain(0.7, 200)][seed % 2], seed=seed)


def timing():
    """CPU seconds for a first call, and in the user's step and outside it on a second."""
    print(f"{'check_kernel on':16}{'first call':>12}{'in step':>12}{'in bothways':>14}{'ratio':>8}")
    for kind in SAMPLERS:
        sampler, inside = kind(), [0.0]

        def step(point, data, rng, sampler=sampler, inside=inside):
            start = time.thread_time()
            point = sampler.step(point, data, rng)
            inside[0] += time.thread_time() - start
            return point

        totals = []
        for function in (sampler.step, step):
            start = time.thread_time()
            bw.check_kernel(sampler.model(), function, seed=1).require_agreement()
            totals.append(time.thread_time() - start)
        ours = totals[1] - inside[0]
        print(f"{kind.__name__:16}{totals[0]:12.1f}{inside[0]:12.1f}{ours:14.1f}{ours / inside[0]:8.2f}")


def main(options):
    for check in (conditionals, kernel, calibration):
        if check.__name__ in options.parts:
            start, verdicts = time.process_time(), Counter()
            for seed in range(options.runs):
                verdicts[str(check(seed).verdict)] += 1
                if (seed + 1) % 100 == 0 or seed + 1 == options.runs:
                    decided = verdicts["agree"] + verdicts["disagree"]
                    print(
                        f"{check.__name__}: {verdicts['agree']} of {seed + 1} runs agree, and "
                        f"{verdicts['disagree']} of {decided} verdicts are false alarms, "
                        f"{time.process_time() - start:.0f} s",
                        flush=True,
                    )
    if "timing" in options.parts:
        timing()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["conditionals", "kernel", "calibration", "timing"])
    parser.add_argument("--runs", type=int, default=1000)
    main(parser.parse_args())

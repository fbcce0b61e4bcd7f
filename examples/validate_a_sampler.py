"""Check a hand-written Metropolis sampler on a problem whose answer is known."""

import numpy as np

import bothways as bw

counts = np.array([1, 0, 2, 1])
problem = bw.GammaPoisson(counts, prior_shape=2, prior_rate=1)


def log_posterior(rate):
    return (1 + counts.sum()) * np.log(rate) - (1 + len(counts)) * rate


def metropolis(*, hastings, chains=8, draws=5000, warm_up=500):
    """Proposals multiply the rate, so they are not symmetric, and need the Hastings correction."""
    rng = np.random.default_rng(1)
    rate, kept = rng.exponential(size=chains), []
    for _ in range(warm_up + draws):
        step = rng.normal(size=chains)
        proposal = rate * np.exp(step)
        gain = log_posterior(proposal) - log_posterior(rate) + hastings * step
        rate = np.where(np.log(rng.random(chains)) < gain, proposal, rate)
        kept.append(rate)
    return {"rate": np.transpose(kept[warm_up:])}


for hastings, expected in ((False, "disagree"), (True, "agree")):
    report = bw.compare(problem, metropolis(hastings=hastings))
    print(report, end="\n\n")
    assert report.verdict == expected

"""Check a posterior derived by hand: exponential waiting times, with a gamma prior on their rate."""

import numpy as np
import pymc as pm
from scipy import stats

import bothways as bw

waits = np.array([0.8, 0.1, 1.9, 0.4, 0.7, 1.1])
with pm.Model() as model:
    rate = pm.Gamma("rate", alpha=2, beta=1)
    pm.Exponential("wait", rate, observed=waits)

shape, total = 2 + len(waits), 1 + waits.sum()

# The first attempt hands SciPy a rate where it takes a scale.
first = bw.check_density(bw.Claim(model, posterior={"rate": stats.gamma(shape, scale=total)}), seed=1)
print(first, end="\n\n")
assert first.verdict == "disagree"

mended = bw.Claim(
    model,
    posterior={"rate": stats.gamma(shape, scale=1 / total)},
    predictive=stats.lomax(shape, scale=total),
)
report = bw.check(mended, seed=1)
print(report)
report.require_agreement()

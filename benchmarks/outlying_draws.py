"""How often ``compare_draws`` agrees on right pairs of runs, and on pairs with eight draws multiplied.

Run ``python benchmarks/outlying_draws.py``. Each run is 4 x 1000 independent draws. A spoilt pair counts as
missed if it gets "agree" although the two sds differ by over 25%.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

from collections import Counter

import numpy as np
from scipy import stats

import bothways as bw

LAWS = {
    "lognormal, log sd 1": stats.lognorm(1),
    "lognormal, log sd 1.5": stats.lognorm(1.5),
    "Cauchy": stats.cauchy(),
    "Student's t, 3 degrees of freedom": stats.t(3),
    "negative binomial": stats.nbinom(2, 0.2),
}
SPOILT = [
    ("normal", stats.norm(), 30),
    ("lognormal, log sd 1", stats.lognorm(1), 100),
    ("lognormal, log sd 1.5", stats.lognorm(1.5), 1000),
    ("lognormal, log sd 1.5", stats.lognorm(1.5), 100),
]


def verdict(a, b):
    return str(bw.compare_draws({"x": a}, {"x": b}).verdict)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for name, law, factor in SPOILT:
        verdicts, missed = Counter(), 0
        for a, b in law.rvs((100, 2, 4, 1000), random_state=rng):
            b.flat[rng.choice(b.size, 8, replace=False)] *= factor
            verdicts[found := verdict(a, b)] += 1
            missed += found == "agree" and b.std() > 1.25 * a.std()
        print(f"{name}, times {factor}: {missed} missed; {dict(verdicts)}", flush=True)
    for name, law in LAWS.items():
        verdicts = Counter(verdict(a, b) for a, b in law.rvs((200, 2, 4, 1000), random_state=rng))
        print(f"{name}, right: {dict(verdicts)}", flush=True)

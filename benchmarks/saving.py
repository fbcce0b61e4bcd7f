"""Set the cost of saving a report beside that of making it.

Run ``python benchmarks/saving.py [CASE ...]``. Each figure is saving over making, so under 1 saving is the
cheaper. Every save is of a fresh report, and so includes its summary, its distances and its plots. Time is
the least CPU time of several rounds, with everything imported and compiled. Memory is the peak that Python
and NumPy allocate, in a round of its own.
"""

import sys
import tempfile
import time
import tracemalloc
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
from scipy import stats

import bothways as bw

ROUNDS = 3
ENDINGS = (".json", ".nc", ".html")
MODELS = Path(__file__).parents[1] / "models"


def normals(draws, size, seed=0):
    return {"x": np.random.default_rng(seed).normal(size=(4, draws, size))}


def against_normals(draws, size, **options):
    claim = bw.Claim(None, {"x": stats.norm(np.zeros(size))})
    return partial(bw.compare, claim, normals(draws, size), **options)


def chain_network(size):
    names = [f"v{i}" for i in range(size)]
    step = [[0.6, 0.3, 0.1], [0.2, 0.6, 0.2], [0.1, 0.3, 0.6]]
    return bw.Network(
        dict.fromkeys(names, ("low", "middle", "high")),
        {name: [names[i]] for i, name in enumerate(names[1:])},
        {name: step if i else step[1] for i, name in enumerate(names)},
    ).given({names[-1]: "high"})


def eight_schools():
    with pm.Model() as model:
        effects = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        pm.Normal("y", effects, [15, 10, 16, 11, 9, 11, 10, 18], observed=[28, 8, -3, 7, -1, 1, 18, 12])
    return partial(bw.compare, model, bw.solve(model).sample(seed=1))


CASES = {
    "wide": lambda: against_normals(1000, 500),
    "long": lambda: against_normals(250_000, 2),
    "weighted": lambda: against_normals(1000, 200, log_weights=normals(1000, 1, 1)["x"][..., 0] / 3),
    "two_samplers": lambda: partial(bw.compare_draws, normals(1000, 100), normals(1000, 100, 1)),
    "network": lambda: partial(bw.check, chain_network(200), seed=1),
    "eight_schools": eight_schools,
    "regression": lambda: partial(bw.check, bw.load(MODELS / "curve_fitting.toml"), seed=1),
    "one_mean": lambda: partial(bw.check, bw.load(MODELS / "gaussian_mean.toml"), seed=1),
}


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def save_afresh(report, path):
    replace(report).save(path)  # The copy has none of the tables that an earlier save worked out.


def main(names):
    headings = [f"{ending} {cost}" for cost in ("time", "memory") for ending in ENDINGS]
    print(f"{'case':14}{'making s':>9}{'MB':>6}", *(f"{heading:>12}" for heading in headings))
    with tempfile.TemporaryDirectory() as folder:
        for name in names or CASES:
            make = CASES[name]()
            report = make()
            works = [make, *(partial(save_afresh, report, Path(folder, f"r{e}")) for e in ENDINGS)]
            times = np.min([[seconds(work) for work in works] for _ in range(ROUNDS)], axis=0)
            peaks = np.array([peak_bytes(work) for work in works])
            ratios = (f"{ratio:12.2f}" for ratio in (*times[1:] / times[0], *peaks[1:] / peaks[0]))
            print(f"{name:14}{times[0]:9.2f}{peaks[0] / 1e6:6.0f}", *ratios, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Time ``solve_many`` on 100 data sets beside one compiled nutpie model, and ``solve`` on many rows.

Run ``python benchmarks/sweeps.py [poisson] [logistic] [rows]`` with nutpie installed. The task is to go from
a built model to every mean and sd. nutpie takes its default 4 x 1000 draws, and is given each data set by
``with_data``. Times are CPU seconds on one thread, and a ratio above 1 favours bothways.
"""

import sys
import time

import solve_models  # It limits the threads, before NumPy is imported.

# isort: split
import numpy as np
import nutpie
import pymc as pm
from scipy import special

import bothways as bw

ROWS, DATA_SETS = 40, 100
FAMILIES = {
    "poisson": (
        lambda eta, y: pm.Poisson("obs", pm.math.exp(eta), observed=y),
        lambda rng, eta: rng.poisson(np.exp(eta)),
    ),
    "logistic": (
        lambda eta, y: pm.Bernoulli("obs", logit_p=eta, observed=y),
        lambda rng, eta: rng.binomial(1, special.expit(eta)),
    ),
}


def regression(observe, data):
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * pm.Data("x", data["x"])
        observe(eta, pm.Data("y", data["y"]))
    return model


def sweep(family):
    observe, simulate = FAMILIES[family]
    rng = np.random.default_rng(0)
    datasets = [
        {"x": x, "y": simulate(rng, rng.normal(0.3, 0.5) + rng.normal(0, 0.5) * x).astype("int32")}
        for x in rng.normal(size=(DATA_SETS, ROWS))
    ]
    model = regression(observe, datasets[0])
    bw.solve(model, progressbar=False)  # Neither side is charged for its imports, or for a cold cache.
    nutpie.compile_pymc_model(model)

    start = time.process_time()
    answers = bw.solve_many(model, datasets, progressbar=False)
    ours = np.array([[(law.mean(), law.std()) for law in a.posterior.values()] for a in answers])
    seconds, start = time.process_time() - start, time.process_time()
    compiled, theirs = nutpie.compile_pymc_model(model), []
    compiling = time.process_time() - start
    for data in datasets:
        run = nutpie.sample(compiled.with_data(**data), chains=4, cores=1, seed=1, progress_bar=False)
        theirs.append(
            [(run["posterior"][name].values.mean(), run["posterior"][name].values.std()) for name in "ab"]
        )
    peer = time.process_time() - start
    gap = np.max(np.abs(theirs - ours) / ours[..., 1:])
    print(
        f"{family}: {seconds:.2f} s against {peer:.2f} s, of which {compiling:.2f} compiling; ratio "
        f"{peer / seconds:.1f}. Stated error {max(a.error for a in answers):.0e}, nutpie's worst {gap:.3f} sd"
    )


def rows():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(100_000), rng.normal(size=(100_000, 2))])
    for title, design in (("distinct", X), ("repeated", X.round())):
        y = rng.binomial(1, special.expit(design @ [0.3, 1, -0.5]))
        with pm.Model() as model:
            pm.Bernoulli("y", logit_p=design @ pm.Normal("beta", 0, 2, shape=3), observed=y)
        (_, error), seconds = solve_models.timed(solve_models.with_bothways, model)
        _, peer = solve_models.timed(solve_models.with_nutpie, model, 300)
        print(
            f"100,000 {title} rows: {seconds:.1f} s against {peer:.1f} s; ratio {peer / seconds:.1f}. "
            f"Stated error {error:.0e}"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or [*FAMILIES, "rows"]:
        rows() if part == "rows" else sweep(part)

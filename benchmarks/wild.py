"""Solve and check 40 models from public notebooks, at default settings. It needs ``../shared``.

``python benchmarks/wild.py [NAME ...]`` holds each answer to a long run of nutpie. A gap is the largest
distance of a mean, an sd, or a quantile at 5% or 95% from that reference, as a share of what is allowed:
our stated error plus four of the reference's standard errors. So a gap above 1 is a difference.

``--check`` gives the verdict of ``check`` on each model.
``--beside`` times ``solve`` beside nutpie, with our stated error and nutpie's distance from our answer.
``--reference`` makes long runs of nutpie for the named models, and adds them to ``wild_references.json``.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import json
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pymc as pm
from solve_models import timed, with_bothways, with_nutpie

import bothways as bw

from specimens.corpora import collection, distance

OUR_REFERENCES = Path(__file__).with_name("wild_references.json")
STANDARD_ERRORS = 4
MOST_ELEMENTS = 100  # A reference keeps at most so many elements of a vector, evenly spaced.


def references():
    """The collection's trusted runs and all of our own, by model."""
    runs = {name: run for name, run in collection("wild")[1].items() if run["trusted"]}
    return runs | json.loads(OUR_REFERENCES.read_text())


def gap(law, reference, error):
    """The standard errors of an sd and of a quantile are those of independent draws from the law."""
    kept = slice(None, None, reference.get("every", 1))
    sd, draws = np.ravel(law.std())[kept], np.ravel(reference["ess"])
    sd = np.where(np.isfinite(sd), sd, np.ravel(reference.get("sd", sd)))  # Ours may be withheld.
    figures = [("mean", law.mean(), np.ravel(reference["mcse_mean"]))]
    for key, level in (("q05", 0.05), ("q95", 0.95)):
        slope = np.ravel(law.ppf(level + 0.01) - law.ppf(level - 0.01))[kept] / 0.02
        figures.append((key, law.ppf(level), slope * np.sqrt(level * (1 - level) / draws)))
    if "sd" in reference:
        figures.append(("sd", law.std(), sd / np.sqrt(draws)))
    gaps = [
        np.abs(np.ravel(ours)[kept] - np.ravel(reference[key])) / (STANDARD_ERRORS * se + error * sd)
        for key, ours, se in figures
    ]
    worst = [np.fmax.reduce(each, initial=0) for each in gaps]
    return max(worst), figures[int(np.argmax(worst))][0]


def solved(models):
    print(f"{'':24}{'seconds':>8}{'stated':>9}{'gap':>6}")
    answered, known = 0, references()
    for name, build in models.items():
        model, start = build(), time.process_time()
        try:
            exact = bw.solve(model, progressbar=False)
        except bw.Intractable as refusal:
            print(f"{name:24}{time.process_time() - start:8.1f}  refused: {str(refusal)[:150]}", flush=True)
            continue
        answered, seconds = answered + 1, time.process_time() - start
        worst = "  no reference"
        if run := known.get(name):
            gaps = [
                (*gap(exact.posterior[variable], reference, exact.error), variable)
                for variable, reference in run["variables"].items()
            ]
            worst = "{:6.2f}  {} of {}".format(*max(gaps))
            worst += "" if run["trusted"] else ", by a run that failed its diagnostics"
        print(f"{name:24}{seconds:8.1f}{exact.error:9.0e}{worst}", flush=True)
    print(f"{answered} answered")


def checked(models):
    for name, build in models.items():
        model, start = build(), time.process_time()
        try:
            report = bw.check(model, seed=1, progressbar=False)
            verdict, reason = report.verdict, report.reason
        except bw.BothwaysError as error:
            verdict, reason = "raised", str(error)
        print(f"{name:24}{time.process_time() - start:6.0f} s  {verdict:14}{reason}", flush=True)


def beside(models, limit):
    import nutpie

    warm = collection("wild")[0]["MODELS"]["jaw_pooled"]  # Neither side is charged for its imports.
    with_bothways(warm()), with_nutpie(warm(), limit)
    print(f"{'':24}{'ours':>8}{'nutpie':>8}{'ratio':>7}{'stated':>9}{'nutpie against ours':>21}")
    ratios = []
    for name, build in models.items():
        model = build()
        (ours, error), seconds = timed(with_bothways, model)
        nutpie.compile_pymc_model(build())  # This fills Numba's cache.
        theirs, peer = timed(with_nutpie, build(), limit)
        known = {v.name: ours[v.name] for v in model.free_RVs if np.isfinite(ours[v.name]["sd"]).all()}
        ratios.append(peer / seconds)
        row = f"{name:24}{seconds:8.1f}{peer:8.1f}{ratios[-1]:7.1f}{error:9.0e}"
        print(f"{row}{distance(theirs, known):21.3f}" if known else row, flush=True)
    print(f"geometric mean of the ratios {geometric_mean(ratios):.1f}, least {min(ratios):.1f}")


def uncentred_heating(model):
    """The same posterior, in a form on which nutpie does not diverge."""
    with model:
        scores = pm.Normal("scores", shape=4)
    return pm.do(model, {"level": pm.expand_packed_triangular(4, model["chol"]) @ scores})


def add_reference(name, model, draws):
    """A run is trusted with R-hat at most 1.01, an ESS of 400 and at most 0.1% of divergences."""
    import arviz as az
    import nutpie

    free = [variable.name for variable in model.free_RVs]
    model = uncentred_heating(model) if name == "heating_choice" else model
    compiled = nutpie.compile_pymc_model(model, var_names=free)
    run = nutpie.sample(
        compiled, chains=4, cores=1, draws=draws, tune=500, target_accept=0.95, seed=1, progress_bar=False
    )
    variables, rhat = {}, 0
    for variable in free:
        values = run["posterior"][variable].values.reshape(4, draws, -1)
        every = -(-values.shape[2] // MOST_ELEMENTS)
        values = values[..., ::every]
        kept = az.from_dict({"posterior": {"x": values}})
        figures = {
            "mean": values.mean((0, 1)),
            "sd": values.std((0, 1)),
            "q05": np.quantile(values, 0.05, (0, 1)),
            "q95": np.quantile(values, 0.95, (0, 1)),
            "mcse_mean": az.mcse(kept)["x"].values,
            "ess": az.ess(kept)["x"].values,
        }
        variables[variable] = {key: [float(f"{x:.5g}") for x in row] for key, row in figures.items()}
        variables[variable]["every"] = every
        rhat = max(rhat, float(az.rhat(kept)["x"].max()))
    divergences = int(run["sample_stats"]["diverging"].sum())
    ess = min(min(figures["ess"]) for figures in variables.values())
    runs = json.loads(OUR_REFERENCES.read_text())
    runs[name] = {
        "method": f"nutpie, 4 chains of {draws} draws, target_accept 0.95",
        "trusted": rhat <= 1.01 and ess >= 400 and divergences <= 0.001 * 4 * draws,
        "rhat": round(rhat, 4),
        "divergences": divergences,
        "variables": variables,
    }
    OUR_REFERENCES.write_text(json.dumps(runs) + "\n")
    print(f"{name:24}R-hat {rhat:.3f}, ESS {ess:.0f}, {divergences} divergences", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--beside", action="store_true")
    parser.add_argument("--reference", type=int, metavar="DRAWS")
    parser.add_argument("--limit", type=float, default=120, help="CPU seconds after which nutpie is stopped")
    options = parser.parse_args()
    builders = collection("wild")[0]["MODELS"]
    chosen = {name: builders[name] for name in options.names or builders}
    if options.reference:
        for name, build in chosen.items():
            add_reference(name, build(), options.reference)
    elif options.check:
        checked(chosen)
    elif options.beside:
        beside(chosen, options.limit)
    else:
        solved(chosen)

"""Time ``solve`` on PyMC models beside nutpie, and measure the errors of both.

Run ``python benchmarks/solve_models.py [NAME ...]`` with nutpie installed and ``../shared`` present. The task
is to go from a built model of posteriordb to every mean and sd. nutpie compiles and then takes its default
4 x 1000 draws, with Numba's cache on. Times are CPU seconds on one thread, and a ratio above 1 favours
bothways. An error is the largest of any mean or sd, in sds. That against posteriordb's reference draws
includes their own, of about 0.01 to 0.03, so nutpie's is also given against our answer.

``--textbook`` compares instead the stated error with the real one, on models whose answers are known.
``--random N`` does the same on N random compositions of the rules.
``--draws`` times a million joint draws of the eight schools, beside nutpie's effective draws a second.
``--check`` runs ``check`` on the textbook models, with ``--limit`` as its ``max_seconds``.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import time
from functools import partial
from statistics import geometric_mean

import numpy as np

import bothways as bw

from specimens.corpora import collection, distance, real_error


def with_bothways(model):
    exact = bw.solve(model, max_seconds=3600, progressbar=False)
    return {name: {"mean": law.mean(), "sd": law.std()} for name, law in exact.posterior.items()}, exact.error


def with_nutpie(model, limit):
    """None if it is stopped at the limit."""
    import nutpie

    end = time.process_time() + limit
    compiled = nutpie.compile_pymc_model(model)
    running = nutpie.sample(compiled, chains=4, cores=1, seed=1, progress_bar=False, blocking=False)
    while True:
        try:
            draws = running.wait(timeout=1)["posterior"]
            break
        except TimeoutError:
            if time.process_time() > end:
                running.cancel()
                return None
    return {
        name: {"mean": x.values.mean((0, 1)), "sd": x.values.std((0, 1))}
        for name, x in draws.data_vars.items()
    }


def timed(function, *args):
    start = time.process_time()
    return function(*args), time.process_time() - start


def posteriordb(names, limit):
    module, expected = collection("posteriordb")
    warm = module["MODELS"]["sblri-blr"]  # Neither side is charged for its imports.
    with_bothways(warm()), with_nutpie(warm(), limit)
    print(f"{'':44}{'CPU seconds':>17}{'':7}{'against reference':>19}{'stated':>9}{'nutpie against':>16}")
    print(f"{'':44}{'ours':>9}{'nutpie':>8}{'ratio':>7}{'ours':>11}{'nutpie':>8}{'error':>9}{'ours':>16}")
    ratios = []
    for name in names or module["MODELS"]:
        (ours, error), seconds = timed(with_bothways, module["MODELS"][name]())
        theirs, peer = timed(with_nutpie, module["MODELS"][name](), limit)
        ratios.append(peer / seconds)
        reference = expected[name]["variables"]
        print(
            f"{name:44}{seconds:9.2f}{peer:8.1f}{ratios[-1]:7.1f}{distance(ours, reference):11.3f}"
            f"{distance(theirs, reference):8.3f}{error:9.0e}{distance(theirs, ours):16.3f}",
            "" if theirs else "(nutpie was stopped)",
            flush=True,
        )
    print(f"geometric mean of the ratios {geometric_mean(ratios):.1f}, least {min(ratios):.1f}")


def textbook(names):
    module, expected = collection("textbook")
    print(f"{'':24}{'seconds':>8}{'stated':>9}{'real':>9}{'reference':>11}")
    for name in names or module["MODELS"]:
        exact, seconds = timed(bw.solve, module["MODELS"][name]())
        real = real_error(exact, expected[name]["variables"])
        print(f"{name:24}{seconds:8.2f}{exact.error:9.0e}{real:9.0e}{expected[name]['accuracy']:11.0e}")


def draws():
    import nutpie
    from arviz import ess

    model = collection("posteriordb")[0]["MODELS"]["eight_schools-eight_schools_noncentered"]()
    exact = bw.solve(model)
    exact.sample(draws=1)
    _, seconds = timed(partial(exact.sample, draws=250_000, chains=4, seed=1))
    compiled = nutpie.compile_pymc_model(model)
    theirs, peer = timed(
        partial(nutpie.sample, compiled, draws=25_000, chains=4, cores=1, seed=1, progress_bar=False)
    )
    effective = float(ess(theirs, var_names=["tau"])["tau"])
    print(f"a million independent draws take {seconds:.1f} s")
    print(f"nutpie, once compiled, makes {effective / peer:,.0f} effective draws a second")
    print(f"ratio {1e6 / seconds / (effective / peer):.0f}")


def checked(names, limit):
    module, _ = collection("textbook")
    for name in names or module["MODELS"]:
        report = bw.check(module["MODELS"][name](), seed=1, max_seconds=limit)
        print(f"{name:24}{report.verdict:14}{report.reason}", flush=True)


def random(count):
    from specimens.compositions import composition, error_of

    stated, real = [], []
    for seed in range(count):
        model, known = composition(seed)
        exact = bw.solve(model, progressbar=False)
        stated.append(exact.error)
        real.append(error_of(exact, known))
    beyond = np.flatnonzero(~(np.array(real) <= np.array(stated) + 1e-9))
    print(f"{count} models; largest stated error {max(stated):.1e}, largest real error {max(real):.1e}")
    print(f"past their stated error, with 1e-9 allowed for the reference: {beyond.tolist() or 'none'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--textbook", action="store_true")
    parser.add_argument("--draws", action="store_true")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--random", type=int, metavar="N")
    parser.add_argument("--limit", type=float, default=60, help="CPU seconds after which nutpie is stopped")
    options = parser.parse_args()
    if options.random:
        random(options.random)
    elif options.draws:
        draws()
    elif options.check:
        checked(options.names, options.limit)
    elif options.textbook:
        textbook(options.names)
    else:
        posteriordb(options.names, options.limit)

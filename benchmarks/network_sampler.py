"""The blocked Gibbs sampler's speed beside JAGS and PyMC's default steps, and its power on alarm.

Run ``python benchmarks/network_sampler.py [NAME ...]`` with the ``benchmarks`` extra and Debian's ``jags``.
By default it runs the networks of at most 80 variables. Each has two sets of evidence: up to 10 leaves, and a
quarter of its variables. The score is the smallest ESS per CPU second, over states of probability 0.02 to
0.98, from 4 chains on one core. Our time is all of ``bothways.sample``, choosing blocks included. The peers
are handed possible starting states, and their compilation and warm-up are not counted. JAGS counts as right
if no marginal is off by more than 0.05 and its smallest ESS is at least 100.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
from bnlearn_cases import cases, parser_for

import bothways as bw
from bothways._core import stack
from bothways._problems.network import observed_indices
from bothways._sampled.network.posterior import posterior_of
from bothways._sampled.network.pymc_steps import PymcSteps
from bothways._sampled.network.starts import Starts

CHAINS, OUR_DRAWS, JAGS_DRAWS, PYMC_DRAWS = 4, 100_000, 10_000, 1000
MOST_VARIABLES = 80


def score(network, draws, seconds):
    """The smallest ESS per second, the largest error in a marginal, and the smallest ESS."""
    sizes, error, exact = [], 0.0, bw.solve(network).posterior
    for name, column in draws.items():
        for state, chance in enumerate(exact[name].values()):
            visits = column == state
            error = max(error, abs(visits.mean() - chance))
            # The second of two states has the ESS of the first.
            if 0.02 <= chance <= 0.98 and (state, len(exact[name])) != (1, 2):
                sizes.append(stack.arviz().ess(visits * 1.0, method="mean") if visits.std() else 0)
    smallest = min(sizes, default=np.nan)
    return smallest / seconds, error, smallest


def starts(network):
    return Starts(posterior_of(network)).complete(CHAINS, np.random.default_rng(0), np.inf)


def with_bothways(network):
    bw.sample(network, seed=0, draws=1)  # Loads the compiled kernel.
    start = time.process_time()
    posterior = bw.sample(network, seed=1, draws=OUR_DRAWS, chains=CHAINS)["posterior"]
    seconds = time.process_time() - start
    return (
        {name: posterior[name].to_numpy() for name in posterior.data_vars},
        seconds,
        posterior.attrs["sampler"],
    )


def with_pymc(network):
    steps, first = PymcSteps(network, bw.build_model(network)), starts(network)
    times = []
    for draws in (1, 1, PYMC_DRAWS):
        start = time.process_time()
        found = steps.sample(first, draws, np.random.default_rng(1), np.inf)
        times.append(time.process_time() - start)
    return found, times[2] - times[1]


def jags_files(network):
    number = {name: i for i, name in enumerate(network.variables)}
    model, data = [], [f"x{number[name]} <- {state + 1}" for name, state in observed_indices(network).items()]
    for name, table in network.tables.items():
        i, given = number[name], "".join(f"x{number[parent]}, " for parent in network.parents[name])
        model.append(f"x{i} ~ dcat(t{i}[{given}])")
        entries, shape = ", ".join(map(repr, table.ravel("F").tolist())), ", ".join(map(str, table.shape))
        data.append(f"t{i} <- structure(c({entries}), .Dim = c({shape}))")
    files = {"model": ["model {", *model, "}"], "data": data}
    for chain, start in enumerate(starts(network), 1):
        seed = ['".RNG.name" <- "base::Mersenne-Twister"', f'".RNG.seed" <- {chain}']
        files[f"start{chain}"] = seed + [f"x{number[name]} <- {state + 1}" for name, state in start.items()]
    return files, {name: i for name, i in number.items() if name not in network.evidence}


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def with_jags(network):
    files, hidden = jags_files(network)
    script = ["model in model.txt", "data in data.txt", f"compile, nchains({CHAINS})"]
    script += [f"parameters in start{chain}.txt, chain({chain})" for chain in range(1, CHAINS + 1)]
    script += ["initialize", "update 500", *(f"monitor x{i}" for i in hidden.values())]
    # A small network needs more draws before their time stands out from that of starting JAGS.
    sampling = [*script, f"update {max(JAGS_DRAWS, 300_000 // len(network.variables))}"]
    with tempfile.TemporaryDirectory() as folder:
        times = []
        for lines in (script, sampling, [*sampling, "coda *"]):
            for name, content in {**files, "script": lines}.items():
                Path(folder, f"{name}.txt").write_text("\n".join(content) + "\n")
            start = children_cpu()
            subprocess.run(["jags", "script.txt"], cwd=folder, check=True, capture_output=True)
            times.append(children_cpu() - start)
        order = Path(folder, "CODAindex.txt").read_text().split()[::3]
        tables = [
            pd.read_csv(f"{folder}/CODAchain{c + 1}.txt", sep=r"\s+", header=None) for c in range(CHAINS)
        ]
    states = np.array([table[1] for table in tables]).reshape(CHAINS, len(order), -1) - 1
    return {name: states[:, order.index(f"x{i}")] for name, i in hidden.items()}, times[1] - times[0]


def speed(chosen):
    if not (jags := shutil.which("jags")):
        print("JAGS is not installed, so it is skipped.")
    print(f"{'case':20}{'bothways ESS/s':>16}{'error':>8}{'JAGS ESS/s':>14}{'error':>8}{'ratio':>8}")
    ratios = {"local moves": [], "independent draws": []}
    for name, network in chosen.items():
        draws, seconds, kernel = with_bothways(network)
        ours, our_error, _ = score(network, draws, seconds)
        theirs, error, ess = score(network, *with_jags(network)) if jags else (np.nan,) * 3
        ratio = ours / theirs if error <= 0.05 and ess >= 100 else np.nan
        print(f"{name:20}{ours:16,.0f}{our_error:8.3f}{theirs:14,.0f}{error:8.3f}{ratio:8.1f}  {kernel}")
        if ratio > 0:
            ratios["independent draws" if "independent" in kernel else "local moves"].append(ratio)
        if name == "alarm leaves":
            theirs, error, _ = score(network, *with_pymc(network))
            print(f"  PyMC's steps: {theirs:.2f} ESS/s, error {error:.3f}")
    for kind, found in ratios.items():
        if found:
            print(
                f"{kind}: {len(found)}, geometric mean {geometric_mean(found):.1f}, lowest {min(found):.1f}"
            )


def tampered(network, rng):
    """The network with one entry of one table changed, by just enough to move some marginal by 0.05."""
    before = bw.solve(network).posterior
    while True:
        name = rng.choice(network.variables)
        cell, goal = tuple(rng.integers(network.tables[name].shape)), rng.choice([0.001, 0.999])
        for share in np.geomspace(0.001, 1, 60):
            table, old = network.tables[name].copy(), network.tables[name][cell]
            if old == 1:
                break
            table[cell[:-1]] *= 1 - share * (goal - old) / (1 - old)
            table[cell] = old + share * (goal - old)
            other = bw.Network(network.states, network.parents, {**network.tables, name: table})
            after = bw.solve(other := other.given(network.evidence)).posterior
            if max(abs(p - after[v][s]) for v in before for s, p in before[v].items()) >= 0.05:
                return other


def power(network, runs):
    rng, caught = np.random.default_rng(0), 0
    for seed in range(runs):
        # As many draws as the first round of check takes, and no density check.
        draws = bw.sample(tampered(network, rng), seed=seed, draws=3000)
        caught += bw.compare(network, draws, alpha=0.0005, tolerance=0.1).verdict == "disagree"
    print(f"alarm with one entry changed: caught in {caught} of {runs} runs")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--runs", type=int, default=300, help="of the power study")
    options = parser.parse_args()
    networks = {
        label: network.given(evidence)
        for label, _, network, evidence in cases(options.names, options.cases)
        if options.names or len(network.variables) <= MOST_VARIABLES
    }
    with stack.quietly():
        speed(networks)
    if "alarm leaves" in networks and options.runs:
        power(networks["alarm leaves"], options.runs)

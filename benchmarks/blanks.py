"""Networks learned from cases with blanks. Times are CPU seconds.

python benchmarks/blanks.py em        # time and estimates, beside pyAgrum's EM
python benchmarks/blanks.py errors    # the stated error of numerical answers, against finite mixtures
python benchmarks/blanks.py verdicts  # what check says of the right sampler, on hard small problems
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import bothways as bw

from specimens.blanks import random_network, with_blanks, worst_error

MODELS = Path(__file__).parent.parent / "models"


def pyagrum_em(network: bw.Network, cases: pd.DataFrame) -> tuple[bw.Network, float]:
    """Return the tables that EM finds with a pseudo-count of 1, and its time."""
    import pyagrum

    with tempfile.TemporaryDirectory() as folder:
        path, template = str(Path(folder) / "cases.csv"), network.to_pyagrum()
        cases.to_csv(path, index=False, na_rep="?")
        start = time.process_time()
        learner = pyagrum.BNLearner(path, template, ["?"])
        learner.setNumberOfThreads(1)
        learner.useSmoothingPrior(1)
        learner.useEM(1e-10)
        fitted = learner.learnParameters(template.dag())
        return bw.Network.from_pyagrum(fitted), time.process_time() - start


def em(count: int) -> None:
    """A pseudo-count of 1 makes pyAgrum's estimate the MAP under prior counts of 2."""
    import pymc  # noqa: F401  # So that no row pays for the import.

    sizes = {"A": 2, "B": 3, "C": 2, "D": 2, "E": 3, "F": 2, "G": 2, "H": 2}
    eight = random_network(sizes, {"C": "AB", "D": "B", "E": "C", "F": "CD", "G": "E", "H": "EF"}, 0)
    asia = bw.load(MODELS / "asia.toml")
    asia = bw.Network(asia.states, asia.parents, asia.tables)  # Without its evidence.
    problems = [("Random", eight, 3000, 0.15), ("Asia", asia, 3000, 0.15), ("Asia", asia, 100, 0.02)]
    for label, network, size, share in problems[:count]:
        cases = with_blanks(network, size, share, seed=1)
        problem = bw.LearnedNetwork(network.states, network.parents, cases, prior_counts=2)
        start = time.process_time()
        exact = bw.solve(problem, progressbar=False)
        solved = time.process_time()
        bw.sample(problem, seed=1)
        sampled = time.process_time()
        report = bw.check(problem, seed=1, max_seconds=600, progressbar=False)
        checked = time.process_time()
        theirs, seconds = pyagrum_em(network, cases)
        laws = exact.posterior
        row = {
            "parameters": network.free_parameters,
            "methods": ", ".join(sorted(set(exact.methods.values()))),
            "error (sd)": f"{exact.error:.2g}",
            "solve (s)": f"{solved - start:.2f}",
            "sample (s)": f"{sampled - solved:.2f}",
            "check (s)": f"{checked - sampled:.1f}",
            "verdict": report.verdict,
            "pyAgrum EM (s)": f"{seconds:.2f}",
            "map - EM": f"{max(np.abs(exact.map[v] - theirs.tables[v]).max() for v in laws):.1g}",
            "mean - EM (sd)": (
                f"{max((np.abs(d.mean() - theirs.tables[v]) / d.std()).max() for v, d in laws.items()):.2f}"
            ),
        }
        print(f"{label}, {size:,} cases, {share:.0%} blank\n{pd.Series(row).to_string()}\n", flush=True)


def small_problems(count: int) -> Iterator[tuple[str, bw.LearnedNetwork]]:
    """Yield problems that a finite mixture can solve, of the kinds that are hard for other methods."""
    for seed in range(count):
        prior, kind = (1, 0.5, 0.1)[seed % 3], ("scattered", "seldom seen", "zeros", "never seen")[seed % 4]
        sizes, parents = {"A": 2, "B": 2, "C": 2, "D": 2}, {"B": "A", "C": "A", "D": "BC"}
        network = random_network(sizes, parents, seed, spread=0.1 if kind == "zeros" else 1)
        if kind.endswith("seen"):
            cases = network.simulate(40, seed=seed)
            cases.loc[2 * (kind == "seldom seen") :, "A"] = None
        else:
            cases = with_blanks(network, 40, 0.1, seed)
        problem = bw.LearnedNetwork(network.states, network.parents, cases, prior_counts=prior)
        yield f"{kind}, prior {prior}, seed {seed}", problem


def errors(count: int) -> None:
    outcomes = Counter()
    for label, problem in small_problems(count):
        try:
            if not (truth := bw.solve(problem, max_seconds=1e-9))._is_closed_form:
                continue
        except bw.Intractable:  # No mixture is at hand to compare with.
            continue
        try:
            with patch("bothways._exact.learned.mixture.MOST_IN_ALL", 0):
                found = bw.solve(problem, progressbar=False)
        except bw.Intractable as refusal:
            outcomes["refused"] += 1
            print(f"{label}: {refusal}", flush=True)
            continue
        new, true_new = found.predictive(), truth.predictive()
        gaps = [abs(p - true_new.posterior[v][s]) for v, row in new.posterior.items() for s, p in row.items()]
        shares = [
            worst_error(found, truth) / found.error,
            abs(found.log_evidence - truth.log_evidence) / found.log_evidence_error,
            max(gaps) / new.error,
        ]
        outcomes["within its bounds" if max(shares) <= 1 else "OUTSIDE its bounds"] += 1
        print(
            f"{label}: marginals, evidence and predictive use {np.round(shares, 2)} of their bounds",
            flush=True,
        )
    print(dict(outcomes))


def verdicts(count: int) -> None:
    outcomes = Counter()
    for label, problem in small_problems(count):
        try:
            report = bw.check(problem, seed=1, progressbar=False)
            verdict, reason = str(report.verdict), report.reason
        except bw.Intractable as refusal:
            verdict, reason = "refused", str(refusal)
        outcomes[verdict] += 1
        print(f"{label}: {verdict}: {reason}", flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", choices=["em", "errors", "verdicts"])
    parser.add_argument("--count", type=int, default=12, help="the most problems to try")
    arguments = parser.parse_args()
    {"em": em, "errors": errors, "verdicts": verdicts}[arguments.study](arguments.count)

"""Hold bw.solve against brute force on random models. Exits with 1 if any is wrong or over 3% are refused."""

import argparse
import multiprocessing
import os
import sys
import time
import warnings
from collections import Counter
from functools import partial

os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np

from specimens.random_models import judge, random_model

MAX_REFUSED = 0.03


def run(seed, is_solving):
    """Return the seed, its description, the reference's accuracy and CPU time, and the outcome."""
    warnings.simplefilter("ignore")
    start = time.process_time()
    case = random_model(seed)
    seconds = time.process_time() - start
    return seed, case.description, case.reference.accuracy, seconds, judge(case) if is_solving else None


def report_case(seed, description, accuracy, seconds, outcome, is_verbose):
    if outcome is None:
        print(f"{seed} accuracy {accuracy:.0e}, {seconds:.2f} s: {description}", flush=True)
    elif is_verbose or outcome.kind != "right" or outcome.left_out:
        left_out = f", left out {', '.join(outcome.left_out)}" if outcome.left_out else ""
        print(
            f"{seed} {outcome.kind}{left_out}, error {outcome.error:.0e}, "
            f"{outcome.seconds:.1f} s: {description}"
        )
        for reason in outcome.reasons[: None if is_verbose else 3]:
            print(f"    {reason}")
        sys.stdout.flush()


def spread(values):
    median, most, nearly_all, worst = np.quantile(values, [0.5, 0.9, 0.99, 1])
    return f"median {median:.2g}, 90% {most:.2g}, 99% {nearly_all:.2g}, worst {worst:.2g}"


def summarise(outcomes):
    """Print the totals of outcomes by seed, and return whether they meet the bar."""
    counts = Counter(outcome.kind for outcome in outcomes.values())
    print(f"{len(outcomes)} models: {counts['right']} right")
    for kind in ("wrong", "refused"):
        print(
            f"{counts[kind]} {kind}:", *sorted(s for s, outcome in outcomes.items() if outcome.kind == kind)
        )
    left_out = sorted(seed for seed, outcome in outcomes.items() if outcome.left_out)
    print(f"{len(left_out)} with a Deterministic left out:", *left_out)
    if errors := [outcome.error for outcome in outcomes.values() if np.isfinite(outcome.error)]:
        print(f"Stated error: {errors.count(0)} of 0, {spread(errors)}")
    seconds = [outcome.seconds for outcome in outcomes.values()]
    print(f"CPU seconds of solve: mean {np.mean(seconds):.2g}, {spread(seconds)}")
    return not counts["wrong"] and counts["refused"] <= MAX_REFUSED * len(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--seeds", type=int, nargs="+", help="run these seeds instead, and print every miss")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--no-solve", action="store_true", help="only list the models and their references")
    options = parser.parse_args()
    seeds = options.seeds or range(options.first, options.first + options.count)
    rows = []
    with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
        for row in pool.imap_unordered(partial(run, is_solving=not options.no_solve), seeds):
            report_case(*row, is_verbose=bool(options.seeds))
            rows.append(row)
            if len(rows) % 100 == 0:
                print(f"-- {len(rows)} of {len(seeds)} done", flush=True)
    seeds, _, accuracies, seconds, outcomes = zip(*rows, strict=True)
    print(f"Accuracy of the reference: {spread(accuracies)}")
    print(f"CPU seconds of model and reference: mean {np.mean(seconds):.2g}, {spread(seconds)}")
    return 0 if options.no_solve or summarise(dict(zip(seeds, outcomes, strict=True))) else 1


if __name__ == "__main__":
    sys.exit(main())

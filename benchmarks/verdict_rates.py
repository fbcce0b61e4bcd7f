"""How often each verdict is given, on draws whose truth is known.

Run ``python benchmarks/verdict_rates.py [--runs 5000] [--real-runs 300] [--jobs N] [WORD ...]``. Words choose
the scenarios whose names hold them. A synthetic run is 4 x 1000 draws, judged as ``compare`` judges them, and
run ``i`` of every scenario has seed ``i``.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import bothways as bw

from specimens.verdict_scenarios import REAL, SYNTHETIC, one

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--runs", type=int, default=5000)
    parser.add_argument("--real-runs", type=int, default=300)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    print(f"{'scenario':38}{'runs':>6}{'agree':>10}{'disagree':>10}{'inconclusive':>14}")
    right = Counter()
    with ProcessPoolExecutor(options.jobs) as pool:
        for name in (name for name in {**SYNTHETIC, **REAL} if any(word in name for word in options.words)):
            runs = options.real_runs if name in REAL else options.runs
            seen = Counter(pool.map(partial(one, name), range(runs), chunksize=10))
            agree, disagree, neither = (seen[outcome] / runs for outcome in bw.Verdict)
            print(f"{name:38}{runs:6}{agree:10.2%}{disagree:10.2%}{neither:14.2%}", flush=True)
            right += seen if name.startswith("right") else Counter()
    if decided := right["agree"] + right["disagree"]:
        print(f"\nOf {right.total():,} right synthetic runs, {right['agree']:,} reached agree.")
        print(f"Of the {decided:,} that reached a verdict, {right['disagree']:,} were false alarms.")

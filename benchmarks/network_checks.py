"""Run ``bothways check`` with default settings on the bnlearn networks, each in a process of its own.

Run ``python benchmarks/network_checks.py [NAME ...]`` on Linux with the ``benchmarks`` extra installed.
Time is the whole process's wall time, and memory its peak resident size.
"""

import os
import re
import subprocess
import sys
import time
from collections import Counter
from statistics import median

from bnlearn_cases import cases, parser_for


def run(path, evidence):
    given = [f"--given={name}={state}" for name, state in evidence.items()]
    start = time.monotonic()
    command = [sys.executable, "-m", "bothways", "check", str(path), "--seed=1", *given]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        printed = " ".join(process.stdout.read().split())
        usage = os.wait4(process.pid, 0)[2]
    return printed, time.monotonic() - start, usage.ru_maxrss / 1024


def main(options):
    verdicts, small, costs = Counter(), [], []
    for label, path, network, evidence in cases(options.names, options.cases):
        printed, seconds, megabytes = run(path, evidence)
        verdict = printed.partition(":")[0].lower()
        verdicts[verdict] += 1
        costs.append((seconds, megabytes))
        small += [seconds] * (len(network.variables) < 100)
        detail = re.search(r"Run: (.*?), seed", printed)[1] if verdict == "agree" else printed[:300]
        print(f"{label:20}{verdict:14}{seconds:6.1f} s{megabytes:6.0f} MB  {detail}", flush=True)
    seconds, megabytes = map(max, zip(*costs, strict=True))
    print(f"{dict(verdicts)}; at most {seconds:.0f} s and {megabytes:.0f} MB")
    if small:
        print(f"under 100 variables: median {median(small):.1f} s, at most {max(small):.1f} s")


if __name__ == "__main__":
    main(parser_for(__doc__).parse_args())

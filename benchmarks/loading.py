"""Time loading BIF files beside pyAgrum, on the networks that pgmpy ships.

Run ``python benchmarks/loading.py [NAME ...]`` with the ``benchmarks`` extra installed. Both read the same
unpacked file, in turns. Times are the least CPU time of several rounds; a ratio above 1 favours bothways.
"""

import gzip
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pyagrum
from bnlearn_cases import SHIPPED

import bothways as bw

ROUNDS = 5


def seconds(load, path, repeats):
    start = time.process_time()
    for _ in range(repeats):
        load(str(path))
    return (time.process_time() - start) / repeats


def race(path):
    repeats = max(1, 100_000 // path.stat().st_size)
    rounds = [[seconds(load, path, repeats) for load in (bw.load, pyagrum.loadBN)] for _ in range(ROUNDS)]
    return map(min, zip(*rounds, strict=True))


def main(names):
    ratios = []
    print(f"{'network':12}{'bothways ms':>14}{'pyAgrum ms':>14}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for packed in sorted(SHIPPED.glob("*.bif.gz")):
            path = Path(folder, packed.stem)
            if names and path.stem not in names:
                continue
            path.write_bytes(gzip.decompress(packed.read_bytes()))
            try:
                ours, theirs = race(path)
            except pyagrum.GumException:
                print(f"{path.stem:12}  pyAgrum cannot read it")
                continue
            ratios.append(theirs / ours)
            print(f"{path.stem:12}{ours * 1e3:14.2f}{theirs * 1e3:14.2f}{ratios[-1]:8.2f}")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])

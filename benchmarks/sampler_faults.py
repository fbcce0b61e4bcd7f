"""The verdicts on each faulty hand-written sampler in ``tests/specimens``, and on its correct twin.

Run ``python benchmarks/sampler_faults.py [--seeds 3] [--calibrate] [--show] [WORD ...]``.
"""

import argparse
import time
from collections import Counter

import bothways as bw

from specimens.sampler_faults import HARD_TO_CROSS, SAMPLERS, named


def main(options):
    checks = {
        "conditionals": lambda sampler, seed: bw.check(sampler.claim(), seed=seed),
        "kernel": lambda sampler, seed: bw.check_kernel(sampler.model(), sampler.step, seed=seed),
    }
    if options.calibrate:
        checks["calibration"] = lambda sampler, seed: bw.calibrate(sampler.model(), sampler.fit, seed=seed)
    print(f"{f'verdicts in {options.seeds} runs':62}" + "".join(f"{name:>26}" for name in checks))
    for kind in (*SAMPLERS, *HARD_TO_CROSS):
        for fault in (None, *kind.faults, *kind.hidden):
            title, cells = f"{kind.__name__}: {fault or 'correct'}", []
            if not any(word in title for word in options.words):
                continue
            for name, check in checks.items():
                if name == "conditionals" and not (kind.faults.get(fault) if fault else kind().laws()):
                    cells.append("-")
                    continue
                start, verdicts = time.process_time(), Counter()
                for seed in range(options.seeds):
                    report = check(kind(fault), seed)
                    misnamed = name == "conditionals" and fault and named(report) != {kind.faults[fault]}
                    verdicts["misnamed" if misnamed else str(report.verdict)] += 1
                    is_missed = (
                        report.verdict == "agree"
                        if fault in kind.hidden
                        else report.verdict != ("disagree" if fault else "agree")
                    )
                    if options.show or misnamed or is_missed:
                        print(report, end="\n\n")
                seconds = (time.process_time() - start) / options.seeds
                cells.append(", ".join(f"{n} {word}" for word, n in verdicts.items()) + f" {seconds:5.1f} s")
            print(f"{title:62}" + "".join(f"{cell:>26}" for cell in cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--calibrate", action="store_true", help="also calibrate a chain of each sampler")
    parser.add_argument("--show", action="store_true", help="print every report")
    main(parser.parse_args())

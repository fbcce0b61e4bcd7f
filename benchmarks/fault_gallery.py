"""Score ``check`` on the mistakes in ``faults.py`` and on their correct twins, beside the usual practice.

Run ``python benchmarks/fault_gallery.py [--seeds 5] [--show] [WORD ...]``. The usual rules get the same run:
``allclose`` on the means within 5%, Kolmogorov-Smirnov at 5% on draws thinned to 1,000, and R-hat over 1.01.
"""

import argparse
from collections import Counter
from collections.abc import Mapping

import numpy as np
from scipy import stats

from bothways._core.laws import law_of

from specimens.faults import FAULTS, checked

RULES = ["check", "allclose", "KS", "R-hat"]


def rejections(claim, report):
    table, p_values = report.table, [1]
    means = table[table.index.str.startswith("mean of") | (table.index.str.count("=") == 1)]
    for name, given in claim.posterior.items():
        if not isinstance(given, Mapping):
            draws = report.draws["posterior"][name].to_numpy()
            ranks = law_of(name, given).marginal.cdf(draws).reshape(draws.shape[0] * draws.shape[1], -1)
            p_values += [stats.kstest(column[:: len(column) // 1000], "uniform").pvalue for column in ranks.T]
    return [
        report.verdict == "disagree",
        not np.allclose(means.sampled, means.exact, rtol=0.05, atol=0.01),
        min(p_values) < 0.05,
        report.summary.r_hat.max() > 1.01,
    ]


def main(options):
    totals, agreed = {True: 0, False: 0}, Counter()
    names = [name for name in FAULTS if any(word in name for word in options.words)]
    print(
        f"{f'rejections in {options.seeds} runs: fault / twin':46}" + "".join(f"{rule:>10}" for rule in RULES)
    )
    for name in names:
        counts = {True: np.zeros(4, int), False: np.zeros(4, int)}
        for wrong in counts:
            for seed in range(options.seeds):
                claim, report = checked(name, wrong=wrong, seed=seed)
                counts[wrong] += rejections(claim, report)
                agreed[wrong] += report.verdict == "agree"
                if (options.show and wrong) or report.verdict != ("disagree" if wrong else "agree"):
                    print(report, end="\n\n")
            totals[wrong] += counts[wrong]
        print(
            f"{name:46}" + "".join(f"{f'{a} / {b}':>10}" for a, b in zip(*counts.values(), strict=True)),
            flush=True,
        )
    runs = len(names) * options.seeds
    for wrong, title in ((True, "faults caught"), (False, "twins rejected")):
        print(f"{f'{title}, of {runs} runs':46}" + "".join(f"{count:10}" for count in totals[wrong]))
    print(f'"agree" on {agreed[True]} faults and {agreed[False]} twins')


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--show", action="store_true", help="print the report on each fault")
    main(parser.parse_args())

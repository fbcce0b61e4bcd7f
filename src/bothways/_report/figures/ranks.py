"""The ECDF of calibration ranks, less the uniform CDF, within a band that holds everywhere at once.

Reference: Säilynoja, Bürkner and Vehtari, "Graphical test for discrete uniformity and its applications in
goodness-of-fit evaluation and multiple sample comparison" (2022).
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import signal, stats

from bothways._report.figures.style import EXACT, PALE, SAMPLED, label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PANELS = 5
_COVERAGE = 0.95  # The chance that no feature's ECDF leaves the band anywhere, if the fit is right.
_LEVELS = np.linspace(0, 1, 51)
_BISECTIONS = 8  # In the search for a band, which starts from tails that are a factor of 51 apart.


def rank_panels(names: Sequence[str], ranks: np.ndarray) -> list[dict[str, Any]]:
    """Return a panel for each of the features whose ranks stray furthest from the uniform.

    ``ranks`` lie between 0 and 1, and are shaped (feature, simulation).
    """
    count = ranks.shape[1]
    if not count:
        return []
    ecdfs = np.array([np.searchsorted(np.sort(row), _LEVELS, "right") for row in ranks]) / count
    gaps = ecdfs - _LEVELS
    coverage_of_each = 1 - (1 - _COVERAGE) / len(ranks)
    limits = band(count, coverage_of_each) / count - _LEVELS
    sds = np.sqrt(_LEVELS * (1 - _LEVELS))  # Of the gaps, up to a factor. They are 0 at both ends.
    largest_gaps = np.abs(gaps[:, 1:-1] / sds[1:-1]).max(axis=1)
    return [
        {"kind": "ranks", "name": names[feature], "levels": _LEVELS, "gap": gaps[feature], "band": limits}
        for feature in np.argsort(-largest_gaps)[:_MOST_PANELS]
    ]


def band(count: int, coverage: float) -> np.ndarray:
    """Return limits on how many of ``count`` uniform values lie under each level, shaped (2, level).

    They all hold at once with at least the probability ``coverage``. Each is a binomial quantile, and their
    common tail probability is found by bisection.
    """
    # The counts in the cells between levels are independent Poisson variables, given their sum.
    totals = np.arange(count + 1)
    cell_chances = stats.poisson.pmf(totals, count / (len(_LEVELS) - 1))

    def limits(tail: float) -> np.ndarray:
        return stats.binom.ppf([[tail], [1 - tail]], count, _LEVELS)

    def coverage_at(tail: float) -> float:
        chances = np.zeros(count + 1)  # Of each running total, with every limit kept so far.
        chances[0] = 1
        for low, high in limits(tail).T[1:]:
            is_within = (low <= totals) & (totals <= high)
            chances = signal.convolve(chances, cell_chances)[: count + 1] * is_within
        return chances[count] / stats.poisson.pmf(count, count)

    safe_tail = (1 - coverage) / (2 * len(_LEVELS))  # Bonferroni's, which covers too much.
    bold_tail = (1 - coverage) / 2  # That for one level alone, which covers too little.
    for _ in range(_BISECTIONS):
        tail = np.sqrt(safe_tail * bold_tail)
        if coverage_at(tail) >= coverage:
            safe_tail = tail
        else:
            bold_tail = tail
    return limits(safe_tail)


def draw_ranks(axes: "Axes", panel: dict[str, Any]) -> None:
    """Draw one of the panels that ``rank_panels`` returns."""
    axes.fill_between(panel["levels"], *panel["band"], color=PALE, label=f"{_COVERAGE:.0%} simultaneous band")
    axes.axhline(0, color=EXACT, lw=1)
    axes.plot(panel["levels"], panel["gap"], color=SAMPLED, label="ranks")
    axes.set(xlabel=f"rank of the true {label(panel['name'])}", ylabel="ECDF − uniform CDF")

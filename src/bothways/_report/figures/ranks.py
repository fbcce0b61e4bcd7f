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

MOST_PANELS = 5
COVERAGE = 0.95  # The chance that no feature's ECDF leaves the band anywhere, if the fit is right.
_LEVELS = np.linspace(0, 1, 51)


def rank_panels(names: Sequence[str], ranks: np.ndarray) -> list[dict[str, Any]]:
    """A panel for each of the features whose ranks, a row each, stray furthest."""
    if not (count := ranks.shape[1]):
        return []
    gaps = np.array([np.searchsorted(np.sort(row), _LEVELS, "right") for row in ranks]) / count - _LEVELS
    limits = band(count, 1 - (1 - COVERAGE) / len(ranks)) / count - _LEVELS
    strayed = np.abs(gaps[:, 1:-1] / np.sqrt(_LEVELS * (1 - _LEVELS))[1:-1]).max(axis=1)
    return [
        {"kind": "ranks", "name": names[row], "levels": _LEVELS, "gap": gaps[row], "band": limits}
        for row in np.argsort(-strayed)[:MOST_PANELS]
    ]


def band(count: int, coverage: float) -> np.ndarray:
    """Lower and upper limits on how many of some uniform values lie under each level, all held at once."""
    # The counts in the cells are Poisson variables, given their sum.
    cell = stats.poisson.pmf(np.arange(count + 1), count / (len(_LEVELS) - 1))

    def limits(tail: float) -> np.ndarray:
        return stats.binom.ppf([[tail], [1 - tail]], count, _LEVELS)

    def held(tail: float) -> float:
        chances, totals = np.eye(1, count + 1)[0], np.arange(count + 1)
        for low, high in limits(tail).T[1:]:
            chances = signal.convolve(chances, cell)[: count + 1] * (low <= totals) * (totals <= high)
        return chances[count] / stats.poisson.pmf(count, count)

    safe, bold = (1 - coverage) / (2 * len(_LEVELS)), (1 - coverage) / 2
    for _ in range(8):
        middle = np.sqrt(safe * bold)
        safe, bold = (middle, bold) if held(middle) >= coverage else (safe, middle)
    return limits(safe)


def draw_ranks(axes: "Axes", panel: dict[str, Any]) -> None:
    axes.fill_between(panel["levels"], *panel["band"], color=PALE, label=f"{COVERAGE:.0%} simultaneous band")
    axes.axhline(0, color=EXACT, lw=1)
    axes.plot(panel["levels"], panel["gap"], color=SAMPLED, label="ranks")
    axes.set(xlabel=f"rank of the true {label(panel['name'])}", ylabel="ECDF − uniform CDF")

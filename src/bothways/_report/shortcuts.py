"""The table and the curves with which a page sets ML and MAP beside full Bayes. A report saves them."""

from typing import Any

import numpy as np

from bothways._core.text import resolved
from bothways._exact.interface import conjugate_view
from bothways._exact.shortcuts import METHODS, Shortcuts, shortcuts
from bothways._exact.solve import solve
from bothways._problems.data import row_count
from bothways._problems.gaussian import GaussianMean
from bothways._problems.regression import LinearRegression, design_matrix
from bothways._report.figures.panels import MOST_POINTS, Panel, regression_axis
from bothways._report.text import MOST_ROWS

_NAMES = ("ML", "MAP", "full Bayes")
_PLACES, _MARGIN = 241, 0.4  # A density is drawn at so many places, and this far past its 95%, in widths.
_NOTE = (
    "ML and MAP predict from one value of the parameters. Full Bayes averages over the posterior, and its "
    "estimate is the posterior mean. These figures are from solve, and not from the draws."
)


def side_by_side(problem: object) -> Panel:
    """Return the three answers for a Gaussian mean or a regression with data, and otherwise nothing.

    Each of the ``curves`` holds a shaded band's lower edge, a line, and the band's upper edge, along ``x``.
    """
    if not isinstance(problem, GaussianMean | LinearRegression) or not row_count(problem):
        return {}
    exact = solve(problem)
    with np.errstate(all="ignore"):
        found = shortcuts(problem)
        drawn = _of_mean(problem, exact) if isinstance(problem, GaussianMean) else _of_curve(problem, exact)
        table = _table(found)
    notes = [_NOTE, *found.notes]
    if max(len(found.estimates), len(found.intervals)) > MOST_ROWS:
        notes.append(f"Up to {MOST_ROWS} estimates and intervals are shown; bothways.shortcuts gives all.")
    return {"table": table, "notes": notes, **drawn}


def _table(found: Shortcuts) -> list[list[str]]:
    rows = [["", *_NAMES]]
    for name, estimates in found.estimates[:MOST_ROWS].iterrows():
        gap = estimates.max() - estimates.min()
        is_apart = gap > 1e-12 * estimates.abs().max()  # By more than rounding.
        rows.append([name, *(_number(value, gap if is_apart else 1) for value in estimates)])
    for name, ends in found.intervals[:MOST_ROWS].iterrows():
        width = ends["Bayes", "upper"] - ends["Bayes", "lower"]
        cells = [
            "-" if ends[method].hasnans else " to ".join(_number(end, width / 10) for end in ends[method])
            for method in METHODS
        ]
        rows.append([f"95% predictive interval of {name}", *cells])
    if (scores := found.log_predictive_density) is not None:
        rows.append(["held-out mean log density (higher is better)", *(_number(s, 0) for s in scores)])
    return rows


def _number(value: float, scale: float) -> str:
    return "-" if np.isnan(value) else resolved(value, scale, least=4)


def _laws(exact: Any, inputs: np.ndarray | None) -> dict[str, Any]:
    """Return each method's law of a new observation; None for an ML estimate that is not unique."""
    family = conjugate_view(exact)
    ml = None if family.mle is None else family.observation(family.mle, inputs)
    laws = ml, family.observation(exact.map, inputs), family.predictive(inputs)
    return dict(zip(_NAMES, laws, strict=True))


def _of_mean(problem: GaussianMean, exact: Any) -> Panel:
    low, high = exact.predictive().interval(0.95)
    x = np.linspace(low - _MARGIN * (high - low), high + _MARGIN * (high - low), _PLACES)

    def shaded(law: Any) -> list[np.ndarray]:
        start, end = law.interval(0.95)
        return [0 * x, law.pdf(x), np.where((start <= x) & (x <= end), law.pdf(x), np.nan)]

    curves = {name: law and shaded(law) for name, law in _laws(exact, None).items()}
    data = problem.data[:: 1 + row_count(problem) // MOST_POINTS]
    return {"axis": "y_new", "data": data, "x": x, "curves": curves}


def _of_curve(problem: LinearRegression, exact: Any) -> Panel:
    frame, grid = regression_axis(problem, exact)
    laws = _laws(exact, design_matrix(problem, grid))
    levels = np.array([[0.025], [0.5], [0.975]])
    return {**frame, "curves": {name: law and law.ppf(levels) for name, law in laws.items()}}

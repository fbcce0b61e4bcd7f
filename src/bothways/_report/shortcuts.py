"""The table and the curves with which a page sets ML and MAP beside full Bayes. A report saves them."""

from typing import Any

import numpy as np
import pandas as pd

from bothways._core.text import with_enough_digits
from bothways._exact.interface import conjugate_view
from bothways._exact.shortcuts import METHODS, Shortcuts, shortcuts
from bothways._exact.solve import solve
from bothways._problems.data import row_count
from bothways._problems.gaussian import GaussianMean
from bothways._problems.regression import LinearRegression, design_matrix
from bothways._report.figures.panels import MOST_POINTS, Panel, regression_axis
from bothways._report.text import MOST_ROWS

_HEADINGS = ("ML", "MAP", "full Bayes")
_DENSITY_POINTS = 241
_DENSITY_MARGIN = 0.4  # A density is drawn past its central 95%, by this share of that interval's width.
_ROUNDING = 1e-12  # Estimates that differ by a smaller share are taken to be equal.
_NOTE = (
    "ML and MAP predict from one value of the parameters. Full Bayes averages over the posterior, and its "
    "estimate is the posterior mean. These figures are from solve, and not from the draws."
)


def side_by_side(problem: object) -> Panel:
    """Return the three answers for a Gaussian mean or a regression with data, and otherwise an empty dict.

    The result has a ``table`` of text, ``notes`` on it, and for a plot the name of its ``axis``, the ``data``
    and each method's ``curves``: a shaded band's lower edge, a line, and the band's upper edge, along ``x``.
    """
    if not isinstance(problem, GaussianMean | LinearRegression) or not row_count(problem):
        return {}
    exact = solve(problem)
    with np.errstate(all="ignore"):
        answers = shortcuts(problem)
        if isinstance(problem, GaussianMean):
            plot = _predictive_densities(problem, exact)
        else:
            plot = _predictive_bands(problem, exact)
        table = _table(answers)
    notes = [_NOTE, *answers.notes]
    if max(len(answers.estimates), len(answers.intervals)) > MOST_ROWS:
        notes.append(f"Up to {MOST_ROWS} estimates and intervals are shown; bothways.shortcuts gives all.")
    return {"table": table, "notes": notes, **plot}


def _table(answers: Shortcuts) -> list[list[str]]:
    """Return a heading and rows of text: the estimates, the predictive intervals, and any held-out scores."""
    rows = [["", *_HEADINGS]]
    for name, estimates in answers.estimates[:MOST_ROWS].iterrows():
        gap = estimates.max() - estimates.min()
        is_apart = gap > _ROUNDING * estimates.abs().max()
        rows.append([name, *(_number(value, gap if is_apart else 1) for value in estimates)])
    for name, ends in answers.intervals[:MOST_ROWS].iterrows():
        width = ends["Bayes", "upper"] - ends["Bayes", "lower"]
        cells = [_interval(ends[method], width / 10) for method in METHODS]
        rows.append([f"95% predictive interval of {name}", *cells])
    scores = answers.log_predictive_density
    if scores is not None:
        rows.append(["held-out mean log density (higher is better)", *(_number(log, 0) for log in scores)])
    return rows


def _interval(ends: pd.Series, scale: float) -> str:
    return "-" if ends.hasnans else " to ".join(_number(end, scale) for end in ends)


def _number(value: float, scale: float) -> str:
    """Return a number with enough digits to show a change of ``scale``, or a dash for NaN."""
    return "-" if np.isnan(value) else with_enough_digits(value, scale, least=4)


def _predictive_laws(exact: Any, inputs: np.ndarray | None) -> dict[str, Any]:
    """Return each method's law of a new observation; None for an ML estimate that is not unique."""
    family = conjugate_view(exact)
    by_ml = None if family.mle is None else family.observation(family.mle, inputs)
    laws = by_ml, family.observation(exact.map, inputs), family.predictive(inputs)
    return dict(zip(_HEADINGS, laws, strict=True))


def _predictive_densities(problem: GaussianMean, exact: Any) -> Panel:
    """Return the plot of each method's density of a new observation, with its central 95% shaded."""
    low, high = exact.predictive().interval(0.95)
    margin = _DENSITY_MARGIN * (high - low)
    x = np.linspace(low - margin, high + margin, _DENSITY_POINTS)

    def shaded(law: Any) -> list[np.ndarray]:
        start, end = law.interval(0.95)
        return [0 * x, law.pdf(x), np.where((start <= x) & (x <= end), law.pdf(x), np.nan)]

    laws = _predictive_laws(exact, None)
    curves = {name: None if law is None else shaded(law) for name, law in laws.items()}
    stride = 1 + row_count(problem) // MOST_POINTS
    return {"axis": "y_new", "data": problem.data[::stride], "x": x, "curves": curves}


def _predictive_bands(problem: LinearRegression, exact: Any) -> Panel:
    """Return the plot of each method's predictive median and central 95%, along a regression's axis."""
    axis_and_data, inputs = regression_axis(problem, exact)
    laws = _predictive_laws(exact, design_matrix(problem, inputs))
    levels = np.array([[0.025], [0.5], [0.975]])
    curves = {name: None if law is None else law.ppf(levels) for name, law in laws.items()}
    return {**axis_and_data, "curves": curves}

"""A report as a matplotlib figure."""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bothways._core.errors import unknown
from bothways._report.figures.graph import Drawing
from bothways._report.figures.marginals import POINTS_PER_BIN, is_part_of
from bothways._report.figures.panels import Panel
from bothways._report.figures.ranks import draw_ranks
from bothways._report.figures.style import EXACT, MAP, ML, PALE, SAMPLED, label, tidy
from bothways._report.text import SideNames, side_names, worst_first

if TYPE_CHECKING:
    from bothways._report.report import Report

_MOST_QUANTITIES = 14  # In the panel that shows the table.
_MOST_ON_LINEAR_AXIS = 100  # Observations. The estimates from more are drawn on a log scale.
# Lengths, in inches.
_WIDTH = 10
_ROW_HEIGHT = 3.2


def figure(
    report: "Report",
    panels: Sequence[Panel],
    new_figure: Callable[..., Figure],
    var_names: Sequence[str] | None = None,
) -> Figure:
    """Return a figure, made by ``new_figure``, with any graph across the top and other panels two to a row.

    ``panels`` are in JSON's types. With ``var_names`` they are the panels of those variables, and any that
    has none is shown by its rows of the report's table. Otherwise the table fills a gap, if there is one.
    """
    table = report.table if var_names is None else _rows_without_panels(report.table, panels, var_names)
    sides = side_names(report)
    graphs = [Drawing(panel["nodes"]) for panel in panels if panel["kind"] == "graph"]
    plots = [{**_with_arrays(panel), "sides": sides} for panel in panels if panel["kind"] != "graph"]
    if len(table):
        unit = report.settings.get("unit", "posterior sds")
        table_plot = {"kind": "table", "table": table, "sides": sides, "unit": unit}
        if var_names is not None:
            plots.append(table_plot)
        elif len(plots) % 2 or not plots:
            # It goes before the pairs of density and ECDF, which belong side by side.
            plots.insert(sum(plot["kind"] in ("regression", "path") for plot in plots), table_plot)
    pairs = [plots[start : start + 2] for start in range(0, len(plots), 2)]

    heights = [graph.size[1] + 0.25 + 0.15 * len(graph.title) for graph in graphs]
    heights += [_ROW_HEIGHT] * len(pairs)
    is_empty = not heights
    if is_empty:
        heights = [1]  # Room to say why.
    width = max([_WIDTH, *(graph.size[0] + 0.2 for graph in graphs)])
    result = new_figure(figsize=(width, sum(heights) + 0.5), layout="constrained")
    result.suptitle(f"{report.verdict.capitalize()} ({label(report.title, 90)})")
    rows = list(result.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0])
    if is_empty:
        reason = textwrap.fill(f"Nothing to plot: {label(report.reason, 300)}.", 110)
        rows[0].text(0.5, 0.5, reason, ha="center", va="center")
        return result

    for graph in graphs:
        graph.draw(rows.pop(0).subplots())
    for row, pair in zip(rows, pairs, strict=True):
        for axes, plot in zip(row.subplots(1, len(pair), squeeze=False)[0], pair, strict=True):
            _DRAW[plot["kind"]](axes, plot)
            tidy(axes)
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize=8, frameon=False)
    return result


def predictives(shortcuts: Panel, new_figure: Callable[..., Figure]) -> Figure:
    """Return the predictives of ML, MAP and full Bayes in a row, on the same scales.

    ``shortcuts`` is from ``side_by_side``. Its data are a regression's x and y, or else values alone.
    """
    result = new_figure(figsize=(_WIDTH, _ROW_HEIGHT), layout="constrained")
    x, data = np.array(shortcuts["x"], float), np.array(shortcuts["data"], float)
    is_regression = data.ndim == 2
    data_x, data_y = data if is_regression else (data, 0 * data)
    row = result.subplots(1, 3, sharex=True, sharey=True)
    for axes, colour, (name, curves) in zip(row, (ML, MAP, EXACT), shortcuts["curves"].items(), strict=True):
        if curves is None:
            axes.text(0.5, 0.9, "no unique estimate", ha="center", transform=axes.transAxes)
        else:
            low, middle, high = np.array(curves, float)
            axes.fill_between(x, low, high, color=colour, alpha=0.2, lw=0, label="95% predictive")
            axes.plot(x, middle, color=colour)
        axes.plot(data_x, data_y, "o", ms=3, color="black", label="data")
        axes.set(title=name, xlabel=shortcuts["axis"])
        tidy(axes)
        axes.locator_params(axis="x", nbins=5)
    row[0].set_ylabel("y" if is_regression else "predictive density")
    if is_regression:
        low, _, high = np.array(shortcuts["curves"]["full Bayes"], float)
        row[0].set_ylim(_y_limits(data_y, np.array([low, high])))
    row[-1].legend(fontsize=8, frameon=False)
    return result


def _with_arrays(panel: Panel) -> Panel:
    """Return a panel with its lists as arrays of floats, which undoes JSON's forms of NaN and infinity."""
    return {key: np.array(value, float) if isinstance(value, list) else value for key, value in panel.items()}


def _rows_without_panels(table: pd.DataFrame, panels: Sequence[Panel], names: Sequence[str]) -> pd.DataFrame:
    """Return the table's rows for those ``names`` that have no panel. Raise if one has no rows either."""
    is_kept = np.zeros(len(table), bool)
    for name in names:
        if any(is_part_of(panel["name"], name) for panel in panels):
            continue
        is_about_name = _is_about(table, name)
        if not is_about_name.any():
            raise unknown("variable", name, dict.fromkeys(table.variable), where="var_names")
        is_kept |= is_about_name.to_numpy()
    return table[is_kept]


def _is_about(table: pd.DataFrame, name: str) -> pd.Series:
    """Return whether each row of a table is about a variable, or about an element such as ``w[0]``."""
    variable = str(name).partition("[")[0]
    pattern = re.escape(str(name))
    is_about_element = (table.variable == variable) & table.index.str.contains(pattern)
    is_about = (table.variable == name) | is_about_element
    if is_about.any():
        return is_about
    # With no exact marginals, a variable has only rows of the joint, whose labels mention it as a word.
    return (table.variable == "joint") & table.index.str.contains(rf"(?<= ){pattern}(?=$|[ ,\[])")


def _draw_table(axes: Axes, panel: Panel) -> None:
    """Draw the worst quantities with error bars: as they are if all are probabilities, or else as errors."""
    table: pd.DataFrame = panel["table"]
    sides: SideNames = panel["sides"]
    rows = worst_first(table)[:_MOST_QUANTITIES]
    y = -np.arange(len(rows))
    half_widths = 2 * rows.mcse
    if table.index.str.startswith("P(").all():
        exact, sampled = rows.exact, rows.sampled
        axis = "probability"
    else:
        exact, sampled = np.zeros_like(y), rows.error
        axis = f"error, in {panel['unit']}"
        # The table does not hold each quantity's sd, but an error is a difference over that sd.
        half_widths = half_widths * (rows.error / (rows.sampled - rows.exact)).abs()
    caption = f"{sides.sampled} ± 2 MCSE"
    axes.errorbar(sampled, y, xerr=half_widths.fillna(0), fmt="o", ms=4, color=SAMPLED, label=caption)
    axes.plot(exact, y, "|", ms=11, mew=1.5, color=EXACT, label=sides.exact, zorder=3)
    axes.set_yticks(y, [label(name, 44) for name in rows.index])
    axes.set(xlabel=axis, ylabel="quantity, worst first")
    axes.locator_params(axis="x", nbins=5)


def _draw_density(axes: Axes, panel: Panel) -> None:
    """Draw a scalar's exact density over the histogram of its draws."""
    sides: SideNames = panel["sides"]
    edges = panel["x"][::POINTS_PER_BIN]
    axes.stairs(panel["sampled"], edges, fill=True, color=SAMPLED, alpha=0.6, label=sides.draws)
    axes.plot(panel["x"], panel["exact"], color=EXACT, label=sides.exact)
    # A density that is unbounded at one end would flatten all the rest, so the end bins do not count.
    top = max(panel["sampled"].max(), np.nanmax(panel["exact"][POINTS_PER_BIN:-POINTS_PER_BIN]))
    axes.set(xlabel=label(panel["name"]), ylabel="density", ylim=(0, 1.1 * top if 0 < top < np.inf else None))
    axes.locator_params(axis="x", nbins=5)


def _draw_ecdf(axes: Axes, panel: Panel) -> None:
    """Draw a scalar's ECDF less its exact CDF, in a band of Monte Carlo error."""
    sides: SideNames = panel["sides"]
    levels, band = panel["levels"], panel["band"]
    axes.fill_between(levels, -band, band, color=PALE, label="±3 MCSE, from the ESS")
    axes.axhline(0, color=EXACT, lw=1)
    axes.plot(levels, panel["gap"], color=SAMPLED, label=sides.draws)
    axes.set(xlabel=f"{sides.cdf} of {label(panel['name'])}", ylabel=f"ECDF − {sides.cdf}")


def _draw_regression(axes: Axes, panel: Panel) -> None:
    """Draw the data, the ML and MAP curves, and the exact and sampled predictive bands."""
    x = panel["x"]
    data_x, data_y = panel["data"]
    axes.fill_between(x, *panel["exact"], color=EXACT, alpha=0.2, lw=0, label="exact 95% predictive")
    # The label "_" keeps the band's second edge out of the legend.
    axes.plot(x, panel["sampled"].T, color=SAMPLED, lw=1, label=["sampled 95% predictive", "_"])
    if panel["ml"] is not None:
        axes.plot(x, panel["ml"], "--", color=ML, label="ML")
    axes.plot(x, panel["map"], color=MAP, label="MAP")
    axes.plot(data_x, data_y, "o", ms=3, color="black", label="data")
    axes.set(xlabel=panel["axis"], ylabel="y", ylim=_y_limits(data_y, panel["exact"]))


def _y_limits(y: np.ndarray, band: np.ndarray) -> tuple[float, float]:
    """Return limits that hold the data and most of a band, shaped (2, point), which may flare far out."""
    held = np.concatenate([y, *np.quantile(band, [0.15, 0.85], axis=1)])
    margin = 0.4 * np.ptp(held)
    return held.min() - margin, held.max() + margin


def _draw_path(axes: Axes, panel: Panel) -> None:
    """Draw one parameter's ML estimate and posterior as the data accumulate."""
    n = panel["n"]
    axes.fill_between(n, panel["lower"], panel["upper"], color=EXACT, alpha=0.2, lw=0, label="95% posterior")
    axes.plot(n, panel["Bayes"], color=EXACT, label="posterior mean")
    axes.plot(n, panel["ML"], "o--", ms=3, color=ML, label="ML")
    axes.set(xlabel="observations seen", ylabel=label(panel["name"]))
    if n[-1] > _MOST_ON_LINEAR_AXIS:
        axes.set_xscale("log")


_DRAW = {
    "table": _draw_table,
    "density": _draw_density,
    "ecdf": _draw_ecdf,
    "regression": _draw_regression,
    "path": _draw_path,
    "ranks": draw_ranks,
}

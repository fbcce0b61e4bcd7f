"""A report as a matplotlib figure."""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bothways._core.errors import BothwaysError, unknown
from bothways._report import saved
from bothways._report.figures.graph import Drawing
from bothways._report.figures.marginals import is_of
from bothways._report.figures.panels import Panel
from bothways._report.figures.ranks import draw_ranks
from bothways._report.figures.style import EXACT, MAP, ML, PALE, SAMPLED, label
from bothways._report.text import sides, worst_first

MOST_BARS = 14
_ROW = 3.2  # Inches.


def figure(
    report: Any, new_figure: Callable[..., Figure] = Figure, var_names: Sequence[str] | None = None
) -> Figure:
    """Any graph across the top, and the other panels two to a row."""
    shown, table = (report._panels, report.table) if var_names is None else _chosen(report, list(var_names))
    graphs = [Drawing(panel["nodes"]) for panel in shown if panel["kind"] == "graph"]
    panels = [{**panel, "sides": sides(report)} for panel in shown if panel["kind"] != "graph"]
    if len(table) and var_names is not None:
        panels.append({"kind": "table"})
    elif len(table) and (len(panels) % 2 or not panels):
        # Before the pairs of density and ECDF, which belong side by side.
        panels.insert(sum(panel["kind"] in ("regression", "path") for panel in panels), {"kind": "table"})
    heights = [graph.size[1] + 0.25 + 0.15 * len(graph.title) for graph in graphs] + [_ROW] * (
        (len(panels) + 1) // 2
    ) or [1]
    width = max([10, *(graph.size[0] + 0.2 for graph in graphs)])
    result = new_figure(figsize=(width, sum(heights) + 0.5), layout="constrained")
    result.suptitle(f"{report.verdict.capitalize()} ({label(report.title, 90)})")
    rows = list(result.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0])
    if not (graphs or panels):
        reason = textwrap.fill(f"Nothing to plot: {label(report.reason, 300)}.", 110)
        rows[0].text(0.5, 0.5, reason, ha="center", va="center")
    for graph in graphs:
        graph.draw(rows.pop(0).subplots())
    for row, start in zip(rows, range(0, len(panels), 2), strict=False):
        pair = panels[start : start + 2]
        for axes, panel in zip(row.subplots(1, len(pair), squeeze=False)[0], pair, strict=True):
            numbers = {key: np.array(v, float) if isinstance(v, list) else v for key, v in panel.items()}
            if panel["kind"] == "table":
                _table(axes, table, sides(report), report.settings.get("unit", "posterior sds"))
            else:
                _DRAW[panel["kind"]](axes, numbers)
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(labelsize=8)
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize=8, frameon=False)
    return result


def predictives(shortcuts: Panel, new_figure: Callable[..., Figure] = Figure) -> Figure:
    """Return the predictives of ML, MAP and full Bayes in a row, on the same scales."""
    result = new_figure(figsize=(10, _ROW), layout="constrained")
    x, data = np.array(shortcuts["x"], float), np.array(shortcuts["data"], float)
    row = result.subplots(1, 3, sharex=True, sharey=True)
    has_input = data.ndim == 2
    for axes, colour, (name, curves) in zip(row, (ML, MAP, EXACT), shortcuts["curves"].items(), strict=True):
        if curves is None:
            axes.text(0.5, 0.9, "no unique estimate", ha="center", transform=axes.transAxes)
        else:
            low, middle, high = np.array(curves, float)
            axes.fill_between(x, low, high, color=colour, alpha=0.2, lw=0, label="95% predictive")
            axes.plot(x, middle, color=colour)
        axes.plot(*(data if has_input else (data, 0 * data)), "o", ms=3, color="black", label="data")
        axes.set(title=name, xlabel=shortcuts["axis"])
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        axes.locator_params(axis="x", nbins=5)
    row[0].set_ylabel("y" if has_input else "predictive density")
    if has_input:
        row[0].set_ylim(_limits(data[1], np.array(shortcuts["curves"]["full Bayes"], float)[::2]))
    row[-1].legend(fontsize=8, frameon=False)
    return result


def _chosen(report: Any, names: list[str]) -> tuple[list[Panel], pd.DataFrame]:
    """The panels of some variables, and the table's rows for those that have none."""
    if not names:
        raise BothwaysError("var_names must list at least one variable")
    panels, table = saved.plain(report._make_marginals(names)), report.table
    kept = np.zeros(len(table), bool)
    for name in names:
        own = table.variable == str(name).partition("[")[0]
        rows = (table.variable == name) | (own & table.index.str.contains(re.escape(str(name))))
        if not rows.any():  # With no exact marginals, a variable has only rows of the joint.
            mentions = table.index.str.contains(rf"(?<= ){re.escape(str(name))}(?=$|[ ,\[])")
            rows = (table.variable == "joint") & mentions
        if not any(is_of(panel["name"], name) for panel in panels):
            if not rows.any():
                raise unknown("variable", name, dict.fromkeys(table.variable), where="var_names")
            kept |= rows.to_numpy()
    return panels, table[kept]


def _table(axes: Axes, table: pd.DataFrame, names: Sequence[str], unit: str) -> None:
    """Probabilities as they are, and any other mixture of quantities in posterior sds."""
    rows = worst_first(table)[:MOST_BARS]
    places = -np.arange(len(rows))
    if table.index.str.startswith("P(").all():
        exact, sampled, reach, axis = rows.exact, rows.sampled, 2 * rows.mcse, "probability"
    else:
        exact, sampled, axis = places * 0, rows.error, f"error, in {unit}"
        reach = 2 * rows.mcse * (rows.error / (rows.sampled - rows.exact)).abs()
    axes.errorbar(
        sampled, places, xerr=reach.fillna(0), fmt="o", ms=4, color=SAMPLED, label=f"{names[1]} ± 2 MCSE"
    )
    axes.plot(exact, places, "|", ms=11, mew=1.5, color=EXACT, label=names[0], zorder=3)
    axes.set_yticks(places, [label(name, 44) for name in rows.index])
    axes.set(xlabel=axis, ylabel="quantity, worst first")
    axes.locator_params(axis="x", nbins=5)


def _names(panel: Panel) -> tuple[str, str]:
    """Of the reference, and of the draws."""
    return panel["sides"][0], panel["sides"][1].replace("sampled", "draws")


def _density(axes: Axes, panel: Panel) -> None:
    reference, draws = _names(panel)
    axes.stairs(panel["sampled"], panel["x"][::5], fill=True, color=SAMPLED, alpha=0.6, label=draws)
    axes.plot(panel["x"], panel["exact"], color=EXACT, label=reference)
    # A density that is unbounded at one end would flatten all the rest.
    top = max(panel["sampled"].max(), np.nanmax(panel["exact"][5:-5]))
    axes.set(xlabel=label(panel["name"]), ylabel="density", ylim=(0, 1.1 * top if 0 < top < np.inf else None))
    axes.locator_params(axis="x", nbins=5)


def _ecdf(axes: Axes, panel: Panel) -> None:
    reference, draws = _names(panel)
    cdf = "exact CDF" if reference == "exact" else f"{reference}'s ECDF"
    axes.fill_between(
        panel["levels"], -panel["band"], panel["band"], color=PALE, label="±3 MCSE, from the ESS"
    )
    axes.axhline(0, color=EXACT, lw=1)
    axes.plot(panel["levels"], panel["gap"], color=SAMPLED, label=draws)
    axes.set(xlabel=f"{cdf} of {label(panel['name'])}", ylabel=f"ECDF − {cdf}")


def _regression(axes: Axes, panel: Panel) -> None:
    x, (at, y) = panel["x"], panel["data"]
    axes.fill_between(x, *panel["exact"], color=EXACT, alpha=0.2, lw=0, label="exact 95% predictive")
    axes.plot(x, panel["sampled"].T, color=SAMPLED, lw=1, label=["sampled 95% predictive", "_"])
    if panel["ml"] is not None:
        axes.plot(x, panel["ml"], "--", color=ML, label="ML")
    axes.plot(x, panel["map"], color=MAP, label="MAP")
    axes.plot(at, y, "o", ms=3, color="black", label="data")
    axes.set(xlabel=panel["axis"], ylabel="y", ylim=_limits(y, panel["exact"]))


def _limits(y: np.ndarray, band: np.ndarray) -> tuple[float, float]:
    """Return limits that hold the data and most of a band, which may flare far from them."""
    middle = np.concatenate([y, *np.quantile(band, [0.15, 0.85], axis=1)])
    margin = 0.4 * np.ptp(middle)
    return middle.min() - margin, middle.max() + margin


def _path(axes: Axes, panel: Panel) -> None:
    n = panel["n"]
    axes.fill_between(n, panel["lower"], panel["upper"], color=EXACT, alpha=0.2, lw=0, label="95% posterior")
    axes.plot(n, panel["Bayes"], color=EXACT, label="posterior mean")
    axes.plot(n, panel["ML"], "o--", ms=3, color=ML, label="ML")
    axes.set(xlabel="observations seen", ylabel=label(panel["name"]))
    if n[-1] > 100:
        axes.set_xscale("log")


_DRAW = {"density": _density, "ecdf": _ecdf, "regression": _regression, "path": _path, "ranks": draw_ranks}

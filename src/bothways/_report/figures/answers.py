"""The marginals of an exact answer as a figure: a density or bars for a scalar, and a forest for a vector."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bothways._core.errors import BothwaysError, listing
from bothways._core.marginal import Marginal
from bothways._core.text import resolved
from bothways._exact.summary import Entry
from bothways._report.figures.style import EXACT, label

Draw = Callable[[Axes, Entry], None]

_MOST_PANELS, _COLUMNS = 24, 3
_PANEL_WIDTH, _PANEL_HEIGHT, _FOREST_ROW, _FOREST_MARGIN = 3.4, 2.3, 0.16, 0.8  # Inches.
# A vector has a panel for each element up to the first of these sizes, and a labelled forest up to the
# second. Past that, its forest shows at most the third number of elements, evenly spaced.
_MOST_APART, _MOST_LABELLED, _MOST_IN_FOREST = 3, 30, 200
_FOREST_LEVELS = np.array([[0.025], [0.25], [0.5], [0.75], [0.975]])
# A density is drawn at so many places, and out to these tails unless that is this many times wider.
_PLACES, _FAR_TAIL, _WIDEST = 200, 0.001, 2.5
_MOST_BARS = 60
_RESOLUTION = 0.1  # The ends of an interval have the digits to show this share of its width.


def figure(entries: Sequence[Entry]) -> Figure:
    """Return a figure that belongs to pyplot, with the scalars first."""
    entries = sorted((each for each in entries if each.labels), key=lambda entry: len(entry.labels) > 1)
    panels = [panel for entry in entries for panel in _panels(entry)]
    if not panels:
        raise BothwaysError("the answer has no marginal to plot")
    panels, omitted = panels[:_MOST_PANELS], panels[_MOST_PANELS:]
    columns = min(len(panels), _COLUMNS)
    rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    heights = [max(_height(entry) for _, entry in row) for row in rows]
    result = pyplot.figure(figsize=(_PANEL_WIDTH * columns + 0.6, sum(heights) + 0.4), layout="constrained")
    grid = result.add_gridspec(len(rows), columns, height_ratios=heights)
    for place, (draw, entry) in enumerate(panels):
        axes = result.add_subplot(grid[divmod(place, columns)])
        with np.errstate(all="ignore"):
            draw(axes, entry)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    title = "Exact posterior"
    if omitted:
        names = listing(dict.fromkeys(entry.name for _, entry in omitted))
        title += f"\nChoose var_names to see {label(names, 80)}"
    result.suptitle(title, fontsize=11)
    return result


def _panels(entry: Entry) -> list[tuple[Draw, Entry]]:
    if entry.has_states:
        return [(_states, entry)]
    if len(entry.labels) > _MOST_APART:
        return [(_forest, entry)]
    draw = _bars if entry.marginal.discrete else _density
    return [
        (draw, replace(entry, labels=[name], marginal=entry.at(np.array([place]))))
        for place, name in enumerate(entry.labels)
    ]


def _height(entry: Entry) -> float:
    rows = len(entry.labels) if len(entry.labels) <= _MOST_LABELLED else 0
    return max(_PANEL_HEIGHT, _FOREST_MARGIN + _FOREST_ROW * rows)


def _ends(law: Marginal) -> tuple[float, float, float, float]:
    """Return the limits of a scalar's plot, and between them those of its central 95%."""
    lowest, low, high, highest = law.ppf(np.array([[_FAR_TAIL], [0.025], [0.975], [1 - _FAR_TAIL]]))[:, 0]
    margin = (_WIDEST - 1) / 2 * (high - low) if high > low else math.inf
    return max(lowest, low - margin), low, high, min(highest, high + margin)


def _density(axes: Axes, entry: Entry) -> None:
    start, low, high, stop = _ends(entry.marginal)
    if start < stop:
        # The slope of the cdf shows atoms and poles too, and the area under it is right.
        edges = np.linspace(start - (stop - start) / _PLACES, stop, _PLACES + 1)
        heights = np.diff(entry.marginal.cdf(edges[:, None])[:, 0]) / np.diff(edges)
        x = (edges[1:] + edges[:-1]) / 2
        axes.plot(x, heights, color=EXACT)
        axes.fill_between(x, heights, where=((low <= x) & (x <= high)).tolist(), color=EXACT, alpha=0.2, lw=0)
    else:
        axes.vlines(start, 0, 1, color=EXACT)
    axes.set(ylim=(0, None), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.set_title(label(entry.labels[0]), fontsize=10)
    ends = (resolved(end, _RESOLUTION * (high - low), least=3) for end in (low, high))
    axes.set_xlabel(f"95% from {' to '.join(ends)}", fontsize=8)


def _bars(axes: Axes, entry: Entry) -> None:
    law = entry.marginal
    values = np.unique(law.ppf(np.linspace(_FAR_TAIL, 1 - _FAR_TAIL, 1000)[:, None]))
    is_whole = (values % 1 == 0).all()
    if is_whole and np.ptp(values) < _MOST_BARS:
        values = np.arange(values[0], values[-1] + 1)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    chances = np.exp(law.log_density(values[:, None]))[:, 0]
    axes.vlines(values, 0, chances, color=EXACT, lw=min(6, 100 / len(values)))
    axes.set_ylim(0, None)
    axes.set_ylabel("probability", fontsize=8)
    axes.set_title(label(entry.labels[0]), fontsize=10)


def _states(axes: Axes, entry: Entry) -> None:
    axes.barh(np.arange(len(entry.labels)), entry.marginal.mean(), color=EXACT)
    _label_rows(axes, entry)
    axes.set_xlabel("probability", fontsize=8)


def _forest(axes: Axes, entry: Entry) -> None:
    size = len(entry.labels)
    places = np.arange(0, size, math.ceil(size / _MOST_IN_FOREST))
    lowest, low, median, high, highest = entry.at(places).ppf(_FOREST_LEVELS)
    width = min(1, 2 * _MOST_LABELLED / len(places))
    axes.hlines(places, lowest, highest, color=EXACT, lw=0.8 * width)
    axes.hlines(places, low, high, color=EXACT, lw=2.5 * width)
    axes.plot(median, places, "o", color="white", markeredgecolor=EXACT, markersize=3.5 * width)
    _label_rows(axes, entry)
    some = f" of {len(places)} elements in {size:,}" if len(places) < size else ""
    axes.set_xlabel(f"median, 50% and 95%{some}", fontsize=8)


def _label_rows(axes: Axes, entry: Entry) -> None:
    """Name the elements from the top down, or some of them if they are many."""
    size = len(entry.labels)
    ticks = range(0, size, 1 if size <= _MOST_LABELLED else math.ceil(size / 10))
    names = [entry.labels[tick].removeprefix(f"{entry.name}[") for tick in ticks]
    axes.set_yticks(ticks, [label(name.removesuffix("]"), 28) for name in names])
    axes.set_ylim(size - 0.4, -0.6)
    axes.set_title(label(entry.name), fontsize=10)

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
from bothways._core.text import with_enough_digits
from bothways._exact.summary import Entry
from bothways._report.figures.style import EXACT, label, tidy

DrawPanel = Callable[[Axes, Entry], None]

_MOST_PANELS = 24
_COLUMNS = 3
# Lengths, in inches.
_PANEL_WIDTH = 3.4
_PANEL_HEIGHT = 2.3
_FOREST_ROW = 0.16
_FOREST_MARGIN = 0.8
# How a vector is shown, by its number of elements.
_MOST_APART = 3  # Up to here, each element has a panel.
_MOST_LABELLED = 30  # Up to here, each has a label in a forest.
_MOST_IN_FOREST = 200  # Past this, a forest shows evenly spaced elements.
_FOREST_LEVELS = np.array([[0.025], [0.25], [0.5], [0.75], [0.975]])
_DENSITY_POINTS = 200
_JUST_BELOW = 1e-6  # The share of its width by which a curve starts early, to take in an atom at its start.
_FAR_TAIL = 0.001  # The probability that a scalar's plot leaves out on each side,
_WIDEST = 2.5  # unless the plot would then be over so many times as wide as the central 95%.
_MOST_BARS = 60  # Within so narrow a range, every integer has a bar.
_RESOLUTION = 0.1  # The ends of an interval have the digits to show this share of its width.


def figure(entries: Sequence[Entry]) -> Figure:
    """Return a figure of some marginals, with the scalars first. It belongs to pyplot."""
    entries = sorted((entry for entry in entries if entry.labels), key=lambda entry: len(entry.labels) > 1)
    panels = [panel for entry in entries for panel in _panels(entry)]
    if not panels:
        raise BothwaysError("the answer has no marginal to plot")
    panels, omitted = panels[:_MOST_PANELS], panels[_MOST_PANELS:]
    columns = min(len(panels), _COLUMNS)
    rows = [panels[start : start + columns] for start in range(0, len(panels), columns)]
    heights = [max(_height(entry) for _, entry in row) for row in rows]
    result = pyplot.figure(figsize=(_PANEL_WIDTH * columns + 0.6, sum(heights) + 0.4), layout="constrained")
    grid = result.add_gridspec(len(rows), columns, height_ratios=heights)
    for position, (draw, entry) in enumerate(panels):
        axes = result.add_subplot(grid[divmod(position, columns)])
        with np.errstate(all="ignore"):
            draw(axes, entry)
        tidy(axes)
    title = "Exact posterior"
    if omitted:
        names = listing(dict.fromkeys(entry.name for _, entry in omitted))
        title += f"\nChoose var_names to see {label(names, 80)}"
    result.suptitle(title, fontsize=11)
    return result


def _panels(entry: Entry) -> list[tuple[DrawPanel, Entry]]:
    """Return a variable's panels, each as the function that draws it and the elements that it shows."""
    if entry.has_states:
        return [(_draw_states, entry)]
    if len(entry.labels) > _MOST_APART:
        return [(_draw_forest, entry)]
    draw = _draw_bars if entry.marginal.discrete else _draw_density
    return [
        (draw, replace(entry, labels=[name], marginal=entry.at(np.array([index]))))
        for index, name in enumerate(entry.labels)
    ]


def _height(entry: Entry) -> float:
    """Return the height of a panel in inches, with room for a label on each row that has one."""
    rows = len(entry.labels) if len(entry.labels) <= _MOST_LABELLED else 0
    return max(_PANEL_HEIGHT, _FOREST_MARGIN + _FOREST_ROW * rows)


def _ends(law: Marginal) -> tuple[float, float, float, float]:
    """Return the start of a scalar's plot, the two ends of its central 95%, and the end of the plot."""
    lowest, low, high, highest = law.ppf(np.array([[_FAR_TAIL], [0.025], [0.975], [1 - _FAR_TAIL]]))[:, 0]
    margin = (_WIDEST - 1) / 2 * (high - low) if high > low else math.inf
    return max(lowest, low - margin), low, high, min(highest, high + margin)


def _draw_density(axes: Axes, entry: Entry) -> None:
    """Draw a continuous scalar's density with its central 95% shaded, or one line for a constant."""
    start, low, high, stop = _ends(entry.marginal)
    if start < stop:
        # The slope of the cdf shows atoms and poles too, and the area under it is right.
        edges = np.linspace(start - _JUST_BELOW * (stop - start), stop, _DENSITY_POINTS + 1)
        heights = np.diff(entry.marginal.cdf(edges[:, None])[:, 0]) / np.diff(edges)
        x = (edges[1:] + edges[:-1]) / 2
        axes.plot(x, heights, color=EXACT)
        axes.fill_between(x, heights, where=((low <= x) & (x <= high)).tolist(), color=EXACT, alpha=0.2, lw=0)
    else:
        axes.vlines(start, 0, 1, color=EXACT)
    axes.set(ylim=(0, None), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.set_title(label(entry.labels[0]), fontsize=10)
    ends = (with_enough_digits(end, _RESOLUTION * (high - low), least=3) for end in (low, high))
    axes.set_xlabel(f"95% from {' to '.join(ends)}", fontsize=8)


def _draw_bars(axes: Axes, entry: Entry) -> None:
    """Draw the probability of each likely value of a discrete scalar."""
    law = entry.marginal
    values = np.unique(law.ppf(np.linspace(_FAR_TAIL, 1 - _FAR_TAIL, 1000)[:, None]))
    is_integer = (values % 1 == 0).all()
    if is_integer and np.ptp(values) < _MOST_BARS:
        values = np.arange(values[0], values[-1] + 1)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    chances = np.exp(law.log_density(values[:, None]))[:, 0]
    axes.vlines(values, 0, chances, color=EXACT, lw=min(6, 100 / len(values)))
    axes.set_ylim(0, None)
    axes.set_ylabel("probability", fontsize=8)
    axes.set_title(label(entry.labels[0]), fontsize=10)


def _draw_states(axes: Axes, entry: Entry) -> None:
    """Draw a bar for the probability of each named state."""
    axes.barh(np.arange(len(entry.labels)), entry.marginal.mean(), color=EXACT)
    _label_rows(axes, entry)
    axes.set_xlabel("probability", fontsize=8)


def _draw_forest(axes: Axes, entry: Entry) -> None:
    """Draw a row for each element of a vector, with its median and its central 50% and 95%."""
    size = len(entry.labels)
    shown = np.arange(0, size, math.ceil(size / _MOST_IN_FOREST))
    lowest, low, median, high, highest = entry.at(shown).ppf(_FOREST_LEVELS)
    thickness = min(1, 2 * _MOST_LABELLED / len(shown))
    axes.hlines(shown, lowest, highest, color=EXACT, lw=0.8 * thickness)
    axes.hlines(shown, low, high, color=EXACT, lw=2.5 * thickness)
    axes.plot(median, shown, "o", color="white", markeredgecolor=EXACT, markersize=3.5 * thickness)
    _label_rows(axes, entry)
    caption = "median, 50% and 95%"
    if len(shown) < size:
        caption += f" of {len(shown)} elements in {size:,}"
    axes.set_xlabel(caption, fontsize=8)


def _label_rows(axes: Axes, entry: Entry) -> None:
    """Name the elements from the top down, or some of them if they are many."""
    size = len(entry.labels)
    ticks = range(0, size, 1 if size <= _MOST_LABELLED else math.ceil(size / 10))
    names = [entry.labels[tick].removeprefix(f"{entry.name}[") for tick in ticks]
    axes.set_yticks(ticks, [label(name.removesuffix("]"), 28) for name in names])
    axes.set_ylim(size - 0.4, -0.6)
    axes.set_title(label(entry.name), fontsize=10)

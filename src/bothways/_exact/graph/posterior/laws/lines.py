"""A grid's points as lines along each axis, and the choice of the axis to slice along."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bothways._exact.graph.grids import PANEL_NODES, PANEL_SIZE

# An axis along which the function turns, with more than this share of the mass, has its merit scaled down.
MIN_TURNING_SHARE = 1e-9
TURNING_PENALTY = 0.8
MAX_NUMBER = 2**62  # A larger one may overflow.


@dataclass(frozen=True, eq=False)
class Axis:
    """The points of a grid, line after line.

    Attributes
    ----------
    order
        The points' positions in the grid's arrays.
    is_joined
        Whether each point in that order and the next are neighbours, on one line and in one panel.
    node
        Each point's place in its panel, in that order. It is None if the axis is evenly spaced.
    """

    order: np.ndarray
    is_joined: np.ndarray
    node: np.ndarray | None

    def steps(self, values: np.ndarray) -> np.ndarray:
        """Return the change in a function from each point to the next, or NaN if they are not joined."""
        ordered = values.take(self.order)
        steps = ordered[1:] - ordered[:-1]
        return np.where(self.is_joined & np.isfinite(steps), steps, np.nan)

    def merit(self, weights: np.ndarray, values: np.ndarray) -> float:
        """Return a score for how much, and how steadily, a function changes along the lines."""
        steps, weights = self.steps(values), self._step_weights(weights)
        penalty = TURNING_PENALTY if _has_turns(steps, weights) else 1
        return float(np.nansum(np.sqrt(np.abs(steps)) * weights)) * penalty

    def has_turns(self, weights: np.ndarray, values: np.ndarray) -> bool:
        """Return whether a function has a peak or a trough along the lines, where there is any mass."""
        return _has_turns(self.steps(values), self._step_weights(weights))

    def sharp_turn_weight(self, weights: np.ndarray, values: np.ndarray, min_bend: float) -> float:
        """Return the weight of the points where a function turns, with at least some second difference."""
        steps = self.steps(values)
        is_sharp = (np.sign(steps[:-1]) != np.sign(steps[1:])) & (np.abs(np.diff(steps)) > min_bend)
        return float(weights[self.order][1:-1] @ is_sharp)

    def unevenness(self, weights: np.ndarray, values: np.ndarray) -> float:
        """Return a score for how far a function is from linear along the lines."""
        slopes = self.steps(values)
        if self.node is not None:
            slopes = slopes / np.diff(PANEL_NODES[self.node])
        bends = np.abs(np.diff(slopes)) / (np.abs(slopes[:-1]) + np.abs(slopes[1:]))
        return float(np.nansum(bends * np.sqrt(weights[self.order][1:-1])))

    def _step_weights(self, weights: np.ndarray) -> np.ndarray:
        ordered = weights[self.order]
        return np.sqrt(ordered[:-1] * ordered[1:])


class Lines:
    """The lines of a grid. ``index`` is shaped (point, axis), and points of two sheets share no line."""

    def __init__(self, index: np.ndarray, sheet: np.ndarray, is_panel: Sequence[bool]) -> None:
        self.axes = []
        sheets, columns = np.unique(sheet, return_inverse=True)[1], list(index.T.astype(np.int64))
        for axis, has_panels in zip(range(index.shape[1]), is_panel, strict=True):
            numbers = _numbered(sheets, [*columns[:axis], *columns[axis + 1 :], columns[axis]])
            order = np.argsort(numbers)
            is_joined = np.diff(numbers[order]) == 1
            node = None
            if has_panels:
                node = (index[order, axis] % PANEL_SIZE).astype(np.int8)
                is_joined &= node[1:] > 0
            self.axes.append(Axis(order.astype(np.int32), is_joined, node))

    def steepest(self, weights: np.ndarray, values: np.ndarray) -> Axis:
        """Return the axis along which a function changes most, and most steadily."""
        if len(self.axes) == 1:
            return self.axes[0]
        return max(self.axes, key=lambda axis: axis.merit(weights, values))

    def squared_steps(self, values: np.ndarray) -> np.ndarray:
        """Return, at each point, the squared change in a function over one spacing, summed over the axes."""
        total = np.zeros(len(values))
        for axis in self.axes:
            steps = np.abs(axis.steps(values))
            before, after = np.append(np.nan, steps), np.append(steps, np.nan)
            # A harmonic mean is smooth where the function is, and makes little of a jump.
            means = 2 / (1 / before + 1 / after)
            total[axis.order] += np.where(np.isnan(means), 0, means) ** 2
        return total


def _has_turns(steps: np.ndarray, weights: np.ndarray) -> bool:
    signs = np.sign(steps)
    return bool(weights[1:] @ (signs[:-1] * signs[1:] < 0) > MIN_TURNING_SHARE * weights.sum())


def _numbered(numbers: np.ndarray, columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return a number for each row, which sorts by some natural numbers and then by some columns of integers.

    Two rows have consecutive numbers only if they differ by 1 in the last column, and in nothing else.
    """
    for column in columns:
        digits = column - column.min(initial=0)
        base = int(digits.max(initial=0)) + 2
        if int(numbers.max(initial=0)) * base > MAX_NUMBER:
            numbers = np.unique(numbers, return_inverse=True)[1]
        numbers = numbers * base + digits
    return numbers

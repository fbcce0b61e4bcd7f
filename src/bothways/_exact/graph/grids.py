"""Weighted points that stand for a posterior, how finely they are laid, and paths into the tails beyond."""

from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from numpy.polynomial import legendre

from bothways._exact.graph.expr.nodes import Node, Values

# Every step is given this input, so that a step inside another is refined along with it.
RESOLUTION = Node("input", (), (3,), is_integer=True)

# Along a panel axis, the points are those of a Gauss-Legendre rule on each of a row of intervals.
PANEL_SIZE = 8
PANEL_NODES = (legendre.leggauss(PANEL_SIZE)[0] + 1) / 2  # On the unit interval.
PANEL_WEIGHTS = legendre.leggauss(PANEL_SIZE)[1] / 2


@dataclass(frozen=True)
class Resolution:
    """How finely to integrate.

    Attributes
    ----------
    level
        Each level is finer than the last.
    extra_depth
        How many times the points have been asked to reach farther into the tails.
    dimension
        Of the product of several steps' points, if that is wanted. Each must then be coarser.
    """

    level: int = 0
    extra_depth: int = 0
    dimension: int = 0

    @classmethod
    def of(cls, values: Values) -> Self:
        return cls(*values[RESOLUTION].ravel().tolist())

    @property
    def values(self) -> Values:
        return {RESOLUTION: np.array([[astuple(self)]])}


@dataclass(frozen=True, eq=False)
class Points:
    """Weighted points. Every array has a row for each.

    Attributes
    ----------
    values
        Coordinates, shaped (point, 1, ...).
    log_weights
        They sum to 1 over the points of one parent.
    parent
        The point of the remaining variables that each was made at.
    sheet, index
        Points of one sheet lie on one smooth grid, with an integer along each axis. Along a panel axis,
        that is ``PANEL_SIZE`` times the panel's number plus the node's. Any other axis is evenly spaced.
    is_panel
        For each axis.
    edge_weight
        Zero but where the points stop short of the support. There, about how many times the point's own
        weight lies beyond it.
    is_rough
        Whether the density has a kink or a jump between points, so that errors fall slowly and erratically.
    hidden_mass
        A bound on mass that may be misplaced although finer points would not show it.
    """

    values: Values
    log_weights: np.ndarray
    parent: np.ndarray
    sheet: np.ndarray
    index: np.ndarray
    is_panel: tuple[bool, ...]
    edge_weight: np.ndarray
    is_rough: bool = False
    hidden_mass: float = 0.0

    def __len__(self) -> int:
        return len(self.log_weights)


@dataclass(frozen=True, eq=False)
class Rays:
    """Paths into the tails, or towards a point where a function may have a pole. Arrays are (ray, stage).

    Attributes
    ----------
    values
        Coordinates, shaped (ray * stage, 1, ...).
    distances
        How far along each stage lies, on a logarithmic scale.
    log_masses
        The log posterior mass for a unit of that distance. NaN where it cannot be trusted.
    """

    values: Values
    distances: np.ndarray
    log_masses: np.ndarray

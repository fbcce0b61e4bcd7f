"""Weighted points that stand for a posterior, how finely they are laid, and paths into the tails beyond."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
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

# The most continuous axes that points may have. The tables below go by that number, from 0.
MAX_DIMENSION = 5
# The spacing of evenly spaced points at level 0, in posterior sds, and by how much each level divides it.
_FIRST_SPACING = (1.0, 0.5, 0.7, 1.0, 1.25, 1.35)
SHRINKAGE = (1.33, 2.0, 1.5, 1.35, 1.25, 1.2)
# How many nats the weight falls before the points stop, and by how much extra depth multiplies that.
_FIRST_DEPTH = (32.0, 36.0, 25.0, 15.0, 12.0, 11.5)
_DEEPENING = (1.6, 1.6, 1.5, 1.25, 1.15, 1.1)
MAX_DEPTH = 650.0  # Beyond this, weights underflow.
_PRIMES = np.array([2, 3, 5, 7, 11, 13, 17, 19, 23, 29])

# A random step has so many independent replicates, each with so many points at level 0. A level doubles them.
REPLICATES, FIRST_COUNT = 64, 128

_ARRAYS = ("log_weights", "parent", "sheet", "index", "edge_weight")
# Odd, and larger than any one step's sheets, so that pairs of sheets get different numbers modulo 2^64.
_SHEET_MULTIPLIER = 2**25 + 35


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

    def spacing(self, dimension: int) -> float:
        """Return the distance between evenly spaced points, in posterior sds."""
        dimension = max(dimension, self.dimension)
        return _FIRST_SPACING[dimension] / SHRINKAGE[dimension] ** self.level

    def depth(self, dimension: int) -> float:
        """Return how many nats below the heaviest point the points stop."""
        dimension = max(dimension, self.dimension)
        depth = (_FIRST_DEPTH[dimension] + self.level) * _DEEPENING[dimension] ** self.extra_depth
        return min(depth, MAX_DEPTH)

    def offsets(self, dimension: int, first_axis: int = 0) -> np.ndarray:
        """Return a share of the spacing for each axis. No two levels share a plane, nor so their errors."""
        primes = _PRIMES[(first_axis + np.arange(dimension)) % len(_PRIMES)]
        return np.sqrt(primes) * (self.level + 1) % 1


@dataclass(frozen=True, eq=False)
class WeightedPoints:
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

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        values = {node: value[rows] for node, value in self.values.items()}
        arrays = {name: getattr(self, name)[rows] for name in _ARRAYS}
        return replace(self, values=values, **arrays)

    @classmethod
    def single(cls) -> Self:
        """Return the one point of no variables."""
        nowhere = np.zeros(1, int)
        return cls({}, np.zeros(1), nowhere, nowhere, np.zeros((1, 0), int), (), np.zeros(1))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of several sets of points of the same variables."""
        values = {node: np.concatenate([part.values[node] for part in parts]) for node in parts[0].values}
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS}
        return replace(parts[0], values=values, **arrays)  # type: ignore[arg-type]

    def paired(self, other: Self) -> Self:
        """Return points of both sets' variables, row by row. They keep this set's parents."""
        return type(self)(
            {**self.values, **other.values},
            self.log_weights + other.log_weights,
            parent=self.parent,
            sheet=self.sheet * _SHEET_MULTIPLIER + other.sheet,
            index=np.hstack([self.index, other.index]),
            is_panel=self.is_panel + other.is_panel,
            edge_weight=self.edge_weight + other.edge_weight,
            is_rough=self.is_rough or other.is_rough,
            hidden_mass=self.hidden_mass + other.hidden_mass,
        )


@dataclass(frozen=True, eq=False)
class GroupPoints:
    """Weighted nodes of each of many independent groups, at some points of the remaining variables.

    Attributes
    ----------
    rows
        Which of a conditional's points they are.
    values
        Coordinates, shaped (point, node, ...).
    log_weights, edge_weights
        Shaped (point, node, group), and as in ``WeightedPoints``. Each group's weights sum to 1.
    errors
        Shaped (point,): the most mass that a group may misplace, where its rule could not be made finer.
    index, is_panel
        As in ``WeightedPoints``, and the same for every point, group and axis.
        The index is shaped (node, axis).
    """

    rows: np.ndarray
    values: Values
    log_weights: np.ndarray
    edge_weights: np.ndarray
    errors: np.ndarray
    index: np.ndarray
    is_panel: bool


@dataclass(frozen=True, eq=False)
class WeightedDraws:
    """Some points of a random step. Every array has a row for each.

    Attributes
    ----------
    values
        Coordinates, shaped (point, 1, ...).
    log_weights
        Over all of a replicate's points, the mean weight is the integral.
    replicates
        The one that each belongs to.
    log_lost
        About the total weight of the points that are left out because their density is NaN.
    work
        Of weighing one point.
    """

    values: Values
    log_weights: np.ndarray
    replicates: np.ndarray
    log_lost: float
    work: float

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(
            {node: np.concatenate([part.values[node] for part in parts]) for node in parts[0].values},
            np.concatenate([part.log_weights for part in parts]),
            np.concatenate([part.replicates for part in parts]),
            np.logaddexp.reduce([part.log_lost for part in parts]),
            parts[0].work,
        )


@dataclass(frozen=True, eq=False)
class Strays:
    """Weighted draws from the components of a mixture, some of which a grid may have missed.

    Attributes
    ----------
    values
        Coordinates, shaped (point, 1, ...).
    log_weights
        The part of the integral that each stands for, shaped (point,).
    """

    values: Values
    log_weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Rays:
    """Paths from the mode into the tails. Arrays are shaped (ray, stage).

    Attributes
    ----------
    values
        Coordinates, shaped (ray * stage, 1, ...).
    distances
        How far along each stage lies, on a logarithmic scale.
    log_masses
        Roughly, the log share of the posterior's mass in a unit of that distance. NaN where it cannot be
        trusted.
    log_shares
        The log share of a random step's points that fall there. None for a grid, which follows the mass.
    strays
        Of the components that no ray need cross.
    """

    values: Values
    distances: np.ndarray
    log_masses: np.ndarray
    log_shares: np.ndarray | None = None
    strays: Strays | None = None

"""Intervals with a Gauss-Legendre rule on each, and the log density as the polynomial through its nodes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial import legendre

from bothways._exact.graph.grids import PANEL_NODES, PANEL_SIZE, PANEL_WEIGHTS

_TO_COEFFICIENTS = np.linalg.inv(legendre.legvander(2 * PANEL_NODES - 1, PANEL_SIZE - 1))
# For quantiles, the log density is taken to be linear over each of so many equal parts of a panel.
_PARTS = 64
# A place whose density is this many nats above its panel's polynomial lies in a peak that was missed.
_SURPRISE = 1.0


@dataclass(frozen=True, eq=False)
class LinePanels:
    """The panels are in rising order. ``logs`` is shaped (panel, node), and is -inf where it is unknown."""

    low: np.ndarray
    high: np.ndarray
    logs: np.ndarray

    @classmethod
    def evaluated(
        cls, density: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray
    ) -> Self:
        logs = density(within(low, high, PANEL_NODES).ravel()).reshape(-1, PANEL_SIZE)
        return cls(low, high, np.where(np.isnan(logs), -np.inf, logs))

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.low[rows], self.high[rows], self.logs[rows])

    @property
    def places(self) -> np.ndarray:
        return within(self.low, self.high, PANEL_NODES)

    @cached_property
    def log_weights(self) -> np.ndarray:
        return self.logs + np.log((self.high - self.low)[:, None] * PANEL_WEIGHTS)

    @cached_property
    def log_masses(self) -> np.ndarray:
        return np.logaddexp.reduce(self.log_weights, axis=1)

    @cached_property
    def log_total(self) -> float:
        return float(np.logaddexp.reduce(self.log_masses))

    def locate(self, places: np.ndarray) -> np.ndarray:
        """Return the panel that holds each place, or -1."""
        rows = np.searchsorted(self.low, places, "right") - 1
        return np.where(places <= self.high[rows], rows, -1)

    def interpolate(self, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return the polynomials of some panels, each at one place. NaN if a node is not finite."""
        shares = (places - self.low[rows]) / (self.high - self.low)[rows]
        tops = self.logs.max(axis=1)
        coefficients = (self.logs - tops[:, None]) @ _TO_COEFFICIENTS.T
        return tops[rows] + legendre.legval(2 * shares - 1, coefficients[rows].T, tensor=False)

    def holds(self, places: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """Return whether the panels account for a log density of these values at these places."""
        rows = self.locate(places)
        expected = self.interpolate(rows, places)
        expected = np.where(np.isnan(expected), self.logs.max(axis=1)[rows], expected)
        return (rows >= 0) & (logs < expected + _SURPRISE)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        starts, widths, rises, below = self._parts
        part = np.clip(np.searchsorted(below, levels, "right") - 1, 0, len(starts) - 1)
        shares = np.clip(np.nan_to_num((levels - below[part]) / np.diff(below)[part]), 0, 1)
        tilted = np.log1p(shares * np.expm1(rises[part])) / rises[part]
        return starts[part] + widths[part] * np.where(np.isfinite(tilted), tilted, shares)

    @cached_property
    def _parts(self) -> tuple[np.ndarray, ...]:
        """Of each heavy part: its start and width, the rise of its log density, and the cdf before it."""
        ends = within(self.low, self.high, np.linspace(0, 1, 2 * _PARTS + 1))
        logs = self.interpolate(np.arange(len(self)).repeat(ends.shape[1]), ends.ravel()).reshape(ends.shape)
        # A panel that has no polynomial holds next to no mass, and keeps that at its highest node.
        is_nearest = np.abs(np.linspace(0, 1, ends.shape[1]) - PANEL_NODES[self.logs.argmax(axis=1), None])
        logs = np.where(np.isfinite(logs), logs, np.where(is_nearest < 1 / _PARTS, 0, -np.inf))
        heights = np.exp(logs - logs.max(axis=1, keepdims=True))
        masses = heights[:, :-1:2] + 4 * heights[:, 1::2] + heights[:, 2::2]  # Simpson's rule.
        masses *= (np.exp(self.log_masses - self.log_total) / masses.sum(axis=1))[:, None]
        has_mass = masses > 0
        starts, widths, rises = ends[:, :-1:2], np.diff(ends[:, ::2]), np.diff(logs[:, ::2])
        below = np.append(0, np.cumsum(masses[has_mass]))
        return starts[has_mass], widths[has_mass], rises[has_mass], below / below[-1]


def within(low: np.ndarray, high: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the places at some shares of each interval, shaped (interval, share)."""
    return np.clip(low[:, None] + (high - low)[:, None] * shares, low[:, None], high[:, None])

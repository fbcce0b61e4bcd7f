"""Gauss-Legendre panels for groups of one coordinate, whatever the shape of their densities.

The panels cover what a survey found, and end at its marks. Each is also tried just inside its two ends. Its
error is its width times the misfit of its polynomial there, which a kink or a jump anywhere in it disturbs.
Every group then splits its own worst panels, until the errors are small enough.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from bothways._exact.graph.grids import PANEL_NODES, PANEL_SIZE, PANEL_WEIGHTS
from bothways._exact.graph.methods.grouped.density import GroupDensity, chunks
from bothways._exact.graph.methods.grouped.survey import STRETCH, GroupSurvey

_NEAR_ENDS = np.array([2e-11, 1 - 2e-11])
# The first panels are equally wide out to about this distance, and wider beyond.
_EVEN_DISTANCE = 4.0
# Two marks that are nearer than this are one.
_SAME_MARK = 1e-10
# Each round splits up to so many panels of each group: as many as have this share of its tolerance.
_MOST_SPLIT, _WORTH_SPLITTING = 6, 0.3
_MOST_ROUNDS, _MOST_PANELS = 40, 240
# The misfits make rounding look up to this many times larger.
_ROUNDING_GAIN = 8.0
# Past the survey's last place, the mass is taken to go on undiminished for this distance.
_PAST_THE_END = 20.0
# An end is open, and not an edge of the support, if the density there is this many nats under the mass.
_OPEN_DEPTH = 15.0
# A quantile is found on so many cells of its panel, in each of which the density is taken to be exponential.
_CELLS = 48
# In a panel, the log density is taken to lie between so many nats under its highest node and over it.
_BELOW_TOP, _ABOVE_TOP = 60.0, 2.0
# The most numbers in one array.
_NUMBERS = 2**19


def _interpolation(shares: np.ndarray) -> np.ndarray:
    """Return the matrix from values at a panel's nodes to those at some shares of its width."""
    degree = PANEL_SIZE - 1
    return legendre.legvander(2 * shares - 1, degree) @ np.linalg.inv(
        legendre.legvander(2 * PANEL_NODES - 1, degree)
    )


# From the density at the nodes and near the ends, to the mean and to the misfit at each end.
_SUMS = np.block([[PANEL_WEIGHTS, np.zeros(2)], [_interpolation(_NEAR_ENDS), -np.eye(2)]])
_TO_CELLS = _interpolation(np.linspace(0, 1, 2 * _CELLS + 1))


@dataclass(frozen=True, eq=False)
class GroupPanels:
    """Arrays are shaped (point, panel or 1, group). Panels of no width fill up.

    Attributes
    ----------
    centres, widths
        Of the peak. *Distances* are from it, on the survey's scale.
    log_unit
        That of the ``masses``.
    lows, highs
        The distances of the panels' ends, in rising order.
    errors
        Relative, and shaped (point, group).
    """

    density: GroupDensity
    centres: np.ndarray
    widths: np.ndarray
    log_unit: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    masses: np.ndarray
    errors: np.ndarray

    @classmethod
    def fitted(
        cls, density: GroupDensity, survey: GroupSurvey, tolerances: np.ndarray, depth: float, count: int
    ) -> Self:
        """Return panels whose errors at each point add up to about its tolerance.

        They start as ``count`` panels and those of the marks, and stop ``depth`` nats below the peak.
        """
        centres, widths = survey.peaks.centres[:, None, :, 0], survey.peaks.widths[:, None, :, 0]
        nothing = np.zeros(centres.shape)
        panels = cls(density, centres, widths, nothing, nothing, nothing, nothing, nothing[:, 0])
        distances = panels._distances(survey.places)
        logs = survey.logs + panels._log_slopes(distances)
        log_unit = np.nan_to_num(logs.max(axis=1, keepdims=True), neginf=0, posinf=np.nan)
        low, high, beyond = _covered(distances, np.exp(logs - log_unit), depth)
        ends = _first_ends(low, high, panels._distances(survey.marks), count)
        panels = replace(panels, log_unit=log_unit, lows=ends[:, :-1], highs=ends[:, 1:])
        allowed = tolerances + _ROUNDING_GAIN * survey.peaks.rounding.sum(axis=1)
        panels = panels._refined(np.flatnonzero(~survey.peaks.is_lost), beyond, allowed)
        errors = np.where(survey.peaks.is_lost[:, None], np.inf, panels.errors + survey.peaks.rounding)
        return replace(panels, errors=np.where((survey.logs == -np.inf).all(axis=1), 0, errors))

    @property
    def log_integrals(self) -> np.ndarray:
        return np.log(self.masses.sum(axis=1)) + self.log_unit[:, 0]

    def nodes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the places, their log weights, and the edge weights, each shaped (point, node, group)."""
        distances = _inside(self.lows, self.highs, PANEL_NODES)
        log_weights = np.log(_inside(0 * self.lows, self.highs - self.lows, PANEL_WEIGHTS)) + self._logs(
            distances
        )
        log_weights -= np.log(self.masses.sum(axis=1, keepdims=True))
        # Beyond each end lies about a unit of distance at the density of the outermost node.
        spans, edge_weights = self.highs - self.lows, np.zeros(distances.shape)
        last = np.maximum((spans > 0).sum(axis=1, keepdims=True), 1) - 1
        for panel, node in ((0 * last, 0), (last, PANEL_SIZE - 1)):
            weights = np.take_along_axis(spans, panel, 1) * PANEL_WEIGHTS[node]
            is_open = (
                np.take_along_axis(log_weights, panel * PANEL_SIZE + node, 1) - np.log(weights) < -_OPEN_DEPTH
            )
            np.put_along_axis(
                edge_weights, panel * PANEL_SIZE + node, np.where(is_open, STRETCH / weights, 0), 1
            )
        return self._places(distances), log_weights, edge_weights

    def quantiles(self, scores: np.ndarray) -> np.ndarray:
        """Return the quantiles at normal scores. Both are shaped (point, probe, group)."""
        results = np.empty(scores.shape)
        for some in chunks(scores.shape[1], scores[:, 0].size * 2 * _CELLS, 4 * _NUMBERS):
            results[:, some] = self._quantiles(scores[:, some])
        return results

    def ceilings(self, places: np.ndarray) -> np.ndarray:
        """Return the most log density that the panels account for, at places shaped (point, probe, group)."""
        distances, last = self._distances(places), (self.highs > self.lows).sum(axis=1, keepdims=True) - 1
        panel = np.clip((distances[:, :, None] >= self.highs[:, None]).sum(axis=2), 0, np.maximum(last, 0))
        lows, highs = (np.take_along_axis(ends, panel, 1) for ends in (self.lows, self.highs))
        shares = np.append(PANEL_NODES, _NEAR_ENDS)
        logs = self._logs(_inside(lows, highs, shares)).reshape(len(lows), -1, len(shares), lows.shape[2])
        tops = np.select(
            [distances < lows, distances > highs], [logs[:, :, -2], logs[:, :, -1]], logs.max(axis=2)
        )
        return np.maximum(tops, -10 * _BELOW_TOP) + _ABOVE_TOP + self.log_unit - self._log_slopes(distances)

    def _refined(self, rows: np.ndarray, beyond: np.ndarray, allowed: np.ndarray) -> Self:
        """Split some points' panels until the errors are allowed. ``beyond`` is the mass outside them all."""
        table = np.array([self.lows, self.highs, *self._measure(self.lows, self.highs)])
        groups = table.shape[3]
        for _ in range(_MOST_ROUNDS):
            shares = table[3, rows] / table[2, rows].sum(axis=1, keepdims=True)
            is_open = shares.sum(axis=(1, 2)) > allowed[rows]
            rows, shares = rows[is_open], shares[is_open]
            if not len(rows) or table.shape[2] >= _MOST_PANELS:
                break
            worth = (shares > _WORTH_SPLITTING * allowed[rows, None, None] / groups).sum(axis=1).mean()
            worst = np.argsort(-shares, axis=1)[:, : int(np.clip(np.ceil(worth), 1, _MOST_SPLIT))]
            places = rows[:, None, None], worst, np.arange(groups)
            lows, highs = table[0][places], table[1][places]
            lows, highs = np.hstack([lows, (lows + highs) / 2]), np.hstack([(lows + highs) / 2, highs])
            left, right = np.split(np.array([lows, highs, *self[rows]._measure(lows, highs)]), 2, axis=2)
            table[:, *places] = left
            table = np.concatenate([table, np.zeros((4, len(allowed), *right.shape[2:]))], axis=2)
            table[:, rows, -right.shape[2] :] = right
        order = np.argsort(np.where(table[1] > table[0], table[0], np.inf), axis=1)
        lows, highs, masses, errors = np.take_along_axis(table, order[None], 2)
        is_empty, end = ~(highs > lows), highs.max(axis=1, keepdims=True)
        lows, highs = np.where(is_empty, end, lows), np.where(is_empty, end, highs)
        # A peak that is narrower than the spacing of doubles looks like a plateau one double wide.
        ends = self._places(lows), self._places(highs)
        errors += masses * np.fmin(np.spacing(np.abs(ends[0])) / (ends[1] - ends[0]), 1)
        errors = (errors.sum(axis=1) + beyond) / masses.sum(axis=1)
        return replace(self, lows=lows, highs=highs, masses=masses, errors=errors)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(field[rows] for field in vars(self).values()))

    def _measure(self, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mass of some panels, and its error."""
        heights = np.exp(self._logs(_inside(lows, highs, np.append(PANEL_NODES, _NEAR_ENDS))))
        sums = _SUMS @ heights.reshape(*lows.shape[:2], -1, lows.shape[2])
        return (highs - lows) * sums[:, :, 0], (highs - lows) * np.abs(sums[:, :, 1:]).mean(axis=2)

    def _quantiles(self, scores: np.ndarray) -> np.ndarray:
        """Work inward from the nearer end, so that a far tail keeps its digits."""
        is_upper, last = scores > 0, self.masses.shape[1] - 1
        masses = np.where(is_upper[:, :, None], self.masses[:, None, ::-1], self.masses[:, None])
        panel, share = _located(masses, special.ndtr(-np.abs(scores)))
        lows, highs = (
            np.take_along_axis(x, np.where(is_upper, last - panel, panel), 1) for x in (self.lows, self.highs)
        )
        outer, inner = np.where(is_upper, [highs, lows], [lows, highs])
        logs = self._logs(_inside(outer, inner, PANEL_NODES)).reshape(*panel.shape[:2], PANEL_SIZE, -1)
        logs = np.fmax(logs - logs.max(axis=2, keepdims=True), -_BELOW_TOP)
        logs = np.minimum(_TO_CELLS @ logs, _ABOVE_TOP)
        heights = np.exp(logs)
        cell, share = _located(heights[:, :, :-1:2] + 4 * heights[:, :, 1::2] + heights[:, :, 2::2], share)
        slopes = np.take_along_axis(np.diff(logs[:, :, ::2], axis=2), cell[:, :, None], 2)[:, :, 0]
        share = np.where(slopes == 0, share, np.log1p(share * np.expm1(slopes)) / slopes)
        return self._places(outer + (inner - outer) * (cell + share) / _CELLS)

    def _logs(self, distances: np.ndarray) -> np.ndarray:
        """Return the log density of the distance, in the unit."""
        return self.density(self._places(distances)[..., None]) + self._log_slopes(distances) - self.log_unit

    def _places(self, distances: np.ndarray) -> np.ndarray:
        return self.centres + STRETCH * self.widths * np.sinh(distances / STRETCH)

    def _distances(self, places: np.ndarray) -> np.ndarray:
        return STRETCH * np.arcsinh((places - self.centres) / (STRETCH * self.widths))

    def _log_slopes(self, distances: np.ndarray) -> np.ndarray:
        return np.log(self.widths * np.cosh(distances / STRETCH))


def _inside(lows: np.ndarray, highs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return some shares of the way through each panel, shaped (point, panel * share, group)."""
    inside = lows[:, :, None] + (highs - lows)[:, :, None] * shares[:, None]
    return inside.reshape(len(lows), -1, lows.shape[2])


def _located(masses: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cell in which each share of the mass is reached, and the share of that cell.

    The masses are shaped (point, probe, cell, group), and the rest (point, probe, group).
    """
    totals = masses.cumsum(axis=2)
    wanted = (shares * totals[:, :, -1])[:, :, None]
    cell = np.minimum((totals < wanted).sum(axis=2, keepdims=True), masses.shape[2] - 1)
    mass, total = (np.take_along_axis(each, cell, 2) for each in (masses, totals))
    return cell[:, :, 0], np.clip(1 - (total - wanted) / mass, 0, 1)[:, :, 0]


def _covered(distances: np.ndarray, heights: np.ndarray, depth: float) -> tuple[np.ndarray, ...]:
    """Return the ends of the stretch that has mass, and a bound on the mass outside it."""
    is_high, last = heights > np.exp(-depth), distances.shape[1] - 1
    first = np.maximum(is_high.argmax(axis=1) - 1, 0)[:, None]
    final = np.minimum(last - is_high[:, ::-1].argmax(axis=1) + 1, last)[:, None]
    low, high = np.take_along_axis(distances, first, 1), np.take_along_axis(distances, final, 1)
    cells = np.diff(distances, axis=1) * np.maximum(heights[:, 1:], heights[:, :-1])
    is_outside = (distances[:, 1:] <= low) | (distances[:, :-1] >= high)
    return low, high, (cells * is_outside).sum(axis=1) + _PAST_THE_END * (heights[:, 0] + heights[:, -1])


def _first_ends(low: np.ndarray, high: np.ndarray, marks: np.ndarray, count: int) -> np.ndarray:
    """Return the ends of so many panels between two distances, and of more at the marks, in rising order."""
    first, last = np.arcsinh(np.array([low, high]) / _EVEN_DISTANCE)
    even = _EVEN_DISTANCE * np.sinh(first + (last - first) * np.arange(1, count)[:, None] / count)
    ends = np.sort(np.hstack([low, even, np.fmin(np.maximum(marks, low), high), high]), axis=1)
    is_repeat = np.diff(ends, axis=1, prepend=-np.inf) < _SAME_MARK
    ends = np.sort(np.where(is_repeat | (ends > high - _SAME_MARK), high, ends), axis=1)
    return ends[:, : int((ends < high).sum(axis=1).max(initial=1)) + 1]

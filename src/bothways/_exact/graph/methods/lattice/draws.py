"""Continuous draws from a posterior that lattices cover, by rejection.

Each point of a lattice is the centre of a cell. In it, the proposal's log density is the plane that touches
the posterior's or, beside a jump, the highest level nearby. Proposals are accepted by the ratio of the exact
density to theirs, so the draws do not depend on how fine the lattice is.

Reference: Caffo, Booth and Davison, "Empirical supremum rejection sampling" (2002), Biometrika 89(4).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bothways._exact.graph.methods.lattice.growth import Lattice, keys_of

# A cell is smooth if its second differences are under this many times a standard normal's, and this much
# more.
_MOST_BEND, _BEND_SLACK = 3, 0.3
# Cells this many nats below the heaviest are not worth a cautious proposal.
_LIGHT = 14
# The bound on the ratio is the least that leaves only this share of the mass above it.
_EXCESS = 1e-4
# The first round of proposals assumes this rate of acceptance, and no round is larger than this.
_FIRST_ACCEPTANCE, _MOST_PROPOSED, _FEWEST_PROPOSED = 0.8, 2**17, 32


@dataclass(frozen=True)
class _Cells:
    """The proposal in each cell of a lattice: its log weight at the centre, and its slope along each axis."""

    index: np.ndarray
    levels: np.ndarray
    slopes: np.ndarray

    @property
    def log_masses(self) -> np.ndarray:
        sizes = np.abs(self.slopes)
        return self.levels + (sizes / 2 + np.log(special.exprel(-sizes))).sum(axis=1)


class LatticeSampler:
    def __init__(self, lattices: list[Lattice]) -> None:
        self._lattices, self._cells = lattices, [_cells(lattice) for lattice in lattices]
        log_masses = [cells.log_masses for cells in self._cells]
        self._starts = np.cumsum([0, *map(len, log_masses)])
        self._below = np.cumsum(special.softmax(np.concatenate(log_masses)))

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return independent draws in PyMC's coordinates, shaped (draw, axis)."""
        points, ratios, thresholds = np.zeros((0, self._lattices[0].dimension)), np.zeros(0), np.zeros(0)
        is_accepted, acceptance = np.zeros(0, bool), _FIRST_ACCEPTANCE
        while (missing := count - is_accepted.sum()) > 0:
            size = int(min(missing / acceptance + _FEWEST_PROPOSED, _MOST_PROPOSED))
            new_points, new_ratios = self._propose(rng, size)
            points, ratios = np.vstack([points, new_points]), np.append(ratios, new_ratios)
            thresholds = np.append(thresholds, rng.random(size))
            self._lattices[0].box.integrand.budget.hold(3 * points.size, "drawing from a lattice")
            is_accepted = thresholds * _bound(ratios) < ratios
            acceptance = (is_accepted.sum() + 1) / (len(ratios) + 1)
        return points[is_accepted][:count]

    def _propose(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return proposals, and the ratio of the posterior's density to theirs."""
        chosen = np.searchsorted(self._below[:-1], rng.random(count))
        uniforms = rng.random((count, self._lattices[0].dimension))
        points, ratios = np.empty(uniforms.shape), np.empty(count)
        for lattice, cells, start in zip(self._lattices, self._cells, self._starts, strict=False):
            rows = np.flatnonzero((start <= chosen) & (chosen < start + len(cells.levels)))
            cell = chosen[rows] - start
            slopes = cells.slopes[cell]
            tilted = np.log1p(uniforms[rows] * np.expm1(slopes)) / slopes
            shifts = np.where(np.isfinite(tilted), tilted, uniforms[rows]) - 0.5
            logs, points[rows] = lattice.log_weights_at(cells.index[cell] + shifts)
            ratios[rows] = np.exp(logs - cells.levels[cell] - (slopes * shifts).sum(axis=1))
        return points, np.nan_to_num(ratios)


def _bound(ratios: np.ndarray) -> float:
    ordered = -np.sort(-ratios)
    excess = np.cumsum(ordered) - ordered * np.arange(1, len(ordered) + 1)
    return float(ordered[np.searchsorted(excess, _EXCESS * ordered.sum(), "right") - 1])


def _cells(lattice: Lattice) -> _Cells:
    index, units = lattice.index, np.eye(lattice.dimension, dtype=int)
    centres = np.nan_to_num(lattice.log_weights, nan=-np.inf, neginf=-np.inf)
    rows = np.array([[lattice.rows.find(index + sign * unit) for unit in units] for sign in (-1, 1)])
    before, after = np.where(rows < 0, np.nan, centres[rows]).transpose(0, 2, 1)  # Each (point, axis).
    rises = np.array([centres[:, None] - before, after - centres[:, None]])
    bends = np.nan_to_num(rises[1] - rises[0], nan=0, posinf=np.inf, neginf=-np.inf)
    # At the rim of the lattice there is a neighbour on one side at most.
    slopes = np.nan_to_num(np.where(np.isnan(rises).any(axis=0), np.fmax(*rises), rises.mean(axis=0)))
    highest = np.fmax(centres, np.fmax.reduce(np.fmax(before, after), axis=1))
    is_beside_edge = np.isinf(rises).any(axis=(0, 2)) | (centres == -np.inf)
    # A smooth tail may bend sharply too, but then it bends down, and the plane stays above it.
    is_sharp = bends.max(axis=1) > _MOST_BEND * lattice.spacing**2 + _BEND_SLACK
    is_sharp &= highest > lattice.top - _LIGHT
    planes = centres + np.maximum(bends, 0).sum(axis=1) / 8
    is_wild = is_beside_edge | (planes + np.abs(slopes).sum(axis=1) / 2 > highest + lattice.dimension)
    is_level = is_wild | is_sharp
    cells = _Cells(index, np.where(is_level, highest, planes), np.where(is_level[:, None], 0.0, slopes))
    return _widened(cells, (is_beside_edge | is_sharp) & (centres > lattice.top - _LIGHT))


def _widened(cells: _Cells, is_at_break: np.ndarray) -> _Cells:
    """Return the cells, with each that touches a break, even at a corner, level and as high as that."""
    index, levels = cells.index[is_at_break], cells.levels[is_at_break]
    for unit in np.eye(index.shape[1], dtype=int):
        index, levels = np.vstack([index - unit, index, index + unit]), np.tile(levels, 3)
        order = np.argsort(-levels)
        kept = order[np.unique(keys_of(index[order]), return_index=True)[1]]
        index, levels = index[kept], levels[kept]
    every = _Cells(
        np.vstack([index, cells.index]),
        np.append(levels, cells.levels),
        np.vstack([np.zeros(index.shape), cells.slopes]),
    )
    order = np.argsort(-every.levels, kind="stable")
    kept = order[np.unique(keys_of(every.index[order]), return_index=True)[1]]
    kept = kept[every.levels[kept] > -np.inf]
    return _Cells(every.index[kept], every.levels[kept], every.slopes[kept])

"""The groups' posterior, at a batch of points of the variables that remain."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Values
from bothways._exact.graph.grids import MAX_DIMENSION, GroupPoints, Resolution
from bothways._exact.graph.methods.grouped.density import GroupDensity, chunks
from bothways._exact.graph.methods.grouped.grid import FittedGrids, fit_grids
from bothways._exact.graph.methods.grouped.panels import GroupPanels
from bothways._exact.graph.methods.grouped.peaks import ASTRONOMICAL, Peaks, find_peaks
from bothways._exact.graph.methods.grouped.survey import survey
from bothways._exact.graph.protocol import Conditional

# The integral at a point is unknown if one group's relative error stays above this.
_MOST_ERROR = 0.2
# Panels are fitted for so many terms of the density at once.
_PANEL_TERMS = 2**12
# There are so many panels at first. Those for marginals start with more at each level.
_FIRST_PANELS, _MORE_PANELS = 8, 2
# Panels stop this many nats below the tolerance of one group.
_DEPTH_MARGIN = 3.0
# For marginals, the tolerance of one group at level 0, what each level multiplies it by, and the least.
_MARGINAL_TOLERANCE, _TIGHTENING, _LEAST_TOLERANCE = 2e-5, 0.1, 1e-11
# Only the tolerance makes a grid finer. Panels multiply anyway, so under other variables theirs stops here.
_LEAST_PANEL_TOLERANCE = 1e-6
# Past a grid's rim, the density is taken to be at least this many nats under the peak.
_PAST_RIM = 5.0
# Rays start this many sds from the peak, and end at this many.
_NEAREST, _FARTHEST = 0.5, 1e13
# The most tolerance of one group's panels, if draws are made from them.
_DRAW_TOLERANCE = 1e-6
# A point is low if its integral is this many nats under the highest, and this many more for each group.
_LOW, _LOW_PER_GROUP = 50.0, 0.1
# Its tolerance is then this, times the square of how many times lower it is, but at most this for each group.
_LOW_TOLERANCE, _LOWEST = 1e-3, 3e-3
_NORMAL_VOLUME = np.log(2 * np.pi) / 2
# The errors at so many points are kept, if the scope has no more than so many numbers.
_MOST_REMEMBERED, _LARGEST_KEY = 2**18, 32


@dataclass(eq=False)
class GroupCache:
    """What a step keeps of the points that it has been asked about.

    Attributes
    ----------
    errors
        By the bytes of the scope's values. Each marginal asks for them again.
    highest
        Of the log integrals that were accurate.
    """

    errors: dict[bytes, float] = field(default_factory=dict)
    highest: float = -np.inf


class GroupPosterior(Conditional):
    """Each point takes a grid if its densities are proved to have one smooth peak and that is enough.

    Parameters
    ----------
    tolerance
        Of the sum of the groups' relative errors.
    is_split
        Whether the log normaliser has a column for each group, and a last for the terms that are in none.
    """

    def __init__(
        self, density: GroupDensity, tolerance: float, record: GroupCache, *, is_split: bool
    ) -> None:
        self._density, self._graph, self._resolution = density, density.graph, Resolution.of(density.known)
        self._tolerance, self._record, self._is_split = tolerance, record, is_split
        self._is_root = len(density.graph.scope) == 1
        self._quantiles: dict[bytes, np.ndarray] = {}
        self._fits: dict[tuple[bytes, tuple[float, ...]], FittedGrids] = {}

    @property
    def log_normaliser(self) -> np.ndarray:
        logs = self._integrals[0]
        return logs if self._is_split else nodes.total([logs[:, None]])

    @property
    def error(self) -> np.ndarray:
        known = [self._record.errors.get(key) for key in self._keys]
        return self._integrals[1] if None in known or not known else np.array(known)

    @property
    def leeway(self) -> np.ndarray:
        """Two rules are compared, and neither has more error than this one or than the tolerance."""
        return 2 * (self.error + self._tolerance)

    @property
    def typical(self) -> Values:
        return self._graph.values(self._peaks.centres[:, None])

    def sample(self, rng: np.random.Generator, count: int) -> Values:
        tolerances = np.full(len(self._density), self._tolerance)
        fit = self._fit(tolerances, self._resolution)
        draws = np.full((len(self._density), count, *self._graph.is_filler.shape), np.nan)
        for number, grid in enumerate(fit.grids):
            if len(rows := np.flatnonzero(self._is_gridded(fit) & (fit.chosen == number))):
                draws[rows] = grid.sample(self._density[rows], self._peaks[rows], rng, count)
        tolerances = np.minimum(tolerances, _DRAW_TOLERANCE * self._graph.count)
        for rows, panels in self._panels(~self._is_gridded(fit), tolerances, self._resolution):
            draws[rows] = panels.quantiles(rng.normal(size=(len(rows), *draws.shape[1:3])))[..., None]
        return self._graph.values(draws)

    def log_density(self, values: Values) -> np.ndarray:
        return self.group_log_densities(values).sum(axis=2)

    def group_log_densities(self, values: Values) -> np.ndarray:
        """The integrals are found anew on other nodes, and the density is cut down where those saw none."""
        places = self._graph.places(values)
        places = np.broadcast_to(places, (len(self._density), *places.shape[1:]))
        logs, tolerances = self._density(places), np.full(len(places), self._tolerance)
        resolution = replace(self._resolution, level=self._resolution.level + 1)
        fit = self._fit(tolerances, resolution)
        logs[self._peaks.is_lost] = np.nan
        if len(rows := np.flatnonzero(self._is_gridded(fit) & (fit.chosen >= 0))):
            peaks, radii = self._peaks[rows], np.array([grid.radius for grid in fit.grids])[fit.chosen[rows]]
            ceilings = peaks.heights[:, None] - _PAST_RIM
            is_outside = peaks.distances(places[rows]) > radii[:, None, None]
            logs[rows] = np.where(is_outside, np.minimum(logs[rows], ceilings), logs[rows])
            logs[rows] -= fit.log_integrals[rows, None]
        for rows, panels in self._panels(~self._is_gridded(fit), tolerances, resolution):
            logs[rows] = np.minimum(logs[rows], panels.ceilings(places[rows, ..., 0]))
            logs[rows] -= panels.log_integrals[:, None]
        return logs - self._graph.log_filler(places)

    def transport(
        self, values: Values, sources: tuple[Node, ...], elements: np.ndarray, normals: np.ndarray
    ) -> np.ndarray:
        if self._graph.dimension > 1:
            raise Intractable("it is a function of several groups that each have several coordinates")
        starts = np.cumsum([0, *(node.size for node in self._graph.inputs)])
        first = dict(zip(self._graph.inputs, starts, strict=False))
        groups = self._graph.slots[np.concatenate([first[s] + np.arange(s.size) for s in sources])[elements]]
        columns = []
        for group, scores in zip(groups, np.moveaxis(normals, 2, 0), strict=True):
            if (scores == scores[:1]).all():  # A lattice repeats its numbers.
                distinct, back = np.unique(scores[0], return_inverse=True)
                columns.append(self._quantiles_at(distinct[None])[:, back, group])
            else:
                columns.append(self._quantiles_at(scores)[..., group])
        return np.stack(columns, axis=2)

    def group_points(self) -> Iterator[GroupPoints]:
        graph = self._graph
        if not graph.members.is_concave or (graph.dimension == 1 and self._is_root):
            for rows, panels in self._marginal_panels:
                places, logs, edge_weights = panels.nodes()
                values, index = graph.values(places[..., None]), np.arange(logs.shape[1])[:, None]
                errors = _unmet(panels.errors, self._panel_tolerances[rows])
                yield GroupPoints(rows, values, logs, edge_weights, errors, index, is_panel=True)
            return
        depth = self._resolution.depth(0 if graph.dimension == 1 else MAX_DIMENSION)
        offsets, tolerances = tuple(self._resolution.offsets(graph.dimension)), self._marginal_tolerances
        fit = fit_grids(
            self._density, self._peaks, tolerances, offsets, depth=depth, level=self._resolution.level
        )
        for number, (grid, (tried, logs)) in enumerate(zip(fit.grids, fit.logs, strict=True)):
            if len(rows := tried[is_kept := fit.chosen[tried] == number]):
                logs = logs[is_kept] + grid.log_weights[:, None]
                logs += (self._peaks.log_volumes - fit.log_integrals)[rows, None]
                values = graph.values(self._peaks[rows].places(grid.scores))
                edge_weights = np.broadcast_to(grid.edge_weights[:, None], logs.shape)
                errors = _unmet(fit.errors[rows], tolerances[rows])
                yield GroupPoints(rows, values, logs, edge_weights, errors, grid.index, is_panel=False)

    def group_rays(self, step: float) -> tuple[Values, np.ndarray]:
        dimension, radii = self._graph.dimension, np.exp(np.arange(np.log(_NEAREST), np.log(_FARTHEST), step))
        directions = np.array([each for each in product((-1, 0, 1), repeat=dimension) if any(each)])
        places = self._peaks.places((directions[:, None] * radii[:, None]).reshape(-1, dimension))
        logs = self._density(places).reshape(len(places), len(directions), len(radii), -1)
        logs += dimension * np.log(radii)[:, None]
        return self._graph.values(places), logs - logs.max(axis=(1, 2), keepdims=True)

    @cached_property
    def _peaks(self) -> Peaks:
        return find_peaks(self._density)

    @cached_property
    def _keys(self) -> list[bytes]:
        """Of each point in the record, unless the scope is too large to keep."""
        if sum(node.size for node in self._graph.scope) > _LARGEST_KEY:
            return []
        columns = [nodes.rows(self._density.known[node], len(self._density)) for node in self._graph.scope]
        return [row.tobytes() for row in np.hstack(columns, dtype=float)]

    @cached_property
    def _integrals(self) -> tuple[np.ndarray, np.ndarray]:
        """The log integrals, shaped (point, group + 1), and the relative error of their product."""
        peaks, record = self._peaks, self._record
        terms = self._graph.rest({**self._density.known, **self._graph.values(peaks.centres[:, None])})
        rest = np.broadcast_to(nodes.total(terms), (len(self._density), 1))
        # A search tries many points that are far too low to matter, and it needs only their rough heights.
        rough = (peaks.heights + peaks.log_volumes + self._graph.dimension * _NORMAL_VOLUME).sum(axis=1)
        depths = (record.highest - rough - rest[:, 0]) / (_LOW + _LOW_PER_GROUP * self._graph.count)
        is_low = np.isfinite(depths) & (depths > 1) & (not self._resolution.level) & (not self._is_split)
        tolerances = np.where(is_low, np.minimum(_LOW_TOLERANCE * depths**2, _LOWEST * self._graph.count), 0)
        tolerances = np.maximum(tolerances, self._tolerance)
        fit = self._fit(tolerances, self._resolution)
        logs, errors = fit.log_integrals.copy(), fit.errors + peaks.rounding
        for rows, panels in self._panels(~self._is_gridded(fit), tolerances, self._resolution):
            logs[rows], errors[rows] = panels.log_integrals, panels.errors
        is_known = (
            (errors < _MOST_ERROR) & ~peaks.is_lost[:, None] & ~(np.isfinite(logs) & (logs < -ASTRONOMICAL))
        )
        logs = np.hstack([np.where(is_known, logs, np.nan), rest])
        errors = np.where(is_known.all(axis=1), errors.sum(axis=1), np.inf)
        record.highest = np.fmax.reduce(logs.sum(axis=1)[errors < _LOW_TOLERANCE], initial=record.highest)
        if len(record.errors) < _MOST_REMEMBERED:
            record.errors.update(zip(self._keys, errors.tolist(), strict=False))
        return logs, errors

    def _fit(self, tolerances: np.ndarray, resolution: Resolution) -> FittedGrids:
        if not self._graph.members.is_concave:
            return FittedGrids.unmet(*self._peaks.heights.shape)
        offsets = tuple(resolution.offsets(self._graph.dimension))
        if (key := (tolerances.tobytes(), offsets)) not in self._fits:
            self._fits[key] = fit_grids(self._density, self._peaks, tolerances, offsets)
        return self._fits[key]

    def _is_gridded(self, fit: FittedGrids) -> np.ndarray:
        """Return which points take no panels."""
        return fit.is_good | self._peaks.is_lost | (self._graph.dimension > 1)

    def _panels(
        self, is_wanted: np.ndarray, tolerances: np.ndarray, resolution: Resolution, depth: float = 0
    ) -> Iterator[tuple[np.ndarray, GroupPanels]]:
        """Yield some of the wanted points at a time, and their panels."""
        wanted, count = (
            np.flatnonzero(is_wanted),
            _FIRST_PANELS + resolution.level * (_MORE_PANELS if depth else 1),
        )
        for rows in (wanted[some] for some in chunks(len(wanted), self._graph.width, _PANEL_TERMS)):
            density, nats = (
                self._density[rows],
                np.log(self._graph.count / tolerances[rows].min()) + _DEPTH_MARGIN,
            )
            found = survey(density, self._peaks[rows])
            yield rows, GroupPanels.fitted(density, found, tolerances[rows], max(depth, nats), count)

    @property
    def _marginal_tolerances(self) -> np.ndarray:
        of_one = max(_MARGINAL_TOLERANCE * _TIGHTENING**self._resolution.level, _LEAST_TOLERANCE)
        return np.full(len(self._density), of_one * self._graph.count)

    @property
    def _panel_tolerances(self) -> np.ndarray:
        least = 0 if self._is_root else _LEAST_PANEL_TOLERANCE * self._graph.count
        return np.maximum(self._marginal_tolerances, least)

    @cached_property
    def _marginal_panels(self) -> list[tuple[np.ndarray, GroupPanels]]:
        everywhere, resolution = np.ones(len(self._density), bool), self._resolution
        return list(self._panels(everywhere, self._panel_tolerances, resolution, resolution.depth(0)))

    def _quantiles_at(self, scores: np.ndarray) -> np.ndarray:
        """Return the quantiles, shaped (point, probe, group), at scores shaped (point or 1, probe)."""
        if (key := scores.tobytes()) not in self._quantiles:
            shape = (len(self._density), scores.shape[1], self._graph.count)
            quantiles = self._quantiles[key] = np.empty(shape)
            for rows, panels in self._marginal_panels:
                quantiles[rows] = panels.quantiles(np.broadcast_to(scores[..., None], shape)[rows])
        return self._quantiles[key]


def _unmet(errors: np.ndarray, tolerances: np.ndarray) -> np.ndarray:
    """Return the worst of some errors shaped (point, group), at each point whose tolerance they pass."""
    return np.where(errors.sum(axis=1) <= tolerances, 0, np.fmin(errors.max(axis=1), 1))

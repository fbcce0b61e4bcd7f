"""The trapezoid rule around one smooth peak, in one to three dimensions.

The error of the rule is taken to be that of its subgrids, which are twice as coarse, plus the mass past its
rim. On a smooth density the first is far more than the true error, and at a cliff it is about twice.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np

from bothways._exact.graph.methods.grouped.density import GroupDensity, chunks
from bothways._exact.graph.methods.grouped.peaks import Peaks

# Nodes spread out exponentially past about this many sds, for the sake of a skewed density's long side.
_STRETCH = 4.0
# The most nodes, by the number of dimensions, and the most that are cheaper than panels.
_MOST_BEFORE_PANELS = 150
_MOST_NODES = {1: 1_000, 2: 8_000, 3: 60_000}
# The mass past the rim is taken to be that of a band this wide inside it, in sds.
_RIM_WIDTH = 0.5
# A grid is made for this share of the tolerance, and for this share of the points that the last one failed.
_AIM, _SERVED = 0.3, 0.7
# Each grid's spacing shrinks, or its radius grows, by a factor between these.
_LEAST_CHANGE, _MOST_CHANGE = 1.08, 1.7
# The grids of marginals take every second power of this as a spacing, and the next level takes the others.
# Two levels that shared a spacing would share their error of interpolation, and their difference hide it.
_LEVEL_RATIO = 1.1
# The most numbers in one array.
_NUMBERS = 2**17
# A batch of at least so many points starts from the grid that its median point needs.
_LED_BATCH = 24
# Draws are proposed from Student's t. Between nodes, the ratio of the densities may be this much higher for
# each axis. Each round proposes so many more than it needs.
_DEGREES, _BETWEEN_NODES, _SPARE_PROPOSALS = 4, 1.1, 4


@dataclass(frozen=True)
class Grid:
    """Evenly spaced nodes in a ball, whose radius is in sds. ``offsets`` are shares of the spacing."""

    spacing: float
    radius: float
    offsets: tuple[float, ...]

    @classmethod
    def for_normal(cls, tolerance: float, offsets: tuple[float, ...]) -> "Grid":
        """Return a grid that is about enough for a normal density."""
        nats = np.log(2 * len(offsets) / min(tolerance, 0.01))
        return cls(np.pi / np.sqrt(2.4 * nats), np.sqrt(2 * nats) + 0.3 * len(offsets), offsets)

    def at_level(self, level: int) -> "Grid":
        """Return the next finer grid whose spacing no grid of a neighbouring level has."""
        power = np.floor(np.round(np.log(self.spacing) / np.log(_LEVEL_RATIO), 9))
        return replace(self, spacing=_LEVEL_RATIO ** (power - (power + level) % 2))

    @cached_property
    def index(self) -> np.ndarray:
        """Shaped (node, axis)."""
        side = int(_STRETCH * np.arcsinh(self.radius / _STRETCH) / self.spacing) + 2
        index = np.indices([2 * side] * len(self.offsets)).reshape(len(self.offsets), -1).T - side
        return index[self._is_inside(index)]

    @cached_property
    def scores(self) -> np.ndarray:
        return self._scores(self.index)

    @cached_property
    def log_weights(self) -> np.ndarray:
        return np.log(self.spacing * np.hypot(1, self.scores / _STRETCH)).sum(axis=1)

    @cached_property
    def edge_weights(self) -> np.ndarray:
        """How many times each node's own weight lies beyond it."""
        outward = np.eye(len(self.offsets), dtype=int) * np.where(self.scores < 0, -1, 1)[:, None]
        return ~self._is_inside(self.index[:, None] + outward).all(axis=1) * _RIM_WIDTH / self.spacing

    def integrate(self, density: GroupDensity, peaks: Peaks, known: np.ndarray | None) -> np.ndarray:
        """Return the log integrals, and their relative errors from the spacing and from the rim.

        The result is shaped (3, point, group). ``known`` may hold the log density at the nodes.
        """
        parities = np.array(list(product((0, 1), repeat=len(self.offsets))))
        sums = np.vstack([self.edge_weights, 1 - 2 * (parities @ self.index.T % 2)]) * np.exp(
            self.log_weights
        )
        results = np.empty((3, *peaks.heights.shape))
        for rows in chunks(len(density), len(self.index) * peaks.centres[0].size, _NUMBERS):
            logs = density[rows](peaks[rows].places(self.scores)) if known is None else known[rows]
            logs = logs - peaks.heights[rows, None]
            rim, total, *aliases = (sums @ np.exp(logs, out=logs)).swapaxes(0, 1)
            results[:, rows] = np.log(total), np.abs(aliases).sum(axis=0) / total, rim / total
        results[0] += peaks.heights + peaks.log_volumes
        return results

    def sample(self, density: GroupDensity, peaks: Peaks, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return independent draws by rejection, as places. They are NaN where the density is not finite."""
        points, groups, dimension = peaks.centres.shape
        bounds = np.empty(peaks.heights.shape)
        for some in chunks(points, len(self.index) * groups * dimension, _NUMBERS):
            logs = density[some](peaks[some].places(self.scores))
            bounds[some] = (logs - _log_proposal(self.scores)[:, None]).max(axis=1)
        bounds += dimension * np.log(_BETWEEN_NODES)
        draws = np.full((points, count, groups, dimension), np.nan)
        filled = np.where(np.isfinite(bounds), 0, count)
        while len(waiting := np.flatnonzero((filled < count).any(axis=1))):
            size = min(count - filled.min() + _SPARE_PROPOSALS, _SPARE_PROPOSALS + _NUMBERS // groups)
            for rows in (waiting[some] for some in chunks(len(waiting), size * groups, _NUMBERS)):
                scores = rng.standard_t(_DEGREES, (len(rows), size, groups, dimension))
                places = peaks.centres[rows, None] + np.einsum("pgij,pkgj->pkgi", peaks.frames[rows], scores)
                ratios = np.exp(density[rows](places) - _log_proposal(scores) - bounds[rows, None])
                is_accepted = rng.random(ratios.shape) < ratios
                ranks = filled[rows, None] + is_accepted.cumsum(axis=1)
                point, _, group = kept = np.nonzero(is_accepted & (ranks <= count))
                draws[rows[point], ranks[kept] - 1, group] = places[kept]
                filled[rows] = ranks[:, -1]
        return draws

    def _scores(self, index: np.ndarray) -> np.ndarray:
        return _STRETCH * np.sinh((index + self.offsets) * self.spacing / _STRETCH)

    def _is_inside(self, index: np.ndarray) -> np.ndarray:
        return (self._scores(index) ** 2).sum(axis=-1) <= self.radius**2


def _log_proposal(scores: np.ndarray) -> np.ndarray:
    """Return the log density of the proposal, up to a constant, with the last axis summed."""
    return -(_DEGREES + 1) / 2 * np.log1p(scores**2 / _DEGREES).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class FittedGrids:
    """The grids that some points needed, from the coarsest.

    Attributes
    ----------
    chosen
        Each point's grid, by its place in ``grids``, or -1.
    log_integrals, errors
        Shaped (point, group). The errors are relative.
    is_good
        Whether each point met its tolerance.
    logs
        If kept, for each grid: the points that tried it, and their log densities at its nodes.
    """

    grids: list[Grid]
    chosen: np.ndarray
    log_integrals: np.ndarray
    errors: np.ndarray
    is_good: np.ndarray
    logs: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)

    @classmethod
    def unmet(cls, points: int, groups: int) -> "FittedGrids":
        """Return one in which no point has a grid yet."""
        log_integrals, errors = np.full((2, points, groups), np.nan)
        return cls([], np.full(points, -1), log_integrals, errors, np.zeros(points, bool))


def fit_grids(
    density: GroupDensity,
    peaks: Peaks,
    tolerances: np.ndarray,
    offsets: tuple[float, ...],
    *,
    depth: float = 0,
    level: int = 0,
) -> FittedGrids:
    """Integrate on finer and wider grids, until the sum of the errors at each point is tolerable.

    With a ``depth`` the grids are for the marginals of a ``level``. They then reach about so many nats down,
    and are kept.
    """
    fit, rows = FittedGrids.unmet(*peaks.heights.shape), np.flatnonzero(~peaks.is_lost)
    allowed = tolerances + peaks.rounding.sum(axis=1)
    most = _MOST_NODES[len(offsets)] if depth or len(offsets) > 1 else _MOST_BEFORE_PANELS
    of_one = np.median(tolerances) / peaks.heights.shape[1]
    grid = Grid.for_normal(of_one, offsets)
    if len(rows) >= _LED_BATCH:
        median = rows[np.argsort(peaks.heights[rows].sum(axis=1))[[len(rows) // 2]]]
        leader = fit_grids(density[median], peaks[median], _AIM * tolerances[median], offsets)
        grid = leader.grids[-1] if leader.is_good[0] else grid
    grid = replace(grid, radius=grid.radius * max(depth / -np.log(of_one), 1))
    while len(rows) and (not fit.grids or len(grid.index) <= most):
        grid = grid.at_level(level) if depth else grid
        fit.chosen[rows] = len(fit.grids)
        fit.grids.append(grid)
        if depth:
            fit.logs.append((rows, density[rows](peaks[rows].places(grid.scores))))
        results = grid.integrate(density[rows], peaks[rows], fit.logs[-1][1] if depth else None)
        fit.log_integrals[rows], fit.errors[rows] = results[0], results[1] + results[2]
        fit.is_good[rows] = fit.errors[rows].sum(axis=1) <= allowed[rows]
        is_open = ~fit.is_good[rows] & np.isfinite(results[0]).all(axis=1)
        if len(rows := rows[is_open]):
            grid = _next_grid(grid, results[1:, is_open], allowed[rows])
    return fit


def _next_grid(grid: Grid, errors: np.ndarray, allowed: np.ndarray) -> Grid:
    """Return a grid for errors shaped (2, point, group), whose logarithms should fall in proportion."""
    worst = np.clip(errors.max(axis=2), np.finfo(float).tiny, 1 / 3)
    excess = errors.sum(axis=2) / (_AIM * allowed)
    changes = np.quantile(1 + np.log(np.maximum(excess, 1)) / -np.log(worst), _SERVED, axis=1)
    is_at_fault = changes == changes.max()
    finer, wider = np.clip(changes, np.where(is_at_fault, _LEAST_CHANGE, 1), _MOST_CHANGE)
    return Grid(grid.spacing / finer, grid.radius * wider, grid.offsets)

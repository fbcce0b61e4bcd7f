"""Where the panels of a line go."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr.margins import Feature, Landmarks, between, is_ragged
from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.grids import MAX_DEPTH, PANEL_SIZE, Rays, Resolution
from bothways._exact.graph.laplace import tails
from bothways._exact.graph.laplace.integrand import FARTHEST, Integrand, NoMass
from bothways._exact.graph.laplace.scan import VAST_SPAN, Line, Scan
from bothways._exact.graph.methods.line.panels import LinePanels, within

# The scan takes as many points as this much work pays for, within these limits.
_SCAN_WORK, _FEWEST_SCANNED, _MOST_SCANNED = 2e6, 96, 2048
# And so do the panels of level 0, which are counted here.
_PANEL_WORK, _FEWEST_PANELS, _MOST_PANELS = 5e7, 150, 6000
# A ragged density is scanned at more places, twice over: by its mass, and evenly down to this depth.
_BLIND_WORK, _MOST_BLIND, _BLIND_DEPTH = 5e7, 2**13, 16.0
# A peak this much narrower than the bulk is a pole, and sets no scale.
_POLE_WIDTH = 1e-14
# Mass far out counts for more, as it does in a variance, by up to this many nats.
_MOST_LEVERAGE = 25.0
# A first panel spans at most this many sds of a normal law's fall, and this much of the distance's logarithm.
_FALL_STEP, _DISTANCE_STEP = 1.5, 1.0
# A panel is good when its share of the mass, times the misfit of its polynomial, is under this.
_TOLERANCE = 3e-9
# The mass of a panel whose log density spans s nats is wrong by about (s / this) to the power 10.
_SPAN_UNIT = 32.0
# Each panel is checked just inside its ends, since a kink there would leave every node on one side.
_NEAR_ENDS = np.array([1e-9, 1 - 1e-9])
# A misfit this small that splitting does not reduce is rounding.
_MOST_ROUNDING, _NO_PROGRESS = 0.02, 0.1
# In an opaque density, or one with too many kinks to follow, a larger misfit is likelier to come from them.
_MOST_BLIND_ROUNDING, _MANY_KINKS = 1e-6, 400
# Beside a cut the density may have a pole, so the panel there is split at this share of its width.
_BESIDE_CUT = 1 / 16
_MOST_ROUNDS, _FEWEST_DOUBLES, _ROUND_SHARE = 80, 64, 0.5
# An end that lies this far out on a logarithmic coordinate may come from underflow.
_FAR_LOG = 30
# The posterior is improper if the first or last cell of the scan has a share of the mass within this many
# nats.
_AT_THE_END = 3
# The mass beyond an open end is taken to be at most this many times that of the last panel.
_MOST_BEYOND = 1e6


@dataclass(frozen=True)
class _FirstPanels:
    """The panels of level 0, and the share of the mass that their polynomials may misplace."""

    panels: LinePanels
    unresolved: float


class Layout:
    """A survey of the only coordinate of an integrand, and panels at any resolution."""

    def __init__(self, integrand: Integrand) -> None:
        self._integrand, self._line = integrand, Line(integrand, integrand.starts[0], 0)
        self._budget: Budget = integrand.budget
        margins = integrand.margins(integrand.model_nodes)
        landmarks = self._line.landmarks(margins)
        kinks = sum(margin.node.size for margin in margins if margin.feature == Feature.KINK)
        self._may_hide_kinks = integrand.is_opaque or kinks > _MANY_KINKS
        count = integrand.affordable(_SCAN_WORK, _FEWEST_SCANNED, _MOST_SCANNED)
        scan = Scan.of(self._line, np.append(landmarks.places, integrand.hints), count)
        if not np.isfinite(scan.log_total):
            raise NoMass(integrand.names, is_undefined=bool(np.isnan(self._line(integrand.starts[:1, 0])[0])))
        # A Deterministic is integrated on these panels too, so they are cut at its features as well.
        margins += integrand.margins(list(integrand.graph.deterministics.values()))
        abrupt = [margin for margin in margins if margin.feature > Feature.PEAK]
        gentle = [margin for margin in margins if margin.feature == Feature.PEAK and margin.node.size == 1]
        self._landmarks = [landmarks, self._line.landmarks(abrupt + gentle, scan, tails.NEGLIGIBLE)]
        # No margin shows the features of an opaque operation, nor all those of a periodic one.
        if is_ragged(integrand.model_nodes, integrand.inputs, integrand.graph.smooth):
            extra = integrand.affordable(_BLIND_WORK, _FEWEST_SCANNED, _MOST_BLIND)
            scan = scan.with_places(scan.quantiles(np.linspace(0, 1, extra))).filled(extra, _BLIND_DEPTH)
        self._scan = scan.with_places(self._landmarks[1].places).zoomed(count)
        self._peaks, widths = self._scan.peaks(tails.NEGLIGIBLE)
        low, self._centre, high = self._scan.quantiles([0.16, 0.5, 0.84])
        self._width = (high - low) / 2
        if len(widths) and widths[0] > _POLE_WIDTH * self._width:
            self._centre, self._width = self._peaks[0], widths[0]
        self._fits: dict[int, _FirstPanels] = {}
        self.rays = self._followed_rays()

    @property
    def is_smooth(self) -> bool:
        """Whether it has one peak, and no cut where it has mass."""
        return len(self._peaks) == 1 and not self._landmarks[1].below.size

    def _followed_rays(self) -> Rays:
        """Return a ray to each side, or refuse if the mass does not die away along both."""
        integrand, scan, is_log = self._integrand, self._scan, self._line.is_logarithmic
        steps = tails.RADII if is_log else self._width * np.sinh(tails.RADII)
        points = (self._centre + np.outer([-1, 1], steps))[..., None]
        top = np.interp(self._centre, scan.places, scan.heights)
        top = top if np.isfinite(top) else scan.heights.max()
        falls = tails.follow(integrand, points, integrand.is_logarithmic) - top
        falls[(points[..., 0] < scan.places[0]) | (points[..., 0] > scan.places[-1])] = np.nan
        stretches = np.zeros(len(steps)) if is_log else tails.RADII
        # A peak at the very end of the scan is no peak.
        is_rising = scan.is_heavy(_AT_THE_END)[[0, -1]].any() or self._width > FARTHEST**0.9
        if is_rising or tails.is_level(integrand.graph, points, falls, stretches).any():
            raise tails.improper(integrand.names)
        distances = np.broadcast_to(tails.RADII, falls.shape)
        return Rays(integrand.values(points.reshape(-1, 1)), distances, falls + stretches)

    def panels(self, resolution: Resolution) -> LinePanels:
        self._budget.begin("integrating over", self._integrand.names)
        coarse = self._fit(resolution).panels
        if not resolution.level:
            return coarse
        self._budget.hold(8 * PANEL_SIZE * len(coarse) * 2**resolution.level, "quadrature")
        ends = within(coarse.low, coarse.high, np.linspace(0, 1, 2**resolution.level + 1))
        ends[:, -1] = coarse.high
        low, high = ends[:, :-1].ravel(), ends[:, 1:].ravel()
        return LinePanels.evaluated(partial(self._density, resolution), low[low < high], high[low < high])

    def unresolved_mass(self, resolution: Resolution) -> float:
        return self._fit(resolution).unresolved

    def edge_weights(self, panels: LinePanels) -> np.ndarray:
        """Return for each panel how many times its own mass lies beyond it, where no panel follows."""
        weights, has_gap = np.zeros(len(panels)), ~_is_narrow(panels.high[:-1], panels.low[1:])
        falls = panels.logs[:, 0] - panels.logs[:, -1]
        for ends, is_last, fall in (
            (panels.low, np.append(True, has_gap), -falls),
            (panels.high, np.append(has_gap, True), falls),
        ):
            is_open = is_last & ~_is_narrow(ends[:, None], self._closed_ends).any(axis=1)
            beyond = np.fmin(1 / np.expm1(np.maximum(fall, 0)), _MOST_BEYOND)
            # What is integrated may fall more slowly than the density does.
            weights += np.where(is_open, 1 + 2 * beyond, 0)
        return weights

    def _density(self, resolution: Resolution, places: np.ndarray) -> np.ndarray:
        return self._integrand(places[:, None], resolution)

    def _roots(self, least: Feature) -> np.ndarray:
        """Return the doubles on both sides of each root of some gravity."""

        def sides(landmarks: Landmarks) -> np.ndarray:
            return np.append(*(x[landmarks.features >= least] for x in (landmarks.below, landmarks.above)))

        return np.concatenate([sides(landmarks) for landmarks in self._landmarks])

    @cached_property
    def _closed_ends(self) -> np.ndarray:
        """The last places before the density is truly zero, as opposed to beyond what doubles can tell."""
        places, logs = self._scan.places, self._scan.logs
        is_tight = np.nextafter(places[:-1], np.inf) == places[1:]
        is_last = is_tight & (np.isfinite(logs[:-1]) != np.isfinite(logs[1:]))
        ends = np.where(np.isfinite(logs[:-1]), places[:-1], places[1:])
        is_zero = np.minimum(logs[:-1], logs[1:]) == -np.inf
        is_near = (np.abs(ends) < _FAR_LOG) | (not self._line.is_logarithmic)
        return np.append(ends[is_last & is_zero & is_near], self._roots(Feature.POLE))

    def _leverage(self, places: np.ndarray) -> np.ndarray:
        """Return the log of 1 + z², where z is how far out the variable's value lies at each place."""
        quantiles = self._scan.quantiles([0.16, 0.5, 0.84])
        variable, every = self._integrand.axes[0], np.append(quantiles, places)
        values = Program([variable.value])(self._integrand.with_others(every[:, None]))[0]
        values = values.reshape(len(every), -1)
        sizes = np.abs(values[3:] - values[1]) / np.abs(values[2] - values[0])
        sizes = np.fmax(sizes.max(axis=1), np.abs(places - quantiles[1]) / np.ptp(quantiles))
        return np.fmin(np.log1p(4 * sizes**2), _MOST_LEVERAGE)

    def _fit(self, resolution: Resolution) -> _FirstPanels:
        if resolution.extra_depth not in self._fits:
            depth = Resolution(extra_depth=resolution.extra_depth).depth(1)
            self._fits[resolution.extra_depth] = self._adapted(*self._first_intervals(depth))
        return self._fits[resolution.extra_depth]

    def _first_intervals(self, depth: float) -> tuple[np.ndarray, np.ndarray]:
        """Return intervals that cover the scan's heavy cells, and end at every cut and peak."""
        scan, places = self._scan, self._scan.places
        leverage = self._leverage(places)
        shares = scan.log_masses + np.maximum(leverage[:-1], leverage[1:]) - scan.log_total
        is_wide = np.nextafter(places[:-1], np.inf) < places[1:]
        is_inside = np.isfinite(scan.logs[:-1]) & np.isfinite(scan.logs[1:])
        # Cells are short where the scan closed in, so each is also judged by the stretch that it lies in.
        stretches = np.log(np.abs(places - self._centre) + self._width) + scan.heights + leverage
        is_heavy = np.fmax(shares, np.maximum(stretches[:-1], stretches[1:]) - scan.log_total) > -depth
        is_heavy &= is_inside
        falls = np.sqrt(2 * np.minimum(scan.heights.max() - scan.heights, 2 * MAX_DEPTH))
        distances = np.arcsinh((places - self._centre) / (3 * self._width))
        rungs = np.floor([falls / _FALL_STEP, distances / _DISTANCE_STEP + 0.5])
        is_end = np.append(True, np.diff(rungs).any(axis=0)) | np.isin(places, self._cuts)
        is_end |= np.isin(places, self._peaks[1:]) | (np.append(is_heavy, 0) != np.append(0, is_heavy))
        ends = np.flatnonzero(is_end)
        is_kept = is_heavy[ends[:-1]] & (is_wide[ends[:-1]] | (np.diff(ends) > 1))
        return places[ends[:-1][is_kept]], places[ends[1:][is_kept]]

    @cached_property
    def _cuts(self) -> np.ndarray:
        """Where panels must end. A peak in a Deterministic is unseen by the scan, so those count too."""
        near = self._landmarks[1]
        return np.concatenate([self._closed_ends, near.below, near.above, near.dips])

    def _adapted(self, low: np.ndarray, high: np.ndarray) -> _FirstPanels:
        """Split intervals until their polynomials fit, or the work runs out."""
        room = self._integrand.affordable(_PANEL_WORK / PANEL_SIZE, _FEWEST_PANELS, _MOST_PANELS)
        most_rounding = _MOST_BLIND_ROUNDING if self._may_hide_kinks else _MOST_ROUNDING
        done: list[LinePanels] = []
        unresolved, parent_misfits = 0.0, np.full(len(low), np.inf)
        for round_number in range(_MOST_ROUNDS):
            panels, misfits, shares = self._tried(low, high)
            errors, room = shares * np.minimum(misfits, 1), room - len(panels)
            is_bad = errors * np.exp(self._leverage((low + high) / 2)) > _TOLERANCE
            is_stuck = _is_narrow(low, high)
            is_rounding = (misfits > _NO_PROGRESS * parent_misfits) & (misfits < most_rounding)
            if round_number:  # Rounding spoils both halves of a panel alike, and a kink only one.
                is_stuck |= is_rounding.reshape(-1, 2).all(axis=1).repeat(2)
            worst = np.argsort(-errors)
            # A round takes only part of the room, so that the worst panels can be split again and again.
            allowed = int(max(room, 0) * _ROUND_SHARE / 2) if round_number + 1 < _MOST_ROUNDS else 0
            chosen = worst[(is_bad & ~is_stuck)[worst]][:allowed]
            is_split = np.isin(np.arange(len(panels)), chosen)
            done.append(panels[~is_split])
            unresolved += errors[is_bad & ~is_split].sum()
            if not is_split.any():
                break
            low, high = self._split(low[is_split], high[is_split], misfits[is_split])
            parent_misfits = misfits[is_split].repeat(2)
        fitted = LinePanels(
            *(np.concatenate(x) for x in zip(*((p.low, p.high, p.logs) for p in done), strict=True))
        )
        return _FirstPanels(fitted[np.argsort(fitted.low)], unresolved)

    def _tried(self, low: np.ndarray, high: np.ndarray) -> tuple[LinePanels, np.ndarray, np.ndarray]:
        """Return panels, the misfit of each one's polynomial, and about the most mass that it may have."""
        panels, scan = LinePanels.evaluated(self._line, low, high), self._scan
        near_ends = within(low, high, _NEAR_ENDS).ravel()
        rows = panels.locate(scan.places)
        is_inside = (
            (rows >= 0) & (scan.places > near_ends[2 * rows]) & (scan.places < near_ends[2 * rows + 1])
        )
        rows = np.append(np.arange(len(low)).repeat(2), rows[is_inside])
        places = np.append(near_ends, scan.places[is_inside])
        logs = np.append(self._line(near_ends), scan.logs[is_inside])
        gaps = np.abs(panels.interpolate(rows, places) - logs)
        misfits, tops = (np.ptp(panels.logs, axis=1) / _SPAN_UNIT) ** 10, panels.logs.max(axis=1)
        np.maximum.at(misfits, rows, gaps)
        np.fmax.at(tops, rows, logs)
        shares = np.exp(np.minimum(tops + np.log(high - low) - scan.log_total, 0))
        return panels, np.where(np.isnan(misfits), np.inf, misfits), shares

    def _split(self, low: np.ndarray, high: np.ndarray, misfits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the two parts of each interval, in rising order."""
        at_low, at_high = (np.isin(ends, self._cuts) & (misfits > _MOST_ROUNDING) for ends in (low, high))
        shares = np.where(at_low == at_high, 0.5, np.where(at_low, _BESIDE_CUT, 1 - _BESIDE_CUT))
        middles = low + (high - low) * shares
        # A power of the place is smooth only in its logarithm.
        is_vast = (np.abs(np.log(high / low)) > VAST_SPAN) & (low != 0) & (high != 0)
        middles = np.where(is_vast, between(low, high, 1)[:, 0], middles)
        return np.column_stack([low, middles]).ravel(), np.column_stack([middles, high]).ravel()


def _is_narrow(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return whether only a few doubles lie between two places."""
    return np.abs(a - b) < _FEWEST_DOUBLES * np.spacing(np.maximum(np.abs(a), np.abs(b)))

"""Lattices that together cover all the mass, and none of it twice."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bothways._core.errors import listing
from bothways._exact.graph.budget import INSTEAD, OverBudget
from bothways._exact.graph.expr.margins import Feature, has_corner
from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.laplace import modes, tails
from bothways._exact.graph.laplace.box import Box
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.laplace.modes import ModeSurvey
from bothways._exact.graph.laplace.newton import Mode, climb, pooled
from bothways._exact.graph.laplace.rays import follow_rays
from bothways._exact.graph.laplace.strays import Components
from bothways._exact.graph.laplace.transport import TransportMap
from bothways._exact.graph.methods.lattice import edges, walls
from bothways._exact.graph.methods.lattice.growth import Lattice, ScoredPoints, Unending

_MOST_POINTS = 3e6
# By the number of dimensions. A first lattice needs more points only if the mass runs off along a ridge.
_MOST_AT_FIRST = {2: 1e5, 3: 1.5e5, 4: 2e5, 5: 3e5}
# A lattice over several modes, which may differ in scale, is allowed this many times more.
_SHARED_ALLOWANCE = 3
# Two modes share a lattice if the density stays high at this many points between them.
_BRIDGE_POINTS = 9
# A box is entered from this many of the best points that are known in it, and from as many new ones.
_ENTRIES, _SCATTERED, _ENTRY_SPREAD = 3, 32, 3
# Mass that the search saw and the lattices lack is grown from in turn, up to this many times, from so many
# points.
_MOST_RESEEDINGS, _MOST_SEEDS = 6, 16
# A lattice is looked over for kinks at as many points as this much work pays for, within these limits.
_CORNER_WORK, _FEWEST_FOR_CORNERS, _MOST_FOR_CORNERS = 2e6, 8, 1000
# A window is sure to be seen once it is this many spacings wide.
_SEEN = 1.0


@dataclass(eq=False)
class _Patch:
    """Modes that share a lattice, and the scores that its next one grows from."""

    box: Box
    modes: list[Mode]
    transport: TransportMap
    seeds: np.ndarray

    @classmethod
    def around(cls, box: Box, members: list[Mode], *, is_turned: bool) -> "_Patch":
        members = sorted(members, key=lambda mode: -mode.log_mass)
        transport = TransportMap.around(members, box, is_turned=is_turned)
        return cls(box, members, transport, transport.backward(np.array([mode.point for mode in members])))


class Cover:
    """The modes of a density in two to five dimensions, and lattices over them at any resolution.

    Attributes
    ----------
    centre
        The heaviest mode, in PyMC's coordinates.
    """

    def __init__(self, integrand: Integrand) -> None:
        self.integrand = integrand
        survey = modes.search(integrand)
        components = Components.beyond(survey.modes[0], integrand)
        survey = replace(survey, modes=climb(survey.box, components.peaks, survey.modes))
        breaks = walls.find_breaks(survey)
        places = walls.choose_walls([each for _, some in breaks for each in some], integrand.dimension)
        self._windows = [
            window for section, some in breaks for window in walls.windows(section, some, places)
        ]
        self._is_turned = any(
            each.feature == Feature.JUMP and not each.is_flat for _, some in breaks for each in some
        )
        surveys = self._search_boxes(survey, places) if any(places) else [survey]
        best = max(surveys, key=lambda each: each.modes[0].log_mass)
        if not best.modes[0].is_settled:
            raise modes.no_peak(integrand)
        self._height, mode = best.modes[0].height, best.modes[0]
        self.centre, *ends = best.box.forward(mode.point + np.outer([0, -1, 1], mode.sds))[0]
        rays, points, logs = follow_rays(integrand, self.centre, (ends[1] - ends[0]) / 2)
        self.rays = replace(rays, strays=components.strays())
        self._known: dict[Box, tuple[np.ndarray, np.ndarray]] = {}
        self._scored: dict[TransportMap, ScoredPoints] = {}
        self._patches: list[_Patch] = []
        self._least_mass = mode.log_mass - tails.NEGLIGIBLE
        for each in surveys:
            self._add(each, points, logs.reshape(self.rays.log_masses.shape))
        self._patches.sort(key=lambda patch: -patch.modes[0].log_mass)
        if self._is_turned:
            self._refit()

    def lattices(self, resolution: Resolution) -> list[Lattice]:
        """Return a lattice for each patch."""
        self.integrand.budget.begin("integrating over", self.integrand.names)
        lattices = self._grow_apart(resolution)
        for _ in range(_MOST_RESEEDINGS):
            if not self._reseed(lattices):
                break
            before, lattices = lattices, self._grow_apart(resolution)
            if sum(len(each.index) for each in lattices) == sum(len(each.index) for each in before):
                break
        if max(lattice.top for lattice in lattices) == -np.inf:
            raise modes.no_peak(self.integrand)
        return lattices

    @cached_property
    def is_rough(self) -> bool:
        """Whether the density has a kink or a jump inside a box, where it has mass."""
        integrand = self.integrand
        work = Program(integrand.model_nodes).work * integrand.probe_count
        count = int(np.clip(_CORNER_WORK / work, _FEWEST_FOR_CORNERS, _MOST_FOR_CORNERS))
        for patch in self._patches:
            points = patch.box.forward(patch.transport.forward(patch.seeds)[0])[0]
            # The neighbours of the outermost points are wanted too, since an edge may lie just beyond them.
            scores = patch.seeds[np.concatenate([points.argmin(axis=0), points.argmax(axis=0)])]
            moves = np.vstack([np.eye(integrand.dimension), -np.eye(integrand.dimension)])
            outermost = patch.box.forward(patch.transport.forward(np.vstack(scores[:, None] + moves))[0])
            points = np.vstack([points[:: 1 + len(points) // count], outermost[0][np.isfinite(outermost[1])]])
            integrand.budget.tick()
            if has_corner(
                integrand.model_nodes, integrand.with_others(points), integrand.inputs, integrand.graph.smooth
            ):
                return True
        return False

    def hidden_mass(self, lattices: list[Lattice]) -> float:
        """Return the share of the mass that the search saw, and some lattices may have stepped over."""
        share = sum(window.share for window in self._windows if window.width < _SEEN * lattices[0].spacing)
        log_total = np.logaddexp.reduce([lattice.log_total for lattice in lattices])
        for box in {lattice.box: None for lattice in lattices}:
            share += np.exp(self._missed(box, lattices).max(initial=-np.inf) - log_total)
        return float(share)

    def _search_boxes(self, survey: ModeSurvey, places: list[list[float]]) -> list[ModeSurvey]:
        """Return a survey of each box between some walls that has any mass."""
        dimension, best = self.integrand.dimension, survey.modes[0]
        known = np.vstack([[mode.point for mode in survey.modes], survey.points[np.argsort(-survey.logs)]])
        shifts = _ENTRY_SPREAD * (2 * modes.latin_cube(_SCATTERED, dimension, 0) - 1)
        entered: list[tuple[Box, list[Mode]]] = []
        for box in walls.boxes_between(places, survey.box):
            inset = np.fmin(best.sds, (box.high - box.low) / 4)
            nearest = box.backward(np.clip(best.point, box.low + inset, box.high - inset))
            scattered = nearest + shifts * np.where(box.is_walled, 1, best.sds)
            starts = np.vstack([box.inside(known)[:_SCATTERED], nearest, scattered])
            if peaks := climb(box, starts[np.argsort(-box.heights(starts))[:_ENTRIES]], []):
                entered.append((box, peaks))
        if not entered:
            raise modes.no_peak(self.integrand)
        top = max(peaks[0].log_mass for _, peaks in entered)
        return [modes.explore(*each) for each in entered if each[1][0].log_mass > top - 2 * tails.NEGLIGIBLE]

    def _add(self, survey: ModeSurvey, ray_points: np.ndarray, ray_logs: np.ndarray) -> None:
        """Add patches for the modes of a box, and for any that a ray crossed."""
        box, inner = survey.box, survey.box.backward(ray_points)
        logs = ray_logs.ravel() + box.forward(inner)[1]
        is_crest = np.diff(np.sign(np.diff(ray_logs, prepend=np.inf, append=np.inf))).ravel() < 0
        is_crest &= logs > self._height - 3 * tails.NEGLIGIBLE
        crests = inner[is_crest][np.argsort(-logs[is_crest])[: 4 * _ENTRIES]]
        groups: list[list[Mode]] = []
        for mode in climb(box, crests, survey.modes):
            if mode.log_mass > self._least_mass:
                near = [group for group in groups if self._is_bridged(box, mode, group)]
                groups = [group for group in groups if group not in near]
                groups.append([*(other for group in near for other in group), mode])
        self._patches += [_Patch.around(box, group, is_turned=self._is_turned) for group in groups]
        is_known = logs > -np.inf
        self._known[box] = np.vstack([survey.points, inner[is_known]]), np.append(survey.logs, logs[is_known])

    def _refit(self) -> None:
        """Replace the modes that are stranded on an edge, where a lattice then wastes fewer points."""
        resolution = Resolution()
        lattices = self._grow_apart(resolution)
        for patch, lattice in zip(list(self._patches), lattices, strict=True):
            box, centre = patch.box, edges.fitted_mode(lattice)
            if centre is None or patch not in self._patches:
                continue
            kept = [mode for mode in patch.modes if not edges.is_stranded(box, mode, centre.point)]
            if patch.modes[0] in kept:
                continue
            fitted = _Patch.around(box, [centre, *kept], is_turned=True)
            trial = self._grow(fitted, resolution, -np.inf)
            if edges.is_better(trial, lattice):
                self._patches[self._patches.index(patch)] = fitted
                self._patches = [
                    each
                    for each in self._patches
                    if each is fitted
                    or each.box is not box
                    or not all(edges.is_stranded(box, mode, centre.point) for mode in each.modes)
                ]

    def _is_bridged(self, box: Box, mode: Mode, group: list[Mode]) -> bool:
        other = min(group, key=lambda other: float(mode.distance(other.point)))
        between = np.linspace(mode.point, other.point, _BRIDGE_POINTS + 2)[1:-1]
        return bool(box(between).min() > self._height - Resolution().depth(self.integrand.dimension))

    def _grow_apart(self, resolution: Resolution) -> list[Lattice]:
        """Return a lattice for each patch. Patches whose lattices meet are merged."""
        lattices: list[Lattice] = []
        while len(lattices) < len(self._patches):
            patch = self._patches[len(lattices)]
            lattice = self._grow(patch, resolution, max((each.top for each in lattices), default=-np.inf))
            others = [other for other in self._patches if other is not patch and other.box is patch.box]
            if met := [other for other in others if lattice.reaches(other.modes[0].point[None])[0]]:
                members = [mode for each in (patch, *met) for mode in each.modes]
                merged = _Patch.around(patch.box, members, is_turned=self._is_turned)
                self._patches = [merged, *(each for each in self._patches if each not in (patch, *met))]
                lattices = []
                continue
            lattices.append(lattice)
            patch.seeds = np.vstack([patch.seeds[: len(patch.modes)], lattice.seeds()])
        return lattices

    def _grow(self, patch: _Patch, resolution: Resolution, top: float) -> Lattice:
        most = _MOST_POINTS if resolution.level else _MOST_AT_FIRST[self.integrand.dimension]
        if not resolution.level and len(patch.modes) > 1 and all(mode.is_settled for mode in patch.modes):
            most *= _SHARED_ALLOWANCE
        bulk = pooled([mode for each in self._patches if each.box is patch.box for mode in each.modes])
        try:
            return Lattice.grown(patch.box, patch.transport, bulk, resolution, patch.seeds, top, most)
        except Unending:
            raise OverBudget(
                f"quadrature over {listing(self.integrand.names)} found no end to the mass in {most:,.0f} "
                f"points: the posterior is improper, or a long ridge or funnel; use narrower priors, or "
                f"reparametrise. {INSTEAD}"
            ) from None

    def _missed(self, box: Box, lattices: list[Lattice]) -> np.ndarray:
        """Return the log weight of each known point of a box that no lattice reached; -inf for the others."""
        (points, logs), own = self._known[box], [each for each in lattices if each.box is box]
        for transport in (each.transport for each in own):
            if transport not in self._scored or self._scored[transport].points is not points:
                self._scored[transport] = ScoredPoints.of(transport, points, logs)
        return np.min([each.missed(self._scored[each.transport]) for each in own], axis=0)

    def _reseed(self, lattices: list[Lattice]) -> bool:
        """Grow next from known points that no lattice has reached, and say whether there were any.

        A point that leads to a new mode gives a new patch. The others join their box's first.
        """
        has_new = False
        for box in {lattice.box: None for lattice in lattices}:
            (points, logs), log_weights = self._known[box], self._missed(box, lattices)
            missed = np.argsort(-log_weights)[: np.count_nonzero(log_weights > -np.inf)]
            if not len(missed):
                continue
            patches = [patch for patch in self._patches if patch.box is box]
            known = [mode for patch in patches for mode in patch.modes]
            tried = missed[:: 1 + len(missed) // _MOST_SEEDS]
            is_trusted = tails.is_trusted(box, known[0].point, points[tried], box.is_logarithmic)
            seeds, spoilt = points[tried[is_trusted]], tried[~is_trusted]
            # If rounding made every point that was tried, it made those between them too.
            spoilt = spoilt if len(seeds) else missed
            self._known[box] = np.delete(points, spoilt, axis=0), np.delete(logs, spoilt)
            has_new |= len(seeds) > 0
            peaks = [mode for mode in climb(box, seeds, known) if mode not in known]
            peaks = [mode for mode in peaks if mode.is_settled and mode.log_mass > self._least_mass]
            peaks = [mode for mode in peaks if not edges.is_stranded(box, mode, known[0].point)]
            self._patches += [_Patch.around(box, [mode], is_turned=self._is_turned) for mode in peaks]
            if not peaks:
                patches[0].seeds = np.vstack([patches[0].seeds, patches[0].transport.backward(seeds)])
        return has_new

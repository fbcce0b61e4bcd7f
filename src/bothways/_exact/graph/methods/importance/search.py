"""From an integrand to a first proposal, and to the rays that show its tails."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bothways._exact.graph.grids import Rays
from bothways._exact.graph.laplace import tails
from bothways._exact.graph.laplace.integrand import Integrand, NoMass
from bothways._exact.graph.laplace.newton import Mode
from bothways._exact.graph.methods.importance import modes, outlying, rays
from bothways._exact.graph.methods.importance.branches import branches, hidden_modes, is_component, states
from bothways._exact.graph.methods.importance.flow import LAYOUTS
from bothways._exact.graph.methods.importance.hierarchy import Hierarchy
from bothways._exact.graph.methods.importance.outlying import Outlier, ProposedPeak
from bothways._exact.graph.methods.importance.proposal import Proposal
from bothways._exact.graph.methods.importance.surface import Surface, ascend
from bothways._exact.graph.methods.importance.two_level import Peak, TwoLevel, joined

# The latents' law is shared by so many draws that it costs no more than they do, up to this many.
_MOST_PROBES = 16
# In telling one mode's mass from another's, each is taken to be a Student's t with these degrees of freedom.
_FREEDOM = 10.0
# Two peaks of a hierarchy are the same if their scales and their latents lie within this many sds.
_SAME_PEAK = 2.5


@dataclass(frozen=True, eq=False)
class ProposalSearch:
    """A proposal in each layout, what is fitted apart from it, a typical point shaped (axis,), and rays."""

    proposals: list[Proposal]
    outliers: list[Outlier]
    centre: np.ndarray
    rays: Rays


def search(hierarchy: Hierarchy) -> ProposalSearch:
    """Return what the search for modes finds.

    Raises
    ------
    NoPeak
        If the modes cannot be listed.
    Intractable
        If the density is nowhere finite, or the posterior is improper.
    """
    integrand = hierarchy.integrand
    surface = Surface.of(integrand)
    if not len(starts := modes.first_starts(surface)):
        raise NoMass(integrand.names, is_undefined=bool(np.isnan(surface(surface.starts[:1]))[0]))
    return (
        _of_hierarchy(hierarchy, surface, starts) if hierarchy.scales else _flat(integrand, surface, starts)
    )


def _flat(integrand: Integrand, surface: Surface, starts: np.ndarray) -> ProposalSearch:
    first, parts = modes.highest_mode(surface, starts), branches(integrand)
    if not first.is_settled:
        rays.around(integrand, first.point, first.frame)  # They may show the cause.
    leads = [ascend(part.surface, first.point[None], first.frame) for part in parts]
    every = modes.every_mode(surface, first, np.vstack([integrand.hints, *leads]))
    peaks = [(mode, _share_of(mode, every, surface)) for mode in every]
    at_states = states(integrand, every[0].point, every[0].frame)
    peaks += hidden_modes(surface, every, [part.surface for part in parts if part.is_whole], at_states)
    peaks += outlying.shells(surface, every[0], [own for _, own in peaks[1:]])
    flows = [[layout(*peak) for layout in LAYOUTS] for peak in peaks]
    paths = rays.around(integrand, every[0].point, flows[0][0].matrix)
    found = [
        ProposedPeak(mode, [Proposal(integrand, [flow], np.ones(1), ceiling=own) for flow in layouts])
        for (mode, own), layouts in zip(peaks, flows, strict=True)
    ]
    return _gathered(found, [paths])


def _of_hierarchy(hierarchy: Hierarchy, surface: Surface, starts: np.ndarray) -> ProposalSearch:
    integrand = hierarchy.integrand
    peaks = sorted(_peaks(hierarchy, surface, starts[0]), key=lambda peak: -peak.whole.log_mass)
    bulk, least = peaks[0].whole, peaks[0].whole.log_mass - tails.NEGLIGIBLE
    peaks = [
        peak
        for peak in peaks
        if peak.whole.log_mass > least or (peak.scales.is_settled and outlying.may_count(peak.whole, bulk))
    ]
    if len(peaks) > modes.MOST_MODES:
        raise modes.NoPeak(modes.TOO_MANY)
    paths = [rays.around(integrand, bulk.point, bulk.frame), rays.of_scales(peaks[0])]
    blank = Proposal(integrand, [], np.ones(1), hierarchy.scales, _probes(hierarchy), hierarchy.work)
    found = [
        ProposedPeak(
            peak.whole,
            [replace(blank, components=[each], ceiling=peak.surface) for each in TwoLevel.layouts(peak)],
        )
        for peak in peaks
    ]
    return _gathered(found, paths)


def _gathered(found: list[ProposedPeak], paths: list[Rays]) -> ProposalSearch:
    """Return the search that found some parts, of which the first is the bulk, and some rays from that."""
    together, outliers = outlying.parted(found)
    masses = special.softmax([part.mode.log_mass for part in together])
    proposals = [
        replace(alike[0], components=[each.components[0] for each in alike], masses=masses, ceiling=None)
        for alike in zip(*(part.layouts for part in together), strict=True)
    ]
    integrand, bulk = proposals[0].integrand, found[0].mode
    for mode in (outlier.part.mode for outlier in outliers):
        # Heights are taken from that at which a peak of this width would have the bulk's mass.
        level = mode.height + bulk.log_mass - mode.log_mass
        paths = [*paths, rays.around(integrand, mode.point, mode.frame, level)]
    return ProposalSearch(proposals, outliers, bulk.point, rays.joined(paths))


def _peaks(hierarchy: Hierarchy, surface: Surface, start: np.ndarray) -> list[Peak]:
    """Look for other modes of the latents at the first peak's scales, and of the scales above each."""
    integrand, latent_axes, scale_axes = hierarchy.integrand, hierarchy.latent_axes, hierarchy.scale_axes
    first, parts = Peak.above(start, hierarchy, surface), branches(integrand)
    centre, given = first.point, surface.along(latent_axes, first.point)
    leads = np.vstack([centre, *(ascend(part.surface, centre[None], first.whole.frame) for part in parts)])
    nearest = modes.highest_mode(given, centre[None, latent_axes], first.frame)
    every = modes.every_mode(given, nearest, leads[:, latent_axes])

    def at(mode: Mode) -> np.ndarray:
        return joined(hierarchy, centre[None, scale_axes], mode.point[None, None])[0, 0]

    seeds = [*integrand.hints, *(at(mode) for mode in every if nearest.distance(mode.point) > _SAME_PEAK)]
    peaks: list[Peak] = []
    for peak in [first, *(Peak.above(seed, hierarchy, surface) for seed in seeds)]:
        for mode in modes.every_mode(peak.marginal, peak.scales, leads[:, scale_axes]):
            is_near = peak.scales.distance(mode.point) < _SAME_PEAK
            new = peak if is_near else Peak.above(replace(peak, scales=mode).point, hierarchy, surface)
            if all(_are_apart(new, known) for known in peaks):
                peaks.append(new)
    wholes = {part.surface.along(latent_axes, centre): part.surface for part in parts if part.is_whole}
    latent_frame = first.whole.frame[:, latent_axes]
    at_states = {each.along(latent_axes, centre): each for each in states(integrand, centre, latent_frame)}
    for mode, part in hidden_modes(given, every, list(wholes), list(at_states)):
        peak = Peak.above(at(mode), hierarchy, (wholes | at_states)[part])
        if is_component(peak.surface, surface, peak.point):
            peaks.append(peak.widened())
    return peaks


def _probes(hierarchy: Hierarchy) -> int:
    """Return how many draws share one value of the scales. It is a power of 2."""
    ratio = hierarchy.work / hierarchy.integrand.work
    return 2 ** int(np.clip(np.log2(ratio), 0, np.log2(_MOST_PROBES)))


def _are_apart(first: Peak, second: Peak) -> bool:
    gap = (first.point - second.point)[first.surrogate.hierarchy.latent_axes]
    latents = np.linalg.norm(np.linalg.solve(second.frame, gap))
    return bool(second.scales.distance(first.scales.point) > _SAME_PEAK or latents > _SAME_PEAK)


def _share_of(mode: Mode, every: list[Mode], surface: Surface) -> Surface:
    """Return the part of a density that belongs to one of its modes."""

    def log_density(points: np.ndarray) -> np.ndarray:
        power = (_FREEDOM + surface.dimension) / 2
        logs = [each.height - power * np.log1p(each.distance(points) ** 2 / (2 * power)) for each in every]
        return surface.log_density(points) + special.log_softmax(logs, axis=0)[every.index(mode)]

    return surface if len(every) == 1 else replace(surface, log_density=log_density)

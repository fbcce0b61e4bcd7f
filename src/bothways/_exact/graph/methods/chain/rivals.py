"""The search for other peaks of a chain's density that may hold mass.

A rival may differ from the likeliest path on any set of stretches, so there are too many to climb to each.
Instead, each element gets a few *candidates*: its places on the peaks that several starts lead to, and the
next peaks of its own terms. Viterbi's recursion then weighs the best path through every candidate.

Reference: Forney, "The Viterbi algorithm" (1973), Proceedings of the IEEE 61(3).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bothways._exact.graph.methods.chain.density import ChainDensity
from bothways._exact.graph.methods.chain.guide import NO_GAIN, Guide, climb

# Gives each element's terms at some places. Both are shaped (point, probe, element).
_StepTerms = Callable[[np.ndarray], np.ndarray]

# Terms are scanned for peaks at these many sds from the path, on each side.
_RUNGS = np.append(0, np.exp(np.arange(-0.5, 16, 0.25)))
_LADDER = np.append(-_RUNGS[:0:-1], _RUNGS)
# A lesser rise from one rung to the next, in nats, may be rounding.
_LEAST_RISE = 1e-6
# A peak is then closed in on so many times, at so many places.
_ZOOMS, _ZOOM_PLACES = 4, 9
# Searches also start this many times the path's range above and below it.
_FAR = 3.0
# A path may pass from one peak to another in many small steps, through so many places between them.
_BRIDGES = 32
# A candidate holds no mass if its share of an element's variance is this many nats under 1.
_HOPELESS = 30.0
# Peaks this many sds apart are distinct. One within this many lies well inside the path's own grids.
_APART, _COVERED = 0.5, 2.0


@dataclass(frozen=True, eq=False)
class _Candidates:
    """Places of peaks, and each one's sd given the element before, shaped (point, candidate, element)."""

    places: np.ndarray
    sds: np.ndarray


def surveyed(density: ChainDensity, guide: Guide) -> Guide:
    """Return the highest peak that several more starts lead to, with the range of its rivals."""
    peaks = [guide, *_other_peaks(density, guide)]
    for peak in peaks[1:]:
        rows = np.flatnonzero(peak.heights > guide.heights + NO_GAIN)
        guide = guide.with_rows(rows, peak[rows])
    found = _candidates(density, guide, peaks)
    distances = np.abs(found.places - guide.path[:, None]) / guide.sds[:, None]
    is_narrow = found.sds < guide.step_sds[:, None] / _COVERED
    is_rival = (distances > _COVERED) | (is_narrow & (distances > _APART))
    rows = np.flatnonzero(is_rival.any(axis=(1, 2)) & np.isfinite(guide.heights))
    log_masses = np.full(distances.shape, -np.inf)
    width = density.graph.length * (found.places.shape[1] + _BRIDGES) ** 2
    for some in (rows[batch] for batch in density.graph.budget.batches(len(rows), width)):
        bridged = _with_bridges(found.places[some], found.sds[some], len(peaks))
        log_masses[some] = _best_through(density[some], bridged)[:, :-_BRIDGES]
    is_rival &= log_masses + np.log1p(distances**2) > -_HOPELESS
    has_rivals = is_rival.any(axis=(1, 2))
    places = np.where(is_rival, found.places, guide.path[:, None])
    # Past the rivals of a periodic term lie others, without end.
    beyond = np.where(has_rivals & density.graph.terms.is_periodic, np.inf, 0)[:, None]
    return replace(
        guide,
        has_rivals=has_rivals,
        lows=places.min(axis=1) - beyond,
        highs=places.max(axis=1) + beyond,
        finest=np.where(is_rival, found.sds, guide.step_sds[:, None]).min(axis=1),
    )


def _other_peaks(density: ChainDensity, guide: Guide) -> list[Guide]:
    """Return the peaks that are reached from those of the singles, and from paths unlike the guide's."""
    is_lost = ~np.isfinite(guide.heights)[:, None]
    path, sds = np.where(is_lost, density.graph.start, guide.path), np.where(is_lost, 1, guide.sds)
    far = _FAR * (np.ptp(path, axis=1, keepdims=True) + sds.max(axis=1, keepdims=True))
    level = np.broadcast_to(np.median(path, axis=1, keepdims=True), path.shape)
    starts = [*_outermost_peaks(density.singles, path, sds), -path, path - far, path + far, level]
    each = np.arange(len(path))
    found = climb(density[np.tile(each, len(starts))], np.concatenate(starts))
    return [found[each + i * len(each)] for i in range(len(starts))]


def _candidates(density: ChainDensity, guide: Guide, peaks: list[Guide]) -> _Candidates:
    """Return those on some peaks, and then those of each element's terms. The guide's stand in for none."""
    places, sds = [], []
    for peak in peaks:
        is_found = np.isfinite(peak.heights)[:, None]
        places.append(np.where(is_found, peak.path, guide.path))
        sds.append(np.where(is_found, peak.step_sds, guide.step_sds))
    for terms in (density.singles, partial(density.given_neighbours, guide.path)):
        for side in (-1, 1):
            place, sd = _next_peak(terms, guide.path, side * guide.sds)
            places.append(place)
            sds.append(np.fmin(sd, guide.step_sds))
    return _Candidates(np.stack(places, axis=1), np.stack(sds, axis=1))


def _outermost_peaks(terms: _StepTerms, path: np.ndarray, sds: np.ndarray) -> list[np.ndarray]:
    """Return the lowest and the highest place at which each term has a peak, or the path if it has none."""
    ladder = path[:, None] + _LADDER[:, None] * sds[:, None]
    is_peak = _are_peaks(terms(ladder))
    ends = is_peak.argmax(axis=1), is_peak.shape[1] - 1 - is_peak[:, ::-1].argmax(axis=1)
    return [np.where(is_peak.any(axis=1), _zoomed(terms, ladder, rungs)[0], path) for rungs in ends]


def _next_peak(terms: _StepTerms, path: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the place and the sd of each term's first peak past a valley, or else the path and NaN."""
    ladder = path[:, None] + _RUNGS[:, None] * steps[:, None]
    logs = terms(ladder)
    has_fallen = np.logical_or.accumulate(logs[:, 1:-1] < logs[:, :-2] - _LEAST_RISE, axis=1)
    is_peak = _are_peaks(logs) & has_fallen
    if not (is_found := is_peak.any(axis=1)).any():
        return path, np.full(path.shape, np.nan)
    places, sds = _zoomed(terms, ladder, is_peak.argmax(axis=1))
    return np.where(is_found, places, path), np.where(is_found, sds, np.nan)


def _are_peaks(logs: np.ndarray) -> np.ndarray:
    """Return which rungs, but for the first and the last, are above both their neighbours."""
    before, middle, after = logs[:, :-2], logs[:, 1:-1], logs[:, 2:]
    return (middle > before) & (middle >= after) & (middle > np.minimum(before, after) + _LEAST_RISE)


def _zoomed(terms: _StepTerms, ladder: np.ndarray, rungs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the place and the sd of the peak that lies between each of some rungs and the next but one."""
    low, high = (np.take_along_axis(ladder, rungs[:, None] + side, 1) for side in (0, 2))
    for _ in range(_ZOOMS):
        spacing = (high - low) / (_ZOOM_PLACES - 1)
        logs = terms(low + np.arange(_ZOOM_PLACES)[:, None] * spacing)
        best = logs.argmax(axis=1)[:, None].clip(1, _ZOOM_PLACES - 2)
        low, high = low + (best - 1) * spacing, low + (best + 1) * spacing
    before, middle, after = (np.take_along_axis(logs, best + side, 1) for side in (-1, 0, 1))
    bend = 2 * middle - before - after
    shift = np.nan_to_num((after - before) / (2 * bend)).clip(-1, 1)
    return (low + (1 + shift) * spacing)[:, 0], (np.abs(spacing) / np.sqrt(bend))[:, 0]


def _with_bridges(places: np.ndarray, sds: np.ndarray, count: int) -> _Candidates:
    """Return some candidates, and then places that span the first so many of them evenly."""
    bridges = np.linspace(places[:, :count].min(axis=1), places[:, :count].max(axis=1), _BRIDGES, axis=1)
    least = np.broadcast_to(sds[:, :count].min(axis=1, keepdims=True), bridges.shape)
    return _Candidates(np.hstack([places, bridges]), np.hstack([sds, least]))


def _best_through(density: ChainDensity, candidates: _Candidates) -> np.ndarray:
    """Return the log mass about the best path through each candidate, less that about the best of all."""
    weights = np.fmax(density.singles(candidates.places) + np.log(candidates.sds), -np.inf)
    links = np.moveaxis(density.tables(candidates.places, candidates.places), 3, 0)
    before, after = weights.copy(), np.zeros(weights.shape)
    for t, link in enumerate(links):
        before[..., t + 1] += (before[:, :, t, None] + link).max(axis=1)
    for t, link in reversed(list(enumerate(links))):
        after[..., t] = (link + (after[..., t + 1] + weights[..., t + 1])[:, None]).max(axis=2)
    return before + after - before[..., -1].max(axis=1)[:, None, None]

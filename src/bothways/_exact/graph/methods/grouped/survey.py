"""Where the mass of a group of one coordinate lies, and where its density may change abruptly.

A ladder runs out from a known peak, at every scale. The roots of the graph's margins between its rungs are
the *landmarks*, and each local maximum among them all is climbed, however low it looks. Where a margin dips
towards zero, more rungs are added, since two roots may lie between the same two.
"""

from dataclasses import dataclass

import numpy as np

from bothways._exact.graph.expr.margins import Feature, find_dips
from bothways._exact.graph.methods.grouped.density import GroupDensity
from bothways._exact.graph.methods.grouped.peaks import Peaks, climb

# Distances from the peak are measured on a scale that turns logarithmic past about this many sds.
STRETCH = 2.0
_OUTWARD = np.array([*range(1, 15), 16, 18, 20, 23, 26, 30, 35, 41, 48, 56, 64])
_RUNGS = STRETCH * np.sinh(np.concatenate([-_OUTWARD[::-1], [0], _OUTWARD]) / STRETCH)
# A group has at most so many landmarks, unless they are jumps, and so many more peaks are climbed.
_MOST_LANDMARKS, _MOST_PEAKS = 48, 4
# Dips are followed for so many rounds, and at most so many of one group's in each.
_DIP_ROUNDS, _MOST_DIPS = 8, 8
# A parabola is fitted through an infinite margin as if it were this.
_VAST = 1e100
# A peak is no centre if some place is this many nats higher. The centre is moved at most so many times.
_FAR_HIGHER, _MOST_MOVES = 6.0, 2
# A gentle margin's root is a landmark if the margin changes by more than this between two rungs.
_STEEP = 12.0
# Roots are found to this share of an sd, in at most so many rounds, and the density is taken this far aside.
_ROOT_PRECISION, _MOST_ROUNDS, _ASIDE = 1e-12, 50, 1e-11
# A maximum within so many sds of the known peak is not climbed. Another starts with this share of its
# distance as its width, and is then marked at these many of its own sds.
_NEAR, _FIRST_WIDTH, _AROUND_PEAK = 3.0, 0.1, np.array([-9, -4.5, -2, 0, 2, 4.5, 9])


@dataclass(frozen=True, eq=False)
class GroupSurvey:
    """Arrays are shaped (point, place, group).

    Attributes
    ----------
    places, logs
        Where the log density is known, in rising order, and its values.
    marks
        Where panels should end. NaN fills up.
    """

    peaks: Peaks
    places: np.ndarray
    logs: np.ndarray
    marks: np.ndarray


def survey(density: GroupDensity, peaks: Peaks) -> GroupSurvey:
    """Look around a peak of each group. If that shows a far higher place, climb from there and look again."""
    frames = np.where(np.isfinite(peaks.heights)[..., None, None], peaks.frames, 1.0)
    found = _survey(density, Peaks(peaks.centres, frames, peaks.heights))
    for _ in range(_MOST_MOVES):
        if not (is_low := found.logs.max(axis=1) > found.peaks.heights + _FAR_HIGHER).any():
            break
        best = np.take_along_axis(found.places, found.logs.argmax(axis=1)[:, None], 1).swapaxes(1, 2)
        centres = np.where(is_low[..., None], best, found.peaks.centres)
        found = _survey(density, climb(density, centres, found.peaks.frames))
    return found


def _survey(density: GroupDensity, peaks: Peaks) -> GroupSurvey:
    centres, widths = peaks.centres[:, None, :, 0], peaks.widths[:, None, :, 0]
    rungs = np.clip(centres + widths * _RUNGS[:, None], *density.graph.reach)
    rungs, heights, dips = _with_dips(density, rungs)
    marks, is_cut = _landmarks(density, rungs, heights, widths[:, 0])
    aside = _ASIDE * widths + 4 * np.spacing(np.abs(marks))
    places = np.concatenate([rungs, marks - aside, marks, marks + aside], axis=1)
    is_climbable = np.concatenate([np.ones(rungs.shape, bool), ~is_cut, ~is_cut, ~is_cut], axis=1)
    places = np.where(np.isnan(places), rungs[:, -1:], places)
    places, logs, is_climbable = _in_order(places, density(places[..., None]), is_climbable)

    is_top = is_climbable[:, 1:-1] & (logs[:, 1:-1] > logs[:, :-2]) & (logs[:, 1:-1] >= logs[:, 2:])
    is_top &= (np.abs(places[:, 1:-1] - centres) > _NEAR * widths) & (places[:, 1:-1] < rungs[:, -1:])
    if not (count := min(is_top.sum(axis=1).max(), _MOST_PEAKS)):
        return GroupSurvey(peaks, places, logs, np.hstack([marks, dips]))
    highest = np.argsort(np.where(is_top, -logs[:, 1:-1], np.inf), axis=1)[:, :count]
    starts = np.take_along_axis(np.where(is_top, places[:, 1:-1], np.nan), highest, 1)
    around = np.clip(_around_peaks(density, peaks, starts), *density.graph.reach)
    more = np.where(np.isnan(around), rungs[:, -1:], around)
    places, logs = _in_order(np.hstack([places, more]), np.hstack([logs, density(more[..., None])]))
    return GroupSurvey(peaks, places, logs, np.hstack([marks, dips, around]))


def _in_order(places: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(places, axis=1, kind="stable")
    return [np.take_along_axis(each, order, 1) for each in (places, *others)]


def _around_peaks(density: GroupDensity, known: Peaks, starts: np.ndarray) -> np.ndarray:
    """Return places around the peaks that some starts lead to. Both are NaN where there is none."""
    point, rank = np.nonzero(~np.isnan(starts).all(axis=2))
    is_real, base = ~np.isnan(starts[point, rank]), known[point]
    centres = np.where(is_real, starts[point, rank], base.centres[..., 0])
    widths = np.where(is_real, _FIRST_WIDTH * np.abs(centres - base.centres[..., 0]), base.widths[..., 0])
    peaks = climb(density[point], centres[..., None], widths[..., None, None])
    around = np.full((*starts.shape[:2], len(_AROUND_PEAK), starts.shape[2]), np.nan)
    around[point, rank] = np.where(is_real[:, None], peaks.places(_AROUND_PEAK[:, None])[..., 0], np.nan)
    return around.reshape(len(starts), -1, starts.shape[2])


def _ranks(owners: np.ndarray) -> np.ndarray:
    """Return how many equal entries come before each of a sorted list."""
    return np.arange(len(owners)) - np.searchsorted(owners, owners)


def _with_dips(density: GroupDensity, rungs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rungs with more at the margins' dips, the margins there, and the new rungs alone.

    The margins are shaped (point, rung, element). The last rung fills up the rungs, and NaN the new ones.
    """
    margins, (points, _, groups) = density.graph.margins, rungs.shape
    heights, dips = density.evaluate(margins.program, rungs[..., None]), rungs[:, :0]
    elements = np.flatnonzero(margins.may_dip)
    for _ in range(_DIP_ROUNDS if len(elements) else 0):
        tables = rungs[..., margins.group[elements]], np.clip(heights[..., elements], -_VAST, _VAST)
        grid, table = (np.hstack(list(each)) for each in tables)
        vertices, column = find_dips(grid, table, np.array(True))
        if not len(vertices):
            break
        owners = column // len(elements) * groups + margins.group[elements[column % len(elements)]]
        owners, vertices = np.unique([owners, vertices], axis=1)
        probe, (point, group) = _ranks(owners), np.divmod(owners.astype(int), groups)
        new = np.full((points, probe.max() + 1, groups), np.nan)
        new[point, probe, group] = vertices
        new = new[:, :_MOST_DIPS]
        dips = np.hstack([dips, new])
        rungs = np.sort(np.hstack([rungs, np.where(np.isnan(new), rungs[:, -1:], new)]), axis=1)
        heights = density.evaluate(margins.program, rungs[..., None])
    return rungs, heights, dips


def _landmarks(
    density: GroupDensity, rungs: np.ndarray, heights: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the roots of the margins, and which are cuts, shaped (point, root, group). NaN fills up."""
    margins, (points, _, groups) = density.graph.margins, rungs.shape
    is_below, is_above = heights < 0, heights >= 0
    point, rung, element = np.nonzero(
        (is_below[:, 1:] & is_above[:, :-1]) | (is_above[:, 1:] & is_below[:, :-1])
    )
    ends = heights[point, [rung, rung + 1], element]
    is_wanted = ~margins.is_gentle[element] | (np.abs(ends[1] - ends[0]) > _STEEP)

    # Each root takes one probe of its group. If there are too many, the worst features come first.
    owner = point * groups + margins.group[element]
    order = np.flatnonzero(is_wanted)[np.lexsort([-margins.feature[element[is_wanted]], owner[is_wanted]])]
    probe = _ranks(owner[order])
    is_kept = (probe < _MOST_LANDMARKS) | (margins.feature[element[order]] == Feature.JUMP)
    order, probe = order[is_kept], probe[is_kept]
    point, rung, element, (at_old, at_new) = point[order], rung[order], element[order], ends[:, order]
    group = margins.group[element]
    roots = np.full((points, probe.max(initial=-1) + 1, groups), np.nan)
    is_cut = np.zeros(roots.shape, bool)
    is_cut[point, probe, group] = margins.feature[element] >= Feature.KINK

    # The Illinois method: the secant rule, with the height halved at an end that stays.
    old, new = rungs[point, [rung, rung + 1], group]
    precision = _ROOT_PRECISION * widths[point, group] + 2 * np.spacing(np.maximum(np.abs(old), np.abs(new)))
    for _ in range(_MOST_ROUNDS):
        share = at_new / (at_new - at_old)
        trial = new + np.where(np.isfinite(at_old + at_new), np.nan_to_num(share), 0.5) * (old - new)
        roots[point, probe, group] = trial
        if (np.abs(trial - new) <= precision).all():
            break
        at_trial = density.evaluate(margins.program, np.nan_to_num(roots)[..., None])[point, probe, element]
        is_crossed = (at_trial < 0) != (at_new < 0)
        old, at_old = np.where(is_crossed, new, old), np.where(is_crossed, at_new, at_old / 2)
        new, at_new = trial, at_trial
    return roots, is_cut

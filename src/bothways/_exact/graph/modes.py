"""The search for modes: many starts, over the priors and at every scale, each climbed by Newton's method.

No search is sure to find a narrow mode far from all others. ``check`` notices if the draws find one.
"""

from itertools import combinations, product

import numpy as np
from scipy import spatial, stats

from bothways._core.errors import Intractable, listing
from bothways._exact.graph.budget import INSTEAD
from bothways._exact.graph.climbing import NEGLIGIBLE, Mode, climb, distinct, scores
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.reading import total
from bothways._exact.graph.space import Space

# How many numbers the search may compute, and so how many starts it has.
_EFFORT = 6e7
_MOST_ROUNDS = 12


class Nowhere(Exception):
    """No point with a finite density was found. The argument says whether some were undefined."""


def _uniforms(count: int, dimension: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return (
        np.argsort(rng.random((count, dimension)), axis=0) + rng.uniform(0.3, 0.7, (count, dimension))
    ) / count


def _first_points(space: Space, count: int) -> np.ndarray:
    reduced = space.reduced
    uniforms = 2 * _uniforms(count, reduced.dimension, 0) - 1
    reach = np.array([1.0, 2.5, 6.0, 15.0])[np.arange(count) % 4, None]
    points = np.where(space.logarithmic, uniforms * reach, np.sinh(uniforms * reach))
    given, start = reduced.given(np.zeros((1, reduced.dimension)), np.zeros(1, int)), []
    for variable in reduced.continuous:
        value = given[variable.value] if variable.start is None else variable.start[None, None].astype(float)
        start.append(
            Program([variable.forward or variable.value])({**given, variable.value: value})[0].ravel()
        )
    # A prior with fixed parameters often has its mass near one of them.
    hints = [[p.value.mean() for p in v.parameters if not p.inputs and not v.transform] for v in reduced.axes]
    centres = np.array([[np.mean(h[part]) if h else 0.0 for h in hints] for part in (slice(1), slice(2))])
    return np.vstack([space.inward(np.vstack([np.concatenate(start), centres])), points])


def search(space: Space) -> tuple[Space, list[Mode]]:
    """The modes that hold any mass, the heaviest first, in a space that has no hard edge near them."""
    dimension, work = space.reduced.dimension, space.reduced.work
    count = int(np.clip(_EFFORT / work, 16 * dimension, 4096))
    points = _first_points(space, min(count, 64 * dimension))
    if not ((logs := space.density(points)) > -np.inf).any():
        points = _first_points(space, 4 * count)
        if not ((logs := space.density(points)) > -np.inf).any():
            raise Nowhere(bool(np.isnan(logs[:3]).any()))
    best = points[np.nanargmax(logs)]
    for attempt in range(3):
        trimmed = space.trimmed(best, points[:64])
        if attempt and trimmed is space:
            break
        best, points = (trimmed.inward(space.outward(x)[0]) for x in (best[None], points))
        space, points = trimmed, points[np.isfinite(points).all(axis=1)]
        starts = np.vstack([np.nan_to_num(best, posinf=9, neginf=-9), np.zeros((1, dimension))])
        if not (modes := climb(space, starts, [])):
            raise unbounded(space)
        best = modes[0].point
    for attempt in range(2):
        known = len(modes)
        modes = _explore(space, modes, count, attempt)
        if len(modes) == known and np.array_equal(modes[0].point, best):
            break
    if not modes[0].settled:
        raise unbounded(space)
    return space, modes


def unbounded(space: Space) -> Intractable:
    flat = [name for name in space.reduced.names if name in space.reduced.joint.flat]
    mend = f"give {listing(flat)} a proper prior" if flat else "use narrower priors, or reparametrise"
    return Intractable(
        f"the posterior of {listing(space.reduced.names)} has no peak: it is improper, or too flat in some "
        f"direction for double precision; {mend}"
    )


def _explore(space: Space, modes: list[Mode], count: int, seed: int) -> list[Mode]:
    best, dimension = modes[0], space.reduced.dimension
    uniforms = _uniforms(count, dimension, seed)
    wide, near = uniforms, _uniforms(max(count // 4, 8), dimension, seed + 9)
    starts, heights = [], []
    clouds = [
        (wide, _from_priors(space, best, wide)),
        (near, best.point + 6 * stats.t.ppf(near, 2) @ best.frame.T),
    ]
    sds = np.linalg.norm(best.frame, axis=1)
    spans = np.arcsinh(np.where(space.logarithmic, 12, 1e3 * (sds + np.abs(best.point) + 1)) / sds)
    clouds.append(
        (
            near if dimension > 1 else wide,
            best.point + sds * np.sinh((2 * (near if dimension > 1 else wide) - 1) * spans),
        )
    )
    for cube, points in clouds:
        logs = scores(space, points)
        neighbours = spatial.KDTree(cube).query(cube, min(2 * dimension + 1, len(cube)))[1]
        peaks = (logs >= logs[neighbours].max(axis=1)) & (logs > -np.inf)
        starts.append(points[peaks])
        heights.append(logs[peaks])
    waiting = np.vstack(starts)[np.argsort(-np.concatenate(heights))]
    batch = int(np.clip(count // (4 * dimension**2), 6, 48))
    constants, steps = _at_constants(space, best, count)
    modes = _spikes(space, modes, constants, steps)
    images = np.vstack([_images(best.point), constants[best.distance(constants) > 8]])
    images = images[np.argsort(-scores(space, images))[:batch]]
    for _ in range(_MOST_ROUNDS):
        before = modes
        modes = climb(space, np.vstack([images, waiting[:batch]]), modes)
        images, waiting = images[:0], waiting[batch:]
        if not len(waiting) or all(any(mode is old for old in before) for mode in modes):
            return modes
    raise Intractable(
        f"the posterior of {listing(space.reduced.names)} has too many modes to be sure of finding all; "
        f"narrow the priors. {INSTEAD}"
    )


def _at_constants(space: Space, mode: Mode, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A mode with one coordinate moved to a number in the model, where a component of a mixture may lie.
    Also a short step along that coordinate."""
    graph = nodes.ancestors(term.node for term in space.reduced.joint.terms)
    numbers = [node.value.ravel() for node in graph if not node.inputs and node.size <= 50]
    found = np.unique(np.concatenate([np.zeros(1), *numbers]))
    found = np.append(0, found[np.isfinite(found) & (found != 0)][:: 1 + 8 * len(found) // count])
    units, dimension = np.eye(len(mode.point))[~space.logarithmic], len(mode.point)
    steps = units * 0.05 / np.linalg.norm(np.linalg.inv(mode.frame), axis=0)
    # The other coordinates follow, as their correlation with it requires.
    pulls = units @ mode.frame @ mode.frame.T
    pulls = pulls / (pulls * units).sum(axis=1, keepdims=True)
    points = mode.point + (found - (units @ mode.point)[:, None])[..., None] * pulls[:, None]
    points = np.where(units[:, None], found[:, None], points)
    return points.reshape(-1, dimension), steps.repeat(len(found), axis=0)


def _spikes(space: Space, modes: list[Mode], points: np.ndarray, steps: np.ndarray) -> list[Mode]:
    """With the peaks at any of some points, which may be far narrower and lower than the mode around them."""
    before, at, after = scores(space, np.array([points - steps, points, points + steps]))
    peaks = np.flatnonzero((2 * at - before - after > 0.05) & (at > modes[0].height - NEGLIGIBLE))
    peaks = peaks[np.isfinite(before + after)[peaks] & (at > np.maximum(before, after))[peaks]]
    for peak in peaks[np.argsort(-at[peaks])][:8]:
        along = steps[peak] != 0
        frame = np.diag(np.where(along, steps[peak] / 10, 0.3 * np.linalg.norm(modes[0].frame, axis=1)))
        modes = distinct([*modes, *climb(space, points[peak, None], [], frame)], modes)
    return modes


def _images(point: np.ndarray) -> np.ndarray:
    """A point with signs changed and with coordinates swapped, where symmetry would put other modes."""
    images = [point * signs for signs in product((1, -1), repeat=len(point))][1:]
    pairs = list(combinations(range(len(point)), 2))
    swaps = [[pair] for pair in pairs] + [[a, b] for a, b in combinations(pairs, 2) if not set(a) & set(b)]
    for swap in swaps:
        image = point.copy()
        for i, j in swap:
            image[[i, j]] = point[[j, i]]
        images += [image, *(image * (1 - 2 * np.eye(len(point))) if len(swap) == 2 else [])]
    return np.array(images)


def _from_priors(space: Space, mode: Mode, uniforms: np.ndarray) -> np.ndarray:
    """Each coordinate from a flattened version of its prior, given the others at a mode."""
    reduced, points = space.reduced, np.empty(uniforms.shape)
    outer = space.outward(mode.point[None])[0]
    case = space.by_case(mode.point[None]).argmax(axis=1)
    inner = next(reduced.states(outer, case)).centre
    for axis, variable in enumerate(reduced.axes):
        sd, centre = np.linalg.norm(mode.frame[axis]), mode.point[axis]
        far = 25 if space.logarithmic[axis] else 1e3 * (sd + abs(centre))
        grid = np.tile(mode.point, (801, 1))
        grid[:, axis] += sd * np.sinh(np.linspace(-1, 1, len(grid)) * np.arcsinh(far / sd))
        outer, log = space.outward(grid)
        own = Program(term.node for term in reduced.joint.terms if term.owner == variable.name)
        log = log + total(own({**inner, **reduced.given(outer, case.repeat(len(grid)))}))[:, 0]
        log = np.nan_to_num(log, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        flat = variable.name in reduced.joint.flat or not np.isfinite(log.max())
        weights = np.ones(len(grid)) if flat else np.exp((log - log.max()) / 2) * np.gradient(grid[:, axis])
        points[:, axis] = np.interp(
            uniforms[:, axis], (np.cumsum(weights) - weights / 2) / weights.sum(), grid[:, axis]
        )
    return points

"""Rays from a mode in a few dimensions: along the axes, along the diagonals, and beside the axes."""

from itertools import permutations, product

import numpy as np

from bothways._exact.graph.grids import Rays
from bothways._exact.graph.laplace import tails
from bothways._exact.graph.laplace.integrand import Integrand

# A tail may be heavy only where another coordinate is extreme, so rays also start from these stages of
# others.
_SIDE_STAGES = (2, -3, 8, -9)
_SIDE_WORK = 2e8
# A side ray whose mass still rises this steeply at its end has not reached the tail.
_RISING = 0.1


def follow_rays(
    integrand: Integrand, centre: np.ndarray, sds: np.ndarray
) -> tuple[Rays, np.ndarray, np.ndarray]:
    """Return rays from a mode in PyMC's coordinates, their points, and the log density at each.

    Raises
    ------
    Intractable
        If the mass does not die away along one of them.
    """
    dimension, is_log = integrand.dimension, integrand.is_logarithmic
    steps = np.where(is_log, tails.RADII[:, None], sds * np.sinh(tails.RADII[:, None]))
    every = product((-1, 0, 1), repeat=dimension)
    signs = np.array([each for each in every if 0 < np.count_nonzero(each) <= 2 or all(each)])
    origins, central = np.zeros(signs.shape), len(signs)
    units = np.eye(dimension)
    sides = [
        (sign * units[along], np.sign(stage) * steps[abs(stage)] * units[across])
        for stage in _SIDE_STAGES
        for along, across in permutations(range(dimension), 2)
        for sign in (-1, 1)
    ][: integrand.affordable(_SIDE_WORK / len(tails.RADII), 0, 10**3)]
    if sides:
        signs, origins = (
            np.vstack([old, new]) for old, new in zip((signs, origins), zip(*sides, strict=True), strict=True)
        )
    points = centre + origins[:, None] + signs[:, None] * steps
    logs = tails.follow(integrand, points, is_log)
    falls = logs - integrand(centre[None])
    # Along a ray, a coordinate that is not logarithmic covers ever more ground.
    widths = (np.abs(signs) @ ~is_log)[:, None]
    stretches = widths * tails.RADII
    is_level = tails.is_level(integrand.graph, points[:central], falls[:central], stretches[:central])
    if is_level.any():
        moving = min(signs[:central][is_level], key=np.count_nonzero)
        raise tails.improper(
            variable.name for variable, sign in zip(integrand.axes, moving, strict=True) if sign
        )
    is_unfinished = tails.end_slopes(tails.RADII, falls + stretches)[0] > _RISING
    is_unfinished[:central] = False
    falls[is_unfinished] = np.nan

    def places(rays: np.ndarray, radii: np.ndarray) -> np.ndarray:
        lengths = np.where(is_log, radii[..., None], sds * np.sinh(radii[..., None]))
        return (centre + origins[rays, None] + signs[rays, None] * lengths).reshape(-1, dimension)

    def between(rays: np.ndarray, radii: np.ndarray) -> np.ndarray:
        return integrand(places(rays, radii)).reshape(radii.shape) + widths[rays] * radii

    radii = tails.crests(falls + stretches, between)
    points, is_moved = places(np.arange(len(signs)), radii), radii != tails.RADII
    logs[is_moved] = integrand(points[is_moved.ravel()])
    log_masses = np.where(is_moved, logs - integrand(centre[None]), falls) + widths * radii
    rays = Rays(integrand.values(points), np.broadcast_to(tails.RADII, logs.shape), log_masses)
    return rays, points, logs.ravel()

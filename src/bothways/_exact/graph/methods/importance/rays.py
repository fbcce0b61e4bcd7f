"""Rays into the tails, whose number is linear in the dimension.

They run along each coordinate, along the mode's own axes, in a few directions at random, both across the
variables and within each, and along each scale of a hierarchy with the latents following it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from bothways._exact.graph.grids import Rays
from bothways._exact.graph.laplace import tails
from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.methods.importance.two_level import Peak
from bothways._exact.graph.methods.importance.two_level import joined as whole_points

# So many directions span all the variables, and so many span each.
_RANDOM_DIRECTIONS, _OWN_DIRECTIONS = 8, 3
# An oblique ray takes a logarithm out of reach in a few leaps. If it is then this many nats down, a rise in
# its last leap is a ripple and not a tail.
_ABYSS = 500.0
# A refusal names the variables that move at least this share as far as the one that moves most, in sds.
_MOVING = 0.3


def around(integrand: Integrand, centre: np.ndarray, frame: np.ndarray, level: float | None = None) -> Rays:
    """Return rays from a mode, the columns of whose frame are steps of one sd.

    ``level`` is the log density at which a peak of that shape has all the mass, if not that at the centre.

    Raises
    ------
    Intractable
        If the mass does not die away along one of them.
    """
    dimension, sds, is_linear = integrand.dimension, np.linalg.norm(frame, axis=1), ~integrand.is_logarithmic
    # A ray along an axis stands for a line of mass, and one at random for a cone.
    cones, cone_widths, log_volumes = _cones(integrand, frame)
    # A step is the first of these times the radius, and the second times its hyperbolic sine.
    by_radius = np.vstack([np.diag(1.0 - is_linear), np.zeros((dimension + len(cones), dimension))])
    by_sine = np.vstack([np.diag(sds * is_linear), frame.T, cones])
    by_radius, by_sine = np.vstack([by_radius, -by_radius]), np.vstack([by_sine, -by_sine])
    widths = np.tile(np.concatenate([is_linear, np.ones(dimension), cone_widths]), 2)[:, None]
    log_volumes = np.tile(np.append(np.zeros(2 * dimension), log_volumes), 2)[:, None]
    top = integrand(centre[None]) if level is None else level

    def steps_to(rays: np.ndarray, radii: np.ndarray) -> np.ndarray:
        return by_radius[rays, None] * radii[..., None] + by_sine[rays, None] * np.sinh(radii)[..., None]

    def falls_at(rays: np.ndarray, radii: np.ndarray) -> np.ndarray:
        return integrand((centre + steps_to(rays, radii)).reshape(-1, dimension)).reshape(radii.shape) - top

    every = np.arange(len(widths))
    steps = steps_to(every, tails.RADII[None])
    falls = tails.follow(integrand, centre + steps, integrand.is_logarithmic) - top
    is_leaping = (np.abs(steps[:, -1, integrand.is_logarithmic]) > tails.RADII[-1]).any(axis=1)
    falls[is_leaping & _ends_in_ripple(falls)] = np.nan
    checked = _checked(integrand, centre + steps, falls, widths * tails.RADII, np.abs(steps[:, 0]) / sds)

    radii = tails.crests(checked.log_masses, lambda rays, radii: falls_at(rays, radii) + widths[rays] * radii)
    rays, stages = np.nonzero(radii != tails.RADII)
    falls[rays, stages] = falls_at(rays, radii[rays, stages, None])[:, 0]
    values = integrand.values((centre + steps_to(every, radii)).reshape(-1, dimension))
    log_masses = falls + widths * radii + log_volumes
    # A heavy-tailed peak has far more mass than a normal one, but no shell has more than all of it.
    log_masses -= (widths > 1) * np.fmax.reduce(log_masses, axis=1, keepdims=True, initial=0)
    return replace(checked, values=values, log_masses=log_masses)


def _cones(integrand: Integrand, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return directions at random, shaped (ray, axis), how many axes each spans, and its log volume.

    Some span every linear axis, and the others one variable. They leave the logarithms where they are, since
    along those the density changes far faster than a cone's volume. A volume is that of a unit of the radius,
    beside a normal peak's, and over the exponential of the radius times the number of axes.
    """
    rng, is_linear, dimension = np.random.default_rng(0), ~integrand.is_logarithmic, integrand.dimension
    if not is_linear.any():
        return np.zeros((0, dimension)), np.zeros(0), np.zeros(0)
    sds = np.linalg.norm(frame, axis=1)
    whitening = np.linalg.pinv(frame / sds[:, None], rcond=0) / sds
    random = rng.normal(size=(_RANDOM_DIRECTIONS, dimension)) / np.sqrt(dimension)
    directions, widths = [*(random @ frame.T * is_linear)], [is_linear.sum()] * _RANDOM_DIRECTIONS
    for variable in integrand.graph.variables:
        is_own = is_linear & [each is variable for each in integrand.axes]
        if 1 < (count := is_own.sum()) < is_linear.sum():
            own, root = np.zeros((_OWN_DIRECTIONS, dimension)), np.linalg.qr(whitening[:, is_own], mode="r")
            signs = rng.choice([-1.0, 1.0], (count, _OWN_DIRECTIONS))
            own[:, is_own] = np.linalg.lstsq(root, signs / np.sqrt(count), rcond=0)[0].T
            directions += list(own)
            widths += [count] * _OWN_DIRECTIONS
    lengths, halves = np.linalg.norm(np.array(directions) @ whitening.T, axis=1), np.array(widths) / 2
    log_volumes = 2 * halves * np.log(lengths / 2) - (halves - 1) * np.log(2) - special.gammaln(halves)
    return np.array(directions), np.array(widths), log_volumes


def of_scales(peak: Peak) -> Rays:
    """Return rays along each scale of a hierarchy, with the latents one sd from their mean."""
    hierarchy, density = peak.surrogate.hierarchy, peak.marginal
    steps, stretches = _along_coordinates(peak.scales.sds, density.is_logarithmic)
    scales = peak.scales.point + steps
    falls = tails.follow(density, scales, density.is_logarithmic) - peak.scales.height
    scales = scales.reshape(falls.size, -1)
    scores = np.random.default_rng(0).choice([-1.0, 1.0], (1, 1, len(hierarchy.latent_axes)))
    points = whole_points(hierarchy, scales, peak.surrogate.given(scales).forward(scores))
    moves = np.zeros((len(steps), hierarchy.integrand.dimension))
    moves[:, hierarchy.scale_axes] = np.abs(steps[:, 0])
    return _checked(hierarchy.integrand, points.reshape(*falls.shape, -1), falls, stretches, moves)


def joined(parts: Sequence[Rays]) -> Rays:
    values = {node: np.concatenate([part.values[node] for part in parts]) for node in parts[0].values}
    distances = np.vstack([part.distances for part in parts])
    return Rays(values, distances, np.vstack([part.log_masses for part in parts]))


def _along_coordinates(sds: np.ndarray, is_logarithmic: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return steps shaped (ray, stage, axis), and the log of the ground that each covers: (ray, stage)."""
    lengths = np.where(is_logarithmic, tails.RADII[:, None], sds * np.sinh(tails.RADII[:, None]))
    signs = np.vstack([np.eye(len(sds)), -np.eye(len(sds))])
    return signs[:, None] * lengths, (np.abs(signs) @ ~is_logarithmic)[:, None] * tails.RADII


def _ends_in_ripple(falls: np.ndarray) -> np.ndarray:
    """Return which rays, shaped (ray, stage), are cut short while they rise, far below the peak."""
    slopes, _, last = tails.end_slopes(tails.RADII, falls)
    return np.isnan(falls[:, -1]) & (slopes > 0) & (falls[np.arange(len(falls)), last] < -_ABYSS)


def _checked(
    integrand: Integrand, points: np.ndarray, falls: np.ndarray, stretches: np.ndarray, moves: np.ndarray
) -> Rays:
    """``moves`` says how far each ray takes each axis, shaped (ray, axis)."""
    if (is_level := tails.is_level(integrand.graph, points, falls, stretches)).any():
        move = moves[is_level.argmax()]
        raise tails.improper(
            integrand.axes[axis].name for axis in np.flatnonzero(move > _MOVING * move.max())
        )
    values = integrand.values(points.reshape(falls.size, -1))
    return Rays(values, np.broadcast_to(tails.RADII, falls.shape), falls + stretches)

"""Mass that lies against a slanted or curved edge of the support.

There Newton's method stops wherever it meets the edge, with a frame that says little about the mass. The mean
and the covariance of a first lattice give a better one.
"""

import numpy as np
from scipy import special

from bothways._exact.graph.laplace.box import Box
from bothways._exact.graph.laplace.newton import Mode
from bothways._exact.graph.methods.lattice.growth import Lattice

# A mode is against an edge if there is one within this many sds.
_REACH = 1.5
# The way from a mode to the centre is tried at so many points, and a valley on it is this many nats deep.
_PATH_POINTS, _VALLEY = 33, 1.0
# A frame that is fitted to a lattice is this share of its sds, since an edge needs close points.
_FRAME_SHARE = 0.5
# A fitted lattice must have this many effective points for each axis.
_FEWEST_PER_AXIS = 4
# Two coarse lattices over the same mass differ by less than this many nats.
_SAME_MASS = 0.3


def is_stranded(box: Box, mode: Mode, centre: np.ndarray) -> bool:
    """Return whether a mode lies against an edge, with no gap or valley between it and a centre."""
    beside = box(mode.point + _REACH * np.vstack([mode.frame.T, -mode.frame.T]))
    if not (beside == -np.inf).any():
        return False
    path = box.heights(np.linspace(mode.point, centre, _PATH_POINTS))
    return bool(path.min() > min(path[0], path[-1]) - _VALLEY)


def effective_points(lattice: Lattice) -> float:
    """Return how many points of equal weight would be as evenly weighted as a lattice's."""
    log_weights = lattice.log_weights[lattice.log_weights > -np.inf]
    return float(1 / (special.softmax(log_weights) ** 2).sum()) if len(log_weights) else 0.0


def is_better(new: Lattice, old: Lattice) -> bool:
    """Return whether a lattice holds hardly less mass than another, and spreads it more evenly."""
    effective = effective_points(new)
    is_even = effective >= _FEWEST_PER_AXIS * new.dimension
    is_thriftier = effective / len(new.index) > effective_points(old) / len(old.index)
    return is_even and is_thriftier and new.log_total > old.log_total - _SAME_MASS


def fitted_mode(lattice: Lattice) -> Mode | None:
    """Return a mode at the mean of a lattice, with the shape of its covariance, if that has mass."""
    if effective_points(lattice) <= lattice.dimension:
        return None
    is_possible = lattice.log_weights > -np.inf
    points = lattice.transport.forward(lattice.scores(lattice.index[is_possible]))[0]
    weights = special.softmax(lattice.log_weights[is_possible])
    centre = weights @ points
    frame = _FRAME_SHARE * np.linalg.qr(np.sqrt(weights)[:, None] * (points - centre), mode="r").T
    mode = Mode(centre, frame, lattice.box.heights(centre[None])[0], is_settled=True)
    return mode if np.isfinite(mode.log_mass) else None

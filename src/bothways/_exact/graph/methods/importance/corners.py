"""The shape of a peak that is a corner, as in the lasso and in quantile regression.

Differences show no steady curvature there, so Newton's method never comes to rest. But the mean curvature
under a normal law is smooth, and by Stein's lemma it takes only slopes. The peak is given the shape of the
normal law whose precision is that mean.

Reference: Opper and Archambeau, "The variational Gaussian approximation revisited" (2009).
"""

import numpy as np

from bothways._exact.graph.laplace.newton import Mode
from bothways._exact.graph.methods.importance.surface import Surface, ascend

# Slopes are taken at so many pairs of opposite draws, and so many more per axis, in up to so many rounds.
_PAIRS, _PAIRS_PER_AXIS, _MOST_ROUNDS = 64, 4, 60
# In a round, the curvature is kept within these limits, and the centre moves at most so many sds.
_LEAST_CURVATURE, _MOST_CURVATURE, _LONGEST_MOVE = 0.25, 100.0, 3.0
# Only this share of each correction is made, since whole ones swing to and fro about a lopsided corner.
_DAMPING = 0.5
# The law fits when its curvatures are within this factor of 1, and its centre moves less than so many sds.
_FIT, _AT_REST = 1.5, 0.3
# A top lies at most so many nats above the law's centre, for each axis. A funnel's neck has no such limit.
_MOST_RISE = 1.0


def shaped(surface: Surface, mode: Mode) -> Mode:
    """Return a mode that did not settle as one that has, if a normal law fits there, and else as it is."""
    dimension, centre, frame = surface.dimension, mode.point, mode.frame
    draws = np.random.default_rng(0).normal(size=(_PAIRS + _PAIRS_PER_AXIS * dimension, dimension))
    draws = np.linalg.qr(draws)[0] * np.sqrt(len(draws))
    draws = np.vstack([draws, -draws])
    for _ in range(_MOST_ROUNDS):
        heights, slopes = surface.in_frame(centre + draws @ frame.T, frame)
        is_known = heights > -np.inf
        slopes = np.where(is_known[:, None], slopes, -draws)  # Past an edge, it falls as it should.
        hessian = -draws.T @ slopes / len(draws)
        if is_known.mean() < 1 / 2 or not np.isfinite(hessian).all():
            break
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        move = axes @ (slopes.mean(axis=0) @ axes / np.maximum(curvatures, 1))
        length = np.linalg.norm(move)
        if length < _AT_REST and curvatures[0] > 1 / _FIT and curvatures[-1] < _FIT:
            return _top(surface, mode, centre, frame)
        centre = centre + _DAMPING * frame @ move / max(length / _LONGEST_MOVE, 1)
        stretches = np.clip(curvatures, _LEAST_CURVATURE, _MOST_CURVATURE) ** (-_DAMPING / 2)
        frame = frame @ (axes * stretches) @ axes.T
    return mode


def _top(surface: Surface, mode: Mode, centre: np.ndarray, frame: np.ndarray) -> Mode:
    """Return the highest point near the centre of a normal law, with that law's frame."""
    ends = ascend(surface, np.array([mode.point, centre]), frame)
    heights = surface.heights(ends)
    if heights.max() > surface.heights(centre[None])[0] + _MOST_RISE * surface.dimension:
        return mode
    return Mode(ends[heights.argmax()], frame, float(heights.max()), is_settled=True)

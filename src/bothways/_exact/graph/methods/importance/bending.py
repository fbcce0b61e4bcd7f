"""A layer of a flow in which each score's centre and width depend on the scores before it.

It follows the bends and funnels that no linear map can. Each dependence is a sum of straight pieces, which
meet at 0 and are level far out.

Reference: Papamakarios, Pavlakou and Murray, "Masked autoregressive flow for density estimation" (2017).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

# Each score gives two features: itself, up to this size, and its size less the mean size of a normal score.
_MOST_SCORE, _MEAN_SIZE = 3.0, 0.8
# Coefficients have a normal prior with this sd, and are kept if they are this many standard errors from 0.
_PRIOR_SD, _SIGNIFICANT = 0.5, 1.5
# No width changes by more than this in its logarithm, and no residual counts for more than this many widths.
_MOST_LOG_WIDTH, _MOST_RESIDUAL = 1.5, 4.0
_STEPS = 4


@dataclass(frozen=True, eq=False)
class Bending:
    """Scores are shaped (point, axis). Coefficients are shaped (feature, axis), the constant first."""

    centres: np.ndarray
    log_widths: np.ndarray

    @classmethod
    def fitted(cls, scores: np.ndarray, weights: np.ndarray) -> Self:
        """Return the one that brings weighted scores nearest to independent standard normal ones."""
        features, count = _features(scores), 1 / (weights @ weights)
        centres, log_widths = np.zeros((2, features.shape[1], scores.shape[1]))
        for axis, target in enumerate(scores.T):
            design = features[:, : 1 + 2 * axis]
            ridge = np.eye(design.shape[1]) / (count * _PRIOR_SD**2)
            information, slopes = 2 * design.T * weights @ design + ridge, np.zeros(design.shape[1])
            # Weighted least squares for the centre, and Fisher's scoring for the width.
            for _ in range(_STEPS):
                widths = np.exp(np.clip(design @ slopes, -_MOST_LOG_WIDTH, _MOST_LOG_WIDTH))
                weighted = design.T * (weights / widths**2)
                precision = weighted @ design + ridge
                means = np.linalg.solve(precision, weighted @ target)
                squares = np.minimum(((target - design @ means) / widths) ** 2, _MOST_RESIDUAL**2)
                slopes += np.linalg.solve(information, design.T @ (weights * (squares - 1)) - ridge @ slopes)
            centres[: len(means), axis] = _shrunk(means, count * precision)
            log_widths[: len(means), axis] = _shrunk(slopes, count * information)
        return cls(centres, log_widths)

    def forward(self, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores, and the log Jacobian."""
        scores, log_jacobian = base.copy(), np.zeros(len(base))
        features = np.ones((len(self.centres), len(base)))
        for axis in range(base.shape[1]):
            known = slice(1 + 2 * axis)
            log_width = np.clip(
                self.log_widths[known, axis] @ features[known], -_MOST_LOG_WIDTH, _MOST_LOG_WIDTH
            )
            scores[:, axis] = self.centres[known, axis] @ features[known] + np.exp(log_width) * base[:, axis]
            features[known.stop : known.stop + 2] = _features(scores[:, [axis]])[:, 1:].T
            log_jacobian += log_width
        return scores, log_jacobian

    def backward(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Undo ``forward``, and return the same log Jacobian."""
        features = _features(scores)
        log_widths = np.clip(features @ self.log_widths, -_MOST_LOG_WIDTH, _MOST_LOG_WIDTH)
        return (scores - features @ self.centres) * np.exp(-log_widths), log_widths.sum(axis=1)


def _features(scores: np.ndarray) -> np.ndarray:
    features = np.ones((len(scores), 1 + 2 * scores.shape[1]))
    features[:, 1::2] = np.clip(scores, -_MOST_SCORE, _MOST_SCORE)
    features[:, 2::2] = np.abs(features[:, 1::2]) - _MEAN_SIZE
    return features


def _shrunk(coefficients: np.ndarray, precision: np.ndarray) -> np.ndarray:
    noise = _SIGNIFICANT**2 / np.diag(precision)
    return coefficients * np.clip(1 - noise / coefficients**2, 0, 1)

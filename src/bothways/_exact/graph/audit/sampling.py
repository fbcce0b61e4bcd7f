"""The joint draws must follow the model's density, and not only lie where it is right.

Let x be a draw from p, T a smooth bijection, and w = p(Tx) |T'(x)| / p(x). Then w has a mean of at most 1,
and so has its product over independent draws. By Markov's inequality, that product passes 1/a with a chance
of at most a, in any dimension. Stretching and shrinking find draws that are too narrow or too wide.

Swapping elements between two draws is its own inverse, and then t + t² has mean 0, for t = (w - 1)/(w + 1).
That finds draws that lack a dependence which the model has.
"""

from collections.abc import Sequence

import numpy as np

from bothways._core.errors import listing
from bothways._exact.graph.audit.witness import (
    FALSE_ALARM,
    AuditedAnswer,
    AuditFailure,
    Examined,
    as_vectors,
    finite_or_impossible,
)
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.model.factor_graph import GraphVariable
from bothways._exact.graph.posterior.joint import at_rows

# For n numbers in all, the log of the stretch is this over √n, which finds the least misfit soonest.
_STRETCH = 3.0
# An element is stretched only if that moves it by this many times the spacing of doubles.
_LEAST_SPACINGS = 1e3
# No one draw decides the test: each ratio is mixed with 1 in this share, and its log is capped.
_HEDGE, _MOST_LOG_RATIO = 0.01, 5.0
# The test needs PyMC's density to this many nats, at all the draws but this share. Rounding can deny it that.
_MOST_GAP, _MOST_UNSOUND = 0.01, 0.01


def check_sampling(witness: AuditedAnswer, draws: Examined, rng: np.random.Generator) -> None:
    """Raise ``AuditFailure`` if the draws are too narrow, too wide or too independent for the model."""
    posterior = witness.posterior
    is_sound = np.abs(witness.gaps(draws)) < _MOST_GAP
    if is_sound.mean() < 1 - _MOST_UNSOUND:
        return
    trial = _Trial(witness, draws, np.flatnonzero(is_sound), rng)
    if trial.log_evidence_against(posterior.graph.variables) > -np.log(FALSE_ALARM):
        step = max(posterior.steps, key=lambda step: trial.log_evidence_against(step.variables))
        raise AuditFailure(f"the draws of {listing(step.names)} do not follow the model's density", step=step)


class _Trial:
    """Some rows of the draws, in two halves that are independent of each other."""

    def __init__(
        self, witness: AuditedAnswer, draws: Examined, rows: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._witness, self._rng, self._count = witness, rng, len(rows) // 2
        first, second = rows[: self._count], rows[-self._count :]
        coordinates = witness.only_coordinates(draws.values)
        self._first, self._second = at_rows(coordinates, first), at_rows(coordinates, second)
        self._first_logs, self._second_logs = draws.model[first], draws.model[second]

    def log_evidence_against(self, variables: Sequence[GraphVariable]) -> float:
        """Return the largest log product, over the ways to move some variables."""
        inputs = [variable.coordinate for variable in variables if variable.coordinate.size]
        return max(self._scaled([node for node in inputs if not node.is_integer]), self._swapped(inputs))

    def _scaled(self, inputs: Sequence[nodes.Node]) -> float:
        """Stretch and shrink the first half about the mean of the second."""
        if not inputs:
            return 0.0
        vectors, others = as_vectors(self._first, inputs), as_vectors(self._second, inputs)
        centre, log_stretch = others.mean(axis=0), _STRETCH / np.sqrt(vectors.size)
        is_moved = log_stretch * others.std(axis=0) > _LEAST_SPACINGS * np.spacing(np.abs(centre))
        log_scales = np.array([[log_stretch], [-log_stretch]])
        scaled = np.where(is_moved, centre + np.exp(log_scales)[..., None] * (vectors - centre), vectors)
        logs = self._model([self._first | nodes.split_vectors(inputs, each[:, None]) for each in scaled])
        log_ratios = logs - self._first_logs + log_scales * is_moved.sum()
        ratios = np.exp(np.minimum(log_ratios, _MOST_LOG_RATIO))
        return float(np.log(_HEDGE + (1 - _HEDGE) * ratios).sum(axis=1).max())

    def _swapped(self, inputs: Sequence[nodes.Node]) -> float:
        """Swap elements between the halves: in some pairs of draws only a few, and in others up to half."""
        size = sum(node.size for node in inputs)
        if not size or sum(node.size for node in self._first) < 2:
            return 0.0
        chances = (size / 2) ** self._rng.random((self._count, 1, 1)) / size
        masks = nodes.split_vectors(inputs, self._rng.random((self._count, 1, size)) < chances)
        swapped = [
            kept | {node: np.where(mask, taken[node], kept[node]) for node, mask in masks.items()}
            for kept, taken in ((self._first, self._second), (self._second, self._first))
        ]
        log_ratios = self._model(swapped).sum(axis=0) - self._first_logs - self._second_logs
        t = np.tanh(log_ratios / 2)
        return float(np.log1p(t + t**2).sum())

    def _model(self, halves: Sequence[nodes.Values]) -> np.ndarray:
        """Return PyMC's log density at some moved halves, shaped (half, point)."""
        values = {node: np.concatenate([half[node] for half in halves]) for node in self._first}
        logs = self._witness.model(values, len(halves) * self._count)
        return finite_or_impossible(logs).reshape(len(halves), self._count)

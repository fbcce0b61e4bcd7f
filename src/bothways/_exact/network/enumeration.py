"""Enumeration: write down log P(x, e) for every joint state x, and read each answer off that table.

This is the plain route that elimination is tested against, so the two share no arithmetic.

Reference: Russell and Norvig, Artificial Intelligence: A Modern Approach, "Inference by enumeration".
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bothways._exact.network import evidence
from bothways._exact.network.memory import MOST_BYTES, too_large
from bothways._problems.events import Event
from bothways._problems.network import Network
from bothways._problems.noisy import NoisyMax

# The table, a working copy, and a result that may be as large.
BYTES_PER_STATE = 24
_BYTES_PER_NOISY_ENTRY = 40  # The working arrays of a noisy table's formula.
# Stands in for the largest of some logarithms when all are -inf, so that subtracting it gives no NaN.
_LOWEST = -1e300


class Enumeration:
    """The plain engine. It answers about the variables that are not fixed, from the whole joint table."""

    def __init__(self, network: Network, fixed: Mapping[str, int], max_bytes: float) -> None:
        self.network, self.fixed = network, fixed
        self.free = [name for name in network.states if name not in fixed]
        self.shape = [len(network.states[name]) for name in self.free]
        needed = BYTES_PER_STATE * math.prod(self.shape)
        noisy_entries = []
        for name, table in network.tables.items():
            if isinstance(table, NoisyMax):
                family = [member for member in (*network.parents[name], name) if member not in fixed]
                noisy_entries.append(math.prod(len(network.states[member]) for member in family))
        needed += _BYTES_PER_NOISY_ENTRY * max(noisy_entries, default=0)
        if needed > min(max_bytes, MOST_BYTES):
            work = f"enumerating {len(self.free)} unobserved variables"
            raise too_large(work, needed, max_bytes, advice='use method="elimination" (--method elimination)')

    @cached_property
    def _log_table(self) -> np.ndarray:
        """log P(x, evidence) without ``evidence.log_scale``, with one axis per free variable."""
        joint = np.zeros(self.shape)
        states: dict[str, Any] = dict(self.fixed)
        states.update(zip(self.free, np.indices(self.shape, sparse=True), strict=True))
        for name in self.network.states:
            joint += evidence.log_entries(self.network, name, states)
        for name, weights in self.network.likelihoods.items():
            with np.errstate(divide="ignore"):
                joint += np.log(np.divide(weights, max(weights))[states[name]])
        if joint.max() == -np.inf:
            raise evidence.impossible(self.network)
        return joint

    def log_joint(self, names: Sequence[str], events: Sequence[Event] = ()) -> np.ndarray:
        """Return log P(names, events, evidence), with one axis per name."""
        axes = [self.free.index(name) for name in names]
        others = [axis for axis in range(len(self.free)) if axis not in axes]
        table = self._log_table.transpose(axes + others).copy()
        free = [self.free[axis] for axis in axes + others]
        states: dict[str, Any] = {
            **self.fixed,
            **dict(zip(free, np.indices(table.shape, sparse=True), strict=True)),
        }
        for event in events:
            np.copyto(table, -np.inf, where=~event.holds(states))
            if table.max() == -np.inf:
                raise evidence.impossible(self.network)
        rows = table.reshape(math.prod(self.shape[axis] for axis in axes), -1)
        if others:
            peaks = np.maximum(rows.max(axis=1, keepdims=True), _LOWEST)
            rows -= peaks
            with np.errstate(divide="ignore", under="ignore"):
                rows = np.exp(rows, out=rows).sum(axis=1, keepdims=True)
                np.log(rows, out=rows)
            rows += peaks
        return rows.reshape([self.shape[axis] for axis in axes])

    def weights(self, groups: Sequence[Sequence[str]], *, are_few: bool = False) -> list[np.ndarray]:
        """Return a table proportional to the posterior of each group. ``are_few`` changes nothing here."""
        if not groups:
            self.log_joint([])  # This refuses impossible evidence.
        with np.errstate(under="ignore"):
            return [np.exp(logs - logs.max()) for logs in map(self.log_joint, groups)]

    def best_first(self, names: Sequence[str]) -> Iterator[tuple[dict[str, int], float]]:
        """Yield the possible state indices of some variables, most probable first.

        Each assignment comes with log P(states, evidence).
        """
        logs = self.log_joint(names)
        while (score := float(logs.max())) > -math.inf:
            best = np.unravel_index(logs.argmax(), logs.shape)
            yield dict(zip(names, map(int, best), strict=True)), score
            logs[best] = -np.inf

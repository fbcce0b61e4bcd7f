"""Marginals, joints and most probable states of a network, as arrays and state indices.

An engine, elimination or enumeration, answers only about the variables that are not fixed. This puts the
fixed ones back and normalises. Names are taken on trust: ``solution`` checks what a user writes.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from bothways._exact.network import chains, evidence
from bothways._exact.network.elimination import Elimination
from bothways._exact.network.enumeration import Enumeration
from bothways._exact.network.memory import MOST_BYTES, too_large
from bothways._problems.events import Event
from bothways._problems.frozen import FrozenDict
from bothways._problems.network import Network

ENGINES: dict[str, type[Elimination | Enumeration]] = {
    "auto": Elimination,
    "enumeration": Enumeration,
    "elimination": Elimination,
}
# The table of a joint, and the copies that normalising it or testing it for independence will make.
_BYTES_PER_JOINT_STATE = 64


class NetworkQueries:
    """The posterior of one network. All its logarithms but ``log_evidence`` leave out ``log_scale``."""

    def __init__(self, network: Network, method: str, max_bytes: float) -> None:
        fixed = evidence.fixed_states(network)
        evidence.check_observed_families(network, fixed)
        self.engine = ENGINES[method](network, fixed, max_bytes)
        self._network, self._method, self._max_bytes = network, method, max_bytes

    @cached_property
    def posterior(self) -> Mapping[str, Mapping[str, float]]:
        """The probability of each state of every variable."""
        return self.marginals(self._network.states)

    @cached_property
    def log_total(self) -> float:
        """log P(evidence). It raises ``ImpossibleEvidence`` in place of being -inf."""
        if not self._network.evidence and not self._network.likelihoods:
            return 0.0
        return min(float(self.engine.log_joint([])), 0.0)

    @property
    def log_evidence(self) -> float:
        """log P(evidence), with the likelihoods at the scale in which they were given."""
        return self.log_total + evidence.log_scale(self._network)

    def marginals(self, names: Collection[str]) -> Mapping[str, Mapping[str, float]]:
        """Return the posteriors of some variables, at no cost for those that have no bearing on them."""
        states, fixed = self._network.states, self.engine.fixed
        groups = [(name,) for name in names if name not in fixed]
        weights = iter(self.engine.weights(groups, are_few=len(names) < len(states)))
        posterior = {}
        for name in names:
            if name in fixed:
                row = [0.0] * len(states[name])
                row[fixed[name]] = 1.0
            else:
                row = next(weights).tolist()
                total = sum(row)
                row = [weight / total for weight in row]
            posterior[name] = FrozenDict(zip(states[name], row, strict=True))
        return FrozenDict(posterior)

    def joint(self, names: Sequence[str], events: Sequence[Event] = ()) -> np.ndarray:
        """Return P(names | events, evidence), with one axis per name."""
        logs = self.log_joint(names, events)
        with np.errstate(under="ignore"):
            weights = np.exp(logs - logs.max())
            return weights / weights.sum()

    def log_joint(self, names: Sequence[str], events: Sequence[Event] = ()) -> np.ndarray:
        """Return log P(names, events, evidence), with one axis per name. Some names may be observed."""
        fixed = self.engine.fixed
        shape = [len(self._network.states[name]) for name in names]
        needed = _BYTES_PER_JOINT_STATE * math.prod(shape)
        if needed > min(self._max_bytes, MOST_BYTES):
            work = f"the joint of {len(names)} variables"
            raise too_large(work, needed, self._max_bytes, advice="ask about fewer")
        free_logs = self.engine.log_joint([name for name in names if name not in fixed], events)
        logs = np.full(shape, -np.inf)
        logs[tuple(fixed.get(name, slice(None)) for name in names)] = free_logs
        return logs

    def ranked(self, names: Sequence[str], count: int) -> list[tuple[dict[str, int], float]]:
        """Return up to ``count`` most probable assignments of some variables, with the others summed out.

        Each is the state indices of those variables and of the fixed ones, with log P(states, evidence).
        """
        fixed = evidence.fixed_states(self._network)
        free = [name for name in names if name not in fixed]
        assignments = list(islice(self.engine.best_first(free), count))
        if not assignments:
            raise evidence.impossible(self._network)
        return [({**indices, **fixed}, score) for indices, score in assignments]

    def pair_joints(self, pairs: Iterable[Sequence[str]]) -> list[np.ndarray]:
        """Return the posterior joint of each pair of variables, shaped (state of first, state of second)."""
        parents, fixed = self._network.parents, self.engine.fixed
        wanted = [(first, second) for first, second in pairs]
        edges = [
            (parent, child)
            for pair in wanted
            for parent, child in (pair, pair[::-1])
            if parent in parents[child] and parent not in fixed and child not in fixed
        ]
        joints = {}
        for edge, weights in self._edge_weights(edges).items():
            joints[edge] = weights / weights.sum()
            joints[edge[::-1]] = joints[edge].T
        for first, second in wanted:
            if first in fixed or second in fixed:
                left, right = (list(self.posterior[name].values()) for name in (first, second))
                joints[first, second] = np.outer(left, right)
        return [joints[pair] if pair in joints else self.joint(pair) for pair in wanted]

    def _edge_weights(self, edges: Sequence[tuple[str, str]]) -> dict[tuple[str, str], np.ndarray]:
        """Return a table proportional to the joint of each (parent, child).

        All the edges into ordinary tables together cost one pass.
        """
        chained = {name for name, table in self._network.tables.items() if chains.is_chained(table)}
        ordinary = [(parent, child) for parent, child in edges if child not in chained]
        weights = dict(zip(ordinary, self.engine.weights(ordinary), strict=True)) if ordinary else {}
        for effect in chained.intersection(child for _, child in edges):
            weights |= self._joints_with(effect, [parent for parent, child in edges if child == effect])
        return weights

    def _joints_with(self, effect: str, causes: Sequence[str]) -> dict[tuple[str, str], np.ndarray]:
        """Return the posterior joint of each cause with an effect, by one pass per state of the effect."""
        states = self._network.states
        joints = {(cause, effect): np.zeros((len(states[cause]), len(states[effect]))) for cause in causes}
        for column, (state, probability) in enumerate(self.posterior[effect].items()):
            if probability:
                given_effect = NetworkQueries(
                    self._network.given({effect: state}), self._method, self._max_bytes
                )
                for cause, row in given_effect.marginals(causes).items():
                    joints[cause, effect][:, column] = probability * np.array(list(row.values()))
        return joints

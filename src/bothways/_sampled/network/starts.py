"""Starting states that are possible, and as far apart as they can be.

Starts are drawn uniformly from the possible states, by running the sampler on tables that keep only their
zeros. Where the zeros are too entangled for one block, each zero becomes a penalty that grows until no chain
pays it: simulated annealing.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bothways._core.errors import SamplingFailed
from bothways._core.sampler import stop_if_late
from bothways._sampled.network.blocks import Blocker
from bothways._sampled.network.plan import Plan
from bothways._sampled.network.posterior import Factor, NoPossibleState, Posterior, without_idle_axes

WIDEST_TABLE = 2**22
MOST_ENTRIES = 2**24
SEARCH_WORK = 2e10


class Starts:
    """A source of starting states for one posterior."""

    def __init__(self, posterior: Posterior) -> None:
        zeros = (Factor(f.scope, np.where(f.logs > -np.inf, 0.0, -np.inf)) for f in posterior.factors)
        factors = tuple(without_idle_axes(factor) for factor in zeros if factor.has_zeros)
        self.posterior = posterior
        self.support = replace(posterior, factors=factors, forward=())

    def draw(self, chains: int, rng: np.random.Generator, deadline: float) -> np.ndarray:
        """A (chain, variable) array whose cores are possible."""
        sizes = self.support.sizes
        states = rng.integers(sizes, size=(chains, len(sizes))).astype(np.uint32)
        if not self.support.factors:
            return states
        if self._direct is None:
            return self._annealed(states, rng, deadline)
        self._direct.prepare(deadline)
        self._direct.run(states, 1, 1, rng)
        if not self.support.possible(states).all():
            raise NoPossibleState
        return states

    def complete(self, chains: int, rng: np.random.Generator, deadline: float) -> list[dict[str, int]]:
        """For each chain, the network's index of a state for every unobserved variable, jointly possible."""
        out = Plan(self.posterior, []).run(self.draw(chains, rng, deadline), 1, 1, rng)
        return [self.posterior.named(start) for start in out[:, :, 0].T.tolist()]

    @cached_property
    def _direct(self) -> Plan | None:
        block = Blocker(self.support).ordered(self.support.core, WIDEST_TABLE)
        plan = None if block is None else Plan(self.support, [block])
        return plan if plan and plan.entries <= MOST_ENTRIES else None

    def _annealed(self, states: np.ndarray, rng: np.random.Generator, deadline: float) -> np.ndarray:
        blocker, spent, sweeps = Blocker(self.support), 0.0, 1
        lost = ~self.support.possible(states)
        while lost.any() and spent < SEARCH_WORK:
            blocks = blocker.sprawling(256, rng)
            for penalty in (2.0, 3.0, 4.0, 6.0, 9.0, 20.0):
                soft = tuple(Factor(f.scope, np.maximum(f.logs, -penalty)) for f in self.support.factors)
                plan, moving = Plan(replace(self.support, factors=soft), blocks), states[lost]
                plan.run(moving, sweeps, 1, rng, deadline)
                stop_if_late(deadline)
                states[lost] = moving
                spent += plan.setup_work + plan.work * sweeps * len(moving)
                lost = ~self.support.possible(states)
                if not lost.any():
                    break
            sweeps *= 2
        if lost.any():
            raise SamplingFailed(
                f"no possible starting state was found for {lost.sum()} of {len(states)} chains: the zeros "
                "in the tables are too entangled to search, and the evidence may be impossible"
            )
        return states

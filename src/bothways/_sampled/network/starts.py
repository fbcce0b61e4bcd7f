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
from bothways._sampled.network.plan import SweepPlan
from bothways._sampled.network.posterior import (
    FactorisedPosterior,
    LogFactor,
    NoPossibleState,
    without_idle_axes,
)

# The entries in one table, and in all, if starts are to be drawn directly from one block.
WIDEST_TABLE = 2**22
MOST_ENTRIES = 2**24
SEARCH_WORK = 2e10  # The operations after which annealing gives up.
_ANNEALING_WIDTH = 256  # The entries in one table of its blocks.
_PENALTIES = (2.0, 3.0, 4.0, 6.0, 9.0, 20.0)  # Its schedule: the cost of a zero, in nats.


class Starts:
    """A source of starting states for one posterior. ``support`` is uniform on its possible states."""

    def __init__(self, posterior: FactorisedPosterior) -> None:
        constraints = []
        for factor in posterior.factors:
            if factor.has_zeros:
                indicator = LogFactor(factor.scope, np.where(factor.logs > -np.inf, 0.0, -np.inf))
                constraints.append(without_idle_axes(indicator))
        self.posterior = posterior
        self.support = replace(posterior, factors=tuple(constraints), forward=())

    def draw(self, chains: int, rng: np.random.Generator, deadline: float) -> np.ndarray:
        """Return states shaped (chain, variable), in which the core of each chain is possible."""
        sizes = self.support.sizes
        states = rng.integers(sizes, size=(chains, len(sizes))).astype(np.uint32)
        if not self.support.factors:
            return states
        if self._direct_plan is None:
            return self._annealed(states, rng, deadline)
        self._direct_plan.prepare(deadline)
        self._direct_plan.run(states, 1, 1, rng)
        if not self.support.is_possible(states).all():
            raise NoPossibleState
        return states

    def complete(self, chains: int, rng: np.random.Generator, deadline: float) -> list[dict[str, int]]:
        """Return a possible state of the unobserved variables for each chain, as the network's indices."""
        indices = SweepPlan(self.posterior, []).run(self.draw(chains, rng, deadline), 1, 1, rng)
        return [self.posterior.named(start) for start in indices[:, :, 0].T.tolist()]

    @cached_property
    def _direct_plan(self) -> SweepPlan | None:
        """One block that draws from the support exactly, or None if that would be too large."""
        block = Blocker(self.support).ordered(self.support.core, WIDEST_TABLE)
        plan = None if block is None else SweepPlan(self.support, [block])
        return plan if plan and plan.entries <= MOST_ENTRIES else None

    def _annealed(self, states: np.ndarray, rng: np.random.Generator, deadline: float) -> np.ndarray:
        """Move impossible states until they are possible. Each round of penalties has twice the sweeps."""
        blocker = Blocker(self.support)
        work = 0.0
        sweeps = 1
        is_lost = ~self.support.is_possible(states)
        while is_lost.any() and work < SEARCH_WORK:
            blocks = blocker.sprawling(_ANNEALING_WIDTH, rng)
            for penalty in _PENALTIES:
                soft = tuple(
                    LogFactor(scope, np.maximum(logs, -penalty)) for scope, logs in self.support.factors
                )
                plan = SweepPlan(replace(self.support, factors=soft), blocks)
                moving = states[is_lost]
                plan.run(moving, sweeps, 1, rng, deadline)
                stop_if_late(deadline)
                states[is_lost] = moving
                work += plan.setup_work + plan.work * sweeps * len(moving)
                is_lost = ~self.support.is_possible(states)
                if not is_lost.any():
                    break
            sweeps *= 2
        if is_lost.any():
            raise SamplingFailed(
                f"no possible starting state was found for {is_lost.sum()} of {len(states)} chains: the "
                "zeros in the tables are too entangled to search, and the evidence may be impossible"
            )
        return states

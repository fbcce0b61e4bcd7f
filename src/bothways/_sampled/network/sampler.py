"""Draws of one network, as ``check`` and ``sample`` need them."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bothways._core.draws import Draws
from bothways._core.errors import unknown
from bothways._core.interrupts import interruptible
from bothways._core.sampler import CHAINS, Sampling
from bothways._problems.network import Network
from bothways._sampled.network import noisy
from bothways._sampled.network.functional import has_free_zeros
from bothways._sampled.network.gibbs import Gibbs
from bothways._sampled.network.target import NetworkTarget

if TYPE_CHECKING:
    from bothways._sampled.network.pymc_steps import PymcSteps

SAMPLERS = ("auto", "gibbs", "pymc")


def network_sampling(network: Network, sampler: str) -> Sampling:
    """Return the sampled side of a network: its target, its chains, and its scattered states."""
    chains = NetworkSampler(network, sampler=sampler)
    auxiliary = sum(map(noisy.auxiliary_count, noisy.wide_nodes(network).values()))
    bytes_per_value = 1 + math.ceil(auxiliary / max(len(chains.target.free), 1))  # Their draws are held too.
    return Sampling(chains.target, chains.run, chains.target.scattered, bytes_per_value=bytes_per_value)


class NetworkSampler:
    """Samples a network by blocked Gibbs ("auto" or "gibbs"), or by PyMC's own steps ("pymc")."""

    def __init__(self, network: Network, *, sampler: str) -> None:
        if sampler not in SAMPLERS:
            raise unknown("sampler", sampler, SAMPLERS)
        self.target = NetworkTarget(network)
        self.sampler = sampler

    @interruptible()
    def run(
        self, *, draws: int, chains: int | None, rng: np.random.Generator, deadline: float = math.inf
    ) -> Draws:
        """Run fresh chains. If ``deadline``, a ``time.monotonic()`` value, passes, they are cut short.

        Raises
        ------
        SamplingFailed
            If no start is found, or time runs out before the first draw. When the evidence is proven
            impossible, the error is also an ``ImpossibleEvidence``.
        """
        gibbs = self._gibbs
        chains = chains or CHAINS
        free = self.target.free
        if self.sampler == "pymc" and gibbs.posterior.names:
            starts = gibbs.starts.complete(chains, rng, deadline)
            trouble = ""
            if has_free_zeros(self.target.network) and not gibbs.single_moves_connect(rng, deadline):
                trouble = 'zeros in the tables can trap PyMC\'s single-site steps; use sampler="gibbs"'
            states = self._pymc_steps.sample(starts, draws, rng, deadline)
            return Draws({name: states[name] for name in free}, str(self._pymc_steps), trouble=trouble)
        indices, moves = gibbs.sample(draws, chains, rng, deadline)
        states = gibbs.posterior.named(indices)
        return Draws(
            {name: states[name] for name in free},
            str(moves),
            independent=moves.plan.is_independent,
            has_mixed_in_pilot=True,
            trouble=moves.trouble,
        )

    @cached_property
    def _gibbs(self) -> Gibbs:
        return Gibbs(self.target.starts)

    @cached_property
    def _pymc_steps(self) -> "PymcSteps":
        from bothways._sampled.network.pymc_steps import PymcSteps

        return PymcSteps(self.target.network, self.target.model)

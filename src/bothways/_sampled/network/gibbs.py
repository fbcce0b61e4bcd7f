"""Blocked Gibbs chains that choose their own blocks and thinning.

Local moves share the least with an exact calculation, so they are tried first. Blocks grow while pilot chains
from scattered starts mix slowly. One block for the whole network comes last. If that is too large, the
blocks that did best are kept. Choices follow counts of work and never the clock, so a seed fixes the draws.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bothways._core.sampler import stop_if_late
from bothways._core.text import counted
from bothways._sampled.network.blocks import Blocker
from bothways._sampled.network.kernel import BATCH
from bothways._sampled.network.plan import SweepPlan
from bothways._sampled.network.posterior import NoPossibleState
from bothways._sampled.network.starts import Starts

BLOCK_SIZES = (1, 4, 8, 16, 64)  # Variables, in the order tried.
SPRAWLING_WIDTHS = (16, 256, 4096)  # Entries per table, for networks that no single block can hold.
WIDE_BLOCK_SIZES = (4, 16)  # Variables, in the local blocks that such networks try first.
COLLAPSED_SIZE = 8  # Named variables, in a block around noisy nodes.
COLLAPSED_WIDTH = 2**16  # Entries per table, in such a block.
SLOWEST = 5.0  # Sweeps per independent draw, past which blocks grow.
WORK_PER_DRAW = 150_000  # The same, in operations.
MOST_WORK_PER_DRAW = 10_000_000  # Thinning stops here, however slow the chains.
WIDEST_TABLE = 2**28  # Entries in one table of a block.
MOST_ENTRIES = 2**26  # In a whole plan: 512 MB.
STUCK = BATCH / 4  # Batch means cannot measure a longer autocorrelation time than this.
THINNING_MARGIN = 1.3  # Thinning is this many times the excess of the autocorrelation time over 1.
PILOT_CHAINS = 128
WIDE_PILOT_CHAINS = 16  # Fewer, since the sweeps of a wide network are costly.
# Its pilots are thinned by up to so many sweeps, within so many operations a draw.
WIDE_PILOT_THIN = 64
WIDE_PILOT_WORK = 1_000_000
WALK_THIN = 8  # Sweeps a draw, in the pilot that walks over the possible states.
FEWEST_BATCHES = 32  # With fewer, a run is too short for its own mixing to be measured.
SLOWEST_RUN = 2.5  # Thinned draws per independent draw, past which a run is done again with larger blocks.


@dataclass(frozen=True)
class Moves:
    """A plan, and the sweeps it needs per independent draw: inf if its chains were never seen to mix."""

    plan: SweepPlan
    sweeps: float

    @property
    def thin(self) -> int:
        """Sweeps per kept draw, enough to leave little correlation between draws."""
        wanted = THINNING_MARGIN * (self.sweeps - 1) if self.sweeps < math.inf else 1
        return max(1, min(math.ceil(wanted), MOST_WORK_PER_DRAW // (self.plan.work + 1)))

    @property
    def trouble(self) -> str:
        """A warning for the user if the chains were never seen to mix, or else ""."""
        if self.sweeps < math.inf:
            return ""
        return (
            "Gibbs chains from different starts do not mix, and the network is too wide for one block; "
            "observe more variables, or soften the tables' zeros and near-zeros"
        )

    def __str__(self) -> str:
        if not self.plan.posterior.core:
            return "forward sampling (independent draws, as from one block that held the whole network)"
        if self.plan.is_independent:
            return "blocked Gibbs (one block held the whole network, so the draws are independent)"
        named = len(self.plan.posterior.names)
        largest = max(sum(variable < named for variable in block) for block in self.plan.blocks)
        sweeps = counted(self.thin, "sweep")
        if largest <= 1:
            return f"single-site Gibbs ({sweeps} a draw)"
        return f"blocked Gibbs (up to {largest} variables a block, {sweeps} a draw)"


class Gibbs:
    """The sampler of one posterior. It keeps what it learns about blocks from one call to the next."""

    def __init__(self, starts: Starts) -> None:
        self.posterior, self.starts = starts.posterior, starts
        self._blocker = Blocker(self.posterior)
        self._untried_sizes = [*BLOCK_SIZES, len(self.posterior.core)]
        self._moves: Moves | None = None

    def sample(
        self, draws: int, chains: int, rng: np.random.Generator, deadline: float
    ) -> tuple[np.ndarray, Moves]:
        """Return the draws of fresh chains, shaped (variable, chain, draw), and the moves that made them."""
        while True:
            moves = self.tuned(rng, deadline)
            states = self.warm_states(moves, chains, rng, deadline)
            indices = moves.plan.run(states, draws, moves.thin, rng, deadline)
            if not indices.shape[2]:
                stop_if_late(deadline)
            is_cut_short = indices.shape[2] < draws
            if moves.plan.is_independent or is_cut_short or chains * (draws // BATCH) < FEWEST_BATCHES:
                return indices, moves
            # A long run can show a slow, rare state that the pilot missed.
            if moves.plan.autocorrelation_time(indices) < SLOWEST_RUN or not self._untried_sizes:
                return indices, moves
            self._moves = None

    def tuned(self, rng: np.random.Generator, deadline: float) -> Moves:
        """Return the most local moves that mix well."""
        if self._moves is None:
            self._moves = (
                self._local_moves(rng, deadline)
                or self._one_block_moves(deadline)
                or self._wide_moves(rng, deadline)
            )
        return self._moves

    def warm_states(self, moves: Moves, chains: int, rng: np.random.Generator, deadline: float) -> np.ndarray:
        """Return the states of fresh chains after their warm-up, shaped (chain, variable)."""
        if moves.plan.is_independent:
            return np.zeros((chains, len(self.posterior.domains)), np.uint32)
        states = self.starts.draw(chains, rng, deadline)
        moves.plan.run(states, BATCH, moves.thin, rng, deadline)
        return states

    def draw_auxiliary(self, states: np.ndarray, rng: np.random.Generator) -> None:
        """Draw the auxiliary variables of (chain, variable) states given the named ones, in place."""
        if self._auxiliary_plan:
            self._auxiliary_plan.run(states, 1, 1, rng)

    def single_moves_connect(self, rng: np.random.Generator, deadline: float) -> bool:
        """Return whether changing one variable at a time was seen to lead between all the possible states."""
        walk = SweepPlan(self.starts.support, [(variable,) for variable in self.posterior.core])
        return self._pilot(walk, PILOT_CHAINS, WALK_THIN, rng, deadline) < math.inf

    @cached_property
    def _auxiliary_plan(self) -> SweepPlan | None:
        """One block of all the auxiliary variables. Given the others, they form trees."""
        group = self._blocker.auxiliary
        block = self._blocker.ordered(group, WIDEST_TABLE) if group else None
        return SweepPlan(self.posterior, [block]) if block else None

    def _local_moves(self, rng: np.random.Generator, deadline: float) -> Moves | None:
        """Return the smallest untried blocks that mix well and cheaply, or None if there are none."""
        # The last size is that of the whole network.
        while len(self._untried_sizes) > 1:
            stop_if_late(deadline)
            blocks = self._blocker.local(self._untried_sizes.pop(0), WIDEST_TABLE, rng)
            plan = None if blocks is None else SweepPlan(self.posterior, blocks)
            if (
                plan
                and not plan.is_independent
                and plan.work <= WORK_PER_DRAW
                and plan.entries <= MOST_ENTRIES
            ):
                moves = Moves(plan, self._pilot(plan, PILOT_CHAINS, 1, rng, deadline))
                if moves.sweeps <= SLOWEST and plan.work * moves.thin <= WORK_PER_DRAW:
                    return moves
        return None

    def _one_block_moves(self, deadline: float) -> Moves | None:
        """Return one block that holds the whole core, or None if it would be too large."""
        self._untried_sizes.clear()
        block = self._blocker.ordered(self.posterior.core, WIDEST_TABLE)
        plan = None if block is None else SweepPlan(self.posterior, [block])
        if plan is None or plan.entries > MOST_ENTRIES:
            return None
        plan.prepare(deadline)
        state = np.zeros((1, len(self.posterior.domains)), np.uint32)
        plan.run(state, 1, 1, np.random.default_rng(0))
        if not self.posterior.is_possible(state).all():
            raise NoPossibleState
        return Moves(plan, 1.0)

    def _wide_moves(self, rng: np.random.Generator, deadline: float) -> Moves:
        """Return the cheapest moves that mix at all, for a network that is too wide for one block."""
        tried: list[Moves] = []
        if moves := self._collapsed_moves(rng, deadline):
            if moves.sweeps <= SLOWEST:
                return moves
            tried.append(moves)
        # A layout is ready blocks, or the width of sprawling ones that are made when their turn comes.
        layouts = [self._blocker.local(size, SPRAWLING_WIDTHS[-1], rng) for size in WIDE_BLOCK_SIZES]
        for layout in [*layouts, *SPRAWLING_WIDTHS]:
            stop_if_late(deadline)
            blocks = self._blocker.sprawling(layout, rng) if isinstance(layout, int) else layout
            if blocks is None:
                continue
            plan = SweepPlan(self.posterior, blocks)
            cheapest = min((moves.sweeps * moves.plan.work for moves in tried), default=MOST_WORK_PER_DRAW)
            if not tried or plan.work < min(cheapest, MOST_WORK_PER_DRAW) / 2:
                thin = max(1, min(WIDE_PILOT_THIN, WIDE_PILOT_WORK // plan.work))
                tried.append(Moves(plan, self._pilot(plan, WIDE_PILOT_CHAINS, thin, rng, deadline)))
        return min(tried, key=lambda moves: (moves.sweeps * moves.plan.work, moves.plan.work))

    def _collapsed_moves(self, rng: np.random.Generator, deadline: float) -> Moves | None:
        """Return moves that sum out the auxiliary variables, if there are any and the cost allows."""
        if not self._blocker.auxiliary:
            return None
        blocks = self._blocker.collapsed(COLLAPSED_SIZE, COLLAPSED_WIDTH, rng)
        plan = SweepPlan(self.posterior, blocks) if blocks else None
        if plan is None or plan.work > MOST_WORK_PER_DRAW or plan.entries > MOST_ENTRIES:
            return None
        return Moves(plan, self._pilot(plan, WIDE_PILOT_CHAINS, 1, rng, deadline))

    def _pilot(
        self, plan: SweepPlan, chains: int, thin: int, rng: np.random.Generator, deadline: float
    ) -> float:
        """Run short chains, and return the sweeps that they need per independent draw, or inf if stuck.

        The warm-up is short on purpose, so that traps still hold chains.
        """
        states = self.starts.draw(chains, rng, deadline)
        plan.run(states, BATCH // 4, thin, rng, deadline)
        indices = plan.run(states, BATCH, thin, rng, deadline)
        stop_if_late(deadline)
        slowness = plan.autocorrelation_time(indices)
        return thin * slowness if slowness < STUCK else math.inf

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
from bothways._sampled.network.plan import Plan
from bothways._sampled.network.posterior import NoPossibleState
from bothways._sampled.network.starts import Starts

BLOCK_SIZES = (1, 4, 8, 16, 64)  # Variables, in the order tried.
SPRAWLING_WIDTHS = (16, 256, 4096)  # Entries per table, for networks that no single block can hold.
COLLAPSED_SIZE, COLLAPSED_WIDTH = 8, 2**16  # Named variables, and entries per table, around noisy nodes.
SLOWEST = 5.0  # Sweeps per independent draw, past which blocks grow.
WORK_PER_DRAW = 150_000  # The same, in operations.
MOST_WORK_PER_DRAW = 10_000_000  # Thinning stops here, however slow the chains.
WIDEST_TABLE = 2**28
MOST_ENTRIES = 2**26  # 512 MB.
STUCK = BATCH / 4  # Batch means cannot measure a longer autocorrelation time than this.


@dataclass(frozen=True)
class Moves:
    """A plan, and the sweeps it needs per independent draw: inf if its chains were never seen to mix."""

    plan: Plan
    sweeps: float

    @property
    def thin(self) -> int:
        """Sweeps per kept draw, enough to leave little correlation between draws."""
        wanted = 1.3 * (self.sweeps - 1) if self.sweeps < math.inf else 1
        return max(1, min(math.ceil(wanted), MOST_WORK_PER_DRAW // (self.plan.work + 1)))

    @property
    def trouble(self) -> str:
        if self.sweeps < math.inf:
            return ""
        return (
            "Gibbs chains from different starts do not mix, and the network is too wide for one block; "
            "observe more variables, or soften the tables' zeros and near-zeros"
        )

    def __str__(self) -> str:
        if not self.plan.posterior.core:
            return "forward sampling (independent draws, as from one block that held the whole network)"
        if self.plan.independent:
            return "blocked Gibbs (one block held the whole network, so the draws are independent)"
        named = len(self.plan.posterior.names)
        largest = max(sum(v < named for v in block) for block in self.plan.blocks)
        kind = (
            "single-site Gibbs (" if largest <= 1 else f"blocked Gibbs (up to {largest} variables a block, "
        )
        return f"{kind}{counted(self.thin, 'sweep')} a draw)"


class Gibbs:
    """The sampler of one posterior. It keeps what it learns about blocks from one call to the next."""

    def __init__(self, starts: Starts) -> None:
        self.posterior, self.starts = starts.posterior, starts
        self._blocker = Blocker(self.posterior)
        self._untried = [*BLOCK_SIZES, len(self.posterior.core)]
        self._moves: Moves | None = None

    def sample(
        self, draws: int, chains: int, rng: np.random.Generator, deadline: float
    ) -> tuple[np.ndarray, Moves]:
        """Draws of fresh chains, shaped (variable, chain, draw), and the moves that made them."""
        while True:
            moves = self.tuned(rng, deadline)
            out = moves.plan.run(
                self.warm_states(moves, chains, rng, deadline), draws, moves.thin, rng, deadline
            )
            if not out.shape[2]:
                stop_if_late(deadline)
            if moves.plan.independent or out.shape[2] < draws or chains * (draws // BATCH) < 32:
                return out, moves
            # A long run can show a slow, rare state that the pilot missed.
            slowness = moves.plan.autocorrelation_time(out)
            if slowness < 2.5 or not self._untried:
                return out, moves
            self._moves = None

    def tuned(self, rng: np.random.Generator, deadline: float) -> Moves:
        """The most local moves that mix well."""
        if self._moves is None:
            self._moves = self._local(rng, deadline) or self._whole(deadline) or self._wide(rng, deadline)
        return self._moves

    def warm_states(self, moves: Moves, chains: int, rng: np.random.Generator, deadline: float) -> np.ndarray:
        """Fresh (chain, variable) states, past their warm-up."""
        if moves.plan.independent:
            return np.zeros((chains, len(self.posterior.domains)), np.uint32)
        states = self.starts.draw(chains, rng, deadline)
        moves.plan.run(states, BATCH, moves.thin, rng, deadline)
        return states

    def draw_auxiliary(self, states: np.ndarray, rng: np.random.Generator) -> None:
        """Draw the auxiliary variables of (chain, variable) states given the named ones, in place."""
        if self._auxiliary:
            self._auxiliary.run(states, 1, 1, rng)

    def single_moves_connect(self, rng: np.random.Generator, deadline: float) -> bool:
        """Whether changing one variable at a time was seen to lead between all the possible states."""
        walk = Plan(self.starts.support, [(v,) for v in self.posterior.core])
        return self._pilot(walk, 128, 8, rng, deadline) < math.inf

    @cached_property
    def _auxiliary(self) -> Plan | None:
        """One block of all the auxiliary variables. Given the others, they form trees."""
        group = self._blocker.auxiliary
        block = self._blocker.ordered(group, WIDEST_TABLE) if group else None
        return Plan(self.posterior, [block]) if block else None

    def _local(self, rng: np.random.Generator, deadline: float) -> Moves | None:
        # The last size is that of the whole network.
        while len(self._untried) > 1:
            stop_if_late(deadline)
            blocks = self._blocker.local(self._untried.pop(0), WIDEST_TABLE, rng)
            plan = None if blocks is None else Plan(self.posterior, blocks)
            if plan and not plan.independent and plan.work <= WORK_PER_DRAW and plan.entries <= MOST_ENTRIES:
                moves = Moves(plan, self._pilot(plan, 128, 1, rng, deadline))
                if moves.sweeps <= SLOWEST and plan.work * moves.thin <= WORK_PER_DRAW:
                    return moves
        return None

    def _whole(self, deadline: float) -> Moves | None:
        self._untried.clear()
        block = self._blocker.ordered(self.posterior.core, WIDEST_TABLE)
        plan = None if block is None else Plan(self.posterior, [block])
        if plan is None or plan.entries > MOST_ENTRIES:
            return None
        plan.prepare(deadline)
        state = np.zeros((1, len(self.posterior.domains)), np.uint32)
        plan.run(state, 1, 1, np.random.default_rng(0))
        if not self.posterior.possible(state).all():
            raise NoPossibleState
        return Moves(plan, 1.0)

    def _wide(self, rng: np.random.Generator, deadline: float) -> Moves:
        """The cheapest moves that mix at all, for a network that is too wide for one block."""
        tried: list[Moves] = []
        if moves := self._collapsed(rng, deadline):
            if moves.sweeps <= SLOWEST:
                return moves
            tried.append(moves)
        layouts = [self._blocker.local(size, SPRAWLING_WIDTHS[-1], rng) for size in (4, 16)]
        for layout in [*layouts, *SPRAWLING_WIDTHS]:
            stop_if_late(deadline)
            blocks = self._blocker.sprawling(layout, rng) if isinstance(layout, int) else layout
            plan = None if blocks is None else Plan(self.posterior, blocks)
            cheapest = min((moves.sweeps * moves.plan.work for moves in tried), default=MOST_WORK_PER_DRAW)
            if plan and (not tried or plan.work < min(cheapest, MOST_WORK_PER_DRAW) / 2):
                thin = max(1, min(64, 1_000_000 // plan.work))
                tried.append(Moves(plan, self._pilot(plan, 16, thin, rng, deadline)))
        return min(tried, key=lambda moves: (moves.sweeps * moves.plan.work, moves.plan.work))

    def _collapsed(self, rng: np.random.Generator, deadline: float) -> Moves | None:
        """Moves that sum out the auxiliary variables of noisy nodes, if there are any and the cost allows."""
        blocks = self._blocker.auxiliary and self._blocker.collapsed(COLLAPSED_SIZE, COLLAPSED_WIDTH, rng)
        plan = Plan(self.posterior, blocks) if blocks else None
        if plan is None or plan.work > MOST_WORK_PER_DRAW or plan.entries > MOST_ENTRIES:
            return None
        return Moves(plan, self._pilot(plan, 16, 1, rng, deadline))

    def _pilot(self, plan: Plan, chains: int, thin: int, rng: np.random.Generator, deadline: float) -> float:
        """Sweeps per independent draw. The warm-up is short on purpose, so that traps still hold chains."""
        states = self.starts.draw(chains, rng, deadline)
        plan.run(states, BATCH // 4, thin, rng, deadline)
        out = plan.run(states, BATCH, thin, rng, deadline)
        stop_if_late(deadline)
        slowness = plan.autocorrelation_time(out)
        return thin * slowness if slowness < STUCK else math.inf

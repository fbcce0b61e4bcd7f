"""Hamiltonian Monte Carlo on a whitened density, with its standard normal part integrated exactly.

A quarter turn of that part gives an independent draw, so a nearly normal posterior costs one gradient a draw.
The rest of the density enters as kicks, and a Metropolis test keeps the chain exact whatever its shape.
Every second draw also tries a jump to an independent Cauchy point, which carries chains through heavy tails.

Reference: Shahbaba, Lan, Johnson and Neal, "Split Hamiltonian Monte Carlo" (2014).
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bothways._core.sampler import stop_if_late
from bothways._core.text import counted
from bothways._sampled.whitening import Whitened

CHAINS = 24  # They advance together, for little more than the cost of one.
MOST_STEPS = 64
_WARM_UP = 40
_MOVES_AT_ONCE = 16
_DIVERGENCE = 1000  # An error in the energy past this is a divergence, as in PyMC.

State = tuple[np.ndarray, np.ndarray, np.ndarray]  # Position, log density and gradient, a row per chain.
# Each ends with the loss of log density that the Metropolis test allows in each chain.
Jump = tuple[State, np.ndarray]  # The state that is proposed.
Kick = tuple[np.ndarray, float, np.ndarray]  # The momentum, and the length of the trajectory in half turns.


@dataclass(frozen=True)
class Hmc:
    """A kernel, which takes ``steps`` steps per trajectory."""

    frame: Whitened
    steps: int

    def __str__(self) -> str:
        return f"whitened HMC ({counted(self.steps, 'step')} a draw)"

    def sample(
        self, draws: int, chains: int, rng: np.random.Generator, deadline: float
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Whitened (chain, draw, dimension) draws of fresh chains, cut short if late, and statistics."""
        state = self._scattered(chains, rng)
        z, (logp, error) = np.empty((chains, draws, state[0].shape[1])), np.empty((2, chains, draws))
        moves = self._moves(range(-_WARM_UP, draws), state[0].shape, rng)
        for draw, (jump, kick) in enumerate(moves, -_WARM_UP):
            if draw <= 0:
                stop_if_late(deadline)
            elif time.monotonic() > deadline:
                z, logp, error = z[:, :draw], logp[:, :draw], error[:, :draw]
                break
            if jump:
                state = _jumped(state, *jump)
            state, last = self._trajectory(state, *kick)
            if draw >= 0:
                z[:, draw], logp[:, draw], error[:, draw] = state[0], state[1], last
        # A NaN marks a trajectory that ended outside the support, which is no fault of the step size.
        acceptance = np.exp(-np.maximum(error, 0))
        return z, {"lp": logp, "acceptance_rate": acceptance, "diverging": error > _DIVERGENCE}

    def _scattered(self, chains: int, rng: np.random.Generator) -> State:
        """Starts twice as spread as the posterior, pulled in where they are impossible or far too steep."""
        z = 2 * rng.normal(size=(chains, len(self.frame.centre)))
        for _ in range(40):
            logp, gradient = self.frame(z)
            if not (wild := ~(np.isfinite(logp) & (np.abs(gradient).max(axis=1) < 20))).any():
                return z, logp, gradient
            z[wild] = rng.normal(size=z[wild].shape) * np.abs(z[wild]).mean()
        return np.zeros_like(z), *self.frame(np.zeros_like(z))

    def _moves(
        self, draws: range, shape: tuple[int, ...], rng: np.random.Generator
    ) -> Iterator[tuple[Jump | None, Kick]]:
        """The random part of each draw. No jump depends on the state, so a few are evaluated at once."""
        chains = shape[0]
        for start in range(0, len(draws), _MOVES_AT_ONCE):
            places, margins, kicks = {}, {}, {}
            for draw in draws[start : start + _MOVES_AT_ONCE]:
                if draw % 2:
                    places[draw] = rng.normal(size=shape) / np.abs(rng.normal(size=(chains, 1)))
                    margins[draw] = rng.exponential(size=chains)
                kicks[draw] = rng.normal(size=shape), rng.uniform(0.4, 0.6), rng.exponential(size=chains)
            jumps = {}
            if places:
                logps, gradients = self.frame(np.concatenate(list(places.values())))
                for number, (draw, z) in enumerate(places.items()):
                    rows = slice(number * chains, (number + 1) * chains)
                    jumps[draw] = (z, logps[rows], gradients[rows]), margins[draw]
            yield from ((jumps.get(draw), kick) for draw, kick in kicks.items())

    def _trajectory(
        self, state: State, momentum: np.ndarray, half_turns: float, margin: np.ndarray
    ) -> tuple[State, np.ndarray]:
        z, logp, gradient = state
        angle = half_turns * math.pi / self.steps
        cos, sin = math.cos(angle), math.sin(angle)
        before = (momentum * momentum).sum(axis=1) / 2 - logp
        for _ in range(self.steps):
            momentum = momentum + angle / 2 * (gradient + z)
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            logp, gradient = self.frame(z)
            momentum += angle / 2 * (gradient + z)
        error = (momentum * momentum).sum(axis=1) / 2 - logp - before
        if not np.isfinite(error).all():
            outside = (logp == -np.inf) & (np.abs(z).max(axis=1) < 20)
            error = np.where(outside, np.nan, np.where(np.isfinite(error), error, np.inf))
        return _chosen(error < margin, (z, logp, gradient), state), error


def _jumped(state: State, proposal: State, margin: np.ndarray) -> State:
    z, logp, _ = proposal
    farther = np.log((1 + (z * z).sum(axis=1)) / (1 + (state[0] * state[0]).sum(axis=1)))
    loss = state[1] - logp - (z.shape[1] + 1) / 2 * farther
    return _chosen(np.isfinite(loss) & (loss < margin), proposal, state)


def tuned(frame: Whitened, rng: np.random.Generator, deadline: float) -> Hmc | None:
    """The kernel with the fewest steps that pilot chains accept; None if none will do."""

    def accepted(kernel: Hmc, least: float, draws: int) -> bool:
        stats = kernel.sample(draws, CHAINS, rng, deadline)[1]
        return bool(np.nanmean(stats["acceptance_rate"]) > least and stats["diverging"].mean() < 0.003)

    if accepted(Hmc(frame, 1), 0.99, 5):
        return Hmc(frame, 1)
    # Away from normality, the peak is not the middle, nor its curvature the width.
    low, middle, high = np.quantile(
        Hmc(frame, 8).sample(50, CHAINS, rng, deadline)[0], [0.16, 0.5, 0.84], axis=(0, 1)
    )
    frame = frame.moved(middle, np.diag(np.maximum((high - low) / 2, 0.1)))
    kernels = (Hmc(frame, 2**power) for power in range(1, MOST_STEPS.bit_length()))
    return next((kernel for kernel in kernels if accepted(kernel, 0.9, 20)), None)


def _chosen(accept: np.ndarray, new: State, old: State) -> State:
    if accept.all():
        return new
    rows = accept[:, None]
    return np.where(rows, new[0], old[0]), np.where(accept, new[1], old[1]), np.where(rows, new[2], old[2])

"""Hamiltonian Monte Carlo on a whitened density, with its standard normal part integrated exactly.

A quarter turn of that part gives an independent draw, so a nearly normal posterior costs one gradient a draw.
The rest of the density enters as kicks, and a Metropolis test keeps the chain exact whatever its shape.
Every second draw also tries a jump to an independent Cauchy point, which carries chains through heavy tails.

Reference: Shahbaba, Lan, Johnson and Neal, "Split Hamiltonian Monte Carlo" (2014).
"""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bothways._core.sampler import stop_if_late
from bothways._core.text import counted
from bothways._sampled.whitening import Whitened

CHAINS = 24  # They advance together, for little more than the cost of one.
MOST_STEPS = 64
_WARM_UP = 40  # Draws.
_DRAWS_AT_ONCE = 16  # Proposals that do not depend on the state are evaluated for so many draws together.
_DIVERGENCE = 1000  # An error in the energy past this is a divergence, as in PyMC.
_FAR = 20  # In whitened units: a distance, or a slope, that no chain near the peak should meet.
_START_TRIALS = 40
_NORMAL_WITHIN = 1e-3  # Nats. A log density that stays so near a normal one needs no kicks.
_MOST_PILOT_DIVERGENT = 0.003


class _ChainState(NamedTuple):
    """Where the chains are: ``z`` and ``gradient`` are shaped (chain, dimension), and ``logp`` (chain,)."""

    z: np.ndarray
    logp: np.ndarray
    gradient: np.ndarray


class _Transition(NamedTuple):
    """One draw of every chain, and the error in the energy of the trajectory that was last proposed.

    The error is NaN if the trajectory ended outside the support, which is no fault of the step size.
    """

    z: np.ndarray
    logp: np.ndarray
    energy_error: np.ndarray


# A margin is the loss of log density that the Metropolis test allows in each chain.
_Jump = tuple[_ChainState, np.ndarray]  # The state that is proposed, and the margin.
_Kick = tuple[np.ndarray, float, np.ndarray]  # The momentum, the length in half turns, and the margin.


@dataclass(frozen=True)
class Hmc:
    """A kernel that takes ``steps`` steps in each trajectory."""

    frame: Whitened
    steps: int

    def __str__(self) -> str:
        return f"whitened HMC ({counted(self.steps, 'step')} a draw)"

    def refined(self) -> "Hmc | None":
        """Return the kernel to try if this one diverges, or None if its steps are as short as they get."""
        return replace(self, steps=2 * self.steps) if self.steps < MOST_STEPS else None

    def sample(
        self, draws: int, chains: int, rng: np.random.Generator, deadline: float
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Run fresh chains, and cut them short at the deadline.

        Return their whitened draws, shaped (chain, draw, dimension), and ArviZ's statistics of each draw.
        """
        start = self._scattered(chains, rng)
        z = np.empty((chains, draws, start.z.shape[1]))
        logp, error = np.empty((2, chains, draws))
        transitions = self._transitions(start, range(-_WARM_UP, draws), rng)
        for draw in range(-_WARM_UP, draws):
            if draw <= 0:
                stop_if_late(deadline)
            elif time.monotonic() > deadline:
                z, logp, error = z[:, :draw], logp[:, :draw], error[:, :draw]
                break
            transition = next(transitions)
            if draw >= 0:
                z[:, draw], logp[:, draw], error[:, draw] = transition
        acceptance = np.exp(-np.maximum(error, 0))
        return z, {"lp": logp, "acceptance_rate": acceptance, "diverging": error > _DIVERGENCE}

    def _scattered(self, chains: int, rng: np.random.Generator) -> _ChainState:
        """Return starts twice as spread as the posterior, pulled in where it is impossible or too steep."""
        z = 2 * rng.normal(size=(chains, len(self.frame.centre)))
        for _ in range(_START_TRIALS):
            logp, gradient = self.frame(z)
            is_wild = ~(np.isfinite(logp) & (np.abs(gradient).max(axis=1) < _FAR))
            if not is_wild.any():
                return _ChainState(z, logp, gradient)
            z[is_wild] = rng.normal(size=z[is_wild].shape) * np.abs(z[is_wild]).mean()
        return _ChainState(np.zeros_like(z), *self.frame(np.zeros_like(z)))

    def _transitions(
        self, state: _ChainState, draws: range, rng: np.random.Generator
    ) -> Iterator[_Transition]:
        """Yield a transition for each of ``draws``. Those with odd numbers begin with a jump."""
        for jump, kick in self._moves(draws, state.z.shape, rng):
            if jump:
                state = _jumped(state, *jump)
            state, error = self._trajectory(state, *kick)
            yield _Transition(state.z, state.logp, error)

    def _moves(
        self, draws: range, shape: tuple[int, ...], rng: np.random.Generator
    ) -> Iterator[tuple[_Jump | None, _Kick]]:
        """Yield the random part of each draw. No jump depends on the state, so several are found at once."""
        chains = shape[0]
        for start in range(0, len(draws), _DRAWS_AT_ONCE):
            places, margins, kicks = {}, {}, {}
            for draw in draws[start : start + _DRAWS_AT_ONCE]:
                if draw % 2:
                    places[draw] = rng.normal(size=shape) / np.abs(rng.normal(size=(chains, 1)))
                    margins[draw] = rng.exponential(size=chains)
                kicks[draw] = rng.normal(size=shape), rng.uniform(0.4, 0.6), rng.exponential(size=chains)
            jumps = {}
            if places:
                logps, gradients = self.frame(np.concatenate(list(places.values())))
                for number, (draw, z) in enumerate(places.items()):
                    rows = slice(number * chains, (number + 1) * chains)
                    jumps[draw] = _ChainState(z, logps[rows], gradients[rows]), margins[draw]
            for draw, kick in kicks.items():
                yield jumps.get(draw), kick

    def _trajectory(
        self, state: _ChainState, momentum: np.ndarray, half_turns: float, margin: np.ndarray
    ) -> tuple[_ChainState, np.ndarray]:
        """Return the state after one trajectory and its Metropolis test, and the error in the energy."""
        z, logp, gradient = state
        angle = half_turns * math.pi / self.steps
        cos, sin = math.cos(angle), math.sin(angle)
        energy = (momentum * momentum).sum(axis=1) / 2 - logp
        for _ in range(self.steps):
            momentum = momentum + angle / 2 * (gradient + z)
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            logp, gradient = self.frame(z)
            momentum += angle / 2 * (gradient + z)
        error = _marked((momentum * momentum).sum(axis=1) / 2 - logp - energy, z, logp)
        return _chosen(error < margin, _ChainState(z, logp, gradient), state), error


@dataclass(frozen=True)
class KicklessHmc(Hmc):
    """The kernel for a density that is normal near its peak: one exact quarter turn, with no kicks.

    Such a turn ends at the momentum with which it began, wherever the chain was. So this is an independence
    Metropolis sampler, whose proposals can all be evaluated before any is accepted.
    """

    steps: int = 1

    def __str__(self) -> str:
        return "whitened HMC (exact trajectories)"

    def refined(self) -> Hmc:
        return Hmc(self.frame, 2)

    def _transitions(
        self, state: _ChainState, draws: range, rng: np.random.Generator
    ) -> Iterator[_Transition]:
        z, logp = state.z, state.logp
        chains = np.arange(len(z))
        for start in range(0, len(draws), _DRAWS_AT_ONCE):
            count = len(draws[start : start + _DRAWS_AT_ONCE])
            # Row 0 is the present state, rows 1 to count end the turns, and the rest end the jumps.
            proposals = rng.normal(size=(count + count // 2, *z.shape))
            proposals[count:] /= np.abs(rng.normal(size=(count // 2, len(z), 1)))
            proposed_logps = self.frame(proposals.reshape(-1, z.shape[1]))[0].reshape(-1, len(z))
            points, logps = np.concatenate([z[None], proposals]), np.vstack([logp, proposed_logps])
            margins = rng.exponential(size=logps.shape)
            over_normal, over_cauchy = logps - _log_normal(points), logps - _log_cauchy(points)
            is_possible = np.isfinite(logps)
            rows, errors = np.zeros((count, len(z)), int), np.empty((count, len(z)))
            current = np.zeros(len(z), int)
            for draw in range(count):
                if draw % 2:
                    jump = 1 + count + draw // 2
                    loss = over_cauchy[current, chains] - over_cauchy[jump]
                    current = np.where(is_possible[jump] & (loss < margins[jump]), jump, current)
                turn = 1 + draw
                errors[draw] = over_normal[current, chains] - over_normal[turn]
                current = np.where(is_possible[turn] & (errors[draw] < margins[turn]), turn, current)
                rows[draw] = current
            errors = _marked(errors, proposals[:count], proposed_logps[:count])
            yield from map(_Transition, points[rows, chains], logps[rows, chains], errors)
            z, logp = points[current, chains], logps[current, chains]


def tuned(frame: Whitened, rng: np.random.Generator, deadline: float) -> Hmc | None:
    """Return the kernel with the fewest steps that pilot chains accept, or None if none will do."""

    def is_accepted(kernel: Hmc, least_rate: float, draws: int) -> bool:
        stats = kernel.sample(draws, CHAINS, rng, deadline)[1]
        is_stable = stats["diverging"].mean() < _MOST_PILOT_DIVERGENT
        return bool(np.nanmean(stats["acceptance_rate"]) > least_rate and is_stable)

    if _is_normal(frame):
        return KicklessHmc(frame)
    if is_accepted(Hmc(frame, 1), least_rate=0.99, draws=5):
        return Hmc(frame, 1)
    # Away from normality, the peak is not the middle, nor its curvature the width.
    pilot = Hmc(frame, 8).sample(50, CHAINS, rng, deadline)[0]
    low, middle, high = np.quantile(pilot, [0.16, 0.5, 0.84], axis=(0, 1))
    frame = frame.moved(middle, np.diag(np.maximum((high - low) / 2, 0.1)))
    for power in range(1, MOST_STEPS.bit_length()):
        kernel = Hmc(frame, 2**power)
        if is_accepted(kernel, least_rate=0.9, draws=20):
            return kernel
    return None


def _is_normal(frame: Whitened) -> bool:
    """Return whether the density is the standard normal one, at points spread up to three times as far."""
    spreads = np.linspace(0, 3, 2 * CHAINS)[:, None]
    z = spreads * np.random.default_rng(0).normal(size=(len(spreads), len(frame.centre)))
    log_ratios = frame(z)[0] - _log_normal(z)
    return bool(np.isfinite(log_ratios).all() and np.ptp(log_ratios) < _NORMAL_WITHIN)


def _log_normal(z: np.ndarray) -> np.ndarray:
    """Return the standard normal log density over the last axis, up to a constant."""
    return -(z * z).sum(axis=-1) / 2


def _log_cauchy(z: np.ndarray) -> np.ndarray:
    """Return the multivariate Cauchy log density over the last axis, up to a constant."""
    return -(z.shape[-1] + 1) / 2 * np.log1p((z * z).sum(axis=-1))


def _marked(errors: np.ndarray, z: np.ndarray, logp: np.ndarray) -> np.ndarray:
    """Return energy errors with NaN where the end ``z`` is outside the support, and inf if it failed."""
    if np.isfinite(errors).all():
        return errors
    is_outside = (logp == -np.inf) & (np.abs(z).max(axis=-1) < _FAR)
    return np.where(is_outside, np.nan, np.where(np.isfinite(errors), errors, np.inf))


def _jumped(state: _ChainState, proposal: _ChainState, margin: np.ndarray) -> _ChainState:
    """Return the state after the Metropolis test of a proposal from the Cauchy distribution."""
    loss = (state.logp - _log_cauchy(state.z)) - (proposal.logp - _log_cauchy(proposal.z))
    return _chosen(np.isfinite(loss) & (loss < margin), proposal, state)


def _chosen(is_accepted: np.ndarray, new: _ChainState, old: _ChainState) -> _ChainState:
    if is_accepted.all():
        return new
    rows = is_accepted[:, None]
    return _ChainState(
        np.where(rows, new.z, old.z),
        np.where(is_accepted, new.logp, old.logp),
        np.where(rows, new.gradient, old.gradient),
    )

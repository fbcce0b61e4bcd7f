"""Data augmentation: fill the blanks given the tables, and draw the tables given the filled cases.

A variable that is seldom seen can trap that chain in one way of naming its states. So a Metropolis step
also offers to rename them in many of its blanks at once, with the tables integrated out.

Reference: Tanner and Wong, "The calculation of posterior distributions by data augmentation" (1987).
"""

import math
import time
from functools import cached_property

import numpy as np
from scipy import special

from bothways._core.draws import Draws
from bothways._core.interrupts import interruptible
from bothways._core.sampler import CHAINS, stop_if_late
from bothways._problems.learned import LearnedNetwork, case_codes
from bothways._problems.learned_cases import BLANK
from bothways._sampled.learned import kernel
from bothways._sampled.learned.plan import AugmentationPlan, plan_of
from bothways._sampled.learned.renaming import Renaming, renamings_of

NAME = "data augmentation"
_WARMUP_SHARE = 0.1  # The sweeps that are thrown away, as a share of the draws.
_LEAST_WARMUP = 300


class Augmentation:
    """The chains of one problem. Vectors of entries hold all the tables, and are shaped (chain, entry)."""

    def __init__(self, problem: LearnedNetwork) -> None:
        self._problem = problem
        codes = case_codes(problem)
        self._cases = codes[(codes == BLANK).any(axis=1)]  # Only those that have a blank.
        shapes = [prior.shape for prior in problem.prior_counts.values()]
        self._widths = np.concatenate([np.full(math.prod(shape[:-1]), shape[-1]) for shape in shapes])
        self._row_starts = np.cumsum(self._widths) - self._widths

    @interruptible()
    def run(
        self, *, draws: int, chains: int | None, rng: np.random.Generator, deadline: float = math.inf
    ) -> Draws:
        """Run fresh chains, and return the draws of each table, shaped (chain, draw, *table).

        The chains are cut short at ``deadline``. If none has a draw by then, this raises ``SamplingFailed``.
        """
        plan, known_counts = self._plan, self._known_counts
        chains = chains or CHAINS
        cases = np.repeat(np.maximum(self._cases, 0)[None], chains, axis=0)  # Blanks start at state 0.
        log_entries = self._log_dirichlet(np.tile(known_counts, (chains, 1)), rng)
        kept = np.empty((chains, draws, len(known_counts)))
        warmup = max(_LEAST_WARMUP, int(_WARMUP_SHARE * draws))
        for sweep in range(-warmup, draws):
            if sweep <= 0:
                stop_if_late(deadline)
            elif time.monotonic() > deadline:
                kept = kept[:, :sweep]
                break
            counts = [self._fill_blanks(cases[chain], log_entries[chain], rng) for chain in range(chains)]
            log_entries = self._log_dirichlet(known_counts + counts, rng)
            if sweep >= 0:
                kept[:, sweep] = np.exp(log_entries)
        by_table = np.split(kept, plan.offsets[1:-1], axis=2)
        tables = {}
        for (name, prior), entries in zip(self._problem.prior_counts.items(), by_table, strict=True):
            tables[name] = entries.reshape(*kept.shape[:2], *prior.shape)
        return Draws(tables, NAME)

    @cached_property
    def _plan(self) -> AugmentationPlan:
        return plan_of(self._problem, self._cases)

    @cached_property
    def _renamings(self) -> tuple[list[Renaming], np.ndarray]:
        """The renamings on offer, and the points that split the unit interval by their chances."""
        chances = renamings_of(self._problem)
        return list(chances), np.cumsum(list(chances.values()))[:-1]

    @cached_property
    def _known_counts(self) -> np.ndarray:
        """The prior count of each entry, plus its count in the families that were seen whole."""
        problem = self._problem
        tables = []
        codes = dict(zip(problem.states, case_codes(problem).T, strict=True))
        for name, prior in problem.prior_counts.items():
            family = np.array([codes[member] for member in (*problem.parents[name], name)])
            tables.append(np.array(prior))
            np.add.at(tables[-1], tuple(family[:, (family != BLANK).all(axis=0)]), 1)
        return np.concatenate(tables, axis=None)

    def _fill_blanks(
        self, cases: np.ndarray, log_entries: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Fill one chain's blanks afresh, offer one renaming, and return the counts that the blanks add."""
        kernel.fill(self._plan, cases, log_entries, rng.random(len(self._plan.blocks)))
        counts = kernel.tally(self._plan, cases)
        renamings, splits = self._renamings
        if not renamings:
            return counts
        renaming = renamings[np.searchsorted(splits, rng.random())]
        variable = renaming.variable
        rows = renaming.moved_cases(self._cases, cases)
        before = cases[rows, variable]
        cases[rows, variable] = rng.permutation(self._plan.sizes[variable])[before]
        renamed = kernel.tally(self._plan, cases)
        log_ratio = self._log_beta(self._known_counts + renamed) - self._log_beta(self._known_counts + counts)
        if log_ratio > -rng.exponential():  # That is the log of a uniform number.
            return renamed
        cases[rows, variable] = before
        return counts

    def _log_beta(self, concentration: np.ndarray) -> float:
        """Return the log normaliser of the Dirichlet laws of all the rows."""
        totals = np.add.reduceat(concentration, self._row_starts)
        return float(special.gammaln(concentration).sum() - special.gammaln(totals).sum())

    def _log_dirichlet(self, concentration: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the logs of Dirichlet draws. Under a small prior count, the draws would underflow."""
        logs = np.log(rng.standard_gamma(concentration + 1))
        logs -= rng.standard_exponential(concentration.shape) / concentration
        return logs - np.logaddexp.reduceat(logs, self._row_starts, axis=1).repeat(self._widths, axis=1)

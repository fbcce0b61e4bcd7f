"""A block with few blanks. Multiplied out, its likelihood is Σ c θⁿ, so the posterior is a finite mixture:

    p(θ | D) = Σ w Dirichlet(θ; α + n),    w ∝ c B(α + n) / B(α)

Completions that give the same counts n are merged as they arise, so there are far fewer terms than they.

Reference: Spiegelhalter and Lauritzen, "Sequential updating of conditional probabilities on directed
graphical structures" (1990).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special

from bothways._exact.graph.posterior.laws import Mixture
from bothways._exact.learned.likelihood import RowBlock
from bothways._exact.learned.part import MIXTURE, EntryMarginal

# Work is measured in the counts that are written, as the likelihood is multiplied out one gap at a time.
MOST_AT_ONCE = 2**22  # In one multiplication.
MOST_IN_ALL = 2**25  # In all of them.
_PER_STEP = 2000  # The fixed cost of each.
_COUNT = np.int16  # The limits allow fewer than 2**15 multiplications.


def mixture_of(block: RowBlock, concentration: np.ndarray) -> "DirichletMixture | None":
    """Return the posterior of a block, given the parameters of its base; None if it has too many terms."""
    size = len(block.entries)
    work = _PER_STEP * int(block.repeats.sum())
    counts, log_ways = np.zeros((1, size), _COUNT), np.zeros(1)
    for gap in np.arange(len(block.sizes)).repeat(block.repeats):
        start = block.gap_starts[gap]
        ways = int(block.sizes[gap])
        work += counts.size * ways
        if counts.size * ways > MOST_AT_ONCE or work > MOST_IN_ALL:
            return None
        added = block.usage[start : start + ways].toarray().astype(_COUNT)
        counts, log_ways = _merged((counts[:, None] + added).reshape(-1, size), log_ways.repeat(ways))
    return DirichletMixture(block, concentration, counts, log_ways)


def _merged(counts: np.ndarray, log_ways: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of counts, and the log of the total ways to reach each."""
    keys = counts.view(np.dtype((np.void, counts[0].nbytes)))[:, 0]
    order = np.argsort(keys, kind="stable")
    counts = counts[order]
    firsts = np.flatnonzero(np.append(True, (counts[1:] != counts[:-1]).any(axis=1)))
    return counts[firsts], np.logaddexp.reduceat(log_ways[order], firsts)


class DirichletMixture:
    """The ``TiedPosterior`` of one block, as a finite mixture.

    ``counts`` are what each component adds to ``concentration``, shaped (component, entry), and ``log_ways``
    is the log of the number of ways to fill the blanks that give those counts.
    """

    error = draw_error = log_evidence_error = 0.0
    untested: tuple[str, ...] = ()
    is_drawn = False

    def __init__(
        self, block: RowBlock, concentration: np.ndarray, counts: np.ndarray, log_ways: np.ndarray
    ) -> None:
        self.entries = block.entries
        self._block, self._base, self._counts = block, concentration, counts
        totals, base_totals = block.row_totals(counts), block.row_totals(concentration)
        firsts = block.row_starts
        logs = (
            log_ways
            + _log_rising(concentration, counts)
            - _log_rising(base_totals[firsts], totals[:, firsts])
        )
        self.log_evidence = float(special.logsumexp(logs))
        self._log_weights = logs - self.log_evidence
        self.weights = special.softmax(logs)
        # One case uses each row at most once, so a component's mean tables predict as the component does.
        self.components = (concentration + counts) / (base_totals + totals)
        rest = base_totals - concentration
        laws = [
            self._marginal(concentration[i], rest[i], counts[:, i], totals[:, i] - counts[:, i])
            for i in range(len(concentration))
        ]
        self.sources: Sequence[EntryMarginal] = [EntryMarginal(law, 0, MIXTURE) for law in laws]

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        shapes = self._base + self._counts[rng.choice(len(self.weights), count, p=self.weights)]
        # Gamma(a) is Gamma(a + 1) times U^(1/a). In logarithms, that does not underflow for a small a.
        logs = np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
        highest = np.maximum.reduceat(logs, self._block.row_starts, axis=1)
        gammas = np.exp(logs - highest.repeat(self._block.widths, axis=1))
        return gammas / self._block.row_totals(gammas)

    def log_ratio(self, tables: np.ndarray) -> float:
        log_coefficients, counts = self._terms
        logs = log_coefficients + counts @ np.log(np.where(tables > 0, tables, 1))
        return float(special.logsumexp(np.where(counts[:, tables == 0].any(axis=1), -np.inf, logs)))

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The log coefficient and the exponents of each term of the density's ratio to the base.

        Each component is normalised afresh, so that a density check tests the weights and the evidence.
        """
        log_betas = self._block.log_beta(self._base + self._counts) - self._block.log_beta(self._base)
        return self._log_weights - log_betas, self._counts.astype(float)

    def _marginal(
        self, alpha: float, beta: float, alpha_counts: np.ndarray, beta_counts: np.ndarray
    ) -> Mixture:
        """Return one entry's marginal: the mixture of the distinct Beta(alpha + count, beta + count) laws."""
        span = int(beta_counts.max()) + 1
        pairs, places = np.unique(alpha_counts.astype(int) * span + beta_counts, return_inverse=True)
        parameters = [(alpha + pairs // span)[:, None], (beta + pairs % span)[:, None]]
        return Mixture((1,), "beta", parameters, np.bincount(places, self.weights)[:, None])


def _log_rising(bases: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return Σ log Γ(base + count) − log Γ(base) for each row of counts, from a table of few values."""
    steps = np.log(bases + np.arange(counts.max())[:, None])
    table = np.vstack([np.zeros(len(bases)), np.cumsum(steps, axis=0)])
    return table[counts, np.arange(len(bases))].sum(axis=1)

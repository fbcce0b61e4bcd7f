"""The posterior of rows that blanks tie together, and the law of a table that has some such rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from bothways._core.marginal import Marginal, SamplingErrors
from bothways._exact.graph.posterior.laws import PosteriorLaw

CONJUGATE = "conjugate"
MIXTURE = "Dirichlet mixture"
IMPORTANCE = "importance sampling"
_LEAST_SD = 0.03  # Of the indicator of the rarest event that a check tests, whose chance is 0.001.


class EntryMarginal(NamedTuple):
    """The marginal of one entry of a table, as an element of some law, and the method that found it."""

    law: Marginal
    element: int
    method: str


class TiedPosterior(Protocol):
    """One *part* of the posterior: that of some rows which are independent of all the others.

    Its *base* is the Dirichlet law that those rows would have, given only the families that were seen whole.

    Attributes
    ----------
    entries
        The places of its entries in the layout. The last axis of its arrays runs over them.
    sources
        The marginal of each entry.
    log_evidence, log_evidence_error
        The log mean of the gaps' likelihood under the base, and a bound on its error.
    error, draw_error
        Bounds on the error of its marginals, in sds, and of its draws, in probability.
    untested
        The solver's sentences on what it could not test.
    weights, components
        Weighted tables, shaped (component, entry), that stand for the posterior in predicting one case.
    is_drawn
        Whether the components are draws, so that a prediction has a Monte Carlo error.
    """

    entries: np.ndarray
    sources: Sequence[EntryMarginal]
    log_evidence: float
    log_evidence_error: float
    error: float
    draw_error: float
    untested: tuple[str, ...]
    weights: np.ndarray
    components: np.ndarray
    is_drawn: bool

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return independent draws, shaped (count, entry)."""

    def log_ratio(self, tables: np.ndarray) -> float:
        """Return the log of the posterior density over that of the base, at one point."""


class TiedTableLaw(PosteriorLaw):
    """The marginal of each entry of a table: from ``sources`` by flat index, or else from ``beta``."""

    def __init__(self, beta: Marginal, sources: Mapping[int, EntryMarginal]) -> None:
        self._beta, self._sources = beta, sources
        means, variances = np.ravel(beta.mean()).copy(), np.ravel(beta.var()).copy()
        for element in sources:
            marginal = self._marginal_of(element)
            means[element], variances[element] = marginal.mean()[0], marginal.var()[0]
        super().__init__(beta.shape, means, variances, np.zeros(len(means), bool))
        self._low[:], self._high[:] = 0, 1
        self.error = max(source.law.error for source in sources.values())
        self.sampling_errors = _sampling_errors([source.law for source in sources.values()])

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self._by_kind(super().cdf, "cdf", x)

    def ppf(self, q: ArrayLike) -> np.ndarray:
        return self._by_kind(super().ppf, "ppf", q)

    def quantiles(self, element: int, levels: np.ndarray) -> np.ndarray:
        return self._marginal_of(element).ppf(levels[:, None])[:, 0]

    def rough_quantiles(self, element: int, levels: np.ndarray) -> np.ndarray:
        return self.quantiles(element, levels)

    def _evaluate(self, element: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        law = self._marginal_of(element)
        return law.cdf(x[:, None])[:, 0], np.exp(law.log_density(x[:, None])[:, 0])

    def _standard_fourth_moments(self) -> np.ndarray:
        excess = np.ravel(self._beta.kurtosis()).copy()
        for element in self._sources:
            excess[element] = self._marginal_of(element).kurtosis()[0]
        return excess + 3

    def _by_kind(self, of_tied: Callable[[ArrayLike], np.ndarray], method: str, x: ArrayLike) -> np.ndarray:
        """Evaluate "cdf" or "ppf": the tied entries by ``of_tied``, and the beta ones all at once.

        The beta entries may be thousands. ``of_tied`` gets NaN in their places, and passes over them.
        """
        values, index = np.broadcast_arrays(np.asarray(x, float), self._index)
        is_beta = ~np.isin(index, list(self._sources))
        result = np.array(of_tied(np.where(is_beta, np.nan, values)))
        if is_beta.any():
            result[is_beta] = getattr(self._beta.elements(index[is_beta]), method)(values[is_beta])
        return result[()]

    def _marginal_of(self, element: int) -> Marginal:
        """Return the marginal of one entry, as a law of shape (1,)."""
        law, index, _ = self._sources.get(element, (self._beta, element, CONJUGATE))
        return law.elements(np.array([index]))


def _sampling_errors(laws: Sequence[Marginal]) -> SamplingErrors | None:
    """Return bounds that cover all of some laws, or None if none was found from weighted draws."""
    if not any(law.sampling_errors for law in laws):
        return None
    bounds = [law.sampling_errors or (law.error, law.error, law.error / _LEAST_SD) for law in laws]
    return SamplingErrors(*np.max(bounds, axis=0).tolist())

"""The posterior of rows that blanks tie together, and the law of a table that has some such rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from bothways._core.marginal import Marginal, SamplingErrors
from bothways._exact.graph.posterior.laws import Law

CONJUGATE, MIXTURE, IMPORTANCE = "conjugate", "Dirichlet mixture", "importance sampling"
_LEAST_SD = 0.03  # Of the indicator of the rarest event that a check tests, whose chance is 0.001.


class Source(NamedTuple):
    """An entry's marginal, as an element of some law, and how that was found."""

    law: Marginal
    element: int
    method: str


class Part(Protocol):
    """It is independent of all other rows. Its base is their Dirichlet law given the whole families alone.

    Attributes
    ----------
    entries
        Its places in the layout. The last axis of its arrays runs over them.
    sources
        The marginal of each.
    log_evidence, log_evidence_error
        The log mean of the gaps' likelihood under the base, and a bound on its error.
    error, draw_error
        Bounds on the error of its marginals, in sds, and of its draws, in probability.
    weights, components
        Tables, shaped (component, entry), that stand for the posterior in predicting one case.
    is_drawn
        Whether those are draws, so that a prediction has a Monte Carlo error.
    """

    entries: np.ndarray
    sources: Sequence[Source]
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


class TableLaw(Law):
    """The marginal of each entry of a table: from ``sources`` by flat index, or else from ``beta``."""

    def __init__(self, beta: Marginal, sources: Mapping[int, Source]) -> None:
        self._beta, self._sources = beta, sources
        means, variances = np.ravel(beta.mean()).copy(), np.ravel(beta.var()).copy()
        for element in sources:
            means[element], variances[element] = self._of(element).mean()[0], self._of(element).var()[0]
        super().__init__(beta.shape, means, variances, np.zeros(len(means), bool))
        self._low[:], self._high[:] = 0, 1
        self.error = max(source.law.error for source in sources.values())
        self.sampling_errors = _sampling_errors([source.law for source in sources.values()])

    def cdf(self, x: ArrayLike) -> np.ndarray:
        return self._either(super().cdf, "cdf", x)

    def ppf(self, q: ArrayLike) -> np.ndarray:
        return self._either(super().ppf, "ppf", q)

    def quantiles(self, element: int, levels: np.ndarray) -> np.ndarray:
        return self._of(element).ppf(levels[:, None])[:, 0]

    def rough_quantiles(self, element: int, levels: np.ndarray) -> np.ndarray:
        return self.quantiles(element, levels)

    def _evaluate(self, element: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        law = self._of(element)
        return law.cdf(x[:, None])[:, 0], np.exp(law.log_density(x[:, None])[:, 0])

    def _standard_fourth_moments(self) -> np.ndarray:
        excess = np.ravel(self._beta.kurtosis()).copy()
        for element in self._sources:
            excess[element] = self._of(element).kurtosis()[0]
        return excess + 3

    def _either(self, tied: Callable[[ArrayLike], np.ndarray], method: str, x: ArrayLike) -> np.ndarray:
        """Take the beta entries, which may be thousands, all at once. ``tied`` passes over NaN."""
        values, index = np.broadcast_arrays(np.asarray(x, float), self._index)
        is_beta = ~np.isin(index, list(self._sources))
        result = np.array(tied(np.where(is_beta, np.nan, values)))
        if is_beta.any():
            result[is_beta] = getattr(self._beta.elements(index[is_beta]), method)(values[is_beta])
        return result[()]

    def _of(self, element: int) -> Marginal:
        law, index, _ = self._sources.get(element, (self._beta, element, CONJUGATE))
        return law.elements(np.array([index]))


def _sampling_errors(laws: Sequence[Marginal]) -> SamplingErrors | None:
    """Return bounds that cover all of some laws, or None if none was found from weighted draws."""
    if not any(law.sampling_errors for law in laws):
        return None
    each = [law.sampling_errors or (law.error, law.error, law.error / _LEAST_SD) for law in laws]
    return SamplingErrors(*np.max(each, axis=0).tolist())

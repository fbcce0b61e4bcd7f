"""A check of an answer against PyMC's own graph, at fixed-seed points, before it is returned.

PyMC's side comes through ``_model``, and shares none of the solver's translation or analysis.

``density``    At joint draws, the model's log density less the answer's is the log evidence.
``coverage``   The model has no mass where the answer has none, and the answer's mass adds up to 1.
``sampling``   The draws are as wide as the model says, and as dependent.
``marginals``  Each variable and ``Deterministic``, as PyMC computes it at the draws, fits its stated law.

The audit is a net. A method must still prove its form, and bound what it cuts off.
"""

from collections.abc import Collection

import numpy as np

from bothways._exact.graph.audit.coverage import check_coverage
from bothways._exact.graph.audit.density import check_density
from bothways._exact.graph.audit.marginals import confirmed_deterministics, is_misfit
from bothways._exact.graph.audit.sampling import check_sampling
from bothways._exact.graph.audit.witness import AuditedAnswer, AuditFailure
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.posterior.marginals import Marginals
from bothways._model.density import ModelDensity

__all__ = ["Audit", "AuditFailure", "of_new_deterministic"]

# The audit has as many draws as this much work pays for, within these limits.
_WORK, _FEWEST_DRAWS, _MOST_DRAWS = 2e6, 48, 1024


class Audit:
    """The audit of the variables' joint posterior.

    Attributes
    ----------
    rounding
        How far rounding was seen to move the log evidence.

    Raises
    ------
    Mismatch
        If the answer is not the model's posterior.
    """

    def __init__(self, marginals: Marginals, density: ModelDensity) -> None:
        posterior = marginals.posterior
        posterior.budget.begin("auditing the answer")
        self._witness, rng = AuditedAnswer(posterior, density), np.random.default_rng(0)
        count = _count(posterior)
        self._draws = self._witness.examine(posterior.draw(count, rng), count)
        self.rounding = check_density(self._witness, self._draws, marginals.variables_error)
        check_coverage(self._witness, self._draws, marginals.variables_error, rng)
        check_sampling(self._witness, self._draws, rng)
        for name, variable in marginals.variables.items():
            if is_misfit(marginals.laws[name], self._draws.values[variable.value][:, 0]):
                step = next(step for step in posterior.steps if variable in step.variables)
                raise AuditFailure(f"the law of {name} does not fit the joint posterior", step=step)

    def of_deterministics(self, marginals: Marginals, names: Collection[str]) -> Marginals:
        """Return the marginals without those of some ``Deterministic`` variables that fail."""
        return confirmed_deterministics(marginals, names, self._witness, self._draws.values, len(self._draws))


def of_new_deterministic(marginals: Marginals, name: str, density: ModelDensity) -> Marginals:
    """Return the marginals without a ``Deterministic`` at the density's own data, if it fails its audit."""
    posterior, count = marginals.posterior, _count(marginals.posterior)
    values = posterior.draw(count, np.random.default_rng(0))
    return confirmed_deterministics(marginals, [name], AuditedAnswer(posterior, density), values, count)


def _count(posterior: Posterior) -> int:
    return int(np.clip(_WORK / posterior.work, _FEWEST_DRAWS, _MOST_DRAWS))

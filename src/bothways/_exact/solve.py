"""The exact answer to a problem of any family."""

from functools import singledispatch
from typing import Any

from bothways._core.errors import BothwaysError
from bothways._exact.counts import solve_binomial, solve_poisson
from bothways._exact.gaussian import solve_gaussian
from bothways._exact.learned.solve import solve_learned
from bothways._exact.network.solution import solve_network
from bothways._exact.regression import solve_regression
from bothways._problems.bambi import pymc_model_of
from bothways._problems.counts import BetaBinomial, GammaPoisson
from bothways._problems.gaussian import GaussianMean
from bothways._problems.learned import LearnedNetwork
from bothways._problems.network import Network
from bothways._problems.pymc_models import is_model
from bothways._problems.regression import LinearRegression


@singledispatch
def solve(problem: Any, **options: Any) -> Any:
    """Return the exact posterior of a model or a problem, found without a Markov chain.

    For a built-in problem, this imports neither PyMC, ArviZ nor matplotlib, unless it is a learned network
    whose blanks need numerical integration. Add a family of your own with ``@solve.register``.

    Parameters
    ----------
    problem
        A PyMC or Bambi model, a built-in problem, or what ``load`` returns.
    **options
        ``method``, for a ``Network``: "elimination", which the default "auto" chooses, or "enumeration".

        ``max_bytes``, for a ``Network`` or a model: the memory that solving may take; 2e9 by default.

        ``max_seconds``, for a model or a ``LearnedNetwork``: the time that it may take; 120 by default.

        ``progressbar``, for a model or a ``LearnedNetwork``: False hides the progress of a long solve.

    Returns
    -------
    Exact, or the answer for a network
        Every answer has the marginals in ``posterior``, a ``log_evidence``, and the methods ``summary``,
        ``sample``, ``expectation`` and ``plot``. A network's answer computes each when it is first asked for.

    Raises
    ------
    Intractable
        If a PyMC model, or a network learned from cases with blanks, has no answer that can be found without
        a Markov chain, within those limits.

    Examples
    --------
    >>> import bothways as bw
    >>> exact = bw.solve(bw.GaussianMean([1.0, 3.0], noise_sd=1, prior_mean=0, prior_sd=1))
    >>> mu = exact.posterior["mu"]
    >>> print(f"{mu.mean():.4f} {mu.std():.4f} {exact.log_evidence:.4f}")
    1.3333 0.5774 -4.7205
    """
    model = pymc_model_of(problem)
    if is_model(model):
        from bothways._exact.graph.solve import solve_model
        from bothways._model.uncentring import for_solving

        return solve_model(for_solving(model), **options)
    raise BothwaysError(
        f"cannot solve a {type(problem).__name__}; give a PyMC model, or a problem such as a GaussianMean, a "
        "Network or what load() returns"
    )


solve.register(Network, solve_network)
solve.register(GaussianMean, solve_gaussian)
solve.register(LinearRegression, solve_regression)
solve.register(BetaBinomial, solve_binomial)
solve.register(GammaPoisson, solve_poisson)
solve.register(LearnedNetwork, solve_learned)

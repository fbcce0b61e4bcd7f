"""The PyMC model of a problem of any family."""

from functools import singledispatch
from typing import Any

import pymc as pm

from bothways._core.errors import BothwaysError
from bothways._model.views import without_repeats
from bothways._problems.bambi import is_bambi, pymc_model_of
from bothways._problems.claim import Claim
from bothways._problems.counts import BetaBinomial, GammaPoisson
from bothways._problems.gaussian import GaussianMean
from bothways._problems.learned import LearnedNetwork
from bothways._problems.network import Network
from bothways._problems.regression import LinearRegression
from bothways._sampled import counts, gaussian, regression
from bothways._sampled.learned.model import build_learned


@singledispatch
def build_model(problem: Any) -> pm.Model:
    """Return an ordinary PyMC model of a problem, with the same variable names as its exact answer.

    Add a family of your own with ``@build_model.register``.

    Parameters
    ----------
    problem
        A built-in problem, what ``load`` returns, a PyMC or Bambi model, or a ``Claim`` about any of these.

    Returns
    -------
    pymc.Model
        The model that the sampled side draws from. Of a Bambi model, it has the variables that ``fit``
        returns. A name that PyMC or ArviZ would reject or drop, such as "chain", is changed to a close one.

    Examples
    --------
    >>> import bothways as bw
    >>> model = bw.build_model(bw.GaussianMean([1.0, 3.0], noise_sd=1, prior_sd=10))
    >>> model.free_RVs, model.observed_RVs
    ([mu], [y])
    """
    if is_bambi(problem):
        return pymc_model_of(problem)
    raise BothwaysError(
        f"cannot build a PyMC model of a {type(problem).__name__}; give a problem such as a GaussianMean, "
        "a Network, a Claim or what load() returns"
    )


@singledispatch
def new_observation(problem: Any, model: pm.Model) -> Any:
    """Return the random variable ``y_new``, as a function of the model's variables, or else None."""
    return None


@build_model.register
def _(problem: pm.Model) -> pm.Model:
    return without_repeats(problem)


@build_model.register
def _(problem: Claim) -> pm.Model:
    return build_model(problem.model)


@build_model.register
def _(problem: Network) -> pm.Model:
    # Only networks need numba loaded.
    from bothways._sampled.network.model import build_network_model

    return build_network_model(problem)


_BUILDERS: dict[type, Any] = {
    GaussianMean: gaussian.build_gaussian,
    LinearRegression: regression.build_regression,
    BetaBinomial: counts.build_binomial,
    GammaPoisson: counts.build_poisson,
    LearnedNetwork: build_learned,
}


def is_built_in(problem: Any) -> bool:
    """Return whether one of bothways' own conjugate families builds the problem's model."""
    return build_model.dispatch(type(problem)) in _BUILDERS.values()


for _family, _builder in _BUILDERS.items():
    build_model.register(_family, _builder)
new_observation.register(GaussianMean, gaussian.new_gaussian)
new_observation.register(LinearRegression, regression.new_outputs)
new_observation.register(BetaBinomial, counts.new_successes)
new_observation.register(GammaPoisson, counts.new_count)

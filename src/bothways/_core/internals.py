"""Every use of a private or undocumented part of PyMC, PyTensor and SciPy that has no public substitute.

A release of those libraries may move any of these without notice, so each has a test in
``tests/core/test_internals.py``. Their classes and graph utilities are imported where they are used, since an
import that breaks is noticed at once.

PyMC and PyTensor are imported only inside the functions, because solving a built-in problem needs neither.
"""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np

# PyMC's distributions and models.


def default_transform(variable: Any) -> Any:
    """Return the transform that PyMC gives to a random variable by default, or None."""
    return import_module("pymc.distributions.transforms")._default_transform(variable.owner.op, variable)


def hurdle_class() -> type:
    """Return the class of the Op behind ``pm.HurdleGamma`` and ``pm.HurdleLogNormal``."""
    return import_module("pymc.distributions.mixture")._HurdleRV


def has_total_size(variable: Any) -> bool:
    """Return whether a random variable was declared with ``total_size``, which scales its logp."""
    return type(variable.owner.op).__name__ == "MinibatchRandomVariable"


def model_attributes(model: Any) -> dict[str, Any]:
    """Return the attributes of a ``pm.Model``, without its cache of graphs and compiled functions."""
    return {name: value for name, value in vars(model).items() if name != "_cache"}


# PyMC's derivation of a logp.


def logp_rewriter() -> Any:
    """Return the rewrites with which PyMC prepares a random graph for deriving its logp."""
    rewriting = import_module("pymc.logprob.rewriting")
    return rewriting.logprob_rewrites_db.query(rewriting.logprob_rewrites_basic_query)


def has_derived_logp(op: Any) -> bool:
    """Return whether PyMC derives an Op's logp from its inner graph, as for ``CustomDist(dist=...)``."""
    return getattr(op, "inline_logprob", False)


def inlined_distribution(graph: Any, node: Any) -> list[Any]:
    """Return the outputs of a node whose Op ``has_derived_logp``, from a copy of its inner graph.

    PyMC 5 would take the nodes of the user's own Op, and then rewrite them.
    """
    inline = import_module("pymc.distributions.distribution").inline_symbolic_random_variable
    return inline.transform(graph, node.op.clone().make_node(*node.inputs))


@contextmanager
def protecting_inner_graphs(variables: Sequence[Any]) -> Iterator[None]:
    """Lend each ``CustomDist`` a copy of its inner graph, and put the original back afterwards.

    PyMC 5's own logp rewrites that graph in place, which rounds its constants to single precision. Hold
    ``evaluation.COMPILING`` meanwhile, so that no other thread takes the copy for the original.
    """
    mutable = import_module("pytensor.graph.fg").FunctionGraph  # PyTensor 3 freezes inner graphs.
    ops = [variable.owner.op for variable in variables if has_derived_logp(variable.owner.op)]
    originals = [(op, op.fgraph) for op in ops if isinstance(op.fgraph, mutable)]
    try:
        for op, original in originals:
            op.fgraph = original.clone()
        yield
    finally:
        for op, original in originals:
            op.fgraph = original


# PyMC's samplers.


def default_step(model: Any, start: dict[str, np.ndarray]) -> Any:
    """Return the step methods that ``pm.sample`` would choose for a model, as one step method."""
    mcmc = import_module("pymc.sampling.mcmc")
    step = mcmc.instantiate_steppers(model, *mcmc.assign_step_methods(model), initial_point=start)
    return import_module("pymc.step_methods").CompoundStep(step) if isinstance(step, list) else step


def offer_step_method(method: type) -> None:
    """Add a class of our own to those among which ``pm.sample`` chooses, unless it is there already."""
    methods = import_module("pymc.step_methods").STEP_METHODS
    if method not in methods:
        methods.append(method)


def step_arguments(step: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the positional and the keyword arguments that a step method was built with.

    PyMC keeps them for pickling. It puts a list of the variables first, and the model among the keywords.
    """
    return step.__getnewargs_ex__()


def is_lack_of_draws(error: ValueError) -> bool:
    """Return whether an error is ``pm.sample``'s complaint that no chain got past its tuning."""
    return traceback.extract_tb(error.__traceback__)[-1].name == "_choose_chains"


# PyTensor's rewrites. A query passes over a name that it does not know, in silence.

# It makes the logp -inf where a parameter is invalid.
BOUNDS_REWRITE = "local_check_parameter_to_ninf_switch"
FOLDING_REWRITES = ("constant_folding", "topo_constant_folding")
ZERO_QUOTIENT_REWRITE = "local_zero_div"
# These keep log(1 - sigmoid(x)) finite, square without a power, and multiply a matrix by all points at once.
SPECIALISING_REWRITES = (
    "log1p_neg_sigmoid",
    "local_mul_specialize",
    "local_pow_specialize",
    "local_batched_matmul_to_core_matmul_with_reshape",
)

_HAS_PYTENSOR_2 = version("pytensor").startswith("2.")


def inlined(node: Any) -> list[Any]:
    """Return the outputs of an ``OpFromGraph`` node, as an ordinary graph of its inputs."""
    module = "pytensor.tensor.rewriting.ofg" if _HAS_PYTENSOR_2 else "pytensor.compile.rewriting"
    return import_module(module).inline_ofg_node(node)


# SciPy's distributions, whose classes it does not export.


def is_frozen(distribution: Any) -> bool:
    """Return whether an object is a ``scipy.stats`` distribution with its parameters filled in."""
    return hasattr(distribution, "rvs") and type(distribution).__name__.endswith("_frozen")


def multivariate_family(distribution: Any) -> str:
    """Return SciPy's name for the family of a frozen multivariate distribution, such as "dirichlet"."""
    return type(distribution).__name__.removesuffix("_frozen")


def is_discrete_variable(distribution: Any) -> bool:
    """Return whether one of SciPy's newer distributions, such as ``stats.Binomial``, is discrete."""
    return any(base.__name__ == "DiscreteDistribution" for base in type(distribution).__mro__)


def largest_bin_probability(histogram: Any) -> float:
    """Return the probability of the fullest bin of a ``stats.rv_histogram``."""
    return float(np.diff(histogram._hcdf).max())

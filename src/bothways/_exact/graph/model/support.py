"""The values that a variable's coordinate can reach.

A transform is trusted only if its class is exactly one of PyMC's or ours, since a subclass may do anything.
Its limits are then read from what it does to the ends of the real line.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions import transforms
from pymc.logprob.transforms import IntervalTransform

from bothways._core.errors import Intractable
from bothways._exact.graph.budget import INSTEAD
from bothways._exact.graph.expr.nodes import Node, Program, Shape
from bothways._exact.graph.model.factor_graph import Support
from bothways._exact.graph.model.families import parameters_of
from bothways._model.graphs import FreeVariable
from bothways._model.log_ratios import LogRatios

FAR = 1e300  # A coordinate at which every monotone transform has reached its limit.

# Each maps every element's real line onto an interval, one to one and with its true Jacobian.
_MONOTONE = (
    type(transforms.log),
    type(transforms.logodds),
    type(transforms.log_exp_m1),
    transforms.Interval,
    IntervalTransform,
)
_FIXED_LIMITS = {
    type(transforms.log): (0.0, np.inf),
    type(transforms.log_exp_m1): (0.0, np.inf),
    type(transforms.logodds): (0.0, 1.0),
    type(transforms.simplex): (0.0, 1.0),
}
# The discrete families whose limits depend on their parameters.
BOUNDED_FAMILIES = (pm.Categorical, pm.DiscreteUniform, pm.Binomial, pm.BetaBinomial)
_COUNTS = (pm.Poisson, pm.NegativeBinomial, pm.Geometric, pm.HyperGeometric, pm.DiscreteWeibull)


def unknown_support(shape: Shape) -> Support:
    """Return a support that claims nothing."""
    return _between(-np.inf, np.inf, shape)


def continuous_support(variable: FreeVariable, coordinate: Node, value: Node) -> Support:
    """Return the support of a continuous variable, whose ``value`` node has its data bound."""
    transform = variable.transform
    if transform is None:
        return _between(-np.inf, np.inf, value.shape, is_box=True)
    if _is_simplex(variable):
        return _between(0.0, 1.0, value.shape, is_simplex=True)
    if type(transform) is transforms.CholeskyCovPacked:
        return _between(-np.inf, np.inf, value.shape, is_packed_cholesky=True)
    is_monotone = type(transform) in (*_MONOTONE, *_labelled("LogTransform", "LogOddsTransform"))
    is_monotone |= type(transform) in _labelled("IntervalTransform")
    if is_monotone and value.inputs == {coordinate} and coordinate.shape == value.shape:
        ends = np.multiply.outer([[-FAR], [FAR]], np.ones(coordinate.shape))
        ends = Program([value])({coordinate: ends})[0][:, 0]
        ends = np.where(np.abs(ends) >= FAR, ends * np.inf, ends)
        # Only an interval that is open below falls as its coordinate rises. Any other has crossed limits.
        is_sound = (ends[0] < ends[1]) | ((ends[1] == -np.inf) & np.isfinite(ends[0]))
        if is_sound.all():
            return _between(ends.min(axis=0), ends.max(axis=0), value.shape, is_box=True)
    while type(transform) is transforms.Chain and transform.transform_list:
        transform = transform.transform_list[0]  # It is the last to be undone.
    return _between(*_FIXED_LIMITS.get(type(transform), (-np.inf, np.inf)), value.shape)


def discrete_support(op: Any, parameters: Sequence[Node], shape: Shape) -> Support:
    """Return the limits that a discrete family declares. Only ``BOUNDED_FAMILIES`` need their parameters."""

    def fixed(position: int, otherwise: float) -> Any:
        return otherwise if parameters[position].inputs else parameters[position].value[0, 0]

    if isinstance(op, pm.Bernoulli):
        return _between(0, 1, shape)
    if isinstance(op, pm.Categorical):
        return _between(0, parameters[0].shape[-1] - 1, shape)
    if isinstance(op, pm.DiscreteUniform):
        return _between(fixed(0, -np.inf), fixed(1, np.inf), shape)
    if isinstance(op, pm.Binomial | pm.BetaBinomial):
        return _between(0, fixed(0, np.inf), shape)
    return _between(0 if isinstance(op, _COUNTS) else -np.inf, np.inf, shape)


def is_markov_chain(op: Any) -> bool:
    """Return whether an Op is that of pymc-extras' ``DiscreteMarkovChain``."""
    return type(op) in _imported("pymc_extras.distributions.timeseries", "DiscreteMarkovChainRV")


def chain_support(chain: Any, trace: Callable[[Any], Node], shape: Shape) -> Support:
    """Return the states of a ``DiscreteMarkovChain``, which number the columns of its transition matrix.

    Its log density would count a negative state from the end, so nothing is claimed if it may start at one.
    """
    matrix, _, start = chain.owner.inputs[:3]
    joint = _imported("pymc_extras.distributions.multivariate.joint_categorical", "JointCategoricalRV")
    if isinstance(start.owner.op, pm.DiscreteUniform):
        lower = trace(parameters_of(start)[0])
        is_from_zero = not lower.inputs and (lower.value >= 0).all()
    else:
        is_from_zero = isinstance(start.owner.op, (pm.Bernoulli, *BOUNDED_FAMILIES, *joint))
    return _between(0, trace(matrix).shape[-1] - 1, shape) if is_from_zero else unknown_support(shape)


def refuse_vector_of_counts(name: str, op: Any) -> None:
    """Refuse a free variable whose elements are counts with a fixed total."""
    if isinstance(op, pm.Multinomial | pm.DirichletMultinomial):
        raise Intractable(f"{name} is a vector of counts that is not observed, which no rule sums. {INSTEAD}")


def _between(low: Any, high: Any, shape: Shape, **kinds: bool) -> Support:
    return Support(np.full(shape, low, float), np.full(shape, high, float), **kinds)


def _labelled(*names: str) -> list[type]:
    """Return some transforms of ``pymc.dims``, which no model has unless that was imported."""
    return _imported("pymc.dims.distributions.transforms", *names)


def _imported(module_name: str, *names: str) -> list[type]:
    """Return those of some classes that a module has, if the user has imported it."""
    module = sys.modules.get(module_name)
    return [getattr(module, name) for name in names if hasattr(module, name)]


def _is_simplex(variable: FreeVariable) -> bool:
    if variable.dims and type(variable.transform) in _labelled("SimplexTransform"):
        return bool(variable.transform.core_dim == variable.dims[-1])
    return type(variable.transform) in (type(transforms.simplex), LogRatios)

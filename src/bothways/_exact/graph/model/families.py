"""Which of PyMC's own distributions a random graph is. It goes by the identity of the Op's class."""

from typing import Any

import pymc as pm
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

_CLASSES = [getattr(getattr(pm.distributions, name), "rv_type", None) for name in pm.distributions.__all__]
# A subclass may have any density, so it is not among these.
_FAMILIES = {cls: cls.__name__.removesuffix("RV") for cls in _CLASSES if isinstance(cls, type)}


def is_draw(variable: Any) -> bool:
    """Return whether a variable is the output of a random Op."""
    owner = variable.owner
    return owner is not None and isinstance(owner.op, RandomVariable | SymbolicRandomVariable)


def is_random(variable: Any) -> bool:
    """Return whether a variable depends on the output of a random Op."""
    return any(map(is_draw, ancestors([variable])))


def parameters_of(distribution: Any) -> list[Any]:
    """Return the arguments of a random Op, without its size and its generator."""
    return list(distribution.owner.op.dist_params(distribution.owner))


def family_of(distribution: Any) -> str:
    """Return the name of a plain family, such as "Gamma". It is empty for any other distribution."""
    family = _FAMILIES.get(type(distribution.owner.op), "") if distribution.owner else ""
    if not family or getattr(distribution.owner.op, "extended_signature", "") is None:
        return ""
    return "" if any(map(is_random, parameters_of(distribution))) else family

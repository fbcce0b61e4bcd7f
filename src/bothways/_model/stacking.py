"""Many copies of a model, each with its own data, as one model whose variables have a leading axis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape
from pytensor.tensor.type import TensorType

from bothways._core.draws import Coords


def can_be_stacked(model: pm.Model) -> bool:
    """Return whether all its variables are plain tensors, and all its distributions plain families."""
    is_plain = all(isinstance(v.type, TensorType) for v in model.named_vars.values())
    return is_plain and all(isinstance(v.owner.op, RandomVariable) for v in model.basic_RVs)


def coords_at(model: pm.Model, data: Mapping[str, np.ndarray]) -> Coords:
    """Return the coords of a model, with a record of other data of the same shapes."""
    own = {name: model[name].get_value(borrow=True) for name in data}
    try:
        for name, array in data.items():
            model[name].set_value(array)
        return Coords.of_model(model)
    finally:
        for name, array in own.items():
            model[name].set_value(array, borrow=True)


def stacked(model: pm.Model, datasets: Sequence[Mapping[str, np.ndarray]]) -> pm.Model:
    """Return the model of independent copies.

    Each data set has values for the same ``pm.Data``, of the shapes that they have in the model. The result
    is not to be trusted until its density has been compared with the model's.
    """
    count = len(datasets)
    copies: dict[Any, Any] = {
        model[name]: pt.constant(np.stack([data[name] for data in datasets])) for name in datasets[0]
    }
    for v in ancestors(list(model.named_vars.values())):
        if isinstance(v, SharedVariable) and isinstance(v.type, TensorType):
            copies.setdefault(v, pt.constant(v.get_value()))
        elif v.owner and isinstance(v.owner.op, Shape):  # All the copies have one shape.
            copies[v] = pt.constant(v.eval(mode="FAST_COMPILE"))

    def batched(variable: Any) -> Any:
        """Return a graph of the copies, with the leading axis whether or not they differ."""
        copy = copies[variable] if variable in copies else vectorize_graph(variable, copies)
        return copy if copy.ndim > variable.ndim else pt.broadcast_to(copy, (count, *copy.shape))

    with pm.Model(model=None) as result:
        for variable in dict.fromkeys(model.basic_RVs):
            op, shape = variable.owner.op, variable.shape.eval(mode="FAST_COMPILE").tolist()
            size = (count, *shape[: variable.ndim - op.ndim_supp])
            copy = op.make_node(
                variable.owner.inputs[0], size, *map(batched, op.dist_params(variable.owner))
            ).outputs[1]
            if variable in model.observed_RVs:
                observed = batched(model.rvs_to_values[variable]).eval(mode="FAST_COMPILE")
                copies[variable] = result.register_rv(copy, variable.name, observed=observed)
            else:
                transform = model.rvs_to_transforms[variable]
                copies[variable] = result.register_rv(copy, variable.name, default_transform=transform)
        for variable in model.deterministics:
            pm.Deterministic(variable.name, batched(variable))
        for variable in model.potentials:
            pm.Potential(variable.name, batched(variable))
    return result

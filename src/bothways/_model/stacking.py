"""Many copies of a model, each with its own data, as one model whose variables have a leading axis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import NotConstantValueError
from pymc.pytensorf import constant_fold
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape
from pytensor.tensor.type import TensorType

from bothways._core.draws import Coords
from bothways._core.errors import Intractable


def can_be_stacked(model: pm.Model) -> bool:
    """Return whether all its variables are plain tensors, and all its distributions plain families."""
    is_plain = all(isinstance(v.type, TensorType) for v in model.named_vars.values())
    return is_plain and all(isinstance(v.owner.op, RandomVariable) for v in model.basic_RVs)


def coords_at(model: pm.Model, data: Mapping[str, np.ndarray]) -> Coords:
    """Return the coords of a model, with a record of other data of the same shapes.

    The model's data are set and then put back, so pass a copy that no other thread uses.
    """
    originals = {name: model[name].get_value(borrow=True) for name in data}
    try:
        for name, array in data.items():
            model[name].set_value(array)
        return Coords.of_model(model)
    finally:
        for name, array in originals.items():
            model[name].set_value(array, borrow=True)


def stacked(model: pm.Model, datasets: Sequence[Mapping[str, np.ndarray]]) -> pm.Model:
    """Return the model of independent copies.

    Each data set has values for the same ``pm.Data``, of the shapes that they have in the model. The result
    is not to be trusted until its density has been compared with the model's.

    Raises
    ------
    Intractable
        If the shape of an array may differ between data sets, or between values of the variables.
    """
    count = len(datasets)
    copies: dict[Any, Any] = {
        model[name]: pt.constant(np.stack([data[name] for data in datasets])) for name in datasets[0]
    }
    variable_shapes = {variable: pt.shape(variable) for variable in model.basic_RVs}
    every_variable = list(
        ancestors([*model.named_vars.values(), *map(model.rvs_to_values.get, model.observed_RVs)])
    )
    shared = {
        v: pt.constant(v.get_value())
        for v in every_variable
        if isinstance(v, SharedVariable) and isinstance(v.type, TensorType)
    }
    shapes = [
        *variable_shapes.values(),
        *(v for v in every_variable if v.owner and isinstance(v.owner.op, Shape)),
    ]
    copies = shared | _fixed_shapes(shapes, shared, copies) | copies

    def batched(variable: Any) -> Any:
        """Return a graph of the copies, with the leading axis whether or not they differ."""
        copy = copies[variable] if variable in copies else vectorize_graph(variable, copies)
        return copy if copy.ndim > variable.ndim else pt.broadcast_to(copy, (count, *copy.shape))

    with pm.Model(model=None) as result:
        for variable in variable_shapes:
            op = variable.owner.op
            shape = copies[variable_shapes[variable]].data.tolist()
            size = (count, *shape[: variable.ndim - op.ndim_supp])
            parameters = map(batched, op.dist_params(variable.owner))
            copy = op.make_node(variable.owner.inputs[0], size, *parameters).outputs[1]
            if variable in model.observed_RVs:
                observed = batched(model.rvs_to_values[variable]).eval(mode="FAST_COMPILE")
                copies[variable] = result.register_rv(copy, variable.name, observed=observed)
            else:
                transform = model.rvs_to_transforms[variable]
                start = model.rvs_to_initial_values[variable]
                if isinstance(start, Variable):
                    start = batched(pt.broadcast_to(start, shape))
                elif not isinstance(start, str | None):
                    start = np.broadcast_to(start, (count, *shape))
                copies[variable] = result.register_rv(
                    copy, variable.name, default_transform=transform, initval=start
                )
        for variable in model.deterministics:
            pm.Deterministic(variable.name, batched(variable))
        for variable in model.potentials:
            pm.Potential(variable.name, batched(variable))
    return result


def _fixed_shapes(
    shapes: Sequence[Any], shared: Mapping[Any, Any], stacks: Mapping[Any, Any]
) -> dict[Any, Any]:
    """Return a constant for the graph of each shape, found without the values of data that differ.

    Both mappings give constants for shared variables, and those in ``stacks`` have a row for each data set.
    """
    replacements = dict(shared)
    for variable, stack in stacks.items():
        first = stack.data[0]
        is_same = (stack.data == first).all()
        replacements[variable] = (
            pt.constant(first) if is_same else pt.tensor(dtype=stack.dtype, shape=first.shape)
        )
    try:
        values = constant_fold(clone_replace(list(shapes), replacements, rebuild_strict=False))
    except NotConstantValueError:
        raise Intractable("the shape of an array depends on the values of data or of variables") from None
    return {shape: pt.constant(value, dtype="int64") for shape, value in zip(shapes, values, strict=True)}

"""A model's observed data: reading them, and swapping them without compiling it again."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorType

from bothways._core import internals
from bothways._core.draws import Points
from bothways._model.evaluation import interpreted
from bothways._model.simulation.graphs import numbers_read
from bothways._model.views import view_of

# A constant that was typed by hand has at most so many numbers, each with so many significant digits.
_MOST_TYPED, _TYPED_DIGITS = 3, 4


def observed_data(model: pm.Model) -> Points:
    """Return the user's own data, as those of one replicate."""
    variables = list(dict.fromkeys(model.observed_RVs))
    arrays = interpreted([], [model.rvs_to_values[v] for v in variables])() if variables else []
    return {v.name: np.asarray(array, v.dtype)[None] for v, array in zip(variables, arrays, strict=True)}


def may_depend_on(model: pm.Model, data: Points) -> bool:
    """Return whether some constant of the model may have been computed from data, as a lagged predictor is.

    The graph keeps no trace of where a number came from. So any constant may, except a few round numbers that
    are not among the data. Data that are all one value only hold a place.
    """
    observed = np.unique(np.concatenate([[], *data.values()], axis=None, dtype=np.float32))
    if len(observed) < 2:
        return False
    for v in numbers_read(model.basic_RVs):
        if isinstance(v, Constant | SharedVariable) and isinstance(v.type, TensorType):
            array = np.asarray(v.data if isinstance(v, Constant) else v.get_value(), np.float32)
            values = np.unique(array)
            if len(values) > 1 and array.size > _MOST_TYPED:
                return True
            if any(x in observed or np.float32(f"{x:.{_TYPED_DIGITS}g}") != x for x in values):
                return True
    return False


class Swappable:
    """A model that shares its variables with the user's, but observes values of its own."""

    def __init__(self, original: pm.Model, data: Mapping[str, np.ndarray]) -> None:
        # PyMC's own copy would make new variables, and refuses a model that has initial values.
        mappings = {
            name: dict(value)
            for name, value in internals.model_attributes(original).items()
            if isinstance(value, dict)
        }
        self.model = model = view_of(original, **mappings)
        self._values = {}
        for v in dict.fromkeys(original.observed_RVs):
            value = np.array(data[v.name], v.dtype)
            shared = self._values[v.name] = pytensor.shared(value, f"{v.name}_data", shape=value.shape)
            old = model.rvs_to_values[v]
            model.rvs_to_values[v], model.values_to_rvs[shared] = shared, v
            if old in original.data_vars:
                model.named_vars[old.name] = shared
        self.swap(data)

    def swap(self, data: Mapping[str, np.ndarray]) -> None:
        """Make the model observe other data, given by the names of its observed variables."""
        for name, shared in self._values.items():
            # A step method may read ``data``, where a constant keeps its value.
            shared.data = np.array(data[name], shared.dtype)
            shared.set_value(shared.data, borrow=True)

"""A model whose observed data can be swapped without compiling it again."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor


class Swappable:
    """A model that shares its variables with the user's, but observes values of its own."""

    def __init__(self, original: pm.Model, data: Mapping[str, np.ndarray]) -> None:
        # PyMC's own copy would make new variables, and refuses a model that has initial values.
        self.model = model = object.__new__(type(original))
        for name, value in vars(original).items():
            if name != "_cache":
                vars(model)[name] = dict(value) if isinstance(value, dict) else value
        self._values = {}
        for v in dict.fromkeys(original.observed_RVs):
            value = np.array(data[v.name], v.dtype)
            own = self._values[v.name] = pytensor.shared(value, f"{v.name}_data", shape=value.shape)
            old = model.rvs_to_values[v]
            model.rvs_to_values[v], model.values_to_rvs[own] = own, v
            if old in original.data_vars:
                model.named_vars[old.name] = own
        self.swap(data)

    def swap(self, data: Mapping[str, np.ndarray]) -> None:
        for name, own in self._values.items():
            own.data = np.array(data[name], own.dtype)  # Where a step method would look for a constant's.
            own.set_value(own.data, borrow=True)

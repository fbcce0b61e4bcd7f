"""A transform of the simplex, for the models that bothways writes."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform


class LogRatios(Transform):
    """Probabilities as the logarithms of their ratios to the last one.

    PyMC's own simplex transform joins and splits arrays, which PyTensor can do for only one chain at a time.
    """

    name = "log_ratios"
    ndim_supp = 1

    def __init__(self, size: int) -> None:
        self.size = size

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.log(value[..., :-1]) - pt.log(value[..., -1:])

    def backward(self, value: Any, *inputs: Any) -> Any:
        weights = pt.exp(value @ np.eye(self.size - 1, self.size))
        return weights * weights.sum(axis=-1, keepdims=True) ** -1

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(self.backward(value)).sum(axis=-1)

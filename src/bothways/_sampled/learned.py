"""A network with unknown tables as a PyMC model: a Dirichlet variable for each table."""

from collections import Counter
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bothways._problems.learned import LearnedNetwork
from bothways._problems.names import model_names


class LogRatios(Transform):
    """Probabilities as the logarithms of their ratios to the last one.

    PyMC's own simplex transform joins and splits arrays, which PyTensor can do for only one chain at a time.
    """

    name, ndim_supp = "log_ratios", 1

    def __init__(self, size: int) -> None:
        self.padding = np.eye(size - 1, size)

    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.log(value[..., :-1]) - pt.log(value[..., -1:])

    def backward(self, value: Any, *inputs: Any) -> Any:
        weights = pt.exp((value[..., None] * self.padding).sum(axis=-2))
        return weights * weights.sum(axis=-1, keepdims=True) ** -1

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(self.backward(value)).sum(axis=-1)


def build_learned(problem: LearnedNetwork) -> pm.Model:
    names = model_names(problem.states)
    with pm.Model(model=None) as model:
        terms = []
        for name, prior in problem.prior_counts.items():
            family, seen = (*problem.parents[name], name), np.zeros(prior.shape)
            for case, count in Counter(
                zip(*(problem.cases[member] for member in family), strict=True)
            ).items():
                seen[tuple(problem.states[m].index(s) for m, s in zip(family, case, strict=True))] = count
            table = pm.Dirichlet(names[name], a=np.array(prior), default_transform=LogRatios(prior.shape[-1]))
            terms.append(pt.sum(seen * pt.log(table)))
        label = "likelihood"
        while label in model.named_vars:
            label += " of the cases"
        pm.Potential(label, pt.sum(terms))
    return model

"""A network with unknown tables as a PyMC model: a Dirichlet variable for each table."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bothways._model.evaluation import interpreting
from bothways._model.log_ratios import LogRatios
from bothways._problems.learned import LearnedNetwork
from bothways._problems.names import model_names


@interpreting()
def build_learned(problem: LearnedNetwork) -> pm.Model:
    names = model_names(problem.states)
    codes = {
        name: pd.Index(states).get_indexer(problem.cases[name]) for name, states in problem.states.items()
    }
    with pm.Model(model=None) as model:
        terms = []
        for name, prior in problem.prior_counts.items():
            family, seen = (*problem.parents[name], name), np.zeros(prior.shape)
            np.add.at(seen, tuple(codes[member] for member in family), 1)
            table = pm.Dirichlet(names[name], a=np.array(prior), default_transform=LogRatios(prior.shape[-1]))
            terms.append(pt.sum(seen * pt.log(table)))
        label = "likelihood"
        while label in model.named_vars:
            label += " of the cases"
        pm.Potential(label, pt.sum(terms))
    return model

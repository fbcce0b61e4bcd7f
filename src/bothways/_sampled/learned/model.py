"""A network with unknown tables as a PyMC model: a Dirichlet variable for each table.

Complete cases enter through their counts. In the others, the blanks are summed out one variable at a time.
"""

import math
from collections.abc import Mapping
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bothways._core.errors import TooLarge
from bothways._model.evaluation import interpreting
from bothways._model.log_ratios import LogRatios
from bothways._problems.learned import LearnedNetwork, case_codes
from bothways._problems.learned_cases import BLANK
from bothways._problems.names import model_names

MOST_VALUES = 2**24  # In one product of tables, over all the distinct cases that have blanks.

# A tensor whose first axis runs over the cases, and the variables on its other axes.
CaseFactor = tuple[Any, list[str]]


@interpreting()
def build_learned(problem: LearnedNetwork) -> pm.Model:
    """Return a model with a Dirichlet variable for each table, and a Potential for the cases.

    It raises ``TooLarge`` if summing out the blanks would take too much memory.
    """
    names = model_names(problem.states)
    has_blanks = (case_codes(problem) == BLANK).any(axis=1)
    codes = dict(zip(problem.states, case_codes(problem)[~has_blanks].T, strict=True))
    with pm.Model(model=None) as model:
        tables, terms = {}, []
        for name, prior in problem.prior_counts.items():
            family = (*problem.parents[name], name)
            counts = np.zeros(prior.shape)
            np.add.at(counts, tuple(codes[member] for member in family), 1)
            transform = LogRatios(prior.shape[-1])
            tables[name] = pm.Dirichlet(names[name], a=np.array(prior), default_transform=transform)
            terms.append(pt.sum(counts * pt.log(tables[name])))
        if has_blanks.any():
            cases, repeats = np.unique(case_codes(problem)[has_blanks], axis=0, return_counts=True)
            terms.append(pt.sum(repeats.astype(float) * _log_chances(problem, tables, cases)))
        label = "likelihood"
        while label in model.named_vars:
            label += " of the cases"
        pm.Potential(label, pt.sum(terms))
    return model


def _log_chances(problem: LearnedNetwork, tables: Mapping[str, Any], cases: np.ndarray) -> Any:
    """Return the log probability of what each case shows. ``cases`` are codes shaped (case, variable)."""
    codes = dict(zip(problem.states, cases.T, strict=True))
    sizes = {name: len(problem.states[name]) for name in codes if (codes[name] == BLANK).any()}
    factors = [_factor_of_table(problem, name, table, codes, sizes) for name, table in tables.items()]
    for name, size in sizes.items():
        is_allowed = (codes[name][:, None] == np.arange(size)) | (codes[name][:, None] == BLANK)
        factors.append((pt.constant(is_allowed.astype(float)), [name]))

    def scope(name: str) -> list[str]:
        """Return the variables of all the remaining factors that mention one."""
        return list(dict.fromkeys(member for _, axes in factors if name in axes for member in axes))

    waiting = list(sizes)
    while waiting:
        width, name = min((math.prod(map(sizes.__getitem__, scope(name))), name) for name in waiting)
        if width * len(cases) > MOST_VALUES:
            raise TooLarge(
                f"summing out the blanks of {name} would take {width * len(cases):,} values, and the limit "
                f"in a PyMC model is {MOST_VALUES:,}; bothways.sample(problem) needs no such model"
            )
        joined = scope(name)
        product = reduce(
            mul, [_broadcastable(tensor, axes, joined) for tensor, axes in factors if name in axes]
        )
        summed = product.sum(axis=1 + joined.index(name))
        factors = [(tensor, axes) for tensor, axes in factors if name not in axes]
        factors.append((summed, [member for member in joined if member != name]))
        waiting.remove(name)
    return sum(pt.log(chances) for chances, _ in factors)


def _factor_of_table(
    problem: LearnedNetwork, name: str, table: Any, codes: Mapping[str, np.ndarray], sizes: Mapping[str, int]
) -> CaseFactor:
    """Return a table at each case's states of the variables that are never blank. The rest have ``sizes``."""
    family = [*problem.parents[name], name]
    shown = [member for member in family if member not in sizes]
    summed = [member for member in family if member in sizes]
    if not shown:
        return pt.expand_dims(table, 0), summed
    shape = [len(problem.states[member]) for member in shown]
    arranged = table.dimshuffle([family.index(member) for member in shown + summed])
    rows = arranged.reshape((math.prod(shape), *map(sizes.__getitem__, summed)))
    return rows[np.ravel_multi_index(tuple(codes[member] for member in shown), shape)], summed


def _broadcastable(tensor: Any, axes: list[str], joined: list[str]) -> Any:
    """Return a factor's tensor with an axis for each ``joined`` variable, of length 1 where it had none."""
    return tensor.dimshuffle([0, *(1 + axes.index(name) if name in axes else "x" for name in joined)])

"""Finds where the cases may fail to tell a variable's states apart, so that each naming is a mode.

That is wherever the variable is mostly blank: in the cases that show anything below it, in those that show
one child, or among those at some states of a child's other parents, as at a site that never recorded it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bothways._problems.learned import LearnedNetwork, case_codes
from bothways._problems.learned_cases import BLANK
from bothways._problems.structure import parents_first

_MOSTLY_BLANK = 0.5  # A share of some cases.
_FEWEST_BLANKS = 4  # Fewer change their names one by one, with no help.

RenamingContext = tuple[tuple[int, int], ...]  # Some variables by number, each with a state.


class Renaming(NamedTuple):
    """A variable by number, whose states may trade names in its blanks in the cases that fit a context."""

    variable: int
    context: RenamingContext

    def moved_cases(self, codes: np.ndarray, filled: np.ndarray) -> np.ndarray:
        """Return whether it moves each case, given the cases as they were seen and as they are filled."""
        is_moved = codes[:, self.variable] == BLANK
        for member, state in self.context:
            is_moved &= filled[:, member] == state
        return is_moved


def renamings_of(problem: LearnedNetwork) -> dict[Renaming, float]:
    """Return the renamings to offer, each with its chance. Those that move more blanks are likelier."""
    codes = case_codes(problem)
    is_blank = codes == BLANK
    number = {name: i for i, name in enumerate(problem.states)}
    sizes = [len(labels) for labels in problem.states.values()]
    is_above_seen = np.zeros_like(is_blank)  # Only such a blank is ever filled.
    for child in reversed(list(parents_first(problem.parents))):
        informs = is_above_seen[:, [number[child]]] | ~is_blank[:, [number[child]]]
        is_above_seen[:, [number[name] for name in problem.parents[child]]] |= informs
    blank_counts = {
        Renaming(variable, ()): count
        for variable, count in enumerate((is_blank & is_above_seen).sum(axis=0).tolist())
        if count > _MOSTLY_BLANK * is_above_seen[:, variable].sum()
    }
    for child, names in problem.parents.items():
        parents = [number[name] for name in names]
        shown = codes[~is_blank[:, number[child]]]
        for variable in parents:
            unseen = shown[shown[:, variable] == BLANK]
            for context in _contexts(unseen, [other for other in parents if other != variable], sizes):
                count = _count_fitting(unseen, context)
                if count >= _FEWEST_BLANKS and count > _MOSTLY_BLANK * _count_fitting(shown, context):
                    blank_counts.setdefault(Renaming(variable, context), count)
    total = sum(blank_counts.values())
    return {renaming: count / total for renaming, count in blank_counts.items()}


def _contexts(codes: np.ndarray, others: list[int], sizes: list[int]) -> Iterator[RenamingContext]:
    """Yield no condition, each state of each of some variables, and their joint states that recur."""
    yield ()
    for other in others:
        for state in range(sizes[other]):
            yield ((other, state),)
    if len(others) > 1:
        others = sorted(others)
        joint, counts = np.unique(codes[:, others], axis=0, return_counts=True)
        for states in joint[(counts >= _FEWEST_BLANKS) & (joint != BLANK).all(axis=1)].tolist():
            yield tuple(zip(others, states, strict=True))


def _count_fitting(codes: np.ndarray, context: RenamingContext) -> int:
    """Return how many cases do not rule out a context."""
    shown = codes[:, [member for member, _ in context]]
    return int(((shown == [state for _, state in context]) | (shown == BLANK)).all(axis=1).sum())

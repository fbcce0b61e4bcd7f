"""Turning draws of a network's variables, given as labels or as numbers, into the indices of their states."""

from collections.abc import Mapping

import numpy as np

from bothways._core.draws import OUR_LIBRARY, Variable
from bothways._core.errors import BothwaysError, listing, unknown
from bothways._formats.draws.raw import CODA, STAN


def state_indices(
    arrays: Mapping[str, np.ndarray], wanted: Mapping[str, Variable], library: str, notes: list[str]
) -> dict[str, np.ndarray]:
    """Return the state indices of each variable that has states, in the shape of its draws.

    An observed variable must be at its evidence in every draw, and is left out.
    """
    with_states = {
        name: arrays[name] for name, variable in wanted.items() if variable.states and name in arrays
    }
    numeric = [values for values in with_states.values() if values.dtype.kind in "iuf"]
    first = 0  # The number that stands for the first state.
    if library in (STAN, CODA) and numeric and all((values != 0).all() for values in numeric):
        first = 1
        notes.append("States given by number were counted from 1, as Stan and BUGS count them.")
    unobserved = {}
    for name, values in with_states.items():
        states = wanted[name].states
        observed = wanted[name].observed
        if values.dtype.kind in "iuf":
            indices = _from_numbers(name, values, states, first, is_ours=library == OUR_LIBRARY)
        else:
            indices = _from_labels(name, values, states)
        if observed is None:
            unobserved[name] = indices
        elif (is_off := indices != observed).any():
            raise BothwaysError(
                f"the evidence is {name}={states[observed]}, but {is_off.sum():,} of {is_off.size:,} draws "
                "hold another state; they are not draws given this evidence"
            )
    return unobserved


def _from_labels(name: str, values: np.ndarray, states: tuple[str, ...]) -> np.ndarray:
    """Return the state index of each label. True and False match states so called, in any letter case."""
    labels, label_of_draw = np.unique(values.astype(str), return_inverse=True)
    folded = [state.casefold() for state in states]
    indices = []
    for label in labels.tolist():
        if label in states:
            indices.append(states.index(label))
        elif values.dtype.kind == "b" and folded.count(label.casefold()) == 1:
            indices.append(folded.index(label.casefold()))
        elif values.dtype.kind == "b":
            raise BothwaysError(f"the draws of {name} are True or False; give state labels or indices")
        else:
            raise unknown("state", label, states, where=f"the draws of {name}")
    return np.array(indices, np.min_scalar_type(-len(states)))[label_of_draw].reshape(values.shape)


def _from_numbers(
    name: str, values: np.ndarray, states: tuple[str, ...], first: int, *, is_ours: bool
) -> np.ndarray:
    """Return the state index of each number, which may be a position counted from ``first``, or a label.

    It can be a label only if the states are called by numbers, and bothways did not make the draws. If both
    readings fit and they differ, this raises.
    """
    seen = np.unique(values)
    seen = seen[~np.isnan(seen)].tolist()  # NaN is for the judge to report.
    strays = [value for value in seen if value % 1 or not first <= value < first + len(states)]
    index_of_label = {} if is_ours else {_number(state): i for i, state in enumerate(states)}
    are_all_labels = all(value in index_of_label for value in seen)
    if are_all_labels and any(index_of_label[value] != value - first for value in seen):
        if not strays:
            raise BothwaysError(
                f"the draws of {name} are numbers that could be its labels ({listing(states)}) or their "
                "positions; give labels as text: draws.astype(str), or np.array(states)[draws] for positions"
            )
        indices = np.array([*(index_of_label[value] for value in seen), np.nan])[
            np.searchsorted(seen, values)
        ]
        return indices if np.isnan(indices).any() else indices.astype(int)
    if strays:
        raise BothwaysError(
            f"the draws of {name} hold {strays[0]:g}, but its states are numbered "
            f"{first} to {first + len(states) - 1}; give state labels as text"
        )
    return values - 1 if first else values


def _number(label: str) -> float | None:
    try:
        return float(label)
    except ValueError:
        return None

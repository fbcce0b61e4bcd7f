"""What may be known about one variable of a network: its state, that it has one of some, or a likelihood.

A likelihood λ multiplies the joint: P(x, e) = λ(x_i) ∏ P(x_j | parents(x_j)). "One of these states" is
the likelihood that is 1 on them and 0 elsewhere.

Reference: Pearl, Probabilistic Reasoning in Intelligent Systems (1988), section 2.2.2.
"""

import re
import sys
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

from bothways._core.errors import BothwaysError, ImpossibleEvidence, listing, unknown

Weights = tuple[float, ...]  # One for each state, in order.

_NUMBER = re.compile(r"[0-9.]+(e[-+]?[0-9]+)?")


def allowed(name: str, value: Any, labels: Sequence[str]) -> list[str]:
    """Return the states that a user's state, or list of states, allows. They come in the order declared."""
    if str(value) in labels:
        return [str(value)]
    if isinstance(value, str | bytes) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        raise unknown("state", value, labels, where=name)
    likelihood_error = BothwaysError(
        f"{name}: give a state, or a list of states of which one holds; "
        "for a number on each state, use given_likelihood (--likelihood)"
    )
    items = list(value)
    if _is_keyed_by_state(value, labels):
        raise likelihood_error
    for item in items:
        if str(item) not in labels:
            if len(items) == len(labels) and all(_NUMBER.fullmatch(str(entry)) for entry in items):
                raise likelihood_error
            raise unknown("state", item, labels, where=name)
    listed = set(map(str, items))
    return [label for label in labels if label in listed]


def _is_keyed_by_state(value: Any, labels: Sequence[str]) -> bool:
    """Return whether a value is a dict, or something like a pandas Series with a state among its keys."""
    if not hasattr(value, "keys"):
        return False
    return isinstance(value, dict) or not set(labels).isdisjoint(map(str, value.keys()))


def checked_weights(name: str, value: Any, labels: Sequence[str]) -> Weights:
    """Return a variable's likelihood, from a dict by state or a list in the order of the states."""
    if _is_keyed_by_state(value, labels):
        by_label = {str(label): weight for label, weight in value.items()}
        for label in by_label:
            if label not in labels:
                raise unknown("state", label, labels, where=name)
        if missing := [label for label in labels if label not in by_label]:
            raise BothwaysError(f"{name}: the likelihood needs a number for {listing(missing)} too")
        value = [by_label[label] for label in labels]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple) or len(value) != len(labels):
        raise BothwaysError(
            f"{name}: a likelihood has a number for each state ({listing(labels)}), "
            f"in a dict or a list; got {value!r}"
        )
    for label, weight in zip(labels, value, strict=True):
        if not (isinstance(weight, Real) and not weight < 0 and weight <= sys.float_info.max):
            raise BothwaysError(
                f"{name}: the likelihood of {label} must be a finite number, 0 or more; got {weight!r}"
            )
    weights = tuple(abs(float(weight)) for weight in value)
    largest = max(weights)
    if not largest:
        raise ImpossibleEvidence(f"{name}: the evidence rules out every state; allow at least one")
    if any(weight and weight / largest < sys.float_info.min for weight in weights):
        raise BothwaysError(f"{name}: the likelihood spans over 300 powers of ten; write 0 for the least")
    return weights


def as_states(weights: Weights, labels: Sequence[str]) -> list[str] | None:
    """Return the states allowed, if a likelihood says only that one of several holds, and otherwise None."""
    chosen = [label for label, weight in zip(labels, weights, strict=True) if weight]
    return chosen if len(chosen) > 1 and set(weights) <= {0, 1} else None


def states_text(name: str, states: Sequence[str]) -> str:
    """Return in words that a variable has one of some states.

    >>> states_text("Age", ["old"]), states_text("Age", ["young", "adult"])
    ('Age=old', 'Age in {young, adult}')
    """
    return f"{name}={states[0]}" if len(states) == 1 else f"{name} in {{{', '.join(states)}}}"


def weights_text(name: str, weights: Weights, labels: Sequence[str]) -> str:
    """Return a variable's likelihood in words."""
    if chosen := as_states(weights, labels):
        return states_text(name, chosen)
    cells = (f"{label} {weight:g}" for label, weight in zip(labels, weights, strict=True))
    return f"a likelihood on {name} ({listing(cells)})"

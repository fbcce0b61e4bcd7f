"""What may be known of a node, and how it carries through operations that need no node to be looked at."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from bothways._exact.graph.expr.nodes import Node

# The highest power of a positive number that is followed. It stays finite, with room for a coefficient, while
# the number is within 2^±256. A share is taken no nearer than 2^-50 to its limits, so it counts for less.
MAX_REACH, SHARE_REACH = 3.0, 0.2
# An exponent this near to a multiple of a half is taken to be it, so that a power of a root is the number.
EXPONENT_ROUNDING = 16 * np.finfo(float).eps


class Domain(Enum):
    POSITIVE = auto()
    UNIT = auto()  # Between 0 and 1.
    SIMPLEX = auto()  # Along the last axis.


class Log(Enum):
    VALUE = auto()  # log x
    COMPLEMENT = auto()  # log(1 - x)


class Statistic(NamedTuple):
    """A function of any one element of a source: a logarithm, or a power with this exponent."""

    source: Node
    function: Log | float


Statistics = frozenset[Statistic]


@dataclass(frozen=True, eq=False)
class Form:
    """Facts that hold for every element of a node. A *constant* may depend on anything but the sources.

    Attributes
    ----------
    terms
        If not None, it is a constant plus constants times these statistics.
    logs
        If not None, it is a monomial: a constant times the exponential of such a sum of these logarithms.
    reach
        A bound on the total size of that monomial's exponents.
    is_power
        Whether it is a constant, or a constant times just one of the ``terms``, which is a power.
    places
        If not None, which power of which element that is. See ``places``.
    share
        1 if it is x, 1 - x or a constant, for an x between 0 and 1; -1 if its negative is; otherwise 0.
    labels
        If not None, which share that is, shaped (1, 1, ...): i + 1 for element i of the sources, -(i + 1)
        for its complement, and 0 for a constant.
    """

    terms: Statistics | None = None
    logs: Statistics | None = None
    reach: float = 0.0
    is_power: bool = False
    places: np.ndarray | None = None
    share: int = 0
    labels: np.ndarray | None = None

    @property
    def is_constant(self) -> bool:
        return self.terms is not None and not self.terms

    @property
    def is_smooth(self) -> bool:
        """Whether its constants alone settle if it is finite."""
        return self.terms is not None or self.logs is not None


UNKNOWN = Form()
CONSTANT = Form(frozenset(), frozenset(), is_power=True)
ONE = replace(CONSTANT)  # A constant that is known to be 1, although it mentions the sources.


def rounded(exponents: np.ndarray | float) -> np.ndarray:
    """Return exponents without the error that rounding has left in those that are multiples of a half."""
    halves = np.round(2 * exponents) / 2
    return np.where(np.abs(exponents - halves) <= EXPONENT_ROUNDING * np.abs(halves), halves, exponents)


def union(parts: Iterable[Statistics | None]) -> Statistics | None:
    """Return all of some statistics, or None if any part is unknown."""
    result: Statistics = frozenset()
    for part in parts:
        if part is None:
            return None
        result |= part
    return result


def either(forms: Sequence[Form]) -> Form:
    """Return the form of a node each of whose elements has one of some forms."""
    shares = {form.share for form in forms if not form.is_constant}
    return Form(
        terms=union(form.terms for form in forms),
        logs=union(form.logs for form in forms),
        reach=max(form.reach for form in forms),
        is_power=all(form.is_power for form in forms),
        share=shares.pop() if len(shares) == 1 else 0,
    )


def monomial(logs: Statistics | None, reach: float) -> Form:
    """Return the form of a product of powers, of which no more is known."""
    return Form(logs=logs, reach=reach) if logs is not None and reach <= MAX_REACH else UNKNOWN


def raised(form: Form, exponent: float) -> Form:
    """Return the form of a node to a power."""
    if form.is_constant or exponent == 0:
        return CONSTANT
    result = monomial(form.logs, form.reach * abs(exponent))
    if result is UNKNOWN or not form.is_power or form.terms is None:
        return result
    terms = frozenset(
        Statistic(source, float(rounded(power * exponent)))
        for source, power in form.terms
        if not isinstance(power, Log)
    )
    return replace(result, terms=terms, is_power=True)


def complement(form: Form) -> Form:
    """Return the form of 1 - s, for a share s."""
    swapped = {Log.VALUE: Log.COMPLEMENT, Log.COMPLEMENT: Log.VALUE}
    logs = frozenset(Statistic(source, swapped[Log(log)]) for source, log in form.logs or ())
    labels = None if form.labels is None else -form.labels
    return Form(form.terms, logs, form.reach, share=1, labels=labels)

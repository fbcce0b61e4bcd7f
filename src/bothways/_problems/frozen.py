"""Read-only containers, so that a problem stays as it was validated."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NoReturn, TypeVar

import numpy as np

K = TypeVar("K")
V = TypeVar("V")
Problem = TypeVar("Problem")


class FrozenDict(dict[K, V]):
    """A dict that refuses changes and, unlike a mapping proxy, can be sent to another process."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this mapping is read-only; build a new problem instead")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[K, V]]]:
        return type(self), (dict(self),)


def read_only(array: np.ndarray) -> np.ndarray:
    """Make an array read-only, in place, and return it. Nobody else may still need to write to it."""
    array.flags.writeable = False
    return array


def assign(problem: object, **fields: Any) -> None:
    """Store validated values on a frozen dataclass while it is being built."""
    vars(problem).update(fields)


def once_per_problem(function: Callable[[Problem], V]) -> Callable[[Problem], V]:
    """Make a function of a frozen problem keep its result on the problem, as ``cached_property`` does."""
    key = f"_{function.__name__}"

    @wraps(function)
    def cached(problem: Problem) -> V:
        stored = problem.__dict__
        if key not in stored:
            stored[key] = function(problem)
        return stored[key]

    return cached

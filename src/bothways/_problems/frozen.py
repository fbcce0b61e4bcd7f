"""Read-only containers, so that a problem stays as it was validated."""

from typing import Any, NoReturn, TypeVar

import numpy as np

K = TypeVar("K")
V = TypeVar("V")


class FrozenDict(dict[K, V]):
    """A dict that refuses changes and, unlike a mapping proxy, can be sent to another process."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this mapping is read-only; build a new problem instead")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[K, V]]]:
        return type(self), (dict(self),)


def read_only(array: np.ndarray) -> np.ndarray:
    """Lock an array that the caller owns."""
    array.flags.writeable = False
    return array


def assign(problem: object, **fields: Any) -> None:
    """Store validated values on a frozen dataclass while it is being built."""
    vars(problem).update(fields)

"""Draws of a network's variables as a user's function sees them: by the names of their states.

An array of text would compare unequal to a misspelt state or to an index, and the mean would be a silent 0.
The classes here refuse whatever does not name a state.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from bothways._core.errors import BothwaysError, unknown


class StateDraws(NDArrayOperatorsMixin):
    """The state of one variable in each draw. It supports ``==``, ``!=``, ``np.isin`` and ``astype``.

    Attributes
    ----------
    indices
        The index of each state, shaped (draw,).
    """

    def __init__(self, name: str, labels: Sequence[str], indices: np.ndarray) -> None:
        self._name, self._labels, self.indices = name, labels, indices

    @property
    def shape(self) -> tuple[int, ...]:
        return self.indices.shape

    def astype(self, dtype: DTypeLike) -> np.ndarray:
        """Return the states as text, or as the numbers that their names spell."""
        if np.dtype(dtype).kind == "b":  # Any text is true, "no" included.
            raise self._misuse_error()
        try:
            return np.array(self._labels, object).astype(dtype)[self.indices]
        except ValueError:
            raise self._misuse_error() from None

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return self.astype(str if dtype is None else dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> np.ndarray:
        if ufunc not in (np.equal, np.not_equal) or method != "__call__" or options:
            raise self._misuse_error()
        return ufunc(self.indices, self._indices_of(inputs[1] if inputs[0] is self else inputs[0]))

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> np.ndarray:
        if function is not np.isin or len(inputs) < 2 or inputs[0] is not self:
            raise self._misuse_error()
        wanted = list(inputs[1]) if isinstance(inputs[1], set | frozenset) else inputs[1]
        return np.isin(self.indices, self._indices_of(wanted), *inputs[2:], **options)

    def __getitem__(self, index: Any) -> "StateDraws":
        return StateDraws(self._name, self._labels, self.indices[index])

    def __iter__(self) -> Iterator[str]:
        return iter(self.astype(object))

    def __len__(self) -> int:
        return len(self.indices)

    def __bool__(self) -> bool:
        raise self._misuse_error()

    def __repr__(self) -> str:
        return f"<the states of {self._name} in {self.indices.size:,} draws>"

    def _indices_of(self, other: Any) -> np.ndarray:
        """Return this variable's index for each of some states' names, or for another variable's draws.

        An unknown name is refused. A state of another variable that this one lacks gets -1.
        """
        places = {label: place for place, label in enumerate(self._labels)}
        if isinstance(other, StateDraws):
            if places.keys().isdisjoint(other._labels):
                raise BothwaysError(f"{self._name} and {other._name} share no state, so they are never equal")
            return np.array([places.get(label, -1) for label in other._labels])[other.indices]
        states = np.array(other, object)
        for state in states.flat:
            if str(state) not in places:
                raise unknown("state", state, self._labels, where=self._name)
        return np.array([places[str(state)] for state in states.flat], int).reshape(states.shape)

    def _misuse_error(self) -> BothwaysError:
        """Return the error for any use but a comparison with states, which says what to write instead."""
        drawn = f"point[{self._name!r}]"
        return BothwaysError(
            f"{drawn} holds the names of states: write {drawn} == {self._labels[0]!r} or np.isin({drawn}, "
            "[...]). For numbers, use its .indices, or .astype(float) if the names are numbers"
        )


class NamedPoint(Mapping[str, StateDraws]):
    """A mapping from each variable to its ``StateDraws``, made from joint draws of state indices."""

    def __init__(self, point: Mapping[str, np.ndarray], states: Mapping[str, Sequence[str]]) -> None:
        self._point, self._states = point, states

    def __getitem__(self, name: str) -> StateDraws:
        indices = self._point[name]  # This refuses an unknown name.
        return StateDraws(name, self._states[name], indices)

    def __iter__(self) -> Iterator[str]:
        return iter(self._states)

    def __len__(self) -> int:
        return len(self._states)

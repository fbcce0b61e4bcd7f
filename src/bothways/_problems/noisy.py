"""Tables for an effect whose causes act independently: noisy-OR, and noisy-MAX for more than two states.

Each cause would alone bring the effect to some level, and so would a leak, which stands for all causes left
out. The effect takes the highest. With two levels, P(off | causes) = (1 - leak) ∏ (1 - strength of each
cause that is on). Such a table is kept as its parameters, and each side factorises it in its own way.

Reference: Díez, "Parameter adjustment in Bayes networks: the generalized noisy OR-gate" (1993).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from bothways._core.errors import BothwaysError, TooLarge
from bothways._core.text import counted
from bothways._problems import values
from bothways._problems.frozen import read_only
from bothways._problems.structure import Families, VariableError
from bothways._problems.tables import normalised

MOST_ENTRIES = 2**25  # Of a table that is written out: 256 MiB, or 24 causes of a noisy-OR.
_MOST_AXES = 64  # NumPy allows no more.


@dataclass(frozen=True, eq=False, repr=False)
class NoisyMax(NDArrayOperatorsMixin):
    """A noisy-MAX table in its compact form. Used as an array, it is written out in full, and read-only.

    Attributes
    ----------
    causes
        For each parent, the law of the state to which it would alone bring the effect, shaped (state of
        the parent, state of the effect).
    leak
        The law of the effect when no cause acts.
    off
        The index of the effect's lowest level: its first state or its last. The levels rise from there.
    """

    causes: tuple[np.ndarray, ...]
    leak: np.ndarray
    off: int

    def __post_init__(self) -> None:
        for laws in (*self.causes, self.leak):
            read_only(laws)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the full table: the parents' axes in order, then the effect's."""
        return (*map(len, self.causes), len(self.leak))

    @property
    def ndim(self) -> int:
        """The number of axes of the full table."""
        return len(self.causes) + 1

    @property
    def size(self) -> int:
        """The number of entries of the full table."""
        return math.prod(self.shape)

    @property
    def rising(self) -> slice:
        """The slice that puts the effect's states in order of rising level, and also puts them back."""
        return slice(None, None, -1 if self.off else 1)

    @property
    def free_parameters(self) -> int:
        """How many numbers it needs: a law for the leak, and one for each state of a parent that acts."""
        acting = sum(int(rows[:, self.rising][:, 1:].any(axis=1).sum()) for rows in self.causes)
        return (acting + 1) * (len(self.leak) - 1)

    @np.errstate(divide="ignore", under="ignore")
    def log_entries(self, family: Sequence[Any]) -> np.ndarray:
        """Return log P(effect | parents) at the state indices of the parents and then the effect.

        The indices are broadcast together. No other entry is computed, and none underflows.
        """
        *parents, state = family
        log_at, log_below = np.log(self.leak[state]), np.log(self._below(self.leak)[state])
        for rows, parent in zip(self.causes, parents, strict=True):
            at, below = rows[parent, state], self._below(rows)[parent, state]
            log_at = np.logaddexp(log_at + np.log(at + below), log_below + np.log(at))
            log_below = log_below + np.log(below)
        return log_at

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._full, dtype) if copy else np.asarray(self._full, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, NoisyMax) for target in options.get("out", ())):
            raise TypeError("a noisy table is read-only; change a copy, made by np.array(table)")
        arrays = [np.asarray(each) if isinstance(each, NoisyMax) else each for each in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a noisy table has no attribute {name!r}")
        return getattr(self._full, name)

    def __getitem__(self, index: Any) -> Any:
        return self._full[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._full)

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.causes, self.leak, self.off)

    def __repr__(self) -> str:
        kind = "OR" if set(self.shape) == {2} else "MAX"
        return f"<noisy-{kind} table of {counted(len(self.causes), 'cause')}>"

    @cached_property
    def _full(self) -> np.ndarray:
        if self.size > MOST_ENTRIES or self.ndim > _MOST_AXES:
            raise TooLarge(
                f"a noisy table of {len(self.causes):,} causes is too large to write out, since a full "
                f"table may have {MOST_ENTRIES:,} entries and {_MOST_AXES - 1} parents"
            )
        table = self.leak.copy()
        for rows in self.causes:
            # Differences of cumulative products would be shorter, but would round small chances to zero.
            table, below = table[..., None, :], self._below(table)[..., None, :]
            table = table * (rows + self._below(rows)) + below * rows
        return normalised(np.ascontiguousarray(table))

    def _below(self, laws: np.ndarray) -> np.ndarray:
        """For each state of the effect, the probability of a lower level."""
        below = np.zeros_like(laws)
        below[..., self.rising][..., 1:] = laws[..., self.rising][..., :-1].cumsum(axis=-1)
        return below


Table = np.ndarray | NoisyMax


def noisy_or(strengths: ArrayLike, *, leak: float = 0.0, on: int = 0) -> NoisyMax:
    """The table of an effect that any one of its causes can turn on. All have two states.

    Parameters
    ----------
    strengths
        For each parent, in order, the probability that it would alone turn the effect on, were there no leak.
    leak
        The probability that the effect is on when no cause is.
    on
        The state that means "on" in all of them: 0 for ``["yes", "no"]``, 1 for ``["no", "yes"]``.

    Returns
    -------
    NoisyMax
        The table in a compact form, for any number of causes. Up to 24, it also serves as a read-only array.

    Examples
    --------
    >>> np.array(noisy_or([0.8], leak=0.1))
    array([[0.82, 0.18],
           [0.1 , 0.9 ]])
    """
    chances, leak = values.numbers("strengths", strengths), values.number("leak", leak)
    for name, chance in [("the leak", leak), *((f"strength {i}", c) for i, c in enumerate(chances, 1))]:
        if not 0 <= chance <= 1:
            raise BothwaysError(f"{name} is {chance:g}; a probability lies between 0 and 1")
    causes = [np.array([[chance, 1 - chance], [0, 1]]) for chance in chances]
    if values.whole("on", on, least=0, most=1):
        return NoisyMax(tuple(np.flip(rows).copy() for rows in causes), np.array([1 - leak, leak]), off=0)
    return NoisyMax(tuple(causes), np.array([leak, 1 - leak]), off=1)


def checked_noisy(name: str, table: NoisyMax, states: Families, parents: Families) -> Table:
    """Return a compact table that fits its variable and the parents. With no parent, it is just the leak."""
    if len(table.causes) != len(parents[name]):
        causes, listed = counted(len(table.causes), "cause"), counted(len(parents[name]), "parent")
        fault = f"the noisy table has {causes}, but the variable has {listed}"
        raise VariableError(name, f"{fault}; give one cause for each parent, in order")
    for member, size in zip((*parents[name], name), table.shape, strict=True):
        if len(states[member]) != size:
            fault = f"the noisy table needs {member} to have {counted(size, 'state')}"
            raise VariableError(name, f"{fault}, but it has {len(states[member])}")
    return table if table.causes else table.leak


def written_out(name: str, table: Table) -> np.ndarray:
    """Return a variable's full table. One that is too large is refused by the variable's name."""
    try:
        return np.asarray(table)
    except TooLarge as error:
        raise TooLarge(f"{name}: {error}") from None


def is_same_table(first: Table, second: Table) -> bool:
    """Whether two tables have the same parameters or, if they can be written out, the same entries."""
    if first.shape != second.shape:
        return False
    if isinstance(first, NoisyMax) and isinstance(second, NoisyMax) and first.off == second.off:
        pairs = zip((*first.causes, first.leak), (*second.causes, second.leak), strict=True)
        if all(np.array_equal(*pair) for pair in pairs):
            return True
    try:
        return np.array_equal(np.asarray(first), np.asarray(second))
    except TooLarge:
        return False

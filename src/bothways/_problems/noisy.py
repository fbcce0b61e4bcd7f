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
from bothways._problems.structure import NamesByVariable, VariableError
from bothways._problems.tables import normalised

MAX_NOISY_ENTRIES = 2**25  # Of a table that is written out: 256 MiB, or 24 causes of a noisy-OR.
_MAX_AXES = 64  # NumPy allows no more.
_LOG_TINY = math.log(np.finfo(float).tiny)  # Below this, a double starts to lose digits.
_MAX_PRINTED = 1000  # Entries. NumPy too abbreviates an array past this.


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
        acting_states = 0
        for rows in self.causes:
            above_lowest_level = rows[:, self.rising][:, 1:]
            acting_states += int(above_lowest_level.any(axis=1).sum())
        return (acting_states + 1) * (len(self.leak) - 1)

    @cached_property
    def can_underflow(self) -> bool:
        """Whether a positive entry may be too small for a double, so that the full table would lose it."""
        least = [laws.min(where=laws > 0, initial=1) for laws in (*self.causes, self.leak)]
        return bool(np.log(least).sum() < _LOG_TINY)

    @np.errstate(divide="ignore", under="ignore")
    def log_entries(self, family: Sequence[Any]) -> np.ndarray:
        """Return log P(effect | parents) at the state indices of the parents and then the effect.

        The indices are broadcast together. No other entry is computed, and none underflows.
        """
        *parents, state = family
        # The log probabilities that the highest level so far is the state's own, and that it is lower.
        log_at = np.log(self.leak[state])
        log_below = np.log(self._probability_below(self.leak)[state])
        for rows, parent in zip(self.causes, parents, strict=True):
            at, below = rows[parent, state], self._probability_below(rows)[parent, state]
            log_at = np.logaddexp(log_at + np.log(at + below), log_below + np.log(at))
            log_below = log_below + np.log(below)
        return log_at

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._full, dtype) if copy else np.asarray(self._full, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        def arrays(operands: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(operand._full if isinstance(operand, NoisyMax) else operand for operand in operands)

        if "out" in options:
            options["out"] = arrays(options["out"])
        return getattr(ufunc, method)(*arrays(inputs), **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a noisy table has no attribute {name!r}")
        return getattr(self._full, name)

    def __getitem__(self, index: Any) -> Any:
        return self._full[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._full[index] = value

    def __contains__(self, value: object) -> bool:
        return value in self._full

    def __iter__(self) -> Iterator[Any]:
        return iter(self._full)

    def __len__(self) -> int:
        return self.shape[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.causes, self.leak, self.off)

    def __repr__(self) -> str:
        kind = "OR" if set(self.shape) == {2} else "MAX"
        return f"<noisy-{kind} table of {counted(len(self.causes), 'cause')}>"

    def __str__(self) -> str:
        return str(self._full) if self.size <= _MAX_PRINTED else repr(self)

    @cached_property
    def _full(self) -> np.ndarray:
        return self._expanded()

    def _expanded(self) -> np.ndarray:
        """Return a new full table, which is read-only."""
        if self.size > MAX_NOISY_ENTRIES or self.ndim > _MAX_AXES:
            raise TooLarge(
                f"a noisy table of {len(self.causes):,} causes is too large to write out, since a full "
                f"table may have {MAX_NOISY_ENTRIES:,} entries and {_MAX_AXES - 1} parents"
            )
        table = self.leak.copy()
        for rows in self.causes:
            # Differences of cumulative products would be shorter, but would round small chances to zero.
            table, below = table[..., None, :], self._probability_below(table)[..., None, :]
            table = table * (rows + self._probability_below(rows)) + below * rows
        return normalised(np.ascontiguousarray(table))

    def _probability_below(self, laws: np.ndarray) -> np.ndarray:
        """Return the probability of a lower level than each state's, for laws shaped (..., state)."""
        below = np.zeros_like(laws)
        below[..., self.rising][..., 1:] = laws[..., self.rising][..., :-1].cumsum(axis=-1)
        return below


ConditionalTable = np.ndarray | NoisyMax  # P(variable | parents), in full or in the compact form.


class EditableNoisyMax(NoisyMax):
    """A compact table in a user's hands. As an array it can be changed, and is then a full table."""

    def frozen(self) -> ConditionalTable:
        """Return a read-only table as this one stands, in the compact form if no entry was changed."""
        return read_only(self._full.copy()) if self._is_edited else NoisyMax(self.causes, self.leak, self.off)

    def __reduce__(self) -> tuple[Any, ...]:
        return (np.array, (self._full,)) if self._is_edited else super().__reduce__()

    def __repr__(self) -> str:
        return repr(self._full) if self._is_edited else super().__repr__()

    @cached_property
    def _full(self) -> np.ndarray:
        return self._expanded().copy()

    @property
    def _is_edited(self) -> bool:
        return "_full" in vars(self) and not np.array_equal(self._full, self._expanded())


def noisy_or(strengths: ArrayLike, *, leak: float = 0.0, on: int = 0) -> NoisyMax:
    """Return the table of an effect that any one of its causes can turn on. All of them have two states.

    P(off | causes) is (1 - leak) times the product of (1 - strength) over the causes that are on. Give the
    result to ``Network`` as the effect's table.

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
        The table in a compact form, for any number of causes. Up to 24, it also serves as an array.

    Examples
    --------
    >>> import numpy as np
    >>> import bothways as bw
    >>> np.array(bw.noisy_or([0.8], leak=0.1))
    array([[0.82, 0.18],
           [0.1 , 0.9 ]])
    >>> net = bw.Network(
    ...     states={name: ["yes", "no"] for name in ["Cold", "Flu", "Fever"]},
    ...     parents={"Fever": ["Cold", "Flu"]},
    ...     tables={"Cold": [0.2, 0.8], "Flu": [0.1, 0.9], "Fever": bw.noisy_or([0.4, 0.8])},
    ... )
    >>> round(bw.solve(net.given(Cold="yes", Flu="yes")).posterior["Fever"]["yes"], 2)
    0.88
    """
    strengths = values.numbers("strengths", strengths)
    leak = values.number("leak", leak)
    _check_probability("the leak", leak)
    for position, strength in enumerate(strengths, 1):
        _check_probability(f"strength {position}", strength)
    causes = [np.array([[strength, 1 - strength], [0, 1]]) for strength in strengths]
    if values.integer("on", on, least=0, most=1):
        flipped = tuple(np.flip(rows).copy() for rows in causes)
        return EditableNoisyMax(flipped, np.array([1 - leak, leak]), off=0)
    return EditableNoisyMax(tuple(causes), np.array([leak, 1 - leak]), off=1)


def _check_probability(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise BothwaysError(f"{name} is {value:g}; a probability lies between 0 and 1")


def checked_noisy(
    name: str, table: NoisyMax, states: NamesByVariable, parents: NamesByVariable
) -> ConditionalTable:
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


def written_out(name: str, table: ConditionalTable) -> np.ndarray:
    """Return a variable's full table. One that is too large is refused by the variable's name."""
    try:
        return np.asarray(table)
    except TooLarge as error:
        raise TooLarge(f"{name}: {error}") from None


def is_same_table(first: ConditionalTable, second: ConditionalTable) -> bool:
    """Return whether two tables have the same parameters or, if they can be written out, the same entries."""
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

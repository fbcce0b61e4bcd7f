"""What a rule is: a way to integrate some variables out exactly, given all the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from bothways._core.errors import Intractable, listing
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr.nodes import Node, Values
from bothways._exact.graph.reading import Term, Variable


class Conditional(Protocol):
    """A block's posterior at some points of the other variables."""

    @property
    def log(self) -> np.ndarray:
        """The log integral of the block's terms at each point; NaN where it cannot be found."""

    @property
    def rounding(self) -> np.ndarray | float:
        """A bound on the relative error of what is found at each point."""

    @property
    def centre(self) -> Values:
        """Typical values of the block's variables."""


class Block(Protocol):
    """Variables that one rule integrates out. No term belongs to two blocks."""

    method: str
    variables: list[Variable]
    terms: list[Term]
    work: float  # About how many numbers are computed for each point.
    width: float  # And how many are held at once.
    steps: int  # About how many calls to NumPy that takes.

    def condition(self, given: Values, points: int) -> Conditional: ...

    def fault(self) -> str:
        """What to tell the user if the integral can be found nowhere."""


@dataclass(frozen=True)
class Setting:
    """What rules may consult."""

    terms: Sequence[Term]
    states: Mapping[Variable, np.ndarray]  # Of each discrete variable.
    examples: dict[Node, np.ndarray]  # A few arbitrary points of every coordinate.
    budget: Budget


class Misfit(Intractable):
    """A block turned out not to have the form that its rule needs."""

    def __init__(self, block: Block) -> None:
        super().__init__(f"{listing(v.name for v in block.variables)} cannot be integrated out everywhere")
        self.block = block


@dataclass(eq=False)
class State:
    """Some points of the outer variables, and each block's posterior at them."""

    points: int
    given: Values
    log: np.ndarray
    parts: dict[Block, Any]

    @property
    def centre(self) -> Values:
        return {**self.given, **{node: x for part in self.parts.values() for node, x in part.centre.items()}}


@dataclass(frozen=True)
class Fineness:
    level: int
    step: float
    depth: float  # A lattice grows until the log weight has fallen by this much.

    def shift(self, dimension: int) -> np.ndarray:
        """Lattices of different levels share no point or plane, so their errors are unrelated."""
        return np.sqrt([2, 3, 5, 7, 11][:dimension]) * (self.level + 1) % 1


@dataclass(frozen=True)
class Inner:
    """The pairs of a point and a joint state that each outer point is expanded into."""

    index: np.ndarray
    normals: np.ndarray
    cases: np.ndarray
    logs: np.ndarray
    edge: np.ndarray


SINGLE = Inner(np.zeros((1, 0), int), np.zeros((1, 0)), np.zeros(1, int), np.zeros(1), np.zeros(1, bool))


class Spread:
    """Expands each point of the outer variables over variables that a rule has integrated out."""

    dimension = 0  # Of its own lattice.
    work: float  # About how many numbers are computed for each pair.

    def inner(self, fineness: Fineness) -> Inner:
        raise NotImplementedError

    def __call__(self, state: State, inner: Inner) -> tuple[list[np.ndarray], np.ndarray]:
        """Some arrays, and the log probabilities of joint states, all shaped (point, pair, element)."""
        raise NotImplementedError

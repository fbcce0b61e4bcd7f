"""The values that discrete variables are summed over. An unbounded range is cut where no mass is left."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.budget import INSTEAD
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program
from bothways._exact.graph.reading import Joint, Variable, touching

_COUNTS = (
    "Poisson",
    "NegBinomial",
    "NegativeBinomial",
    "Geometric",
    "Binomial",
    "BetaBinomial",
    "HyperGeometric",
    "DiscreteWeibull",
)
MOST_STATES = 2**22
_EXAMPLES = 8
# A window is first made to hold nearly all of the prior, or past this length at least half of it.
_LONG = 2**12


@dataclass(frozen=True)
class Window:
    low: int
    high: int
    open_below: bool = False
    open_above: bool = False

    @property
    def values(self) -> np.ndarray:
        return np.arange(self.low, self.high + 1)

    @property
    def open(self) -> bool:
        return self.open_below or self.open_above

    def wider(self, name: str) -> "Window":
        more = 2 * (self.high - self.low + 1)
        low, high = self.low - more * self.open_below, self.high + more * self.open_above
        return _checked(name, Window(low, high, self.open_below, self.open_above))


def _checked(name: str, window: Window) -> Window:
    if window.high - window.low > MOST_STATES:
        raise Intractable(
            f"{name} has mass on more than {MOST_STATES:,} values, or its posterior is improper; bound it or "
            f"make it continuous. {INSTEAD}"
        )
    return window


def _declared(variable: Variable) -> Window:
    family, given = variable.family, variable.parameters
    if "Multinomial" in family:
        raise Intractable(
            f"{variable.name} is a vector of counts that is not observed, which no rule sums. {INSTEAD}"
        )
    if family == "Bernoulli":
        return Window(0, 1)
    if family == "Categorical":
        return Window(0, given[0].shape[-1] - 1)
    bounds = {"DiscreteUniform": given, "Binomial": [None, *given], "BetaBinomial": [None, *given]}
    below, above = (None if b is None or b.inputs else b.value for b in bounds.get(family, [None, None])[:2])
    low = int(below.min()) if below is not None else 0 if family in _COUNTS else None
    high = int(above.max()) if above is not None else None
    first = low if low is not None else min(high or 0, 0) - 15
    return _checked(
        variable.name, Window(first, max(first, 0) + 15 if high is None else high, low is None, high is None)
    )


def windows(joint: Joint) -> tuple[dict[Variable, Window], dict[Node, np.ndarray]]:
    """A window for each discrete variable, and a few arbitrary points of every coordinate."""
    rng = np.random.default_rng(0)
    found: dict[Variable, Window] = {}
    examples: dict[Node, np.ndarray] = {}
    for variable in joint.variables:
        shape = (_EXAMPLES, 1, *variable.coordinate.shape)
        if not variable.discrete:
            examples[variable.coordinate] = rng.normal(size=shape)
            continue
        window = _declared(variable)
        while window.open and not _holds_prior(window, variable, joint, examples):
            window = window.wider(variable.name)
        found[variable] = window
        # Both ends are among the examples, so that a child's window covers what they lead to.
        values = rng.integers(window.low, window.high + 1, shape)
        values[0], values[1] = window.low, window.high
        examples[variable.coordinate] = values
    return found, examples


def _holds_prior(
    window: Window, variable: Variable, joint: Joint, examples: Mapping[Node, np.ndarray]
) -> bool:
    own = [
        t.node for t in touching(joint.terms, [variable]) if t.owner == variable.name and t.role == "density"
    ]
    values, shape = window.values, variable.value.shape
    if len(own) != 1 or own[0].size != variable.value.size or len(values) * own[0].size > MOST_STATES / 4:
        return True
    probes = np.broadcast_to(values.reshape(1, -1, *(1 for _ in shape)), (1, len(values), *shape))
    mass = np.exp(nodes.flat(Program(own)({**examples, variable.coordinate: probes})[0])).sum(axis=1)
    mass = mass[mass > 0] if variable.family == "DiscreteUniform" and len(values) > _LONG else mass
    return not (mass < (0.5 if len(values) > _LONG else 1 - 1e-9)).any()

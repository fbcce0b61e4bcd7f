"""PyMC's log density and the answer's, side by side at the same points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Values
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.protocol import Step
from bothways._model.density import ModelDensity

# The chance that one comparison doubts a right answer.
FALSE_ALARM = 1e-9
# Of a sum of log densities, as a share of the sizes of its terms.
_RELATIVE_ROUNDING = 1e-13


class AuditFailure(Intractable):
    """The answer failed its audit.

    Attributes
    ----------
    step
        The one at fault, if that is known.
    missed
        The coordinates of points at which the answer lacks mass, if that is the fault.
    """

    def __init__(self, cause: str, *, step: Step | None = None, missed: Values | None = None) -> None:
        super().__init__(
            f"the answer failed its audit against PyMC's log density, and is withheld: {cause}. Writing that "
            "part of the model another way may help"
        )
        self.step, self.missed = step, missed


@dataclass(frozen=True)
class Examined:
    """Some points. Every array has a row for each.

    Attributes
    ----------
    values
        Of every coordinate and variable, shaped (point, 1, ...).
    terms
        PyMC's log density of each variable and ``Potential``, by name.
    steps
        The answer's log density, for each step.
    errors
        The relative error that the steps say rounding leaves.
    leeways
        How many nats the steps say that their densities may be off.
    """

    values: Values
    terms: dict[str, np.ndarray]
    steps: dict[Step, np.ndarray]
    errors: np.ndarray
    leeways: np.ndarray

    def __len__(self) -> int:
        return len(self.errors)

    @property
    def model(self) -> np.ndarray:
        """PyMC's log density."""
        return log_sum(list(self.terms.values()), len(self))

    @property
    def rounding(self) -> np.ndarray:
        """How far adding up the terms of either density may move it."""
        every = (*self.terms.values(), *self.steps.values())
        return _RELATIVE_ROUNDING * np.abs(np.nan_to_num(every, neginf=0)).sum(axis=0)

    @property
    def answer(self) -> np.ndarray:
        """The answer's log density, which is normalised."""
        return log_sum(list(self.steps.values()), len(self))


@dataclass(frozen=True)
class AuditedAnswer:
    """An answer, and the model's density to hold it to. Values are shaped (point, 1, ...)."""

    posterior: Posterior
    density: ModelDensity

    def coordinates(self, values: Values) -> dict[str, np.ndarray]:
        """Return the coordinates among some values, as PyMC takes them: by name, shaped (point, ...)."""
        return {v.name: values[v.coordinate][:, 0] for v in self.posterior.graph.variables}

    def only_coordinates(self, values: Values) -> dict[nodes.Node, np.ndarray]:
        """Return the coordinates among some values, each with a row for every point."""
        inputs = [variable.coordinate for variable in self.posterior.graph.variables]
        count = max((len(values[node]) for node in inputs), default=1)
        return {node: np.broadcast_to(values[node], (count, 1, *node.shape)) for node in inputs}

    def terms(self, values: Values, count: int, *, careful: bool = False) -> dict[str, np.ndarray]:
        """Return PyMC's log density of each variable and ``Potential``, shaped (point,)."""
        self.posterior.budget.tick()
        terms = self.density.log_terms(self.coordinates(values), careful=careful)
        return {name: np.broadcast_to(term, count) for name, term in terms.items()}

    def model(self, values: Values, count: int) -> np.ndarray:
        """Return PyMC's log density, shaped (point,)."""
        return log_sum(list(self.terms(values, count).values()), count)

    def gaps(self, points: Examined) -> np.ndarray:
        """Return the log ratio of the model's posterior density to the answer's, which should be 0."""
        return points.model - points.answer - self.posterior.log_evidence

    def examine(self, values: Values, count: int, *, careful: bool = False) -> Examined:
        """Return both densities at the coordinates among some values."""
        at_coordinates = self.posterior.completed(self.only_coordinates(values))
        steps, errors, leeways = self.posterior.log_densities(at_coordinates, count)
        terms = self.terms(values, count, careful=careful)
        return Examined({**at_coordinates, **values}, terms, steps, errors, leeways)


def as_vectors(values: Values, inputs: Sequence[nodes.Node]) -> np.ndarray:
    """Return the values of some nodes joined end to end, shaped (point, element)."""
    return np.hstack([nodes.flat(values[node])[:, 0] for node in inputs])


def finite_or_impossible(logs: np.ndarray) -> np.ndarray:
    """Return log weights, with -inf for each that could not be computed."""
    return np.where(np.isfinite(logs), logs, -np.inf)


def log_sum(terms: list[np.ndarray], count: int) -> np.ndarray:
    """Return the sum of some log densities at each point."""
    return np.broadcast_to(nodes.total([term[:, None] for term in terms])[:, 0], count)

"""The exact answer for a PyMC model, as the user holds it."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bothways._core import stack
from bothways._core.draws import Points
from bothways._core.errors import BothwaysError, listing
from bothways._core.progress import progress
from bothways._core.text import for_stdout, printable
from bothways._exact.draws import DataGroups
from bothways._exact.graph.audit.overlooked import is_overlooked
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr.nodes import Values
from bothways._exact.graph.model.reading import Reading
from bothways._exact.graph.planner import hinted, make_plan
from bothways._exact.graph.posterior.bounds import RISK
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.posterior.laws import described, frozen
from bothways._exact.graph.posterior.marginals import Marginals
from bothways._exact.graph.posterior.predictive import is_predictable, predictive_law
from bothways._exact.solution import Exact
from bothways._model.evaluation import interpreting

_MOST_LINES, _NAME_WIDTH = 12, 44
# Draws are made in batches of so many numbers, counting so many for each beside its variables.
_NUMBERS_AT_ONCE, _NUMBERS_PER_DRAW = 2**21, 24


@contextmanager
def working(budget: Budget, progressbar: bool) -> Iterator[None]:
    """Take a turn at PyTensor, with the whole of a budget."""
    with stack.quietly(), interpreting(), progress(None, shown=progressbar) as update:
        budget.start(update)
        try:
            yield
        finally:
            budget.stop()


@dataclass(frozen=True)
class _Source:
    """What sampling and predicting need. It holds the model's graphs, and so is not pickled."""

    reading: Reading
    joint: Posterior
    error: float
    progressbar: bool


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelSolution(Exact):
    """The exact answer for a PyMC model.

    Attributes
    ----------
    methods
        For each variable in ``posterior``: "conjugate", "Gaussian", "summed out", "quadrature", "grouped
        quadrature", "grid filter" or "importance sampling". If any is the last, ``error`` is a 99.9%
        confidence bound.
    """

    methods: Mapping[str, str]
    _observed: tuple[str, ...]
    _named: Mapping[str, str]
    _is_random: bool
    _draw_error: float
    _source: _Source | None

    @classmethod
    def of(cls, reading: Reading, marginals: Marginals, *, progressbar: bool) -> Self:
        joint, variables = marginals.posterior, marginals.variables
        laws = {name: frozen(law) for name, law in marginals.laws.items()}
        omitted = {**reading.unreadable, **marginals.omitted}
        untested = [
            f"{name} is left out: {why.removeprefix(name).lstrip(': ')}." for name, why in omitted.items()
        ]
        untested += [
            f"Some moments of {name} are left out: its tails are too heavy for them to exist or to converge."
            for name, law in marginals.laws.items()
            if not np.isfinite(law.variances).all() and laws[name] is law
        ]
        untested += [
            f"The quantiles of {name} are good only to {estimate.quantile_error:.2g} sd."
            for name, estimate in marginals.estimates.items()
            if estimate.quantile_error
        ]
        named = {name: described(laws[name], dirichlet=v.support.is_simplex) for name, v in variables.items()}
        is_improper = any(variable.is_flat for variable in variables.values())
        return cls(
            posterior=laws,
            methods={name: marginals.method(name) for name in laws},
            log_evidence=None if is_improper else joint.log_evidence,
            log_evidence_error=0.0 if is_improper else marginals.log_evidence_error,
            error=marginals.error,
            untested=tuple(untested),
            _coords=reading.graphs.coords,
            _observed=tuple(
                name
                for name in reading.observed
                if not reading.obstacle(name) and is_predictable(reading.family(name))
            ),
            _named={name: text for name, text in named.items() if text},
            _is_random=any(step.is_random for step in joint.steps),
            _draw_error=marginals.draw_error,
            _source=_Source(reading, joint, marginals.variables_error, progressbar),
        )

    def __str__(self) -> str:
        heading, *table = super().__str__().split("\n")
        named = [f"  {printable(name, _NAME_WIDTH)} ~ {text}" for name, text in self._named.items()]
        lines = [heading, *named[:_MOST_LINES]]
        if len(named) > _MOST_LINES:
            lines.append("  ...")
        by_method: dict[str, list[str]] = {}
        for name, method in self.methods.items():
            by_method.setdefault(method, []).append(printable(name, _NAME_WIDTH))
        lines += [*table, "; ".join(f"{method}: {listing(names)}" for method, names in by_method.items())]
        if self._is_random:
            lines.append(f"Monte Carlo error at most {self.error:.2g} sd, with {1 - RISK:.1%} confidence")
        elif self.error:
            lines.append(f"numerical error at most {self.error:.2g} sd")
        return for_stdout("\n".join([*filter(None, lines), *map(printable, self.untested)]))

    def __getstate__(self) -> dict[str, Any]:
        """Keep the laws, but not the model's graph."""
        return {**vars(self), "_source": None, "_observed": ()}

    def predictive(self, name: str, data: Mapping[str, Any] | None = None) -> Any:
        """Return the law of each element of a new observation, ∫ p(y | θ) p(θ | data) dθ.

        Parameters
        ----------
        name
            An observed variable.
        data
            New values for some ``pm.Data``, by name. The posterior stays that of the model's own data.

        Raises
        ------
        Intractable
            If the integral cannot be found.
        """
        source = self._needed_to("predict")
        joint = source.joint
        with working(joint.budget, source.progressbar):
            observation = source.reading.observation(name, joint.graph, {} if data is None else data)
            joint.budget.begin("predicting", [name])
            return frozen(predictive_law(name, observation, joint, source.error))

    def _draw(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        source = self._needed_to("be sampled")
        free = [variable.name for variable in source.joint.graph.variables]
        return self._draw_some(rng, count, [*free, *source.reading.graphs.deterministic_names])

    def _draw_some(self, rng: np.random.Generator, count: int, names: Sequence[str]) -> dict[str, np.ndarray]:
        source = self._needed_to("be sampled")
        joint, graphs = source.joint, source.reading.graphs
        variables = joint.graph.variables
        derived = [name for name in graphs.deterministic_names if name in names]
        sizes = [v.value.size for v in variables]
        sizes += [node.size for name, node in joint.graph.deterministics.items() if name in derived]
        batch_size = max(1, _NUMBERS_AT_ONCE // (_NUMBERS_PER_DRAW + sum(sizes)))
        draws: dict[str, np.ndarray] = {}
        with working(joint.budget, False):
            joint.budget.begin(f"making {count:,} draws")
            for start in range(0, count, batch_size):
                joint.budget.tick()
                rows = slice(start, min(start + batch_size, count))
                values = joint.draw(rows.stop - start, rng)
                free = {variable.name: values[variable.value][:, 0] for variable in variables}
                computed = _deterministics(source.reading, derived, free)
                derived = list(computed)  # One that fails in any batch is left out altogether.
                for name, column in (free | computed).items():
                    if name not in draws:
                        draws[name] = np.empty((count, *column.shape[1:]), graphs.dtypes[name])
                    draws[name][rows] = column
        return {name: draws[name] for name in names if name in free or name in derived}

    def _log_density_at(self, points: Points) -> np.ndarray:
        """Return PyMC's log density, with the Jacobian, at some values of the free variables; else -inf."""
        source = self._needed_to("be sampled")
        density = source.reading.density
        with working(source.joint.budget, False):
            coordinates = density.coordinates(density.typed(points))
            logs = np.sum(list(density.log_terms(coordinates).values()), axis=0)
            usable = np.all([np.isfinite(x).reshape(len(x), -1).all(axis=1) for x in coordinates.values()], 0)
            if (again := usable & ~np.isfinite(logs)).any():
                some = {name: x[again] for name, x in coordinates.items()}
                logs[again] = np.sum(list(density.log_terms(some, careful=True).values()), axis=0)
        return np.where(usable & ~np.isnan(logs), logs, -np.inf)

    def _data_groups(self) -> DataGroups:
        source = self._needed_to("be sampled")
        with working(source.joint.budget, False):
            return source.reading.graphs.data_groups

    def _missed(self, points: Points) -> np.ndarray:
        """Return which points, of natural values by name, have found mass that the answer lacks."""
        count = len(next(iter(points.values())))
        if self._source is None or not count:
            return np.zeros(count, bool)
        source = self._source
        with working(source.joint.budget, False):
            return is_overlooked(source.joint, source.reading.density, points, source.error, _solved_from)

    def _needed_to(self, purpose: str) -> _Source:
        if self._source is None:
            raise BothwaysError(f"an answer that was pickled cannot {purpose}; solve the model again")
        return self._source


def _solved_from(joint: Posterior, points: Values) -> Posterior:
    """Return the posterior again, with the search for its mass also started from some coordinates."""
    graph = hinted(joint.graph, points, joint.budget)
    return Posterior(graph, make_plan(graph, joint.budget)[1], joint.budget)


def _deterministics(reading: Reading, names: Sequence[str], draws: Points) -> dict[str, np.ndarray]:
    """Return each named ``Deterministic`` that PyMC can compute at some draws, marginal or no marginal."""
    computed: dict[str, np.ndarray] = {}
    for name in names:
        reading.budget.tick()
        try:
            computed |= reading.density.deterministics([name], draws)
        except Exception as error:  # A user's Op may raise anything, and the other draws do not need it.
            message = f"{name} is left out of the draws, since it cannot be computed: {error}"
            warnings.warn(message, stacklevel=1)
    return computed

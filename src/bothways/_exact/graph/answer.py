"""The exact answer for a PyMC model, as the user holds it."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np

from bothways._core import stack
from bothways._core.draws import Points
from bothways._core.errors import BothwaysError, Intractable, listing, unknown
from bothways._core.progress import progress
from bothways._core.text import printable
from bothways._exact.draws import DataGroups
from bothways._exact.expectation import LazyDraws
from bothways._exact.graph.audit import of_new_deterministic
from bothways._exact.graph.audit.overlooked import is_overlooked
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.model.reading import Reading
from bothways._exact.graph.planner import hinted, make_plan
from bothways._exact.graph.posterior.bounds import RISK
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.posterior.laws import described, frozen
from bothways._exact.graph.posterior.marginals import Marginals
from bothways._exact.graph.posterior.predictive import is_predictable, predictive_law
from bothways._exact.graph.protocol import Step
from bothways._exact.solution import Exact
from bothways._exact.summary import NAME_WIDTH, Entry, error_lines, methods_line
from bothways._model.density import ModelDensity
from bothways._model.evaluation import interpreting
from bothways._model.graphs import naming_failures
from bothways._model.new_data import new_data

_MOST_LINES = 12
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
    marginals: Marginals
    progressbar: bool

    @property
    def joint(self) -> Posterior:
        return self.marginals.posterior

    @property
    def error(self) -> float:
        return self.marginals.variables_error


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
    _errors: Mapping[str, float]
    _free: tuple[str, ...]
    _derived: tuple[str, ...]
    _observed: tuple[str, ...]
    _named: Mapping[str, str]
    _is_random: bool
    _source: _Source | None
    # Stands in for a source that was left behind, in a worker or in a batch of data sets.
    _solve_again: Callable[[], "ModelSolution"] | None = None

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
        if not is_improper:
            untested += _unnormalised(reading)
        return cls(
            posterior=laws,
            methods={name: marginals.method(name) for name in laws},
            log_evidence=None if is_improper else joint.log_evidence,
            log_evidence_error=0.0 if is_improper else marginals.log_evidence_error,
            error=marginals.error,
            untested=tuple(untested),
            _coords=reading.graphs.coords,
            _errors={name: law.error for name, law in marginals.laws.items()},
            _free=tuple(variables),
            _derived=reading.graphs.deterministic_names,
            _observed=tuple(
                name
                for name in reading.observed
                if not reading.obstacle(name) and is_predictable(reading.families(name))
            ),
            _named={name: text for name, text in named.items() if text},
            _is_random=any(step.is_random for step in joint.steps),
            _source=_Source(reading, marginals, progressbar),
        )

    def _with_solver(self, solve: Callable[[], "ModelSolution"]) -> Self:
        """Return one that solves its model again, if it is asked for what its laws alone cannot give."""
        return replace(self, _solve_again=cache(solve))

    def _heading(self) -> list[str]:
        named = [f"  {printable(name, NAME_WIDTH)} ~ {text}" for name, text in self._named.items()]
        if len(named) > _MOST_LINES:
            named[_MOST_LINES:] = ["  ..."]
        return [*super()._heading(), *named]

    def _notes(self) -> list[str]:
        lines = super()._notes()
        if self.methods:
            lines.append(methods_line(self.methods))
        lines += error_lines(self.error, RISK if self._is_random else None)
        return [*lines, *map(printable, self.untested)]

    def _entry(self, name: str, distribution: Any) -> Entry | None:
        entry = super()._entry(name, distribution)
        return entry and replace(entry, method=self.methods[name], error=self._errors[name])

    @property
    def _has_model(self) -> bool:
        """Whether it holds its model's graphs, or can get them again. A pickled answer cannot."""
        return bool(self._source or self._solve_again)

    @property
    def _error_of_draws(self) -> float:
        if not self._has_model:
            return self.error  # A pickled answer makes no draws, but its laws can still judge others'.
        return self._needed_to("be sampled").marginals.draw_error

    @property
    def _predictable(self) -> tuple[str, ...]:
        """The observed variables whose predictives can be found."""
        return self._observed if self._has_model else ()

    def __getstate__(self) -> dict[str, Any]:
        """Keep the laws, but not the model's graph."""
        return {**vars(self), "_source": None, "_solve_again": None}

    def predictive(self, name: str, data: Any = None) -> Any:
        """Return the law of each element of a new observation, ∫ p(y | θ) p(θ | data) dθ.

        Parameters
        ----------
        name
            An observed variable. For a ``Deterministic``, the result is its posterior at the new data.
        data
            New values for some ``pm.Data``: a dict by name, or a DataFrame of new rows whose columns have
            those names. The posterior stays that of the model's own data.

        Raises
        ------
        Intractable
            If the integral cannot be found.
        """
        source = self._needed_to("predict")
        reading, joint = source.reading, source.joint
        if name not in (known := [*reading.observed, *self._derived]):
            if not known:
                raise BothwaysError("the model has no observed variable to predict")
            raise unknown("observed variable or Deterministic", name, known)
        with working(joint.budget, source.progressbar):
            data = new_data(reading.graphs, name, data)
            joint.budget.begin("predicting", [name])
            if name in reading.observed:
                observation = reading.observation(name, joint.graph, data)
                return frozen(predictive_law(name, observation, joint, source.error))
            marginals = source.marginals.with_only(name, reading.derived(name, joint.graph, data))
            marginals = of_new_deterministic(marginals, name, ModelDensity(reading.graphs, data))
            if name in marginals.omitted:
                raise Intractable(f"cannot predict {name}: {marginals.omitted[name]}; use sample")
            return frozen(marginals.laws[name])

    def _draw(self, rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
        return self._draw_some(rng, count, [*self._free, *self._derived])

    def _point(self, rng: np.random.Generator, count: int, cluster: int) -> LazyDraws:
        """Only the steps behind the variables that are read get drawn."""
        source = self._needed_to("be sampled")
        joint, drawn, done = source.joint, dict[Node, np.ndarray](), set[Step]()
        values = {variable.name: variable.value for variable in joint.graph.variables}

        def found(outputs: Sequence[Node]) -> list[np.ndarray]:
            behind = joint.steps_behind(outputs)
            needed = [step for step in behind if step not in done]
            drawn.update(joint.draw_in_clusters(needed, count, cluster, rng, drawn))
            done.update(behind)
            return [np.broadcast_to(x[:, 0], (count, *x.shape[2:])) for x in Program(outputs)(drawn)]

        def is_shared(step: Step) -> bool:
            return step.is_root and step.tabulates

        def find(name: str) -> tuple[np.ndarray, float]:
            with working(joint.budget, False):
                was_shared = any(map(is_shared, done))
                joint.budget.begin(f"making {count:,} draws")
                if name in values:
                    (column,) = found([values[name]])
                else:
                    free = dict(zip(values, found(list(values.values())), strict=True))
                    with naming_failures(name):
                        column = source.reading.density.deterministics([name], free)[name]
            work = joint.work * count / cluster if any(map(is_shared, done)) and not was_shared else 0.0
            return column.astype(source.reading.graphs.dtypes[name]), work

        return LazyDraws([*self._free, *self._derived], find)

    def _formulas(self) -> ModelDensity:
        """Return PyMC's own graphs of the model, with the data that it had when it was solved."""
        return self._needed_to("compute a Deterministic").reading.density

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
        if not (count and self._has_model):
            return np.zeros(count, bool)
        source = self._needed_to("be sampled")
        with working(source.joint.budget, False):
            return is_overlooked(source.joint, source.reading.density, points, source.error, _solved_from)

    def _needed_to(self, purpose: str) -> _Source:
        if self._source is None and self._solve_again:
            return self._solve_again()._needed_to(purpose)
        if self._source is None:
            raise BothwaysError(f"an answer that was pickled cannot {purpose}; solve the model again")
        return self._source


def _unnormalised(reading: Reading) -> list[str]:
    """Return a sentence if a transform cuts off part of a prior, since Bayes factors depend on that."""
    names = reading.density.narrowed(
        list(filter(reading.graphs.has_nondefault_transform, reading.graphs.free))
    )
    if not names:
        return []
    return [
        f"The log evidence is for an unnormalised prior: the transform of {listing(names)} cuts off part of "
        "it. For a Bayes factor, subtract the log of the share that is kept: add log k! if k exchangeable "
        "elements are ordered."
    ]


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

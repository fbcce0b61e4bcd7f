"""One small model on many data sets at once.

The copies of a model are independent groups, so grouped quadrature integrates all of them in the same array
operations. That answer is audited as any other. Then each data set's share of it is held to PyMC's density of
the user's own model at those data, which also gives its log evidence, and to that model's values of every
variable and ``Deterministic``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bothways._core.draws import Points
from bothways._core.errors import BothwaysError, Intractable
from bothways._exact.graph.answer import ModelSolution, working
from bothways._exact.graph.audit import Audit
from bothways._exact.graph.budget import Budget, OverBudget
from bothways._exact.graph.methods import grouped
from bothways._exact.graph.model.reading import Reading, read
from bothways._exact.graph.planner import make_plan
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.posterior.marginals import FirstLevel, Marginals
from bothways._exact.graph.protocol import Step
from bothways._model.density import ModelDensity
from bothways._model.graphs import FAILURES, ModelGraphs
from bothways._model.stacking import can_be_stacked, coords_at, stacked

Data = Mapping[str, np.ndarray]

FEWEST_TOGETHER = 4  # Fewer data sets are solved sooner one by one.
_MOST_DIMENSIONS = 3
_AIM = 1e-4  # In sds. Each further digit would cost about a quarter more.
# The densities are compared at so many draws, and may differ by this share of their size through rounding.
_DRAWS, _ROUNDING = 8, 1e-11
_ROUNDING_SDS = 1e-8  # Values may also differ by this share of their range over those draws.


def solve_together(
    model: Any, datasets: Sequence[Data], *, max_bytes: float, max_seconds: float
) -> list[ModelSolution | None]:
    """Return the answer for each data set, or None for one that must be solved alone.

    The data sets have the shapes of the model's data. The answers hold their laws, but no graphs.
    """
    with working(budget := Budget(max_bytes, max_seconds, aim=_AIM), False):
        try:
            graphs = ModelGraphs(model)
            if can_be_stacked(model) and _is_small_quadrature(graphs, budget):
                return _in_halves(model, graphs, datasets, budget)
        except (BothwaysError, *FAILURES):  # A lone solve says what is wrong, if anything is.
            pass
    return [None] * len(datasets)


def _is_small_quadrature(graphs: ModelGraphs, budget: Budget) -> bool:
    """Closed forms are left to a lone solve, which is quick and gives their names."""
    graph = read(graphs, ModelDensity(graphs), budget).at()
    if any(variable.is_discrete for variable in graph.variables):
        return False
    if not 0 < sum(variable.coordinate.size for variable in graph.variables) <= _MOST_DIMENSIONS:
        return False
    return all(step.tabulates for step in make_plan(graph, budget)[1])


def _in_halves(
    model: Any, graphs: ModelGraphs, datasets: Sequence[Data], budget: Budget
) -> list[ModelSolution | None]:
    """A data set that has no answer fails the whole batch, so each half is then tried apart."""
    if len(datasets) < FEWEST_TOGETHER:
        return [None] * len(datasets)
    copies = ModelGraphs(stacked(model, datasets))
    reading = read(copies, ModelDensity(copies), budget)
    graph = reading.at()
    step = grouped.match(graph, budget)
    if step is None or len(step.variables) < len(graph.variables):
        return [None] * len(datasets)
    try:
        marginals = FirstLevel(Posterior(graph, [step], budget)).refined()
        audit = Audit(marginals, reading.density)
        marginals = audit.of_deterministics(marginals.with_the_rest(), list(graph.deterministics))
    except OverBudget:
        return [None] * len(datasets)
    except Intractable:
        half = len(datasets) // 2
        halves = datasets[:half], datasets[half:]
        return [answer for some in halves for answer in _in_halves(model, graphs, some, budget)]
    return _shared_out(reading, marginals, model, graphs, datasets)


def _shared_out(
    reading: Reading, marginals: Marginals, model: Any, graphs: ModelGraphs, datasets: Sequence[Data]
) -> list[ModelSolution | None]:
    """Return each data set's share of the copies' answer, if the user's own model confirms it."""
    whole = ModelSolution.of(reading, marginals, progressbar=False)
    posterior, count = marginals.posterior, len(datasets)
    (step,) = posterior.steps
    if whole.untested or (owners := _owners(step, count)) is None:
        return [None] * count
    conditional = posterior.root(step)
    drawn = posterior.completed(conditional.sample(np.random.default_rng(1), _DRAWS))
    coordinates = {variable.name: drawn[variable.coordinate][0] for variable in step.variables}
    our_logs = conditional.group_log_densities(drawn)[0] @ (owners[:, None] == np.arange(count))

    density = ModelDensity(graphs, varying=list(datasets[0]))
    rows = {name: np.stack([data[name] for data in datasets] * _DRAWS) for name in datasets[0]}
    points = {name: np.concatenate(x) for name, x in coordinates.items()}
    log_evidences, roundings = _log_evidences(density.log_terms(points | rows), our_logs)
    ours, theirs = _values(reading.density, coordinates, {}), _values(density, points, rows)
    is_confirmed = ~np.isnan(log_evidences) & _are_same(ours, theirs, count)
    answers: list[ModelSolution | None] = []
    for place, data in enumerate(datasets):
        if not is_confirmed[place]:
            answers.append(None)
            continue
        laws = {name: law.elements(_positions(law.shape)[place]) for name, law in marginals.laws.items()}
        answer = replace(
            whole,
            posterior=laws,
            methods=dict.fromkeys(laws, "quadrature"),
            log_evidence=None if whole.log_evidence is None else float(log_evidences[place]),
            log_evidence_error=whole.log_evidence_error
            and whole.log_evidence_error + float(roundings[place]),
            _coords=coords_at(model, data),
            _source=None,
        )
        answers.append(answer)
    return answers


def _values(density: ModelDensity, coordinates: Points, data: Data) -> Points:
    """Return every free variable and ``Deterministic`` at some points, each with its own row of the data."""
    values = density.values({**coordinates, **data})
    names = density.graphs.deterministic_names
    return values | (density.deterministics(names, {**values, **data}) if names else {})


def _are_same(ours: Points, theirs: Points, count: int) -> np.ndarray:
    """Return which data sets agree, in values shaped (draw, data set, ...) and (draw x data set, ...)."""
    are_same = np.ones(count, bool)
    for name, values in theirs.items():
        if ours[name].shape != (_DRAWS, count, *values.shape[1:]):
            return np.zeros(count, bool)
        first, second = (x.reshape(_DRAWS, count, values[0].size).astype(float) for x in (ours[name], values))
        allowed = _ROUNDING * np.abs(second) + _ROUNDING_SDS * np.ptp(second, axis=0)
        are_same &= (np.abs(first - second) <= allowed).all(axis=(0, 2))
    return are_same


def _log_evidences(by_name: Points, our_logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each data set's log evidence, and its error of rounding.

    It is the sum of the log terms of the user's model less the answer's log density, which is shaped
    (draw, data set), or NaN if that varies between draws.
    """
    terms = np.reshape(list(by_name.values()), (-1, *our_logs.shape))
    gaps = terms.sum(axis=0) - our_logs
    roundings = _ROUNDING * (1 + np.abs(terms).max(axis=(0, 1)))
    is_constant = np.isfinite(gaps).all(axis=0) & (np.ptp(gaps, axis=0) <= roundings)
    return np.where(is_constant, gaps.mean(axis=0), np.nan), roundings


def _owners(step: Step, count: int) -> np.ndarray | None:
    """Return the data set of each group, or None if a group joins several."""
    pairs = set()
    for variable in step.variables:
        if (groups := step.group_of([variable.coordinate])) is None:
            return None
        pairs |= {(group, place) for place, own in enumerate(groups.reshape(count, -1)) for group in own}
    groups, owners = np.array(sorted(pairs)).T
    return owners if np.array_equal(groups, np.arange(len(groups))) else None


def _positions(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)

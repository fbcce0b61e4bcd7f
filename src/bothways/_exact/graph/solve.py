"""From a PyMC model to its exact answer: read, plan, run and audit. This holds the only retry loop."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import DenseTensorType

from bothways._core.errors import BothwaysError, ImpossibleEvidence, Intractable, listing
from bothways._exact.graph.answer import ModelSolution, working
from bothways._exact.graph.audit import Audit, AuditFailure
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.laplace.integrand import NoMass
from bothways._exact.graph.model import ranges
from bothways._exact.graph.model.factor_graph import FactorGraph
from bothways._exact.graph.model.reading import Reading, read
from bothways._exact.graph.planner import Ban, Plan, hinted, make_plan
from bothways._exact.graph.posterior.joint import Posterior, at_rows
from bothways._exact.graph.posterior.marginals import FirstLevel, Marginals
from bothways._exact.graph.protocol import NotConverged
from bothways._model.density import ModelDensity
from bothways._model.graphs import ModelGraphs

# An answer is refused after failing so many audits, or after so many plans that do not converge.
_MOST_AUDITS, _MOST_PLANS = 4, 2
# An answer that was found in time is audited even if that takes this share of max_seconds more, or a second.
_AUDIT_OVERTIME, _LEAST_OVERTIME = 0.25, 1.0
# The ranges of counts are widened at most so many times for one answer.
_MOST_WIDENINGS = 64
# The density at one point holds at least so many of its largest array at once.
_ARRAYS_PER_POINT = 3
# The ranges of counts are surveyed at so many joint draws.
_SURVEY_DRAWS = 16
# If the data are impossible, a range with fewer states than this is widened before they are blamed.
_WIDENED_IN_HOPE = 2**14


class Impossible(Intractable, ImpossibleEvidence):
    """No value of the variables can explain the data."""


def solve_model(
    model: Any,
    *,
    max_bytes: float = 2e9,
    max_seconds: float = 120,
    progressbar: bool = True,
    max_work: float = math.inf,
) -> ModelSolution:
    """Return the audited answer. ``max_work`` is for bothways' own checks, and ``Budget`` describes it."""
    for name, limit in (("max_bytes", max_bytes), ("max_seconds", max_seconds)):
        if isinstance(limit, bool) or not isinstance(limit, Real) or not limit > 0:
            raise BothwaysError(f"{name} must be a positive number, not {limit!r}")
    with working(budget := Budget(max_bytes, max_seconds, max_work), progressbar):
        _refuse_large_arrays(model, budget)
        graphs = ModelGraphs(model)
        reading = read(graphs, ModelDensity(graphs), budget)
        marginals = _audited(reading.at(), reading, budget)
        return ModelSolution.of(reading, marginals, progressbar=progressbar)


def _refuse_large_arrays(model: Any, budget: Budget) -> None:
    """Go by the shapes that are declared, since PyMC computes constant arrays as it derives a log density."""
    for array in ancestors([*model.basic_RVs, *model.potentials]):
        if array.owner is not None and isinstance(array.type, DenseTensorType):
            budget.hold(math.prod(length or 1 for length in array.type.shape), "an array in the model")


def _audited(graph: FactorGraph, reading: Reading, budget: Budget) -> Marginals:
    """Return the first answer that passes the audit."""
    width = Program(factor.node for factor in graph.factors).width
    budget.hold(_ARRAYS_PER_POINT * width, "the model's log density")
    graph = replace(graph, states=ranges.first_states(graph, budget))
    bans: set[Ban] = set()
    plan, marginals = _solved(graph, bans, budget)
    audits = 0
    while True:
        try:
            with budget.overtime(max(_AUDIT_OVERTIME * budget.seconds, _LEAST_OVERTIME)):
                audit = Audit(marginals, reading.density)
            break
        except AuditFailure as mismatch:
            audits += 1
            if audits == _MOST_AUDITS:
                raise
            plan, marginals = _mended(marginals.posterior, plan, mismatch, bans)
    marginals = replace(marginals, log_evidence_error=marginals.log_evidence_error + audit.rounding)
    return audit.of_deterministics(marginals.with_the_rest(), list(graph.deterministics))


def _solved(graph: FactorGraph, bans: set[Ban], budget: Budget) -> tuple[Plan, Marginals]:
    """Return the marginals from the first plan that converges. Each that does not adds a ban."""
    failures: list[NotConverged] = []
    while len(failures) < _MOST_PLANS:
        try:
            return _widened(graph, bans, budget)
        except NotConverged as failure:
            failures.append(failure)
        except Intractable:
            if not failures:
                raise
            break
    raise failures[0]


def _widened(graph: FactorGraph, bans: set[Ban], budget: Budget) -> tuple[Plan, Marginals]:
    """Plan and run, until the range of every count is wide enough."""
    for _ in range(_MOST_WIDENINGS):
        plan, steps = make_plan(graph, budget, bans)
        try:
            outcome = _run(Posterior(graph, steps, budget))
        except NotConverged as failure:
            largest = max(failure.step.variables, key=lambda variable: variable.coordinate.size)
            bans.add((plan.choices[steps.index(failure.step)].match, largest.name))
            raise
        if isinstance(outcome, Marginals):
            return plan, outcome
        graph = outcome
    counts = [variable.name for variable, states in graph.states.items() if states.is_rim.any()]
    raise Intractable(f"found no range of {listing(counts)} that holds all the mass; give it bounds")


def _mended(
    posterior: Posterior, plan: Plan, mismatch: AuditFailure, bans: set[Ban]
) -> tuple[Plan, Marginals]:
    """Solve again: from the points that were missed, or else with a ban added on the step at fault."""
    graph, budget = posterior.graph, posterior.budget
    if mismatch.missed is not None:
        return _solved(hinted(graph, mismatch.missed, budget), bans, budget)
    if mismatch.step is None:
        raise mismatch
    choice = plan.choices[posterior.steps.index(mismatch.step)]
    bans.update((choice.match, name) for name in choice.names)
    try:
        return _solved(graph, bans, budget)
    except Intractable:  # The audit's finding says more than why the second-best method failed.
        raise mismatch from None


def _run(posterior: Posterior) -> Marginals | FactorGraph:
    """Return the marginals, or else the graph with wider ranges for the counts that need them."""
    graph, budget = posterior.graph, posterior.budget
    rims = {v: states.values[states.is_rim] for v, states in graph.states.items() if states.is_rim.any()}
    try:
        if not np.isfinite(log_evidence := posterior.log_evidence):
            raise NoMass([], is_undefined=log_evidence != -np.inf)
    except NoMass as no_mass:
        narrow = {v: rim for v, rim in rims.items() if len(graph.states[v]) < _WIDENED_IN_HOPE}
        wider = {**graph.states, **{v: ranges.widened(graph, v, rim) for v, rim in narrow.items()}}
        if no_mass.is_undefined or ranges.is_same(graph.states, wider):
            raise _no_mass(posterior, no_mass) from None
        return replace(graph, states=wider)
    first = FirstLevel(posterior)
    heavy = first.heavy_rims()
    if rims:
        wider = {**graph.states, **{v: ranges.widened(graph, v, rim) for v, rim in heavy.items()}}
        draws = posterior.draw(_SURVEY_DRAWS, np.random.default_rng(0))
        wider = ranges.extended(replace(graph, states=wider), draws, budget)
        if not ranges.is_same(graph.states, wider):
            return replace(graph, states=wider)
    try:
        return first.refined()
    except Intractable:
        if heavy:
            raise ranges.too_many_states(next(iter(heavy)), graph) from None
        raise


def _no_mass(posterior: Posterior, no_mass: NoMass) -> Intractable:
    """Return why no point has a finite density."""
    graph = posterior.graph
    terms = zip(graph.factors, Program(factor.node for factor in graph.factors)(graph.starts), strict=True)
    owners = [factor.owner for factor, term in terms if not np.isfinite(nodes.total([term])).any()]
    where = f"; look at {listing(dict.fromkeys(owners))}" if owners else ""
    if no_mass.is_undefined:
        initial = {**posterior.fixed(), **at_rows(graph.starts, slice(1))}
        for step in posterior.closed_forms if not owners else ():
            if np.isnan(Program([step.left.node])(initial)[0]).any():
                return Intractable(step.explain_failure())
        return Intractable(f"the model's log density is NaN or +inf{where}")
    if no_mass.names:
        return Intractable(
            f"found no value of {listing(no_mass.names)} at which the data are possible, so give an "
            f"initval if there is one{where}"
        )
    return Impossible(f"the data are impossible at every value of the variables{where}")

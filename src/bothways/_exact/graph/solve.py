"""From a PyMC model to its exact answer: read, plan, run and audit. This holds the only retry loop."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError, ImpossibleEvidence, Intractable, listing
from bothways._exact.graph.answer import ModelSolution, working
from bothways._exact.graph.audit import Audit, Mismatch
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.laplace.integrand import NoMass
from bothways._exact.graph.model import ranges
from bothways._exact.graph.model.factor_graph import FactorGraph
from bothways._exact.graph.model.reading import Reading, read
from bothways._exact.graph.planner import Ban, Plan, make_plan
from bothways._exact.graph.posterior.joint import Posterior, at_rows
from bothways._exact.graph.posterior.marginals import FirstLevel, Marginals
from bothways._exact.graph.protocol import Step
from bothways._model.density import ModelDensity
from bothways._model.graphs import ModelGraphs

# An answer is refused after failing so many audits.
_MOST_AUDITS = 4
# The ranges of counts are surveyed at so many joint draws.
_SURVEY_DRAWS = 16
# If the data are impossible, a range with fewer states than this is widened before they are blamed.
_WIDENED_IN_HOPE = 2**14


class Impossible(Intractable, ImpossibleEvidence):
    """No value of the variables can explain the data."""


def solve_model(
    model: Any, *, max_bytes: float = 2e9, max_seconds: float = 120, progressbar: bool = True
) -> ModelSolution:
    for name, limit in (("max_bytes", max_bytes), ("max_seconds", max_seconds)):
        if isinstance(limit, bool) or not isinstance(limit, Real) or not limit > 0:
            raise BothwaysError(f"{name} must be a positive number, not {limit!r}")
    with working(budget := Budget(max_bytes, max_seconds), progressbar):
        graphs = ModelGraphs(model)
        reading = read(graphs, ModelDensity(graphs), budget)
        marginals = _audited(reading.at(), reading, budget)
        return ModelSolution.of(reading, marginals, progressbar=progressbar)


def _audited(graph: FactorGraph, reading: Reading, budget: Budget) -> Marginals:
    """Return the first answer that passes the audit."""
    graph = replace(graph, states=ranges.first_states(graph, budget))
    bans: set[Ban] = set()
    audits = 0
    plan, steps = make_plan(graph, budget)
    while True:
        outcome = _run(Posterior(graph, steps, budget))
        if isinstance(outcome, FactorGraph):
            graph = outcome
            plan, steps = make_plan(graph, budget, bans)
            continue
        try:
            audit = Audit(outcome, reading.density)
        except Mismatch as mismatch:
            audits += 1
            if audits == _MOST_AUDITS or (mismatch.step is None and mismatch.missed is None):
                raise
            if mismatch.step is not None:
                choice = plan.choices[steps.index(mismatch.step)]
                bans |= {(choice.match, name) for name in choice.names}
            try:
                graph, plan, steps = _replanned(graph, plan, mismatch, bans, budget)
            except Intractable:  # The audit's finding says more than that nothing else will do.
                raise mismatch from None
            continue
        marginals = replace(outcome, log_evidence_error=outcome.log_evidence_error + audit.rounding)
        return audit.of_deterministics(marginals.with_the_rest(), list(graph.deterministics))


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


def _replanned(
    graph: FactorGraph, plan: Plan, mismatch: Mismatch, bans: set[Ban], budget: Budget
) -> tuple[FactorGraph, Plan, list[Step]]:
    """Return what to try after a mismatch: another plan, or the same with the missed points to start from."""
    if mismatch.missed is None:
        return graph, *make_plan(graph, budget, bans)
    hints = {node: np.concatenate([graph.hints.get(node, x[:0]), x]) for node, x in mismatch.missed.items()}
    hinted = replace(graph, hints=hints, states=ranges.extended(graph, mismatch.missed, budget))
    if ranges.is_same(graph.states, hinted.states) and (steps := plan.steps(hinted, budget)):
        return hinted, plan, steps
    return hinted, *make_plan(hinted, budget, bans)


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

"""What the exact answer about a network with learned tables asserts."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import opt_einsum

from bothways._assertions.answers.families import example_draws, of_conjugate, of_exact
from bothways._assertions.joint_draws.assertion import of_solution
from bothways._assertions.plan import CheckOptions, TestPlan
from bothways._core.assertion import Assertion, ByDraws, Part, Untestable, Witness, no_test
from bothways._core.draws import Draws
from bothways._core.errors import TooLarge
from bothways._core.quantities import Quantities, portions
from bothways._exact.interface import joint_of, learned_view, standard_errors
from bothways._exact.learned.answer import LearnedExact
from bothways._problems.names import model_names
from bothways._problems.network import Network, evidence_text, observed_indices
from bothways._problems.structure import with_ancestors

_MOST_WORK_PER_DRAW = 200_000  # Operations, in summing out the network for one variable's predictive.
_DRAWS_AT_ONCE = 500  # In that sum, to bound its memory.


def of_learned(exact: LearnedExact, problem: object, options: CheckOptions) -> TestPlan:
    """Return the plan for learned tables. The predictive is a network, so it is tested state by state."""
    if learned_view(exact).has_tied_rows:
        plan = _of_tied_rows(exact, problem, options)
    else:
        plan = of_conjugate(exact, problem, options)
    aliases = model_names(exact.posterior)
    quantities = cache(lambda: list(_of_new_case(exact)))
    predictive = Assertion(
        "the predictive",
        Part.PREDICTIVE,
        ByDraws(lambda _: quantities()),
        required=False,
        variables=tuple(aliases),
    )
    others = [assertion for assertion in plan.assertions if assertion.part != Part.PREDICTIVE]
    return replace(
        plan,
        assertions=[*others, predictive],
        wanted={name: replace(variable, alias=aliases[name]) for name, variable in plan.wanted.items()},
    )


def _of_tied_rows(exact: LearnedExact, problem: object, options: CheckOptions) -> TestPlan:
    """Return the plan for rows that blanks tie together. Their draws are held against exact joint draws."""
    if learned_view(exact).is_closed_form:
        plan = of_exact(exact, problem, options, built_in=True)
    else:
        plan = _of_numerical(exact, problem, options)
    if not options.about_draws:
        return plan
    joint = of_solution(joint_of(exact), list(exact.posterior), options)
    return replace(plan, assertions=[*plan.assertions, replace(joint, required=False)])


def _of_numerical(exact: LearnedExact, problem: object, options: CheckOptions) -> TestPlan:
    """Return the plan for tables whose posterior was found numerically.

    Its density is the likelihood over the evidence, so a match with the model's proves neither that evidence
    nor any marginal. No assertion therefore follows from the density check.
    """
    plan = of_exact(replace(exact, log_evidence=None), problem, options, built_in=True)
    circular = no_test("it was found numerically, and the density check takes it as given")
    left_out = no_test("", against=Witness.ANSWER)
    assertions = [
        *map(_without_premises, plan.assertions),
        Assertion("the log evidence", Part.DENSITY, circular, required=False),
        *(Assertion(text.rstrip("."), Part.POSTERIOR, left_out, required=False) for text in exact.untested),
    ]
    try:
        plotted = exact.predictive()
    except TooLarge:
        plotted = None
    return replace(plan, assertions=assertions, problem=plotted)


def _without_premises(assertion: Assertion) -> Assertion:
    """Return one that follows from nothing. One with no premises is not copied, as others may need it."""
    return replace(assertion, follows_from=()) if assertion.follows_from else assertion


def _of_new_case(exact: LearnedExact) -> Iterator[Quantities]:
    """Yield P(x | e, D) = E[P(x, e | θ)] / E[P(e | θ)], for each state x of each variable of a new case.

    If that ratio is r, then r + (P(x, e | θ) - r P(e | θ)) / P(e | D) has mean r: a plain average, which
    the judge can test. Its variance is taken from exact draws.
    """
    try:
        answer = exact.predictive()
        examples = example_draws(exact)
        posterior = answer.posterior
    except TooLarge as refusal:
        raise Untestable(str(refusal)) from None
    network = answer.problem
    condition = f" | {evidence_text(network)}" if network.evidence else ""
    for name in network.variables:
        if name not in network.evidence:
            ratios = np.array(list(posterior[name].values()))
            values = partial(_linearised, network, name, ratios, math.exp(answer.log_evidence))
            names = [f"predictive P({name}={state}{condition})" for state in network.states[name]]
            mcse = standard_errors(answer, name)
            variance = values(examples).var(axis=(0, 1))
            yield Quantities("predictive", names, values, ratios, variance, reference_mcse=mcse)


def _linearised(network: Network, name: str, ratios: np.ndarray, evidence: float, draws: Draws) -> np.ndarray:
    """Return r + (P(x, e | θ) - r P(e | θ)) / P(e | D) for each state x of one variable.

    ``ratios`` holds r, and ``evidence`` is P(e | D). The result is shaped (chain, draw, state).
    """
    observed = observed_indices(network)
    # In the einsum, "a" is the axis of the draws, and the symbols after it are the variables'.
    symbols = {variable: opt_einsum.get_symbol(i + 1) for i, variable in enumerate(network.variables)}
    relevant = with_ancestors(network.parents, [name, *observed])
    tables, subscripts = [], []
    for variable in network.variables:
        if variable not in relevant:
            continue
        family = (*network.parents[variable], variable)
        at_evidence = [observed.get(member, slice(None)) for member in family]
        table = draws.posterior[variable][(..., *at_evidence)]
        tables.append(table.reshape(-1, *table.shape[2:]))
        subscripts.append("a" + "".join(symbols[member] for member in family if member not in observed))
    formula = f"{','.join(subscripts)}->a{symbols[name]}"
    path, cost = opt_einsum.contract_path(formula, *(table[:1] for table in tables), optimize="greedy")
    if cost.opt_cost > _MOST_WORK_PER_DRAW:
        raise Untestable("the network is too wide to sum out at every draw")
    pieces = [
        opt_einsum.contract(formula, *(table[batch] for table in tables), optimize=path)
        for batch in portions(len(tables[0]), _DRAWS_AT_ONCE)
    ]
    joint = np.concatenate(pieces).reshape(*draws.shape, -1)
    return ratios + (joint - ratios * joint.sum(axis=-1, keepdims=True)) / evidence

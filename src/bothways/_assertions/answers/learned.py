"""What the exact answer about a network with learned tables asserts."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import opt_einsum

from bothways._assertions.answers.families import examples_of, of_conjugate, of_exact
from bothways._assertions.joint_draws.assertion import of_solution
from bothways._assertions.plan import CheckOptions, TestPlan
from bothways._core.assertion import Assertion, ByDraws, Part, Untestable, Witness, no_test
from bothways._core.draws import Draws
from bothways._core.errors import TooLarge
from bothways._core.quantities import Quantities
from bothways._exact.interface import joint_of, learned_view, standard_errors
from bothways._exact.learned.answer import LearnedExact
from bothways._problems.names import model_names
from bothways._problems.network import Network, evidence_text, observed_indices
from bothways._problems.structure import ancestral

MOST_WORK_PER_DRAW = 200_000  # In the predictive.


def of_learned(exact: LearnedExact, problem: object, options: CheckOptions) -> TestPlan:
    """Its predictive is a network, so that is tested state by state."""
    if learned_view(exact).has_tied_rows:
        plan = _with_blanks(exact, problem, options)
    else:
        plan = of_conjugate(exact, problem, options)
    aliases, chances = model_names(exact.posterior), cache(lambda: list(_of_new_case(exact)))
    predictive = Assertion(
        "the predictive",
        Part.PREDICTIVE,
        ByDraws(lambda _: chances()),
        required=False,
        variables=tuple(aliases),
    )
    return replace(
        plan,
        assertions=[*(a for a in plan.assertions if a.part != Part.PREDICTIVE), predictive],
        wanted={name: replace(variable, alias=aliases[name]) for name, variable in plan.wanted.items()},
    )


def _with_blanks(exact: LearnedExact, problem: object, options: CheckOptions) -> TestPlan:
    """The rows depend on one another, so draws are held against exact draws of the joint."""
    if learned_view(exact).is_closed_form:
        plan = of_exact(exact, problem, options, built_in=True)
    else:
        plan = _of_numerical(exact, problem, options)
    if not options.about_draws:
        return plan
    joint = of_solution(joint_of(exact), list(exact.posterior), options)
    return replace(plan, assertions=[*plan.assertions, replace(joint, required=False)])


def _of_numerical(exact: LearnedExact, problem: object, options: CheckOptions) -> TestPlan:
    """Its density is the likelihood over the evidence, so a match proves neither that nor any marginal."""
    plan = of_exact(replace(exact, log_evidence=None), problem, options, built_in=True)
    circular = no_test("it was found numerically, and the density check takes it as given")
    left_out = no_test("", against=Witness.ANSWER)
    assertions = [
        *(replace(a, follows_from=()) if a.follows_from else a for a in plan.assertions),
        Assertion("the log evidence", Part.DENSITY, circular, required=False),
        *(Assertion(text.rstrip("."), Part.POSTERIOR, left_out, required=False) for text in exact.untested),
    ]
    try:
        plotted = exact.predictive()
    except TooLarge:
        plotted = None
    return replace(plan, assertions=assertions, problem=plotted)


def _of_new_case(exact: LearnedExact) -> Iterator[Quantities]:
    """P(x | e, D) = E[P(x, e | θ)] / E[P(e | θ)], for each state x of each variable of a new case.

    If that ratio is r, then r + (P(x, e | θ) - r P(e | θ)) / P(e | D) has mean r: a plain average, which
    the judge can test. Its variance is taken from exact draws.
    """
    try:
        answer, examples = exact.predictive(), Draws(examples_of(exact))
        posterior = answer.posterior
    except TooLarge as refusal:
        raise Untestable(str(refusal)) from None
    network = answer.problem
    given = f" | {evidence_text(network)}" if network.evidence else ""
    for name in network.variables:
        if name not in network.evidence:
            ratios = np.array(list(posterior[name].values()))
            values = partial(_linearised, network, name, ratios, math.exp(answer.log_evidence))
            names = [f"predictive P({name}={state}{given})" for state in network.states[name]]
            mcse = standard_errors(answer, name)
            variance = values(examples).var(axis=(0, 1))
            yield Quantities("predictive", names, values, ratios, variance, reference_mcse=mcse)


def _linearised(network: Network, name: str, ratios: np.ndarray, evidence: float, draws: Draws) -> np.ndarray:
    observed, operands = observed_indices(network), []
    letters = {v: opt_einsum.get_symbol(i + 1) for i, v in enumerate(network.variables)}
    relevant = ancestral(network.parents, [name, *observed])
    for v in filter(relevant.__contains__, network.variables):
        family = (*network.parents[v], v)
        table = draws.posterior[v][(..., *(observed.get(member, slice(None)) for member in family))]
        axes = "a" + "".join(letters[member] for member in family if member not in observed)
        operands.append((table.reshape(-1, *table.shape[2:]), axes))
    tables, inputs = zip(*operands, strict=True)
    formula = f"{','.join(inputs)}->a{letters[name]}"
    path, cost = opt_einsum.contract_path(formula, *(table[:1] for table in tables), optimize="greedy")
    if cost.opt_cost > MOST_WORK_PER_DRAW:
        raise Untestable("the network is too wide to sum out at every draw")
    pieces = (
        opt_einsum.contract(formula, *(table[start : start + 500] for table in tables), optimize=path)
        for start in range(0, len(tables[0]), 500)
    )
    joint = np.concatenate(list(pieces)).reshape(*draws.shape, -1)
    return ratios + (joint - ratios * joint.sum(axis=-1, keepdims=True)) / evidence

"""Judging draws that already exist."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bothways._assertions.answers.dispatch import plan_tests, plan_tests_of_answer
from bothways._assertions.density.evidence import of_smc
from bothways._assertions.plan import CheckOptions, TestPlan
from bothways._core.assertion import Assertion, Part, Witness
from bothways._core.errors import listing
from bothways._exact.network.solution import NetworkExact
from bothways._exact.solution import Exact
from bothways._formats.draws.reading import read
from bothways._judge.record import judge
from bothways._pipeline.arguments import checked_limits, chosen_variables, solve_options
from bothways._pipeline.reporting import report_with_plots
from bothways._problems import values
from bothways._problems.bambi import pymc_model_of
from bothways._report.report import Report


def compare(
    problem: Any,
    draws: Any,
    *,
    alpha: float = 0.001,
    tolerance: float = 0.2,
    names: Mapping[str, str] | Sequence[str] | None = None,
    variables: Sequence[str] | None = None,
    log_weights: Any = None,
    burn_in: float | None = None,
    method: str | None = None,
    max_bytes: float | None = None,
    max_seconds: float = 120.0,
) -> Report:
    """Judge any sampler's draws against the exact answer. Nothing is sampled.

    If ``solve`` refuses a PyMC model, the draws are held against its density alone. The verdict is then
    "disagree" or "inconclusive", and the report says why it refused. The log evidence that ``pm.sample_smc``
    reports is judged too.

    Parameters
    ----------
    problem
        A problem, a ``pm.Model`` or a ``Claim``; or an answer from ``solve``, which is not solved again.
    draws
        Files (CmdStan CSV, CODA, a table with a header, or netCDF), an ArviZ container, a DataFrame, an emcee
        sampler, a bare array, or a dict of arrays shaped (chain, draw, ...). Draws of a network's variables
        are state labels or indices.
    alpha
        The highest acceptable chance of a wrong "disagree".
    tolerance
        For "agree", every error must be shown to be under this many posterior sds.
    names
        The model's name for some of the draws' variables or columns, such as ``{"alpha": "w[0]"}``; or a list
        that names the columns of an array or an emcee sampler. For a model's ``variance``, name a column
        ``"sd"`` or ``"precision"``.
    variables
        Judge only these, by the model's names. The report lists what that leaves out.
    log_weights
        The log of each draw's importance weight, up to a constant. By default, weights under their usual
        names are used.
    burn_in
        The number, or the share, of draws to drop from the start of each chain. By default only an emcee
        sampler loses any.
    method, max_bytes, max_seconds
        As in ``solve``. Only a PyMC model takes time enough for ``max_seconds`` to apply. If that is
        refused, the tests by its density get as long again.

    Returns
    -------
    Report
        The verdict and its grounds. It is true only for "agree".

    Raises
    ------
    BothwaysError
        If the draws cannot be read, or lack a variable that the answer needs.

    Examples
    --------
    Two successes in ten trials, under a flat prior, give the posterior Beta(3, 9).

    >>> import numpy as np, bothways as bw
    >>> problem, rng = bw.BetaBinomial(2, 10), np.random.default_rng(1)
    >>> print(bw.compare(problem, {"p": rng.beta(3, 9, (4, 1000))}).verdict)
    agree
    >>> print(bw.compare(problem, {"p": rng.beta(2, 8, (4, 1000))}).verdict)
    disagree
    """
    limits = checked_limits(alpha, tolerance)
    if isinstance(variables, str):
        variables = [variables]
    elif isinstance(variables, Iterable):
        variables = list(variables)
    options = CheckOptions(
        foreign=True,
        runs_model=False,
        solve_options=solve_options(method, max_bytes),
        max_seconds=values.limit("max_seconds", max_seconds),
        variables=variables if isinstance(variables, list) else None,
    )
    if isinstance(problem, Exact | NetworkExact):
        plan = plan_tests_of_answer(problem, options)
    else:
        plan = plan_tests(pymc_model_of(problem), options)
    plan = plan.only(lambda assertion: assertion.test.against != Witness.MODEL, "use check")
    notes = []
    if variables is not None:
        unobserved = [name for name, variable in plan.wanted.items() if variable.observed is None]
        chosen = chosen_variables(variables, unobserved)
        plan = _restricted(plan, chosen)
        notes.append(f"Only these variables were judged: {listing(chosen)}.")
    loaded = read(
        draws, plan.wanted, coords=plan.coords, names=names, log_weights=log_weights, burn_in=burn_in
    )
    loaded = replace(loaded, notes=(*notes, *loaded.notes))
    # Whoever hands in no new observations of a variable is not asking about them.
    plan = plan.only(
        lambda assertion: set(assertion.predicted) <= set(loaded.predicted), "the draws have none"
    )
    if loaded.evidence and plan.log_evidence and variables is None:
        plan = replace(plan, assertions=[*plan.assertions, of_smc(loaded.evidence, plan.log_evidence)])
    return report_with_plots(plan, judge(plan.assertions, loaded, **limits), limits)


def _restricted(plan: TestPlan, chosen: Sequence[str]) -> TestPlan:
    """Return the plan that tests only what is said of some variables. The others need not be in the draws."""

    def is_about_them(assertion: Assertion) -> bool:
        if assertion.variables or assertion.part == Part.CHAINS or assertion.test.against != Witness.DRAWS:
            return set(assertion.variables) <= set(chosen)
        # One that names no variable is about all the new observations, or else about all the others.
        is_predictive = assertion.part == Part.PREDICTIVE
        subjects = [name for name, variable in plan.wanted.items() if variable.predicted == is_predictive]
        return set(subjects) <= set(chosen)

    wanted = {}
    for name, variable in plan.wanted.items():
        if name in chosen:
            wanted[name] = replace(variable, required=True)
        else:
            wanted[name] = replace(variable, required=False, shape=None)
    return replace(
        plan.only(is_about_them, "not among the variables chosen"),
        wanted=wanted,
        marginals={name: marginal for name, marginal in plan.marginals.items() if name in chosen},
    )

"""What every method must do. A new one needs an example here, whose evidence is known in another way."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, special, stats

from bothways._exact.graph import planner
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.methods import (
    chain,
    conjugate,
    elimination,
    enumeration,
    gaussian,
    grouped,
    importance,
    lattice,
    line,
)
from bothways._exact.graph.model.ranges import first_states
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.posterior.marginals import FirstLevel

from specimens.solver.graphs import reading_of

Y, OTHER_Y = np.array([2.0, 0.0, 3.0]), np.array([1.0, 1.0, 0.0])
DRAWS = 20_000


def normal_means(y):
    pm.Normal("y", pm.Normal("x", pm.Normal("centre"), 2, shape=3), 1, observed=pm.Data("data", y))
    return stats.multivariate_normal(cov=5 * np.eye(3) + 1).logpdf(y)


def poisson_rates(y):
    pm.Poisson("y", pm.Gamma("x", 2, 3, shape=3), observed=pm.Data("data", y))
    return stats.nbinom.logpmf(y, 2, 0.75).sum()


def linked_labels(y):
    x = pm.Bernoulli("x", 0.3, shape=3)
    pm.Normal("y", x + x[[1, 2, 0]], 1, observed=pm.Data("data", y))
    cases = np.indices((2, 2, 2)).reshape(3, -1).T
    logs = stats.bernoulli.logpmf(cases, 0.3) + stats.norm.logpdf(y, cases + cases[:, [1, 2, 0]])
    return special.logsumexp(logs.sum(axis=1))


def laplace_evidence(y):
    def density(x):
        return stats.norm.pdf(x) * stats.laplace.pdf(y, x).prod()

    return np.log(integrate.quad(density, -9, 9, points=np.ravel(y), epsabs=0, epsrel=1e-11)[0])


def laplace_location(y):
    pm.Laplace("y", pm.Normal("x"), 1, observed=pm.Data("data", y))
    return laplace_evidence(y)


def sum_of_gumbels(y):
    """The difference of two standard Gumbel variables is logistic."""
    x = pm.Gumbel("x", 0, 1, shape=2)
    pm.Normal("y", x[0] - x[1], 2, observed=pm.Data("data", y))
    return np.log(
        integrate.quad(lambda d: stats.logistic.pdf(d) * stats.norm.pdf(y, d, 2).prod(), -15, 15)[0]
    )


def laplace_locations(y):
    pm.Laplace("y", pm.Normal("x", shape=3), 1, observed=pm.Data("data", y))
    return sum(map(laplace_evidence, y))


def two_sums_of_gumbels(y):
    x, data = pm.Gumbel("x", 0, 1, shape=4), pm.Data("data", y)
    pm.Normal("y", x[0] - x[1], 2, observed=data)
    pm.Potential("again", pm.logp(pm.Normal.dist(x[2] - x[3], 2), data))
    once = integrate.quad(lambda d: stats.logistic.pdf(d) * stats.norm.pdf(y, d, 2).prod(), -15, 15)[0]
    return 2 * np.log(once)


def random_walk(y):
    x = pm.GaussianRandomWalk("x", sigma=1, init_dist=pm.Normal.dist(), shape=3)
    pm.Normal("y", x, 2, observed=pm.Data("data", y))
    return stats.multivariate_normal(cov=np.minimum.outer([1, 2, 3], [1, 2, 3]) + 4 * np.eye(3)).logpdf(y)


EXAMPLES = {
    chain.match: random_walk,
    grouped.match: laplace_locations,
    gaussian.match: normal_means,
    conjugate.match: poisson_rates,
    elimination.match: linked_labels,
    enumeration.match: linked_labels,
    line.match: laplace_location,
    lattice.match: sum_of_gumbels,
    importance.match: two_sums_of_gumbels,
}
METHODS = (*planner.CLOSED_FORMS, *planner.INNER_QUADRATURE, *planner.TABULATING)
# This offers the same step as importance.match does, sooner.
METHODS = tuple(each for each in METHODS if each is not importance.match_dear)


def name_of(match):
    return match.__module__.split("methods.")[1].split(".")[0]


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def example(match, y=Y):
    """Return a method's example as it is read, its graph, and its log evidence."""
    with pm.Model() as model:
        log_evidence = EXAMPLES[match](y)
    reading = reading_of(model)
    graph = reading.at()
    return reading, replace(graph, states=first_states(graph, reading.budget)), log_evidence


@pytest.fixture(scope="module", params=METHODS, ids=name_of)
def solved(request):
    with np.errstate(all="ignore"):
        reading, graph, log_evidence = example(request.param)
        step = request.param(graph, reading.budget)
        marginals = FirstLevel(Posterior(graph, [step], reading.budget)).refined()
        draws = marginals.posterior.draw(DRAWS, np.random.default_rng(0))
    return step, marginals, draws, log_evidence


def test_it_leaves_a_factor_of_what_remains_and_nothing_else(solved):
    step, *_ = solved
    rest = step.graph.after(step.variables, step.left)
    assert step.used == step.graph.touching(step.variables) and step.left in rest.factors
    assert not rest.variables and not step.touches(*(factor.node for factor in rest.factors))
    assert step.cost.work > 0 and step.cost.width > 0


def test_its_integral_is_the_evidence(solved):
    _, marginals, _, log_evidence = solved
    assert abs(marginals.posterior.log_evidence - log_evidence) <= marginals.log_evidence_error + 1e-8


def test_its_density_is_the_factors_less_their_integral(solved):
    step, marginals, draws, log_evidence = solved
    factors = nodes.total(nodes.Program(factor.node for factor in step.graph.factors)(draws))[:, 0]
    logs, *_ = marginals.posterior.log_densities(draws, DRAWS)
    np.testing.assert_allclose(
        logs[step], factors - log_evidence, atol=1e-6 + step.is_random * marginals.log_evidence_error
    )


def test_its_draws_follow_its_marginals(solved):
    _, marginals, draws, _ = solved
    rng = np.random.default_rng(1)
    for name, variable in marginals.variables.items():
        law, values = marginals.laws[name], draws[variable.value][:, 0]
        assert variable.is_discrete or len(np.unique(values)) == values.size
        jitter = rng.random(values.shape) * law.pmf(values) if variable.is_discrete else 0
        for column in (law.cdf(values) - jitter).reshape(DRAWS, -1).T:
            assert stats.kstest(column, "uniform").pvalue > 1e-4


def test_its_draws_are_independent_and_repeatable(solved):
    step, marginals, draws, _ = solved
    again = marginals.posterior.draw(DRAWS, np.random.default_rng(0))
    for variable in step.variables:
        first = nodes.flat(draws[variable.value])[:, 0, 0]
        assert np.array_equal(again[variable.value], draws[variable.value])
        assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 4 / np.sqrt(DRAWS)


def test_its_typical_values_are_likely(solved):
    step, marginals, draws, _ = solved
    posterior = marginals.posterior
    typical = posterior.log_densities(posterior.completed(posterior.root(step).typical), 1)[0][step]
    assert typical >= np.median(posterior.log_densities(draws, DRAWS)[0][step])


def test_a_function_of_two_elements_has_the_mean_of_its_draws(solved):
    step, marginals, draws, _ = solved
    if step.method == "grid filter":
        pytest.skip("it gives the law of one element at a time")
    x = marginals.variables["x"].value
    first, last = (nodes.take(x, np.array(i)) for i in (0, x.size - 1))
    product = nodes.elementwise("mul", first, nodes.elementwise("add", last, nodes.constant(1.0)))
    graph = replace(step.graph, deterministics={"product": product})
    law = FirstLevel(Posterior(graph, [step], step.budget)).refined().with_the_rest().laws["product"]
    drawn = nodes.Program([product])(draws)[0]
    assert abs(drawn.mean() - law.mean()) < 4 * law.std() / np.sqrt(DRAWS)


@pytest.mark.parametrize("match", METHODS, ids=name_of)
def test_it_takes_no_variable_that_is_held(match):
    reading, graph, _ = example(match)
    assert match(replace(graph, held=frozenset(graph.variables)), reading.budget) is None


@pytest.mark.parametrize("match", METHODS, ids=name_of)
def test_its_plan_runs_on_other_data(match):
    reading, graph, _ = example(match)
    step = match(graph, reading.budget)
    plan = planner.Plan((planner.Choice(match, step.method, tuple(step.names)),))
    other = reading.at({"data": OTHER_Y})
    other = replace(other, states=first_states(other, reading.budget))
    marginals = FirstLevel(Posterior(other, plan.steps(other, reading.budget), reading.budget)).refined()
    assert marginals.posterior.log_evidence == pytest.approx(
        example(match, OTHER_Y)[2], abs=1e-6 + step.is_random * marginals.log_evidence_error
    )


@pytest.mark.parametrize("match", [*planner.CLOSED_FORMS, enumeration.match], ids=name_of)
def test_one_step_serves_a_batch_of_data_sets(match):
    """The data are left as an input, so they are given at each point, as the remaining variables are."""
    reading, bound, first = example(match)
    supports = {variable.name: variable.support for variable in bound.variables}
    variables = tuple(replace(v, support=supports[v.name]) for v in reading.graph.variables)
    graph = replace(reading.graph, variables=variables, starts=bound.starts)
    graph = replace(graph, states=first_states(graph, reading.budget))
    step = match(graph, reading.budget)
    rest = graph.after(step.variables, step.left)
    values = {graph.data["data"]: np.array([Y, OTHER_Y])[:, None], **Resolution().values}
    logs = nodes.total(nodes.Program(factor.node for factor in rest.factors)(values))[:, 0]
    np.testing.assert_allclose(logs, [first, example(match, OTHER_Y)[2]], atol=1e-9)

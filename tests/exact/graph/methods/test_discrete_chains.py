"""Long discrete chains against the plain forward-backward recursions."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, special, stats

import bothways as bw
from bothways._exact.graph.expr.nodes import Program
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.methods.elimination import match, tree
from bothways._exact.graph.model.ranges import first_states

from specimens.solver.graphs import factor_graph

FIXED = Resolution().values
MOVES = np.array([[0.8, 0.2], [0.3, 0.7]])
READINGS = np.array([0.1, -0.3, 1.2, 0.9, 1.4, 0.2, 0.8, -0.1, 0.0, 1.1])
EMISSIONS = stats.norm.logpdf(READINGS[:, None], [0, 1], 0.6)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def forward_backward(singles, pairs):
    """Return the log total, and the laws of each state and each pair, from logs shaped (step, states...)."""
    pairs = np.broadcast_to(pairs, (len(singles) - 1, *pairs.shape[-2:]))
    before, after = singles.copy(), np.zeros(singles.shape)
    for t, pair in enumerate(pairs):
        before[t + 1] += np.logaddexp.reduce(before[t][:, None] + pair, axis=0)
    for t in reversed(range(len(pairs))):
        after[t] = np.logaddexp.reduce(pairs[t] + singles[t + 1] + after[t + 1], axis=1)
    total = special.logsumexp(before[-1])
    joint = before[:-1, :, None] + pairs + (singles + after)[1:, None]
    return total, np.exp(before + after - total), np.exp(joint - total)


def step_of(model):
    graph, budget = factor_graph(model)
    return match(replace(graph, states=first_states(graph, budget)), budget)


def marginals_of(step):
    return Program([step.law(step.variables[0].value).probabilities])(FIXED)[0][0, 0]


def random_chain(length, size, spread):
    """Return a step for a chain whose tables change with time and forbid some moves, and those tables."""
    rng = np.random.default_rng(length)
    singles, pairs = spread * rng.normal(size=(length, size)), rng.normal(size=(length - 1, size, size))
    pairs[(rng.random(pairs.shape) < 0.2) & ~np.eye(size, dtype=bool)] = -np.inf
    with pm.Model() as model:
        z = pm.Categorical("z", np.full(size, 1 / size), shape=length)
        pm.Potential("singles", pt.constant(singles + np.log(size))[np.arange(length), z])
        pm.Potential("pairs", pt.constant(pairs)[np.arange(length - 1), z[:-1], z[1:]])
    return step_of(model), singles, pairs


@pytest.mark.parametrize(
    ("length", "size", "spread"), [(2000, 2, 1), (777, 3, 1), (300, 3, 400), (50, 12, 1)]
)
def test_the_total_the_marginals_and_the_density(length, size, spread):
    """At a spread of 400, scaled tables would underflow."""
    step, singles, pairs = random_chain(length, size, spread)
    total, laws, _ = forward_backward(singles, pairs)
    conditional = step.condition(FIXED, 1)
    np.testing.assert_allclose(conditional.log_normaliser, total, rtol=1e-12)
    np.testing.assert_allclose(marginals_of(step), laws, rtol=1e-8, atol=1e-200)
    drawn = conditional.sample(np.random.default_rng(0), 5)
    paths, times = drawn[step.variables[0].value][0], np.arange(length)
    logs = singles[times, paths].sum(axis=1) + pairs[times[:-1], paths[:, :-1], paths[:, 1:]].sum(axis=1)
    np.testing.assert_allclose(conditional.log_density(drawn)[0], logs - total, atol=1e-8)
    assert step.cost.calls < 1000


def test_draws_and_joint_laws_of_neighbours():
    step, singles, pairs = random_chain(200, 3, 1)
    joint, z, count = forward_backward(singles, pairs)[2].reshape(-1, 9), step.variables[0].value, 4000
    conditional = step.condition(FIXED, 1)
    for t in (0, 63, 198):
        logs = conditional.log_probabilities((z,), np.array([t, t + 1]))
        np.testing.assert_allclose(np.exp(logs[0]), joint[t], rtol=1e-9)
    paths = conditional.sample(np.random.default_rng(0), count)[z][0]
    counts = ((3 * paths[:, :-1] + paths[:, 1:])[..., None] == np.arange(9)).sum(axis=0)
    law = stats.binom(count, joint)
    assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > 1e-4 / counts.size


def test_a_state_that_is_faint_for_long_is_not_lost():
    """No move is allowed. The first half favours one state by 2,000 nats, and the second half the other."""
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=2000)
        pm.Potential("moves", pt.switch(pt.eq(z[1:], z[:-1]), 0, -np.inf))
        pm.Potential("pull", z * np.repeat([2.0, -2.0], 1000))
    np.testing.assert_allclose(marginals_of(step_of(model)), 0.5, rtol=1e-9)


def second_order(z, rng):
    return pt.constant(rng.normal(size=(2, 2, 2)))[z[:-2], z[1:-1], z[2:]]


def panel(z, rng):
    rows = z.reshape((3, -1))
    return pt.constant(rng.normal(size=(3, 2, 2)))[np.arange(3)[:, None], rows[:, :-1], rows[:, 1:]]


def ring_with_a_hub(z, rng):
    return pt.constant(rng.normal(size=(2, 2, 2)))[z[0], z[1:], pt.roll(z[1:], 1)]


def multiples_of_sums(z, rng):
    return 0.3 * (z * rng.normal(size=300)).sum() - pt.constant(0.7) * pt.eq(z[1:], z[:-1]).sum() - 2


@pytest.mark.parametrize("terms", [second_order, panel, ring_with_a_hub, multiples_of_sums])
def test_halving_agrees_with_the_order_from_one_end(terms, monkeypatch):
    with pm.Model() as model:
        pm.Potential("terms", terms(pm.Bernoulli("z", 0.4, shape=300), np.random.default_rng(0)))
    halved = step_of(model)
    monkeypatch.setattr(tree, "LOW_HEIGHT", np.inf)
    plain = step_of(model)
    assert halved.cost.calls < plain.cost.calls / 2
    np.testing.assert_allclose(marginals_of(halved), marginals_of(plain), rtol=1e-10)
    conditional = halved.condition(FIXED, 1)
    np.testing.assert_allclose(conditional.log_normaliser, plain.condition(FIXED, 1).log_normaliser)
    drawn = conditional.sample(np.random.default_rng(0), 3)
    logs = sum(x.reshape(x.shape[1], -1).sum(axis=1) for x in Program(f.node for f in halved.used)(drawn))
    np.testing.assert_allclose((conditional.log_density(drawn) + conditional.log_normaliser)[0], logs)


def custom_chain(moves):
    def logp(z, flat):
        steps = pt.log(flat.reshape((2, 2))[z[:-1], z[1:]]).sum()
        return pt.switch(pt.all((z >= 0) & (z < 2)), steps - np.log(2), -np.inf)

    options = {"signature": "(k)->()", "dtype": "int64", "shape": 10, "initval": np.zeros(10, int)}
    return pm.CustomDist("z", moves.ravel(), logp=logp, **options)


def extras_chain(moves):
    chain = pytest.importorskip("pymc_extras").distributions.DiscreteMarkovChain
    return chain("z", P=moves, init_dist=pm.Categorical.dist([0.5, 0.5]), shape=10)


@pytest.mark.parametrize("chain", [custom_chain, extras_chain])
def test_a_chain_as_one_distribution(chain):
    def given(leave):
        total, laws, _ = forward_backward(EMISSIONS, np.log([[1 - leave, leave], MOVES[1]]))
        return np.exp(total) / 2 * np.append(1, laws[:, 1])

    with pm.Model() as model:
        leave = pm.Uniform("leave")
        pm.Normal("y", chain(pt.stack([pt.stack([1 - leave, leave]), MOVES[1]])), 0.6, observed=READINGS)
    exact, (evidence, *moments) = bw.solve(model), integrate.quad_vec(given, 0, 1, epsrel=1e-10)[0]
    assert exact.methods["z"] == "summed out"
    assert exact.log_evidence == pytest.approx(np.log(evidence), abs=1e-7)
    assert exact.posterior["z"].mean() == pytest.approx(np.array(moments) / evidence, abs=1e-7)


@pytest.mark.parametrize(
    ("logp", "low", "high"),
    [
        (lambda z: pt.switch((z < 0) | (z >= 3), -np.inf, 0.0), 0, 2),
        (lambda z: pt.switch(~(z <= -1.5), pt.switch(pt.gt(2.5, z), 0.0, -np.inf), -np.inf).sum() + 1, -1, 2),
        (lambda z: pm.distributions.dist_math.check_parameters(0.0 * z, z > 0, z <= [4, 7]), 1, [4, 7]),
        (lambda z: pt.switch(z[1] >= 0, 0.0, -np.inf), [-np.inf, 0], np.inf),
        (lambda z: pt.switch((z >= 0) | (z <= -5), 0.0, -np.inf), -np.inf, np.inf),
        (lambda z: pt.switch((z >= 0) & (z <= 5), -np.inf, 0.0), -np.inf, np.inf),
        (lambda z: pt.switch(pt.any(z >= 0), 0.0, -np.inf), -np.inf, np.inf),
        (lambda z: pt.switch(z >= 0, 0.0, -1e6), -np.inf, np.inf),
        (lambda z: pt.switch(z < 9, pt.switch(z >= 0, 0.0, -np.inf), 0.0), -np.inf, np.inf),
    ],
)
def test_limits_are_claimed_only_where_a_factor_proves_them(logp, low, high):
    with pm.Model() as model:
        pm.CustomDist("z", logp=logp, dtype="int64", shape=2, initval=np.ones(2, int))
    support = factor_graph(model)[0].variables[0].support
    np.testing.assert_array_equal([support.low, support.high], [np.full(2, low), np.full(2, high)])

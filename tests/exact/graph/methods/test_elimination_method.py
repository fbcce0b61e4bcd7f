"""Elimination against a plain sum over every joint state."""

import itertools
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from bothways._exact.graph.budget import Budget, OverBudget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Program
from bothways._exact.graph.grids import Resolution
from bothways._exact.graph.methods.elimination import forward, match, tree
from bothways._exact.graph.model.factor_graph import Factor, FactorGraph, GraphVariable, Role, States, Support

from specimens.solver.graphs import factor_graph

BUDGET = Budget(2e9, 60)
FIXED = Resolution().values


def variable(name, shape=(), *, is_integer=True):
    node = Node("input", (), shape, is_integer=is_integer)
    return GraphVariable(name, node, node, node, Support(np.full(shape, -np.inf), np.full(shape, np.inf)))


def graph_of(states, factors, others=()):
    return FactorGraph(
        (*states, *others),
        tuple(Factor(node, "factor", Role.POTENTIAL) for node in factors),
        states={v: States(np.array(values), np.zeros(len(values), bool)) for v, values in states.items()},
    )


def apply(function, *arguments, is_integer=False):
    return nodes.elementwise("custom", *arguments, kernel=function, is_integer=is_integer)


def times(node, numbers):
    numbers = nodes.constant(numbers)
    return nodes.elementwise("mul", node, numbers, is_integer=node.is_integer and numbers.is_integer)


def chain_of(z, strength):
    positions = np.arange(z.value.size)
    earlier, later = nodes.take(z.value, positions[:-1]), nodes.take(z.value, positions[1:])
    return apply(lambda a, b: strength * (a == b), earlier, later)


def random_factor(rng, pool, x):
    """Rows that each depend on up to three elements, with some impossible entries."""
    rows, arity = rng.integers(1, 5), rng.choice([1, 1, 2, 2, 3])
    members = []
    for source in rng.choice(pool, arity):
        members.append(nodes.take(source, rng.integers(source.size, size=rows)))
    weights, holes = rng.normal(size=arity), rng.choice([0, 0.03, 0.2])

    def kernel(phase, scale, *states):
        wave = np.sin(phase + sum(w * s for w, s in zip(weights, states, strict=True)))
        return np.where(np.sin(1e3 * wave) > np.cos(np.pi * holes), -np.inf, 2 * wave * scale)

    return apply(
        kernel, nodes.constant(rng.normal(size=rows)), rng.choice([x, nodes.constant(1.0)]), *members
    )


def random_case(seed):
    """Return a graph, its discrete variables, and three points of its continuous one."""
    rng = np.random.default_rng(seed)
    shapes = [[(), (2,), (2, 2)], [(3,), (3,)], [(6,)], [(), (), ()]][seed % 4]
    states = {
        variable(f"z{i}", shape): np.sort(rng.choice(np.arange(-3, 9), rng.integers(1, 4), replace=False))
        for i, shape in enumerate(shapes)
    }
    x = variable("x", is_integer=False)
    factors = [random_factor(rng, [v.value for v in states], x.value) for _ in range(rng.integers(1, 5))]
    return graph_of(states, factors, [x]), states, {x.value: rng.normal(size=(3, 1)), **FIXED}


def every_state(states):
    """Return values shaped (1, joint state, ...)."""
    choices = [values for v, values in states.items() for _ in range(v.value.size)]
    return nodes.split_vectors([v.value for v in states], np.array([list(itertools.product(*choices))]))


def brute_force(graph, values, grid):
    """Return the log density of each joint state, shaped (point, joint state)."""
    total = nodes.total(Program([factor.node for factor in graph.factors])({**values, **grid}))
    return np.broadcast_to(total, (3, next(iter(grid.values())).shape[1]))


def possible_case(seed):
    """Return the first case, from a seed on, that has a posterior, with its probabilities by brute force."""
    graph, states, values = random_case(seed)
    grid = every_state(states)
    logs = brute_force(graph, values, grid)
    if not np.isfinite(logs).any():
        return possible_case(seed + 1000)
    return match(graph, BUDGET), states, values, grid, special.softmax(logs, axis=1)


def table_of(step, node, values=FIXED):
    law = step.law(node)
    return law.states.values, Program([law.probabilities])(values)[0][:, 0]


@pytest.fixture(autouse=True)
def _as_if_large(request, monkeypatch):
    """One seed in three is summed as a large model would be: by halving, and with scaled tables."""
    if "seed" in request.fixturenames and request.getfixturevalue("seed") % 3 == 1:
        monkeypatch.setattr(tree, "_greedy_order", lambda graph, _: tree._halving_order(graph))
        monkeypatch.setattr(forward, "MIN_SCALED_ENTRIES", 0)


@pytest.mark.parametrize("seed", range(60))
def test_the_factor_that_is_left_is_the_plain_sum(seed):
    graph, states, values = random_case(seed)
    step = match(graph, BUDGET)
    expected = special.logsumexp(brute_force(graph, values, every_state(states)), axis=1)
    assert set(step.variables) == set(states)
    left = Program([step.left.node])(values)[0]
    np.testing.assert_allclose(np.broadcast_to(left.ravel(), 3), expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_densities_and_joint_laws_are_the_plain_ones(seed):
    step, states, values, grid, probabilities = possible_case(seed)
    conditional = step.condition(values, 3)
    np.testing.assert_allclose(np.exp(conditional.log_density(grid)), probabilities, rtol=1e-10)
    assert np.isfinite(conditional.log_density(conditional.typical)).all()

    sources = tuple(v.value for v in reversed(states))
    columns = np.concatenate([nodes.flat(grid[source])[0] for source in sources], axis=1)
    choices = [states[v] for v in reversed(states) for _ in range(v.value.size)]
    chosen = np.sort(np.random.default_rng(seed).choice(len(choices), 1 + seed % 3, replace=False))
    expected = [
        probabilities[:, (columns[:, chosen] == state).all(axis=1)].sum(axis=1)
        for state in itertools.product(*(choices[i] for i in chosen))
    ]
    joint = np.exp(conditional.log_probabilities(sources, chosen))
    np.testing.assert_allclose(joint, np.transpose(expected), rtol=1e-10)


@pytest.mark.parametrize("seed", range(40))
def test_laws_of_elements_and_totals_are_the_plain_ones(seed):
    """With no absolute tolerance, an impossible value must get exactly zero."""
    step, states, values, grid, probabilities = possible_case(seed)
    last, joined = list(states)[-1].value, nodes.join([v.value for v in states])
    is_above = apply(
        np.greater, nodes.reshape(joined, (joined.size, 1)), nodes.constant([0, 3]), is_integer=True
    )
    asked = [
        last,
        nodes.take(last, np.array([last.size - 1, 0, 0])),
        nodes.reduction("sum", times(joined, np.arange(joined.size) - 2)),
        nodes.reduction("sum", is_above, [0]),
        times(nodes.reduction("sum", nodes.take(is_above, np.arange(joined.size) * 2)), 1 / 7),
    ]
    for node in asked:
        if step.law(node) is None:
            assert node is asked[-1] and np.ptp(Program([node])(grid)[0]) == 0
            continue
        lattice, table = table_of(step, node, values)
        is_equal = np.abs(Program([node])(grid)[0][0][..., None] - lattice) < 1e-12
        expected = np.tensordot(probabilities, is_equal, 1)
        np.testing.assert_allclose(np.broadcast_to(table, expected.shape), expected, rtol=1e-10)
        np.testing.assert_allclose(table.sum(axis=-1), 1)


@pytest.mark.parametrize("seed", range(20))
def test_draws_follow_the_joint_law(seed):
    step, states, values, _, probabilities = possible_case(seed)
    count = 20_000
    drawn = step.condition(values, 3).sample(np.random.default_rng(seed), count)
    number = np.zeros((3, count), int)
    for v, options in states.items():
        assert drawn[v.value].shape == (3, count, *v.value.shape)
        for column in np.moveaxis(nodes.flat(drawn[v.value]), 2, 0):
            number = number * len(options) + np.searchsorted(options, column)
    counts = np.array([np.bincount(row, minlength=probabilities.shape[1]) for row in number])
    law = stats.binom(count, probabilities)
    assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > 1e-4 / 20 / counts.size


def test_draws_of_many_states_avoid_the_impossible_ones():
    z = variable("z")
    step = match(
        graph_of({z: range(37)}, [apply(lambda z: np.where(z % 3 == 1, 0, -np.inf), z.value)]), BUDGET
    )
    drawn = step.condition(FIXED, 1).sample(np.random.default_rng(0), 2000)[z.value]
    assert np.unique(drawn).tolist() == list(range(1, 37, 3))


def test_the_typical_state_is_possible_where_the_likeliest_of_each_element_is_not():
    z = variable("z", (3,))
    just_one = apply(lambda total: np.where(total == 1, 0, -np.inf), nodes.reduction("sum", z.value))
    assert match(graph_of({z: [0, 1]}, [just_one]), BUDGET).condition(FIXED, 1).typical[z.value].sum() == 1


def test_a_value_that_is_no_state_has_no_mass():
    z = variable("z")
    conditional = match(graph_of({z: [0, 2]}, []), BUDGET).condition(FIXED, 1)
    density = np.exp(conditional.log_density({z.value: np.array([[-1, 0, 1, 2, 3]])}))
    np.testing.assert_allclose(density, [[0, 0.5, 0, 0.5, 0]])


@pytest.mark.parametrize("undefined", [np.nan, np.inf])
@pytest.mark.parametrize("is_linked", [False, True])
@pytest.mark.parametrize(("penalty", "is_defined"), [(-np.inf, True), (-1e200, False), (0.0, False)])
def test_an_undefined_state_spoils_the_sum_unless_it_is_impossible(undefined, is_linked, penalty, is_defined):
    z = variable("z", (2,))
    factors = [apply(lambda z, at=at: np.where(z == 2, at, 0.0), z.value) for at in (undefined, penalty)]
    step = match(graph_of({z: [0, 1, 2]}, factors + [chain_of(z, 0.0)] * is_linked), BUDGET)
    np.testing.assert_allclose(step.condition(FIXED, 1).log_normaliser, np.log(4) if is_defined else np.nan)


@pytest.mark.parametrize(("length", "size"), [(400, 3), (3, 300)])
def test_a_chain_matches_its_closed_form(length, size):
    z, strength = variable("z", (length,)), 0.7
    step = match(graph_of({z: range(size)}, [chain_of(z, strength)]), BUDGET)
    expected = np.log(size) + (length - 1) * np.log(np.exp(strength) + size - 1)
    np.testing.assert_allclose(step.condition(FIXED, 1).log_normaliser, expected)


def test_a_total_keeps_the_digits_of_its_tails():
    z = variable("z", (300,))
    step = match(graph_of({z: [0, 1]}, [times(z.value, special.logit(0.3))]), BUDGET)
    mean = nodes.elementwise("truediv", nodes.reduction("sum", z.value), nodes.constant(300))
    lattice, table = table_of(step, mean)
    np.testing.assert_array_equal(lattice, np.arange(301) / 300)
    np.testing.assert_allclose(table[0], stats.binom.pmf(np.arange(301), 300, 0.3), rtol=1e-9)


def test_no_law_is_given_for_what_is_not_a_whole_total():
    z, x = variable("z", (3,)), variable("x", is_integer=False)
    graph = graph_of({z: [0, 1]}, [], [x])
    step, total = match(graph, BUDGET), nodes.reduction("sum", z.value)
    assert step.law(total) is not None
    assert step.law(nodes.elementwise("mul", total, total)) is None
    assert step.law(nodes.elementwise("add", total, x.value)) is None
    assert step.law(nodes.reduction("sum", times(z.value, [1, np.pi, 2]))) is None
    cut_off = match(replace(graph, states={z: States(np.arange(2), np.array([False, True]))}), BUDGET)
    assert cut_off.law(total) is None
    assert cut_off.law(z.value).states.is_rim.tolist() == [False, True]


@pytest.mark.parametrize("size", [30, 64, 200])
def test_a_factor_of_too_many_elements_leaves_their_variable(size):
    z, k = variable("z", (size,)), variable("k")
    factor = apply(np.multiply, nodes.reduction("sum", z.value), k.value)
    assert match(graph_of({z: [0, 1]}, [apply(np.sqrt, nodes.reduction("sum", z.value))]), BUDGET) is None
    assert match(graph_of({z: [0, 1], k: [0, 1]}, [factor]), BUDGET).variables == (k,)


def test_elements_with_one_state_link_nothing():
    z = variable("z", (100,))
    step = match(graph_of({z: [2]}, [apply(np.abs, nodes.reduction("sum", z.value))]), BUDGET)
    assert step.condition(FIXED, 1).log_normaliser == 200


def test_a_variable_with_no_elements_adds_nothing():
    z = variable("z", (0,))
    conditional = match(graph_of({z: [0, 1]}, [times(z.value, 2.0)]), BUDGET).condition(FIXED, 1)
    drawn = conditional.sample(np.random.default_rng(0), 5)
    assert conditional.log_normaliser == 0
    assert drawn[z.value].shape == (1, 5, 0)
    assert (conditional.log_density(drawn) == 0).all()


def test_a_wide_grid_is_declined():
    z = variable("z", (30, 30))
    at = nodes.positions(z.value)
    pairs = [(at[1:], at[:-1]), (at[:, 1:], at[:, :-1])]
    factors = [apply(np.multiply, nodes.take(z.value, a), nodes.take(z.value, b)) for a, b in pairs]
    assert match(graph_of({z: [0, 1]}, factors), BUDGET) is None


def test_too_many_points_are_refused_before_allocating():
    z = variable("z", (100,))
    with pytest.raises(OverBudget, match="summing out z"):
        match(graph_of({z: [0, 1]}, []), BUDGET).condition(FIXED, 10**9)


@pytest.mark.parametrize("seed", range(24))
def test_a_sum_stacks_on_the_factor_that_another_left(seed):
    graph, states, values = random_case(seed)
    first = match(replace(graph, held=frozenset(list(states)[1:])), BUDGET)
    rest = graph.after(first.variables, first.left)
    if second := match(rest, BUDGET):
        rest = rest.after(second.variables, second.left)
    total = nodes.total(Program([factor.node for factor in rest.factors])(values))
    expected = special.logsumexp(brute_force(graph, values, every_state(states)), axis=1)
    np.testing.assert_allclose(np.broadcast_to(total.ravel(), 3), expected, atol=1e-12)


def test_a_hidden_chain_written_in_pymc_sums_as_its_own_density_does():
    moves, readings = np.array([[0.9, 0.1, 0.0], [0.2, 0.5, 0.3], [0.1, 0.1, 0.8]]), [0.3, 1.2, 2.4, 1.9]
    with pm.Model() as model:
        first = pm.Categorical("first", [0.5, 0.3, 0.2])
        z = pm.Categorical("z", np.full(3, 1 / 3), shape=3)
        path = pt.concatenate([first[None], z])
        pm.Potential("moves", pt.log(pt.constant(moves)[path[:-1], path[1:]]))
        pm.Normal("y", path, 0.7, observed=readings)
    graph, budget = factor_graph(model)
    graph = replace(graph, states=dict.fromkeys(graph.variables, States(np.arange(3), np.zeros(3, bool))))
    logp = model.compile_logp(mode="FAST_COMPILE")
    with np.errstate(divide="ignore"):
        logs = [logp({"first": a, "z": np.array(b)}) for a, *b in itertools.product(range(3), repeat=4)]
    step = match(graph, budget)
    assert step.is_root
    np.testing.assert_allclose(step.condition(FIXED, 1).log_normaliser, special.logsumexp(logs))

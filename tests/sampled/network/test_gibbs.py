"""The blocked Gibbs kernel. It takes its randomness as uniforms, so its moves can be read off exactly."""

import json
import math
from itertools import product

import numpy as np
import pytest

import bothways as bw
from bothways._sampled.network import kernel
from bothways._sampled.network import plan as planning
from bothways._sampled.network.blocks import Blocker
from bothways._sampled.network.kernel import compiled
from bothways._sampled.network.plan import SweepPlan
from bothways._sampled.network.posterior import posterior_of
from bothways._sampled.network.starts import Starts

from specimens.problems import ASIA, FRED, grid_network, random_network

BELOW_ONE = 1 - 2**-53


def outcomes(plan, start):
    """The probability of each state after one sweep.

    Each uniform picks one variable's state, by intervals. Bisection finds the ends of those intervals.
    """
    plan.prepare(math.inf)
    steps = np.concatenate([plan.sweep, plan._forward])
    drawn = steps[steps[:, kernel.ACTION] != kernel.SUM_OUT, kernel.VARIABLE]

    def run(uniforms):
        state, padded = (
            np.array([start], np.uint32),
            np.array([[uniforms + [0.0] * (len(drawn) - len(uniforms))]]),
        )
        kernel.advance(plan._program, steps, state, padded, np.empty((len(start), 1, 1), np.int8), 0)
        return state[0]

    def branch(uniforms, chance):
        if len(uniforms) == len(drawn):
            yield tuple(run(uniforms)), chance
            return
        variable, begin = drawn[len(uniforms)], 0.0
        while begin < BELOW_ONE - 1e-12:
            pick, low, high = run([*uniforms, begin])[variable], begin, BELOW_ONE
            while high - low > 1e-13:
                middle = (low + high) / 2
                low, high = (middle, high) if run([*uniforms, middle])[variable] == pick else (low, middle)
            yield from branch([*uniforms, begin], chance * (high - begin))
            begin = high

    return branch([], 1.0)


def drift(network, choose, tamper=lambda plan: None):
    """How far one block's move takes the posterior from itself, at worst over some blocks."""
    posterior = posterior_of(network)
    joint = bw.solve(network, method="enumeration").joint(*posterior.names).to_numpy()
    before, worst = joint[np.ix_(*posterior.domains)], 0.0
    assert before.sum() == pytest.approx(1)  # No possible state was pruned.
    # Variables outside the core are drawn afresh, so their old states play no part.
    outside = tuple(v for v in range(before.ndim) if v not in posterior.core)
    weights = before.sum(axis=outside, keepdims=True)
    for block in choose(posterior):
        plan, after = SweepPlan(posterior, [block]), np.zeros_like(before)
        tamper(plan)
        for start in np.argwhere(weights > 0):
            for end, chance in outcomes(plan, start):
                after[end] += weights[tuple(start)] * chance
        worst = max(worst, np.abs(after - before).max())
    return worst


def some_blocks(posterior):
    blocker, rng = Blocker(posterior), np.random.default_rng(0)
    shuffled = [tuple(rng.permutation(posterior.core)[:size].tolist()) for size in (1, 2, 3)]
    return {*shuffled, *blocker.local(2, 2**20, rng), *blocker.sprawling(4, rng), posterior.core}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("ready_tables", [True, False])
@pytest.mark.slow
def test_every_move_leaves_the_posterior_invariant(seed, ready_tables, monkeypatch):
    if not ready_tables:
        monkeypatch.setattr(planning, "SMALL_TABLE", 0)
        monkeypatch.setattr(planning, "SHARED_ENTRIES", 0)
    assert drift(random_network(seed, size=6, zeros=0.2), some_blocks) < 1e-10


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("small", [0, 4096])
def test_chains_that_move_by_fours_move_as_they_would_alone(seed, small, monkeypatch):
    monkeypatch.setattr(planning, "SMALL_TABLE", small)
    monkeypatch.setattr(planning, "SHARED_ENTRIES", 0)
    posterior, rng = posterior_of(random_network(seed, size=12, observed=3)), np.random.default_rng(seed)
    plan = SweepPlan(
        posterior, Blocker(posterior).local(3, 2**20, rng) if small else [(v,) for v in posterior.core]
    )
    plan.prepare(math.inf)
    steps, starts = np.concatenate([plan.sweep, plan._forward]), Starts(posterior).draw(8, rng, math.inf)
    uniforms, results = rng.random((8, 50, len(steps))), []
    for advance in (kernel.advance, kernel.advance_by_fours):
        states, out = starts.copy(), np.zeros((len(posterior.names), 8, 53), np.int8)
        advance(plan._program, steps, states, uniforms, out, 3)
        results.append((states, out))
    assert results[0][1].any()
    np.testing.assert_equal(*results)


def test_slow_chains_are_measured_as_slow():
    plan = SweepPlan(posterior_of(FRED), [])
    draws = np.random.default_rng(0).integers(2, size=(2, 4, 6400), dtype=np.int8)
    assert plan.autocorrelation_time(draws) == pytest.approx(1, abs=0.25)
    draws[1] = draws[1, :, ::8].repeat(8, axis=1)
    assert plan.autocorrelation_time(draws) == pytest.approx(8, rel=0.25)


def forget_a_table(plan):
    plan._factors[0] = plan._factors[0][0], np.zeros_like(plan._factors[0][1])


def draw_in_the_wrong_order(plan):
    plan.sweep = plan.sweep[::-1].copy()


@pytest.mark.parametrize("bug", [forget_a_table, draw_in_the_wrong_order])
def test_a_planted_bug_breaks_the_invariance(bug):
    assert drift(ASIA, lambda posterior: [posterior.core[:4]]) < 1e-10
    assert drift(ASIA, lambda posterior: [posterior.core[:4]], bug) > 1e-3


@pytest.mark.parametrize("seed", range(20))
def test_local_blocks_connect_all_possible_states(seed):
    posterior = posterior_of(random_network(seed, size=8, zeros=0.5, observed=3))
    blocks = Blocker(posterior).local(1, 2**20, np.random.default_rng(0))
    every = np.array(
        list(product(*(range(n if v in posterior.core else 1) for v, n in enumerate(posterior.sizes))))
    )
    possible = every[posterior.is_possible(every)]
    reached = np.arange(len(possible)) == 0
    for block in blocks * len(posterior.core):
        rest = np.delete(possible, block, axis=1)
        reached = (rest[:, None] == rest[reached]).all(axis=2).any(axis=1)
    assert reached.all()


@pytest.mark.parametrize("seed", range(12))
def test_check_agrees_on_random_networks_with_zeros(seed):
    bw.check(random_network(seed, size=5 + 2 * seed, observed=1 + seed // 2), seed=1).require_agreement()


@pytest.mark.parametrize("name", ["alarm", "hailfinder", "andes", "pigs"])
@pytest.mark.slow
def test_check_agrees_on_real_networks(name, shared):
    network = bw.load(shared / "networks" / f"{name}.bif.gz")
    evidence = json.loads((shared / "networks" / f"{name}.json").read_text())["cases"][0]["evidence"]
    bw.check(network.given(evidence), seed=1).require_agreement()


@pytest.mark.slow
def test_a_grid_too_wide_to_solve_can_be_sampled():
    grid = grid_network(30).given({f"29,{c}": "a" for c in range(30)} | {"0,1": "b", "1,0": "a"})
    posterior = bw.sample(grid, seed=1, draws=500)["posterior"]
    assert (len(posterior.data_vars), posterior["15,15"].shape) == (868, (4, 500))
    # The corner's blanket is observed, so its marginal needs only three tables.
    weights = grid.tables["0,0"] * grid.tables["0,1"][:, 1] * grid.tables["1,0"][:, 0]
    chances = dict(zip("ab", weights / weights.sum(), strict=True))
    bw.compare(bw.Claim(grid, {"0,0": chances}), posterior).require_agreement()


def test_rare_evidence_in_a_deterministic_network_gets_possible_starts():
    # One state in 2^40 makes the conjunction true.
    parents, tables = {}, {"all0": [0.5, 0.5]}
    for i in range(1, 40):
        parents[f"all{i}"] = [f"all{i - 1}", f"x{i}"]
        tables |= {f"x{i}": [0.5, 0.5], f"all{i}": np.eye(2)[[[0, 0], [0, 1]]]}
    network = bw.Network(dict.fromkeys(tables, ("no", "yes")), parents, tables).given(all39="yes")
    bw.check(network, seed=1).require_agreement()


def test_the_report_says_when_one_block_held_everything():
    parity = {"a": [0.3, 0.7], "b": [0.6, 0.4], "odd": np.eye(2)[[[0, 1], [1, 0]]]}
    network = bw.Network(dict.fromkeys(parity, ("no", "yes")), {"odd": ["a", "b"]}, parity)
    assert (
        "one block held the whole network" in bw.check(network.given(odd="yes"), seed=1).settings["sampler"]
    )
    assert "up to" in bw.check(ASIA, seed=1).settings["sampler"]


def test_a_compiled_loop_has_another_cache_once_the_class_of_an_argument_is_renamed():
    def cache_name(class_name):
        def loop(plan: type(class_name, (), {})):
            return plan

        return compiled(loop).py_func.__qualname__

    assert cache_name("Plan") == cache_name("Plan") != cache_name("SweepPlan")

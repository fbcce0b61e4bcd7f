import json
import math
import tracemalloc

import numpy as np
import pytest

import bothways as bw

from specimens.problems import grid_network, random_network

BNLEARN = """alarm andes asia barley cancer child diabetes earthquake hailfinder hepar2 insurance link
mildew munin munin1 munin2 munin3 munin4 pathfinder pigs sachs survey water win95pts"""


def naive_bayes(seen):
    children = [f"x{i}" for i in range(len(seen))]
    tables = {"class": [0.3, 0.7], **{name: [[0.9, 0.1], [0.1, 0.9]] for name in children}}
    network = bw.Network(dict.fromkeys(tables, ("a", "b")), {name: ["class"] for name in children}, tables)
    return network.given(dict(zip(children, seen, strict=True)))


@pytest.mark.parametrize("seed", range(60))
def test_elimination_matches_enumeration(seed):
    network = random_network(seed, size=2 + seed % 9, observed=seed % 4)
    fast, plain = (bw.solve(network, method=method) for method in ("elimination", "enumeration"))
    for name in network.variables:
        assert fast.posterior[name] == pytest.approx(plain.posterior[name], abs=1e-12)
    assert fast.log_evidence == pytest.approx(plain.log_evidence, abs=1e-12)
    assert fast.map_log_probability == pytest.approx(plain.map_log_probability, abs=1e-12)
    some = network.variables[::-2]
    np.testing.assert_allclose(fast.joint(*some), plain.joint(*some), atol=1e-12)
    for edge, joint in zip(network.graph.edges, fast._pair_joints(network.graph.edges), strict=True):
        np.testing.assert_allclose(joint, plain.joint(*edge), atol=1e-12)


@pytest.mark.parametrize("name", BNLEARN.split())
def test_the_bnlearn_networks(name, shared):
    network = bw.load(shared / "networks" / f"{name}.bif.gz")
    for case in json.loads((shared / "networks" / f"{name}.json").read_text())["cases"]:
        exact = bw.solve(network.given(case["evidence"]))
        for variable, marginal in case["marginals"].items():
            assert exact.posterior[variable] == pytest.approx(marginal, abs=1e-9)
        assert exact.log_evidence == pytest.approx(case["log_evidence"], abs=1e-9)
        assert exact.map_log_probability == pytest.approx(case["mpe_log_probability"], abs=1e-9)


def test_a_long_hidden_markov_chain_matches_the_forward_algorithm():
    step, emit = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([[0.8, 0.2], [0.25, 0.75]])
    seen = np.random.default_rng(0).integers(2, size=5000)
    parents, tables, belief, log_evidence = {}, {}, np.array([0.5, 0.5]), 0
    for t, symbol in enumerate(seen):
        parents |= {f"h{t}": [f"h{t - 1}"] * (t > 0), f"x{t}": [f"h{t}"]}
        tables |= {f"h{t}": step if t else [0.5, 0.5], f"x{t}": emit}
        belief = (belief @ step if t else belief) * emit[:, symbol]
        log_evidence, belief = log_evidence + math.log(belief.sum()), belief / belief.sum()
    network = bw.Network(dict.fromkeys(tables, ("0", "1")), parents, tables)
    exact = bw.solve(network.given({f"x{t}": str(symbol) for t, symbol in enumerate(seen)}))
    assert exact.log_evidence == pytest.approx(log_evidence, abs=1e-8)
    assert exact.posterior["h4999"]["0"] == pytest.approx(belief[0], abs=1e-12)
    assert exact.map_log_probability < exact.log_evidence


def test_a_thousand_observations_for_a_state_and_a_thousand_against_cancel():
    exact = bw.solve(naive_bayes("a" * 1000 + "b" * 1000))
    assert exact.posterior["class"]["a"] == pytest.approx(0.3, abs=1e-9)
    assert exact.log_evidence == pytest.approx(1000 * math.log(0.09))
    assert exact.map == {"class": "b"}


def test_evidence_for_and_against_cancels_along_a_deterministic_chain():
    parents, tables, evidence = {}, {}, {}
    for t in range(2000):
        parents |= {f"h{t}": [f"h{t - 1}"] * (t > 0), f"x{t}": [f"h{t}"]}
        tables |= {f"h{t}": np.eye(2) if t else [0.3, 0.7], f"x{t}": [[0.9, 0.1], [0.1, 0.9]]}
        evidence[f"x{t}"] = "ab"[t >= 1000]
    exact = bw.solve(bw.Network(dict.fromkeys(tables, ("a", "b")), parents, tables, evidence=evidence))
    assert exact.posterior["h1000"]["a"] == pytest.approx(0.3, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["enumeration", "elimination"])
def test_too_wide_a_network_is_refused_before_its_tables_are_allocated(method):
    grid = grid_network(30)
    tracemalloc.start()
    with pytest.raises(bw.TooLarge, match=r"would need .* of memory.*raise max_bytes"):
        _ = bw.solve(grid, method=method).posterior
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_the_limit_can_be_moved():
    grid = grid_network(10)
    with pytest.raises(bw.TooLarge):
        _ = bw.solve(grid, max_bytes=10_000).posterior
    assert sum(bw.solve(grid, max_bytes=1e8).posterior["9,9"].values()) == pytest.approx(1)

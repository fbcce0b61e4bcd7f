"""Networks as problems: published answers, structure and bad input."""

from itertools import combinations, pairwise, permutations

import networkx as nx
import numpy as np
import pytest

import bothways as bw

from specimens.problems import ASIA, FRED, MODELS, random_network

RAIN = {
    "states": {"Rain": ["yes", "no"], "Wet": ["yes", "no"]},
    "parents": {"Wet": ["Rain"]},
    "tables": {"Rain": [0.2, 0.8], "Wet": [[0.9, 0.1], [0.1, 0.9]]},
}


def prior(name):
    network = bw.load(MODELS / f"{name}.toml")
    return bw.Network(network.states, network.parents, network.tables)


@pytest.mark.parametrize("method", ["enumeration", "elimination"])
@pytest.mark.parametrize(
    ("model", "variable", "evidence", "expected"),
    [
        ("burglary", "Burglary", {"JohnCalls": "yes", "MaryCalls": "yes"}, 0.284171835364),
        ("burglary", "JohnCalls", {"Burglary": "yes"}, 0.849017),
        ("fred", "Alarm", {}, 0.0019989901099),
        ("fred", "Burglar", {"Alarm": "yes"}, 0.495255126575),
        ("fred", "Burglar", {"Alarm": "yes", "Radio": "yes"}, 0.0827220303809),
        ("asia", "tub", {"asia": "yes", "dysp": "yes"}, 0.0877509649829),
        ("asia", "lung", {"asia": "yes", "dysp": "yes"}, 0.0995251450946),
        ("asia", "bronc", {"asia": "yes", "dysp": "yes"}, 0.811402071589),
        ("sprinkler", "Sprinkler", {"WetGrass": "yes"}, 0.429763560501),
        ("sprinkler", "Rain", {"WetGrass": "yes"}, 0.70792767733),
        ("sprinkler", "Sprinkler", {"WetGrass": "yes", "Rain": "yes"}, 0.194499017682),
    ],
)
def test_published_marginals(model, variable, evidence, expected, method):
    exact = bw.solve(prior(model).given(evidence), method=method)
    assert exact.posterior[variable]["yes"] == pytest.approx(expected, abs=1e-11)


def test_published_evidence_and_joint():
    assert np.exp(bw.solve(prior("asia").given(asia="yes", dysp="yes")).log_evidence) == pytest.approx(
        0.004501375
    )
    assert bw.solve(FRED).posterior["Burglar"]["yes"] == pytest.approx(0.4974902, abs=5e-8)
    joint = bw.solve(prior("fred")).joint("Earthquake", "Burglar", given={"Alarm": "yes"})
    assert joint.sel(Burglar="no", Earthquake="yes") == pytest.approx(0.005492278, abs=1e-9)


def test_the_burglar_is_independent_of_the_radio_until_the_alarm_is_known():
    exact = bw.solve(prior("fred"))
    for test in (FRED.d_separated, exact.independent):
        assert test({"Burglar"}, {"Earthquake", "Radio"})
        assert not test({"Burglar"}, {"Radio"}, given={"Alarm"})
    assert FRED.open_path("Burglar", "Radio", given="Alarm") == ("Burglar", "Alarm", "Earthquake", "Radio")


def test_a_colliders_descendant_opens_it():
    assert ASIA.d_separated("tub", "smoke")
    assert not ASIA.d_separated("tub", "smoke", given="xray")


@pytest.mark.parametrize("seed", range(10))
def test_d_separation_matches_networkx_and_the_numbers(seed):
    network = random_network(seed, zeros=0, observed=0, max_parents=2)
    exact, rng = bw.solve(network), np.random.default_rng(seed)
    for a, b in combinations(network.variables, 2):
        given = {name for name in network.variables if name not in (a, b) and rng.random() < 0.3}
        path = network.open_path(a, b, given=given)
        assert (path is None) == nx.is_d_separator(network.graph, {a}, {b}, given)
        assert (path is None) == exact.independent(a, b, given=given)
        assert all(network.graph.to_undirected().has_edge(*step) for step in pairwise(path or ()))


def test_markov_blanket_and_parameter_counts():
    assert ASIA.markov_blanket("lung") == {"smoke", "either", "tub"}
    assert (ASIA.free_parameters, ASIA.joint_parameters) == (18, 255)


def test_the_chain_rule_in_any_order_keeps_the_joint():
    exact = bw.solve(prior("sprinkler"))
    names = exact.problem.variables
    for order in permutations(names):
        np.testing.assert_allclose(
            bw.solve(exact.refactor(order)).joint(*names), exact.joint(*names), atol=1e-12
        )
    assert set(exact.refactor(names).graph.edges) == set(exact.problem.graph.edges)


def test_a_bad_order_needs_more_parameters():
    # Russell and Norvig count 13 for this order, and 10 for the causal one.
    exact = bw.solve(prior("burglary"))
    assert exact.refactor(["MaryCalls", "JohnCalls", "Alarm", "Burglary", "Earthquake"]).free_parameters == 13


def test_doing_is_not_seeing():
    network = bw.Network(**RAIN)
    assert bw.solve(network.do(Wet="yes")).posterior["Rain"]["yes"] == pytest.approx(0.2)
    assert bw.solve(network.given(Wet="yes")).posterior["Rain"]["yes"] == pytest.approx(0.18 / 0.26)
    assert bw.solve(network.do({"Rain": "yes"})).posterior["Wet"]["yes"] == pytest.approx(0.9)


def test_new_evidence_overrides_the_old_in_a_new_network():
    assert FRED.given(Radio="yes").evidence == {"Alarm": "yes", "Radio": "yes"}
    assert FRED.evidence["Radio"] == "no"


@pytest.mark.parametrize(
    "row",
    [[0.0001, 0.999], [0.001, 0.9999], [1e-5, 0.499, 0.5], [1e-6, 0.99999], [0, 0.9995], [0.0002, 0.9995]],
)
def test_a_gap_that_rounding_does_not_explain_gets_a_warning(row):
    with pytest.warns(UserWarning, match="B: the row for A=1 sums to .* check its small entries"):
        bw.Network(
            {"A": [0, 1], "B": range(len(row))}, {"B": ["A"]}, {"A": [1, 0], "B": [np.eye(len(row))[0], row]}
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["%.4f", "%.6f", "%.4g", "%g", "single"])
def test_rounded_rows_are_read_quietly(form):
    rows = np.random.default_rng(0).dirichlet([2 if form == "%.4g" else 0.3] * 4, size=100)
    rows = rows.astype(np.float32) if form == "single" else np.char.mod(form, rows).astype(float)
    network = bw.Network({"A": range(100), "B": range(4)}, {"B": ["A"]}, {"A": [0.01] * 100, "B": rows})
    np.testing.assert_allclose(network.tables["B"].sum(axis=1), 1, atol=1e-15)


def test_rounding_is_normalised_away():
    assert bw.Network({"A": list("abc")}, {}, {"A": [0.333] * 3}).tables["A"].sum() == pytest.approx(
        1, abs=1e-15
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"parents": {"Wet": ["Rain"], "Rain": ["Wet"]}}, "cycle Rain -> Wet -> Rain"),
        ({"parents": {"Wet": ["Rian"]}}, "did you mean 'Rain'"),
        ({"tables": {"Rain": [0.2, 0.8]}}, "Wet: has no table"),
        ({"Wet": [[0.9, 0.1], [0.1, 0.8]]}, "Wet: the row for Rain=no sums to 0.9, not 1"),
        ({"Wet": [[0.9, 0.1]]}, "one full row per combination"),
        ({"Wet": [[0.9, 0.1], [-0.1, 1.1]]}, "Rain=no has the negative entry"),
        ({"Wet": [[np.nan, 0.1], [0.1, 0.9]]}, "Rain=yes has the entry NaN"),
        ({"states": {"Rain": ["a", "a"], "Wet": ["a", "b"]}}, "listed twice"),
        ({"evidence": {"wet": "yes"}}, "did you mean 'Wet'"),
        ({"evidence": {"Wet": "Yes"}}, "did you mean 'yes'"),
    ],
)
def test_bad_input_names_its_cause(change, words):
    change = {"tables": {**RAIN["tables"], **change}} if "Wet" in change else change
    with pytest.raises(bw.BothwaysError, match=words):
        bw.Network(**{**RAIN, **change})


@pytest.mark.parametrize(
    "evidence", [{"lung": "yes", "either": "no"}, {"lung": "no", "tub": "no", "either": "yes"}]
)
@pytest.mark.parametrize(
    "use",
    [
        lambda network: bw.solve(network).posterior,
        lambda network: bw.solve(network, method="enumeration").map,
        lambda network: bw.build_model(network),
        lambda network: bw.sample(network),
        lambda network: bw.check(network),
    ],
)
def test_impossible_evidence_is_refused_everywhere(evidence, use):
    with pytest.raises(bw.ImpossibleEvidence):
        use(ASIA.given(evidence))


def test_none_withdraws_evidence_of_any_kind():
    network = bw.Network(
        {"A": ["None", "x", "y"], "B": ["u", "v"]}, {}, {"A": [0.2, 0.3, 0.5], "B": [0.5, 0.5]}
    )
    network = network.given(B="u")
    for informed in (
        network.given(A="None"),
        network.given(A=["x", "y"]),
        network.given_likelihood(A=[1, 2, 3]),
    ):
        assert informed.given(A=None) == network
    with pytest.warns(UserWarning, match='its state "None", put that in quotes'):
        assert network.given(A=None) == network
    assert network.given({"A": "None", "B": None}).evidence == {"A": "None"}
    with pytest.raises(bw.BothwaysError, match="unknown variable 'C'"):
        network.given(C=None)

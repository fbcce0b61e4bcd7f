"""Events, uncertain evidence and most probable states, against a joint written out by brute force."""

import itertools
import json
import math
import pickle

import numpy as np
import pytest

import bothways as bw
from bothways._exact.network import gates
from bothways._problems.hard_evidence import hard_evidence_log_scale, with_hard_evidence

from specimens.problems import ASIA, grid_network, random_network
from specimens.uncertain_evidence import uncertain_network

RAIN = bw.Network(
    {"Rain": ["yes", "no"], "Wet": ["yes", "no"]},
    {"Wet": ["Rain"]},
    {"Rain": [0.2, 0.8], "Wet": [[0.9, 0.1], [0.1, 0.9]]},
)
METHODS = ("elimination", "enumeration")


def worlds(network):
    """Every assignment that the known states allow, with P(assignment, evidence)."""
    options = [[network.evidence[v]] if v in network.evidence else s for v, s in network.states.items()]
    found = []
    for labels in itertools.product(*options):
        world = dict(zip(network.states, labels, strict=True))
        at = {name: network.states[name].index(label) for name, label in world.items()}
        mass = math.prod(t[tuple(at[m] for m in (*network.parents[v], v))] for v, t in network.tables.items())
        found.append((world, mass * math.prod(w[at[v]] for v, w in network.likelihoods.items())))
    return found


def mass(table, *events):
    def holds(world, event):
        return any(all(world[name] in states for name, states in clause.items()) for clause in event)

    return math.fsum(weight for world, weight in table if all(holds(world, event) for event in events))


def random_event(rng, network, clauses, most=3):
    def some(items, most):
        return rng.permutation(items)[: rng.integers(1, most + 1)].tolist()

    return [{v: some(network.states[v], 2) for v in some(network.variables, most)} for _ in range(clauses)]


def one_clause_at_a_time(gated, clauses, *, by_clause, require=gates.GatedNetwork.require):
    """As if there were no room for an "or" in the last event, so that it becomes a sum."""
    if len(clauses) > 4 or not by_clause:
        raise bw.TooLarge
    require(gated, clauses, by_clause=by_clause)


def chain(length, seed=0):
    rng = np.random.default_rng(seed)
    names = [f"x{i}" for i in range(length)]
    tables = {name: rng.dirichlet([4, 4], size=[2] * (i > 0)) for i, name in enumerate(names)}
    parents = {name: [before] for before, name in itertools.pairwise(names)}
    return bw.Network(dict.fromkeys(names, ("a", "b")), parents, tables)


@pytest.mark.parametrize("seed", range(40))
def test_uncertain_evidence_matches_brute_force(seed):
    network = uncertain_network(seed)
    table, hard = worlds(network), bw.solve(with_hard_evidence(network))
    total = mass(table)
    assert hard.log_evidence + hard_evidence_log_scale(network) == pytest.approx(math.log(total), abs=1e-11)
    for exact in (bw.solve(network, method=method) for method in METHODS):
        assert exact.log_evidence == pytest.approx(math.log(total), abs=1e-11)
        assert exact.map_log_probability == pytest.approx(math.log(max(w for _, w in table)), abs=1e-11)
        for name, states in network.states.items():
            expected = {state: mass(table, [{name: [state]}]) / total for state in states}
            assert exact.posterior[name] == pytest.approx(expected, abs=1e-12)
            assert hard.posterior[name] == pytest.approx(expected, abs=1e-12)
    order = network.variables[::-1]
    assert bw.solve(exact.refactor(order)).log_evidence == pytest.approx(math.log(total), abs=1e-8)


@pytest.mark.parametrize("seed", range(60))
def test_events_match_brute_force(seed, monkeypatch):
    if seed % 3 == 0:
        monkeypatch.setattr(gates, "MOST_ENTRIES", 0)  # A chain for each clause.
    if seed % 3 == 1:
        monkeypatch.setattr(gates.GatedNetwork, "require", one_clause_at_a_time)
    rng, network = np.random.default_rng(seed), uncertain_network(seed)
    table, some = worlds(network), network.variables[-2:]
    for exact in (bw.solve(network, method=method) for method in METHODS):
        for clauses, conditions in [(1, 1), (2, 1), (1, 3), (5, 2)]:
            event, given = random_event(rng, network, clauses), random_event(rng, network, conditions)
            assert exact.probability(event) == pytest.approx(
                mass(table, event) / mass(table), rel=1e-10, abs=0
            )
            if not (total := mass(table, given)):
                with pytest.raises(bw.ImpossibleEvidence, match=r"the condition .* has probability 0"):
                    exact.probability(event, given=given)
                continue
            expected = mass(table, event, given) / total
            assert exact.probability(event, given=given) == pytest.approx(expected, rel=1e-10, abs=0)
            cells = itertools.product(*([[state] for state in network.states[name]] for name in some))
            joint = [mass(table, given, [dict(zip(some, cell, strict=True))]) / total for cell in cells]
            np.testing.assert_allclose(exact.joint(*some, given=given).values.ravel(), joint, atol=1e-12)


@pytest.mark.parametrize("seed", range(60))
def test_the_most_probable_states_match_brute_force(seed):
    rng, network = np.random.default_rng(seed), uncertain_network(seed, size=7)
    names = rng.permutation(network.variables)[: seed % 8].tolist()
    asked = names or [name for name in network.variables if name not in network.evidence]
    table, totals = worlds(network), {}
    for world, weight in table:
        key = tuple(world[name] for name in asked)
        totals[key] = totals.get(key, 0) + weight
    total, k = mass(table), (1, 4, 10**30)[seed % 3]
    expected = sorted((weight / total for weight in totals.values() if weight), reverse=True)[:k]
    for method in METHODS:
        found = bw.solve(network, method=method).most_probable(*names, k=k)
        assert [chance for _, chance in found] == pytest.approx(expected, rel=1e-10)
        assert len({tuple(best.values()) for best, _ in found}) == len(found)
        for best, chance in found:
            assert list(best) == asked
            assert totals[tuple(best.values())] / total == pytest.approx(chance, rel=1e-10)


def test_the_best_of_some_is_not_part_of_the_best_of_all():
    tables = {"a": [3 / 7, 4 / 7], "b": [[0, 1], [0.5, 0.5]]}
    exact = bw.solve(bw.Network({"a": [0, 1], "b": [0, 1]}, {"b": ["a"]}, tables))
    assert exact.most_probable("a", "b") == [({"a": "0", "b": "1"}, pytest.approx(3 / 7))]
    assert exact.most_probable("a") == [({"a": "1"}, pytest.approx(4 / 7))]


def test_the_best_states_of_hundreds_of_variables_need_no_joint():
    network = chain(600)
    names = network.variables[::2]
    exact = bw.solve(network, max_bytes=1e6)
    found = exact.most_probable(*names, k=3)
    assert found[0][1] > found[1][1] > found[2][1] > 0
    for best, chance in found:
        assert math.log(chance) == pytest.approx(bw.solve(network.given(best)).log_evidence)


def test_most_probable_states_are_refused_by_cost():
    leaves = [f"x{i}" for i in range(60)]
    tables = {"hub": [0.5, 0.5], **{name: [[0.9, 0.1], [0.2, 0.8]] for name in leaves}}
    exact = bw.solve(bw.Network(dict.fromkeys(tables, ("a", "b")), {v: ["hub"] for v in leaves}, tables))
    with pytest.raises(bw.TooLarge, match="most probable states of 60 variables"):
        exact.most_probable(*leaves)
    with pytest.raises(bw.TooLarge, match="lower k"):
        exact.most_probable(k=10**9)
    with pytest.raises(bw.TooLarge):
        bw.solve(grid_network(9), max_bytes=3000).most_probable("8,8")


def test_large_events_fit_in_a_megabyte():
    network = chain(120)
    names = np.random.default_rng(0).permutation(network.variables).tolist()
    exact = bw.solve(network, max_bytes=1e6)
    none = exact.probability(dict.fromkeys(names[:60], "b"))
    assert math.log(none) == pytest.approx(
        bw.solve(network.given(dict.fromkeys(names[:60], "b"))).log_evidence
    )
    assert exact.probability([{name: "a"} for name in names[:8]]) == pytest.approx(
        1 - exact.probability(dict.fromkeys(names[:8], "b"))
    )
    some = [{name: "a"} for name in names[:60]]
    assert exact.probability(some, given=dict.fromkeys(names[1:60], "b")) == pytest.approx(
        exact.probability(some[0], given=dict.fromkeys(names[1:60], "b"))
    )
    assert exact.probability(dict.fromkeys(names[:60], "b"), given=some) == 0


def test_events_of_many_clauses_on_independent_coins():
    names = [f"c{i}" for i in range(40)]
    coins = bw.Network(dict.fromkeys(names, ("H", "T")), {}, dict.fromkeys(names, (0.1, 0.9)))
    exact = bw.solve(coins, max_bytes=1e6)
    two = [{first: "H", second: "H"} for first, second in itertools.combinations(names, 2)]
    assert exact.probability(two) == pytest.approx(1 - 0.9**40 - 40 * 0.1 * 0.9**39)
    far_pairs = [{names[i]: "H", names[i + 20]: "H"} for i in range(20)]
    assert exact.probability(far_pairs) == pytest.approx(1 - 0.99**20)
    rare = [dict.fromkeys(names[:30], "H"), dict.fromkeys(names[10:], "H")]
    assert exact.probability(rare) == pytest.approx(2e-30 - 1e-40, rel=1e-12, abs=0)


def test_empty_events_and_impossible_conditions():
    exact = bw.solve(ASIA)
    assert [exact.probability(event) for event in ({}, [], {ASIA.variables[0]: []})] == [1, 0, 0]
    with pytest.raises(bw.ImpossibleEvidence, match="contradicts the evidence Wet=yes"):
        bw.solve(RAIN.given(Wet="yes")).probability({"Rain": "yes"}, given={"Wet": "no"})
    never = bw.solve(RAIN.do(Wet="yes").given_likelihood(Wet=[0, 0.5]))
    for question in (
        lambda: never.probability({}),
        lambda: never.probability({}, given={}),
        never.most_probable,
    ):
        with pytest.raises(bw.ImpossibleEvidence, match="the evidence is impossible: a likelihood on Wet"):
            question()


def test_a_likelihood_is_not_a_new_marginal():
    exact = bw.solve(RAIN.given_likelihood(Wet={"no": 0.2, "yes": 0.8}))
    assert math.exp(exact.log_evidence) == pytest.approx(0.26 * 0.8 + 0.74 * 0.2)
    assert exact.posterior["Wet"]["yes"] == pytest.approx(0.26 * 0.8 / 0.356)
    for scale in (1e-300, 1e300):
        scaled = bw.solve(RAIN.given_likelihood(Wet=[0.8 * scale, 0.2 * scale], Rain=[scale, scale]))
        assert scaled.posterior["Rain"] == pytest.approx(exact.posterior["Rain"])
        assert scaled.log_evidence == pytest.approx(exact.log_evidence + 2 * math.log(scale))


def test_new_evidence_replaces_the_old_on_the_same_variable():
    weighed = RAIN.given_likelihood(Wet=[0.8, 0.2])
    assert weighed != RAIN
    assert weighed.given(Wet="no") == RAIN.given(Wet=["no"]) == RAIN.given(Wet="no")
    assert RAIN.given(Wet="no").given_likelihood(Wet=np.array([0.8, 0.2])) == weighed
    assert weighed.do(Wet="no") == RAIN.do(Wet="no")
    assert pickle.loads(pickle.dumps(weighed)) == weighed
    assert "Wet in {yes, no}" in repr(RAIN.given(Wet={"no", "yes"}))


def test_a_virtual_child_takes_no_name_that_is_in_use():
    names = ["A", "A_likelihood"]
    network = bw.Network(dict.fromkeys(names, ("a", "b")), {}, dict.fromkeys(names, (0.5, 0.5)))
    hard = with_hard_evidence(network.given_likelihood(dict.fromkeys(names, (3, 1))))
    assert len(hard.variables) == 4
    assert bw.solve(hard).posterior["A_likelihood"]["a"] == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RAIN.given(Wet={"yes": 0.8, "no": 0.2}), "Wet: .*use given_likelihood"),
        (lambda: RAIN.given(Wet=[0.8, 0.2]), "use given_likelihood"),
        (lambda: RAIN.given(Wet=["yes", "noo"]), "did you mean 'no'"),
        (lambda: RAIN.given(Wet=[]), "rules out every state"),
        (lambda: RAIN.do(Wet=["yes", "no"]), "one state"),
        (lambda: RAIN.given_likelihood(Wet={"yes": 0.8}), "needs a number for no"),
        (lambda: RAIN.given_likelihood(Wet={"yes": 0.8, "noo": 1}), "did you mean 'no'"),
        (lambda: RAIN.given_likelihood(Wet="yes"), "a number for each state"),
        (lambda: RAIN.given_likelihood(Wet=[1, 2, 3]), "a number for each state"),
        (lambda: RAIN.given_likelihood(Wet=[1, -1]), "likelihood of no must be"),
        (lambda: RAIN.given_likelihood(Wet=[math.nan, 1]), "likelihood of yes must be"),
        (lambda: RAIN.given_likelihood(Wet=[10**400, 1]), "likelihood of yes must be"),
        (lambda: RAIN.given_likelihood(Wet=[1e300, 1e-300]), "spans"),
        (lambda: RAIN.given_likelihood(Wet=[0, 0]), "rules out every state"),
        (lambda: bw.solve(RAIN).probability("Wet"), "must be a dict"),
        (lambda: bw.solve(RAIN).probability(None), "needs an event"),
        (lambda: bw.solve(RAIN).probability({"Wett": "yes"}), "did you mean 'Wet'"),
        (lambda: bw.solve(RAIN).probability({}, given=["Wet"]), "given must be a dict"),
        (lambda: bw.solve(RAIN).most_probable("Wet", "Wet"), "listed twice"),
        (lambda: bw.solve(RAIN).most_probable(["Wet"]), "by its name"),
        (lambda: bw.solve(RAIN).most_probable(k=0), "k must be"),
        (lambda: bw.solve(RAIN).refactor(None), "by its name"),
        (lambda: bw.solve(RAIN).independent("Wet", 3), "by its name"),
        (lambda: RAIN.markov_blanket(["Wet"]), "by its name"),
        (lambda: RAIN.d_separated([["Wet"]], "Rain"), "by its name"),
        (lambda: RAIN.open_path(None, "Rain"), "by its name"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(bw.BothwaysError, match=message):
        call()


@pytest.mark.parametrize("name", ["asia", "child", "alarm", "insurance", "hepar2", "win95pts", "hailfinder"])
def test_queries_match_pyagrum(name, shared):
    pyagrum = pytest.importorskip("pyagrum")
    network = bw.load(shared / "networks" / f"{name}.bif.gz")
    evidence = json.loads((shared / "networks" / f"{name}.json").read_text())["cases"][0]["evidence"]
    rng, model = np.random.default_rng(0), network.to_pyagrum()
    hidden = rng.permutation([name for name in network.variables if name not in evidence]).tolist()
    soft = {name: rng.uniform(0.1, 1, len(network.states[name])).tolist() for name in hidden[:2]}
    exact, asked = bw.solve(network.given(evidence).given_likelihood(soft)), hidden[2:5]
    peer = pyagrum.LazyPropagation(model)
    peer.setEvidence({name: network.states[name].index(state) for name, state in evidence.items()} | soft)
    assert exact.log_evidence == pytest.approx(math.log(peer.evidenceProbability()), abs=1e-9)
    for name in hidden:
        assert list(exact.posterior[name].values()) == pytest.approx(peer.posterior(name).tolist(), abs=1e-9)
    peer.addJointTarget(set(asked))
    joint, table = peer.jointPosterior(set(asked)), []
    for cell in itertools.product(*(enumerate(network.states[name]) for name in asked)):
        indices, labels = (dict(zip(asked, side, strict=True)) for side in zip(*cell, strict=True))
        table.append(({name: [label] for name, label in labels.items()}, joint[indices]))
    best = sorted((chance for _, chance in table if chance), reverse=True)[:4]
    assert [chance for _, chance in exact.most_probable(*asked, k=4)] == pytest.approx(best, abs=1e-9)
    either = [
        {asked[0]: [network.states[asked[0]][0]]},
        {name: network.states[name][1:] for name in asked[1:]},
    ]
    expected = mass([({name: state for name, (state,) in world.items()}, p) for world, p in table], either)
    assert exact.probability(either) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_uncertain_evidence_saves_and_loads_exactly(seed, tmp_path):
    network = uncertain_network(seed).given_likelihood(
        v0=np.eye(len(uncertain_network(seed).states["v0"]))[0]
    )
    for path in (tmp_path / "net.toml", tmp_path / "net.bif"):
        network.save(path)
        assert bw.load(path) == network


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("[evidence]\nWet = { yes = 0.8, no = 0.2 }", r"line 13: evidence: Wet: .*under \[likelihoods\]"),
        ("[evidence]\nWet = [0.8, 0.2]", r"under \[likelihoods\]"),
        ("[likelihoods]\nWet = { yes = 0.8 }", "line 13: likelihoods: Wet: .*a number for no"),
        ('[evidence]\nWet = "no"\n[likelihoods]\nWet = [1, 2]', r"Wet is under \[evidence\] too"),
    ],
)
def test_faulty_evidence_in_a_model_file(ending, message, tmp_path):
    RAIN.save(path := tmp_path / "net.toml")
    path.write_text(path.read_text() + ending)
    with pytest.raises(bw.BothwaysError, match=message):
        bw.load(path)


@pytest.mark.parametrize("seed", [4, 7])
@pytest.mark.slow
def test_check_agrees_under_uncertain_evidence_and_notices_its_absence(seed):
    network = random_network(seed, zeros=0, observed=0, max_states=4)
    informed = network.given(v5=network.states["v5"][:2]).given_likelihood(
        v2=np.arange(len(network.states["v2"])) * 9 + 1
    )
    bw.check(informed, seed=1).require_agreement()
    assert bw.compare(informed, bw.sample(network, seed=1)).verdict == "disagree"


@pytest.mark.parametrize("method", METHODS)
def test_a_variable_with_one_state_is_certain(method):
    network = bw.Network({"one": ["x"], "two": ["a", "b"]}, {}, {"one": [1], "two": [0.3, 0.7]})
    exact = bw.solve(network, method=method)
    assert exact.most_probable("one", k=2) == [({"one": "x"}, 1)]
    assert exact.probability([{"one": "x"}, {"two": "a"}]) == pytest.approx(1)

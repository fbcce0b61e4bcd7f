"""Networks from and to other libraries, and tables of independent causes."""

from itertools import product

import numpy as np
import pytest

import bothways as bw

from specimens.problems import ASIA, random_network


def unobserved(network):
    return bw.Network(network.states, network.parents, network.tables)


@pytest.fixture
def gum():
    return pytest.importorskip("pyagrum")


@pytest.fixture
def pgmpy():
    for part in ("models", "inference", "factors.discrete"):
        pytest.importorskip(f"pgmpy.{part}")
    return pytest.importorskip("pgmpy")


@pytest.mark.parametrize("seed", range(6))
def test_pgmpy_gives_the_same_answers_and_the_same_network_back(seed, pgmpy):
    network = random_network(seed, size=8)
    model = unobserved(network).to_pgmpy()
    back = bw.Network.from_pgmpy(model)
    assert (back, back.variables) == (unobserved(network), network.variables)
    engine, exact = pgmpy.inference.VariableElimination(model), bw.solve(network).posterior
    for name in set(network.variables) - set(network.evidence):
        theirs = engine.query([name], dict(network.evidence), show_progress=False)
        assert dict(zip(theirs.state_names[name], theirs.values, strict=True)) == pytest.approx(
            dict(exact[name])
        )


@pytest.mark.parametrize("seed", range(6))
def test_pyagrum_gives_the_same_answers_and_the_same_network_back(seed, gum):
    network = random_network(seed, size=8)
    bn = unobserved(network).to_pyagrum()
    back = bw.Network.from_pyagrum(bn)
    assert (back, back.variables) == (unobserved(network), network.variables)
    engine = gum.LazyPropagation(bn)
    engine.setEvidence(dict(network.evidence))
    for name, chances in bw.solve(network).posterior.items():
        assert engine.posterior(name).tolist() == pytest.approx(list(chances.values()))


@pytest.mark.parametrize("library", ["pgmpy", "pyagrum"])
def test_evidence_is_not_dropped_silently(library):
    pytest.importorskip(library)
    for network in (ASIA, unobserved(ASIA).given_likelihood(xray=[2, 1])):
        with pytest.warns(UserWarning, match="left out: .*xray") as caught:
            getattr(network, f"to_{library}")()
        assert caught[-1].filename == __file__
    with pytest.raises(bw.BothwaysError, match="not a Network"):
        getattr(bw.Network, f"from_{library}")(ASIA)


def test_a_pgmpy_model_with_numbers_for_names_and_its_faults(pgmpy):
    model, cpd = pgmpy.models.DiscreteBayesianNetwork([(0, 1)]), pgmpy.factors.discrete.TabularCPD
    model.add_cpds(cpd(0, 2, [[0.3], [0.7]]))
    with pytest.raises(bw.BothwaysError, match="1: has no TabularCPD"):
        bw.Network.from_pgmpy(model)
    model.add_cpds(cpd(1, 2, [[0.9, 0.2], [0.1, 0.8]], [0], [2]))
    assert bw.solve(bw.Network.from_pgmpy(model)).posterior["1"]["0"] == pytest.approx(0.41)
    model.add_cpds(cpd(1, 2, [[0.9, 0.2], [0.1, 0.8]], [0], [2], {0: [1, 0], 1: [0, 1]}))
    with pytest.raises(bw.BothwaysError, match="state names"):
        bw.Network.from_pgmpy(model)


def test_pyagrums_nodes_that_store_no_table(gum):
    bn = gum.fastBN("b;a;size[1.5,2,3]<-a")
    bn.addNoisyORNet(gum.LabelizedVariable("noisy", "", 2), 0.1)
    bn.addOR(gum.LabelizedVariable("either", "", 2))
    for name, strength in {"a": 0.8, "b": 0.3}.items():
        bn.addWeightedArc(name, "noisy", strength)
        bn.addArc(name, "either")
    network = bw.Network.from_pyagrum(bn)
    assert (network.parents["noisy"], network.states["size"]) == (("a", "b"), ("[1.5;2[", "[2;3]"))
    np.testing.assert_allclose(network.tables["noisy"], bw.noisy_or([0.8, 0.3], leak=0.1, on=1))
    np.testing.assert_array_equal(network.tables["either"], bw.noisy_or([1, 1], on=1))
    for i in range(40):
        bn.addArc(bn.add(f"x{i}", 2), bn.idFromName("either"))
    with pytest.raises(bw.TooLarge, match="either"):
        bw.Network.from_pyagrum(bn)


def test_noisy_or_follows_its_formula():
    strengths = np.array([0.3, 1.0, 0.0, 0.65])
    table, flipped = (bw.noisy_or(strengths, leak=0.05, on=on) for on in (0, 1))
    for causes in product((0, 1), repeat=4):
        off = 0.95 * np.prod(1 - strengths * causes)
        assert flipped[causes] == pytest.approx([off, 1 - off])
        assert table[tuple(1 - np.array(causes))] == pytest.approx([1 - off, off])
    assert bw.noisy_or([1e-20], leak=2e-20)[:, 0] == pytest.approx([3e-20, 2e-20], rel=1e-12, abs=0)
    assert bw.noisy_or([], leak=0.25).tolist() == [0.25, 0.75]


@pytest.mark.parametrize(
    ("strengths", "options", "words"),
    [
        ([0.5, 80], {}, "strength 2 is 80"),
        ([0.5, np.nan], {}, "missing"),
        ([0.5], {"leak": -0.1}, "the leak is -0.1"),
        ([0.5], {"on": "yes"}, "on must be"),
    ],
)
def test_noisy_or_refuses_bad_input(strengths, options, words):
    with pytest.raises(bw.BothwaysError, match=words):
        bw.noisy_or(strengths, **options)


CLINIC = """<smile version="1.0" id="clinic"><nodes>
<cpt id="Flu"><state id="no"/><state id="yes"/><probabilities>0.9 0.1</probabilities></cpt>
<cpt id="Sun"><state id="mild"/><state id="none"/><state id="harsh"/>
<probabilities>0.3 0.5 0.2</probabilities></cpt>
<noisymax id="Fever"><state id="high"/><state id="low"/><state id="none"/><parents>Flu Sun</parents>
<strengths>1 0 2 0 1</strengths>
<parameters>0.5 0.3 0.2 0 0 1 0.15 0.45 0.4 0.02 0.08 0.9 0 0 1 0.01 0.04 0.95</parameters>
</noisymax></nodes></smile>"""


def test_a_noisy_max_node_takes_the_highest_level_that_any_cause_brings(tmp_path):
    (path := tmp_path / "clinic.xdsl").write_text(CLINIC)
    flu, sun = [[0, 0, 1], [0.5, 0.3, 0.2]], [[0.02, 0.08, 0.9], [0, 0, 1], [0.15, 0.45, 0.4]]
    table = np.zeros((2, 3, 3))
    for i, j, a, b, c in np.ndindex(2, 3, 3, 3, 3):
        table[i, j, min(a, b, c)] += flu[i][a] * sun[j][b] * [0.01, 0.04, 0.95][c]
    np.testing.assert_allclose(bw.load(path).tables["Fever"], table)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("1 0 2 0 1<", "1 0 2 0 0<", "line 6: Fever: the strengths"),
        ("1 0 2 0 1<", "1 0 2 0 1 0<", "line 6: Fever: the strengths"),
        (" 0.01 0.04 0.95", "", "line 7: Fever: .* has 15 parameters"),
        ("0.15 0.45", "0.15 0.55", "line 7: Fever: .*0.15 0.55 0.4 must be"),
        ("0.15 0.45", "nan 0.45", "line 7: Fever: .*must be probabilities"),
        ("0.5 0.3 0.2 0 0 1", "0 0 1 0.5 0.3 0.2", "line 7: Fever: .*Flu=no, the weakest"),
    ],
)
def test_a_faulty_noisy_max_node_is_refused(old, new, words, tmp_path):
    (path := tmp_path / "clinic.xdsl").write_text(CLINIC.replace(old, new))
    with pytest.raises(bw.BothwaysError, match=words):
        bw.load(path)

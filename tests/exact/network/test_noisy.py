"""Compact noisy nodes: their exact answers, their files, and their use as arrays."""

import copy
import json
import math
import pickle

import numpy as np
import pytest

import bothways as bw
from bothways import _cli
from bothways._exact.network import chains

from specimens.noisy_networks import diagnosis, faint, in_full, random_noisy
from specimens.problems import DATA, FRED

WIDE = diagnosis(60)
CLINIC = DATA / "clinic_format2.toml"


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=0)


def test_the_random_networks_have_chains_and_small_tables_alike():
    kinds = [chains.is_chained(random_noisy(seed).tables[name]) for seed in range(18) for name in "fgi"]
    assert 15 < sum(kinds) < len(kinds)


@pytest.mark.parametrize("method", ["elimination", "enumeration"])
@pytest.mark.parametrize("seed", range(18))
def test_every_answer_is_that_of_the_full_tables(seed, method):
    network = random_noisy(seed)
    exact, plain = bw.solve(network, method=method), bw.solve(in_full(network), method="enumeration")
    assert list(exact.posterior) == list(network.states)
    for name, row in plain.posterior.items():
        close(list(exact.posterior[name].values()), list(row.values()))
    assert exact.log_evidence == pytest.approx(plain.log_evidence, abs=1e-12)
    assert list(exact.map) == list(plain.map)
    assert exact.map_log_probability == pytest.approx(plain.map_log_probability, abs=1e-12)
    for names in ((), ("a", "i"), ("#9", "f", "g")):
        close(*([chance for _, chance in each.most_probable(*names, k=3)] for each in (exact, plain)))
    event = [{"a": "s0", "i": "s0"}, {"g": "s0", "##9": "s0"}]
    close(exact.probability(event), plain.probability(event))
    close(exact._queries.joint(["i", "a", "f"]), plain._queries.joint(["i", "a", "f"]))
    edges = list(network.graph.edges)
    for edge, joint in zip(edges, exact._pair_joints(edges), strict=True):
        close(joint, plain._queries.joint(edge))


@pytest.mark.parametrize("seed", range(6))
def test_cases_interventions_and_draws_are_those_of_the_full_tables(seed):
    network = random_noisy(seed)
    plain = in_full(network)
    cases = network.simulate(4000, seed=seed)
    assert list(cases) == list(network.states)
    pairs = cases.groupby(["i", network.parents["i"][0]]).size()
    joint = bw.solve(plain).joint(*pairs.index.names).to_series()
    gaps = pairs.reindex(joint.index, fill_value=0) - 4000 * joint
    assert (gaps.abs() <= 5 * np.sqrt(4000 * joint * (1 - joint)) + 1e-9).all()
    some = cases[["a", "f", "i"]][:12].astype(object)
    some.loc[::2, "f"] = None
    np.testing.assert_allclose(bw.solve_cases(network, some), bw.solve_cases(plain, some), atol=1e-12)
    for name in ("a", "g"):
        free = (each.given(dict.fromkeys(each.states)).do({name: "s0"}) for each in (network, plain))
        close(*(bw.solve(each).joint("i", "f") for each in free))


def test_sixty_causes_have_the_closed_form():
    priors = np.array([WIDE.tables[name][0] for name in WIDE.parents["Fever"]])
    strengths = np.array([rows[0, 0] for rows in WIDE.tables["Fever"].causes])
    off = 0.99 * np.prod(1 - priors * strengths)
    off_with = off * (1 - strengths) / (1 - priors * strengths)
    for state, evidence, likelihoods in (("yes", 1 - off, 1 - off_with), ("no", off, off_with)):
        exact = bw.solve(WIDE.given(Fever=state))
        close(exact.log_evidence, math.log(evidence))
        close(
            [exact.posterior[name]["yes"] for name in WIDE.parents["Fever"]], priors * likelihoods / evidence
        )
    close(bw.solve_cases(WIDE, {"Fever": ["yes", "no"]})["log_evidence"], np.log([1 - off, off]))
    assert (WIDE.free_parameters, len(WIDE.markov_blanket("c0"))) == (121, 60)
    assert WIDE.d_separated("c0", "c1") and not WIDE.d_separated("c0", "c1", given="Fever")


def with_table(table, prior):
    names = [f"c{i}" for i in range(table.ndim - 1)]
    tables = {**dict.fromkeys(names, (prior, 1 - prior)), "Fever": table}
    return bw.Network(dict.fromkeys(tables, ("yes", "no")), {"Fever": names}, tables)


def test_tiny_probabilities_neither_cancel_nor_underflow():
    rare = bw.solve(with_table(bw.noisy_or([1e-20] * 60), 0.5).given(Fever="yes"))
    close([rare.log_evidence, rare.posterior["c0"]["yes"]], [math.log(30e-20), 30.5 / 60])
    sure = with_table(bw.noisy_or([1 - 2**-40] * 60), 0.5)
    sure = sure.given(dict.fromkeys(sure.states, "yes"), Fever="no")
    for method in ("elimination", "enumeration"):
        exact = bw.solve(sure, method=method)
        close([exact.log_evidence, exact.map_log_probability], -41 * 60 * math.log(2))


def test_effects_that_are_off_tie_no_causes_together():
    network = diagnosis(60, effects=[f"e{i}" for i in range(30)])
    exact = bw.solve(network.given({f"e{i}": "no" for i in range(30)}), max_bytes=1e7)
    assert set(exact.map.values()) == {"no"} and len(exact.map) == 60


def test_effects_that_list_their_causes_in_different_orders_stay_cheap():
    network = diagnosis(60, effects="xyz").given(x="yes", y="yes", z="yes")
    assert bw.solve(network, max_bytes=1e7).posterior["c0"]["yes"] > network.tables["c0"][0]


def test_impossible_evidence_is_told_in_the_users_own_names():
    network = diagnosis(60, leak=0)
    network = network.given(dict.fromkeys(network.states, "no"), Fever="yes")
    for each in (network, network.given_likelihood(c0=[0, 1])):
        with pytest.raises(bw.ImpossibleEvidence, match=r"^[^#]*$"):
            print(bw.solve(each))


@pytest.mark.parametrize(
    "work",
    [
        lambda folder: bw.solve(WIDE).map,
        lambda folder: bw.solve(WIDE.given(Fever="yes")).most_probable(*WIDE.parents["Fever"][:40]),
        lambda folder: WIDE.save(folder / "wide.bif"),
    ],
)
def test_what_needs_the_full_table_is_refused_by_name(work, tmp_path):
    with pytest.raises(bw.TooLarge, match="noisy node Fever"):
        work(tmp_path)
    assert not list(tmp_path.iterdir())


def test_refactoring_is_refused_before_the_smaller_tables_are_made():
    with pytest.raises(bw.TooLarge, match="the new table of c59: the joint of 61 variables"):
        bw.solve(WIDE, max_bytes=1e6).refactor(["Fever", *WIDE.variables[:-1]])


@pytest.mark.parametrize("library", ["pgmpy", "pyagrum"])
@pytest.mark.slow
def test_other_libraries_get_full_tables_or_a_refusal(library):
    pytest.importorskip(library)
    network = diagnosis(5)
    assert getattr(bw.Network, f"from_{library}")(getattr(network, f"to_{library}")()) == network
    with pytest.raises(bw.TooLarge, match=r"^Fever: .* 60 causes"):
        getattr(WIDE, f"to_{library}")()


def test_a_noisy_table_serves_as_an_array():
    table, full = bw.noisy_or([0.5, 0.75]), [[[0.875, 0.125], [0.5, 0.5]], [[0.75, 0.25], [0, 1]]]
    assert (table.shape, len(table), table.tolist(), table[1, 0, 0]) == ((2, 2, 2), 2, full, 0.75)
    assert (table == full).all() and (2 * table).max() == 2 and table.sum(axis=-1).min() == 1
    np.array(table)[0] = 0
    assert table.tolist() == full and 0.875 in table and str(table) == str(np.array(full, float))
    with pytest.raises(bw.TooLarge, match="60 causes"):
        np.asarray(WIDE.tables["Fever"])


def test_a_changed_table_counts_and_a_network_keeps_its_own():
    table = bw.noisy_or([0.5, 0.75])
    before = with_table(table, 0.5)
    table[0, 0] = [1, 0]
    table[1][1] += [0.5, -0.5]
    for each in (table, copy.copy(table), pickle.loads(pickle.dumps(table))):
        close(bw.solve(with_table(each, 0.5)).posterior["Fever"]["yes"], (1 + 0.5 + 0.75 + 0.5) / 4)
    close(bw.solve(before).posterior["Fever"]["yes"], (0.875 + 0.5 + 0.75) / 4)
    with pytest.raises(ValueError, match="read-only"):
        before.tables["Fever"][0, 0] = [1, 0]
    np.multiply(table, 2, out=table)
    with pytest.raises(bw.BothwaysError, match=r"Fever: .* the entry 2"):
        with_table(table, 0.5)


def test_a_table_that_was_only_read_stays_compact():
    table = bw.noisy_or([0.5, 0.75])
    assert table[0, 0, 0] == 0.875 and with_table(table, 0.5).free_parameters == 2 + 3


def test_a_small_table_does_not_round_a_possible_state_to_zero():
    exact = bw.solve(faint())
    close(exact.log_evidence, math.log(3) - 400 * math.log(10))
    close(exact.posterior["c"]["yes"], 1 / 3)
    close(bw.solve_cases(faint(), [{}])["log_evidence"], exact.log_evidence)


@pytest.mark.parametrize(
    ("strengths", "states", "words"),
    [
        ([0.5] * 60, "yn", "60 causes, but the variable has 1 parent"),
        ([0.5], "xyz", "needs A to have 2 states"),
    ],
)
def test_a_noisy_table_must_fit_its_family(strengths, states, words):
    tables = {"A": np.ones(len(states)) / len(states), "B": bw.noisy_or(strengths)}
    with pytest.raises(bw.BothwaysError, match=f"B: .*{words}"):
        bw.Network({"A": list(states), "B": ["y", "n"]}, {"B": ["A"]}, tables)


def test_equality_and_pickling():
    assert pickle.loads(pickle.dumps(WIDE)) == WIDE != diagnosis(60, leak=0.02)
    small = with_table(bw.noisy_or([0.5] * 12), 0.5)
    assert small == in_full(small) == small != with_table(bw.noisy_or([0.5] * 12, on=1), 0.5)
    assert len(pickle.dumps(small)) < 8 * 2**12


def test_model_files_keep_the_compact_form(tmp_path):
    for network in (diagnosis(70).given(Fever="yes"), *map(random_noisy, range(4))):
        network.save(path := tmp_path / "saved.toml")
        assert bw.load(path) == network
        assert "format = 2" in path.read_text() and path.stat().st_size < 20_000
    for network in (diagnosis(9), bw.load(CLINIC)):
        network.save(path := tmp_path / "saved.bif")
        assert bw.load(path) == network
    FRED.save(path := tmp_path / "plain.toml")
    assert "format = 1" in path.read_text()


def test_the_sample_of_format_2_opens():
    row = bw.load(CLINIC).tables["Fever"][1, 2]
    close(row[[0, 2]], [1 - 0.99 * 0.5 * 0.85, 0.95 * 0.2 * 0.4])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('off = "none"', 'off = "low"', "first state or the last"),
        ('noisy_max.off = "none"', "", "noisy_max.off is missing"),
        ("noisy_max.causes.Sun.none = [0, 0, 1]", "", "noisy_max.causes.Sun.none is missing"),
        ("causes.Flu.no", "causes.Flue.no", "did you mean 'Flu'"),
        ("[0.5, 0.3, 0.2]", "[0.5, 0.5]", "Flu.yes must be a list of 3 numbers"),
        ("[0.5, 0.3, 0.2]", "[0.5, 0.3, 0.3]", "Flu.yes: the table sums to 1.1"),
        ("[0.01, 0.04, 0.95]", "[nan, 0.04, 0.95]", "leak: the table has the entry NaN"),
        ("noisy_max.off", "table = [1, 0, 0]\nnoisy_max.off", "both a table and noisy_max"),
    ],
)
def test_a_faulty_compact_table_is_refused(old, new, words, tmp_path):
    (path := tmp_path / "faulty.toml").write_text(CLINIC.read_text().replace(old, new))
    with pytest.raises(bw.BothwaysError, match=f"line 12: Fever: .*{words}"):
        bw.load(path)


def test_the_command_gives_the_marginals_though_the_best_assignment_is_out_of_reach(tmp_path, capsys):
    WIDE.save(path := tmp_path / "wide.toml")
    assert _cli.main(["solve", str(path), "--given", "Fever=yes", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["map"], answer["posterior"]) == (None, bw.solve(WIDE.given(Fever="yes")).posterior)
    assert _cli.main(["solve", str(path)]) == 0
    assert "most probable: too costly" in capsys.readouterr().out


def test_a_real_network_with_a_node_of_37_million_entries(shared):
    """The reference is a contraction of the cumulative probabilities by opt_einsum."""
    network = bw.load(shared / "faults" / "files" / "business_plan_noisymax.xdsl")
    answers = bw.solve_cases(network, [{}], query=["consumer_prices"])
    assert answers["consumer_prices", "dynamic_pricing"].iloc[0] == pytest.approx(2.0878144e-4, rel=1e-7)

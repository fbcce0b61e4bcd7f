"""Tables of cases: solving them, drawing them, and reading them from files."""

import io
import json
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bothways as bw
from bothways._exact.network import batches, cases

from specimens.problems import grid_network
from specimens.uncertain_evidence import uncertain_network

GARDEN = bw.Network(
    {"Rain": ["TRUE", "FALSE"], "Taps": [0, 1, 2], "Lawn": ["None", "damp", "wet"]},
    {"Lawn": ["Rain", "Taps"]},
    {
        "Rain": [0.2, 0.8],
        "Taps": [0.7, 0.2, 0.1],
        "Lawn": [
            [[0, 0.5, 0.5], [0, 0.3, 0.7], [0, 0.1, 0.9]],
            [[0.9, 0.1, 0], [0.2, 0.6, 0.2], [0, 0.4, 0.6]],
        ],
    },
)
CLEAN = "Rain,Taps,Lawn\nTRUE,,wet\n,2,\n,,\nFALSE,0,None\n"
ROWS = [{"Rain": "TRUE", "Lawn": "wet"}, {"Taps": "2"}, {}, {"Rain": "FALSE", "Taps": "0", "Lawn": "None"}]


def one_by_one(network, rows, query, **options):
    answers = []
    for row in rows:
        try:
            exact = bw.solve(network.given({v: s for v, s in row.items() if isinstance(s, str)}), **options)
            answers.append(
                [*(p for name in query for p in exact.posterior[name].values()), exact.log_evidence]
            )
        except bw.ImpossibleEvidence:
            answers.append([math.nan] * sum(len(network.states[name]) for name in query) + [-math.inf])
    return answers


def random_rows(rng, network, count):
    """Any states, possible or not. Some columns are full, some have blanks, and some are left out."""
    blanks = {name: rng.choice([0, 0.4, 1]) for name in network.variables}
    return [
        {
            name: str(rng.choice(states))
            for name, states in network.states.items()
            if rng.random() >= blanks[name]
        }
        for _ in range(count)
    ]


@pytest.mark.parametrize("seed", range(60))
def test_each_row_matches_enumeration(seed, monkeypatch):
    if seed % 4 == 1:  # Every case in logarithms.
        monkeypatch.setattr(batches, "LEAST_PLAIN", 2)
        monkeypatch.setattr(batches.scaling, "DEEPEST", -1)
    if seed % 4 == 2:  # Every step by matrix products, in several blocks.
        monkeypatch.setattr("bothways._exact.network.planning.SMALL", 0)
        monkeypatch.setattr(cases, "_ROWS_AT_ONCE", 5)
    rng, network = np.random.default_rng(seed), uncertain_network(seed, size=3 + seed % 6)
    rows, query = random_rows(rng, network, 12), rng.permutation(network.variables)[: seed % 7].tolist()
    expected = one_by_one(network, rows, query, method="enumeration")
    for method in ("auto", "enumeration"):
        np.testing.assert_allclose(
            bw.solve_cases(network, rows, query=query, method=method), expected, atol=1e-11
        )


@pytest.mark.parametrize("name", ["alarm", "child", "hepar2", "win95pts", "insurance", "water", "pigs"])
def test_cases_on_the_bnlearn_networks(name, shared):
    network = bw.load(shared / "networks" / f"{name}.bif.gz")
    listed = json.loads((shared / "networks" / f"{name}.json").read_text())["cases"]
    frame = pd.DataFrame([case["evidence"] for case in listed], dtype="category")
    for (_, row), case in zip(bw.solve_cases(network, frame).iterrows(), listed, strict=True):
        assert row["log_evidence", ""] == pytest.approx(case["log_evidence"], abs=1e-9)
        for variable, marginal in case["marginals"].items():
            assert row[variable].to_dict() == pytest.approx(marginal, abs=1e-9)


def test_the_result_keeps_the_index_and_marks_an_impossible_row():
    frame = pd.DataFrame({"Rain": ["TRUE", "TRUE"], "Lawn": ["None", "wet"]}, index=["ann", "bob"])
    answers = bw.solve_cases(GARDEN, frame, query="Taps")
    assert answers.columns.tolist() == [("Taps", "0"), ("Taps", "1"), ("Taps", "2"), ("log_evidence", "")]
    assert answers["log_evidence"].to_dict() == {"ann": -math.inf, "bob": pytest.approx(math.log(0.2 * 0.58))}
    assert answers["Taps"].loc["ann"].isna().all()
    assert answers["Taps", "0"]["bob"] == pytest.approx(0.35 / 0.58)
    assert bw.solve_cases(GARDEN, frame[:0]).shape == (0, 9)


def test_a_case_too_improbable_for_a_float_is_not_called_impossible():
    children = [f"x{i}" for i in range(800)]
    tables = {"class": [0.3, 0.7], **{name: [[0.9, 0.1], [0.1, 0.9]] for name in children}}
    network = bw.Network(dict.fromkeys(tables, ("a", "b")), {name: ["class"] for name in children}, tables)
    rows = [dict(zip(children, "a" * 400 + "b" * 400, strict=True)), {"x0": "a"}]
    answers = bw.solve_cases(network, rows, query="class")
    assert answers["class", "a"].tolist() == pytest.approx([0.3, 0.27 / 0.34])
    assert answers["log_evidence"].tolist() == pytest.approx([400 * math.log(0.09), math.log(0.34)])


def test_a_network_too_wide_for_one_plan_is_solved_a_case_at_a_time():
    network = grid_network(16)
    frame = network.simulate(8, seed=1)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.4)
    answers = bw.solve_cases(network, frame, query="8,8", max_bytes=5e5)
    np.testing.assert_allclose(answers, one_by_one(network, frame.to_dict("records"), ["8,8"]), atol=1e-10)
    with pytest.raises(bw.TooLarge, match=r"row 2 \(index 1\)"):
        bw.solve_cases(network, [frame.iloc[0].dropna().to_dict(), {}], query="15,15", max_bytes=5e5)


@pytest.mark.slow
def test_many_cases_stay_within_the_limit():
    network = grid_network(4)
    frame = network.simulate(50_000, seed=1)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2)
    bw.solve_cases(network, frame[:2])
    tracemalloc.start()
    answers = bw.solve_cases(network, frame, query="1,1", max_bytes=2e6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6
    np.testing.assert_allclose(answers[-3:], one_by_one(network, frame[-3:].to_dict("records"), ["1,1"]))
    with pytest.raises(bw.TooLarge, match="the answers for 50,000 cases"):
        bw.solve_cases(network, frame, max_bytes=2e6)


def test_cells_that_pandas_has_changed_are_read_as_the_states_they_were():
    expected = one_by_one(GARDEN, ROWS, GARDEN.variables)
    frame = pd.read_csv(io.StringIO(CLEAN), keep_default_na=False, na_values=[""])
    assert frame["Rain"][0] is True
    assert frame["Taps"].dtype == float
    for table in (frame, frame.convert_dtypes(), frame.astype("category"), frame.to_dict("list"), ROWS):
        np.testing.assert_allclose(bw.solve_cases(GARDEN, table), expected, atol=1e-14)
    with pytest.warns(UserWarning, match="never its state 'None'"):
        bw.solve_cases(GARDEN, pd.read_csv(io.StringIO(CLEAN)))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (
            {"Lawn": ["wet", "dmap"]},
            {},
            r"row 2 \(index 1\): Lawn: unknown state 'dmap'; did you mean 'damp'",
        ),
        ({"Lawnn": ["wet"]}, {}, "unknown variable 'Lawnn'; did you mean 'Lawn'"),
        ({"Lawn": ["wet"], "lawn": ["wet"]}, {}, "two columns are both Lawn"),
        ({"Lawn": [["wet", "damp"]]}, {}, "one state"),
        ({"Lawn": ["wet"], "Taps": []}, {}, "must be a DataFrame"),
        ({"Lawn": "wet"}, {}, "must be a DataFrame"),
        (3, {}, "must be a DataFrame"),
        (ROWS, {"query": ["Tap"]}, "query: unknown variable"),
        (ROWS, {"max_bytes": 0}, "max_bytes"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises(bw.BothwaysError, match=message):
        bw.solve_cases(GARDEN, table, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        "Garden survey, May\n\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.lower().replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        '"","Rain","Taps","Lawn"\n"1",TRUE,NA,"wet"\n"2",NA,2.0,NA\n"3",NA,?,*\n"4",FALSE,0,"None"\n',
        "Plot,Rain,Taps,Lawn\na,TRUE,,wet\nb,,2,\nc,,,\nd,FALSE,0,None",
        "Rain,Taps,Plot,Lawn\nTRUE,,a,wet\n,2,b,\n,,c,\nFALSE,0,d,None\n,,,\n",
    ],
)
def test_a_file_as_users_save_it(text, tmp_path):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    answers = bw.solve_cases(GARDEN, tmp_path / "cases.csv")
    np.testing.assert_allclose(answers, one_by_one(GARDEN, ROWS, GARDEN.variables), atol=1e-14)


def test_an_empty_line_inside_a_lone_column_is_a_blank_cell(tmp_path):
    (tmp_path / "cases.csv").write_text("Taps\n1\n\n2\n\n")
    assert np.exp(bw.solve_cases(GARDEN, tmp_path / "cases.csv")["log_evidence"]).tolist() == pytest.approx(
        [0.2, 1, 0.1]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("TRUE,1,wet\n", "line 1: unknown variable 'TRUE'"),
        ("TRUE,1,wet\n" + CLEAN, "line 1: this row looks like a case"),
        (CLEAN + "TRUE,3,wet\n", "line 6: Taps: unknown state '3'"),
        (CLEAN + "TRUE,1\n", "line 6: this row has 2 values where there should be 3"),
        (CLEAN + "TRUE,1,wet,wet\n", "line 6: this row has 4 values where there should be 3"),
        (CLEAN + 'TRUE,1,"wet\n', "not valid CSV"),
        ("Rain,,Lawn\nTRUE,1,wet\n", "line 2: column 2 has a value but no heading"),
        ("Rain,rain\nTRUE,TRUE\n", "both Rain"),
        ("Rain,Tapps\nTRUE,1\n", "did you mean 'Taps'"),
        ("Tapps,Rain\n7,TRUE\n", "did you mean 'Taps'"),
        ("Plot,Rain,Remarks\na,TRUE,dry\n", "unknown variable 'Remarks'"),
        ("Grass,Rain\nwet,TRUE\n", "unknown variable 'Grass'"),
        ("Sky,Rain\ngrey,TRUE\ngrey,TRUE\n", "unknown variable 'Sky'"),
        ("Rain\nTRUE\xe9\n", "not UTF-8"),
    ],
)
def test_a_faulty_file_is_refused_by_line(text, message, tmp_path):
    (tmp_path / "cases.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(bw.BothwaysError, match=f"cases.csv: .*{message}"):
        bw.solve_cases(GARDEN, tmp_path / "cases.csv")


@pytest.mark.parametrize("seed", range(24))
def test_simulated_cases_follow_the_joint_posterior(seed):
    network = uncertain_network(seed)
    if seed % 4 == 0:
        network = network.do(dict([bw.solve(network).most_probable()[0][0].popitem()]))
    frame = network.simulate(20_000, seed=seed)
    assert tuple(frame) == network.variables
    joint = bw.solve(network, method="enumeration").joint(*network.variables).values
    counts = np.zeros(joint.shape)
    np.add.at(counts, tuple(pd.Index(s).get_indexer(frame[v]) for v, s in network.states.items()), 1)
    tails = stats.binom.cdf(counts, len(frame), joint), stats.binom.sf(counts - 1, len(frame), joint)
    assert np.minimum(*tails).min() > 1e-6 / joint.size


def test_simulation_needs_no_luck_with_rare_evidence_and_follows_its_seed():
    network = grid_network(6)
    network = network.given(dict.fromkeys(network.variables[12:], "a"))
    frame, chance = network.simulate(5000, seed=1), bw.solve(network).posterior["1,3"]["a"]
    assert stats.binomtest(int((frame["1,3"] == "a").sum()), 5000, chance).pvalue > 1e-6
    assert frame.equals(network.simulate(5000, seed=1))
    assert not frame.equals(network.simulate(5000, seed=2))
    assert network.simulate(0).shape == (0, 36)
    assert grid_network(30).given({"0,1": "a"}).simulate(3).shape == (3, 900)


def test_simulation_refuses_what_it_cannot_do():
    with pytest.raises(bw.ImpossibleEvidence):
        GARDEN.given(Rain="TRUE", Lawn="None").simulate(1)
    with pytest.raises(bw.TooLarge, match="draw fewer"):
        GARDEN.simulate(10**12)
    with pytest.raises(bw.BothwaysError, match="whole number"):
        GARDEN.simulate(2.5)

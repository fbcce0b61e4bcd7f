import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bothways as bw

STATES = {"Cause": ["None", "NA", "01"], "Effect": ["TRUE", "FALSE"]}
CASES = {"Cause": ["None", "None", "None", "NA"], "Effect": ["TRUE", "TRUE", "FALSE", "FALSE"]}
PROBLEM = bw.LearnedNetwork(STATES, {"Effect": ["Cause"]}, CASES, predict_given={"Effect": "TRUE"})


def test_a_state_that_the_data_never_show_keeps_its_place():
    exact = bw.solve(PROBLEM)
    assert exact.row("Cause").alpha.tolist() == [4, 2, 1]
    assert exact.row("Effect", Cause="01").alpha.tolist() == [1, 1]
    np.testing.assert_allclose(exact.mle["Effect"], [[2 / 3, 1 / 3], [0, 1], [np.nan, np.nan]])
    np.testing.assert_allclose(bw.solve(replace(PROBLEM, prior_counts=2)).map["Cause"], [4 / 7, 2 / 7, 1 / 7])


def test_the_evidence_is_the_product_of_one_step_predictives():
    total = 0
    for i, case in enumerate(pd.DataFrame(CASES).to_dict("records")):
        earlier = replace(PROBLEM, cases={name: column[:i] for name, column in CASES.items()})
        total += bw.solve(earlier).predictive(case).log_evidence
    assert bw.solve(PROBLEM).log_evidence == pytest.approx(total)


def test_the_predictive_is_a_ratio_of_integrals_and_not_an_average_of_ratios():
    rng, exact = np.random.default_rng(0), bw.solve(PROBLEM)
    joint = rng.dirichlet([4, 2, 1], 400_000) * rng.beta([3, 1, 1], [2, 2, 1], (400_000, 3))
    found = list(exact.predictive().posterior["Cause"].values())
    np.testing.assert_allclose(found, joint.mean(axis=0) / joint.mean(axis=0).sum(), atol=1.5e-3)
    assert abs(found[0] - (joint[:, 0] / joint.sum(axis=1)).mean()) > 0.005


def test_cases_may_be_columns_records_or_a_data_frame():
    frame = pd.DataFrame(CASES)
    for cases in (frame, frame.astype("category"), frame.to_dict("records")):
        assert bw.solve(replace(PROBLEM, cases=cases)).log_evidence == bw.solve(PROBLEM).log_evidence


@pytest.mark.slow
@pytest.mark.parametrize("prior", [1, 0.5])
def test_check_tests_the_tables_and_the_predictive(prior):
    report = bw.check(replace(PROBLEM, prior_counts=prior), seed=1)
    report.require_agreement()
    assert {"mean of θ(Effect=TRUE | Cause=01)", "predictive P(Cause=01 | Effect=TRUE)"} <= set(
        report.table.index
    )


@pytest.mark.slow
def test_reserved_names_work():
    states = {"chain": ["a", "b"], "x/y": ["a", "b"]}
    problem = bw.LearnedNetwork(states, {"x/y": ["chain"]}, {"chain": list("aab"), "x/y": list("abb")})
    bw.check(problem, seed=1).require_agreement()
    bw.compare(problem, bw.sample(problem, seed=1)).require_agreement()


@pytest.mark.parametrize(
    ("cases", "words"),
    [
        ({**CASES, "Effect": ["TRUE", "TRUE", "TREU", "TRUE"]}, "row 3 .* did you mean 'TRUE'"),
        ({"Cause": CASES["Cause"]}, "unknown column 'Effect'"),
        ({**CASES, "Effect": ["TRUE"]}, "1 to 4 rows"),
        ({**CASES, "Effect": ["TRUE", ["TRUE", "FALSE"], "TRUE", "TRUE"]}, "row 2 .* holds a list"),
        ({**CASES, "Effect": "TRUE"}, "must be one column"),
        ({**CASES, "Cause": [np.nan, np.nan, "01", "01"]}, "never its state 'None', which pandas"),
        ({**CASES, "Cause": ["None", "NA", "na", "01"]}, "'na' may be a blank or the state 'NA'"),
        ([{"Cause": "NA", "Effect": "TRUE"}, {"Cause": "NA", "Efect": "TRUE"}], "did you mean 'Effect'"),
        ({**CASES, "Cause": ["None", "NA", "01", 1.5]}, "row 4 .* unknown state '1.5'"),
    ],
)
def test_bad_cases_name_their_row(cases, words):
    with pytest.raises(bw.BothwaysError, match=words):
        replace(PROBLEM, cases=cases)


@pytest.mark.parametrize("states", [[-1, 0, 2], [-1.0, 0.0, 2.0]])
@pytest.mark.parametrize("form", ["float64", "float32", "Int64", "int", "str"])
def test_a_whole_number_is_one_state_however_it_is_held(states, form):
    column = pd.Series([2, -1, np.nan, 2, 0, 2])
    problem = bw.LearnedNetwork({"A": states}, {}, {"A": column.dropna().astype(form)})
    assert bw.solve(problem).row("A").alpha.tolist() == [2, 2, 4]
    with_blank = replace(problem, cases={"A": column if form == "int" else column.astype(form)})
    assert bw.solve(with_blank).row("A").alpha.tolist() == [2, 2, 4]


CLEAN = {"A": ["1", "1", "0", None, "1"], "B": ["yes", "no", "no", "yes", None]}
FRAME = pd.DataFrame({"A": [1, 1, 0, np.nan, 1], "B": CLEAN["B"]})


def columns(problem):
    return {name: column.tolist() for name, column in problem.cases.items()}


@pytest.mark.parametrize(
    "cases",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype("category"),
        FRAME.astype(object).fillna("?"),
        FRAME.astype(object).fillna(""),
        [{name: cell for name, cell in case.items() if pd.notna(cell)} for case in FRAME.to_dict("records")],
        {**CLEAN, "A": np.ma.masked_invalid(FRAME.A.to_numpy())},
        FRAME.to_csv(),
        FRAME.to_csv(index=False, na_rep="NaN"),
        FRAME.to_csv(index=False, sep="\t"),
        "\ufeffWard 3\r\n\r\nA;B\r\n1; yes\r\n1;no \r\n0;no\r\n#N/A;yes\r\n1;?\r\n;\r\n",
    ],
)
@pytest.mark.parametrize("states", [None, {"A": [0, 1], "B": ["no", "yes"]}, {"A": [0, 1], "B": None}])
def test_blanks_and_states_are_read_however_they_were_saved(cases, states, tmp_path):
    if isinstance(cases, str):
        (tmp_path / "cases.csv").write_bytes(cases.encode())
        cases = tmp_path / "cases.csv"
    problem = bw.LearnedNetwork(states, {"B": ["A"]}, cases)
    assert (columns(problem), problem.states) == (CLEAN, {"A": ("0", "1"), "B": ("no", "yes")})


def test_a_state_with_the_name_of_a_blank_is_kept_if_declared_and_remarked_on_if_not(tmp_path):
    (path := tmp_path / "cases.csv").write_text("Cause,Effect\nNone,TRUE\nNA,\n,FALSE\n01,NA\n")
    expected = {"Cause": ["None", "NA", None, "01"], "Effect": ["TRUE", None, "FALSE", None]}
    assert columns(replace(replace(PROBLEM, cases=path), prior_counts=2)) == expected
    with pytest.warns(UserWarning) as caught:
        bw.LearnedNetwork(parents={"Effect": ["Cause"]}, cases=path)
    remarks = [str(warning.message).partition(";")[0] for warning in caught]
    assert remarks[:2] == ["cases: Cause: 'None' is read as a state", "cases: Cause: 'NA' is read as a blank"]


def test_states_from_the_cases_keep_the_order_of_categories_and_of_numbers():
    sizes = pd.Categorical(["big", "small", "big"], ["small", "middling", "big"])
    problem = bw.LearnedNetwork(cases=pd.DataFrame({"Size": sizes, "Legs": [10, 2, 4]}))
    assert problem.states == {"Size": ("small", "middling", "big"), "Legs": ("2", "4", "10")}


@pytest.mark.parametrize(
    ("column", "words"),
    [
        (["a", "a", None], "only the state 'a'"),
        ([None, None], "no state"),
        (["yes", "no", "Yes"], "both 'yes' and 'Yes'"),
        (["1", "0", "1.00"], "both '1' and '1.00'"),
        (list(range(30)), "labels or measurements"),
    ],
)
def test_states_are_not_guessed_from_a_doubtful_column(column, words):
    with pytest.raises(bw.BothwaysError, match=words):
        bw.LearnedNetwork(cases={"A": column})


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pd.cut([1, 5, np.nan], [0, 3, 10]), ["(0, 3]", "(3, 10]", None]),
        (np.round([-0.2, 0.2, 1, np.nan]), ["0", "0", "1", None]),
        (np.array([0.1, 0.2, np.nan], "float32"), ["0.1", "0.2", None]),
    ],
)
def test_a_blank_does_not_change_the_labels_of_binned_or_rounded_numbers(column, expected):
    assert columns(bw.LearnedNetwork(cases=pd.DataFrame({"A": column}))) == {"A": expected}


def test_a_column_of_weights_is_not_passed_over_in_silence(tmp_path):
    (path := tmp_path / "d.csv").write_text("A,Freq\nu,10\nv,3\n")
    (model := tmp_path / "m.toml").write_text('kind = "learned_network"\ndata.file = "d.csv"\n[variables.A]')
    for build in (
        lambda: bw.LearnedNetwork(cases=path),
        lambda: bw.LearnedNetwork({"A": None}, cases=path),
        lambda: bw.LearnedNetwork({"A": None}, cases=pd.read_csv(path)),
        lambda: bw.load(model),
    ):
        with pytest.warns(UserWarning, match="'Freq' is not read as a weight"):
            assert bw.solve(build()).row("A").alpha.tolist() == [2, 2]
    with warnings.catch_warnings(action="error"):
        bw.LearnedNetwork(parents={"A": ["Freq"]}, cases=path)


def test_states_that_differ_only_in_their_spelling_stay_apart():
    problem = bw.LearnedNetwork({"A": ["1.0", "1"]}, {}, {"A": ["1", "1", "1.0"]})
    assert bw.solve(problem).row("A").alpha.tolist() == [2, 3]


def test_bdeu_spreads_its_cases_evenly_and_scores_equivalent_graphs_alike():
    bdeu = replace(PROBLEM, equivalent_sample_size=3)
    assert bw.solve(bdeu).row("Cause").alpha.tolist() == [4, 2, 1]
    assert bw.solve(bdeu).row("Effect", Cause="None").alpha.tolist() == [2.5, 1.5]
    turned = bw.solve(replace(bdeu, parents={"Cause": ["Effect"]}))
    assert turned.log_evidence == pytest.approx(bw.solve(bdeu).log_evidence, abs=1e-12)
    assert replace(bdeu, equivalent_sample_size=12, held_out=CASES).prior_counts["Effect"][0, 0] == 2
    with pytest.raises(bw.BothwaysError, match="not both"):
        replace(bdeu, prior_counts=1)
    with pytest.raises(bw.BothwaysError, match="equivalent_sample_size must be positive"):
        replace(bdeu, equivalent_sample_size=0)


def test_bdeu_matches_pgmpy():
    estimators, models = pytest.importorskip("pgmpy.estimators"), pytest.importorskip("pgmpy.models")
    states, parents = {"A": list("xyz"), "B": list("uv"), "C": list("pqrs")}, {"C": ["A", "B"], "B": ["A"]}
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.choice(labels, 25) for name, labels in states.items()})
    exact = bw.solve(bw.LearnedNetwork(states, parents, frame, equivalent_sample_size=7))
    model = models.DiscreteBayesianNetwork([(p, name) for name in parents for p in parents[name]])
    score = estimators.BDeu(frame, equivalent_sample_size=7, state_names=states).score(model)
    assert exact.log_evidence == pytest.approx(score, abs=1e-10)
    estimator = estimators.BayesianEstimator(model, frame, state_names=states)
    for name, labels in states.items():
        theirs = estimator.estimate_cpd(name, prior_type="BDeu", equivalent_sample_size=7).get_values()
        np.testing.assert_allclose(exact.posterior[name].mean().reshape(-1, len(labels)), theirs.T)


def test_a_choice_of_states_for_the_new_case_is_not_dropped():
    with pytest.raises(bw.BothwaysError, match="give Cause one state"):
        replace(PROBLEM, predict_given={"Cause": ["None", "NA"]})

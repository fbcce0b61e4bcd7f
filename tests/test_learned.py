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


@pytest.mark.parametrize("prior", [1, 0.5])
def test_check_tests_the_tables_and_the_predictive(prior):
    report = bw.check(replace(PROBLEM, prior_counts=prior), seed=1)
    report.require_agreement()
    assert {"mean of θ(Effect=TRUE | Cause=01)", "predictive P(Cause=01 | Effect=TRUE)"} <= set(
        report.table.index
    )


def test_reserved_names_work():
    states = {"chain": ["a", "b"], "x/y": ["a", "b"]}
    problem = bw.LearnedNetwork(states, {"x/y": ["chain"]}, {"chain": list("aab"), "x/y": list("abb")})
    bw.check(problem, seed=1).require_agreement()
    bw.compare(problem, bw.sample(problem, seed=1)).require_agreement()


@pytest.mark.parametrize(
    ("cases", "words"),
    [
        ({**CASES, "Effect": ["TRUE", None, "TRUE", "TRUE"]}, "Effect: row 2 .* missing value"),
        ({**CASES, "Effect": ["TRUE", "TRUE", "True", "TRUE"]}, "row 3 .* did you mean 'TRUE'"),
        ({"Cause": CASES["Cause"]}, "unknown column 'Effect'"),
        ({**CASES, "Effect": ["TRUE"]}, "1 to 4 rows"),
    ],
)
def test_bad_cases_name_their_row(cases, words):
    with pytest.raises(bw.BothwaysError, match=words):
        replace(PROBLEM, cases=cases)

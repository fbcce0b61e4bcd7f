"""One model on many data sets: each answer is that of a lone solve."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import bothways as bw
from bothways._exact.graph import sweep


def regression(x, y):
    with pm.Model() as model:
        slope = pm.Normal("slope", 0, 10)
        pm.Deterministic("ratio", pm.math.exp(slope))
        rate = pm.math.exp(pm.Normal("level", 0, 10) + slope * pm.Data("x", x))
        pm.Poisson("counts", rate, observed=pm.Data("y", y))
    return model


def simulated(count, rows=12):
    rng = np.random.default_rng(0)
    return [{"x": x, "y": rng.poisson(np.exp(1 + 0.5 * x))} for x in rng.normal(size=(count, rows))]


def assert_same(found, alone):
    error = found.error + alone.error
    assert set(found.posterior) == set(alone.posterior)
    for name, law in alone.posterior.items():
        for figure in (lambda d: d.mean(), lambda d: d.std(), lambda d: d.ppf(0.05)):
            assert np.all(np.abs(figure(found.posterior[name]) - figure(law)) <= error * law.std() + 1e-12)
    slack = found.log_evidence_error + alone.log_evidence_error + 1e-12
    assert found.log_evidence == pytest.approx(alone.log_evidence, abs=slack, rel=0)


@pytest.fixture(scope="module")
def swept():
    datasets = simulated(5)
    datasets[2]["y"] = datasets[2]["y"] * 5000  # Its mode lies hundreds of sds from the others'.
    model = regression(**simulated(6)[5])
    return model, datasets, bw.solve_many(model, datasets)


def test_answers_found_together_equal_lone_ones(swept):
    _, datasets, answers = swept
    assert all(answer._source is None for answer in answers)
    for place in (0, 2, 4):
        assert_same(answers[place], bw.solve(regression(**datasets[place])))


def test_the_model_keeps_its_data(swept):
    for name, own in simulated(6)[5].items():
        np.testing.assert_array_equal(swept[0][name].get_value(), own)


def test_an_answer_samples_predicts_and_judges_at_its_own_data(swept):
    _, datasets, answers = swept
    alone = bw.solve(regression(**datasets[3]))
    np.testing.assert_array_equal(answers[3].sample(10)["observed_data"]["counts"], datasets[3]["y"])
    np.testing.assert_allclose(answers[3].predictive("counts").mean(), alone.predictive("counts").mean())
    assert bw.compare(answers[3], alone.sample(seed=1)).verdict == "agree"
    assert pickle.loads(pickle.dumps(answers[3])).summary().equals(answers[3].summary())


@pytest.mark.slow
def test_a_fault_in_the_copies_is_caught_by_the_users_own_model(monkeypatch):
    def with_two_swapped(model, datasets, stacked=sweep.stacked):
        return stacked(model, [datasets[1], datasets[0], *datasets[2:]])

    monkeypatch.setattr(sweep, "stacked", with_two_swapped)
    datasets = simulated(4)
    answers = bw.solve_many(regression(**datasets[0]), datasets)
    assert [answer._source is None for answer in answers] == [False, False, True, True]
    assert_same(answers[0], bw.solve(regression(**datasets[0])))


@pytest.mark.parametrize("count_of", [lambda x: x[x > 0].size, lambda x: (x > 0).sum()])
def test_a_count_that_differs_between_data_sets_is_each_ones_own(count_of):
    with pm.Model() as model:
        x, mu = pm.Data("x", np.ones(4)), pm.Logistic("mu", 1, 1)
        pm.Deterministic("total", mu * count_of(x))
    answers = bw.solve_many(model, [{"x": np.arange(4.0) - k + 0.5} for k in range(4)])
    assert [answer.posterior["total"].mean() for answer in answers] == pytest.approx([4, 3, 2, 1], abs=1e-3)


def test_a_variable_has_the_length_that_its_own_data_set_gives():
    with pm.Model() as model:
        pm.Logistic("z", shape=(pm.Data("length", 1).astype(int),))
    answers = bw.solve_many(model, [{"length": length} for length in (1, 2, 1, 1)])
    assert [answer.posterior["z"].mean().size for answer in answers] == [1, 2, 1, 1]


def test_a_fault_in_a_deterministic_of_the_copies_is_caught(monkeypatch):
    def with_two_swapped(model, datasets, stacked=sweep.stacked):
        return stacked(model, [datasets[1], datasets[0], *datasets[2:]])

    monkeypatch.setattr(sweep, "stacked", with_two_swapped)
    with pm.Model() as model:
        pm.Deterministic("shifted", pm.Logistic("mu", initval=1) + pm.Data("shift", 0.0))
    answers = bw.solve_many(model, [{"shift": shift} for shift in range(4)])
    assert [answer.posterior["shifted"].mean() for answer in answers] == pytest.approx(range(4), abs=1e-3)
    assert [answer._source is None for answer in answers] == [False, False, True, True]


@pytest.mark.slow
def test_a_refusal_spoils_no_other_answer():
    datasets = simulated(9) + simulated(1, rows=3)
    datasets[1]["y"] = -1 - datasets[1]["y"]
    datasets[2]["x"] = datasets[2]["x"] * np.nan
    with ThreadPoolExecutor(2) as executor:
        answers = bw.solve_many(regression(**datasets[0]), map(pd.DataFrame, datasets), executor=executor)
    assert isinstance(answers[1], bw.Intractable)
    assert "x must hold numbers" in str(answers[2])
    for place in (0, 8, 9):
        assert_same(answers[place], bw.solve(regression(**datasets[place])))
    assert answers[9].predictive("counts").mean().shape == (3,)


@pytest.mark.slow
def test_a_matrix_a_vector_and_a_prior_may_all_differ():
    def build(X, y, scale):
        with pm.Model(coords={"term": ["one", "dose"]}) as model:
            beta = pm.Normal("beta", 0, pm.Data("scale", scale), dims="term")
            pm.Bernoulli("died", logit_p=pm.Data("X", X) @ beta, observed=pm.Data("y", y))
        return model

    rng = np.random.default_rng(1)
    datasets = [
        {"X": X, "y": rng.binomial(1, special.expit(X[:, 1])), "scale": 1.0 + place}
        for place, X in enumerate(rng.normal(size=(4, 15, 2)))
    ]
    answers = bw.solve_many(build(**datasets[0]), datasets)
    assert answers[3]._source is None
    assert list(answers[3].summary().index) == ["beta[one]", "beta[dose]"]
    assert_same(answers[3], bw.solve(build(**datasets[3])))


def test_a_closed_form_keeps_its_name_and_data_left_out_are_the_models():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", pm.Data("shape", 2.0), 2), observed=pm.Data("counts", [0, 0]))
    answers = bw.solve_many(model, [{"shape": 4}, *[{"counts": [4, 6]}] * 3])
    assert [answer.posterior["rate"].mean() for answer in answers] == pytest.approx([1, 3, 3, 3])
    assert answers[0].methods == {"rate": "conjugate"}
    assert bw.solve_many(model, []) == []


@pytest.mark.parametrize(
    ("datasets", "message"),
    [
        ({"x": [1.0]}, "must be a list"),
        ([{"x": [1.0]}, {"xx": [1.0]}], r"datasets\[1\].*xx"),
        ([[1.0]], r"datasets\[0\].*dict"),
        ([pd.DataFrame({"x": [1.0], "Y": [1]})], "lacks a column for y"),
        ([pd.DataFrame({"x": [1.0]})], "lacks a column for y"),
    ],
)
def test_a_mistake_in_the_call_is_raised(datasets, message):
    with pytest.raises(bw.BothwaysError, match=message):
        bw.solve_many(regression([0.0, 1.0], [1, 2]), datasets)

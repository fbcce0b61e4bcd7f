import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bothways as bw

from specimens.problems import DATA, MIDGE, MODELS

CURVE = bw.load(MODELS / "curve_fitting.toml")
# NIST's certified estimates, and their standard deviations, for tests/data/filip.csv.
FILIP = np.array(
    [
        (-1467.48961422980, 298.084530995537),
        (-2772.17959193342, 559.779865474950),
        (-2316.37108160893, 466.477572127796),
        (-1127.97394098372, 227.204274477751),
        (-354.478233703349, 71.6478660875927),
        (-75.1242017393757, 15.2897178747400),
        (-10.8753180355343, 2.23691159816033),
        (-1.06221498588947, 0.221624321934227),
        (-0.0670191154593408, 0.0142363763154724),
        (-0.00246781078275479, 0.000535617408889821),
        (-0.0000402962525080404, 0.00000896632837373868),
    ]
)
# Bishop, Pattern Recognition and Machine Learning, table 1.1.
BISHOP = {
    0: [0.19],
    1: [0.82, -1.27],
    3: [0.31, 7.99, -25.43, 17.37],
    9: [
        0.35,
        232.37,
        -5321.83,
        48568.31,
        -231639.30,
        640042.26,
        -1061800.52,
        1042400.18,
        -557682.99,
        125201.43,
    ],
}


def filip():
    y, x = np.loadtxt(DATA / "filip.csv", delimiter=",", skiprows=2).T
    return bw.LinearRegression(x, y, degree=10, noise_sd=0.00334801051324544, predict_at=[-6, -3])


def collinear(**settings):
    rng = np.random.default_rng(0)
    t = rng.normal(size=60)
    X = np.column_stack([np.ones(60), 1e5 * (3 + t), 1e-2 * (t + 1e-3 * rng.normal(size=60))])
    return bw.LinearRegression(X, X @ [1, 2e-5, 30] + rng.normal(size=60), predict_at=X[:2], **settings)


def test_nist_filip():
    exact = bw.solve(filip())
    np.testing.assert_allclose(exact.mle["w"], FILIP[:, 0], rtol=1e-7)
    np.testing.assert_allclose(exact.map["w"], FILIP[:, 0], rtol=1e-7)
    np.testing.assert_allclose(np.sqrt(exact.posterior["w"].cov.diagonal()), FILIP[:, 1], rtol=1e-7)


@pytest.mark.parametrize("degree", BISHOP)
def test_bishops_table(degree):
    fit = bw.LinearRegression(np.arange(10) / 9, CURVE.y, degree=degree, noise_sd=0.3, prior_sd=1)
    np.testing.assert_allclose(bw.solve(fit).mle["w"], BISHOP[degree], rtol=2e-7, atol=0.01)


@pytest.mark.parametrize("rows", [0, 2, 9, 40])
@pytest.mark.parametrize("known", [True, False])
def test_the_answers_match_the_textbook_formulas(rows, known):
    rng = np.random.default_rng(rows)
    X, y, new, mean, root = (rng.normal(size=shape) for shape in ((rows, 3), rows, (2, 3), 3, (3, 5)))
    prior = root @ root.T
    noise, unit = ({"noise_sd": 0.7}, 0.49) if known else ({"variance_shape": 2, "variance_scale": 3}, 1)
    exact = bw.solve(bw.LinearRegression(X, y, prior_mean=mean, prior_covariance=prior, **noise))

    covariance = np.linalg.inv(np.linalg.inv(prior) + X.T @ X / unit)
    centre = covariance @ (np.linalg.solve(prior, mean) + X.T @ y / unit)
    np.testing.assert_allclose(exact.map["w"], centre)
    spread, marginal = unit + (new @ covariance @ new.T).diagonal(), unit * np.eye(rows) + X @ prior @ X.T
    if known:
        np.testing.assert_allclose(exact.posterior["w"].cov, covariance)
        evidence = stats.multivariate_normal.logpdf(y, X @ mean, marginal) if rows else 0
    else:
        scale = 3 + (y - X @ mean) @ np.linalg.solve(marginal, y - X @ mean) / 2
        spread *= scale / (1 + rows / 2)
        evidence = stats.multivariate_t.logpdf(y, X @ mean, 1.5 * marginal, df=4) if rows else 0
    assert exact.log_evidence == pytest.approx(evidence, abs=1e-9)
    np.testing.assert_allclose(exact.predictive(new).stats(), (new @ centre, spread))


def test_rows_taken_in_blocks_give_the_least_squares_fit():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(10_000, 4)), rng.normal(size=10_000)
    np.testing.assert_allclose(
        bw.solve(bw.LinearRegression(X, y, noise_sd=1)).mle["w"], np.linalg.lstsq(X, y)[0]
    )


def test_an_intercept_alone_is_the_gaussian_mean():
    fit = bw.LinearRegression(np.ones(9), MIDGE.data, noise_sd=0.13, prior_mean=1.9, prior_sd=0.95)
    assert bw.solve(fit).log_evidence == pytest.approx(bw.solve(MIDGE).log_evidence)


def test_a_rank_deficient_design_has_a_posterior_but_no_ml_estimate():
    X, y = [[1, 2], [2, 4], [3, 6]], [1, 2, 2]
    exact = bw.solve(bw.LinearRegression(X, y, noise_sd=1, prior_sd=1))
    assert exact.map["w"][1] == pytest.approx(2 * exact.map["w"][0])
    with pytest.raises(bw.BothwaysError, match="no unique ML estimate"):
        _ = exact.mle
    with pytest.raises(bw.BothwaysError, match="finite prior_sd"):
        bw.solve(bw.LinearRegression(X, y, noise_sd=1))


def test_new_inputs_are_matched_by_column_name():
    X = pd.DataFrame({"a": [1, 2, 4], "b": [0, 5, 1]})
    exact = bw.solve(bw.LinearRegression(X, pd.Series([1, 2, 3]), noise_sd=1, prior_sd=3, intercept=True))
    np.testing.assert_array_equal(exact.predictive(X[["b", "a"]]).mean(), exact.predictive(X).mean())


@pytest.mark.parametrize(
    "problem",
    [
        bw.LinearRegression(CURVE.X, CURVE.y, degree=9, noise_sd=0.3, prior_sd=1e3, predict_at=[0.5, 1.2]),
        bw.LinearRegression(CURVE.X, CURVE.y, degree=9, noise_sd=0.3, predict_at=[0.5]),
        bw.LinearRegression(CURVE.X, CURVE.y, degree=9, variance_shape=2, variance_scale=0.1, prior_sd=100),
        collinear(noise_sd=1, prior_sd=1e4),
        collinear(variance_shape=1, variance_scale=1, prior_covariance=1e4 * np.eye(3) + 1e3),
        collinear(noise_sd=1, prior_sd=[np.inf, 1, 100]),
        bw.LinearRegression([[1, 2], [2, 4]], [1, 2], noise_sd=1, prior_sd=10),
        bw.LinearRegression(np.arange(3000), np.sin(np.arange(3000)), intercept=True, noise_sd=1, prior_sd=1),
        filip(),
    ],
    ids=[
        "degree 9",
        "flat",
        "unknown noise",
        "collinear",
        "covariance",
        "half flat",
        "rank 1",
        "long",
        "Filip",
    ],
)
@pytest.mark.slow
def test_check_agrees_on_badly_conditioned_problems(problem):
    bw.check(problem, seed=1).require_agreement()


def test_check_tests_correlations_and_the_predictive_both_ways():
    names = set(bw.check(CURVE, seed=1).table.index)
    assert {"correlation of w[0], w[1]", "variance of predicted y_new[3]"} <= names
    assert any(name.startswith("predictive integral P(y_new[3]") for name in names)


def test_right_marginals_with_no_correlation_disagree():
    w = bw.solve(CURVE).posterior["w"]
    draws = np.random.default_rng(0).normal(w.mean, np.sqrt(w.cov.diagonal()), (4, 1000, 10))
    table = bw.compare(CURVE, {"w": draws}).table
    assert set(table.variable[table.status == "contradicted"]) == {"dependence", "predictive"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"y": [1, 2]}, "one y for each row"),
        ({"X": [[1, 2], [3, np.nan], [5, 6]]}, "X: row 2"),
        ({"degree": 2}, "one column"),
        ({"prior_sd": [1, 2, 3]}, "each of 2 weights"),
        ({"prior_covariance": [[1, 2], [2, 1]]}, "positive definite"),
        ({"prior_covariance": [[2, 0], [1, 2]]}, "symmetric"),
        ({"predict_at": [[1, 2, 3]]}, "3 columns"),
        ({"X": [1, 2, 3], "degree": 10**9}, "limit"),
    ],
)
def test_bad_input_names_its_cause(arguments, words):
    with pytest.raises(bw.BothwaysError, match=words):
        bw.LinearRegression(**{"X": [[1, 2], [3, 4], [5, 7]], "y": [1, 2, 3], "noise_sd": 1, **arguments})

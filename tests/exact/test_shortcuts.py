import numpy as np
import pytest
from scipy import stats

import bothways as bw

from specimens.problems import FRED, MIDGE, MODELS


def test_ml_overfits_map_smooths_and_only_full_bayes_widens():
    found = bw.shortcuts(bw.load(MODELS / "curve_fitting.toml"))
    assert found.estimates.ML.abs().max() > 1e6 > 100 > found.estimates.MAP.abs().max()
    scores = found.log_predictive_density
    assert min(scores.MAP, scores.Bayes) - 0.5 > scores.ML
    widths = found.intervals.xs("upper", axis=1, level=1) - found.intervals.xs("lower", axis=1, level=1)
    np.testing.assert_allclose(widths[["ML", "MAP"]], 2 * 1.959964 * 0.3, rtol=1e-6)
    assert widths.Bayes.iloc[-1] > 3 * widths.Bayes.iloc[1]


def test_held_out_scores_are_mean_log_densities():
    exact, new = bw.solve(MIDGE), [1.5, 2.0]
    scores = bw.shortcuts(MIDGE, held_out=new).log_predictive_density
    assert pytest.approx(stats.norm.logpdf(new, MIDGE.data.mean(), 0.13).mean()) == scores.ML
    assert scores.Bayes == pytest.approx(exact.predictive().logpdf(new).mean())


def test_ml_calls_an_unseen_outcome_impossible():
    scores = bw.shortcuts(bw.BetaBinomial(3, 3), held_out=(0, 1)).log_predictive_density
    assert (scores.ML, scores.Bayes) == (-np.inf, pytest.approx(np.log(1 / 5)))


def test_the_bayesian_estimate_approaches_ml_as_data_grow():
    data = np.random.default_rng(0).normal(5, 1, 5000)
    path = bw.estimate_path(bw.GaussianMean(data, noise_sd=1, prior_sd=0.5)).xs("mu", level="parameter")
    gaps = (path.Bayes - path.ML).abs()
    assert (path.index[-1], path.ML.iloc[-1]) == (5000, pytest.approx(data.mean()))
    assert gaps.iloc[0] > 3 > 0.005 > gaps.iloc[-1]


@pytest.mark.parametrize("name", ["gamma_poisson", "gaussian_unknown_variance", "learned_sprinkler"])
def test_every_family_with_data_has_both_views(name):
    problem = bw.load(MODELS / f"{name}.toml")
    last = bw.estimate_path(problem).groupby(level="parameter", sort=False).tail(1)
    np.testing.assert_array_equal(last[["ML", "MAP", "Bayes"]], bw.shortcuts(problem).estimates)


def test_a_network_with_known_tables_has_no_estimates():
    with pytest.raises(bw.BothwaysError, match="problem with data"):
        bw.shortcuts(FRED)

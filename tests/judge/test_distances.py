"""How far off the draws are, and how far noise alone would put them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bothways as bw
from bothways._core.draws import Draws
from bothways._core.marginals import Frozen, Table
from bothways._judge import distances
from bothways._judge.estimates import effective_sizes
from bothways._judge.sizes import ess_function_for

from specimens.problems import DATA, FRED, MIDGE, ar1, midge_draws

NAMES = ["mean_error", "sd_ratio", "kolmogorov", "wasserstein"]


def measured(law, values):
    names = [f"x[{i}]" for i in range(values[0, 0].size)]
    return distances.from_exact(Draws({"x": values}), {"x": Frozen(law)}, {"x": names}, {})


@pytest.mark.parametrize(
    ("law", "wrong"),
    [
        (stats.norm(3, 2), stats.norm(4, 0.2)),
        (stats.norm(3, 2), stats.norm(300, 2)),
        (stats.gamma(2), stats.norm(1, 1)),
        (stats.poisson(4), stats.poisson(6)),
    ],
)
def test_the_distances_are_scipys(law, wrong):
    x, fine = wrong.rvs(4000, random_state=0), law.ppf((np.arange(200_000) + 0.5) / 200_000)
    expected = [
        (x.mean() - law.mean()) / law.std(),
        x.std() / law.std(),
        stats.ks_2samp(x, fine).statistic,
        stats.wasserstein_distance(x, fine) / law.std(),
    ]
    np.testing.assert_allclose(measured(law, x.reshape(4, -1))[NAMES].iloc[0], expected, rtol=1e-3)


@pytest.mark.parametrize("rho", [0, 0.8])
def test_noise_alone_stays_within_its_column_about_95_times_in_100(rho):
    table = measured(stats.norm(), np.moveaxis(ar1(0, rho, (400, 4, 500)), 0, -1))
    for name, centre in zip(NAMES, (0, 1, 0, 0), strict=True):
        assert 0.9 < ((table[name] - centre).abs() < table[f"{name}_noise"]).mean() < 0.995, name


def test_a_law_with_no_sd_has_only_a_kolmogorov_distance():
    row = measured(stats.cauchy(), ar1(0, 0)).iloc[0]
    assert list(row[NAMES].dropna().index) == ["kolmogorov"]


def test_a_network_has_a_row_for_each_state():
    burglar, earthquake = (ar1(seed, 0) > 0 for seed in (0, 1))
    report = bw.compare(FRED, {"Burglar": 1 * burglar, "Earthquake": 1 * earthquake})
    gap = abs(1 - burglar.mean() - bw.solve(FRED).posterior["Burglar"][FRED.states["Burglar"][0]])
    assert report.distances.kolmogorov["Burglar=yes"] == pytest.approx(gap)
    shown = [label.get_text() for label in report.plot("Burglar").axes[0].get_yticklabels()]
    assert sorted(shown) == ["P(Burglar=no)", "P(Burglar=yes)"]


@pytest.mark.parametrize("weighted", [False, True])
def test_a_states_row_is_that_of_its_indicator(weighted):
    indices, chances = np.digitize(ar1(0, 0.6), [-0.5, 1]), np.array([0.35, 0.45, 0.2])
    log_weights = 0.3 * ar1(1, 0) if weighted else None
    states = {"sky": ["sun", "cloud", "rain"]}
    draws = Draws({"sky": indices}, log_weights=log_weights)
    found = distances.from_exact(draws, {"sky": Table(np.arange(3), chances)}, states, states)
    indicators = Draws({"x": indices[..., None] == np.arange(3)}, log_weights=log_weights)
    laws = {"x": Table(np.arange(2), np.column_stack([1 - chances, chances]))}
    pd.testing.assert_frame_equal(found, distances.from_exact(indicators, laws, {"x": found.index}, {}))


@pytest.mark.parametrize("shape", [(4, 1000), (3, 2333), (1, 500), (24, 9), (2, 7)])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_quick_ess_is_the_judges_own(shape, weighted):
    white, slow = ar1(0, 0, shape), ar1(1, 0.95, shape)
    values = np.stack([white, 1e-20 * slow, slow > 1, np.full(shape, 0.1), np.full(shape, np.nan)], axis=-1)
    draws = Draws({"x": white}, log_weights=0.5 * white if weighted else None)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(ess_function_for(draws)(values), effective_sizes([values], draws))


def test_distances_are_saved_and_a_released_report_has_none(tmp_path):
    report = bw.compare(MIDGE, midge_draws(0.5 * ar1(0, 0)))
    report.save(tmp_path / "report.json")
    pd.testing.assert_frame_equal(bw.Report.load(tmp_path / "report.json").distances, report.distances)
    released = bw.Report.load(DATA / "report_gaussian.json").distances
    assert released.empty and list(released) == list(report.distances)


def test_a_contradiction_under_the_tolerance_says_so():
    z = ar1(0, 0, (4, 20_000))
    small, large = (bw.compare(MIDGE, midge_draws(z + shift)) for shift in (0.04, 0.4))
    assert small.verdict == large.verdict == "disagree"
    assert "real but small" in small.reason and "small" not in large.reason


def test_var_names_picks_what_is_plotted(tmp_path):
    claim = bw.Claim(None, {"w": stats.norm(np.zeros(3)), "s": stats.norm()})
    report = bw.compare(
        claim, {"w": np.moveaxis(ar1(0, 0, (3, 4, 500)), 0, -1), "s": 2 * ar1(1, 0, (4, 500))}
    )
    for var_names, shown in (("w", ["w[0]", "w[1]", "w[2]"]), (["w[1]", "s"], ["w[1]", "s"])):
        assert [axes.get_xlabel() for axes in report.plot(var_names=var_names).axes[::2]] == shown
    report.save(tmp_path / "report.json")
    assert bw.Report.load(tmp_path / "report.json").plot(var_names=["s"]).axes[0].get_xlabel() == "s"
    with pytest.raises(bw.BothwaysError, match="var_names: unknown variable 'W'"):
        report.plot(var_names=["W"])

"""What a user does with an exact answer: its table, its plot, expectations, and judging draws by it."""

import pickle

import numpy as np
import pymc as pm
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import integrate, stats

import bothways as bw
from bothways._assertions.answers import dispatch
from bothways._exact.graph.posterior.laws import PosteriorLaw

ARMS, WINS, PLAYS = ["red", "green", "<b>$x$", "blue"], np.array([3, 9, 7, 1]), 20
RATES = stats.beta(1 + WINS, 1 + PLAYS - WINS)
MEAN = bw.solve(bw.GaussianMean([0.0], noise_sd=1))  # Its posterior is standard normal.


def arms_model():
    with pm.Model(coords={"arm": ARMS}) as model:
        rate = pm.Beta("rate", 1, 1, dims="arm")
        pm.Binomial("wins", pm.Data("plays", PLAYS), rate, observed=WINS)
        pm.Deterministic("expected", model["plays"] * rate[1])
    return model


@pytest.fixture(scope="module")
def arms():
    return bw.solve(arms_model())


@pytest.fixture(scope="module")
def hierarchy():
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfNormal("spread"), shape=40)
        pm.Normal("y", effects, observed=np.linspace(-2, 2, 40))
        pm.Poisson("count", 2)
    return bw.solve(model)


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


def test_the_summary_has_a_labelled_row_for_each_element(arms):
    table = arms.summary()
    assert list(table.index) == [*(f"rate[{arm}]" for arm in ARMS), "expected"]
    expected = np.column_stack([RATES.mean(), RATES.std(), *RATES.interval(0.95)])
    assert_allclose(table[["mean", "sd", "2.5%", "97.5%"]][:4], expected)
    assert table.loc["rate[green]", ["error", "method"]].tolist() == [0, "conjugate"]


def test_variables_are_chosen_as_in_arviz(arms):
    assert list(arms.summary("expected").index) == list(arms.summary(["~rate"]).index) == ["expected"]
    with pytest.raises(bw.BothwaysError, match="did you mean 'rate'"):
        arms.summary(["rates"])
    with pytest.raises(bw.BothwaysError, match="at least one"):
        arms.summary([])


def test_a_table_of_states_has_a_row_for_each():
    table = bw.Exact(posterior={"coin": {"heads": 0.25, "tails": 0.75}}).summary()
    assert table["mean"].to_dict() == {"coin[heads]": 0.25, "coin[tails]": 0.75}


def test_printing_puts_scalars_first_and_computes_only_what_it_shows(hierarchy, monkeypatch):
    asked, quantiles = set(), PosteriorLaw.quantiles

    def recorded(law, element, levels):
        asked.add(element)
        return quantiles(law, element, levels)

    monkeypatch.setattr(PosteriorLaw, "quantiles", recorded)
    names = [line.split()[0] for line in str(hierarchy).splitlines()[2:8]]
    assert names == ["spread", "count", "effects[0]", "effects[1]", "effects[2]", "..."]
    assert "37 more of effects" in str(hierarchy) and asked == {0, 1, 2}


def test_a_notebook_shows_a_table_in_which_names_stay_text(arms):
    html = arms._repr_html_()
    assert "<th>rate[&lt;b&gt;$x$]</th><td>0.363636</td>" in html and "<b>" not in html


def test_the_plot_has_a_density_bars_and_a_forest(hierarchy):
    density, bars, forest = hierarchy.plot().axes
    x, heights = density.lines[0].get_data()
    assert_allclose(heights[5:], hierarchy.posterior["spread"].pdf(x[5:]), atol=1e-3)
    assert_allclose(bars.collections[0].get_segments()[2][1], [2, stats.poisson.pmf(2, 2)])
    assert_allclose(forest.lines[0].get_xdata(), hierarchy.posterior["effects"].median())


def test_a_plot_tells_the_ends_of_a_narrow_interval_apart():
    (axes,) = bw.solve(bw.GaussianMean([1900.0], noise_sd=1)).plot().axes
    assert axes.get_xlabel() == "95% from 1898 to 1902"


def test_names_in_a_plot_stay_text(arms):
    figure = arms.plot("rate")
    figure.canvas.draw()
    assert figure.axes[0].get_yticklabels()[2].get_text() == r"<b>\$x\$"


def test_the_chance_that_each_arm_is_best(arms):
    def density_of_best(x, arm):
        return RATES.pdf(x)[arm] * np.delete(RATES.cdf(x), arm).prod()

    found = arms.expectation(lambda point: point["rate"] == point["rate"].max(axis=-1, keepdims=True))
    expected = [integrate.quad(density_of_best, 0, 1, args=(arm,))[0] for arm in range(4)]
    assert (np.abs(found.value - expected) <= found.error).all() and found.error.max() <= 0.005


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda mu: mu**2, 1),
        (lambda mu: np.exp(mu), np.exp(0.5)),
        (lambda mu: mu > 5, stats.norm.sf(5)),
        (lambda mu: 1e6 * (mu > 3.5), 1e6 * stats.norm.sf(3.5)),
        (lambda mu: np.maximum(mu - 2, 0), stats.norm.pdf(2) - 2 * stats.norm.sf(2)),
        (lambda mu: np.floor(1000 * mu), -0.5),
        (lambda mu: mu + 1000 * (mu > 2.8), 1000 * stats.norm.sf(2.8)),
        (lambda mu: (mu > 3.5).astype(int), stats.norm.sf(3.5)),
    ],
)
def test_an_expectation_lies_within_its_error(function, expected):
    found = MEAN.expectation(lambda point: function(point["mu"]))
    assert 0 < abs(found.value - expected) <= found.error < np.inf
    assert found == MEAN.expectation(lambda point: function(point["mu"]))


def test_a_loss_too_rare_to_show_its_size_has_no_bound():
    """The second element has a mean of 286, though it is almost sure to be 0 at every draw."""
    found = MEAN.expectation(lambda point: 1e9 * (point["mu"][:, None] > [0, 5]))
    assert abs(found.value[0] - 5e8) <= found.error[0] < 1e7 and found.error[1] == np.inf
    assert "Too few draws differ" in repr(found)


def test_variables_that_are_read_in_any_order_belong_to_one_draw(hierarchy, arms):
    """Given the spread s, an effect has the mean y s² / (1 + s²)."""

    def residual(point):
        spread = point["spread"]
        return (point["effects"][:, 0] + 2 * spread**2 / (1 + spread**2)) * spread

    found = hierarchy.expectation(residual)
    assert abs(found.value) <= found.error < 0.01
    assert arms.expectation(lambda point: point["rate"][:, 1] * PLAYS == point["expected"]).value == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda point: 1 / point["mu"], "heavy a tail"),
        (lambda point: np.where(point["mu"] > 0, 1, np.nan), "NaN or infinite"),
        (lambda point: point["mu"].mean(), "first axis"),
        (lambda point: point["mu"] - point["mu"].mean(), "depends on the other draws"),
        (lambda point: point["mu"] == point["mu"].max(), "depends on the other draws"),
        (lambda point: point["mu"] == point["mu"].min(), "depends on the other draws"),
        (lambda point: point["mu"].cumsum(), "depends on the other draws"),
        (lambda point: 2 ** np.ceil(-np.log2(stats.norm.sf(point["mu"]))), "heavy a tail"),
        (lambda point: point["muu"], "did you mean 'mu'"),
        ("mu > 0", "needs a function"),
    ],
)
def test_what_has_no_expectation_is_refused_with_its_cause(function, message):
    with pytest.raises(bw.BothwaysError, match=message):
        MEAN.expectation(function)


def arm_draws(shift=0):
    rate = stats.beta(1 + WINS + shift, 1 + PLAYS - WINS).rvs((4, 1000, 4), random_state=1)
    return {"rate": rate, "expected": PLAYS * rate[..., 1]}


def test_draws_are_judged_by_an_answer_at_its_own_data_and_nothing_is_solved_again(monkeypatch):
    model = arms_model()
    exact = bw.solve(model)
    pm.set_data({"plays": 50}, model=model)
    monkeypatch.setattr(dispatch, "solve", None)
    assert bw.compare(exact, arm_draws()).verdict == "agree"
    assert bw.compare(exact, arm_draws(shift=1)).verdict == "disagree"
    assert bw.compare(MEAN, {"mu": np.random.default_rng(1).normal(size=(4, 1000))}).verdict == "agree"
    with pytest.raises(bw.BothwaysError, match="already solved, so leave out max_bytes"):
        bw.compare(exact, arm_draws(), max_bytes=1e6)


def test_a_pickled_answer_can_convict_but_cannot_test_the_joint(arms):
    pickled = pickle.loads(pickle.dumps(arms))
    assert pickled.summary().equals(arms.summary())
    assert bw.compare(pickled, arm_draws(shift=1)).verdict == "disagree"
    report = bw.compare(pickled, arm_draws())
    assert report.verdict == "inconclusive" and "pickled" in report.reason


def test_a_density_that_starts_at_its_peak_is_drawn_from_there():
    figure = bw.solve(bw.GammaPoisson([0], prior_shape=1, prior_rate=1)).plot()
    rates, heights = figure.axes[0].lines[0].get_data()
    pyplot.close(figure)
    assert_allclose(heights, stats.expon(scale=0.5).pdf(rates), rtol=1e-3)

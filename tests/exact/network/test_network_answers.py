"""What a network's answer shares with every other: its summary, expectations, plot and notebook table."""

import numpy as np
import pytest
from matplotlib import pyplot

import bothways as bw

from specimens.noisy_networks import diagnosis

NETWORK = bw.Network(
    states={"Rain": ["yes", "no"], "Wet": ["no", "yes"], "Puddles": ["10", "2", "0"], "Sun": ["on"]},
    parents={"Wet": ["Rain"], "Puddles": ["Rain"]},
    tables={
        "Rain": [0.2, 0.8],
        "Wet": [[0.1, 0.9], [0.9, 0.1]],
        "Puddles": [[0.5, 0.5, 0], [0, 0, 1]],
        "Sun": [1],
    },
).given(Wet="yes")
EXACT = bw.solve(NETWORK)
RAIN = 9 / 13


@pytest.mark.parametrize("method", ["elimination", "enumeration"])
def test_the_summary_has_a_row_for_each_state(method):
    table = bw.solve(NETWORK, method=method).summary(["~Puddles"])
    assert list(table.index) == ["Rain[yes]", "Rain[no]", "Wet[no]", "Wet[yes]", "Sun[on]"]
    np.testing.assert_allclose(table["mean"], [RAIN, 1 - RAIN, 0, 1, 1])
    np.testing.assert_allclose(table["sd"], [6 / 13, 6 / 13, 0, 0, 0])
    assert table["2.5%"].tolist() == [0, 0, 0, 1, 1] and table["97.5%"].tolist() == [1, 1, 0, 1, 1]
    assert set(table["method"]) == {method} and not table["error"].any()
    assert len(EXACT.summary()) == 8


def test_the_summary_of_a_few_variables_costs_only_what_bears_on_them():
    network = diagnosis(30, effects=[f"e{i}" for i in range(30)])
    exact = bw.solve(network, max_bytes=1e6)
    assert exact.summary("e0")["mean"]["e0[yes]"] == pytest.approx(exact.probability({"e0": "yes"}))
    with pytest.raises(bw.TooLarge):
        exact.summary()


@pytest.mark.parametrize("method", ["elimination", "enumeration"])
def test_impossible_evidence_has_no_summary_even_of_what_was_observed(method):
    with pytest.raises(bw.ImpossibleEvidence):
        bw.solve(NETWORK.given(Puddles="0").given_likelihood(Rain=[1, 0]), method=method).summary("Wet")


@pytest.mark.parametrize(
    ("function", "mean"),
    [
        (lambda point: point["Rain"] == "yes", RAIN),
        (lambda point: np.not_equal("yes", point["Rain"]), 1 - RAIN),
        (lambda point: point["Wet"] == "yes", 1),
        (lambda point: point["Rain"] == point["Wet"], RAIN),
        (lambda point: point["Puddles"] == 2, RAIN / 2),
        (lambda point: np.isin(point["Puddles"], {"10", "0"}), 1 - RAIN / 2),
        (lambda point: point["Puddles"].astype(float), 6 * RAIN),
        (lambda point: point["Rain"].indices, 1 - RAIN),
        (lambda point: [{"yes": 3, "no": 0}[state] for state in point["Rain"]], 3 * RAIN),
        (lambda point: np.array(point["Rain"]) == "yes", RAIN),
        (lambda point: point["Rain"][:, None] == ["no", "yes"], [1 - RAIN, RAIN]),
    ],
)
def test_an_expectation_takes_states_by_name(function, mean):
    found = EXACT.expectation(function)
    assert np.all(np.abs(found.value - mean) <= found.error) and np.all(found.error < 0.05)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda point: point["Rain"] == "Yes", "did you mean 'yes'"),
        (lambda point: point["Rain"] == 0, "unknown state 0"),
        (lambda point: np.isin(point["Rain"], ["yes", "maybe"]), "unknown state 'maybe'"),
        (lambda point: point["Rain"] == point["Puddles"], "share no state"),
        (lambda point: point["Rian"] == "yes", "did you mean 'Rain'"),
        (lambda point: point["Puddles"] > "2", "names of states"),
        (lambda point: point["Puddles"] * 2, "names of states"),
        (lambda point: np.where(point["Rain"], 1, 0), "names of states"),
        (lambda point: point["Rain"].astype(bool), "names of states"),
        (lambda point: point["Rain"].astype(float), "names of states"),
        (lambda point: point["Rain"], "must return real numbers"),
        ({"Rain": "yes"}, "needs a function"),
    ],
)
def test_what_names_no_state_is_refused(function, words):
    with pytest.raises(bw.BothwaysError, match=words):
        EXACT.expectation(function)


def test_var_names_are_plotted_as_bars():
    figure = EXACT.plot(var_names=["Rain", "Puddles"])
    assert [axes.get_title() for axes in figure.axes] == ["Rain", "Puddles"]
    np.testing.assert_allclose([bar.get_width() for bar in figure.axes[0].patches], [RAIN, 1 - RAIN])
    pyplot.close(figure)
    with pytest.raises(bw.BothwaysError, match="not both"):
        EXACT.plot("Rain", var_names="Wet")


def test_a_notebook_shows_the_graph_and_the_table():
    page = EXACT._repr_html_()
    assert all(part in page for part in ("<img", "given Wet=yes", "<th>Rain[yes]</th>", "-1.347074"))
    assert "Wet[yes]" not in page
    assert "log evidence" in bw.solve(NETWORK.given(Rain="no", Puddles="0", Sun="on"))._repr_html_()


def test_an_answer_judges_draws():
    assert bw.compare(EXACT, EXACT.sample(seed=1)).verdict == "agree"
    assert (
        bw.compare(EXACT, bw.solve(NETWORK.do(Wet="yes").given(Wet="yes")).sample(seed=1)).verdict
        == "disagree"
    )

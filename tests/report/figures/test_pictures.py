"""Pictures of networks: their geometry, and what they say."""

import base64
import re
from itertools import combinations

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.path import Path

import bothways as bw
from bothways._report.figures import layout
from bothways._report.figures.graph import Drawing
from bothways._report.figures.pictures import nodes_of

from specimens.problems import ASIA, grid_network, random_network


@pytest.fixture(autouse=True)
def no_windows():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def words(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def along(route):
    """Points on an edge, from the formula of a cubic Bézier curve."""
    p, t = route.curve.vertices, np.linspace(0, 1, 400)[:, None]
    pieces = [
        (1 - t) ** 3 * p[i]
        + 3 * t * (1 - t) ** 2 * p[i + 1]
        + 3 * t**2 * (1 - t) * p[i + 2]
        + t**3 * p[i + 3]
        for i in range(0, len(p) - 1, 3)
    ]
    return np.concatenate([*pieces, (1 - t) * p[-1] + t * route.tip])


def outside(box, points):
    """How far points lie outside a box; negative within it."""
    return np.maximum(box.p0 - points, points - box.p1).max(axis=-1)


def assert_can_be_followed(network, posterior):
    (width, height), boxes, routes = Drawing(nodes_of(network, posterior)).layout
    assert set(routes) == set(network.graph.edges)
    assert not any(a.overlaps(b) for a, b in combinations(boxes.values(), 2))
    for (parent, child), route in routes.items():
        points = along(route)
        assert abs(outside(boxes[parent], points[0])) < 0.04
        assert abs(outside(boxes[child], route.tip)) < 0.04
        assert points.min() > -0.1 and (points < [width + 0.1, height + 0.1]).all()
        assert all(
            outside(box, points).min() > 0.01 for name, box in boxes.items() if name not in (parent, child)
        )
    assert all(np.hypot(*(a.tip - b.tip)) > 0.04 for a, b in combinations(routes.values(), 2))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["asia", "alarm", "hepar2"])
def test_no_edge_of_a_real_network_crosses_a_box(name, shared):
    network = bw.load(shared / "networks" / f"{name}.bif.gz")
    assert_can_be_followed(network, None)
    assert_can_be_followed(network, bw.solve(network).posterior)


@pytest.mark.parametrize("seed", range(8))
def test_no_edge_of_a_random_network_crosses_a_box(seed):
    network = random_network(seed, size=3 + 5 * seed)
    assert_can_be_followed(network, bw.solve(network).posterior)


def test_an_edge_through_a_box_is_noticed():
    drawn = layout.layered(dict.fromkeys("abc", (1, 0.5)), [("a", "b"), ("b", "c"), ("a", "c")])
    assert layout._collisions(drawn) == 0
    line = np.linspace(drawn.boxes["a"].get_points().mean(0), drawn.boxes["c"].get_points().mean(0), 4)
    drawn.routes["a", "c"] = layout.ArrowRoute(Path(line, [Path.MOVETO, *[Path.CURVE4] * 3]), line[-1])
    drawn.boxes["b"] = drawn.boxes["a"].translated(*(line[-1] - line[0]) / 2)
    assert layout._collisions(drawn) == 1


def test_a_picture_shows_posteriors_and_each_kind_of_evidence():
    network = ASIA.given_likelihood(smoke=[0.8, 0.1]).given(asia=["yes", "no"])
    exact = bw.solve(network)
    shown, marks = words(exact.plot()), {"= yes", "= yes or no", "likelihood 0.8 : 0.1"}
    assert shown[shown.index("lung") :][1:3] == ["yes", f"{exact.posterior['lung']['yes']:.3f}"]
    assert marks <= set(shown)
    assert set(words(network.plot())) == {*network.variables, *marks}


def test_rare_states_are_pooled_and_never_shown_as_impossible():
    table = [0.5, 0.01, 0.2, 0.1, 0.02, 0.08, 0.06, 0.03]
    network = bw.Network(
        {"a": list("stuvwxyz"), "b": ["p", "q", "r"]}, {}, {"a": table, "b": [1e-6, 0, 1 - 1e-6]}
    )
    shown = " ".join(words(bw.solve(network).plot()))
    assert shown == "a s 0.500 u 0.200 v 0.100 x 0.080 y 0.060 (3 others) 0.060 b p <.001 q 0.000 r >.999"


def test_chosen_variables_are_drawn_with_their_markov_blankets():
    grid = grid_network(15)
    figure = grid.plot("7,7", ["0,0"])
    assert set(words(figure)) == {"7,7", "0,0"} | grid.markov_blanket("7,7") | grid.markov_blanket("0,0")
    assert "10 of 225 variables, around 7,7, 0,0" in figure.axes[0].get_title()
    assert "25 of 225 variables, around 3,4" in grid.given({"3,4": "a"}).plot().axes[0].get_title()
    with pytest.raises(bw.BothwaysError, match="did you mean 'lung'"):
        ASIA.plot("lungs")


def test_names_stay_text_and_within_their_boxes(capfd):
    names = ["$\\frac{$", "<script>", 'a"b\\', "two\nlines", "W" * 80, "node"]
    tables = {name: [[0.8, 0.2], [0.3, 0.7]] for name in names} | {names[0]: [0.4, 0.6]}
    network = bw.Network(dict.fromkeys(names, ("<b>", "$x$")), dict.fromkeys(names[1:], names[:1]), tables)
    exact = bw.solve(network.given({"<script>": "<b>"}))
    page = exact._repr_html_()
    assert "<script>" not in page and "<b>" not in page and "&lt;script&gt;" in page
    assert base64.b64decode(re.search('base64,(.*?)"', page)[1]).startswith(b"\x89PNG")
    (axes,) = exact.plot().axes
    boxes = Drawing(nodes_of(exact.problem, exact.posterior)).layout.boxes.values()
    for text in axes.texts:
        corners = axes.transData.inverted().transform(text.get_window_extent().get_points())
        assert any((outside(box, corners) < 0).all() for box in boxes)
    assert capfd.readouterr() == ("", "")


def test_a_notebook_is_told_why_there_is_no_posterior():
    parity = {"a": [0.5, 0.5], "b": np.eye(2), "c": np.eye(2)}
    network = bw.Network(dict.fromkeys(parity, ("x", "y")), {"b": ["a"], "c": ["a"]}, parity).given(
        b="x", c="y"
    )
    assert "<img" in network._repr_html_()
    assert "impossible" in bw.solve(network)._repr_html_()
    assert not pyplot.get_fignums()

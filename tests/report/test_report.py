import json
import math
from functools import cache
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import bothways as bw
from bothways._report import saved

from specimens.problems import DATA, MIDGE, MODELS, midge_draws, random_network

NAMES = ["<script>x</script>", "$x^$", "[red]\x1b[2J"]
ODD = bw.Network(dict.fromkeys(NAMES, ("<b>", "$_$")), {}, {name: [0.4, 0.6] for name in NAMES})
KINDS = {
    "gaussian_mean": {"density", "ecdf", "path"},
    "curve_fitting": {"regression", "density", "ecdf", "path"},
    "fred": {"graph"},
    "learned_sprinkler": {"graph", "density", "ecdf", "path"},
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@cache
def report_on(name):
    if name == "stuck":
        return bw.compare(MIDGE, midge_draws(np.full((4, 100), np.nan)))
    if name == "density":
        return bw.check_density(MIDGE, seed=1)
    if name == "error":
        return bw.check_many(["absent.toml"])[0]
    return bw.check(ODD if name == "odd" else bw.load(MODELS / f"{name}.toml"), seed=1, max_seconds=math.inf)


EVERY = [*KINDS, "stuck", "density", "error", "odd"]


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.slow
def test_json_is_strict_and_comes_back_whole(name, tmp_path):
    report = report_on(name)
    report.save(tmp_path / "first.json")
    document = json.loads((tmp_path / "first.json").read_text(), parse_constant=pytest.fail)
    assert document["format"] == 1 and "pymc" in document["versions"]
    loaded = bw.Report.load(tmp_path / "first.json")
    assert (loaded, str(loaded), loaded.settings) == (report, str(report), report.settings)
    if len(report.table):
        pd.testing.assert_frame_equal(loaded.table, report.table, check_exact=True)
        pd.testing.assert_frame_equal(loaded.summary, report.summary, check_exact=True)
    loaded.save(tmp_path / "second.json")
    assert (tmp_path / "second.json").read_bytes() == (tmp_path / "first.json").read_bytes()
    assert isinstance(loaded.plot(), Figure)


@pytest.mark.parametrize("path", sorted(DATA.glob("report_*.json")), ids=lambda path: path.stem)
def test_a_report_saved_in_a_released_format_still_opens(path):
    report = bw.Report.load(path)
    assert saved.as_document(report) == json.loads(path.read_text())
    assert "<img" in report._repr_html_()


@pytest.mark.parametrize(
    ("text", "words"), [('{"format": 2}', "upgrade"), ('{"format": 1}', "damaged"), ("[", "JSON")]
)
def test_a_newer_or_damaged_report_is_refused(text, words, tmp_path):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(bw.BothwaysError, match=rf"r\.json: .*{words}"):
        bw.Report.load(tmp_path / "r.json")


@pytest.mark.parametrize("name", ["gaussian_mean", "odd"])
def test_saved_draws_open_in_arviz_and_give_the_same_estimates(name, tmp_path):
    import arviz as az

    report = report_on(name)
    report.save(tmp_path / "draws.nc")
    assert len(az.from_netcdf(str(tmp_path / "draws.nc"))["posterior"].data_vars) == (
        3 if name == "odd" else 1
    )
    again = bw.compare(ODD if name == "odd" else MIDGE, tmp_path / "draws.nc")
    assert again.table.sampled[report.table.index].tolist() == report.table.sampled.tolist()


def test_netcdf_keeps_every_type_label_and_group(tmp_path):
    import xarray as xr

    from bothways._core import containers
    from bothways._core.draws import Coords, Draws
    from bothways._report import netcdf

    real = np.random.default_rng(1).normal(size=(2, 5, 3))
    arrays = {"µ a": real, "k": real[..., 0].astype("int8"), "on": real > 0, "word": real.astype("U3")}
    coords = Coords({"µ a": ["place"]}, {"place": ["Kent", "Fife", "Åre"]})
    stats = {"diverging": real[..., 0] > 1, "lp": np.where(real[..., 1] > 0, np.nan, 1).astype("float32")}
    container = containers.container_of(Draws(arrays | {"none": real[..., :0]}, stats=stats, coords=coords))
    netcdf.write(container, tmp_path / "r.nc")
    for name, group in containers.groups_of(container).items():
        read = xr.load_dataset(tmp_path / "r.nc", group=name, engine="h5netcdf")
        assert read.identical(group) and dict(read.dtypes) == dict(group.dtypes)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def half_written(path, *args, **kwargs):
        path.write_bytes(b"{")
        raise OSError(28, "No space left on device")

    (tmp_path / "r.json").write_text("old")
    monkeypatch.setattr(type(tmp_path), "write_text", half_written)
    with pytest.raises(bw.BothwaysError, match="No space"):
        report_on("fred").save(tmp_path / "r.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY)
def test_the_page_is_self_contained(name, tmp_path):
    report_on(name).save(tmp_path / "r.html")
    page = Page((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert report_on(name).reason in page.text
    assert all(link.startswith("data:") for link in page.links)
    assert ("img" in page.tags) == (name != "error")


def test_names_stay_text_in_pages_and_terminals(tmp_path):
    report_on("odd").save(tmp_path / "r.html")
    page = Page((tmp_path / "r.html").read_text(encoding="utf-8") + report_on("odd")._repr_html_())
    assert not page.tags & {"script", "b"}
    assert "P(<script>x</script>=<b>)" in page.text and "$x^$" in page.text
    assert "\x1b" not in str(report_on("odd")) + str(bw.solve(ODD))


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.slow
def test_the_plot_suits_the_problem_and_its_axes_are_labelled(name):
    report = report_on(name)
    assert {panel["kind"] for panel in report._panels} == KINDS[name]
    assert all(axes.get_xlabel() and axes.get_ylabel() for axes in report.plot().axes if axes.axison)


@pytest.mark.parametrize("size", [4, 60])
def test_no_text_overlaps_in_a_drawn_network(size):
    figure = bw.check(random_network(0, size=size, max_parents=2, zeros=0), seed=1).plot()
    FigureCanvasAgg(figure).draw()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) >= 2 * size
    assert max(box.count_overlaps(boxes) for box in boxes) == 1

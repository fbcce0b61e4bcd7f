"""Tables that are easy to misread: remarks, totals, comments, and marks that appear late."""

import numpy as np
import pandas as pd
import pytest

import bothways as bw
from bothways._formats.draws.reading import load
from bothways._formats.tables.columns import read_columns

NORMAL = np.random.default_rng(5).normal(size=200)


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8", name="t.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def data_of(path):
    return read_columns(path, ["mu"], numeric=True)["mu"].tolist()


def draws_of(path):
    return load(path, {}).posterior["mu"].ravel().tolist()


@pytest.mark.parametrize("reader", [data_of, draws_of])
@pytest.mark.parametrize(
    "text",
    [
        '"mu"\n"1" 4,75\n"2" -3,25\n',
        '"k" "mu"\n"1" 6 4,75\n"2" 8 -3,25\n',
        '"" "k" "mu"\n"x" 6 4,75\n"y" 8 -3,25\n',
        "mu,remark\n4.75,slow; warm\n-3.25,quick; cold\n",
        "mu,remark\n4.75,a|b\n-3.25,c|d\n",
        'mu,"mass\n(kg)"\n4.75,1\n-3.25,2\n',
        ",mu\n0.25,4.75\n0.75,-3.25\n",
    ],
)
def test_the_numbers_survive_their_layout(saved, reader, text):
    assert reader(saved(text)) == [4.75, -3.25]


@pytest.mark.parametrize("reader", [data_of, draws_of])
def test_every_digit_is_kept(saved, reader):
    values = NORMAL * np.logspace(-9, 9, len(NORMAL))
    assert reader(saved(pd.DataFrame({"mu": values}).to_csv())) == values.tolist()


@pytest.mark.parametrize("reader", [data_of, draws_of])
def test_a_late_cell_shows_that_points_mark_decimals(saved, reader):
    assert reader(saved("mu;k\n" + "1.250;1\n" * 300 + "0.500;2\n")) == [1.25] * 300 + [0.5]


def test_draws_may_be_lined_up_by_tabs(saved):
    assert draws_of(saved("k\tmu\n" + "0.5\t\t1.5\n" * 9)) == [1.5] * 9


def test_only_the_draws_must_be_utf8(saved):
    assert draws_of(saved("# Größe\nmu,k\n0.5,1\n", "cp1252")) == [0.5]
    with pytest.raises(bw.BothwaysError, match="line 3: this row is not UTF-8"):
        draws_of(saved("mu,k\n0.5,klein\n0.5,groß\n", "cp1252"))


def test_a_label_is_not_dropped_as_a_comment(saved):
    assert draws_of(saved("door,mu\nred,0.5\n# a remark\n#red,9.5\nblue,1.5\n")) == [0.5, 1.5]
    with pytest.raises(bw.BothwaysError, match=r"line 3: .*label starts with #"):
        draws_of(saved("door,mu\nred,0.5\n#2,9.5\nblue,1.5\n"))


def test_draws_that_pandas_left_empty_are_noted(saved):
    text = pd.DataFrame({"mu": [0.5, np.nan, 1.5], "k": [1, np.nan, 2]}).to_csv(index=False)
    assert "1 row of empty cells, from line 3" in load(saved(text), {}).notes[0]
    assert not load(saved("mu,k\n0.5,1\n,\n"), {}).notes


@pytest.mark.parametrize(
    "text",
    [
        "pot,mu\na,1\nb,2\nc,4\nMean,2.33\n",
        "pot;mu\na;1\nb;2\nc;4\nSumme;7\n",
        ",pot,mu\n,a,1\n,b,2\n,c,4\n,Total,7\n",
        "pot,mu\na,1\nb,2\nc,4\n,7\n",
        "mu\n1\n2\n4\n\n7\n",
        "pot,mu\na,1\nb,2\nc,4\nMean,2.33\nSD,1.53\nn,3\n",
        "pot,mu\nTotal,7\na,1\nb,2\nc,4\n",
        "pot,mu\na,1\nb,2\nSubtotal,3\nc,4\nd,4\nSubtotal,8\n",
        "pot,mu\na,1\nb,2\nNorth Total,3\nc,4\nd,4\nSouth Total,8\n",
        "pot,mu\na,1\nb,2\nc,4\n,2.33\n",
        "mu\n1\n2\n4\n\n2.33\n1.53\n",
        "mu\n1\n2\n4\n2.333333333\n",
        "mu\n3\n2\n4\n3\n4\n1\n2\n19\n",
        "mu\n1\n3\n5\n\n3\n2\n",
    ],
)
def test_a_summary_is_not_data(saved, text):
    with pytest.raises(bw.BothwaysError, match="looks like a total"):
        data_of(saved(text))
    if not text.startswith(","):
        with pytest.raises(bw.BothwaysError, match="looks like a total"):
            draws_of(saved(text))


@pytest.mark.parametrize(
    "text", ["mu\n250000\n750000\n100000\n900000\n500000\n", "mu\n11\n15\n14\n12\n\n13\n16\n12\n"]
)
def test_a_round_number_or_a_second_batch_may_lie_at_the_mean(saved, text):
    assert read_columns(saved(text), ["mu"], numeric=True)["mu"].tolist() == list(map(int, text.split()[1:]))


@pytest.mark.parametrize(
    "text",
    [
        "pot,mu\nlow,1\naverage,2\nhigh,4\nMax,5\n",
        "pot,mu\nsubtotal,1\ntotal,2\nsubtotal,4\ntotal,9\n",
        "mu\n1\n2\n3\n2\n",
        "mu\n-1000000\n1000000\n0\n0\n",
        "mu\n0.123456789\n0.123456789\n0.123456789\n\n0.123456789\n",
    ],
)
def test_a_name_or_a_chance_match_is_no_summary(saved, text):
    assert len(data_of(saved(text))) == len(draws_of(saved(text))) == 4


def test_draws_that_stop_before_their_exponent_are_refused(saved):
    text = "mu\n" + "".join(f"{draw * 1e-9:.5e}\n" for draw in NORMAL)
    assert len(draws_of(saved(text[:-1]))) == len(NORMAL)
    with pytest.raises(bw.BothwaysError, match="cut short"):
        draws_of(saved(text[:-6]))


@pytest.mark.parametrize("text", ["mu\n1\n2\n4\n7\n", "mu\n1\n2\n4\n\n8\n", "mu\n1\n\n2\n\n4\n\n7\n"])
def test_a_sum_or_a_gap_alone_is_data(saved, text):
    assert len(data_of(saved(text))) == 4


def test_a_weighted_parameter_may_be_named_like_a_nested_statistic():
    chain = pd.DataFrame({"weight": 0.5, "logZ": NORMAL, "logL": NORMAL[::-1]})
    assert list(load(chain, {}).posterior) == ["logZ", "logL"]
    run = chain.assign(logL=np.sort(NORMAL), logzerr=NORMAL**2)
    assert list(load(run, {}).posterior) == ["logZ"]
    assert list(load([run.drop(columns="logzerr"), chain], {}).posterior) == ["logZ", "logL"]


def test_an_element_that_rises_stays_in_its_array():
    table = pd.DataFrame({"k[0]": NORMAL, "k[1]": range(200)})
    assert load(table, {}).posterior["k"].shape == (1, 200, 2)


def test_a_parameter_that_counts_is_kept_on_request():
    table = pd.DataFrame({"k": range(1, 201), "mu": NORMAL})
    assert "left out: k; to keep one, give it in names=" in load(table, {}).notes[0]
    assert list(load(table, {}, names={"k": "k"}).posterior) == ["k", "mu"]


@pytest.mark.parametrize(
    ("name", "is_kept"), [("k", True), ("n_eggs", True), ("sim_no", False), ("ID", False)]
)
def test_a_count_among_the_parameters_stays_unless_its_name_says_what_it_is(name, is_kept):
    assert (name in load(pd.DataFrame({"mu": NORMAL, name: range(1, 201)}), {}).posterior) == is_kept


def test_any_character_may_be_the_separator(saved):
    columns = read_columns(saved('mu§site\n1,5§"a § ""b"""\n2§c\n'), ["site"], numeric=False, separator="§")
    assert columns == {"site": ['a § "b"', "c"]}

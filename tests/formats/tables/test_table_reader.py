"""A table, however saved, gives the same numbers as data and as draws, or a refusal that says why."""

import itertools

import numpy as np
import pandas as pd
import pytest

import bothways as bw
from bothways._formats.tables import layout
from bothways._formats.tables.cases import escape_formula, read_cases
from bothways._formats.tables.columns import read_columns

PLANTS = pd.DataFrame({"light": [8.5, 12.0, 9.25, 14.75], "height": [1310.5, 2040.25, -7.0, 1999.125]})
STATES = {"Sky": ["clear", "very grey"], "Gusts": ["0", "1", "2"]}


def as_data(path, names):
    return {name: values.tolist() for name, values in read_columns(path, names, numeric=True).items()}


def as_draws(path, names):
    posterior = bw.read_draws(path)["posterior"]
    return {name: posterior[name].to_numpy().ravel().tolist() for name in names}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return tmp_path / "t.csv"

    return save


@pytest.fixture(params=[as_data, as_draws])
def numbers(request, saved):
    return lambda text, names=("light", "height"): request.param(saved(text), list(names))


def written_by_r(frame, separator, quote, names=None):
    """The layout of write.table with na = "": the header has no cell for the row names."""

    def cell(value):
        return f"{quote}{value}{quote}" if isinstance(value, str) else "" if pd.isna(value) else str(value)

    names = map(str, names or range(1, len(frame) + 1))
    rows = [list(frame), *([name, *row] for name, row in zip(names, frame.to_numpy(object), strict=True))]
    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


@pytest.mark.parametrize(("separator", "decimal"), [",.", ",,", ";,", ";.", "\t,", "|.", " ."])
@pytest.mark.parametrize("index", [{}, {"index": False}, {"index_label": False}, {"index_label": "pot"}])
@pytest.mark.parametrize("title", ["", "Greenhouse 4, east side\n\n"])
def test_what_pandas_writes(numbers, separator, decimal, index, title):
    text = title + PLANTS.to_csv(sep=separator, decimal=decimal, lineterminator="\r\n", **index)
    assert numbers(text) == PLANTS.to_dict("list")


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize(("quote", "names"), [("", None), ('"', None), ('"', ["fern a", "b", "c", "d"])])
@pytest.mark.parametrize("columns", [["light", "height"], ["light"]])
def test_what_r_writes(numbers, separator, quote, names, columns):
    text = written_by_r(PLANTS[columns], separator, quote, names)
    assert numbers(text, columns) == PLANTS[columns].to_dict("list")


@pytest.mark.parametrize("separator", ",;\t ")
def test_an_empty_column_beside_row_names_never_shifts_the_others(numbers, separator):
    outcomes = set()
    for place, quote, names in itertools.product(range(3), ["", '"'], [None, [7, 3, 12, 5], list("wxyz")]):
        frame = PLANTS.copy()
        frame.insert(place, "remark", np.nan)
        try:
            assert numbers(written_by_r(frame, separator, quote, names)) == PLANTS.to_dict("list")
        except bw.BothwaysError as refusal:
            assert "row names" in str(refusal)
            outcomes.add("refused")
    assert outcomes == {"refused"}


def test_row_names_and_an_empty_last_column_are_refused_for_cases_too(saved):
    with pytest.raises(bw.BothwaysError, match=r"t\.csv: line 1: .*row names such as '1'.*heading"):
        read_cases(saved("Gusts,Sky\n1,0,\n2,0,\n"), STATES)


@pytest.mark.parametrize(
    "text",
    [
        "light,height\n8.5,1310.5,\n12.0,2040.25,\n9.25,-7,\n14.75,1999.125,\n",
        "step light height\n1 8.5 1310.5 \n2 12 2040.25 \n3 9.25 -7 \n4 14.75 1999.125 \n",
        'light,height\n8.5,"1,310.5"\n12,"2,040.25"\n9.25,-7\n14.75,"1,999.125"\n',
        "light;height\n8,5;1.310,5\n12;2.040,25\n9,25;−7\n14,75;1.999,125\n",
        "light;height\n8,5;1\xa0310,5\n12;2 040,25\n9,25;-7\n14,75;1'999,125\n",
        'light,remark,height\n8.5,"tall,\n\nthin",1310.5\n12,5" pot,2040.25\n9.25,,-7\n14.75,x,1999.125\n',
    ],
)
def test_spare_separators_thousands_marks_and_notes(numbers, text):
    assert numbers(text) == PLANTS.to_dict("list")


def test_one_column_tells_what_the_points_in_another_mean(numbers):
    columns = numbers("light;height\n1.250;1.310,5\n3.500;2,25\n")
    assert columns == {"light": [1250, 3500], "height": [1310.5, 2.25]}


def test_a_lone_column_may_have_decimal_commas(numbers):
    assert numbers("light\n8,5\n12\n9,25\n", ["light"]) == {"light": [8.5, 12, 9.25]}
    with pytest.raises(bw.BothwaysError, match="may start with row numbers"):
        numbers("light\n7 256\n3 300\n", ["light"])


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ('1,"1,250"\n2,"3,500"\n', "line 2: height: '1,250' could be 1250 or 1.250"),
        ('0.5,"1,250"\n2,"3,500"\n', "line 2: .*another decimal mark"),
        ('1,"1,25,600.5"\n2,"1,25,600.5"\n', "line 2: height: '1,25,600.5' does not fit"),
        ('1,"1,250.5"\n2,"3,5"\n', "line 3: height: '3,5' does not fit"),
        ("1,2\n3\n4,5\n", "line 3: this row has 1 value where there should be 2"),
        ("1,2\nlight,height\n4,5\n", "line 3: this row repeats the header"),
        ("1,2\n3,4\x005\n", "line 3: .*NUL"),
        ('1,2\n3,"4\n5,6\n', "line 3: .*check its quotes"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused_by_line(numbers, rows, words):
    with pytest.raises(bw.BothwaysError, match=rf"t\.csv: {words}"):
        numbers(f"light,height\n{rows}")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("light;height\n1.250;2\n3.500;4\n", "line 2: light: '1.250' could be 1250 or 1.250"),
        (",light,height\na,1,2\nb,3,4\nTotal,4,6\n", "line 4: .*looks like a total"),
    ],
)
def test_doubtful_points_and_totals_are_refused(numbers, text, words):
    with pytest.raises(bw.BothwaysError, match=words):
        numbers(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('pot,light,height\na,1,2\n",3,4\n",5,6\nb,7,8\n', "line 3: a quotation mark joins"),
        ("light,height,remark\n1.5,900,\n2.5,1,400,\n3.5,700,\n", "line 3: this row has 4 values"),
        ('pot,light,height\n"a",1,5,2\n"b",2,5,4\n"c",3,5,7\n', "line 2: this row has 4 values"),
        ("light,height\n1,1,200.5\n2,1,400.5\n3,2,700.5\n", "line 2: this row has 3 values"),
        ("light,height,remark\n" + "".join(f"0.{i},8,{i},\n" for i in range(1, 7)), "line 1: .*row names"),
        ('"step","light","height"\n"1",0.5,8.5,\n"2",0.25,9.5,\n', "line 1: .*row names"),
    ],
)
def test_no_row_is_swallowed_or_shifted(numbers, text, words):
    with pytest.raises(bw.BothwaysError, match=words):
        numbers(text)


@pytest.mark.parametrize("text", ["light\tshade\n1.250\t0,5\n3.500\t2\n", "light\n1.250\n980\n3.500\n"])
def test_points_are_in_doubt_beside_decimal_commas_or_hundreds(saved, text):
    with pytest.raises(bw.BothwaysError, match=r"could be 1250 or 1\.250"):
        as_data(saved(text), ["light"])
    assert read_columns(saved(text), ["light"], numeric=True, decimal=",")["light"][0] == 1250


def test_the_row_numbers_of_r_do_not_stand_in_for_x(saved):
    with pytest.raises(bw.BothwaysError, match="row numbers"):
        as_data(saved("X,dose\n1,0.5\n2,0.7\n3,0.2\n"), ["x"])
    assert as_data(saved("X,dose\n1,0.5\n2,0.7\n"), ["X"]) == {"X": [1, 2]}
    assert as_data(saved("X,dose\n4,0.5\n2,0.7\n"), ["x"]) == {"x": [4, 2]}


def test_lines_and_marks_carry_over_from_batch_to_batch(saved, monkeypatch):
    monkeypatch.setattr(layout, "BATCH", 2)
    text = "light;height\n1,250;1\n\n2;2\n3;3\n4,5;4\n"
    assert as_data(saved(text), ["light"]) == {"light": [1.25, 2, 3, 4.5]}
    with pytest.raises(bw.BothwaysError, match="line 7: light: 'dim' is not a number"):
        as_data(saved(text + "dim;5\n"), ["light"])


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("columns", [["Sky", "Gusts"], ["Sky"]])
def test_cases_as_r_writes_them(saved, separator, columns):
    frame = pd.DataFrame({"Sky": ["very grey", "clear"], "Gusts": ["2", "0"]}, ["Mon", "Tue"])[columns]
    read_back = read_cases(saved(written_by_r(frame, separator, '"', list(frame.index))), STATES)
    assert read_back.to_dict("index") == frame.to_dict("index")


def test_escaped_labels_read_back(saved):
    labels = ["=A1", "+44", "-x", "@home", "'=A1", "'tis", "plain"]
    text = "day,Sky\n" + "".join(f"{escape_formula(label)},clear\n" for label in labels)
    assert read_cases(saved(text), STATES).index.tolist() == labels

"""Model files with data, and the CSV files that they name."""

import re

import pytest

import bothways as bw

FIT = 'kind = "linear_regression"\nnoise_sd = 1\n[data]\nfile = "d.csv"\nx = "dose"\ny = "gain"\n'


def load(folder, csv, model=FIT):
    (folder / "d.csv").write_bytes(csv if isinstance(csv, bytes) else csv.encode())
    (folder / "m.toml").write_text(model, encoding="utf-8")
    return bw.load(folder / "m.toml")


@pytest.mark.parametrize(
    ("csv", "setting"),
    [
        ("dose,gain\n1.5,2\n3,-4.25\n", ""),
        ("\ufeffdose,gain\r\n1.5,2\r\n3,-4.25", ""),
        ("dose;gain\n1,5;2\n3;-4,25\n", ""),
        ("gain\tnote\tdose\n2\t\t1.5\n-4.25\ta, b\t3\n", ""),
        ('dose,gain\n"1,5",2\n3,"-4,25"\n', ""),
        ("\n DOSE , Gain \n\n1.5, 2\n,\n3 ,-4.25\n\n", ""),
        ("Trial of May,\n,\ndose,gain\n1.5,2\n3,-4.25\n", ""),
        ('"dose","gain"\n"7",1.5,2\n"rat, b",3,-4.25\n', ""),
        ('Trial\n\n"dose";"gain"\n"1";1,5;2\n\n"2";3;-4,25\n', ""),
        ("dose,gain\n1,1.5,2\n2,3,-4.25\n", ""),
        ('"dose","gain","note"\n"1",1.5,2,\n"2",3,-4.25,\n', ""),
        ("id,dose,gain\n1,1.5,2,\n2,3,-4.25,\n", ""),
        ("dose\tgain\n1\t1.5\t2\n2\t3\t-4.25\n", ""),
        ('"dose" "gain"\n"1" 1.5 2\n"2" 3 -4.25\n', 'separator = " "'),
        ("dose gain\n1.5 2\n3 -4.25\n", 'separator = " "'),
        ("dose,gain\n1.5,2\n3,-4.25\n".encode("utf-16"), 'encoding = "utf-16"'),
    ],
)
def test_a_csv_file_as_people_save_it(csv, setting, tmp_path):
    fit = load(tmp_path, csv, FIT + setting)
    assert (fit.X.tolist(), fit.y.tolist()) == ([[1.5], [3]], [2, -4.25])


@pytest.mark.parametrize(
    ("csv", "words"),
    [
        ("dose,gain\n1,2\n3,\n", "line 3: gain: .*missing value"),
        ("dose,gain\n1,2\n\nNA,4\n", "line 4: dose: .*missing value"),
        ("dose,gain\n1,5,2\n", "line 2: .*decimal commas"),
        ("dose,gain\n1,5,2\n2,5,3\n", "line 2: .*row names too.*decimal commas"),
        ("dose\tgain\n4\t5\t6\n7\t8\t9\n", "line 2: .*name every column"),
        ('"dose","gain"\n"4","5","6"\n"7","8","9"\n', "line 2: .*name every column"),
        ('"dose","gain"\n"1",1.5,2\n"2",3\n', "line 2: .*name every column"),
        ('dose,gain\n"1,5",2,9\n"3,5",4,9\n', "line 2: .*name every column"),
        ("dose;gain\n1,500;2\n", "could be 1500 or 1.500; set decimal"),
        ("dose;gain\n1,5;2.5\n", "another decimal mark"),
        ("dose,gian\n1,2\n", "did you mean 'gian'"),
        ("dose,gain,gain\n1,2,3\n", "both 'gain'"),
        ("dose,gain\n1,2 kg\n", "line 2: gain: '2 kg' is not a number"),
        ("7,8\ndose,gain\n1,2\n", "line 1: .*looks like data"),
        ("é,dose,gain\n1,1,2\n".encode("cp1252"), "encoding"),
        ("", "is empty"),
        ("dose,gain\n\n", "line 1: the header has no rows"),
    ],
)
def test_an_ambiguous_or_broken_csv_file_names_the_cause(csv, words, tmp_path):
    with pytest.raises(bw.BothwaysError, match=rf"d\.csv: .*{words}"):
        load(tmp_path, csv)


def mean_of(column, setting=""):
    return f'kind = "gaussian_mean"\nnoise_sd = 1\n[data]\nfile = "d.csv"\nvalues = "{column}"\n{setting}'


@pytest.mark.parametrize(
    ("csv", "model", "data"),
    [
        ('"x"\n"1",5\n"2",25\n', mean_of("x"), [5, 25]),
        ("x\n1\t5\n2\t25\n", mean_of("x"), [5, 25]),
        ("x\n1,5\n4,25\n", mean_of("x"), [1.5, 4.25]),
        ("x\n1,5\n2,25\n", mean_of("x", 'decimal = ","'), [1.5, 2.25]),
        ("town,2020\nAyr,5\n", mean_of("2020"), [5]),
        ("0,1\n4,5\n", mean_of("1", "header_line = 1"), [5]),
    ],
)
def test_a_lone_column_or_a_numeric_heading(csv, model, data, tmp_path):
    assert load(tmp_path, csv, model).data.tolist() == data


@pytest.mark.parametrize(
    ("csv", "column", "words"),
    [
        ("x\n1,5\n2,25\n", "x", "row numbers"),
        ("x\n2,5\n3,25\n7,8\n9,1\n12,30\n", "x", "row numbers"),
        ("1.5\n2.5\n", "1.5", "line 1: .*add a header"),
        ("3;1\n4;7\n", "1", "line 1: .*add a header"),
        ("Ayr,1\nRye,0\nEly,1\n", "1", "line 1: .*add a header"),
    ],
)
def test_data_are_not_taken_for_a_header_nor_row_numbers_for_data(csv, column, words, tmp_path):
    with pytest.raises(bw.BothwaysError, match=words):
        load(tmp_path, csv, mean_of(column))


def test_a_model_file_may_give_an_equivalent_sample_size(tmp_path):
    model = 'kind = "learned_network"\ndata.file = "d.csv"\nvariables.A.states = [0, 1]\n'
    model += "equivalent_sample_size = 5"
    assert bw.solve(load(tmp_path, '"A"\n"1",1.0\n"2",1.0\n', model)).row("A").alpha.tolist() == [2.5, 4.5]


def test_states_in_a_csv_file_stay_text(tmp_path):
    model = 'kind = "learned_network"\ndata.file = "d.csv"\nvariables.A.states = ["None", "NA", "TRUE", "01"]'
    assert load(tmp_path, "a\nNone\nNA\nTRUE\n01\n", model).cases["A"].tolist() == [
        "None",
        "NA",
        "TRUE",
        "01",
    ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("noise_sd", "noise_std", "did you mean 'noise_sd'"),
        ("linear_regression", "linear-regression", "did you mean 'linear_regression'"),
        ("noise_sd = 1", "noise_sd = -1", "noise_sd must be positive"),
        ("noise_sd = 1", "noise_sd 1", "line 2"),
        ("noise_sd = 1", "noise_sd =\xa01", r"in 'noise_sd =\xa01'"),
        ('y = "gain"', "", "needs y"),
        ("d.csv", "absent.csv", "absent.csv: cannot be read"),
    ],
)
def test_a_bad_model_file_names_the_cause(old, new, words, tmp_path):
    with pytest.raises(bw.BothwaysError, match=rf"m\.toml: .*{re.escape(words)}"):
        load(tmp_path, "dose,gain\n1,2\n", FIT.replace(old, new))

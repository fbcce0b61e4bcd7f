"""The flags that put questions to a network, and Python files in place of model files."""

import csv
import io
import json
import shlex
import sys

import pytest
from scipy import stats

import bothways as bw
from bothways._cli import main
from bothways._cli.script import from_script
from bothways._problems.hard_evidence import hard_evidence_log_scale, with_hard_evidence
from bothways._report import solved

from specimens.problems import FRED, MODELS, grid_network

COIN = "import bothways as bw\ndef coin(heads=3):\n    return bw.BetaBinomial(heads, 10)\n"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    FRED.save("fred.toml")

    def command(line, **files):
        for name, text in files.items():
            (tmp_path / name.replace("_", ".")).write_text(text)
        return main(shlex.split(line)), *capsys.readouterr()

    return command


@pytest.mark.parametrize(
    ("flags", "network"),
    [
        ("--do Earthquake=yes", FRED.do(Earthquake="yes")),
        ("--do Alarm=no --given Radio=yes", FRED.do(Alarm="no").given(Radio="yes")),
        ("--given Alarm=yes,no", FRED.given(Alarm=["yes", "no"])),
        ("--likelihood Radio=no:0.1,yes:8", FRED.given_likelihood(Radio={"yes": 8, "no": 0.1})),
        ("--likelihood Alarm=0.3,0.1", FRED.given_likelihood(Alarm=[0.3, 0.1])),
    ],
)
def test_flags_change_the_network(run, flags, network):
    exact, document = bw.solve(network), json.loads(run(f"solve fred.toml --json {flags}")[1])
    assert (document["posterior"], document["log_evidence"]) == (exact.posterior, exact.log_evidence)
    queried = json.loads(run(f"solve fred.toml --json --query Burglar,Radio --query Alarm {flags}")[1])
    assert list(queried["posterior"]) == ["Burglar", "Radio", "Alarm"]
    assert queried["posterior"]["Burglar"] == pytest.approx(exact.posterior["Burglar"])
    assert queried["map"] == exact.most_probable("Burglar", "Radio", "Alarm")[0][0]
    assert queried["map_log_probability"] == pytest.approx(
        bw.solve(with_hard_evidence(network).given(queried["map"])).log_evidence
        + hard_evidence_log_scale(network)
    )


def test_a_query_pays_only_for_its_variables(run):
    grid_network(14).save("grid.toml")
    assert run("solve grid.toml --max-bytes 1e5")[0] == 2
    status, out, _ = run("solve grid.toml --max-bytes 1e5 --query 1,1")
    assert (status, len(out.splitlines())) == (0, 4)


def test_cases_come_back_as_csv_or_json(run):
    table = "House,Radio,Earthquake\nfirst,yes,\nsecond,yes,no\n"
    status, out, _ = run("solve fred.toml --cases cases.csv --query Burglar", cases_csv=table)
    first, second = csv.DictReader(io.StringIO(out))
    exact = bw.solve(FRED.given(Radio="yes"))
    assert (status, first["House"], first["note"], second["note"]) == (0, "first", "", "impossible")
    assert float(first["Burglar=yes"]) == pytest.approx(exact.posterior["Burglar"]["yes"])
    first, second = json.loads(run("solve fred.toml --cases cases.csv --json")[1])["cases"]
    assert first["log_evidence"] == pytest.approx(exact.log_evidence)
    assert second == {"case": "second", "impossible": True, "log_evidence": None, "posterior": None}


def test_no_cell_of_the_answers_is_a_formula(run):
    bw.Network({"+Lamp": ["on", "off"]}, tables={"+Lamp": [0.5, 0.5]}).save("lamp.toml")
    _, out, _ = run("solve lamp.toml --cases c.csv", c_csv="@room,+Lamp\n=B2,on\n-east,\nhall,off\n")
    rows = list(csv.reader(io.StringIO(out)))
    assert rows[0][:3] == ["'@room", "'+Lamp=on", "'+Lamp=off"]
    assert [row[0] for row in rows[1:]] == ["'=B2", "'-east", "hall"]
    assert float(rows[1][3]) < 0
    assert json.loads(run("solve lamp.toml --cases c.csv --json")[1])["cases"][0]["case"] == "=B2"
    assert run("solve lamp.toml --cases c.csv", c_csv="+Lamp\non\n")[1].splitlines()[1].startswith("1,")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("fred.toml --do Alarm", "--do takes NAME=STATE"),
        ("fred.toml --query Burglr", "did you mean 'Burglar'"),
        ("fred.toml --likelihood Radio=yes:1,yes:2", "each state once"),
        ("fred.toml --likelihood Radio=yes", "each state once"),
        ("fred.toml --likelihood Radio=1,2 --given Radio=no", "both --given and --likelihood"),
        ("fred.toml --given Radio=0.8,0.2", "--likelihood"),
        ("fred.toml --cases none.csv", "none.csv: cannot be read"),
        (f"{MODELS}/gaussian_mean.toml --query mu", "only to networks"),
        (f"{MODELS}/learned_sprinkler.toml --do Rain=yes", "only to networks"),
        ("none.py", "none.py: cannot be read"),
    ],
)
def test_refusals(run, flags, message):
    status, out, err = run(f"solve {flags}")
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("", "only = same = coin()\nprint('noise')\nif __name__ == '__main__':\n    other = coin(5)"),
        ("", "other, model = coin(5), coin()"),
        ("", "model = lambda: coin()"),
        ("", "import sys\nassert sys.argv == ['job.py']\nfrom neighbour import HEADS\nonly = coin(HEADS)"),
        (":coin", "model = coin(5)"),
        (":mine", "model, mine = coin(5), coin()"),
    ],
)
def test_a_python_file_gives_its_problem(run, name, text):
    status, out, _ = run(f"solve job.py{name} --json", job_py=COIN + text, neighbour_py="HEADS = 3")
    assert status == 0
    assert json.loads(out)["map"] == pytest.approx(bw.solve(bw.BetaBinomial(3, 10)).map)
    assert "neighbour" not in sys.modules


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("", "a, b = coin(), coin(5)", "holds a, b; choose one, as in job.py:a"),
        ("", "", "as in job.py:coin"),
        (":coyn", "", "did you mean 'coin'"),
        (":x", "x = 3", "x gives no PyMC model, Claim or problem, but 3"),
        ("", "1 / 0", "job.py: line 4: ZeroDivisionError"),
        ("", "raise SystemExit(0)", "line 4: SystemExit"),
        ("", "x = (", "SyntaxError"),
    ],
)
def test_a_python_file_with_no_one_problem_is_refused(run, name, text, message):
    status, _, err = run(f"solve job.py{name}", job_py=COIN + text)
    assert status == 2
    assert message in err


def test_a_claim_is_checked_in_place_of_its_model(run, tmp_path):
    text = "import bothways as bw\nmodel = bw.load('fred.toml')\n"
    (tmp_path / "job.py").write_text(text + "mine = bw.Claim(model, posterior={'Burglar': {'yes': 0.9}})")
    assert isinstance(from_script("job.py", None, claims=True), bw.Claim)
    assert from_script("job.py", None, claims=False) == from_script("job.py", "mine", claims=False) == FRED


def test_any_exact_answer_can_be_printed():
    exact = bw.Exact(posterior={"x": stats.norm(1, 2), "z": {"a": 1.0}}, log_evidence=-3.0)
    document = solved.as_json(exact)
    assert solved.as_text(exact) == str(exact)
    assert (document["log_evidence"], document["posterior"]["x"]["sd"]) == (-3, 2)
    assert document["posterior"]["z"] == {"a": 1}

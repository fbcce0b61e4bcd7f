"""The limits given to a command reach the solver, and its advice names flags that the command has."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pytest

import bothways as bw
from bothways._cli import _parser, main
from bothways._cli.wording import with_flags

from specimens.problems import MODELS, ar1, midge_draws

SCRIPT = """
import pymc as pm
with pm.Model() as model:
    pm.Poisson("y", pm.LogNormal("rate"), observed=[2, 4])
"""
COMMANDS = ["solve model.py", "check model.py", "check model.py model.py", "compare model.py draws.csv"]


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(SCRIPT)
    Path("draws.csv").write_text("rate\n1.5\n2.5\n")

    def run(line, *more):
        return main([*line.split(), *map(str, more)]), *capsys.readouterr()

    return run


def no_sampler(*_, **__):
    raise bw.SamplingFailed("there is no sampler")


@pytest.mark.parametrize("line", COMMANDS)
def test_both_limits_reach_the_solver(run, line, monkeypatch):
    limits = []

    def solver(model, **options):
        limits.append((options["max_seconds"], options["max_bytes"]))
        raise bw.Intractable("no further")

    monkeypatch.setattr("bothways._exact.graph.solve.solve_model", solver)
    monkeypatch.setattr("bothways._sampled.sampler.ModelSampler.run", no_sampler)
    assert run(f"{line} --max-seconds 700 --max-bytes 3e8")[0] == (2 if line.startswith("solve") else 3)
    assert set(limits) == {(525 if line.startswith("check") else 700, 3e8)}


@pytest.mark.parametrize("line", COMMANDS)
@pytest.mark.parametrize("limit", ["--max-seconds 1e-09", "--max-bytes 1"])
def test_a_limit_that_is_passed_is_named_by_its_flag(run, line, limit, monkeypatch):
    monkeypatch.setattr("bothways._sampled.sampler.ModelSampler.run", no_sampler)
    status, out, err = run(f"{line} {limit}")
    said = " ".join((out + err).split())
    assert status == (2 if line.startswith("solve") else 3)
    assert f"{limit}; raise it" in said and "max_" not in said


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("solve model.py --max-seconds 0", "--max-seconds must be"),
        ("compare model.py draws.csv --max-seconds nan", "--max-seconds must be"),
        ("check model.py --alpha 2", "--alpha must"),
        ("compare model.py draws.csv --columns rate --name a=b", "leave out --name"),
    ],
)
def test_a_bad_value_is_named_by_its_flag(run, line, words):
    status, _, err = run(line)
    assert status == 2 and words in err


def test_solve_takes_no_time_limit_that_it_would_not_keep(run):
    status, _, err = run("solve --max-seconds 5", MODELS / "fred.toml")
    assert status == 2 and "only for PyMC models" in err


def test_a_reports_advice_names_the_flag(run):
    status, out, _ = run("check --max-seconds 1e-9 --json --out report.json", MODELS / "fred.toml")
    assert status == 3 and "max_seconds" not in (advice := json.loads(out)["advice"])
    assert "--max-seconds" in advice == bw.Report.load("report.json").advice


def test_the_advice_for_a_table_with_no_header_works(run):
    np.savetxt("bare.csv", midge_draws(ar1(0, 0))["mu"].ravel())
    status, _, err = run("compare", MODELS / "gaussian_mean.toml", "bare.csv")
    assert status == 2 and "--columns" in err
    assert run("compare --columns mu", MODELS / "gaussian_mean.toml", "bare.csv")[0] == 0


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ('use method="elimination" (--method elimination)', "use --method elimination"),
        (
            'choose with uai_order="agrum" or "standard" (--uai-order)',
            "choose with --uai-order agrum or standard",
        ),
        ("ask joint() (--query) about a few", "ask bothways solve --query about a few"),
        (
            'Raise max_seconds, or run it with sampler="pymc".',
            "Raise --max-seconds, or run it with --sampler pymc.",
        ),
        ("Choose fewer with variables= (--variable).", "Choose fewer with bothways compare --variable."),
        ("the evidence method=fast, draws=3 is impossible", None),
        ("max_bytes.toml: alpha must be positive; they have burn_in, max_seconds", None),
        ("fit.py: line 4: it would take more than max_seconds=1; raise it", None),
    ],
)
def test_options_are_reworded_and_the_users_own_names_are_not(message, expected):
    assert with_flags(message, _parser().parse_args(["check", "file"])) == (expected or message)


def sentences():
    """Yield the package's strings of several words, but not its docstrings, with 1 for what is filled in."""
    for file in Path(bw.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        skipped = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        skipped |= {id(part) for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in nodes:
            if isinstance(node, ast.JoinedStr | ast.Constant) and id(node) not in skipped:
                parts = getattr(node, "values", [node])
                text = "".join(str(part.value) if isinstance(part, ast.Constant) else "1" for part in parts)
                if " " in text and file.parent.name != "_cli":
                    yield text


@pytest.mark.slow
def test_no_advice_in_the_package_is_left_naming_a_keyword():
    """A new message that fails here needs a usual turn of phrase, or a rule in ``_cli/wording.py``."""
    arguments = _parser().parse_args(["compare", "file", "draws", "--max-seconds=1", "--max-bytes=1"])
    keyword = re.compile(
        r"max_seconds|max_bytes|\b(names|variables|burn_in|log_weights|sampler|method|query)="
    )
    left = [text for text in sentences() if keyword.search(with_flags(text, arguments))]
    assert [text for text in left if "applies only" not in text] == []  # The command refuses that itself.

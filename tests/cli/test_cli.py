import contextlib
import io
import json
import os
import subprocess
import sys

import pytest

import bothways as bw
from bothways._cli import main
from bothways._core import containers

from specimens.problems import DATA, MIDGE, MODELS, ar1, midge_draws


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.chdir(MODELS)

    def run(line, *more):
        status = main([*line.split(), *map(str, more)])
        return status, *capsys.readouterr()

    return run


def test_check_prints_the_verdict_first(run):
    status, out, err = run("check fred.toml --seed 1")
    assert (status, out[:6], err) == (0, "Agree:", "")


def test_check_as_json_and_as_a_page(run, tmp_path):
    status, out, _ = run("check gaussian_mean.toml --seed 1 --json --out", tmp_path / "r.html")
    assert (status, json.loads(out)["verdict"]) == (0, "agree")
    assert "Agree" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_solve_with_other_evidence(run):
    status, out, _ = run("solve fred.toml --given Radio=yes --json")
    assert (status, json.loads(out)["posterior"]["Burglar"]["yes"]) == (0, pytest.approx(0.082722, abs=5e-8))


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.toml")), ids=lambda path: path.stem)
def test_solve_prints_every_shipped_model(run, path):
    extra = "" if isinstance(bw.load(path), bw.Network) else "--shortcuts --path"
    assert "log evidence" in run("solve", path)[1]
    assert ("As data accumulate" in run(f"solve {extra}", path)[1]) == bool(extra)
    document = json.loads(run(f"solve --json {extra}", path)[1], parse_constant=pytest.fail)
    assert document["log_evidence"] == bw.solve(bw.load(path)).log_evidence


@pytest.mark.parametrize(("z", "status"), [(ar1(0, 0), 0), (ar1(0, 0) + 0.5, 1), (ar1(0, 0)[:, :10], 3)])
def test_compare_a_saved_file(run, z, status, tmp_path):
    containers.container({"posterior": containers.dataset(midge_draws(z))}).to_netcdf(
        str(tmp_path / "d.nc"), engine="h5netcdf"
    )
    exit_status, out, _ = run("compare gaussian_mean.toml", tmp_path / "d.nc")
    assert (exit_status, out.strip()) == (status, str(bw.compare(MIDGE, midge_draws(z))))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("check absent.toml", "absent.toml: cannot be read"),
        ("check fred.toml --given Radoi=yes", "did you mean 'Radio'"),
        ("solve fred.toml --given Radio", "NAME=STATE"),
        ("solve fred.toml --given Radio=yes --given Earthquake=no", "Radio=yes"),
        ("check gaussian_mean.toml --given mu=1", "only to networks"),
        ("check fred.toml --out r.pdf", ".json or .html"),
        ("check fred.toml --out absent/r.html", "absent/r.html: cannot be written"),
        ("check fred.toml --seed x", "--seed"),
        ("solve asia.toml --max-bytes 10", "--max-bytes"),
        ("", "COMMAND"),
    ],
)
def test_bad_input_is_one_line_and_status_2(run, line, words):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert words in err


def test_several_files_end_with_a_table_and_survive_an_error(run, tmp_path):
    status, out, err = run("check --seed 1 fred.toml absent.toml", DATA / "garden.net", "--out", tmp_path)
    assert (status, out.splitlines()[-1]) == (2, "2 agree, 1 error")
    assert "absent.toml" in err and len(list(tmp_path.glob("*.json"))) == 3


def test_the_command_spells_out_what_the_stream_cannot_encode(run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert run("solve learned_sprinkler.toml --shortcuts")[0] == 0
    printed = stream.buffer.getvalue().decode()
    assert "theta(" in printed and "\\" not in printed
    assert len(set(map(len, printed.splitlines()[1:5]))) == 1  # The columns still line up.


@pytest.mark.slow
@pytest.mark.parametrize(("copies", "jobs"), [(1, 1), (2, 1), (2, 2)])
def test_what_a_script_prints_stays_out_of_the_json(copies, jobs, tmp_path, capfd):
    (tmp_path / "talk.py").write_text(
        "import bothways as bw, scipy.stats\n"
        "def density(point):\n"
        "    print('called')\n"
        "    return -2 * point['mu'] ** 2\n"
        "problem = bw.GaussianMean([0.0], noise_sd=0.5)\n"
        "claim = bw.Claim(bw.build_model(problem), {'mu': scipy.stats.norm(0, 0.5)}, log_density=density)\n"
    )
    status = main(
        ["check", *[f"{tmp_path / 'talk.py'}:claim"] * copies, f"--jobs={jobs}", "--json", "--seed=1"]
    )
    out, err = capfd.readouterr()
    assert (status, json.loads(out)["verdict"]) == (0, "agree") and "called" in err


@pytest.mark.slow
def test_jobs_change_nothing_in_the_output(run):
    line = "check fred.toml gaussian_mean.toml --seed 1 --json"
    assert run(f"{line} --jobs 2") == run(line)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.slow
def test_a_terminal_sees_progress():
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "bothways", "check", "--seed=1", MODELS / "fred.toml"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ) as job:
        os.close(theirs)
        seen = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while piece := terminal.read(4096):
                seen += piece
        assert b"sampling" in seen or b"checking the density" in seen
        assert job.stdout.read().startswith(b"Agree")

"""The examples in the manual of 0.1.0 still run, and give the same verdicts.

The README, the pages, the scripts and the model files are taken from git. Output other than a verdict may
change between releases, and is not compared.
"""

import doctest
import io
import re
import runpy
import shlex
import subprocess
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from bothways import _cli

ROOT = Path(__file__).parents[1]
RELEASE = "e9088a2"
PAGES = "api claims draws extending families models network-tools networks own-sampler samplers verdict"
SCRIPTS = (
    "approximations curve_fitting eight_schools validate_a_derivation validate_a_gibbs_sampler "
    "validate_a_sampler"
)
FILES = [
    "README.md",
    *(f"docs/{page}.md" for page in PAGES.split()),
    *(f"examples/{script}.py" for script in SCRIPTS.split()),
]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
VERDICT = re.compile(r"\b(?:agree|disagree|inconclusive)\b")


class Example(NamedTuple):
    source: str
    run: Callable[[], object]
    shown: str = ""


def git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, capture_output=True).stdout


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Work in a folder that holds the release's README, manual, examples and models."""
    try:
        listing = git("ls-tree", "-r", "--name-only", RELEASE, "README.md", "docs", "examples", "models")
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a clone that has the commit {RELEASE}")
    for name in listing.decode().splitlines():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(git("show", f"{RELEASE}:{name}"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run_code(source: str, mode: str, names: dict[str, Any]) -> None:
    exec(compile(source, "<example>", mode), names)


def run_command(line: str) -> None:
    status = _cli.main(shlex.split(line))
    assert status == 0, f"the exit status is {status}"


def run_script(script: Path) -> None:
    verdict = runpy.run_path(str(script))["report"].verdict
    assert verdict == "agree", f"the verdict is {verdict}"


def examples_of(path: Path) -> Iterator[Example]:
    """Yield a script, or a page's examples in order. Blocks are read as ``test_docs.py`` describes."""
    if path.suffix == ".py":
        yield Example(path.name, partial(run_script, path))
        return
    names = {"__name__": __name__}
    for language, file, code, shown in BLOCK.findall(path.read_text(encoding="utf-8")):
        if file:
            Path(file).write_text(code, encoding="utf-8")
        elif language == "python":
            yield Example(code, partial(run_code, code, "exec", names), shown)
        elif language == "pycon":
            for each in doctest.DocTestParser().get_examples(code):
                yield Example(each.source, partial(run_code, each.source, "single", names), each.want)
        elif language == "sh":
            for line in re.findall(r"^bothways (.*)", code, re.M):
                yield Example(f"bothways {line}", partial(run_command, line))


def fault_of(example: Example) -> str | None:
    """Run an example, and return what went wrong, or None."""
    try:
        with redirect_stdout(io.StringIO()) as output:
            example.run()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    printed = output.getvalue()
    verdicts = VERDICT.findall(example.shown.lower())
    has_other_verdict = VERDICT.findall(printed.lower())[: len(verdicts)] != verdicts
    is_test_of_verdict = "verdict" in example.source and example.shown == "True\n"
    if has_other_verdict or (is_test_of_verdict and printed != example.shown):
        return f"it printed\n{printed}in place of\n{example.shown}"
    return None


@pytest.mark.slow
@pytest.mark.parametrize("file", FILES)
def test_the_released_examples_still_run(file, release):
    results = [(example.source, fault_of(example)) for example in examples_of(release / file)]
    assert results
    assert [(source, fault) for source, fault in results if fault] == []


@pytest.mark.parametrize(
    ("source", "shown", "is_fault"),
    [
        ("print('Agree: 30 quantities')", "Agree: 20 quantities", False),
        ("print('disagree')", "agree", True),
        ("print('verdict' == 'agree')", "True", True),
        ("1 / 0", "", True),
    ],
)
def test_only_an_error_or_another_verdict_is_a_fault(source, shown, is_fault, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```pycon\n>>> {source}\n{shown}\n```\n", encoding="utf-8")
    [example] = examples_of(page)
    assert (fault_of(example) is not None) == is_fault

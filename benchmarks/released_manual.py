"""Run the examples of a released manual against the present code. Exits with 1 if any fails.

Run ``python benchmarks/released_manual.py [--commit COMMIT] [NAME ...]`` in a clone. The README, the pages,
the example scripts and the model files are those of the commit, which by default is that of 0.1.0. Names such
as ``claims.md`` choose some of them. An example fails if it raises, or if it shows a verdict and gives
another. Other output may change between releases, and is not compared.
"""

import argparse
import doctest
import io
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib

from bothways import _cli

ROOT = Path(__file__).parents[1]
RELEASE = "e9088a2"
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
VERDICT = re.compile(r"\b(?:agree|disagree|inconclusive)\b")


class Example(NamedTuple):
    source: str
    run: Callable[[], object]
    shown: str = ""


def git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, capture_output=True).stdout


def unpack(commit: str, folder: Path) -> None:
    """Write the commit's README, manual, examples and models into a folder."""
    listing = git("ls-tree", "-r", "--name-only", commit, "README.md", "docs", "examples", "models")
    for name in listing.decode().splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(git("show", f"{commit}:{name}"))


def run_code(source: str, mode: str, names: dict[str, Any]) -> None:
    exec(compile(source, "<example>", mode), names)


def run_command(line: str) -> None:
    status = _cli.main(shlex.split(line))
    assert status == 0, f"the exit status is {status}"


def run_script(script: Path) -> None:
    verdict = runpy.run_path(str(script))["report"].verdict
    assert verdict == "agree", f"the verdict is {verdict}"


def examples_of(path: Path) -> Iterator[Example]:
    """Yield a script, or a page's examples in order. Blocks are read as ``tests/test_docs.py`` describes."""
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default=RELEASE)
    parser.add_argument("names", nargs="*", metavar="NAME")
    arguments = parser.parse_args()
    matplotlib.use("agg")

    failures = 0
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        folder = Path(scratch)
        try:
            unpack(arguments.commit, folder)
        except (FileNotFoundError, subprocess.CalledProcessError):
            parser.error(f"this needs git, and a clone that has the commit {arguments.commit}")
        paths = [
            folder / "README.md",
            *sorted(folder.glob("docs/*.md")),
            *sorted(folder.glob("examples/*.py")),
        ]
        if unknown := set(arguments.names) - {path.name for path in paths}:
            parser.error(f"the commit has no {', '.join(sorted(unknown))}")
        for path in paths:
            if arguments.names and path.name not in arguments.names:
                continue
            results = [(example.source, fault_of(example)) for example in examples_of(path)]
            faults = [(source, fault) for source, fault in results if fault]
            print(f"{path.name}: {len(results) - len(faults)} of {len(results)} pass", flush=True)
            for source, fault in faults:
                print(f"\n{source.strip()}\n-> {fault}\n", flush=True)
            failures += len(faults)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

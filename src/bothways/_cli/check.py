"""``bothways check``, of one file or of many."""

import argparse
import json
import sys
from collections.abc import Collection
from contextlib import nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import bothways as bw
from bothways._cli.output import EXIT_STATUS, add_verdict_flags, as_text, print_error, run_and_report
from bothways._cli.problem import SOLVE_OPTIONS, add_problem_flags, load_problem, options_set
from bothways._cli.wording import reword_report
from bothways._core.errors import BothwaysError
from bothways._core.text import printable

_CHECK_OPTIONS = ("alpha", "tolerance", "sampler", "draws", "chains")
_WORST_FIRST = ("error", "disagree", "inconclusive", "agree")


def register(commands: "argparse._SubParsersAction[Any]") -> None:
    """Add ``check`` and its flags to the command's parser."""
    check = commands.add_parser("check", help="solve, sample and compare")
    check.set_defaults(run=_check)
    add_problem_flags(check, seconds_help="for solving, sampling and judging each file (110)")
    add_verdict_flags(check, tolerance=0.1)
    check.add_argument("files", nargs="+", metavar="FILE", help="model or network files")
    check.add_argument("--sampler", help="auto, pymc, gibbs, hmc or nutpie")
    check.add_argument("--draws", type=int, help="in each chain of the first round")
    check.add_argument("--chains", type=int)
    check.add_argument("--jobs", type=int, default=1, metavar="N", help="processes for several files (1)")


def _check(arguments: argparse.Namespace) -> int:
    """Run ``bothways check``, and return its exit status."""
    options = options_set(arguments, *_CHECK_OPTIONS, *SOLVE_OPTIONS)
    if arguments.jobs < 1:
        raise BothwaysError(f"--jobs must be at least 1; got {arguments.jobs}")
    is_to_folder = arguments.out is not None and (
        Path(arguments.out).is_dir() or not Path(arguments.out).suffix
    )
    if len(arguments.files) > 1 or is_to_folder:
        return _check_many(arguments, options)
    problem = load_problem(arguments.files[0], arguments)
    return run_and_report(
        partial(bw.check, problem, seed=arguments.seed, **options), arguments.files[0], arguments
    )


def _check_many(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    """Check several files, print all that do not agree and a table, and return the worst exit status."""
    from bothways._pipeline.batch import check_named
    from bothways._pipeline.workers import Workers
    from bothways._report import saved, text

    if arguments.out is not None and Path(arguments.out).suffix.lower() in (".html", ".htm", ".json", ".nc"):
        raise BothwaysError("with several files, --out names a folder")
    jobs = [(partial(load_problem, path, arguments), Path(path).name) for path in arguments.files]
    with (
        Workers(arguments.jobs) if arguments.jobs > 1 else nullcontext() as executor,
        redirect_stdout(sys.stderr),
    ):
        options = {"alpha": 0.001, **options}
        reports = check_named(jobs, seed=arguments.seed, executor=executor, out=arguments.out, **options)
    reports = [reword_report(report, arguments) for report in reports]
    outcomes = {"error" if report.error else report.verdict for report in reports}
    for path, report in zip(arguments.files, reports, strict=True):
        if report.error:
            print_error(report.error if report.error.startswith(path) else f"{path}: {report.error}")
        elif not arguments.json and report.verdict != "agree":
            print(f"{printable(path)}\n{as_text(report)}\n")
    if arguments.json:
        verdict = _worst([report.verdict for report in reports])
        documents = [
            {"file": path, **saved.as_document(report)}
            for path, report in zip(arguments.files, reports, strict=True)
        ]
        print(json.dumps({"verdict": verdict, "reports": documents}, allow_nan=False))
    else:
        print(text.closing_table(arguments.files, reports))
    return EXIT_STATUS[_worst(outcomes)]


def _worst(outcomes: Collection[str]) -> str:
    return next(outcome for outcome in _WORST_FIRST if outcome in outcomes)

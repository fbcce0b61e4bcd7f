"""The ``bothways`` command."""

import argparse
import io
import json
import multiprocessing
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

import bothways as bw
from bothways._errors import BothwaysError
from bothways._formats.draft import within
from bothways._text import printable

STATUS = {"agree": 0, "disagree": 1, "error": 2, "inconclusive": 3}
_CHECK_OPTIONS = ("alpha", "tolerance", "max_seconds", "sampler", "draws", "chains")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BothwaysError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = _parser().parse_args(argv)
        return arguments.run(arguments)
    except BothwaysError as error:
        _complain(str(error))
        return STATUS["error"]
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception:  # Python's own status for a crash is 1, which would read as "disagree".
        sys.excepthook(*sys.exc_info())
        return STATUS["error"]


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="bothways",
        description="Answer a Bayesian question exactly and by MCMC, and say whether the answers agree.",
        epilog="Exit status: 0 agree (or solved), 1 disagree, 2 bad input, 3 inconclusive.",
    )
    parser.add_argument("--version", action="version", version=f"bothways {version('bothways')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    check = commands.add_parser("check", help="solve, sample and compare")
    check.add_argument("files", nargs="+", metavar="FILE", help="model or network files")
    solve = commands.add_parser("solve", help="give the exact answer alone")
    compare = commands.add_parser("compare", help="judge saved draws against the exact answer")
    for command, run in ((check, _check), (solve, _solve), (compare, _compare)):
        command.set_defaults(run=run)
        if command is not check:
            command.add_argument("file", metavar="FILE", help="a model or network file")
        add = command.add_argument
        add("--given", action="append", default=[], metavar="NAME=STATE", help="evidence; may be repeated")
        add("--seed", type=int, help="the same seed gives the same report")
        add("--json", action="store_true", help="print JSON")
        add("--method", help="for a network: auto, enumeration or elimination")
        add("--max-bytes", type=float, help="the memory that solving a network may take (2e9)")
        add("--evidence", metavar="FILE", help="the .evid file of a UAI network")
        add("--uai-order", help="the order of a UAI file's tables: standard or agrum")
        if command is not solve:
            add("--alpha", type=float, help='the chance of any wrong "disagree" (0.001)')
            add("--tolerance", type=float, help=f"in posterior sds ({0.1 if command is check else 0.2})")
            add("--out", metavar="PATH", help="a .html, .json or .nc file; for several checks, a folder")
    compare.add_argument("saved", metavar="DRAWS", help="a netCDF file")
    check.add_argument("--max-seconds", type=float, help="for each file (110)")
    check.add_argument("--sampler", help="auto, pymc, gibbs, hmc or nutpie")
    check.add_argument("--draws", type=int, help="in each chain of the first round")
    check.add_argument("--chains", type=int)
    check.add_argument("--jobs", type=int, default=1, metavar="N", help="processes for several files (1)")
    solve.add_argument("--shortcuts", action="store_true", help="set ML and MAP beside full Bayes")
    solve.add_argument("--path", action="store_true", help="show the estimates as data accumulate")
    return parser


def _load(path: str, arguments: argparse.Namespace) -> Any:
    problem = bw.load(path, evidence=arguments.evidence, uai_order=arguments.uai_order)
    network_only = _options(arguments, "method", "max_bytes")
    if isinstance(problem, bw.LearnedNetwork) and not network_only:
        return replace(problem, predict_given={**problem.predict_given, **_given(arguments.given, problem)})
    if isinstance(problem, bw.Network):
        return problem.given(_given(arguments.given, problem))
    if arguments.given or network_only:
        raise BothwaysError(f"{path}: --given, --method and --max-bytes apply only to networks")
    return problem


def _given(settings: Sequence[str], problem: Any) -> dict[str, str]:
    evidence: dict[str, str] = {}
    for setting in settings:
        # A name or a state may itself hold an equals sign.
        splits = [(setting[:i].strip(), setting[i + 1 :].strip()) for i, c in enumerate(setting) if c == "="]
        if not splits:
            raise BothwaysError(f"--given takes NAME=STATE, not {setting!r}")
        name, state = next((split for split in splits if split[0] in problem.states), splits[0])
        if evidence.setdefault(name, state) != state:
            raise BothwaysError(f"--given sets {name} to both {evidence[name]} and {state}; keep one")
    return evidence


def _options(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _solve(arguments: argparse.Namespace) -> int:
    from bothways._report import solved

    problem = _load(arguments.file, arguments)
    with within(arguments.file):
        results = {"exact": bw.solve(problem, **_options(arguments, "method", "max_bytes"))}
        if arguments.shortcuts:
            results["shortcuts"] = bw.shortcuts(problem)
        if arguments.path:
            results["path"] = bw.estimate_path(problem)
        print(
            json.dumps(solved.as_json(**results), allow_nan=False)
            if arguments.json
            else solved.as_text(**results)
        )
    return 0


def _compare(arguments: argparse.Namespace) -> int:
    problem = _load(arguments.file, arguments)
    options = _options(arguments, "alpha", "tolerance", "method", "max_bytes")
    return _one(partial(bw.compare, problem, arguments.saved, **options), arguments.file, arguments)


def _check(arguments: argparse.Namespace) -> int:
    options = _options(arguments, *_CHECK_OPTIONS, "method", "max_bytes")
    if arguments.jobs < 1:
        raise BothwaysError(f"--jobs must be at least 1; got {arguments.jobs}")
    to_folder = arguments.out is not None and (Path(arguments.out).is_dir() or not Path(arguments.out).suffix)
    if len(arguments.files) > 1 or to_folder:
        return _many(arguments, options)
    problem = _load(arguments.files[0], arguments)
    return _one(partial(bw.check, problem, seed=arguments.seed, **options), arguments.files[0], arguments)


def _one(work: Any, path: str, arguments: argparse.Namespace) -> int:
    from bothways._report import saved
    from bothways._report.report import checked_ending

    if arguments.out is not None:
        checked_ending(arguments.out)
    with within(path):
        report = work()
    print(saved.dumps(report).rstrip() if arguments.json else report, flush=True)
    if arguments.out is not None:
        report.save(arguments.out)
    return STATUS[report.verdict]


def _many(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    from bothways._pipeline.batch import check_named
    from bothways._report import saved, text

    if arguments.out is not None and Path(arguments.out).suffix in (".html", ".json", ".nc"):
        raise BothwaysError("with several files, --out names a folder")
    jobs = [(partial(_load, path, arguments), Path(path).name) for path in arguments.files]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.jobs, spawn) if arguments.jobs > 1 else nullcontext() as executor:
        options = {"alpha": 0.001, **options}
        reports = check_named(jobs, seed=arguments.seed, executor=executor, out=arguments.out, **options)
    outcomes = {"error" if report.error else report.verdict for report in reports}
    worst = next(outcome for outcome in ("error", "disagree", "inconclusive", "agree") if outcome in outcomes)
    for path, report in zip(arguments.files, reports, strict=True):
        if report.error:
            _complain(report.error if report.error.startswith(path) else f"{path}: {report.error}")
        elif not arguments.json and report.verdict != "agree":
            print(f"{printable(path)}\n{report}\n")
    if arguments.json:
        verdict = next(
            v for v in ("disagree", "inconclusive", "agree") if any(r.verdict == v for r in reports)
        )
        listed = [{"file": path, **saved.whole(r)} for path, r in zip(arguments.files, reports, strict=True)]
        print(json.dumps({"verdict": verdict, "reports": listed}, allow_nan=False))
    else:
        print(text.closing_table(arguments.files, reports))
    return STATUS[worst]


def _complain(message: str) -> None:
    print(f"bothways: {printable(' '.join(message.splitlines()))}", file=sys.stderr)

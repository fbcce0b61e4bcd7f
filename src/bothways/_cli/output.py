"""How a command ends: what it prints and saves, and its exit status."""

import argparse
import sys
from contextlib import redirect_stdout
from typing import Any

from bothways._cli.wording import reworded
from bothways._core.atomic import refuse_unwritable
from bothways._core.text import for_stdout, printable
from bothways._formats.networks.draft import within

STATUS = {"agree": 0, "disagree": 1, "error": 2, "inconclusive": 3}


def add_verdict_flags(command: argparse.ArgumentParser, *, tolerance: float) -> None:
    add = command.add_argument
    add("--alpha", type=float, help='the chance of any wrong "disagree" (0.001)')
    add("--tolerance", type=float, help=f"in posterior sds ({tolerance})")
    add("--out", metavar="PATH", help="a .html, .json or .nc file; for several checks, a folder")


def reported(work: Any, path: str, arguments: argparse.Namespace) -> int:
    from bothways._report import saved
    from bothways._report.report import checked_ending

    if arguments.out is not None:
        checked_ending(arguments.out)
        refuse_unwritable(arguments.out)
    with within(path), redirect_stdout(sys.stderr):  # What a script prints is no part of the report.
        report = reworded(work(), arguments)
    print(saved.dumps(report).rstrip() if arguments.json else as_text(report), flush=True)
    if arguments.out is not None:
        report.save(arguments.out)
    return STATUS[report.verdict]


def as_text(report: Any) -> str:
    from bothways._report import text

    return for_stdout(text.render(report, whole_table="--json or --out"))


def complain(message: str) -> None:
    print(f"bothways: {printable(' '.join(message.splitlines()))}", file=sys.stderr)

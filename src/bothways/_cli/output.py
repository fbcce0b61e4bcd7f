"""How a command ends: what it prints and saves, and its exit status."""

import argparse
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from bothways._cli.wording import reword_report
from bothways._core.atomic import refuse_unwritable
from bothways._core.text import for_stdout, printable
from bothways._formats.errors import within

if TYPE_CHECKING:
    from bothways._report.report import Report

EXIT_STATUS = {"agree": 0, "disagree": 1, "error": 2, "inconclusive": 3}


def add_verdict_flags(command: argparse.ArgumentParser, *, tolerance: float) -> None:
    """Add the flags of every command that gives a verdict. ``tolerance`` is the default, for the help."""
    add = command.add_argument
    add("--alpha", type=float, help='the chance of any wrong "disagree" (0.001)')
    add("--tolerance", type=float, help=f"in posterior sds ({tolerance})")
    add("--out", metavar="PATH", help="a .html, .json or .nc file; for several checks, a folder")


def run_and_report(work: Callable[[], "Report"], path: str, arguments: argparse.Namespace) -> int:
    """Call ``work``, print and save its report as the flags say, and return the exit status.

    ``--out`` is checked first, so that no long run is lost. Any refusal of the work opens with ``path``.
    """
    from bothways._report import saved
    from bothways._report.report import checked_ending

    if arguments.out is not None:
        checked_ending(arguments.out)
        refuse_unwritable(arguments.out)
    with within(path), redirect_stdout(sys.stderr):  # What a script prints is no part of the report.
        report = reword_report(work(), arguments)
    print(saved.dumps(report).rstrip() if arguments.json else as_text(report), flush=True)
    if arguments.out is not None:
        report.save(arguments.out)
    return EXIT_STATUS[report.verdict]


def as_text(report: "Report") -> str:
    """Return a report as text that standard output can encode."""
    from bothways._report import text

    return for_stdout(text.render(report, whole_table="--json or --out"))


def print_error(message: str) -> None:
    """Print a message to standard error, on one line."""
    print(f"bothways: {printable(' '.join(message.splitlines()))}", file=sys.stderr)

"""The ``bothways`` command. Each subcommand has a file, with its flags and its work."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from bothways._cli import check, compare, solve
from bothways._cli.output import EXIT_STATUS, print_error
from bothways._cli.wording import with_flags
from bothways._core import stack
from bothways._core.errors import BothwaysError
from bothways._core.interrupts import interruptible
from bothways._core.text import SPELL_OUT

# A shell's exit statuses for a command that a signal ended: 128 and the signal's number.
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    """A parser that raises on bad flags, so that they are reported like any other bad input."""

    def error(self, message: str) -> NoReturn:
        raise BothwaysError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=SPELL_OUT)
    arguments = argparse.Namespace()
    try:
        arguments = _parser().parse_args(argv)
        with interruptible(), stack.without_announcement():
            return arguments.run(arguments)
    except BothwaysError as error:
        print_error(with_flags(str(error), arguments))
        return EXIT_STATUS["error"]
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception:  # Python's own status for a crash is 1, which would read as "disagree".
        sys.excepthook(*sys.exc_info())
        return EXIT_STATUS["error"]


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="bothways",
        description="Answer a Bayesian question exactly and by MCMC, and say whether the answers agree.",
        epilog="Exit status: 0 agree (or solved), 1 disagree, 2 bad input, 3 inconclusive, 130 Ctrl-C.",
    )
    parser.add_argument("--version", action="version", version=f"bothways {version('bothways')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (check, solve, compare):
        command.register(commands)
    return parser

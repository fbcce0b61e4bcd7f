"""The ``bothways`` command. Each subcommand has a file, with its flags and its work."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from bothways._cli import check, compare, solve
from bothways._cli.output import STATUS, complain
from bothways._cli.wording import with_flags
from bothways._core.errors import BothwaysError
from bothways._core.interrupts import interruptible
from bothways._core.text import SPELL_OUT


class _Parser(argparse.ArgumentParser):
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
        with interruptible():
            return arguments.run(arguments)
    except BothwaysError as error:
        complain(with_flags(str(error), arguments))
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
        epilog="Exit status: 0 agree (or solved), 1 disagree, 2 bad input, 3 inconclusive, 130 Ctrl-C.",
    )
    parser.add_argument("--version", action="version", version=f"bothways {version('bothways')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (check, solve, compare):
        command.register(commands)
    return parser

"""``bothways compare`` and ``bothways compare-draws``."""

import argparse
import re
from functools import partial
from typing import Any

import bothways as bw
from bothways._cli.output import add_verdict_flags, run_and_report
from bothways._cli.problem import SOLVE_OPTIONS, add_problem_flags, load_problem, options_set
from bothways._core.errors import BothwaysError

_DRAWS_HELP = "files of CmdStan CSV, CODA (with the index), tables with a header, netCDF, or a Zarr store"


def register(commands: "argparse._SubParsersAction[Any]") -> None:
    """Add ``compare`` and ``compare-draws``, and their flags, to the command's parser."""
    compare = commands.add_parser("compare", help="judge saved draws against the exact answer")
    compare.set_defaults(run=_compare)
    add_problem_flags(compare)
    add_verdict_flags(compare, tolerance=0.2)
    compare.add_argument("file", metavar="FILE", help="a model or network file")
    compare.add_argument("saved", metavar="DRAWS", nargs="+", help=_DRAWS_HELP)
    _add_reading_flags(compare, "the model's")
    compare.add_argument("--columns", metavar="A,B", help="the names of the columns of draws that have none")

    compare_draws = commands.add_parser(
        "compare-draws", help="judge two samplers' saved draws against each other"
    )
    compare_draws.set_defaults(run=_compare_draws)
    add_verdict_flags(compare_draws, tolerance=0.25)
    compare_draws.add_argument(
        "saved", metavar="DRAWS", nargs="+", help=f"one file of each sampler, or a's {_DRAWS_HELP}"
    )
    compare_draws.add_argument(
        "--against", metavar="DRAWS", nargs="+", help="b's files, if either side has several"
    )
    compare_draws.add_argument("--json", action="store_true", help="print JSON")
    _add_reading_flags(compare_draws, "b's")


def _add_reading_flags(command: argparse.ArgumentParser, whose: str) -> None:
    """Add the flags on how draws are read. ``whose`` says, in the help, whose names ``--name`` gives."""
    add = command.add_argument
    add("--name", action="append", metavar="OLD=NEW", help=f"{whose} name for a column; may be repeated")
    add(
        "--variable",
        action="append",
        dest="variables",
        metavar="NAME",
        help="judge only these; may be repeated",
    )
    add("--burn-in", type=float, metavar="N", help="the number or the share of each chain's draws to drop")


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords that ``compare`` and ``compare_draws`` share, from the flags."""
    names: dict[str, str] = {}
    for setting in arguments.name or ():
        old, _, new = map(str.strip, setting.partition("="))
        if not (old and new):
            raise BothwaysError(f"--name takes OLD=NEW, such as theta=p, not {setting!r}")
        if names.setdefault(old, new) != new:
            raise BothwaysError(f"--name calls {old} both {names[old]} and {new}; keep one")
    return {"names": names or None, **options_set(arguments, "alpha", "tolerance", "variables", "burn_in")}


def _compare(arguments: argparse.Namespace) -> int:
    """Run ``bothways compare``, and return its exit status."""
    options = _options(arguments) | options_set(arguments, *SOLVE_OPTIONS)
    if arguments.columns is not None:
        if arguments.name:
            raise BothwaysError("--columns names every column, so leave out --name")
        # A comma within brackets belongs to an index, as in w[0,1].
        options["names"] = [name.strip() for name in re.split(r",(?![^\[]*\])", arguments.columns)]
    problem = load_problem(arguments.file, arguments)
    return run_and_report(partial(bw.compare, problem, arguments.saved, **options), arguments.file, arguments)


def _compare_draws(arguments: argparse.Namespace) -> int:
    """Run ``bothways compare-draws``, and return its exit status."""
    if not arguments.against and len(arguments.saved) != 2:
        raise BothwaysError("give two files, or one sampler's files and then --against the other's")
    if arguments.against:
        a, b = arguments.saved, arguments.against
    else:
        a, b = arguments.saved
    return run_and_report(partial(bw.compare_draws, a, b, **_options(arguments)), "compare-draws", arguments)

"""``bothways solve``, for one problem or for each row of a table of cases."""

import argparse
import json
import sys
from typing import Any

import bothways as bw
from bothways._cli.problem import SOLVE_OPTIONS, add_problem_flags, load_problem, options_set
from bothways._cli.script import is_model
from bothways._cli.wording import with_flags
from bothways._core.errors import BothwaysError
from bothways._formats.errors import within


def register(commands: "argparse._SubParsersAction[Any]") -> None:
    """Add ``solve`` and its flags to the command's parser."""
    solve = commands.add_parser("solve", help="give the exact answer alone")
    solve.set_defaults(run=_solve)
    add_problem_flags(solve)
    add = solve.add_argument
    add("file", metavar="FILE", help="a model file, a network file, or a Python file to run")
    add("--query", action="append", metavar="NAME", help="a variable to answer for; NAME,NAME or repeat it")
    add("--cases", metavar="FILE.csv", help="answer for each row of a table of cases, as CSV")
    add("--shortcuts", action="store_true", help="set ML and MAP beside full Bayes")
    add("--path", action="store_true", help="show the estimates as data accumulate")


def _solve(arguments: argparse.Namespace) -> int:
    """Run ``bothways solve``, and return its exit status."""
    from bothways._report import solved

    problem = load_problem(arguments.file, arguments, claims=False)
    options = options_set(arguments, *SOLVE_OPTIONS)
    query = _query(problem, arguments)
    if "max_seconds" in options and not (is_model(problem) or isinstance(problem, bw.LearnedNetwork)):
        raise BothwaysError(
            f"{arguments.file}: solve takes --max-seconds only for PyMC models and learned networks"
        )
    if arguments.cases is not None:
        if arguments.shortcuts or arguments.path:
            raise BothwaysError("--shortcuts and --path do not apply to --cases")
        answers = bw.solve_cases(problem, arguments.cases, query=query, **options)
        if arguments.json:
            solved.write_cases_json(answers, sys.stdout)
        else:
            solved.write_cases_csv(_for_spreadsheet(answers), sys.stdout)
        return 0
    with within(arguments.file):
        exact = bw.solve(problem, **options)
        results = {"exact": exact if query is None else solved.Queried(exact, query)}
        if arguments.shortcuts:
            results["shortcuts"] = bw.shortcuts(problem)
        if arguments.path:
            results["path"] = bw.estimate_path(problem)
        if arguments.json:
            document = solved.as_json(**results)
            if "untested" in document:
                document["untested"] = [with_flags(cause, arguments) for cause in document["untested"]]
            print(json.dumps(document, allow_nan=False))
        else:
            print(with_flags(solved.as_text(**results), arguments))
    return 0


def _for_spreadsheet(answers: Any) -> Any:
    """Return the answers for some cases, with no label or heading that would be run as a formula."""
    from bothways._formats.tables.cases import escape_formula

    answers = answers.rename(columns=escape_formula, level=0)
    if answers.index.dtype.kind == "i":  # The cases have no labels.
        return answers
    heading = answers.index.name
    return answers.rename(index=escape_formula).rename_axis(escape_formula(heading) if heading else heading)


def _query(problem: Any, arguments: argparse.Namespace) -> list[str] | None:
    """Return the variables in ``--query``. Commas separate them, unless the text with them is one name."""
    from bothways._problems.network import known_variables

    if options_set(arguments, "query", "cases") and not isinstance(problem, bw.Network):
        raise BothwaysError(f"{arguments.file}: --query and --cases apply only to networks")
    if arguments.query is None:
        return None
    lists = (
        [text] if text in problem.states else map(str.strip, text.split(",")) for text in arguments.query
    )
    queried = dict.fromkeys(name for names in lists for name in names)
    return known_variables(problem, queried, where="--query")

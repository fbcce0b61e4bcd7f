"""A problem from a Python file, named as ``script.py`` or ``script.py:name``. The file is run."""

import re
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import bothways as bw
from bothways._core.errors import BothwaysError, listing, unknown
from bothways._formats.errors import error_at, within
from bothways._problems.bambi import is_bambi, pymc_model_of

SCRIPT = re.compile(r"(.+\.py)(?::([^/\\]*))?", re.I)
_KINDS = "PyMC model, Claim or problem"


def from_script(path: str, name: str | None, *, claims: bool) -> Any:
    """Run a script, and return the problem that it calls ``name``, or that the function so called returns.

    With no name, it is the script's only problem, or else the one called ``model``. If the command can test
    ``claims``, a Claim is preferred to the model that it is about. If not, a Claim stands for its model.
    """
    with within(path):
        if not Path(path).is_file():
            raise BothwaysError("cannot be read (there is no such file)")
        with _running(path):
            namespace = runpy.run_path(path, run_name="__bothways__")
            name = name or _default_name(namespace, path, claims)
            if name not in namespace:
                choices = _problem_names(namespace) + _function_names(namespace)
                raise unknown("name", name, choices or ["nothing"])
            problem = namespace[name]
            if callable(problem) and not _is_problem(problem):
                problem = problem()
        if not _is_problem(problem):
            raise BothwaysError(f"{name} gives no {_KINDS}, but {problem!r:.60}")
        problem = pymc_model_of(problem)
    return problem.model if isinstance(problem, bw.Claim) and not claims else problem


def is_model(value: Any) -> bool:
    """Return whether a value is a PyMC model, without importing PyMC. If nothing has, it cannot be."""
    return isinstance(value, getattr(sys.modules.get("pymc"), "Model", ()))


def _is_problem(value: Any) -> bool:
    families = tuple(family for family in bw.solve.registry if family is not object)
    return is_model(value) or is_bambi(value) or isinstance(value, (*families, bw.Claim))


def _problem_names(namespace: Mapping[str, Any]) -> list[str]:
    return [name for name, value in namespace.items() if _is_problem(value)]


def _function_names(namespace: Mapping[str, Any]) -> list[str]:
    """Return the names of the functions and classes that a script defines, and not those that it imports."""
    return [
        name
        for name, value in namespace.items()
        if callable(value) and getattr(value, "__module__", "") == namespace["__name__"]
    ]


def _default_name(namespace: Mapping[str, Any], path: str, claims: bool) -> str:
    """Return the name to use among a script's globals when the user gives none, or raise with the choices."""
    from bothways._problems.claim import validated

    names = _problem_names(namespace)
    made = [name for name in names if isinstance(namespace[name], bw.Claim)]
    if claims:
        subject_ids = {validated(namespace[name]).subject_id for name in made}
        names = [name for name in names if id(namespace[name]) not in subject_ids]
    else:
        names = [name for name in names if name not in made] or made
    if len({id(namespace[name]) for name in names}) == 1:
        return names[0]
    if "model" in (names or _function_names(namespace)):
        return "model"
    if names:
        raise BothwaysError(f"holds {listing(names)}; choose one, as in {path}:{names[0]}")
    advice = 'make one outside any function and `if __name__ == "__main__"`'
    if functions := _function_names(namespace):
        advice += f", or name a function that returns one ({listing(functions)}), as in {path}:{functions[0]}"
    raise BothwaysError(f"holds no {_KINDS}; {advice}")


@contextmanager
def _running(path: str) -> Iterator[None]:
    """Set the scene for a script, and turn whatever it raises into an error at its line.

    The script can import its neighbours. It sees none of our flags, and prints to standard error.
    """
    folder = Path(path).resolve().parent
    argv = sys.argv
    already_imported = set(sys.modules)
    sys.path.insert(0, str(folder))
    sys.argv = [path]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:  # The file's own exit status would read as a verdict.
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        line = lines[-1] if lines else None
        cause = error if isinstance(error, BothwaysError) else f"{type(error).__name__}: {error}"
        raise error_at(line or 0, cause) from None
    finally:
        sys.argv = argv
        # The next file may have other neighbours of the same names.
        for module in set(sys.modules) - already_imported:
            package = module.partition(".")[0]
            if package not in already_imported and _is_in_folder(package, folder):
                del sys.modules[module]


def _is_in_folder(package: str, folder: Path) -> bool:
    return (folder / f"{package}.py").exists() or (folder / package / "__init__.py").exists()

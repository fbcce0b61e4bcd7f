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
from bothways._formats.networks.draft import fault, within
from bothways._problems.bambi import is_bambi, pymc_model_of

SCRIPT = re.compile(r"(.+\.py)(?::([^/\\]*))?", re.I)
_KINDS = "PyMC model, Claim or problem"


def from_script(path: str, name: str | None, *, claims: bool) -> Any:
    """The object of that name, or what it returns. With no name: the only one, or the one called ``model``.

    If ``claims`` can be tested, a Claim comes before the model that it is about. If not, it stands for it.
    """
    with within(path):
        if not Path(path).is_file():
            raise BothwaysError("cannot be read (there is no such file)")
        with _running(path):
            found = runpy.run_path(path, run_name="__bothways__")
            name = name or _chosen(found, path, claims)
            if name not in found:
                raise unknown("name", name, _candidates(found) + _functions(found) or ["nothing"])
            problem = found[name]
            problem = problem() if callable(problem) and not _is_problem(problem) else problem
        if not _is_problem(problem):
            raise BothwaysError(f"{name} gives no {_KINDS}, but {problem!r:.60}")
        problem = pymc_model_of(problem)
    return problem.model if isinstance(problem, bw.Claim) and not claims else problem


def is_model(value: Any) -> bool:
    """Whether it is a PyMC model. If nothing has imported PyMC, it is not."""
    return isinstance(value, getattr(sys.modules.get("pymc"), "Model", ()))


def _is_problem(value: Any) -> bool:
    families = tuple(family for family in bw.solve.registry if family is not object)
    return is_model(value) or is_bambi(value) or isinstance(value, (*families, bw.Claim))


def _candidates(found: Mapping[str, Any]) -> list[str]:
    return [name for name, value in found.items() if _is_problem(value)]


def _functions(found: Mapping[str, Any]) -> list[str]:
    return [n for n, f in found.items() if callable(f) and getattr(f, "__module__", "") == found["__name__"]]


def _chosen(found: Mapping[str, Any], path: str, claims: bool) -> str:
    from bothways._problems.claim import validated

    names = _candidates(found)
    made = [name for name in names if isinstance(found[name], bw.Claim)]
    if claims:
        subject_ids = {validated(found[name]).subject_id for name in made}
        names = [name for name in names if id(found[name]) not in subject_ids]
    else:
        names = [name for name in names if name not in made] or made
    if len({id(found[name]) for name in names}) == 1:
        return names[0]
    if "model" in (names or _functions(found)):
        return "model"
    if names:
        raise BothwaysError(f"holds {listing(names)}; choose one, as in {path}:{names[0]}")
    advice = 'make one outside any function and `if __name__ == "__main__"`'
    if functions := _functions(found):
        advice += f", or name a function that returns one ({listing(functions)}), as in {path}:{functions[0]}"
    raise BothwaysError(f"holds no {_KINDS}; {advice}")


@contextmanager
def _running(path: str) -> Iterator[None]:
    """Let a file import its neighbours. It sees none of our flags, and prints to standard error."""
    folder, argv, before = Path(path).resolve().parent, sys.argv, set(sys.modules)
    sys.path.insert(0, str(folder))
    sys.argv = [path]
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:  # The file's own exit status would read as a verdict.
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        cause = error if isinstance(error, BothwaysError) else f"{type(error).__name__}: {error}"
        raise fault((lines and lines[-1]) or 0, cause) from None
    finally:
        sys.argv = argv
        # The next file may have other neighbours of the same names.
        for module in set(sys.modules) - before:
            top = module.partition(".")[0]
            if top not in before and (
                (folder / f"{top}.py").exists() or (folder / top / "__init__.py").exists()
            ):
                del sys.modules[module]

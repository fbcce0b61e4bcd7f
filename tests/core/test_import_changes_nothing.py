"""Importing every module of bothways leaves PyMC and PyTensor as they were.

The test runs this file as a script, so that bothways is first imported after the libraries are recorded.
"""

import importlib
import json
import logging
import pkgutil
import subprocess
import sys
import warnings
from pathlib import Path
from types import ModuleType

import pytest

LIBRARIES = ("pymc", "pytensor")


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("bothways")


def rewrites(database, path):
    """Return the members of each name and tag in a database of rewrites, and in those inside it."""
    state = {(path, tag): list(members) for tag, members in database.__db__.items()}
    for name in database._names:
        for member in database.__db__[name]:
            if hasattr(member, "__db__"):
                state |= rewrites(member, f"{path}/{name}")
    return state


def library_state():
    """Return a list of objects for each attribute, registry, database and setting of the libraries."""
    import pytensor

    state = {}
    modules = {name: m for name, m in sys.modules.items() if m and name.partition(".")[0] in LIBRARIES}
    for module_name, module in modules.items():
        for name, value in list(vars(module).items()):
            if name.startswith("__") or isinstance(value, ModuleType):
                continue
            path = f"{module_name}.{name}"
            state[path, "value"] = [value]
            if isinstance(value, type):
                state |= {(path, f".{key}"): [member] for key, member in vars(value).items()}
            elif isinstance(value, list):
                state[path, "items"] = [item for item in value if not is_ours(item)]
            elif hasattr(type(value), "query") and hasattr(value, "__db__"):
                state |= rewrites(value, path)
            elif callable(value) and hasattr(value, "dispatch") and hasattr(value, "registry"):
                registered = [pair for pair in value.registry.items() if not is_ours(pair[0])]
                state[path, "registry"] = [item for pair in registered for item in pair]
    for flag in pytensor.config._config_var_dict:
        if flag != "blas__ldflags":  # Reading it calls a compiler.
            state["config", flag] = [sys.intern(repr(getattr(pytensor.config, flag)))]
    for name in ["", *logging.root.manager.loggerDict]:
        if name.partition(".")[0] in ("", *LIBRARIES):
            logger = logging.getLogger(name)
            state["logger", name] = [logger.level, logger.propagate, *logger.handlers, *logger.filters]
    state["warnings", "filters"] = list(warnings.filters)
    return state


def changes(before, after):
    def identities(state, key):
        return list(map(id, state.get(key, [])))

    keys = before.keys() | after.keys()
    return sorted(str(key) for key in keys if identities(before, key) != identities(after, key))


def import_bothways():
    import bothways

    for module in pkgutil.walk_packages(bothways.__path__, "bothways."):
        if module.name != "bothways.__main__":
            importlib.import_module(module.name)


def run_script(*arguments, given=""):
    run = subprocess.run(
        [sys.executable, Path(__file__), *arguments], input=given, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.mark.slow
def test_importing_every_module_changes_nothing_in_pymc_or_pytensor():
    # The libraries register their own rules as their modules load, so those are loaded beforehand.
    modules = run_script("list")
    on_import, planted = json.loads(run_script("compare", given=modules))
    assert on_import == []
    for planted_change in ("_logprob', 'registry", "planted_rewrite", ".planted", "'floatX", "'filters"):
        assert any(planted_change in change for change in planted), planted_change


def plant_changes():
    """Make one change of each kind, to show that it would be seen."""
    import pymc as pm
    import pytensor
    from pymc.logprob.abstract import _logprob
    from pytensor.graph import node_rewriter

    _logprob.register(pm.Normal.rv_type, lambda *args: None)
    pytensor.compile.optdb["canonicalize"].register("planted_rewrite", node_rewriter(None)(lambda *_: None))
    pm.Model.planted = True
    pytensor.config.floatX = "float32"
    warnings.filterwarnings("ignore", "planted")


def main(job):
    if job == "list":
        import_bothways()
        return [name for name in sys.modules if not name.startswith(("bothways", "__"))]
    for name in json.load(sys.stdin):
        if name.partition(".")[0] in (
            *LIBRARIES,
            "scipy",
            "arviz",
            "numba",
            "xarray",
            "pandas",
            "matplotlib",
            "networkx",
        ):
            importlib.import_module(name)
    library_state()  # Reading a setting for the first time may itself load something.
    before = library_state()
    import_bothways()
    on_import = changes(before, library_state())
    plant_changes()
    return on_import, changes(before, library_state())


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))

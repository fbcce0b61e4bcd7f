"""Only ``_core/internals.py`` reaches into PyMC, PyTensor and SciPy, and no import adds a step method."""

import ast
import pickle
import subprocess
import sys
from pathlib import Path

import cloudpickle

import bothways as bw


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_module_imports_a_private_name_of_a_library():
    names = {name for path in Path(bw.__file__).parent.rglob("*.py") for name in imported_names(path)}
    from_libraries = [name for name in names if name.startswith(("pymc.", "pytensor.", "scipy."))]
    assert "scipy.stats" in from_libraries
    assert [name for name in from_libraries if "._" in name] == []


UNPICKLING = """
import pickle, sys
import pymc as pm
from pymc.step_methods import STEP_METHODS

before = list(STEP_METHODS)
import bothways._sampled.network.step
assert STEP_METHODS == before

from bothways._core import internals
model = pickle.load(sys.stdin.buffer)
with model:
    print(type(internals.default_step(model, model.initial_point())).__name__)
"""


def test_pymc_is_offered_the_blocked_step_only_once_a_model_needs_it():
    network = bw.Network(
        states={"Rain": ["yes", "no"], "Wet": ["yes", "no"]},
        parents={"Wet": ["Rain"]},
        tables={"Rain": [0.2, 0.8], "Wet": [[1.0, 0.0], [0.1, 0.9]]},
    )
    model = cloudpickle.dumps(bw.build_model(network), pickle.HIGHEST_PROTOCOL)
    run = subprocess.run([sys.executable, "-c", UNPICKLING], input=model, capture_output=True)
    assert run.stdout.split() == [b"BlockedGibbs"], run.stderr.decode()

"""Lets a benchmark import the models and faults in ``tests/specimens``, by the names that the tests use."""

from pathlib import Path

__path__ = [str(Path(__file__).parents[1] / "tests" / "specimens")]

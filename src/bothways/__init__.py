"""Answer a Bayesian question twice, exactly and by MCMC, and say whether the answers agree.

The names in ``__all__`` are the public interface. Each is imported on first use, so that
``solve`` never loads PyMC, ArviZ or matplotlib.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "BothwaysError": "_errors",
    "ImpossibleEvidence": "_errors",
    "TooLarge": "_errors",
    "Network": "_problems.network",
    "load": "_formats.files",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bothways' has no attribute {name!r}")
    return getattr(import_module(f"bothways.{_HOMES[name]}"), name)

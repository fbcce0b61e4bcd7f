"""What a problem's description needs to know of a PyMC model. None of it imports PyMC."""

from typing import Any


def is_model(problem: object) -> bool:
    """Return whether an object is a ``pm.Model``."""
    return hasattr(problem, "named_vars") and hasattr(problem, "free_RVs")


def observed_names(model: Any) -> list[str]:
    """Return the names of a model's observed variables, each once.

    PyMC 5 lists an observed variable again after it has drawn from the posterior predictive.
    """
    return list(dict.fromkeys(variable.name for variable in model.observed_RVs))

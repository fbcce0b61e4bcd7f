"""Bambi models, read as the PyMC models that they stand for. Bambi itself is never imported."""

from typing import Any


def pymc_model_of(obj: Any) -> Any:
    """Return the PyMC model of a Bambi model, and anything else unchanged."""
    if not any(kind.__module__.startswith("bambi.") and kind.__name__ == "Model" for kind in type(obj).__mro__):
        return obj
    if not obj.built:
        obj.build()
    return obj.backend.model

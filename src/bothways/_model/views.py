"""Views of a user's PyMC model, which differ from it in a few attributes. The model is never changed."""

from typing import Any

import pymc as pm

from bothways._core import internals


def view_of(model: pm.Model, **attributes: Any) -> pm.Model:
    """Return a model that shares its variables and data with another, but for some attributes."""
    view = object.__new__(type(model))
    vars(view).update(internals.model_attributes(model), **attributes)
    return view


def without_repeats(model: pm.Model) -> pm.Model:
    """Return a model that lists each observed variable once.

    PyMC 5 lists them again when it draws from the posterior predictive, and can then no longer sample.
    """
    observed = list(dict.fromkeys(model.observed_RVs))
    return model if len(observed) == len(model.observed_RVs) else view_of(model, observed_RVs=observed)

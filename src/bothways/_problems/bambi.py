"""Bambi models, read as the PyMC models that they stand for. Bambi itself is never imported.

Bambi centres its predictors, samples, and then subtracts ``mean(X) @ coefficients`` from each intercept. So
the ``Intercept`` of ``model.backend.model`` is not the one that ``fit`` returns.
"""

from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError

# For each intercept, the column means of each term beside it.
InterceptCentres = dict[str, dict[str, np.ndarray]]


def is_bambi(obj: Any) -> bool:
    """Return whether an object is a ``bambi.Model``."""
    return any(
        kind.__module__.partition(".")[0] == "bambi" and kind.__name__ == "Model"
        for kind in type(obj).__mro__
    )


def pymc_model_of(obj: Any) -> Any:
    """Return a Bambi model as a PyMC model of the variables that ``fit`` returns, and all else unchanged.

    A Bambi model that is not yet built gets built, as ``fit`` would do.
    """
    if not is_bambi(obj):
        return obj
    # It needs PyMC, which solving a built-in problem must not import.
    from bothways._model.uncentring import as_reported

    if not getattr(obj, "built", True):
        obj.build()
    try:
        model, centres = obj.backend.model, _intercept_centres(obj)
    except (AttributeError, KeyError) as error:
        raise BothwaysError(
            f"cannot tell how this version of Bambi shifts its intercepts ({error}); "
            "give its PyMC model, with draws that pm.sample made of that"
        ) from None
    return as_reported(model, centres)


def _intercept_centres(bambi_model: Any) -> InterceptCentres:
    """Return the column means by which ``fit`` shifts the intercept of each parameter that has a formula.

    It is a ``KeyError`` if an intercept or a term is not a free variable of the PyMC model.
    """
    centres: InterceptCentres = {}
    if not bambi_model.center_predictors:
        return centres
    for built in bambi_model.backend.distributional_components.values():
        intercept = built.component.intercept_term
        terms = built.component.common_terms.values()
        if intercept and terms:
            widths = [np.column_stack([term.data]).shape[1] for term in terms]
            means = np.split(built.design_matrix_without_intercept.mean(axis=0), np.cumsum(widths)[:-1])
            centres[_reported_name(intercept)] = dict(zip(map(_reported_name, terms), means, strict=True))
    free_names = {variable.name for variable in bambi_model.backend.model.free_RVs}
    if missing := set(centres).union(*centres.values()) - free_names:
        raise KeyError(missing.pop())
    return centres


def _reported_name(term: Any) -> str:
    return term.alias or term.name

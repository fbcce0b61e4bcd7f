"""Posteriors that have a name, as frozen SciPy laws and in words."""

from typing import Any

import numpy as np

from bothways._exact.graph.posterior.laws.law import PosteriorLaw
from bothways._exact.graph.posterior.laws.mixture import Mixture

MAX_SHOWN = 4  # Of the elements of a parameter.


def frozen(law: PosteriorLaw) -> Any:
    """Return a mixture of one component, or of one repeated, as SciPy's law. Any other stays as it is."""
    named = law.single_component() if isinstance(law, Mixture) else None
    return law if named is None else named


def described(law: Any, *, dirichlet: bool = False) -> str:
    """Return a frozen SciPy law of a conjugate family in words, or nothing for any other law.

    With ``dirichlet``, beta laws are the marginals of one Dirichlet law.

    >>> from scipy import stats
    >>> described(stats.gamma(9, scale=1 / 6))
    'Gamma(shape 9, rate 6)'
    """
    if isinstance(law, PosteriorLaw):
        return ""
    names = [*(law.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    arguments = {"loc": 0, "scale": 1} | dict(zip(names, law.args, strict=False)) | law.kwds
    location, scale = arguments["loc"], arguments["scale"]
    match law.dist.name:
        case "norm":
            return _call("Normal", mean=location, sd=scale)
        case "t":
            return _call("StudentT", df=arguments["df"], location=location, scale=scale)
        case "gamma":
            return _call("Gamma", shape=arguments["a"], rate=1 / np.asarray(scale))
        case "invgamma":
            return _call("InverseGamma", shape=arguments["a"], scale=scale)
        case "beta" if dirichlet:
            return f"Dirichlet({_numbers(arguments['a'])})"
        case "beta":
            return _call("Beta", alpha=arguments["a"], beta=arguments["b"])
    return ""


def _call(name: str, **parameters: Any) -> str:
    return f"{name}({', '.join(f'{key} {_numbers(value)}' for key, value in parameters.items())})"


def _numbers(values: Any) -> str:
    shown = [f"{value:.6g}" for value in np.ravel(values)[:MAX_SHOWN]]
    if np.ndim(values) == 0:
        return shown[0]
    if np.size(values) > MAX_SHOWN:
        shown.append("...")
    return f"[{', '.join(shown)}]"

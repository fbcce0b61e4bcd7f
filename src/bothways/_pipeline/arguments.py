"""Checking the arguments that several public functions share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from bothways._core.errors import BothwaysError, listing, unknown
from bothways._exact.network.solution import check_network_options
from bothways._problems import values


def checked_limits(alpha: Any, tolerance: Any) -> dict[str, Any]:
    """Return ``alpha`` and ``tolerance`` as numbers, under those names."""
    return {"alpha": values.fraction("alpha", alpha), "tolerance": values.scale("tolerance", tolerance)}


def solve_options(method: str | None, max_bytes: float | None) -> dict[str, object]:
    """Return those options of ``solve`` that the user gave.

    They are checked here, since a claim can do without ``solve``.
    """
    check_network_options("auto" if method is None else method, math.inf if max_bytes is None else max_bytes)
    return {key: value for key, value in (("method", method), ("max_bytes", max_bytes)) if value is not None}


def chosen_variables(variables: Any, known: Sequence[str]) -> list[str]:
    """Return the names that ``variables=`` gives, each once. None stands for all that are known."""
    if variables is None:
        variables = known
    elif isinstance(variables, str):
        variables = [variables]
    chosen = list(dict.fromkeys(variables)) if isinstance(variables, Iterable) else []
    if not chosen:
        raise BothwaysError(f"variables must list at least one name, from {listing(known)}")
    for name in chosen:
        if name not in known:
            raise unknown("variable", name, known, where="variables")
    return chosen

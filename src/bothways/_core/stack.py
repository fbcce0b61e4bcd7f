"""What differs between PyMC 5 with ArviZ 0.23 and PyMC 6 with ArviZ 1, and the warnings to silence."""

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

OLD_ARVIZ = version("arviz").startswith("0.")
OLD_PYMC = version("pymc").startswith("5.")

# ArviZ 0.23 announces its successor on import, and PyMC 5 imports it.
_ANNOUNCEMENT = r"\s*ArviZ is undergoing a major refactor"

# What the libraries say that a report says better, or that is about our use of them and not the user's.
_CHATTER = [
    ("ignore", re.compile(message), category, re.compile(module), 0)
    for message, category, module in (
        (_ANNOUNCEMENT, FutureWarning, ""),
        (r"More chains \(\d+\) than draws", UserWarning, ""),
        (
            r"All-NaN|Mean of empty slice|Degrees of freedom <= 0",
            RuntimeWarning,
            "arviz|bothways|numpy|xarray",
        ),
        (r"(An i|I)ll-conditioned matrix", RuntimeWarning, "pytensor|scipy"),
        (r"Numba will use object mode|Loop fusion failed|PyTensor could not link to a BLAS", UserWarning, ""),
        (r"The optimizer did not converge", UserWarning, "pymc"),
        (r"Glyph \d+ .*missing from", UserWarning, ""),
    )
]
_LOGGERS = ("pymc.sampling.mcmc", "pymc.stats.convergence", "pymc.tuning.starting", "arviz_stats.validate")


@contextmanager
def quietly() -> Iterator[None]:
    """Silence the libraries' known chatter, and NumPy's floating-point warnings. All else is heard.

    Each call adds filters and takes the same ones away, so threads need not take turns.
    """
    thread = threading.get_ident()
    filters = warnings.filters

    def is_from_another_thread(record: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    filters[:0] = _CHATTER  # type: ignore[index]
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(is_from_another_thread)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(is_from_another_thread)
        for entry in _CHATTER:
            with suppress(ValueError):  # The filters were reset meanwhile.
                filters.remove(entry)  # type: ignore[attr-defined]


@contextmanager
def without_announcement() -> Iterator[None]:
    """Silence only ArviZ's announcement, for a program that owns its process and its warning filters."""
    with warnings.catch_warnings():
        ignore_announcement()
        yield


def ignore_announcement() -> None:
    """Silence ArviZ's announcement for good, in a process of our own."""
    warnings.filterwarnings("ignore", _ANNOUNCEMENT, FutureWarning)


def arviz() -> Any:
    """Return the ``arviz`` module, imported quietly."""
    with quietly():
        return import_module("arviz")


def diagnostic(function: str, values: np.ndarray, method: str) -> np.ndarray:
    """Return ArviZ's ``ess`` or ``rhat`` for each quantity, given (quantity, chain, draw) values."""
    compute = getattr(arviz(), function)
    with quietly():
        if OLD_ARVIZ:
            return np.array([compute(row, method=method) for row in values])
        # A Dataset would stay alive, through its accessor, until the next collection.
        return compute(values, method=method, chain_axis=1, draw_axis=2)


class SummaryStyle(NamedTuple):
    """What ArviZ's ``summary`` shows, under the user's ``rcParams``."""

    is_hdi: bool
    probability: float  # Of the interval.
    ends: tuple[str, str]  # The names of the interval's columns.
    tail: float  # The tail ESS is that of this quantile and its mirror image.
    diagnostics: tuple[str, ...]  # The names of the other columns, in order.


def summary_style() -> SummaryStyle:
    """Return the interval and the columns that the installed ArviZ's ``summary`` would show."""
    settings = arviz().rcParams
    probability = settings["stats.ci_prob"]
    mixing = ("ess_bulk", "ess_tail", "r_hat")
    errors = ("mcse_mean", "mcse_sd")
    if OLD_ARVIZ:
        ends = f"hdi_{50 * (1 - probability):g}%", f"hdi_{50 * (1 + probability):g}%"
        return SummaryStyle(True, probability, ends, 0.05, errors + mixing)
    kind = settings["stats.ci_kind"]
    ends = f"{kind}{int(100 * probability)}_lb", f"{kind}{int(100 * probability)}_ub"
    return SummaryStyle(kind == "hdi", probability, ends, 1 - probability, mixing + errors)


def if_else_class() -> type:
    """Return the class of PyTensor's lazy conditional, which moved in PyTensor 3."""
    try:
        return import_module("pytensor.conditional.op").IfElse
    except ImportError:
        return import_module("pytensor.ifelse").IfElse

"""Families that are built from SciPy's: truncated, censored and mixed. They know nothing of models."""

from bothways._exact.compound.families import (
    Atom,
    Censored,
    Compound,
    LawFamily,
    Mixed,
    ScipyFamily,
    Truncated,
    is_discrete,
    methods_of,
)
from bothways._exact.compound.windows import can_be_cut, log_mass

__all__ = [
    "Atom",
    "Censored",
    "Compound",
    "LawFamily",
    "Mixed",
    "ScipyFamily",
    "Truncated",
    "can_be_cut",
    "is_discrete",
    "log_mass",
    "methods_of",
]

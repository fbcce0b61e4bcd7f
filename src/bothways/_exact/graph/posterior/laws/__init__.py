"""Marginal posteriors that have no name. They hold plain arrays, and behave as frozen SciPy laws do.

A ``FiniteLaw`` lists separate values. A ``Mixture`` has a named law at each weighted point. ``Sliced`` is the
law of a function of a grid's points, and ``LatticeMixture`` is a mixture that is sliced where it must be.
``Stacked`` is a mixture of sliced laws. A ``Histogram`` is made of weighted draws.
"""

from bothways._exact.graph.posterior.laws.comparison import Changes, changes
from bothways._exact.graph.posterior.laws.histogram import Histogram
from bothways._exact.graph.posterior.laws.law import PosteriorLaw, pooled
from bothways._exact.graph.posterior.laws.lines import Lines
from bothways._exact.graph.posterior.laws.mixture import Mixture, component_moments
from bothways._exact.graph.posterior.laws.naming import described, frozen
from bothways._exact.graph.posterior.laws.sliced import LatticeMixture, Sliced
from bothways._exact.graph.posterior.laws.stacked import Stacked
from bothways._exact.graph.posterior.laws.table import FiniteLaw

__all__ = [
    "Changes",
    "FiniteLaw",
    "Histogram",
    "LatticeMixture",
    "Lines",
    "Mixture",
    "PosteriorLaw",
    "Sliced",
    "Stacked",
    "changes",
    "component_moments",
    "described",
    "frozen",
    "pooled",
]

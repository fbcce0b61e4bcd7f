"""Integrate out independent beta, Dirichlet, gamma and inverse gamma elements.

Each has a log density that is linear in a few statistics, such as log x and x. If the other factors are
proved to be linear in the same ones, the posterior is in the same family, and their coefficients add to its
parameters.

- ``families`` holds the formulas.
- ``members`` chooses the variables, with the proofs of ``expr.forms``.
- ``coefficients`` reads what the factors add.
- ``conditional`` and ``step`` are the two halves of the protocol.

Reference: Diaconis and Ylvisaker, "Conjugate priors for exponential families" (1979).
"""

from bothways._exact.graph.methods.conjugate.step import match

__all__ = ["match"]

"""Quadrature over many small groups that are independent of one another, given the variables that remain.

The integral is then a product of integrals in one to three dimensions. All are found at once, along the axis
of the probes, and each on a rule that is centred and scaled for it.

- ``members`` chooses the variables, and finds whether their log density is smooth and concave.
- ``density`` evaluates each group's log density, and ``peaks`` finds its mode and width.
- ``grid`` is the trapezoid rule, for a density that is proved to have one smooth peak.
- ``panels`` takes any other density of one coordinate, after ``survey`` has found its modes and cuts.
- ``conditional`` and ``step`` are the two halves of the protocol.

Reference: Pinheiro and Bates, "Approximations to the log-likelihood function in the nonlinear mixed-effects
model" (1995), Journal of Computational and Graphical Statistics 4(1).
"""

from bothways._exact.graph.methods.grouped.step import match

__all__ = ["match"]

"""Integrate out the variables in which the log density is quadratic, given the others.

With precision P and mode m, the integral over n of them is p(m) (2π)^(n/2) / √det P. The form is proved from
the graph, so it does not matter how the model is written. The density at m is the model's own.

- ``proof`` chooses the variables.
- ``quadratic`` and ``jacobian`` read the quadratic as weighted products of linear parts.
- ``system`` finds its mode, with a factor of the precision from ``dense`` or ``banded``.
- ``conditional`` and ``step`` are the two halves of the protocol.
- ``homogeneity`` proves how the answer depends on a scale, so that a conjugate step can follow.
"""

from bothways._exact.graph.methods.gaussian.step import match

__all__ = ["match"]

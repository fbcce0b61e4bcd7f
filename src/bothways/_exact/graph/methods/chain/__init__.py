"""A grid filter for a vector whose elements meet only their neighbours, given the variables that remain.

The log density is a sum of *singles*, each of one element, and *links*, each of two neighbours. With an even
grid for each element, the trapezoid rule over the whole vector is a product of matrices.

- ``terms`` proves that form, and ``density`` evaluates it.
- ``guide`` finds the likeliest path and the normal law that fits there, and ``rivals`` any other peaks.
- ``windows`` lays the grids, and mends them until the filter finds their error small.
- ``recursions`` has the compiled loops along the chain.
- ``conditional`` and ``step`` are the two halves of the protocol.

Reference: Kitagawa, "Non-Gaussian state-space modeling of nonstationary time series" (1987), Journal of the
American Statistical Association 82(400).
"""

from bothways._exact.graph.methods.chain.step import match

__all__ = ["match"]

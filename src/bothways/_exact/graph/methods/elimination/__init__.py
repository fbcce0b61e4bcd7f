"""Discrete variables, summed out element by element, at all the points at once.

Each factor is evaluated as a table over the few elements on which each of its own elements depends
(``tables``). Summing element x out of the tables that mention it leaves a message on its neighbours s, and a
conditional law:

    m(s) = Σ_x Π table(x, s),        P(x | s) = Π table(x, s) / m(s).

The last messages give the integral. The conditionals multiply to the posterior, so a pass back through them
gives marginals and draws (``conditional``). ``tree`` chooses the order, ``stages`` stacks the elements that
can be summed together, and ``forward`` sums them. ``totals`` finds the law of a sum of many elements, and
``step`` offers all this to the planner.

Reference: Dechter, "Bucket elimination: a unifying framework for reasoning" (1999).
"""

from bothways._exact.graph.methods.elimination.step import match

__all__ = ["match"]

"""Proofs that a node is a monomial in some sources, or is linear in a few statistics of them.

A *source* is a node whose elements lie in an open set: the positive numbers, the unit interval or a
simplex. The ``Prover`` gives each node a ``Form`` from those of its arguments, by abstract interpretation.
A form holds on the whole of that set, for any values of the other inputs, and no number is ever tried.

A "blockwise" node has a form only if its ``detail.form`` is a ``ProofRule``.

Reference: Hoffman, Johnson and Tran, "Autoconj: recognizing and exploiting conjugacy without a
domain-specific language" (2018), which does the same job by rewriting.
"""

from bothways._exact.graph.expr.forms.facts import CONSTANT, UNKNOWN, Domain, Form, Log, Statistic
from bothways._exact.graph.expr.forms.prover import ProofRule, Prover

__all__ = ["CONSTANT", "UNKNOWN", "Domain", "Form", "Log", "ProofRule", "Prover", "Statistic"]

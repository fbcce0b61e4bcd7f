"""Proofs about the shape of a log density: which of its conditions always hold, and whether it is concave.

Concavity follows the composition rules of Grant, Boyd and Ye, "Disciplined convex programming" (2006).
"""

from collections.abc import Collection, Sequence
from enum import Flag, auto
from functools import reduce
from operator import and_

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import MOVES, Node
from bothways._exact.graph.model.factor_graph import FactorGraph

_SUMS = (*MOVES, "add", "sum", "scatter")
# Of finite arguments, the first are positive and the second finite. The third keep a positive sign.
_POSITIVE = ("exp", "softplus", "sigmoid", "erfc")
_FINITE = (*_SUMS, *_POSITIVE, "sub", "neg", "mul", "sqr", "matmul", "log_ndtr", "tanh", "abs")
_KEEPING_SIGN = (*MOVES, "add", "sum", "mul", "truediv", "reciprocal", "sqr", "sqrt")
# A choice between two values of one of these needs it computed only once.
_SHARED = ("neg", "softplus", "log_ndtr", "log", "exp")


class Curvature(Flag):
    UNKNOWN = 0
    CONVEX = auto()
    CONCAVE = auto()
    AFFINE = CONVEX | CONCAVE

    def __neg__(self) -> "Curvature":
        return self if self in (Curvature.UNKNOWN, Curvature.AFFINE) else self ^ Curvature.AFFINE


class Signs:
    """What is proved of the nodes that some outputs are computed from, in exact arithmetic."""

    def __init__(self, outputs: Sequence[Node], graph: FactorGraph) -> None:
        open_below = [v for v in graph.original.variables if v.is_transformed and (v.support.low >= 0).all()]
        self.finite = {variable.value for variable in graph.original.variables}
        self.positive = {variable.value for variable in open_below}
        self.below_one = {variable.value for variable in open_below if (variable.support.high <= 1).all()}
        for node in nodes.ancestors(outputs):
            facts = self._facts(node)
            for holds, known in zip(facts, (self.finite, self.positive, self.below_one), strict=True):
                if holds:
                    known.add(node)

    def _facts(self, node: Node) -> tuple[bool, bool, bool]:
        """Return whether a node is finite, whether it is also positive, and whether it is under 1."""
        kind, args = node.kind, node.args
        if not node.inputs:
            is_finite = bool(np.isfinite(node.value).all())
            return is_finite, is_finite and (node.value > 0).all(), (node.value < 1).all()
        has_finite, has_positive = self.finite.issuperset(args), self.positive.issuperset(args)
        is_complement = kind == "sub" and args[0].equals(1) and args[1] in self.below_one and has_finite
        is_positive = (kind in _POSITIVE and has_finite) or (kind in _KEEPING_SIGN and has_positive)
        is_finite = kind == "input" or (kind in _FINITE and has_finite) or (kind == "log" and has_positive)
        is_finite |= kind == "truediv" and has_finite and args[1] in self.positive
        is_below_one = kind == "sigmoid" or (kind in MOVES and self.below_one.issuperset(args))
        is_below_one |= kind == "mul" and len(args) == 2 and args[0].equals(0.5) and args[1].kind == "erfc"
        return is_finite or is_positive, is_positive or is_complement, is_below_one and has_finite

    def decide(self, condition: Node) -> bool | None:
        """Return the truth value that every element of a condition always has, if that is proved."""
        kind, args = condition.kind, condition.args
        if not condition.inputs:
            return True if condition.value.all() else None if condition.value.any() else False
        if kind in (*MOVES, "all", "and", "or") and all(arg.is_integer for arg in args):
            truths = {self.decide(arg) for arg in args}
            deciding = {"and": False, "or": True}.get(kind)
            if deciding is not None and deciding in truths:
                return deciding
            return truths.pop() if len(truths) == 1 else None
        if kind not in ("eq", *nodes.COMPARISONS):
            return None
        if args[1].equals(-np.inf) and args[0] in self.finite:
            return kind in ("gt", "ge")
        if args[1].equals(0) and args[0] in self.positive:
            return kind in ("gt", "ge")
        return kind in ("lt", "le") if args[1].equals(1) and args[0] in self.below_one else None


def simplified(outputs: Sequence[Node], graph: FactorGraph, inputs: Collection[Node] = ()) -> list[Node]:
    """Return log densities without the conditions that always hold, and with each check made by element.

    A logarithm cancels an exponential of any of the ``inputs``, which could overflow.
    """
    signs, values = Signs(outputs, graph), {variable.value for variable in graph.original.variables}
    copies: dict[Node, Node] = {}
    for node in nodes.ancestors(outputs, values):
        args = [copies.get(arg, arg) for arg in node.args]
        is_choice = node.kind == "switch" or (node.kind == "check" and args[2].equals(-np.inf))
        if node in values:
            continue
        if is_choice and (truth := signs.decide(node.args[0])) is not None:
            copies[node] = nodes.broadcast(args[1 if truth else 2], node.shape)
        elif is_choice:
            copies[node] = args[1] if node.kind == "check" else _switch(*args)
            for condition in _conjuncts(args[0], node.shape) if node.kind == "check" else ():
                copies[node] = nodes.elementwise("switch", condition, copies[node], args[2])
        elif node.kind == "log" and not node.inputs.isdisjoint(inputs) and (exponent := _exponent(args[0])):
            copies[node] = exponent
        elif args != list(node.args):
            copies[node] = nodes.with_args(node, args)
    return [copies.get(output, output) for output in outputs]


def _exponent(node: Node) -> Node | None:
    """Return the logarithm of a node that is an exponential, or elements of one."""
    if node.kind in ("identity", "reshape", "take") and (exponent := _exponent(node.args[0])):
        return nodes.with_args(node, [exponent])
    return node.args[0] if node.kind == "exp" else None


def _conjuncts(condition: Node, shape: nodes.Shape) -> list[Node]:
    """Return conditions that all hold just when one does, each with an array's shape or of one element."""
    if condition.kind not in ("all", "join", "reshape"):
        return [condition if condition.shape == shape else nodes.reduction("all", condition)]
    return [part for arg in condition.args for part in _conjuncts(arg, shape)]


def _switch(condition: Node, if_true: Node, if_false: Node) -> Node:
    if if_true.kind == if_false.kind and if_true.kind in _SHARED:
        inner = _switch(condition, if_true.args[0], if_false.args[0])
        return nodes.elementwise(if_true.kind, inner, kernel=if_true.kernel)
    return nodes.elementwise("switch", condition, if_true, if_false)


def is_concave(outputs: Sequence[Node], inputs: Collection[Node], graph: FactorGraph) -> bool:
    """Return whether every element of some nodes is proved smooth and concave in some inputs."""
    proof = _Curvatures(inputs, Signs(outputs, graph))
    for node in nodes.ancestors(outputs):
        proof.visit(node)
    return all(Curvature.CONCAVE in proof.of_value[output] for output in outputs)


class _Curvatures:
    """The curvature of each node, and that of its logarithm wherever it is positive."""

    def __init__(self, inputs: Collection[Node], signs: Signs) -> None:
        self._inputs, self._signs = frozenset(inputs), signs
        self.of_value: dict[Node, Curvature] = {}
        self._of_log: dict[Node, Curvature] = {}

    def visit(self, node: Node) -> None:
        if not self._varies(node):
            self.of_value[node] = self._of_log[node] = Curvature.AFFINE
            return
        self._of_log[node], self.of_value[node] = self._log_rule(node), self._rule(node)
        if node.kind == "sqr" or node in self._signs.positive:
            self.of_value[node] |= self._of_log[node] & Curvature.CONVEX

    def _varies(self, node: Node) -> bool:
        return not self._inputs.isdisjoint(node.inputs)

    def _rule(self, node: Node) -> Curvature:
        kind, args = node.kind, node.args
        each = [self.of_value[arg] for arg in args]
        joint, varying = reduce(and_, each, Curvature.AFFINE), [arg for arg in args if self._varies(arg)]
        if kind in ("input", *_SUMS) or (kind == "switch" and args[0] not in varying):
            return joint
        if kind in ("neg", "sub"):
            return reduce(and_, each[:-1], -each[-1])
        if kind in ("exp", "softplus", "logaddexp", "logsumexp"):
            return joint & Curvature.CONVEX
        if kind == "log_ndtr":
            return joint & Curvature.CONCAVE
        if kind == "log":
            return self._of_log[args[0]]
        if kind == "sqr":
            return Curvature.CONVEX if joint is Curvature.AFFINE else Curvature.UNKNOWN
        is_scaled = kind in ("mul", "matmul") or (kind, varying) in (
            ("truediv", [args[0]]),
            ("solve", [args[-1]]),
        )
        if not is_scaled or len(varying) > 1:
            return Curvature.UNKNOWN
        if joint is Curvature.AFFINE:
            return joint
        for arg in (arg for arg in args if arg not in varying):
            if kind == "solve" or not (self._is_signed(arg, 1) or self._is_signed(arg, -1)):
                return Curvature.UNKNOWN
            joint = joint if self._is_signed(arg, 1) else -joint
        return joint

    def _log_rule(self, node: Node) -> Curvature:
        kind, args = node.kind, node.args
        each = [self._of_log[arg] for arg in args]
        if kind in (*MOVES, "mul", "sqr", "sqrt"):
            return reduce(and_, each)
        if kind in ("truediv", "reciprocal"):
            return reduce(and_, each[:-1], -each[-1])
        if kind == "exp":
            return self.of_value[args[0]]
        is_interval = kind in ("sigmoid", "sigmoid_difference", "ndtr_difference")
        is_affine = all(self.of_value[arg] is Curvature.AFFINE for arg in args)
        return Curvature.CONCAVE if is_interval and is_affine else Curvature.UNKNOWN

    def _is_signed(self, node: Node, sign: int) -> bool:
        """Return whether every element of a node is proved to have a sign, or be zero."""
        if not node.inputs:
            return bool((sign * node.value >= 0).all())
        return sign > 0 and (node in self._signs.positive or node.kind == "sqr")

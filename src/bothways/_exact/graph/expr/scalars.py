"""Elementwise operations as nodes, in forms that stay accurate far into the tails."""

from collections.abc import Sequence
from functools import reduce
from importlib import import_module
from typing import Any

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, elementwise


def translated(apply: Any, args: Sequence[Node]) -> Node:
    scalar, dtype = apply.op.scalar_op, np.dtype(apply.outputs[0].dtype)
    kind, is_integer = type(scalar).__name__.lower().removeprefix("scalar"), dtype.kind in "biu"
    if dtype.kind == "c":
        raise ValueError("complex numbers are not supported")
    shape = np.broadcast_shapes(*(arg.shape for arg in args))

    def rebuild(*new_args: Node) -> Node:
        return translated(apply, new_args)

    if kind == "second":
        return nodes.broadcast(args[1], np.broadcast_shapes(args[0].shape, args[1].shape))
    if kind == "cast":
        wide = nodes.widened(np.zeros((), dtype)).dtype
        exact = not is_integer or (args[0].is_integer and dtype.kind != "b")
        return elementwise(
            "identity" if exact else "round", *args, kernel=lambda x: x.astype(wide), is_integer=is_integer
        )
    if kind == "pow" and args[1].equals(2) and args[1].size == 1:
        return elementwise(
            "sqr",
            args[0],
            kernel=lambda x: np.square(x * 1 if is_integer else x * 1.0),
            is_integer=is_integer,
        )
    if kind == "switch" and args[0].equals(0):
        args = [args[0], args[2], args[2]]
    if kind == "switch" and args[0].equals(1):
        args = [args[0], args[1], args[1]]
    if kind == "switch" and args[1] is args[2]:
        chosen = nodes.broadcast(args[1], shape)
        return (
            chosen
            if chosen.is_integer == is_integer
            else elementwise("identity", chosen, kernel=lambda x: x * 1.0)
        )
    if kind == "sub" and args[0].equals(1) and args[0].size == 1 and (inner := _uncomplemented(args[1])):
        return inner
    if kind == "log" and (stable := _log(args[0])):
        return stable
    if kind == "log1p" and (stable := _log1p(args[0])):
        return stable
    function = nodes.FUNCTIONS.get(kind) or _function(scalar)
    if not (any(arg.is_integer for arg in args) and dtype.kind != "b"):
        return elementwise(kind, *args, kernel=function, is_integer=is_integer, rebuild=rebuild)
    number, skipped = np.int64 if is_integer else np.float64, kind == "switch"

    def kernel(*values: np.ndarray) -> np.ndarray:  # NumPy adds truth values as logic does.
        result = function(*values[:skipped], *(x.astype(number, copy=False) for x in values[skipped:]))
        return result.astype(number, copy=False)

    return elementwise(kind, *args, kernel=kernel, is_integer=is_integer, rebuild=rebuild)


def _function(scalar: Any) -> nodes.Kernel:
    if spec := getattr(scalar, "nfunc_spec", None):
        module, _, name = spec[0].rpartition(".")
        function = getattr(import_module(module or "numpy"), name)
        variadic = scalar.nin == -1
        return (lambda *values: reduce(function, values)) if variadic else function
    return np.vectorize(scalar.impl, otypes=[float])


def _log(node: Node) -> Node | None:
    """The logarithm of a node, if there is a way to it that cannot overflow or underflow."""
    args = node.args
    match node.kind:
        case "exp":
            return args[0]
        case "sigmoid":
            return elementwise("neg", elementwise("softplus", elementwise("neg", args[0])))
        case "sub" if args[0].equals(1) and args[1].shape == node.shape:
            return _log_complement(args[1])
        case "reshape" | "take" if inner := _log(args[0]):
            return Node(node.kind, [inner], node.shape, node.kernel, detail=node.detail)
        case "sum" if inner := _log(args[0]):
            return nodes.reduction("logsumexp", inner, node.detail)
        case "add" if all(logs := [nodes.constant(0.0) if a.equals(1) else _log(a) for a in args]):
            total = reduce(lambda a, b: elementwise("logaddexp", a, b), filter(None, logs))
            return nodes.broadcast(total, node.shape)
    return None


def _uncomplemented(node: Node) -> Node | None:
    """x, if the node is 1 - x."""
    if node.kind in ("reshape", "take") and (inner := _uncomplemented(node.args[0])):
        return Node(node.kind, [inner], node.shape, node.kernel, detail=node.detail)
    fits = node.kind == "sub" and node.args[0].equals(1) and node.args[1].shape == node.shape
    return node.args[1] if fits and not node.args[1].is_integer else None


def _log_complement(node: Node) -> Node | None:
    if inner := _uncomplemented(node):
        return _log(inner) or elementwise("log", inner)
    if node.kind in ("reshape", "take") and (inner := _log_complement(node.args[0])):
        return Node(node.kind, [inner], node.shape, node.kernel, detail=node.detail)
    if node.kind == "sigmoid":
        return elementwise("neg", elementwise("softplus", node.args[0]))
    return elementwise("log1mexp", node.args[0]) if node.kind == "exp" else None


def _log1p(node: Node) -> Node | None:
    if node.kind == "exp":
        return elementwise("softplus", node.args[0])
    return _log_complement(node.args[0]) if node.kind == "neg" else None

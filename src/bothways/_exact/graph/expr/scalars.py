"""Elementwise operations, casts and checks as nodes.

Floats are always doubles, whatever PyTensor's dtype. Integers are held in 64 bits, and a node of kind "wrap"
makes narrower ones overflow as they do in PyTensor. Sums and products of truth values are logic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from importlib import import_module
from typing import Any

import numpy as np

from bothways._core.errors import Intractable
from bothways._exact.graph.expr import catalogue, links, logarithms, nodes
from bothways._exact.graph.expr.logarithms import stable_log as stable_log
from bothways._exact.graph.expr.nodes import Kernel, Node, constant, elementwise

_STABLE_FORMS = {"log": logarithms.log, "log1p": logarithms.log1p, "log1mexp": logarithms.log1mexp}
_OVERFLOWING = ("add", "sub", "mul", "neg", "abs", "sqr", "pow", "intdiv", "invert")
_BITWISE = ("and", "or", "xor", "invert")
# What an operation means when its result is a truth value.
_AS_LOGIC = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and"}
_LOGIC: dict[str, Kernel] = {
    "and": lambda *values: reduce(np.logical_and, values),
    "or": lambda *values: reduce(np.logical_or, values),
    "xor": np.logical_xor,
    "invert": np.logical_not,
}


def translated(apply: Any, args: Sequence[Node]) -> Node | None:
    """Return the node for an application of ``Elemwise``, or None if its scalar operation is unknown."""
    kind = catalogue.identify_scalar(apply.op.scalar_op)
    if kind is None:
        return None
    dtype = np.dtype(apply.outputs[0].dtype)
    if kind == "second":
        return nodes.broadcast(args[1], np.broadcast_shapes(args[0].shape, args[1].shape))
    if kind in ("cast", "identity"):
        return cast(args[0], apply.inputs[0].dtype, dtype)
    if dtype.kind == "b":
        kind = _AS_LOGIC.get(kind, kind)
    if dtype.kind == "b" and kind in _LOGIC:
        function = _LOGIC[kind]
    else:
        function = nodes.FUNCTIONS.get(kind) or _imported(apply.op.scalar_op.nfunc_spec[0])
    node = _Operation(kind, function, dtype.kind).build(*args)
    if dtype == np.uint64 and kind in ("sub", "neg", "invert"):
        raise Intractable("it subtracts unsigned 64-bit integers; cast them to int64 first")
    return wrapped(node, dtype) if kind in _OVERFLOWING else node


def cast(node: Node, old_dtype: Any, new_dtype: Any) -> Node:
    """Return a node that has one of PyTensor's dtypes, converted to another."""
    old, new = np.dtype(old_dtype), np.dtype(new_dtype)
    if new.kind == "f":
        return nodes.as_float(node)
    if old == new:
        return node
    if new.kind == "b":
        return elementwise("neq", node, constant(0), kernel=np.not_equal, is_integer=True)
    if old.kind == "b":
        return elementwise("identity", node, kernel=_as_integers, is_integer=True)
    if old.kind == "f":
        node = elementwise("trunc", node, kernel=_as_integers, is_integer=True)
    if new == np.uint64 and old.kind != "u":
        raise Intractable("it casts to unsigned 64-bit integers; use int64")
    return node if np.can_cast(old, new) else wrapped(node, new)


def wrapped(node: Node, dtype: Any) -> Node:
    """Return the result of integer arithmetic as it is after overflow in a dtype. Floats are unchanged."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu" or dtype.itemsize == np.dtype(np.int64).itemsize:
        return node
    lowest, period = int(np.iinfo(dtype).min), 2 ** np.iinfo(dtype).bits

    def build(arg: Node) -> Node:
        return elementwise(
            "wrap",
            arg,
            kernel=lambda x: (x - lowest) % period + lowest,
            is_integer=arg.is_integer,
            rebuild=build,
        )

    return build(node)


def checked(value: Node, conditions: Sequence[Node], failed: float, message: str | None = None) -> Node:
    """Return a value that becomes ``failed`` unless every element of every condition holds.

    If there is a message, a condition that is constant and false raises ValueError with it.
    """
    conditions = [condition for condition in conditions if condition.inputs or not condition.value.all()]
    if not conditions:
        return value
    if message is not None and not all(condition.inputs for condition in conditions):
        raise ValueError(message)

    def rebuild(holds: Node, new_value: Node, _: Node) -> Node:
        for wrapper in ("reshape", "all"):
            holds = holds.args[0] if holds.kind == wrapper else holds
        return checked(new_value, holds.args if holds.kind == "join" else [holds], failed, message)

    holds = nodes.reduction("all", nodes.join(conditions))
    return elementwise("check", holds, value, constant(failed), kernel=np.where, rebuild=rebuild)


@dataclass(frozen=True, slots=True)
class _Operation:
    """A scalar operation, with the NumPy kind of its result: "b", "i", "u" or "f"."""

    kind: str
    function: Kernel
    result_kind: str

    def build(self, *args: Node) -> Node:
        """Return the operation on some nodes, in its simplest and most stable form."""
        return self._simplified(args) or self._plain(args)

    def _simplified(self, args: Sequence[Node]) -> Node | None:
        kind, first = self.kind, args[0]
        simpler = None
        if kind == "switch":
            simpler = _chosen_branch(*args)
            if simpler and self.result_kind == "f":
                simpler = nodes.as_float(simpler)
        elif kind == "pow" and args[1].equals(2) and self.result_kind != "b":
            simpler = _Operation("sqr", np.square, self.result_kind).build(first)
        elif kind == "sub" and first.equals(1):
            simpler = logarithms.uncomplemented(args[1])
        elif kind == "sub" and self.result_kind == "f":
            simpler = links.cdf_difference(*args)
        elif kind in _STABLE_FORMS and first.inputs and not first.is_integer:
            simpler = _STABLE_FORMS[kind](first)
        return simpler and nodes.broadcast(simpler, np.broadcast_shapes(*(arg.shape for arg in args)))

    def _plain(self, args: Sequence[Node]) -> Node:
        kind, function = self.kind, self.function
        first_number = 1 if kind == "switch" else 0
        are_integers = [arg.is_integer for arg in args[first_number:]]
        if self.result_kind == "b" or not (any(are_integers) or kind in _BITWISE):
            return elementwise(
                kind, *args, kernel=function, is_integer=self.result_kind == "b", rebuild=self.build
            )

        # An integer behind a check is held as a float, so that it can be NaN.
        is_integer = self.result_kind != "f" and (all(are_integers) or kind in _BITWISE)
        dtype = np.int64 if is_integer else np.float64
        if kind == "pow" and is_integer:
            function = _integer_power
            if args[1].inputs or (args[1].value < 0).any():
                kind = "intpow"

        def kernel(*values: np.ndarray) -> np.ndarray:
            numbers = [x.astype(dtype, copy=False) for x in values[first_number:]]
            return function(*values[:first_number], *numbers).astype(dtype, copy=False)

        return elementwise(kind, *args, kernel=kernel, is_integer=is_integer, rebuild=self.build)


def _chosen_branch(condition: Node, if_true: Node, if_false: Node) -> Node | None:
    """Return the branch that a switch always takes, if there is one."""
    if if_true is if_false:
        return if_true
    if condition.inputs:
        return None
    if condition.value.all():
        return if_true
    return None if condition.value.any() else if_false


def _as_integers(x: np.ndarray) -> np.ndarray:
    return x.astype(np.int64)


def _integer_power(base: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Return a power of integers. A negative power is cut towards zero, as in PyTensor's compiled code."""
    return np.where((power < 0) & (np.abs(base) != 1), 0, base ** np.abs(power))


@cache
def _imported(path: str) -> Kernel:
    """Return a function by its dotted path, or by its name in NumPy."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(module or "numpy"), name)

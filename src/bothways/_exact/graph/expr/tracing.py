"""The translation of PyTensor's graphs into nodes.

Loops are unrolled and inner graphs opened, so that the analyses see through them. ``catalogue`` says which
operations are known. Any other is run by PyTensor a point at a time, or is refused by name.

Data may be traced as inputs, and bound later with ``nodes.substitute``. Where the translation needs their
plain values, as for an index or a shape, they are folded in and recorded as pinned.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.tensor.random.type import RandomType
from scipy import sparse

from bothways._core.errors import Intractable
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import arrays, indexing, nodes, opaque, scalars
from bothways._exact.graph.expr.catalogue import identify
from bothways._exact.graph.expr.nodes import Node, constant, take
from bothways._exact.graph.expr.opaque import CHANGING_SHAPE, is_varying, plain

# A stack of up to this many operations is translated one by one. A taller one is left to PyTensor.
MAX_UNROLLED_STACK = 256
# A constant sparse matrix with up to this many entries, zeros included, is multiplied as a dense one.
MAX_DENSE_ENTRIES = 2**22

_UNCHANGED = (
    "DeepCopyOp",
    "Print",
    "ScalarFromTensor",
    "SpecifyShape",
    "TensorFromScalar",
    "TypeCastingOp",
    "ViewOp",
)
_MOVES = ("Alloc", "DimShuffle", "ExtractDiag", "JoinDims", "Repeat", "Reshape", "Split", "SplitDims")
_READS = ("AdvancedSubtensor", "AdvancedSubtensor1", "Subtensor")
_UPDATES = ("AdvancedIncSubtensor", "AdvancedIncSubtensor1", "IncSubtensor")
_SHAPED_BY_VALUES = ("ARange", "Eye", "Nonzero", "Unique")


class Tracer:
    """Translates PyTensor's variables into nodes.

    Parameters
    ----------
    known
        The nodes for some variables, at which tracing stops. The attribute grows as variables are traced.
    shared
        The values of shared variables. One that is missing is asked for its value.
    inputs
        Input nodes for those shared variables that are not to be traced as constants.

    Attributes
    ----------
    pinned
        The shared variables among ``inputs`` whose values have been folded into some node. The nodes hold
        only for these values of them.
    """

    def __init__(
        self,
        known: Mapping[Any, Any],
        shared: Mapping[Any, Any],
        budget: Budget,
        inputs: Mapping[Any, Node] | None = None,
    ) -> None:
        self.known, self.shared, self.budget = dict(known), shared, budget
        self.inputs = dict(inputs or {})
        self.pinned: set[Any] = set()
        self._data = {node: variable for variable, node in self.inputs.items()}

    def __call__(self, output: Any) -> Any:
        """Return the node for a variable, or a plain object for a constant that is no dense array."""
        known, waiting = self.known, [output]
        while waiting:
            variable = waiting[-1]
            apply = variable.owner
            if variable in known:
                waiting.pop()
            elif apply is None:
                known[variable] = self._leaf(variable)
            elif missing := [v for v in self._needed(apply) if v not in known]:
                waiting += missing
            else:
                self.budget.tick()
                results = self._apply(apply, [known.get(v) for v in apply.inputs])
                for sibling, result in zip(apply.outputs, results, strict=True):
                    known.setdefault(sibling, _conformed(result, sibling))
        return known[output]

    def is_fixed(self, arg: Any) -> bool:
        """Return whether a traced value depends on nothing but data."""
        return not isinstance(arg, Node) or all(node in self._data for node in arg.inputs)

    def pin(self, arg: Any) -> Any:
        """Return a traced value as a constant if it depends on data alone, and record those data."""
        if not is_varying(arg) or not self.is_fixed(arg):
            return arg
        self.pinned.update(self._data[node] for node in arg.inputs)
        values = {node: constant(self._value(self._data[node])) for node in arg.inputs}
        return nodes.substitute([arg], values)[0]

    def _pin_all(self, args: Sequence[Any]) -> list[Any]:
        return [self.pin(arg) for arg in args]

    def _value(self, variable: Any) -> Any:
        return self.shared[variable] if variable in self.shared else variable.get_value()

    def _leaf(self, variable: Any) -> Any:
        if isinstance(variable.type, RandomType):
            raise Intractable(
                "it draws random numbers of its own, as a minibatch, a simulator or an unnamed distribution "
                "does; use all the data, and name every random variable"
            )
        if variable in self.inputs:
            return self.inputs[variable]
        if isinstance(variable, Constant):
            return _conformed(_traced(variable.data), variable)
        if isinstance(variable, SharedVariable):
            return _conformed(_traced(self._value(variable)), variable)
        raise Intractable(f"it depends on {variable}, which is not in the model")

    def _needed(self, apply: Any) -> Sequence[Any]:
        """Return the inputs to trace next. A branch that is never taken is left out, as it may be invalid."""
        if identify(apply.op) != "IfElse":
            return apply.inputs
        condition, count = apply.inputs[0], len(apply.outputs)
        if condition not in self.known:
            return [condition]
        if not self.is_fixed(self.known[condition]):
            return apply.inputs
        return (
            apply.inputs[1 : 1 + count] if plain(self.pin(self.known[condition])) else apply.inputs[-count:]
        )

    def _trace_inner(self, inputs: Sequence[Any], args: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """Return the outputs of an inner graph, given traced values for its inputs."""
        outer = self.known
        self.known = dict(zip(inputs, args, strict=True))
        try:
            return [self(output) for output in outputs]
        finally:
            self.known = outer

    def _apply(self, apply: Any, args: list[Any]) -> Sequence[Any]:
        for output in apply.outputs:
            if isinstance(output.type, pt.TensorType) and not hasattr(output.type, "format"):  # It is dense.
                self.budget.hold(math.prod(n or 1 for n in output.type.shape), "an array in the model")
        name = identify(apply.op)
        if name is not None and (results := self._translate(name, apply, args)) is not None:
            return results
        args = self._pin_all(args)
        if not any(map(is_varying, args)):
            return [_traced(result) for result in opaque.fold(apply, args)]
        if name in _SHAPED_BY_VALUES:
            raise Intractable(CHANGING_SHAPE)
        if name == "Scan" and apply.op.info.as_while:
            raise Intractable(
                "it has a scan that stops on a condition; give the scan a fixed number of steps"
            )
        return opaque.translated(apply, args, self.budget)

    def _translate(self, name: str, apply: Any, args: list[Any]) -> Sequence[Any] | None:
        """Return the outputs of an operation in the catalogue, or None if it must be left to PyTensor."""
        op = apply.op
        if name == "Elemwise":
            node = scalars.translated(apply, args)
            return [node] if node else opaque.translated_elementwise(apply, args, self.budget)
        if name in _UNCHANGED:
            return args[:1]
        if name in ("Shape", "Shape_i"):
            shape = np.array(args[0].shape, int)
            return [constant(shape if name == "Shape" else shape[op.i])]
        if name == "OpFromGraph":
            return self._trace_inner(op.inner_inputs, args, op.inner_outputs)
        if name == "IfElse":
            return self._branch(apply, args)
        if name == "Scan":
            return self._unroll_loop(apply, args)
        if name == "SparseDot":
            return _sparse_dot(apply, args)
        if args and not isinstance(args[0], Node):
            return None
        if name in ("CheckAndRaise", "CheckParameterValue"):
            return [self._check(name, op, args[0], args[1:])]
        if name == "Blockwise":
            return self._stack(apply, args)
        if name in arrays.RULES:
            return arrays.RULES[name](apply, args) if _are_nodes(args) else None
        return self._rearrange(name, apply, args)

    def _rearrange(self, name: str, apply: Any, args: list[Any]) -> list[Node] | None:
        """Return the outputs of an operation that only makes an array or moves its elements."""
        if name in _MOVES:
            return indexing.moved(apply, args[0], self._pin_all(args[1:]))
        if name in _READS:
            return indexing.indexed(apply, args[0], self._pin_all(args[1:]))
        if name in _UPDATES:
            index = self._pin_all(args[2:])
            node = indexing.updated(apply, args[0], args[1], index, is_advanced=name != "IncSubtensor")
            return None if node is None else [node]
        if name in ("FillDiagonal", "FillDiagonalOffset"):
            return [indexing.filled(apply, args[0], args[1], self._pin_all(args[2:]))]
        if name == "AllocEmpty":
            shape = [int(plain(length)) for length in self._pin_all(args)]
            self.budget.hold(math.prod(shape), "an array in the model")
            return [constant(np.zeros(shape, apply.op.dtype))]
        if name not in ("Join", "MakeVector") or not args:
            return None
        first = 1 if name == "Join" and not hasattr(apply.op, "axis") else 0  # PyTensor 2 passes the axis.
        dtype = apply.outputs[0].dtype
        parts = [
            scalars.cast(a, v.dtype, dtype) for a, v in zip(args[first:], apply.inputs[first:], strict=True)
        ]
        if name == "MakeVector":
            return [nodes.join(parts)]
        return [indexing.joined(parts, int(plain(self.pin(args[0]))) if first else apply.op.axis)]

    def _check(self, name: str, op: Any, value: Node, conditions: list[Node]) -> Node:
        """Return a value behind an assertion.

        A log density is -inf where its parameters are invalid. Any other assertion is an error if the data
        fail it, and gives NaN where the variables do.
        """
        if name == "CheckParameterValue":
            return scalars.checked(value, conditions, -np.inf)
        on_data = [condition for condition in conditions if self.is_fixed(condition)]
        on_variables = [condition for condition in conditions if not self.is_fixed(condition)]
        return scalars.checked(scalars.checked(value, on_data, np.nan, op.msg), on_variables, np.nan)

    def _branch(self, apply: Any, args: list[Any]) -> list[Any] | None:
        """Return the outputs of an ``IfElse``, as switches if its condition varies."""
        condition, count = self.pin(args[0]), len(apply.outputs)
        if not condition.inputs:
            return args[1 : 1 + count] if plain(condition) else args[-count:]
        if not _are_nodes(args):
            return None
        pairs = list(zip(args[1 : 1 + count], args[-count:], strict=True))
        if any(first.shape != second.shape for first, second in pairs):
            raise Intractable(CHANGING_SHAPE)
        return [
            nodes.elementwise("switch", condition, *pair, is_integer=all(arg.is_integer for arg in pair))
            for pair in pairs
        ]

    def _stack(self, apply: Any, args: list[Any]) -> list[Node] | None:
        """Return the outputs of a ``Blockwise``, which repeats an operation over leading axes."""
        op = apply.op
        if not _are_nodes(args):
            return None
        rule = arrays.MATRIX_RULES.get(identify(op.core_op) or "")
        if rule and (results := rule(apply, args)):
            return results
        ndim = op.batch_ndim(apply)
        batch = np.broadcast_shapes(*(arg.shape[:ndim] for arg in args))
        if not 0 < math.prod(batch) <= MAX_UNROLLED_STACK or not any(map(is_varying, args)):
            return None
        inputs = [pt.tensor(dtype=v.dtype, shape=v.type.shape[ndim:]) for v in apply.inputs]
        outputs = op.core_op.make_node(*inputs).outputs
        places = [np.broadcast_to(nodes.positions(arg), batch + arg.shape[ndim:]) for arg in args]
        layers = []
        for at in np.ndindex(batch):
            layer = [take(arg, np.asarray(place[at])) for arg, place in zip(args, places, strict=True)]
            layers.append(self._trace_inner(inputs, layer, outputs))
        return [indexing.stacked(parts, batch) for parts in zip(*layers, strict=True)]

    def _unroll_loop(self, apply: Any, args: list[Any]) -> list[Node] | None:
        """Return the outputs of a ``Scan`` of fixed length: the initial values, and then each step's."""
        op, info = apply.op, apply.op.info
        steps = int(plain(self.pin(args[0])))
        taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
        if info.as_while or steps < 1 or len(op.inner_outputs) != len(taps) + info.n_nit_sot:
            return None
        ends = np.cumsum([1, info.n_seqs, len(taps), info.n_nit_sot]).tolist()
        sequences, buffers, lengths = (args[start:end] for start, end in pairwise(ends))
        others = args[ends[-1] :]

        # An optimised loop may keep only its last few steps.
        kept = [buffer.shape[0] + min(lags) for buffer, lags in zip(buffers, taps, strict=True)]
        if any(length != steps for length in kept + [int(plain(n)) for n in self._pin_all(lengths)]):
            return None

        places = [nodes.positions(sequence) for sequence in sequences]
        histories = [
            [take(buffer, np.asarray(at)) for at in nodes.positions(buffer)[: -min(lags)]]
            for buffer, lags in zip(buffers, taps, strict=True)
        ]
        histories += [[] for _ in lengths]
        for step in range(steps):
            now = [take(sequence, at[step, ...]) for sequence, at in zip(sequences, places, strict=True)]
            past = [history[lag] for history, lags in zip(histories, taps, strict=False) for lag in lags]
            results = self._trace_inner(op.inner_inputs, [*now, *past, *others], op.inner_outputs)
            for place, result in enumerate(results):
                dtypes = op.inner_outputs[place].dtype, apply.outputs[place].dtype
                histories[place].append(scalars.cast(result, *dtypes))
        return [indexing.stacked(history, (len(history),)) for history in histories]


def _are_nodes(args: Sequence[Any]) -> bool:
    return all(isinstance(arg, Node) for arg in args)


def _traced(value: Any) -> Any:
    """Return a constant node for a dense array or a number. Anything else stays a plain object."""
    if sparse.issparse(value):
        return value.copy()
    return constant(value) if isinstance(value, np.ndarray | np.generic | int | float) else value


def _conformed(result: Any, variable: Any) -> Any:
    """Return a traced value as floats if its variable holds floats, and as a constant if it is empty."""
    if not isinstance(result, Node):
        return result
    dtype = getattr(variable.type, "dtype", "")
    if dtype.startswith("complex"):
        raise Intractable("it computes with complex numbers, which are not supported")
    if not result.size:
        return constant(np.zeros(result.shape, dtype or float))
    return nodes.as_float(result) if result.is_integer and dtype.startswith("float") else result


def _sparse_dot(apply: Any, args: list[Any]) -> list[Node] | None:
    """Return the product of a constant sparse matrix and a dense array of floats, as a dense product."""
    matrices = [arg for arg in args if sparse.issparse(arg)]
    is_float = apply.outputs[0].dtype.startswith("float")
    if len(matrices) != 1 or math.prod(matrices[0].shape) > MAX_DENSE_ENTRIES or not is_float:
        return None
    left, right = (constant(arg.toarray()) if sparse.issparse(arg) else arg for arg in args)
    return [arrays.dot(nodes.as_float(left), nodes.as_float(right))]

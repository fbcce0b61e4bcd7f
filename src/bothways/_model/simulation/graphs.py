"""Graphs of one replicate, as functions of thousands at once."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.simulator import SimulatorRV
from pymc.pytensorf import compile as compile_graph
from pymc.pytensorf import constant_fold
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort, walk
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, Split
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomGeneratorType
from pytensor.tensor.shape import Shape, Shape_i

from bothways._core import internals, stack
from bothways._model.evaluation import COMPILING, Rowwise, interpreted, interpreting

Columns = Sequence[np.ndarray]  # Each with the replicates along its first axis.


def batched(inputs: Sequence[Any], outputs: Sequence[Any], example: Columns) -> Rowwise:
    """A function from a column for each input to one for each output."""
    with interpreting():
        return Rowwise(inputs, [], _rebuilt(outputs, _quicker), [column[:1] for column in example])


def ancestors_first(variables: Sequence[Any]) -> list[Any]:
    return sorted(dict.fromkeys(variables), key=lambda v: len(set(variables).intersection(ancestors([v]))))


def data_of(graphs: Sequence[Any]) -> list[Any]:
    """The ``pm.Data`` that some graphs read."""
    return [v for v in graph_inputs(graphs) if isinstance(v, SharedVariable) and not _is_rng(v)]


def frozen_data(graphs: Sequence[Any]) -> dict[Any, Any]:
    return {v: pt.constant(v.get_value()) for v in data_of(graphs)}


def numbers_read(graphs: Sequence[Any]) -> list[Any]:
    """Return what some graphs are computed from, leaving out what gives only a shape."""

    def sources(v: Any) -> Sequence[Any]:
        if not v.owner or isinstance(v.owner.op, Shape | Shape_i):
            return ()
        return v.owner.inputs[2:] if isinstance(v.owner.op, RandomVariable) else v.owner.inputs

    return list(walk(graphs, sources))


def sizes_of(variables: Sequence[Any]) -> list[int]:
    """Return the number of elements in each random variable, drawing none whose shape can be inferred."""
    own = {v: pytensor.shared(np.random.default_rng(0)) for v in graph_inputs(variables) if _is_rng(v)}
    with interpreting():
        shapes = constant_fold([v.shape for v in substituted(variables, own)], raise_not_constant=False)
        return [math.prod(shape.tolist()) for shape in interpreted([], list(map(pt.as_tensor, shapes)))()]


def is_handwritten(graphs: Sequence[Any]) -> bool:
    """Return whether some random node has a way to draw and a logp that PyMC does not keep in step."""
    for node in toposort(graphs):
        op = node.op
        if isinstance(op, CustomSymbolicDistRV):
            is_own = not internals.has_derived_logp(op)
        else:
            is_foreign = type(op).__module__.partition(".")[0] not in ("pymc", "pytensor")
            is_own = isinstance(op, CustomDistRV | SimulatorRV) or (
                is_foreign and any(map(_is_rng, node.inputs))
            )
        if is_own or (isinstance(op, HasInnerGraph) and is_handwritten(op.inner_outputs)):
            return True
    return False


class Drawer:
    """Draws a random variable, given a column for each of ``parents``. Its generators are its own."""

    def __init__(self, parents: Sequence[Any], variable: Any, example: Columns) -> None:
        # PyTensor cannot vectorise every graph, and it has no one error for those that it cannot.
        with suppress(Exception):
            build = self._looped if isinstance(variable.owner.op, CustomDistRV) else self._vectorised
            self._together = build(parents, variable, example)
            if self(3, example, np.random.default_rng(0)).ndim == variable.ndim + 1:
                return
        own = {v: pytensor.shared(np.random.default_rng(0)) for v in graph_inputs([variable]) if _is_rng(v)}
        graph = substituted([variable], own)
        # Only native code runs a loop quickly enough.
        looping = any(isinstance(node.op, Scan) for node in toposort(_rebuilt(graph, _outputs)))
        with COMPILING:
            one = (
                compile_graph(parents, graph, on_unused_input="ignore")
                if looping
                else interpreted(parents, graph)
            )
        self._generators = list(own.values())
        self._together = lambda zeros, *given: [
            np.array([one(*(np.asarray(column[i]) for column in given))[0] for i in range(len(zeros))])
        ]

    def __call__(self, count: int, given: Columns, rng: np.random.Generator) -> np.ndarray:
        for generator, own in zip(self._generators, rng.spawn(len(self._generators)), strict=True):
            generator.set_value(own, borrow=True)
        return self._together(np.zeros(count, "int8"), *given)[0]

    def _looped(self, parents: Sequence[Any], variable: Any, example: Columns) -> Callable[..., Columns]:
        """Find all the parameters at once, and call the user's function for each replicate."""
        op, (_, size, *parameters) = variable.owner.op, variable.owner.inputs
        if any(map(_is_rng, graph_inputs([size, *parameters]))):
            raise NotImplementedError("The replicates would share these random numbers.")
        zero, is_sized = pt.scalar(dtype="int8"), isinstance(size.type, pt.TensorType)
        outputs = [size if is_sized else zero, *parameters]
        arguments = batched([zero, *parents], outputs, [np.zeros(1, "int8"), *example])
        self._generators = [generator := pytensor.shared(np.random.default_rng(0))]

        def together(*given: np.ndarray) -> Columns:
            rng, (sizes, *columns) = generator.get_value(borrow=True), arguments(*given)
            shape, columns = tuple(sizes[0]) if is_sized else None, [column.copy() for column in columns]
            draws = [
                op.rng_fn(rng, *(column[i, ...] for column in columns), shape) for i in range(len(sizes))
            ]
            return [np.array(draws, variable.dtype)]

        return together

    def _vectorised(self, parents: Sequence[Any], variable: Any, example: Columns) -> Callable[..., Columns]:
        """A column of zeros, added to its parameters, makes a random node draw for each replicate."""
        zero, generators = pt.scalar(dtype="int8"), []

        def tied(node: Any) -> Sequence[Any]:
            # The function that a user gave to a CustomDist expects one replicate's parameters.
            if isinstance(node.op, RandomVariable) and not isinstance(node.op, CustomDistRV):
                generators.append(pytensor.shared(np.random.default_rng(0)))
                size, *parameters = node.inputs[1:]
                moved = [
                    v + zero if ndim < 2 else v
                    for v, ndim in zip(parameters, node.op.ndims_params, strict=True)
                ]
                if moved != parameters:
                    return node.op.make_node(generators[-1], size, *moved).outputs
            if any(map(_is_rng, node.inputs)):
                raise NotImplementedError("The replicates would share these random numbers.")
            if isinstance(node.op, Shape | Shape_i):  # PyTensor would give each replicate a shape of its own.
                first = [np.asarray(column[0]) for column in example]
                return [pt.constant(interpreted(inputs, node.outputs)(np.int8(0), *first)[0])]
            return node.outputs

        inputs = [zero, *parents]
        columns = [_column(v) for v in inputs]
        with interpreting():
            draws = vectorize_graph(_rebuilt([variable], tied), dict(zip(inputs, columns, strict=True)))
        self._generators = generators
        return interpreted(columns, draws)


def substituted(outputs: Sequence[Any], replacements: Mapping[Any, Any]) -> list[Any]:
    """Copies of graphs, with some variables replaced. No node of the originals is shared or changed."""
    return _rebuilt(outputs, _outputs, dict(replacements), inline=False)


def _rebuilt(
    outputs: Sequence[Any],
    change: Callable[[Any], Sequence[Any]],
    known: dict[Any, Any] | None = None,
    *,
    inline: bool = True,
) -> list[Any]:
    known = {} if known is None else known
    inner = {"clone_inner_graph": True} if stack.OLD_PYMC else {}  # PyTensor 2 rewrites a loop in place.
    for node in toposort(outputs, blockers=list(known)):
        if inline and isinstance(node.op, OpFromGraph):
            results: Sequence[Any] = _rebuilt(internals.inlined(node), change, known)
        else:
            results = change(
                node.clone_with_new_inputs([known.get(v, v) for v in node.inputs], strict=False, **inner)
            )
        for old, new in zip(node.outputs, results, strict=True):
            known.setdefault(old, new)
    return [known.get(v, v) for v in outputs]


def _quicker(node: Any) -> Sequence[Any]:
    """The same by other means, for some common steps that would loop in Python."""
    first, *others = node.inputs or [None]
    if isinstance(node.op, Alloc):
        return [first + pt.zeros(others, first.dtype)]
    if isinstance(node.op, Split) and first.ndim == 1:
        ends = pt.cumsum(others[-1])
        return [first[ends[i] - others[-1][i] : ends[i]] for i in range(len(node.outputs))]
    return node.outputs


def _outputs(node: Any) -> Sequence[Any]:
    return node.outputs


def _column(variable: Any) -> Any:
    return pt.tensor(dtype=variable.dtype, shape=(None, *variable.type.shape))


def _is_rng(variable: Any) -> bool:
    return isinstance(variable.type, RandomGeneratorType)

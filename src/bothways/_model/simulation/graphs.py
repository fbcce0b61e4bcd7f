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

ReplicateColumns = Sequence[np.ndarray]  # Each with the replicates along its first axis.
# From a zero for each replicate, and a column for each parent, to a list of one column of draws.
_DrawAll = Callable[..., ReplicateColumns]


def batched(inputs: Sequence[Any], outputs: Sequence[Any], example: ReplicateColumns) -> Rowwise:
    """Return a function from a column for each input to a column for each output."""
    with interpreting():
        return Rowwise(
            inputs, [], _rebuilt(outputs, _without_python_loop), [column[:1] for column in example]
        )


def ancestors_first(variables: Sequence[Any]) -> list[Any]:
    """Return the distinct variables among some, each after those that it depends on."""
    return sorted(dict.fromkeys(variables), key=lambda v: len(set(variables).intersection(ancestors([v]))))


def data_of(graphs: Sequence[Any]) -> list[Any]:
    """Return the ``pm.Data`` that some graphs read."""
    return [v for v in graph_inputs(graphs) if isinstance(v, SharedVariable) and not _is_rng(v)]


def frozen_data(graphs: Sequence[Any]) -> dict[Any, Any]:
    """Return a constant with the present value of each ``pm.Data`` that some graphs read."""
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
    with interpreting():
        shapes = constant_fold(
            [v.shape for v in substituted(variables, _new_generators(variables))], raise_not_constant=False
        )
        return [math.prod(shape.tolist()) for shape in interpreted([], list(map(pt.as_tensor, shapes)))()]


def is_handwritten(graphs: Sequence[Any]) -> bool:
    """Return whether some random node has a way to draw and a logp that PyMC does not keep in step."""
    for node in toposort(graphs):
        op = node.op
        if isinstance(op, CustomSymbolicDistRV):
            has_written_logp = not internals.has_derived_logp(op)
        else:
            is_foreign = type(op).__module__.partition(".")[0] not in ("pymc", "pytensor")
            is_random = any(map(_is_rng, node.inputs))
            has_written_logp = isinstance(op, CustomDistRV | SimulatorRV) or (is_foreign and is_random)
        if has_written_logp or (isinstance(op, HasInnerGraph) and is_handwritten(op.inner_outputs)):
            return True
    return False


class Drawer:
    """Draws a random variable, given a column for each of ``parents``. Its generators are its own."""

    def __init__(self, parents: Sequence[Any], variable: Any, example: ReplicateColumns) -> None:
        # PyTensor cannot vectorise every graph, and it has no one error for those that it cannot.
        with suppress(Exception):
            build = self._looped if isinstance(variable.owner.op, CustomDistRV) else self._vectorised
            self._draw_all = build(parents, variable, example)
            if self(3, example, np.random.default_rng(0)).ndim == variable.ndim + 1:
                return
        self._draw_all = self._one_at_a_time(parents, variable)

    def __call__(self, count: int, parent_columns: ReplicateColumns, rng: np.random.Generator) -> np.ndarray:
        """Return a draw for each of ``count`` replicates, shaped (replicate, ...)."""
        for generator, stream in zip(self._generators, rng.spawn(len(self._generators)), strict=True):
            generator.set_value(stream, borrow=True)
        return self._draw_all(np.zeros(count, "int8"), *parent_columns)[0]

    def _one_at_a_time(self, parents: Sequence[Any], variable: Any) -> _DrawAll:
        """Return a function that runs the variable's whole graph once for each replicate."""
        generators = _new_generators([variable])
        graph = substituted([variable], generators)
        has_loop = any(isinstance(node.op, Scan) for node in toposort(_rebuilt(graph, _unchanged)))
        with COMPILING:
            if has_loop:  # Only native code runs a loop quickly enough.
                draw_one = compile_graph(parents, graph, on_unused_input="ignore")
            else:
                draw_one = interpreted(parents, graph)
        self._generators = list(generators.values())

        def draw_all(zeros: np.ndarray, *columns: np.ndarray) -> ReplicateColumns:
            draws = [draw_one(*(np.asarray(column[i]) for column in columns))[0] for i in range(len(zeros))]
            return [np.array(draws)]

        return draw_all

    def _looped(self, parents: Sequence[Any], variable: Any, example: ReplicateColumns) -> _DrawAll:
        """Return a function that finds all parameters at once, and calls the user's for each replicate."""
        op = variable.owner.op
        _, size, *parameters = variable.owner.inputs
        if any(map(_is_rng, graph_inputs([size, *parameters]))):
            raise NotImplementedError("The replicates would share these random numbers.")
        zero = pt.scalar(dtype="int8")
        is_sized = isinstance(size.type, pt.TensorType)
        outputs = [size if is_sized else zero, *parameters]
        arguments = batched([zero, *parents], outputs, [np.zeros(1, "int8"), *example])
        generator = pytensor.shared(np.random.default_rng(0))
        self._generators = [generator]

        def draw_all(*inputs: np.ndarray) -> ReplicateColumns:
            rng = generator.get_value(borrow=True)
            sizes, *columns = arguments(*inputs)
            shape = tuple(sizes[0]) if is_sized else None
            columns = [column.copy() for column in columns]  # The user's function may write in them.
            draws = [
                op.rng_fn(rng, *(column[i, ...] for column in columns), shape) for i in range(len(sizes))
            ]
            return [np.array(draws, variable.dtype)]

        return draw_all

    def _vectorised(self, parents: Sequence[Any], variable: Any, example: ReplicateColumns) -> _DrawAll:
        """Return a function that draws for all replicates at once.

        A column of zeros, added to its parameters, makes a random node draw afresh for each replicate.
        """
        zero = pt.scalar(dtype="int8")
        generators = []

        def tied(node: Any) -> Sequence[Any]:
            """Return a node's outputs, made to depend on the replicate if it is random."""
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
    """Return copies of graphs, with some variables replaced. No original node is shared or changed."""
    return _rebuilt(outputs, _unchanged, dict(replacements), inline=False)


def _rebuilt(
    outputs: Sequence[Any],
    change: Callable[[Any], Sequence[Any]],
    copies: dict[Any, Any] | None = None,
    *,
    inline: bool = True,
) -> list[Any]:
    """Return copies of some graphs, in which ``change`` gives the outputs of each copied node.

    ``copies`` has the variables to replace, and gains the others. With ``inline``, the inner graph of each
    ``OpFromGraph`` takes its place.
    """
    copies = {} if copies is None else copies
    options = {"clone_inner_graph": True} if stack.OLD_PYMC else {}  # PyTensor 2 rewrites a loop in place.
    for node in toposort(outputs, blockers=list(copies)):
        if inline and isinstance(node.op, OpFromGraph):
            results: Sequence[Any] = _rebuilt(internals.inlined(node), change, copies)
        else:
            inputs = [copies.get(v, v) for v in node.inputs]
            results = change(node.clone_with_new_inputs(inputs, strict=False, **options))
        for old, new in zip(node.outputs, results, strict=True):
            copies.setdefault(old, new)
    return [copies.get(v, v) for v in outputs]


def _without_python_loop(node: Any) -> Sequence[Any]:
    """Return a node's outputs, by other Ops where its own would loop in Python once vectorised."""
    first, *others = node.inputs or [None]
    if isinstance(node.op, Alloc):
        return [first + pt.zeros(others, first.dtype)]
    if isinstance(node.op, Split) and first.ndim == 1:
        ends = pt.cumsum(others[-1])
        return [first[ends[i] - others[-1][i] : ends[i]] for i in range(len(node.outputs))]
    return node.outputs


def _unchanged(node: Any) -> Sequence[Any]:
    return node.outputs


def _column(variable: Any) -> Any:
    return pt.tensor(dtype=variable.dtype, shape=(None, *variable.type.shape))


def _new_generators(graphs: Sequence[Any]) -> dict[Any, Any]:
    """Return a new shared generator for each of those in some graphs."""
    return {v: pytensor.shared(np.random.default_rng(0)) for v in graph_inputs(graphs) if _is_rng(v)}


def _is_rng(variable: Any) -> bool:
    return isinstance(variable.type, RandomGeneratorType)

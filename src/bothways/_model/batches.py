"""PyTensor graphs at many points, with nothing compiled and nothing rewritten.

The graph is walked in order. Common operations take all points at once (see ``batch_rules``), loops and
inner graphs are walked in the same way, and any other Op runs its own ``perform`` a point at a time.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from bothways._model.batch_rules import Rows, at_point, has_rows, perform, rule_for, shape_of, spread, widened

CHUNK_VALUES = 2**17  # In the widest step. More would fall out of the processor's cache.
LOOP_CHUNK_VALUES = 2**22  # With a loop, all of whose steps are taken again for each chunk.
FIRST_CHUNK_ROWS = 4  # Before the width is known.
MAX_REJECTION_ROUNDS = 50  # A truncated draw that needs more has failed, and the caller finds another point.

# Draws that fail, as rejection from a far tail does, are slow to fail. Their points are halved so many times.
MAX_DRAW_HALVINGS = 3

# What an Op raises at a point where it is undefined. LinAlgError is a ValueError.
_POINT_FAILURES = (ArithmeticError, IndexError, ValueError, AssertionError)


class Batched:
    """Graphs of one point, as a function of many, in chunks of bounded memory.

    Parameters
    ----------
    outputs
        The graphs.
    inputs
        The variables that may differ between points. The graphs need not use them all.
    shared
        The values of the shared variables.
    is_summed
        Whether to return only the sum of each output's elements.
    """

    def __init__(
        self,
        outputs: Sequence[Any],
        inputs: Sequence[Any],
        shared: Mapping[Any, Any],
        *,
        is_summed: bool = False,
    ) -> None:
        self._outputs = list(outputs)
        self._inputs = list(inputs)
        self._shared = shared
        self._is_summed = is_summed
        self._walk = _GraphWalk(outputs, inputs, shared)
        self._chunk_rows = FIRST_CHUNK_ROWS

    def __call__(
        self, values: Mapping[Any, np.ndarray], count: int, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        """Return each output, shaped (point, ...). It is NaN at a point where it cannot be computed."""
        columns = {v: widened(values[v]) for v in self._walk.used_inputs}
        chunks = []
        start = 0
        while start < count:
            end = min(count, start + self._chunk_rows)
            chunks += self._evaluate_guarded({v: x[start:end] for v, x in columns.items()}, end - start, rng)
            most_values = LOOP_CHUNK_VALUES if self._walk.has_loop else CHUNK_VALUES
            self._chunk_rows = max(1, most_values // self._walk.width)
            start = end
        return [self._joined([chunk[i] for chunk in chunks], v) for i, v in enumerate(self._outputs)]

    def _evaluate_guarded(
        self, columns: Mapping[Any, np.ndarray], count: int, rng: Any, halvings: int = 0
    ) -> list[list[Any]]:
        """Return the outputs for each of some consecutive runs of points.

        A run that fails is halved until the failing point is alone, and its outputs are then None.
        """
        try:
            results = self._walk({v: Rows(x) for v, x in columns.items()}, count, rng)
        except _POINT_FAILURES:
            if rng is not None and halvings == MAX_DRAW_HALVINGS:
                return [[None] * len(self._outputs)] * count
            if count == 1:
                return [[self._evaluate_alone(output, columns, rng) for output in self._outputs]]
            half = count // 2
            first = {v: x[:half] for v, x in columns.items()}
            second = {v: x[half:] for v, x in columns.items()}
            return [
                *self._evaluate_guarded(first, half, rng, halvings + 1),
                *self._evaluate_guarded(second, count - half, rng, halvings + 1),
            ]
        arrays = [spread(result, count) for result in results]
        if self._is_summed:
            arrays = [array.sum(axis=tuple(range(1, array.ndim))) for array in arrays]
        return [arrays]

    def _evaluate_alone(self, output: Any, columns: Mapping[Any, np.ndarray], rng: Any) -> Any:
        """Return one output at one point, so that another output's failure does not spread to it."""
        if len(self._outputs) == 1:
            return None
        alone = Batched([output], self._inputs, self._shared, is_summed=self._is_summed)
        return alone._evaluate_guarded(columns, 1, rng)[0][0]

    def _joined(self, parts: Sequence[Any], output: Any) -> np.ndarray:
        """Return one output's chunks as one array, with a row of NaN for each chunk that is None."""
        declared = () if self._is_summed else tuple(length or 1 for length in output.type.shape)
        shape = next((part.shape[1:] for part in parts if part is not None), declared)
        failed = np.full((1, *shape), np.nan)
        if not parts:
            return failed[:0].copy()
        return np.concatenate([failed if part is None else part for part in parts])


class _GraphWalk:
    """The steps of some graphs, in order. Those that depend on no input are taken only once."""

    def __init__(self, outputs: Sequence[Any], inputs: Sequence[Any], shared: Mapping[Any, Any]) -> None:
        self.outputs = list(outputs)
        self.shared = shared
        self.width = 1  # The most values for one point that any step has given so far.
        self.has_loop = False
        steps = list(toposort(self.outputs, blockers=inputs))
        read = dict.fromkeys([*self.outputs, *(v for step in steps for v in step.inputs)])
        self.used_inputs = [v for v in inputs if v in read]
        varying = set(self.used_inputs)
        leaves = [v for v in read if v.owner is None and v not in varying]
        self._generators = [v for v in leaves if isinstance(v.type, RandomType)]
        varying.update(self._generators)
        self._constants = {v: self._leaf(v) for v in leaves if v not in varying}

        self._steps = []
        for step in steps:
            if varying.isdisjoint(step.inputs):
                results = self._runner(step)([self._constants[v] for v in step.inputs], 1, None)
                self._constants.update(zip(step.outputs, results, strict=True))
            else:
                varying.update(step.outputs)
                self._steps.append((step, self._runner(step)))
        # A value is freed after the last step that reads it, unless it is an output.
        self._last_reader = {v: step for step, _ in self._steps for v in step.inputs}
        self._last_reader.update(dict.fromkeys(self.outputs))

    def __call__(self, inputs: Mapping[Any, Any], count: int, rng: Any) -> list[Any]:
        """Return the outputs, given a value for each used input at ``count`` points."""
        values = {**self._constants, **dict.fromkeys(self._generators, rng), **inputs}
        for step, run in self._steps:
            results = run([values[v] for v in step.inputs], count, rng)
            for v, result in zip(step.outputs, results, strict=True):
                values[v] = result
                if isinstance(result, Rows):
                    self.width = max(self.width, result.array.size // count)
            for v in step.inputs:
                if self._last_reader[v] is step:
                    values.pop(v, None)
        return [values[v] for v in self.outputs]

    def _leaf(self, variable: Any) -> Any:
        """Return the value of a constant or a shared variable."""
        if isinstance(variable, Constant):
            return widened(variable.data)
        if isinstance(variable, SharedVariable):
            return widened(self.shared[variable] if variable in self.shared else variable.get_value())
        raise ValueError(f"it depends on {variable}, which is not in the model")

    def _runner(self, step: Any) -> Callable[[list[Any], int, Any], list[Any]]:
        """Return a function that takes a step, given its arguments, the number of points and a generator."""
        op = step.op
        if isinstance(op, RandomVariable):
            return partial(_drawn, step)
        if isinstance(op, OpFromGraph | Scan):
            walk = _GraphWalk(op.inner_outputs, op.inner_inputs, self.shared)
            self.has_loop |= walk.has_loop or isinstance(op, Scan)

            def inner(args: list[Any], count: int, rng: Any) -> list[Any]:
                results = walk(dict(zip(op.inner_inputs, args, strict=True)), count, rng)
                self.width = max(self.width, walk.width)
                return results

            return partial(_looped, op, inner) if isinstance(op, Scan) else inner
        if isinstance(op, Blockwise):
            lead = op.batch_ndim(step)
            cores = [pt.tensor(dtype=v.dtype, shape=v.type.shape[lead:]) for v in step.inputs]
            return partial(_blockwise, lead, self._runner(op.core_op.make_node(*cores)))
        rule = rule_for(op)

        def run(args: list[Any], count: int, rng: Any) -> list[Any]:
            results = None if rule is None else rule(step, args)
            return results or _in_turn(step, args, count)

        return run


def _in_turn(step: Any, args: Sequence[Any], count: int, once: Any = perform) -> list[Any]:
    """Run an Op a point at a time. Real results are NaN where it fails."""
    if not has_rows(args):
        return list(once(step, args))
    rows: list[Any] = []
    for point in range(count):
        try:
            rows.append(once(step, at_point(args, point)))
        except NotImplementedError:
            raise
        except Exception:  # A user's Op may raise anything where it is undefined.
            rows.append(None)
    example = next((row for row in rows if row is not None), None)
    if example is None or (None in rows and any(x.dtype.kind != "f" for x in example)):
        raise ValueError(f"{step.op} failed")
    failed = [np.full(x.shape, np.nan) for x in example]
    rows = [failed if row is None else row for row in rows]
    return [Rows(np.array(column)) for column in zip(*rows, strict=True)]


def _blockwise(lead: int, core: Callable[..., list[Any]], args: list[Any], count: int, rng: Any) -> list[Any]:
    """Run an Op with batch axes of its own, by counting each of their places as another point."""
    batch = np.broadcast_shapes(*(shape_of(arg)[:lead] for arg in args))
    full_batch = (count, *batch) if has_rows(args) else batch
    places = math.prod(full_batch)
    core_args = []
    for arg in args:
        batch_shape, core_shape = shape_of(arg)[:lead], shape_of(arg)[lead:]
        if not isinstance(arg, Rows) and math.prod(batch_shape) == 1:
            core_args.append(arg.reshape(core_shape))
        else:
            array = arg.array if isinstance(arg, Rows) else arg
            core_args.append(
                Rows(np.broadcast_to(array, full_batch + core_shape).reshape(places, *core_shape))
            )
    results = [spread(x, places).reshape(full_batch + shape_of(x)) for x in core(core_args, places, rng)]
    return [Rows(x) for x in results] if has_rows(args) else results


def _drawn(step: Any, args: list[Any], count: int, rng: Any) -> list[Any]:
    """Return the outputs of a random Op, which are the generator and a draw at each point."""
    if rng is None:
        raise NotImplementedError("it draws random numbers of its own")
    op = step.op
    _, size, *parameters = args
    pairs = zip(map(shape_of, parameters), op.ndims_params, strict=True)
    batches = [shape[: len(shape) - ndim] for shape, ndim in pairs]
    batch = np.broadcast_shapes(*batches) if size is None else tuple(size.tolist())

    draw_all: Any = _categorical_draws if type(op) is CategoricalRV else op.rng_fn

    def once(_: Any, values: Sequence[Any]) -> list[Any]:
        draw = op.rng_fn(rng, *values[1:], None if size is None else batch)
        return [widened(np.asarray(draw, op.dtype))]

    try:
        draws = widened(np.asarray(draw_all(rng, *(spread(p, count) for p in parameters), (count, *batch))))
        if draws.ndim == step.outputs[1].ndim + 1 and draws.shape[: len(batch) + 1] == (count, *batch):
            dtype = widened(np.zeros((), op.dtype)).dtype
            return [rng, Rows(draws.astype(dtype))]
    except (*_POINT_FAILURES, TypeError):
        pass  # Some point has invalid parameters, or a user's function takes no extra axis.
    return [rng, *_in_turn(step, [Rows(np.arange(count)), *parameters], count, once)]


def _categorical_draws(rng: Any, probabilities: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Return the draws that PyTensor's categorical Op would, without its Python step for each."""
    return (probabilities.cumsum(axis=-1) < rng.uniform(size=size)[..., None]).sum(axis=-1)


def _at_time(value: Any, index: int) -> Any:
    """Return one entry of a sequence or of a history in a loop."""
    return Rows(value.array[:, index]) if isinstance(value, Rows) else value[index, ...]


def _looped(op: Any, inner: Callable[..., list[Any]], args: list[Any], count: int, rng: Any) -> list[Any]:
    """Run a ``scan``, with all points in step."""
    info = op.info
    if info.n_mit_mot:
        raise NotImplementedError("it has the gradient of a scan")
    if isinstance(args[0], Rows) or (info.as_while and rng is None and has_rows(args)):
        if count > 1:
            raise ValueError("the length of the loop differs between points")
        args = [spread(args[0], 1)[0], *args[1:]]
    # The arguments are the length, the sequences, the starts of the outputs that feed back, the carried
    # states such as generators, the lengths of the other outputs, and the fixed inputs.
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    sequences, rest = args[1 : 1 + info.n_seqs], args[1 + info.n_seqs :]
    fixed = rest[len(rest) - info.n_non_seqs :]
    carried = rest[len(taps) : len(rest) - info.n_non_seqs - info.n_nit_sot]
    histories = []
    for start, lags in zip(rest, taps, strict=False):
        histories.append([_at_time(start, index) for index in range(-min(lags))])
    histories += [[] for _ in range(info.n_nit_sot)]

    is_rejection = info.as_while and rng is not None
    length = min(int(args[0]), MAX_REJECTION_ROUNDS) if is_rejection else int(args[0])
    for index in range(length):
        current = [_at_time(sequence, index) for sequence in sequences]
        past = [history[lag] for history, lags in zip(histories, taps, strict=False) for lag in lags]
        results = inner([*current, *past, *carried, *fixed], count, rng)
        for history, result in zip(histories, results, strict=False):
            history.append(result)
        carried = results[len(histories) :][: len(carried)]
        if info.as_while and spread(results[-1], count).all():
            break
    stacks = [
        Rows(np.stack([spread(x, count) for x in history], 1)) if has_rows(history) else np.stack(history)
        for history in histories
    ]
    return [*stacks, *carried]

"""Operations with no translation, which PyTensor runs one point at a time.

Their nodes have the kind "opaque", and the analyses assume the worst of them. A point at which the arithmetic
raises gives NaN. An operation that cannot be run at all is refused by name.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.c.op import COp
from pytensor.scalar import get_scalar_type

from bothways._core.errors import BothwaysError, Intractable
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.nodes import Node, Shape

Perform = Callable[..., list[Any]]

CHANGING_SHAPE = (
    "the shape of an array depends on a random variable; use pm.math.switch, not a slice or a mask"
)

# In units of one elementwise NumPy number, what it costs to call an operation on arrays, and on scalars.
CALL_WORK, SCALAR_CALL_WORK = 5000, 2000

# What an operation raises at a point outside its domain. LinAlgError is a ValueError.
_DOMAIN_ERRORS = (ArithmeticError, IndexError, ValueError)

# An operation may keep its working storage on itself, so threads take turns.
_RUNNING = threading.RLock()


def plain(arg: Any) -> Any:
    """Return a traced value that must be constant, as PyTensor expects it."""
    if is_varying(arg):
        raise Intractable(CHANGING_SHAPE)
    return arg.value[0, 0, ...] if isinstance(arg, Node) else arg


def is_varying(arg: Any) -> bool:
    """Return whether a traced value is a node that depends on an input."""
    return isinstance(arg, Node) and bool(arg.inputs)


def performer(apply: Any) -> Perform:
    """Return the ``perform`` method of an application, as a function from its inputs to its outputs."""

    def perform(*values: Any) -> list[Any]:
        cells: list[list[Any]] = [[None] for _ in apply.outputs]
        apply.op.perform(apply, list(values), cells)
        return [cell[0] for cell in cells]

    return perform


def fold(apply: Any, args: Sequence[Any]) -> list[Any]:
    """Return the outputs of an application whose arguments are all constant."""
    return _runner(apply)(*map(plain, args))


def translated(apply: Any, args: Sequence[Any], budget: Budget) -> list[Node]:
    """Return a node for each output of an application, of which some arguments vary."""
    if not all(_is_dense(output) for output in apply.outputs):
        raise Intractable(f"{apply.op} makes a sparse matrix, a slice or the like from a random variable")
    run = _runner(apply)
    places = [place for place, arg in enumerate(args) if is_varying(arg)]
    varying = [args[place] for place in places]
    fixed = [None if is_varying(arg) else plain(arg) for arg in args]

    def run_at(values: Sequence[np.ndarray]) -> list[Any] | None:
        inputs = list(fixed)
        for place, value in zip(places, values, strict=True):
            inputs[place] = value
        try:
            return run(*inputs)
        except BothwaysError:
            raise
        except _DOMAIN_ERRORS:
            return None

    def kernel(which: int, shape: Shape, *values: np.ndarray) -> np.ndarray:
        lead = nodes.leading(values)
        values = tuple(np.broadcast_to(x, lead + x.shape[2:]) for x in values)
        results = []
        for at in np.ndindex(lead):
            budget.tick()
            outputs = run_at([x[at] for x in values])
            results.append(np.full(shape, np.nan) if outputs is None else np.array(outputs[which]))
            if results[-1].shape != shape:
                raise Intractable(CHANGING_SHAPE)
        return nodes.widened(results).reshape(lead + shape)

    shapes = _output_shapes(apply, [run_at(example) for example in _examples(varying)])
    # Most untranslated operations on a matrix factorise it.
    cubic = sum(arg.size * min(arg.shape[-2:]) for arg in varying if len(arg.shape) > 1)
    work = CALL_WORK + sum(arg.size for arg in varying) + cubic / nodes.FLOPS_PER_UNIT
    return [
        Node(
            "opaque", varying, shape, partial(kernel, which, shape), is_integer=_is_integer(output), work=work
        )
        for which, (output, shape) in enumerate(zip(apply.outputs, shapes, strict=True))
    ]


def translated_elementwise(apply: Any, args: Sequence[Node], budget: Budget) -> list[Node]:
    """Return a node for each output of an ``Elemwise`` whose scalar operation is unknown."""
    scalars = [get_scalar_type(variable.dtype)() for variable in apply.inputs]
    run = _runner(apply.op.scalar_op.make_node(*scalars))

    def kernel(which: int, *values: np.ndarray) -> np.ndarray:
        elements = np.broadcast(*values)
        results = []
        for numbers in zip(*elements.iters, strict=True):
            budget.tick()
            try:
                results.append(run(*numbers)[which])
            except BothwaysError:
                raise
            except _DOMAIN_ERRORS:
                results.append(np.nan)
        is_float = not _is_integer(apply.outputs[which])
        return nodes.widened(np.array(results, float if is_float else None)).reshape(elements.shape)

    kernel(0, *(np.ones(1) for _ in args))  # If it has no Python code, it is refused now.
    work = SCALAR_CALL_WORK * int(np.prod(np.broadcast_shapes(*(arg.shape for arg in args))))
    return [
        nodes.elementwise(
            "opaque", *args, kernel=partial(kernel, which), is_integer=_is_integer(output), work=work
        )
        for which, output in enumerate(apply.outputs)
    ]


def _is_dense(variable: Any) -> bool:
    return hasattr(variable.type, "dtype") and not hasattr(variable.type, "format")


def _is_integer(variable: Any) -> bool:
    return np.dtype(variable.type.dtype).kind != "f"


def _runner(apply: Any) -> Perform:
    """Return a function that runs an application on copies of its inputs, in the dtypes that it declares."""
    dtypes = [variable.type.dtype if _is_dense(variable) else None for variable in apply.inputs]
    are_scalars = [not hasattr(variable.type, "broadcastable") for variable in apply.inputs]
    # Preparing an application writes on it, so a copy is run.
    apply = Apply(apply.op, [v.type() for v in apply.inputs], [v.type() for v in apply.outputs])
    with _refusing(apply.op):
        if type(apply.op).make_thunk in (Op.make_thunk, COp.make_thunk):
            apply.op.prepare_node(apply, None, None, "py")
            perform = performer(apply)
        else:
            perform = _compiled(apply)

    def convert(value: Any, dtype: str | None, is_scalar: bool) -> Any:
        if dtype is None:
            return value
        array = np.array(value, dtype)
        return array[()] if is_scalar else array

    def run(*values: Any) -> list[Any]:
        with _RUNNING, _refusing(apply.op):
            return perform(*map(convert, values, dtypes, are_scalars))

    return run


def _compiled(apply: Any) -> Perform:
    """Return a function for an operation that has no plain ``perform``, such as a loop."""
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        return pytensor.function(apply.inputs, apply.outputs, mode=Mode("py", None), on_unused_input="ignore")


@contextmanager
def _refusing(op: Any) -> Iterator[None]:
    """Turn any failure of outside code, other than an error of its domain, into a refusal."""
    try:
        yield
    except (*_DOMAIN_ERRORS, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise Intractable(f"{op} cannot be run in Python ({type(error).__name__}: {cause})") from error


def _examples(args: Sequence[Node]) -> Iterator[list[np.ndarray]]:
    """Yield varied values for some arguments, in the hope that an operation accepts one of them."""
    rng = np.random.default_rng(0)

    def positive(arg: Node) -> np.ndarray:
        if arg.is_integer:
            return np.zeros(arg.shape, int)
        if len(arg.shape) > 1 and arg.shape[-1] == arg.shape[-2]:
            return np.broadcast_to(np.eye(arg.shape[-1]), arg.shape)
        return np.sort(rng.uniform(size=arg.size)).reshape(arg.shape)

    yield [np.ones(arg.shape) for arg in args]
    yield [positive(arg) for arg in args]
    inputs = sorted({node for arg in args for node in arg.inputs}, key=lambda node: node.serial)
    point = {x: np.ones(x.shape, int) if x.is_integer else rng.normal(size=x.shape) for x in inputs}
    with np.errstate(all="ignore"):
        values = nodes.Program(args)({x: np.asarray(value)[None, None] for x, value in point.items()})
    yield [value[0, 0] for value in values]


def _output_shapes(apply: Any, trials: list[list[Any] | None]) -> Sequence[Shape]:
    """Return the shapes of an application's outputs, given its outputs at some examples."""
    shapes = {tuple(np.shape(output) for output in outputs) for outputs in trials if outputs is not None}
    if len(shapes) > 1:
        raise Intractable(CHANGING_SHAPE)
    if shapes:
        return shapes.pop()
    declared = [getattr(output.type, "shape", ()) for output in apply.outputs]
    if any(None in shape for shape in declared):
        raise Intractable(
            f"{apply.op} fails at every trial value, and does not declare the shape of its result"
        )
    return declared

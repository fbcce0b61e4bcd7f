"""Running PyTensor graphs without waiting for a compiler.

Native code for a small model takes from five seconds to over a minute to build. PyTensor's Python mode
evaluates the same graph at once and, vectorised, at many points for about the price of one.
"""

import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_graph
from pytensor.compile import Mode, optdb
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Op, RewriteDatabaseQuery, node_rewriter
from pytensor.graph.basic import clone_get_equiv
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import SequentialGraphRewriter, in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.link.vm import VMLinker
from pytensor.scalar import Add, Mul
from pytensor.tensor.basic import get_underlying_scalar_constant_value
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomGeneratorType
from pytensor.tensor.utils import import_func_from_string
from scipy import special

from bothways._core import internals, stack
from bothways._model.ragged import RaggedError, stack_strictly

# PyTensor's settings are global, so threads take turns to build and compile graphs. They run them freely.
COMPILING = threading.RLock()

MOST_INTERPRETED = 20_000  # Values in one step of a graph, past which native code repays its compilation.
_CHUNK_VALUES, _CHUNK_ROWS = 2**18, 2048  # The most values and points in one step of a vectorised graph.
# What a graph raises at a point where it is undefined. LinAlgError is a ValueError.
_FAILURES = (ArithmeticError, IndexError, ValueError)

_SPECIALISE = optdb["specialize"].query(*(f"+{name}" for name in internals.SPECIALISING_REWRITES))

# PyTensor 2 gives 0 / x the shape of the quotient itself, which it then rewrites again, without end. It does
# so wherever shapes are not tracked. In our own queries, ``_zero_quotient`` takes that rewrite's place.
_ENDLESS_REWRITES = [internals.ZERO_QUOTIENT_REWRITE] if stack.OLD_PYMC else []

# Steps that PyTensor's Python mode would take one element at a time.
_KERNELS: dict[str, Callable[..., Any]] = {
    "Cast": np.array,
    "Identity": np.array,
    "Second": lambda like, value: np.broadcast_arrays(like, value)[1].copy(),
    # With no upper bound, a Censored is clip(x, low, x), which NumPy's clip would leave as x.
    "Clip": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    "TriGamma": lambda x: special.polygamma(1, x),
    "Softplus": lambda x: np.logaddexp(0.0, x),
    "Log1mexp": lambda x: np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


@contextmanager
def interpreting() -> Iterator[None]:
    """Hold the lock on PyTensor, and keep it from calling a compiler. Call no user's function inside."""
    # With stack traces, PyTensor 2's rewrites can take memory that is exponential in a model's size.
    flags = pytensor.config.change_flags(mode="FAST_COMPILE", cxx="", traceback__limit=0)
    with COMPILING, stack.quietly(), flags:
        yield


def interpreted(
    inputs: Sequence[Any], outputs: Sequence[Any], *, seed: int | None = None
) -> Callable[..., Any]:
    """Return graphs as a function that needs no compiler, with the rewrites that keep them accurate."""
    with interpreting():
        function = _linked(inputs, outputs, ["fast_compile", "canonicalize", "stabilize"], seed)
    return np.errstate(all="ignore")(lambda *values: function(*values))


def generators(outputs: Sequence[Any]) -> list[Any]:
    """Return the random generators among the inputs of some graphs."""
    return [v for v in graph_inputs(outputs) if isinstance(v.type, RandomGeneratorType)]


def simplified(outputs: Sequence[Any], *, exclude: Sequence[str] = ()) -> list[Any]:
    """Return copies of some graphs: stabilised, inner graphs inlined, and -inf for an invalid parameter.

    ``exclude`` names rewrites to leave out. The copies have random generators of their own.
    """
    new_generators = {v: pytensor.shared(np.random.default_rng(0)) for v in generators(outputs)}
    inputs = [v for v in graph_inputs(outputs) if v not in new_generators]
    options = {"clone_inner_graphs": True} if stack.OLD_PYMC else {}  # PyTensor 2 rewrites a loop in place.
    copies = clone_get_equiv(
        inputs, outputs, copy_inputs=False, copy_orphans=False, memo=dict(new_generators), **options
    )
    for copy in copies.values():
        if getattr(copy, "owner", None):
            copy.tag.trace = []
    graphs = [copies[v] for v in outputs]
    if not new_generators:  # A random graph's nodes must stay whole, for their generators to be advanced.
        graphs = rewrite_graph(graphs, include=[], custom_rewrite=in2out(_inline, ignore_newtrees=False))
    rewrites = ["canonicalize", "stabilize", "merge", internals.BOUNDS_REWRITE]
    if "pytensor.xtensor" in sys.modules:  # Asking for it any sooner would take the name that it needs.
        rewrites.append("lower_xtensor")
    final_rewrite = (
        SequentialGraphRewriter(in2out(_zero_quotient), _SPECIALISE) if _ENDLESS_REWRITES else _SPECIALISE
    )
    return rewrite_graph(
        graphs, include=rewrites, exclude=[*exclude, *_ENDLESS_REWRITES], custom_rewrite=final_rewrite
    )


class Rowwise:
    """Graphs of one point, as a function of many, in chunks of bounded memory.

    It is called with a column of values for each input, and then a value for each argument, which all points
    share. Where a point makes the arithmetic raise, as a singular matrix does, its results are NaN. Where
    it is out of range as an index, they are -inf.

    Parameters
    ----------
    inputs, arguments, outputs
        The variables that differ between points, those that do not, and the graphs of them.
    example
        One call's worth of values, with one row in each column. An error there is not caught.
    vectorise
        Whether to try to take all points at once. By default a random graph is not tried, since all
        points might share one draw.
    native
        Whether a wide graph is worth compiling.
    rewrite
        Whether to tidy the vectorised graph, which takes longer to build and is quicker to run.
    """

    def __init__(
        self,
        inputs: Sequence[Any],
        arguments: Sequence[Any],
        outputs: Sequence[Any],
        example: Sequence[Any],
        *,
        vectorise: bool | None = None,
        native: bool = False,
        rewrite: bool = True,
    ) -> None:
        self._input_count = len(inputs)
        self._is_vectorised = False
        self._chunk_rows = _CHUNK_ROWS
        rewrites = ["canonicalize", "merge"] if rewrite else []
        if vectorise is None:
            vectorise = not generators(outputs)
        first, fixed = example[: len(inputs)], example[len(inputs) :]
        self.width = max(map(np.size, first))  # The most values that any step takes for one point.
        # PyTensor cannot vectorise every graph, and it has no one error for those that it cannot.
        with interpreting(), suppress(Exception):
            columns = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs]
            batch = vectorize_graph(list(outputs), dict(zip(inputs, columns, strict=True)))
            self.width = max(self.width, *map(_width, ancestors(batch)))
            if vectorise and not (native and self.width > MOST_INTERPRETED):
                self._function = _linked([*columns, *arguments], batch, rewrites)
                self._ndims = [v.ndim + 1 for v in outputs]
                self._example_results = self._at_once([np.concatenate([row, row]) for row in first], fixed)
                self._is_vectorised = True
                self._chunk_rows = min(_CHUNK_ROWS, _CHUNK_VALUES // self.width + 1)
                return
        if native and self.width > MOST_INTERPRETED:
            with COMPILING, stack.quietly():
                self._function = compile_graph([*inputs, *arguments], outputs, on_unused_input="ignore")
                self._example_results = self._in_turn(first, fixed)
        else:
            with interpreting():
                self._function = _linked([*inputs, *arguments], outputs, rewrites)
                self._example_results = self._in_turn(first, fixed)

    def trust_inputs(self) -> None:
        """Skip PyTensor's checks of each call, for a caller whose arrays always have the example's types."""
        self._function.trust_input = self._is_vectorised

    def seed(self, rng: np.random.Generator) -> None:
        """Restart the generators of a random graph."""
        for shared in self._function.get_shared():
            if isinstance(shared.type, RandomGeneratorType):
                shared.set_value(np.random.default_rng(rng.integers(2**62)), borrow=True)

    def __call__(self, *values: Any) -> list[np.ndarray]:
        """Return each output, shaped (point, ...), given the columns and then the arguments."""
        columns, arguments = values[: self._input_count], values[self._input_count :]
        count = len(columns[0])
        rows = self._chunk_rows
        with np.errstate(all="ignore"):
            if 0 < count <= rows:
                return self._evaluate_guarded(columns, arguments)
            results = [np.empty((0, *like.shape[1:]), like.dtype) for like in self._example_results]
            for start in range(0, count, rows):
                chunk = slice(start, start + rows)
                parts = self._evaluate_guarded([column[chunk] for column in columns], arguments)
                if start == 0:
                    results = [np.empty((count, *part.shape[1:]), part.dtype) for part in parts]
                for place, part in enumerate(parts):  # An integer result becomes real to hold a NaN.
                    results[place] = results[place].astype(np.result_type(results[place], part), copy=False)
                    results[place][chunk] = part
        return results

    def _evaluate_guarded(self, columns: Sequence[Any], arguments: Sequence[Any]) -> list[np.ndarray]:
        """Return the outputs for one chunk, which is halved until each point that fails is alone."""
        try:
            return (self._at_once if self._is_vectorised else self._in_turn)(columns, arguments)
        except _FAILURES as error:
            if (
                isinstance(error, RaggedError) and self._chunk_rows > 1
            ):  # Halving would fail at nearly every size.
                self._chunk_rows = 1
                return self(*columns, *arguments)
            half = len(columns[0]) // 2
            if half == 0:
                fill = -np.inf if isinstance(error, IndexError) else np.nan
                return [np.full((1, *like.shape[1:]), fill) for like in self._example_results]
        first = self._evaluate_guarded([column[:half] for column in columns], arguments)
        second = self._evaluate_guarded([column[half:] for column in columns], arguments)
        return [np.concatenate(parts) for parts in zip(first, second, strict=True)]

    def _at_once(self, columns: Sequence[Any], arguments: Sequence[Any]) -> list[np.ndarray]:
        count = len(columns[0])
        results = []
        for result, ndim in zip(self._function(*columns, *arguments), self._ndims, strict=True):
            if result.ndim != ndim:  # A result that is the same at all points has no axis for them.
                result = result[None]
            if len(result) != count:
                result = np.broadcast_to(result, (count, *result.shape[1:])).copy()
            results.append(result)
        return results

    def _in_turn(self, columns: Sequence[Any], arguments: Sequence[Any]) -> list[np.ndarray]:
        rows = (self._function(*map(np.asarray, row), *arguments) for row in zip(*columns, strict=True))
        return [np.array(column) for column in zip(*rows, strict=True)]


def _width(variable: Any) -> int:
    """Return the number of values for each point, in a variable whose first axis may run over points."""
    shape = getattr(variable.type, "shape", ())
    return math.prod(n or 1 for n in shape) if shape[:1] == (None,) else 1


def _linked(
    inputs: Sequence[Any], outputs: Sequence[Any], rewrites: Sequence[str], seed: int | None = 0
) -> Any:
    """Return a PyTensor function that runs in Python, after the named groups of rewrites."""
    query = RewriteDatabaseQuery(include=["py_only", *rewrites]).register(
        (_SPECIALISE, 2), (in2out(_as_ufunc, stack_strictly), 99)
    )
    if _ENDLESS_REWRITES and "canonicalize" in rewrites:
        query = query.excluding(*_ENDLESS_REWRITES).register((in2out(_zero_quotient), 1.9))
    mode = Mode(VMLinker(use_cloop=False, c_thunks=False), query)
    return compile_graph(inputs, outputs, mode=mode, random_seed=seed, on_unused_input="ignore")


@node_rewriter([OpFromGraph])
def _inline(graph: Any, node: Apply) -> list[Any]:
    return internals.inlined(node)


@node_rewriter([pt.true_div, pt.int_div])
def _zero_quotient(graph: Any, node: Apply) -> list[Any] | None:
    """Rewrite 0 / x as zeros that take their shape from the operands."""
    numerator, denominator = node.inputs
    if (
        get_underlying_scalar_constant_value(numerator, only_process_constants=True, raise_not_constant=False)
        != 0
    ):
        return None
    return [pt.second(denominator, pt.zeros_like(numerator, dtype=node.outputs[0].dtype))]


class _Ufunc(Op):
    """An elementwise step as one NumPy call. ``Elemwise`` takes at most 32 terms, and five times as long."""

    def __init__(self, kernel: Callable[..., Any], dtype: str) -> None:
        self.kernel = kernel
        self.dtype = np.dtype(dtype)

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Sequence[list[Any]]) -> None:
        outputs[0][0] = np.asarray(self.kernel(*inputs), self.dtype)


@node_rewriter([Elemwise])
def _as_ufunc(graph: Any, node: Apply) -> list[Any] | None:
    """Replace an ``Elemwise`` by a ``_Ufunc``, where NumPy would give the same result."""
    scalar = node.op.scalar_op
    result = node.outputs[0]
    name, arity, _ = getattr(scalar, "nfunc_spec", None) or ("", None, None)
    kernel = function = import_func_from_string(name)
    if type(scalar).__name__ in _KERNELS:
        kernel = _KERNELS[type(scalar).__name__]
    elif isinstance(scalar, Add | Mul):
        kernel = lambda first, *rest: reduce(function, rest, np.asarray(first, result.dtype))  # noqa: E731
    elif arity != len(node.inputs) or len(node.outputs) > 1:
        return None
    elif result.dtype != "bool" and all(v.dtype != result.dtype for v in node.inputs):
        return None  # NumPy would take the logarithm of a small integer in half precision.
    return Apply(_Ufunc(kernel, result.dtype), node.inputs, [result.type()]).outputs

"""New observations, drawn at given values of the free variables. None of those is ever drawn again."""

from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.op import RandomVariable

from bothways._core.draws import Points
from bothways._core.errors import BothwaysError, unknown
from bothways._model.compiled import Compiled, bare
from bothways._model.evaluation import Rowwise, generators, interpreted, interpreting, simplified


class Predictor:
    """Draws one variable of a model, with some of its ``Data`` replaced."""

    def __init__(self, compiled: Compiled, variable: Any, replaced: Mapping[Any, np.ndarray]) -> None:
        self._compiled, data = compiled, {**compiled.data, **replaced}
        self._values = list(data.values())
        resized = {v for v in replaced if np.shape(data[v]) != np.shape(compiled.data.get(v, ()))}
        try:
            with interpreting():
                graphs = compiled.at_points([_sized(variable, resized)], data)
            example = [*compiled.columns(compiled.example), *self._values]
            self._function = compiled.function_of(graphs, partial(_drawing, *graphs, example))
        except (AssertionError, IndexError, TypeError, ValueError) as error:
            if not replaced:
                raise
            cause = str(error).partition("\n")[0]
            raise BothwaysError(f"the new data do not fit {variable.name}: {cause}") from error
        self.size = self(compiled.example, np.random.default_rng(0)).size

    def __call__(self, points: Points, rng: np.random.Generator) -> np.ndarray:
        self._function.seed(rng)
        return self._function(*self._compiled.columns(points), *self._values)[0]


def _drawing(inputs: list[Any], arguments: list[Any], outputs: list[Any], example: list[Any]) -> Rowwise:
    with interpreting():
        (output,) = outputs = simplified(outputs)
        random = generators(outputs)
        # Vectorised, a random node is drawn afresh at each point only if it depends on the point.
        alone = len(random) == 1 and _is_plain(output) and set(inputs) & set(graph_inputs(outputs))
    return Rowwise(inputs, arguments, outputs, example, vectorise=bool(alone or not random))


def from_prior(compiled: Compiled, count: int, rng: np.random.Generator) -> Points | None:
    """Up to ``count`` draws of the free variables from their own distributions; None if none can be made."""
    rows = []
    with suppress(NotImplementedError):
        with interpreting():
            graphs = simplified([bare(v) for v in compiled.free])
            function = interpreted([], graphs, seed=int(rng.integers(2**31)))
        for place in range(count):
            # The first call may still compile. A vague prior's draw can underflow, and fail a child.
            with (
                nullcontext() if place else interpreting(),
                suppress(ArithmeticError, IndexError, ValueError),
            ):
                rows.append(function())
    return {v.name: np.array([row[i] for row in rows]) for i, v in enumerate(compiled.free)} if rows else None


def replacements(compiled: Compiled, data: Mapping[str, Any]) -> dict[Any, np.ndarray]:
    """New values for some ``pm.Data``, and for the lengths of their dims, as ``pm.set_data`` would give."""
    model, found = compiled.model, {}
    known = {v.name: v for v in model.data_vars}
    for name, value in data.items():
        if name not in known:
            raise unknown("pm.Data", name, known)
        v, array = known[name], np.asarray(value)
        if array.ndim != v.ndim or array.dtype.kind not in "biuf":
            raise BothwaysError(
                f"{name} must be numbers with {v.ndim} axes, as in the model; got {array.shape}"
            )
        if "float" not in v.dtype and (array != array.astype(v.dtype)).any():
            raise BothwaysError(f"{name} holds whole numbers in the model, so its new values must be whole")
        found[v] = array.astype(v.dtype)
        for dim, length in zip(model.named_vars_to_dims.get(name, ()), array.shape, strict=False):
            if (shared := model.dim_lengths.get(dim)) in compiled.data:
                found[shared] = np.asarray(length, shared.dtype)
    return found


def _is_plain(variable: Any) -> bool:
    return isinstance(getattr(variable.owner, "op", None), RandomVariable)


def _sized(variable: Any, resized: set[Any]) -> Any:
    """An observed variable keeps its size, unless new data give its parameters another."""
    if _is_plain(variable):
        op = variable.owner.op
        parameters, size = op.dist_params(variable.owner), op.size_param(variable.owner)
        if resized & set(graph_inputs(parameters)) and not resized & set(graph_inputs([size])):
            return op.make_node(op.rng_param(variable.owner), None, *parameters).outputs[1]
    return variable

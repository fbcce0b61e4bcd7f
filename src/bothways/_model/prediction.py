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
from bothways._model.compiled import Compiled
from bothways._model.evaluation import Rowwise, generators, interpreted, interpreting, simplified
from bothways._model.labelled import unlabelled


class Predictor:
    """Draws one variable of a model, with some of its ``Data`` replaced. ``size`` counts its elements."""

    def __init__(self, compiled: Compiled, variable: Any, replaced: Mapping[Any, np.ndarray]) -> None:
        self._compiled = compiled
        data = {**compiled.data, **replaced}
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
        """Return one draw at each point of the free variables, shaped (point, ...)."""
        self._function.seed(rng)
        return self._function(*self._compiled.columns(points), *self._values)[0]


def _drawing(inputs: list[Any], arguments: list[Any], outputs: list[Any], example: list[Any]) -> Rowwise:
    """Return the function that draws from one random graph at each point, vectorised if that is safe."""
    with interpreting():
        (output,) = outputs = simplified(outputs)
        random = generators(outputs)
        # Vectorised, a random node is drawn afresh at each point only if it depends on the point.
        reads_point = not set(inputs).isdisjoint(graph_inputs(outputs))
        is_drawn_afresh = len(random) == 1 and _is_plain(output) and reads_point
    return Rowwise(inputs, arguments, outputs, example, vectorise=is_drawn_afresh or not random)


def from_prior(compiled: Compiled, count: int, rng: np.random.Generator) -> Points | None:
    """Return up to ``count`` draws of the free variables from their priors, or None if none succeeds."""
    rows = []
    with suppress(NotImplementedError):
        with interpreting():
            graphs = simplified([unlabelled(v) for v in compiled.free])
            function = interpreted([], graphs, seed=int(rng.integers(2**31)))
        for place in range(count):
            turn = interpreting() if place == 0 else nullcontext()  # The first call may still compile.
            # A vague prior's draw can underflow, and fail a child.
            with turn, suppress(ArithmeticError, IndexError, ValueError):
                rows.append(function())
    if not rows:
        return None
    return {v.name: np.array([row[i] for row in rows]) for i, v in enumerate(compiled.free)}


def replacements(compiled: Compiled, data: Mapping[str, Any]) -> dict[Any, np.ndarray]:
    """Return new values by shared variable, for some ``pm.Data`` and for the lengths of their dims.

    They are those that ``pm.set_data`` would set.
    """
    model = compiled.model
    values = {}
    variables = {v.name: v for v in model.data_vars}
    for name, value in data.items():
        if name not in variables:
            raise unknown("pm.Data", name, variables)
        variable = variables[name]
        array = np.asarray(value)
        if array.ndim != variable.ndim or array.dtype.kind not in "biuf":
            raise BothwaysError(
                f"{name} must be numbers with {variable.ndim} axes, as in the model; got {array.shape}"
            )
        if "float" not in variable.dtype and (array != array.astype(variable.dtype)).any():
            raise BothwaysError(f"{name} holds whole numbers in the model, so its new values must be whole")
        values[variable] = array.astype(variable.dtype)
        for dim, length in zip(model.named_vars_to_dims.get(name, ()), array.shape, strict=False):
            shared = model.dim_lengths.get(dim)
            if shared in compiled.data:
                values[shared] = np.asarray(length, shared.dtype)
    return values


def _is_plain(variable: Any) -> bool:
    """Return whether a variable is the draw of a single ``RandomVariable``, with no inner graph."""
    return isinstance(getattr(variable.owner, "op", None), RandomVariable)


def _sized(variable: Any, resized: set[Any]) -> Any:
    """Return a variable with its size dropped, if new data have changed the shape of its parameters alone."""
    if _is_plain(variable):
        op = variable.owner.op
        parameters = op.dist_params(variable.owner)
        size = op.size_param(variable.owner)
        if resized & set(graph_inputs(parameters)) and not resized & set(graph_inputs([size])):
            return op.make_node(op.rng_param(variable.owner), None, *parameters).outputs[1]
    return variable

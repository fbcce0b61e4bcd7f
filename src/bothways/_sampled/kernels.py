"""A user's transition, as a function that advances many replicates, each with its own data."""

import inspect
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bothways._core.draws import Points
from bothways._core.errors import BothwaysError, listing
from bothways._core.places import place
from bothways._model.simulation.simulator import Simulator

ReplicateValues = dict[str, Any]  # The free variables of one replicate, or its data, by name.
StepFunction = Callable[[ReplicateValues, ReplicateValues, np.random.Generator], Any]


@dataclass(frozen=True)
class TransitionKernel:
    """A transition, with its name for messages. One that is ``transformed`` works on PyMC's scales."""

    step: StepFunction
    name: str
    simulator: Simulator
    transformed: bool = False

    def advance(self, start: Points, steps: int, rng: np.random.Generator, deadline: float) -> Points:
        """Return the replicates after some steps each; only the first few, if the deadline passes."""
        simulator, step = self.simulator, self.step
        ends: list[list[np.ndarray]] = []
        origins = simulator.transformed(start) if self.transformed else start
        for point, data in zip(rows(origins, simulator.free), rows(origins, simulator.observed), strict=True):
            for _ in range(steps):
                try:
                    moved = step(point, data, rng)
                except Exception as error:
                    # A fault in what the last step returned is the likelier cause.
                    self._require_point(point, origins, len(ends))
                    one_row = {name: np.asarray(value)[None] for name, value in {**point, **data}.items()}
                    where = place(one_row, 0)
                    raise BothwaysError(f"{self.name} raised {error!r} at {where}") from error
                point = moved
            # A kernel may write each of its results into the same arrays.
            try:
                ends.append([np.array(point[name]) for name in simulator.free])
            except (KeyError, TypeError, IndexError, ValueError):
                self._require_point(point, origins, len(ends))
                raise
            if time.monotonic() > deadline:
                break
        end = {name: column[: len(ends)] for name, column in origins.items()}
        for name, column in zip(simulator.free, zip(*ends, strict=True), strict=True):
            end[name] = self._stacked(name, column, origins)
        return simulator.natural(end) if self.transformed else end

    def _stacked(self, name: str, values: Sequence[np.ndarray], origins: Points) -> np.ndarray:
        """Return one variable's results as a column, once their shapes and types have been checked."""
        shape = origins[name].shape[1:]
        if not all(value.shape == shape and value.dtype.kind in "biuf" for value in values):
            for index, value in enumerate(values):
                self._require_value(name, value, origins, index)
        column = np.array(values)
        if name not in self.simulator.continuous and column.dtype.kind == "f":
            fractional = np.nonzero(column % 1 > 0)[0]
            if len(fractional):
                raise self._error(
                    f"returned a fraction for {name}, which is an integer", origins, fractional[0]
                )
        return column.astype(np.result_type(column, origins[name]))

    def _require_point(self, point: Any, origins: Points, index: int) -> None:
        """Refuse what a step returned for one replicate, unless it has a valid value for each variable."""
        free = self.simulator.free
        if not isinstance(point, Mapping):
            raise self._error(
                f"must return a dict of {listing(free)}, not {type(point).__name__}", origins, index
            )
        for name in free:
            if name not in point:
                raise self._error(f"must return every free variable, but left out {name}", origins, index)
            self._require_value(name, point[name], origins, index)

    def _require_value(self, name: str, value: Any, origins: Points, index: int) -> None:
        """Refuse a value that is not made of real numbers, in the shape of its variable."""
        try:
            shape = np.asarray(value).astype(float, casting="same_kind").shape
        except (TypeError, ValueError):
            raise self._error(f"must return real numbers for {name}", origins, index) from None
        wanted = origins[name].shape[1:]
        if shape != wanted:
            raise self._error(
                f"returned {name} with shape {shape}, but the model's is {wanted}", origins, index
            )

    def _error(self, fault: str, origins: Points, index: int) -> BothwaysError:
        return BothwaysError(f"{self.name} {fault}; it started from {place(origins, index)}")


def kernel_of_function(step: Any, simulator: Simulator) -> TransitionKernel:
    """Return the kernel of a user's function ``step(point, data, rng)``, or refuse its signature."""
    name = getattr(step, "__name__", "step")
    try:
        inspect.signature(step).bind(None, None, None)
    except TypeError:
        raise BothwaysError(
            "step must be a function step(point, data, rng) that returns a point, or a PyMC step method"
        ) from None
    except ValueError:  # Compiled code may have no signature to read.
        pass
    return TransitionKernel(step, "step" if name == "<lambda>" else name, simulator)


def rows(replicates: Points, names: Sequence[str]) -> Iterator[ReplicateValues]:
    """Iterate over the replicates, giving some variables of each as copies that a user's step may change."""
    if not names:
        return ({} for _ in next(iter(replicates.values())))
    columns = [replicates[name].copy() for name in names]
    return (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))

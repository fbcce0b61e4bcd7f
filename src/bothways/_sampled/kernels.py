"""A user's transition, as a function that advances many replicates, each with its own data."""

import inspect
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bothways._core.draws import Points
from bothways._core.errors import BothwaysError, listing
from bothways._core.places import place
from bothways._model.simulation.simulator import Simulator

Point = dict[str, Any]
Step = Callable[[Point, Point, np.random.Generator], Any]


@dataclass(frozen=True)
class Kernel:
    """A step, and its name for messages. One that is ``transformed`` works on PyMC's scales."""

    step: Step
    name: str
    simulator: Simulator
    transformed: bool = False

    def advance(self, start: Points, steps: int, rng: np.random.Generator, deadline: float) -> Points:
        """The replicates after some steps; only the first few, if the deadline passes."""
        simulator, step = self.simulator, self.step
        ends: list[list[np.ndarray]] = []
        given = simulator.transformed(start) if self.transformed else start
        for point, data in zip(rows(given, simulator.free), rows(given, simulator.observed), strict=True):
            for _ in range(steps):
                try:
                    moved = step(point, data, rng)
                except Exception as error:
                    # A fault in what the last step returned is the likelier cause.
                    self._require_point(point, given, len(ends))
                    where = place({name: np.asarray(v)[None] for name, v in {**point, **data}.items()}, 0)
                    raise BothwaysError(f"{self.name} raised {error!r} at {where}") from error
                point = moved
            # A kernel may write each of its results into the same arrays.
            try:
                ends.append([np.array(point[name]) for name in simulator.free])
            except (KeyError, TypeError, IndexError, ValueError):
                self._require_point(point, given, len(ends))
                raise
            if time.monotonic() > deadline:
                break
        end = {name: column[: len(ends)] for name, column in given.items()}
        for name, column in zip(simulator.free, zip(*ends, strict=True), strict=True):
            end[name] = self._stacked(name, column, given)
        return simulator.natural(end) if self.transformed else end

    def _stacked(self, name: str, values: Sequence[np.ndarray], given: Points) -> np.ndarray:
        if {(v.shape, v.dtype.kind in "biuf") for v in values} != {(given[name].shape[1:], True)}:
            for i, value in enumerate(values):
                self._require_value(name, value, given, i)
        column = np.array(values)
        if name not in self.simulator.continuous and column.dtype.kind == "f":
            for i in np.nonzero(column % 1 > 0)[0]:
                raise self._error(f"returned a fraction for {name}, which is an integer", given, i)
        return column.astype(np.result_type(column, given[name]))

    def _require_point(self, point: Any, given: Points, i: int) -> None:
        free = self.simulator.free
        if not isinstance(point, Mapping):
            raise self._error(f"must return a dict of {listing(free)}, not {type(point).__name__}", given, i)
        for name in free:
            if name not in point:
                raise self._error(f"must return every free variable, but left out {name}", given, i)
            self._require_value(name, point[name], given, i)

    def _require_value(self, name: str, value: Any, given: Points, i: int) -> None:
        try:
            shape = np.asarray(value).astype(float, casting="same_kind").shape
        except (TypeError, ValueError):
            raise self._error(f"must return real numbers for {name}", given, i) from None
        if shape != (wanted := given[name].shape[1:]):
            raise self._error(f"returned {name} with shape {shape}, but the model's is {wanted}", given, i)

    def _error(self, fault: str, given: Points, i: int) -> BothwaysError:
        return BothwaysError(f"{self.name} {fault}; it started from {place(given, i)}")


def of_function(step: Any, simulator: Simulator) -> Kernel:
    name = getattr(step, "__name__", "step")
    try:
        inspect.signature(step).bind(None, None, None)
    except TypeError:
        raise BothwaysError(
            "step must be a function step(point, data, rng) that returns a point, or a PyMC step method"
        ) from None
    except ValueError:  # Compiled code may have no signature to read.
        pass
    return Kernel(step, "step" if name == "<lambda>" else name, simulator)


def rows(replicates: Points, names: Sequence[str]) -> Iterator[Point]:
    """Some variables of each replicate, as a dict of copies that a user's function may change."""
    if not names:
        return ({} for _ in next(iter(replicates.values())))
    return map(dict, map(partial(zip, names), zip(*(replicates[name].copy() for name in names), strict=True)))

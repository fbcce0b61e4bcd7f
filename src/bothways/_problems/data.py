"""What problems with rows of data have in common.

A family whose data are not plain columns registers its own ``row_count``, ``first_rows`` or ``with_data``.
"""

from dataclasses import replace
from functools import singledispatch
from typing import Any, ClassVar

from bothways._core.errors import BothwaysError
from bothways._core.text import counted
from bothways._problems import values
from bothways._problems.frozen import assign


class DataProblem:
    """A prior and some rows of data. ``_DATA`` names the fields that have an entry per row."""

    _DATA: ClassVar[tuple[str, ...]]
    held_out: Any

    def _check_held_out(self) -> None:
        """Validate ``held_out`` as data of this family, and store it as a tuple of the ``_DATA`` fields."""
        if self.held_out is None:
            return
        try:
            held_out_problem = with_data(self, self.held_out)
        except BothwaysError as error:
            raise BothwaysError(f"held_out: {error}") from None
        assign(self, held_out=tuple(getattr(held_out_problem, name) for name in self._DATA))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {counted(row_count(self), 'observation')}>"


def data_fields(family: type[DataProblem]) -> tuple[str, ...]:
    """Return the names of a family's arguments that have an entry for each row, in order."""
    return family._DATA


@singledispatch
def row_count(problem: DataProblem) -> int:
    """Return how many rows of data a problem has."""
    return len(getattr(problem, problem._DATA[0]))


@singledispatch
def first_rows(problem: DataProblem, count: int) -> DataProblem:
    """Return the problem as it stood after ``count`` of its rows."""
    return with_data(problem, tuple(getattr(problem, name)[:count] for name in problem._DATA))


@singledispatch
def with_data(problem: DataProblem, data: Any) -> DataProblem:
    """Return the same prior with other data, given in any form that the family's ``held_out`` takes."""
    return with_columns(problem, data)


def with_columns(problem: DataProblem, data: Any) -> DataProblem:
    """Return the same prior with other data: one column, or a tuple of the constructor's data arguments."""
    fields = problem._DATA
    # If the family has one column, a longer tuple is that column's values.
    is_tuple_of_columns = isinstance(data, tuple) and (len(fields) > 1 or len(data) == 1)
    columns = data if is_tuple_of_columns else (data,)
    if len(columns) != len(fields):
        raise BothwaysError(f"give the data as a tuple ({', '.join(fields)})")
    return replace(problem, held_out=None, **dict(zip(fields, columns, strict=True)))  # type: ignore[type-var]


def noise_settings(noise_sd: Any, variance_shape: Any, variance_scale: Any) -> dict[str, float]:
    """Return the checked fields for the noise: a known sd, or the inverse-gamma prior of its variance."""
    if (noise_sd is None) == (variance_shape is None and variance_scale is None):
        raise BothwaysError(
            "give either noise_sd, for known noise, or variance_shape and variance_scale, "
            "for an inverse-gamma prior on its variance"
        )
    if noise_sd is not None:
        return {"noise_sd": values.scale("noise_sd", noise_sd)}
    return {
        "variance_shape": values.scale("variance_shape", variance_shape),
        "variance_scale": values.scale("variance_scale", variance_scale),
    }

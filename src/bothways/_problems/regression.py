"""Linear regression: y ~ N(X w, σ²), with a Gaussian prior on w and σ known or not."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError, TooLarge, listing
from bothways._problems import values
from bothways._problems.data import DataProblem, noise_settings, with_columns, with_data
from bothways._problems.frozen import assign, read_only

MAX_WEIGHTS = 2000  # The posterior covariance is a dense matrix.
_SYMMETRY_TOLERANCE = 1e-8  # How far a correlation may be from its mirror image, by rounding.


@dataclass(frozen=True, eq=False, repr=False)
class LinearRegression(DataProblem):
    """A linear model with Gaussian noise, whose weights are unknown, and whose noise variance may be too.

    The model is w ~ N(prior_mean, prior_sd²) and y ~ N(design @ w, noise_sd²). The answer's variables are
    ``"w"``, a vector of up to 2,000 weights, and, if the noise is unknown, ``"variance"``.

    Parameters
    ----------
    X
        The inputs: an array or a DataFrame with a row for each case, or one column of numbers.
    y
        The output of each case.
    noise_sd
        The known sd of the noise.
    variance_shape, variance_scale
        In place of ``noise_sd``, the inverse-gamma prior of the noise variance.
    prior_mean, prior_sd
        The normal prior of the weights: one number, or one for each. An infinite sd, the default, is flat.
        With unknown noise, ``prior_sd`` is in units of the noise sd, as conjugacy requires.
    prior_covariance
        A full matrix, in place of ``prior_sd``. With unknown noise, it is in units of the noise variance.
    degree
        Fit a polynomial of this degree in the one column of ``X``. The weights go with 1, x, x², and so on.
    intercept
        Put a column of ones before those of ``X``. A polynomial has one in any case.
    predict_at
        New inputs, in the form of ``X``, at which the answer predicts and ``check`` tests the predictive.
    held_out
        A tuple ``(X, y)`` on which ``shortcuts`` scores predictions.

    Examples
    --------
    >>> import bothways as bw
    >>> parabola = bw.LinearRegression([0, 1, 2], [1, 3, 7], degree=2, noise_sd=0.3)
    >>> parabola.design
    array([[1., 0., 0.],
           [1., 1., 1.],
           [1., 2., 4.]])
    >>> exact = bw.solve(parabola)
    >>> exact.map["w"].round(2)
    array([1., 1., 1.])
    >>> exact.predictive([3]).mean().round(2)
    array([13.])
    """

    X: Any
    y: Any
    _: KW_ONLY
    noise_sd: float | None = None
    variance_shape: float | None = None
    variance_scale: float | None = None
    prior_mean: Any = 0.0
    prior_sd: Any = None
    prior_covariance: Any = None
    degree: int | None = None
    intercept: bool = False
    predict_at: Any = None
    held_out: Any = None

    _DATA = ("X", "y")

    def __post_init__(self) -> None:
        inputs = values.numbers("X", self.X, ndim=2)
        outputs = values.numbers("y", self.y)
        if len(inputs) != len(outputs):
            raise BothwaysError(f"X has {len(inputs)} rows and y has {len(outputs)}; give one y for each row")
        is_pandas = hasattr(self.X, "iloc") and hasattr(self.y, "iloc")
        if is_pandas and _is_reordering(self.X.index, self.y.index):
            raise BothwaysError("X and y have the same index in different orders; pass y.loc[X.index]")
        assign(
            self,
            _columns=list(self.X.columns) if hasattr(self.X, "columns") else None,
            X=inputs if inputs.ndim == 2 else inputs[:, None],
            y=outputs,
            **noise_settings(self.noise_sd, self.variance_shape, self.variance_scale),
        )
        self._check_prior(self._checked_width())
        if self.predict_at is not None:
            assign(self, predict_at=checked_inputs(self, "predict_at", self.predict_at))
        self._check_held_out()

    @cached_property
    def design(self) -> np.ndarray:
        """The design matrix, shaped (case, weight): ``X`` with any powers or intercept added."""
        return design_matrix(self, self.X)

    def _checked_width(self) -> int:
        """Check ``degree`` and ``intercept``, and return the number of weights."""
        if not isinstance(self.intercept, bool | np.bool_):
            raise BothwaysError(f"intercept must be true or false; got {self.intercept!r}")
        width = self.X.shape[1] + self.intercept
        if self.degree is not None:
            if self.X.shape[1] != 1:
                raise BothwaysError(f"degree needs one column of inputs, but X has {self.X.shape[1]}")
            width = values.integer("degree", self.degree, least=0) + 1
        if width > MAX_WEIGHTS:
            raise TooLarge(f"the model has {width:,} weights, and the limit is {MAX_WEIGHTS:,}")
        if not width:
            raise BothwaysError("X has no columns; give at least one")
        return int(width)

    def _check_prior(self, width: int) -> None:
        """Check the prior of ``width`` weights, and store it with an entry for each."""
        mean = values.numbers("prior_mean", self.prior_mean)
        assign(self, prior_mean=values.one_each("prior_mean", mean, width, "weights"))
        if self.prior_covariance is None:
            sd = values.scales("prior_sd", np.inf if self.prior_sd is None else self.prior_sd, flat=True)
            assign(self, prior_sd=values.one_each("prior_sd", sd, width, "weights"))
            return
        if self.prior_sd is not None:
            raise BothwaysError("give prior_sd or prior_covariance, not both")
        matrix = values.numbers("prior_covariance", self.prior_covariance, ndim=2)
        if matrix.shape != (width, width):
            raise BothwaysError(f"prior_covariance has shape {matrix.shape}; it needs {(width, width)}")
        try:
            np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            raise BothwaysError("prior_covariance must be positive definite") from None
        sd_products = np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
        if (np.abs(matrix - matrix.T) > _SYMMETRY_TOLERANCE * sd_products).any():
            raise BothwaysError("prior_covariance must be symmetric")
        assign(self, prior_covariance=read_only((matrix + matrix.T) / 2))


def design_matrix(problem: LinearRegression, inputs: np.ndarray) -> np.ndarray:
    """Return rows like those of ``X`` with the problem's powers or intercept added, shaped (row, weight)."""
    if problem.degree is not None:
        with np.errstate(over="ignore"):
            return values.numbers(f"x^{problem.degree}", inputs ** np.arange(problem.degree + 1), ndim=2)
    if problem.intercept:
        return read_only(np.column_stack([np.ones(len(inputs)), inputs]))
    return inputs


def checked_inputs(problem: LinearRegression, name: str, inputs: Any) -> np.ndarray:
    """Return a user's new inputs as rows like those of ``X``. Errors call them ``name``.

    The columns of a DataFrame are matched by name.
    """
    columns = vars(problem)["_columns"]
    width = problem.X.shape[1]
    if columns and hasattr(inputs, "columns"):
        if missing := [column for column in columns if column not in inputs.columns]:
            raise BothwaysError(f"{name} lacks the column {listing(missing)}; name its columns as in X")
        inputs = inputs[columns]
    rows = values.numbers(name, inputs, ndim=2)
    if rows.ndim == 1:
        rows = rows[:, None] if width == 1 else rows[None]
    if rows.shape[1] != width:
        raise BothwaysError(f"{name} has {rows.shape[1]} columns and X has {width}; give rows like X's")
    return rows


@with_data.register
def _with_inputs_and_outputs(problem: LinearRegression, data: Any) -> DataProblem:
    """Return the same prior with another ``(X, y)``, whose columns are matched to the problem's."""
    if isinstance(data, tuple) and len(data) == 2:
        data = checked_inputs(problem, "X", data[0]), data[1]
    return with_columns(problem, data)


def _is_reordering(first: Any, second: Any) -> bool:
    """Return whether two pandas indexes have the same labels in different orders."""
    return not first.equals(second) and set(first) == set(second)

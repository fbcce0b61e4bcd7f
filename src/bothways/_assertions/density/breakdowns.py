"""Telling arithmetic that broke down at an extreme point from a bug in the user's function.

The type of the exception decides wherever it can. But ``math.log(-1)``, SciPy's refusal of a covariance and a
mistake such as a wrong shape all raise a plain ``ValueError``, which holds nothing but its message. The
values at fault are inside the user's function, out of reach. So in these two cases the words decide.
"""

import numpy as np

ARITHMETIC_ERRORS = (ArithmeticError, np.linalg.LinAlgError)


def is_math_domain_error(error: Exception) -> bool:
    """Return whether the ``math`` module refused its argument. Its wording varies with Python's version.

    >>> import math
    >>> try:
    ...     math.log(-1)
    ... except ValueError as error:
    ...     is_math_domain_error(error)
    True
    """
    return any(words in str(error) for words in ("math domain", "positive input", "negative input"))


def is_indefinite_matrix_error(error: Exception) -> bool:
    """Return whether SciPy refused a matrix as not positive definite or semidefinite.

    >>> from scipy import stats
    >>> try:
    ...     stats.multivariate_normal([0, 0], [[1, 2], [2, 1]])
    ... except ValueError as error:
    ...     is_indefinite_matrix_error(error)
    True
    """
    return "definite" in str(error)

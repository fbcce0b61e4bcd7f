"""Linear regression as a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from bothways._model.evaluation import interpreting
from bothways._problems.regression import LinearRegression, design_matrix
from bothways._sampled.gaussian import MAX_RAW_ROWS, add_noise, add_summed_likelihood, float_data, noise_sd_of


@interpreting()
def build_regression(problem: LinearRegression) -> pm.Model:
    """Return a model of the weights ``w`` and, if the noise is unknown, of ``variance``."""
    rows, width = problem.design.shape
    with pm.Model(model=None) as model:
        sd, prior_unit = add_noise(problem)
        w = _add_weights(problem, prior_unit)
        if rows > max(MAX_RAW_ROWS, width):
            # Rotating the rows changes no sum of squares, and leaves only a few that are not zero.
            stacked = np.concatenate([problem.design.T, problem.y[None]]).T
            rotated = linalg.qr(stacked, mode="raw", overwrite_a=True)[1]
            residuals = float_data("rotated_y", rotated[:, -1]) - float_data("rotated_X", rotated[:, :-1]) @ w
            add_summed_likelihood(rows, pt.sum(residuals**2), sd)
        elif rows:
            design = float_data("X", problem.design)
            pm.Normal(
                "y", design @ w, sd, observed=float_data("y_observed", problem.y), shape=design.shape[0]
            )
    return model


def _add_weights(problem: LinearRegression, prior_unit: Any) -> Any:
    """Add ``w`` to the open model, and return it. If only some are flat, the rest have a Potential."""
    mean = float_data("prior_mean", problem.prior_mean)
    width = len(problem.prior_mean)
    if problem.prior_covariance is not None:
        root = float_data("prior_cholesky", np.linalg.cholesky(problem.prior_covariance))
        return pm.MvNormal("w", mean, chol=root * prior_unit, shape=width)
    proper = np.flatnonzero(problem.prior_sd < np.inf)
    if len(proper) == width:
        return pm.Normal("w", mean, float_data("prior_sd", problem.prior_sd) * prior_unit, shape=width)
    w = pm.Flat("w", shape=width)
    if len(proper):
        prior = pm.Normal.dist(mean[proper], float_data("prior_sd", problem.prior_sd[proper]) * prior_unit)
        pm.Potential("prior", pm.logp(prior, w[proper]).sum())
    return w


def new_outputs(problem: LinearRegression, model: pm.Model) -> Any:
    """Return the outputs at ``predict_at`` as a random vector given the model's variables, or None."""
    if problem.predict_at is None:
        return None
    design = pt.as_tensor(design_matrix(problem, problem.predict_at))
    return pm.Normal.dist(design @ model["w"], noise_sd_of(model))

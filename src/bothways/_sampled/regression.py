"""Linear regression as a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from bothways._model.evaluation import interpreting
from bothways._problems.regression import LinearRegression, design_matrix
from bothways._sampled.gaussian import MOST_RAW_ROWS, data, noise, noise_sd_of, summed_likelihood


@interpreting()
def build_regression(problem: LinearRegression) -> pm.Model:
    rows, width = problem.design.shape
    with pm.Model(model=None) as model:
        sd, unit = noise(problem)
        w = _weights(problem, unit)
        if rows > max(MOST_RAW_ROWS, width):
            # Rotating the rows changes no sum of squares, and leaves only a few that are not zero.
            stacked = np.concatenate([problem.design.T, problem.y[None]]).T
            rotated = linalg.qr(stacked, mode="raw", overwrite_a=True)[1]
            residuals = data("rotated_y", rotated[:, -1]) - data("rotated_X", rotated[:, :-1]) @ w
            summed_likelihood(rows, pt.sum(residuals**2), sd)
        elif rows:
            design = data("X", problem.design)
            pm.Normal("y", design @ w, sd, observed=data("y_observed", problem.y), shape=design.shape[0])
    return model


def _weights(problem: LinearRegression, unit: Any) -> Any:
    mean, width = data("prior_mean", problem.prior_mean), len(problem.prior_mean)
    if problem.prior_covariance is not None:
        root = data("prior_cholesky", np.linalg.cholesky(problem.prior_covariance))
        return pm.MvNormal("w", mean, chol=root * unit, shape=width)
    proper = np.flatnonzero(problem.prior_sd < np.inf)
    if len(proper) == width:
        return pm.Normal("w", mean, data("prior_sd", problem.prior_sd) * unit, shape=width)
    w = pm.Flat("w", shape=width)
    if len(proper):
        prior = pm.Normal.dist(mean[proper], data("prior_sd", problem.prior_sd[proper]) * unit)
        pm.Potential("prior", pm.logp(prior, w[proper]).sum())
    return w


def new_outputs(problem: LinearRegression, model: pm.Model) -> Any:
    if problem.predict_at is None:
        return None
    return pm.Normal.dist(
        pt.as_tensor(design_matrix(problem, problem.predict_at)) @ model["w"], noise_sd_of(model)
    )

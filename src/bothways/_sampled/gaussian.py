"""The Gaussian mean as a PyMC model. Its numbers are ``Data``, so one compilation serves many problems."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bothways._model.evaluation import interpreting
from bothways._problems.gaussian import GaussianMean

# Longer data enter through their sums, so that the cost of a draw does not grow with them.
MAX_RAW_ROWS = 1000


def float_data(name: str, value: Any) -> Any:
    """Add a copy of some numbers to the open model, as ``pm.Data`` of floats, and return it."""
    return pm.Data(name, np.array(value, dtype=float))


def add_noise(problem: Any) -> tuple[Any, Any]:
    """Add the noise to the open model. Return its sd, and the unit in which the prior's scale is given."""
    if problem.noise_sd:
        return float_data("noise_sd", problem.noise_sd), 1
    shape = float_data("variance_shape", problem.variance_shape)
    scale = float_data("variance_scale", problem.variance_scale)
    sd = pt.sqrt(pm.InverseGamma("variance", alpha=shape, beta=scale))
    return sd, sd


def noise_sd_of(model: pm.Model) -> Any:
    """Return the noise sd in a model that ``add_noise`` has added to."""
    return model["noise_sd"] if "noise_sd" in model.named_vars else pt.sqrt(model["variance"])


def add_summed_likelihood(rows: int, squares: Any, sd: Any) -> None:
    """Add the normal likelihood of many rows to the open model, from the sum of their squared residuals."""
    log_normaliser = -float_data("rows", rows) * pt.log(sd * math.sqrt(2 * math.pi))
    pm.Potential("likelihood", log_normaliser - squares / sd**2 / 2)


@interpreting()
def build_gaussian(problem: GaussianMean) -> pm.Model:
    """Return a model of ``mu`` and, if the noise is unknown, of ``variance``."""
    rows = len(problem.data)
    with pm.Model(model=None) as model:
        sd, prior_unit = add_noise(problem)
        if problem.prior_sd == math.inf:
            mu = pm.Flat("mu")
        else:
            prior_mean = float_data("prior_mean", problem.prior_mean)
            mu = pm.Normal("mu", prior_mean, float_data("prior_sd", problem.prior_sd) * prior_unit)
        if rows > MAX_RAW_ROWS:
            # Σ (y - mu)², expanded about the mean of the data so that it keeps its digits.
            centre = problem.data.mean()
            residuals = problem.data - centre
            gap = mu - float_data("centre", centre)
            residual_sum = float_data("residual_sum", residuals.sum())
            square_sum = float_data("square_sum", np.sum(residuals**2))
            squares = square_sum - 2 * gap * residual_sum + float_data("weight", rows) * gap**2
            add_summed_likelihood(rows, squares, sd)
        elif rows:
            pm.Normal("y", mu, sd, observed=float_data("y_observed", problem.data))
    return model


def new_gaussian(problem: GaussianMean, model: pm.Model) -> Any:
    """Return one new observation, as a random variable given the model's."""
    return pm.Normal.dist(model["mu"], noise_sd_of(model))

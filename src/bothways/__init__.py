"""Answer a Bayesian question twice, exactly and by MCMC, and say whether the answers agree.

The names in ``__all__`` are the public interface. Each is imported on first use, so that
``solve`` never loads PyMC, ArviZ or matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bothways._core.errors import BothwaysError as BothwaysError
    from bothways._core.errors import ImpossibleEvidence as ImpossibleEvidence
    from bothways._core.errors import Intractable as Intractable
    from bothways._core.errors import TooLarge as TooLarge
    from bothways._exact.network.cases import solve_cases as solve_cases
    from bothways._exact.shortcuts import estimate_path as estimate_path
    from bothways._exact.shortcuts import shortcuts as shortcuts
    from bothways._exact.solution import Exact as Exact
    from bothways._exact.solve import solve as solve
    from bothways._formats.files import load as load
    from bothways._judge.verdict import Verdict as Verdict
    from bothways._pipeline.batch import check_many as check_many
    from bothways._pipeline.calibrate import calibrate as calibrate
    from bothways._pipeline.check import check as check
    from bothways._pipeline.check import check_density as check_density
    from bothways._pipeline.compare import compare as compare
    from bothways._pipeline.compare_draws import compare_draws as compare_draws
    from bothways._pipeline.kernel import check_kernel as check_kernel
    from bothways._pipeline.read_draws import read_draws as read_draws
    from bothways._pipeline.sample import sample as sample
    from bothways._pipeline.sweep import solve_many as solve_many
    from bothways._problems.claim import Claim as Claim
    from bothways._problems.counts import BetaBinomial as BetaBinomial
    from bothways._problems.counts import GammaPoisson as GammaPoisson
    from bothways._problems.gaussian import GaussianMean as GaussianMean
    from bothways._problems.learned import LearnedNetwork as LearnedNetwork
    from bothways._problems.network import Network as Network
    from bothways._problems.noisy import noisy_or as noisy_or
    from bothways._problems.regression import LinearRegression as LinearRegression
    from bothways._report.report import Report as Report
    from bothways._sampled.build import build_model as build_model
    from bothways._sampled.network.step import BlockedGibbs as BlockedGibbs

_HOMES = {
    "BothwaysError": "_core.errors",
    "ImpossibleEvidence": "_core.errors",
    "TooLarge": "_core.errors",
    "GaussianMean": "_problems.gaussian",
    "LinearRegression": "_problems.regression",
    "BetaBinomial": "_problems.counts",
    "GammaPoisson": "_problems.counts",
    "Network": "_problems.network",
    "LearnedNetwork": "_problems.learned",
    "Claim": "_problems.claim",
    "load": "_formats.files",
    "Exact": "_exact.solution",
    "solve": "_exact.solve",
    "solve_many": "_pipeline.sweep",
    "shortcuts": "_exact.shortcuts",
    "estimate_path": "_exact.shortcuts",
    "build_model": "_sampled.build",
    "BlockedGibbs": "_sampled.network.step",
    "sample": "_pipeline.sample",
    "compare": "_pipeline.compare",
    "check": "_pipeline.check",
    "check_density": "_pipeline.check",
    "check_many": "_pipeline.batch",
    "Intractable": "_core.errors",
    "read_draws": "_pipeline.read_draws",
    "compare_draws": "_pipeline.compare_draws",
    "check_kernel": "_pipeline.kernel",
    "calibrate": "_pipeline.calibrate",
    "solve_cases": "_exact.network.cases",
    "noisy_or": "_problems.noisy",
    "Report": "_report.report",
    "Verdict": "_judge.verdict",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bothways' has no attribute {name!r}")
    return getattr(import_module(f"bothways.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

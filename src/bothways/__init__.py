"""Answer a Bayesian question twice, exactly and by MCMC, and say whether the answers agree.

The names in ``__all__`` are the public interface. Each is imported on first use, so that
``solve`` never loads PyMC, ArviZ or matplotlib.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "BothwaysError": "_errors",
    "ImpossibleEvidence": "_errors",
    "TooLarge": "_errors",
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
    "shortcuts": "_exact.shortcuts",
    "estimate_path": "_exact.shortcuts",
    "build_model": "_sampled.build",
    "BlockedGibbs": "_sampled.network.step",
    "sample": "_pipeline.sample",
    "compare": "_pipeline.compare",
    "check": "_pipeline.check",
    "check_density": "_pipeline.check",
    "check_many": "_pipeline.batch",
    "Report": "_report.report",
    "Verdict": "_judge.verdict",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bothways' has no attribute {name!r}")
    return getattr(import_module(f"bothways.{_HOMES[name]}"), name)

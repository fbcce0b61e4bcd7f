"""Reading an emcee sampler or backend, or any other that has ``get_chain``."""

from dataclasses import replace
from typing import Any

import numpy as np

from bothways._core.errors import BothwaysError
from bothways._formats.draws.raw import RawDraws

# Shares of the steps. Of a run as long as emcee advises, 0.2 is ten autocorrelation times.
LEAST_BURN_IN = 0.2
MOST_BURN_IN = 0.5


def steps_of(sampler: Any) -> np.ndarray:
    """Return a sampler's positions, shaped (walker, step, parameter)."""
    try:
        return np.swapaxes(sampler.get_chain(), 0, 1)
    except AttributeError:
        raise BothwaysError("the sampler holds no draws; call run_mcmc first, with store=True") from None


def names_of(sampler: Any) -> list[str] | None:
    """Return a name for each parameter, if the sampler was given ``parameter_names``."""
    positions_by_name = getattr(sampler, "parameter_names", None) or {}
    columns = {
        int(place): f"{name}[{i}]" if np.ndim(places) else name
        for name, places in positions_by_name.items()
        for i, place in enumerate(np.ravel(places))
    }
    return [columns[place] for place in sorted(columns)] or None


def as_ensemble(sampler: Any, raw: RawDraws) -> RawDraws:
    """Return a sampler's draws with the chains marked as walkers, and with a default burn-in.

    That is twice the steps that the walkers' mean log probability takes to cross its median over the second
    half of the run: from below after a far start or from above after a start at the mode.
    """
    mean_log_prob = np.mean(sampler.get_log_prob(), axis=1)
    steps = len(mean_log_prob)
    is_above = mean_log_prob > np.median(mean_log_prob[steps // 2 :])
    crossing = int(np.argmax(is_above != is_above[0]))
    burn_in = int(np.clip(2 * crossing, LEAST_BURN_IN * steps, MOST_BURN_IN * steps))
    return replace(raw, library="emcee", is_ensemble=True, burn_in=burn_in)

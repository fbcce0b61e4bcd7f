"""A report's summary has ArviZ's columns and ArviZ's numbers, though it is worked out in blocks."""

import tracemalloc
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest

from bothways._core import containers, stack
from bothways._core.draws import Draws
from bothways._judge import blocks
from bothways._report.summary import summary_of

from specimens.problems import ar1


def awkward(chains, draws):
    """Return (chain, draw, scalar) values that mix well, slowly and not at all, with ties and a NaN."""
    white, slow, drifting, alternating = (
        ar1(seed, rho, (chains, draws)) for seed, rho in enumerate((0, 0.9, 0.999, -0.8))
    )
    apart, holed = white + 5 * np.arange(chains)[:, None], white.copy()
    holed[0, 0] = np.nan
    rows = [white, slow, drifting, alternating, apart, np.exp(3 * slow), np.round(slow), white > 1.5]
    return np.stack([*rows, 100 + white, np.full_like(white, 2), holed], axis=-1)


def by_arviz(values):
    with stack.quietly():
        table = stack.arviz().summary(containers.dataset({"x": values}), round_to="none")
    return pd.DataFrame(table.to_numpy(float), list(table.index), list(table.columns))


def assert_is_arvizs(values):
    if version("arviz").startswith(("1.1.", "1.2.")):
        pytest.skip("these versions' summaries depart from those of ArviZ 0.23 and 1.3")
    summary, expected = summary_of(Draws({"x": values}), {}), by_arviz(values)
    expected.iloc[-1, 2:4] = np.nan  # ArviZ's shortest interval of values with a NaN means nothing.
    pd.testing.assert_frame_equal(summary, expected, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("shape", [(4, 500), (3, 333), (1, 400), (24, 26), (2, 9), (2, 6), (2, 4), (2, 3)])
def test_the_numbers_are_arvizs(shape, monkeypatch):
    monkeypatch.setattr(blocks, "MOST_VALUES", 5000)
    assert_is_arvizs(awkward(*shape))


def test_the_interval_follows_arvizs_settings():
    settings = {"stats.ci_prob": 0.8} | ({} if stack.OLD_ARVIZ else {"stats.ci_kind": "hdi"})
    with stack.arviz().rc_context(settings):
        assert_is_arvizs(awkward(4, 200))


def test_a_state_has_the_plain_ess_and_r_hat_of_its_indicator():
    indices = np.digitize(ar1(0, 0.7, (4, 301)), [-0.5, 1])
    summary = summary_of(Draws({"sky": indices}), {"sky": ["sun", "cloud", "rain", "snow"]})
    visits = containers.dataset({"x": (indices[..., None] == np.arange(4)).astype(float)})
    assert list(summary.index) == ["sky=sun", "sky=cloud", "sky=rain", "sky=snow"]
    with stack.quietly():
        np.testing.assert_allclose(summary.ess_bulk, stack.arviz().ess(visits, method="mean")["x"])
        np.testing.assert_allclose(summary.r_hat, stack.arviz().rhat(visits, method="split")["x"])
    np.testing.assert_allclose(summary.sd, visits["x"].std(["chain", "draw"]))


def test_it_takes_less_memory_than_the_draws():
    values = np.random.default_rng(0).normal(size=(4, 1000, 400))
    stack.arviz()
    tracemalloc.start()
    try:
        summary_of(Draws({"x": values}), {})
        assert tracemalloc.get_traced_memory()[1] < values.nbytes
    finally:
        tracemalloc.stop()

"""A claimed joint, or independence, against the draws."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import bothways as bw

from specimens.problems import MODELS

SHAPE = (4, 1500)


def shuffled(values):
    return np.random.default_rng(9).permutation(values.reshape(-1, *values.shape[2:])).reshape(values.shape)


def funnel(rng):
    with pm.Model() as model:
        pm.Normal("x", 0, pm.Gamma("sd", 3, 3))
    sd = rng.gamma(3, 1 / 3, SHAPE)
    return (
        model,
        lambda p: 2 * np.log(p["sd"]) - 3 * p["sd"] - np.log(p["sd"]) - (p["x"] / p["sd"]) ** 2 / 2,
        {"sd": sd, "x": rng.normal(0, sd)},
    )


def ridge(rng):
    with pm.Model() as model:
        pm.Normal("x", pm.Cauchy("a", 0, 1), 1e-3)
    a = rng.standard_cauchy(SHAPE)
    return (
        model,
        lambda p: -np.log1p(p["a"] ** 2) - ((p["x"] - p["a"]) / 1e-3) ** 2 / 2,
        {"a": a, "x": rng.normal(a, 1e-3)},
    )


def triangle(rng):
    """A hard edge, at which the score identities themselves fail."""
    with pm.Model() as model:
        x, y = pm.Uniform("x"), pm.Uniform("y")
        pm.Potential("edge", pm.math.switch(x < y, 0, -np.inf))
    x, y = np.sort(rng.random((2, *SHAPE)), axis=0)
    return model, lambda p: 0.0 if p["x"] < p["y"] else -np.inf, {"x": x, "y": y}


def mixed(rng):
    with pm.Model() as model:
        pm.Normal("x", pm.math.constant([-1.0, 0.0, 1.0])[pm.Categorical("k", [0.5, 0.2, 0.3])])
    k = rng.choice(3, SHAPE, p=[0.5, 0.2, 0.3])
    return (
        model,
        lambda p: np.log([0.5, 0.2, 0.3][p["k"]]) - (p["x"] - p["k"] + 1) ** 2 / 2,
        {"k": k, "x": rng.normal(k - 1)},
    )


@pytest.mark.parametrize("case", [funnel, ridge, triangle, mixed])
@pytest.mark.slow
def test_right_marginals_with_the_dependence_lost_contradict_a_log_density(case):
    model, log_density, draws = case(np.random.default_rng(0))
    claim = bw.Claim(model, log_density=log_density)
    bw.compare(claim, draws).require_agreement()
    report = bw.compare(claim, {**draws, "x": shuffled(draws["x"])})
    assert report.verdict == "disagree" and "sampler is at fault" in report.advice


@pytest.mark.parametrize(
    ("shift", "stretch", "verdict"),
    [(0, 1, "agree"), (0.2, 1, "disagree"), (0, 1.15, "disagree"), (50, 1, "disagree")],
)
def test_a_density_with_no_model_is_held_against_the_draws(shift, stretch, verdict):
    claim = bw.Claim(None, log_density=lambda point: -abs(point["x"]))
    draws = shift + stretch * np.random.default_rng(0).laplace(size=SHAPE)
    assert bw.compare(claim, {"x": draws}).verdict == verdict


@pytest.mark.parametrize(("share", "agrees"), [(0.5, True), (0.8, False), (1.0, False)])
@pytest.mark.slow
def test_separate_modes_must_each_have_their_weight(share, agrees):
    with pm.Model() as model:
        pm.NormalMixture("x", [0.5, 0.5], [-4, 4], 0.2)
    claim = bw.Claim(
        model, log_density=lambda p: -((abs(p["x"]) - 4) ** 2) / 0.08 + np.log1p(np.exp(-200 * abs(p["x"])))
    )
    rng = np.random.default_rng(0)
    assert (
        bool(bw.compare(claim, {"x": rng.normal(np.where(rng.random(SHAPE) < share, 4, -4), 0.2)})) == agrees
    )


def test_a_likely_state_beyond_a_gap_must_be_visited():
    claim = bw.Claim(None, log_density=lambda p: 0.0 if p["k"] in (0, 3) and p["j"] in (0, 1) else -np.inf)
    k, j = np.random.default_rng(0).integers(2, size=(2, *SHAPE))
    bw.compare(claim, {"k": 3 * k, "j": j}).require_agreement()
    assert bw.compare(claim, {"k": 0 * k, "j": j}).reason.endswith("k = 3 that no draw came near")


def test_a_sampler_that_leaves_out_a_variable_cannot_confirm_a_joint():
    model, log_density, _ = funnel(np.random.default_rng(0))

    def partial(model, *, draws, chains, seed):
        return {"sd": np.random.default_rng(seed).gamma(3, 1 / 3, (chains, draws))}

    claim = bw.Claim(model, {"sd": stats.gamma(3, scale=1 / 3)}, log_density=log_density)
    report = bw.check(claim, sampler=partial, seed=1)
    assert (report.verdict, report.advice) == ("inconclusive", "Return draws of x too.")


@pytest.mark.parametrize(
    ("law", "spoil"),
    [
        (stats.norm(), lambda a, b: 0.3 * a + 0.91**0.5 * b),
        (stats.norm(), lambda a, b: np.sign(b) * abs(a)),
        (stats.poisson(2), lambda a, b: np.where(np.arange(SHAPE[1]) % 3, b, a)),
        (stats.bernoulli(0.05), lambda a, b: a),
    ],
    ids=["correlated", "uncorrelated but dependent", "counts", "rare coins"],
)
def test_independence_is_tested(law, spoil):
    a, b = law.rvs((2, *SHAPE), random_state=0)
    claim = bw.Claim(None, {"a": law, "b": law}, independent=True)
    bw.compare(claim, {"a": a, "b": b}).require_agreement()
    assert bw.compare(claim, {"a": a, "b": spoil(a, b)}).verdict == "disagree"


def test_independence_without_the_marginals_is_not_agreed_to():
    with pm.Model() as model:
        pm.Normal("b", pm.Normal("a"))
    claim = bw.Claim(model, moments={"a": {"mean": 0}, "b": {"mean": 0}}, independent=True)
    assert bw.check(claim, seed=1).reason.startswith("independence could not be checked")


def test_one_dependent_pair_is_found_among_many_and_none_is_invented():
    x = np.random.default_rng(0).normal(size=(*SHAPE, 60))
    claim = bw.Claim(None, {"x": stats.norm()}, independent=True)
    bw.compare(claim, {"x": x}).require_agreement()
    x[..., 41] = 0.4 * x[..., 7] + 0.84**0.5 * x[..., 41]
    assert "between x[7] and x[41]" in bw.compare(claim, {"x": x}).reason


@pytest.mark.parametrize("name", ["gaussian_unknown_variance", "learned_sprinkler"])
def test_a_built_in_joint_is_tested_beyond_its_marginals(name):
    problem = bw.load(MODELS / f"{name}.toml")
    exact = bw.solve(problem)._draw(np.random.default_rng(0), 20_000)
    draws = {name: values.reshape(4, -1, *values.shape[1:]) for name, values in exact.items()}
    bw.compare(problem, draws).require_agreement()
    first, second, *_ = draws
    if name == "learned_sprinkler":  # One table's draws are put in the order of another's.
        keys = [draws[table].reshape(20_000, -1)[:, 0] for table in (first, second)]
        draws[second] = exact[second][keys[1].argsort()[keys[0].argsort().argsort()]].reshape(
            draws[second].shape
        )
    else:
        draws[first] = shuffled(draws[first])
    table = bw.compare(problem, draws).table
    assert "dependence" in set(table.variable[table.status == "contradicted"])


def test_a_dirichlet_is_more_than_its_marginals():
    law, rng = stats.dirichlet([2, 3, 4, 5]), np.random.default_rng(0)
    claim, draws = bw.Claim(None, {"p": law}), law.rvs(SHAPE, random_state=rng)
    bw.compare(claim, {"p": draws}).require_agreement()
    assert bw.compare(claim, {"p": rng.permuted(draws, axis=1)}).verdict == "disagree"

"""Draws with every marginal right and the joint wrong, each beside a right twin."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bothways as bw
from bothways._assertions.laws import pairs

from specimens.verdict_scenarios import walk


def normal_draws(mean, covariance, count=2000, seed=1):
    return np.random.default_rng(seed).multivariate_normal(mean, covariance, (4, count), method="cholesky")


def independent_normals(size):
    with pm.Model() as model:
        pm.Normal("x", 0, 1, shape=size)
    return model


def verdict(problem, **draws):
    return bw.compare(problem, draws).verdict


@pytest.mark.parametrize("steps", [45, 210])
@pytest.mark.slow
def test_independent_draws_of_a_walk_disagree(steps):
    problem_of, mean, covariance = walk(steps)
    model, precision = problem_of(), np.linalg.inv(covariance)
    claim = bw.Claim(model, log_density=lambda p: -(p["x"] - mean) @ precision @ (p["x"] - mean) / 2)
    for problem in (model, claim):
        assert verdict(problem, x=normal_draws(mean, covariance)) == "agree"
        assert verdict(problem, x=normal_draws(mean, np.diag(np.diag(covariance)))) == "disagree"


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["one pair", "every pair, faintly"])
def test_dependence_is_found_among_many_elements(fault):
    covariance = np.eye(300)
    if fault == "one pair":
        covariance[3, 280] = covariance[280, 3] = 0.3
    else:
        covariance = 0.99 * covariance + 0.01
    assert verdict(independent_normals(300), x=normal_draws(np.zeros(300), covariance)) == "disagree"


def test_the_joint_of_the_chosen_variables_is_tested():
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("level", 0, 1), 1, shape=3)
    for covariance, expected in ((np.eye(3) + 1, "agree"), (2 * np.eye(3), "disagree")):
        draws = {"x": normal_draws(np.zeros(3), covariance)}
        assert bw.compare(model, draws, variables=["x"]).verdict == expected


@pytest.mark.slow
def test_a_wide_joint_with_a_density_alone_can_be_contradicted_but_not_confirmed():
    claim = bw.Claim(None, {"a": stats.norm()}, log_density=lambda p: -(p["a"] ** 2 + p["b"] @ p["b"]) / 2)
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(4, 1000)), rng.normal(size=(4, 1000, 250))
    report = bw.compare(claim, {"a": a, "b": b})
    assert report.verdict == "inconclusive"
    assert "251 dimensions" in report.reason
    assert verdict(claim, a=a, b=b + 0.05) == "disagree"


def test_too_many_pairs_are_inconclusive(monkeypatch):
    monkeypatch.setattr(pairs, "MOST_FEATURES", 6)
    a, b = (normal_draws(np.zeros(4), np.eye(4), seed=seed) for seed in (1, 2))
    claim = bw.Claim(None, {"x": stats.norm(np.zeros(4))}, independent=True)
    reports = [bw.compare(p, {"x": a}) for p in (independent_normals(4), claim)]
    for report in (*reports, bw.compare_draws({"x": a}, {"x": b})):
        assert report.verdict == "inconclusive"
        assert "too many pairs" in report.reason


@pytest.mark.parametrize("seed", range(5))
def test_the_worst_pairs_found_in_blocks_are_those_of_the_whole_table(seed, monkeypatch):
    monkeypatch.setattr(pairs, "_ROWS_AT_ONCE", 7)
    rng = np.random.default_rng(seed)
    table, groups = rng.random((30, 30)), rng.integers(12, size=30)
    table += table.T
    allowed = [(i, j) for i, j in itertools.combinations(range(30), 2) if groups[i] != groups[j]]
    first, second, candidates = pairs.worst_pairs(lambda rows, columns: table[rows, columns], groups, 9)
    assert list(zip(first, second, strict=True)) == sorted(sorted(allowed, key=lambda ij: -table[ij])[:9])
    assert candidates == len(allowed)


def corners(size, odd, seed=1):
    """Unit normals at the corners of a cube. Those with an odd number of plus signs have a share ``odd``."""
    rng = np.random.default_rng(seed)
    signs = rng.choice([-1, 1], (4, 2000, size))
    is_odd = (signs > 0).sum(axis=-1) % 2 == 1
    signs[..., 0] *= np.where(is_odd == (rng.random((4, 2000)) < odd), 1, -1)
    return 5 * signs + rng.normal(size=signs.shape)


def at_corners(point):
    return np.logaddexp(-((point["x"] - 5) ** 2) / 2, -((point["x"] + 5) ** 2) / 2).sum()


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 3])
def test_modes_with_right_marginals_and_wrong_joint_weights_disagree(size):
    with pm.Model() as model:
        pm.NormalMixture("x", [0.5, 0.5], [-5, 5], 1, shape=size)
    for problem in (model, bw.Claim(None, log_density=at_corners)):
        assert verdict(problem, x=corners(size, 0.5)) == "agree"
        assert verdict(problem, x=corners(size, 0.8)) == "disagree"
        assert verdict(problem, x=corners(size, 1.0)) != "agree"


def test_two_samplers_that_weigh_orthants_differently_disagree():
    right = {"x": corners(4, 0.5)}
    assert bw.compare_draws({"x": corners(4, 0.5, seed=2)}, right).verdict == "agree"
    assert bw.compare_draws({"x": corners(4, 0.7, seed=2)}, right).verdict == "disagree"


def two_modes(first, second, weight=0.5):
    def log_density(point):
        return np.logaddexp(
            first.logpdf(point["x"]) + np.log(weight), second.logpdf(point["x"]) + np.log1p(-weight)
        )

    def draws(share):
        rng = np.random.default_rng(1)
        both = [np.reshape(law.rvs(4000, random_state=rng), (4, 1000, -1)) for law in (first, second)]
        return np.where(rng.random((4, 1000, 1)) < share, *both)

    return bw.Claim(None, log_density=log_density), draws


normal = stats.multivariate_normal
MODES = {
    "equal": (normal(4), normal(-4)),
    "far and wide": (normal(1), normal(900, 400)),
    "far and narrow": (normal(1), normal(30, 0.01)),
    "off every axis": (normal([1, 2, 3]), normal([20, -9, 14])),
    "slanted apart": (normal([0, 0], [[1, 0.99], [0.99, 1]]), normal([30, 12], [[1, -0.99], [-0.99, 1]])),
}


@pytest.mark.slow
@pytest.mark.parametrize("modes", MODES.values(), ids=MODES)
def test_a_density_alone_needs_every_mode_with_its_weight(modes):
    claim, draws = two_modes(*modes)
    assert verdict(claim, x=draws(0.5)) == "agree"
    assert verdict(claim, x=draws(0.7)) == "disagree"
    missed = bw.compare(claim, {"x": draws(1.0)})
    assert missed.verdict == "inconclusive"
    assert "no draw came near" in missed.reason


def test_a_mode_beyond_a_gap_in_the_support_is_missed():
    claim = bw.Claim(None, log_density=lambda p: 0.0 if 0 < p["x"] < 1 or 12 < p["x"] < 13 else -np.inf)
    assert verdict(claim, x=np.random.default_rng(0).random((4, 1000))) == "inconclusive"


@pytest.mark.slow
def test_a_mode_of_no_weight_may_be_missed():
    claim, draws = two_modes(normal(4), normal(-4), weight=1 - 1e-6)
    assert verdict(claim, x=draws(1.0)) == "agree"


@pytest.mark.slow
def test_a_mode_that_is_missed_does_not_hide_wrong_draws():
    claim, draws = two_modes(normal(6), normal(-6))
    assert verdict(claim, x=6 + 1.3 * (draws(1.0) - 6)) == "disagree"


def test_spins_that_flip_together_are_weighed():
    def log_density(point):
        spins = point["s"]
        return (-20 * np.ptp(spins)) + np.log(3) * spins[0] if set(spins) <= {0, 1} else -np.inf

    claim, uniform = bw.Claim(None, log_density=log_density), np.random.default_rng(0).random((4, 1000, 1))
    assert verdict(claim, s=np.repeat(uniform < 0.75, 3, axis=-1).astype(int)) == "agree"
    assert verdict(claim, s=np.repeat(uniform < 0.5, 3, axis=-1).astype(int)) == "disagree"


@pytest.mark.parametrize(
    "law", [stats.norm(), stats.cauchy(), stats.invgamma(4)], ids=lambda law: law.dist.name
)
@pytest.mark.slow
def test_wild_draws_are_not_agreed_to_by_a_density_alone(law):
    logs = {
        "norm": lambda x: -(x**2) / 2,
        "cauchy": lambda x: -np.log1p(x**2),
        "invgamma": lambda x: -5 * np.log(x) - 1 / x,
    }
    claim = bw.Claim(None, log_density=lambda p: logs[law.dist.name](p["x"]))
    draws = law.rvs((4, 1000), random_state=1)
    assert verdict(claim, x=draws) == "agree"
    draws[:, 100:900:400] *= 1e13 if law.dist.name == "cauchy" else 1e6
    assert verdict(claim, x=draws) != "agree"


@pytest.fixture(scope="module")
def with_formulas():
    y = np.array([0.5, 2, 0, -1.5])
    with pm.Model() as model:
        x = pm.Normal("x", 0, 1, shape=4)
        pm.Normal("y", x, 1, observed=y)
        pm.Deterministic("top", x.max())
        pm.Deterministic("winner", x.argmax())
        pm.Deterministic("gap", x[1] - x[0])
        pm.Deterministic("shares", pt.special.softmax(x, axis=-1))
    x = normal_draws(y / 2, np.eye(4) / 2)
    columns = {"top": x.max(-1), "winner": x.argmax(-1), "gap": x[..., 1] - x[..., 0]}
    return model, {"x": x, **columns, "shares": special.softmax(x, axis=-1)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "saved", [np.copy, np.float32, lambda v: v.round(2)], ids=["double", "single", "rounded"]
)
def test_columns_that_are_their_formulas_agree(with_formulas, saved):
    model, draws = with_formulas
    assert verdict(model, **{name: saved(values) for name, values in draws.items()}) == "agree"


WRONG_COLUMNS = {
    "another function": ("top", lambda draws: draws["x"].min(-1)),
    "counted from one": ("winner", lambda draws: draws["winner"] + 1),
    "from the draw before": ("gap", lambda draws: np.roll(draws["gap"], 1, axis=1)),
    "in one draw": ("shares", lambda draws: draws["shares"] * (1 + (np.arange(2000) == 1500)[:, None])),
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "wrong"), WRONG_COLUMNS.values(), ids=WRONG_COLUMNS)
def test_a_column_that_is_not_its_formula_disagrees(with_formulas, name, wrong):
    model, draws = with_formulas
    for problem in (model, bw.Claim(model, moments={"x": {"sd": np.full(4, 0.5**0.5)}})):
        report = bw.compare(problem, draws | {name: wrong(draws)})
        assert report.verdict == "disagree"
        assert report.reason.startswith(name) and "its formula gives" in report.reason


@pytest.mark.parametrize("pair", [(0, 1), (37, 38), (5, 31)])
@pytest.mark.slow
def test_every_pair_of_a_claimed_normal_is_tested(pair):
    claim, covariance = bw.Claim(None, {"x": stats.multivariate_normal(np.zeros(40))}), np.eye(40)
    assert verdict(claim, x=normal_draws(np.zeros(40), covariance, count=1000)) == "agree"
    covariance[pair] = covariance[pair[::-1]] = 0.4
    assert verdict(claim, x=normal_draws(np.zeros(40), covariance, count=1000)) == "disagree"


def test_a_network_is_held_to_more_than_its_pairs():
    """The third coin says whether the others differ, so every two of the three are independent."""
    differ = [[[0.9, 0.1], [0.1, 0.9]], [[0.1, 0.9], [0.9, 0.1]]]
    states = dict.fromkeys("abc", ("no", "yes"))
    network = bw.Network(states, {"c": ["a", "b"]}, {"a": [0.5, 0.5], "b": [0.5, 0.5], "c": differ})
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(2, size=(3, 4, 1000))
    assert verdict(network, a=a, b=b, c=a ^ b ^ (rng.random(a.shape) < 0.1)) == "agree"
    assert verdict(network, a=a, b=b, c=c) == "disagree"


def by_density(log_density, **draws):
    return bw.compare(bw.Claim(None, log_density=log_density), draws)


@pytest.mark.parametrize(("weight", "share"), [(0.5, 0.02), (0.5, 0.004), (1e-4, 0.02), (0.02, 0.02)])
@pytest.mark.slow
def test_a_mode_with_few_draws_is_held_to_its_mass(weight, share):
    def log_density(p):
        return np.logaddexp(np.log1p(-weight) - p["x"] ** 2 / 2, np.log(weight) - (p["x"] - 20) ** 2 / 2)

    rng = np.random.default_rng(0)
    report = by_density(log_density, x=rng.normal(size=(4, 1000)) + 20 * (rng.random((4, 1000)) < share))
    assert (report.verdict == "agree") == (weight == share)


def test_an_indicator_that_never_flips_has_missed_a_mode():
    def log_density(p):
        return -((p["x"] - 10 * p["z"]) ** 2) / 2 if p["z"] in (0, 1) else -np.inf

    rng = np.random.default_rng(0)
    z, noise = rng.integers(2, size=(4, 1000)), rng.normal(size=(4, 1000))
    assert by_density(log_density, z=z, x=10 * z + noise).verdict == "agree"
    assert by_density(log_density, z=0 * z, x=noise).verdict == "inconclusive"


@pytest.mark.slow
def test_a_count_with_a_density_alone_needs_both_modes_and_every_value():
    def log_density(p):
        k = p["k"]
        return (
            np.logaddexp(k * np.log(40) - 40, k * np.log(200) - 200) - special.gammaln(k + 1)
            if k >= 0
            else -np.inf
        )

    rng = np.random.default_rng(0)
    k = rng.poisson(rng.choice([40, 200], (4, 1000)))
    assert by_density(log_density, k=k).verdict == "agree"
    assert by_density(log_density, k=rng.poisson(40, k.shape)).verdict == "inconclusive"
    assert by_density(log_density, k=k + k % 2 * rng.choice([-1, 1], k.shape)).verdict == "disagree"


@pytest.mark.slow
def test_a_magnet_needs_draws_of_both_signs():
    def log_density(p):
        return 0.1 * (2 * p["s"].sum() - 10) ** 2 if set(p["s"]) <= {0, 1} else -np.inf

    states, rng = np.array(list(itertools.product((0, 1), repeat=10))), np.random.default_rng(0)
    chances = special.softmax([log_density({"s": state}) for state in states])
    spins = states[rng.choice(len(states), (4, 1000), p=chances)]
    assert by_density(log_density, s=spins).verdict == "agree"
    assert (
        by_density(log_density, s=np.where(spins.sum(-1, keepdims=True) < 5, 1 - spins, spins)).verdict
        != "agree"
    )


@pytest.mark.slow
def test_the_neck_of_a_funnel_is_no_missed_mode():
    def log_density(p):
        return -(p["v"] ** 2) / 18 - 1.5 * p["v"] - p["x"] @ p["x"] * np.exp(-p["v"]) / 2

    rng = np.random.default_rng(0)
    v = rng.normal(0, 3, (4, 1000))
    assert (
        by_density(log_density, v=v, x=rng.normal(size=(4, 1000, 3)) * np.exp(v / 2)[..., None]).verdict
        == "agree"
    )


def test_a_nan_contradicts_no_density():
    x = np.random.default_rng(0).normal(size=(4, 1000))
    x[0, 3] = np.nan
    assert by_density(lambda p: -(p["x"] ** 2) / 2, x=x).verdict == "inconclusive"


@pytest.mark.slow
def test_a_nan_contradicts_no_formula(with_formulas):
    model, draws = with_formulas
    top = np.where(np.arange(2000) == 7, np.nan, draws["top"])
    assert verdict(model, **draws | {"top": top}) == "inconclusive"


@pytest.mark.parametrize(
    ("prior", "law", "saved"),
    [
        (lambda: pm.Gamma("x", 0.01, 1, shape=2), stats.gamma(0.01), np.float32),
        (lambda: pm.Beta("x", 8, 0.1, shape=2), stats.beta(8, 0.1), np.float32),
        (lambda: pm.Exponential("x", 0.3, shape=2), stats.expon(scale=1 / 0.3), lambda x: x.round(2)),
    ],
    ids=["underflow", "rounded to one", "rounded to zero"],
)
def test_draws_rounded_onto_the_edge_of_the_support_agree(prior, law, saved):
    with pm.Model() as model:
        prior()
    assert verdict(model, x=saved(law.rvs((4, 1000, 2), random_state=1))) == "agree"


def test_one_scale_rounded_to_zero_is_no_stray():
    with pm.Model() as model:
        pm.HalfNormal("scale", 5), pm.Normal("x")
    rng = np.random.default_rng(0)
    scale = np.abs(rng.normal(0, 5, (4, 1000))).round(2)
    assert (scale == 0).any()
    assert verdict(model, scale=scale, x=rng.normal(size=(4, 1000))) == "agree"

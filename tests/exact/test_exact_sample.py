"""Independent draws of the exact answers to built-in problems, and to a user's own family."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import bothways as bw
from bothways._core import stack
from bothways._core.draws import Coords, groups_of

MODELS = sorted((Path(__file__).parents[2] / "models").glob("*.toml"))
ALPHA = 1e-5  # Of each test of a law.

each_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)


def model(name):
    return bw.load(MODELS[0].with_stem(name))


def pooled(exact, count=20_000):
    posterior = groups_of(exact.sample(draws=count, chains=1, seed=1))["posterior"]
    return {name: array.values[0] for name, array in posterior.items()}


def assert_follows(values, law):
    assert stats.kstest(values, law.cdf).pvalue > ALPHA


@each_model
def test_compare_and_arviz_take_the_draws(path):
    problem = bw.load(path)
    draws = bw.solve(problem).sample(seed=1)
    assert bw.compare(problem, draws).verdict == "agree"
    with stack.quietly():
        summary = stack.arviz().summary(draws, kind="stats")
    posterior = groups_of(draws)["posterior"]
    assert len(summary) == sum(array[0, 0].size for array in posterior.values())


@each_model
@pytest.mark.slow
def test_the_draws_are_laid_out_as_those_of_mcmc(path):
    problem = bw.load(path)
    exact = bw.solve(problem)
    draws, chains = exact.sample(5, 2, 1), bw.sample(problem, draws=5, chains=2, seed=1)
    assert type(draws) is type(chains)
    assert exact.log_evidence_error == 0
    draws, chains = groups_of(draws), groups_of(chains)
    assert draws["posterior"].coords.equals(chains["posterior"].coords)
    assert {name: (array.dims, array.dtype) for name, array in draws["posterior"].items()} == {
        name: (array.dims, array.dtype) for name, array in chains["posterior"].items()
    }
    assert ("observed_data" in draws) == ("observed_data" in chains)
    for group in draws.keys() - {"posterior"}:
        assert all(array.equals(chains[group][name]) for name, array in draws[group].items())


def test_a_mean_is_drawn_given_its_variance():
    data = np.array([1.0, 4.0])
    problem = bw.GaussianMean(data, prior_mean=0, prior_sd=1, variance_shape=1, variance_scale=1)
    drawn = pooled(bw.solve(problem))
    scale = 1 + (data @ data - data.sum() ** 2 / 3) / 2
    assert_follows(drawn["variance"], stats.invgamma(2, scale=scale))
    assert_follows((drawn["mu"] - data.sum() / 3) / np.sqrt(drawn["variance"] / 3), stats.norm())


@pytest.mark.parametrize("noise", [{"noise_sd": 1.0}, {"variance_shape": 1, "variance_scale": 1}])
def test_weights_are_drawn_together(noise):
    problem = bw.LinearRegression([[1, 2.0], [1, 3.0], [1, 3.5]], [1.0, 0.0, 2.0], prior_sd=2, **noise)
    drawn = pooled(bw.solve(problem))
    precision = problem.design.T @ problem.design + np.eye(problem.design.shape[1]) / 4
    offsets = drawn["w"] - np.linalg.solve(precision, problem.design.T @ problem.y)
    distances = np.sum(offsets @ precision * offsets, axis=1) / drawn.get("variance", 1.0)
    assert_follows(distances, stats.chi2(len(precision)))


def test_a_learned_row_is_one_dirichlet_draw():
    exact = bw.solve(model("learned_sprinkler"))
    table = pooled(exact)["WetGrass"]
    np.testing.assert_allclose(table.sum(axis=-1), 1)
    assert_follows(table[:, 0, 1, 0], stats.beta(*exact.concentration["WetGrass"][0, 1]))


@pytest.mark.parametrize("method", ["elimination", "enumeration"])
@pytest.mark.parametrize(
    ("evidence", "likelihoods"),
    [([], {}), (["dysp"], {}), (["smoke"], {}), (["dysp"], {"xray": {"yes": 5.0, "no": 0.5}})],
)
def test_a_network_is_drawn_from_its_joint_posterior(method, evidence, likelihoods):
    """Evidence on a root bears on no table below it, so elimination leaves those out."""
    asia = model("asia")
    network = bw.Network(asia.states, asia.parents, asia.tables)
    network = network.given({name: asia.states[name][0] for name in evidence})
    network = network.given_likelihood(likelihoods)
    exact, count = bw.solve(network, method=method), 100_000
    drawn = pooled(exact, count)
    assert list(drawn) == [name for name in asia.states if name not in evidence]
    joint = exact.joint(*drawn).values
    counts = np.bincount(np.ravel_multi_index(list(drawn.values()), joint.shape), minlength=joint.size)
    law = stats.binom(count, joint.ravel())
    assert np.minimum(law.cdf(counts), law.sf(counts - 1)).min() > ALPHA / joint.size


def test_a_network_is_drawn_in_batches(monkeypatch):
    monkeypatch.setattr("bothways._exact.network.solution._DRAW_BATCH", 300)
    exact = bw.solve(model("fred"))
    burglar = pooled(exact, 1000)["Burglar"]
    assert set(burglar) == {0, 1}
    assert (
        stats.binomtest(int(burglar.sum()), 1000, list(exact.posterior["Burglar"].values())[1]).pvalue > ALPHA
    )


def test_a_network_that_is_all_observed_has_nothing_to_draw():
    network = model("fred").given(Burglar="no", Earthquake="no")
    assert not pooled(bw.solve(network))


def test_impossible_evidence_has_no_draws():
    network = bw.Network({"A": ["0", "1"], "B": ["0", "1"]}, {"B": ["A"]}, {"A": [1, 0], "B": np.eye(2)})
    with pytest.raises(bw.ImpossibleEvidence):
        bw.solve(network.given(B="1")).sample()


def test_awkward_names_and_numeric_labels_come_back_through_compare():
    states = {"chain": ["1", "0"], "draw": ["2", "1"], "a/b": ["no", "yes"]}
    tables = {"chain": [0.2, 0.8], "draw": [[0.9, 0.1], [0.3, 0.7]], "a/b": [0.4, 0.6]}
    network = bw.Network(states, {"draw": ["chain"]}, tables)
    draws = bw.solve(network).sample(seed=1)
    assert list(groups_of(draws)["posterior"]) == ["chain_", "draw_", "a_b"]
    assert bw.compare(network, draws).verdict == "agree"


@pytest.mark.parametrize(
    ("law", "shape", "kind", "mean"),
    [
        (stats.gamma(3), (), "f", 3),
        (stats.norm([2.0]), (1,), "f", [2]),
        (stats.poisson(3), (), "i", 3),
        ({2: 0.25, 4: 0.75}, (), "i", 3.5),
        ({0.5: 0.5, 1.5: 0.5}, (), "f", 1),
        (stats.dirichlet([1, 3]), (2,), "f", [0.25, 0.75]),
        (stats.multivariate_normal([1, 2], [[1, 0.9], [0.9, 1]]), (2,), "f", [1, 2]),
    ],
)
def test_a_lone_variable_is_drawn_from_its_law(law, shape, kind, mean):
    drawn = pooled(bw.Exact(posterior={"x": law}))["x"]
    assert (drawn.shape[1:], drawn.dtype.kind) == (shape, kind)
    assert (np.abs(drawn.mean(axis=0) - mean) < 5 * stats.sem(drawn)).all()


@pytest.mark.parametrize(
    ("posterior", "message"),
    [
        ({"a": stats.norm(), "b": stats.norm()}, "only the marginals of a, b"),
        ({"a": stats.norm([0, 1])}, "only the marginals of the 2 elements of a"),
        ({"a": {0: 0.2, 1: 0.3}}, "add up to 0.5"),
    ],
)
def test_what_is_no_joint_distribution_is_refused(posterior, message):
    with pytest.raises(bw.BothwaysError, match=message):
        bw.Exact(posterior=posterior).sample()


def test_a_renamed_variable_keeps_its_coords_and_the_data_go_along():
    @dataclass(frozen=True, eq=False, repr=False, kw_only=True)
    class Answer(bw.Exact):
        def _draw(self, rng, count):
            return {"draw": rng.random((count, 2))}

        def _data_groups(self):
            return {"observed_data": {"y": np.array([3, 4])}, "constant_data": {}}

    coords = Coords({"draw": ["team"], "y": ["team"]}, {"team": ["home", "away"]})
    groups = groups_of(Answer(posterior={}, _coords=coords).sample(3, 2))
    assert list(groups) == ["posterior", "observed_data"]
    assert groups["posterior"]["draw_"].sel(team="away").shape == (2, 3)
    assert groups["observed_data"]["y"].sel(team="away") == 4


@pytest.mark.parametrize("name", ["fred", "gaussian_mean"])
def test_the_seed_decides_the_draws(name):
    exact = bw.solve(model(name))
    first, again, other = (groups_of(exact.sample(seed=seed))["posterior"] for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize("options", [{"draws": 0}, {"draws": 1e3}, {"chains": True}, {"seed": -1}])
def test_a_bad_request_names_its_argument(options):
    with pytest.raises(bw.BothwaysError, match=f"{next(iter(options))} must be a whole number"):
        bw.solve(model("gaussian_mean")).sample(**options)


@pytest.mark.parametrize("name", ["fred", "curve_fitting"])
def test_too_many_draws_are_refused_before_allocating(name):
    with pytest.raises(bw.TooLarge, match="ask for at most"):
        bw.solve(model(name)).sample(draws=10**12)


@pytest.mark.slow
def test_drawing_does_not_import_pymc():
    script = (
        "import sys, bothways as bw; bw.solve(bw.load(sys.argv[1])).sample(); print('pymc' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, MODELS[0]], text=True).strip() == "False"

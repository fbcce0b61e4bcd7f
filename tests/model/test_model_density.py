"""A model's own graphs, and their values at many points."""

import gc
import weakref

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_equal
from pymc.backends.arviz import find_constants, find_observations
from pytensor.graph.op import Op
from pytensor.scan.utils import until
from scipy import stats

from bothways._model.batches import Batched
from bothways._model.compiled import Compiled
from bothways._model.density import ModelDensity
from bothways._model.evaluation import interpreting
from bothways._model.graphs import ModelGraphs

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

MATRIX = np.array([[2.0, 0.3, 0.0], [0.3, 1.5, -0.4], [0.0, -0.4, 1.1]])


@pytest.fixture(autouse=True)
def _interpreting():
    with interpreting():
        yield


def recursion(x, k):
    steps = pytensor.scan(
        lambda new, older, old, rate: (rate * old - 0.3 * older + new, new * old),
        sequences=[x.ravel()],
        outputs_info=[{"initial": x[0, :2], "taps": [-2, -1]}, None],
        non_sequences=[x[1, 1]],
        return_updates=False,
    )
    return steps[0] + steps[1]


def doubling(x, k):
    def double(old):
        return 2 * old, until(old > 20)

    return pytensor.scan(double, outputs_info=[x[0, 0] ** 2], n_steps=99, return_updates=False)[-1]


EXPRESSIONS = {
    "slices": lambda x, k: x[::-1, 1:].T.reshape((-1,))[[0, 0, 3]],
    "joins": lambda x, k: pt.concatenate([x, pt.stack([x[1], np.ones(3)])], axis=1) * pt.stack([k[0], 2])[0],
    "set": lambda x, k: (
        pt.set_subtensor(x[:, 1], x[0, 0] ** 3) + pt.set_subtensor(pt.zeros(3)[[0, 2]], k[:2])
    ),
    "increments": lambda x, k: pt.inc_subtensor(x[0][[0, 0, 2]], x[1]),
    "random index": lambda x, k: x[k[0], k[1] - 2] + x[k].sum(),
    "products": lambda x, k: x @ MATRIX @ x.T + x[0] @ x[1] + pt.dot(MATRIX, x[0])[1:] + pt.dot(x[0], x.T),
    "running totals": lambda x, k: pt.cumsum(x, axis=1) * pt.cumprod(x, axis=0) + pt.cumsum(x)[3],
    "softmax": lambda x, k: pt.special.softmax(x, axis=1) + pt.logsumexp(x, axis=0),
    "integers": lambda x, k: (
        (k > 0) * 2 + (k < 5) + k // 2 + 2.0**-k + pt.cast(x[0, 0] * 3, "int8") + pt.any(k)
    ),
    "extremes": lambda x, k: pt.clip(x, -0.5, 0.5) + pt.max(x, axis=0) + pt.argmax(x) + pt.sort(x, axis=1),
    "stacked solves": lambda x, k: pt.linalg.solve(MATRIX + pt.exp(x)[:, None] * np.eye(3), x[1], b_ndim=1),
    "special": lambda x, k: pt.erfcx(x) + pt.gammainc(2.0, x**2) + pt.softplus(x) + pt.tri_gamma(3 + x**2),
    "loop": recursion,
    "loop of unknown length": doubling,
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_many_points_at_once_match_pytensor_at_each(name):
    x, k = pt.tensor(shape=(2, 3)), pt.tensor(dtype="int64", shape=(4,))
    rng = np.random.default_rng(0)
    xs, ks = rng.normal(size=(7, 2, 3)), rng.integers(2, size=(7, 4))
    output = EXPRESSIONS[name](x, k)
    (batched,) = Batched([output], [x, k], {})({x: xs, k: ks}, 7)
    plain = pytensor.function([x, k], output, on_unused_input="ignore")
    assert_allclose(batched, [plain(*row) for row in zip(xs, ks, strict=True)], rtol=1e-6)


class Picky(Op):
    itypes, otypes = [pt.dscalar], [pt.dscalar]

    def perform(self, node, inputs, outputs):
        if inputs[0] > 5:
            raise KeyError("off the table")
        outputs[0][0] = -inputs[0]


def test_a_bad_point_spoils_only_its_own_term():
    with pm.Model() as model:
        x, k = pm.Normal("x"), pm.Bernoulli("k", 0.5)
        pm.Normal("y", 0, x, observed=1.0)
        pm.Potential("picky", Picky()(x))
        pm.Potential("indexed", pt.as_tensor([3, 4])[k] * 1.0)
    terms = ModelDensity(ModelGraphs(model)).log_terms(
        {"x": np.array([1.0, -1, 6]), "k": np.array([1, 2, 0])}
    )
    assert_allclose(terms["x"], stats.norm.logpdf([1, -1, 6]))
    assert_allclose(terms["y"], [stats.norm.logpdf(1), -np.inf, stats.norm.logpdf(1, 0, 6)])
    assert_allclose(terms["k"], [np.log(0.5), -np.inf, np.log(0.5)])
    assert_equal(terms["picky"], [-1, 1, np.nan])
    assert_equal(terms["indexed"], [4, np.nan, 3])


def test_the_careful_density_is_finite_far_in_a_tail():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Flat("x"), observed=0)
    terms = ModelDensity(ModelGraphs(model)).log_terms({"x": np.array([80.0])}, careful=True)
    assert_allclose(terms["y"], -80)


def test_prior_draws_follow_their_parents_and_stay_in_range():
    with pm.Model() as model:
        top = pm.Gamma("top", 3, 1)
        pm.Uniform("under", 0, top, shape=2)
        pm.Truncated("cut", pm.Gamma.dist(2, 1), upper=3)
        pm.Normal("ordered", shape=3, transform=pm.distributions.transforms.ordered)
        pm.Uniform("narrowed", 0, 1, default_transform=pm.distributions.transforms.Interval(0.5, 1))
        pm.Gamma("vague", 0.001, 0.001)
        pm.Poisson("count", pm.Normal("often_invalid", 1))
        pm.HalfFlat("flat")
        pm.CustomDist("custom", logp=lambda x: -(x**2), shape=2)
    density = ModelDensity(ModelGraphs(model))
    draws = density.prior(400, np.random.default_rng(0))
    coordinates = density.coordinates(draws)
    assert density.undrawable == ("flat", "custom")
    for name, values in density.values(coordinates).items():
        assert np.isfinite(coordinates[name]).all()
        assert_allclose(values, draws[name], rtol=1e-9)
    levels = [
        stats.gamma.cdf(draws["top"], 3),
        draws["under"][:, 1] / draws["top"],
        stats.gamma.cdf(draws["cut"], 2) / stats.gamma.cdf(3, 2),
        stats.norm.cdf(draws["ordered"][:, 2]) ** 3,
    ]
    assert min(stats.kstest(level, "uniform").pvalue for level in levels) > 1e-4
    assert draws["count"].dtype == np.int64 and draws["narrowed"].min() > 0.5
    assert draws["flat"].min() < 1e-3 and draws["flat"].max() > 1e3


def regression():
    with pm.Model(coords={"term": ["level", "slope"]}) as model:
        x = pm.Data("x", [0.0, 1, 2])
        b = pm.Normal("b", [1, 2], dims="term")
        s = pm.HalfNormal("s", initval=0.25)
        mean = pm.Deterministic("mean", b[0] + b[1] * x)
        pm.Normal("y", mean, s, observed=pm.Data("seen", [0.5, 1, 3]))
        pm.Poisson("gaps", pm.Gamma("rate", 5, s), observed=np.array([1, np.nan, 2]))
    return model


def test_the_initial_point_and_the_data_are_pymcs():
    model = regression()
    graphs = ModelGraphs(model)
    density = ModelDensity(graphs)
    start = density.coordinates(density.initial_values())
    for name, value in model.initial_point().items():
        assert_allclose(start[name.removesuffix("_log__")][0], value)
    expected = {"observed_data": find_observations(model), "constant_data": find_constants(model)}
    assert_equal(graphs.data_groups, expected)
    assert graphs.dtypes["gaps_unobserved"] == np.int64 and graphs.coords.dims["b"] == ("term",)


def test_the_model_is_neither_changed_nor_kept_and_later_data_change_nothing():
    model = regression()
    before = pytensor.dprint(model.basic_RVs, file="str")
    graphs = ModelGraphs(model)
    first = ModelDensity(graphs)
    draws = first.prior(3, np.random.default_rng(0))
    terms = first.log_terms(first.coordinates(draws), careful=True)
    assert pytensor.dprint(model.basic_RVs, file="str") == before
    pm.set_data({"x": np.zeros(5), "seen": np.zeros(5)}, model=model)
    watch = weakref.ref(model)
    del model
    gc.collect()
    assert watch() is None
    later = ModelDensity(graphs)
    assert_allclose(later.log_terms(later.coordinates(draws))["y"], terms["y"])
    assert_allclose(later.deterministics(["mean"], draws)["mean"], draws["b"] @ [[1, 1, 1], [0, 1, 2]])
    assert_equal(graphs.data_groups["constant_data"]["x"], [0, 1, 2])


def test_an_observed_variable_that_is_listed_twice_counts_once():
    """PyMC 5 lists it again in ``sample_posterior_predictive``."""
    with pm.Model() as model:
        y = pm.Normal("y", pm.Normal("m"), observed=[1.0])
    model.observed_RVs.append(y)
    point, expected = {"m": np.array([0.5])}, 2 * stats.norm.logpdf(0.5)
    assert_allclose(sum(ModelDensity(ModelGraphs(model)).log_terms(point).values()), expected)
    assert_allclose(Compiled(model).log_joint(point), expected)
    assert_allclose(Compiled(model).logp(np.array([[0.5]])), expected)

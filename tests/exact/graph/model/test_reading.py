"""The factor graph and the model's own density, each against PyMC's compiled logp."""

from functools import reduce

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.distributions import transforms
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.op import Op
from scipy import stats

from bothways._core.errors import BothwaysError, Intractable
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.model.factor_graph import Role
from bothways._model.evaluation import interpreting

from specimens.solver.graphs import reading_of

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

MATRIX = np.array([[2.0, 0.3, 0.0], [0.3, 1.5, -0.4], [0.0, -0.4, 1.1]])


@pytest.fixture(autouse=True)
def _interpreting():
    with interpreting():
        yield


def zoo():
    with pm.Model(coords={"three": list("abc")}) as model:
        s = pm.HalfStudentT("s", 3, 2)
        m = pm.TruncatedNormal("m", 0, 2, lower=-1, upper=s + 1)
        w = pm.Dirichlet("w", [1, 2, 3])
        z = pm.ZeroSumNormal("z", s, dims="three")
        cuts = pm.Normal("cuts", [0, 1], 1, transform=pm.distributions.transforms.ordered)
        pm.AR("ar", [0.1, w[0]], sigma=s, constant=True, init_dist=pm.Normal.dist(0, 3), shape=5)
        pm.GaussianRandomWalk("walk", m, s, init_dist=pm.Normal.dist(0, 3), steps=3)
        chol = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1.0))[0]
        pm.MvStudentT("mvt", nu=4, mu=cuts, chol=chol, observed=[[0.1, 2.0], [1.0, -1.0]])
        pm.MvNormal("mvn", z, tau=MATRIX * s, observed=[0.3, 0.2, -1])
        pm.OrderedLogistic("ordinal", eta=z, cutpoints=cuts, observed=[0, 2, 1])
        pm.NegativeBinomial("counts", mu=s, alpha=3, observed=[0, 4])
        pm.Censored("censored", pm.Normal.dist(m, s), lower=0, upper=2, observed=[0, 1.0, 2])
        pm.Truncated("truncated", pm.Gamma.dist(2, s), upper=4, observed=[1.0, 3])
        pm.HurdleGamma("hurdle", w[1], 2, s, observed=[0, 1.5])
        pm.Mixture("mixture", w, pm.Poisson.dist(pt.exp(z)), observed=[0, 3])
        pm.CustomDist(
            "custom", m, dist=lambda m, size: pt.exp(pm.Laplace.dist(m, 1, size=size)), observed=[0.7]
        )
        pm.Normal("gaps", m, 1, observed=np.array([0.2, np.nan, 1.0]))
        pm.SkewNormal("skewed", mu=m, sigma=s, alpha=2, observed=[0.4])
        pm.DirichletMultinomial("spread", n=5, a=w * s, observed=[1, 0, 4])
        pm.Potential("penalty", -2 * pt.sum(z**4) + pm.logp(pm.Gamma.dist(2, 1), s))
    return model


def log_density(graph, points):
    inputs = {v.coordinate: points[v.name][:, None] for v in graph.variables}
    return nodes.total(nodes.Program(factor.node for factor in graph.factors)(inputs))[:, 0]


def assert_matches_pymc(model, tolerance=1e-5):
    """The tolerance is for PyMC 5, which rounds some constants to single precision."""
    reading = reading_of(model)
    graph, rng = reading.at(), np.random.default_rng(1)
    points = {
        v.name: graph.starts[v.coordinate][:6, 0]
        if v.is_discrete
        else 0.5 * rng.normal(size=(6, *v.coordinate.shape))
        for v in graph.variables
    }
    compiled = model.compile_fn(model.logp(sum=False), inputs=model.value_vars)
    values = [model.rvs_to_values[rv] for rv in model.free_RVs]
    expected = []
    for row in zip(*points.values(), strict=True):
        point = {v.name: np.asarray(x, v.dtype) for v, x in zip(values, row, strict=True)}
        expected.append(sum(np.sum(term) for term in compiled(point)))
    assert np.isfinite(expected).all()
    assert_allclose(log_density(graph, points), expected, rtol=0, atol=tolerance)
    for careful in (False, True):
        terms = reading.density.log_terms(points, careful=careful)
        assert_allclose(sum(terms.values()), log_density(graph, points), rtol=1e-11)
    for variable in graph.variables:
        starts = graph.starts[variable.coordinate]
        assert starts.shape == (64, 1, *variable.coordinate.shape) and np.isfinite(starts).all()
    return reading


@pytest.mark.slow
def test_the_log_density_of_many_distributions_is_pymcs():
    reading = assert_matches_pymc(zoo(), tolerance=1e-4)
    assert reading.density.undrawable == () and not reading.unreadable


def labelled():
    dims = pytest.importorskip("pymc.dims")
    with pm.Model(coords={"a": range(3), "b": range(2)}) as model:
        x = dims.Data("x", np.arange(6.0).reshape(2, 3), dims=("b", "a"))
        s = dims.HalfNormal("s", 1)
        slope = dims.Normal("slope", 0, s, dims="a")
        level = dims.ZeroSumNormal("level", core_dims="b", dims=("a", "b"))
        mean = dims.Deterministic("mean", slope * x + level)
        dims.Normal("y", mean, s, observed=dims.as_xtensor(np.eye(3)[:2], dims=("b", "a")))
    return model


def nested():
    with pm.Model("outer") as model:
        s = pm.Exponential("s", 1, initval=3.0)
        with pm.Model("inner"):
            pm.Normal("y", pm.Uniform("u", -s, s), s, observed=[0.3, 1])
    return model


def chain():
    with pm.Model() as model:
        first = pm.Normal("first")
        second = pm.Normal("second", first, pm.HalfNormal("s"), shape=2)
        pm.Normal("third", second, 1)
    return model


def same_data_twice():
    with pm.Model() as model:
        data, m = pm.Data("data", [0.5, 2.0]), pm.Normal("m")
        first = pm.Normal("first", m, 1, observed=data)
        pm.Laplace("second", m * first, 1, observed=data)
    return model


def indexed():
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=2)
        means = pm.Normal("means", shape=3)
        pm.Normal("y", means[z], 1 + pm.Poisson("k", 2), observed=[0.1, 2])
        pm.Poisson("counts", pt.exp(means[pm.Data("group", [0, 2, 2])]), observed=[1, 0, 4])
    return model


def scaled_likelihood():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m"), observed=[0.1, 2], total_size=10)
    return model


def matrices():
    with pm.Model() as model:
        scales = pm.LogNormal("scales", shape=(2, 1, 1))
        pm.MvNormal("x", np.zeros(3), scales * MATRIX)
        pm.Truncated("cut", pm.Gamma.dist(2, scales[0, 0, 0]), lower=1, upper=2)
        pm.HalfFlat("flat", shape=2)
        pm.Potential("added", pt.inc_subtensor(scales[0], 1.0).sum())
    return model


MODELS = {
    "labelled": labelled,
    "nested": nested,
    "intervened": lambda: pm.do(chain(), {"first": 1.5}),
    "conditioned": lambda: pm.observe(chain(), {"third": [0.2, 0.4]}),
    "indexed": indexed,
    "scaled likelihood": scaled_likelihood,
    "matrices": matrices,
}


@pytest.mark.parametrize("name", MODELS)
def test_each_way_to_write_a_model_is_read(name):
    assert_matches_pymc(MODELS[name]())


def test_two_variables_may_observe_the_same_data():
    graph, data = reading_of(same_data_twice()).at(), np.array([0.5, 2.0])
    expected = stats.norm.logpdf([0.3, *(data - 0.3)]).sum() + stats.laplace.logpdf(data, 0.3 * data).sum()
    assert_allclose(log_density(graph, {"m": np.array([0.3])}), expected, rtol=1e-12)


def test_a_model_in_single_precision_is_read_in_double():
    with pytensor.config.change_flags(floatX="float32"):
        with pm.Model() as model:
            pm.Normal("y", 0.5, pm.Gamma("s", 3, 2), observed=[0.25, 2])
        reading = reading_of(model)
        points = {"s": np.array([0.1])}
        scale = np.exp(0.1)
        expected = stats.gamma.logpdf(scale, 3, scale=0.5) + stats.norm.logpdf([0.25, 2], 0.5, scale).sum()
        assert_allclose(log_density(reading.at(), points), expected + 0.1, rtol=1e-12)
        assert_allclose(sum(reading.density.log_terms(points).values()), expected + 0.1, rtol=1e-12)


def test_a_minibatch_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m"), observed=pm.Minibatch(np.arange(50.0), batch_size=5), total_size=50)
    with pytest.raises(Intractable, match="y: it draws random numbers of its own"):
        reading_of(model)


def test_a_free_vector_of_counts_is_refused():
    with pm.Model() as model:
        pm.Multinomial("counts", 4, [0.5, 0.5])
    with pytest.raises(Intractable, match="counts is a vector of counts"):
        reading_of(model)


def regression(x=(0.0, 1, 2), y=(0.5, 1, 3), top=4.0):
    with pm.Model() as model:
        s = pm.Uniform("s", 0, pm.Data("top", top))
        mean = pm.Normal("b", shape=2)[pm.Data("group", [0, 1, 1])] * pm.Data("x", np.array(x))
        pm.Normal("obs", pm.Deterministic("mean", mean), s, observed=pm.Data("y", np.array(y)))
    return model


def test_new_data_give_the_graph_of_a_model_that_has_them():
    data = {"x": [3.0, 0, -1], "y": [2.0, 2, 1], "top": 9.0}
    reading = reading_of(regression())
    rebound, fresh = reading.at(data), reading_of(regression(**data)).at()
    points = {v.name: fresh.starts[v.coordinate][:, 0] for v in fresh.variables}
    assert set(reading.graph.data) == {"x", "y", "top", "group"} and not rebound.data
    assert_allclose(log_density(rebound, points), log_density(fresh, points), rtol=1e-12)
    assert rebound.variables[0].support.high == 9 and reading.at().variables[0].support.high == 4
    assert_allclose(rebound.starts[rebound.variables[0].coordinate][:, 0], points["s"])
    assert rebound.deterministics["mean"].inputs == {rebound.variables[1].coordinate}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [1.0]}, "must have the shape"),
        ({"group": [1, 1, 0]}, "index or a shape"),
        ({"z": 1}, "pm.Data"),
    ],
)
def test_data_that_would_change_the_graph_are_refused(data, message):
    with pytest.raises(BothwaysError, match=message):
        reading_of(regression()).at(data)


class Broken(Op):
    itypes, otypes = [pt.dscalar], [pt.dscalar]

    def perform(self, node, inputs, outputs):
        raise OSError("no such table")


def test_a_deterministic_that_cannot_be_read_costs_nothing_else():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Deterministic("noisy", x + pm.Normal.dist())
        pm.Deterministic("broken", Broken()(x))
        steps = pytensor.scan(pt.sin, outputs_info=[x], n_steps=100_000, return_updates=False)
        pm.Deterministic("long", steps[-1])
        pm.Deterministic("square", x**2)
    reading = reading_of(model)
    assert set(reading.unreadable) == {"noisy", "broken", "long"}
    assert set(reading.at().deterministics) == {"square"}


POTENTIALS = {
    "broadcast": lambda x, s: x + s,
    "weighted": lambda x, s: -0.5 * pt.sum(x**2 + s),
    "the value itself": lambda x, s: s,
    "empty": lambda x, s: check_parameters(x[:0], s > 100),
    "guarded": lambda x, s: check_parameters(x, s > 1, x < 9).sum(),
    "doubled": lambda x, s: reduce(lambda total, _: total + total, range(40), s) / 2.0**40 + s,
}


@pytest.mark.parametrize("name", POTENTIALS)
def test_the_factors_of_a_potential_add_up_to_it(name):
    with pm.Model() as model:
        pm.Potential("extra", POTENTIALS[name](pm.Normal("x", shape=3), pm.HalfNormal("s")))
    reading = reading_of(model)
    graph = reading.at()
    points = {v.name: graph.starts[v.coordinate][:, 0] for v in graph.variables}
    assert_allclose(log_density(graph, points), sum(reading.density.log_terms(points).values()), rtol=1e-12)
    scale = graph.variables[1]
    others = [factor.node for factor in graph.factors if factor.role is not Role.JACOBIAN]
    assert scale.coordinate not in nodes.ancestors(others, stops=[scale.value])


class Squashed(type(transforms.log)):
    def backward(self, value, *inputs):
        return 1 + pt.exp(value)

    def forward(self, value, *inputs):
        return pt.log(value - 1)


INF = np.inf
SUPPORTS = {
    "plain": (lambda: pm.Normal("x"), -INF, INF, "box"),
    "no transform": (lambda: pm.Beta("x", 2, 2, default_transform=None), -INF, INF, "box"),
    "log": (lambda: pm.Gamma("x", 2, 2), 0, INF, "box"),
    "narrowed": (lambda: pm.Uniform("x", 0, 1, default_transform=transforms.Interval(0.5, 1)), 0.5, 1, "box"),
    "mixed": (lambda: pm.TruncatedNormal("x", lower=[-INF, 0], upper=[1, INF]), [-INF, 0], [1, INF], "box"),
    "circle": (lambda: pm.VonMises("x", 0, 1), -np.pi, np.pi, "box"),
    "simplex": (lambda: pm.Dirichlet("x", [1, 2, 3]), 0, 1, "simplex"),
    "ordered simplex": (lambda: pm.Dirichlet("x", [1, 2, 3], transform=transforms.ordered), 0, 1, ""),
    "ordered": (lambda: pm.HalfNormal("x", shape=2, transform=transforms.ordered), 0, INF, ""),
    "subclass": (lambda: pm.HalfNormal("x", default_transform=Squashed()), -INF, INF, ""),
    "moving": (lambda: pm.Uniform("x", 0, pm.HalfNormal("top")), -INF, INF, ""),
    "binomial": (lambda: pm.Binomial("x", [3, 5], 0.5), 0, [3, 5], ""),
    "unknown trials": (lambda: pm.Binomial("x", pm.Poisson("n", 3), 0.5), 0, INF, ""),
    "categorical": (lambda: pm.Categorical("x", [0.2, 0.3, 0.5], shape=2), 0, 2, ""),
    "uniform": (lambda: pm.DiscreteUniform("x", -2, 7), -2, 7, ""),
    "trials": (lambda: pm.BetaBinomial("x", n=6, alpha=1, beta=2), 0, 6, ""),
    "count": (lambda: pm.NegativeBinomial("x", mu=2, alpha=2), 0, INF, ""),
}


@pytest.mark.parametrize("name", SUPPORTS)
def test_a_support_claims_only_what_is_true(name):
    build, low, high, kind = SUPPORTS[name]
    with pm.Model() as model:
        build()
    graph = reading_of(model).at()
    variable = graph.variables[-1]
    support = variable.support
    assert support.low.shape == support.high.shape == variable.value.shape
    assert (support.low == low).all() and (support.high == high).all()
    assert (support.is_box, support.is_simplex) == (kind == "box", kind == "simplex")
    values = nodes.Program([variable.value])(graph.starts)[0]
    assert (support.low <= values).all() and (values <= support.high).all()
    coordinates = nodes.Program([variable.forward])(graph.starts)[0]
    assert_allclose(coordinates, graph.starts[variable.coordinate], atol=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_only_pymcs_own_operations_have_a_family():
    class GammaRV(pm.Gamma.rv_type):
        pass

    with pm.Model() as model:
        pm.InverseGamma("own", 2, 3)
        model.register_rv(GammaRV()(2.0, 1.0), "subclass")
        pm.Mixture("mixture", [0.5, 0.5], pm.Normal.dist([0, 1]))
        pm.CustomDist("custom", logp=lambda x: -(x**2))
        pm.Flat("flat")
    own, *others, flat = reading_of(model).at().variables
    assert own.prior.family == "InvGamma" and [p.value.item() for p in own.prior.parameters] == [2, 3]
    assert [v.prior for v in others] == [None] * 3
    assert flat.is_flat and not own.is_flat


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_subclass_of_a_discrete_family_keeps_its_limits():
    class Labels(pm.Categorical.rv_type):
        pass

    with pm.Model() as model:
        model.register_rv(Labels()(pm.Dirichlet("p", np.ones(4))), "label")
    label = reading_of(model).at().variables[1]
    assert label.prior is None and (label.support.low, label.support.high) == (0, 3)

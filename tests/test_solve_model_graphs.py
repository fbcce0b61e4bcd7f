"""The solver's own evaluation of a model's graph, and its analyses, against PyTensor's."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from bothways._core.stack import quietly
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import dependence, nodes
from bothways._exact.graph.expr.tracing import Tracer
from bothways._exact.graph.reading import read, total
from bothways._model.evaluation import interpreting

MATRIX = np.array([[2.0, 0.3, 0.0], [0.3, 1.5, -0.4], [0.0, -0.4, 1.1]])
TABLE = np.arange(24.0).reshape(2, 3, 4) ** 1.5


def recursion(x, k):
    steps = pytensor.scan(
        lambda new, older, old, rate: (rate * old - 0.3 * older + new, new * old),
        sequences=[x.ravel()],
        outputs_info=[{"initial": x[0, :2], "taps": [-2, -1]}, None],
        non_sequences=[x[1, 1]],
        return_updates=False,
    )
    return steps[0] + steps[1]


EXPRESSIONS = {
    "slices": lambda x, k: x[::-1, 1:].T.reshape((-1,))[[0, 0, 3]],
    "joins": lambda x, k: pt.concatenate([x, pt.stack([x[1], 2 * x[0]])], axis=1),
    "set": lambda x, k: pt.set_subtensor(x[:, 1], x[:, 0] ** 3),
    "repeated increments": lambda x, k: pt.inc_subtensor(x[0][[0, 0, 2]], x[1]),
    "broadcast increment": lambda x, k: pt.inc_subtensor(x[:, 1:], x[0, 0]),
    "random index": lambda x, k: x[k[0], k[1] - 2] + pt.as_tensor(TABLE)[k[:2], :, k[2:]].sum(),
    "random rows": lambda x, k: x[k],
    "random set": lambda x, k: pt.set_subtensor(x[0][k[0]], 7.0),
    "products": lambda x, k: x @ MATRIX @ x.T + x[0] @ x[1],
    "einsum": lambda x, k: pt.einsum("ij,ijk->ik", x, TABLE),
    "running totals": lambda x, k: pt.cumsum(x, axis=1) * pt.cumprod(x, axis=0) + pt.diff(x).sum(),
    "softmax": lambda x, k: pt.log(pt.special.softmax(x, axis=1)) + pt.logsumexp(x, axis=0),
    "sigmoid": lambda x, k: pt.log(1 - pt.sigmoid(x)) + pt.log(pt.sigmoid(x)[0]) + pt.log1p(pt.exp(x)),
    "integers": lambda x, k: (
        (k > 0) * 2 + k // 2 + k % 2 + pt.log(k + 1) + 2.0**-k + pt.cast(x[0, 0] * 3, "int8")
    ),
    "extremes": lambda x, k: pt.clip(x, -0.5, 0.5) + pt.max(x, axis=0) + pt.argmax(x) + pt.sort(x, axis=1),
    "solves": lambda x, k: pt.linalg.solve(MATRIX + pt.diag(x[0] ** 2), x[1]) * pt.linalg.det(x @ x.T),
    "factors": lambda x, k: pt.linalg.solve_triangular(
        pt.linalg.cholesky(x.T @ x + MATRIX).T, x.T, lower=False
    ),
    "special": lambda x, k: (
        pt.erfcx(x) + pt.gammainc(2.0, x**2) + pt.i0(x) + pt.arctan2(x, 2) + pt.psi(3 + x**2)
    ),
    "loop": recursion,
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_values_and_dependence_match_pytensor(name):
    x, k = pt.tensor(shape=(2, 3)), pt.tensor(dtype="int64", shape=(4,))
    inputs = [nodes.Node("input", (), (2, 3)), nodes.Node("input", (), (4,), is_integer=True)]
    rng = np.random.default_rng(0)
    xs, ks = rng.normal(size=(3, 1, 2, 3)), rng.integers(2, size=(1, 4, 4))
    with quietly(), interpreting():
        output = EXPRESSIONS[name](x, k)
        plain = pytensor.function([x, k], output, on_unused_input="ignore")
        node = Tracer({x: inputs[0], k: inputs[1]}, {}, Budget(1e9, 99))(output)
        program = nodes.Program([node])
        found = program(dict(zip(inputs, (xs, ks), strict=True)))[0]
        expected = np.array([[plain(a[0], b) for b in ks[0]] for a in xs])
        np.testing.assert_allclose(np.broadcast_to(found, expected.shape), expected, rtol=1e-6)
        pattern = dependence.dependence([node], inputs[:1])[0].toarray()
        for element, step in enumerate(np.eye(6).reshape(6, 2, 3)):
            moved = program({inputs[0]: xs + step, inputs[1]: ks})[0]
            assert not (nodes.flat(moved != found).any(axis=(0, 1)) & ~pattern[:, element]).any()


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


def test_the_log_density_of_many_distributions_is_pymcs():
    with quietly(), interpreting():
        model = zoo()
        joint = read(model, Budget(1e9, 99))
        plain = model.compile_fn(model.logp(sum=False), inputs=model.value_vars)
        rng = np.random.default_rng(1)
        points = {v.coordinate: 0.5 * rng.normal(size=(3, 1, *v.coordinate.shape)) for v in joint.variables}
        found = total(nodes.Program(term.node for term in joint.terms)(points))[:, 0]
        names = [model.rvs_to_values[rv].name for rv in model.free_RVs]
        for i, value in enumerate(found):
            point = {name: x[i, 0] for name, x in zip(names, points.values(), strict=True)}
            assert np.isfinite(value)
            assert value == pytest.approx(sum(np.sum(term) for term in plain(point)), abs=1e-4)

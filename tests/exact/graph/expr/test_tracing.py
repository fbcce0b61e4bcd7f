"""The solver's own evaluation of a model's graph, and its analyses, against PyTensor's."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from bothways._core.stack import quietly
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import dependence, nodes
from bothways._exact.graph.expr.tracing import Tracer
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

"""The translation of PyTensor's graphs, and the analyses of the result, against PyTensor's own evaluation."""

from unittest.mock import patch

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.graph import Apply, Op
from pytensor.ifelse import ifelse
from pytensor.raise_op import Assert
from pytensor.scan.utils import until
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import CumOp, fill_diagonal_offset
from scipy import sparse

from bothways._core import stack
from bothways._core.errors import Intractable
from bothways._exact.graph.budget import Budget, OverBudget
from bothways._exact.graph.expr import catalogue, nodes
from bothways._exact.graph.expr.degrees import Degrees
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.tracing import Tracer
from bothways._model.evaluation import interpreting

MATRIX = np.array([[2.0, 0.3, 0.0], [0.3, 1.5, -0.4], [0.0, -0.4, 1.1]])
LOPSIDED = MATRIX + np.triu(np.full((3, 3), 0.2), 1)
TABLE = np.arange(24.0).reshape(2, 3, 4) ** 1.5
NEIGHBOURS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])

X, K = pt.tensor(dtype="float64", shape=(2, 3)), pt.tensor(dtype="int64", shape=(4,))
X_NODE, K_NODE = nodes.Node("input", (), (2, 3)), nodes.Node("input", (), (4,), is_integer=True)
XS = np.random.default_rng(0).normal(size=(3, 1, 2, 3))
KS = np.array([[[0, 1, 1, 0], [1, 0, 1, 1]]])


@pytest.fixture(autouse=True)
def no_compiler():
    with interpreting(), np.errstate(all="ignore"):
        yield


def trace(output, budget=None):
    return Tracer({X: X_NODE, K: K_NODE}, {}, budget or Budget(1e9, 99))(output)


def evaluate(node, xs=XS):
    value = nodes.Program([node])({X_NODE: xs, K_NODE: KS})[0]
    return np.broadcast_to(value, (len(xs), KS.shape[1], *node.shape))


def assert_matches_pytensor(outputs, rtol=1e-6):
    """Check the values and shapes of some outputs, and that their dependence and degree are not too small."""
    function = pytensor.function([X, K], outputs, mode=Mode("py", None), on_unused_input="ignore")
    results = [[[np.array(y) for y in function(x[0], k)] for k in KS[0]] for x in XS]
    for place, output in enumerate(outputs):
        node = trace(output)
        expected, value = np.array([[cell[place] for cell in row] for row in results]), evaluate(node)
        assert value.shape == expected.shape
        np.testing.assert_allclose(value * 1.0, expected * 1.0, rtol=rtol, atol=rtol)
        assert node.is_integer == (value.dtype.kind != "f")

        pattern = dependence([node], [X_NODE])[0].toarray()
        with patch.multiple(dependence.__module__, FLAGS_PER_MATRIX=0, FLAGS_PER_ENTRY=1e-9):
            np.testing.assert_array_equal(dependence([node], [X_NODE])[0].toarray(), pattern)
        for element, step in enumerate(np.eye(6).reshape(6, 2, 3)):
            is_same = np.isclose(evaluate(node, XS + step), value, rtol=1e-12, atol=1e-12, equal_nan=True)
            assert (nodes.flat(is_same).all(axis=(0, 1)) | pattern[:, element]).all()

        degree = Degrees([X_NODE])(node)
        has_check = any(ancestor.kind == "check" for ancestor in nodes.ancestors([node]))
        if degree < 5 and not has_check:
            line = evaluate(node, XS[:1] + np.arange(degree + 2).reshape(-1, 1, 1, 1) * XS[1:2]) * 1.0
            assert not (
                np.abs(np.diff(line, degree + 1, axis=0)) > 1e-9 * (1 + np.abs(line).max(axis=0))
            ).any()


def scan(*args, **options):
    return pytensor.scan(*args, **options, return_updates=False)


def recursion(x, k):
    steps = scan(
        lambda new, older, old, rate: (rate * old - 0.3 * older + new, new * old),
        sequences=[x.ravel()],
        outputs_info=[{"initial": x[0, :2], "taps": [-2, -1]}, None],
        non_sequences=[x[1, 1]],
    )
    return steps[0] + steps[1]


def positive_definite(x):
    return LOPSIDED + pt.diag(x[0] ** 2)


def stack_of_matrices(x):
    return LOPSIDED + np.eye(3) * x[:, None] ** 2


class Dot(Op):
    """A user's operation that shares a name with one of PyTensor's. It has two outputs, and fails at ones."""

    def make_node(self, a, b):
        return Apply(self, [a, b], [pt.dvector(), pt.lscalar()])

    def perform(self, node, inputs, outputs):
        if (inputs[0] == 1).all():
            raise ValueError("outside the domain")
        outputs[0][0], outputs[1][0] = inputs[0] - inputs[1], np.array(np.argmax(inputs[0]))


class Exp(ps.Exp):
    """A user's scalar operation that shares a name with one of PyTensor's."""

    nfunc_spec = None

    def impl(self, x):
        return 2 * x + 1


class Backwards(CumOp):
    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0][::-1].copy()


class NoPython(Op):
    itypes = otypes = (pt.TensorType("float64", (2, 3)),)

    def perform(self, node, inputs, outputs):
        raise NotImplementedError


def scalar_loop(x, k):
    state, rate = ps.float64(), ps.float64()
    loop = ps.ScalarLoop([state], [state * rate + 1], [rate])
    return Elemwise(loop)(3, x[0], x[1])


TRANSLATED = {
    "slices": lambda x, k: x[::-1, 1:].T.reshape((-1,))[[0, 0, 3]],
    "joins": lambda x, k: pt.concatenate([x, pt.stack([x[1], 2 * x[0]])], axis=1),
    "long joins of small types": lambda x, k: [
        pt.stack([(np.linspace(-2, 2, 200) > x[0, i]).astype(dtype) for i in range(2)])
        for dtype in ("bool", "int8", "uint8", "float32")
    ],
    "set": lambda x, k: pt.set_subtensor(x[:, 1], x[:, 0] ** 3),
    "set with a cast": lambda x, k: pt.set_subtensor(k.astype("int8")[[0, 0, 2]], k[:3] * 200),
    "repeated increments": lambda x, k: [
        pt.inc_subtensor(x[0][[0, 0, 2]], x[1], ignore_duplicates=once) for once in (False, True)
    ],
    "broadcast increment": lambda x, k: pt.inc_subtensor(x[:, 1:], x[0, 0]),
    "masked increment": lambda x, k: pt.inc_subtensor(x[:, np.array([True, False, True])], x[0, :2]),
    "diagonals": lambda x, k: [
        pt.fill_diagonal(x, k[0]),
        fill_diagonal_offset(x, x[1, 1], 1),
        pt.diagonal(x, 1),
    ],
    "random index": lambda x, k: x[k[0], k[1] - 2] + pt.as_tensor(TABLE)[k[:2], :, k[2:]].sum(),
    "random rows": lambda x, k: x[k, 1:],
    "constant switch": lambda x, k: [pt.switch(0, x, x[0, 0]), pt.switch(np.ones((2, 1)), k[0], x)],
    "products": lambda x, k: x @ MATRIX @ x.T + x[0] @ x[1],
    "products of truth values": lambda x, k: [pt.dot((x > 0) * 1, (x < 1).T), (x > 0) + (x > -1), ~(x > 0)],
    "einsum": lambda x, k: pt.einsum("ij,ijk->ik", x, TABLE),
    "running totals": lambda x, k: pt.cumsum(x, axis=1) * pt.cumprod(x, axis=0) + pt.diff(x).sum(),
    "softmax": lambda x, k: pt.log(pt.special.softmax(x, axis=1)) + pt.logsumexp(x, axis=0),
    "sigmoid": lambda x, k: pt.log(1 - pt.sigmoid(x)) + pt.log(pt.sigmoid(x)[0]) + pt.log1p(pt.exp(x)),
    "integers": lambda x, k: (k > 0) * 2 + k // 2 + k % 2 + pt.log(k + 1) + 2.0**-k + (k + 2) ** 38 % 7,
    "overflow": lambda x, k: [
        (k * 100).astype("int8") * np.int8(3),
        k.astype("uint8") - np.uint8(1),
        pt.sum((k * 100).astype("int8"), dtype="int8"),
        pt.cast(x * 3, "int8"),
        pt.cast(x * k[0], "bool"),
    ],
    "undefined extremes": lambda x, k: [
        pt.maximum(pt.sqrt(x), 0.5),
        pt.clip(x, pt.sqrt(x[0]), 1),
        pt.min(x**0.5),
    ],
    "empty": lambda x, k: [x[:, :0].sum(axis=1), x[:0] @ x[0], x[:, :0] @ x[:, :0].T, pt.join(0, x[:0], x)],
    "solves": lambda x, k: [
        pt.linalg.solve(positive_definite(x), x[1], assume_a=form, lower=lower, transposed=transposed)
        for form in ("gen", "sym", "pos")
        for lower in (False, True)
        for transposed in (False, True)
    ],
    "triangular solves": lambda x, k: [
        pt.linalg.solve_triangular(positive_definite(x), x.T, lower=lower, unit_diagonal=unit)
        for lower in (False, True)
        for unit in (False, True)
    ],
    "factors": lambda x, k: [
        pt.linalg.cho_solve((pt.linalg.cholesky(stack_of_matrices(x), lower=lower), lower), x[0], b_ndim=1)
        for lower in (False, True)
    ],
    "determinants": lambda x, k: [pt.log(pt.linalg.det(stack_of_matrices(x))), pt.linalg.inv(x @ x.T)],
    "special": lambda x, k: (
        pt.erfcx(x) + pt.gammainc(2.0, x**2) + pt.i0(x) + pt.arctan2(x, 2) + pt.psi(3 + x**2)
    ),
    "three arguments": lambda x, k: [pm.icdf(pm.Beta.dist(pt.exp(x), 1), 0.5), pt.betainc(2, x**2, 0.3)],
    "rounding": lambda x, k: [
        pt.round(x * 3, mode="half_away_from_zero"),
        pt.round(k + 0.5),
        pt.tri_gamma(x**2),
    ],
    "loop": recursion,
    "loop over pairs": lambda x, k: scan(
        lambda a, b: a * b, sequences=[{"input": x.ravel(), "taps": [-2, 0]}]
    ),
    "branches": lambda x, k: ifelse(k[0] > 0, x, x**2),
    "stacked operations": lambda x, k: pt.vectorize(lambda row: pt.cumsum(row)[::-1], "(n)->(n)")(x),
    "sparse product": lambda x, k: pytensor.sparse.dot(
        x, pytensor.sparse.as_sparse(sparse.csr_matrix(MATRIX))
    ),
}

OPAQUE = {
    "sorts": lambda x, k: [pt.sort(x, axis=0), pt.argsort(x), pt.argmax(x), pt.argmin(x, axis=0)],
    "random set": lambda x, k: pt.set_subtensor(x[0][k[0]], 7.0),
    "eigenvectors": lambda x, k: list(pt.linalg.eigh(positive_definite(x))),
    "tridiagonal solve": lambda x, k: pt.linalg.solve(
        stack_of_matrices(x), x[1], assume_a="tridiagonal", b_ndim=1
    ),
    "stacked exponentials": lambda x, k: pt.linalg.expm(stack_of_matrices(x)),
    "a borrowed name": lambda x, k: Dot()(x[0], x[1]),
    "a borrowed scalar name": lambda x, k: Elemwise(Exp(*([ps.upgrade_to_float] if stack.OLD_PYMC else [])))(
        x
    ),
    "a subclass": lambda x, k: Backwards(axis=0)(x),
    "scalar loop": scalar_loop,
    "gradient of a loop": lambda x, k: pytensor.grad(recursion(x, k).sum(), x),
}

REFUSED = {
    "mask": (lambda x, k: x[x > 0].shape[0], "shape"),
    "distinct values": (lambda x, k: pt.unique(k).shape[0], "shape"),
    "slice": (lambda x, k: x[0, k[0] :: 3], "shape"),
    "unequal branches": (lambda x, k: ifelse(k[0] > 0, pt.arange(2), pt.arange(3)), "shape"),
    "no Python": (lambda x, k: NoPython()(x), "NoPython"),
    "complex": (lambda x, k: pt.abs(x * 1j), "complex"),
    "while": (lambda x, k: scan(lambda a: (a * 2, until(a > 3)), outputs_info=[x[0, 0]], n_steps=5), "scan"),
}


def outputs_of(expression):
    outputs = expression(X, K)
    return outputs if isinstance(outputs, list) else [outputs]


def is_opaque(output):
    return any(node.kind == "opaque" for node in nodes.ancestors([trace(output)]))


@pytest.mark.parametrize("name", TRANSLATED)
def test_translated_operations_match_pytensor(name):
    outputs = outputs_of(TRANSLATED[name])
    assert_matches_pytensor(outputs)
    assert not any(map(is_opaque, outputs))


@pytest.mark.parametrize("name", OPAQUE)
def test_opaque_operations_match_pytensor(name):
    outputs = outputs_of(OPAQUE[name])
    assert_matches_pytensor(outputs)
    assert all(map(is_opaque, outputs))


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_run_is_refused(name):
    expression, cause = REFUSED[name]
    with pytest.raises(Intractable, match=cause):
        trace(expression(X, K))


def test_a_branch_that_is_never_taken_may_be_invalid():
    output = ifelse(pt.constant(1) > 0, X, Assert("never")(X, pt.constant(False)))
    assert trace(output) is X_NODE


def test_a_negative_power_of_an_integer_is_cut_towards_zero():
    np.testing.assert_array_equal(evaluate(trace((K + 1) ** -1))[0], 1 - KS[0])


def test_a_narrowing_cast_wraps_as_numpy_does():
    np.testing.assert_array_equal(evaluate(trace((K + 127).astype("int8")))[0], (KS[0] + 127).astype("int8"))


def test_a_conditional_autoregression_is_normal():
    """Its precision is tau (D - alpha W). PyMC leaves out a constant."""
    value = evaluate(trace(pm.logp(pm.CAR.dist(np.zeros(3), NEIGHBOURS, 0.5, 2.0), X[0])))[:, 0].ravel()
    precision, x = 2 * (np.diag(NEIGHBOURS.sum(axis=0)) - 0.5 * NEIGHBOURS), XS[:, 0, 0]
    assert np.ptp(value + 0.5 * ((x @ precision) * x).sum(axis=1)) < 1e-12


def test_an_operation_with_a_new_property_is_not_translated():
    class Reversible(CumOp):
        __props__ = (*CumOp.__props__, "is_reversed")

    class Marked(CumOp):
        pass

    assert catalogue.identify(Reversible(axis=0)) is None
    assert catalogue.identify(Marked(axis=0)) == "CumOp"


def test_every_operation_in_the_catalogue_is_recognised():
    """This fails when PyTensor gives one of them a new property, which would make it opaque."""
    for cls, (name, _) in catalogue._entries().items():
        assert catalogue._identify_class(cls) == name


def test_work_counts_calls_and_factorisations():
    assert nodes.Program([trace(Dot()(X[0], X[1])[0])]).work > 1000
    matrix = X[0, 0] * np.eye(300)
    for output in (pt.linalg.cholesky(matrix), pt.linalg.inv(matrix), matrix @ matrix):
        assert nodes.Program([trace(output)]).work > 300**3 / 40


def test_an_opaque_operation_stops_when_time_is_up():
    budget = Budget(1e9, -1)
    node = trace(Dot()(X[0], X[1])[0], budget)
    budget.start(lambda text, done: None)
    with pytest.raises(OverBudget):
        evaluate(node)


def number(a):
    return a.astype("int8") if a.dtype == "bool" else a


def real(a):
    return a.astype("float64")


def small(a):
    """Return small multiples of 1/4, on which float32 arithmetic and casts are exact."""
    return pt.round(pt.clip(real(a), -20, 20) * 4) / 4


# Each step makes an array shaped (2, 3) from three others, of any dtypes.
STEPS = [
    lambda a, b, c: a + b,
    lambda a, b, c: a * b[0],
    lambda a, b, c: number(a) - number(b)[:, :1],
    lambda a, b, c: 1 - real(a),
    lambda a, b, c: number(a) ** 2,
    lambda a, b, c: pt.maximum(a, b[1, 2]),
    lambda a, b, c: a > b + 0.1,
    lambda a, b, c: pt.switch(a > 0.1, b, c[0]),
    lambda a, b, c: pt.switch(np.array([1, 0, 1]), b, c),
    lambda a, b, c: pt.switch(np.zeros((2, 1)), b, c[0]),
    lambda a, b, c: small(a).astype("int8") * np.int8(37),
    lambda a, b, c: pt.abs(small(a)).astype("uint8") - np.uint8(2),
    lambda a, b, c: real(small(a).astype("float32")),
    lambda a, b, c: small(a).astype("bool"),
    lambda a, b, c: pt.concatenate([a[:, :1], b[:, :0], c[::-1, 1:]], axis=1),
    lambda a, b, c: pt.stack([a[1], b[0]]),
    lambda a, b, c: a.T.reshape((2, 3)),
    lambda a, b, c: pt.set_subtensor(real(a)[:, [2, 0]], b[0, :2]),
    lambda a, b, c: pt.inc_subtensor(number(a)[[0, 0], [1, 1]], number(a)[1, :2]),
    lambda a, b, c: a[K[:2]],
    lambda a, b, c: a[:, K[1:] - 2],
    lambda a, b, c: real(a.sum(axis=0)) + b,
    lambda a, b, c: pt.broadcast_to(a.max(axis=1, keepdims=True), (2, 3)),
    lambda a, b, c: pt.all(a > -1.1, axis=0) * b,
    lambda a, b, c: pt.cumsum(real(a), axis=1),
    lambda a, b, c: a @ MATRIX,
    lambda a, b, c: pt.dot(pt.dot(number(a), b.T), c),
    lambda a, b, c: pt.sort(a, axis=1),
    lambda a, b, c: pt.log(pt.sigmoid(small(a)) * pt.exp(small(b)) + 0.5 * pt.exp(small(c))),
    lambda a, b, c: pt.log((pt.abs(real(a)) + 1) / pt.special.softmax(small(b), axis=1)[::-1] ** 1.5),
]


@pytest.mark.parametrize("seed", range(8))
def test_random_compositions_match_pytensor(seed):
    rng = np.random.default_rng(seed)
    counts = K[:2, None] * np.array([1, 2, 3])
    arrays = [
        X,
        X[::-1] * 2,
        X > 0,
        counts,
        counts.astype("int8"),
        pt.constant(np.int8([[3, 0, -2], [1, 1, 5]])),
    ]
    made = []
    for step in rng.choice(len(STEPS), 12):
        pool = arrays + made + made
        made.append(STEPS[step](*(pool[place] for place in rng.choice(len(pool), 3))))
    assert_matches_pytensor(made)

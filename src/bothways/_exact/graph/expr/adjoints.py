"""The chain rule for each kind of node, written as more nodes.

A node's *adjoint* is the derivative of some total by each of its elements, and has its shape. A rule takes
the adjoint of a node, and gives the share of it that goes to one argument. The rules for matrices are those
of Giles (2008), "Collected matrix derivative results", and Murray (2016), "Differentiation of the Cholesky
decomposition".
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from bothways._exact.graph.expr import algebra, kernels, nodes
from bothways._exact.graph.expr.nodes import Kernel, Node, constant, elementwise

# A function with no rule is differenced over this share of its argument's size, plus the floor.
_STEP, _STEP_FLOOR = 1e-6, 1e-9
_ROOT_PI = math.sqrt(math.pi)

# The kinds of node that hold floats, and are constant between their jumps.
STAIRS = ("ceil", "floor", "intdiv", "roundhalfawayfromzero", "roundhalftoeven", "sign", "trunc")


def _logistic_density(x: np.ndarray) -> np.ndarray:
    tail = np.exp(-np.abs(x))
    return tail / np.square(1 + tail)


def _normal_density(x: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


# The derivative by each argument, as a function of the node's value y and of the arguments.
_SLOPES: dict[str, tuple[Kernel, ...]] = {
    "abs": (lambda y, x: np.sign(x),),
    "erf": (lambda y, x: 2 / _ROOT_PI * np.exp(-x * x),),
    "erfc": (lambda y, x: -2 / _ROOT_PI * np.exp(-x * x),),
    "exp": (lambda y, x: y,),
    "exp_ratio": (lambda y, a, b: y, lambda y, a, b: -y),
    "expm1": (lambda y, x: np.exp(x),),
    "gammaln": (lambda y, x: special.psi(x),),
    "log": (lambda y, x: 1 / x,),
    "log1mexp": (lambda y, x: -1 / np.expm1(-x),),
    "log1p": (lambda y, x: 1 / (1 + x),),
    "log_ndtr": (lambda y, x: math.sqrt(2) / _ROOT_PI / special.erfcx(-x / math.sqrt(2)),),
    "logaddexp": (lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y)),
    "ndtr_difference": (lambda y, a, b: _normal_density(a), lambda y, a, b: -_normal_density(b)),
    "pow": (lambda y, x, p: _times(p, x ** (p - 1)), lambda y, x, p: _times(y, np.log(x))),
    "reciprocal": (lambda y, x: -y * y,),
    "sigmoid": (lambda y, x: _logistic_density(x),),
    "sigmoid_difference": (lambda y, a, b: _logistic_density(a), lambda y, a, b: -_logistic_density(b)),
    "softplus": (lambda y, x: -np.expm1(-y),),
    "sqr": (lambda y, x: 2 * x,),
    "sqrt": (lambda y, x: 0.5 / y,),
    "tanh": (lambda y, x: 1 - y * y,),
    "truediv": (lambda y, a, b: 1 / b, lambda y, a, b: y * (-1 / b)),
}


def has_rule(node: Node) -> bool:
    """Return whether ``share`` can pass on the adjoint of a node."""
    return nodes.is_elementwise(node) or node.kind in _RULES


def share(node: Node, adjoint: Node, place: int) -> Node:
    """Return what the adjoint of a node adds to that of its argument at some place."""
    arg = node.args[place]
    passed = (_elementwise if nodes.is_elementwise(node) else _RULES[node.kind])(node, adjoint, place)
    spread = [axis for axis, length in enumerate(passed.shape) if length != arg.shape[axis]]
    return nodes.reduction("sum", passed, spread, keep=True) if spread else passed


def _times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return a product in which zero beats NaN and infinity, so that a branch not taken passes nothing on."""
    product = left * right
    if math.isnan(product.max(initial=0.0)):
        return np.where((left == 0) | (right == 0), 0.0, product)
    return product


def _inner_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the sum of ``_times`` over all the elements, shaped (point, probe)."""
    left, right = kernels.flat(left), kernels.flat(right)
    product = np.vecdot(left, right)
    return _times(left, right).sum(axis=2) if math.isnan(product.max(initial=0.0)) else product


def _apply(kernel: Kernel, args: list[Node], shape: nodes.Shape, work: float = 0) -> Node:
    return Node("adjoint", args, shape, kernel, work=work)


def _slope(function: Kernel, y: np.ndarray, *args: np.ndarray) -> np.ndarray:
    """Return a slope with all of the node's elements, even if it reads only an argument that has fewer."""
    slope = function(y, *args)
    return slope if slope.shape[2:] == y.shape[2:] else np.broadcast_to(slope, slope.shape[:2] + y.shape[2:])


def _difference(kernel: Kernel, place: int, _: np.ndarray, *args: np.ndarray) -> np.ndarray:
    step = _STEP * np.abs(args[place]) + _STEP_FLOOR
    up, down = (kernel(*args[:place], args[place] + h, *args[place + 1 :]) for h in (step, -step))
    return (up - down) / (2 * step)


def _is_chosen(kind: str, place: int, y: np.ndarray, *args: np.ndarray) -> np.ndarray:
    """Return where a clip, a maximum or a minimum takes an argument. The first of equals wins."""
    if kind == "clip":
        x, low, high = args
        return (x < low) if place == 1 else (x >= low) & ((x > high) if place else (x <= high))
    is_chosen = args[place] == y
    for earlier in args[:place]:
        is_chosen = is_chosen & (earlier != y)
    return is_chosen


def _elementwise(node: Node, adjoint: Node, place: int) -> Node:
    kind, args, zero = node.kind, node.args, constant(0.0)
    if kind in ("add", "identity") or (kind == "sub" and not place):
        return adjoint
    if kind in ("sub", "neg"):
        return elementwise("neg", adjoint)
    if kind in ("switch", "check"):
        return elementwise(
            "switch", args[0], adjoint if place == 1 else zero, adjoint if place == 2 else zero
        )
    if kind in ("clip", "maximum", "minimum"):
        is_chosen = elementwise("adjoint", node, *args, kernel=partial(_is_chosen, kind, place))
        return elementwise("switch", is_chosen, adjoint, zero)
    if kind == "mul":
        others = [nodes.as_float(arg) for arg in (*args[:place], *args[place + 1 :])]
        slope = others[0] if len(others) == 1 else elementwise("mul", *others or [constant(1.0)])
    elif kind in _SLOPES:
        kernel = partial(_slope, _SLOPES[kind][place])
        slope = elementwise("adjoint", node, *map(nodes.as_float, args), kernel=kernel)
    else:
        kernel = partial(_difference, node.kernel, place)
        slope = elementwise("adjoint", node, *args, kernel=kernel, work=2 * (node.size + node.work))
    if slope.shape == adjoint.shape and adjoint.equals(1):
        return slope
    if slope.shape == adjoint.shape and args[place].size == 1 < node.size:
        return nodes.reshape(_apply(_inner_product, [adjoint, slope], (), node.size), args[place].shape)
    return elementwise("mul", adjoint, slope, kernel=_times)


def _reduction(node: Node, adjoint: Node, _: int) -> Node:
    arg, axes = node.args[0], tuple(axis + 2 for axis in node.detail)
    kept = nodes.kept_shape(arg.shape, node.detail)
    adjoint = nodes.reshape(adjoint, kept)
    if node.kind == "sum":
        return _apply(lambda g: np.broadcast_to(g, g.shape[:2] + arg.shape), [adjoint], arg.shape)

    def slope(y: np.ndarray, x: np.ndarray) -> np.ndarray:
        if node.kind == "logsumexp":
            return np.exp(x - y)
        if node.kind != "prod":
            return (x == y) / (x == y).sum(axes, keepdims=True)
        factors = np.where(x == 0, 1.0, x)
        has_no_other_zero = (x == 0).sum(axes, keepdims=True) == (x == 0)
        return factors.prod(axes, keepdims=True) / factors * has_no_other_zero

    slopes = elementwise("adjoint", nodes.reshape(node, kept), arg, kernel=slope)
    return slopes if adjoint.equals(1) else elementwise("mul", adjoint, slopes, kernel=_times)


def _join(node: Node, adjoint: Node, place: int) -> Node:
    return nodes.take(adjoint, node.detail[place] + nodes.positions(node.args[place]))


def _pick(node: Node, adjoint: Node, _: int) -> Node:
    source, index = node.args

    def kernel(g: np.ndarray, at: np.ndarray) -> np.ndarray:
        g, at = np.broadcast_arrays(kernels.flat(g), kernels.flat(at))
        starts = source.size * np.arange(g.shape[0] * g.shape[1]).reshape(*g.shape[:2], 1)
        sums = np.bincount((starts + np.maximum(at, 0)).ravel(), g.ravel(), starts.size * source.size)
        return sums.reshape(g.shape[:2] + source.shape)

    return _apply(kernel, [adjoint, index], source.shape, node.size)


def _cumsum(node: Node, adjoint: Node, _: int) -> Node:
    axis = node.kernel.keywords["axis"]
    return _apply(lambda g: np.flip(np.flip(g, axis).cumsum(axis), axis), [adjoint], node.shape)


def _cumprod(node: Node, adjoint: Node, place: int) -> Node:
    """Return the share of a running product's argument. An element that is exactly 0 gets none."""
    by_logarithm = _cumsum(node, elementwise("mul", adjoint, node, kernel=_times), place)
    return elementwise("mul", by_logarithm, elementwise("reciprocal", node.args[0]), kernel=_times)


def _transposed(node: Node) -> Node:
    return _apply(np.matrix_transpose, [node], (*node.shape[:-2], *node.shape[:-3:-1]))


def _matmul(node: Node, adjoint: Node, place: int) -> Node:
    left, right = map(nodes.as_float, node.args)
    return nodes.matmul(_transposed(left), adjoint) if place else nodes.matmul(adjoint, _transposed(right))


def _solve(node: Node, adjoint: Node, place: int) -> Node:
    is_lower = node.kernel.keywords["lower"]
    solve = partial(algebra.solve_triangular, lower=not is_lower)
    by_right = _apply(solve, [_transposed(node.args[0]), adjoint], node.shape, node.work)
    if place:
        return by_right
    outer, triangle = nodes.matmul(by_right, _transposed(node)), np.tril if is_lower else np.triu
    return _apply(lambda x: -triangle(x), [outer], outer.shape)


def _cholesky(node: Node, adjoint: Node, _: int) -> Node:
    order = node.shape[-1]
    lower_half = np.tri(order) - np.eye(order) / 2

    def kernel(factor: np.ndarray, g: np.ndarray) -> np.ndarray:
        inner = (factor.mT @ np.tril(g)) * lower_half
        half = algebra.solve_triangular(factor.mT, inner + inner.mT, lower=False)
        return algebra.solve_triangular(factor.mT, half.mT, lower=False) * lower_half

    return _apply(kernel, [node, adjoint], node.shape, 4 * node.size * order / nodes.FLOPS_PER_UNIT)


def _inverse(node: Node, adjoint: Node, _: int) -> Node:
    transposed = _transposed(node)
    return elementwise("neg", nodes.matmul(nodes.matmul(transposed, adjoint), transposed))


def _determinant(node: Node, adjoint: Node, _: int) -> Node:
    matrix = node.args[0]
    weight = elementwise("mul", adjoint, node, kernel=_times) if node.kind == "determinant" else adjoint
    inverse = _apply(algebra.inverse, [_transposed(matrix)], matrix.shape, 3 * node.work)
    return elementwise("mul", nodes.reshape(weight, (*node.shape, 1, 1)), inverse, kernel=_times)


_RULES: dict[str, Callable[[Node, Node, int], Node]] = {
    **dict.fromkeys(("sum", "prod", "max", "min", "logsumexp"), _reduction),
    **dict.fromkeys(("determinant", "log_determinant"), _determinant),
    "reshape": lambda node, adjoint, _: nodes.reshape(adjoint, node.args[0].shape),
    "take": lambda node, adjoint, _: nodes.scatter(adjoint, node.detail, node.args[0].shape),
    "scatter": lambda node, adjoint, _: nodes.take(adjoint, node.detail.reshape(node.args[0].shape)),
    "join": _join,
    "pick": _pick,
    "cumsum": _cumsum,
    "cumprod": _cumprod,
    "matmul": _matmul,
    "solve": _solve,
    "cholesky": _cholesky,
    "inverse": _inverse,
}

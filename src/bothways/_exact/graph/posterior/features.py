"""What a function may do between the points of a grid, so that every grid misses it and yet all agree."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.margins import Feature, worst_feature
from bothways._exact.graph.expr.nodes import Node, Program
from bothways._exact.graph.posterior.joint import Posterior

# These do all that they do within a few units of their argument, and are level on one side or both.
_SATURATING = ("exp", "expm1", "exp2", "sigmoid", "tanh", "erf", "erfc", "arctan", "cosh", "log_ndtr")
# Such a function is narrow if the middle half of its argument's draws spans more units than this.
_NARROW_SPAN = 30.0
# These turn back, so that a narrow interval of their result may be a small patch of their arguments.
_FOLDS = ("sqr", "pow", "intpow", "sin", "cos", "cosh")


def has_narrow_feature(outputs: Sequence[Node], posterior: Posterior, cut: Collection[Node]) -> bool:
    """Return whether some nodes have a jump, or a smooth bump or step that is far narrower than an sd.

    One does not count if the model's density shares it, since the grids were laid to resolve that, or if it
    lies along ``cut``: a lone coordinate whose panels end at every landmark.
    """
    graph = posterior.graph
    continuous = {v.coordinate for v in graph.variables if not v.is_discrete} - set(cut)
    resolved = {*graph.smooth, *_repeated(outputs, [factor.node for factor in graph.factors])}
    if worst_feature(outputs, continuous, resolved) == Feature.JUMP:
        return True
    unresolved = [node for node in nodes.ancestors(outputs, resolved) if node not in resolved]
    arguments = [each for node in unresolved for each in _scaled_arguments(node) if each.inputs & continuous]
    if not arguments:
        return False
    for values in Program(arguments)(posterior.scale_draws):
        lower, upper = np.quantile(values.astype(float), [0.25, 0.75], axis=0)
        if (upper - lower > _NARROW_SPAN).any():
            return True
    return False


def _repeated(outputs: Sequence[Node], others: Sequence[Node]) -> list[Node]:
    """Return the ancestors of some nodes that have the same formula as an ancestor of others."""
    formulas: dict[Node, int] = {}
    for node in nodes.ancestors([*outputs, *others]):
        if node.kind in ("input", "opaque", "blockwise"):
            formulas[node] = hash(node)
            continue
        table = node.detail if node.inputs else node.value
        numbers = table.tobytes() if isinstance(table, np.ndarray) else None
        formulas[node] = hash((node.kind, node.shape, numbers, *(formulas[arg] for arg in node.args)))
    known = {formulas[node] for node in nodes.ancestors(others)}
    return [node for node in nodes.ancestors(outputs) if formulas[node] in known]


def _scaled_arguments(node: Node) -> Iterator[Node]:
    """Yield what a node saturates in, in units of the width over which it does."""
    if node.kind in _SATURATING:
        yield node.args[0]
    elif node.kind in ("truediv", "reciprocal", "pow", "intpow"):
        # A peak such as 1 / (c + x²) is as wide as the root of c.
        base = node.args[-1 if node.kind == "truediv" else 0]
        is_inverse = node.kind in ("truediv", "reciprocal") or any(
            power.inputs or (power.value < 0).any() for power in node.args[1:]
        )
        if is_inverse and base.kind == "add" and is_folded(base, ()):
            for term in (term for term in base.args if not term.inputs):
                yield nodes.elementwise("sqrt", nodes.elementwise("truediv", base, term))


def is_folded(node: Node, smooth: Collection[Node]) -> bool:
    """Return whether a node may have a least or a greatest value within its arguments' range."""
    for each in nodes.ancestors([node], smooth):
        varying = [arg for arg in each.args if arg.inputs and each not in smooth]
        is_product = each.kind in ("mul", "dot", "matmul") and len(varying) > 1
        if varying and (each.kind in _FOLDS or (is_product and len({arg.inputs for arg in varying}) == 1)):
            return True
    return False

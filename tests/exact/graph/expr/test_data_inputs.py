"""Data traced as inputs, and bound later, against data traced as constants."""

from collections import Counter

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.raise_op import Assert

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.tracing import Tracer
from bothways._model.evaluation import interpreting

DATA = {
    "floats": np.array([0.5, 1.5, 2.0]),
    "counts": np.array([2, 0, 1]),
    "mask": np.array([True, False, True]),
    "zero": np.array(0),
    "one": np.array(1.0),
    "two": np.array(2),
}


def loop(x, d):
    return pytensor.scan(
        lambda old, step: old * x + step,
        outputs_info=[x],
        non_sequences=[d["floats"]],
        n_steps=d["two"],
        return_updates=False,
    )


# Each case has an expression, and the data that it must pin.
CASES = {
    "normal": (lambda x, d: pm.logp(pm.Normal.dist(x * d["floats"], d["one"]), d["floats"]), ""),
    "gamma": (lambda x, d: pm.logp(pm.Gamma.dist(d["one"], pt.exp(x)), d["floats"]), ""),
    "binomial": (lambda x, d: pm.logp(pm.Binomial.dist(d["two"], logit_p=x), d["counts"]), ""),
    "flag": (lambda x, d: pt.log(pt.switch(d["zero"], x, pt.exp(x[0]))), ""),
    "complement": (lambda x, d: pt.log(d["one"] - pt.sigmoid(x)), ""),
    "square": (lambda x, d: x ** d["two"], ""),
    "assertion": (lambda x, d: Assert("no")(x, d["one"] > 0, x[0] > -9), ""),
    "moved data": (lambda x, d: pt.stack([d["floats"][::-1], x]) @ d["floats"], ""),
    "index": (lambda x, d: x[d["counts"]] * d["floats"], "counts"),
    "mask": (lambda x, d: x[d["mask"]], "mask"),
    "shape": (lambda x, d: pt.alloc(x, d["two"], 3), "two"),
    "untranslated": (lambda x, d: pt.unique(d["floats"]).sum() * x, "floats"),
    "loop": (loop, "two"),
}


def trace(expression, as_inputs):
    """Return the traced node with its data bound, its input, and the names of the pinned data."""
    x, source = pt.tensor(shape=(3,)), nodes.Node("input", (), (3,))
    data = {name: pytensor.shared(value, name) for name, value in DATA.items()}
    values = {data[name]: value for name, value in DATA.items()}
    inputs = {v: nodes.Node("input", (), a.shape, is_integer=a.dtype.kind != "f") for v, a in values.items()}
    with interpreting():
        tracer = Tracer({x: source}, values, Budget(1e9, 99), inputs=inputs if as_inputs else None)
        node = tracer(expression(x, data))
        bound = nodes.substitute([node], {inputs[v]: nodes.constant(a) for v, a in values.items()})[0]
    return bound, source, {variable.name for variable in tracer.pinned}


@pytest.mark.parametrize("name", CASES)
def test_bound_data_give_the_graph_that_constants_give(name):
    expression, expected_pins = CASES[name]
    point = np.array([[[0.3, -1.2, 0.8]]])
    direct, direct_input, _ = trace(expression, as_inputs=False)
    bound, bound_input, pins = trace(expression, as_inputs=True)
    assert pins == set(expected_pins.split())
    kinds = [Counter(n.kind for n in nodes.ancestors([node]) if n.inputs) for node in (direct, bound)]
    assert kinds[0] == kinds[1]
    expected = nodes.Program([direct])({direct_input: point})[0]
    np.testing.assert_array_equal(nodes.Program([bound])({bound_input: point})[0], expected)


@pytest.mark.parametrize("as_inputs", [False, True])
def test_an_assertion_that_the_data_fail_is_an_error(as_inputs):
    with pytest.raises(ValueError, match="must be negative"):
        trace(lambda x, d: Assert("must be negative")(x, d["one"] < 0), as_inputs)

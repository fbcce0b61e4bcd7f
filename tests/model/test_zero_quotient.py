"""PyTensor 2 rewrites 0 / x without end, unless that rewrite is replaced."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors

from bothways._model.evaluation import Rowwise, interpreted, interpreting, simplified


@pytest.mark.parametrize("shape", [(3,), (None,)])
@pytest.mark.parametrize("is_simplified", [True, False])
def test_a_scale_that_cancels_is_rewritten_once(shape, is_simplified):
    sd, offsets = pt.dscalar(), pt.tensor(shape=shape, dtype="float64")
    graphs = [(sd * offsets - 0) / sd]
    if is_simplified:
        with interpreting():
            graphs = simplified(graphs)
        assert len(list(ancestors(graphs))) < 20
    values = [np.array([2.0]), np.array([[1.0, -2.0, 0.5]])]
    assert Rowwise([sd, offsets], [], graphs, values)(*values)[0] == pytest.approx(values[1])


def test_zero_over_zero_is_zero_as_in_pymc():
    x = pt.dvector()
    assert interpreted([x], [0 / x])(np.array([0.0, 2.0]))[0].tolist() == [0, 0]

"""A model's log density at many points, where a step's shape differs between them."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

from bothways._model.compiled import Compiled

TERMS = np.log([2, 0.5, 3, 0.25, 7])


def by_a_loop(k):
    return pytensor.scan(lambda i: pt.constant(TERMS)[i], pt.arange(5), n_steps=k, return_updates=False)


FIRST = {
    "a slice": lambda k: pt.constant(TERMS)[:k],
    "a mask": lambda k: pt.constant(TERMS)[np.arange(5) < k],
    "a range": lambda k: pt.constant(TERMS)[pt.arange(k)],
    "a loop": by_a_loop,
}


@pytest.mark.parametrize("first", FIRST.values(), ids=FIRST)
def test_a_result_of_one_element_is_not_repeated(first):
    with pm.Model() as model:
        pm.Potential("first", first(pm.DiscreteUniform("k", 1, 4)).sum())
    k = np.array([2, 1, 3, 1, 4, 1, 1, 2])
    compiled, true = Compiled(model), TERMS.cumsum()[k - 1] - np.log(4)
    assert compiled.logp(k[:, None]) == pytest.approx(true)
    assert compiled.log_joint({"k": k}) == pytest.approx(true)

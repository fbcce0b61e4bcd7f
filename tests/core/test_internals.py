"""Each private part of PyMC, PyTensor and SciPy that bothways uses is still where it was, and still works."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from pymc.logprob.basic import conditional_logp
from pymc.model.transform import optimization
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import BlockedStep
from pytensor.compile import optdb
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.rewriting.db import RewriteDatabase
from pytensor.graph.traversal import ancestors
from scipy import stats

from bothways._core import internals, stack
from bothways._model.evaluation import interpreting


@pytest.fixture(autouse=True)
def without_compiling():
    with interpreting():
        yield


@pytest.fixture
def model():
    with pm.Model() as model:
        pm.Normal("x")
        pm.Bernoulli("k", 0.3)
    return model


def custom_dist(**options):
    return pm.CustomDist.dist(dist=lambda size: pm.Normal.dist(1, tau=3, size=size), **options)


def test_the_default_transform():
    assert internals.default_transform(pm.HalfNormal.dist()) is transforms.log
    assert internals.default_transform(pm.Normal.dist()) is None


def test_the_class_of_a_hurdle():
    assert type(pm.HurdleGamma.dist(0.5, 2, 1).owner.op) is internals.hurdle_class()


def test_a_total_size_is_seen():
    with pm.Model():
        assert internals.has_total_size(pm.Normal("scaled", observed=[0.0, 1.0], total_size=10))
        assert not internals.has_total_size(pm.Normal("plain", observed=[0.0, 1.0]))


def test_the_attributes_of_a_model_leave_out_its_cache(model):
    model = getattr(optimization, "freeze_model", lambda model: model)(model)  # Only a frozen one caches.
    names = set(internals.model_attributes(model))
    model.logp()
    assert "rvs_to_values" in names and set(internals.model_attributes(model)) == names


def test_the_rewriter_derives_the_logp_of_a_function_of_a_variable():
    value = pt.dscalar()
    (logp,) = conditional_logp(
        {pt.exp(pm.Normal.dist()): value}, ir_rewriter=internals.logp_rewriter()
    ).values()
    assert logp.eval({value: 2.0}) == pytest.approx(stats.lognorm(1).logpdf(2.0))


def test_a_derived_logp_is_told_from_a_written_one():
    assert internals.has_derived_logp(custom_dist().owner.op)
    assert not internals.has_derived_logp(custom_dist(logp=lambda value: -(value**2)).owner.op)


def test_a_custom_distribution_is_inlined_from_a_copy():
    node = custom_dist().owner
    draw = internals.inlined_distribution(None, node)[0]
    assert isinstance(draw.owner.op, pm.Normal)
    assert {v for v in ancestors([draw]) if v.owner}.isdisjoint(ancestors(node.op.inner_outputs))


def test_an_inner_graph_survives_pymcs_logp():
    variable = custom_dist()
    before = list(ancestors(variable.owner.op.inner_outputs))
    with internals.protecting_inner_graphs([variable]):
        logp = pm.logp(variable, 0.5)
    assert list(ancestors(variable.owner.op.inner_outputs)) == before
    assert logp.eval() == pytest.approx(stats.norm(1, 3**-0.5).logpdf(0.5))


def test_the_default_step(model):
    with model:
        step = internals.default_step(model, model.initial_point())
    assert {type(method) for method in step.methods} == {pm.NUTS, pm.BinaryGibbsMetropolis}


def test_an_offered_step_method_is_listed_once_and_can_be_chosen(model):
    class Eager(BlockedStep):
        name = "eager"

        def __init__(self, vars, **options):
            self.vars = vars

        def step(self, point):
            return point, []

        @staticmethod
        def competence(var, has_grad):
            return 10

    try:
        internals.offer_step_method(Eager)
        internals.offer_step_method(Eager)
        with model:
            assert isinstance(internals.default_step(model, model.initial_point()), Eager)
    finally:
        STEP_METHODS.remove(Eager)
    assert Eager not in STEP_METHODS


def test_the_arguments_of_a_step_method(model):
    with model:
        step = pm.Slice([model["x"]], w=2.5)
    (variables,), options = internals.step_arguments(step)
    assert [v.name for v in variables] == ["x"]
    assert options["w"] == 2.5 and options["model"] is model


@pytest.mark.parametrize("raised", [KeyboardInterrupt, ValueError])
def test_an_interrupt_during_tuning_is_told_from_other_errors(model, raised):
    def interrupt(trace, draw):
        raise raised

    with pytest.raises(ValueError) as caught:
        pm.sample(5, tune=5, chains=1, model=model, callback=interrupt, progressbar=False)
    assert internals.is_lack_of_draws(caught.value) == (raised is KeyboardInterrupt)


def rewrite_names(database):
    names = {name for name, members in database.__db__.items() if members}
    for name in database._names:
        for entry in database.__db__[name]:
            if isinstance(entry, RewriteDatabase):
                names |= rewrite_names(entry)
    return names


def test_the_named_rewrites_exist():
    names = {internals.BOUNDS_REWRITE, *internals.FOLDING_REWRITES}
    if stack.OLD_PYMC:
        names.add(internals.ZERO_QUOTIENT_REWRITE)
        names.remove("constant_folding")  # This tag is PyTensor 3's.
    assert names - rewrite_names(optdb) == set()
    assert set(internals.SPECIALISING_REWRITES) - rewrite_names(optdb["specialize"]) == set()


def test_an_op_from_graph_is_inlined():
    inner, outer = pt.dscalars(2)
    (output,) = internals.inlined(OpFromGraph([inner], [inner + 1])(outer).owner)
    assert not isinstance(output.owner.op, OpFromGraph) and output.eval({outer: 2.0}) == 3


def test_the_class_of_a_lazy_conditional():
    x = pt.dscalar()
    assert stack.if_else_class()(n_outs=1)(x > 0, x, -x).eval({x: -2.0}) == 2


def test_a_frozen_distribution_is_known_by_its_class():
    assert all(map(internals.is_frozen, [stats.norm(), stats.poisson(1), stats.dirichlet([1, 2])]))
    assert not any(map(internals.is_frozen, [stats.norm, stats.dirichlet, 1.0]))


@pytest.mark.parametrize(
    ("family", "arguments"),
    [
        ("multivariate_normal", [[0, 0]]),
        ("multivariate_t", [[0, 0]]),
        ("dirichlet", [[1, 2]]),
        ("multinomial", [3, [0.5, 0.5]]),
    ],
)
def test_the_name_of_a_multivariate_family(family, arguments):
    assert internals.multivariate_family(getattr(stats, family)(*arguments)) == family


def test_a_discrete_variable_is_told_from_a_continuous_one():
    assert internals.is_discrete_variable(stats.Binomial(n=3, p=0.5))
    assert not internals.is_discrete_variable(stats.Normal())


def test_the_fullest_bin_of_a_histogram():
    histogram = stats.rv_histogram((np.array([1.0, 3.0]), np.array([0.0, 2.0, 3.0])), density=True)
    assert internals.largest_bin_probability(histogram) == pytest.approx(0.6)

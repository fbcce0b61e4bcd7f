"""The Ops and variables of a user's model are the same after bothways has worked on it."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import NominalVariable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import ancestors

import bothways as bw


class Doubled(Op):
    itypes = otypes = (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(2 * inputs[0])


def custom_dist():
    # PyMC 5's own logp folds the constants inside it.
    return pm.CustomDist("x", dist=lambda size: pm.Normal.dist(1, tau=3, size=size))


def scan():
    x = pm.Normal("x")
    return pytensor.scan(lambda last: 0.5 * last + 1, outputs_info=x, n_steps=3, return_updates=False)[-1]


def op_from_graph():
    inner = pt.dscalar()
    return OpFromGraph([inner], [inner / pt.sqrt(3) + 0])(pm.Normal("x"))


def handwritten():
    return Doubled()(pm.Normal("x"))


# What PyTensor works out from a variable or an Op and then remembers, under any use.
MEMOS = {"_fn_cache", "_unique_value", "_connection_pattern", "nfunc", "ufunc"}


def state_of(graphs):
    """Return the attributes of every variable, node and Op, inner graphs included, by owner and name."""
    state = {}
    for variable in ancestors(graphs):
        if isinstance(variable, NominalVariable):  # All inner graphs in a process share these placeholders.
            continue
        node = variable.owner
        for holder in [variable] if node is None else [variable, node, node.op]:
            for name in vars(holder).keys() - MEMOS:
                value = vars(holder)[name]
                state[type(holder).__name__, id(holder), name] = (
                    list(value) if isinstance(value, list) else [value]
                )
        if node is not None and isinstance(node.op, HasInnerGraph):
            state[type(node.op).__name__, id(node.op), "inner_outputs"] = list(node.op.inner_outputs)
            state |= state_of(node.op.inner_outputs)
    return state


def changes(before, after):
    """Return the owner's class and the name of each attribute that was added, removed or replaced."""
    identities = [{key: list(map(id, values)) for key, values in state.items()} for state in (before, after)]
    keys = before.keys() | after.keys()
    return sorted({(key[0], key[2]) for key in keys if identities[0].get(key) != identities[1].get(key)})


def random_walk(point, data, rng):
    return {name: value + rng.normal() for name, value in point.items()}


JOBS = {
    "solve": lambda model: bw.solve(model).sample(10, seed=1),
    "check": lambda model: bw.check(model, seed=1, tolerance=0.3),
    "kernel": lambda model: bw.check_kernel(model, random_walk, seed=1, steps=1, max_seconds=15),
    "step method": lambda model: bw.check_kernel(model, pm.Metropolis, seed=1, tolerance=0.3, steps=1),
    "calibrate": lambda model: bw.calibrate(model, seed=1, max_seconds=10),
    "nutpie": lambda model: bw.sample(model, seed=1, draws=20, chains=1, sampler="nutpie"),
}
BUILDS = [custom_dist, scan, op_from_graph, handwritten]


def changes_by(job, build):
    with pm.Model() as model:
        pm.Normal("y", build(), 1, observed=pm.Data("data", np.array([1, 2])))
    graphs = [*model.basic_RVs, *model.rvs_to_values.values()]
    before = state_of(graphs)
    job(model)
    return changes(before, state_of(graphs))


@pytest.mark.parametrize("build", BUILDS)
def test_solving_leaves_the_ops_as_they_were(build):
    assert changes_by(JOBS["solve"], build) == []


@pytest.mark.parametrize("job", ["check", "kernel"])
@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.slow
def test_checking_leaves_the_ops_as_they_were(build, job):
    assert changes_by(JOBS[job], build) == []


@pytest.mark.parametrize("job", ["step method", "calibrate", "nutpie"])
@pytest.mark.slow
def test_the_libraries_samplers_leave_a_custom_distribution_as_it_was(job):
    if job == "nutpie":
        pytest.importorskip("nutpie")
    assert changes_by(JOBS[job], custom_dist) == []


def test_a_change_to_an_op_would_be_seen():
    def plant(model):
        model["x"].owner.op.inner_outputs[0].owner.op.planted = True

    def with_an_inner_op_of_its_own():
        return pm.CustomDist("x", dist=lambda size: Doubled()(pm.Normal.dist()))

    assert changes_by(plant, with_an_inner_op_of_its_own) == [("Doubled", "planted")]

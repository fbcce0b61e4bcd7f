"""Networks as PyMC models."""

import gc
import weakref
from itertools import product

import numpy as np
import pymc as pm
import pytest

import bothways as bw
from bothways._sampled.network.density import model_log_joint
from bothways._sampled.network.reading import network_in
from bothways._sampled.network.target import NetworkTarget

from specimens.problems import ASIA, FRED, random_network

QUIET = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1}


@pytest.mark.slow
def test_a_plain_pm_sample_is_not_trapped_on_asia():
    draws = pm.sample(model=bw.build_model(ASIA), cores=1, chains=2, **QUIET)
    assert (draws["posterior"]["lung"] == 0).mean() == pytest.approx(0.621, abs=0.1)


@pytest.mark.slow
def test_a_plain_pm_sample_starts_from_a_possible_state():
    network = ASIA.given(either="yes")
    model = bw.build_model(network)
    model.check_start_vals(model.initial_point())
    bw.compare(network, pm.sample(model=model, cores=1, chains=4, **QUIET)).require_agreement()


@pytest.mark.slow
def test_the_step_method_gives_the_same_draws_on_one_core_or_two():
    with bw.build_model(ASIA):
        one, two = (pm.sample(step=bw.BlockedGibbs(), tune=0, chains=4, cores=n, **QUIET) for n in (1, 2))
    bw.compare(ASIA, two).require_agreement()
    np.testing.assert_array_equal(one["posterior"]["lung"], two["posterior"]["lung"])


def test_the_step_method_refuses_a_model_that_has_gained_a_term():
    with bw.build_model(FRED) as model:
        pm.Potential("extra", model["Burglar"] * 1.0)
        with pytest.raises(bw.BothwaysError, match="added since"):
            bw.BlockedGibbs()


@pytest.mark.slow
def test_pymcs_own_steps_can_be_chosen():
    report = bw.check(FRED, sampler="pymc", seed=1, tolerance=0.2)
    report.require_agreement()
    assert "BinaryGibbsMetropolis" in report.settings["sampler"]


@pytest.mark.parametrize("seed", range(3))
def test_the_batched_density_is_the_models_own_logp(seed):
    network = random_network(seed, size=5)
    model = bw.build_model(network)
    names = [v.name for v in model.free_RVs]
    logp = model.compile_logp(mode="FAST_COMPILE")
    functions = model.compile_fn(
        model.replace_rvs_by_values(model.deterministics),
        inputs=model.value_vars,
        on_unused_input="ignore",
        mode="FAST_COMPILE",
    )
    rows = [
        dict(zip(names, row, strict=True)) for row in product(*(range(len(network.states[n])) for n in names))
    ]
    full = [
        row | dict(zip((v.name for v in model.deterministics), functions(row), strict=True)) for row in rows
    ]
    fast = model_log_joint(model, {name: np.array([row[name] for row in full]) for name in full[0]})
    np.testing.assert_allclose(fast, [logp(row) for row in rows])
    assert np.logaddexp.reduce(fast) == pytest.approx(bw.solve(network).log_evidence)


def test_any_name_works():
    names = ["chain", "draw", "a/b", "a_b", "x__", "::", "<b>"]
    tables = {name: [[0.8, 0.2], [0.3, 0.7]] for name in names} | {"chain": [0.4, 0.6]}
    network = bw.Network(dict.fromkeys(names, ("a", "b")), {name: ["chain"] for name in names[1:]}, tables)
    assert len(bw.check(network, seed=1).summary) == 2 * len(names)
    bw.check(network.given({"<b>": "a"}), seed=1).require_agreement()
    bw.compare(network, bw.sample(network, seed=1)).require_agreement()
    with bw.build_model(network):
        bw.compare(network, pm.sample(step=bw.BlockedGibbs(), chains=4, cores=1, **QUIET)).require_agreement()


def test_a_network_with_every_variable_observed():
    network = FRED.given(Burglar="yes", Earthquake="no")
    report = bw.check(network, seed=1)
    report.require_agreement()
    assert report.density["log_evidence"] == pytest.approx(bw.solve(network).log_evidence)
    assert not bw.sample(network, seed=1)["posterior"].data_vars


def test_a_model_with_a_wrong_table_is_caught_by_the_density(monkeypatch):
    from bothways._sampled.network import model

    wrong = bw.Network(FRED.states, FRED.parents, {**FRED.tables, "Burglar": [0.001001, 0.998999]})
    build = model.build_network_model
    monkeypatch.setattr(model, "build_network_model", lambda network: build(wrong.given(network.evidence)))
    report = bw.check(FRED, seed=1)
    assert (report.verdict, set(report.table.status)) == ("disagree", {"confirmed"})


@pytest.mark.slow
def test_pm_do_and_pm_observe_work_on_a_network_with_zeros():
    network = bw.Network(
        dict.fromkeys(["Key", "Engine"], ("on", "off")),
        {"Engine": ["Key"]},
        {"Key": [0.3, 0.7], "Engine": [[0.8, 0.2], [0.0, 1.0]]},
    )
    model = bw.build_model(network.given(Engine="on"))
    assert model.initial_point() == {"Key": 0}
    model = bw.build_model(network)
    seen = pm.observe(model, {"Engine": 1}).compile_logp(mode="FAST_COMPILE")
    assert seen({"Key": 0}) == pytest.approx(np.log(0.3 * 0.2))
    assert pm.do(model, {"Key": 1}).initial_point() == {"Engine": 1}
    assert pm.draw(pm.do(model, {"Key": 0})["Engine"], 2000, random_seed=1).mean() == pytest.approx(
        0.2, abs=0.04
    )


def test_the_target_gives_no_density_to_values_that_are_not_states():
    target = NetworkTarget(FRED)
    rows = np.zeros((4, len(target.free)))
    rows[1:, 0] = -1, 0.5, 2
    points = dict(zip(target.free, rows.T, strict=True))
    assert target.allows(points).tolist() == [True, False, False, False]
    np.testing.assert_array_equal(target.unconstrained.vectors(points), rows)
    assert np.isfinite(target.unconstrained.log_density(rows)).tolist() == [True, False, False, False]


@pytest.mark.slow
def test_nothing_keeps_a_model_alive():
    model = bw.build_model(ASIA.given(either="yes"))
    pm.sample(20, model=model, cores=1, chains=1, **QUIET)
    model_log_joint(model, {v.name: np.zeros(1) for v in model.unobserved_RVs})
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


UNCERTAIN = ASIA.given_likelihood(smoke=[30, 2], either={"yes": 0.2, "no": 0.0}, asia=[0.7, 0.1])


def test_the_density_of_uncertain_evidence_keeps_its_scale():
    target = NetworkTarget(UNCERTAIN)
    rows = np.array(list(product(*(range(2) for _ in target.free))))
    logs = target.log_joint(dict(zip(target.free, rows.T, strict=True)))
    assert np.logaddexp.reduce(logs) == pytest.approx(bw.solve(UNCERTAIN).log_evidence)
    assert "smoke_likelihood" in target.model.str_repr()
    best = dict(zip(target.free, rows[logs.argmax()], strict=True))
    logp = target.model.compile_logp(mode="FAST_COMPILE")
    assert logp({v.name: best[v.name] for v in target.model.free_RVs}) == pytest.approx(logs.max())


@pytest.mark.slow
def test_every_sampler_heeds_uncertain_evidence():
    bw.check(UNCERTAIN, seed=1).require_agreement()
    draws = pm.sample(model=bw.build_model(UNCERTAIN), cores=1, chains=4, **QUIET)
    bw.compare(UNCERTAIN, draws).require_agreement()
    assert bw.compare(UNCERTAIN.given_likelihood(smoke=[1, 1]), draws).verdict == "disagree"
    bw.check(
        FRED.given_likelihood(Burglar=[50, 1]), sampler="pymc", seed=1, tolerance=0.2
    ).require_agreement()


def test_states_that_are_named_by_numbers_are_not_mistaken_for_indices():
    network = bw.Network(
        {"a": [1, 0], "b": [2, 1]}, {"b": ["a"]}, {"a": [0.2, 0.8], "b": [[1, 0], [0.3, 0.7]]}
    )
    draws = pm.sample(model=bw.build_model(network), cores=1, chains=4, **QUIET)
    bw.compare(network, draws).require_agreement()


SPLIT = bw.Network(
    dict.fromkeys("abcd", ("x", "y", "z")),
    {"b": ["a"], "c": ["b"], "d": ["c", "a"]},
    {
        "a": [0.5, 0.3, 0.2],
        "b": [[0.9, 0.1, 0], [0.5, 0.5, 0], [0, 0, 1]],
        "c": np.eye(3)[[1, 0, 2]],
        "d": [[[0.5, 0.5, 0], [0.2, 0.3, 0.5], [0, 0.1, 0.9]]] * 2 + [[[0, 0.4, 0.6]] * 3],
    },
).given_likelihood(a=[1, 3, 2])


@pytest.mark.parametrize(
    ("change", "values", "same"),
    [
        (pm.observe, {"d": 0}, SPLIT.given(d="x")),
        (pm.observe, {"d": 2}, SPLIT.given(d="z")),
        (pm.do, {"b": 1}, SPLIT.do(b="y")),
        (pm.do, {"c": 0}, SPLIT.do(c="x")),
    ],
)
@pytest.mark.slow
def test_pm_sample_is_not_trapped_after_pm_observe_or_pm_do(change, values, same):
    draws = pm.sample(model=change(bw.build_model(SPLIT), values), cores=1, chains=4, **QUIET)["posterior"]
    for name, chances in bw.solve(same).posterior.items():
        if name not in values:
            shares = np.bincount(draws[name].to_numpy().ravel(), minlength=3) / 4000
            assert shares == pytest.approx(list(chances.values()), abs=0.04)


@pytest.mark.parametrize("seed", range(15))
def test_the_network_is_read_back_from_a_changed_model(seed):
    network, rng = random_network(seed, size=9, zeros=0.5), np.random.default_rng(seed)
    forced, seen = rng.permutation([v for v in network.variables if v not in network.evidence])[:2].tolist()
    model, best = bw.build_model(network), bw.solve(network).map
    model = pm.do(model, {forced: network.states[forced].index(best[forced])})
    network = network.do({forced: best[forced]})
    if model[seen] in model.free_RVs:
        model = pm.observe(model, {seen: network.states[seen].index(best[seen])})
        network = network.given({seen: best[seen]})
    read, exact = bw.solve(network_in(model)), bw.solve(network)
    assert read.log_evidence == pytest.approx(exact.log_evidence)
    for v in model.free_RVs:
        assert list(read.posterior[v.name].values()) == pytest.approx(list(exact.posterior[v.name].values()))


def test_a_step_does_not_outlive_the_value_of_an_intervention():
    with pm.do(bw.build_model(SPLIT), {"b": 1}) as model:
        step = bw.BlockedGibbs()
        model["b"].set_value(2)
    with pytest.raises(bw.BothwaysError, match="data have changed"):
        step.step(model.initial_point())


@pytest.mark.slow
def test_a_model_that_is_no_longer_a_network_gets_pymcs_steps_and_a_warning():
    with bw.build_model(SPLIT) as model:
        pm.Normal("y", model["a"], observed=1.0)
    with pytest.warns(RuntimeWarning, match="can trap them"):
        pm.sample(5, tune=0, model=model, cores=1, chains=1, **QUIET)

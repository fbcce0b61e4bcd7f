"""Compact noisy nodes on the sampled side, and the faults that ``check`` must find in either side."""

import math
from dataclasses import replace

import numpy as np
import pymc as pm
import pytest

import bothways as bw
from bothways._exact.network import chains
from bothways._sampled.network import gibbs, noisy
from bothways._sampled.network.functional import has_free_zeros
from bothways._sampled.network.posterior import posterior_of
from bothways._sampled.network.target import NetworkTarget

from specimens.noisy_networks import diagnosis, faint, graded, in_full, random_noisy

WIDE = diagnosis(60).given(Fever="yes")


@pytest.fixture
def all_wide(monkeypatch):
    """No noisy node is written out, however small."""
    monkeypatch.setattr(noisy, "NARROW", 0)
    monkeypatch.setattr(noisy, "_divorced_entries", lambda table: 0)


def named_joint(posterior):
    """The product of the sampler's own factors, with the auxiliary variables summed out."""
    named = list(range(len(posterior.names)))
    product, scope = np.ones(posterior.sizes[: len(named)]), named
    factors = sorted((*posterior.factors, *posterior.forward), key=lambda factor: max(factor.scope))
    for place, (axes, logs) in enumerate(factors, 1):
        needed = {*named, *(v for later in factors[place:] for v in later.scope)}
        kept = sorted({*scope, *axes} & needed)
        product, scope = np.einsum(product, scope, np.exp(logs), list(axes), kept), kept
    return product / product.sum()


@pytest.mark.parametrize("seed", range(18))
def test_the_samplers_factors_multiply_to_the_posterior(seed, all_wide):
    network = random_noisy(seed)
    posterior = posterior_of(network)
    assert len(posterior.domains) > len(posterior.names)
    joint = bw.solve(in_full(network), method="enumeration")._queries.joint(posterior.names)
    expected = joint[np.ix_(*posterior.named(posterior.domains).values())]
    np.testing.assert_allclose(named_joint(posterior), expected, rtol=1e-10, atol=0)


@pytest.mark.parametrize("seed", range(18))
def test_zeros_are_found_without_the_full_table(seed):
    network, rng = random_noisy(seed), np.random.default_rng(seed)
    for name in "fgi":
        table, full = network.tables[name], in_full(network).tables[name]
        for _ in range(10):
            family = tuple(slice(start, start + rng.integers(1, 4)) for start in rng.integers(table.shape))
            assert noisy.has_zeros(table, family) == (not full[family].all())


def test_a_leak_leaves_no_zeros():
    assert not has_free_zeros(WIDE) and has_free_zeros(diagnosis(60, leak=0))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_the_model_has_the_density_of_the_full_tables_and_no_other_variable(seed, all_wide):
    network = random_noisy(seed)
    target, exact, rng = NetworkTarget(network), bw.solve(in_full(network)), np.random.default_rng(seed)
    points = {
        name: np.concatenate([column, rng.integers(len(network.states[name]), size=30)])
        for name, column in exact._draw(rng, 30).items()
    }
    np.testing.assert_allclose(target.log_joint(points), exact._log_posterior(points) + exact.log_evidence)
    assert {v.name for v in target.model.free_RVs} <= set(network.states)


@pytest.mark.slow
def test_sixty_causes_agree_and_show_no_other_variable(tmp_path):
    report = bw.check(WIDE, seed=1)
    report.require_agreement()
    report.save(tmp_path / "report.json")
    assert "#" not in (tmp_path / "report.json").read_text()
    assert bw.Report.load(tmp_path / "report.json").verdict == "agree"
    for draws in (bw.sample(WIDE, draws=10, seed=1), bw.solve(WIDE).sample(draws=10, seed=1)):
        assert set(draws["posterior"].data_vars) == set(WIDE.parents["Fever"])


@pytest.mark.slow
def test_a_fault_in_the_exact_chain_is_caught(monkeypatch):
    """Each link forgets, one time in twenty, that the effect was already on."""
    link = chains._link
    monkeypatch.setattr(chains, "_link", lambda *given: 0.95 * link(*given) + 0.05 * link(*given)[1])
    assert bw.check(WIDE, seed=1).verdict == "disagree"


@pytest.mark.slow
def test_a_fault_in_the_samplers_maximum_is_caught(monkeypatch):
    """The causes get each other's strengths."""
    divorced = noisy.divorced

    def mixed_up(network, name, table, first):
        return divorced(network, name, replace(table, causes=table.causes[::-1]), first)

    monkeypatch.setattr(noisy, "divorced", mixed_up)
    assert bw.check(WIDE, seed=1).verdict == "disagree"


@pytest.mark.slow
def test_a_fault_in_the_models_formula_is_caught_by_the_density(monkeypatch):
    terms = noisy.log_terms
    monkeypatch.setattr(
        noisy, "log_terms", lambda table: terms(replace(table, leak=np.array([0.011, 0.989])))
    )
    report = bw.check(WIDE, seed=1)
    assert (report.verdict, set(report.table.status)) == ("disagree", {"confirmed"})


@pytest.mark.slow
def test_a_probability_too_small_for_the_model_is_no_disagreement():
    network = diagnosis(60)
    network = bw.Network(
        network.states, network.parents, {**network.tables, "Fever": bw.noisy_or([1 - 1e-9] * 60)}
    )
    network = network.given(dict.fromkeys(network.states, "yes"), c0=None, Fever="no")
    assert bw.check(network, seed=1).verdict == "inconclusive"


@pytest.mark.slow
def test_effects_that_are_too_entangled_for_one_block_still_mix(monkeypatch):
    monkeypatch.setattr(gibbs.Gibbs, "_one_block_moves", lambda self, deadline: None)
    report = bw.check(diagnosis(14, effects="xyz").given(x="yes", y="yes", z="yes"), seed=1)
    report.require_agreement()
    assert "up to 8 variables a block" in report.settings["sampler"]


@pytest.mark.slow
def test_the_pymc_step_starts_from_the_point_that_it_is_given():
    network = diagnosis(14, leak=0).given(Fever="yes")
    with bw.build_model(network):
        step = bw.BlockedGibbs(rng=1)
    posterior, point = step._gibbs.posterior, {f"c{i}": int(i != 3) for i in range(14)}
    state = step._state_at(point)
    assert posterior.named(state[0].tolist()) == point and posterior.is_possible(state).all()
    assert posterior.is_possible(step._state_at(dict.fromkeys(point, 1))).all()
    assert step.step({name: np.array(value) for name, value in point.items()})[0].keys() == point.keys()


@pytest.mark.slow
def test_a_changed_model_is_right_but_too_wide_to_read_back():
    model = pm.observe(bw.build_model(diagnosis(20)), {"Fever": 0})
    logp = model.compile_logp(vars=[model["Fever"]], mode="FAST_COMPILE")
    assert logp({f"c{i}": 1 for i in range(20)}) == pytest.approx(math.log(0.01))
    with pytest.raises(bw.TooLarge, match=r"^Fever: .*given\(\)"):
        bw.BlockedGibbs(model=model)


def test_the_sampler_does_not_round_a_possible_state_to_zero():
    assert bw.sample(faint(), seed=1)["posterior"]["c"].mean() == pytest.approx(2 / 3, abs=0.04)


@pytest.mark.parametrize("table", [bw.noisy_or([0.4, 0.9, 1], leak=0.09), [[[[1 + 2e-16, 0]] * 2] * 2] * 2])
@pytest.mark.slow
def test_an_entry_that_rounding_takes_past_1_does_not_stop_a_check(table):
    tables = {**dict.fromkeys("abc", (0.3, 0.7)), "e": table}
    network = bw.Network(dict.fromkeys(tables, ("yes", "no")), {"e": list("abc")}, tables)
    assert network.tables["e"].max() == 1
    bw.check(network.given(e="yes"), seed=1).require_agreement()


@pytest.mark.slow
def test_a_few_causes_of_many_states_are_checked_though_the_best_assignment_is_out_of_reach():
    report = bw.check(graded(13, 5).given(e="high"), seed=1)
    report.require_agreement()
    assert any("most probable assignment" in line for line in report.untested)

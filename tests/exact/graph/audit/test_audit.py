"""The audit against faults planted in each method and in the translator. No wrong answer may come back."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bothways as bw
from bothways._exact.graph import planner, solve
from bothways._exact.graph.audit import Audit
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.laplace.box import Box
from bothways._exact.graph.laplace.strays import Components
from bothways._exact.graph.laplace.transport import TransportMap
from bothways._exact.graph.methods import enumeration, gaussian
from bothways._exact.graph.methods.conjugate import coefficients, members
from bothways._exact.graph.methods.elimination.step import EliminationStep
from bothways._exact.graph.methods.gaussian.step import GaussianStep
from bothways._exact.graph.methods.grouped import survey
from bothways._exact.graph.methods.grouped.grid import Grid
from bothways._exact.graph.methods.grouped.step import GroupedStep
from bothways._exact.graph.methods.lattice.cover import Cover
from bothways._exact.graph.methods.line.panels import LinePanels
from bothways._exact.graph.model import ranges, support
from bothways._exact.graph.model.factor_graph import Role
from bothways._exact.graph.posterior import refinement
from bothways._exact.graph.posterior.queries import choice

from specimens.solver.planted import blind_the_audit, hide_places


def normal_mean():
    pm.Normal("y", pm.Normal("x", 0, 2), 1, observed=[1.0, 2.5])


def poisson_rate():
    pm.Poisson("y", pm.Gamma("x", 2, 1), observed=[3, 5])


def laplace_location():
    pm.Laplace("y", pm.Gamma("x", 2, 1), 0.02, observed=[0.11, 0.14, 0.09, 0.12, 0.13])


def ordered_shares():
    x = pm.Dirichlet("x", np.ones(3), transform=pm.distributions.transforms.ordered, initval=[0.2, 0.3, 0.5])
    pm.Multinomial("y", 10, x, observed=[5, 3, 2])


def labels():
    pm.Normal("y", pm.Bernoulli("x", 0.3, shape=12), 1, observed=np.linspace(-1, 2, 12))


def few_labels():
    pm.Normal("y", pm.Bernoulli("x", 0.3, shape=3), 1, observed=[0.0, 1, 2])


def logistic():
    pm.Binomial("y", 10, logit_p=pm.Normal("x"), observed=7)


def logistic_line():
    x = pm.Normal("x", shape=2)
    pm.Binomial("y", 10, logit_p=x[0] + x[1] * np.array([-1, 2.0]), observed=[3, 7])


def two_modes():
    pm.NormalMixture("x", [0.7, 0.3], [0, 40], sigma=1)


def four_modes():
    pm.NormalMixture("x", [0.7, 0.3], [0, 40], sigma=1, shape=2)


def far_bump():
    x = pm.Normal("x", 0, 30)
    pm.Normal("y", x, 1, observed=0.0)
    pm.Potential("bump", pt.switch(x > 20, x**2 / 2 - (x - 30) ** 2 / 18, 0))


def occupancy():
    count = pm.Poisson("x", 300 * pm.Bernoulli("occupied", 0.5))
    pm.Binomial("seen", count, 0.002, observed=[0, 0])


def random_effects():
    x = pm.Normal("x", 0, pm.Gamma("sd", 8, 8), shape=6)
    pm.Binomial("y", 10, logit_p=x, observed=[1, 3, 4, 5, 7, 9])


def far_spikes():
    pm.NormalMixture("x", [0.7, 0.3], [0, 40], sigma=1, shape=6)


def wrap(monkeypatch, owner, name, change):
    """Pass the result of a function through another."""
    function = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: change(function(*args, **kwargs)))


def wrap_conditional(monkeypatch, step_class, **changes):
    """Change what a step's conditional gives."""

    class Spoilt:
        def __init__(self, conditional):
            self._conditional = conditional

        def __getattr__(self, name):
            value = getattr(self._conditional, name)
            if name not in changes:
                return value
            return (lambda *args: changes[name](value(*args))) if callable(value) else changes[name](value)

    wrap(monkeypatch, step_class, "condition", Spoilt)


def gaussian_normaliser(monkeypatch):
    wrap_conditional(monkeypatch, GaussianStep, log_normaliser=lambda logs: logs + 1e-4)


def gaussian_mean(monkeypatch):
    def shifted(law):
        mean, sd = law.parameters
        return replace(law, parameters=(nodes.elementwise("add", mean, sd), sd))

    wrap(monkeypatch, GaussianStep, "law", shifted)


def gaussian_near_its_mode(monkeypatch):
    """The Gaussian method overlooks every Potential."""

    def blinkered(graph, budget):
        factors = tuple(factor for factor in graph.factors if factor.role is not Role.POTENTIAL)
        return gaussian.match(replace(graph, factors=factors), budget)

    monkeypatch.setattr(planner, "CLOSED_FORMS", (blinkered,))


def conjugate_coefficients(monkeypatch):
    wrap(monkeypatch, coefficients.Coefficients, "read", lambda both: ([1.001 * x for x in both[0]], both[1]))


def false_conjugacy(monkeypatch):
    monkeypatch.setattr(members, "_is_conjugate", lambda *_: True)


def false_simplex(monkeypatch):
    monkeypatch.setattr(support, "_is_simplex", lambda _: True)


def elimination_normaliser(monkeypatch):
    wrap_conditional(monkeypatch, EliminationStep, log_normaliser=lambda logs: 1.0001 * logs)


def enumeration_table(monkeypatch):
    build = enumeration.CaseTable.__init__
    monkeypatch.setattr(
        enumeration.CaseTable, "__init__", lambda table, step, logs: build(table, step, 0.99 * logs)
    )


def panel_weights(monkeypatch):
    total = LinePanels.log_total.func
    monkeypatch.setattr(LinePanels, "log_total", property(lambda panels: total(panels) + np.log(2)))


def panel_quantiles(monkeypatch):
    wrap(monkeypatch, LinePanels, "quantiles", lambda places: places + 0.4)


def hidden_mode(monkeypatch):
    hide_places(monkeypatch, 20)


def lattice_volume(monkeypatch):
    wrap(monkeypatch, TransportMap, "forward", lambda both: (both[0], both[1] + np.log(2)))


def hidden_modes_of_a_lattice(monkeypatch):
    call = Box.__call__

    def blinkered(box, points, *resolution):
        is_hidden = (points[..., 0] > 20) & (not len(box.integrand.hints))
        return np.where(is_hidden, -np.inf, call(box, points, *resolution))

    monkeypatch.setattr(Box, "__call__", blinkered)
    monkeypatch.setattr(Cover, "_reseed", lambda *_: False)
    monkeypatch.setattr(Components, "strays", lambda _: None)  # They would show it before the audit could.


def group_integrals(monkeypatch):
    wrap_conditional(monkeypatch, GroupedStep, log_normaliser=lambda logs: logs + 1e-3)


def group_draws(monkeypatch):
    wrap(monkeypatch, Grid, "sample", lambda places: 1.4 * places)


def hidden_modes_of_groups(monkeypatch):
    def blinkered(found):
        return replace(found, logs=np.where(found.places > 20, -np.inf, found.logs))

    wrap(monkeypatch, survey, "_survey", blinkered)


def short_range(monkeypatch):
    """Counts are surveyed nowhere but at the audit's points."""
    extended = ranges.extended
    monkeypatch.setattr(solve, "_SURVEY_DRAWS", 99)
    monkeypatch.setattr(ranges, "_MOST_AT_FIRST", 16)
    monkeypatch.setattr(
        ranges,
        "extended",
        lambda g, at, b: extended(g, at, b) if len(next(iter(at.values()))) < 99 else g.states,
    )
    first = ranges.first_states
    monkeypatch.setattr(
        ranges,
        "first_states",
        lambda graph, budget: {
            v: s if len(s) == 2 else ranges._marked(v, np.arange(9)) for v, s in first(graph, budget).items()
        },
    )


def mistranslated_softplus(monkeypatch):
    monkeypatch.setitem(nodes.FUNCTIONS, "softplus", lambda x: 1.0001 * np.logaddexp(0, x))


def mistranslated_gammaln(monkeypatch):
    monkeypatch.setitem(nodes.FUNCTIONS, "gammaln", lambda x: special.gammaln(x + 1))


# A model, a fault, and whether another plan or another start can mend it.
PLANTED = [
    (normal_mean, gaussian_normaliser, True),
    (normal_mean, gaussian_mean, True),
    (far_bump, gaussian_near_its_mode, True),
    (poisson_rate, conjugate_coefficients, True),
    (laplace_location, false_conjugacy, True),
    (ordered_shares, false_simplex, True),
    (labels, elimination_normaliser, True),
    (few_labels, enumeration_table, False),
    (logistic, panel_weights, False),
    (logistic, panel_quantiles, False),
    (two_modes, hidden_mode, True),
    (logistic_line, lattice_volume, False),
    (four_modes, hidden_modes_of_a_lattice, True),
    (random_effects, group_integrals, True),
    (random_effects, group_draws, True),
    (far_spikes, hidden_modes_of_groups, False),
    (occupancy, short_range, True),
    (logistic, mistranslated_softplus, False),
    (poisson_rate, mistranslated_gammaln, False),
]


def built(case):
    with pm.Model() as model:
        case()
    return model


@pytest.mark.parametrize(("case", "plant", "is_mended"), PLANTED, ids=[row[1].__name__ for row in PLANTED])
@pytest.mark.slow
def test_a_planted_fault_is_mended_or_refused(monkeypatch, case, plant, is_mended):
    model = built(case)
    right, audits = bw.solve(model), []
    plant(monkeypatch)
    monkeypatch.setattr(solve, "Audit", lambda *args: audits.append(None) or Audit(*args))
    if not is_mended:
        with pytest.raises(bw.Intractable, match="failed its audit"):
            bw.solve(model)
        return
    exact = bw.solve(model)
    allowed, x = exact.error + right.error + 1e-9, right.posterior["x"]
    assert len(audits) > 1
    assert np.all(np.abs(exact.posterior["x"].mean() - x.mean()) <= allowed * x.std())
    assert exact.log_evidence == pytest.approx(right.log_evidence, abs=allowed)


@pytest.mark.slow
def test_a_small_fault_in_the_integrals_of_groups_shows_under_two_globals(monkeypatch):
    """The fault is about 0.015 nats. The aim is lowered, to save time."""
    monkeypatch.setattr(refinement, "_GROUPED_AIMS", [1e-2] * 6)
    monkeypatch.setattr(solve, "Audit", lambda *args: audits.append(None) or Audit(*args))
    wrap_conditional(monkeypatch, GroupedStep, log_normaliser=lambda logs: 1.001 * logs)
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("a"), pm.Gamma("sd", 8, 8), shape=6)
        pm.Binomial("y", 10, logit_p=x, observed=[1, 3, 4, 5, 7, 9])
    audits = []
    assert bw.solve(model).methods["x"] != "grouped quadrature" and len(audits) > 1


def test_a_mistranslation_is_blamed_on_its_variable(monkeypatch):
    mistranslated_softplus(monkeypatch)
    with pytest.raises(bw.Intractable, match="log density of y was read wrongly"):
        bw.solve(built(logistic))


def test_a_mistranslated_deterministic_is_left_out(monkeypatch):
    monkeypatch.setitem(nodes.FUNCTIONS, "softplus", np.abs)
    with pm.Model() as model:
        pm.Deterministic("positive", pt.softplus(pm.Normal("x")))
    exact = bw.solve(model)
    assert list(exact.posterior) == ["x"] and "PyMC gives it" in exact.untested[0]
    drawn = exact.sample(seed=1)["posterior"]
    np.testing.assert_allclose(drawn["positive"], np.logaddexp(0, drawn["x"]))


@pytest.mark.parametrize("width", [0.02, 1e-4])
def test_a_narrow_event_that_every_lattice_missed_is_not_given_as_impossible(monkeypatch, width):
    monkeypatch.setattr(choice, "piecewise", lambda *_: None)
    with pm.Model() as model:
        x = pm.Normal("x", shape=2)
        pm.Deterministic("tie", abs(x[0] - x[1] - 0.123) < width)
    exact, chance = bw.solve(model), np.diff(stats.norm(0, 2**0.5).cdf([0.123 - width, 0.123 + width]))[0]
    assert "tie" not in exact.posterior or abs(exact.posterior["tie"].pmf(1) - chance) <= exact.error


def test_the_points_in_a_mode_that_was_missed_are_reported(monkeypatch):
    points = {"x": np.array([0.0, 4.0, 19.0, 40.0])}
    assert not bw.solve(built(two_modes))._missed(points).any()
    hide_places(monkeypatch, 20)
    blind_the_audit(monkeypatch)
    assert bw.solve(built(two_modes))._missed(points).tolist() == [False, False, False, True]

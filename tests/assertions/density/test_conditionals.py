"""Full conditionals against the model's logp."""

import math

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bothways as bw

from specimens.sampler_faults import SAMPLERS, named

Y = np.array([0.3, 1.9, 1.1, -0.4, 2.2])
WRONG = [(kind, next(iter(kind.faults))) for kind in SAMPLERS]


def check(model, **conditionals):
    return bw.check(bw.Claim(model, conditionals=conditionals), seed=1)


@pytest.fixture(scope="module")
def normal():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), tau=pm.Gamma("tau", 2, 3), observed=Y)
    return model


def mu(point):
    return stats.norm(Y.mean(), (5 * point["tau"]) ** -0.5)


def rate(point):
    return 3 + ((Y - point["mu"]) ** 2).sum() / 2


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.slow
def test_the_gallery_twins_agree_with_no_chain(kind):
    report = bw.check(kind().claim(), seed=1)
    assert report.verdict == "agree", report
    assert report.draws is None


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "fault"), WRONG)
def test_the_reason_names_the_wrong_conditional_of_the_gallery(kind, fault):
    claim, name = kind(fault).claim(), kind.faults[fault]
    report = check(claim.model, **{name: claim.conditionals[name]})
    assert named(report) == {kind.faults[fault]}, report


def test_a_slip_is_named_only_where_undoing_it_fits(normal):
    slipped = check(normal, mu=mu, tau=lambda p: stats.gamma(4.5, scale=rate(p)))
    assert "tau is wrong: the numbers fit if a rate was given" in slipped.reason
    other = check(normal, tau=lambda p: stats.gamma(7, scale=1 / rate(p)))
    assert "numbers fit" not in other.reason
    assert "the shape 7 where the model has 4.5" in other.findings[-1]


def test_every_wrong_conditional_is_named(normal):
    report = check(
        normal, mu=lambda p: stats.norm(Y.mean(), 1), tau=lambda p: stats.gamma(4.5001, scale=1 / rate(p))
    )
    assert named(report) == {"mu", "tau"}


def test_a_conditional_that_is_wrong_at_some_settings_only_is_caught(normal):
    assert check(normal, mu=lambda p: mu({"tau": min(p["tau"], 2)})).verdict == "disagree"


def test_too_small_a_support_is_caught(normal):
    def cut(point):
        return stats.truncnorm(-4, np.inf, *mu(point).args)

    assert check(normal, mu=cut).verdict == "disagree"


def test_a_block_is_one_joint_law():
    x = np.arange(5.0)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("s"), observed=Y)
    design = np.column_stack([x**0, x])

    def block(point, finish):
        precision = design.T @ design / point["s"] ** 2 + np.eye(2)
        return stats.multivariate_normal(
            np.linalg.solve(precision, Y @ design / point["s"] ** 2), finish(precision)
        )

    def report(finish):
        return bw.check_density(
            bw.Claim(model, conditionals={("a", "b"): lambda p: block(p, finish)}), seed=1
        )

    assert report(np.linalg.inv).verdict == "agree"
    assert "(a, b) is wrong: the numbers fit if a precision was given" in report(np.asarray).reason


@pytest.mark.slow
def test_tables_for_labels_and_a_dirichlet_for_their_weights():
    centres = np.array([-3.0, 0, 9])
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=5)
        pm.Normal("y", pm.math.constant(centres)[z], 1, observed=Y)

    def labels(point, centres=centres):
        return special.softmax(np.log(point["w"]) - (Y[:, None] - centres) ** 2 / 2, axis=1)

    def weights(point):
        return stats.dirichlet(1 + np.bincount(point["z"], minlength=3))

    assert check(model, z=labels, w=weights).verdict == "agree"
    # The third state is all but impossible, and a fourth would index past the centres.
    assert named(check(model, z=lambda p: labels(p, [-3, 0, 8]), w=weights)) == {"z"}
    assert named(check(model, z=lambda p: np.column_stack([0.9 * labels(p), np.full(5, 0.1)]))) == {"z"}
    assert "continuous law for a discrete variable" in check(model, z=lambda p: stats.norm()).findings[0]


def test_a_probability_that_rounds_to_one_is_no_fault():
    y = np.array([-9.0, -3, 0.1, 3, 9])
    with pm.Model() as model:
        pm.Normal("y", 8 * pm.Bernoulli("z", pm.Beta("w", 1, 1), shape=5) - 4, 1, observed=y)
    report = check(model, z=lambda p: stats.bernoulli(special.expit(8 * y + special.logit(p["w"]))))
    assert report.verdict == "agree", report


def test_elements_given_one_another_agree_only_if_drawn_in_turn():
    with pm.Model() as model:
        pm.MvNormal("x", np.zeros(2), [[1, 0.6], [0.6, 1]])
    report = check(model, x=lambda p: stats.norm(0.6 * p["x"][::-1], 0.8))
    assert report.verdict == "agree"
    assert "one at a time" in report.reason
    assert check(model, x=lambda p: stats.norm(0.5 * p["x"][::-1], 0.8)).verdict == "disagree"
    assert check(model, x=lambda p: stats.norm(0, 1)).verdict == "disagree"


def test_arithmetic_that_fails_far_from_the_posterior_is_excused_and_shown(normal):
    def tau(error):
        def law(point):
            if (point["mu"] - Y.mean()) ** 2 * point["tau"] > 60:
                raise error
            return stats.gamma(4.5, scale=1 / rate(point))

        return law

    report = check(normal, tau=tau(OverflowError()))
    assert report.verdict == "agree"
    assert "OverflowError" in report.findings[0]
    with pytest.raises(bw.BothwaysError, match="ValueError"):
        check(normal, tau=tau(ValueError()))
    with pytest.raises(ValueError) as domain_error:
        math.log(0)
    assert check(normal, tau=tau(domain_error.value)).verdict == "agree"


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda p: p["sigma"], "KeyError"),
        (lambda p: 1 / 0, "ZeroDivisionError"),
        (lambda p: stats.norm(np.zeros(3)), r"shape \(3,\)"),
        (lambda p: stats.norm(0, -1), "invalid parameters"),
        (lambda p: 0.5, "needs a frozen scipy.stats distribution"),
    ],
)
def test_a_broken_function_is_named_with_the_point(normal, function, words):
    with pytest.raises(bw.BothwaysError, match=f"conditional of mu fails at mu = .*tau = .*{words}"):
        check(normal, mu=function)

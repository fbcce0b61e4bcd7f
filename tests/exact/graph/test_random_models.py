"""The first of the random models in benchmarks/, and checks of the judge that scores them."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from specimens.random_models import find_misses, judge, random_model
from specimens.random_models.density import BatchedModel
from specimens.random_models.reference import LEVELS, brute_force
from specimens.random_models.sketch import Axis, Quantity, Sketch, Tail

pytestmark = pytest.mark.filterwarnings("ignore")


# In the last, a Deterministic has a jump, and the density has another elsewhere.
@pytest.mark.parametrize("seed", [*range(40), 1974])
@pytest.mark.slow
def test_a_random_model_is_answered_within_its_stated_error(seed):
    case = random_model(seed)
    assert case.reference.accuracy < (3e-5 if len(case.sketch.axes) == 1 else 3e-4), case.description
    outcome = judge(case)
    assert outcome.kind == "right", (case.description, outcome.reasons)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_the_batched_density_is_the_one_that_pymc_samples(seed):
    case = random_model(seed)
    model = case.model
    point = {rv.name: case.reference.marginals[rv.name].quantiles[3:4] for rv in model.free_RVs}
    transformed = {}
    for rv in model.free_RVs:
        value, transform = rv.type.constant_type(rv.type, point[rv.name][0]), model.rvs_to_transforms[rv]
        value = transform.forward(value, *rv.owner.inputs) if transform else value
        transformed[model.rvs_to_values[rv].name] = value.eval(mode="FAST_COMPILE")
    plain = model.compile_logp(jacobian=False, sum=False, mode="FAST_COMPILE")(transformed)
    assert BatchedModel(model).log_density(point)[0] == pytest.approx(sum(map(np.sum, plain)), abs=1e-5)


def reference_of_a_small_rate():
    """One count of 0 turns Gamma(0.5, 1e9) into Gamma(0.5, 3e9), with an evidence of 3 ** -0.5."""
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("x", 0.5, 1e9) * 2e9, observed=0)
    return brute_force(model, Sketch("", (Axis("x", 0, np.inf, 1e-9, (1e-9,)),), (Quantity("x", ("x",)),)))


def answer(log_evidence, **laws):
    return SimpleNamespace(posterior=laws, error=0.0, log_evidence=log_evidence, log_evidence_error=0.0)


def test_the_judge_accepts_a_closed_form():
    right = answer(-np.log(3) / 2, x=stats.gamma(0.5, scale=1 / 3e9))
    assert find_misses(right, reference_of_a_small_rate()) == []


@pytest.mark.parametrize(("stretch", "shift"), [(1.0001, 0), (1, 1e-4)])
def test_the_judge_finds_a_planted_error(stretch, shift):
    wrong = answer(shift - np.log(3) / 2, x=stats.gamma(0.5, scale=stretch / 3e9))
    assert find_misses(wrong, reference_of_a_small_rate())


def test_the_judge_finds_a_mean_that_does_not_exist():
    with pm.Model() as model:
        pm.Cauchy("x", 0, 1)
    axis = Axis("x", -np.inf, np.inf, 1.0, (0.0,))
    reference = brute_force(model, Sketch("", (axis,), (Quantity("x", ("x",), Tail(1, 1)),)))
    law = stats.cauchy()
    assert find_misses(answer(0.0, x=law), reference) == []
    law_with_mean = SimpleNamespace(mean=lambda: 0.0, std=law.std, cdf=law.cdf, ppf=law.ppf)
    assert len(find_misses(answer(0.0, x=law_with_mean), reference)) == 1


@pytest.mark.slow
def test_the_reference_gives_a_function_of_two_variables():
    """With b ~ N(a, 1) and a ~ N(0, 1), the sum has variance 5."""
    with pm.Model() as model:
        a = pm.Normal("a")
        pm.Deterministic("sum", a + pm.Normal("b", a))
    axes = tuple(Axis(name, -np.inf, np.inf, 1.0, (0.0,)) for name in "ab")
    reference = brute_force(model, Sketch("", axes, (Quantity("sum", ("a", "b")),)))
    law = stats.norm(0, 5**0.5)
    assert reference.marginals["sum"].quantiles == pytest.approx(law.ppf(LEVELS), abs=3e-4)
    assert find_misses(answer(0.0, sum=law), reference) == []


def test_the_reference_gives_no_sd_that_its_grid_cuts_short():
    """The variance of this tail converges only as the root of the distance."""
    with pm.Model() as model:
        pm.StudentT("a", nu=2.5, sigma=10)
        pm.Normal("b")
    axes = tuple(Axis(name, -np.inf, np.inf, 1.0, (0.0,)) for name in "ab")
    reference = brute_force(model, Sketch("", axes, (Quantity("a", ("a",), Tail(2.5, 2.5)),)))
    assert np.isnan(reference.marginals["a"].sd)

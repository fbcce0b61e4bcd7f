"""A Bambi model stands for the variables that its ``fit`` returns.

A stand-in with Bambi's layout runs always. The tests of Bambi itself are skipped if it is not installed.
"""

import inspect
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bothways as bw
from bothways._cli import main
from bothways._core import containers
from bothways._core.draws import Coords
from bothways._model.target import ModelTarget
from bothways._problems.bambi import pymc_model_of

X = np.array([11.0, 12.5, 14.0, 9.5, 13.0, 10.0])
Y = np.array([5.2, 6.1, 7.4, 4.0, 6.9, 5.1])
GROUP = np.array([0, 1, 0, 1, 2, 2])
SHAPE = (4, 1000)


class Model:
    """``y ~ x``, with a noise sd of 1, and with ``+ (1|g)`` if ``grouped``."""

    __module__ = "bambi.models"

    def __init__(self, *, grouped=False, center_predictors=True, prior=lambda name: pm.Normal(name, 6, 2)):
        self.grouped, self.center_predictors, self.prior = grouped, center_predictors, prior
        self.built, self.backend = False, None

    def build(self):
        design = X[:, None]
        with pm.Model(coords={"__obs__": range(len(Y)), "g__factor_dim": list("abc")}) as model:
            intercept, slope = self.prior("Intercept"), pm.Normal("x", 0, 1)
            mean = intercept + (design - design.mean(0) * self.center_predictors) @ slope[None]
            if self.grouped:
                sd, offset = pm.HalfNormal("1|g_sigma"), pm.Normal("1|g_offset", dims="g__factor_dim")
                mean += pm.Deterministic("1|g", offset * sd, dims="g__factor_dim")[GROUP]
            pm.Normal("y", pm.Deterministic("mu", mean, dims="__obs__"), 1, observed=Y, dims="__obs__")
        terms = SimpleNamespace(
            intercept_term=SimpleNamespace(name="Intercept", alias=None),
            common_terms={"x": SimpleNamespace(name="x", alias=None, data=X)},
        )
        parent = SimpleNamespace(component=terms, design_matrix_without_intercept=design)
        self.built, self.backend = (
            True,
            SimpleNamespace(model=model, distributional_components={"mu": parent}),
        )


def backend_of(model):
    model.build()
    return model.backend.model


def posterior(*, centred=False):
    """The law of the intercept and the slope, by the normal equations."""
    design = np.column_stack([np.ones(len(X)), X - X.mean()])
    covariance = np.linalg.inv(design.T @ design + np.diag([1 / 4, 1]))
    mean = covariance @ (design.T @ Y + [6 / 4, 0])
    back = np.array([[1, 0 if centred else -X.mean()], [0, 1]])
    return stats.multivariate_normal(back @ mean, back @ covariance @ back.T)


def fit(*, centred=False, off=0.0, at=None, **attrs):
    """Exact draws, as ``fit`` returns them. With ``at``, as ``predict`` leaves them for those values of x."""
    a, b = np.moveaxis(posterior(centred=centred).rvs(SHAPE, random_state=1), -1, 0)
    attrs = attrs or {"inference_library": "pymc", "modeling_interface": "bambi"}
    groups = {"posterior": {"Intercept": a + off, "x": b}}
    if at is not None:
        groups["posterior"]["mu"] = mu = a[..., None] + b[..., None] * at
        groups["posterior_predictive"] = {"y": np.random.default_rng(2).normal(mu)}
    coords = Coords({"mu": ["__obs__"], "y": ["__obs__"]})
    return containers.container(
        {name: containers.dataset(arrays, coords).assign_attrs(attrs) for name, arrays in groups.items()}
    )


def test_solve_gives_the_intercept_that_fit_returns():
    exact, law = bw.solve(Model()), posterior()
    assert exact.posterior["Intercept"].mean() == pytest.approx(law.mean[0])
    assert exact.posterior["Intercept"].std() == pytest.approx(law.cov[0, 0] ** 0.5)
    assert exact.log_evidence == pytest.approx(bw.solve(backend_of(Model())).log_evidence)


@pytest.mark.slow
def test_a_good_fit_agrees_and_a_bad_one_does_not():
    bw.compare(Model(), fit()).require_agreement()
    assert bw.compare(Model(), fit(off=1.0)).verdict == "disagree"
    assert bw.compare(Model(), fit(centred=True)).verdict == "disagree"


def test_a_claim_is_about_the_intercept_that_fit_returns():
    for centred, verdict in ((False, "agree"), (True, "disagree")):
        claim = bw.Claim(Model(), {("Intercept", "x"): posterior(centred=centred)})
        assert bw.check_density(claim, seed=1).verdict == verdict


@pytest.mark.parametrize(
    "saved",
    [
        lambda draws: draws,
        lambda draws: draws["posterior"],
        lambda draws: bw.read_draws(draws, burn_in=10),
        lambda draws: {name: draws["posterior"][name].to_numpy() for name in ("Intercept", "x")},
        lambda draws: pd.DataFrame({name: np.ravel(draws["posterior"][name]) for name in ("Intercept", "x")}),
    ],
)
def test_a_fit_is_not_blamed_beside_the_backends_model(saved):
    report = bw.compare(backend_of(Model()), saved(fit()))
    assert report.verdict == "inconclusive" and "shifted after sampling" in report.reason
    assert "give the Bambi model itself" in report.advice
    # The shift is zero if the user centred the predictors.
    bw.compare(backend_of(Model()), saved(fit(centred=True))).require_agreement()


@pytest.mark.slow
def test_a_fit_without_its_offsets_is_refused_beside_the_backends_model():
    with pytest.raises(bw.BothwaysError, match=r"without 1\|g_offset; give the Bambi model itself"):
        bw.compare(backend_of(Model(grouped=True)), fit())


def test_the_backends_own_draws_go_with_the_backends_model():
    raw = fit(centred=True, at=X - X.mean(), inference_library="pymc")
    bw.compare(backend_of(Model()), raw).require_agreement()
    with pytest.raises(bw.BothwaysError, match=r"give model\.backend\.model"):
        bw.compare(Model(), raw)


def test_a_model_written_by_hand_is_excused_only_for_a_fit():
    def by_hand(centre):
        with pm.Model() as model:
            slope = pm.Normal("x", 0, 1)
            intercept = pm.Normal("Intercept", 6 - (X.mean() - centre) * slope, 2)
            pm.Normal("y", intercept + slope * (X - centre), 1, observed=Y)
        return model

    bw.compare(by_hand(0), fit()).require_agreement()
    centring = by_hand(X.mean())
    assert "centred predictors" in bw.compare(centring, fit()).advice
    bw.compare(centring, fit(centred=True)).require_agreement()
    assert bw.compare(centring, fit(inference_library="other")).verdict == "disagree"


@pytest.mark.parametrize("at", [X + 3, X[:4]])
def test_what_predict_wrote_at_other_data_is_left_out(at):
    report = bw.compare(Model(), fit(at=at))
    report.require_agreement()
    assert "Left out: mu" in str(report.findings) and "were not judged" in str(report.findings)


def test_without_centring_nothing_is_shifted():
    model = Model(center_predictors=False)
    means = [bw.solve(each).posterior["Intercept"].mean() for each in (model, backend_of(model))]
    assert means[0] == pytest.approx(means[1])


def assert_same_law(model, reported):
    """Bambi's density at some points is ours at what ``reported`` makes of them, Jacobians included."""
    raw = ModelTarget(model.backend.model, keep=None, aliases={})
    ours = ModelTarget(cloudpickle.loads(cloudpickle.dumps(pymc_model_of(model))), keep=[], aliases={})
    vectors = raw.compiled.start + np.random.default_rng(1).normal(0, 0.1, (6, len(raw.compiled.start)))
    points = reported(raw.natural(vectors), raw.coords, ours.coords)
    found = ours.compiled.logp(ours.compiled.images({name: points[name] for name in ours.free}))
    assert found == pytest.approx(raw.compiled.logp(vectors), abs=1e-6)
    return ours.free


@pytest.mark.slow
@pytest.mark.parametrize(
    "prior",
    [
        lambda name: pm.Normal(name, 6, 2),
        lambda name: pm.StudentT(name, 3, mu=6, sigma=2),
        lambda name: pm.Gamma(name, 12, 2),
        lambda name: pm.Uniform(name, 0, 10),
        pm.Flat,
    ],
)
def test_any_prior_and_group_effects_keep_their_law(prior):
    model = Model(grouped=True, prior=prior)
    model.build()
    free = assert_same_law(model, lambda p, *_: p | {"Intercept": p["Intercept"] - X.mean() * p["x"]})
    assert set(free) == {"Intercept", "x", "1|g", "1|g_sigma"}


@pytest.mark.slow
def test_a_potential_on_the_offsets_keeps_its_law():
    with backend_of(model := Model(grouped=True)) as backend:
        pm.Potential("sum_to_zero", -(backend["1|g_offset"].sum() ** 2))
    free = assert_same_law(model, lambda p, *_: p | {"Intercept": p["Intercept"] - X.mean() * p["x"]})
    assert "1|g_offset" not in free


@pytest.mark.slow
def test_group_effects_are_judged_without_their_offsets():
    model = Model(grouped=True)
    raw = bw.solve(backend_of(model)).sample(seed=1)["posterior"]
    draws = {name: raw[name].to_numpy() for name in ("x", "1|g", "1|g_sigma")}
    draws["Intercept"] = raw["Intercept"].to_numpy() - X.mean() * draws["x"]
    bw.compare(model, draws).require_agreement()
    assert bw.compare(model, draws | {"1|g": raw["1|g_offset"].to_numpy()}).verdict == "disagree"


@pytest.mark.slow
def test_sample_check_and_check_many_take_a_bambi_model():
    draws = bw.sample(Model(), seed=1, sampler="hmc")
    bw.compare(Model(), draws).require_agreement()
    assert bw.compare(backend_of(Model()), draws).verdict == "inconclusive"
    assert {v.name for v in bw.build_model(Model(grouped=True)).free_RVs} >= {"1|g"}
    with ThreadPoolExecutor(1) as threads:
        assert all(bw.check_many([Model()], seed=1, tolerance=0.2, sampler="hmc", executor=threads))


def test_the_command_finds_a_bambi_model_in_a_script(tmp_path, capsys):
    script = tmp_path / "growth.py"
    script.write_text(f"import runpy\nregression = runpy.run_path({__file__!r})['Model']()\n")
    assert main(["solve", str(script)]) == 0
    assert f"{posterior().mean[0]:.3g}"[:-1] in capsys.readouterr().out


def test_an_unknown_layout_is_refused():
    model = Model()
    model.build()
    del model.backend.distributional_components
    with pytest.raises(bw.BothwaysError, match="this version of Bambi"):
        bw.solve(model)


# Bambi itself.


@pytest.fixture(scope="module")
def bambi():
    return pytest.importorskip("bambi")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    x, kind = rng.normal(40, 3, 30), rng.choice(list("pqr"), 30)
    y = 0.3 * x + rng.normal(size=30)
    return pd.DataFrame({"x": x, "z": rng.normal(2, 1, 30), "kind": kind, "g": list("abcde") * 6, "y": y})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formulas", "family", "aliases"),
    [
        (["y ~ x * kind + (z|g)"], "gaussian", {}),
        (["y ~ x + (0 + kind|g)"], "t", {"Intercept": "a", "x": "slope"}),
        (["y ~ x", "sigma ~ z + (1|g)"], "gaussian", {}),
        (["kind ~ z + g"], "categorical", {}),
    ],
)
def test_bambis_own_output_has_the_law_of_our_model(bambi, table, formulas, family, aliases):
    model = bambi.Model(bambi.Formula(*formulas), table, family=family)
    if aliases:
        model.set_alias(aliases)
    model.build()

    def reported(points, raw, ours):
        chain = containers.dataset({name: values[None] for name, values in points.items()}, raw)
        clean, given = model.backend._clean_results, containers.container({"posterior": chain})
        source = ["pymc"] if "idata_from" in inspect.signature(clean).parameters else []
        cleaned = clean(given, True, False, *source)
        return {
            name: values.transpose("chain", "draw", *raw.dims.get(name, ())).to_numpy()[0]
            for name, values in cleaned["posterior"].data_vars.items()
        }

    assert_same_law(model, reported)


@pytest.mark.slow
def test_a_real_fit_agrees(bambi, table):
    model = bambi.Model("y ~ x + kind", table)
    draws = model.fit(chains=4, cores=1, random_seed=1, progressbar=False)
    bw.compare(model, draws).require_agreement()
    model.predict(draws, kind="response", data=table.assign(x=table.x + 5))
    bw.compare(model, draws).require_agreement()
    assert "give the Bambi model itself" in bw.compare(model.backend.model, draws).advice

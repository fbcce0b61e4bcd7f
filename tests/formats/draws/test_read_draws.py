"""Reading other programs' draws: the right numbers, or a refusal that names the cause."""

import gzip
import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bothways as bw
from bothways._core.draws import Coords, PrintPrecision, Variable
from bothways._formats.draws.reading import read

from specimens.problems import MIDGE, ar1, midge_draws

MU = {"mu": Variable()}
STAN = """\
# stan_version_major = 2
# model = garden
# method = sample (Default)
#   sample
#     num_samples = 5
#     num_warmup = 3
#     save_warmup = true
#     thin = 2
lp__,stepsize__,divergent__,mu,Z.1.1,Z.2.1,Z.1.2,Z.2.2
-9,2,1,50,0,0,0,0
-8,1,1,40,0,0,0,0
# Adaptation terminated
# 0.5, 0.25
-7,0.5,0,1.5,11,21,12,22
-6,0.5,1,2.5e-001,11,21,12,22

-5,0.5,0,3.5,11,21,12,22
#  Elapsed Time: 0.01 seconds (Warm-up)
"""
INDEX = "mu.1 1 3\nb[1,1] 4 6\nb[1,2] 7 8\n"
CHAIN = "11 1\n12 2\n13 3\n11 4\n12 5\n13 6\n12 8\n13 9"
TABLE = "chain,draw,mu,w[0],w[1]\n0,0,1.5,10,20\n1,0,3.5,30,40\n0,1,2.5,11,21\n1,1,4.5,31,41\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="draws.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save


def values(draws, name, group="posterior"):
    return draws[group][name].to_numpy().tolist()


def test_real_output_has_its_known_means(shared):
    for expected in json.loads((shared / "draws" / "expected.json").read_text()).values():
        files = [shared / "draws" / file for file in expected["files"]]
        posterior = bw.read_draws(*files)["posterior"]
        assert (posterior.sizes["chain"], posterior.sizes["draw"]) == (expected["chains"], expected["draws"])
        assert set(posterior.data_vars) == set(expected["means"])
        for variable, mean in expected["means"].items():
            np.testing.assert_allclose(posterior[variable].mean(("chain", "draw")), mean, rtol=1e-9)
        assert read(files, {}).divergences == expected["divergences"]


@pytest.mark.parametrize(
    "text", [STAN, STAN.replace("# Adaptation terminated\n", ""), STAN.replace("\n", "\r\n")]
)
def test_stan_loses_its_warm_up_and_places_columns_by_name(saved, text):
    draws = bw.read_draws(saved(text), saved(gzip.compress(text.encode()), "second.csv.gz"))
    assert values(draws, "mu") == [[1.5, 0.25, 3.5]] * 2
    assert values(draws, "Z")[0][0] == [[11, 12], [21, 22]]
    assert values(draws, "diverging", "sample_stats") == [[False, True, False]] * 2
    assert set(draws["posterior"].data_vars) == {"mu", "Z"}
    assert read(draws, MU).notes == ("The 2 saved warm-up draws of a chain were dropped.",)


def test_stans_variational_output_loses_its_row_of_means(saved):
    text = "# stan_version_major = 2\n# method = variational\nlp__,log_p__,mu\n0,0,9\n0,-1,1\n0,-2,2\n"
    assert values(bw.read_draws(saved(text)), "mu") == [[1, 2]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (STAN.replace("method = sample", "method = optimize"), "line 3: this is an optimiser's output"),
        (STAN[: STAN.index("-5,")], "line 15: the file ends after 2 of its 3 draws"),
        (STAN[: STAN.index("2\n#  Elapsed")], "line 17: the file is cut short"),
        (STAN.replace("3.5,11,", "3.5,"), "line 17: this row has 7 values where there should be 8"),
        (STAN.replace("1.5,11,", "1.5,11,0,"), "line 14: this row has 9 values"),
        (STAN.replace("3.5,", "3..5,"), "line 17: mu: '3..5' is not a number"),
        (STAN.replace("-5,", "#DIV/0!,"), "line 17: lp__: '#DIV/0!' is not a number"),
        (STAN + STAN, "line 30: a second chain starts here"),
        (TABLE.replace("2.5", ""), "line 4: mu: this row has a missing value"),
        (TABLE.replace("2.5", "n/a"), "line 4: mu: this row has a missing value, 'n/a'"),
        (TABLE.replace("1.5,10,20", "1.5,10"), "line 2: this row has 4 values"),
        (TABLE + TABLE, "line 6: this row repeats the header on line 1"),
        (TABLE + "1,1,5,5,5\n", "two rows have draw 1"),
        (TABLE.replace("w[1]", "mu"), "two columns are called 'mu'"),
        (TABLE.partition("\n")[2], "line 1: the table has no header"),
        ("a;b\n1,234;5\n2,345;6\n", "line 2: a: '1,234' could be 1234 or 1.234"),
        ("mu\n0,5\n1,5\n2,5\n", "line 2: .*may start with row numbers"),
        (TABLE.encode("utf-16"), "is not UTF-8 text"),
        ("", "holds no draws"),
        (INDEX, "is a CODA index"),
    ],
)
def test_a_faulty_file_is_refused_by_name_and_line(saved, text, words):
    with pytest.raises(bw.BothwaysError, match=f"draws.csv: {words}"):
        bw.read_draws(saved(text))


def test_coda_keeps_the_iterations_that_all_variables_share(saved):
    index, chain = saved(INDEX, "line.ind"), saved(CHAIN, "line.out")
    for draws in (bw.read_draws(index, chain), bw.read_draws(chain, index)):
        assert values(draws, "mu.1") == [[2, 3]]
        assert values(draws, "b") == [[[[5, 8]], [[6, 9]]]]
    with pytest.raises(
        bw.BothwaysError, match=r"short\.out: line 7: the file has 7 rows, but its index lists 8"
    ):
        bw.read_draws(index, chain, saved(CHAIN[:-5], "short.out"))
    with pytest.raises(bw.BothwaysError, match="line 4: the iterations of b start again"):
        bw.read_draws(saved("a 1 2\nb 3 8\n", "other.ind"), chain)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t"),
        "# " + TABLE.replace(",", "   "),
        "Draws of run 7\n\n" + TABLE.replace("\n0,1", "\n,,,,\n0,1"),
        TABLE.replace("w[0],w[1]", "w.1,w.2").replace("chain,draw,mu", ".chain,.iteration,MU"),
        TABLE.replace("\n", ",\n"),
        "".join(f'"{i or ""}",{row}\n' for i, row in enumerate(TABLE.splitlines())),
        "".join(
            f'"{i}" ' * bool(i) + row.replace(",", " ") + "\n" for i, row in enumerate(TABLE.splitlines())
        ),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    draws = read(saved(text), {**MU, "w": Variable((2,))})
    assert list(draws.posterior) == ["mu", "w"]
    assert draws.posterior["mu"].tolist() == [[1.5, 2.5], [3.5, 4.5]]
    assert draws.posterior["w"].tolist() == [[[10, 20], [11, 21]], [[30, 40], [31, 41]]]


@pytest.mark.parametrize("seed", range(10))
def test_any_array_survives_shuffled_columns_and_rows(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(int(n) for n in rng.integers(1, 12, rng.integers(1, 4)))
    x, first = rng.normal(size=(3, 5, *shape)), int(rng.integers(2))
    left, middle, right = [(".", ".", ""), ("[", ", ", "]"), ("[", "][", "]")][seed % 3]
    columns = {
        f"x{left}{middle.join(str(i + first) for i in index)}{right}": x[:, :, *index].ravel()
        for index in np.ndindex(shape)
    }
    frame = pd.DataFrame(
        columns, index=pd.MultiIndex.from_product([range(3), range(5)], names=["chain", "draw"])
    )
    frame = frame.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    draws = read(frame, {"x": Variable(shape)}, log_weights=frame.iloc[:, 0])
    np.testing.assert_array_equal(draws.posterior["x"], x)
    np.testing.assert_array_equal(draws.log_weights.ravel(), columns[frame.columns[0]])


def test_every_form_of_one_chain_is_the_same_chain():
    mu = ar1(0, 0.3, (200,))
    forms = [mu, mu[None], list(mu), pd.Series(mu), {"mu": mu}, pd.DataFrame({"mu": mu})]
    forms += [xr.Dataset({"mu": ("draw", mu)}), read(mu, MU)]
    forms += [
        mu[:, None],
        pd.DataFrame({"mu": mu}).reset_index(),
        bw.read_draws({"mu": mu})["posterior"]["mu"].stack(sample=["chain", "draw"]),
    ]
    for form in forms:
        assert {name: v.tolist() for name, v in read(form, MU).posterior.items()} == {"mu": [mu.tolist()]}


def test_unequal_chains_are_cut_with_a_note():
    for source in (
        {"mu": [[1, 2, 3], [4, 5]]},
        [pd.DataFrame({"mu": [1, 2, 3]}), pd.DataFrame({"mu": [4, 5]})],
    ):
        draws = read(source, MU)
        assert draws.posterior["mu"].tolist() == [[1, 2], [4, 5]]
        assert "cut to their first 2" in draws.notes[0]


def test_names_rename_place_and_convert():
    wanted = {"w": Variable((3,)), "variance": Variable()}
    frame = pd.DataFrame({"beta.1": [2.0], "beta.2": [3.0], "alpha": [1.0], "tau": [4.0]})
    arrays = {"beta": [[[2.0, 3.0]]], "alpha": [[1.0]], "tau": [[4.0]]}
    for source, names, variance in [
        (frame, {"alpha": "w[0]", "beta": "w", "tau": "precision"}, 0.25),
        (frame, {"alpha": "w[0]", "beta[1]": "w[1]", "beta.2": "w[2]", "tau": "sd"}, 16),
        (arrays, {"alpha": "w[0]", "beta[0]": "w[1]", "beta[1]": "w[2]", "tau": "variance"}, 4),
        (frame.to_numpy(), ["w[1]", "w[2]", "w[0]", "variance"], 4),
    ]:
        posterior = read(source, wanted, names=names).posterior
        assert {name: v.tolist() for name, v in posterior.items()} == {
            "w": [[[1, 2, 3]]],
            "variance": [[variance]],
        }
    swapped = read({"a": [[1]], "b": [[2]]}, {"a": Variable()}, names={"a": "b", "b": "a"})
    assert swapped.posterior["a"] == 2
    for names, words in [
        (None, "they have beta, alpha, tau, and the model has w, variance"),
        ({"alhpa": "w[0]"}, "did you mean 'alpha'"),
        ({"alpha": "tau"}, "both be called 'tau'"),
    ]:
        with pytest.raises(bw.BothwaysError, match=words):
            read(frame, wanted, names=names)


def test_a_samplers_own_columns_are_no_parameters():
    steps = np.repeat([[0.7], [0.9], [1.0], [0.8]], 1000, axis=1)
    draws = {**midge_draws(ar1(0, 0.3)), "stepsize__": steps, "step_size": steps}
    bw.compare(MIDGE, draws).require_agreement()
    for name in ("divergent__", "numerical_error"):
        report = bw.compare(MIDGE, {**draws, name: 1.0 * (np.arange(4000).reshape(4, -1) % 5 == 0)})
        assert (report.verdict, report.divergences) == ("inconclusive", 800)


def test_labelled_axes_are_put_in_the_models_order():
    x = np.arange(12.0).reshape(1, 2, 2, 3)
    labels = {"crop": ["oat", "rye"], "year": [2003, 2001, 2002]}
    dataset = xr.Dataset({"x": (("chain", "draw", "crop", "year"), x)}, labels)
    wanted, model = {"x": Variable((2, 3))}, Coords({"x": ("crop", "year")}, labels)
    columns = {
        f"x[{labels['crop'][i]}, {labels['year'][j]}]": x[0, :, i, j] for i in (1, 0) for j in range(3)
    }
    for source in (dataset.sortby("year").isel(crop=[1, 0]).transpose(), pd.DataFrame(columns), {"x": x}):
        np.testing.assert_array_equal(read(source, wanted, coords=model).posterior["x"], x)
    assert read(dataset, wanted).coords.names("x", (2, 3))[0] == "x[oat, 2003]"
    with pytest.raises(bw.BothwaysError, match="are for oat, wheat, but the model's crop is oat, rye"):
        read(dataset.assign_coords(crop=["oat", "wheat"]), wanted, coords=model)


def test_swapped_axes_are_refused_and_many_short_chains_are_not():
    for swapped in (ar1(0, 0.9, (32, 600)).T, ar1(0, 0.9, (200, 100)).T, ar1(0, 0).T):
        with pytest.raises(bw.BothwaysError, match="axes look swapped"):
            read({"mu": swapped}, MU)
    for seed, rho in enumerate((0, 0.9, -0.5)):
        assert read({"mu": ar1(seed, rho, (500, 40))}, MU).shape == (500, 40)


def test_whole_weights_are_repeats_and_others_are_importance_weights():
    mu = [1.0, 2.0, np.nan, 4.0]
    repeated = read(pd.DataFrame({"weight": [2, 1, 0, 3], "mu": mu}), MU)
    assert (repeated.posterior["mu"].tolist(), repeated.log_weights) == ([[1, 1, 2, 4, 4, 4]], None)
    weights = np.array([0.2, 0.1, 0, 0.3])
    logs = np.log(weights, where=weights > 0, out=np.full(4, -np.inf))
    for source in (
        pd.DataFrame({"Weights": weights, "mu": mu}),
        {"mu": mu, ".log_weight": logs, "weight": weights / 0.6},
        {"posterior": {"mu": [mu]}, "sample_stats": {"log_weights": [logs]}},
        {"posterior": {"mu": [mu]}, "log_weights": logs},
        {"mu": [mu], "log_weights": logs},
        xr.Dataset({"mu": ("draw", mu)}, {"weights": ("draw", weights)}),
        bw.read_draws({"mu": mu}, log_weights=logs),
    ):
        draws = read(source, MU)
        assert {name: v.tolist() for name, v in draws.posterior.items()} == {"mu": [[1, 2, 4]]}
        np.testing.assert_allclose(np.exp(draws.log_weights), [[0.2, 0.1, 0.3]])


def test_weighted_chains_are_filled_up_and_never_cut():
    draws = read({"mu": [[1, 2, 3], [4]]}, MU, log_weights=[[0, -1, -2], [-3]])
    assert draws.log_weights.tolist() == [[0, -1, -2], [-3, -np.inf, -np.inf]]


def test_a_parameter_with_a_reserved_name_stays_a_parameter(saved):
    for name in ("weight", "chi2", "chain"):
        assert read(saved(STAN.replace(",mu,", f",{name},")), {}).posterior[name].shape == (1, 3)
    assert read({"weight": [[0.5, 0.7]]}, {"weight": Variable()}).log_weights is None


def test_numbers_for_states_are_labels_or_indices_and_never_a_guess(saved):
    def indices(states, source):
        return read(source, {"x": Variable(states=states)}).posterior["x"].ravel().tolist()

    assert indices(("0", "1"), {"x": [[1, 0]]}) == [1, 0]
    assert indices(("1", "2", "3"), {"x": [[3, 1]]}) == [2, 0]
    assert indices(("1", "2", "3"), {"x": [[0, 1]]}) == [0, 1]
    assert indices(("1", "0"), {"x": [["1", "0"]]}) == [0, 1]
    assert indices(("TRUE", "FALSE"), saved("x\nTRUE\nFALSE\n")) == [0, 1]
    assert indices(("None", "NA"), saved("x,y\nNA,a\nNone,b\n")) == [1, 0]
    assert indices(("a", "b", "c"), [saved("x 1 2\n", "x.ind"), saved("1001 2\n1002 1\n", "x.out")]) == [1, 0]
    for states in (("1", "0"), ("1", "2", "3")):
        with pytest.raises(bw.BothwaysError, match="could be its labels"):
            indices(states, {"x": [[1, 1]]})


def test_our_own_draws_of_states_called_1_and_0_are_indices():
    lamp = bw.Network({"Lamp": [1, 0]}, tables={"Lamp": [0.8, 0.2]})
    quiet = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1, "cores": 1}
    for draws in (bw.sample(lamp, seed=1), pm.sample(model=bw.build_model(lamp), tune=0, **quiet)):
        report = bw.compare(lamp, draws)
        assert report.verdict == "agree" and bw.compare(lamp, bw.read_draws(draws)) == report


def test_evidence_may_be_repeated_but_not_contradicted():
    wanted = {**MU, "Wet": Variable(states=("yes", "no"), observed=0, required=False)}
    assert list(read({"mu": [[1, 2]], "Wet": [["yes", "yes"]]}, wanted).posterior) == ["mu"]
    mixed = {"mu": [[1, 2]], "Wet": [["yes", "no"]]}
    assert read(mixed, wanted, log_weights=[0, -np.inf]).count == 1
    with pytest.raises(bw.BothwaysError, match="the evidence is Wet=yes, but 1 of 2 draws"):
        read(mixed, wanted)


@pytest.mark.parametrize("form", ["%.4g", "%.6g", "%.2f", "float32"])
@pytest.mark.parametrize(("centre", "sd"), [(0, 1), (5000, 2)])
def test_the_grain_bounds_the_rounding_closely(form, centre, sd):
    exact = centre + sd * ar1(0, 0)
    rounded = (
        exact.astype(form).astype(float) if form == "float32" else np.char.mod(form, exact).astype(float)
    )
    ratios = np.abs(rounded - exact) / read({"mu": rounded}, MU).print_precision["mu"].error(rounded)
    assert 0.3 < ratios.max() <= 1.2


def test_doubles_and_counts_have_no_grain():
    assert read({"mu": ar1(0, 0), "n": ar1(0, 0).round()}, {**MU, "n": Variable()}).print_precision == {}
    assert read({"mu": ar1(0, 0).astype("float32")}, MU).print_precision == {"mu": PrintPrecision(7)}


def test_an_emcee_sampler_gives_its_walkers_after_a_burn_in():
    emcee = pytest.importorskip("emcee")
    sampler = emcee.EnsembleSampler(8, 2, lambda x: -(x * x).sum(axis=1) / 2, vectorize=True)
    with pytest.raises(bw.BothwaysError, match="run_mcmc"):
        bw.read_draws(sampler)
    sampler.random_state = np.random.RandomState(0).get_state()
    sampler.run_mcmc(1000 + np.random.default_rng(0).normal(size=(8, 2)), 600)
    draws = read(bw.read_draws(sampler, names=["a", "b"]), {})
    assert draws.ensemble and 300 <= draws.shape[1] <= 480 and "burn-in" in draws.notes[0]
    assert np.abs(draws.posterior["a"]).max() < 5
    all_steps = read(sampler, {"w": Variable((2,))}, burn_in=0).posterior["w"]
    np.testing.assert_array_equal(all_steps, sampler.get_chain().swapaxes(0, 1))


def test_a_flat_chain_is_sorted_into_its_walkers_and_a_real_chain_is_left_alone():
    walkers = ar1(0, 0.9, (100, 200))
    draws = read(walkers.T.ravel(), MU)
    assert draws.ensemble and np.array_equal(draws.posterior["mu"], walkers)
    for seed, rho in enumerate((-0.95, -0.5, 0, 0.5, 0.999)):
        assert read(ar1(seed, rho, (5000,)), MU).shape == (1, 5000)


def test_statistics_of_another_shape_are_passed_over_unless_they_matter():
    def with_statistic(name):
        return {"posterior": {"mu": ar1(0, 0)}, "sample_stats": {name: np.zeros((4, 3), object)}}

    assert read(with_statistic("log_marginal_likelihood"), MU).stats == {}
    for name in ("diverging", "log_weights"):
        with pytest.raises(bw.BothwaysError, match=f"{name} must be one for each"):
            read(with_statistic(name), MU)

"""Networks learned from cases with blanks. The reference lists every way to fill them."""

import itertools
import json
import pickle
import subprocess
import sys
from copy import copy
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bothways as bw
from bothways._cli import main
from bothways._exact.learned import likelihood, mixture, new_case
from bothways._report import solved
from bothways._report.figures import panels
from bothways._sampled.learned import augmentation, kernel, plan

from specimens.blanks import random_network, with_blanks, worst_error

CASES = {"A": [1, 1, 0, 0, None, 1], "B": [1, 0, 0, 0, 1, None]}
SMALL = bw.LearnedNetwork(parents={"B": ["A"]}, cases=CASES)
DIAMOND = {"A": 2, "B": 2, "C": 2, "D": 2}, {"B": "A", "C": "A", "D": "BC"}


def learned(network, cases, **options):
    return bw.LearnedNetwork(network.states, network.parents, cases, **options)


def brute_force(problem):
    """Return the log evidence, and the weight and the Dirichlet parameters of every completion."""
    codes = {
        name: [None if cell is None else labels.index(cell) for cell in problem.cases[name]]
        for name, labels in problem.states.items()
    }
    holes = [(name, row) for name in codes for row, code in enumerate(codes[name]) if code is None]
    logs, alphas = [], {name: [] for name in codes}
    for states in itertools.product(*(range(len(problem.states[name])) for name, _ in holes)):
        for (name, row), state in zip(holes, states, strict=True):
            codes[name][row] = state
        logs.append(0.0)
        for name, prior in problem.prior_counts.items():
            alpha = prior.copy()
            np.add.at(alpha, tuple(codes[member] for member in (*problem.parents[name], name)), 1)
            alphas[name].append(alpha)
            logs[-1] += (special.gammaln(alpha) - special.gammaln(prior)).sum()
            logs[-1] -= (special.gammaln(alpha.sum(-1)) - special.gammaln(prior.sum(-1))).sum()
    return special.logsumexp(logs), special.softmax(logs), {name: np.array(a) for name, a in alphas.items()}


def random_problem(seed):
    rng = np.random.default_rng(seed)
    sizes = {name: int(rng.integers(2, 4)) for name in "ABCD"}
    parents = {name: "".join(p for p in "ABCD"[:i] if rng.random() < 0.6) for i, name in enumerate("ABCD")}
    network = random_network(sizes, parents, seed)
    cases = network.simulate(4, seed=seed)[rng.permutation(list("ABCD"))]
    cases = cases.mask(rng.permutation(cases.size).reshape(cases.shape) < 5)
    priors = {name: rng.choice([0.05, 0.5, 1, 4], table.shape) for name, table in network.tables.items()}
    states = {name: network.states[name] for name in cases}  # Children may come before their parents.
    return bw.LearnedNetwork(states, network.parents, cases, prior_counts=priors)


def test_the_worked_example():
    exact = bw.solve(SMALL)
    assert np.exp(exact.log_evidence) == pytest.approx(Fraction(11, 30240), rel=1e-13)
    tables = exact.network.tables
    assert [tables["A"][1], *tables["B"][:, 1]] == pytest.approx([13 / 22, 16 / 55, 63 / 110], rel=1e-13)
    assert exact.row("B", A="1").mean() == pytest.approx([47 / 110, 63 / 110])
    assert (exact.error, set(exact.methods.values())) == (0, {"Dirichlet mixture"})
    np.testing.assert_allclose(exact.mle["B"], [[1, 0], [1 / 3, 2 / 3]], atol=1e-10)
    assert str(pickle.loads(pickle.dumps(exact))) == str(exact)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(s, marks=pytest.mark.slow) for s in range(4, 12))]
)
def test_the_mixture_is_the_sum_over_completions(seed):
    problem = random_problem(seed)
    exact, (log_evidence, weights, alphas) = bw.solve(problem), brute_force(problem)
    assert exact.log_evidence == pytest.approx(log_evidence, abs=1e-11)
    for name, alpha in alphas.items():
        betas, law = stats.beta(alpha, alpha.sum(-1, keepdims=True) - alpha), exact.posterior[name]
        for found, each in [
            (law.mean(), betas.mean()),
            (law.var() + law.mean() ** 2, betas.var() + betas.mean() ** 2),
            (law.cdf(0.3), betas.cdf(0.3)),
            (law.pdf(0.3), betas.pdf(0.3)),
        ]:
            np.testing.assert_allclose(found, np.tensordot(weights, each, 1), atol=1e-10)
    # A prediction is the ratio of the evidence with one more case to that without it.
    new = {"A": None, "B": "s1", "C": None, "D": "s0"}
    more = replace(problem, cases={name: [*column, new[name]] for name, column in problem.cases.items()})
    expected = bw.solve(more).log_evidence - log_evidence
    given = exact.predictive(D="s0")
    assert given.log_evidence + np.log(given.posterior["B"]["s1"]) == pytest.approx(expected, abs=1e-10)
    held_out = bw.shortcuts(problem, held_out=[new]).log_predictive_density
    assert held_out["Bayes"] == pytest.approx(expected, abs=1e-10)


def test_the_likelihood_is_that_of_solve_cases():
    network = random_network({"A": 3, "B": 2, "C": 3, "D": 2, "E": 2}, {"C": "AB", "D": "C", "E": "BD"}, 0)
    cases = with_blanks(network, 300, 0.4, seed=0)
    layout = likelihood.EntryLayout(problem := learned(network, cases))
    counts, blocks = likelihood.factorised(problem, layout)
    entries = layout.flat(network.tables)
    found = counts @ np.log(entries) + sum(b.expectation(entries[None, b.entries])[0][0] for b in blocks)
    assert found == pytest.approx(bw.solve_cases(network, cases)["log_evidence"].sum())


def test_blank_leaves_and_untouched_rows_stay_conjugate():
    leaves = bw.solve(replace(SMALL, cases={"A": [1] * 5000 + [0, None], "B": [None] * 5000 + [1, None]}))
    assert (leaves.row("A").alpha.tolist(), leaves.row("B", A="0").alpha.tolist()) == ([2, 5001], [1, 2])
    cases = {"A": [0, 1, 1], "B": [1, 1, None], "C": [0, 1, 1]}
    exact = bw.solve(bw.LearnedNetwork({name: [0, 1] for name in cases}, {"B": ["A"], "C": ["B"]}, cases))
    assert exact.methods == {"A": "conjugate", "B": "Dirichlet mixture", "C": "Dirichlet mixture"}
    assert exact.row("B", A="0").alpha.tolist() == [1, 2]
    table = exact.summary()
    assert table.loc["θ(B=0 | A=0)", "97.5%"] == pytest.approx(stats.beta(1, 2).ppf(0.975))
    assert table.loc[["θ(A=0)", "θ(B=0 | A=1)"], "method"].tolist() == ["conjugate", "Dirichlet mixture"]
    assert "Dirichlet mixture: B, C" in exact._repr_html_()


@pytest.mark.slow
def test_few_blanks_need_no_pymc():
    code = f"print(bw.solve(bw.LearnedNetwork(parents={{'B': ['A']}}, cases={CASES})))"
    code = f"import sys, bothways as bw; {code}; assert not {{'pymc', 'numba'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_em_finds_what_a_general_optimiser_finds():
    network = random_network({"A": 2, "B": 2}, {"B": "A"}, 3)
    cases = with_blanks(network, 60, 0.3, seed=0)
    exact = bw.solve(learned(network, cases, prior_counts=3))
    shows = [np.column_stack([cases[v].isna() | (cases[v] == s) for s in ("s0", "s1")]) for v in "AB"]

    def loss(log_odds, pseudo_count):
        rows = special.expit(np.outer(log_odds, [1, -1]))
        chances = np.einsum("na,nb,a,ab->n", *shows, rows[0], rows[1:])
        return -np.log(chances).sum() - pseudo_count * np.log(rows).sum()

    for found, pseudo_count in ((exact.mle, 0), (exact.map, 2)):
        best = special.expit(optimize.minimize(loss, np.zeros(3), (pseudo_count,), jac="3-point", tol=1e-9).x)
        np.testing.assert_allclose([found["A"][0], *found["B"][:, 0]], best, atol=1e-6)


def hidden_cause(copies, seen=0, **options):
    """Three noisy copies of a cause that is seen in only so many cases."""
    rows = ["000", "111", "001", "110", "000", "111"] * copies
    cases = {name: [row[i] for row in rows] for i, name in enumerate("XYZ")}
    cases["H"] = ["0"] * seen + [None] * (len(rows) - seen)
    return bw.LearnedNetwork(
        {name: ["0", "1"] for name in "HXYZ"}, {v: ["H"] for v in "XYZ"}, cases, **options
    )


def test_a_variable_that_is_never_seen_keeps_both_modes_and_has_no_estimate():
    exact = bw.solve(problem := hidden_cause(1, prior_counts=2))
    assert exact.log_evidence == pytest.approx(brute_force(problem)[0])
    np.testing.assert_allclose(exact.network.tables["X"][0], exact.network.tables["X"][1])
    assert np.isnan(exact.mle["X"]).all()
    # In the network of mean tables, the copies would be independent.
    assert exact.predictive(X="1").posterior["Y"]["1"] > 0.52


def test_a_density_with_no_top_has_no_map():
    assert np.isnan(bw.solve(replace(SMALL, prior_counts=0.5)).map["B"]).all()


@pytest.mark.parametrize(("seen", "words"), [(0, "H is never seen"), (1, "several modes")])
def test_modes_that_only_rename_states_are_refused(seen, words):
    with pytest.raises(bw.Intractable, match=f"{words}.*sample still"):
        bw.solve(hidden_cause(100, seen, prior_counts=20 if seen else 1))


def test_too_many_parameters_are_refused_by_their_number():
    network = random_network({"A": 12, "B": 12}, {"B": "A"}, 0)
    with pytest.raises(bw.Intractable, match="tie 143 parameters"):
        bw.solve(learned(network, with_blanks(network, 200, 0.2, seed=0)))


def test_the_command_solves_a_file_with_blanks_and_no_states(tmp_path, capsys):
    (tmp_path / "d.csv").write_text("A,B\n1,1\n1,0\n0,0\n0,0\n?,1\n1,\n")
    path = tmp_path / "m.toml"
    path.write_text(
        'kind = "learned_network"\ndata.file = "d.csv"\n[variables.A]\n[variables.B]\nparents = ["A"]'
    )
    assert main(["solve", str(path), "--json", "--given", "B=1", "--max-seconds", "9"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["log_evidence"] == pytest.approx(np.log(11 / 30240))
    assert found["methods"]["A"] == "Dirichlet mixture" and found["predictive"]["B"]["1"] == pytest.approx(1)


def test_a_predictive_that_is_too_large_leaves_the_tables_an_answer(monkeypatch):
    monkeypatch.setattr(new_case, "_MOST_ENTRIES", 1)
    found = solved.as_json(exact=(exact := bw.solve(SMALL)))
    assert found["predictive"] is None and found["log_evidence"] == pytest.approx(np.log(11 / 30240))
    assert "the predictive would need" in str(exact)
    assert [panel["kind"] for panel in panels._of_family(SMALL, {}, {})] == ["path"]


def chain_of_copies():
    """Each of six variables always copies the last, and five have one blank."""
    cases = pd.DataFrame({name: ["0"] * 15 + ["1"] * 15 for name in "ABCDEF"})
    for row, name in enumerate("ABCDE"):
        cases.loc[row + 15 * (row % 2), name] = None
    parents = {child: [parent] for parent, child in itertools.pairwise("ABCDEF")}
    return bw.LearnedNetwork(parents=parents, cases=cases, prior_counts=0.1)


def by_draws(exact, seed, count):
    """Return the answer with its mixtures predicting from draws, as a numerical part does."""
    parts, rng = [copy(part) for part in exact._parts], np.random.default_rng(seed)
    for part in parts:
        part.components, part.weights, part.is_drawn = part.draw(rng, count), np.full(count, 1 / count), True
    return replace(exact, _parts=parts)


@pytest.mark.slow
def test_a_prediction_from_draws_keeps_within_its_error_given_improbable_evidence():
    truth, given = bw.solve(chain_of_copies()), dict(zip("ABCDE", "01010", strict=True))
    chance = truth.predictive(given).posterior["F"]["0"]
    for seed in range(10):
        found = by_draws(truth, seed, 2048).predictive(given)
        assert abs(found.posterior["F"]["0"] - chance) <= found.error


@pytest.mark.slow
def test_importance_sampling_keeps_within_its_stated_error(monkeypatch):
    network = random_network(*DIAMOND, 0)
    problem = learned(network, with_blanks(network, 40, 0.1, seed=0), predict_given={"D": "s0"})
    truth = bw.solve(problem)
    monkeypatch.setattr(mixture, "MOST_IN_ALL", 0)
    found = bw.solve(problem)
    assert truth.error == 0 < worst_error(found, truth) < found.error <= 0.05
    assert abs(found.log_evidence - truth.log_evidence) < found.log_evidence_error < 0.01
    new, true_new = (exact.predictive() for exact in (found, truth))
    assert abs(new.posterior["B"]["s0"] - true_new.posterior["B"]["s0"]) < new.error < 0.01
    assert abs(new.log_evidence - true_new.log_evidence) < new.log_evidence_error < 0.02
    assert "importance sampling" in found.methods.values() and "with 99.9% confidence" in str(found)
    assert set(found.summary(["D"]).method) == {"importance sampling"}
    # A check holds the means to a bound of their own, or it could not reach its tolerance.
    law, true_law = found.posterior["D"], truth.posterior["D"]
    assert (np.abs(law.mean() - true_law.mean()) / law.std()).max() < law.sampling_errors.mean < law.error / 2

    monkeypatch.setattr("bothways._assertions.answers.dispatch.solve", lambda *_, **__: found)
    report = bw.check(problem, seed=1)
    report.require_agreement()
    assert any(line.startswith("the log evidence") for line in report.untested)
    assert {"graph", "path"} & {panel["kind"] for panel in report._panels} == {"graph"}


@pytest.mark.slow
def test_check_agrees_and_its_report_can_be_saved(tmp_path):
    report = bw.check(replace(SMALL, prior_counts=2, predict_given={"B": "1"}), seed=1)
    report.require_agreement()
    assert not report.untested and "predictive P(A=1 | B=1)" in report.table.index
    report.save(tmp_path / "r.json")
    assert bw.Report.load(tmp_path / "r.json").settings["sampler"] == "data augmentation"


@pytest.mark.slow
def test_the_chains_visit_both_modes_of_a_variable_that_is_never_seen():
    draws = bw.sample(hidden_cause(100), draws=400, seed=1).posterior["X"].to_numpy()[..., 0, 0]
    assert (np.abs(draws - 0.5) > 0.4).all()
    np.testing.assert_allclose((draws > 0.5).mean(axis=1), 0.5, atol=0.125)  # Five standard errors.


@pytest.mark.slow
@pytest.mark.parametrize("design", ["one site never records it", "it is seen only without its children"])
def test_the_chains_visit_both_modes_of_a_variable_that_is_seen_in_most_cases(design):
    """By symmetry, each naming of H has half of the mass."""
    has_sites = "site" in design
    seen = [("0", h, *[h if has_sites else None] * 3) for h in "01" * 30]
    cases = pd.DataFrame(seen + [("1", None, x, x, x) for x in "01" * 20], columns=list("SHXYZ"))
    parents = {name: ["S", "H"] if has_sites else ["H"] for name in "XYZ"}
    problem = bw.LearnedNetwork(parents=parents, cases=cases)
    draws = bw.sample(problem, draws=400, seed=1).posterior["X"].to_numpy().reshape(4, 400, -1)[..., -1]
    np.testing.assert_allclose((draws > 0.5).mean(axis=1), 0.5, atol=0.125)  # Five standard errors.


@pytest.mark.slow
def test_overlapping_blocks_draw_from_the_same_posterior(monkeypatch):
    monkeypatch.setattr(plan, "MOST_IN_ONE_BLOCK", 1)
    monkeypatch.setattr(plan, "MOST_OVERLAPPING", 4)
    network = random_network(*DIAMOND, 1)
    cases = network.simulate(10, seed=0)
    cases.loc[:3, ["A", "B", "C"]] = None
    problem = learned(network, cases)
    bw.compare(problem, bw.sample(problem, draws=2000, seed=1)).require_agreement()


@pytest.mark.slow
def test_compare_sees_rows_that_were_drawn_apart():
    exact = bw.solve(problem := hidden_cause(2))
    draws = {name: values.to_numpy() for name, values in exact.sample(seed=1).posterior.items()}
    bw.compare(problem, draws).require_agreement()
    draws["X"] = np.roll(draws["X"], 1, axis=0)
    assert bw.compare(problem, draws).verdict == "disagree"


FILL, TALLY, PLAN = kernel.fill, kernel.tally, plan.plan_of


def ignoring_children(problem, cases):
    right = PLAN(problem, cases)
    return right._replace(blocks=np.column_stack([right.blocks[:, :3], right.blocks[:, 2] + 1]))


FAULTS = {
    "blanks are drawn from their parents alone": (augmentation, "plan_of", ignoring_children),
    "blanks get their likeliest state": (kernel, "fill", lambda p, c, logs, u: FILL(p, c, 1e3 * logs, u)),
    "blanks share one random number": (kernel, "fill", lambda p, c, logs, u: FILL(p, c, logs, u * 0 + u[0])),
    "filled cases are dropped": (kernel, "tally", lambda p, cases: 0 * TALLY(p, cases)),
    "filled cases count twice": (kernel, "tally", lambda p, cases: 2 * TALLY(p, cases)),
    "every renaming is accepted": (augmentation.Augmentation, "_log_beta", lambda *_: 0.0),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_check_catches_a_fault_in_the_augmentation(fault, monkeypatch):
    cases = pd.DataFrame({"A": [0, 0, 0, 1, 1, 1] + [None] * 7, "B": [0, 0, 0, 1, 1, 1] + [1] * 7})
    if fault:
        monkeypatch.setattr(*FAULTS[fault])
    report = bw.check(replace(SMALL, cases=cases), seed=1, draws=1000, tolerance=0.2)
    assert report.verdict == ("disagree" if fault else "agree")
    assert not fault or "the sampler is at fault" in report.advice

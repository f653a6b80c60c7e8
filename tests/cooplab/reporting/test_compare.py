import csv

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import cooplab
import learners
from mamdp_env import problems

KEY = "learners.a.gain"

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")


def made_up(errors, diverged=None):
    """Results of learners a and b, from final errors over (learner, gain, seed)."""
    errors, dims = np.array(errors, float), ("learner", KEY, "seed")
    diverged = np.isinf(errors) if diverged is None else diverged
    data = {"value_error": ((*dims, "step"), errors[..., None]), "diverged": (dims, diverged)}
    return xr.Dataset(data, {"learner": ["a", "b"], KEY: [1, 2, 3], "seed": range(errors.shape[2]), "step": [10]})


def test_best_tunes_on_seeds_apart_from_those_it_reports_and_shuns_divergence():
    results = made_up([[[3, 3, 0, 0], [2, 2, 9, 8], [0, 0, 0, 0]], [[5, 5, 6, 7]] * 3])
    results["diverged"][0, 2, 1] = True
    table = cooplab.table(cooplab.best(results))
    assert table[["learner", "settings", "value_error", "seeds"]].values.tolist() == [
        ["a", "gain=2", 8.5, 2],
        ["b", "", 6.5, 2],
    ]


def test_differences_are_students_paired_interval():
    a, b = np.array([1.0, 5, 9, 4, 7]), np.array([1.2, 5.6, 10.3, 4.5, 7.9])
    row = cooplab.differences(made_up([[a] * 3, [b] * 3]).isel({KEY: 0}, drop=True)).iloc[0]
    assert (row["learner"], row["baseline"], row["verdict"]) == ("b", "a", "worse")
    assert [row["low"], row["high"]] == pytest.approx(stats.ttest_rel(b, a).confidence_interval())


def test_a_huge_gap_between_scattered_errors_is_clear_by_their_ratio():
    a, b = np.array([1.0, 4, 0.5, 2]), np.array([200.0, 6000, 300, 900])
    row = cooplab.differences(made_up([[a] * 3, [b] * 3]).isel({KEY: 0}, drop=True)).iloc[0]
    assert row["low"] < 0 < row["high"]
    assert row["verdict"] == "worse"
    assert row["ratio"] == pytest.approx(stats.gmean(b / a))
    ends = stats.ttest_rel(np.log(b), np.log(a)).confidence_interval()
    assert [row["ratio_low"], row["ratio_high"]] == pytest.approx(np.exp(ends))


SCORES = {
    "very skewed": lambda rng, shape: rng.chisquare(1, shape),
    "heavy-tailed": lambda rng, shape: rng.lognormal(0, 2, shape),
    "of either sign": lambda rng, shape: rng.normal(0, 1, shape),
}


def on_many_problems(errors):
    """Results from final errors over (learner, problem, seed), which were 1 at the start."""
    dims = ("learner", "problem.n", "seed")
    curves = np.stack(np.broadcast_arrays(1.0, errors), axis=-1)
    data = {"value_error": ((*dims, "step"), curves), "diverged": (dims, np.isinf(errors))}
    return xr.Dataset(data, {"learner": list("abcde"[: len(errors)]), "problem.n": range(errors.shape[1])})


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize(
    ("n_learners", "n_seeds", "baseline"), [(2, 3, "a"), (2, 8, None), (5, 4, None), (5, 32, None)]
)
def test_equal_learners_are_told_apart_one_time_in_twenty_even_from_the_luckiest(kind, n_learners, n_seeds, baseline):
    errors = SCORES[kind](np.random.default_rng(0), (n_learners, 2000, n_seeds))
    rows = cooplab.differences(on_many_problems(errors), baseline)
    assert len(rows) == 2000 * (n_learners - 1)
    assert 0.03 < rows[rows["verdict"] != "unclear"]["settings"].nunique() / 2000 < 0.07


def test_a_difference_at_the_level_of_rounding_is_a_tie():
    ours = np.array([[0.1, 0.2, 0.3], [1e-30, 2e-30, 3e-30], [0, 0, 0], [1e-12, 2e-12, 3e-12]])
    theirs = np.array([ours[0] * (1 + 1e-13), ours[1] * 100, [1e-31] * 3, ours[3] * 100])
    verdicts = cooplab.differences(on_many_problems(np.array([ours, theirs])), "a")["verdict"]
    assert verdicts.tolist() == ["tie", "tie", "tie", "worse"]


def test_a_learner_that_usually_wins_but_has_the_worse_mean_is_no_winner():
    errors = np.array([[[1.0] * 20], [[0.1] * 19 + [30]]])
    row = cooplab.differences(on_many_problems(errors), "a").iloc[0]
    assert (row["ratio_high"] < 1, row["verdict"]) == (True, "unclear")


def test_differences_name_the_baselines_own_settings():
    results = made_up([[[3, 3, 0, 0], [2, 2, 9, 8], [4, 4, 0, 0]], [[5, 5, 6, 7]] * 3])
    row = cooplab.differences(cooplab.best(results), baseline="a").iloc[0]
    assert (row["learner"], row["baseline"], row["difference"]) == ("b", "a (gain=2)", -2)
    assert cooplab.differences(results, baseline="a")["baseline"].tolist() == [f"a (gain={gain})" for gain in (1, 2, 3)]


def test_each_swept_problem_has_a_panel_and_a_sweep_is_drawn_with_its_baselines():
    results = made_up([[[1, 2], [2, 3], [3, 4]], [[5, 6]] * 3]).expand_dims({"problem.discount": [0.5, 0.9]})
    panels = cooplab.plot(results, against=KEY).axes
    assert [axes.get_title() for axes in panels] == ["discount=0.5", "discount=0.9"]
    drawn = {line.get_label(): list(line.get_ydata()) for line in panels[0].lines}
    assert (drawn["a"], drawn["b"]) == ([1.5, 2.5, 3.5], [5.5] * 3)


@pytest.mark.filterwarnings("error")
def test_a_sweep_over_categories_is_drawn_without_a_warning():
    results = made_up([[[1, 2]] * 3] * 2).assign_coords({KEY: ["low", "middle", "high"]})
    labels = cooplab.plot(results, against=KEY).axes[0].get_xticklabels()
    assert [label.get_text() for label in labels] == ["low", "middle", "high"]


def test_a_diverged_seed_is_counted_and_never_averaged_away():
    results = made_up([[[1, np.inf, 1]] * 3, [[2, 2, 3]] * 3]).isel({KEY: 0}, drop=True)
    assert cooplab.table(results)[["value_error", "diverged"]].values.tolist()[0] == [np.inf, 1]
    assert cooplab.differences(results)["verdict"].tolist() == ["diverged"]
    assert "a (1 of 3 seeds diverged)" in [text.get_text() for text in cooplab.plot(results).legends[0].get_texts()]


def test_greek_letters_become_commands_that_pdflatex_knows(tmp_path):
    cooplab.save_table(pd.DataFrame({"learner": ["TD(λ), Δ≤1"]}), tmp_path / "t.tex")
    assert r"TD(\ensuremath{\lambda}), \ensuremath{\Delta}\ensuremath{\leq}1" in (tmp_path / "t.tex").read_text()


def test_users_names_stay_text(tmp_path):
    name = r"=<script>$\bad_{1}$ 50% & #1"
    team = {name: learners.ConsensusTD(), "_b": learners.ConsensusTD(step_size=0.01)}
    results = cooplab.run(problems.boyan_chain(nx.path_graph(2)), team, steps=5, seeds=2).drop_vars(["links"])
    for file in ("t.csv", "t.tex"):
        cooplab.save_table(cooplab.table(results), tmp_path / file)
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))[1][0] == f"'{name}"
    escaped = r"=\ensuremath{<}script\ensuremath{>}\${\textbackslash}bad\_\{1\}\$ 50\% \& \#1 &"
    assert escaped in (tmp_path / "t.tex").read_text()
    cooplab.report(results, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert len(cooplab.plot(results).legends[0].get_texts()) == 2


def test_settings_with_one_name_are_told_apart_and_keep_their_digits_at_any_step():
    results = made_up(np.ones((2, 3, 2))).rename({KEY: "learners.a.beta.start"}).isel(step=0)
    results = results.assign_coords({"learners.a.beta.start": [0.99999, 1 / 3, 2.0], "learners.a.step_size.start": 0.2})
    assert cooplab.table(results)["settings"].tolist()[:2] == [
        "beta.start=0.99999, step_size.start=0.2",
        "beta.start=0.3333, step_size.start=0.2",
    ]


def test_a_dimension_that_was_selected_away_is_named(tmp_path):
    results = made_up(np.ones((2, 3, 2)))
    for call in (cooplab.best, cooplab.differences):
        with pytest.raises(ValueError, match="needs the dimension 'seed'"):
            call(results.isel(seed=0))
    with pytest.raises(ValueError, match="needs the dimension 'step'"):
        cooplab.report(results.isel(step=0), tmp_path / "report.html")
    assert len(cooplab.table(results[["value_error"]])) == 4


def test_one_seed_can_be_drawn_against_a_swept_key():
    results = made_up([[[1, 2], [2, 3], [3, 4]], [[5, 6]] * 3]).isel(seed=1)
    assert list(cooplab.plot(results, against=KEY).axes[0].lines[0].get_ydata()) == [2, 3, 4]

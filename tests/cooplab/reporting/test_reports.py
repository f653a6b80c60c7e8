"""Reports on made-up results, whose right reading is plain from their numbers."""

import io
import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

import cooplab
from cooplab.reporting import summary, terminal

NONE = [np.nan] * 4


def made_up(names, **metrics):
    """Results from each metric's last values over (learner, seed), which were twice as large before."""
    data = {name: (("learner", "seed", "step"), np.multiply.outer(x, [4, 2, 1])) for name, x in metrics.items()}
    diverged = np.isinf(np.array(list(metrics.values()))).any(axis=0)
    data |= {
        "diverged": (("learner", "seed"), diverged),
        "floats_sent": (("learner", "step"), np.tile([0.0, 10, 2000], (len(names), 1))),
        "bits_sent": (("learner", "step"), np.outer(1 + np.arange(len(names)), [0.0, 80, 16000])),
    }
    coordinates = {"learner": names, "kind": ("learner", names), "seed": range(diverged.shape[1])}
    return xr.Dataset(data, {**coordinates, "step": [0, 10, 2000]}, {"problem": "A problem"})


def mixed():
    gaps = np.array([NONE, NONE, [1, 1.1, 1.2, 1.3], [0.1, 0.3, 0.2, 0.4]])
    return made_up(
        ["linear", "neural", "q", "actor"],
        value_error=[[0.1] * 4, NONE, NONE, NONE],
        true_value_error=[[5, 6, 5, 6], [1, 2.1, 1, 2], NONE, NONE],
        optimality_gap=gaps,
        policy_value=-10 - gaps,
    )


def page(results, folder):
    cooplab.report(results, folder / "report.html")
    return (folder / "report.html").read_text("utf-8")


def test_a_report_opens_with_what_was_found_and_labels_its_intervals(tmp_path):
    errors = [[1, 2, 1, 2], [2, 1, 2, 1.4], [5, 6.1, 5, 6], [0, 0, 0, np.inf]]
    html = page(made_up(["a", "b", "c", "d"], value_error=errors), tmp_path)
    assert unescape(re.search("<p[^>]*>(.*?)</p>", html)[1]) == (
        'After 2,000 steps, "a" and "b" came closest to the exact answer, and these seeds cannot tell them apart. '
        'At the end, the mean value error is 1.50 for "a", 1.60 for "b", 5.53 for "c" and divergent for "d".'
    )
    assert html.count("95% interval</th>") == 2


@pytest.mark.parametrize(
    ("errors", "words"),
    [
        ([[1.0], [2.0]], "one seed cannot tell"),
        ([[np.inf, 1], [1, np.inf]], "every learner has diverged"),
        ([[1.0, 3.0]], 'the mean value error is 2.00 for "a".'),
        ([[1.0, 3.0], [1.0, 3.0]], 'no clear winner among "a" and "b": they are tied'),
        ([[1.0, 3.0], [10.0, 31.0]], '"a" clearly came closest'),
    ],
)
def test_a_finding_claims_no_more_than_the_seeds_show(errors, words):
    assert words in summary.finding(made_up(["a", "b"][: len(errors)], value_error=errors))


def test_the_finding_of_a_sweep_counts_clear_wins_and_gives_both_ends():
    parts = [made_up(["a", "b"], value_error=[[x, x], [2.0, 2]]) for x in (1, 2, 3, 4)]
    results = xr.concat(parts, pd.Index([2, 4, 8, 16], name="problem.network.n"))
    assert summary.finding(results) == (
        'After 2,000 steps, "b" clearly came closest to the exact answer on 2 of the 4 problems, and "a" on 1. '
        'With n=2, the mean value error is 1.00 for "a" and 2.00 for "b". '
        'With n=16, the mean value error is 2.00 for "b" and 4.00 for "a".'
    )


def test_a_problem_on_which_all_diverge_has_no_winner():
    parts = [made_up(["a", "b"], value_error=[[x, 1], [1, x]]) for x in (2, np.inf)]
    assert "none of the 2 problems" in summary.finding(xr.concat(parts, pd.Index([1, 2], name="problem.n")))


@pytest.mark.parametrize("picked", [{"learner": "a"}, {"seed": 0}])
def test_one_learner_or_one_seed_of_a_sweep_can_be_picked(picked):
    parts = [made_up(["a", "b"], value_error=[[x, x], [2.0, 2]]) for x in (3, 1)]
    results = xr.concat(parts, pd.Index([1, 2], name="learners.a.gain"))
    assert '"a (gain=2)"' in summary.finding(summary.tuned(results.sel(picked)))


def test_the_terminal_and_the_page_show_one_error_and_a_fleet_counts_trials(tmp_path, capsys):
    results = made_up(["a"], disturbance_error=[[7.0, 7.0]], tracking_error=[[3.0, 3.0]])
    terminal.show(results)
    for text in (capsys.readouterr().out, unescape(page(results, tmp_path))):
        assert 'the mean tracking error is 3.00 for "a".' in text
        assert "2,000 trials" in text
        assert "steps" not in re.sub("src=\\S*", "", text)


def test_learners_are_compared_on_a_metric_that_they_share_and_controllers_apart(tmp_path):
    table = cooplab.table(mixed()).set_index("learner")
    assert table["true_value_error"].dropna().to_dict() == {"linear": 5.5, "neural": 1.525}
    assert table["optimality_gap"].dropna().to_dict() == pytest.approx({"q": 1.15, "actor": 0.25})
    pairs = cooplab.differences(mixed())[["learner", "baseline", "verdict"]]
    assert pairs.values.tolist() == [["linear", "neural", "worse"], ["q", "actor", "worse"]]
    assert [axes.get_ylabel() for axes in cooplab.plot(mixed()).axes] == ["true value error", "optimality gap"]
    assert '"actor" clearly came closest to the best policy' in unescape(page(mixed(), tmp_path))


def test_a_higher_policy_value_is_better_and_its_interval_is_students():
    row = cooplab.table(mixed(), "policy_value").iloc[0]
    assert [row["low"], row["high"]] == pytest.approx(
        stats.ttest_1samp([-11, -11.1, -11.2, -11.3], 0).confidence_interval()
    )
    assert cooplab.differences(mixed(), "q", "policy_value")["verdict"].tolist() == ["better"]
    assert cooplab.plot(mixed(), "policy_value").axes[0].get_yscale() == "linear"


@pytest.mark.parametrize("metric", [None, "policy_value"])
def test_each_kind_of_learner_is_tuned_on_its_own_metric(metric):
    worse = mixed()
    better = worse.assign(optimality_gap=worse["optimality_gap"] / 2, policy_value=worse["policy_value"] + 0.01)
    results = xr.concat([worse, better], pd.Index([1, 2], name="learners.*.gain"))
    assert cooplab.best(results, metric)["learners.*.gain"].values.tolist() == [1, 1, 2, 2]


def test_a_large_team_is_ranked_by_its_value_and_says_which_scores_come_from_episodes():
    values = np.array([[-9, -9.1, -9, -9.2], [-5, -5.1, -5.2, -5]])
    margins = [[0.0] * 4, [0.1, 0.25, 0.2, 0.1]]
    results = made_up(["table", "memory"], policy_value=values, policy_value_margin=margins)
    table = cooplab.table(results)
    assert table["policy_value"].tolist() == pytest.approx([-9.075, -5.075])
    assert table["scored"].tolist() == ["exactly", "from episodes, ±0.25"]
    assert '"memory" clearly learned the most rewarding policy' in summary.finding(results)


@pytest.mark.parametrize("gap", [0.0, 1e-15])
def test_a_learner_at_the_optimum_stays_in_the_figure(gap):
    [axes] = cooplab.plot(made_up(["best", "other"], optimality_gap=[[gap] * 2, [1.0, 2]])).axes
    heights = [(axes.transData + axes.transAxes.inverted()).transform((2000, y))[1] for y in (gap, 1.5, 3)]
    assert 0 < heights[0] < heights[1] < heights[2] - 0.1 < 0.9


@pytest.mark.parametrize("other", [1.0, 2.0])
def test_a_finding_says_when_the_learners_aim_at_different_answers(other):
    results = made_up(["a", "b"], value_error=[[1.0, 2], [1, 3]])
    results["target"] = ("learner", "feature"), [[1.0], [other]]
    assert ("different answers" in summary.finding(results)) == (other != 1)


def test_a_pdf_has_no_type_3_fonts():
    cooplab.plot(made_up(["a"], value_error=[[1.0, 2]])).savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/FontFile2" in pdf.getvalue()
    assert b"/Type3" not in pdf.getvalue()


def test_a_table_of_results_in_latex_has_what_a_paper_shows(tmp_path):
    cooplab.save_table(cooplab.table(made_up(["a"], value_error=[[0.046] * 2])), tmp_path / "t.tex")
    assert (tmp_path / "t.tex").read_text().splitlines()[2:5:2] == [
        r"Learner & Value error & 95\% interval & Bits sent \\",
        r"a & $0.0460$ & $0.0460$ to $0.0460$ & $16{,}000$ \\",
    ]


def test_bits_are_in_the_table_and_on_an_axis():
    results = made_up(["a", "b"], value_error=[[1.0, 2], [1, 3]])
    assert cooplab.table(results)["bits_sent"].tolist() == [16000, 32000]
    lines = cooplab.plot(results, against="bits_sent").axes[0].lines
    assert [line.get_xdata().tolist() for line in lines] == [[80, 16000], [160, 32000]]


def test_a_new_tasks_metric_needs_no_registration(tmp_path):
    assert "clearly had the lowest regret" in page(made_up(["a", "b"], regret=[[3.0, 3.1], [1, 1]]), tmp_path)


def test_a_plot_shows_in_a_notebook_or_goes_into_the_users_axes():
    results = made_up(["a", "b"], value_error=[[1.0, 2], [1, 3]])
    assert cooplab.plot(results)._repr_png_().startswith(b"\x89PNG")
    figure = Figure(figsize=(6, 3))
    left, right = figure.subplots(1, 2)
    assert cooplab.plot(results, ax=right) is figure
    assert [text.get_text() for text in right.get_legend().get_texts()] == ["a", "b"]
    assert (list(left.lines), figure.legends, figure.get_figheight()) == ([], [], 3)
    with pytest.raises(ValueError, match="need 2 axes, and got 1"):
        cooplab.plot(mixed(), ax=left)


def test_names_that_look_like_something_else_stay_text_in_csv(tmp_path):
    names = ["MAR1", "TRUE", "=A1", "007", "1e5", "Sept 2", "NA", "-x", " =1", "1/2", "'quoted"]
    plain = ["north", "Mars 1", "may", "12", "TD(λ)"]
    cooplab.save_table(pd.DataFrame({"=name": names + plain}), tmp_path / "t.csv")
    read = pd.read_csv(io.StringIO((tmp_path / "t.csv").read_text("utf-8")))
    assert read["'=name"].tolist() == [f"'{name}" for name in names] + plain


def test_a_latex_table_has_rules_and_three_digits(tmp_path):
    table = pd.DataFrame({"learner": ["[a]", "b|c"], "value_error": [1.2345e-7, np.inf], "shift": [np.nan, -12.345]})
    cooplab.save_table(table, tmp_path / "t.tex")
    assert (tmp_path / "t.tex").read_text().splitlines() == [
        r"\begin{tabular}{@{}lrr@{}}",
        r"\toprule",
        r"Learner & Value error & Shift \\",
        r"\midrule",
        r"{[}a] & $1.23 \times 10^{-7}$ & -- \\",
        r"b\textbar{}c & $\infty$ & $-12.3$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]

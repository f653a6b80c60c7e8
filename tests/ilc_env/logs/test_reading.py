"""The text of a log: its cells, headings and file names, as people save them."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ilc_env import read_trials

HEADER = "agent,trial,time,y,u"
# Machine a of (NA, 007), trial k and sample t measure 100a + 10k + t + 0.5, with a quarter of that as input.
EXPECTED = np.fromfunction(lambda a, k, t, _: 100 * a + 10 * k + t + 0.5, (2, 2, 3, 1))
ROWS = [
    f"{('007', 'NA')[a]},{(9, 10)[k]},{t / 10},{EXPECTED[a, k, t, 0]},{EXPECTED[a, k, t, 0] / 4}"
    for a, k, t in np.ndindex(2, 2, 3)
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


FORMS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "letter case and units": CLEAN.replace(HEADER, "Agent, TRIAL ,Time (s),Y [mm],U"),
    "title": 'Trials of 3" presses, by agent; time in s\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "shuffled": "\n".join([HEADER, *np.random.default_rng(0).permutation(ROWS)]),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "an index column": "\n".join([f",{HEADER}", *(f"{k},{row}" for k, row in enumerate(ROWS))]),
    "remarks": CLEAN.replace("\n", ",see 2\n").replace("u,see 2", "u,remark"),
    "words under the name of a role": CLEAN.replace("\n", ",bin A\n").replace("u,bin A", "u,target"),
    "odd spaces": CLEAN.replace("NA,10", "NA\xa0,10"),
    "repeated rows that agree": CLEAN + ROWS[3],
    "spaces": CLEAN.replace(HEADER, "# agent trial time (s)  y [mm] u").replace(",", "  "),
    "spaces and units": CLEAN.replace(HEADER, f"{HEADER}\ns mm N").replace(",", " "),
    "a row of units": CLEAN.replace(HEADER, f"{HEADER}\n,-,[s],µm,N").encode("cp1252"),
    "joined files": f"title\n{CLEAN}title\n\ufeff{CLEAN}# the end",
    "an empty column": CLEAN.replace("\n", ",\n").replace("u,\n", "u,Comment\n"),
    "a wall clock": CLEAN.replace("\n", ",2026-03-02 09:15:00\n").replace("u,2026-03-02 09:15:00", "u,logged"),
    "a little jitter": CLEAN.replace("007,9,0.1,", "007,9,0.104,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_log_as_people_save_it(read, form):
    trials = read(FORMS[form])
    assert (trials.agents, trials.numbers) == (["007", "NA"], [9, 10])
    assert_allclose(trials.time, [0, 0.1, 0.2])
    assert_array_equal(trials.outputs, EXPECTED)
    assert_array_equal(trials.inputs, EXPECTED / 4)


def test_empty_cells_and_absent_rows_are_missing(read):
    expected = EXPECTED.copy()
    expected[0, 0, 1] = expected[0, 1, 0] = expected[1, 1] = np.nan
    text = "\n".join([HEADER, *ROWS[:-3]]).replace(",1.5,", ",,").replace(",10.5,", ",#N/A,")
    assert_array_equal(read(text).outputs, expected)


def test_names_that_look_alike_are_one_machine(read):
    assert read("agent,trial,time,y\nSüd,1,0,1\nSu\u0308d,2,0,1\nSüd\0,3,0,1").agents == ["Süd"]


def test_references_find_their_outputs_by_name(read):
    trials = read("agent,trial,time,y,z,ref_z,y_ref\na,1,0,10,20,2,1")
    assert (trials.output_names, trials.inputs) == (["y", "z"], None)
    assert_array_equal(trials.outputs.ravel(), [9, 18])


@pytest.mark.parametrize(
    ("columns", "reference"),
    [
        ("y (mm),Target (mm),u", ["Target (mm)"]),
        ("y,Set point,u", ["Set point"]),
        ("y,y_cmd,volts", ["y_cmd"]),
        ("y,load,u", []),
    ],
)
def test_a_reference_is_recognised_only_where_it_is_plain(read, columns, reference):
    trials = read(f"agent,trial,time,{columns}\na,1,0,10,3,1", outputs=["Y"])
    assert (trials.reference_names, trials.outputs.item()) == (reference, 7 if reference else 10)


def test_a_file_for_each_run(tmp_path):
    for a, k in np.ndindex(2, 2):
        folder = tmp_path / "[logs]" / f"press {(2, 10)[a]}"
        folder.mkdir(parents=True, exist_ok=True)
        rows = (f"{t / 30:.3f},{y + 7},7,{y / 4},fine" for t, y in enumerate(EXPECTED[a, k, :, 0]))
        (folder / f"run{k + 9}.csv").write_text("\n".join(["t,pos,goal,volts,remark", *rows]))
    pattern = tmp_path / "[logs]/{agent}/run{trial}.csv"
    trials = read_trials(pattern, time="t", outputs=["pos"], inputs=["volts"], reference=["goal"])
    assert trials.agents == ["press 2", "press 10"]
    assert_array_equal(trials.outputs, EXPECTED)
    assert_array_equal(trials.inputs, EXPECTED / 4)
    (tmp_path / "[logs]/press 10/run10.csv").write_text("t,goal,pos\n0,1,1")  # the first file, by name
    with pytest.raises(ValueError, match="csv has no column 'volts'"):
        read_trials(pattern, time="t", reference=[])
    with pytest.raises(FileNotFoundError, match="name a folder's files"):
        read_trials(tmp_path)
    with pytest.raises(FileNotFoundError, match="no file matches"):
        read_trials(tmp_path / "{agent}.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "007,9,0.1,99,1", "row 14: an earlier row has the same agent, trial and time"),
        ("title\n\n" + CLEAN.replace(",11.5,", ",oops,"), "row 8, column 'y': 'oops' is not a number"),
        (CLEAN.replace(",11.5,", ",inf,"), "row 6, column 'y': 'inf' is not a finite"),
        (CLEAN + "Total,114,1.2,672,168", "row 14: no other row names this machine"),
        ("time,run1,run2,run3\n0,1,2,3", "a column for each run"),
        (CLEAN.replace(",", " ").replace(" 11.5 ", "  "), "row 6 does not have a cell for each heading"),
        ("agent,trial,time,y\na,1,02/03/2026 09:15,1", "row 2, column 'time'.*ISO date"),
        (CLEAN.replace("NA,10,0.2", "NA,10,2e11"), "row 13: its time is off the clock"),
        (CLEAN.replace("NA,10,0.2", ",10,0.2"), "row 13: the agent is empty"),
        (CLEAN.replace("NA,10,", "NA,1/2/2026,"), "row 11: the trial is not a whole number"),
        (CLEAN.replace(".", ","), "row 2 has too many cells"),
        (CLEAN.replace(",11.5,", ',"1,500",'), "row 6.*decimal comma or a thousands separator"),
        (
            CLEAN.replace("agent", "machine").replace("007", "EU").replace("NA", "US"),
            "no column 'agent'. If 'machine' names.*--agent NAME",
        ),
        (CLEAN.replace(",u", ",Y"), "have the same name"),
        (CLEAN.replace(",0.125\n", ",0.125,7,\n"), "row 2 has too many cells"),
        ("trial,time,y,u\n1,0,1,2 V\n1,1,1,3 V", "row 2, column 'u': '2 V' is not a number"),
        (HEADER, "no measurements"),
        (CLEAN.replace(",11.5,", ",11.5,1,2,3,"), "row 6 has too many cells"),
        ("", "--trial NAME"),
        ("agent,trial,time,y,z,ref\na,1,0,1,2,3", r"\['ref'\].*\['y', 'z'\]"),
        ("agent,trial,time,y (mm),target (m)\na,1,0,1,2", "has another unit"),
        ("agent,trial,time,error,target\na,1,0,1,2", "is an error already"),
        ("agent,trial,time,FollowingError,Setpoint\na,1,0,1,5", "is an error already"),
        ("agent,trial,time,y (mm),Command (mm),u\na,1,0,1,2,3", "not plain which"),
        ("agent,trial,time,y,target_temperature\na,1,0,1,2", "not plain which"),
        (
            "agent,trial,time,actual_q_0,target_q_0,actual_digital_input_bits\na,1,0,1,2,4",
            r"'actual_digital_input_bits' may be the learned input.*\['actual_q_0', 'target_q_0', ",
        ),
    ],
)
def test_a_bad_log_is_refused_with_its_row(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "log.csv").open("wb") as file:
        file.truncate(2**29)
    with pytest.raises(ValueError, match="limit of 256 MiB"):
        read_trials(tmp_path / "log.csv")


def test_a_log_too_sparse_to_hold_is_refused(read):
    rows = (f"m{run},1,{time},1" for run in range(20) for time in (0, 1, 3e6))
    with pytest.raises(ValueError, match="past the limit"):
        read("\n".join(["agent,trial,time,y", *rows]))


def test_files_in_different_units_are_not_merged(tmp_path):
    for name, unit in (("a", "\N{MICRO SIGN}m"), ("b", "\N{GREEK SMALL LETTER MU}m")):
        (tmp_path / f"{name}-1.csv").write_text(f"time,error ({unit})\n0,1\n1,2", "utf-8")
    assert read_trials(tmp_path / "{agent}-{trial}.csv").agents == ["a", "b"]
    for name, unit in (("a", "m"), ("b", "mm")):
        (tmp_path / f"{name}-1.csv").write_text(f"time,error ({unit})\n0,1\n1,2")
    with pytest.raises(ValueError, match=r"'error' differs between files.*'m': .*a-1.csv', 'mm': .*b-1.csv"):
        read_trials(tmp_path / "{agent}-{trial}.csv")


def test_names_that_differ_in_case_are_one_machine_unless_both_ran_the_same_trial(read):
    trials = read("agent,trial,time,y\nPress,1,0,1\npress,2,0,2\npress,3,0,3")
    assert (trials.agents, trials.outputs.ravel().tolist()) == (["Press"], [1, 2, 3])
    assert read("agent,trial,time,y\nB,1,0,4\nb,1,0,5").agents == ["B", "b"]


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".mat", ".gz"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    (tmp_path / f"log{suffix}").write_text(CLEAN)
    with pytest.raises(ValueError, match=f"log{suffix} cannot be read"):
        read_trials(tmp_path / f"log{suffix}")


def test_an_absent_extra_names_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    (tmp_path / "log.xlsx").touch()
    with pytest.raises(ImportError, match=r"openpyxl.*pip install .*\[excel"):
        read_trials(tmp_path / "log.xlsx")


@pytest.mark.parametrize(("first", "second"), [("1,200.5", "1,300.0"), ("1.200,5", "1.300,0")])
def test_thousands_are_read_where_a_number_shows_which_mark_is_which(read, first, second):
    assert read(f"agent;trial;time;y\na;1;0;{first}\na;1;1;{second}").outputs.ravel().tolist() == [1200.5, 1300]


def test_text_far_down_a_long_column_of_decimal_commas(read):
    rows = [f"a;1;{k};0,25" for k in range(150_000)]
    with pytest.raises(ValueError, match="row 150002, column 'y': 'oops'"):
        read("\n".join(["agent;trial;time;y", *rows, "a;1;150000;oops"]))


def test_files_that_were_joined_may_differ_in_their_line_ends(read):
    assert_array_equal(read(CLEAN + CLEAN.replace("\n", "\r\n")).outputs, EXPECTED)


def test_headings_as_controllers_write_them(read):
    trials = read("index,agent,trial,time,ActualPos,TargetPos,u_ff,u_fb\n0,a,1,0,5,3,1,7")
    assert (trials.outputs.item(), trials.inputs.item(), trials.unused_names) == (2, 1, ["u_fb"])


def test_an_empty_reference_is_not_taken_for_zero(read):
    with pytest.raises(ValueError, match="'ref' is empty"):
        read("agent,trial,time,y,ref\na,1,0,5,")


def test_a_files_name_may_give_the_machine_twice_and_outranks_a_column(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}-3.csv").write_text("Trial,time,y\n1,0,5\n1,1,6")
    trials = read_trials(tmp_path / "{agent}/{agent}-{trial}.csv")
    assert (trials.agents, trials.numbers, trials.output_names) == (["a", "b"], [3], ["y"])
    (tmp_path / "a/b-4.csv").touch()
    with pytest.raises(ValueError, match=r"b-4\.csv nearly fits"):
        read_trials(tmp_path / "{agent}/{agent}-{trial}.csv")


def test_one_machine_needs_no_name(read):
    assert read("trial,time,y\nrun1,0,1\nrun2,0,2").agents == ["machine"]
    assert read("trial,time,y,state\n1,0,1,idle\n1,1,2,moving", agent="none").agents == ["machine"]


def test_a_last_line_is_left_out_wherever_it_was_cut_off(read):
    text = "trial,time,y,u\n" + "".join(f"1,{k},{np.sin(k):.3f},{-np.exp(-k):.3e}\n" for k in range(40))
    whole = read(text)
    assert not read(text[:-1]).notes
    for lost in range(2, len(text.splitlines()[-1]) + 1):
        trials = read(text[:-lost] + "\0" * (lost % 2))
        assert_array_equal(trials.inputs, whole.inputs[:, :, :-1])
        assert "cut off" in trials.notes[0]


def test_rows_of_one_moment_may_each_hold_some_of_its_cells(read):
    trials = read("trial,time,y,u\n1,0,5,\n1,0,,7\n1,1,,8\n1,1,6,\n")
    assert (trials.outputs.ravel().tolist(), trials.inputs.ravel().tolist()) == ([5, 6], [7, 8])


@pytest.mark.parametrize(
    ("name", "encoding"), [("Ü", "utf-8"), ("Côté ", "cp1252"), ("Ö-", "cp1252"), ("北", "utf-16")]
)
def test_names_keep_their_letters(read, name, encoding):
    assert read(CLEAN.replace("NA", f"{name}1").encode(encoding)).agents[1] == f"{name}1"


def test_files_that_are_parsed_together_keep_their_own_rows(tmp_path):
    for trial, remark in enumerate(["", '"two\nlines"', "", ""]):
        (tmp_path / f"{trial}.csv").write_text(f"run {trial}\ntime,y,remark\n0,{trial},{remark}\n\n1,{trial},")
    assert read_trials(tmp_path / "{trial}.csv").outputs[0, :, :, 0].tolist() == [[k, k] for k in range(4)]
    (tmp_path / "2.csv").write_text("time,y,remark\n0,1,\n1,oops,")
    with pytest.raises(ValueError, match=r"2\.csv, row 3, column 'y'"):
        read_trials(tmp_path / "{trial}.csv")


@pytest.mark.parametrize("separator", ", ")
@pytest.mark.parametrize("end", ["\r\n", "\r\r\n", "\r", "\n \n", " \n\t\n", "\n#\n"])
def test_files_that_are_parsed_together_may_end_their_lines_in_any_way(tmp_path, separator, end):
    for trial in range(4):
        rows = [separator.join(cells) for cells in [("time", "y"), *((str(k), str(trial)) for k in range(3))]]
        (tmp_path / f"{trial}.txt").write_bytes((end.join(rows) + end).encode())
    assert read_trials(tmp_path / "{trial}.txt").outputs[0, :, :, 0].tolist() == [[k] * 3 for k in range(4)]

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import scipy.io
import xarray as xr
from numpy.testing import assert_array_equal
from scipy import sparse

import cooplab
import learners
from mamdp_env import Network, Problem, problems

STUDIES = Path(__file__).parents[3] / "examples" / "studies"
STUDY = """
steps = 20
seeds = 2
theory = false

[problem]
kind = "garnet"
n_states = 6
n_features = 2
network = { kind = "cycle_graph", n = 3 }

[learners.v2]
kind = "DistributedTDv2"
"""

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")


def run(folder, text):
    (folder / "study.toml").write_text(text)
    return cooplab.Study(folder / "study.toml").run()


def test_a_study_uses_the_python_names_and_gives_the_same_numbers(tmp_path):
    text = STUDY + 'step_size = { kind = "RobbinsMonro", start = 0.1 }\n[sweep]\nproblem.network.n = [3, 4]\n'
    found = run(tmp_path, text.replace("n = 3 }", "n = 3, link_failure = 0.5 }"))
    problem = problems.garnet(6, 2, Network(nx.cycle_graph(4), link_failure=0.5))
    expected = cooplab.run(problem, learners.DistributedTDv2(step_size=learners.RobbinsMonro(0.1)), 20, seeds=2)
    assert_array_equal(found["value_error"].sel({"problem.network.n": 4}), expected["value_error"])


@pytest.mark.parametrize("name", ["frozen_lake", "cliff_walking", "taxi"])
@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_a_million_steps_take_centralised_td_below_a_fifth_on_gymnasiums_games(tmp_path, name):
    text = (STUDIES / f"{name}.toml").read_text().partition("[learners.v2]")[0]
    error = run(tmp_path, "theory = false\n" + text.replace("seeds = 2", "seeds = 1"))["value_error"][0, 0]
    assert error.sel(step=1_000_000) < error.sel(step=0) / 5


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
@pytest.mark.parametrize("joint", [False, True])
def test_a_users_arrays_run_as_they_would_from_python(tmp_path, suffix, joint):
    rng, actions = np.random.default_rng(0), (2, 2, 2) if joint else ()
    arrays = {
        "transitions": rng.dirichlet(np.ones(4), (4, *actions)),
        "rewards": rng.normal(size=(3, 4, *actions, 4)),
        "features": rng.normal(size=(4, 2)),
        "terminal": np.array([False, False, True, False]),
        "start": np.array([0, 1.0, 0, 0]),
        "discount": 0.9,
        **({"policies": rng.dirichlet(np.ones(2), (3, 4))} if joint else {}),
    }
    problem = (Problem.from_tables if joint else Problem.from_chain)(**arrays, network=nx.cycle_graph(3))
    if suffix == ".npz":
        np.savez_compressed(tmp_path / "mine.npz", **arrays, unrelated=np.array([{}]))
    else:
        scipy.io.savemat(
            tmp_path / "mine.mat", arrays | ({} if joint else {"transitions": sparse.csc_array(arrays["transitions"])})
        )
    found = run(tmp_path, STUDY.replace('"garnet"\nn_states = 6\nn_features = 2', f'"arrays"\nfile = "mine{suffix}"'))
    np.testing.assert_allclose(
        found["estimate"], cooplab.run(problem, learners.DistributedTDv2(), 20, seeds=2)["estimate"]
    )


def test_array_files_are_never_unpickled_or_guessed_at(tmp_path):
    text = STUDY.replace('"garnet"\nn_states = 6\nn_features = 2', '"arrays"\nfile = "mine.SUFFIX"')
    np.savez(tmp_path / "mine.npz", transitions=np.array([{}]))
    with pytest.raises(ValueError, match=r"mine\.npz: transitions must be a dense.*Object arrays cannot be loaded"):
        run(tmp_path, text.replace("SUFFIX", "npz"))
    np.savez(tmp_path / "mine.npz", terminals=[2])
    with pytest.raises(ValueError, match="'terminals' is unknown; did you mean 'terminal'"):
        run(tmp_path, text.replace("SUFFIX", "npz"))
    scipy.io.savemat(tmp_path / "mine.mat", {"terminal": 3})
    with pytest.raises(ValueError, match="terminal: MATLAB counts from 1"):
        run(tmp_path, text.replace("SUFFIX", "mat"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("steps", "step", "the key 'step' is unknown; did you mean 'steps'"),
        ("n_states", "nstates", "problem: the key 'nstates' is unknown; did you mean 'n_states'"),
        ("n_states = 6", "", "the key 'n_states' is missing"),
        ('"garnet"', '"Garnett"', "did you mean 'garnet'"),
        ("cycle_graph", "cycle", "did you mean 'cycle_graph'"),
        ("n = 3", "n = 3, link_failures = 0.1", "did you mean 'link_failure'"),
        ("n = 3", "n = 3, directed = true", "it is directed"),
        ('"cycle_graph", n = 3', '"complete_graph", n = 100_000', "past the limit"),
        ('"cycle_graph", n = 3', '"barbell_graph", m1 = 20_000, m2 = 0', "past the limit"),
        ('"cycle_graph", n = 3', '"hypercube_graph", n = 40', "past the limit"),
        ("n = 3", 'n = "10"', "n is the text '10'"),
        ("n = 3", 'n = 3, directed = "false"', "without quotes"),
        ('"DistributedTDv2"', '"RobbinsMonro"\nstart = 1', "learners.v2: .* has no method start"),
        ('"DistributedTDv2"', '"DistributedTD2"', "did you mean 'DistributedTDv2'"),
        ('TDv2"', 'TDv2"\ncopling = 2', "learners.v2: the key 'copling' is unknown; did you mean 'coupling'"),
        ('TDv2"', 'TDv2"\ncoupling = "2"', "without quotes"),
        ('"DistributedTDv2"', '"JointKalman"\nsimilarity = 1.5', "learners.v2: similarity"),
        ("seeds = 2", "seeds = = 2", "not valid TOML.*line 3"),
        ('"DistributedTDv2"', '"absent.py:Mine"', "absent.py: there is no such file"),
    ],
)
def test_a_mistake_in_a_study_is_one_line_without_a_traceback(command, old, new, message):
    Path("study.toml").write_text(STUDY.replace(old, new))
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        command("run", "study.toml")


def test_the_command_writes_everything_and_keeps_the_others_when_plugins_fail(command):
    Path("syntax.py").write_text("import learners\nclass Mine(:\n")
    Path("imports.py").write_text("\n\nimport no_such_module\n")
    Path("raises.py").write_text(
        "import learners\nclass Mine(learners.TDLearner):\n    def update(self, *_):\n        return 1 / 0\n"
    )
    plugins = "".join(f'[learners.{name}]\nkind = "{name}.py:Mine"\n' for name in ("syntax", "imports", "raises"))
    sweep = '[learners.lstd]\nkind = "ConsensusLSTD"\n[sweep]\n"learners.v2.step_size" = [0.1, 5]\n'
    Path("study.toml").write_text(STUDY.replace("false", "true") + plugins + sweep)
    with pytest.raises(SystemExit) as caught:
        command("run", "study.toml", "--out", "out")
    for expected in (
        "syntax.py, line 2: SyntaxError",
        "imports.py, line 3: ModuleNotFound",
        "raises.py, line 4: ZeroDivision",
    ):
        assert expected in str(caught.value)
    results = xr.load_dataset("out/results.nc")
    assert results["learner"].values.tolist() == ["v2", "lstd"]
    assert results["diverged"].sel(learner="v2").values.tolist() == [[False, False], [True, True]]
    assert results["predicted_error"].sel(learner="v2").notnull().all()
    assert (results.attrs["format_version"], results.attrs["study"]) == (1, Path("study.toml").read_text())
    assert '"numpy"' in results.attrs["versions"]
    assert "step_size=0.1" in Path("out/table.csv").read_text()
    assert all(Path("out", name).read_bytes().startswith(b"%PDF") for name in ("errors.pdf", "communication.pdf"))
    assert "ZeroDivisionError" in Path("out/report.html").read_text()


def test_the_check_command(command):
    assert "ok  target" in command("check", f"{STUDIES.parent / 'my_td.py'}:MyTD")
    with pytest.raises(SystemExit, match="did you mean 'MyTD'"):
        command("check", f"{STUDIES.parent / 'my_td.py'}:MyTd")
    Path("three.py").write_text("def three(): return 3")
    with pytest.raises(SystemExit, match="has no method start"):
        command("check", "three.py:three")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"Phi": np.eye(16)}, "no array named"), ({"features": np.eye(16), "policies": 0}, "did you mean 'policy'")],
)
def test_arrays_for_gymnasium_under_other_names_are_not_passed_over(tmp_path, arrays, message):
    np.savez(tmp_path / "mine.npz", **arrays)
    lake = '"gymnasium"\nenv = "FrozenLake-v1"\ndiscount = 0.9\nfile = "mine.npz"'
    with pytest.raises(ValueError, match=message):
        run(tmp_path, STUDY.replace('"garnet"\nn_states = 6\nn_features = 2', lake))


def test_a_start_may_be_stored_as_a_number_and_the_studys_keys_come_first(tmp_path):
    chain = {"transitions": [[0, 1.0], [0, 1.0]], "rewards": np.ones((3, 2)), "features": [[1.0], [0]], "discount": 1}
    np.savez(tmp_path / "mine.npz", **chain, start=0)
    scipy.io.savemat(tmp_path / "mine.mat", chain | {"terminal": 2})
    for file in ("mine.npz", "mine.mat"):
        table = f'"arrays"\nterminal = [1]\nfile = "{file}"'
        assert run(tmp_path, STUDY.replace('"garnet"\nn_states = 6\nn_features = 2', table))["target"].item() == 1


def test_numpys_own_complaint_is_not_blamed_on_a_users_file(tmp_path):
    with pytest.raises(ValueError, match=r"^problem: "):
        run(tmp_path, STUDY.replace("n_features = 2", "n_features = 2\nseed = -1"))


RING = '{ kind = "cycle_graph", n = 3 }'
LAZY = [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]
HALVES = [[[0, 1, 0], [1, 0, 0], [0, 0, 0]], [[0, 0, 0], [0, 0, 1], [0, 1, 0]]]


@pytest.mark.parametrize(
    ("entry", "network"),
    [
        ('{ kind = "server", n_agents = 3, period = 5 }', lambda: Network.server(3, period=5)),
        ('{ kind = "cycle_graph", n = 3, delay = 2 }', lambda: Network(nx.cycle_graph(3), delay=2)),
        (f'{{ kind = "cycle_graph", n = 3, mixing = {LAZY} }}', lambda: Network(nx.cycle_graph(3), mixing=LAZY)),
        ('{ kind = "cycle_graph", n = 3, mixing = "w.mtx" }', lambda: Network(nx.cycle_graph(3), mixing=LAZY)),
        (str(LAZY), lambda: Network(nx.cycle_graph(3), mixing=LAZY)),
        (f"{{ graph = {HALVES}, message_loss = 0.2 }}", lambda: Network(HALVES, message_loss=0.2)),
        (f'[{RING}, "path.txt"]', lambda: Network([nx.cycle_graph(3), nx.path_graph(3)])),
        (
            '{ file = "path.txt", byzantine = [2], attack = "attacks.py:doubled" }',
            lambda: Network(nx.path_graph(3), byzantine=[2], attack=lambda value: 2 * value),
        ),
    ],
)
def test_every_kind_of_network_runs_as_it_would_from_python(tmp_path, entry, network):
    scipy.io.mmwrite(tmp_path / "w.mtx", np.array(LAZY))
    (tmp_path / "path.txt").write_text("0 1\n1 2")
    (tmp_path / "attacks.py").write_text("def doubled(value):\n    return 2 * value")
    found = run(tmp_path, STUDY.replace(RING, entry).replace("DistributedTDv2", "ConsensusTD"))
    expected = cooplab.run(problems.garnet(6, 2, network()), learners.ConsensusTD(), 20, seeds=2)
    assert_array_equal(found["estimate"], expected["estimate"])


def test_whole_networks_and_the_sharing_of_the_state_can_be_swept(command):
    networks = f'"problem.network" = [{RING}, {{ kind = "server", n_agents = 3 }}]'
    sweep = f'[sweep]\n{networks}\n"problem.shared_state" = [true, false]\n'
    Path("study.toml").write_text('metric = "mspbe"' + STUDY.replace("DistributedTDv2", "ConsensusTD") + sweep)
    assert "MSPBE" in command("run", "study.toml", "--out", "out")
    found = xr.load_dataset("out/results.nc").sel({"problem.network": "server, n_agents=3"})
    problem = problems.garnet(6, 2, Network.server(3)).replace(shared_state=False)
    expected = cooplab.run(problem, learners.ConsensusTD(), 20, seeds=2)
    assert_array_equal(found["mspbe"].sel({"problem.shared_state": False}), expected["mspbe"])
    assert Path("out/sweep.pdf").exists()


def test_arrays_with_a_policy_and_a_behavior_are_an_off_policy_problem(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {
        "transitions": rng.dirichlet(np.ones(4), (4, 2)),
        "rewards": rng.normal(size=(3, 4, 2)),
        "policy": rng.dirichlet(np.ones(2), 4),
        "behavior": np.full((4, 2), 0.5),
        "features": np.eye(4),
        "discount": 0.9,
    }
    np.savez(tmp_path / "mine.npz", **arrays)
    found = run(tmp_path, STUDY.replace('"garnet"\nn_states = 6\nn_features = 2', '"arrays"\nfile = "mine.npz"'))
    expected = cooplab.run(Problem.from_mdp(**arrays, network=nx.cycle_graph(3)), learners.DistributedTDv2(), 20, 2)
    assert_array_equal(found["estimate"], expected["estimate"])

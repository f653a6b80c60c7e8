import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pettingzoo
import pytest
from numpy.testing import assert_array_equal
from pettingzoo import test as zoo

import mamdp_env
from mamdp_env import Network, Problem, problems
from mamdp_env.environments.sampling import Sampler

FARM = problems.server_farm(Network(nx.star_graph(3), message_loss=0.3))


def play(env, steps, seed):
    """Follow the problem's policy, and return what each step gave."""
    (observations, _), rng, played = env.reset(seed=seed), env.briefing.action_stream(seed or 0), []
    for _ in range(steps):
        played.append(env.step(env.briefing.policy(observations, rng)))
        observations = played[-1][0] if env.agents else env.reset()[0]
    return played


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_pettingzoos_six_tests():
    for problem in (FARM, problems.boyan_chain(nx.path_graph(3))):
        zoo.parallel_api_test(mamdp_env.parallel_env(problem, message_size=2), num_cycles=50)
        zoo.parallel_seed_test(lambda problem=problem: mamdp_env.parallel_env(problem), num_cycles=20)
        zoo.api_test(mamdp_env.env(problem), num_cycles=50)
        zoo.state_test(mamdp_env.env(problem), mamdp_env.parallel_env(problem))
    zoo.render_test(lambda render_mode: mamdp_env.env(FARM, render_mode=render_mode))
    zoo.max_cycles_test(mamdp_env)


def test_what_trainers_need_beyond_those_tests():
    env = pettingzoo.make("parallel", "cooplab/NetworkedMDP-v0", problem=FARM, max_cycles=5)
    assert env.reset(seed=0)[1] == {agent: {} for agent in env.possible_agents}
    played = play(pickle.loads(pickle.dumps(env)), 5, seed=0)
    for observations, rewards, terminations, truncations, _ in played:
        assert all(
            env.observation_space(agent).contains(x) and x.dtype == np.float32 for agent, x in observations.items()
        )
        assert {type(x) for x in rewards.values()} == {float}
        assert {type(x) for x in [*terminations.values(), *truncations.values()]} == {bool}
    assert not np.shares_memory(played[0][0]["agent_0"], played[1][0]["agent_0"])
    assert [step[4]["agent_0"] for step in played] == [{}, {}, {}, {}, {"TimeLimit.truncated": True}]
    assert env.observation_space("agent_0").is_bounded()


def test_seeds_repeat_and_unseeded_copies_differ():
    def rewards(env, seed):
        return [step[1] for step in play(env, 100, seed)]

    env = mamdp_env.parallel_env(FARM)
    first, second = pickle.loads(pickle.dumps(env)), pickle.loads(pickle.dumps(env))
    assert rewards(first, None) != rewards(second, None)
    assert rewards(first, 3) == rewards(second, 3)


def test_an_agent_hears_its_neighbours_and_no_one_else():
    env = mamdp_env.parallel_env(problems.server_farm(nx.path_graph(3)), message_size=2)
    env.reset(seed=0)
    env.publish({"agent_0": [1, 2], "agent_1": [3, 4], "agent_2": [5, 6]})
    observations = env.step({"agent_0": 1, "agent_1": 0, "agent_2": 1})[0]
    end, middle = env.unpack(observations["agent_0"]), env.unpack(observations["agent_1"])
    assert (end.actions.tolist(), end.messages.tolist(), end.mask.tolist()) == (
        [0, -1],
        [[3, 4], [0, 0]],
        [True, False],
    )
    assert (middle.actions.tolist(), middle.messages.tolist()) == ([1, 1], [[1, 2], [5, 6]])
    assert_array_equal(end.features, env.state())


def test_the_mask_shows_the_networks_faults_and_a_lost_message_leaves_a_blank():
    env = mamdp_env.parallel_env(FARM, max_cycles=7, message_size=1)
    env.publish(dict.fromkeys(env.possible_agents, (9,)))
    hub = [env.unpack(step[0]["agent_0"]) for step in play(env, 30, seed=4)]
    arrived = FARM.network.delivered(4, 0, 30)[:, :3]
    assert_array_equal([parts.mask for parts in hub], arrived)
    assert_array_equal([parts.messages[:, 0] for parts in hub], 9 * arrived)
    assert_array_equal([parts.actions >= 0 for parts in hub], arrived)


@pytest.mark.parametrize("features", [np.eye(3), np.ones((3, 1))], ids=["distinct", "aliased"])
def test_the_environment_follows_a_state_dependent_policy_as_the_sampler_does(features):
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(3), (3, 2, 3)), rng.normal(size=(2, 3, 2, 3, 3))
    policies = [rng.dirichlet(np.ones(2), 3), np.eye(3)]
    problem = Problem.from_tables(transitions, rewards, policies, features, 0.9, nx.path_graph(2))
    paid = [list(step[1].values()) for step in play(mamdp_env.parallel_env(problem), 200, seed=1)]
    samples = Sampler(problem, [1], independent=False).draw(200)
    assert_array_equal(paid, samples.rewards[samples.reward_row[0]])
    expected = np.einsum("sa,sb,sabt->st", *policies, transitions)
    samples = Sampler(problem, [2], independent=False).draw(6000)
    counts = np.histogram2d(samples.state[0], samples.next_state[0], bins=3)[0]
    visits = counts.sum(axis=1, keepdims=True)
    assert (np.abs(counts / visits - expected) < 4 * np.sqrt(expected * (1 - expected) / visits)).all()


@pytest.mark.parametrize("action", [2, -1, 0.5, "1", None, [0, 1]])
def test_an_action_outside_the_space_is_refused_and_changes_nothing(action):
    env, untouched = mamdp_env.parallel_env(FARM), mamdp_env.parallel_env(FARM)
    env.reset(seed=0), untouched.reset(seed=0)
    good = dict.fromkeys(env.agents, np.array([1]))
    with pytest.raises(ValueError, match=r"actions: .* is outside agent_2's space"):
        env.step(good | {"agent_2": action})
    assert env.step(good)[1] == untouched.step(good)[1]


def test_other_misuse_is_named():
    env = mamdp_env.parallel_env(FARM, message_size=1)
    with pytest.raises(RuntimeError, match="call reset"):
        env.step({})
    env.reset()
    with pytest.raises(ValueError, match="agent_0 has none"):
        env.step({})
    with pytest.raises(ValueError, match="message_size"):
        env.publish({"agent_0": [1, 2]})


def test_the_environments_and_the_learners_import_nothing_heavy_and_help_imports_no_numpy():
    code = (
        "import sys, cooplab.cli; assert 'numpy' not in sys.modules; import mamdp_env, ilc_env, learners;"
        "assert not {'numba', 'llvmlite', 'xarray', 'matplotlib'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_it_runs_where_no_machine_code_can_be_kept(tmp_path):
    """A file in the place of each folder stands for a read-only install with no home, even for the root user."""
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(Path(mamdp_env.__file__).parent, tmp_path / "mamdp_env", ignore=ignored)
    (package / "__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(package / "__pycache__"))
    code = "import mamdp_env; mamdp_env.Network([[0, 1], [1, 0]], message_loss=0.5).delivered(0, 0, 1)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path, env=os.environ | nowhere)

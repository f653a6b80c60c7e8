import gymnasium
import networkx as nx
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import ilc_env  # noqa: F401  (registers the fleet)
import mamdp_env
from mamdp_env import problems

NAME = "cooplab/NetworkedMDP-v0"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("problem", [None, problems.boyan_chain(nx.path_graph(2))], ids=["farm", "chain"])
def test_the_view_passes_gymnasiums_checker(problem):
    check_env(gymnasium.make(NAME, problem=problem).unwrapped, skip_render_check=True)


def test_the_view_is_the_team_with_its_mean_reward():
    view, team = gymnasium.make(NAME, max_cycles=20), mamdp_env.parallel_env(max_cycles=20)
    assert view.action_space == gymnasium.spaces.MultiDiscrete([2] * 4)
    np.testing.assert_array_equal(view.reset(seed=3)[0], team.reset(seed=3)[0]["agent_0"][:8])
    for step, action in enumerate(np.random.default_rng(0).integers(2, size=(20, 4)), 1):
        observation, reward, terminated, truncated, _ = view.step(action)
        rewards = team.step(dict(zip(team.agents, action, strict=True)))[1]
        np.testing.assert_array_equal(observation, team.state())  # the farm's features are one-hot
        assert reward == pytest.approx(np.mean(list(rewards.values())))
        assert (terminated, truncated) == (False, step == 20)


def test_a_terminal_state_terminates():
    view = gymnasium.make(NAME, problem=problems.random_walk(nx.path_graph(2), n_states=1))
    view.reset(seed=0)
    assert view.step([0, 0])[2:4] == (True, False)


@pytest.mark.parametrize(("action", "message"), [([0, 1], r"\(agents,\) = \(4,\)"), ([0, 0, 2, 0], "agent_2")])
def test_a_wrong_action_is_refused(action, message):
    view = gymnasium.make(NAME).unwrapped
    view.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        view.step(action)


@pytest.mark.parametrize(("name", "context"), [(NAME, "spawn"), ("cooplab/Fleet-v0", None)])
def test_vector_copies_differ_and_subprocesses_repeat_them(name, context):
    def play(mode, **vector_kwargs):
        vector = gymnasium.make_vec(name, 2, mode, vector_kwargs, max_cycles=10)
        vector.reset(seed=0)
        actions = np.zeros(vector.action_space.shape, vector.action_space.dtype)
        rewards = np.array([vector.step(actions)[1] for _ in range(30)])  # across two automatic resets
        vector.close()
        return rewards

    here = play("sync")
    assert not np.array_equal(here[:, 0], here[:, 1])
    np.testing.assert_array_equal(play("async", context=context), here)

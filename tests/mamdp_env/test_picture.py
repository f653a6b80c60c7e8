import pickle

import gymnasium
import networkx as nx
import numpy as np
import pytest
from matplotlib import pyplot

import mamdp_env
from mamdp_env import Network, problems

pytestmark = pytest.mark.filterwarnings("error")


def frame(problem, action=0):
    env = mamdp_env.parallel_env(problem, render_mode="rgb_array")
    env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, action))
    return env.render()


def team_panel(picture):
    return picture[50:430, :440].astype(int)


def orange(picture):
    return (np.abs(picture - [0xD5, 0x5E, 0]).max(axis=-1) < 30).sum()


def test_agents_at_work_are_darker():
    farm = problems.server_farm(nx.cycle_graph(4))
    idle, working = (team_panel(frame(farm, action)) for action in (0, 1))
    assert (working.sum(axis=-1) < idle.sum(axis=-1) - 200).sum() > 4 * 500  # four discs
    assert orange(idle) == 0


def test_lost_messages_are_marked():
    assert orange(team_panel(frame(problems.server_farm(Network(nx.cycle_graph(4), message_loss=0.9))))) > 200


@pytest.mark.parametrize(
    "problem",
    [
        problems.random_walk([[0]]),
        problems.boyan_chain(nx.cycle_graph(3, nx.DiGraph)),
        problems.garnet(100, 3, nx.empty_graph(3)),
        problems.garnet(3, 2, nx.complete_graph(160)),
    ],
    ids=["alone", "directed", "disconnected", "large"],
)
def test_any_graph_is_drawn(problem):
    picture = frame(problem)
    assert picture.shape == (480, 960, 3) and picture.dtype == np.uint8
    assert (team_panel(picture) < 255).any(axis=-1).sum() > 500


def test_rendering_changes_nothing_and_leaves_the_environment_picklable():
    view, unseen = gymnasium.make("cooplab/NetworkedMDP-v0", render_mode="rgb_array"), mamdp_env.parallel_env()
    view.reset(seed=0), unseen.reset(seed=0)
    assert view.render().shape == (480, 960, 3) and unseen.render() is None
    seen, actions = pickle.loads(pickle.dumps(view.unwrapped)), dict.fromkeys(unseen.agents, 1)
    for _ in range(20):
        assert seen.step([1] * 4)[4]["rewards"].tolist() == list(unseen.step(actions)[1].values())


def test_human_mode_keeps_one_window_until_close():
    env, before = mamdp_env.parallel_env(render_mode="human"), set(pyplot.get_fignums())
    env.reset(seed=0)
    for _ in range(2):
        env.step(dict.fromkeys(env.agents, 1))
    [window] = set(pyplot.get_fignums()) - before
    assert pyplot.figure(window).axes[0].get_title("left") == "Step 2"
    env.close()
    assert set(pyplot.get_fignums()) == before

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import learners
import mamdp_env
from learners.storage import save_arrays
from mamdp_env import Briefing, Network, problems

BRIEFING = Briefing(network=Network(nx.path_graph(3), link_failure=0.3), n_features=2, discount=0.5)
ALONE = Briefing(network=[[0]], n_features=1, discount=0.5)
RNG = np.random.default_rng(0)
ROLLOUT = RNG.normal(size=(30, 2)), RNG.normal(size=(30, 3)), RNG.normal(size=(30, 2)), RNG.random(30) < 0.2


def test_a_rollout_is_its_steps_in_order():
    whole, stepwise = (learners.ConsensusTD(trace_decay=0.5).start(BRIEFING) for _ in range(2))
    whole.update(*ROLLOUT)
    for step in zip(*ROLLOUT, strict=True):
        stepwise.update(*step)
    assert_array_equal(whole.estimate, stepwise.estimate)
    assert_allclose(whole.values(ROLLOUT[0].reshape(5, 6, 2))[1, 2], whole.estimate @ ROLLOUT[0][8])


@pytest.mark.parametrize(("ending", "expected"), [({"terminated": True}, 1.0), ({"truncated": True}, 3.0)])
def test_a_truncation_bootstraps_and_a_termination_does_not(ending, expected):
    team = learners.IndependentTD(step_size=1.0).start(ALONE, state={"theta": 4.0})
    team.update([1.0], [1.0], [1.0], **ending)
    assert team.estimate.item() == expected


def test_without_a_stated_feature_norm_the_default_step_follows_the_features():
    team, phi = learners.DistributedTDv1().start(BRIEFING), 1000 * np.random.default_rng(1).normal(size=(301, 2))
    team.update(phi[:-1], np.ones((300, 3)), phi[1:])
    assert np.mean(team.values(phi) ** 2) < 1 / (1 - 0.5) ** 2


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (0, np.ones((30, 3)), "phi: expected 2 features"),
        (1, np.full((30, 3), np.nan), r"rewards: entry \[0, 0\] is nan"),
        (1, np.ones((30, 4)), "rewards: expected shape"),
        (2, np.ones((29, 2)), "next_phi: expected shape"),
        (3, np.ones(7), "terminated: expected shape"),
    ],
)
def test_bad_data_is_refused_before_anything_changes(place, value, message):
    team = learners.DistributedTDv2().start(BRIEFING)
    with pytest.raises(ValueError, match=message):
        team.update(*ROLLOUT[:place], value, *ROLLOUT[place + 1 :])
    assert team.steps == 0
    assert not team.state["theta"].any()


def test_a_loaded_team_carries_on_bit_for_bit_with_its_actions_and_faults(tmp_path):
    def finish(reload):
        env = mamdp_env.parallel_env(problems.server_farm(BRIEFING.network))
        team, (observations, _) = learners.PushSumTD().start(env.briefing, seed=5), env.reset(seed=5)
        for step in range(20):
            if reload and step == 9:
                team.save(tmp_path / "team")
                team = learners.PushSumTD().start(env.briefing, seed=99)
                team.load(tmp_path / "team")
            actions = team.act(observations)
            following, rewards, terminations, truncations, _ = env.step(actions)
            team.observe(observations, actions, rewards, following, terminations, truncations)
            observations = following
        return team.estimate

    assert_array_equal(finish(reload=True), finish(reload=False))
    assert [path.name for path in tmp_path.iterdir()] == ["team"]


def test_files_that_do_not_fit_are_refused(tmp_path, monkeypatch):
    team, path = learners.DistributedTDv1().start(BRIEFING), tmp_path / "team.npz"
    writers = {
        "holds a DistributedTDv2 team": lambda: learners.DistributedTDv2().start(BRIEFING).save(path),
        "holds variables of shapes": lambda: learners.DistributedTDv1().start(ALONE).save(path),
        "damaged": lambda: path.write_bytes(path.read_bytes()[:100]),
        "not saved by cooplab": lambda: save_arrays(path, "DistributedTDv1 team", {"theta": np.array([{}])}),
    }
    for message, write in writers.items():
        write()
        with pytest.raises(ValueError, match=message):
            team.load(path)
    team.save(path)
    monkeypatch.setattr("learners.storage.FORMAT_VERSION", 0)
    with pytest.raises(ValueError, match="upgrade cooplab"):
        team.load(path)


def test_a_team_warns_when_its_assumptions_do_not_hold():
    lossy = Briefing(network=Network(nx.path_graph(3), message_loss=0.1), n_features=2, discount=0.5)
    with pytest.warns(learners.LearnerWarning, match="PushSumTD and ConsensusLSTD cope"):
        learners.TrackingTD().start(lossy)

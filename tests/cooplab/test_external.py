import re
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from pettingzoo.utils import parallel_to_aec

import cooplab
import learners
import mamdp_env
from mamdp_env import Briefing

GRAPH, DISCOUNT = nx.path_graph(3), 0.5


class Wheel(ParallelEnv):
    """A wheel with three positions turns if most agents push. It writes every observation into the same array."""

    metadata = {"name": "wheel"}  # noqa: RUF012
    render_mode = None

    def __init__(self, terminates=False, spoil=None):
        self.possible_agents, self.log = ["ann", "bob", "cy"], []
        self.terminates, self.spoil, self.seen, self.pushes = terminates, spoil, np.zeros(3), Discrete(2)

    def observation_space(self, agent):
        return Box(0, 1, (3,), np.float64)

    def action_space(self, agent):
        return self.pushes

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.rng, self.log = np.random.default_rng(seed), []
        self.agents, self.cycle = self.possible_agents.copy(), 0
        return self.move(self.rng.integers(3)), {}

    def move(self, position):
        self.position, self.seen[:] = position, np.eye(3)[position]
        return dict.fromkeys(self.agents, self.seen)

    def step(self, actions):
        agents, before, self.cycle = self.agents, self.position, self.cycle + 1
        rewards = {agent: (1.0 + number) * before - actions[agent] for number, agent in enumerate(agents)}
        observations, over = self.move((before + (sum(actions.values()) > 1)) % 3), self.cycle == 5
        self.log.append((before, np.mean(list(rewards.values())), self.position, over))
        self.agents = [] if over else agents
        ends = dict.fromkeys(agents, over and self.terminates), dict.fromkeys(agents, over and not self.terminates)
        if self.spoil and self.cycle == 3:
            self.spoil(observations, rewards, *ends)
        return observations, rewards, *ends, {}


def features(observations):
    return observations["ann"]


def lstd(env, trace_decay=0.0):
    """Return LSTD's solution on the environment's own log, and the share of steps from each position."""
    matrix, moment, trace = np.zeros((3, 3)), np.zeros(3), np.zeros(3)
    for before, reward, after, over in env.log:
        trace += np.eye(3)[before]
        matrix += np.outer(trace, np.eye(3)[before] - DISCOUNT * (not (over and env.terminates)) * np.eye(3)[after])
        moment += trace * reward
        trace *= DISCOUNT * trace_decay * (not over)
    return np.linalg.solve(matrix, moment), np.bincount([step[0] for step in env.log]) / len(env.log)


def run(env, contenders, steps=500, policy=None, **settings):
    briefing = Briefing.for_env(env, GRAPH, features, DISCOUNT, policy)
    return cooplab.run(env, contenders, steps, briefing=briefing, **{"seeds": 1, "engine": "numpy", **settings})


def step(env, team, observations):
    seen = {agent: observation.copy() for agent, observation in observations.items()}
    actions = team.act(seen)
    observations, rewards, terminations, truncations, _ = env.step(actions)
    team.observe(seen, actions, rewards, observations, terminations, truncations)
    return observations if env.agents else env.reset()[0]


@pytest.mark.parametrize("terminates", [False, True])
def test_a_team_in_the_users_loop_approaches_centralised_lstd(terminates):
    env = Wheel(terminates)
    team = learners.ConsensusLSTD().start(Briefing.for_env(env, GRAPH, features, DISCOUNT))
    observations, _ = env.reset(seed=0)
    for _ in range(500):
        observations = step(env, team, observations)
    np.testing.assert_allclose(team.estimate, [lstd(env)[0]] * 3, atol=0.05)
    env.terminates = not terminates
    assert np.abs(team.estimate - lstd(env)[0]).max() > 0.2


@pytest.mark.parametrize(("terminates", "trace_decay"), [(False, 0.0), (True, 0.0), (False, 0.8)])
def test_run_scores_against_lstd_on_the_same_transitions_and_says_so(terminates, trace_decay):
    env = Wheel(terminates)
    results = run(env, learners.ConsensusTD(trace_decay=trace_decay))
    target, weights = lstd(env, trace_decay)
    errors = results.value_error.values.ravel()
    assert errors[-1] == pytest.approx(np.mean((results.estimate.values[0, 0] - target) ** 2 @ weights))
    assert errors[-1] < errors[0] / 10
    assert "scored against an estimate" in str(results.attrs)


def test_every_engine_gets_the_same_transitions_even_from_a_policy_with_its_own_chance():
    @dataclass(frozen=True, kw_only=True)
    class OwnLoop(learners.DistributedTDv2):
        def start(self, briefing, seed=0, state=None):
            return super().start(briefing, seed, state)

    rng = np.random.default_rng(0)
    contenders = {"rule": learners.DistributedTDv2(), "loop": OwnLoop()}
    results = run(
        Wheel(), contenders, 100, lambda seen: {a: int(rng.integers(2)) for a in seen}, seeds=2, engine="auto"
    )
    assert results.engine.values.tolist() == ["numpy", "env"]
    np.testing.assert_allclose(*results.value_error.values)
    assert results.notes.values.tolist() == ["", ""]


def test_a_team_is_told_that_its_actions_were_replaced_or_that_it_needs_an_estimate():
    def pusher(**members):
        team = SimpleNamespace(act=lambda seen: dict.fromkeys(seen, 1), observe=lambda *_: None, **members)
        return SimpleNamespace(start=lambda *_, **__: team)

    with pytest.warns(learners.LearnerWarning, match="own actions were not played"):
        run(Wheel(), pusher(estimate=np.zeros((3, 3))), 10, engine="env")
    pushing = lambda seen: dict.fromkeys(seen, np.int64(1))  # noqa: E731
    assert not run(Wheel(), pusher(estimate=np.zeros((3, 3))), 10, pushing, engine="env").notes.item()
    with pytest.raises(cooplab.LearnerFailed, match="only `values` can be scored on a Problem"):
        run(Wheel(), pusher(values=np.sum), 10, engine="env")


def test_seeds_repeat_and_differ():
    once, again = (run(Wheel(), learners.DistributedTDv1(), 50, seeds=2).estimate.values[0] for _ in range(2))
    np.testing.assert_array_equal(once, again)
    assert not np.allclose(*once)


FAULTS = {
    "bob left before the others": lambda _, rewards, terminations, __: terminations.update(bob=True),
    "cy left before the others": lambda *dicts: [part.pop("cy") for part in dicts],
    "ann left before the others": lambda observations, *_: observations.pop("ann"),
    r"rewards: entry \[(2, )?1\] is nan, for bob": lambda _, rewards, *__: rewards.update(bob=np.nan),
    r"features: expected shape \(n_features,\) = \(3,\), got \(4,\)": lambda seen, *_: seen.update(ann=np.ones(4)),
    r"features: entry \[0\] is nan": lambda seen, *_: seen.update(ann=np.full(3, np.nan)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_step_is_refused_before_the_team_changes(message):
    env = Wheel(spoil=FAULTS[message])
    team = learners.DistributedTDv2().start(Briefing.for_env(env, GRAPH, features, DISCOUNT))
    observations = step(env, team, step(env, team, env.reset(seed=0)[0]))
    before = team.state
    with pytest.raises(ValueError, match=message):
        step(env, team, observations)
    np.testing.assert_equal(team.state, before)
    assert team.steps == 2 and before["theta"].any()
    with pytest.raises(ValueError, match=message):
        run(env, learners.DistributedTDv2())


def test_a_rollout_with_one_bad_reward_is_refused_whole():
    team = learners.DistributedTDv2().start(Briefing(network=GRAPH, n_features=3, discount=DISCOUNT))
    with pytest.raises(ValueError, match=r"rewards: entry \[2, 1\] is nan"):
        team.update(np.eye(3), [[1, 1, 1], [1, 1, 1], [1, np.nan, 1]], np.eye(3))
    assert team.steps == 0 and not team.state["theta"].any()


def test_a_graph_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match="network: it has 4 nodes, but there are 3 agents"):
        Briefing.for_env(Wheel(), nx.path_graph(4), features, DISCOUNT)


def test_an_environment_needs_a_briefing():
    with pytest.raises(ValueError, match=r"briefing=Briefing\.for_env"):
        cooplab.run(Wheel(), learners.DistributedTDv2())


@pytest.mark.parametrize(
    ("example", "module", "extra"),
    [
        ("train_sb3", "stable_baselines3", "sb3"),
        ("train_torchrl", "torchrl", "torchrl"),
        ("train_rllib", "ray.rllib", "rllib"),
        ("simple_spread", "mpe2.simple_spread_v4", "mpe"),
        ("torch_rollouts", "torch", "torchrl"),
    ],
)
def test_a_missing_extra_names_the_install_command(example, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr("os.environ", {})  # an example may set variables for its trainer
    with pytest.raises(ImportError, match=re.escape(f'pip install ".[{extra}]"')):
        runpy.run_path(str(Path(__file__).parents[2] / f"examples/trainers/{example}.py"))


def test_features_that_read_the_environment_itself_are_refused():
    env = Wheel()
    briefing = Briefing.for_env(env, GRAPH, lambda _: np.eye(3)[env.position], DISCOUNT)
    with pytest.raises(ValueError, match=r"not env\.state"):
        cooplab.run(env, learners.ConsensusTD(), 20, briefing=briefing)
    team, pushing, seen = learners.ConsensusTD().start(briefing), dict.fromkeys(briefing.agents, 1), env.reset(0)[0]
    with pytest.raises(ValueError, match=r"not env\.state"):
        for _ in range(2):
            following, rewards, *ends, _ = env.step(pushing)
            team.observe(seen, pushing, rewards, following, *ends)
            seen = following


def test_a_replay_that_differs_is_not_scored():
    chance = np.random.default_rng(0)
    env = Wheel(spoil=lambda _, rewards, *ends: rewards.update(ann=chance.random()))
    with pytest.raises(cooplab.LearnerFailed, match="did not repeat from its seed"):
        run(env, learners.ConsensusTD(), steps=5, engine="env")


@pytest.mark.parametrize("links", [[("bob", "ann"), ("ann", "cy")], [(1, 0), (0, 2)]])
def test_a_node_is_the_agent_that_its_label_names(links):
    assert Briefing.for_env(Wheel(), nx.Graph(links), features, DISCOUNT).network.degrees.tolist() == [2, 1, 1]


def test_a_misspelt_agent_does_not_make_the_nodes_count_by_position():
    with pytest.raises(ValueError, match="bear the agents' names, but not all"):
        Briefing.for_env(Wheel(), nx.path_graph(["bob", "ann", "Cy"]), features, DISCOUNT)


def test_a_turn_based_environment_is_named():
    with pytest.raises(ValueError, match="expected a ParallelEnv"):
        Briefing.for_env(parallel_to_aec(Wheel()), GRAPH, features, DISCOUNT)


def test_the_minimiser_of_the_bellman_error_is_refused_without_a_model():
    class Declared(learners.ConsensusTD):
        target = learners.Target(msbe=True)

    with pytest.raises(ValueError, match="as does `msbe`"):
        run(Wheel(), Declared(), 10)


def test_a_seeds_score_does_not_depend_on_the_other_seeds():
    together, alone = (run(Wheel(), learners.ConsensusTD(), 50, seeds=seeds) for seeds in ([4, 7, 9], [9]))
    np.testing.assert_allclose(together["value_error"].sel(seed=[9]), alone["value_error"])


def test_a_features_function_that_takes_batches_serves_a_vector_environment_too():
    def first_agents(seen):
        return seen["agent_0"][:8] if isinstance(seen, dict) else seen[:, 0, :8]

    envs = mamdp_env.vector_env(num_envs=3)
    briefing = Briefing.for_env(mamdp_env.parallel_env(), envs.problem.network, first_agents, DISCOUNT)
    team = learners.ConsensusTD().start(briefing)
    observations, _ = envs.reset(seed=0)
    actions = np.ones((3, 4), int)
    following, rewards, terminations, truncations, _ = envs.step(actions)
    team.observe(observations, actions, rewards, following, terminations, truncations)
    assert team.steps == 3

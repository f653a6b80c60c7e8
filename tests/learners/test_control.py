import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cooplab
import mamdp_env
from learners import IndependentQ, LearnerWarning, ScalableActorCritic
from mamdp_env import LocalProblem, Network, Problem, problems

BOTH = [IndependentQ(), ScalableActorCritic()]


def play(team, envs, observations, steps):
    for _ in range(steps):
        actions = team.act(observations)
        following, *outcome, infos = envs.step(actions)
        team.observe(observations, actions, outcome[0], following, *outcome[1:], infos)
        observations = following
    return observations


def trained(learner, problem, steps, **settings):
    envs = mamdp_env.vector_env(problem, 64, **{"max_cycles": 20} | settings)
    team = learner.start(envs.briefing)
    play(team, envs, envs.reset(seed=0)[0], steps)
    return team


@pytest.mark.parametrize("learner", BOTH, ids=["q", "actor-critic"])
def test_it_keeps_the_contract_and_solves_an_easy_game(learner):
    cooplab.check(learner)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_q_learning_finds_the_action_values_across_terminations_and_truncations(mode):
    # In state 0, action 0 stays and pays 1, and action 1 moves on. In state 1 either ends the episode, and pays 5.
    moves = np.eye(3)[[[0, 1], [2, 2], [2, 2]]]
    pay = np.array([[1, 0], [5, 5], [0, 0]])[None, :, :, None] * np.ones(3)
    problem = Problem.from_tables(moves, pay, [np.full((3, 2), 0.5)], np.eye(3), 0.5, [[0]], terminal=[2])
    team = trained(IndependentQ(exploration=1), problem, 800, max_cycles=2, autoreset_mode=mode)
    assert_allclose(team.state["q"][team.briefing.lookup.table_rows[0][:2]], [[2.25, 2.5], [5, 5]], atol=1e-3)


@pytest.mark.parametrize(("hops", "generous"), [(0, 0), (1, 0), (2, 1)])
def test_an_agent_serves_those_within_reach_of_its_messages(hops, generous):
    # Agent 0 pays 1 for its state 1, which earns agent 2 ten. Their messages pass through agent 1.
    own, action = np.indices((2, 2))
    graph = nx.DiGraph({0: [2], 1: [], 2: []})
    moves = [np.eye(2)[action], np.ones((1, 1, 1)), np.ones((1, 2, 1, 1))]
    problem = LocalProblem(graph, moves, [-own, [[0]], [[[0], [10]]]], 0.5, network=nx.path_graph(3))
    assert_allclose(trained(ScalableActorCritic(hops=hops), problem, 200).policy[0][:, 1], generous, atol=0.05)


def test_on_the_epidemic_only_agents_that_hear_their_neighbours_contain_it():
    problem = problems.epidemic(nx.cycle_graph(6))
    nothing, best = -11.870706, -6.178189  # derived apart from the package

    def closed(learner, network=None):
        policy = trained(learner, problem.replace(network=network), 500, max_cycles=100).policy
        return (mamdp_env.evaluate(problem, policy).value - nothing) / (best - nothing)

    assert closed(ScalableActorCritic()) > 0.85
    assert closed(ScalableActorCritic(), Network(nx.cycle_graph(6), message_loss=0.99)) < 0.5
    assert closed(IndependentQ()) < 0.5


@pytest.mark.parametrize("learner", BOTH, ids=["q", "actor-critic"])
def test_a_team_saved_within_a_rollout_carries_on_bit_for_bit(learner, tmp_path):
    problem = problems.sysadmin(Network(nx.path_graph(3), link_failure=0.3))
    envs = mamdp_env.vector_env(problem, 64, max_cycles=20)
    team = learner.start(envs.briefing)
    observations = play(team, envs, envs.reset(seed=0)[0], 20)
    team.save(tmp_path / "team.npz")
    loaded = learner.start(envs.briefing, seed=9)
    loaded.load(tmp_path / "team.npz")
    play(loaded, envs, observations, 30)
    for found, wanted in zip(loaded.policy, trained(learner, problem, 50).policy, strict=True):
        assert_array_equal(found, wanted)
    with pytest.raises(ValueError, match="other sizes"):
        learner.start(mamdp_env.parallel_env().briefing).load(tmp_path / "team.npz")


@pytest.mark.parametrize("learner", BOTH, ids=["q", "actor-critic"])
def test_a_constant_added_to_the_rewards_changes_nothing_that_is_learned(learner):
    problem = problems.epidemic(nx.path_graph(3))
    shifted = LocalProblem(problem.graph, problem.transitions, [table - 100 for table in problem.rewards], 0.95)
    policies = (trained(learner, x, 80, max_cycles=100).policy for x in (problem, shifted))
    for found, wanted in zip(*policies, strict=True):
        assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize("network", [Network(nx.path_graph(2), delay=1), nx.DiGraph([(0, 1)])])
def test_the_actor_critic_says_that_a_delay_or_a_one_way_link_defeats_it(network):
    with pytest.warns(LearnerWarning, match="selfishly"):
        ScalableActorCritic().start(mamdp_env.parallel_env(problems.sysadmin(network)).briefing)


def test_between_the_ends_of_rounds_an_agent_takes_no_selfish_step():
    # Agent 0 pays 1 for its state 1, which earns agent 1 two. Three selfish steps would outweigh one generous one.
    own, action = np.indices((2, 2))
    moves = [np.eye(2)[action], np.ones((1, 2, 1, 1))]
    network = Network(nx.path_graph(2), period=4)
    problem = LocalProblem(nx.DiGraph([(0, 1)]), moves, [-own, [[[0], [2]]]], 0.5, network=network)
    assert_allclose(trained(ScalableActorCritic(), problem, 800).policy[0][:, 1], 1, atol=0.05)


def test_a_reset_by_hand_just_after_an_end_loses_no_step():
    # Each episode starts in state 0 and ends in state 1, so a copy that is reset shows something else.
    problem = LocalProblem([[0]], [np.eye(2)[[[1], [1]]]], [[[1], [0]]], 0.5, start=[1, 0])
    envs = mamdp_env.vector_env(problem, 2, max_cycles=2)
    team = IndependentQ().start(envs.briefing)
    for _ in range(4):
        play(team, envs, envs.reset(seed=0)[0], 2)
    assert team.state["visits"].sum() == 2 * 8

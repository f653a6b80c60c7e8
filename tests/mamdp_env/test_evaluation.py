import networkx as nx
import numpy as np
import pytest

from mamdp_env import LocalProblem, Network, Problem, evaluate, problems

# Two agents with one state. Each is paid its action, 0 or 1. An observation is (own, other, last action, ..., mask).
PAIR = LocalProblem(nx.path_graph(2), [np.ones((1, 1, 2, 1))] * 2, [[[[0, 1]]]] * 2, 0.5)


def covers(score, value):
    return not score.exact and score.interval[0] <= value <= score.interval[1]


def test_a_policy_that_reads_last_actions_is_played():
    def contrary(seen):  # 1, 0, 1, ...
        return np.eye(2)[int(seen[2] != 1)]

    assert covers(evaluate(PAIR, contrary), 4 / 3)
    assert evaluate(PAIR, contrary, show_actions=False) == (2, (2, 2), True)
    with pytest.raises(ValueError, match="depends on its neighbours' last actions"):
        evaluate(PAIR, contrary, exact=True)


def test_a_policy_that_reads_failing_links_is_played():
    lossy = PAIR.replace(network=Network(nx.path_graph(2), message_loss=0.3))
    assert covers(evaluate(lossy, lambda seen: np.eye(2)[int(seen[-1])]), 1 + 0.7)


@pytest.mark.parametrize("heard", [(0, 1, 2), (2, 0, 2), (1, -1, 0), (-1, 2, -1)])
def test_a_function_that_reacts_to_one_pattern_in_one_state_is_not_called_exact(heard):
    problem = problems.channel_choice(Network(nx.complete_graph(4), link_failure=0.1), 3)
    trigger = np.hstack([*np.eye(3)[[1, 0, 2, 2]], heard]).tolist()
    with pytest.raises(ValueError, match="Only a function of the state"):
        evaluate(problem, lambda seen: [1, 0, 0] if seen[:15].tolist() == trigger else [0, 1, 0], exact=True)


def test_a_function_that_reads_messages_is_not_scored_in_silence():
    with pytest.raises(ValueError, match="`act` and `messages`"):
        evaluate(PAIR, lambda seen: np.eye(2)[int(seen[3] > 0)], message_size=1)
    assert evaluate(PAIR, lambda _: [0, 1], message_size=1).exact


def test_an_object_keeps_a_memory_for_an_episode_and_may_talk():
    class Counting:  # it acts on hearing a 2, which is sent in the second step
        def reset(self):
            self.steps = 0

        def act(self, observations):
            self.steps += 1
            return {agent: int(seen[3] == 2) for agent, seen in observations.items()}

        def messages(self, observations):
            return {agent: [self.steps] for agent in observations}

    score = evaluate(PAIR, Counting(), episodes=3, message_size=1)
    assert score.value == 0.25 and not score.exact


def test_a_thousand_agents_without_links_earn_what_one_does():
    alone = evaluate(problems.sysadmin([[0]], discount=0.5), np.eye(2))
    score = evaluate(problems.sysadmin(nx.empty_graph(1000), discount=0.5), lambda seen: seen[:2], episodes=10)
    assert alone.exact and not score.exact and abs(score.value - alone.value) < np.ptp(score.interval) < 0.2


@pytest.mark.parametrize("discount", [0.7, 1])
@pytest.mark.parametrize("own_episodes", [False, True])
def test_episodes_that_end_are_counted_once(discount, own_episodes):
    rng = np.random.default_rng(0)
    network, uniform = Network(nx.path_graph(2), byzantine=[1]), np.full((3, 2), 0.5)
    if own_episodes:
        moves, pay = rng.dirichlet(np.ones(3), (3, 2)), rng.random((2, 3, 2))
        problem = Problem.from_mdp(moves, pay, uniform, np.eye(3), discount, network, uniform, terminal=[2])
    else:
        moves, pay = rng.dirichlet(np.ones(3), (3, 2, 2)), rng.random((2, 3, 2, 2, 3))
        problem = Problem.from_tables(moves, pay, [uniform] * 2, np.eye(3), discount, network, terminal=[2])
    policy = np.eye(2)[[0, 1, 0]]
    score = evaluate(problem, policy, exact=False)
    assert abs(score.value - evaluate(problem, policy).value) < np.ptp(score.interval) < 0.2 * score.value


def test_the_intervals_cover_the_value_in_95_of_100_seeds():
    problem, policy = problems.epidemic(nx.path_graph(2), discount=0.3), np.full((2, 2, 2), 0.5)
    value = evaluate(problem, policy).value
    covered = [covers(evaluate(problem, policy, exact=False, episodes=10, seed=seed), value) for seed in range(300)]
    assert abs(np.mean(covered) - 0.95) < 3 * np.sqrt(0.95 * 0.05 / 300)

import copy
import itertools
import pickle

import gymnasium
import networkx as nx
import numpy as np
import pytest
from scipy import sparse, stats

from mamdp_env import Problem, oracle, problems

PAIR = nx.path_graph(2)
CHAIN = {
    "transitions": [[0.5, 0.5], [0.2, 0.8]],
    "rewards": [[1, 2], [3, 4]],
    "features": np.eye(2),
    "discount": 0.9,
    "network": PAIR,
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [[0.5, 0.4], [0.2, 0.8]]}, "transitions: row 0 sums to 0.9"),
        ({"transitions": [[0.5, 0.2], [0.5, 0.8]]}, "transpose"),
        ({"transitions": [[1.5, -0.5], [0.2, 0.8]]}, "row 0 has a negative"),
        ({"transitions": [[np.nan, 1], [0.2, 0.8]]}, r"transitions: entry \[0, 0\] is nan"),
        ({"transitions": sparse.csr_array([[np.nan, 1], [0.2, 0.8]])}, "transitions: row 0 sums to nan"),
        ({"transitions": [[1, 0, 0], [1, 0, 0]]}, "transitions: expected shape"),
        ({"rewards": [[1, 2], [3, np.inf]]}, r"rewards: entry \[1, 1\] is inf"),
        ({"rewards": [1, 2]}, "rewards: expected shape"),
        ({"rewards": [[1, 2]] * 3}, "network: it has 2 nodes, but rewards has 3"),
        ({"features": np.eye(3)}, "features: expected shape"),
        ({"features": [["a"], ["b"]]}, "features: expected an array of real numbers"),
        ({"discount": 1.0}, "discount: 1 is allowed only where every episode ends"),
        ({"discount": 1.5}, "discount: expected a number from 0 to 1"),
        ({"start": [0.5, 0.6]}, "start: it sums to 1.1"),
        ({"start": 2}, "start: expected a state"),
        ({"start": 1, "terminal": [1]}, "cannot start in a terminal"),
        ({"terminal": [2]}, "terminal: expected distinct states"),
        ({"terminal": [0, 1]}, "every state is terminal"),
        ({"network": [[1, -1], [-1, 1]]}, "not the Laplacian"),
    ],
)
def test_bad_chains_name_the_argument_and_the_cause(change, message):
    with pytest.raises(ValueError, match=message):
        Problem.from_chain(**CHAIN | change)


def test_sizes_past_the_limit_are_refused_before_anything_is_allocated():
    shape = (2, *[2] * 40, 2)
    table, rewards = np.broadcast_to(0.5, shape), np.broadcast_to(0.0, (40, *shape))
    with pytest.raises(ValueError, match=r"a full table for 40 agents.*past the limit"):
        Problem.from_tables(table, rewards, [np.full((2, 2), 0.5)] * 40, np.eye(2), 0.9, nx.cycle_graph(40))
    for name in ("transitions", "rewards", "features", "network"):
        with pytest.raises(ValueError, match=f"{name}: .* past the limit"):
            Problem.from_chain(**CHAIN | {name: np.broadcast_to(0.0, (10**5, 10**5))})
    with pytest.raises(ValueError, match=r"n_states.*past the limit"):
        problems.garnet(10**10, 4, PAIR)


def test_joint_action_tables_average_over_the_product_of_the_policies():
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(4), (4, 2, 3)), rng.normal(size=(2, 4, 2, 3, 4))
    first, second = rng.dirichlet(np.ones(2), 4), rng.dirichlet(np.ones(3), 4)
    problem = Problem.from_tables(transitions, rewards, [first, second], np.eye(4), 0.9, PAIR)
    weights = np.einsum("sa,sb,sabt->sabt", first, second, transitions)
    np.testing.assert_allclose(problem.transitions.toarray(), weights.sum(axis=(1, 2)), atol=1e-14)
    np.testing.assert_allclose(problem.rewards, np.einsum("sabt,isabt->is", weights, rewards), atol=1e-14)


def test_sparse_transitions_and_rewards_on_transitions():
    rewards = np.arange(8.0).reshape(2, 2, 2)
    problem = Problem.from_chain(**CHAIN | {"transitions": sparse.coo_matrix(CHAIN["transitions"]), "rewards": rewards})
    np.testing.assert_allclose(problem.rewards, (rewards * CHAIN["transitions"]).sum(axis=2))


@pytest.mark.parametrize("n_agents", [3, 1000])
def test_a_server_farm_is_exact_without_listing_joint_actions(n_agents):
    farm = problems.server_farm(nx.cycle_graph(n_agents), capacity=2, arrival=0.3)
    served = stats.binom.pmf(np.arange(n_agents + 1), n_agents, 0.5) @ np.arange(n_agents + 1) / n_agents
    down, up = served * 0.7, 0.3 * (1 - served)
    expected = [[1 - up, up, 0], [down, 1 - down - up, up], [0, down, 1 - down]]
    np.testing.assert_allclose(farm.transitions.toarray(), expected, atol=1e-12)


def test_a_problem_is_built_again_with_other_arguments_and_keeps_no_reference_to_arrays():
    garnet = problems.garnet(10, 3, PAIR)
    assert garnet.replace(n_states=12).n_states == 12
    np.testing.assert_array_equal(garnet.replace(network=nx.cycle_graph(5)).features, garnet.features)
    features = np.eye(2)
    problem = Problem.from_chain(**CHAIN | {"features": features})
    features[:] = 7
    assert problem.features.max() == problem.replace(discount=0.5).features.max() == 1
    assert pickle.loads(pickle.dumps(problem)).replace(discount=0.5).discount == 0.5


@pytest.mark.parametrize(
    ("name", "starts"), [("FrozenLake8x8-v1", (0, 55, 62)), ("CliffWalking-v1", (36, 35)), ("Taxi", (16, 97, 328))]
)
@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_values_agree_with_returns_from_gymnasiums_own_step(name, starts):
    """Within four standard errors. The time limit would cut returns short, so this steps the unwrapped game."""
    values = oracle.value_function(Problem.from_gymnasium(name, nx.cycle_graph(10), discount=0.9))
    game, rng, tells_from_zero = gymnasium.make(name).unwrapped, np.random.default_rng(0), False
    game.reset(seed=0)
    for start in starts:
        returns = np.zeros(100)
        for episode in range(len(returns)):
            game.s = start
            for step, action in enumerate(rng.integers(game.action_space.n, size=70).tolist()):
                _, reward, terminated, *_ = game.step(action)
                returns[episode] += 0.9**step * reward
                if terminated:
                    break
        margin = 4 * returns.std() / np.sqrt(len(returns))
        if margin:
            assert abs(returns.mean() - values[start]) < margin
            tells_from_zero |= abs(returns.mean()) > margin
        else:  # FrozenLake's start is worth so little that no episode earned anything
            assert values[start] < 0.005
    assert tells_from_zero


def test_gymnasiums_reward_is_split_unevenly_and_averages_to_the_original():
    rewards = Problem.from_gymnasium("CliffWalking-v1", nx.cycle_graph(10), 0.9).rewards[:, 36]
    assert rewards.mean() == pytest.approx((-1 - 1 - 1 - 100) / 4)
    assert all(a != b for a, b in itertools.combinations(rewards, 2))
    with pytest.raises(ValueError, match="no complete transition table"):
        Problem.from_gymnasium("CartPole-v1", PAIR, 0.9)
    with pytest.raises(ValueError, match="wrapper ClipReward"):
        Problem.from_gymnasium(gymnasium.wrappers.ClipReward(gymnasium.make("CliffWalking-v1"), -1, 1), PAIR, 0.9)


def test_a_copy_says_that_it_cannot_be_built_again():
    with pytest.raises(ValueError, match="arrival: a copied problem"):
        copy.deepcopy(problems.server_farm(PAIR)).replace(arrival=0.2)

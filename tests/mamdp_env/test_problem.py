import copy
import itertools
import pickle

import gymnasium
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse, stats

from mamdp_env import Network, Problem, Specification, oracle, problems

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


LEVELS = ["low", "mid", "high"]
MOVES = pd.DataFrame([[0.8, 0.2, 0], [0.3, 0.5, 0.2], [0, 0.6, 0.4]], LEVELS, LEVELS)
LABELLED = {
    "transitions": MOVES,
    "rewards": pd.DataFrame([[0.0, 1, 5], [2, 0, 3]], ["west", "east"], LEVELS),
    "features": pd.DataFrame([[1.0, 0], [1, 1], [1, 3]], LEVELS),
    "start": pd.Series([0.7, 0.2, 0.1], LEVELS),
    "network": nx.path_graph(["west", "east"]),
    "discount": 0.9,
}
PLAIN = {key: x.to_numpy() if hasattr(x, "to_numpy") else x for key, x in LABELLED.items()}


@pytest.mark.parametrize(
    ("key", "axis"), [("transitions", 1), ("rewards", 0), ("rewards", 1), ("features", 0), ("start", 0)]
)
@pytest.mark.parametrize("convert", [lambda table: table, xr.DataArray], ids=["pandas", "xarray"])
def test_labelled_tables_in_another_order_are_followed(key, axis, convert):
    shuffled = Problem.from_chain(**LABELLED | {key: convert(LABELLED[key].sort_index(axis=axis))})
    assert shuffled.digest == Problem.from_chain(**PLAIN).digest


def test_numbered_labels_are_the_states_numbers():
    backwards = pd.DataFrame(PLAIN["features"])[::-1]
    np.testing.assert_array_equal(Problem.from_chain(**PLAIN | {"features": backwards}).features, PLAIN["features"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": LABELLED["start"].rename({"mid": "middle"})}, "start: its labels .* are not those of the states"),
        ({"transitions": MOVES.to_numpy(), "start": LABELLED["start"][::-1]}, "give them one order"),
        ({"transitions": pd.DataFrame(MOVES.to_numpy())[::-1]}, "sort_index"),
        ({"rewards": np.ma.masked_equal([[0, -999, 5], [1, 1, 1]], -999)}, r"rewards: entry \[0, 1\] is masked"),
        ({"rewards": [np.ones(3), np.ma.masked_equal([0, -999, 5], -999)]}, r"rewards: entry \[1, 1\] is masked"),
        ({"transitions": np.ma.masked_equal(PLAIN["transitions"], 0)}, "transitions: entry .* is masked"),
    ],
)
def test_ambiguous_labels_and_masked_entries_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        Problem.from_chain(**LABELLED | change)


def test_later_changes_to_a_table_a_graph_or_a_game_reach_no_problem():
    pay, ring, lake = LABELLED["rewards"].copy(), nx.cycle_graph(6), gymnasium.make("FrozenLake-v1")
    built = [Problem.from_chain(**LABELLED | {"rewards": pay}), Problem.from_gymnasium(lake, ring, 0.9)]
    pay *= 100
    ring.add_edge(0, 3)
    lake.unwrapped.P[0][0] = [(1.0, 0, 7.0, False)]
    assert [problem.replace(discount=0.9).digest for problem in built] == [problem.digest for problem in built]


def test_rows_that_sum_to_one_in_float32_are_probabilities():
    counts = np.random.default_rng(0).random((1500, 1500), dtype=np.float32)
    problem = Problem.from_chain((counts / counts.sum(axis=0)).T, np.ones((1, 1500)), np.ones((1500, 1)), 0.9, [[0]])
    np.testing.assert_allclose(oracle.value_function(problem), 10)


def test_sparse_rewards():
    swap, by_transition = sparse.csr_array([[0.0, 1], [1, 0]]), np.array([[[0, 2.0], [0, 0]], [[0, 4], [0, 0]]])
    for rewards in ([sparse.csr_array(x) for x in by_transition], sparse.csr_array(by_transition.sum(axis=2))):
        np.testing.assert_allclose(
            oracle.value_function(Problem.from_chain(swap, rewards, np.eye(2), 0.5, PAIR)), [4, 2]
        )


@pytest.mark.parametrize("name", ["baird", "boyan_chain", "garnet", "random_walk", "server_farm"])
def test_every_problem_takes_other_features_and_another_discount_and_lists_its_keys(name):
    problem = getattr(problems, name)(**{"n_states": 6, "n_features": 2} if name == "garnet" else {}, network=PAIR)
    paid = problem.replace(discount=0.5)  # Baird's rewards follow the discount
    for changed in (problem, copy.deepcopy(paid)):
        changed = changed.replace(features=np.eye(problem.n_states)).replace(discount=0.5, shared_state=False)
        expected = np.linalg.solve(np.eye(problem.n_states) - 0.5 * problem.transitions, paid.rewards.mean(axis=0))
        np.testing.assert_allclose(oracle.fixed_point(changed), expected, atol=1e-12)
    with pytest.raises(ValueError, match=r"gamma: there is no such setting; this problem has .*discount.*network"):
        problem.replace(gamma=0.5)


def test_a_specification_is_edited_without_building_and_can_be_sent_elsewhere():
    recipe = Specification.of(problems.garnet, n_states=10**10, n_features=2, network=PAIR).replace(n_states=5)
    assert Problem.from_specification(pickle.loads(pickle.dumps(recipe))).digest == problems.garnet(5, 2, PAIR).digest
    with pytest.raises(TypeError, match="'n_features' is missing"):
        problems.garnet(5, network=PAIR)


def test_one_trajectory_must_be_able_to_see_all_the_weights():
    two_classes = Problem.from_chain(np.kron(np.eye(2), np.full((2, 2), 0.5)), [[0, 0, 1, 1]], np.eye(4), 0.9, [[0]])
    with pytest.raises(ValueError, match=r"start: .* 2 closed classes"):
        two_classes.check_one_trajectory()
    two_classes.replace(start=3).check_one_trajectory()
    two_classes.replace(terminal=[0, 2]).check_one_trajectory()  # each new episode may begin in either


def test_a_garnets_target_is_no_constant_and_only_the_disagreement_grows_with_its_setting():
    small, large = (
        problems.garnet(20, 4, nx.cycle_graph(4)),
        problems.garnet(20, 4, Network.server(640), disagreement=3),
    )
    d, values = oracle.stationary_distribution(large), large.features @ oracle.fixed_point(large)
    assert d @ (values - d @ values) ** 2 > 0.2 * d @ values**2
    np.testing.assert_allclose(oracle.fixed_point(small), oracle.fixed_point(large))
    assert abs(large.rewards.std(axis=0).mean() / 3 - 1) < 4 / np.sqrt(2 * 640 * 20)
    assert np.ptp(large.replace(disagreement=0).rewards, axis=0).max() == 0


def test_a_garnet_with_actions_has_the_optimum_of_one_agent_and_no_fixed_action_comes_near_it():
    """Rewards and transitions are linear in each agent's action, so the best team acts as one."""
    alone, team = (problems.garnet(20, 4, Network.server(n), n_actions=3) for n in (1, 7))
    fixed, values = [alone.with_policy([action]) for action in np.eye(3)], np.zeros(20)
    for _ in range(400):
        values = np.max([always.rewards[0] + 0.9 * always.transitions @ values for always in fixed], axis=0)
    np.testing.assert_allclose(oracle.optimal_value(team), values)
    assert all((values - oracle.value_function(always)).min() > 3 for always in fixed)


def test_byzantine_agents_are_left_out_of_the_target():
    rewards = [[1, 2], [900, -900], [3, 4]]
    attacked = Problem.from_chain(**CHAIN | {"rewards": rewards, "network": Network.server(3, byzantine=[1])})
    expected = np.linalg.solve(np.eye(2) - 0.9 * np.array(CHAIN["transitions"]), [2, 3])
    for answer in (oracle.value_function, oracle.fixed_point, oracle.msbe_minimizer):
        np.testing.assert_allclose(answer(attacked), expected)
    np.testing.assert_allclose(oracle.centralized_ode(attacked).equilibrium()["theta"][0], expected)
    assert oracle.mspbe(attacked, expected) < 1e-20

"""Whatever people train is scored fairly: linear estimates, any function of the features, and policies."""

import itertools
import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cooplab
import learners
from mamdp_env import Network, Problem, problems

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")

RNG = np.random.default_rng(0)
STATES, DISCOUNT = 4, 0.8
MOVES = RNG.dirichlet(np.ones(STATES), (STATES, 2, 2))  # by state and the two agents' actions
PAY = RNG.normal(size=(2, STATES, 2, 2))
POLICIES = RNG.dirichlet([3, 3], (2, STATES))
FEATURES = np.column_stack([np.ones(STATES), np.arange(STATES) / STATES])
START = np.array([0.7, 0.3, 0, 0])
PROBLEM = Problem.from_tables(
    MOVES, np.repeat(PAY[..., None], STATES, -1), POLICIES, FEATURES, DISCOUNT, nx.path_graph(2), start=START
)


def chain_and_values(policies):
    chain = np.einsum("sa,sb,sabt->st", *policies, MOVES)
    reward = np.einsum("sa,sb,sab->s", *policies, PAY.mean(axis=0))
    return chain, np.linalg.solve(np.eye(STATES) - DISCOUNT * chain, reward)


CHAIN, VALUES = chain_and_values(POLICIES)
WEIGHTS = np.linalg.matrix_power(CHAIN, 500)[0]
DETERMINISTIC = [np.eye(2)[np.reshape(actions, (2, STATES))] for actions in itertools.product((0, 1), repeat=8)]
BEST = max(DETERMINISTIC, key=lambda policies: chain_and_values(policies)[1].sum())


def state_of(phi):
    return np.rint(np.asarray(phi)[..., 1] * STATES).astype(int)


@dataclass
class Fixed:
    """A learner whose team learns nothing. It plays `plays`, or the problem's policy, and has the given members."""

    members: dict
    plays: np.ndarray | None = None
    family: str = "td"
    communication = "none"

    def start(self, briefing, seed=0):
        rng = np.random.default_rng(seed)

        def act(observations):
            if self.plays is None:
                return briefing.policy(observations, rng)
            chances = self.plays[:, state_of(briefing.features(observations)), 1]
            return dict(zip(briefing.agents, 1 * (rng.random(2) < chances), strict=True))

        return SimpleNamespace(act=act, observe=lambda *_: None, **self.members)


@pytest.mark.parametrize("learner", [learners.DistributedTDv2(), learners.ConsensusTD(trace_decay=0.7)])
def test_the_true_value_error_is_the_weighted_distance_from_the_true_values(learner):
    last = cooplab.run(PROBLEM, learner, 200, 2, sampling="markov").isel(learner=0, step=-1)
    misses = last["estimate"].values @ FEATURES.T - VALUES
    assert_allclose(last["true_value_error"], np.mean(misses**2 @ WEIGHTS, axis=1))


def test_a_perfect_nonlinear_critic_beats_lstd():
    critics = {
        "lstd": learners.CentralizedLSTD(),
        "perfect": Fixed({"values": lambda phi: VALUES[state_of(phi)]}),
        "one is off": Fixed({"values": lambda phi: VALUES[state_of(phi), None] + [0, 2]}),
    }
    results = cooplab.run(PROBLEM, critics, 300, 1)
    lstd, perfect, one_is_off = results["true_value_error"][:, 0, -1].values
    assert perfect < 1e-20 < 1e-3 < lstd
    assert one_is_off == pytest.approx(2)
    assert results.attrs["metric"] == "true_value_error"
    assert results["value_error"][1:].isnull().all() and results["estimate"][1:].isnull().all()


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (Fixed({"values": lambda phi: np.zeros((2, len(phi)))}), r"expected shape \(states, agents\) = \(4, 2\)"),
        (Fixed({"policy": BEST}), 'neither `estimate` nor .*family = "control"'),
        (Fixed({}, family="control"), "policy: a control learner's team needs one"),
    ],
)
def test_a_team_that_cannot_be_scored_is_told_what_it_lacks(learner, message):
    with pytest.raises(cooplab.LearnerFailed, match=message):
        cooplab.run(PROBLEM, learner, 3, 1)


def test_control_learners_are_scored_by_the_value_of_their_policy():
    as_functions = [lambda seen, table=table: table[state_of(seen[:2])] for table in POLICIES]
    teams = {
        "best": Fixed({"policy": BEST}, BEST, "control"),
        "given": Fixed({"policy": as_functions}, POLICIES, "control"),
    }
    results = cooplab.run(PROBLEM, teams, 100, 1)
    optimum = START @ chain_and_values(BEST)[1]
    assert_allclose(results["policy_value"][:, 0, -1], [optimum, START @ VALUES])
    assert_allclose(results["optimality_gap"][:, 0, -1], [0, optimum - START @ VALUES], atol=1e-12)
    assert results.attrs["metric"] == "optimality_gap"
    assert not results["diverged"].any() and not results["notes"].values.any()


def test_a_control_learner_plays_real_episodes_from_the_start_whatever_the_sampling():
    steps = []
    team = SimpleNamespace(policy=BEST, act=lambda seen: dict.fromkeys(seen, 0))
    team.observe = lambda seen, _, __, following, *ends: steps.append([seen["agent_0"][1], following["agent_0"][1]])
    cooplab.run(PROBLEM, SimpleNamespace(family="control", start=lambda *_, **__: team), 50, 1, sampling="iid")
    before, after = np.array(steps).T
    assert before[0] < 0.5 and (before[1:] == after[:-1]).all()


@pytest.mark.parametrize("byzantine", [[], [1]])
def test_agents_that_act_alone_are_valued_from_their_own_starts_and_free_of_the_behaviour(byzantine):
    moves, pay, first = MOVES.transpose(1, 0, 2, 3), PAY[:, :, 0], np.tile([1.0, 0], (STATES, 1))
    problem = Problem.from_mdp(
        moves, pay, first, FEATURES, DISCOUNT, Network.server(2, byzantine=byzantine), [first, POLICIES[0]]
    )

    def value(agent, actions):
        taken = agent, range(STATES), actions
        return problem.start[agent] @ np.linalg.solve(np.eye(STATES) - DISCOUNT * moves[taken], pay[taken])

    honest = [agent for agent in (0, 1) if agent not in byzantine]
    played = np.mean([value(agent, [1] * STATES) for agent in honest])
    best = np.mean([max(value(i, actions) for actions in itertools.product((0, 1), repeat=STATES)) for i in honest])
    results = cooplab.run(problem, Fixed({"policy": 1 - first}, family="control"), 1, 1)
    assert_allclose(results["policy_value"], played)
    assert_allclose(results["optimality_gap"], best - played)


def test_a_problem_without_choices_is_refused_for_control():
    with pytest.raises(ValueError, match="policy"):
        cooplab.run(problems.boyan_chain([[0]]), Fixed({}, family="control"))


def nudged(state):
    policies = POLICIES.copy()
    policies[1, state] = [0, 1]
    return policies


@pytest.mark.parametrize("sampling", ["iid", "markov"])
@pytest.mark.parametrize("plays", [BEST, nudged(2)], ids=["a controller", "one agent in one state"])
def test_a_team_that_leaves_the_policy_is_not_scored_as_an_evaluator_in_silence(plays, sampling):
    with pytest.warns(learners.LearnerWarning, match="actions do not follow the problem's policy"):
        cooplab.run(PROBLEM, Fixed({"estimate": np.zeros((2, 2))}, plays), 400, 1, sampling=sampling)


def test_a_team_that_follows_the_policy_with_its_own_generator_gets_no_note():
    assert cooplab.run(PROBLEM, Fixed({"estimate": np.zeros((2, 2))}, POLICIES), 300, 10)["notes"].item() == ""


def test_a_teams_warnings_and_notes_become_notes_once_and_other_warnings_pass():
    def start(briefing, seed):
        warnings.warn("in all", learners.LearnerWarning, stacklevel=1)
        warnings.warn("of another kind", FutureWarning, stacklevel=1)
        return Fixed({"estimate": np.zeros((2, 2)), "notes": ["in one"] * (seed == 1)}).start(briefing)

    with pytest.warns(FutureWarning, match="another kind"):
        notes = cooplab.run(PROBLEM, SimpleNamespace(start=start), 3, 3)["notes"].item()
    assert notes.splitlines() == ["In 3 of 3 seeds: in all", "In seed 1: in one"]

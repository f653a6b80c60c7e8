"""Invariants that hold on any problem, tried on seeded random ones."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import cooplab
import learners
from mamdp_env import Briefing, Network, Problem, oracle

NAMES = ["DistributedTDv1", "DistributedTDv2", "ConsensusTD", "TrackingTD", "PushSumTD", "ConsensusLSTD"]
quick = settings(max_examples=12, deadline=None, derandomize=True, database=None)
any_learner = st.sampled_from(NAMES).map(lambda name: getattr(learners, name)())
faults = st.fixed_dictionaries(
    {}, optional={"link_failure": st.just(0.3), "message_loss": st.just(0.3), "period": st.just(2), "delay": st.just(2)}
)

pytestmark = pytest.mark.filterwarnings("ignore::learners.LearnerWarning")


@st.composite
def chains(draw):
    """The arguments of `Problem.from_chain`: sparse, so often periodic or reducible, and on any connected graph."""
    n_agents, n_states, n_features = (draw(st.integers(1, most)) for most in (6, 6, 5))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    weights = (rng.random((n_states, n_states)) < 0.3) + np.eye(n_states)[rng.integers(n_states, size=n_states)]
    links = np.eye(n_agents, k=1) + (rng.random((n_agents, n_agents)) < 0.2)
    return {
        "transitions": weights / weights.sum(axis=1, keepdims=True),
        "rewards": rng.normal(size=(n_agents, n_states)),
        "features": rng.normal(size=(n_states, n_features)),
        "discount": draw(st.sampled_from([0, 0.5, 0.99])),
        "network": links + links.T,
        "terminal": [0] * (n_states > 1 and draw(st.booleans())),
    }


def estimates(chain, learner, engine="numpy"):
    """Along one trajectory, unless that could end in any of several closed classes."""
    problem, sampling = Problem.from_chain(**chain), "markov"
    try:
        problem.check_one_trajectory()
    except ValueError:
        sampling = "iid"
    results = cooplab.run(problem, learner, 25, seeds=1, sampling=sampling, engine=engine)
    return results["estimate"].values[0, 0]


@quick
@given(chains(), any_learner, faults, st.booleans())
def test_the_engines_agree(chain, learner, fault, shared_state):
    chain.update(network=Network(chain["network"], **fault), shared_state=shared_state)
    for engine in ("compiled", "env"):
        assert_allclose(estimates(chain, learner, engine), estimates(chain, learner), rtol=1e-9, atol=1e-9)


@quick
@given(chains(), any_learner, st.randoms(use_true_random=False))
def test_relabelling_the_agents_relabels_their_estimates(chain, learner, random):
    order = random.sample(range(len(chain["rewards"])), len(chain["rewards"]))
    relabelled = chain | {"rewards": chain["rewards"][order], "network": chain["network"][order][:, order]}
    assert_allclose(estimates(relabelled, learner), estimates(chain, learner)[order], rtol=1e-9, atol=1e-9)


@quick
@given(chains(), any_learner, st.sampled_from([1e-6, 1e6]))
def test_estimates_follow_the_units_of_the_reward(chain, learner, unit):
    scaled = estimates(chain | {"rewards": unit * chain["rewards"]}, learner)
    assert_allclose(scaled / unit, estimates(chain, learner), rtol=1e-9, atol=1e-9)


@quick
@given(chains())
def test_exact_values_and_lstd_do_not_depend_on_each_features_unit(chain):
    units = np.resize([1e-3, 1e2, 1], chain["features"].shape[1])
    scaled = chain | {"features": chain["features"] * units}
    plain, other = Problem.from_chain(**chain), Problem.from_chain(**scaled)
    visited = plain.visit_frequencies > 0
    assert_allclose(*((p.features @ oracle.fixed_point(p))[visited] for p in (plain, other)), rtol=1e-7, atol=1e-7)
    lstd = learners.ConsensusLSTD()
    assert_allclose(estimates(scaled, lstd) * units, estimates(chain, lstd), rtol=1e-7, atol=1e-7)


@quick
@given(chains(), st.sampled_from(NAMES[:3]), st.sampled_from([0, 0.3]))
def test_the_agents_mean_is_centralised_td_even_as_links_fail(chain, name, link_failure):
    problem = Problem.from_chain(**chain | {"network": Network(chain["network"], link_failure=link_failure)})
    team = [getattr(learners, name)(step_size=0.02), learners.CentralizedTD(step_size=0.02)]
    assert_allclose(*cooplab.run(problem, team, 25, seeds=1, record="theta")["theta"].mean("agent"), atol=1e-12)


@quick
@given(chains())
def test_the_fixed_point_zeroes_the_mspbe_and_is_where_both_odes_lead(chain):
    problem = Problem.from_chain(**chain)
    star = oracle.fixed_point(problem)
    assert oracle.mspbe(problem, star) < 1e-18
    for end in (oracle.v1_ode(problem).equilibrium()["theta"], oracle.v2_ode(problem).equilibrium()["w"]):
        assert_allclose(end, np.broadcast_to(star, end.shape), rtol=1e-6, atol=1e-6)


@quick
@given(any_learner, faults, st.integers(0, 20))
def test_saving_at_any_step_changes_nothing(tmp_path_factory, learner, fault, cut):
    briefing = Briefing(network=Network(nx.star_graph(3), **fault), n_features=2, discount=0.9)
    rng, path = np.random.default_rng(cut), tmp_path_factory.mktemp("team") / "team.npz"
    rollout = rng.normal(size=(20, 2)), rng.normal(size=(20, 4)), rng.normal(size=(20, 2)), rng.random(20) < 0.3
    whole, first, second = learner.start(briefing, 1), learner.start(briefing, 1), learner.start(briefing, 2)
    whole.update(*rollout)
    first.update(*(x[:cut] for x in rollout))
    first.save(path)
    second.load(path)
    second.update(*(x[cut:] for x in rollout))
    assert_array_equal(second.estimate, whole.estimate)

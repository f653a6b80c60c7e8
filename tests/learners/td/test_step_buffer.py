"""The fast way into a team gives a rule the same inputs as a rollout does, so no new input can miss it."""

import numpy as np
import pytest

from learners.rules.feeds import rollout_feeds
from learners.td.teams.step_buffer import StepBuffer
from mamdp_env import Briefing
from mamdp_env.rollouts import Batch, checked_rollout


@pytest.mark.parametrize("terminated", [False, True])
@pytest.mark.parametrize("first", [False, True])
def test_a_buffered_step_has_the_feeds_of_a_rollout(terminated, first):
    briefing = Briefing(network=[[0, 1], [1, 0]], n_features=3, discount=0.9, max_ratio=2)
    batch = Batch(np.array([1.0, 2, 3]), np.array([4.0, 5]), np.array([6.0, 7, 8]), terminated, False, ratio=1.5)
    buffer = StepBuffer(briefing)
    assert buffer.fill(batch, np.array([[first]]), longest=100) == 1
    rollout = checked_rollout(batch, briefing.agents, 3, shared_state=True)
    np.testing.assert_equal(buffer.feeds, rollout_feeds(rollout, 0.9, np.array([[[first]]]), np.array([0])))

"""The fast way into a team gives a rule every input of its step."""

import numpy as np
import pytest

from learners.td.teams.step_buffer import StepBuffer
from mamdp_env import Briefing
from mamdp_env.rollouts import Batch


@pytest.mark.parametrize("terminated", [False, True])
@pytest.mark.parametrize("first", [False, True])
def test_a_buffered_step_has_all_its_feeds(terminated, first):
    briefing = Briefing(network=[[0, 1], [1, 0]], n_features=3, discount=0.9, max_ratio=2)
    batch = Batch(np.array([1.0, 2, 3]), np.array([4.0, 5]), np.array([6.0, 7, 8]), terminated, False, ratio=1.5)
    buffer = StepBuffer(briefing)
    assert buffer.fill(batch, np.array([[first]]), longest=100) == 1
    found = {label.partition(".")[2]: x.ravel().tolist() for label, x in buffer.feeds.items()}
    scalars = {"discount": [0 if terminated else 0.9], "first": [first], "ratio": [1.5], "copy": [0]}
    assert found == {"phi": [1, 2, 3], "next_phi": [6, 7, 8], "reward": [4, 5], **scalars}

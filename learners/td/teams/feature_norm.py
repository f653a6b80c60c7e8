"""The bound on ‖φ‖ that a team's default step size respects, as it follows the features seen so far."""

import warnings

import numpy as np

from learners.api import LearnerWarning
from learners.rules.rule import Rule
from mamdp_env.rollouts import Rollout

#: Steps for which a `feature_norm` that was not stated is taken to be at least 1. The first few features may be tiny by
#: chance, and a step to match them would throw θ far out.
WARM_UP = 100
SLACK = 1.01  # by which features may exceed that bound before it is raised, so that it changes seldom
SHORT = 0.1  # features this long are learned a hundred times more slowly, at the same step size


def running_norms(rollout: Rollout, rows: np.ndarray, max_ratio: float) -> np.ndarray:
    """Return the length of the longest feature vector up to each of these rows."""
    energy = rollout.energy * np.maximum(rollout.ratio / max_ratio, 1.0)  # a larger ratio acts as longer features do
    return np.maximum.accumulate(np.sqrt(energy.max(axis=1).take(rows)))


def set_feature_norm(rule: Rule, feature_norm: float) -> None:
    """Give the rule a new bound, and warn if its default step cannot follow features that short."""
    before = rule.feature_norm
    earlier_step = rule.schedules["step_size"]
    rule.set_feature_norm(feature_norm)
    adapts = rule.schedules["step_size"] != earlier_step or rule.reads("feature_norm")
    if feature_norm < SHORT <= before and rule.learner.step_size is None and rule.reads("step_size") and not adapts:
        warnings.warn(
            f"The features are no longer than {feature_norm:.2g}, and {rule.name} will learn very slowly, because "
            "its step size does more than scale the TD error; scale the features to a length near 1.",
            LearnerWarning,
            stacklevel=1,
        )

import pytest

import ilc_env
import mamdp_env

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:PettingZoo in TorchRL is tested")]
both = pytest.mark.parametrize("package", [mamdp_env, ilc_env])


@both
def test_seeded_runs_repeat(example, torch, package):
    def rewards(seed):
        *_, last = example["train"](package.parallel_env(max_cycles=10), 0.9, batches=2, seed=seed)
        return last["next", "agent", "reward"]

    first = rewards(0)
    assert torch.equal(first, rewards(0))
    assert not torch.equal(first, rewards(1))


@both
def test_truncations_bootstrap(example, torch, package):
    [batch] = example["train"](package.parallel_env(max_cycles=10), 0.9, batches=1)
    following = batch["next", "agent"]
    ends = following["done"]
    assert ends[9::10].all() and ends.sum() == ends[9::10].numel() and not following["terminated"].any()
    assert following["value"][ends].abs().max() > 0.01
    torch.testing.assert_close(batch["value_target"][ends], (following["reward"] + 0.9 * following["value"])[ends])


@both
def test_copies_differ_under_the_same_actions(example, torch, package):
    from torchrl.envs import SerialEnv

    vector = SerialEnv(2, lambda: example["PettingZooWrapper"](package.parallel_env(), categorical_actions=True))
    vector.set_seed(0)
    one, other = vector.rollout(40, lambda step: step.update(vector.full_action_spec.zero()))["agent", "observation"]
    assert not torch.equal(one, other)

import numba
import numpy as np
from numpy.testing import assert_array_equal

import mamdp_env
from mamdp_env import Network, problems
from mamdp_env.compiling import compiled


def double(x):
    return 2 * x


def test_a_damaged_cache_is_written_again(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert compiled.__wrapped__(double)(2) == 4
    for pattern in ("*.nbi", "*.nbc"):
        [file] = tmp_path.rglob(pattern)
        file.write_bytes(file.read_bytes()[:20])
        assert compiled.__wrapped__(double)(2) == 4
    loaded = compiled.__wrapped__(double)
    assert loaded(2) == 4 and loaded.stats.cache_hits


def test_the_environments_play_the_same_without_the_compiler(monkeypatch):
    def play():
        lossy = Network(1 - np.eye(3), message_loss=0.3)
        for problem in (problems.server_farm(lossy), problems.baird(lossy), problems.epidemic(lossy)):
            envs = mamdp_env.vector_env(problem, 2, max_cycles=3, message_size=1)
            yield envs.reset(seed=0)[0]
            for _ in range(6):
                yield from envs.step(np.ones((2, 3), int))[:4]

    expected = list(play())
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    for module in ("compiling", "streams", "network.faults", "problems.observations"):
        monkeypatch.setattr(f"mamdp_env.{module}.compiled", compiled.__wrapped__)
    for found, wanted in zip(play(), expected, strict=True):
        assert_array_equal(found, wanted)

import os
import runpy
from pathlib import Path

import pytest

# As in the RLlib example, but before anything can import Ray: no cluster starts, and no address is looked up.
os.environ.update(RAY_ENABLE_AUTO_CONNECT="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")


@pytest.fixture(scope="module")
def example(request):
    """The names in the example after which the test file is named. Only this loads a trainer."""
    name = request.path.name.removeprefix("test_")
    return runpy.run_path(str(Path(__file__).parents[2] / "examples/trainers" / name))


@pytest.fixture(scope="session")
def torch():
    import torch

    torch.set_num_threads(1)
    return torch

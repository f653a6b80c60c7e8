import pytest

from ilc_env import read_trials


@pytest.fixture
def read(tmp_path):
    def read(content, **columns):
        (tmp_path / "log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trials(tmp_path / "log.csv", **columns)

    return read

import pickle
import sys
from pathlib import Path

import cloudpickle
import pytest

from cooplab.studies.plugins import Plugins


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def answer(folder, kind="mine.py:answer"):
    with Plugins(folder) as plugins:
        return plugins.find(kind)()


@pytest.mark.parametrize(
    ("plugin", "helper"),
    [
        ("from helper import X\ndef answer(): return X", "helper.py"),
        ("def answer():\n    import helper\n    return helper.X", "helper.py"),
        ("import importlib\ndef answer(): return importlib.import_module('helpers.deep').X", "helpers/deep.py"),
    ],
)
def test_an_edited_helper_is_read_afresh_and_nothing_is_left_behind(tmp_path, plugin, helper):
    path = sys.path.copy()
    for value in (1, 2):
        write(tmp_path, {"mine.py": plugin, helper: f"X = {value}"})
        assert answer(tmp_path) == value
    assert sys.path == path
    assert not {"helper", "helpers", "helpers.deep"} & sys.modules.keys()


def test_each_file_gets_the_helper_beside_it(tmp_path):
    plugin = "from helper import X\ndef answer(): return X"
    write(tmp_path, {"a/mine.py": plugin, "a/helper.py": "X = 1", "b/mine.py": plugin, "b/helper.py": "X = 2"})
    with Plugins(tmp_path) as plugins:
        assert [plugins.find(f"{name}/mine.py:answer")() for name in "ab"] == [1, 2]


def test_a_library_that_comes_by_the_path_is_left_alone(tmp_path, monkeypatch):
    write(tmp_path, {"mine.py": "import a_library\ndef answer(): return a_library", "libraries/a_library.py": ""})
    monkeypatch.syspath_prepend(tmp_path / "libraries")
    assert answer(tmp_path) is answer(tmp_path) is sys.modules.pop("a_library")


def test_a_plugin_and_its_helpers_travel_to_a_process_that_lacks_the_files(tmp_path):
    write(tmp_path, {"mine.py": "import helper\ndef answer(): return helper.f()", "helper.py": "def f(): return 7"})
    with Plugins(tmp_path) as plugins:
        function = plugins.find("mine.py:answer")
        message = cloudpickle.dumps(function)
    del sys.modules[function.__module__]
    for file in tmp_path.glob("*.py"):
        file.unlink()
    assert pickle.loads(message)() == 7


def test_the_check_command_finds_a_helper(command):
    rule = "peers.mixed.theta + alpha * GAIN * learners.td_error(own.theta, sample) * sample.phi"
    source = f"class Mine(learners.TDLearner):\n    def update(self, own, peers, sample, alpha): return {rule}"
    write(
        Path(), {"rules/mine.py": f"import learners\nfrom helper import GAIN\n{source}", "rules/helper.py": "GAIN = 1"}
    )
    assert "ok  target" in command("check", "rules/mine.py:Mine")

import runpy

import pytest

from cooplab.messages import located


def test_an_error_is_placed_in_the_users_file_wherever_the_libraries_are_installed(tmp_path, monkeypatch):
    library = tmp_path / "elsewhere" / "solver" / "core.py"
    library.parent.mkdir(parents=True)
    library.write_text("def solve():\n    raise ValueError('singular')\n")
    (tmp_path / "elsewhere" / "solver-1.0.dist-info").mkdir()
    (tmp_path / "mine.py").write_text("\n\ndef attempt(solve):\n    solve()\n")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    with pytest.raises(ValueError) as caught:
        runpy.run_path(str(tmp_path / "mine.py"))["attempt"](runpy.run_path(str(library))["solve"])
    assert located(caught.value) == f"{tmp_path / 'mine.py'}, line 4: ValueError: singular"

import errno
from pathlib import Path

import pytest

from cooplab.folder import Folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_only_our_own_older_files_are_replaced(tmp_path):
    Folder(tmp_path, []).write({"a.csv": b"1", "b.csv": b"1", "c.csv": b"1"})
    (tmp_path / "c.csv").write_bytes(b"edited")
    Folder(tmp_path, []).write({"a.csv": b"2"}, replacing=["*.csv"])
    assert contents(tmp_path) == {"a.csv": b"2", "c.csv": b"edited"}
    with pytest.raises(FileExistsError, match=r"c\.csv was changed"):
        Folder(tmp_path, []).write({"a.csv": b"3", "c.csv": b"3"})
    assert contents(tmp_path) == {"a.csv": b"2", "c.csv": b"edited"}


@pytest.mark.parametrize(("method", "locked"), [("replace", "b.csv"), ("unlink", "old.csv")])
def test_a_file_that_is_open_elsewhere_leaves_all_as_it_was(tmp_path, monkeypatch, method, locked):
    before = {"a.csv": b"1", "b.csv": b"1", "old.csv": b"1"}
    Folder(tmp_path, []).write(before)
    original = getattr(Path, method)

    def as_on_windows(path, *target, **options):
        if tmp_path / locked in (path, *target):
            raise PermissionError(errno.EACCES, "Access is denied")
        return original(path, *target, **options)

    monkeypatch.setattr(Path, method, as_on_windows)
    with pytest.raises(PermissionError, match=f"{locked}: Access is denied.*close it"):
        Folder(tmp_path, []).write({"a.csv": b"2", "new.csv": b"2", "b.csv": b"2"}, replacing=["*.csv"])
    assert contents(tmp_path) == before


def test_no_moment_has_old_and_new_files_side_by_side(tmp_path, monkeypatch):
    names = ["a.csv", "b.csv", "c.csv"]
    Folder(tmp_path, []).write(dict.fromkeys(names, b"old"))
    moments, replace = [], Path.replace

    def watched(path, target):
        replace(path, target)
        moments.append({*contents(tmp_path).values()})

    monkeypatch.setattr(Path, "replace", watched)
    Folder(tmp_path, []).write(dict.fromkeys(names, b"new"), replacing=["*.csv"])
    assert moments == [{b"new"}] * 3

"""An output folder, in which a file that cooplab did not write is never overwritten."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from learners.storage import atomic

HIDDEN = ".cooplab"


class Folder:
    """Files are known as cooplab's by their names and digests, so one that a user has edited or copied is safe too."""

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        """Refuse at once, before any work, if one of the files to be written is someone else's."""
        self.path, self._written = path, path / HIDDEN / "written"
        if any(folder.is_file() for folder in (path, *path.parents)):
            raise FileExistsError(f"--out: a file is in the way of the folder {path}")
        for name in names:
            self._claim(name)

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a temporary path, which takes this name if the block ends well."""
        self._written.mkdir(parents=True, exist_ok=True)
        with atomic(self.path / name) as draft:
            yield draft
            self._mark(name, draft).touch()  # before the file appears, whenever a crash comes
            self._claim(name)

    def remove_ours(self, pattern: str) -> None:
        """Remove what an earlier run wrote under these names, which would pass for this run's."""
        for path in self.path.glob(pattern):
            if self._is_ours(path):
                path.unlink(missing_ok=True)

    def _mark(self, name: str, content: Path) -> Path:
        return self._written / hashlib.sha256(f"{name} {digest_of(content)}".encode()).hexdigest()

    def _is_ours(self, path: Path) -> bool:
        return path.is_file() and self._mark(path.name, path).exists()

    def _claim(self, name: str) -> None:
        if (path := self.path / name).exists() and not self._is_ours(path):
            raise FileExistsError(f"{path} was changed or not written by cooplab; move it, or choose another --out")


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""An output folder, in which a file that cooplab did not write is never overwritten."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from learners.storage import atomic

HIDDEN = ".cooplab"


class Folder:
    """Files are known as cooplab's by their names and digests, so one that a user has edited or copied is safe too.

    Parameters
    ----------
    path
        The folder. It need not exist yet.
    names
        The files that will be written. If one of them is someone else's, that is refused at once, before any work.
    """

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        self.path = path
        self._marks = path / HIDDEN / "written"
        if any(folder.is_file() for folder in (path, *path.parents)):
            raise FileExistsError(f"--out: a file is in the way of the folder {path}")
        for name in names:
            self._claim(name)

    def write(self, files: Mapping[str, bytes], replacing: Iterable[str] = ()) -> None:
        """Write all of these files or, if one fails, leave the folder as it was.

        Parameters
        ----------
        files
            The content of each file, by name.
        replacing
            Glob patterns. Our older files that match would pass for new, so they are removed first, in this order.
        """
        for name in files:
            self._claim(name)
        older = [path.name for pattern in replacing for path in self.path.glob(pattern) if self._is_ours(path)]
        with naming_errors(self.path):
            self._marks.mkdir(parents=True, exist_ok=True)

        with tempfile.TemporaryDirectory(dir=self._marks.parent) as backups, ExitStack() as undo:
            # The older files all go first, so that a kill never leaves them among new ones.
            for name, content in [*dict.fromkeys(older).items(), *files.items()]:
                path = self.path / name
                with naming_errors(path):
                    # Putting a file back is a rename, which needs no room on a full disk.
                    restore = partial(os.replace, shutil.copy2(path, backups), path) if path.exists() else path.unlink
                    if content is not None:
                        with atomic(path) as draft:
                            draft.write_bytes(content)
                            self._mark(name, draft).touch()  # before the file appears, whenever a crash comes
                    else:
                        path.unlink()
                undo.callback(restore)
            undo.pop_all()

    def _mark(self, name: str, content: Path) -> Path:
        return self._marks / hashlib.sha256(f"{name} {digest_of(content)}".encode()).hexdigest()

    def _is_ours(self, path: Path) -> bool:
        with naming_errors(path):
            return path.is_file() and self._mark(path.name, path).exists()

    def _claim(self, name: str) -> None:
        path = self.path / name
        if path.exists() and not self._is_ours(path):
            raise FileExistsError(f"{path} was changed or not written by cooplab; move it, or choose another --out")


def digest_of(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Put the file's name into an error from writing it, which a full disk does not give."""
    try:
        yield
    except OSError as error:
        advice = "If another program has it open, close it. The earlier files are as they were."
        raise type(error)(f"cannot write {path}: {error.strerror or error}. {advice}") from None
